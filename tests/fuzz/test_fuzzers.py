"""Runs each fuzzer of the build in MOESAIC_FUZZERS for FUZZ_SECONDS. Its corpus and findings stay there."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from seeds import SEEDS

FOLDER = Path(os.environ.get("MOESAIC_FUZZERS", "build/fuzz"))
SECONDS = os.environ.get("FUZZ_SECONDS") or "10"


def dictionary(seeds):
    """The seeds' words, which a byte-wise mutation would seldom spell."""
    words = {word for seed in seeds for word in re.findall(rb"[A-Za-z_][\w-]{2,30}", seed)}
    words |= {b"2147483647", b"-1", b"1e308", b"9223372036854775807", b"null", b"true"}
    return b"".join(b'"%s"\n' % word for word in sorted(words)[:4000])


@pytest.mark.parametrize("name", SEEDS)
def test_no_input_breaks(name):
    corpus = FOLDER / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    seeds = list(SEEDS[name]())
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    corpus.with_suffix(".dict").write_bytes(dictionary(seeds))
    options = {
        "seed": 1,
        "max_total_time": SECONDS,
        "timeout": 60,
        "rss_limit_mb": 4096,
        "dict": corpus.with_suffix(".dict"),
        "artifact_prefix": f"{FOLDER}/{name}-",
    }
    command = [FOLDER / f"{name}_fuzzer", *(f"-{key}={value}" for key, value in options.items()), corpus]
    log = corpus.with_suffix(".log")
    with log.open("wb") as output:
        status = subprocess.run(command, stderr=output, check=False).returncode
    text = log.read_text(errors="replace")
    assert status == 0, text[-6000:]
    print(re.findall(r"#\d+\s+DONE.*", text)[0])
