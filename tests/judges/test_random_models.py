"""Small random models, made and saved by transformers, whose float32 logprobs moesaic must match."""

import copy
import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest
import torch
from moesaic_server import CHECKPOINTS, Server
from prompt_logprobs import judged_logprobs, mean_error, served_logprobs
from rounding_bound import logprobs_and_bound
from transformers import AutoConfig, AutoModelForCausalLM

TOKENIZER = CHECKPOINTS / "qwen3-moe-bf16"
PROMPT_TOKENS = 400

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
QWEN3_MOE = {"num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 37, "norm_topk_prob": True}
GRANITE = {
    "head_dim": 12,
    "num_local_experts": 5,
    "num_experts_per_tok": 2,
    "tie_word_embeddings": True,
    "embedding_multiplier": 12.0,
    "attention_multiplier": 0.2,
    "residual_multiplier": 0.6,
    "logits_scaling": 0.8,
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
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}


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


FUSED = {"save_original_format": False}
CASES = {
    "qwen3-moe": Case("qwen3_moe", QWEN3_MOE, [{"norm_topk_prob": False}, {"num_experts_per_tok": 2}]),
    "qwen3-moe-fused-fp16": Case("qwen3_moe", QWEN3_MOE, [{"rms_norm_eps": 1e-3}], torch.float16, FUSED),
    "qwen3-moe-sharded-old-spelling-yarn": Case(
        "qwen3_moe",
        QWEN3_MOE | rope(YARN),
        [rope(), rope(YARN, rope_theta=10000.0)],
        save_options={"max_shard_size": "100KB"},
        old_spelling=True,
    ),
    "qwen3-moe-unnormalized-fp32": Case(
        "qwen3_moe", QWEN3_MOE | {"norm_topk_prob": False}, [{"norm_topk_prob": True}], torch.float32
    ),
    "qwen3-moe-dense-layers": Case(
        "qwen3_moe",
        QWEN3_MOE | {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]},
        [{"norm_topk_prob": False}],
    ),
    "qwen3-tied-wide-heads": Case(
        "qwen3", {"tie_word_embeddings": True, "head_dim": 80}, [rope(rope_theta=10000.0)]
    ),
    "qwen3-yarn": Case(
        "qwen3", rope(YARN), [rope(), rope(YARN, attention_factor=1.0), rope(YARN, truncate=False)]
    ),
    "llama-biases": Case(
        "llama", {"attention_bias": True, "mlp_bias": True}, [{"attention_bias": False}, {"mlp_bias": False}]
    ),
    "llama-llama3-one-kv-head": Case(
        "llama",
        rope(LLAMA3) | {"num_key_value_heads": 1},
        [rope(), rope(LLAMA3, high_freq_factor=2.0)],
        old_spelling=True,
    ),
    "llama-linear-all-kv-heads-fp16": Case(
        "llama", rope(rope_type="linear", factor=2.0) | {"num_key_value_heads": 6}, [rope()], torch.float16
    ),
    "llama-yarn-settings-fp32": Case(
        "llama",
        rope(YARN, beta_fast=8.0, beta_slow=2.0, mscale=1.5, mscale_all_dim=0.5, truncate=False),
        [rope(YARN, mscale=1.5, mscale_all_dim=0.5, truncate=False)],
        torch.float32,
    ),
    "deepseek-v3-old-spelling-yarn": Case(
        "deepseek_v3",
        DEEPSEEK | rope(YARN, mscale=1.0, mscale_all_dim=1.0),
        [rope(), rope(YARN), {"topk_group": 4}, {"routed_scaling_factor": 2.0}, {"rope_interleave": False}],
        old_spelling=True,
    ),
    "deepseek-v3-fused-fp16": Case(
        "deepseek_v3", DEEPSEEK, [{"n_group": 6}, {"norm_topk_prob": False}], torch.float16, FUSED
    ),
    "deepseek-v3-direct-queries-half-split-fp32": Case(
        "deepseek_v3",
        DEEPSEEK | {"q_lora_rank": None, "rope_interleave": False, "norm_topk_prob": False},
        [{"rope_interleave": True}, {"norm_topk_prob": True}],
        torch.float32,
    ),
    "deepseek-v3-full-size-heads": Case(
        "deepseek_v3",
        DEEPSEEK
        | {"num_hidden_layers": 2, "q_lora_rank": 1536, "kv_lora_rank": 512, "v_head_dim": 128}
        | {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "head_dim": 64},
        [{"rope_interleave": False}],
    ),
    "deepseek-v3-biases-one-group-tied": Case(
        "deepseek_v3",
        DEEPSEEK | {"attention_bias": True, "n_group": 1, "topk_group": 1, "tie_word_embeddings": True},
        [{"attention_bias": False}],
    ),
    "granite-moe": Case(
        "granitemoe", GRANITE, [{key: 1.0} for key in GRANITE if type(GRANITE[key]) is float]
    ),
    "granite-moe-biases": Case("granitemoe", GRANITE | {"attention_bias": True}, [{"attention_bias": False}]),
    "granite-moe-transformers-5-names": Case(
        "granitemoe", GRANITE, [{"num_experts_per_tok": 1}], save_options=FUSED
    ),
}


def make_model(case: Case, changes: dict[str, Any]) -> torch.nn.Module:
    settings = copy.deepcopy(COMMON | rope() | case.settings | changes)
    config = AutoConfig.for_model(case.model_type, **settings)
    # The default, a grouped matmul, refuses odd widths.
    return AutoModelForCausalLM.from_config(config, experts_implementation="eager").eval()


@torch.no_grad()
def randomize(model: torch.nn.Module, dtype: torch.dtype) -> None:
    """Gives every op an effect of the order of 1; with the usual small weights most would not show."""
    for name, parameter in model.named_parameters():
        values = torch.randn_like(parameter)
        if parameter.dim() > 1:
            values /= parameter.shape[-1] ** 0.5
        else:
            values = 0.3 * values + ("norm" in name)
        parameter.copy_(values.to(dtype))
    for name, buffer in model.named_buffers():
        if name.endswith("e_score_correction_bias"):
            buffer.copy_((0.2 * torch.randn_like(buffer)).to(dtype))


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
    file.write_text(json.dumps(config))


def save(model: torch.nn.Module, case: Case, folder: Path) -> None:
    copy.deepcopy(model).to(case.dtype).save_pretrained(folder, **case.save_options)
    for file in TOKENIZER.glob("tokenizer*"):
        shutil.copy(file, folder)
    if case.old_spelling:
        respell_as_transformers_4(folder / "config.json")


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_prompt_logprobs_match_transformers(case, tmp_path):
    torch.manual_seed(0)
    model = make_model(case, {})
    randomize(model, case.dtype)
    save(model, case, tmp_path)
    prompt = torch.randint(COMMON["vocab_size"], [PROMPT_TOKENS]).tolist()
    half = torch.float16 if case.dtype == torch.float16 else torch.bfloat16
    exact, bound = logprobs_and_bound(model, prompt, half)

    with Server(tmp_path, "--threads", 1, "--max-num-batched-tokens", 150) as server:
        error = mean_error(served_logprobs(server, prompt), exact)
    print(f"mean error {error:.2g}; bound {bound:.2g}")
    assert error <= bound

    for mistake in case.mistakes:
        mistaken = make_model(case, mistake)
        mistaken.load_state_dict(model.state_dict(), strict=False)
        assert mean_error(judged_logprobs(mistaken, prompt), exact) > 2 * bound, mistake
