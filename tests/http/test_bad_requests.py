"""Each fault gets a 4xx that names its field, and harms nobody else."""

import json

import pytest

COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"
GOOD = {
    COMPLETIONS: {"prompt": "Once", "max_tokens": 1},
    CHAT: {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1},
}
TOOL = {"type": "function", "function": {"name": "f"}}

# The first field of each case is the one at fault.
BAD_ANYWHERE = [
    {"max_tokens": 0},
    {"max_tokens": 64.5},
    {"max_tokens": "abc"},
    {"max_tokens": 2**40},
    {"max_tokens": 4096},
    {"temperature": -0.1},
    {"temperature": "nan"},
    {"temperature": 1e300},
    {"top_p": 0},
    {"top_p": 1.1},
    {"top_k": -2},
    {"min_p": 2},
    {"n": 0},
    {"n": 129},
    {"n": 2, "temperature": 0},
    {"seed": 2**64},
    {"seed": 0.5},
    {"stop": ""},
    {"stop": 5},
    {"stop": ["a", 5]},
    {"stop": ["a"] * 1025},
    {"stop": "a" * 65537},
    {"logit_bias": {"0" * 1025: 1}},
    {"stop_token_ids": [-1]},
    {"stop_token_ids": [1024]},
    {"ignore_eos": "perhaps"},
    {"prompt_logprobs": 21},
    {"prompt_logprobs": 1, "stream": True},
    {"stream_options": {"include_usage": True}, "stream": False},
    {"stream_options": [], "stream": True},
    {"request_id": "a" * 257},
    {"model": 5},
    {"presence_penalty": 2.5},
    {"frequency_penalty": "-3"},
    {"repetition_penalty": 0},
    {"logit_bias": {"-1": 5}},
    {"logit_bias": {"1024": 5}},
    {"logit_bias": {"": 5}},
    {"logit_bias": {"5": "inf"}},
    {"logit_bias": [5]},
    {"allowed_token_ids": list(range(2000))},
    {"allowed_token_ids": []},
    {"bad_words": [""]},
    {"bad_words": "a"},
    {"bad_words": ["a"] * 4097},
    {"bad_words": ["a" * 257]},
    {"min_tokens": 2},
    {"min_tokens": -1},
    {"use_beam_search": True},
    {"kv_transfer_params": {"do_remote_decode": True}},
    {"response_format": {"type": "xml"}},
    {"response_format": {"type": "json_schema"}},
    {"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "colour"}}}},
    {"structured_outputs": {"choice": []}},
    {"structured_outputs": {"jsno": {}}},
    {"structured_outputs": {"regex": "a", "choice": ["a"]}},
    {"guided_regex": "("},
    {"guided_json": "{"},
    {"guided_grammar": "root ::= absent"},
    {"guided_regex": "a", "response_format": {"type": "json_object"}},
    {"truncate_prompt_tokens": 0},
    {"truncate_prompt_tokens": 4097},
    {"priority": 0.5},
    {"cache_salt": ""},
    {"cache_salt": "a" * 1025},
    {"return_token_ids": [], "stop": ["a" * 30], "logit_bias": {"5": 1}, "bad_words": ["a"]},
]
BAD_COMPLETIONS = [
    {"prompt": None},
    {"prompt": ""},
    {"prompt": []},
    {"prompt": [[]]},
    {"prompt": 5},
    {"prompt": [1024]},
    {"prompt": [[5], [-1]]},
    {"prompt": ["a", 5]},
    {"prompt": [5] * 4096},
    {"prompt": ["a"] * 33, "n": 128},
    {"prompt": [[5] * 4000] * 17, "n": 128},
    {"prompt": ["a"] * 32, "n": 128, "bad_words": ["a b c d"] * 1000},
    {"logprobs": 21},
    {"logprobs": 20, "n": 128, "prompt": [5] * 4000, "echo": True},
    {"prompt_embeds": "AAAA"},
    {"suffix": "a"},
]
BAD_CHATS = [
    {"messages": None},
    {"messages": []},
    {"messages": "Hello"},
    {"messages": ["Hello"]},
    {"messages": [{"content": "Hello"}]},
    {"messages": [{"role": "user", "content": 5}]},
    {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]},
    {"messages": [{"role": "assistant", "tool_calls": [{"function": "f"}]}]},
    {"max_completion_tokens": 4096},
    {"top_logprobs": 1},
    {"top_logprobs": 21, "logprobs": True},
    {"tools": [{"type": "function"}]},
    {"tool_choice": "required"},
    {"tool_choice": {"type": "function", "function": {"name": "f"}}},
    {"chat_template": "{{ 1 }}"},
    {"chat_template_kwargs": 5},
    {"chat_template_kwargs": {"messages": []}},
    {"continue_final_message": True},
    {"tools": [TOOL] * 1025},
    {"tool_choice": "any", "tools": [TOOL]},
    {"tool_choice": "auto", "tools": [TOOL]},
    {"tool_choice": None, "tools": [TOOL]},
    {"tool_choice": {"type": "function", "function": {"name": "g"}}, "tools": [TOOL]},
]
CASES = [(COMPLETIONS, bad) for bad in BAD_ANYWHERE + BAD_COMPLETIONS] + [
    (CHAT, bad) for bad in BAD_ANYWHERE + BAD_CHATS
]


@pytest.mark.parametrize("path", [CHAT, "/tokenize"])
@pytest.mark.parametrize("role", ["user", "tool"])
def test_media_are_refused_because_only_the_text_model_is_served(server, path, role):
    kinds = ["image_url", "input_image", "image_embeds", "video_url", "audio_url", "input_audio", "file"]
    parts = [({"type": kind, kind: {"url": "data:,"}}, "type") for kind in kinds]
    parts += [(text | {"image_url": "data:,"}, "image_url") for text in ({}, {"type": "text", "text": "A"})]
    for part, key in parts:
        content = [{"type": "text", "text": "What is this?"}, part]
        status, reply = server.exchange(path, {"messages": [{"role": role, "content": content}]})
        assert (status, reply["error"]["param"]) == (400, "messages")
        assert reply["error"]["message"].startswith(f"`messages[0].content[1].{key}`")
        assert "only the text model is served" in reply["error"]["message"]


@pytest.mark.parametrize("key", ["images", "videos", "audio"])
def test_media_beside_the_content_are_refused_too(server, key):
    message = {"role": "user", "content": "What is this?"}
    status, reply = server.exchange(CHAT, {"messages": [message | {key: ["AA"]}]})
    assert status == 400
    assert reply["error"]["message"].startswith(f"`messages[0].{key}`")
    assert server.exchange(CHAT, {"messages": [message | {key: []}], "max_tokens": 1})[0] == 200


@pytest.mark.parametrize(("path", "bad"), CASES, ids=lambda value: str(value)[:40])
def test_the_field_is_named_before_any_stream_opens(server, path, bad):
    field = next(iter(bad))
    for stream in False, True:
        status, reply = server.exchange(path, GOOD[path] | {"stream": stream} | bad)
        assert status == 400
        assert field in reply["error"].pop("message")
        assert reply == {"error": {"type": "BadRequestError", "param": field, "code": 400}}


def test_other_requests_go_on(server):
    body = {"prompt": "Once", "temperature": 0, "max_tokens": 200, "ignore_eos": True}
    stream = server.stream(COMPLETIONS, **body)
    first = next(stream)
    assert {server.exchange(path, GOOD[path] | bad)[0] for path, bad in CASES} == {400}
    text = "".join(event["choices"][0]["text"] for event in [first, *stream])
    assert text == server.complete(**body)["choices"][0]["text"]


@pytest.mark.parametrize("path", GOOD)
def test_neutral_values_pass(server, path):
    neutral = {
        "presence_penalty": 0.0,
        "frequency_penalty": "0",
        "repetition_penalty": 1.0,
        "logit_bias": {},
        "allowed_token_ids": None,
        "bad_words": [],
        "min_tokens": 0,
        "use_beam_search": False,
        "response_format": {"type": "text"},
        "stream_options": {},
        "priority": 0,
        "user": "somebody",
        "structured_outputs": {"json": None, "disable_fallback": False},
        "spaces_between_special_tokens": False,
    }
    server.call(path, GOOD[path] | neutral)


@pytest.mark.parametrize(
    "fields", [{"max_tokens": 4096}, {"prompt": [5] * 5000}, {"prompt": "a " * 2_000_000}]
)
def test_the_words_that_clients_look_for_on_overflow(server, fields):
    _, reply = server.exchange(COMPLETIONS, GOOD[COMPLETIONS] | fields)
    assert "maximum context length is 4096 tokens" in reply["error"]["message"]


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"[]",
        b'{"prompt": "\xff"}',
        rb'{"prompt": "\ud83d"}',
        b'{"prompt": "a", "temperature": 1e999}',
        b'{"prompt": "a", "x": ' + b"[" * 100_000 + b"]" * 100_000 + b"}",
        b'{"prompt": "a"' + b"".join(b', "%d": 0' % key for key in range(5000)) + b"}",
    ],
    ids=lambda body: repr(body[:30]),
)
def test_bad_json(server, body):
    status, reply = server.exchange(COMPLETIONS, body)
    assert (status, reply["error"]["code"]) == (400, 400)


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/tokenize", {}, "prompt"),
        ("/tokenize", {"prompt": [5]}, "prompt"),
        ("/tokenize", GOOD[COMPLETIONS] | GOOD[CHAT], "prompt"),
        ("/detokenize", {}, "tokens"),
        ("/detokenize", {"tokens": [1024]}, "tokens"),
    ],
)
def test_tokenizer_routes(server, path, body, field):
    status, reply = server.exchange(path, body)
    assert (status, reply["error"]["param"]) == (400, field)


def test_tokenizer_routes_bound_their_replies(server):
    (long_token,) = server.call("/tokenize", {"prompt": "<|endoftext|>"})["tokens"]
    _, reply = server.exchange("/detokenize", {"tokens": [long_token] * (2**25 // 13 + 1)})
    assert reply["error"]["message"] == "`tokens` come to more than 33554432 bytes"
    _, reply = server.exchange("/tokenize", {"prompt": ("~" * 63 + "\n") * (2**17 + 1)})
    assert reply["error"]["message"] == "`prompt` has more than 8388608 tokens"


def test_nested_objects_are_read_in_linear_time(server):
    """Copying an object's members as it grows would take minutes here."""
    value = [[]] * 1_000_000
    for _ in range(120):
        value = {"first": value} | dict.fromkeys(range(64))
    connection = server.begin("/tokenize", {"prompt": "a", "unknown": value})
    connection.sock.settimeout(30)
    assert connection.getresponse().status == 200
    connection.close()


def test_an_unstreamed_reply_has_a_limit(server):
    body = {"prompt": ["a"] * 32, "n": 128, "max_tokens": 100, "logprobs": 20}
    status, reply = server.exchange(COMPLETIONS, body)
    assert (status, reply["error"]["param"]) == (400, "max_tokens")
    assert "stream the reply" in reply["error"]["message"]


def test_wrong_model_route_method_and_media_type(server):
    status, reply = server.exchange(CHAT, GOOD[CHAT] | {"model": "other"})
    assert (status, reply["error"]["type"], reply["error"]["param"]) == (404, "NotFoundError", "model")
    assert server.exchange("/v1/embeddings", {})[0] == 404
    assert server.exchange(CHAT)[0] == 405
    assert server.exchange(CHAT, GOOD[CHAT], {"Content-Type": "text/plain"})[0] == 415
    for headers, status in [({}, 200), ({"Origin": "https://page.example"}, 415)]:
        connection = server.connect()
        connection.request("POST", CHAT, json.dumps(GOOD[CHAT]), headers)
        assert connection.getresponse().status == status
        connection.close()
    assert server.exchange(CHAT, GOOD[CHAT], {"Content-Type": "Application/JSON; charset=utf-8"})[0] == 200


def test_prompts_stay_out_of_the_log(server):
    server.complete(prompt="a private matter", max_tokens=1)
    server.exchange(COMPLETIONS, {"prompt": "a private matter", "max_tokens": "a private matter"})
    assert "private" not in server.log()
