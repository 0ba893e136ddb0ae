"""Checkpoints that llm-compressor made, against its own logprobs. `pytest -s` prints the figures."""

import json
import math

import pytest
from moesaic_server import Server
from quantizer_runs import (
    HALF_PRECISION,
    INDEPENDENT,
    make_checkpoints,
    mean_error,
    selected_cases,
    served_error,
)

DYNAMIC = ["tiny-w8a8", "tiny-fp8", "tiny-fp8_block", "tiny-mxfp8", "tiny-mxfp4a8"]
STATIC = ["tiny-w8a8_static", "tiny-w8a8_static_asymmetric", "tiny-fp8_static"]
# Quantizing narrows their indexers' margins, so that a cache in bf16 would select other keys.
SPARSE = [
    "deepseek_v32-fp8",
    "qwen4_exp-w4a16_g16",
    *(f"{name}-w4a16_g32" for name in ("glm_moe_dsa", "deepseek_v4", "glm5_next", "minimax_m3")),
]
CASES = [
    "granite-w8a8",
    "granite-w4a16",
    "granite-fp8",
    "tiny-w4a16_asymmetric",
    "tiny-w4a16_gptq",
    "tiny-mxfp4a16",
    "glm4_moe-fp8",
    "qwen3_next-fp8",
    "qwen3_5-w8a8",
    "qwen3_5_moe-w4a16_g32",
    "minimax_m2-w4a16_g32",
    "gpt_oss-w4a16_g32",
    *SPARSE,
    *DYNAMIC,
    *STATIC,
]
# A snippet counts if it is this many times nearer to the judge that rounds than to the one that does not.
NEARER = 10
SIGNIFICANCE = 1e-4


@pytest.fixture(scope="module")
def checkpoints(request):
    return make_checkpoints("llm-compressor", selected_cases(request, CASES))


@pytest.mark.parametrize("case", CASES)
def test_logprobs(checkpoints, case):
    error, judge = served_error(checkpoints / case, *(("--dtype", "float32") if case in SPARSE else ()))
    if "a16" in case:
        bound = judge["bound"]
    else:
        bound = HALF_PRECISION + INDEPENDENT * mean_error(judge["logprobs"], judge["with_float_activations"])
    print(f"{case}: mean error {error:.4f}; bound {bound:.4f}")
    assert error <= bound


def count_nearer_snippets(folder, *flags):
    """How many snippets are much nearer to the judge that rounds activations, and how many there are.

    Over a long text a last-bit difference flips a code, and the flips spread until two correct programs are
    as far apart as rounding moves either. In float32 and over two tokens, most snippets have no flip at all.
    """
    judge = json.loads((folder / "scores.json").read_bytes())["snippets"]
    with Server(folder, "--threads", 1, "--max-model-len", 256, "--dtype", "float32", *flags) as server:
        choices = server.complete(prompt=judge["prompts"], max_tokens=0, echo=True, logprobs=0)["choices"]
    served = [choice["logprobs"]["token_logprobs"][1:] for choice in choices]
    nearer = sum(
        NEARER * mean_error(ours, rounded) < mean_error(ours, unrounded)
        for ours, rounded, unrounded in zip(served, judge["rounded"], judge["unrounded"], strict=True)
    )
    print(f"{folder.name}: {nearer} of {len(served)} snippets")
    return nearer, len(served)


def is_beyond_chance(successes, trials):
    """A one-sided sign test. A server that rounds otherwise, or not at all, has less than even odds."""
    return sum(math.comb(trials, count) for count in range(successes, trials + 1)) / 2**trials < SIGNIFICANCE


@pytest.mark.parametrize("case", DYNAMIC + STATIC)
def test_activations_are_rounded_as_the_tool_does(checkpoints, case):
    assert is_beyond_chance(*count_nearer_snippets(checkpoints / case))


@pytest.mark.parametrize("case", DYNAMIC)
def test_the_judge_catches_a_server_that_does_not_round(checkpoints, case):
    settings = json.loads((checkpoints / case / "config.json").read_bytes())["quantization_config"]
    for group in settings["config_groups"].values():
        group["input_activations"] = None
    overrides = json.dumps({"quantization_config": settings})
    assert not is_beyond_chance(*count_nearer_snippets(checkpoints / case, "--hf-overrides", overrides))
