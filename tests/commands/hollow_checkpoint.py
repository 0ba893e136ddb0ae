"""Full-size models in W8A8_DYNAMIC or block FP8, as sparse files that hold nothing but their headers."""

import json
import math
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from moesaic_server import CHECKPOINTS

# Qwen3-235B-A22B
LAYERS, EXPERTS, HIDDEN, EXPERT_WIDTH, VOCABULARY = 94, 128, 4096, 1536, 151936
HEADS, KV_HEADS, HEAD_DIM = 64, 4, 128
CONFIG = {
    "architectures": ["Qwen3MoeForCausalLM"],
    "hidden_size": HIDDEN,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "head_dim": HEAD_DIM,
    "num_experts": EXPERTS,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": EXPERT_WIDTH,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 40960,
}
# openPangu-Ultra-MoE-718B, in its published spelling
PANGU = {
    "architectures": ["PanguUltraMoEForCausalLM"],
    "hidden_size": 7680,
    "num_hidden_layers": 61,
    "num_dense_layers": 3,
    "num_mtp_layers": 1,
    "num_attention_heads": 128,
    "attention_q_lora_dim": 1536,
    "attention_kv_lora_dim": 512,
    "attention_qk_dim": 128,
    "attention_qk_rope_dim": 64,
    "attention_v_dim": 128,
    "intermediate_size": 18432,
    "moe_intermediate_size": 2048,
    "num_routed_experts": 256,
    "num_shared_experts": 1,
    "num_experts_per_tok": 8,
    "routed_scaling_factor": 2.5,
    "sandwich_norm": True,
    "rms_norm_eps": 1e-5,
    "rope_theta": 25600000,
    "vocab_size": 153600,
    "max_position_embeddings": 131072,
}
ITEM_BYTES = {"I8": 1, "U8": 1, "F8_E4M3": 1, "BF16": 2, "F32": 4, "I32": 4, "I64": 8, "F8_E8M0": 1}

# An entry has a name, a dtype, a shape, and the type in the description.
Tensor = tuple[str, str, list[int], str]
Linear = Callable[[str, int, int], Iterator[Tensor]]


def floats(name: str, *shape: int) -> Tensor:
    return f"{name}.weight", "BF16", list(shape), "FLOAT"


def quantized(name: str, rows: int, columns: int) -> Iterator[Tensor]:
    yield f"{name}.weight", "I8", [rows, columns], "W8A8_DYNAMIC"
    for part in ("scale", "offset"):
        yield f"{name}.weight_{part}", "F32", [rows, 1], "W8A8_DYNAMIC"


def block_fp8(name: str, rows: int, columns: int) -> Iterator[Tensor]:
    yield f"{name}.weight", "F8_E4M3", [rows, columns], ""
    yield f"{name}.weight_scale_inv", "F32", [math.ceil(rows / 128), math.ceil(columns / 128)], ""


def mlp(prefix: str, width: int, hidden: int, linear: Linear = quantized) -> Iterator[Tensor]:
    yield from linear(f"{prefix}.gate_proj", width, hidden)
    yield from linear(f"{prefix}.up_proj", width, hidden)
    yield from linear(f"{prefix}.down_proj", hidden, width)


def qwen_layer(prefix: str, expert_width: int) -> Iterator[Tensor]:
    yield floats(f"{prefix}.input_layernorm", HIDDEN)
    yield floats(f"{prefix}.post_attention_layernorm", HIDDEN)
    for name in "qk":
        yield floats(f"{prefix}.self_attn.{name}_norm", HEAD_DIM)
    for name, heads in (("q", HEADS), ("k", KV_HEADS), ("v", KV_HEADS)):
        yield from quantized(f"{prefix}.self_attn.{name}_proj", heads * HEAD_DIM, HIDDEN)
    yield from quantized(f"{prefix}.self_attn.o_proj", HIDDEN, HEADS * HEAD_DIM)
    yield floats(f"{prefix}.mlp.gate", EXPERTS, HIDDEN)
    for expert in range(EXPERTS):
        yield from mlp(f"{prefix}.mlp.experts.{expert}", expert_width, HIDDEN)


def latent_layer(number: int, config: dict, linear: Linear) -> Iterator[Tensor]:
    """The model is Pangu, or DeepSeek-V3 or its kin. Their heads are of one size."""
    prefix, hidden, heads = f"model.layers.{number}", config["hidden_size"], config["num_attention_heads"]
    sandwich = ("pre_mlp", "post_mlp") if config.get("sandwich_norm") else ()
    for name in ("input", "post_attention", *sandwich):
        yield floats(f"{prefix}.{name}_layernorm", hidden)
    yield from linear(f"{prefix}.self_attn.q_a_proj", 1536, hidden)
    yield floats(f"{prefix}.self_attn.q_a_layernorm", 1536)
    yield from linear(f"{prefix}.self_attn.q_b_proj", heads * 192, 1536)
    yield from linear(f"{prefix}.self_attn.kv_a_proj_with_mqa", 576, hidden)
    yield floats(f"{prefix}.self_attn.kv_a_layernorm", 512)
    kv_b_proj = f"{prefix}.self_attn.kv_b_proj", heads * 256, 512
    yield from block_fp8(*kv_b_proj) if linear is block_fp8 else [floats(*kv_b_proj)]
    yield from linear(f"{prefix}.self_attn.o_proj", hidden, heads * 128)
    if number < (config.get("num_dense_layers") or config["first_k_dense_replace"]):
        yield from mlp(f"{prefix}.mlp", config["intermediate_size"], hidden, linear)
        return
    experts = config.get("num_routed_experts") or config["n_routed_experts"]
    yield floats(f"{prefix}.mlp.gate", experts, hidden)
    if "topk_method" in config:
        yield f"{prefix}.mlp.gate.e_score_correction_bias", "F32", [experts], "FLOAT"
    for name in ("shared_experts", *(f"experts.{expert}" for expert in range(experts))):
        yield from mlp(f"{prefix}.mlp.{name}", config["moe_intermediate_size"], hidden, linear)
    if number == config["num_hidden_layers"]:
        for name in ("enorm", "hnorm", "shared_head.norm"):
            yield floats(f"{prefix}.{name}", hidden)
        yield floats(f"{prefix}.eh_proj", hidden, 2 * hidden)
        for name in ("embed_tokens", "shared_head.head"):
            yield floats(f"{prefix}.{name}", config["vocab_size"], hidden)


def write_shard(path: Path, tensors: list[Tensor]) -> None:
    header, end = {}, 0
    for name, dtype, shape, _ in tensors:
        start, end = end, end + math.prod(shape) * ITEM_BYTES[dtype]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)


def write_qwen(folder: Path, **changes: int) -> None:
    config = CONFIG | changes
    prefixes = [f"model.layers.{number}" for number in range(config["num_hidden_layers"])]
    write_model(folder, config, [list(qwen_layer(at, config["moe_intermediate_size"])) for at in prefixes])


def write_pangu(folder: Path) -> None:
    layers = range(PANGU["num_hidden_layers"] + PANGU["num_mtp_layers"])
    write_model(folder, PANGU, [list(latent_layer(number, PANGU, quantized)) for number in layers])


def write_deepseek(folder: Path, config: dict) -> None:
    layers = range(config["num_hidden_layers"] + config["num_nextn_predict_layers"])
    write_model(folder, config, [list(latent_layer(number, config, block_fp8)) for number in layers])
    (folder / "quant_model_description.json").unlink()


def write_model(folder: Path, config: dict, layers: list[list[Tensor]]) -> None:
    hidden = config["hidden_size"]
    tables = [floats(name, config["vocab_size"], hidden) for name in ("model.embed_tokens", "lm_head")]
    shards = [*layers, [*tables, floats("model.norm", hidden)]]

    description, weight_map = {"model_quant_type": "W8A8_DYNAMIC", "version": "1.0.0"}, {}
    for number, tensors in enumerate(shards, start=1):
        file = f"quant_model_weights-{number:05}-of-{len(shards):05}.safetensors"
        write_shard(folder / file, tensors)
        for name, _, _, type_ in tensors:
            description[name], weight_map[name] = type_, file
    for name, content in (
        ("config.json", config),
        ("quant_model_description.json", description),
        ("quant_model_weights.safetensors.index.json", {"weight_map": weight_map}),
    ):
        (folder / name).write_text(json.dumps(content, indent=2))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(CHECKPOINTS / "qwen3-moe-bf16" / name, folder / name)
