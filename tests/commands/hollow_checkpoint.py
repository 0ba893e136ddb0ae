"""Qwen3-235B-A22B in W8A8_DYNAMIC, as sparse files that hold nothing but their headers."""

import json
import math
import shutil
from collections.abc import Iterator
from pathlib import Path

from moesaic_server import CHECKPOINTS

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
ITEM_BYTES = {"I8": 1, "BF16": 2, "F32": 4}

# Name, dtype, shape, and the type in the description.
Tensor = tuple[str, str, list[int], str]


def floats(name: str, *shape: int) -> Tensor:
    return f"{name}.weight", "BF16", list(shape), "FLOAT"


def quantized(name: str, rows: int, columns: int) -> Iterator[Tensor]:
    yield f"{name}.weight", "I8", [rows, columns], "W8A8_DYNAMIC"
    for part in ("scale", "offset"):
        yield f"{name}.weight_{part}", "F32", [rows, 1], "W8A8_DYNAMIC"


def layer(prefix: str) -> Iterator[Tensor]:
    yield floats(f"{prefix}.input_layernorm", HIDDEN)
    yield floats(f"{prefix}.post_attention_layernorm", HIDDEN)
    for name in "qk":
        yield floats(f"{prefix}.self_attn.{name}_norm", HEAD_DIM)
    for name, heads in (("q", HEADS), ("k", KV_HEADS), ("v", KV_HEADS)):
        yield from quantized(f"{prefix}.self_attn.{name}_proj", heads * HEAD_DIM, HIDDEN)
    yield from quantized(f"{prefix}.self_attn.o_proj", HIDDEN, HEADS * HEAD_DIM)
    yield floats(f"{prefix}.mlp.gate", EXPERTS, HIDDEN)
    for expert in range(EXPERTS):
        yield from quantized(f"{prefix}.mlp.experts.{expert}.gate_proj", EXPERT_WIDTH, HIDDEN)
        yield from quantized(f"{prefix}.mlp.experts.{expert}.up_proj", EXPERT_WIDTH, HIDDEN)
        yield from quantized(f"{prefix}.mlp.experts.{expert}.down_proj", HIDDEN, EXPERT_WIDTH)


def write_shard(path: Path, tensors: list[Tensor]) -> None:
    header, end = {}, 0
    for name, dtype, shape, _ in tensors:
        start, end = end, end + math.prod(shape) * ITEM_BYTES[dtype]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)


def write_hollow_checkpoint(folder: Path) -> None:
    shards = [list(layer(f"model.layers.{number}")) for number in range(LAYERS)]
    tables = [floats(name, VOCABULARY, HIDDEN) for name in ("model.embed_tokens", "lm_head")]
    shards.append([*tables, floats("model.norm", HIDDEN)])

    description, weight_map = {"model_quant_type": "W8A8_DYNAMIC", "version": "1.0.0"}, {}
    for number, tensors in enumerate(shards, start=1):
        file = f"quant_model_weights-{number:05}-of-{len(shards):05}.safetensors"
        write_shard(folder / file, tensors)
        for name, _, _, type_ in tensors:
            description[name], weight_map[name] = type_, file
    for name, content in (
        ("config.json", CONFIG),
        ("quant_model_description.json", description),
        ("quant_model_weights.safetensors.index.json", {"weight_map": weight_map}),
    ):
        (folder / name).write_text(json.dumps(content, indent=2))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(CHECKPOINTS / "qwen3-moe-bf16" / name, folder / name)
