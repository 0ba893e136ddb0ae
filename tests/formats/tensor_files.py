"""Safetensors files and the number types in them, with numpy alone."""

import json
import shutil
import struct
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from moesaic_server import CHECKPOINTS

TINY = CHECKPOINTS / "qwen3-moe-bf16"
PANGU = CHECKPOINTS / "pangu-bf16"
STORAGE = {
    "F32": "<f4", "F16": "<f2", "BF16": "<u2", "I64": "<i8", "I32": "<i4", "I8": "i1", "U8": "u1",
    "F8_E4M3": "u1", "F8_E5M2": "u1", "F8_E8M0": "u1",
}  # fmt: skip


@dataclass
class Tensor:
    dtype: str
    items: np.ndarray  # the bits, for types that numpy lacks

    def __post_init__(self):
        self.items = np.array(self.items).astype(STORAGE[self.dtype])

    def values(self):
        if self.dtype == "BF16":
            return (self.items.astype("<u4") << 16).view("<f4")
        return self.items.astype("<f4")


def floats(values, dtype="F32"):
    """BF16 is cut short rather than rounded: any value will do, as long as it is read back."""
    values = np.array(values, "<f4")
    return Tensor(dtype, values.view("<u4") >> 16 if dtype == "BF16" else values)


class Minifloat:
    def __init__(self, exponent_bits, mantissa_bits, largest_code):
        exponent, mantissa = np.divmod(np.arange(largest_code + 1), 1 << mantissa_bits)
        bias = (1 << exponent_bits - 1) - 1
        self.values = ((exponent > 0) + mantissa / (1 << mantissa_bits)) * 2.0 ** (exponent.clip(1) - bias)
        self.largest = self.values[-1]
        self.sign = 1 << exponent_bits + mantissa_bits

    def round(self, x):
        """Returns the nearest codes, and their values."""
        index = np.searchsorted((self.values[1:] + self.values[:-1]) / 2, np.abs(x))
        return index + self.sign * (x < 0), np.copysign(self.values[index], x)


MINIFLOATS = {
    "F8_E4M3": Minifloat(4, 3, 0x7E),
    "F8_E5M2": Minifloat(5, 2, 0x7B),
    "E2M1": Minifloat(2, 1, 0x7),
}


def read_tensors(path):
    data = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    tensors = {}
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            begin, end = entry["data_offsets"]
            items = np.frombuffer(data[start + begin : start + end], STORAGE[entry["dtype"]])
            tensors[name] = Tensor(entry["dtype"], items.reshape(entry["shape"]))
    return tensors


def write_tensors(path, tensors):
    header, data = {}, bytearray()
    for name, tensor in tensors.items():
        span = [len(data), len(data) + tensor.items.nbytes]
        header[name] = {"dtype": tensor.dtype, "shape": tensor.items.shape, "data_offsets": span}
        data += tensor.items.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


@dataclass
class Checkpoint:
    tensors: dict[str, Tensor]
    config: dict
    description: dict | None = None  # ModelSlim's
    description_name: str = "quant_model_description.json"
    stem: str = "model"
    shards: int = 1
    side_files: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    tokenizer: Path = TINY  # the folder to copy it from

    def write(self, folder: Path) -> Path:
        folder.mkdir(exist_ok=True)
        for file in self.tokenizer.glob("tokenizer*"):
            shutil.copyfile(file, folder / file.name)
        (folder / "config.json").write_text(json.dumps(self.config))
        if self.description is not None:
            (folder / self.description_name).write_text(json.dumps(self.description))

        files = {f"{self.stem}.safetensors": self.tensors}
        if self.shards > 1:
            entries = list(self.tensors.items())
            files = {
                f"{self.stem}-{i + 1:05}-of-{self.shards:05}.safetensors": dict(entries[i :: self.shards])
                for i in range(self.shards)
            }
        files |= self.side_files
        for name, tensors in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            write_tensors(folder / name, tensors)
        if self.shards > 1:
            index = {tensor: file for file, tensors in files.items() if "/" not in file for tensor in tensors}
            (folder / f"{self.stem}.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
        return folder


def tiny_model(folder=TINY):
    config = json.loads((folder / "config.json").read_bytes())
    return Checkpoint(read_tensors(folder / "model.safetensors"), config, tokenizer=folder)
