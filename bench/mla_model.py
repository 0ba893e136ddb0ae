"""Writes the latent-attention case as a ModelSlim checkpoint, and copies its main layer for the peer."""

from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np

from bench import mla_workload as m
from bench.checkpoint import EMBEDDING_DEVIATION, mlp, norm, save_checkpoint
from bench.gguf_copy import GgufCopy
from bench.random_weights import W8A8, RandomWeights, Tensors

MAIN, DRAFT = "model.layers.0", "model.layers.1"

CONFIG = {
    "architectures": ["PanguUltraMoEForCausalLM"],
    "model_type": "pangu_ultra_moe",
    "torch_dtype": "float16",
    "num_hidden_layers": 1,
    "num_dense_layers": 0,
    "num_mtp_layers": 1,
    "hidden_size": m.HIDDEN,
    "hidden_act": "silu",
    "sandwich_norm": True,
    "num_attention_heads": m.HEADS,
    "num_key_value_heads": m.HEADS,
    "attention_q_lora_dim": m.QUERY_RANK,
    "attention_kv_lora_dim": m.LATENT,
    "attention_qk_dim": m.PLAIN_WIDTH,
    "attention_qk_rope_dim": m.ROTARY_WIDTH,
    "attention_v_dim": m.VALUE_WIDTH,
    "num_routed_experts": m.EXPERTS,
    "num_shared_experts": 1,
    "num_experts_per_tok": m.EXPERTS_PER_TOKEN,
    "moe_intermediate_size": m.EXPERT_WIDTH,
    "intermediate_size": m.DENSE_WIDTH,
    "routed_scaling_factor": m.ROUTED_SCALE,
    "vocab_size": m.VOCABULARY,
    "tie_word_embeddings": False,
    "max_position_embeddings": m.MAX_POSITIONS,
    "rope_theta": m.ROPE_THETA,
    "rms_norm_eps": m.NORM_EPSILON,
}

# These map GGUF's names to the checkpoint's. The deepseek2 layer has no norm after a branch.
GGUF_FLOATS = {
    "attn_norm": "input_layernorm",
    "attn_q_a_norm": "self_attn.q_a_layernorm",
    "attn_kv_a_norm": "self_attn.kv_a_layernorm",
    "ffn_norm": "pre_mlp_layernorm",
    "ffn_gate_inp": "mlp.gate",
}
GGUF_MATRICES = {
    "attn_q_a": "self_attn.q_a_proj",
    "attn_q_b": "self_attn.q_b_proj",
    "attn_kv_a_mqa": "self_attn.kv_a_proj_with_mqa",
    "attn_output": "self_attn.o_proj",
    **{f"ffn_{part}_shexp": f"mlp.shared_experts.{part}_proj" for part in ("gate", "up", "down")},
}


def layer(weights: RandomWeights, prefix: str) -> Tensors:
    tensors = {
        **norm(f"{prefix}.self_attn.q_a_layernorm", m.QUERY_RANK),
        **norm(f"{prefix}.self_attn.kv_a_layernorm", m.LATENT),
        **weights.floats(f"{prefix}.self_attn.kv_b_proj", *m.KV_B_SHAPE),
        **weights.floats(f"{prefix}.mlp.gate", m.EXPERTS, m.HIDDEN),
    }
    for name in ("input", "post_attention", "pre_mlp", "post_mlp"):
        tensors |= norm(f"{prefix}.{name}_layernorm", m.HIDDEN)
    for name, shape in m.PROJECTIONS.items():
        tensors |= weights.quantized(W8A8, f"{prefix}.self_attn.{name}", *shape)
    for name in ("shared_experts", *(f"experts.{number}" for number in range(m.EXPERTS))):
        tensors |= mlp(weights, W8A8, f"{prefix}.mlp.{name}", m.HIDDEN, m.EXPERT_WIDTH)
    return tensors


def shards(weights: RandomWeights) -> Iterator[Tensors]:
    yield layer(weights, MAIN)
    yield layer(weights, DRAFT)
    yield {
        **weights.floats("model.embed_tokens", m.VOCABULARY, m.HIDDEN, EMBEDDING_DEVIATION),
        **norm("model.norm", m.HIDDEN),
        **weights.quantized(W8A8, "lm_head", m.VOCABULARY, m.HIDDEN),
        **norm(f"{DRAFT}.enorm", m.HIDDEN),
        **norm(f"{DRAFT}.hnorm", m.HIDDEN),
        **weights.floats(f"{DRAFT}.eh_proj", m.HIDDEN, 2 * m.HIDDEN),
        **norm(f"{DRAFT}.shared_head.norm", m.HIDDEN),
    }


def write_checkpoint(folder: Path) -> None:
    weights = RandomWeights()
    save_checkpoint(folder, CONFIG, weights, W8A8, shards(weights), shard_count=3)


def describe_model(writer: gguf.GGUFWriter) -> None:
    writer.add_block_count(1)
    writer.add_leading_dense_block_count(0)
    writer.add_embedding_length(m.HIDDEN)
    writer.add_head_count(m.HEADS)
    writer.add_head_count_kv(m.HEADS)
    writer.add_q_lora_rank(m.QUERY_RANK)
    writer.add_kv_lora_rank(m.LATENT)
    writer.add_key_length(m.PLAIN_WIDTH + m.ROTARY_WIDTH)
    writer.add_value_length(m.VALUE_WIDTH)
    writer.add_rope_dimension_count(m.ROTARY_WIDTH)
    writer.add_expert_count(m.EXPERTS)
    writer.add_expert_used_count(m.EXPERTS_PER_TOKEN)
    writer.add_expert_shared_count(1)
    writer.add_expert_gating_func(gguf.ExpertGatingFuncType.SIGMOID)
    writer.add_expert_weights_norm(True)
    writer.add_expert_weights_scale(m.ROUTED_SCALE)
    writer.add_expert_feed_forward_length(m.EXPERT_WIDTH)
    writer.add_feed_forward_length(m.DENSE_WIDTH)
    writer.add_context_length(m.MAX_POSITIONS)
    writer.add_rope_freq_base(m.ROPE_THETA)
    writer.add_layer_norm_rms_eps(m.NORM_EPSILON)
    writer.add_vocab_size(m.VOCABULARY)


def write_gguf(folder: Path, path: Path) -> None:
    copy = GgufCopy(folder, path, "deepseek2")
    describe_model(copy.writer)
    copy.add_layer(0, GGUF_FLOATS, GGUF_MATRICES, m.EXPERTS)
    # Published GGUF files quantize this one too, which spares the peer half of its bytes.
    kv_b = copy.floats(f"{MAIN}.self_attn.kv_b_proj").astype(np.float32)
    copy.add_blocks("blk.0.attn_kv_b", gguf.quants.quantize(kv_b, gguf.GGMLQuantizationType.Q8_0))
    copy.finish()
