"""Checkpoints that llm-compressor made, against its own logprobs. `pytest -s` prints the figures.

$COMPRESSOR_VENV is the tool's Python environment. What it makes is kept beside the binary.
"""

import json
import os
import statistics
import subprocess
from pathlib import Path

import pytest
from moesaic_server import BINARY, Server

FOLDER = BINARY.parent / "llm-compressor"
CASES = [
    "granite-w8a8",
    "smollm2-w4a16",
    "smollm2-fp8",
    "tiny-w4a16_asymmetric",
    "tiny-w4a16_gptq",
    "tiny-w8a8_static",
    "tiny-w8a8_static_asymmetric",
    "tiny-fp8_static",
    "tiny-mxfp8",
    "tiny-mxfp4a16",
]
# The mean logprob error allowed for keeping K, V and experts' outputs in 16 bits, where the judge has 32.
HALF_PRECISION = 0.02


@pytest.fixture(scope="module", autouse=True)
def checkpoints():
    if missing := [case for case in CASES if not (FOLDER / case / "scores.json").exists()]:
        python = Path(os.environ["COMPRESSOR_VENV"]) / "bin" / "python"
        subprocess.run(
            [python, Path(__file__).with_name("run_llm_compressor.py"), FOLDER, *missing], check=True
        )


def mean_error(left, right):
    return statistics.fmean(abs(a - b) for a, b in zip(left, right, strict=True))


@pytest.mark.parametrize("case", CASES)
def test_logprobs(case):
    judge = json.loads((FOLDER / case / "scores.json").read_bytes())
    with Server(FOLDER / case, "--threads", 1, "--max-model-len", 256) as server:
        reply = server.complete(prompt=judge["prompt"], max_tokens=0, echo=True, logprobs=0)
    error = mean_error(reply["choices"][0]["logprobs"]["token_logprobs"][1:], judge["logprobs"])
    # Two runs that round their activations independently are sqrt(2) times as far apart as each is from a
    # run that does not. For weight-only schemes this is zero.
    rounding = mean_error(judge["logprobs"], judge["with_float_activations"])
    print(f"{case}: mean error {error:.4f}; rounding activations moves the judge by {rounding:.4f}")
    assert error <= HALF_PRECISION + 2**0.5 * rounding
