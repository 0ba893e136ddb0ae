"""Measures how sparse attention keeps up in a long context, on layers of true sizes."""

from functools import partial

from bench import sparse_models
from bench.cases import Case, Group, Trial, prefill
from bench.comparison_report import ROOFLINE
from bench.process import note
from bench.report import Report, describe_machine, figure, markdown, medians, speeds_of
from bench.setup import Setup, written_once

LAYERS = 4
SHORT, LONG = 4096, 32768
DECODE_TARGET = 0.7  # of the roofline
PREFILL_TARGET = 2  # A token of the long prompt may cost this many times one of the short.
MODELS = {
    ("GLM-5.2", "W8A8"): sparse_models.write_glm5,
    ("DeepSeek-V4-Flash", "FP8-MXFP4"): sparse_models.write_v4,
}


def measure(setup: Setup) -> Report:
    long = min(LONG, setup.max_context or LONG)
    trials = (prefill(SHORT), Trial(long, times_prefill=True, steps=1)) * setup.rounds
    results = {}
    for (shape, weight_format), write in MODELS.items():
        group = Group(shape, weight_format, setup.layers or LAYERS, trials)
        model = written_once(setup.folder / group.model_name, partial(write, group.layers))
        note(f"{group.title}: moesaic")
        results[group.title] = setup.engine.time_group(model, group)
        setup.discard(model)
    return {"context": long, "rounds": setup.rounds, "results": results}


def render(report: Report) -> str:
    short, long, decode = (
        case.name for case in (Case(SHORT), Case(report["context"]), Case(report["context"], 1))
    )
    rows = []
    for title, result in report["results"].items():
        speeds = speeds_of(result)
        shares = medians(
            {case["name"]: case["tokens_per_second"] / case[f"recent_{ROOFLINE}"]} for case in result["cases"]
        )
        cost = speeds[short] / speeds[long]
        met = shares[decode] >= DECODE_TARGET and cost <= PREFILL_TARGET
        rows.append(
            {"Model": title}
            | {
                name.capitalize(): f"{figure(speeds[name])} ({shares[name]:.0%})"
                for name in (short, long, decode)
            }
            | {"Decode, of the highest peaks": f"{speeds[decode] / speeds_of(result, ROOFLINE)[decode]:.0%}"}
            | {"Cost of a token, long to short": f"{cost:.2f}", "Targets": "met" if met else "missed"}
        )
    machine = describe_machine(next(iter(report["results"].values())))
    return (
        f"{machine}\n\nTokens per second, with the share of the roofline at the peaks measured just before: "
        f"medians of {report['rounds']}.\n\n" + markdown(rows)
    )
