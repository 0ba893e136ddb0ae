"""A checkpoint that cannot be run as it was meant stops start-up, with one line that names what is wrong."""

import json

import numpy as np
import pytest
from latent_models import DRAFT, MTP, pangu
from moesaic_server import HOST, Server, run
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
    assert_refused(checkpoint.write(tmp_path), f"{EXPERT}.{part} {words}", flags=nz_flags(nz_mode))


def spoil(checkpoint, name, value, dtype="BF16", at=-1):
    values = checkpoint.tensors[name].values()
    values.flat[at] = value
    checkpoint.tensors[name] = floats(values, dtype)
    return checkpoint


def nz_flags(mode):
    return "--additional-config", json.dumps({"weight_nz_mode": mode})


@pytest.mark.parametrize("nz_mode", [0, 1])
@pytest.mark.parametrize(
    ("name", "dtype", "value", "at", "flags"),
    [
        ("model.embed_tokens.weight", "BF16", np.nan, -1, ()),
        ("model.embed_tokens.weight", "F16", -np.inf, 0, ("-tp", 2, "--literal-ranks")),
        ("lm_head.weight", "F32", np.inf, -1, ()),
        ("lm_head.weight", "F32", np.nan, 70_002, ("--isa", "reference")),
        ("model.layers.1.self_attn.o_proj.weight", "BF16", np.inf, 1, ()),
        ("model.layers.1.self_attn.o_proj.weight", "F16", np.nan, -2, ("-tp", 2, "--literal-ranks")),
        ("model.layers.1.mlp.gate.weight", "BF16", -np.inf, 6, ()),
        (f"{EXPERT}.weight", "BF16", np.nan, 0, ("-q", "w4a8")),
        (f"{NORM}.weight", "BF16", np.nan, 3, ()),
    ],
)
def test_float_weight_that_is_not_finite(tmp_path, name, dtype, value, at, flags, nz_mode):
    folder = spoil(tiny_model(), name, value, dtype, at).write(tmp_path)
    assert_refused(folder, f"{name} holds NaN or infinity", flags=(*flags, *nz_flags(nz_mode)))


@pytest.mark.parametrize("nz_mode", [0, 1])
@pytest.mark.parametrize("part", ["eh_proj", "self_attn.kv_b_proj", "self_attn.q_b_proj"])
def test_draft_layer_that_is_not_finite(tmp_path, part, nz_mode):
    name = f"{DRAFT}.{part}.weight"
    folder = spoil(pangu(), name, np.nan).write(tmp_path)
    assert_refused(folder, f"{name} holds NaN or infinity", flags=(*MTP, *nz_flags(nz_mode)))


@pytest.mark.parametrize("name", ["model.embed_tokens.weight", f"{NORM}.weight"])
def test_quantize_and_eval_refuse_what_is_not_finite(tmp_path, name):
    folder = spoil(tiny_model(), name, np.inf).write(tmp_path / "model")
    (text := tmp_path / "text").write_text("Once upon a time. " * 20)
    for command in (("quantize", tmp_path / "out", "--scheme", "w8a8"), ("eval", "--text", text)):
        result = run(command[0], folder, *command[1:])
        assert result.returncode == 1
        assert f"{name} holds NaN or infinity" in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("dtype", "bits"), [("BF16", 0xFF7F), ("F16", 0xFBFF), ("F32", 0xFF7FFFFF)])
def test_the_largest_finite_weight_is_accepted(tmp_path, dtype, bits):
    checkpoint = spoil(tiny_model(), "model.embed_tokens.weight", 0, dtype)
    items = checkpoint.tensors["model.embed_tokens.weight"].items
    items.view(f"<u{items.itemsize}")[-1] = bits
    with Server(checkpoint.write(tmp_path)) as server:
        assert server.exchange("/health")[0] == 200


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
            for kind in ("W4A4_DYNAMIC", "W4A4_FLATQUANT_DYNAMIC", "W4A4_MXFP4_FLATQUANT", "W8A8_SVD", "W9A9")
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
