"""Boils the rounds of the latent-attention case down, and derives what drafts gain in the whole model."""

from collections.abc import Mapping, Sequence
from statistics import median

from bench import mla_workload as m
from bench.engine import Result
from bench.peer import PeerResult
from bench.report import Report, compare_with_peer, describe_machine, peer_flags, speed_row, table


def full_bytes_ratio() -> float:
    """What a one-draft step of the whole model reads in W8A8, over what a plain step reads."""
    attention = sum(rows * columns for rows, columns in m.PROJECTIONS.values())
    attention += 2 * m.KV_B_SHAPE[0] * m.KV_B_SHAPE[1]
    attention += 2 * (m.LATENT + m.ROTARY_WIDTH) * m.SHORT_CONTEXT
    expert = 3 * m.HIDDEN * m.EXPERT_WIDTH
    expert_layer = attention + 2 * m.FULL_EXPERTS * m.HIDDEN + (m.EXPERTS_PER_TOKEN + 1) * expert
    dense_layer = attention + 3 * m.HIDDEN * m.DENSE_WIDTH
    head = 2 * m.FULL_VOCABULARY * m.HIDDEN
    plain = m.FULL_DENSE_LAYERS * dense_layer + m.FULL_EXPERT_LAYERS * expert_layer + head

    new_experts = m.EXPERTS_PER_TOKEN * (1 - m.EXPERTS_PER_TOKEN / m.FULL_EXPERTS)
    draft_pass = 2 * 2 * m.HIDDEN * m.HIDDEN + expert_layer + head
    return (plain + m.FULL_EXPERT_LAYERS * new_experts * expert + draft_pass) / plain


def summarize_drafts(paired: Sequence[Result]) -> Report:
    ratios = {key: median(run["draft_step"][key] for run in paired) for key in ("time_ratio", "bytes_ratio")}
    excess = ratios["time_ratio"] / ratios["bytes_ratio"]
    return {
        **ratios,
        "time_over_bytes": excess,
        "full_bytes_ratio": full_bytes_ratio(),
        "derived_full_speed_up": (1 + m.ACCEPTANCE) / (full_bytes_ratio() * excess),
    }


def summarize_case(name: str, rounds: Sequence[Report], peer_results: Sequence[PeerResult]) -> Report:
    speed = max(case["tokens_per_second"] for case in rounds)
    roofline = max(case["roofline_tokens_per_second"] for case in rounds)
    summary = {
        "name": name,
        "tokens_per_second": speed,
        "roofline_tokens_per_second": roofline,
        "share_of_roofline": speed / roofline,
        "rounds": [case["tokens_per_second"] for case in rounds],
    }
    if peer_results:
        summary["peer"] = compare_with_peer(name, speed, peer_results)
    return summary


def summarize(
    by_context: Mapping[int, Sequence[Result]],
    paired: Sequence[Result],
    peer_name: str,
    peer_results: Sequence[PeerResult],
) -> Report:
    """Each run has a prefill case and then a decode case. The `paired` ones compare kinds of step."""
    runs = [run for results in by_context.values() for run in results]
    return {
        **{key: runs[0][key] for key in ("processor", "isa", "threads")},
        "roofline": {key: max(run["roofline"][key] for run in runs) for key in runs[0]["roofline"]},
        "peer": f"{peer_name} {peer_results[0].version}" if peer_results else None,
        "cases": [
            summarize_case(name, [run["cases"][index] for run in results], peer_results)
            for context, results in by_context.items()
            for index, name in enumerate(m.case_names(context))
        ],
        "replay_gain": median(run["cases"][1]["replay_gain"] for run in paired),
        "draft_step": summarize_drafts(paired),
    }


def render(report: Report) -> str:
    step, cases = report["draft_step"], report["cases"]
    sections = [
        f"Latent attention: one layer of openPangu-Ultra-MoE-718B's size, with {m.EXPERTS} experts\n"
        + describe_machine(report),
        table([speed_row(case) for case in cases]),
        f"Replay gains {report['replay_gain']:+.1%} over eager dispatch in decode.\n"
        f"A one-draft step takes {step['time_ratio']:.2f} times as long as a plain one, and its bytes "
        f"predict {step['bytes_ratio']:.2f} ({step['time_over_bytes'] - 1:+.1%}).\n"
        f"Derived for the whole model: {step['full_bytes_ratio']:.2f} times the bytes, and "
        f"{step['derived_full_speed_up']:.2f} times the speed at {m.ACCEPTANCE:.0%} acceptance.",
    ]
    if report["peer"]:
        sections.append(f"The peer is {report['peer']}. {peer_flags(cases)}")
        if not all(case["peer"]["comparable"] for case in cases):
            sections.append("It could not be made to score every token (is it linked statically?).")
    return "\n\n".join(sections)
