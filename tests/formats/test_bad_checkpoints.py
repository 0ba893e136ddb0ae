"""A checkpoint that cannot be run as it was meant stops start-up, with one line that names what is wrong."""

import json

import numpy as np
import pytest
from moesaic_server import HOST, run
from stored_formats import quantized
from tensor_files import Tensor, floats, tiny_model

EXPERT = "model.layers.1.mlp.experts.7.up_proj"
NORM = "model.layers.1.input_layernorm"
GROUP = "config_groups.group_0"


def assert_refused(folder, *words, flags=()):
    result = run("serve", folder, "--host", HOST, "--port", 0, "--threads", 1, *flags)
    assert result.returncode == 1, result.stderr
    *before, last = result.stderr.splitlines()
    assert not any("error" in line.lower() for line in before), result.stderr
    for word in words:
        assert word in last


def load(name):
    return tiny_model() if name == "float" else quantized(name)


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("float", "weight"),
        ("W8A8_DYNAMIC", "weight_scale"),
        ("W8A8", "quant_bias"),
        ("W8A16", "weight_offset"),
        ("W4A8 grouped", "weight_scale_second"),
        ("packed int4 g_idx", "weight_g_idx"),
        ("packed int4 g_idx", "weight_zero_point"),
        ("int8 static", "input_zero_point"),
        ("fp8 block", "weight_scale_inv"),
    ],
)
def test_missing_tensor(tmp_path, name, part):
    checkpoint = load(name)
    del checkpoint.tensors[f"{EXPERT}.{part}"]
    assert_refused(checkpoint.write(tmp_path), f"{EXPERT}.{part} is missing")


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("float", "weight"),
        ("W4A8", "weight"),
        ("W8A8_MXFP8", "weight_scale"),
        ("packed int4", "weight_packed"),
    ],
)
def test_misshapen_tensor(tmp_path, name, part):
    checkpoint = load(name)
    tensor = checkpoint.tensors[f"{EXPERT}.{part}"]
    tensor.items = tensor.items[:-1]
    assert_refused(checkpoint.write(tmp_path), f"{EXPERT}.{part} has shape")


@pytest.mark.parametrize("nz_mode", [0, 1])
@pytest.mark.parametrize(
    ("name", "part", "value", "words"),
    [
        ("W8A8_DYNAMIC", "weight_scale", np.nan, "holds NaN"),
        ("W8A8_DYNAMIC", "weight_offset", 1, "is not zero"),
        ("W8A16", "weight_offset", np.inf, "holds NaN or infinity"),
        ("W8A8", "input_scale", 0, "is 0"),
        ("W8A8 legacy", "deq_scale", 1 << 40, "holds an I64 that is not"),
        ("W4A8 legacy", "weight", 8, "holds a value outside"),
        ("W8A8_MXFP8", "weight_scale", 0xFF, "holds NaN"),
        ("W8A8_MXFP8", "weight", 0xFF, "holds NaN"),
        ("W8A8_MXFP8 E5M2", "weight", 0x7C, "holds NaN or infinity"),
        ("packed int4 g_idx", "weight_g_idx", 99, "does not put the inputs into groups"),
    ],
)
def test_bad_number(tmp_path, name, part, value, words, nz_mode):
    checkpoint = load(name)
    checkpoint.tensors[f"{EXPERT}.{part}"].items.flat[-1] = value
    flags = ("--additional-config", json.dumps({"weight_nz_mode": nz_mode}))
    assert_refused(checkpoint.write(tmp_path), f"{EXPERT}.{part} {words}", flags=flags)


@pytest.mark.parametrize(
    ("name", "tensor", "words"),
    [
        ("float", f"{EXPERT}.bias", "is unexpected"),
        ("float", f"{NORM}.bias", "is unexpected"),
        ("int8", f"{EXPERT}.input_scale", "is unexpected"),
        ("W8A8", f"{NORM}.module.weight", "differs from"),
        ("W8A8", "model.layers.0.self_attn.heads_rotation", "transforms"),
        ("W8A8", f"{EXPERT}.div.mul_scale", "transforms"),
    ],
)
def test_extra_tensor(tmp_path, name, tensor, words):
    checkpoint = load(name)
    checkpoint.tensors[tensor] = floats(np.full(128, 3))
    assert_refused(checkpoint.write(tmp_path), f"{tensor} {words}")


@pytest.mark.parametrize(
    ("name", "key", "value", "words"),
    [
        ("W8A8_DYNAMIC", f"{EXPERT}.weight", "FLOAT", "is I8"),
        ("W8A8_DYNAMIC", f"{EXPERT}.weight", None, "not in the description"),
        ("W8A8_DYNAMIC", f"{EXPERT}.weight", "W8A8_MXFP8", "described as W8A8_MXFP8"),
        ("W8A8_DYNAMIC", f"{EXPERT}.weight", "W8A16", "must be alike"),
        ("W8A8_DYNAMIC", "lm_head.weight", "W8A8_DYNAMIC", "is BF16"),
        ("W8A8_DYNAMIC", f"{NORM}.bias", "FLOAT", "is missing"),
        ("W8A8_DYNAMIC", "version", "2.0.0", "2.0.0"),
        *[
            ("W8A8_DYNAMIC", f"{EXPERT}.weight", kind, f'"{kind}": this quantization type is not supported')
            for kind in ("W4A4_DYNAMIC", "W4A4_FLATQUANT_DYNAMIC", "W4A4_MXFP4", "W8A8_SVD", "W9A9")
        ],
    ],
)
def test_description(tmp_path, name, key, value, words):
    checkpoint = load(name)
    checkpoint.description[key] = value
    assert_refused(checkpoint.write(tmp_path), key, words)


def test_integer_codes_without_a_description(tmp_path):
    checkpoint = quantized("W8A8_DYNAMIC")
    checkpoint.description = None
    assert_refused(checkpoint.write(tmp_path), "q_proj.weight is I8")


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("quant_method", "awq", "quant_method"),
        ("format", "nvfp4-pack-quantized", "nvfp4-pack-quantized"),
        ("sparsity_config", {"format": "sparse-24-bitmask"}, "sparse-24-bitmask"),
        ("transform_config", {"config_groups": {"u": {"type": "hadamard"}}}, "transform_config"),
        ("ignore", ["re:("], "re:("),
        ("ignore", ["lm_head", EXPERT], f"{EXPERT}.weight is I8"),
        (f"{GROUP}.weights.num_bits", 3, "weights.num_bits is 3"),
        (f"{GROUP}.weights.strategy", "tensor_group", "tensor_group"),
        (f"{GROUP}.input_activations.num_bits", 4, "input_activations.num_bits is 4"),
        (f"{GROUP}.input_activations.symmetric", False, "input_activations.symmetric"),
        (f"{GROUP}.output_activations", {"num_bits": 8}, "output_activations"),
    ],
)
def test_quantization_config(tmp_path, key, value, words):
    checkpoint = quantized("int8")
    *path, last = key.split(".")
    settings = checkpoint.config["quantization_config"]
    for step in path:
        settings = settings[step]
    settings[last] = value
    assert_refused(checkpoint.write(tmp_path), words)


@pytest.mark.parametrize(
    ("name", "flag"),
    [
        ("float", "fp8"),
        ("int8", "ascend"),
        ("W4A8", "w8a8"),
        ("W8A8_DYNAMIC", "w4a8"),
        ("fp8 block", "mxfp8"),
    ],
)
def test_quantization_flag_at_odds(tmp_path, name, flag):
    words = f"--quantization {flag} is at odds", "model.layers.0.mlp.experts.0.gate_proj.weight"
    assert_refused(load(name).write(tmp_path), *words, flags=("-q", flag))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda file: file.unlink(), "No such file"),
        (lambda file: file.write_bytes(b""), "empty"),
        (lambda file: file.write_bytes(file.read_bytes()[:100]), "truncated"),
        (lambda file: file.write_bytes(file.read_bytes()[:-1]), "truncated"),
        (lambda file: file.write_bytes(file.read_bytes().replace(b'"BF16"', b'"BF17"', 1)), "BF17"),
        (lambda file: file.write_text("version 1 of a pointer"), "git lfs pull"),
    ],
)
def test_damaged_file(tmp_path, damage, words):
    checkpoint = tiny_model()
    checkpoint.shards = 2
    shard = checkpoint.write(tmp_path) / "model-00002-of-00002.safetensors"
    damage(shard)
    assert_refused(tmp_path, shard.name, words)


def test_inspect_lists_each_fault_and_no_echo_of_it(tmp_path):
    checkpoint = quantized("W8A8_DYNAMIC")
    down = "model.layers.2.mlp.experts.0.down_proj"
    del checkpoint.tensors[f"{EXPERT}.weight_scale"]
    checkpoint.description[f"{down}.weight"] = "W4A4_DYNAMIC"
    checkpoint.tensors[f"{NORM}.weight"] = floats(np.ones(5))
    checkpoint.tensors["stray"] = Tensor("I8", [1])
    faults = json.loads(run("inspect", checkpoint.write(tmp_path), "--json").stdout)["faults"]
    for fault, name in zip(faults, (NORM, EXPERT, down, "stray"), strict=True):
        assert name in fault
