"""The tiny checkpoints with --device cuda. What is marked `hardware` would take too long under emulation."""

import statistics
from functools import cache

import pytest
from gpu_server import SPAN, on_one_worker, serve, speculation
from key_tiles import KV_BLOCK_SIZE, text_of_length
from moesaic_server import BINARY, CHECKPOINTS, expected, run

hardware = pytest.mark.hardware
QUANTIZED = ["qwen3-moe-w8a8-dynamic", "pangu-w8a8"]
OTHERS = ["qwen3-moe-bf16", "qwen3-moe-w4a8", "qwen3-moe-mxfp8", "pangu-bf16"]
SPLIT = ["--cpu-moe", "--gpu-experts", 5]
SHORT_LENGTHS = [1, 3, 15, 16, 17, 33, 64, 80]
LONG_LENGTHS = [SPAN // 4 - 10, SPAN - 10, 4 * SPAN - 10, 4 * SPAN + 152]


@pytest.mark.parametrize(
    ("checkpoint", "flags"),
    [
        *((name, []) for name in QUANTIZED),
        ("pangu-w8a8", SPLIT),
        ("qwen3-moe-mxfp8", SPLIT),
        ("qwen3-moe-w8a8-dynamic", ["--kv-cache-dtype", "int8"]),
        *(pytest.param(name, [], marks=hardware) for name in OTHERS),
        *(pytest.param(name, SPLIT, marks=hardware) for name in ["qwen3-moe-bf16", "qwen3-moe-w4a8"]),
    ],
)
def test_expected_results(checkpoint, flags):
    reference = expected(checkpoint)
    with serve(checkpoint, *flags) as server:
        assert "CUDA" in server.log()
        reply = server.complete(
            prompt=[text["ids"] for text in reference["texts"]], max_tokens=0, echo=True, logprobs=0
        )
        errors = [
            abs(got - wanted)
            for text, choice in zip(reference["texts"], reply["choices"], strict=True)
            for got, wanted in zip(choice["logprobs"]["token_logprobs"][1:], text["logprobs"], strict=True)
        ]
        assert statistics.fmean(errors) <= reference["tolerance"]

        chats = reference["chats"]
        reply = server.complete(
            prompt=[chat["prompt_ids"] for chat in chats],
            max_tokens=200,
            temperature=0,
            return_token_ids=True,
        )
        assert [choice["token_ids"] for choice in reply["choices"]] == [chat["reply_ids"] for chat in chats]


def test_fp8_tensor_cores_keep_the_reply():
    """The emulator then cuts their sums short, as an Ada GPU does. A real GPU ignores the variable."""
    chat = expected("qwen3-moe-mxfp8")["chats"][0]
    with serve("qwen3-moe-mxfp8", env={"MOESAIC_EMULATED_GPU": "ada"}) as server:
        reply = server.complete(prompt=chat["prompt_ids"], max_tokens=8, temperature=0, return_token_ids=True)
    assert reply["choices"][0]["token_ids"] == chat["reply_ids"][:8]


def requests_for(checkpoint):
    sampled = {"temperature": 1.2, "top_k": 50, "top_p": 0.95}
    return [
        {
            "prompt": text_of_length(checkpoint, length, index),
            "max_tokens": 24,
            "ignore_eos": True,
            "logprobs": 3,
            "echo": index % 4 < 2,
        }
        | ({"temperature": 0} if index % 2 else sampled | {"seed": index})
        for index, length in enumerate(SHORT_LENGTHS + LONG_LENGTHS)
    ]


@pytest.fixture(
    scope="module",
    params=[on_one_worker(name, name) for name in [*QUANTIZED, "qwen3-moe-mxfp8", "pangu-bf16"]],
)
def alone(request):
    requests = requests_for(request.param)
    with serve(request.param, "--no-enable-prefix-caching") as server:
        replies = [server.complete(**body) for body in requests]
    assert [-(-reply["usage"]["total_tokens"] // SPAN) for reply in replies[-4:]] == [1, 2, 5, 5]
    return request.param, requests, [reply["choices"] for reply in replies]


@hardware
@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--enforce-eager"],
        ["--no-fuse-experts"],
        ["--no-async-scheduling"],
        ["--max-num-batched-tokens", 7, "--max-num-seqs", 3],
        speculation("ngram", 3),
    ],
    ids=["batched", "eager", "unfused", "synchronous", "chunked", "ngram"],
)
def test_same_bits(alone, flags):
    checkpoint, requests, wanted = alone
    with serve(checkpoint, *flags) as server:
        assert server.together(requests) == wanted
        assert server.together(requests) == wanted  # from cached prefixes


@hardware
def test_same_bits_after_preemption(alone):
    checkpoint, requests, wanted = alone
    requests, wanted = requests[: len(SHORT_LENGTHS)], wanted[: len(SHORT_LENGTHS)]
    drafts = speculation("mtp", 3) if checkpoint.startswith("pangu") else []
    with serve(checkpoint, "--max-model-len", 112, "--kv-cache-memory-bytes", "128K", *drafts) as server:
        assert server.together(requests * 4) == wanted * 4
        assert server.call("/load")["preemptions"] > 0


@hardware
@pytest.mark.parametrize("checkpoint", QUANTIZED)
def test_same_bits_after_preemption_past_several_kv_splits(checkpoint):
    """The cache holds two copies of the prompt, but not their replies."""
    with serve(checkpoint, "--kv-cache-memory-bytes", "3500K", "--no-enable-prefix-caching") as server:
        prompt = text_of_length(checkpoint, (server.call("/load")["total_pages"] // 2 - 3) * KV_BLOCK_SIZE)
        assert len(prompt) > 4 * SPAN
        body = {"max_tokens": 8 * KV_BLOCK_SIZE, "ignore_eos": True, "temperature": 0, "logprobs": 1}
        (wanted,) = server.complete(prompt=prompt, **body)["choices"]
        assert server.complete(prompt=[prompt] * 2, **body)["choices"] == [wanted, wanted | {"index": 1}]
        assert server.call("/load")["preemptions"] > 0


@pytest.mark.parametrize("flags", [[], pytest.param(SPLIT, marks=hardware)])
def test_drafts_are_accepted_and_change_nothing(flags):
    body = {
        "prompt": expected("pangu-w8a8")["texts"][0]["ids"][:12],
        "max_tokens": 24,
        "temperature": 0,
        "logprobs": 1,
    }
    with serve("pangu-w8a8", *flags) as server:
        plain = server.complete(**body)["choices"]
    with serve("pangu-w8a8", *flags, *speculation("mtp", 2)) as server:
        assert server.complete(**body)["choices"] == plain
        connection = server.connect()
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
    (accepted,) = (line for line in lines if line.startswith("vllm:spec_decode_num_accepted_tokens_total"))
    assert float(accepted.split()[-1]) >= 4


def replies(server, lengths):
    requests = [
        {
            "prompt": text_of_length("pangu-w8a8", length, index),
            "max_tokens": 3,
            "temperature": 0,
            "logprobs": 3,
        }
        for index, length in enumerate(lengths)
    ]
    return server.together(requests)


@cache
def replies_of_one_rank(lengths, *flags):
    with serve("pangu-w8a8", *flags) as server:
        return replies(server, lengths)


# Two replicas pad their collectives in steps of up to 128 tokens each, and one replica up to 256.
@pytest.mark.parametrize(
    ("flags", "lengths", "variables"),
    [
        pytest.param(["-tp", 2], (6,), {}, id="sliced"),
        pytest.param(["-tp", 2, "-ep"], (6,), {}, id="whole"),
        pytest.param(["-tp", 2, "-ep", "--enforce-eager"], (6,), {}, id="eager"),
        pytest.param(["-dp", 2, "-ep"], (6, 1, 19), {}, id="replicas", marks=pytest.mark.short),
        pytest.param(["-dp", 2, "-tp", 2], (6, 1, 19), {}, id="sliced replicas"),
        pytest.param(
            ["-dp", 2, "-tp", 2, "-ep", "--max-num-batched-tokens", 160], (140, 3), {}, id="not padded"
        ),
        pytest.param(["-tp", 2, "-ep"], (6,), {"VLLM_NCCL_SO_PATH": "none"}, id="no NCCL"),
    ],
)
def test_ranks_give_the_bits_of_one(flags, lengths, variables):
    with serve("pangu-w8a8", "--literal-ranks", *flags, env=variables) as server:
        assert replies(server, lengths) == replies_of_one_rank(lengths)
        linked = "carries the collectives between" in server.log()
        assert linked != ("pass through the host's memory" in server.log())
    if variables:
        assert not linked
    elif BINARY.name == "emulated_moesaic":  # a real machine may have one GPU, or no NCCL
        assert linked


@pytest.mark.parametrize(
    "flags", [["--kv-cache-dtype", "int8"], ["--kv-cache-dtype", "fp8"], ["--dtype", "float32"]], ids=str
)
def test_other_types_give_their_own_bits_in_any_steps(flags):
    lengths = (35, 2)
    steps = ["--max-num-batched-tokens", 3, "--max-num-seqs", 2, "--no-async-scheduling", "--no-fuse-experts"]
    with serve("pangu-w8a8", *flags, *steps) as server:
        assert (
            replies(server, lengths) == replies_of_one_rank(lengths, *flags) != replies_of_one_rank(lengths)
        )


def test_too_little_memory_is_one_line():
    flags = ["--device", "cuda", "--gpu-memory-utilization", 0.001, "--host", "127.0.0.1", "--port", 0]
    result = run("serve", CHECKPOINTS / QUANTIZED[0], *flags)
    assert result.returncode != 0
    (line,) = result.stderr.splitlines()
    assert "too little GPU memory" in line
