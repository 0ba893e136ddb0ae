"""Makes and saves small random models with transformers, and compares moesaic's logprobs with theirs."""

import copy
import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from moesaic_server import CHECKPOINTS, Server
from prompt_logprobs import judged_logprobs, mean_error, served_logprobs
from rounding_bound import logprobs_and_bound
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

TOKENIZER = CHECKPOINTS / "qwen3-moe-bf16"
PROMPT_TOKENS = 400
# Sums in another order move a logprob by about a tenth of this.
FLOAT32_BOUND = 1e-5

# No width is a multiple of 16, and the vocabulary is odd.
COMMON = {
    "hidden_size": 72,
    "intermediate_size": 83,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 24,
    "vocab_size": json.loads((TOKENIZER / "config.json").read_bytes())["vocab_size"] | 1,
    "max_position_embeddings": 512,
    "tie_word_embeddings": False,
}
DEEPSEEK = {
    "num_hidden_layers": 3,
    "first_k_dense_replace": 1,
    "num_key_value_heads": 6,
    "q_lora_rank": 29,
    "kv_lora_rank": 43,
    "qk_nope_head_dim": 19,
    "qk_rope_head_dim": 10,
    "head_dim": 10,
    "v_head_dim": 21,
    "n_routed_experts": 12,
    "n_group": 4,
    "topk_group": 2,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 37,
    "n_shared_experts": 2,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}


def rope(settings=None, **more):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 5000.0} | (settings or {}) | more}


@dataclass(frozen=True)
class Case:
    model_type: str
    settings: dict[str, Any]
    # Changes to the settings. Each is a mistake that a server could make, and that the bound must expose.
    mistakes: list[dict[str, Any]]
    dtype: torch.dtype = torch.bfloat16
    save_options: dict[str, Any] = field(default_factory=dict)
    old_spelling: bool = False
    # A multimodal model has these settings at the top of its config, and the others in `text_config`.
    wrapper: dict[str, Any] | None = None
    # The model is also served on this many ranks, which must give the same bits as one.
    tp_sizes: tuple[int, ...] = ()
    # The model is served with --dtype float32, and must then be within FLOAT32_BOUND.
    in_float32: bool = False


FUSED = {"save_original_format": False}


def make_model(case: Case, changes: dict[str, Any]) -> torch.nn.Module:
    settings = copy.deepcopy(COMMON | rope() | case.settings | changes)
    kind = AutoModelForCausalLM
    if case.wrapper is not None:
        kind = AutoModelForImageTextToText
        tied = {"tie_word_embeddings": settings["tie_word_embeddings"]}
        settings = copy.deepcopy(case.wrapper) | tied | {"text_config": settings}
    config = AutoConfig.for_model(case.model_type, **settings)
    # The default, a grouped matmul, refuses odd widths.
    return kind.from_config(config, experts_implementation="eager").eval()


@torch.no_grad()
def randomize(model: torch.nn.Module, dtype: torch.dtype) -> None:
    """Gives every op an effect of the order of 1; with the usual small weights most would not show."""
    for name, parameter in model.named_parameters():
        values = torch.randn_like(parameter)
        if name.endswith("A_log"):  # Memories last from a few tokens to a few hundred.
            values = torch.rand_like(parameter) * -5
        elif name.endswith("sinks"):
            values += 2
        elif parameter.dim() > 1:
            values /= parameter.shape[-1] ** 0.5
        else:  # A norm's weights stay around the value that transformers gave them, which is 0 or 1.
            values = 0.3 * values + (parameter if "norm" in name else 0)
        parameter.copy_(values.to(dtype))
    for name, buffer in model.named_buffers():
        if name.endswith("e_score_correction_bias"):
            buffer.copy_((0.2 * torch.randn_like(buffer)).to(dtype))
        elif name.endswith("tid2eid"):  # Some tokens get one expert twice.
            buffer.random_(model.config.n_routed_experts)


def respell_as_transformers_4(file: Path) -> None:
    config = json.loads(file.read_bytes())
    config["torch_dtype"] = config.pop("dtype")
    scaling = config["rope_scaling"] = config.pop("rope_parameters")
    config["rope_theta"] = int(scaling.pop("rope_theta"))
    scaling["type"] = scaling.pop("rope_type")
    if "num_local_experts" in config:
        config["num_experts"] = config.pop("num_local_experts")
    if config["model_type"] == "deepseek_v3":
        for addition in ("rope_interleave", "qk_head_dim", "head_dim"):
            del config[addition]
    if fraction := scaling.pop("partial_rotary_factor", None):
        config["partial_rotary_factor"] = fraction
    if config["model_type"] == "minimax_m2":
        config["rotary_dim"] = round(config.pop("partial_rotary_factor") * config["head_dim"])
        config["num_local_experts"] = config.pop("num_experts")
    if config["model_type"] == "glm4_moe_lite":
        config["first_k_dense_replace"] = config.pop("mlp_layer_types").index("sparse")
    config.pop("layer_types", None)
    file.write_text(json.dumps(config))


def save(model: torch.nn.Module, case: Case, folder: Path) -> None:
    copy.deepcopy(model).to(case.dtype).save_pretrained(folder, **case.save_options)
    for file in TOKENIZER.glob("tokenizer*"):
        shutil.copy(file, folder)
    if case.old_spelling:
        respell_as_transformers_4(folder / "config.json")


def check_against_transformers(case: Case, folder: Path) -> None:
    torch.manual_seed(0)
    model = make_model(case, {})
    randomize(model, case.dtype)
    save(model, case, folder)
    prompt = torch.randint(COMMON["vocab_size"], [PROMPT_TOKENS]).tolist()
    if case.in_float32:
        exact, bound = judged_logprobs(model, prompt), FLOAT32_BOUND
    else:
        half = torch.float16 if case.dtype == torch.float16 else torch.bfloat16
        exact, bound = logprobs_and_bound(model, prompt, half)

    def served(*flags):
        flags += ("--dtype", "float32") if case.in_float32 else ()
        with Server(folder, "--max-num-batched-tokens", 150, *flags) as server:
            return served_logprobs(server, prompt)

    alone = served("--threads", 1)
    error = mean_error(alone, exact)
    print(f"mean error {error:.2g}; bound {bound:.2g}")
    assert error <= bound
    for size in case.tp_sizes:
        assert torch.equal(served("--tensor-parallel-size", size, "--literal-ranks"), alone), size

    for mistake in case.mistakes:
        mistaken = make_model(case, mistake)
        mistaken.load_state_dict(model.state_dict(), strict=False)
        assert mean_error(judged_logprobs(mistaken, prompt), exact) > 2 * bound, mistake
