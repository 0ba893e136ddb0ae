"""Times the CUDA back end, or the CPU's threads on the same machine, and prints a Markdown table."""

import argparse
import importlib.util
import json
import os
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bench import workload as w

Record = dict[str, Any]

EXPERT_CASE = "experts, W8A8"
EXPERT_BYTES = 3 * 4096 * 1536 + 4 * (2 * 1536 + 4096)  # of one expert in that case
PREFILL_TOKENS = 2048


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|")


def print_header(*names: str) -> None:
    print_row(*names)
    print("|" + "---|" * len(names))


def output_of(*command: object) -> bytes:
    return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout


def run_layers(programs: Path, cases: str) -> tuple[float, list[Record]]:
    """Returns the GPU's bandwidth and the cases."""
    machine, *timed = map(json.loads, output_of(programs / "gpu_layers", cases).splitlines())
    print(f"{machine['device']} reads {machine['bandwidth'] / 1e12:.2f} TB/s.\n")
    return machine["bandwidth"], timed


def yardsticks_for(cases: list[Record]) -> Iterable[dict[str, float]]:
    """For each case, this gives the seconds that other libraries take."""
    if not all(map(importlib.util.find_spec, ("torch", "triton"))):
        yield from ({} for _ in cases)
        return
    from bench.gpu import baseline

    experts = None
    for case in cases:
        name, rows = case["case"], case["rows"]
        if name == EXPERT_CASE:
            experts = experts or baseline.Layer()
            used = case["bytes"] / EXPERT_BYTES
            yield {by: seconds * used for by, seconds in baseline.time_experts(experts, rows).items()}
        elif name == "attention, prefill":
            yield {"cuDNN": baseline.time_prefill_attention(rows)}
        elif name.startswith("attention, decode"):
            yield {"cuDNN": baseline.time_decode_attention(rows)}
        else:
            yield {}


def time_layers(programs: Path, chosen: str) -> None:
    bandwidth, cases = run_layers(programs, chosen)
    print_header("Layer", "Tokens", "Microseconds", "Of bandwidth", "Tera-ops/s", "Speed against")
    for case, yardsticks in zip(cases, yardsticks_for(cases), strict=True):
        seconds = case["seconds"]
        print_row(
            case["case"],
            case["rows"],
            f"{seconds * 1e6:.0f}",
            f"{case['bytes'] / seconds / bandwidth:.0%}",
            f"{case['operations'] / seconds / 1e12:.1f}",
            ", ".join(f"{by} {theirs / seconds:.2f}x" for by, theirs in yardsticks.items()),
        )


def bench(programs: Path, model: Path, *flags: object) -> Record:
    common = ("--json", "--decode-context", w.DECODE_CONTEXT, "--decode-steps", w.DECODE_STEPS)
    report: Record = json.loads(output_of(programs / "moesaic", "bench", model, *common, *flags))
    return report


def write_model(folder: Path, layers: int, vocabulary: int) -> None:
    from bench.gpu import model  # The layers are timed without numpy and safetensors.

    model.write_model(folder, layers, vocabulary)


def time_model(programs: Path, folder: Path) -> None:
    """The roofline is the time to read once the weights that a step uses, and in decode its KV cache."""
    bandwidth, _ = run_layers(programs, "no case")
    write_model(folder, w.FULL_LAYERS, w.FULL_VOCABULARY)
    flags = ("--device", "cuda", "--prefill", PREFILL_TOKENS, "--decode-batches", "1,16,64")
    token_cache_bytes = w.FULL_LAYERS * 2 * w.KV_HEADS * w.HEAD_WIDTH * 2
    print_header("Qwen3-30B-A3B, W8A8", "Tokens/s", "Roofline", "Of roofline")
    for case in bench(programs, folder, *flags)["cases"]:
        speed = case["tokens_per_second"]
        context = w.DECODE_CONTEXT if case["name"].startswith("decode") else 0
        share = (case["weight_bytes_per_second"] + speed * context * token_cache_bytes) / bandwidth
        print_row(case["name"], f"{speed:,.0f}", f"{speed / share:,.0f}", f"{share:.0%}")


def time_threads(programs: Path, folder: Path) -> None:
    write_model(folder, w.LAYERS, w.VOCABULARY)
    cores = len(os.sched_getaffinity(0))
    counts = sorted({min(1 << power, cores) for power in range(1, cores.bit_length() + 1)})
    flags = ("--prefill", w.PREFILL_TOKENS, "--decode-batches", f"1,{w.DECODE_BATCH}")
    for threads in counts:
        report = bench(programs, folder, "--threads", threads, *flags)
        if threads == counts[0]:
            print(f"{report['processor']}, {report['isa']}: tokens/s of {w.LAYERS} layers (of roofline).\n")
            print_header("Threads", *(case["name"] for case in report["cases"]))
        speeds = ((case["tokens_per_second"], case["roofline_tokens_per_second"]) for case in report["cases"])
        print_row(threads, *(f"{speed:,.0f} ({speed / roofline:.0%})" for speed, roofline in speeds))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.gpu", description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder that has gpu_layers and moesaic")
    parser.add_argument("part", choices=("layers", "model", "threads"))
    parser.add_argument("--cases", default="", help="time only the layers whose names contain this")
    arguments = parser.parse_args()
    if arguments.part == "layers":
        time_layers(arguments.programs, arguments.cases)
        return
    with tempfile.TemporaryDirectory() as folder:
        (time_model if arguments.part == "model" else time_threads)(arguments.programs, Path(folder))


if __name__ == "__main__":
    main()
