"""Reports what replay and drafts gain on one MLA layer, and what drafts would gain in the whole model."""

from collections.abc import Sequence
from statistics import median

from bench import mla_workload as m
from bench.engine import Result
from bench.report import Report


def full_bytes_ratio() -> float:
    """Returns what a one-draft step of the whole model reads in W8A8, over what a plain step reads."""
    attention = sum(rows * columns for rows, columns in m.PROJECTIONS.values())
    attention += 2 * m.KV_B_SHAPE[0] * m.KV_B_SHAPE[1]
    attention += 2 * (m.LATENT + m.ROTARY_WIDTH) * m.DRAFT_CONTEXT
    expert = 3 * m.HIDDEN * m.EXPERT_WIDTH
    expert_layer = attention + 2 * m.FULL_EXPERTS * m.HIDDEN + (m.EXPERTS_PER_TOKEN + 1) * expert
    dense_layer = attention + 3 * m.HIDDEN * m.DENSE_WIDTH
    head = 2 * m.FULL_VOCABULARY * m.HIDDEN
    plain = m.FULL_DENSE_LAYERS * dense_layer + m.FULL_EXPERT_LAYERS * expert_layer + head

    new_experts = m.EXPERTS_PER_TOKEN * (1 - m.EXPERTS_PER_TOKEN / m.FULL_EXPERTS)
    draft_pass = 2 * 2 * m.HIDDEN * m.HIDDEN + expert_layer + head
    return (plain + m.FULL_EXPERT_LAYERS * new_experts * expert + draft_pass) / plain


def summarize(paired: Sequence[Result]) -> Report:
    ratios = {key: median(run["draft_step"][key] for run in paired) for key in ("time_ratio", "bytes_ratio")}
    excess = ratios["time_ratio"] / ratios["bytes_ratio"]
    return {
        **ratios,
        "replay_gain": median(run["cases"][0]["replay_gain"] for run in paired),
        "time_over_bytes": excess,
        "full_bytes_ratio": full_bytes_ratio(),
        "derived_full_speed_up": (1 + m.ACCEPTANCE) / (full_bytes_ratio() * excess),
    }


def render(report: Report) -> str:
    return (
        f"Replay gains {report['replay_gain']:+.1%} over eager dispatch in decode.\n"
        f"A one-draft step takes {report['time_ratio']:.2f} times as long as a plain one, and its bytes "
        f"predict {report['bytes_ratio']:.2f} ({report['time_over_bytes'] - 1:+.1%}).\n"
        f"Derived for the whole model: {report['full_bytes_ratio']:.2f} times the bytes, and "
        f"{report['derived_full_speed_up']:.2f} times the speed at {m.ACCEPTANCE:.0%} acceptance."
    )
