"""Writes the synthetic model as a ModelSlim checkpoint."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from bench import workload as w
from bench.random_weights import MX_BLOCK, MXFP8, W4A8, W8A8, RandomWeights, Tensors

INDEX_NAME = "quant_model_weights.safetensors.index.json"
# Large beside the layers' outputs, so that routing follows the token and spreads evenly over the experts.
EMBEDDING_DEVIATION = 4.0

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


@dataclass(frozen=True)
class Types:
    experts: str
    others: str  # attention and the head


TYPES = {"W8A8": Types(W8A8, W8A8), "W4A8": Types(W4A8, W8A8), "MXFP8": Types(MXFP8, MXFP8)}


def norm(name: str, length: int) -> Tensors:
    return {f"{name}.weight": np.ones(length, np.float16)}


def layer(weights: RandomWeights, types: Types, prefix: str) -> Tensors:
    projection = partial(weights.quantized, types.others)
    tensors = {
        **norm(f"{prefix}.input_layernorm", w.HIDDEN),
        **projection(f"{prefix}.self_attn.q_proj", w.HEADS * w.HEAD_WIDTH, w.HIDDEN),
        **projection(f"{prefix}.self_attn.k_proj", w.KV_HEADS * w.HEAD_WIDTH, w.HIDDEN),
        **projection(f"{prefix}.self_attn.v_proj", w.KV_HEADS * w.HEAD_WIDTH, w.HIDDEN),
        **projection(f"{prefix}.self_attn.o_proj", w.HIDDEN, w.HEADS * w.HEAD_WIDTH),
        **norm(f"{prefix}.self_attn.q_norm", w.HEAD_WIDTH),
        **norm(f"{prefix}.self_attn.k_norm", w.HEAD_WIDTH),
        **norm(f"{prefix}.post_attention_layernorm", w.HIDDEN),
        **weights.floats(f"{prefix}.mlp.gate", w.EXPERTS, w.HIDDEN),
    }
    for number in range(w.EXPERTS):
        expert = f"{prefix}.mlp.experts.{number}"
        tensors |= weights.quantized(types.experts, f"{expert}.gate_proj", w.EXPERT_WIDTH, w.HIDDEN)
        tensors |= weights.quantized(types.experts, f"{expert}.up_proj", w.EXPERT_WIDTH, w.HIDDEN)
        tensors |= weights.quantized(types.experts, f"{expert}.down_proj", w.HIDDEN, w.EXPERT_WIDTH)
    return tensors


def shards(weights: RandomWeights, types: Types) -> Iterator[Tensors]:
    """One shard a layer, so that memory never holds the whole model, and one for the rest."""
    for number in range(w.LAYERS):
        yield layer(weights, types, f"model.layers.{number}")
    yield {
        **weights.floats("model.embed_tokens", w.VOCABULARY, w.HIDDEN, EMBEDDING_DEVIATION),
        **norm("model.norm", w.HIDDEN),
        **weights.quantized(types.others, "lm_head", w.VOCABULARY, w.HIDDEN),
    }


def write_checkpoint(weight_format: str, folder: Path) -> None:
    weights, types = RandomWeights(), TYPES[weight_format]
    folder.mkdir(exist_ok=True)
    weight_map: dict[str, str] = {}
    total_size = 0
    for number, tensors in enumerate(shards(weights, types), start=1):
        file_name = f"quant_model_weights-{number:05}-of-{w.LAYERS + 1:05}.safetensors"
        save_file(tensors, folder / file_name)
        weight_map |= dict.fromkeys(tensors, file_name)
        total_size += sum(tensor.nbytes for tensor in tensors.values())
        tensors.clear()

    group_size = MX_BLOCK if types.others == MXFP8 else 0
    header = {"version": "1.0.0", "model_quant_type": types.others, "group_size": group_size}
    documents = {
        "config.json": CONFIG,
        "quant_model_description.json": header | dict.fromkeys(weight_map, "FLOAT") | weights.types,
        INDEX_NAME: {"metadata": {"total_size": total_size}, "weight_map": weight_map},
    }
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document, indent=1) + "\n")
