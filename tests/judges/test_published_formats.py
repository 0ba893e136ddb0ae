"""MXFP4 and block FP8 as their makers publish them, against transformers' own dequantization."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
import transformers
from family_models import FP8, MODELS, PROMPTS, block_fp8, family, gpt_oss_mxfp4, stacked_experts, without
from moesaic_server import CHECKPOINTS, Server, expected
from prompt_logprobs import judged_logprobs, mean_error, served_logprobs
from sparse_draft_reference import load_model
from sparse_models import BLOCK, SPARSE, TABLE, stored, with_quantized_table
from tensor_files import tiny_model
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, FP8Embedding

PROMPT = PROMPTS[1]
# Both sides compute in float32, so only the order of sums differs.
SAME_ARITHMETIC = 1e-4


def judged(folder, settings=None):
    architecture = json.loads((folder / "config.json").read_bytes())["architectures"][0]
    options = {"quantization_config": settings} if settings else {}
    model, report = getattr(transformers, architecture).from_pretrained(
        folder, dtype=torch.float32, experts_implementation="eager", output_loading_info=True, **options
    )
    assert not report["missing_keys"]
    assert not report["unexpected_keys"]
    return judged_logprobs(model.float(), PROMPT)


def served(folder):
    with Server(folder, "--threads", 1, "--max-model-len", 256, "--dtype", "float32") as server:
        return served_logprobs(server, PROMPT)


def test_mxfp4(tmp_path):
    folder = gpt_oss_mxfp4()[0].write(tmp_path)
    error = mean_error(served(folder), judged(folder, transformers.Mxfp4Config(dequantize=True)))
    print(f"gpt_oss: mean error {error:.6f}")
    assert error <= SAME_ARITHMETIC


@pytest.mark.parametrize("name", ["qwen3_5", "qwen3_5_moe", "qwen3_next", "minimax_m2"])
def test_block_fp8(tmp_path, name):
    """transformers leaves activations in float. So it must agree exactly with moesaic on the weights that the
    files mean, and with moesaic on the files themselves as far as FP8 activations allow."""
    checkpoint, reference = block_fp8(16, 32).quantize(MODELS[name]())
    folder = checkpoint.write(tmp_path / "fp8")
    judge = judged(folder, transformers.FineGrainedFP8Config(dequantize=True, weight_block_size=(16, 32)))
    meant = mean_error(served(reference.write(tmp_path / "float")), judge)
    error = mean_error(served(folder), judge)
    print(f"{name}: mean error {meant:.6f} with float activations, and {error:.4f} with FP8")
    assert meant <= SAME_ARITHMETIC
    assert error <= FP8 * expected(name)["bf16_noise"]


@pytest.mark.parametrize(
    "case",
    [
        ("deepseek_v32", "fp8"),
        ("deepseek_v4", "fp4"),
        ("deepseek_v4", "fp8"),
        ("glm5_next", "fp8"),
        ("qwen4_exp", "fp8"),
    ],
    ids=" ".join,
)
def test_the_families_with_sparse_attention(tmp_path, case):
    checkpoint, reference = stored(*case)
    folder = checkpoint.write(tmp_path / "fp8")
    judge = judged(folder, transformers.FineGrainedFP8Config(dequantize=True, weight_block_size=BLOCK))
    meant = mean_error(served(reference.write(tmp_path / "float")), judge)
    error = mean_error(served(folder), judge)
    print(f"{case}: mean error {meant:.6f} with float activations, and {error:.4f} with FP8")
    assert meant <= SAME_ARITHMETIC
    assert error <= FP8 * expected(case[0])["bf16_noise"]


def test_an_fp8_ngram_table_means_what_the_format_tests_take_it_to():
    """transformers drops the table's scale when it dequantizes a model, so its module is called here."""
    codes, meant = (model.tensors for model in with_quantized_table(family("qwen4_exp"), "fp8"))
    name = f"{TABLE}.shard_2.weight"
    table = FP8Embedding(*codes[name].items.shape)
    table.weight.data = torch.tensor(codes[name].items).view(torch.float8_e4m3fn)
    table.weight_scale.data = torch.tensor(codes[f"{TABLE}.weight_scale"].values())
    assert torch.equal(table(torch.arange(table.num_embeddings)), torch.tensor(meant[name].items))


@pytest.mark.parametrize("original", [True, False], ids=["original format", "module names"])
@pytest.mark.parametrize("name", SPARSE)
def test_what_transformers_saves_serves_as_the_published_names_do(tmp_path, name, original):
    source = shutil.copytree(
        CHECKPOINTS / name, tmp_path / "saved", ignore=shutil.ignore_patterns("model.*", "config.json")
    )
    load_model(CHECKPOINTS / name).save_pretrained(source, save_original_format=original)
    assert mean_error(served(source), served(CHECKPOINTS / name)) <= SAME_ARITHMETIC


@pytest.mark.parametrize("transposed", [False, True])
def test_stacks_in_block_fp8_mean_what_the_format_tests_take_them_to(transposed):
    """transformers does not dequantize a stack while it loads one, so its function is called here."""
    pair = block_fp8(16, 32).quantize(MODELS["qwen3_vl_moe"]())
    stored, meant = (stacked_experts(model, transposed=transposed).tensors for model in pair)
    for leaf in ("gate_up_proj", "down_proj"):
        name = f"model.language_model.layers.0.mlp.experts.{leaf}"
        parts = {
            "weight": torch.tensor(stored[name].items).view(torch.float8_e4m3fn),
            "weight_scale_inv": torch.tensor(stored[f"{name}_scale_inv"].items),
        }
        assert torch.equal(Fp8Dequantize(None).convert(parts)["weight"], torch.tensor(meant[name].items))


def test_the_hashes_of_several_ngram_tables_are_those_that_transformers_stores(tmp_path):
    config = transformers.AutoConfig.from_pretrained(CHECKPOINTS / "qwen4_exp")
    config.text_config.update({"ple_layer_ids": [1, 3], "seed": 7, "ngram_size": 5, "initializer_range": 0.3})
    transformers.Qwen4ExpForConditionalGeneration(config).save_pretrained(tmp_path)
    whole = replace(tiny_model(tmp_path), tokenizer=CHECKPOINTS / "qwen4_exp")
    wanted = served(whole.write(tmp_path / "stored"))
    derived = without(whole, "layer_multipliers", "ngram_heads_")
    assert torch.equal(served(derived.write(tmp_path / "derived")), wanted)
    derived.config["text_config"]["seed"] += 1
    assert not torch.equal(served(derived.write(tmp_path / "other")), wanted)
