"""Speculation changes no reply, and its drafts are as good as the checkpoint's draft layer makes them."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from key_tiles import KEY_TILE, KV_BLOCK_SIZE, text_of_length, tiles
from moesaic_server import CHECKPOINTS, Server, expected, run

MODEL = CHECKPOINTS / "pangu-w8a8"
TEXTS = [text["ids"] for text in expected(MODEL.name)["texts"]]
CONTEXT = 3 * KEY_TILE + KV_BLOCK_SIZE
FLAGS = ["--threads", 1, "--max-model-len", CONTEXT]
KV_BLOCK_BYTES = KV_BLOCK_SIZE * 640  # of a W8A8 or float Pangu with its draft layer
SMALL_CACHE = ["--kv-cache-memory-bytes", (CONTEXT // KV_BLOCK_SIZE + 2) * KV_BLOCK_BYTES]

VARIANTS = [
    {},
    {"echo": True},
    {"stop": [" the"]},
    {"stop": ["."], "min_tokens": 20, "include_stop_str_in_output": True},
    {"stop_token_ids": TEXTS[0][20:26], "min_tokens": 3},
    {"repetition_penalty": 1.2, "presence_penalty": 0.5, "frequency_penalty": 0.5},
    {"bad_words": ["the", "was very"], "logit_bias": {str(TEXTS[0][5]): 2}},
    {"allowed_token_ids": TEXTS[0]},
]
SAMPLINGS = [{"temperature": 0}, {"temperature": 0.8, "top_k": 50, "top_p": 0.95, "seed": 7}]
REQUESTS = [
    {"prompt": text[: 5 + 7 * index], "max_tokens": 32, "logprobs": 3, "return_token_ids": True}
    | variant
    | sampling
    for index, (text, variant) in enumerate(zip(TEXTS, VARIANTS, strict=True))
    for sampling in SAMPLINGS
]
# These replies run up to the context's end.
REQUESTS += [
    {
        "prompt": text_of_length(MODEL.name, CONTEXT - left),
        "max_tokens": left,
        "ignore_eos": True,
        "temperature": 0,
    }
    for left in range(1, 6)
]
# These run into the second, third and fourth key tile, so that drafts are verified across a tile's start.
CROSSING = [
    {"prompt": text_of_length(MODEL.name, count * KEY_TILE - 6, count), "max_tokens": 20, "ignore_eos": True}
    | {"logprobs": 3, "return_token_ids": True}
    | sampling
    for count in (1, 2, 3)
    for sampling in SAMPLINGS
]
REQUESTS += CROSSING


def drafting(method, tokens, **keys):
    return ["--speculative-config", json.dumps({"method": method, "num_speculative_tokens": tokens} | keys)]


def together(server, requests):
    with ThreadPoolExecutor(len(requests)) as pool:
        replies = pool.map(lambda request: server.complete(**request), requests)
        return [(reply["choices"], reply["usage"]) for reply in replies]


def acceptance(server):
    drafted = server.metrics()["spec_decode_num_draft_tokens_total"]
    return server.metrics()["spec_decode_num_accepted_tokens_total"] / drafted


@pytest.fixture(scope="module")
def plain():
    with Server(
        MODEL, *FLAGS, "--no-speculation", "--max-num-seqs", 1, "--no-enable-prefix-caching"
    ) as server:
        replies = together(server, REQUESTS)
    usages = [usage for _, usage in replies[-len(CROSSING) :]]
    spans = {(tiles(usage["prompt_tokens"]), tiles(usage["total_tokens"])) for usage in usages}
    assert spans == {(1, 2), (2, 3), (3, 4)}
    return replies


@pytest.mark.parametrize(
    "flags",
    [
        drafting("pangu_ultra_moe_mtp", 1),
        [*drafting("mtp", 3), "--enforce-eager"],
        [*drafting("mtp", 3), "--max-num-batched-tokens", 9, "--max-num-seqs", 3],
        [*drafting("deepseek_mtp", 16), "--max-num-seqs", 2],
        drafting("mtp", 2) + SMALL_CACHE,
        drafting("ngram", 4, prompt_lookup_min=1, prompt_lookup_max=3),
        ["--max-num-seqs", 1],
        ["--max-num-batched-tokens", 9, "--max-num-seqs", 3],
        [],
    ],
    ids=[
        "one draft",
        "eager",
        "chunks",
        "max drafts",
        "small cache",
        "ngram",
        "default alone",
        "default in chunks",
        "default",
    ],
)
def test_replies_keep_their_bits(plain, flags):
    with Server(MODEL, *FLAGS, *flags) as server:
        assert together(server, REQUESTS) == plain
        assert acceptance(server) > 0
        # On a busy machine, the default's timings may favour only a few sure drafts.
        assert acceptance(server) < 1 or "--speculative-config" not in flags
        server.wait_until_idle()


@pytest.mark.parametrize("name", ["pangu-bf16", "pangu-w8a8"])
@pytest.mark.parametrize("crowded", [False, True])
def test_acceptance_is_near_the_references(name, crowded):
    """The reference drafts at every position, and the server skips the one after an accepted draft.

    Over some 270 drafts, three standard errors come to 0.06.
    """
    wanted = expected(name)
    prompts = [text["ids"][:12] for text in wanted["texts"]]
    flags = ["--kv-cache-memory-bytes", 8 * KV_BLOCK_BYTES, "--max-num-batched-tokens", 16] if crowded else []
    with Server(
        CHECKPOINTS / name, "--threads", 1, "--max-model-len", 96, *drafting("mtp", 1), *flags
    ) as server:
        server.complete(prompt=prompts, max_tokens=64, temperature=0, ignore_eos=True)
        assert (server.call("/load")["preemptions"] > 0) == crowded
        assert acceptance(server) == pytest.approx(wanted["draft_agreement"], abs=0.06)


def test_later_drafts_follow_from_the_earlier_ones():
    """Given the state of another position, the layer gets under half of its later drafts right."""
    with Server(MODEL, *FLAGS, *drafting("mtp", 3)) as server:
        server.complete(prompt=[text[:12] for text in TEXTS], max_tokens=64, temperature=0, ignore_eos=True)
        counts = re.findall(r"^vllm:\w+_per_pos_total{.*} (\S+)$", server.metrics_text(), re.MULTILINE)
    first, second, third = map(float, counts)
    assert second / first > 0.6
    assert third / second > 0.6


def test_drafts_share_the_draws_of_a_sampled_reply():
    """Of the draft layer's most likely tokens, 0.72 would be accepted."""
    sampling = {"temperature": 0.6, "top_k": 50, "top_p": 0.95, "seed": 1, "n": 4}
    with Server(MODEL, *FLAGS, *drafting("mtp", 1)) as server:
        server.complete(prompt=[text[:12] for text in TEXTS], max_tokens=64, ignore_eos=True, **sampling)
        assert acceptance(server) > 0.77


def test_mtp_needs_a_draft_layer():
    result = run(
        "serve", CHECKPOINTS / "qwen3-moe-bf16", "--host", "127.0.0.1", "--port", 0, *drafting("mtp", 1)
    )
    assert result.returncode != 0
    assert "no draft (MTP) layer" in result.stderr
