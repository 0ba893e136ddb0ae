"""Quantizing the newer families."""

import json
import re

import numpy as np
import pytest
from checkpoint_files import description, quantize, read_json
from draft_layers import with_draft_layer
from family_models import PROMPTS, gpt_oss_mxfp4, kimi_k25, mixtral, qwen2, qwen3_vl_moe, stacked_experts
from moesaic_server import CHECKPOINTS, expected
from sparse_models import SPARSE, TABLE, float_model, stored, with_dspark, with_quantized_table
from stored_formats import mean_error, scores, serve
from tensor_files import read_tensors

MTP = ("--speculative-config", json.dumps({"method": "mtp", "num_speculative_tokens": 1}))
WITH_DRAFTS = ["qwen3_5", "qwen3_5_moe", "qwen3_next", "glm4_moe", *SPARSE]
SOURCES = {
    **{name: lambda folder, name=name: with_draft_layer(CHECKPOINTS / name, folder) for name in WITH_DRAFTS},
    "minimax_m2": lambda _: CHECKPOINTS / "minimax_m2",
    "gpt_oss": lambda _: CHECKPOINTS / "gpt_oss",
    "gpt_oss_mxfp4": lambda folder: gpt_oss_mxfp4()[0].write(folder),
    "deepseek_v4_fp4": lambda folder: stored("deepseek_v4", "fp4")[0].write(folder),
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


# Each pattern has the matrices that vllm-ascend's loader builds without a quantization config, in int8.
ASCEND_FLOATS = {
    "glm_moe_dsa": r"indexer\.(wk|weights_proj)|kv_b_proj|eh_proj",
    "deepseek_v4": r"hc_|compressor|weights_proj|wo_a|[eh]_proj",
    "glm5_next": r"hc_|indexer\.(?!wq_b)|kv_b_proj|eh_proj|self_attn\.([qkvb]|[fg]_[ab])_proj",
    "qwen4_exp": r"hyper_connection|ngram_embedding",
}


@pytest.mark.parametrize("name", ASCEND_FLOATS)
def test_what_vllm_ascend_takes_only_in_float_is_copied_unchanged(source, tmp_path, name):
    model = source(name)
    quantize(model, tmp_path, "w8a8")
    types, after, before = description(tmp_path), written(tmp_path), read_tensors(model / "model.safetensors")
    for key, tensor in before.items():
        if re.search(ASCEND_FLOATS[name], key) or tensor.items.ndim == 1 or tensor.dtype == "I64":
            assert (types[key], after[key].dtype) == ("FLOAT", tensor.dtype), key
            assert np.array_equal(after[key].items, tensor.items)
    assert {kind for key, kind in types.items() if ".experts." in key} == {"W8A8_DYNAMIC"}


def test_a_skipped_layer_takes_along_what_vllm_fuses_it_with(tmp_path):
    quantize(CHECKPOINTS / "minimax_m3", tmp_path / "m3", "w8a8 --skip *.1.self_attn.index_k_proj")
    types, layer = description(tmp_path / "m3"), "language_model.model.layers.1.self_attn"
    assert [types[f"{layer}.{name}_proj.weight"] for name in ("index_q", "v", "o")] == [
        "FLOAT",
        "FLOAT",
        "W8A8_DYNAMIC",
    ]


def test_deepseek_v4_is_quantized_from_its_published_form_with_its_dspark_layers(tmp_path):
    checkpoint, reference = stored("deepseek_v4", "fp4", with_dspark(float_model("deepseek_v4")))
    flags = "mxfp8 --skip *.1.ffn.shared_experts.w1"
    assert "vllm-ascend" not in quantize(checkpoint.write(tmp_path / "fp4"), tmp_path / "out", flags)
    quantize(reference.write(tmp_path / "float"), tmp_path / "wanted", flags)
    types, after, wanted = (
        description(tmp_path / "out"),
        written(tmp_path / "out"),
        written(tmp_path / "wanted"),
    )
    assert types == description(tmp_path / "wanted")
    assert {types[f"mtp.2.{name}.weight"] for name in ("attn.wo_a", "ffn.experts.7.w2")} == {"W8A8_MXFP8"}
    assert types["layers.1.ffn.shared_experts.w3.weight"] == types["mtp.0.main_proj.weight"] == "FLOAT"
    for key, tensor in wanted.items():
        assert np.abs(after[key].values() - tensor.values()).max() <= 2**-25, key  # half of f16's least step


def test_a_quantized_ngram_table_is_copied_with_its_scale(tmp_path):
    model = with_quantized_table(float_model("qwen4_exp"), "fp8")[0].write(tmp_path / "model")
    assert f"copied unchanged, such as {TABLE}" in quantize(model, tmp_path / "out", "w8a8")
    assert served(tmp_path / "out").tolist() == served(model, "--quantization", "w8a8").tolist()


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
