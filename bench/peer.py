"""Runs an unmodified llama.cpp or ik_llama.cpp on a group of cases."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import workload as w
from bench.cases import Case, Group
from bench.process import BenchError, run

PROGRAM = "llama-batched-bench"
SHIM_PREFIX = "peer_shim:"
STEPS = w.REPEATS * w.DECODE_STEPS

PeerResult = dict[str, Any]  # "peer", "variant", "flags", and "speeds" in tokens per second by case


@dataclass(frozen=True)
class PeerVariant:
    name: str
    model: Path
    repack: bool = False


@dataclass(frozen=True)
class Timing:
    prompt_seconds: float
    step_seconds: list[float]


def find_programs(path: Path) -> Path:
    for folder in (path, path / "bin", path / "build" / "bin"):
        if (folder / PROGRAM).is_file():
            return folder
    raise BenchError(f"no {PROGRAM} in {path}, its bin or its build/bin")


def parse_timings(log: str, batch: int, contexts: Sequence[int]) -> list[Timing]:
    """Returns a timing for each context. The shim's lines are read from the end, to skip any warm-up."""
    calls = [(int(n), float(s)) for n, s in re.findall(rf"{SHIM_PREFIX} (\d+) tokens in (\S+) s", log)]
    if not calls:
        raise BenchError(
            f"{PROGRAM} could not be timed or given random tokens: build it with shared libraries"
        )
    timings = []
    for context in reversed(contexts):
        calls, steps = calls[:-STEPS], calls[-STEPS:]
        tokens, seconds = 0, 0.0
        while calls and tokens < batch * context:
            count, taken = calls.pop()
            tokens, seconds = tokens + count, seconds + taken
        if tokens != batch * context or any(count != batch for count, _ in steps):
            raise BenchError(f"{PROGRAM} did not run batch {batch} at {context} tokens:\n{log[-1000:]}")
        timings.append(Timing(seconds, [taken for _, taken in steps]))
    return timings[::-1]


def speed_of(case: Case, timings: Sequence[Timing]) -> float:
    """Measures as `moesaic bench` does: the best prompt, or the best run of steps after one prompt."""
    if not case.batch:
        return case.context / min(timing.prompt_seconds for timing in timings)
    steps = timings[-1].step_seconds
    runs = (sum(steps[first : first + w.DECODE_STEPS]) for first in range(0, STEPS, w.DECODE_STEPS))
    return case.batch * w.DECODE_STEPS / min(runs)


def prompts_for(cases: Sequence[Case]) -> list[int]:
    """A decode case shares the prompt of a prefill case, and only a short prefill is repeated."""
    repeated = {case.context for case in cases if not case.batch and case.context < w.LONG_CONTEXT}
    contexts = sorted({case.context for case in cases})
    return [context for context in contexts for _ in range(w.REPEATS if context in repeated else 1)]


class Peer:
    """The programs' help texts tell which flags and types this peer knows."""

    def __init__(self, path: Path) -> None:
        self._programs = find_programs(path)
        self._help = self._ask(PROGRAM, "--help")
        self.repacks = "--run-time-repack" in self._help
        self.knows_q8_k_r8 = "Q8_K_R8" in self._ask("llama-quantize", "--help")
        version = re.search(r"version: \d+ \((\w+)\)", self._ask(PROGRAM, "--version"))
        self.name = ("ik_llama.cpp" if self.repacks else "llama.cpp") + (f" {version[1]}" if version else "")

    def requantize(self, source: Path, target: Path, *, four_bit_experts: bool) -> None:
        others = "q8_k_r8" if self.knows_q8_k_r8 else "q8_0"
        # Left to itself, the quantizer picks other types for some tensors, the output head among them.
        types = ["--output-tensor-type", others, "--token-embedding-type", "f16"]
        if not four_bit_experts:
            types += ["--pure"]
        elif self.repacks:
            types += ["--custom-q", f"ffn_.*_exps=q4_0,attn_={others}"]
        else:
            types += ["--tensor-type", "ffn_.*_exps=q4_0"]
        run([self._programs / "llama-quantize", "--allow-requantize", *types, source, target, others.upper()])

    def measure(self, variant: PeerVariant, group: Group, threads: int, shim: Path) -> PeerResult:
        flags = self._flags(variant, group, threads)
        speeds = {}
        for batch in sorted({max(case.batch, 1) for case in group.cases}):
            cases = [case for case in group.cases if max(case.batch, 1) == batch]
            contexts = prompts_for(cases)
            cells = batch * (contexts[-1] + STEPS)
            sizes = f"-c {cells} -npp {','.join(map(str, contexts))} -ntg {STEPS} -npl {batch}"
            command: list[str | Path] = [
                self._programs / PROGRAM,
                "-m",
                variant.model,
                *f"{flags} {sizes}".split(),
            ]
            timings = parse_timings(run(command, {"LD_PRELOAD": str(shim)}).log, batch, contexts)
            for case in cases:
                own = [
                    each for each, context in zip(timings, contexts, strict=True) if context == case.context
                ]
                speeds[case.name] = speed_of(case, own)
        return {"peer": self.name, "variant": variant.name, "flags": flags, "speeds": speeds}

    def _ask(self, program: str, flag: str) -> str:
        if not (self._programs / program).is_file():
            return ""
        finished = run([self._programs / program, flag], check=False)
        return finished.output + finished.log

    def _flags(self, variant: PeerVariant, group: Group, threads: int) -> str:
        # In older versions, -fa takes no value and fused experts are off unless asked for.
        flags = [f"-t {threads} -ngl 0 -ctk {w.CACHE_TYPE} -ctv {w.CACHE_TYPE}"]
        flags.append("-fa on" if re.search(r"--flash-attn [\[(]", self._help) else "-fa")
        if "--fused-moe" in self._help:
            flags.append("-fmoe")
        if variant.repack:
            flags.append("-rtr")
        if group.latent and "--mla-use" in self._help:
            flags.append("-mla 3")  # expands the cache for a prompt, and absorbs in decode
        return " ".join(flags)


def build_shim(path: Path, vocabulary: int, *, every_output: bool) -> None:
    source = Path(__file__).with_name("peer_shim.cpp")
    constants = [
        f"-DVOCABULARY={vocabulary}",
        f"-DEVERY_OUTPUT={int(every_output)}",
        f'-DPREFIX="{SHIM_PREFIX}"',
    ]
    run(["g++", "-std=c++20", "-O2", "-shared", "-fPIC", *constants, source, "-o", path])
