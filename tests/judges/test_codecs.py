"""The MX codecs against ml_dtypes, and written checkpoints against the safetensors package."""

import json
import shutil
import subprocess

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch
from moesaic_server import BINARY, CHECKPOINTS, PATIENCE, run

FLOAT_MODEL = CHECKPOINTS / "qwen3-moe-bf16"
EVERY_BF16 = (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32)
TYPES = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2, "e2m1": ml_dtypes.float4_e2m1fn}


def codec(action, name, array, dtype):
    result = subprocess.run(
        [BINARY.parent / "tests" / "codec_filter", action, name],
        input=array.tobytes(),
        stdout=subprocess.PIPE,
        timeout=PATIENCE,
        check=True,
    )
    return np.frombuffer(result.stdout, dtype)


def nearest_even(values, dtype):
    """MX saturates, where ml_dtypes would overflow."""
    largest = float(ml_dtypes.finfo(dtype).max)
    return np.clip(values, -largest, largest).astype(dtype).view(np.uint8)


def nearest_away(values, dtype):
    """The float32 just beyond a bf16 value is no tie, and passes no other."""
    return nearest_even((values.view(np.uint32) | 1).view(np.float32), dtype)


@pytest.mark.parametrize(("name", "dtype"), (TYPES | {"e8m0": ml_dtypes.float8_e8m0fnu}).items())
def test_every_code(name, dtype):
    codes = np.arange(1 << ml_dtypes.finfo(dtype).bits, dtype=np.uint8)
    ours, theirs = codec("decode", name, codes, np.float32), codes.view(dtype).astype(np.float32)
    np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_array_equal(np.signbit(ours[ours == 0]), np.signbit(theirs[theirs == 0]))


@pytest.mark.parametrize(("name", "dtype"), TYPES.items())
@pytest.mark.parametrize(("action", "judge"), [("encode", nearest_even), ("encode-away", nearest_away)])
def test_every_bf16_value(name, dtype, action, judge):
    values = EVERY_BF16[np.isfinite(EVERY_BF16)]
    np.testing.assert_array_equal(codec(action, name, values, np.uint8), judge(values, dtype))


def quantize(model, out, *flags):
    """The written tensors, as the safetensors package reads them."""
    result = run("quantize", model, out, "--scheme", *flags)
    assert result.returncode == 0, result.stderr
    return {k: v for file in out.glob("*.safetensors") for k, v in safetensors.torch.load_file(file).items()}


@pytest.mark.parametrize("order", ["ascending", "shuffled"])
def test_every_bf16_value_in_a_written_checkpoint(tmp_path, order):
    values = np.where(np.isfinite(EVERY_BF16), EVERY_BF16, 0)
    if order == "shuffled":
        # Within stretches of 32 binades, so that a block reaches from its largest code down to zero.
        values = np.random.default_rng(1).permuted(values.reshape(-1, 4096), axis=1)
    layers = [f"model.layers.{layer}.self_attn.q_proj" for layer in range(2)]
    tensors = safetensors.torch.load_file(FLOAT_MODEL / "model.safetensors")
    for layer, half in zip(layers, values.reshape(2, 256, 128), strict=True):
        tensors[f"{layer}.weight"] = torch.from_numpy(half).bfloat16()
    model = tmp_path / "model"
    model.mkdir()
    shutil.copy(FLOAT_MODEL / "config.json", model)
    safetensors.torch.save_file(tensors, model / "model.safetensors")
    written = quantize(model, tmp_path / "out", "mxfp8")

    blocks = values.reshape(-1, 32).astype(np.float64)
    exponents = np.maximum(
        np.floor(np.log2(np.maximum(np.abs(blocks).max(1, keepdims=True), 2.0**-127))) - 8, -127
    )
    scales = torch.cat([written[f"{layer}.weight_scale"] for layer in layers]).numpy().reshape(-1, 1)
    np.testing.assert_array_equal(scales.view(ml_dtypes.float8_e8m0fnu).astype(np.float64), 2**exponents)
    elements = torch.cat([written[f"{layer}.weight"] for layer in layers])
    assert elements.dtype == torch.float8_e4m3fn
    expected = nearest_away((blocks / 2**exponents).astype(np.float32), ml_dtypes.float8_e4m3fn)
    np.testing.assert_array_equal(elements.view(torch.uint8).numpy().reshape(-1, 32), expected)


@pytest.mark.parametrize(
    ("scheme", "sample"), [("w8a8", "w8a8-dynamic"), ("w4a8", "w4a8"), ("mxfp8", "mxfp8")]
)
def test_safetensors_opens_the_shards(tmp_path, scheme, sample):
    written = quantize(FLOAT_MODEL, tmp_path, scheme, "--shard-size", "500k")
    expected = safetensors.torch.load_file(
        CHECKPOINTS / f"qwen3-moe-{sample}" / "quant_model_weights.safetensors"
    )
    assert {k: (v.dtype, v.shape) for k, v in written.items()} == {
        k: (v.dtype, v.shape) for k, v in expected.items()
    }
    assert torch.equal(written["lm_head.weight"], expected["lm_head.weight"])
    index = json.loads((tmp_path / "quant_model_weights.safetensors.index.json").read_bytes())
    assert index["metadata"]["total_size"] == sum(tensor.nbytes for tensor in written.values())
