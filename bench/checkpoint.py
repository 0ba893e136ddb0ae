"""Writes the synthetic model as a ModelSlim W8A8_DYNAMIC checkpoint."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from safetensors.numpy import save_file

from bench import workload as w

Tensors = dict[str, NDArray[Any]]

INDEX_NAME = "quant_model_weights.safetensors.index.json"
WEIGHT_DEVIATION = 0.02
# Large beside the layers' outputs, so that routing follows the token and spreads evenly over the experts.
EMBEDDING_DEVIATION = 4.0
POOL_ROWS = 4096

CONFIG = {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "torch_dtype": "float16",
    "num_hidden_layers": w.LAYERS,
    "hidden_size": w.HIDDEN,
    "hidden_act": "silu",
    "num_attention_heads": w.HEADS,
    "num_key_value_heads": w.KV_HEADS,
    "head_dim": w.HEAD_WIDTH,
    "attention_bias": False,
    "num_experts": w.EXPERTS,
    "num_experts_per_tok": w.EXPERTS_PER_TOKEN,
    "moe_intermediate_size": w.EXPERT_WIDTH,
    "intermediate_size": w.DENSE_WIDTH,
    "norm_topk_prob": True,
    "decoder_sparse_step": 1,
    "mlp_only_layers": [],
    "vocab_size": w.VOCABULARY,
    "tie_word_embeddings": False,
    "max_position_embeddings": w.MAX_POSITIONS,
    "rope_theta": w.ROPE_THETA,
    "rms_norm_eps": w.NORM_EPSILON,
}


class RowPool:
    """Gaussian rows of one length, quantized per row. Rotating these is far cheaper than drawing billions."""

    def __init__(self, random: np.random.Generator, columns: int) -> None:
        rows = random.standard_normal((POOL_ROWS, columns), dtype=np.float32) * WEIGHT_DEVIATION
        # Q8_0 holds its scales in float16. With the same rounding here, both files hold the same weights.
        self.scales = (np.abs(rows).max(axis=1, keepdims=True) / 127).astype(np.float16).astype(np.float32)
        codes = np.rint(rows / self.scales).astype(np.int8)
        self.rotations = sliding_window_view(np.tile(codes, 2), columns, axis=1)  # [row, shift, column]


class RandomWeights:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        lengths = (w.HIDDEN, w.HEADS * w.HEAD_WIDTH, w.EXPERT_WIDTH)
        self._pools = {columns: RowPool(self._random, columns) for columns in lengths}

    def quantized(self, name: str, rows: int, columns: int) -> Tensors:
        pool = self._pools[columns]
        picks = self._random.integers(POOL_ROWS, size=rows)
        return {
            f"{name}.weight": pool.rotations[picks, self._random.integers(columns, size=rows)],
            f"{name}.weight_scale": pool.scales[picks],
            f"{name}.weight_offset": np.zeros((rows, 1), np.float32),
        }

    def floats(self, name: str, rows: int, columns: int, deviation: float) -> Tensors:
        values = self._random.standard_normal((rows, columns), dtype=np.float32) * deviation
        return {f"{name}.weight": values.astype(np.float16)}


def norm(name: str, length: int) -> Tensors:
    return {f"{name}.weight": np.ones(length, np.float16)}


def layer(weights: RandomWeights, prefix: str) -> Tensors:
    tensors = {
        **norm(f"{prefix}.input_layernorm", w.HIDDEN),
        **weights.quantized(f"{prefix}.self_attn.q_proj", w.HEADS * w.HEAD_WIDTH, w.HIDDEN),
        **weights.quantized(f"{prefix}.self_attn.k_proj", w.KV_HEADS * w.HEAD_WIDTH, w.HIDDEN),
        **weights.quantized(f"{prefix}.self_attn.v_proj", w.KV_HEADS * w.HEAD_WIDTH, w.HIDDEN),
        **weights.quantized(f"{prefix}.self_attn.o_proj", w.HIDDEN, w.HEADS * w.HEAD_WIDTH),
        **norm(f"{prefix}.self_attn.q_norm", w.HEAD_WIDTH),
        **norm(f"{prefix}.self_attn.k_norm", w.HEAD_WIDTH),
        **norm(f"{prefix}.post_attention_layernorm", w.HIDDEN),
        **weights.floats(f"{prefix}.mlp.gate", w.EXPERTS, w.HIDDEN, WEIGHT_DEVIATION),
    }
    for number in range(w.EXPERTS):
        expert = f"{prefix}.mlp.experts.{number}"
        tensors |= weights.quantized(f"{expert}.gate_proj", w.EXPERT_WIDTH, w.HIDDEN)
        tensors |= weights.quantized(f"{expert}.up_proj", w.EXPERT_WIDTH, w.HIDDEN)
        tensors |= weights.quantized(f"{expert}.down_proj", w.HIDDEN, w.EXPERT_WIDTH)
    return tensors


def shards() -> Iterator[Tensors]:
    """One shard a layer, so that memory never holds the whole model, and one for the rest."""
    weights = RandomWeights()
    for number in range(w.LAYERS):
        yield layer(weights, f"model.layers.{number}")
    yield {
        **weights.floats("model.embed_tokens", w.VOCABULARY, w.HIDDEN, EMBEDDING_DEVIATION),
        **norm("model.norm", w.HIDDEN),
        **weights.quantized("lm_head", w.VOCABULARY, w.HIDDEN),
    }


def write_checkpoint(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    weight_map: dict[str, str] = {}
    total_size = 0
    for number, tensors in enumerate(shards(), start=1):
        file_name = f"quant_model_weights-{number:05}-of-{w.LAYERS + 1:05}.safetensors"
        save_file(tensors, folder / file_name)
        weight_map |= dict.fromkeys(tensors, file_name)
        total_size += sum(tensor.nbytes for tensor in tensors.values())
        tensors.clear()

    types = {
        name: "W8A8_DYNAMIC" if f"{name.rpartition('.')[0]}.weight_scale" in weight_map else "FLOAT"
        for name in weight_map
    }
    header = {"version": "1.0.0", "model_quant_type": "W8A8_DYNAMIC", "group_size": 0}
    documents = {
        "config.json": CONFIG,
        "quant_model_description.json": header | types,
        INDEX_NAME: {"metadata": {"total_size": total_size}, "weight_map": weight_map},
    }
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document, indent=1) + "\n")
