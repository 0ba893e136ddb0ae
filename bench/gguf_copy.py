"""Copies the synthetic checkpoint into a Q8_0 GGUF file, with every code and scale unchanged."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from bench import workload as w
from bench.checkpoint import INDEX_NAME

BLOCK_LENGTH = 32
Q8_0_BLOCK = np.dtype([("scale", "<f2"), ("codes", "i1", BLOCK_LENGTH)])

# GGUF's names, and the checkpoint's.
LAYER_FLOATS = {
    "attn_norm": "input_layernorm",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate_inp": "mlp.gate",
}
ATTENTION = {"attn_q": "q_proj", "attn_k": "k_proj", "attn_v": "v_proj", "attn_output": "o_proj"}
STACKED_EXPERTS = {"ffn_gate_exps": "gate_proj", "ffn_up_exps": "up_proj", "ffn_down_exps": "down_proj"}


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    weight_map: dict[str, str]

    def read(self, names: list[str]) -> NDArray[Any]:
        """Stacks tensors of one shard."""
        with safe_open(self.folder / self.weight_map[names[0]], "numpy") as shard:
            return np.stack([shard.get_tensor(name) for name in names])

    def floats(self, layer: str) -> NDArray[Any]:
        return self.read([f"{layer}.weight"]).squeeze(axis=0)

    def q8_0(self, layers: list[str]) -> NDArray[np.uint8]:
        """[layer, row, the bytes of that row's blocks]"""
        codes = self.read([f"{layer}.weight" for layer in layers])
        grouped = codes.reshape(*codes.shape[:2], -1, BLOCK_LENGTH)
        blocks = np.empty(grouped.shape[:3], Q8_0_BLOCK)
        blocks["codes"] = grouped
        blocks["scale"] = self.read([f"{layer}.weight_scale" for layer in layers])
        return blocks.view(np.uint8)


def describe_model(writer: gguf.GGUFWriter) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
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
    writer.add_tokenizer_model("no_vocab")


def add_tensors(writer: gguf.GGUFWriter, checkpoint: Checkpoint) -> None:
    def add_q8_0(name: str, blocks: NDArray[np.uint8]) -> None:
        writer.add_tensor(f"{name}.weight", blocks, raw_dtype=gguf.GGMLQuantizationType.Q8_0)

    writer.add_tensor("token_embd.weight", checkpoint.floats("model.embed_tokens"))
    writer.add_tensor("output_norm.weight", checkpoint.floats("model.norm").astype(np.float32))
    add_q8_0("output", checkpoint.q8_0(["lm_head"])[0])
    for number in range(w.LAYERS):
        block, layer = f"blk.{number}", f"model.layers.{number}"
        for name, source in LAYER_FLOATS.items():
            values = checkpoint.floats(f"{layer}.{source}")
            writer.add_tensor(f"{block}.{name}.weight", values.astype(np.float32))
        for name, source in ATTENTION.items():
            add_q8_0(f"{block}.{name}", checkpoint.q8_0([f"{layer}.self_attn.{source}"])[0])
        for name, source in STACKED_EXPERTS.items():
            experts = [f"{layer}.mlp.experts.{expert}.{source}" for expert in range(w.EXPERTS)]
            add_q8_0(f"{block}.{name}", checkpoint.q8_0(experts))


def write_gguf(folder: Path, path: Path) -> None:
    checkpoint = Checkpoint(folder, json.loads((folder / INDEX_NAME).read_text())["weight_map"])
    # The temporary file keeps the tensors out of memory until the header is known.
    writer = gguf.GGUFWriter(path, "qwen3moe", use_temp_file=True)
    describe_model(writer)
    add_tensors(writer, checkpoint)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
