"""scripts/gpu_check.sh, with a bundle of stand-ins that fail."""

import os
import re
import subprocess
import tarfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
SCRIPT = ROOT / "scripts" / "gpu_check.sh"


def test_every_part_runs_and_is_reported_after_a_failure(tmp_path):
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in "backend_cuda_test", "gpu_layers":
        (programs / name).write_text(f"#!/bin/sh\necho {name} ran >&2\nexit 1\n")
        (programs / name).chmod(0o755)
    with tarfile.open(tmp_path / "gpu-bundle.tar.xz", "w:xz") as bundle:
        bundle.add(programs, "bin")
    environment = {
        "PATH": "/usr/bin:" + os.environ["PATH"],
        "BUILD": str(tmp_path),
        "PARTS": "ops layers model",
    }
    result = subprocess.run([SCRIPT], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert (result.stdout + result.stderr).count(" ran\n") == 3
    assert re.findall(r"The part (\w+) took", result.stdout) == ["ops", "layers", "model"]
    assert result.stderr.endswith("FAILED: ops layers model\n")


def test_the_limits_add_up_to_under_eight_minutes():
    limits = dict(re.findall(r"\[(\w+)\]=(\d+)", SCRIPT.read_text()))
    assert len(limits) == 6
    together = max(int(limits.pop(part)) for part in ("ops", "checkpoints", "families"))
    assert together + sum(map(int, limits.values())) <= 450
