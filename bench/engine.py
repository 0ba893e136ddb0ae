"""Runs `moesaic bench`."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench import workload as w
from bench.process import run

Result = dict[str, Any]  # what `moesaic bench --json` prints, and "peak_bytes"


@dataclass(frozen=True)
class Variant:
    name: str
    flags: list[str] = field(default_factory=list)
    nz_mode: str = "1"


DEFAULT = Variant("default")
UNFUSED = Variant("--no-fuse-experts", flags=["--no-fuse-experts"])
UNTILED = Variant("VLLM_ASCEND_ENABLE_NZ=0", nz_mode="0")
VARIANTS = (DEFAULT, UNFUSED, UNTILED)


@dataclass(frozen=True)
class Engine:
    binary: Path
    checkpoint: Path
    flags: list[str]

    def measure(self, variant: Variant, *, roofline: bool, repeats: int = w.REPEATS) -> Result:
        flags = [
            *("--repeats", str(repeats)),
            *("--prefill", str(w.PREFILL_TOKENS)),
            *("--decode-batches", f"1,{w.DECODE_BATCH}"),
            *("--decode-context", str(w.DECODE_CONTEXT)),
            *("--decode-steps", str(w.DECODE_STEPS)),
            *([] if roofline else ["--no-roofline"]),
        ]
        finished = run(
            [self.binary, "bench", self.checkpoint, "--json", *flags, *self.flags, *variant.flags],
            {"VLLM_ASCEND_ENABLE_NZ": variant.nz_mode},
        )
        return {**json.loads(finished.output), "peak_bytes": finished.peak_bytes}
