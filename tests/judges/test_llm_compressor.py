"""Checkpoints that llm-compressor made, against its own logprobs. `pytest -s` prints the figures."""

import pytest
from quantizer_runs import HALF_PRECISION, INDEPENDENT, make_checkpoints, mean_error, served_error

CASES = [
    "granite-w8a8",
    "granite-w4a16",
    "granite-fp8",
    "tiny-w4a16_asymmetric",
    "tiny-w4a16_gptq",
    "tiny-w8a8_static",
    "tiny-w8a8_static_asymmetric",
    "tiny-fp8_static",
    "tiny-mxfp8",
    "tiny-mxfp4a16",
]


@pytest.fixture(scope="module")
def checkpoints():
    return make_checkpoints("llm-compressor", CASES)


@pytest.mark.parametrize("case", CASES)
def test_logprobs(checkpoints, case):
    error, judge = served_error(checkpoints / case)
    if "a16" in case:
        bound = judge["bound"]
    else:
        bound = HALF_PRECISION + INDEPENDENT * mean_error(judge["logprobs"], judge["with_float_activations"])
    print(f"{case}: mean error {error:.4f}; bound {bound:.4f}")
    assert error <= bound
