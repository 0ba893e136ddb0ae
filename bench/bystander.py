"""Measures what one user's grammar costs another: `python3 -m bench.bystander build/moesaic`.

A bystander streams plain tokens from a tiny model with Qwen3's vocabulary. Its longest gap between two
tokens beside 16 constrained samples is divided by that beside 16 plain ones. Each kind of request is
repeated or cut off to fill the same time, since a longer time would hold a longer gap by chance.
"""

import argparse
import http.client
import json
import math
import os
import shutil
import struct
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from statistics import median

from bench.process import BenchError
from bench.server import posted, serving

ROOT = Path(__file__).resolve().parents[1]
TINY_MODEL = ROOT / "tests/checkpoints/qwen3-moe-bf16"
VOCABULARY = 151_936
SAMPLES = 16
ROUND_SECONDS = 2
TARGET = 2
PLAIN = "none"

# Each round's grammar differs, so that compiling it is timed too.
GRAMMARS: dict[str, Callable[[int], object]] = {
    PLAIN: lambda _: None,
    "schema": lambda length: {
        "json": {
            "type": "object",
            "required": ["a"],
            "properties": {"a": {"type": "string", "pattern": f"^.{{1,{length}}}$"}},
        }
    },
    "slow regex": lambda length: {"regex": f".{{1,{length}}}"},
    "ambiguous grammar": lambda length: {"grammar": f'root ::= root root | [a-e ] | "{length}"'},
}


def write_model(folder: Path, tokenizer: Path) -> None:
    """Writes the tiny model with the real vocabulary. Its lm_head of zeros makes all tokens as likely."""
    config = json.loads((TINY_MODEL / "config.json").read_bytes())
    (folder / "config.json").write_text(json.dumps(config | {"vocab_size": VOCABULARY}))
    shutil.copy(tokenizer / "tokenizer.json", folder)
    shutil.copy(TINY_MODEL / "tokenizer_config.json", folder)

    stored = (TINY_MODEL / "model.safetensors").read_bytes()
    start = 8 + struct.unpack_from("<Q", stored)[0]
    header = json.loads(stored[8:start])
    header.pop("__metadata__", None)
    data = bytearray()
    for name, tensor in header.items():
        first, end = tensor["data_offsets"]
        part = stored[start + first : start + end]
        if name in ("lm_head.weight", "model.embed_tokens.weight"):
            size = len(part) // tensor["shape"][0] * VOCABULARY
            part = bytes(size) if name == "lm_head.weight" else (part * (size // len(part) + 1))[:size]
            tensor["shape"][0] = VOCABULARY
        tensor["data_offsets"] = [len(data), len(data) + len(part)]
        data += part
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)


def note_tokens(port: int, times: list[float]) -> None:
    """Streams until the server stops."""
    fields = {"prompt": "Once", "max_tokens": 1000, "ignore_eos": True, "stream": True}
    with suppress(OSError, http.client.HTTPException):
        while True:
            with posted(port, "/v1/completions", fields) as response:
                times.extend(time.perf_counter() for line in response if line.startswith(b"data: {"))


def time_round(port: int, times: list[float], grammar: object) -> tuple[float, float]:
    """Returns the bystander's longest gap in milliseconds, and the samples' events per second."""
    fields = {"prompt": "x", "max_tokens": 14, "n": SAMPLES, "seed": 1, "stream": True}
    start = end = time.perf_counter()
    deadline = math.inf  # until the first token, so that compiling does not use up the time
    events = 0
    while end < deadline:
        with posted(port, "/v1/completions", fields | {"structured_outputs": grammar}) as response:
            for line in response:
                if line.startswith(b'data: {"error"'):
                    raise BenchError(line.decode())
                events += line.startswith(b"data: {")
                end = time.perf_counter()
                deadline = min(deadline, end + ROUND_SECONDS)
                if end >= deadline:
                    break
    marks = [start, *(moment for moment in times if start < moment < end), end]
    return 1000 * max(later - earlier for earlier, later in pairwise(marks)), events / (end - start)


def measure(port: int, rounds: int) -> dict[str, tuple[float, float]]:
    times: list[float] = []
    threading.Thread(target=note_tokens, args=(port, times), daemon=True).start()
    time.sleep(1)
    results: dict[str, list[tuple[float, float]]] = {name: [] for name in GRAMMARS}
    for number in range(rounds):
        for name, grammar in GRAMMARS.items():
            results[name].append(time_round(port, times, grammar(500 + number)))
    return {
        name: (median(gap for gap, _ in each), median(rate for _, rate in each))
        for name, each in results.items()
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `moesaic serve`.")
    parser.add_argument("binary", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--tokenizer",
        type=Path,
        default=os.environ.get("QWEN3_TOKENIZER", ROOT.parent / "shared/data/tokenizers/qwen3"),
        help="a folder with Qwen3's tokenizer.json (default: $QWEN3_TOKENIZER)",
    )
    arguments, flags = parser.parse_known_args()
    if not (arguments.tokenizer / "tokenizer.json").is_file():
        parser.error(f"{arguments.tokenizer} has no tokenizer.json: name Qwen3's folder with --tokenizer")

    with tempfile.TemporaryDirectory() as scratch:
        write_model(Path(scratch), arguments.tokenizer)
        with serving(arguments.binary, Path(scratch), flags) as port:
            results = measure(port, arguments.rounds)

    plain_gap, _ = results[PLAIN]
    print(f"{'Grammar':<20}{'Longest gap, ms':>16}{'Ratio':>8}{'Their tokens/s':>16}")
    for name, (gap, rate) in results.items():
        print(f"{name:<20}{gap:>16.1f}{gap / plain_gap:>8.2f}{rate:>16.0f}")
    print(f"Medians of {arguments.rounds} rounds. The target is a ratio of at most {TARGET}.")
    return int(any(gap > TARGET * plain_gap for gap, _ in results.values()))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        sys.exit(str(error))
