"""Checkpoints that Huawei's msmodelslim made, against its own logprobs. `pytest -s` prints the figures."""

import pytest
from quantizer_runs import (
    HALF_PRECISION,
    INDEPENDENT,
    make_checkpoints,
    mean_error,
    selected_cases,
    served_error,
)

# The tool saves these under the names of transformers' modules, and leaves out the hash of an n-gram table.
# Quantizing narrows their indexers' margins, so that a cache in bf16 would select other keys.
SPARSE = [f"{name}-w8a16-v1" for name in ("glm_moe_dsa", "deepseek_v4", "glm5_next", "qwen4_exp")]
CASES = [
    "smol-w8a8-v1",
    "smol-w8a8_dynamic-legacy",
    "smol-w8a16-v1",
    "qwen3_next-w8a8_dynamic-v1",
    "qwen3_next-w8a16-v1",
    "glm4_moe-w8a8-v1",
    *SPARSE,
]


@pytest.fixture(scope="module")
def checkpoints(request):
    return make_checkpoints("msmodelslim", selected_cases(request, CASES))


@pytest.mark.parametrize("case", CASES)
def test_logprobs(checkpoints, case):
    error, judge = served_error(checkpoints / case, *(("--dtype", "float32") if case in SPARSE else ()))
    moved = mean_error(judge["logprobs"], judge["unquantized"])
    print(f"{case}: mean error {error:.4f}; quantizing moves the judge by {moved:.4f}")
    assert error <= HALF_PRECISION + (0 if "a16" in case else INDEPENDENT * moved)
