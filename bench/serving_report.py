"""Reports what serving over HTTP adds to the model's own work, and what the prefix cache saves."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from bench import workload as w
from bench.report import Report, table
from bench.server import Reply


@dataclass(frozen=True)
class ServingRound:
    cold: Reply
    warm: Reply
    hollow: Reply  # from a model that is next to nothing but its vocabulary
    weight_bytes_per_second: float  # in decode at batch 1


def full_step_bytes() -> int:
    """Returns what a W8A8 decode step of Qwen3-30B-A3B reads, with an 8-bit lm_head and a short context."""
    attention = 2 * w.HIDDEN * w.HEAD_WIDTH * (w.HEADS + w.KV_HEADS)
    router = 2 * w.EXPERTS * w.HIDDEN
    experts = w.EXPERTS_PER_TOKEN * 3 * w.HIDDEN * w.EXPERT_WIDTH
    return w.FULL_LAYERS * (attention + router + experts) + w.FULL_VOCABULARY * w.HIDDEN


def summarize(rounds: Sequence[ServingRound]) -> Report:
    def fastest(replies: Sequence[Reply]) -> Report:
        return asdict(min(replies, key=lambda reply: reply.seconds))

    overhead = min(each.hollow.seconds / each.hollow.tokens for each in rounds)
    step = full_step_bytes() / max(each.weight_bytes_per_second for each in rounds)
    return {
        "cold": fastest([each.cold for each in rounds]),
        "warm": fastest([each.warm for each in rounds]),
        "overhead_seconds_per_token": overhead,
        "derived_full_step_seconds": step,
        "overhead_share": overhead / step,
        "rounds": [asdict(each) for each in rounds],
    }


def render(report: Report) -> str:
    rows = [
        {
            "prefix cache": name,
            "prompt tokens": str(report[name]["prompt_tokens"]),
            "cached": str(report[name]["cached_tokens"]),
            "first token": f"{report[name]['seconds'] * 1e3:.0f} ms",
        }
        for name in ("cold", "warm")
    ]
    return (
        f"Through HTTP, on {w.LAYERS} layers of Qwen3-30B-A3B's shape\n\n{table(rows)}\n\n"
        f"HTTP, tokenizing and top-p sampling of {w.FULL_VOCABULARY:,} logits take at most "
        f"{report['overhead_seconds_per_token'] * 1e3:.2f} ms a token: {report['overhead_share']:.1%} of a\n"
        f"decode step of all {w.FULL_LAYERS} layers ({report['derived_full_step_seconds'] * 1e3:.0f} ms, "
        "derived from its bytes)"
    )
