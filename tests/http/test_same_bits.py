"""A request's tokens and logprobs depend on nothing but the request. Equal JSON numbers are equal floats."""

import pytest
from key_tiles import KEY_TILE, KV_BLOCK_SIZE, text_of_length, tiles
from moesaic_server import CHECKPOINTS, Server

KV_BLOCK_BYTES = {"qwen3-moe-bf16": 16 * 768, "qwen3-moe-w8a8-dynamic": 16 * 768, "pangu-w8a8": 16 * 480}

# Prompts end on either side of a KV block's end and of a key tile's, and two replies run into a new tile.
LENGTHS = [1, 15, 16, 17, KEY_TILE - 10, KEY_TILE, 2 * KEY_TILE + 1, 3 * KEY_TILE - 10]
CONTEXT = 3 * KEY_TILE + KV_BLOCK_SIZE
REQUESTS = [
    {
        "prompt": text_of_length("qwen3-moe-bf16", length, index),
        "max_tokens": 24,
        "ignore_eos": True,
        "logprobs": 3,
        # Without prompt scores the engine skips the rows that nobody reads, so both kinds are needed.
        "echo": index % 4 < 2,
        "return_token_ids": True,
    }
    | ({"temperature": 0} if index % 2 else {"temperature": 1.2, "top_k": 50, "top_p": 0.95, "seed": index})
    | ({} if index % 3 else {"repetition_penalty": 1.3, "frequency_penalty": 0.5})
    for index, length in enumerate(LENGTHS)
]


@pytest.fixture(scope="module", params=KV_BLOCK_BYTES)
def checkpoint(request):
    return CHECKPOINTS / request.param


@pytest.fixture(scope="module")
def alone(checkpoint):
    with Server(checkpoint, "--threads", 1, "--no-enable-prefix-caching") as server:
        replies = [server.complete(**request) for request in REQUESTS]
    longest = replies[-1]["usage"]
    assert (tiles(longest["prompt_tokens"]), tiles(longest["total_tokens"])) == (3, 4)
    return [reply["choices"] for reply in replies]


@pytest.mark.parametrize(
    "flags",
    [
        "--threads 1",
        "--threads 2",
        "--threads 3",
        "--max-num-batched-tokens 1 --threads 1",
        "--max-num-batched-tokens 7",
        "--max-num-batched-tokens 32",
        "--max-num-seqs 3",
        "--long-prefill-token-threshold 5 --scheduling-policy priority",
        f"--no-enable-chunked-prefill --max-model-len {CONTEXT} --max-num-batched-tokens {CONTEXT}",
        "--enforce-eager",
        "--no-fuse-experts",
        '--additional-config {"weight_nz_mode":0} --no-fuse-experts',
    ],
)
def test_flags(checkpoint, alone, flags):
    with Server(checkpoint, *flags.split()) as server:
        assert server.together(REQUESTS) == alone


@pytest.mark.parametrize("mode", ["0", "1"])
def test_weight_layout(checkpoint, alone, mode):
    with Server(checkpoint, env={"VLLM_ASCEND_ENABLE_NZ": mode}) as server:
        assert server.together(REQUESTS) == alone


def test_from_a_warm_prefix_cache(checkpoint, alone):
    with Server(checkpoint, "--threads", 1, "--enable-prompt-tokens-details") as server:
        server.together(REQUESTS)
        replies = [server.complete(**request) for request in REQUESTS]
    assert [reply["choices"] for reply in replies] == alone
    assert replies[-1]["usage"]["prompt_tokens_details"]["cached_tokens"] == 3 * KEY_TILE - KV_BLOCK_SIZE


def test_in_a_crowd(checkpoint, alone):
    """The other request takes 4000 steps, so its 23 choices share all of theirs."""
    with Server(checkpoint, "--max-num-seqs", 32) as server:
        crowd = server.stream("/v1/completions", prompt="Once", n=23, max_tokens=4000, ignore_eos=True)
        next(crowd)
        assert server.together(REQUESTS) == alone
        crowd.close()


@pytest.mark.parametrize(
    "flags", ["--max-num-batched-tokens 32", "", "--max-num-batched-tokens 100 --no-enable-prefix-caching"]
)
def test_after_preemption(checkpoint, alone, flags):
    """The cache admits two copies of the request of three key tiles, but their replies lack one block."""
    long = LENGTHS.index(2 * KEY_TILE + 1)
    blocks = 2 * (2 * KEY_TILE // KV_BLOCK_SIZE + 1) + 1
    sizes = ["--max-model-len", CONTEXT, "--kv-cache-memory-bytes", blocks * KV_BLOCK_BYTES[checkpoint.name]]
    with Server(checkpoint, *sizes, "--threads", 1, "--max-num-seqs", 32, *flags.split()) as server:
        assert server.call("/load")["total_pages"] == blocks
        # Copies that share their prompt's KV blocks, or have few, must be many to outgrow the cache.
        for index in (0, 1, 2, 3, long):
            request, (wanted,) = REQUESTS[index], alone[index]
            copies = 3 if index == long and "--no-enable-prefix-caching" in flags else 32
            before = server.call("/load")["preemptions"]
            choices = server.complete(**request | {"prompt": [request["prompt"]] * copies})["choices"]
            assert [choice | {"index": 0} for choice in choices] == [wanted] * copies
            assert server.call("/load")["preemptions"] > before
        assert server.together(REQUESTS) == alone
        server.wait_until_idle()
