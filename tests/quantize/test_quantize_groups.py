"""What `quantize` says of its 4-bit default, beside the files that it writes with and without groups."""

import re

import numpy as np
import pytest
from checkpoint_files import FLOAT_MODEL, quantize, read_tensors

COST = r"an error of ([\d.]+)%, and ([\d.]+) MB on disk"


def dequantized(tensors, layer):
    packed = tensors[f"{layer}.weight"].array
    codes = np.stack([packed << 4 >> 4, packed >> 4], axis=1).reshape(-1, packed.shape[1])
    scales = tensors[f"{layer}.weight_scale"].floats()
    if second := tensors.get(f"{layer}.weight_scale_second"):
        scales = np.repeat(scales * second.floats(), codes.shape[1] // second.array.shape[1], axis=1)
    return codes * scales


def measured_cost(folder):
    """Returns the error of all experts, in percent, and their size in MB."""
    tensors = {name: tensor for name, tensor in read_tensors(folder).items() if ".experts." in name}
    exact = {name: tensor.floats() for name, tensor in read_tensors(FLOAT_MODEL).items() if name in tensors}
    error = sum(
        np.sum((dequantized(tensors, name.removesuffix(".weight")) - exact[name]) ** 2) for name in exact
    )
    size = sum(tensor.array.nbytes for tensor in tensors.values())
    return 100 * np.sqrt(error / sum(np.sum(weights**2) for weights in exact.values())), size / 1e6


def test_the_stated_costs_are_those_of_the_written_files(tmp_path):
    log = quantize(FLOAT_MODEL, tmp_path / "rows", "w4a8")
    assert not re.search(COST, quantize(FLOAT_MODEL, tmp_path / "groups", "w4a8 --group-size 32"))
    for folder, opening in (
        ("rows", "each row gives the 4-bit weights"),
        ("groups", "--group-size 32 would give"),
    ):
        stated_error, stated_size = map(float, re.search(f"{opening} {COST}", log).groups())
        error, size = measured_cost(tmp_path / folder)
        assert stated_error == pytest.approx(error, rel=0.03)
        assert stated_size == pytest.approx(size, abs=0.05)
    assert "--group-size 128" not in log, "it does not divide down_proj's 64 inputs"


@pytest.mark.parametrize("flags", ["w8a8", "w4a8 --skip *.experts.*"])
def test_nothing_is_said_without_4_bit_weights(tmp_path, flags):
    assert "--group-size" not in quantize(FLOAT_MODEL, tmp_path / "out", flags)
