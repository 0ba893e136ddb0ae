"""The newer families, in the formats and layouts in which they are published."""

from dataclasses import replace

import numpy as np
import pytest
from family_models import (
    BLOCK_ROWS,
    MODELS,
    PROMPTS,
    PUBLISHED,
    TEXT_MODELS,
    block_fp8,
    check_against_its_reference,
    family,
    gpt_oss_mxfp4,
    published,
    stacked_experts,
)
from moesaic_server import HOST, run
from stored_formats import EXACT, UNROUNDED, mean_error, scores_of
from tensor_files import Tensor, floats

TWO_RANKS = ("-tp", 2, "--literal-ranks")
UNTILED = ("--additional-config", '{"weight_nz_mode": 0}')


@pytest.fixture
def scores(tmp_path_factory):
    def of(checkpoint, *flags):
        return scores_of(checkpoint, tmp_path_factory.mktemp("model"), *flags, prompts=PROMPTS)

    return of


def fault_of(checkpoint, folder):
    result = run("serve", checkpoint.write(folder), "--host", HOST, "--port", 0, "--threads", 1)
    assert result.returncode == 1
    return result.stderr.splitlines()[-1]


@pytest.mark.parametrize("case", [case for case in PUBLISHED if case[0] not in TEXT_MODELS], ids=" ".join)
def test_against_its_float_reference(scores, case):
    check_against_its_reference(scores, case, published(*case), PUBLISHED[case].bound, ranks=2)


@pytest.mark.parametrize("case", [case for case in PUBLISHED if case[0] in TEXT_MODELS], ids=" ".join)
def test_a_multimodal_checkpoint_gives_the_bits_of_its_text_model(scores, case):
    alone, _ = PUBLISHED[case].quantize(TEXT_MODELS[case[0]]())
    assert scores(published(*case)[0]).tolist() == scores(alone).tolist()


@pytest.mark.parametrize("form", ["int4", "W4A16"])
def test_the_int4_experts_of_kimi(scores, form):
    checkpoint, reference = published("kimi_k25", form)
    assert mean_error(scores(checkpoint, *UNROUNDED), scores(reference, *UNROUNDED)) <= EXACT


@pytest.mark.parametrize("name", ["qwen3_5_moe", "qwen3_next"])
def test_rows_that_are_sliced_out_of_a_block_keep_its_scale(scores, name):
    blocks, _ = published(name, "fp8")
    rows, _ = published(name, "fp8")
    rows.config["quantization_config"]["weight_block_size"][0] = 1
    for key, tensor in blocks.tensors.items():
        if key.endswith("_scale_inv"):
            height = len(blocks.tensors[key.removesuffix("_scale_inv")].items)
            rows.tensors[key] = floats(tensor.items.repeat(BLOCK_ROWS, 0)[:height])
    assert scores(blocks, *TWO_RANKS).tolist() == scores(rows).tolist()


@pytest.mark.parametrize("quantized", [False, True], ids=["bf16", "fp8"])
@pytest.mark.parametrize("name", ["qwen3_5_moe", "qwen3_vl_moe"])
def test_stacks_give_the_bits_of_separate_experts(scores, name, quantized):
    """Each model's `gate_up_proj` is square, so that its shape does not show whether it is transposed."""
    separate = block_fp8(16, 40).quantize(MODELS[name]())[0] if quantized else MODELS[name]()
    wanted = scores(separate).tolist()
    assert scores(stacked_experts(separate)).tolist() == wanted
    for flags in (("--threads", 3), (*TWO_RANKS, *UNTILED)):
        assert scores(stacked_experts(separate, transposed=True), *flags).tolist() == wanted


def test_a_square_down_projection_is_transposed_with_its_partner(scores):
    """Doubling each expert makes it as wide as the hidden size, as gpt-oss's are."""
    model = MODELS["qwen3_5_moe"]()
    model.config["text_config"]["moe_intermediate_size"] *= 2
    for name, tensor in model.tensors.items():
        if ".experts." in name:
            axis = int("down_proj" in name)
            model.tensors[name] = Tensor("BF16", np.concatenate([tensor.items, tensor.items[::-1]], axis))
    assert scores(stacked_experts(model, transposed=True)).tolist() == scores(model).tolist()


def test_gpt_oss_in_mxfp4(scores):
    checkpoint, reference = gpt_oss_mxfp4()
    served = scores(checkpoint, "--quantization", "mxfp4")
    assert mean_error(scores(checkpoint, *UNROUNDED), scores(reference, *UNROUNDED)) <= EXACT
    for flags in ((*TWO_RANKS, *UNTILED), (*TWO_RANKS, "--enable-expert-parallel")):
        assert scores(checkpoint, *flags).tolist() == served.tolist()


def with_tensor(checkpoint, name, change):
    tensor = change(checkpoint.tensors.get(name))
    tensors = {
        key: value for key, value in (checkpoint.tensors | {name: tensor}).items() if value is not None
    }
    return replace(checkpoint, tensors=tensors)


def with_last_item(value):
    def change(tensor):
        items = tensor.items.copy()
        items.flat[-1] = value
        return Tensor(tensor.dtype, items)

    return change


BF16_NAN, E8M0_NAN = 0x7FC0, 0xFF


@pytest.mark.parametrize(
    ("leaf", "change", "words"),
    [
        ("gate_up_proj_scales", lambda _: None, "is missing"),
        ("down_proj_blocks", lambda _: None, "is missing"),
        ("down_proj_bias", lambda _: None, "is missing"),
        (
            "gate_up_proj_blocks",
            lambda t: Tensor("U8", t.items.reshape(8, 64, -1)),
            "calls for [8, 64, 2, 16]",
        ),
        ("gate_up_proj_blocks", lambda t: Tensor("I8", t.items), "should be U8"),
        ("gate_up_proj_bias", lambda t: Tensor(t.dtype, t.items[:, 0]), "calls for [8, 64]"),
        ("down_proj_scales", with_last_item(E8M0_NAN), "NaN"),
        ("down_proj_bias", with_last_item(BF16_NAN), "NaN"),
    ],
)
def test_a_fault_in_mxfp4_is_named(tmp_path, leaf, change, words):
    name = f"model.layers.1.mlp.experts.{leaf}"
    fault = fault_of(with_tensor(gpt_oss_mxfp4()[0], name, change), tmp_path)
    assert f"tensor {name} " in fault
    assert words in fault


@pytest.mark.parametrize(
    ("leaf", "change", "words"),
    [
        ("down_proj", with_last_item(BF16_NAN), "holds NaN"),
        ("gate_up_proj", lambda t: Tensor(t.dtype, t.items[:, 1:]), "calls for [8, 64, 64]"),
    ],
)
def test_a_fault_in_a_transposed_stack_is_named(tmp_path, leaf, change, words):
    name = f"model.layers.1.mlp.experts.{leaf}"
    fault = fault_of(with_tensor(family("gpt_oss"), name, change), tmp_path)
    assert f"tensor {name} " in fault
    assert words in fault


def test_a_bias_on_a_zero_centred_norm_is_refused(tmp_path):
    name = "model.layers.3.input_layernorm.bias"
    checkpoint = with_tensor(published("qwen3_next", "W8A8")[0], name, lambda _: floats(np.zeros(64)))
    assert f"{name} is a bias on a zero-centred norm" in fault_of(checkpoint, tmp_path)


def test_a_rotation_matters_only_outside_the_vision_tower(scores, tmp_path):
    checkpoint, _ = published("qwen3_vl_moe", "W8A8")

    def rotated(layer):
        return with_tensor(checkpoint, f"model.{layer}.heads_rotation", lambda _: floats(np.eye(4)))

    assert scores(rotated("visual.blocks.0.attn.proj")).tolist() == scores(checkpoint).tolist()
    assert "heads_rotation" in fault_of(rotated("language_model.layers.0.self_attn.o_proj"), tmp_path)
