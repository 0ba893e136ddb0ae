"""Runs an unmodified llama.cpp or ik_llama.cpp on the workload."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from bench import mla_workload as m
from bench import workload as w
from bench.process import BenchError, Finished, run

CONFIRMATION = "peer_shim: in effect"


@dataclass(frozen=True)
class PeerVariant:
    name: str
    model: Path
    repack: bool = False


@dataclass(frozen=True)
class PeerResult:
    variant: str
    version: str
    speeds: dict[str, float]  # tokens per second, by case
    flags: dict[str, str]  # by case
    incomparable: frozenset[str]  # the cases that need the shim, if it had no effect


def find_programs(path: Path) -> Path:
    for folder in (path, path / "bin", path / "build" / "bin"):
        if (folder / "llama-bench").is_file():
            if not (folder / "llama-batched-bench").is_file():
                raise BenchError(f"{folder} has no llama-batched-bench; build that target too")
            return folder
    raise BenchError(f"no llama-bench in {path}, its bin or its build/bin")


def parse_bench(output: str, tokens: int) -> tuple[float, str]:
    """The best speed and the version, from llama-bench's JSON for one test that timed `tokens` tokens."""
    start = output.find("[\n")  # the peer may print notes first
    tests = json.JSONDecoder().raw_decode(output, start)[0] if start >= 0 else []
    if len(tests) != 1:
        raise BenchError(f"llama-bench reported {len(tests)} tests, not one:\n{output}")
    return tokens * 1e9 / min(tests[0]["samples_ns"]), tests[0]["build_commit"]


def parse_batched_bench(output: str) -> float:
    """The best decode speed in llama-batched-bench's table."""
    rows = [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in output.splitlines() if line[:1] == "|"
    ]
    wanted = [str(w.DECODE_CONTEXT), str(w.DECODE_STEPS), str(w.DECODE_BATCH)]
    speeds = [float(row[rows[0].index("S_TG t/s")]) for row in rows if row[:3] == wanted]
    if not speeds:
        raise BenchError(f"llama-batched-bench printed no row for batch {w.DECODE_BATCH}:\n{output[-1000:]}")
    return max(speeds)


def shared_flags(threads: int) -> str:
    return f"-t {threads} -ngl 0 -ctk {w.CACHE_TYPE} -ctv {w.CACHE_TYPE}"


def unless_shimmed(finished: Finished, case: str) -> frozenset[str]:
    return frozenset() if CONFIRMATION in finished.log else frozenset([case])


class Peer:
    """Its programs' help texts tell which flags and types this peer knows."""

    def __init__(self, path: Path) -> None:
        self._programs = find_programs(path)
        self._bench_help = self._help("llama-bench")
        self._batched_help = self._help("llama-batched-bench")
        self.repacks = "--run-time-repack" in self._bench_help
        self.knows_q8_k_r8 = "Q8_K_R8" in self._help("llama-quantize")
        self.name = "ik_llama.cpp" if self.repacks else "llama.cpp"

    def write_q8_k_r8(self, source: Path, target: Path) -> None:
        # Left to itself, the quantizer picks other types for some tensors, the output head among them.
        types = ["--pure", "--output-tensor-type", "q8_k_r8", "--token-embedding-type", "f16"]
        run([self._programs / "llama-quantize", "--allow-requantize", *types, source, target, "Q8_K_R8"])

    def measure(self, variant: PeerVariant, threads: int, shim: Path) -> PeerResult:
        shared = shared_flags(threads)
        bench = f"{shared} {self._bench_flags(variant, w.REPEATS)}"
        flags = {
            w.PREFILL: f"{bench} -p {w.PREFILL_TOKENS} -n 0",
            w.DECODE_ALONE: f"{bench} {self._decode_flags(w.DECODE_CONTEXT, w.DECODE_STEPS)}",
            w.DECODE_BATCHED: f"{shared} {self._batched_flags(variant)}",
        }

        def command(program: str, case: str) -> list[str | Path]:
            return [self._programs / program, "-m", variant.model, *flags[case].split()]

        prefill, version = parse_bench(run(command("llama-bench", w.PREFILL)).output, w.PREFILL_TOKENS)
        alone, _ = parse_bench(run(command("llama-bench", w.DECODE_ALONE)).output, w.DECODE_STEPS)
        table = run(command("llama-batched-bench", w.DECODE_BATCHED), {"LD_PRELOAD": str(shim)})
        batched = parse_batched_bench(f"{table.output}\n{table.log}")
        speeds = {w.PREFILL: prefill, w.DECODE_ALONE: alone, w.DECODE_BATCHED: batched}
        return PeerResult(variant.name, version, speeds, flags, unless_shimmed(table, w.DECODE_BATCHED))

    def measure_mla(self, variant: PeerVariant, threads: int, context: int, shim: Path) -> PeerResult:
        """With -mla 3 the peer expands the cache for a prompt, and absorbs in decode."""
        mla = " -mla 3" if "--mla-use" in self._bench_help else ""
        bench = f"{shared_flags(threads)}{mla} {self._bench_flags(variant, m.REPEATS[context])}"
        prefill, decode = m.case_names(context)
        flags = {
            prefill: f"{bench} -p {context} -n 0",
            decode: f"{bench} {self._decode_flags(context, m.DECODE_STEPS)}",
        }
        command: list[str | Path] = [self._programs / "llama-bench", "-m", variant.model]
        scored = run([*command, *flags[prefill].split()], {"LD_PRELOAD": str(shim)})
        prefill_speed, version = parse_bench(scored.output, context)
        decode_speed, _ = parse_bench(run([*command, *flags[decode].split()]).output, m.DECODE_STEPS)
        speeds = {prefill: prefill_speed, decode: decode_speed}
        return PeerResult(variant.name, version, speeds, flags, unless_shimmed(scored, prefill))

    def _help(self, program: str) -> str:
        if not (self._programs / program).is_file():
            return ""
        finished = run([self._programs / program, "--help"], check=False)
        return finished.output + finished.log

    def _bench_flags(self, variant: PeerVariant, repeats: int) -> str:
        fused = " -fmoe 1" if "--fused-moe" in self._bench_help else ""
        return f"-fa 1{fused}{' -rtr 1' if variant.repack else ''} -r {repeats} -o json"

    def _decode_flags(self, context: int, steps: int) -> str:
        """Both spellings time the steps alone, after an untimed prompt."""
        if "-gp " in self._bench_help:
            return f"-p 0 -n 0 -gp {context},{steps}"
        return f"-p 0 -n {steps} -d {context}"

    def _batched_flags(self, variant: PeerVariant) -> str:
        # In older versions, -fa takes no value and fused experts are off unless asked for.
        attention = "-fa on" if re.search(r"--flash-attn [\[(]", self._batched_help) else "-fa"
        fused = " -fmoe" if "--fused-moe" in self._batched_help else ""
        cells = w.DECODE_BATCH * (w.DECODE_CONTEXT + w.DECODE_STEPS)
        batches = ",".join([str(w.DECODE_BATCH)] * w.REPEATS)
        return (
            f"{attention}{fused}{' -rtr' if variant.repack else ''} "
            f"-c {cells} -npp {w.DECODE_CONTEXT} -ntg {w.DECODE_STEPS} -npl {batches}"
        )


def build_shim(path: Path, vocabulary: int, *, every_output: bool) -> None:
    source = Path(__file__).with_name("peer_shim.cpp")
    constants = [
        f"-DVOCABULARY={vocabulary}",
        f"-DEVERY_OUTPUT={int(every_output)}",
        f'-DCONFIRMATION="{CONFIRMATION}"',
    ]
    run(["g++", "-std=c++20", "-O2", "-shared", "-fPIC", *constants, source, "-o", path])
