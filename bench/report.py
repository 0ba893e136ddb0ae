"""Boils the rounds down to one report, and lays it out as text."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from bench import workload as w
from bench.engine import DEFAULT, FORMATS, PAIRED, UNTILED, Result
from bench.peer import PeerResult

Report = dict[str, Any]

MEMORY_MARGIN = 0.1
MEMORY_ALLOWANCE_BYTES = 100_000_000


def case_of(result: Result, name: str) -> dict[str, Any]:
    cases: list[dict[str, Any]] = result["cases"]
    return next(case for case in cases if case["name"] == name)


def best(results: Sequence[Result], name: str, figure: str = "tokens_per_second") -> float:
    return max(float(case_of(result, name)[figure]) for result in results)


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


def compare_with_peer(name: str, speed: float, results: Sequence[PeerResult]) -> Report:
    results = [result for result in results if name in result.speeds]
    winner = max(results, key=lambda result: result.speeds[name])
    comparable = all(name not in result.incomparable for result in results)
    rounds: dict[str, list[float]] = {}
    for result in results:
        rounds.setdefault(result.variant, []).append(result.speeds[name])
    return {
        "tokens_per_second": winner.speeds[name],
        "variant": winner.variant,
        "flags": winner.flags[name],
        "comparable": comparable,
        "ratio": speed / winner.speeds[name] if comparable else None,
        "rounds": rounds,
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


def describe_model(weights: str, cache_type: str) -> Report:
    return {
        "weights": weights,
        "layers": w.LAYERS,
        "vocabulary": w.VOCABULARY,
        "output_head_bits": w.OUTPUT_HEAD_BITS,
        "cache_type": cache_type,
    }


def summarize(
    rounds: Mapping[str, Sequence[Result]],
    memory_run: Result,
    peer_name: str,
    peer_results: Sequence[PeerResult],
) -> Report:
    """`rounds` holds each variant's results by its name. With no `peer_results`, the peer is left out."""
    defaults = rounds[DEFAULT.name]
    report = {
        **{key: memory_run[key] for key in ("processor", "isa", "threads")},
        "rounds": len(defaults),
        "repeats": w.REPEATS,
        "decode_context": w.DECODE_CONTEXT,
        "decode_steps": w.DECODE_STEPS,
        "roofline": {
            key: max(result["roofline"][key] for result in defaults) for key in defaults[0]["roofline"]
        },
        "model": describe_model("W8A8_DYNAMIC", memory_run["cache_type"]),
        "memory": summarize_memory(memory_run),
        "cases": [summarize_case(name, rounds) for name in w.CASES],
        "formats": [summarize_format(each.weight_format, rounds[each.name], defaults) for each in FORMATS],
    }
    if peer_results:
        variants = "; ".join(dict.fromkeys(result.variant for result in peer_results))
        model = describe_model(variants, w.CACHE_TYPE)
        report["peer"] = {"name": peer_name, "version": peer_results[0].version, "model": model}
        for case in report["cases"]:
            case["peer"] = compare_with_peer(case["name"], case["tokens_per_second"], peer_results)
    return report


def table(rows: Sequence[Mapping[str, str]]) -> str:
    """Each row maps headings to cells. The first column is set left, and the others right."""
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) for line in lines
    )


def model_row(engine: str, model: Report) -> dict[str, str]:
    return {
        "engine": engine,
        "weights": model["weights"],
        "layers": str(model["layers"]),
        "vocabulary": str(model["vocabulary"]),
        "output head": f"{model['output_head_bits']} bits",
        "KV cache": model["cache_type"],
    }


def peer_cells(case: Report) -> dict[str, str]:
    if not (peer := case.get("peer")):
        return {}
    ratio = f"{peer['ratio']:.2f}" if peer["comparable"] else "not comparable"
    return {"peer": f"{peer['tokens_per_second']:.1f}", "ratio": ratio}


def speed_row(case: Report) -> dict[str, str]:
    return {
        "tokens per second": case["name"],
        "moesaic": f"{case['tokens_per_second']:.1f}",
        **peer_cells(case),
        "roofline": f"{case['roofline_tokens_per_second']:.1f}",
        "share": f"{case['share_of_roofline']:.0%}",
    }


def speed_row_with_gains(case: Report) -> dict[str, str]:
    return {
        **speed_row(case),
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


def peer_flags(cases: Sequence[Report]) -> str:
    lines = ["The peer's best variant in each case:"]
    lines += [f"  {case['name']}: {case['peer']['variant']} ({case['peer']['flags']})" for case in cases]
    return "\n".join(lines)


def peer_notes(cases: Sequence[Report]) -> str:
    lines = [peer_flags(cases)]
    if all(case["peer"]["comparable"] for case in cases):
        lines.append("Its llama-batched-bench was given random tokens in place of token 0.")
    else:
        lines.append(
            "Its llama-batched-bench could not be given random tokens (is it linked statically?), so every\n"
            "sequence picked the same experts and that figure is not comparable."
        )
    return "\n".join(lines)


def describe_machine(report: Report) -> str:
    roofline = report["roofline"]
    return (
        f"{report['processor']}, {report['isa']}, {report['threads']} threads\n"
        f"Measured peaks: reading {roofline['read_bytes_per_second'] / 1e9:.1f} GB/s, "
        f"int8 {roofline['int8_macs_per_second'] / 1e9:.0f} GMAC/s, "
        f"float {roofline['float_macs_per_second'] / 1e9:.0f} GMAC/s"
    )


def render(report: Report) -> str:
    memory, cases = report["memory"], report["cases"]
    models = [model_row("moesaic", report["model"])]
    if peer := report.get("peer"):
        models.append(model_row(f"{peer['name']} {peer['version']}", peer["model"]))
    sections = [
        f"{describe_machine(report)}\n"
        f"Best of {report['rounds']} interleaved rounds of {report['repeats']} repeats; "
        f"decode is {report['decode_steps']} steps after {report['decode_context']} tokens",
        table(models),
        table([speed_row_with_gains(case) for case in cases]),
        table([routing_row(case) for case in cases]),
        table([format_row(entry) for entry in report["formats"]]),
        f"Peak memory {memory['peak_bytes'] / 1e6:.0f} MB, {'within' if memory['within_limit'] else 'OVER'} "
        f"the limit of {memory['limit_bytes'] / 1e6:.0f} MB (weights {memory['weight_bytes'] / 1e6:.0f} MB "
        f"+ KV cache {memory['kv_cache_bytes'] / 1e6:.0f} MB "
        f"+ {MEMORY_MARGIN:.0%} + {MEMORY_ALLOWANCE_BYTES / 1e6:.0f} MB)",
        peer_notes(cases)
        if peer
        else "No peer was run: `make bench PEER=path` adds llama.cpp or ik_llama.cpp.",
    ]
    return "\n\n".join(sections)
