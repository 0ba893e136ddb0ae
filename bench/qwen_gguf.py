"""Copies the W8A8 Qwen3-MoE checkpoint for the peer."""

from pathlib import Path

import gguf

from bench import workload as w
from bench.gguf_copy import GgufCopy

# These map GGUF's names to the checkpoint's.
GGUF_FLOATS = {
    "attn_norm": "input_layernorm",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate_inp": "mlp.gate",
}
GGUF_MATRICES = {
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
}


def describe_model(writer: gguf.GGUFWriter) -> None:
    writer.add_block_count(w.LAYERS)
    writer.add_embedding_length(w.HIDDEN)
    writer.add_head_count(w.HEADS)
    writer.add_head_count_kv(w.KV_HEADS)
    writer.add_key_length(w.HEAD_WIDTH)
    writer.add_value_length(w.HEAD_WIDTH)
    writer.add_expert_count(w.EXPERTS)
    writer.add_expert_used_count(w.EXPERTS_PER_TOKEN)
    writer.add_expert_feed_forward_length(w.EXPERT_WIDTH)
    writer.add_feed_forward_length(w.DENSE_WIDTH)
    writer.add_context_length(w.MAX_POSITIONS)
    writer.add_rope_freq_base(w.ROPE_THETA)
    writer.add_layer_norm_rms_eps(w.NORM_EPSILON)
    writer.add_vocab_size(w.VOCABULARY)


def write_gguf(folder: Path, path: Path) -> None:
    copy = GgufCopy(folder, path, "qwen3moe")
    describe_model(copy.writer)
    for number in range(w.LAYERS):
        copy.add_layer(number, GGUF_FLOATS, GGUF_MATRICES, w.EXPERTS)
    copy.finish()
