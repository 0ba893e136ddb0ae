"""Copies a synthetic checkpoint into a Q8_0 GGUF file, with every code and scale unchanged."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from bench.checkpoint import INDEX_NAME

BLOCK_LENGTH = 32
Q8_0_BLOCK = np.dtype([("scale", "<f2"), ("codes", "i1", BLOCK_LENGTH)])


class GgufCopy:
    def __init__(self, folder: Path, path: Path, architecture: str) -> None:
        self._folder = folder
        self._weight_map: dict[str, str] = json.loads((folder / INDEX_NAME).read_text())["weight_map"]
        # The temporary file keeps the tensors out of memory until the header is known.
        self.writer = gguf.GGUFWriter(path, architecture, use_temp_file=True)
        self.writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
        self.writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        self.writer.add_tokenizer_model("no_vocab")
        self.writer.add_tensor("token_embd.weight", self.floats("model.embed_tokens"))
        self.writer.add_tensor("output_norm.weight", self.floats("model.norm").astype(np.float32))
        self.add_blocks("output", self._q8_0(["lm_head"])[0])

    def floats(self, layer: str) -> NDArray[Any]:
        return self._read([f"{layer}.weight"]).squeeze(axis=0)

    def add_blocks(self, name: str, blocks: NDArray[np.uint8]) -> None:
        self.writer.add_tensor(f"{name}.weight", blocks, raw_dtype=gguf.GGMLQuantizationType.Q8_0)

    def add_layer(
        self, number: int, floats: Mapping[str, str], matrices: Mapping[str, str], experts: int
    ) -> None:
        """`floats` and `matrices` map GGUF's names to the checkpoint's."""
        block, layer = f"blk.{number}", f"model.layers.{number}"
        for name, source in floats.items():
            values = self.floats(f"{layer}.{source}")
            self.writer.add_tensor(f"{block}.{name}.weight", values.astype(np.float32))
        for name, source in matrices.items():
            self.add_blocks(f"{block}.{name}", self._q8_0([f"{layer}.{source}"])[0])
        for part in ("gate", "up", "down"):
            stack = [f"{layer}.mlp.experts.{expert}.{part}_proj" for expert in range(experts)]
            self.add_blocks(f"{block}.ffn_{part}_exps", self._q8_0(stack))

    def finish(self) -> None:
        self.writer.write_header_to_file()
        self.writer.write_kv_data_to_file()
        self.writer.write_tensors_to_file()
        self.writer.close()

    def _read(self, names: list[str]) -> NDArray[Any]:
        """Stacks tensors of one shard."""
        with safe_open(self._folder / self._weight_map[names[0]], "numpy") as shard:
            return np.stack([shard.get_tensor(name) for name in names])

    def _q8_0(self, layers: list[str]) -> NDArray[np.uint8]:
        """Returns an array of [layer, row, the bytes of that row's blocks]."""
        codes = self._read([f"{layer}.weight" for layer in layers])
        grouped = codes.reshape(*codes.shape[:2], -1, BLOCK_LENGTH)
        blocks = np.empty(grouped.shape[:3], Q8_0_BLOCK)
        blocks["codes"] = grouped
        blocks["scale"] = self._read([f"{layer}.weight_scale" for layer in layers])
        return blocks.view(np.uint8)
