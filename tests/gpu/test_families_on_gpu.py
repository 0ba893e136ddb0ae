"""The families' random checkpoints with --device cuda.

Under emulation, the sparse families, one hybrid and one windowed family keep their bits on short sequences.
What is marked `hardware` does the same for every family, on sequences that span several KV splits.
"""

import random
import statistics
from dataclasses import dataclass
from pathlib import Path

import pytest
from draft_layers import with_draft_layer
from gpu_server import SPAN, on_one_worker, serve, speculation
from key_tiles import KV_BLOCK_SIZE
from moesaic_server import CHECKPOINTS, expected

hardware = pytest.mark.hardware
SPARSE = ["deepseek_v32", "glm_moe_dsa", "deepseek_v4", "glm5_next", "qwen4_exp", "qwen4_moe", "minimax_m3"]
FAMILIES = ["qwen3_5", "qwen3_5_moe", "qwen3_next", "gpt_oss", "glm4_moe", "minimax_m2", *SPARSE]
WITH_DRAFT_LAYER = set(FAMILIES) - {"gpt_oss", "minimax_m2"}
# These are the lengths of the prompts, and of each reply. The short ones outgrow gpt_oss's window of 16.
SHORT = ([35, 3], 10)
SPARSE_SHORT = ([69, 3, 1], 7)  # The tiny indexers keep at most 64 tokens.
LONG = ([2 * SPAN + 40, SPAN - 10, 300, 17, 1], 40)
CHUNKS = ["--max-num-batched-tokens", 7, "--max-num-seqs", 3]


@pytest.mark.parametrize("family", FAMILIES)
def test_expected_results(family):
    reference = expected(family)
    with serve(family) as server:
        assert "CUDA" in server.log()
        reply = server.complete(prompt=reference["prompts"], max_tokens=0, echo=True, logprobs=0)
    for choice, logprobs in zip(reply["choices"], reference["logprobs"], strict=True):
        pairs = zip(choice["logprobs"]["token_logprobs"][1:], logprobs, strict=True)
        assert statistics.fmean(abs(got - wanted) for got, wanted in pairs) <= 1.5 * reference["bf16_noise"]


@dataclass
class Workload:
    model: Path
    requests: list[dict]
    drafts: list[str]  # the flags that turn them on

    def one_by_one(self, *flags):
        with serve(self.model, "--no-enable-prefix-caching", *flags) as server:
            return [server.complete(**request)["choices"] for request in self.requests]


@pytest.fixture(
    scope="module",
    params=[
        *(on_one_worker((family, SHORT), family) for family in ("qwen3_5_moe", "gpt_oss")),
        *(on_one_worker((family, SPARSE_SHORT), family) for family in SPARSE),
        *(on_one_worker((family, LONG), f"{family}, long", hardware) for family in FAMILIES),
    ],
)
def workload(request, tmp_path_factory):
    family, (prompt_lengths, reply_length) = request.param
    if family in WITH_DRAFT_LAYER:
        model = with_draft_layer(CHECKPOINTS / family, tmp_path_factory.mktemp(family))
        drafts = speculation("mtp", 2)
    else:
        model = CHECKPOINTS / family
        drafts = speculation("ngram", 2, prompt_lookup_min=1, prompt_lookup_max=3)
    # A small choice of tokens makes n-gram drafts right now and then, as a high temperature does a random
    # draft layer's. At temperature 0, that layer's are wrong.
    sampling = [{"temperature": 100}, {"temperature": 4, "allowed_token_ids": [40, 41]}, {"temperature": 0}]
    requests = [
        {"prompt": random.Random(index).choices(range(3, 990), k=length), "max_tokens": reply_length}
        | {"ignore_eos": True, "logprobs": 3, "seed": index}
        | sampling[index % len(sampling)]
        for index, length in enumerate(prompt_lengths)
    ]
    return Workload(model, requests, drafts)


@pytest.fixture(scope="module")
def alone(workload):
    return workload.one_by_one()


def test_same_bits_in_chunks_and_from_a_warm_prefix(workload, alone):
    with serve(workload.model, *CHUNKS, "--enable-prompt-tokens-details") as server:
        assert server.together(workload.requests) == alone
        warm = server.complete(**workload.requests[0])
    assert warm["choices"] == alone[0]
    # A snapshot may stop a block short, since the next turn may drop the end of a prompt.
    usage = warm["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] >= usage["prompt_tokens"] - 2 * KV_BLOCK_SIZE


def test_same_bits_with_drafts(workload, alone):
    with serve(workload.model, *workload.drafts) as server:
        assert server.together(workload.requests) == alone
        metrics = server.metrics()
    assert (
        0 < metrics["spec_decode_num_accepted_tokens_total"] < metrics["spec_decode_num_draft_tokens_total"]
    )


@pytest.mark.parametrize(
    "flags", [[], pytest.param(["-ep", "--enforce-eager"], marks=hardware)], ids=["sliced", "whole and eager"]
)
def test_two_ranks_give_the_bits_of_one(workload, alone, flags):
    with serve(workload.model, "-tp", 2, "--literal-ranks", *flags) as server:
        assert server.together(workload.requests) == alone


def test_same_bits_with_experts_on_both_sides(workload):
    """The CPU rounds float experts differently from the GPU, so this placement has its own bits."""
    split = ["--cpu-moe", "--gpu-experts", 3]
    with serve(workload.model, *split, *CHUNKS, *workload.drafts) as server:
        assert server.together(workload.requests) == workload.one_by_one(*split)
