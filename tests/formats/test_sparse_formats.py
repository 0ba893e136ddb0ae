"""The families with sparse attention: their formats, side tensors, n-gram tables and other names."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from draft_layers import with_draft_layer
from family_models import PROMPTS, check_against_its_reference, family, without
from moesaic_server import CHECKPOINTS, run
from sparse_models import FORMS, TABLE, float_model, stored, with_dspark, with_quantized_table
from stored_formats import scores_of
from tensor_files import Tensor, floats, tiny_model

MTP = ("--speculative-config", '{"method": "mtp", "num_speculative_tokens": 1}')
INDEXER = "model.layers.0.self_attn.indexer"
ATTENTION = "model.language_model.layers.3.self_attn"


@pytest.fixture
def scores(tmp_path_factory):
    return lambda model, *flags: scores_of(model, tmp_path_factory.mktemp("model"), *flags, prompts=PROMPTS)


@pytest.fixture
def inspect(tmp_path_factory):
    def of(model, *flags):
        result = run("inspect", model.write(tmp_path_factory.mktemp("model")), "--json", *flags)
        return json.loads(result.stdout) | {"log": result.stderr}

    return of


def plus(model, tensors):
    """A tensor of None is taken away."""
    return replace(model, tensors={name: t for name, t in (model.tensors | tensors).items() if t is not None})


@pytest.mark.parametrize("case", FORMS, ids=" ".join)
def test_against_its_float_reference(scores, case):
    check_against_its_reference(scores, case, stored(*case), FORMS[case].bound, ranks=4)


def test_deepseek_v4s_scales_mean_what_v3s_do(scores):
    published, _ = stored("deepseek_v4", "fp4")
    renamed = {}
    for name, tensor in published.tensors.items():
        if name.endswith(".scale") and ".experts." not in name:
            renamed |= {
                name: None,
                name.replace(".scale", ".weight_scale_inv"): floats(2 ** (tensor.values() - 127)),
            }
    wanted = scores(plus(published, renamed), "--quantization", "fp8").tolist()
    del published.config["expert_dtype"]
    assert scores(published, "--quantization", "deepseek_v4_fp8").tolist() == wanted


@pytest.mark.parametrize(
    ("name", "form", "targets"),
    [
        (
            "deepseek_v4",
            "channels",
            [r"re:.*attn.*(fused_wqa_wkv|wq_b|wo_a|wo_b)$", r"re:.*ffn.*(gate|up|down)_proj$"],
        ),
        (
            "deepseek_v4",
            "channels",
            [r"re:model\..*self_attn\..*(q_[ab]|kv|o_[ab])_proj$", r"re:model\..*mlp\..*_proj$"],
        ),
        ("minimax_m3", "int4", [r"re:model\.language_model\..*(self_attn\.(indexer\.)?.|mlp\..*)_proj$"]),
        ("minimax_m3", "int4", [r"re:.*\.(qkv|o|gate_up|down)_proj$"]),
    ],
)
def test_targets_may_name_the_modules_of_vllm_or_of_transformers(inspect, name, form, targets):
    checkpoint, _ = stored(name, form)
    wanted = inspect(checkpoint)["matrices"]
    checkpoint.config["quantization_config"]["config_groups"]["group_0"]["targets"] = targets
    report = inspect(checkpoint)
    assert (report["faults"], report["matrices"]) == ([], wanted)


@pytest.mark.parametrize("form", ["fp8", "int8", "mxfp8"])
def test_a_quantized_ngram_table_gives_the_bits_of_the_floats_it_means(scores, inspect, form):
    checkpoint, reference = with_quantized_table(family("qwen4_exp"), form)
    assert scores(checkpoint).tolist() == scores(reference).tolist()
    small, large = inspect(checkpoint)["memory"], inspect(reference)["memory"]
    assert small["weight_bytes"] == large["weight_bytes"]
    row_bytes = {"fp8": 8, "int8": 8 + 2 * 4, "mxfp8": 8 + 1}[form]
    assert (small["ngram_table_bytes"], large["ngram_table_bytes"]) == (896 * row_bytes, 896 * 8 * 4)


def test_the_hash_of_an_ngram_table_follows_from_the_config_if_it_is_not_stored(scores):
    wanted = scores(family("qwen4_exp")).tolist()
    model = without(family("qwen4_exp"), "layer_multipliers", "ngram_heads_")
    statistics = {
        TABLE.replace("ngram_embedding", name): floats([1]) for name in ("hashstats_hits", "token_lookup")
    }
    assert scores(plus(model, statistics)).tolist() == wanted
    assert scores(model, "--hf-overrides", '{"seed": 1}').tolist() != wanted


def rotation(seed):
    return np.linalg.qr(np.random.default_rng(seed).normal(size=(64, 64)))[0]


def indexer_rotations(key_seed=0):
    return {
        f"{INDEXER}.q_rot": floats(rotation(0), "BF16"),
        f"{INDEXER}.k_rot": floats(rotation(key_seed), "BF16"),
    }


def oscar(output):
    parts = {"q": rotation(0), "k": rotation(0), "v": rotation(1), "o": output}
    return {f"{ATTENTION}.{letter}_rot": floats(matrix) for letter, matrix in parts.items()}


@pytest.mark.parametrize(
    ("case", "tensors", "header", "words"),
    [
        (("glm_moe_dsa", "W4A8"), {}, {"indexer_quant_type": "INT8_DYNAMIC"}, "indexer_quant_type in the"),
        (
            ("glm_moe_dsa", "W4A8"),
            indexer_rotations() | {f"{INDEXER}.fa3_k.scale": floats([1]), "rot.weight": floats(rotation(2))},
            {f"{INDEXER}.quant_type": "QK_INT8_DYNAMIC", "is_rot_used": True},
            "3 tensors",
        ),
        (
            ("qwen4_moe", "W4A8_MXFP"),
            oscar(rotation(1).T) | {f"{ATTENTION}.fa_v.scale": floats(np.ones(128))},
            {f"{ATTENTION}.quant_type": "QK_MXFP4_DYNAMIC_V_MXFP4_PER_CHANNEL"},
            "5 tensors",
        ),
    ],
    ids=["C8", "rotated indexer", "OSCAR"],
)
def test_a_checkpoint_does_not_choose_the_caches_type(inspect, case, tensors, header, words):
    checkpoint = plus(stored(*case)[0], tensors)
    checkpoint.description |= header
    report = inspect(checkpoint)
    assert (report["faults"], report["engine"]["cache_type"]) == ([], "bf16")
    assert re.search(f"Only --kv-cache-dtype sets .*{words}.* set aside", report["log"])


def published_v4():
    return stored("deepseek_v4", "fp4")[0]


def table(form):
    return lambda: with_quantized_table(family("qwen4_exp"), form)[0]


EXPERT = "layers.1.ffn.experts.7.w2"


@pytest.mark.parametrize(
    ("make", "tensors", "words"),
    [
        ("deepseek_v32", indexer_rotations(key_seed=1), f"{INDEXER}.q_rot does not cancel {INDEXER}.k_rot"),
        ("deepseek_v32", {f"{INDEXER}.k_rot": floats(rotation(0))}, f"{INDEXER}.q_rot is missing"),
        ("deepseek_v32", indexer_rotations() | {f"{INDEXER}.k_rot": floats([1])}, "should be square"),
        ("qwen4_moe", oscar(rotation(1)), f"{ATTENTION}.o_rot does not cancel {ATTENTION}.v_rot"),
        ("deepseek_v32", {f"{INDEXER}.k_norm.bias": None}, f"{INDEXER}.k_norm.bias is missing"),
        ("deepseek_v32", {f"{INDEXER}.wk.weight": floats(np.ones((32, 64)))}, "wk.weight has shape [32, 64]"),
        (
            "deepseek_v4",
            {"layers.0.ffn.gate.tid2eid": Tensor("I32", np.full((1024, 3), 8))},
            "tid2eid holds 8",
        ),
        ("deepseek_v4", {"layers.0.ffn.gate.tid2eid": floats(np.ones((1024, 3)))}, "tid2eid is F32"),
        ("deepseek_v4", {"layers.2.hc_ffn_scale": floats([1, np.nan, 1])}, "hc_ffn_scale holds NaN"),
        ("deepseek_v4", {"layers.1.attn.compressor.ape": None}, "compressor.ape is missing"),
        ("deepseek_v4", {"layers.1.engram.embed.weight": floats([1])}, "engram.embed.weight is unexpected"),
        (
            "glm5_next",
            {"model.language_model.layers.0.self_attn.dt_bias": floats(np.ones(4))},
            "dt_bias has shape",
        ),
        (
            "minimax_m3",
            {"language_model.model.layers.1.self_attn.index_v_proj.weight": floats([1])},
            "index_v_proj",
        ),
        ("qwen4_exp", {f"{TABLE}.shard_1.weight": None}, "shard_1.weight is missing"),
        ("qwen4_exp", {f"{TABLE}.shard_3.weight": None}, f"the 3 shards of {TABLE} have 672"),
        (
            "qwen4_exp",
            {f"{TABLE}.shard_1.weight": floats(np.ones((224, 4)))},
            "shard_1.weight has shape [224, 4]",
        ),
        ("qwen4_exp", {f"{TABLE}.shard_1.weight": Tensor("U8", np.ones((224, 4)))}, "shard_1.weight is U8"),
        ("qwen4_exp", {f"{TABLE}.weight_scale": floats([2])}, f"{TABLE}.weight_scale is unexpected"),
        (table("fp8"), {f"{TABLE}.weight_scale": None}, "weight_scale is missing"),
        (table("fp8"), {f"{TABLE}.weight_scale": floats([np.inf])}, "weight_scale holds NaN or infinity"),
        (
            table("int8"),
            {f"{TABLE}.shard_2.scale": floats(np.ones((223, 2)))},
            "shard_2.scale has shape [223, 2]",
        ),
        (
            table("int8"),
            {f"{TABLE}.shard_2.scale": floats(np.ones((224, 3)))},
            "shard_2.scale has shape [224, 3]",
        ),
        (published_v4, {f"{EXPERT}.scale": None}, f"{EXPERT}.scale is missing"),
        (
            published_v4,
            {f"{EXPERT}.scale": Tensor("F8_E4M3", np.ones((64, 2)))},
            f"{EXPERT}.scale is F8_E4M3",
        ),
        (published_v4, {f"{EXPERT}.weight": Tensor("I8", np.ones((64, 32)))}, "calls for [64, 16]"),
        (published_v4, {"layers.1.attn.wo_a.scale": None}, "wo_a.scale is missing"),
    ],
    ids=lambda value: value[-32:] if isinstance(value, str) else "",
)
def test_a_bad_tensor_is_named(inspect, make, tensors, words):
    faults = inspect(plus(family(make) if isinstance(make, str) else make(), tensors))["faults"]
    assert faults
    assert all(words in fault for fault in faults), faults


def test_deepseek_v4_serves_text_without_its_vision_tower_or_dspark(scores, inspect):
    model = stored("deepseek_v4", "fp4", with_dspark(float_model("deepseek_v4")))[0]
    images = ["vision.blocks.0.attn.wqkv.weight", "aligner.w1.weight", "image_start", "image_newline"]
    images += ["layers.0.ffn.gate.bias_vl", "layers.2.ffn.gate.bias_vl"]
    model = plus(
        model, {name: floats([np.nan]) for name in images} | {"layers.0.ffn.gate.bias": floats(np.arange(8))}
    )
    model.config |= {"architectures": ["DeepseekV4ForConditionalGeneration"], "vision_n_layers": 1}
    assert scores(model).tolist() == scores(published_v4()).tolist()
    report = inspect(model, *MTP)
    assert (report["faults"], report["engine"]["draft_layer"]) == ([], False)


@pytest.mark.parametrize(
    ("name", "key"), [("deepseek_v4", "num_nextn_predict_layers"), ("minimax_m3", "num_mtp_modules")]
)
def test_draft_layers_that_are_not_announced_are_set_aside(inspect, tmp_path, name, key):
    model = tiny_model(with_draft_layer(CHECKPOINTS / name, tmp_path))
    second = {
        re.sub(r"(mtp\.(layers\.)?)0", r"\g<1>1", n): t for n, t in model.tensors.items() if "mtp." in n
    }
    assert inspect(plus(model, second), *MTP)["faults"] == []
    model.config.get("text_config", model.config)[key] = 0
    assert inspect(model)["faults"] == []


@pytest.mark.parametrize(
    ("case", "rotates"),
    [(("glm5_next", "W8A8"), True), (("deepseek_v4", "W4A8"), False), (("qwen4_moe", "W4A8_MXFP"), False)],
)
def test_only_states_from_after_the_final_norm_are_rotated_for_a_draft_layer(
    inspect, tmp_path, case, rotates
):
    model = tiny_model(with_draft_layer(CHECKPOINTS / case[0], tmp_path))
    checkpoint = plus(stored(*case, model)[0], {"rot.weight": floats(rotation(0))})
    checkpoint.description["is_rot_used"] = True
    report = inspect(checkpoint, *MTP)
    assert report["faults"] == []
    assert ("rot.weight" in [group["name"] for group in report["matrices"]]) == rotates
