"""Runs a real quantizer in the environment $COMPRESSOR_VENV. What it makes is kept beside the binary."""

import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from moesaic_server import BINARY, ROOT, Server

# The mean logprob error allowed for keeping K, V and experts' outputs in 16 bits, where the judge has 32.
HALF_PRECISION = 0.02
# Two runs that round independently are this many times as far apart as each is from a run that does not.
INDEPENDENT = 2**0.5


def selected_cases(request, cases: list[str]) -> list[str]:
    """Returns the cases of those tests in the requesting module that are going to run."""
    items = [item for item in request.session.items if item.module is request.module]
    return [case for case in cases if any(item.callspec.params["case"] == case for item in items)]


def make_checkpoints(tool: str, cases: list[str]) -> Path:
    folder = BINARY.parent / tool
    script = Path(__file__).with_name(f"run_{tool.replace('-', '_')}.py")

    def is_current(scores: Path) -> bool:
        return scores.exists() and scores.stat().st_mtime > script.stat().st_mtime

    if missing := [case for case in cases if not is_current(folder / case / "scores.json")]:
        python = Path(os.environ["COMPRESSOR_VENV"]).absolute() / "bin" / "python"
        environment = os.environ | {"PYTHONPATH": str(ROOT / "tests" / "http")}
        # msmodelslim leaves its calibration statistics in the working folder.
        with tempfile.TemporaryDirectory() as scratch:
            command = [python, script, folder.absolute(), *missing]
            subprocess.run(command, env=environment, cwd=scratch, check=True)
    return folder


def mean_error(left: list[float], right: list[float]) -> float:
    return statistics.fmean(abs(a - b) for a, b in zip(left, right, strict=True))


def served_error(folder: Path, *flags: str) -> tuple[float, dict]:
    """How far moesaic is from the tool's own logprobs, and all that the tool recorded."""
    judge = json.loads((folder / "scores.json").read_bytes())
    with Server(folder, "--threads", 1, "--max-model-len", 256, *flags) as server:
        reply = server.complete(prompt=judge["prompt"], max_tokens=0, echo=True, logprobs=0)
    return mean_error(reply["choices"][0]["logprobs"]["token_logprobs"][1:], judge["logprobs"]), judge
