"""Lays out what ranks cost on one machine, and what nodes hold and send."""

from statistics import median

from bench import workload as w
from bench.report import Report, figure, markdown


def layout_cells(layout: Report) -> dict[str, str]:
    fused = layout["tokens_per_second"]
    unfused = fused / (1 + layout["fusion_gain"])
    return {
        "Ranks": str(layout["ranks"]),
        "Experts": "whole" if layout["whole"] else "sliced",
        "ms per output token": figure(1000 * w.DECODE_BATCH / fused),
        "ms unfused": figure(1000 * w.DECODE_BATCH / unfused),
        "Tokens per second": figure(fused),
        "Tokens per second unfused": figure(unfused),
        "Fusion gains": f"{layout['fusion_gain']:+.1%}",
    }


def render_ranks(report: Report) -> str:
    paired = report["paired"]
    kept = ", ".join(f"{1 + case['ranks_gain']:.0%} in {case['name']}" for case in paired["cases"])
    return (
        f"{paired['processor']}, {paired['threads']} threads, {paired['isa']} kernels.\n"
        f"Of one rank's speed, two ranks with sliced experts keep {kept}.\n\n"
        + markdown([layout_cells(layout) for layout in report["layouts"]])
    )


def node_cells(row: Report) -> dict[str, str]:
    return {
        "One layer of": row["model"],
        "Nodes": str(row["nodes"]),
        "Share of the experts on a node": f"{row['expert_share']:.1%}",
        "KB a token, measured": f"{row['bytes_per_token'] / 1000:.1f}",
        "Over `inspect`'s figure": f"{row['bytes_per_token'] / row['forecast_bytes_per_token']:.2f}",
    }


def render_nodes(report: Report) -> str:
    return markdown([node_cells(row) for row in report["rows"]])


def encryption_cells(case: str, speeds: Report) -> dict[str, str]:
    costs = [1 - on / off for on, off in zip(speeds["on"], speeds["off"], strict=True)]
    return {
        "Case": case,
        "Tokens per second, encrypted": figure(median(speeds["on"])),
        "In the clear": figure(median(speeds["off"])),
        "Median cost": f"{median(costs):.1%}",
        "Over the rounds": f"{min(costs):.1%} to {max(costs):.1%}",
    }


def render_encryption(report: Report) -> str:
    return markdown([encryption_cells(case, speeds) for case, speeds in report.items()])
