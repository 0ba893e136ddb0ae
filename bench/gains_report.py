"""Summarizes what formats, fusion and tiled weights gain, and lays that out as text."""

from collections.abc import Mapping, Sequence
from statistics import median

from bench import workload as w
from bench.engine import DEFAULT, FORMATS, PAIRED, UNTILED, Result
from bench.report import Report, best, case_of, describe_machine, highest_peaks, table

MEMORY_MARGIN = 0.1
MEMORY_ALLOWANCE_BYTES = 100_000_000


def summarize_case(name: str, rounds: Mapping[str, Sequence[Result]]) -> Report:
    speeds = {variant: best(results, name) for variant, results in rounds.items()}
    speed = speeds[DEFAULT.name]
    roofline = best(rounds[DEFAULT.name], name, "roofline_tokens_per_second")
    first = case_of(rounds[DEFAULT.name][0], name)
    return {
        "name": name,
        "tokens_per_second": speed,
        "roofline_tokens_per_second": roofline,
        "share_of_roofline": speed / roofline,
        "fusion_gain": median(case_of(result, name)["fusion_gain"] for result in rounds[PAIRED.name]),
        "nz_gain": speed / speeds[UNTILED.name] - 1,
        "routing": {
            key: first[key] for key in ("experts_per_layer_step", "busiest_expert_share", "expert_count")
        },
        "rounds": {
            variant: [case_of(result, name)["tokens_per_second"] for result in results]
            for variant, results in rounds.items()
        },
    }


def summarize_format(name: str, results: Sequence[Result], w8a8: Sequence[Result]) -> Report:
    streamed = best(results, w.DECODE_ALONE, "weight_bytes_per_second")
    return {
        "name": name,
        "tokens_per_second": {case: best(results, case) for case in w.CASES},
        "decode_weight_bytes_per_second": streamed,
        "share_of_w8a8": streamed / best(w8a8, w.DECODE_ALONE, "weight_bytes_per_second"),
        **{key: results[0][key] for key in ("weight_bytes", "file_bytes")},
    }


def summarize_memory(result: Result) -> Report:
    limit = (
        round((result["weight_bytes"] + result["kv_cache_bytes"]) * (1 + MEMORY_MARGIN))
        + MEMORY_ALLOWANCE_BYTES
    )
    sizes = {key: result[key] for key in ("peak_bytes", "weight_bytes", "kv_cache_bytes")}
    return {**sizes, "limit_bytes": limit, "within_limit": result["peak_bytes"] <= limit}


def summarize(rounds: Mapping[str, Sequence[Result]], memory_run: Result) -> Report:
    """`rounds` holds each variant's results by its name."""
    defaults = rounds[DEFAULT.name]
    return {
        **{key: memory_run[key] for key in ("processor", "isa", "threads")},
        "rounds": len(defaults),
        "repeats": w.REPEATS,
        "decode_context": w.DECODE_CONTEXT,
        "decode_steps": w.DECODE_STEPS,
        "roofline": highest_peaks(defaults),
        "memory": summarize_memory(memory_run),
        "cases": [summarize_case(name, rounds) for name in w.CASES],
        "formats": [summarize_format(each.weight_format, rounds[each.name], defaults) for each in FORMATS],
    }


def speed_row(case: Report) -> dict[str, str]:
    return {
        "tokens per second": case["name"],
        "moesaic": f"{case['tokens_per_second']:.1f}",
        "roofline": f"{case['roofline_tokens_per_second']:.1f}",
        "share": f"{case['share_of_roofline']:.0%}",
        "fusion gains": f"{case['fusion_gain']:+.1%}",
        "NZ gains": f"{case['nz_gain']:+.1%}",
    }


def routing_row(case: Report) -> dict[str, str]:
    routing = case["routing"]
    return {
        "routing": case["name"],
        "experts per layer and step": f"{routing['experts_per_layer_step']:.1f} of {routing['expert_count']}",
        "busiest expert's share": f"{routing['busiest_expert_share']:.1%}",
    }


def format_row(entry: Report) -> dict[str, str]:
    return {
        "format": entry["name"],
        **{case: f"{speed:.1f}" for case, speed in entry["tokens_per_second"].items()},
        "GB/s at batch 1": f"{entry['decode_weight_bytes_per_second'] / 1e9:.1f}",
        "of W8A8's": f"{entry['share_of_w8a8']:.0%}",
        "resident / file": f"{entry['weight_bytes'] / entry['file_bytes']:.3f}",
    }


def render(report: Report) -> str:
    memory, cases = report["memory"], report["cases"]
    sections = [
        f"{describe_machine(report)}\n"
        f"Best of {report['rounds']} interleaved rounds of {report['repeats']} repeats; "
        f"decode is {report['decode_steps']} steps after {report['decode_context']} tokens",
        table([speed_row(case) for case in cases]),
        table([routing_row(case) for case in cases]),
        table([format_row(entry) for entry in report["formats"]]),
        f"Peak memory {memory['peak_bytes'] / 1e6:.0f} MB, {'within' if memory['within_limit'] else 'OVER'} "
        f"the limit of {memory['limit_bytes'] / 1e6:.0f} MB (weights {memory['weight_bytes'] / 1e6:.0f} MB "
        f"+ KV cache {memory['kv_cache_bytes'] / 1e6:.0f} MB "
        f"+ {MEMORY_MARGIN:.0%} + {MEMORY_ALLOWANCE_BYTES / 1e6:.0f} MB)",
    ]
    return "\n\n".join(sections)
