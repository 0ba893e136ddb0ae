"""MXFP4 and block FP8 as gpt-oss, Qwen and MiniMax publish them, against transformers' own dequantization."""

import json

import pytest
import torch
import transformers
from family_models import FP8, MODELS, PROMPTS, block_fp8, gpt_oss_mxfp4, stacked_experts
from moesaic_server import Server, expected
from prompt_logprobs import judged_logprobs, mean_error, served_logprobs
from transformers.integrations.finegrained_fp8 import Fp8Dequantize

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
