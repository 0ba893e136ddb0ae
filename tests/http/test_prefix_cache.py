"""The prefix cache saves work, and changes nothing else."""

import pytest
from key_tiles import KEY_TILE, KV_BLOCK_SIZE, text_of_length, tiles
from moesaic_server import CHECKPOINTS, Server, expected

MODEL = CHECKPOINTS / "pangu-w8a8"
FLAGS = ["--threads", 1, "--enable-prompt-tokens-details"]
MTP = ["--speculative-config", '{"method": "mtp", "num_speculative_tokens": 2}']
TEXTS = [text["ids"] for text in expected(MODEL.name)["texts"]]


def ask(server, prompt, **fields):
    """Returns the choice, and the number of cached tokens."""
    body = {"max_tokens": 20, "seed": 1, "logprobs": 3, "ignore_eos": True, "return_token_ids": True}
    reply = server.complete(prompt=prompt, **body | fields)
    return reply["choices"][0], (reply["usage"]["prompt_tokens_details"] or {}).get("cached_tokens", 0)


@pytest.fixture(scope="module")
def cold():
    with Server(MODEL, *FLAGS, "--no-enable-prefix-caching") as server:
        yield lambda prompt, **fields: ask(server, prompt, **fields)[0]
        assert server.metrics()["prefix_cache_hits_total"] == 0


@pytest.fixture(params=[[], MTP], ids=["plain", "mtp"])
def warm(request):
    with Server(MODEL, *FLAGS, *request.param) as server:
        yield server


@pytest.mark.parametrize(
    ("cached", "tiles_read"),
    [(3 * KV_BLOCK_SIZE, 1), (2 * KEY_TILE, 3), (3 * KEY_TILE - KV_BLOCK_SIZE, 4)],
    ids=["one tile", "whole tiles", "within a tile"],
)
def test_a_second_request_and_the_next_turn_reuse_kv_blocks(cold, warm, cached, tiles_read):
    prompt = text_of_length(MODEL.name, cached + 1)
    first = cold(prompt)
    assert tiles(len(prompt + first["token_ids"])) == tiles_read
    assert ask(warm, prompt) == (first, 0)
    assert ask(warm, prompt) == (first, cached)
    longer = prompt + first["token_ids"] + TEXTS[1][1:9]
    assert ask(warm, longer) == (cold(longer), cached + KV_BLOCK_SIZE)
    assert warm.metrics()["prefix_cache_queries_total"] == 2 * len(prompt) + len(longer)
    assert warm.metrics()["prefix_cache_hits_total"] == 2 * cached + KV_BLOCK_SIZE
    assert warm.call("/load")["used_pages"] == 0


def test_salts_keep_requests_apart_and_prompt_logprobs_are_always_computed(cold, warm):
    prompt = TEXTS[0][:40]
    assert [ask(warm, prompt, cache_salt=salt)[1] for salt in ["a", "b", None, "a"]] == [0, 0, 0, 32]
    assert ask(warm, prompt, prompt_logprobs=1) == (cold(prompt, prompt_logprobs=1), 0)


def test_with_mtp_prompts_that_part_just_after_a_kv_block_do_not_share_it(cold):
    first, second = TEXTS[0][:30], TEXTS[0][:16] + TEXTS[1][20:34]
    assert first[16] != second[16]
    with Server(MODEL, *FLAGS, *MTP) as server:
        for cached in (0, 16):
            for prompt in (first, second):
                assert ask(server, prompt) == (cold(prompt), cached)


def test_a_full_cache_drops_what_was_used_longest_ago(cold):
    with Server(MODEL, *FLAGS, "--max-model-len", 96, "--max-num-seqs", 2) as server:
        assert server.call("/load")["total_pages"] == 12
        prompts = [text[:60] for text in TEXTS]
        for prompt in prompts:
            ask(server, prompt)
        assert ask(server, prompts[-1]) == (cold(prompts[-1]), 48)
        assert ask(server, prompts[0]) == (cold(prompts[0]), 0)


def test_a_cache_of_a_given_size_keeps_more_prefixes_than_its_sequences_could_fill():
    sizes = ["--max-model-len", 96, "--max-num-seqs", 1, "--kv-cache-memory-bytes", "1M"]
    with Server(MODEL, *FLAGS, *sizes) as server:
        prompts = [text[:60] for text in TEXTS]
        for prompt in prompts:
            ask(server, prompt)
        assert {ask(server, prompt)[1] for prompt in prompts} == {48}
