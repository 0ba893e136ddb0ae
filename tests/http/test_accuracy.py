"""The tiny checkpoints against the float32 PyTorch results in their expected.json."""

import re
import statistics

import pytest
from moesaic_server import CHECKPOINTS, Server, expected

QWEN = [f"qwen3-moe-{name}" for name in ("bf16", "w8a8-dynamic", "w4a8", "mxfp8")]
RANDOM = ["qwen3_5", "qwen3_5_moe", "qwen3_next", "gpt_oss", "glm4_moe", "minimax_m2"]
RANDOM += ["deepseek_v32", "glm_moe_dsa", "deepseek_v4", "glm5_next", "qwen4_exp", "qwen4_moe", "minimax_m3"]


@pytest.fixture(scope="module", params=[*QWEN, "pangu-bf16", "pangu-w8a8"])
def case(request):
    with Server(CHECKPOINTS / request.param) as server:
        yield server, expected(request.param)


def test_logprobs_of_texts(case):
    server, reference = case
    texts = reference["texts"]
    reply = server.complete(
        prompt=[text["text"] for text in texts], max_tokens=0, echo=True, logprobs=0, return_token_ids=True
    )
    errors = []
    for text, choice in zip(texts, reply["choices"], strict=True):
        assert choice["prompt_token_ids"] == text["ids"]
        logprobs = choice["logprobs"]["token_logprobs"][1:]
        errors += [abs(got - wanted) for got, wanted in zip(logprobs, text["logprobs"], strict=True)]
    assert statistics.fmean(errors) <= reference["tolerance"]


def test_greedy_chats(case):
    server, reference = case
    for chat in reference["chats"]:
        reply = server.chat(
            messages=chat["messages"],
            tools=chat.get("tools"),
            tool_choice="none",
            temperature=0,
            add_special_tokens=True,
            return_token_ids=True,
            skip_special_tokens=False,
            include_stop_str_in_output=True,
        )
        assert reply["prompt_token_ids"] == chat["prompt_ids"]
        assert reply["choices"][0]["token_ids"] == chat["reply_ids"]
        assert reply["choices"][0]["message"]["content"] == chat["reply"]


@pytest.mark.parametrize("name", RANDOM)
def test_each_family_is_as_near_to_transformers_as_bf16_would_be(name):
    reference = expected(name)
    with Server(CHECKPOINTS / name) as server:
        reply = server.complete(prompt=reference["prompts"], max_tokens=0, echo=True, logprobs=0)
    for choice, logprobs in zip(reply["choices"], reference["logprobs"], strict=True):
        pairs = zip(choice["logprobs"]["token_logprobs"][1:], logprobs, strict=True)
        assert statistics.fmean(abs(got - wanted) for got, wanted in pairs) <= 1.5 * reference["bf16_noise"]


def test_pangu_answers_the_request_of_its_deployment_guide():
    body = (
        '{"messages":[{"role":"system","content":""},{"role":"user","content":"你是谁？"}],"max_tokens":"64",'
        '"top_p":"0.95","top_k":"50","temperature":"0.6","add_special_tokens":true}'
    )
    with Server(CHECKPOINTS / "pangu-w8a8", "--quantization", "ascend") as server:
        content = server.call("/v1/chat/completions", body.encode())["choices"][0]["message"]["content"]
    assert content.startswith("[unused16]")
    assert re.match(r"[\u4e00-\u9fff]{4}", content.partition("[unused17]")[2]), content
