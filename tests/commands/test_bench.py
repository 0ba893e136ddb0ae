import json

import pytest
from moesaic_server import CHECKPOINTS, run

MODEL = CHECKPOINTS / "qwen3-moe-w8a8-dynamic"
SMALL = [
    "--prefill",
    64,
    "--decode-batches",
    "1,5",
    "--decode-context",
    20,
    "--decode-steps",
    3,
    "--no-roofline",
]


def test_the_report_counts_experts_and_weight_bytes():
    result = run("bench", MODEL, *SMALL, "--max-num-batched-tokens", 64, "--fusion-gain", "--json")
    assert result.returncode == 0, result.stderr
    prefill, alone, batched = json.loads(result.stdout)["cases"]
    assert [case["name"] for case in (prefill, alone, batched)] == [
        "prefill 64",
        "decode, batch 1",
        "decode, batch 5",
    ]
    assert alone["experts_per_layer_step"] == pytest.approx(4)
    assert 4 < batched["experts_per_layer_step"] <= prefill["experts_per_layer_step"] <= 16.001
    assert all("fusion_gain" in case for case in (prefill, alone, batched))

    def int8(rows, columns):
        return rows * (columns + 4)

    attention = int8(256, 128) + 2 * int8(64, 128) + int8(128, 256)
    layer = attention + 16 * 128 * 2 + 4 * (2 * int8(64, 128) + int8(128, 64))
    per_token = alone["weight_bytes_per_second"] / alone["tokens_per_second"]
    assert per_token == pytest.approx(3 * layer + 1024 * 128 * 2)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--fusion-gain", "--no-fuse-experts"], "--fusion-gain"),
        (["--max-model-len", 99], "--max-model-len"),
        (["--kv-cache-memory-bytes", "80K"], "--decode-batches 5"),
    ],
)
def test_refusals(flags, words):
    result = run("bench", MODEL, *SMALL, *flags)
    assert result.returncode != 0
    assert words in result.stderr.splitlines()[-1]
