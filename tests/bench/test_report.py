import pytest

from bench import workload as w
from bench.engine import DEFAULT, PAIRED, UNTILED
from bench.peer import PeerResult
from bench.report import render, summarize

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


def peer_result(variant, speeds, random_tokens=True):
    by_case = dict(zip(w.CASES, speeds, strict=True))
    return PeerResult(variant, "abc1234", by_case, dict.fromkeys(w.CASES, "-fa 1"), random_tokens)


ROUNDS = {
    DEFAULT.name: [engine_result(300.0), engine_result(200.0, roofline=600.0, bandwidth=30 * GB)],
    PAIRED.name: [engine_result(1.0, fusion_gain=gain) for gain in (0.9, 0.25, 0.0)],
    UNTILED.name: [engine_result(150.0), engine_result(100.0)],
    "W4A8": [engine_result(270.0)],
    "MXFP8": [engine_result(150.0)],
}


def test_each_figure_is_the_best_of_its_rounds():
    report = summarize(ROUNDS, engine_result(1.0), "", [])
    case = report["cases"][0]
    assert (case["tokens_per_second"], case["share_of_roofline"]) == (300.0, 0.5)
    assert (case["fusion_gain"], case["nz_gain"]) == (0.25, 1.0)
    assert report["roofline"]["read_bytes_per_second"] == 30 * GB
    assert [entry["share_of_w8a8"] for entry in report["formats"]] == [1.0, 0.9, 0.5]
    assert "No peer was run" in render(report)


def test_the_peer_gets_its_best_variant_in_each_case():
    results = [
        peer_result("A", [200, 100, 50]),
        peer_result("B", [100, 150, 50]),
        peer_result("A", [1, 1, 600]),
    ]
    report = summarize(ROUNDS, engine_result(1.0), "peer", results)
    comparisons = [(case["peer"]["variant"], case["peer"]["ratio"]) for case in report["cases"]]
    assert comparisons == [("A", 1.5), ("B", 2.0), ("A", 0.5)]
    assert "not comparable" not in render(report)


def test_a_batch_of_equal_tokens_is_not_compared():
    report = summarize(ROUNDS, engine_result(1.0), "peer", [peer_result("A", [300] * 3, random_tokens=False)])
    assert [case["peer"]["ratio"] for case in report["cases"]] == [1.0, 1.0, None]
    assert "not comparable" in render(report)


@pytest.mark.parametrize(("peak_bytes", "verdict"), [(3_400_000_000, "within"), (3_400_000_001, "OVER")])
def test_the_memory_limit(peak_bytes, verdict):
    report = summarize(ROUNDS, engine_result(1.0, peak_bytes=peak_bytes), "", [])
    assert f"{verdict} the limit of 3400 MB" in render(report)
