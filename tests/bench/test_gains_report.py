import pytest

from bench import draft_report, serving_report
from bench import workload as w
from bench.engine import DEFAULT, PAIRED, UNTILED
from bench.gains_report import render, summarize
from bench.server import Reply

GB = 10**9


def engine_result(speed, roofline=400.0, bandwidth=20 * GB, peak_bytes=3 * GB, **more):
    figures = {
        "weight_bytes_per_second": speed * 10**8,
        "experts_per_layer_step": 82.0,
        "busiest_expert_share": 0.03,
        "expert_count": 128,
    }
    return {
        "processor": "Some processor",
        "isa": "avx2",
        "threads": 2,
        "cache_type": "f16",
        "weight_bytes": 2 * GB,
        "kv_cache_bytes": 1 * GB,
        "peak_bytes": peak_bytes,
        "file_bytes": 2 * GB,
        "roofline": {
            "read_bytes_per_second": bandwidth,
            "int8_macs_per_second": 1,
            "float_macs_per_second": 1,
        },
        "cases": [
            {
                "name": name,
                "tokens_per_second": speed,
                "roofline_tokens_per_second": roofline,
                **figures,
                **more,
            }
            for name in w.CASES
        ],
    }


ROUNDS = {
    DEFAULT.name: [engine_result(300.0), engine_result(200.0, roofline=600.0, bandwidth=30 * GB)],
    PAIRED.name: [engine_result(1.0, fusion_gain=gain) for gain in (0.9, 0.25, 0.0)],
    UNTILED.name: [engine_result(150.0), engine_result(100.0)],
    "W4A8": [engine_result(270.0)],
    "MXFP8": [engine_result(150.0)],
}


def test_each_figure_is_the_best_of_its_rounds():
    report = summarize(ROUNDS, engine_result(1.0))
    case = report["cases"][0]
    assert (case["tokens_per_second"], case["share_of_roofline"]) == (300.0, 0.5)
    assert (case["fusion_gain"], case["nz_gain"]) == (0.25, 1.0)
    assert report["roofline"]["read_bytes_per_second"] == 30 * GB
    assert [entry["share_of_w8a8"] for entry in report["formats"]] == [1.0, 0.9, 0.5]


@pytest.mark.parametrize(("peak_bytes", "verdict"), [(3_400_000_000, "within"), (3_400_000_001, "OVER")])
def test_the_memory_limit(peak_bytes, verdict):
    report = summarize(ROUNDS, engine_result(1.0, peak_bytes=peak_bytes))
    assert f"{verdict} the limit of 3400 MB" in render(report)


def test_what_drafts_gain_is_derived_for_the_whole_model():
    paired = [engine_result(1, replay_gain=0.02) | {"draft_step": {"time_ratio": 2.2, "bytes_ratio": 2.0}}]
    report = draft_report.summarize(paired)
    # By hand, in GB: a plain step reads 41.5, a second token's experts are 21.2, and a draft pass is 3.2.
    assert report["derived_full_speed_up"] == pytest.approx(1.85 / 1.1 * 41.5 / 65.9, rel=0.005)
    assert "bytes predict 2.00 (+10.0%)" in draft_report.render(report)


def test_serving_is_a_share_of_the_whole_model_step():
    def one_round(cold, hollow, bandwidth):
        replies = Reply(cold, 2000, 0, 1), Reply(0.1, 2000, 1984, 1), Reply(hollow, 520, 0, 100)
        return serving_report.ServingRound(*replies, bandwidth)

    report = serving_report.summarize([one_round(4, 0.1, 20 * GB), one_round(5, 0.3, 30 * GB)])
    assert (report["cold"]["seconds"], report["warm"]["cached_tokens"]) == (4, 1984)
    # By hand: 48 layers of 57.1 MB, and a head of 311 MB.
    assert report["overhead_share"] == pytest.approx(0.001 / (3.054 / 30), rel=0.001)
    assert "1.00 ms a token: 1.0%" in serving_report.render(report)
