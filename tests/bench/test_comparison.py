from xml.etree import ElementTree

import pytest

from bench import chart
from bench.cases import GROUPS, THROUGH_HTTP
from bench.comparison_report import render, render_http, rows_of
from bench.server import fastest_run

NAMES = [case.name for case in GROUPS["w4a8"].cases]


def engine_run(speeds, roofline=400, names=NAMES):
    cases = [
        {"name": name, "tokens_per_second": speed, "roofline_tokens_per_second": roofline}
        for name, speed in zip(names, speeds, strict=True)
    ]
    peaks = dict.fromkeys(("read_bytes_per_second", "int8_macs_per_second", "float_macs_per_second"), 1e9)
    return {"processor": "Some processor", "isa": "avx2", "threads": 2, "roofline": peaks, "cases": cases}


def peer_run(variant, speeds):
    return {
        "peer": "a <peer>",
        "variant": variant,
        "flags": "-fa",
        "speeds": dict(zip(NAMES, speeds, strict=True)),
    }


SAVED = {
    "w4a8": {
        "engine": [engine_run([300, 100, 339], roofline=350), engine_run([200, 340, 100])],
        "peer": [peer_run("A", [200, 100, 100]), peer_run("B", [100, 272, 300])],
    }
}


def test_each_side_gets_its_best_round_and_the_peer_its_best_variant():
    assert [(row.peer_variant, row.ratio, row.verdict) for row in rows_of(SAVED)] == [
        ("A", 1.5, "met"),
        ("B", 1.25, "met by the roofline"),
        ("B", 1.13, "missed"),
    ]
    assert "| Qwen3-MoE W4A8 | prefill 512 | 300 | 200 (A) | 1.50 | 1.25 | 75% | 1.5: met |" in render(SAVED)


def test_a_lucky_round_moves_neither_median():
    engine = [engine_run([speed] * 3) for speed in (120, 900, 110)]
    steady = [peer_run("steady", [100] * 3)] * 3
    lucky = [peer_run("lucky", [speed] * 3) for speed in (50, 50, 300)]
    row = rows_of({"w4a8": {"engine": engine, "peer": steady + lucky}})[0]
    assert (row.ratio, row.median_ratio) == (3, 1.2)

    names = [case.name for case in THROUGH_HTTP.cases]
    saved = {
        "engine": [engine_run([speed] * 3, names=names) for speed in (100, 200, 100)],
        "http": [dict.fromkeys(names, 98)] * 3,
    }
    assert "| -51.0% | -2.0% |" in render_http(saved)


def test_decode_is_held_to_the_best_bandwidth_of_any_group():
    faster = engine_run([1, 1], names=[case.name for case in GROUPS["mla"].cases])
    faster["roofline"]["read_bytes_per_second"] *= 2
    rows = rows_of(SAVED | {"mla": {"engine": [faster], "peer": []}})
    assert [row.roofline for row in rows] == [400, 400, 800, 400, 400]


def test_without_a_peer_nothing_is_missed():
    saved = {"w4a8": SAVED["w4a8"] | {"peer": []}}
    assert [row.verdict for row in rows_of(saved)] == ["no peer", "met by the roofline", "no peer"]
    assert "No peer was run" in render(saved)


def test_bars_are_shares_of_the_roofline():
    bars = ElementTree.fromstring(chart.draw(rows_of(SAVED), "a <peer>")).findall("{*}rect")[2:]
    shares = [float(bar.get("width")) / chart.TRACK for bar in bars]
    assert shares == pytest.approx([0.75, 0.5, 0.85, 0.68, 0.8475, 0.75])


def test_http_must_be_within_three_percent():
    names = [case.name for case in THROUGH_HTTP.cases]
    saved = {
        "engine": [engine_run([100] * 3, names=names)],
        "http": [dict(zip(names, [101, 98, 96], strict=True))],
    }
    assert [line.split()[-2] for line in render_http(saved).splitlines()[2:]] == ["met", "met", "missed"]


def test_a_stream_is_timed_only_while_the_whole_batch_decodes():
    head_start = [(step / 1000, 0) for step in range(70)]
    together = [(1 + step / 10, sequence) for step in range(100) for sequence in (0, 1)]
    assert fastest_run(head_start + together, 2) == pytest.approx(20)
