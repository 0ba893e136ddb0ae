"""A checkpoint of zeros with wide rows, in a sparse file: large exchanges and long loads for little disk."""

import json
import math
import os
import shutil
import struct
from pathlib import Path

from moesaic_server import CHECKPOINTS

TINY = CHECKPOINTS / "qwen3-moe-bf16"
HIDDEN = 8192
HEAD = 32
LAYERS = 2
EXPERTS = 2  # Every token takes both experts, so with one on each node it always travels.


def shapes(vocabulary: int, intermediate: int) -> dict[str, list[int]]:
    layer = {
        "input_layernorm": [HIDDEN],
        "post_attention_layernorm": [HIDDEN],
        "self_attn.o_proj": [HIDDEN, HEAD],
        "mlp.gate": [EXPERTS, HIDDEN],
    }
    layer |= {f"self_attn.{name}_proj": [HEAD, HIDDEN] for name in "qkv"}
    layer |= {f"self_attn.{name}_norm": [HEAD] for name in "qk"}
    for expert in range(EXPERTS):
        layer |= {f"mlp.experts.{expert}.{name}_proj": [intermediate, HIDDEN] for name in ("gate", "up")}
        layer[f"mlp.experts.{expert}.down_proj"] = [HIDDEN, intermediate]
    outer = {
        "model.embed_tokens": [vocabulary, HIDDEN],
        "lm_head": [vocabulary, HIDDEN],
        "model.norm": [HIDDEN],
    }
    return outer | {f"model.layers.{n}.{name}": shape for n in range(LAYERS) for name, shape in layer.items()}


def write_blank_checkpoint(folder: Path, intermediate: int) -> Path:
    for file in TINY.glob("tokenizer*"):
        shutil.copyfile(file, folder / file.name)
    config = json.loads((TINY / "config.json").read_bytes()) | {
        "hidden_size": HIDDEN,
        "head_dim": HEAD,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "num_hidden_layers": LAYERS,
        "num_experts": EXPERTS,
        "num_experts_per_tok": EXPERTS,
        "moe_intermediate_size": intermediate,
    }
    (folder / "config.json").write_text(json.dumps(config))

    header, size = {}, 0
    for name, shape in shapes(config["vocab_size"], intermediate).items():
        span = [size, size := size + 2 * math.prod(shape)]
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": span}
    text = json.dumps(header).encode()
    weights = folder / "model.safetensors"
    os.truncate(weights, weights.write_bytes(struct.pack("<Q", len(text)) + text) + size)
    return folder
