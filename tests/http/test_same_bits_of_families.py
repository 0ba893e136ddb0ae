"""Windows, recurrent states and sparse attention keep the promise that a reply depends only on its request.

The tiny indexers keep at most 64 tokens, so they drop keys in all but the shortest requests.
"""

import json
import random

import pytest
from deployment import Deployment, head_and_headless
from draft_layers import with_draft_layer
from moesaic_server import CHECKPOINTS, Server, run

SPARSE = ["deepseek_v32", "glm_moe_dsa", "deepseek_v4", "glm5_next", "qwen4_exp", "qwen4_moe", "minimax_m3"]
FAMILIES = ["qwen3_5", "qwen3_5_moe", "qwen3_next", "gpt_oss", "glm4_moe", "minimax_m2", *SPARSE]
WITH_DRAFT_LAYER = set(FAMILIES) - {"gpt_oss", "minimax_m2"}
CONTEXT = 400
DRAW = random.Random(0)
SHARED = DRAW.choices(range(3, 990), k=200)

# A small choice of tokens makes n-gram drafts right now and then, as a high temperature does a random draft
# layer's. A grammar makes every sampled row tentative.
FEW_TOKENS = {"allowed_token_ids": [40, 41, 42]}
REQUESTS = [
    {"prompt": SHARED[:shared] + DRAW.choices(range(3, 990), k=own), "max_tokens": reply}
    | {"ignore_eos": True, "logprobs": 3, "return_token_ids": True}
    | fields
    for shared, own, reply, fields in [
        (200, 120, 40, {"temperature": 0} | FEW_TOKENS),
        (200, 101, 30, {"temperature": 100, "seed": 1}),
        (0, 300, 8, {"temperature": 0, "prompt_logprobs": 1}),
        (0, 1, 70, {"temperature": 4, "seed": 2} | FEW_TOKENS),
        (16, 0, 20, {"temperature": 0}),
        (33, 0, 40, {"temperature": 4, "seed": 3, "structured_outputs": {"regex": "[ab]{200}"}}),
    ]
]


def drafting(method):
    keys = {"prompt_lookup_min": 1, "prompt_lookup_max": 3} if method == "ngram" else {}
    return ["--speculative-config", json.dumps({"method": method, "num_speculative_tokens": 3} | keys)]


def best_drafting(family):
    return drafting("mtp" if family in WITH_DRAFT_LAYER else "ngram")


@pytest.fixture(scope="module", params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def model(family, tmp_path_factory):
    if family not in WITH_DRAFT_LAYER:
        return CHECKPOINTS / family
    return with_draft_layer(CHECKPOINTS / family, tmp_path_factory.mktemp(family))


@pytest.fixture(scope="module")
def alone(model):
    with Server(model, "--threads", 1, "--no-enable-prefix-caching", "--no-speculation") as server:
        return [server.complete(**request)["choices"] for request in REQUESTS]


@pytest.mark.parametrize(
    "flags",
    [
        "--threads 2",
        "--threads 1 --max-num-batched-tokens 1",
        "--threads 1 --max-num-batched-tokens 7",
        "--threads 1 --long-prefill-token-threshold 100 --no-fuse-experts --enforce-eager",
        "--tensor-parallel-size 2 --literal-ranks",
        "--tensor-parallel-size 2 --literal-ranks --enable-expert-parallel",
    ],
)
def test_flags(model, alone, flags):
    with Server(model, *flags.split()) as server:
        assert server.together(REQUESTS) == alone


def test_from_a_warm_prefix(model, alone):
    with Server(model, "--threads", 1, "--enable-prompt-tokens-details") as server:
        server.together(REQUESTS)
        replies = [server.complete(**request) for request in REQUESTS]
    assert [reply["choices"] for reply in replies] == alone
    assert replies[0]["usage"]["prompt_tokens_details"]["cached_tokens"] == 304


@pytest.mark.parametrize(("kept", "cached"), [(360, 352), (316, 304)])
def test_the_next_turn_computes_only_what_is_new(model, alone, kept, cached):
    """The second case drops the end of the prompt and the reply, as templates do with reasoning."""
    history = REQUESTS[0]["prompt"] + alone[0][0]["token_ids"]
    turn = REQUESTS[0] | {"prompt": history[:kept] + [7] * 20, "max_tokens": 5}
    with Server(model, "--threads", 1, "--enable-prompt-tokens-details") as server:
        server.complete(**REQUESTS[0])
        warm, cold = server.complete(**turn), server.complete(**turn, cache_salt="other")
    assert warm["choices"] == cold["choices"]
    assert [reply["usage"]["prompt_tokens_details"]["cached_tokens"] for reply in (warm, cold)] == [cached, 0]


@pytest.mark.parametrize("method", ["ngram", "mtp"])
def test_with_drafts(family, model, alone, method):
    if method == "mtp" and family not in WITH_DRAFT_LAYER:
        assert "no draft (MTP) layer" in run("serve", model, *drafting(method)).stderr
        return
    with Server(model, "--threads", 1, "--max-num-batched-tokens", 64, *drafting(method)) as server:
        assert server.together(REQUESTS) == server.together(REQUESTS) == alone
        metrics = server.metrics()
    assert (
        0 < metrics["spec_decode_num_accepted_tokens_total"] < metrics["spec_decode_num_draft_tokens_total"]
    )


def test_with_the_default_drafts(family, model, alone):
    with Server(model, "--threads", 1) as server:
        assert [server.complete(**request)["choices"] for request in REQUESTS] == alone
        assert ("from the draft layer" in server.log()) == (family in WITH_DRAFT_LAYER)
        assert server.metrics()["spec_decode_num_draft_tokens_total"] > 0


@pytest.mark.parametrize("drafts", [False, True])
def test_after_preemption(family, model, alone, drafts):
    """The KV cache holds little more than one context, so it admits many copies that cannot all finish."""
    flags = ["--threads", 1, "--max-model-len", CONTEXT, *(best_drafting(family) if drafts else [])]
    memory = json.loads(run("inspect", model, "--json", *flags).stdout)["memory"]
    token_bytes = memory["kv_cache_bytes_per_token"] + memory["window_cache_bytes_per_token"]
    sizes = ["--kv-cache-memory-bytes", (CONTEXT + 32) * token_bytes, "--state-cache-memory-bytes", "16M"]
    with Server(model, *flags, *sizes) as server:
        for index in (0, 3):
            before = server.call("/load")["preemptions"]
            choices = server.complete(**REQUESTS[index] | {"prompt": [REQUESTS[index]["prompt"]] * 16})[
                "choices"
            ]
            assert [choice | {"index": 0} for choice in choices] == alone[index] * 16
            assert server.call("/load")["preemptions"] > before
        assert server.together(REQUESTS) == alone
        server.wait_until_idle()
        assert server.metrics()["kv_cache_group_usage_perc"] == 0


@pytest.mark.parametrize(
    ("tp", "replicas", "flags"),
    [
        (1, [2], "--enable-expert-parallel"),
        pytest.param(4, [1], "", marks=pytest.mark.nodes),
        pytest.param(4, [2], "--enable-expert-parallel", marks=pytest.mark.nodes),
        pytest.param(2, [1, 1], "", marks=pytest.mark.nodes),
        pytest.param(2, [1, 1], "--enable-expert-parallel", marks=pytest.mark.nodes),
    ],
)
def test_layouts_with_drafts(family, model, alone, tp, replicas, flags):
    common = ["-tp", tp, "--literal-ranks", "--max-num-batched-tokens", 48, *flags.split()]
    with Deployment(model, *common, *best_drafting(family), nodes=head_and_headless(*replicas)) as deployment:
        assert deployment.head.together(REQUESTS) == alone
