import json
import os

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


@pytest.mark.parametrize("experts", [[], ["--enable-expert-parallel"]], ids=["sliced", "whole"])
def test_ranks_do_the_work_of_one(experts):
    one = report(MODEL, "--repeats", 1)["cases"]  # With more repeats, the fastest one's tokens count.
    two = report(MODEL, "--repeats", 1, "-tp", 2, "--literal-ranks", "--ranks-gain", *experts)["cases"]
    for whole, shared in zip(one, two, strict=True):
        assert shared["ranks_gain"] > -1
        assert shared["experts_per_layer_step"] == whole["experts_per_layer_step"]
        assert bytes_per_token(shared) == pytest.approx(bytes_per_token(whole))


def test_a_case_may_exceed_the_positions_of_the_checkpoint():
    overrides = ["--hf-overrides", '{"max_position_embeddings": 32}']
    assert report(MODEL, *overrides)["cases"][0]["name"] == "prefill 64"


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
    expert, router, lm_head = 3 * 32 * 128, 32 * 128, 1024 * 128
    sparse = attention + router + 5 * expert
    plain = 2 * (attention + 3 * 256 * 128 + 2 * sparse + lm_head)
    draft_pass = 2 * (128 * 256 + sparse + lm_head)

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


def cache_bytes_per_token(model, context):
    """This is for one step at batch 1, whose token is the next after the context."""
    flags = ("--decode-batches", f"1@{context}", "--decode-steps", 1, "--repeats", 1)
    case = report(CHECKPOINTS / model, *flags)["cases"][1]
    return case["cache_bytes_per_second"] / case["tokens_per_second"]


def test_recurrent_state_is_counted_read_and_written():
    delta, conv = 4 * 32 * 64, 3 * (2 * 2 * 32 + 4 * 64)
    keys_and_values = 2 * 2 * 128 * 2
    expected = 3 * 2 * (delta + conv) * 4 + 51 * keys_and_values
    assert cache_bytes_per_token("qwen3_5_moe", 50) == pytest.approx(expected)


def test_a_windowed_layer_is_counted_only_within_its_window():
    config = json.loads((CHECKPOINTS / "gpt_oss" / "config.json").read_bytes())
    seen = [config["sliding_window"] if "sliding" in kind else 201 for kind in config["layer_types"]]
    keys_and_values = 2 * config["num_key_value_heads"] * config["head_dim"] * 2
    assert cache_bytes_per_token("gpt_oss", 200) == pytest.approx(sum(seen) * keys_and_values)


def test_a_sparse_layer_is_counted_by_its_index_keys_and_the_keys_that_it_selects():
    latent, index_key = (64 + 32) * 2, 64 * 2
    assert cache_bytes_per_token("glm_moe_dsa", 200) == pytest.approx(4 * 32 * latent + 2 * 201 * index_key)


def test_a_compressed_layer_is_counted_by_its_window_and_its_compressed_keys():
    key, index_key = (64 + 16) * 2, 64 * 2  # A key has room for a rotary part.
    expected = (4 * 16 + 2 * 8 + 301 // 128) * key + 2 * (301 // 4) * index_key
    assert cache_bytes_per_token("deepseek_v4", 300) == pytest.approx(expected)


def test_the_profile_has_the_recurrent_ops():
    result = run("bench", CHECKPOINTS / "qwen3_next", *SMALL[:-1], "--profile", "--json")
    assert result.returncode == 0, result.stderr
    for case in json.loads(result.stdout)["cases"]:
        for name in ("causal conv", "delta rule"):
            part = case["profile"]["parts"][name]
            assert part["share"] > 0
            assert part["share_of_roofline"] > 0


def test_only_the_named_cases_run():
    def names(*flags):
        result = run("bench", MODEL, "--decode-steps", 2, "--no-roofline", "--json", *flags)
        assert result.returncode == 0, result.stderr
        return [case["name"] for case in json.loads(result.stdout)["cases"]]

    assert names("--prefill", "7,9") == ["prefill 7", "prefill 9"]
    assert names("--decode-batches", "2,1@30") == ["decode, batch 2", "decode, batch 1 at 30"]


def test_a_decode_that_goes_on_from_a_timed_prompt_counts_only_its_own_steps():
    _, continued, fresh = report(MODEL, "--decode-batches", "1@64,1@65")["cases"]
    assert bytes_per_token(continued) == pytest.approx(bytes_per_token(fresh))
    assert continued["experts_per_layer_step"] == pytest.approx(4)


@pytest.mark.parametrize("flags", [[], ["--enable-expert-parallel"]])
def test_ranks_are_held_to_the_costs_of_the_whole_model(flags):
    sharded = report(MODEL, "-tp", 2, "--literal-ranks", "--profile", *flags)["cases"][1]
    assert bytes_per_token(sharded) == pytest.approx(bytes_per_token(report(MODEL)["cases"][1]))


def test_the_profile_accounts_for_all_the_time():
    for case in report(MODEL, "--profile", "--threads", 2)["cases"]:
        shares = {name: part["share"] for name, part in case["profile"]["parts"].items()}
        assert {"attention", "expert gate and up", "expert matmul", "routing", "sampling"} <= set(shares)
        assert all(share > 0 for share in shares.values())
        assert sum(shares.values()) == pytest.approx(1)
        assert 7 <= case["profile"]["barriers_per_layer"] <= 14


def test_the_profile_gives_widths_the_serial_share_and_a_labelled_projection():
    _, alone, batched = report(MODEL, "--profile", "--threads", 2)["cases"]
    stages = {stage["name"]: stage for stage in alone["profile"]["stages"]}
    assert stages["route"]["max_width"] == stages["group_by_expert"]["max_width"] == 1
    assert stages["gate_proj, up_proj"]["streams_weights"]
    assert stages["gate_proj, up_proj"]["min_width"] >= alone["experts_per_layer_step"]
    serial = sum(stage["share"] for stage in stages.values() if stage["max_width"] == 1)
    assert alone["profile"]["serial_share"] == pytest.approx(serial)
    assert alone["profile"]["barriers_per_step"] < batched["profile"]["barriers_per_step"]
    assert alone["profile"]["projection"]["cores"] == 64
    assert "Projection, not measured: 64 " in run("bench", MODEL, *SMALL, "--profile").stdout
    assert "projection" not in report(MODEL, "-tp", 2, "--literal-ranks", "--profile")["cases"][1]["profile"]


def test_the_report_says_how_weights_are_streamed():
    threads = len(os.sched_getaffinity(0))
    figures = report(MODEL, "--threads", threads)
    assert figures["pinned"] == (threads > 1)
    assert not report(MODEL, "--threads", threads + 1)["pinned"]
    assert not figures["weight_streaming"]["measured"]  # The model is tiny.
    assert 0 <= figures["huge_page_share"] <= 1


def test_without_a_model_a_random_one_is_timed_and_removed(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    sizes = {"num_hidden_layers": 2, "hidden_size": 256, "num_experts": 16, "vocab_size": 512}
    result = run("bench", *SMALL, "--hf-overrides", json.dumps(sizes), "--json")
    assert result.returncode == 0, result.stderr
    prefill, alone, _ = json.loads(result.stdout)["cases"]
    assert (prefill["experts_per_layer_step"], alone["experts_per_layer_step"]) == pytest.approx((16, 8))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--fusion-gain", "--no-fuse-experts"], "--fusion-gain"),
        (["--replay-gain", "--enforce-eager"], "--replay-gain"),
        (["--speculative-config", '{"method": "ngram", "num_speculative_tokens": 2}'], "only MTP"),
        (["--profile", "--enforce-eager"], "--profile"),
        (["--decode-batches", "1@"], "--decode-batches"),
        (["--max-model-len", 99], "--max-model-len"),
        (["--kv-cache-memory-bytes", "80K"], "--decode-batches 5"),
    ],
)
def test_refusals(flags, words):
    result = run("bench", MODEL, *SMALL, *flags)
    assert result.returncode != 0
    assert words in result.stderr.splitlines()[-1]
