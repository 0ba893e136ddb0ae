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


def report(model, *flags):
    result = run("bench", model, *SMALL, *flags, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def bytes_per_token(case):
    return case["weight_bytes_per_second"] / case["tokens_per_second"]


def test_the_report_counts_experts_and_weight_bytes():
    flags = ["--max-num-batched-tokens", 64, "--fusion-gain", "--replay-gain"]
    prefill, alone, batched = report(MODEL, *flags)["cases"]
    assert [case["name"] for case in (prefill, alone, batched)] == [
        "prefill 64",
        "decode, batch 1",
        "decode, batch 5",
    ]
    assert alone["experts_per_layer_step"] == pytest.approx(4)
    assert 4 < batched["experts_per_layer_step"] <= prefill["experts_per_layer_step"] <= 16.001
    assert all({"fusion_gain", "replay_gain"} <= set(case) for case in (prefill, alone, batched))

    def int8(rows, columns):
        return rows * (columns + 4)

    attention = int8(256, 128) + 2 * int8(64, 128) + int8(128, 256)
    layer = attention + 16 * 128 * 2 + 4 * (2 * int8(64, 128) + int8(128, 64))
    assert bytes_per_token(alone) == pytest.approx(3 * layer + 1024 * 128 * 2)


def test_the_config_can_be_overridden():
    alone = report(MODEL, "--hf-overrides", '{"num_experts_per_tok": 2}')["cases"][1]
    assert alone["experts_per_layer_step"] == pytest.approx(2)


def test_a_scored_prompt_takes_more_experts_of_the_last_layer():
    plain, scored = (report(MODEL, *flags)["cases"][0] for flags in ([], ["--score-prompts"]))
    assert bytes_per_token(scored) > bytes_per_token(plain)


def test_latent_attention_and_draft_steps_are_counted_by_their_bytes():
    model = CHECKPOINTS / "pangu-bf16"
    attention = 64 * 128 + 512 * 64 + 80 * 128 + 512 * 64 + 128 * 256
    expert, router, head = 3 * 32 * 128, 32 * 128, 1024 * 128
    sparse = attention + router + 5 * expert
    plain = 2 * (attention + 3 * 256 * 128 + 2 * sparse + head)
    draft_pass = 2 * (128 * 256 + sparse + head)

    for drafts in (1, 3):
        config = json.dumps({"method": "mtp", "num_speculative_tokens": drafts})
        result = report(model, "--speculative-config", config)
        assert bytes_per_token(result["cases"][1]) == pytest.approx(plain)
        step = result["draft_step"]
        assert step["drafts"] == drafts
        assert step["time_ratio"] > 0
        # In each of two layers, a draft brings up to four experts of its own.
        brought = (step["bytes_ratio"] - 1) * plain - drafts * draft_pass
        assert 0 < brought <= drafts * 2 * 4 * 2 * expert


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--fusion-gain", "--no-fuse-experts"], "--fusion-gain"),
        (["--replay-gain", "--enforce-eager"], "--replay-gain"),
        (["--speculative-config", '{"method": "ngram", "num_speculative_tokens": 2}'], "only MTP"),
        (["--max-model-len", 99], "--max-model-len"),
        (["--kv-cache-memory-bytes", "80K"], "--decode-batches 5"),
    ],
)
def test_refusals(flags, words):
    result = run("bench", MODEL, *SMALL, *flags)
    assert result.returncode != 0
    assert words in result.stderr.splitlines()[-1]
