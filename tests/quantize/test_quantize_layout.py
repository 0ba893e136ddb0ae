"""The written bytes, against ModelSlim's format and the tiny checkpoints."""

import shutil

import numpy as np
import pytest
from checkpoint_files import (
    FLOAT_MODEL,
    description,
    quantize,
    read_file,
    read_json,
    read_tensors,
    write_file,
    write_model,
)
from model_variants import dense, fused_experts, granite, tiny
from moesaic_server import CHECKPOINTS, Server, expected

SAMPLES = {"w8a8": "qwen3-moe-w8a8-dynamic", "w4a8": "qwen3-moe-w4a8", "mxfp8": "qwen3-moe-mxfp8"}
E4M3_MAGNITUDES = np.array([(c % 8 + 8 * (c >= 8)) * 2.0 ** (max(c // 8, 1) - 10) for c in range(0x7F)])


def check_w8a8(floats, parts):
    scale = np.abs(floats).max(-1, keepdims=True) / np.float32(127)
    assert {leaf: t.dtype for leaf, t in parts.items()} == {
        "weight": "I8",
        "weight_scale": "F32",
        "weight_offset": "F32",
    }
    assert np.array_equal(parts["weight"].array, np.rint(floats / scale))
    assert np.array_equal(parts["weight_scale"].array, scale)
    assert np.array_equal(parts["weight_offset"].array, np.zeros_like(scale))


def check_mxfp8(floats, parts):
    columns = floats.shape[-1]
    largest = np.maximum.reduceat(np.abs(floats), range(0, columns, 32), axis=-1).astype(np.float64)
    exponent = np.floor(np.log2(largest)) - 8
    scaled = np.abs(floats) / np.repeat(2**exponent, 32, axis=-1)[..., :columns]
    codes = np.searchsorted((E4M3_MAGNITUDES[:-1] + E4M3_MAGNITUDES[1:]) / 2, scaled, side="right")
    assert {leaf: t.dtype for leaf, t in parts.items()} == {"weight": "F8_E4M3", "weight_scale": "U8"}
    assert np.array_equal(parts["weight"].array, codes + 0x80 * np.signbit(floats))
    assert np.array_equal(parts["weight_scale"].array, exponent + 127)


def check_w4a8(floats, parts, group, slices):
    *outputs, columns = floats.shape
    groups = columns // group if group else 1
    widths = {"weight_scale": 1, "weight_offset": 1, "scale_bias": slices}
    if group:
        widths |= {"weight_scale_second": groups, "weight_offset_second": groups}
    forms = {leaf: ("F32", (*outputs, width)) for leaf, width in widths.items()}
    forms["weight"] = ("I8", (*outputs[:-1], outputs[-1] // 2, columns))
    assert {leaf: tensor.form() for leaf, tensor in parts.items()} == forms
    assert not any(tensor.array.any() for leaf, tensor in parts.items() if "offset" in leaf)

    packed = parts["weight"].array
    codes = np.stack([packed << 4 >> 4, packed >> 4], axis=-2).reshape(*outputs, groups, -1)
    scale = parts["weight_scale"].array[..., None]
    if group:
        second = parts["weight_scale_second"].array[..., None]
        assert np.abs(codes * second).max() <= 128
        scale = scale * second
    floats = floats.reshape(codes.shape)
    assert scale.min() > 0
    assert np.array_equal(codes, np.clip(np.rint(floats / scale), -8, 7))

    restored = codes * scale.astype(np.float64)
    plain_scale = (np.abs(floats).max(-1, keepdims=True) / np.float32(7)).astype(np.float64)
    error = np.square(restored - floats).sum(-1)
    plain_error = np.square(np.rint(floats / plain_scale) * plain_scale - floats).sum(-1)
    assert (error <= plain_error * (1 + 1e-5)).all()  # moesaic compares the two in float32
    assert error.sum() < 0.9 * plain_error.sum()

    sums = restored.reshape(*outputs, slices, -1).sum(-1)
    np.testing.assert_allclose(parts["scale_bias"].array, 8 * sums, rtol=2**-24, atol=0)


def unfused(tensors):
    for name, tensor in tensors.items():
        if "gate_up_proj" in name:
            for leaf, half in zip(("gate_proj", "up_proj"), np.split(tensor.array, 2), strict=True):
                yield name.replace("gate_up_proj", leaf), type(tensor)(tensor.dtype, half)
        else:
            yield name, tensor


@pytest.mark.parametrize(
    ("variant", "flags", "dense_type", "expert_type", "label", "group"),
    [
        (tiny, "w8a8", "W8A8_DYNAMIC", "W8A8_DYNAMIC", "W8A8_DYNAMIC", 0),
        (tiny, "w4a8", "W8A8_DYNAMIC", "W4A8_DYNAMIC", "W8A8_DYNAMIC", 0),
        (tiny, "w4a8 --group-size 32", "W8A8_DYNAMIC", "W4A8_DYNAMIC", "W8A8_DYNAMIC", 32),
        (tiny, "mxfp8", "W8A8_MXFP8", "W8A8_MXFP8", "W8A8_MXFP8", 32),
        (granite, "w8a8", "W8A8_DYNAMIC", "W8A8_DYNAMIC", "W8A8_DYNAMIC", 0),
        (granite, "w4a8 --group-size 64 --4bit-dense", "W4A8_DYNAMIC", "W4A8_DYNAMIC", "Unknown", 64),
        (granite, "mxfp8", "W8A8_MXFP8", "W8A8_MXFP8", "W8A8_MXFP8", 32),
        (dense, "w4a8", "W8A8_DYNAMIC", None, "W8A8_DYNAMIC", 0),
        (dense, "w4a8 --4bit-dense", "W4A8_DYNAMIC", None, "Unknown", 0),
        (dense, "w4a8 --4bit-dense --group-size 16", "W4A8_DYNAMIC", None, "Unknown", 16),
        (dense, "mxfp8", "W8A8_MXFP8", None, "W8A8_MXFP8", 32),
    ],
)
def test_every_tensor_follows_the_format(tmp_path, variant, flags, dense_type, expert_type, label, group):
    model, out = variant(tmp_path / "model"), tmp_path / "out"
    quantize(model, out, flags)
    written, types = read_tensors(out), description(out)

    for name, source in unfused(read_tensors(model)):
        layer = name.removesuffix("weight")
        if not layer.endswith(("_proj.", "_linear.")):
            assert (types.pop(name), written.pop(name)) == ("FLOAT", source)
            continue
        names = [other for other in written if other.startswith(layer) and other != f"{layer}bias"]
        kind = expert_type if ".experts." in name or "_linear" in name else dense_type
        assert {types.pop(other) for other in names} == {kind}
        parts = {other.removeprefix(layer): written.pop(other) for other in names}
        if kind == "W4A8_DYNAMIC":
            slices = 16 if layer.endswith(("down_proj.", "o_proj.", "output_linear.")) else 1
            check_w4a8(source.floats(), parts, group, slices)
        else:
            (check_w8a8 if kind == "W8A8_DYNAMIC" else check_mxfp8)(source.floats(), parts)

    assert not written
    header = {
        "version": "1.0.0",
        "model_quant_type": label,
        "group_size": group,
        "metadata": {},
        "optional": {},
    }
    assert types == header


@pytest.mark.parametrize("scheme", SAMPLES)
def test_matches_the_tiny_checkpoint(tmp_path, scheme):
    sample = CHECKPOINTS / SAMPLES[scheme]
    assert "warning" not in quantize(FLOAT_MODEL, tmp_path, scheme)
    assert {file.name for file in tmp_path.iterdir()} == {f.name for f in sample.iterdir()} - {
        "expected.json"
    }
    assert description(tmp_path) == description(sample)
    written, types = read_tensors(tmp_path), description(sample)
    for name, tensor in read_tensors(sample).items():
        assert written[name].form() == tensor.form(), name
        if tensor.dtype == "F8_E4M3":
            # The sample's ties go to even, and ModelSlim's away from zero.
            raised = written[name].array != tensor.array
            assert np.array_equal(written[name].array[raised], tensor.array[raised] + 1), name
            assert not (tensor.array[raised] % 2).any(), name
        elif types[name] != "W4A8_DYNAMIC":  # which the sample rounded without a search
            assert written[name] == tensor, name


@pytest.mark.parametrize("flags", ["w4a8", "mxfp8 --skip *.1.mlp.*"])
def test_fused_experts_are_written_one_by_one(tmp_path, flags):
    quantize(fused_experts(tmp_path / "model"), tmp_path / "from-fused", flags)
    quantize(FLOAT_MODEL, tmp_path / "from-single", flags)
    assert read_tensors(tmp_path / "from-fused") == read_tensors(tmp_path / "from-single")


def test_threads_do_not_change_a_byte(tmp_path):
    model = dense(tmp_path / "model")
    for threads in "13":
        quantize(model, tmp_path / threads, f"w4a8 --4bit-dense --threads {threads}")
    for file in (tmp_path / "1").iterdir():
        assert file.read_bytes() == (tmp_path / "3" / file.name).read_bytes()


def test_shards(tmp_path):
    limit, out = 200_000, tmp_path / "shards"
    quantize(FLOAT_MODEL, tmp_path / "whole", "w4a8")
    quantize(FLOAT_MODEL, out, "w4a8 --shard-size 200k")
    assert read_tensors(out) == read_tensors(tmp_path / "whole")

    shards = {file.name: read_file(file) for file in sorted(out.glob("*.safetensors"))}
    count = len(shards)
    assert list(shards) == [f"quant_model_weights-{i + 1:05}-of-{count:05}.safetensors" for i in range(count)]
    sizes = [sum(tensor.array.nbytes for tensor in shard.values()) for shard in shards.values()]
    assert all(size <= limit or len(shard) == 1 for size, shard in zip(sizes, shards.values(), strict=True))
    assert count <= sum(sizes) // limit + 2
    assert read_json(out / "quant_model_weights.safetensors.index.json") == {
        "metadata": {"total_size": sum(sizes)},
        "weight_map": {name: file for file, shard in shards.items() for name in shard},
    }


def test_a_sharded_model_with_no_tokenizer(tmp_path):
    model, tensors = tmp_path / "model", read_tensors(FLOAT_MODEL)
    model.mkdir()
    shutil.copy(FLOAT_MODEL / "config.json", model)
    write_file(model / "consolidated.safetensors", {"norm.weight": tensors["model.norm.weight"]})
    write_file(model / "model-2.safetensors", {"model.norm.weight": tensors.pop("model.norm.weight")})
    write_file(model / "model-1.safetensors", tensors)
    quantize(model, tmp_path / "out", "w8a8")
    quantize(FLOAT_MODEL, tmp_path / "from-whole", "w8a8")
    assert read_tensors(tmp_path / "out") == read_tensors(tmp_path / "from-whole")


def test_side_files_are_copied(tmp_path):
    model, out = (
        write_model(tmp_path / "model", read_tensors(FLOAT_MODEL), quantization_config=None),
        tmp_path / "out",
    )
    copied = [
        "chat_template.jinja",
        "additional_chat_templates/tool_use.jinja",
        "merges.txt",
        "vocab.json",
        "chat_template.json",
        "tokenizer.model",
        "tiktoken.model",
        "modeling_x.py",
        "LICENSE",
    ]
    (model / "additional_chat_templates").mkdir()
    for number, name in enumerate([*copied, "pytorch_model.bin"]):
        blob = tmp_path / f"blob{number}"
        blob.write_text(f"the text of {name}")
        (model / name).symlink_to(blob)  # as in the hub's cache
    quantize(model, out, "w8a8")
    for name in [*copied, "tokenizer.json", "tokenizer_config.json", "generation_config.json"]:
        assert not (out / name).is_symlink()
        assert (out / name).read_bytes() == (model / name).read_bytes()
    assert not (out / "pytorch_model.bin").exists()
    assert list(read_json(out / "config.json").items()) == list(
        read_json(FLOAT_MODEL / "config.json").items()
    )


def scores(model, *flags):
    with Server(model, "--threads", 1, *flags) as server:
        prompts = [text["ids"] for text in expected("qwen3-moe-bf16")["texts"][:2]]
        return server.complete(prompt=prompts, echo=True, logprobs=3, max_tokens=4, temperature=0)["choices"]


@pytest.mark.parametrize("scheme", SAMPLES)
@pytest.mark.parametrize("variant", [tiny, fused_experts, granite, dense])
def test_serves_the_same_bits_as_quantizing_at_load(tmp_path, variant, scheme):
    model = variant(tmp_path / "model")
    quantize(model, tmp_path / "out", f"{scheme} --shard-size 1m")
    assert scores(tmp_path / "out") == scores(model, "--quantization", scheme)


@pytest.mark.parametrize("variant", [tiny, granite])
def test_groups_are_served_and_beat_whole_rows(tmp_path, variant):
    def logprobs(model):
        return np.concatenate([choice["logprobs"]["token_logprobs"][1:-4] for choice in scores(model)])

    model = variant(tmp_path / "model")
    quantize(model, tmp_path / "rows", "w4a8 --4bit-dense")
    quantize(model, tmp_path / "groups", "w4a8 --4bit-dense --group-size 8")
    exact = logprobs(model)
    assert (
        np.abs(logprobs(tmp_path / "groups") - exact).mean()
        < np.abs(logprobs(tmp_path / "rows") - exact).mean()
    )
