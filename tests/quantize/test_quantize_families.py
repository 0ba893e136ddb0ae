"""Quantizing the newer families."""

import json

import numpy as np
import pytest
from checkpoint_files import description, quantize, read_json
from draft_layers import with_draft_layer
from family_models import PROMPTS, gpt_oss_mxfp4, kimi_k25, mixtral, qwen2, qwen3_vl_moe, stacked_experts
from moesaic_server import CHECKPOINTS, expected
from stored_formats import mean_error, scores, serve
from tensor_files import read_tensors

MTP = ("--speculative-config", json.dumps({"method": "mtp", "num_speculative_tokens": 1}))
WITH_DRAFTS = ["qwen3_5", "qwen3_5_moe", "qwen3_next", "glm4_moe"]
SOURCES = {
    **{name: lambda folder, name=name: with_draft_layer(CHECKPOINTS / name, folder) for name in WITH_DRAFTS},
    "minimax_m2": lambda _: CHECKPOINTS / "minimax_m2",
    "gpt_oss": lambda _: CHECKPOINTS / "gpt_oss",
    "gpt_oss_mxfp4": lambda folder: gpt_oss_mxfp4()[0].write(folder),
    "qwen3_vl_moe": lambda folder: stacked_experts(qwen3_vl_moe(), transposed=True).write(folder),
    "kimi_k25": lambda folder: kimi_k25().write(folder),
    "mixtral": lambda folder: mixtral().write(folder),
    "qwen2": lambda folder: qwen2().write(folder),
    "qwen2_moe": lambda folder: qwen2(moe=True).write(folder),
}
# These bound the mean logprob error as a share of the logprobs' standard deviation. A model that had lost a
# tensor, or the order of its rows, would be near 1.
BOUNDS = {"w8a8": 0.05, "w4a8": 0.15, "mxfp8": 0.15}
# Any rounding moves the dense Qwen3.5 more than the others, as its `bf16_noise` shows.
SENSITIVITY = {"qwen3_5": expected("qwen3_5")["bf16_noise"] / expected("qwen3_5_moe")["bf16_noise"]}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return lambda name: SOURCES[name](tmp_path_factory.mktemp(name))


def served(folder, *flags):
    with serve(folder, *flags) as server:
        return scores(server, PROMPTS)


def written(folder):
    return read_tensors(folder / "quant_model_weights.safetensors")


@pytest.mark.parametrize("name", SOURCES)
def test_each_scheme_serves_as_at_load_and_close_to_the_source(source, tmp_path, name):
    model, flags = source(name), MTP if name in WITH_DRAFTS else ()
    exact = served(model)
    for scheme, bound in BOUNDS.items():
        quantize(model, tmp_path / scheme, scheme)
        assert description(tmp_path / scheme).keys() >= written(tmp_path / scheme).keys()
        result = served(tmp_path / scheme, *flags)
        assert result.tolist() == served(model, "--quantization", scheme).tolist()
        share = mean_error(result, exact) / exact.std()
        print(f"{name} {scheme}: {share:.4f}")
        assert 0 < share <= bound * SENSITIVITY.get(name, 1)


@pytest.mark.parametrize("name", ["qwen3_5_moe", "qwen3_vl_moe", "kimi_k25"])
def test_all_but_the_wide_projections_is_copied_unchanged(source, tmp_path, name):
    model = source(name)
    (model / "preprocessor_config.json").write_text("{}")
    quantize(model, tmp_path, "w4a8")
    types, after = description(tmp_path), written(tmp_path)
    before = read_tensors(model / "model.safetensors")
    kept = {key for key in before if types.get(key) == "FLOAT"}
    assert kept >= {key for key in before if "vis" in key}
    assert all(
        key.endswith(("_proj", "_proj.weight", "_qkv.weight", "_z.weight", "_mqa.weight"))
        for key in before.keys() - kept
    )
    for key in kept:
        assert after[key].dtype == before[key].dtype
        assert np.array_equal(after[key].items, before[key].items)
    assert (tmp_path / "preprocessor_config.json").exists()


def test_the_types_of_a_hybrid_model(source, tmp_path):
    log = quantize(source("qwen3_5_moe"), tmp_path, "w4a8 --skip *.1.linear_attn.in_proj_z")
    assert "fused module" in log
    types = description(tmp_path)

    def kinds(layer, *names):
        return {types[f"{layer}.{name}.weight"] for name in names}

    first, second = (f"model.language_model.layers.{number}.linear_attn" for number in (0, 1))
    assert kinds(first, "in_proj_qkv", "in_proj_z", "out_proj") == {"W8A8_DYNAMIC"}
    assert kinds(first, "in_proj_a", "in_proj_b", "conv1d", "norm") == {"FLOAT"}
    assert kinds(second, "in_proj_qkv", "in_proj_z") == {"FLOAT"}
    assert kinds("mtp", "fc", "layers.0.mlp.shared_expert_gate") == {"FLOAT"}
    assert kinds("mtp.layers.0.mlp.experts.7", "gate_proj", "up_proj", "down_proj") == {"W4A8_DYNAMIC"}


def test_the_down_projection_has_its_slices_under_mixtrals_name(tmp_path):
    quantize(CHECKPOINTS / "minimax_m2", tmp_path, "w4a8")
    expert, tensors = "model.layers.0.block_sparse_moe.experts.0", written(tmp_path)
    assert [tensors[f"{expert}.w{n}.scale_bias"].items.shape[1] for n in (1, 2, 3)] == [1, 16, 1]


def test_the_biases_of_gpt_oss_are_split_like_its_weights(tmp_path):
    assert "vllm-ascend runs it only in bf16" in quantize(CHECKPOINTS / "gpt_oss", tmp_path, "w8a8")
    before, after = read_tensors(CHECKPOINTS / "gpt_oss" / "model.safetensors"), written(tmp_path)
    stem = "model.layers.1.mlp.experts"
    both = before[f"{stem}.gate_up_proj_bias"].values()[5]
    assert after[f"{stem}.5.gate_proj.bias"].values().tolist() == both[0::2].tolist()
    assert after[f"{stem}.5.up_proj.bias"].values().tolist() == both[1::2].tolist()
    assert description(tmp_path)[f"{stem}.5.up_proj.bias"] == "FLOAT"
    assert f"{stem}.gate_up_proj_bias" not in after


def test_skipped_mxfp4_experts_keep_their_codes(tmp_path):
    checkpoint, reference = gpt_oss_mxfp4()
    for name, model in (("mxfp4", checkpoint), ("float", reference)):
        quantize(model.write(tmp_path / name), tmp_path / f"{name}-out", "w8a8 --skip *.experts.*")
    out, stem = tmp_path / "mxfp4-out", "model.layers.0.mlp.experts"
    assert "quantization_config" not in read_json(out / "config.json")
    assert description(out)[f"{stem}.3.up_proj.weight"] == "W4A16_MXFP4"
    codes = checkpoint.tensors[f"{stem}.gate_up_proj_blocks"].items[3, 1::2]
    assert written(out)[f"{stem}.3.up_proj.weight"].items.tobytes() == codes.tobytes()
    exact = served(tmp_path / "float-out")
    assert mean_error(served(out), exact) <= BOUNDS["w8a8"] * exact.std()
