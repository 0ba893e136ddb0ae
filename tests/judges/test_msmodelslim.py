"""Checkpoints that Huawei's msmodelslim made, against its own logprobs. `pytest -s` prints the figures."""

import pytest
from quantizer_runs import HALF_PRECISION, INDEPENDENT, make_checkpoints, mean_error, served_error

CASES = ["w8a8-v1", "w8a8_dynamic-legacy", "w8a16-v1"]


@pytest.fixture(scope="module")
def checkpoints():
    return make_checkpoints("msmodelslim", CASES)


@pytest.mark.parametrize("case", CASES)
def test_logprobs(checkpoints, case):
    error, judge = served_error(checkpoints / case)
    moved = mean_error(judge["logprobs"], judge["unquantized"])
    print(f"{case}: mean error {error:.4f}; quantizing moves the judge by {moved:.4f}")
    assert error <= HALF_PRECISION + (0 if "a16" in case else INDEPENDENT * moved)
