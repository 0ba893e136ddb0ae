"""`make demo` runs to its end."""

import re
import subprocess
import sys

import pytest
from moesaic_server import BINARY, ROOT, environment


@pytest.mark.nodes
def test_the_demo_shows_its_four_parts():
    command = [sys.executable, ROOT / "scripts" / "demo.py", BINARY]
    result = subprocess.run(
        command, capture_output=True, text=True, env=environment(), timeout=600, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    tour = result.stdout
    assert re.findall(r"^(\d)\. ", tour, re.MULTILINE) == ["1", "2", "3", "4"]
    assert tour.count("bit for bit") == 3
    for words in ("--no-fuse-experts", "VLLM_ASCEND_ENABLE_NZ=0", "W8A8_MXFP8", "--headless", "$ curl"):
        assert words in tour
    assert re.search(r'generation_tokens_total{engine="1".*} [1-9]', tour)
