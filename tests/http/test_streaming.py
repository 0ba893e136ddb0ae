"""A stream's events, joined, are the reply that would have been sent whole."""

import pytest
from moesaic_server import CHECKPOINTS, Server, expected
from replies import joined_choices

CHAT = expected("qwen3-moe-w8a8-dynamic")["chats"][0]
USAGE = {"include_usage": True}


@pytest.mark.parametrize(
    "body",
    [
        {"prompt": "Once upon a time", "temperature": 0},
        {"prompt": ["Once upon", "Tom"], "n": 2, "seed": 3, "logprobs": 2, "echo": True},
        {"prompt": "Once upon a time", "max_tokens": 0, "echo": True, "logprobs": 1, "prompt_logprobs": 0},
        {"prompt": "Once upon a time", "temperature": 0, "stop": ["was a lit", "there is"]},
        # The temperature is so high that replies have stray bytes.
        {"prompt": "Once", "temperature": 100, "seed": 1, "max_tokens": 64, "logprobs": 0},
    ],
)
def test_completions(server, body):
    whole = server.complete(**body, return_token_ids=True)
    *events, last = server.stream("/v1/completions", **body, return_token_ids=True, stream_options=USAGE)
    assert joined_choices(events) == whole["choices"]
    assert (last["choices"], last["usage"]) == ([], whole["usage"])


@pytest.mark.parametrize(
    "fields",
    [
        {"temperature": 0, "logprobs": True, "top_logprobs": 1},
        {"temperature": 0, "stop": "小模型"},
        {"n": 2, "seed": 5, "max_tokens": 12},
    ],
)
def test_chat(server, fields):
    body = {"messages": CHAT["messages"], "return_token_ids": True} | fields
    whole = server.chat(**body)
    *events, last = server.stream("/v1/chat/completions", **body, stream_options=USAGE)
    assert {event["object"] for event in events} == {"chat.completion.chunk"}
    assert events[0]["choices"][0]["delta"] == {"role": "assistant", "content": ""}
    assert [event.get("prompt_token_ids") for event in events] == [CHAT["prompt_ids"]] + [None] * len(
        events[1:]
    )
    for choice in whole["choices"]:
        choice["delta"] = {"role": "assistant", "content": choice.pop("message")["content"]}
    assert joined_choices(events) == whole["choices"]
    assert (last["choices"], last["usage"]) == ([], whole["usage"])


def test_a_character_that_is_cut_off(server):
    """The reply ends in a four-byte character, spelt as four tokens, and the end token."""
    prompt = CHAT["prompt_ids"] + CHAT["reply_ids"][:-5]
    for count, texts in (4, ["", "", "", "🙂"]), (2, ["", "\ufffd"]):
        body = {"prompt": prompt, "temperature": 0, "max_tokens": count}
        assert [event["choices"][0]["text"] for event in server.stream("/v1/completions", **body)] == texts
        assert server.complete(**body)["choices"][0]["text"] == texts[-1]


def test_usage_options(server):
    body = {"prompt": [5, 6], "max_tokens": 3, "ignore_eos": True}
    assert not any(event.get("usage") for event in server.stream("/v1/completions", **body))
    events = server.stream("/v1/completions", **body, stream_options=USAGE | {"continuous_usage_stats": True})
    assert [event["usage"]["total_tokens"] for event in events] == [3, 4, 5, 5]


def test_each_protocol_keeps_a_stream_alive_until_its_first_token():
    """The one place in the batch is taken, so that the streams wait as they would for a long prefill."""
    flags = ["--max-num-seqs", 1, "--max-model-len", "200k", "--threads", 1, "--sse-keep-alive-interval", 1]
    user = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}
    with Server(CHECKPOINTS / "qwen3-moe-bf16", *flags, env={"VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1"}) as own:
        blocker = own.stream("/v1/completions", prompt="a", max_tokens=190_000, ignore_eos=True)
        next(blocker)
        streams = [
            (own.begin(path, body | {"stream": True}).getresponse(), keep_alive, last)
            for path, body, keep_alive, last in [
                ("/v1/chat/completions", user, b": keep-alive\n", b"[DONE]"),
                (
                    "/v1/responses",
                    {"input": "Hi", "max_output_tokens": 2},
                    b": keep-alive\n",
                    b"response.incomplete",
                ),
                ("/v1/messages", user, b"event: ping\n", b"message_stop"),
            ]
        ]
        for response, keep_alive, _ in streams:
            assert keep_alive in response
        blocker.close()
        for response, _, last in streams:
            assert last in response.read()
