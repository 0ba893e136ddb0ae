"""Reads and writes safetensors folders with numpy alone, sharing no code with moesaic."""

import json
import math
import shutil
from dataclasses import dataclass

import numpy as np
from moesaic_server import CHECKPOINTS, run

FLOAT_MODEL = CHECKPOINTS / "qwen3-moe-bf16"
STORAGE = {"F32": "<f4", "F16": "<f2", "BF16": "<u2", "I8": "i1", "U8": "u1", "F8_E4M3": "u1"}


@dataclass
class Tensor:
    dtype: str
    array: np.ndarray

    def __eq__(self, other):
        return self.form() == other.form() and self.array.tobytes() == other.array.tobytes()

    def form(self):
        return self.dtype, self.array.shape

    def floats(self):
        if self.dtype == "BF16":
            return (self.array.astype(np.uint32) << 16).view(np.float32)
        return self.array.astype(np.float32)


def read_json(path):
    return json.loads(path.read_bytes())


def description(folder):
    return read_json(folder / "quant_model_description.json")


def read_file(path):
    """Also checks that the tensors are aligned, and cover the file without a gap."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    assert header.pop("__metadata__") == {"format": "pt"}
    tensors, position = {}, 0
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        array = np.frombuffer(data, STORAGE[entry["dtype"]], math.prod(entry["shape"]), start + position)
        assert entry["data_offsets"] == [position, position + array.nbytes]
        assert (start + position) % array.itemsize == 0
        tensors[name] = Tensor(entry["dtype"], array.reshape(entry["shape"]))
        position += array.nbytes
    assert start + position == len(data)
    return tensors


def read_tensors(folder):
    return {name: tensor for file in folder.glob("*.safetensors") for name, tensor in read_file(file).items()}


def write_file(path, tensors):
    """Zeros become holes in the file, so a large tensor of them costs no disk."""
    header, position = {"__metadata__": {"format": "pt"}}, 0
    for name, tensor in tensors.items():
        span = [position, position := position + tensor.array.nbytes]
        header[name] = {"dtype": tensor.dtype, "shape": tensor.array.shape, "data_offsets": span}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for tensor in tensors.values():
            if any(tensor.array.strides):
                file.write(tensor.array.tobytes())
            else:
                file.seek(tensor.array.nbytes, 1)
        file.truncate()


def zeros(*shape):
    return Tensor("BF16", np.broadcast_to(np.uint16(0), shape))


def write_model(folder, tensors, **config):
    """The tiny float model with other tensors, and with `config` laid over its config.json."""
    shutil.copytree(FLOAT_MODEL, folder, copy_function=shutil.copyfile)
    (folder / "config.json").write_text(json.dumps(read_json(FLOAT_MODEL / "config.json") | config))
    write_file(folder / "model.safetensors", tensors)
    return folder


def quantize(model, out, flags):
    """Returns the log."""
    result = run("quantize", model, out, "--scheme", *flags.split())
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    return result.stderr
