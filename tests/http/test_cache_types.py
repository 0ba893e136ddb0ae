"""--kv-cache-dtype: a smaller cache changes the numbers a little, and keeps every promise of same bits."""

import json

import numpy as np
import pytest
from draft_layers import with_draft_layer
from moesaic_server import CHECKPOINTS, Server, expected, run

QWEN = CHECKPOINTS / "qwen3-moe-bf16"
PANGU = CHECKPOINTS / "pangu-bf16"
# These count a token's vectors in all layers, and their padded values. A draft layer adds a third to Pangu's.
VECTORS = {QWEN: 12, PANGU: 6}
VALUES = {QWEN: 384, PANGU: 240}
CONTEXT = 176
TEXTS = [text["ids"] for text in expected(QWEN.name)["texts"]]
# The longest request crosses from one key tile into the next as it is decoded.
REQUESTS = [
    {"prompt": (text * 2)[:length], "max_tokens": 20, "ignore_eos": True, "logprobs": 2, "echo": length < 20}
    | ({"temperature": 0} if length % 2 else {"seed": length})
    for text, length in zip(TEXTS, [1, 16, 17, 50, 120, 141], strict=False)
]
# This request fills the smallest cache by itself, so any two copies that overlap cause a preemption.
LONG_REPLY = REQUESTS[1] | {"max_tokens": 150}
EACH_CACHE = pytest.mark.parametrize("model", [QWEN, PANGU], ids=lambda model: model.name)


def token_bytes(model):
    return VALUES[model] + 4 * VECTORS[model]


def prompt_logprobs(model, *flags):
    with Server(model, *flags) as server:
        (choice,) = server.complete(prompt=TEXTS[0], max_tokens=1, echo=True, logprobs=0)["choices"]
    return np.array(choice["logprobs"]["token_logprobs"][1:-1])


def inspect(model, *flags):
    result = run("inspect", model, "--json", *flags)
    assert result.returncode == 0, result.stderr
    return result.stdout


@EACH_CACHE
@pytest.mark.parametrize("dtype", ["int8", "fp8"])
def test_the_same_bits_in_a_batch_in_chunks_from_the_prefix_cache_and_with_drafts(model, dtype):
    flags = ["--kv-cache-dtype", dtype, "--max-model-len", CONTEXT]
    with Server(model, *flags, "--threads", 1, "--no-enable-prefix-caching") as server:
        assert f" tokens of {dtype} in " in server.log()
        alone = [server.complete(**request)["choices"] for request in REQUESTS]
        long_reply = server.complete(**LONG_REPLY)["choices"]

    drafts = json.dumps({"method": "mtp" if model == PANGU else "ngram", "num_speculative_tokens": 2})
    with Server(model, *flags, "--threads", 3, "--speculative-config", drafts) as server:
        assert server.together(REQUESTS) == alone
        assert server.together(REQUESTS) == alone
        assert server.metrics()["prefix_cache_hits_total"] > 0
        assert server.metrics()["spec_decode_num_draft_tokens_total"] > 0

    small = ["--kv-cache-memory-bytes", CONTEXT * token_bytes(model), "--max-num-batched-tokens", 7]
    with Server(model, *flags, *small, "--threads", 1) as server:
        assert server.call("/load")["total_pages"] == CONTEXT // 16
        choices = server.complete(**LONG_REPLY | {"prompt": [LONG_REPLY["prompt"]] * 12})["choices"]
        assert [[choice | {"index": 0}] for choice in choices] == [long_reply] * 12
        assert server.call("/load")["preemptions"] > 0
        assert server.together(REQUESTS) == alone


@EACH_CACHE
def test_logprobs_move_a_little_and_least_with_int8(model):
    plain = prompt_logprobs(model)
    int8, fp8 = (
        np.abs(prompt_logprobs(model, "--kv-cache-dtype", dtype) - plain).mean() for dtype in ("int8", "fp8")
    )
    assert 0 < int8 < fp8 < 0.1


@pytest.mark.parametrize(
    ("spelling", "name", "size"),
    [("auto", "bf16", 2 * VALUES[QWEN]), ("float16", "f16", 2 * VALUES[QWEN])]
    + [(spelling, "int8", token_bytes(QWEN)) for spelling in ("int8", "int8_per_token_head")]
    + [
        (spelling, "fp8", token_bytes(QWEN))
        for spelling in ("fp8", "fp8_e4m3", "fp8_per_token_head", "fp8_ds_mla", "mxfp8")
    ],
)
def test_inspect_gives_the_type_and_its_size(spelling, name, size):
    report = json.loads(inspect(QWEN, "--kv-cache-dtype", spelling))
    assert report["memory"]["kv_cache_bytes_per_token"] == size
    assert report["engine"]["cache_type"] == name


def test_the_draft_layer_has_the_same_type():
    drafts = ["--speculative-config", '{"method": "mtp"}']
    report = json.loads(inspect(PANGU, "--kv-cache-dtype", "int8", *drafts))
    assert report["memory"]["kv_cache_bytes_per_token"] == token_bytes(PANGU) * 4 // 3


def bytes_saved(model, *flags):
    """Returns by how much the flags shrink a token in the full caches, and in the windows."""
    before, after = (json.loads(inspect(model, *given))["memory"] for given in ((), flags))
    return tuple(
        before[key] - after[key] for key in ("kv_cache_bytes_per_token", "window_cache_bytes_per_token")
    )


def saving(*widths):
    """In 8 bits, each vector saves a byte for each channel, but has a scale."""
    return sum(width - 4 for width in widths)


INT8 = "--kv-cache-dtype int8"
SKIP = f"{INT8} --kv-cache-dtype-skip-layers"
GPT_OSS_LAYER, QWEN3_5_LAYER = saving(*[64] * 4), saving(*[128] * 4)
LATENTS, INDEX_KEYS = 3 * saving(64, 32), 3 * saving(64, 0)  # of DeepSeek-V3.2's three layers


@pytest.mark.parametrize(
    ("family", "flags", "saved"),
    [
        ("gpt_oss", f"{SKIP} 1", (GPT_OSS_LAYER, 2 * GPT_OSS_LAYER)),
        ("gpt_oss", f"{SKIP} sliding_window", (2 * GPT_OSS_LAYER, 0)),
        ("gpt_oss", f"{SKIP} 0 1 3 -tp 2 --literal-ranks", (0, GPT_OSS_LAYER)),
        ("qwen3_5", f"{SKIP} 3", (0, 0)),  # The three recurrent layers before it count too.
        ("qwen3_5", f"{SKIP} 0", (QWEN3_5_LAYER, 0)),
        ("deepseek_v32", INT8, (LATENTS, 0)),
        ("deepseek_v32", "-ac.indexer_kv_dtype fp8", (INDEX_KEYS, 0)),
        ("deepseek_v32", f"{SKIP} 0 1 2 -ac.indexer_kv_dtype int8", (INDEX_KEYS, 0)),
        ("deepseek_v32", "--additional-config.enable_sparse_sfa_c8 true", (LATENTS, 0)),
        ("deepseek_v32", "--additional-config.enable_sparse_li_c8 true", (INDEX_KEYS, 0)),
        ("deepseek_v32", "--additional-config.enable_sparse_c8 true", (LATENTS + INDEX_KEYS, 0)),
        ("deepseek_v32", "--additional-config.enable_sparse_li_c8 true -ac.indexer_kv_dtype bf16", (0, 0)),
        ("gpt_oss", "--additional-config.enable_sparse_c8 true", (0, 0)),
    ],
)
def test_each_setting_narrows_its_own_caches(family, flags, saved):
    assert bytes_saved(CHECKPOINTS / family, *flags.split()) == saved


def test_a_draft_layer_is_numbered_on_from_the_others(tmp_path):
    model = with_draft_layer(CHECKPOINTS / "qwen3_5", tmp_path)
    assert bytes_saved(model, *INT8.split()) == (2 * QWEN3_5_LAYER, 0)
    assert bytes_saved(model, *SKIP.split(), 4) == (QWEN3_5_LAYER, 0)


def test_a_layer_with_compressed_keys_is_no_sliding_window_layer():
    """Its window and its compressed keys have one type. The tiny DeepSeek-V4 has one layer without them."""
    model, flags = CHECKPOINTS / "deepseek_v4", SKIP.split()
    assert bytes_saved(model, *flags, "sliding_window") == bytes_saved(model, *flags, 0)
    assert np.array_equal(prompt_logprobs(model, *flags, "sliding_window"), prompt_logprobs(model, *flags, 0))


def test_a_skipped_layer_is_not_rounded_to_8_bits():
    plain, all_but_one, none = (
        prompt_logprobs(QWEN, *flags.split()) for flags in ("", f"{SKIP} 0 1", f"{SKIP} 0 1 2")
    )
    assert np.array_equal(none, plain)
    assert 0 < np.abs(all_but_one - plain).mean() < 0.1
    assert json.loads(inspect(QWEN, *SKIP.split(), 0))["engine"]["cache_type"] == "int8"


def test_another_type_is_refused_by_name():
    result = run("serve", QWEN, "--kv-cache-dtype=fp8_e5m2", "--port", 0)
    assert result.returncode == 2
    (line,) = result.stderr.splitlines()
    assert "--kv-cache-dtype" in line


def test_the_cache_leaves_free_the_memory_that_requests_may_take():
    def memory(request_bytes):
        flags = ["--max-num-seqs", 65536, "--max-num-batched-tokens", 65536, "--request-memory-bytes"]
        return json.loads(inspect(QWEN, *flags, request_bytes))["memory"]

    roomy = memory("16M")
    assert memory(roomy["machine_bytes"])["kv_cache_bytes"] < roomy["kv_cache_bytes"] / 2
