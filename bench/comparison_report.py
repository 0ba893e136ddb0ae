"""Boils the saved rounds of the comparison down to rows, and lays them out in Markdown."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from bench.cases import GROUPS, HTTP_TARGET, ROOFLINE_TARGET, THROUGH_HTTP, Case
from bench.report import Report, best, describe_machine, each_figure, figure, highest_peaks, markdown


@dataclass(frozen=True)
class Row:
    """Speeds are tokens per second, each the best of its rounds."""

    model: str
    case: Case
    speed: float
    roofline: float
    peer_speed: float | None
    peer_variant: str
    median_ratio: float | None  # shows where a lucky round made the ratio

    @property
    def ratio(self) -> float | None:
        return self.speed / self.peer_speed if self.peer_speed else None

    @property
    def verdict(self) -> str:
        if self.ratio and self.ratio >= self.case.target:
            return "met"
        if self.speed >= ROOFLINE_TARGET * self.roofline:
            return "met by the roofline"
        return "missed" if self.ratio else "no peer"


def bandwidth(groups: Iterable[Report]) -> float:
    return float(max(run["roofline"]["read_bytes_per_second"] for each in groups for run in each["engine"]))


def ratio_of_medians(engine: Sequence[Report], peer: Sequence[Report], case: Case) -> float | None:
    """Compares with the peer's variant with the highest median."""
    rivals = [
        median(float(run["speeds"][case.name]) for run in peer if run["variant"] == variant)
        for variant in {run["variant"] for run in peer}
    ]
    return median(each_figure(engine, case.name)) / max(rivals) if rivals else None


def rows_of(saved: Mapping[str, Report]) -> list[Row]:
    """`saved` has each group's "engine" and "peer" results, by the group's name.

    A shared host's bandwidth comes and goes, so decode is held to the highest that any group saw.
    """
    rows = []
    for name, group in GROUPS.items():
        for case in group.cases if name in saved else ():
            engine, peer = saved[name]["engine"], saved[name]["peer"]
            rivals = ((run["speeds"][case.name], run["variant"]) for run in peer)
            peer_speed, variant = max(rivals, default=(None, ""))
            roofline = best(engine, case.name, "roofline_tokens_per_second")
            if case.batch:
                roofline *= bandwidth(saved.values()) / bandwidth([saved[name]])
            speed, medians = best(engine, case.name), ratio_of_medians(engine, peer, case)
            rows.append(Row(group.title, case, speed, roofline, peer_speed, variant, medians))
    return rows


def cells(row: Row) -> dict[str, str]:
    return {
        "Model": row.model,
        "Case": row.case.name,
        "moesaic": figure(row.speed),
        "Peer": f"{figure(row.peer_speed)} ({row.peer_variant})" if row.peer_speed else "",
        "Ratio": f"{row.ratio:.2f}" if row.ratio else "",
        "Ratio of medians": f"{row.median_ratio:.2f}" if row.median_ratio else "",
        "Share of roofline": f"{row.speed / row.roofline:.0%}",
        "Target": f"{row.case.target:g}: {row.verdict}",
    }


def render(saved: Mapping[str, Report]) -> str:
    engine = [run for group in saved.values() for run in group["engine"]]
    peer = {
        f"{run['peer']}, {run['variant']}: `{run['flags']}`"
        for each in saved.values()
        for run in each["peer"]
    }
    return "\n\n".join(
        [
            describe_machine(engine[0] | {"roofline": highest_peaks(engine)}),
            markdown([cells(row) for row in rows_of(saved)]),
            "\n".join(f"- {line}" for line in sorted(peer))
            or "No peer was run: `make bench PEER=path` adds llama.cpp or ik_llama.cpp.",
        ]
    )


def render_http(saved: Report) -> str:
    rows = []
    for case in THROUGH_HTTP.cases:
        direct, through = each_figure(saved["engine"], case.name), [run[case.name] for run in saved["http"]]
        engine, served = max(direct), max(through)
        rows.append(
            {
                "Case": case.name,
                "Engine": figure(engine),
                "Through HTTP": figure(served),
                "Difference": f"{served / engine - 1:+.1%}",
                "Difference of medians": f"{median(through) / median(direct) - 1:+.1%}",
                "Target": f"{HTTP_TARGET - 1:+.0%}: {'met' if served >= HTTP_TARGET * engine else 'missed'}",
            }
        )
    return markdown(rows)
