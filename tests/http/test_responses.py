"""/v1/responses, apart from its store."""

import json

import pytest
from agent_protocols import (
    ANSWER,
    CITY,
    FORECAST,
    RESPONSES,
    THOUGHT,
    agent_server,
    calling_script,
    events,
    joined_response,
    prompt_of,
    respond_both_ways,
)

WEATHER = {"type": "function", "name": "get_weather", "parameters": CITY}
CLOCK = {
    "type": "function",
    "name": "get_time",
    "parameters": {"type": "object", "additionalProperties": False},
}
UNTHINKING = {"reasoning": {"effort": "none"}, "temperature": 0}


def kinds(response):
    return [(item["type"], item["status"]) for item in response["output"]]


def text_of(response):
    return "".join(item["content"][0]["text"] for item in response["output"] if item["type"] == "message")


def test_a_tool_loop(agent):
    first = respond_both_ways(
        agent, input="Weather?", tools=[WEATHER], instructions="Be brief.", temperature=0.7
    )
    reasoning, call = first["output"]
    assert reasoning["content"] == [{"type": "reasoning_text", "text": THOUGHT}]
    assert (call["name"], call["arguments"], call["status"]) == (
        "get_weather",
        '{"city": "Paris"}',
        "completed",
    )
    assert first["usage"]["output_tokens_details"] == {"reasoning_tokens": 2}
    echoed = {"status": "completed", "instructions": "Be brief.", "tools": [WEATHER], "temperature": 0.7}
    assert first | echoed == first

    result = {"type": "function_call_output", "call_id": call["call_id"], "output": FORECAST}
    history = [{"role": "user", "content": "Weather?"}, *first["output"], result]
    second = respond_both_ways(agent, input=history, tools=[WEATHER], instructions="Be brief.", store=False)
    assert text_of(second) == ANSWER
    assert f"<think>{THOUGHT}</think>" in prompt_of(agent, second)
    assert second["usage"]["input_tokens_details"]["cached_tokens"] >= first["usage"]["input_tokens"] - 16


@pytest.mark.parametrize(
    ("limit", "items"),
    [
        (3, [("reasoning", "incomplete")]),
        (10, [("reasoning", "completed"), ("function_call", "incomplete")]),
        (13, [("reasoning", "completed"), ("function_call", "completed")]),
    ],
)
def test_the_item_that_is_cut_is_incomplete(agent, limit, items):
    response = respond_both_ways(agent, input="Go", tools=[WEATHER], max_output_tokens=limit)
    assert kinds(response) == items
    assert (response["status"], response["incomplete_details"]) == (
        "incomplete",
        {"reason": "max_output_tokens"},
    )


def test_a_limit_beyond_the_context_is_clipped(agent):
    assert agent.call(RESPONSES, {"input": "Go", "max_output_tokens": 10**6})["status"] == "completed"


def test_reasoning_can_be_left_out_or_cut_short(agent, talker):
    response = respond_both_ways(agent, input="Go", tools=[WEATHER], include_reasoning=False)
    assert kinds(response) == [("function_call", "completed")]
    response = respond_both_ways(
        talker, input="你是谁？", thinking_token_budget=4, temperature=0, max_output_tokens=30
    )
    assert response["usage"]["output_tokens_details"]["reasoning_tokens"] == 4


def test_custom_tools_in_a_namespace():
    patch = {
        "type": "custom",
        "name": "patch",
        "format": {"type": "grammar", "syntax": "lark", "definition": "start: X"},
    }
    added = {
        "type": "additional_tools",
        "tools": [{"type": "namespace", "name": "files", "description": "Edits.", "tools": [patch]}],
    }
    history = [added, {"role": "user", "content": "Go"}]
    with agent_server(
        "--enable-log-requests", script=calling_script("files__patch", ['{"input": "+a\\n', '-\\u00e9"}'])
    ) as server:
        first = respond_both_ways(server, input=history)
        call = first["output"][1]
        assert [call[key] for key in ("type", "namespace", "name", "input")] == [
            "custom_tool_call",
            "files",
            "patch",
            "+a\n-é",
        ]
        assert all(words in prompt_of(server, first) for words in ("files__patch", "Edits.", "start: X"))
        result = {"type": "custom_tool_call_output", "call_id": call["call_id"], "output": FORECAST}
        second = server.call(RESPONSES, {"input": [*history, call, result]})
        assert text_of(second) == ANSWER
        assert '"name": "files__patch", "arguments": {"input": "+a\\n-é"}' in prompt_of(server, second)


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_only_allowed_tools_are_called_though_the_prompt_has_all(agent, grammars, mode):
    def named_in(reply):
        return [name for name in ("get_weather", "get_time") if name in json.dumps(reply)]

    allowed = {"type": "allowed_tools", "mode": mode, "tools": [{"type": "function", "name": "get_time"}]}
    body = {"input": "Go", "tools": [WEATHER, CLOCK], "max_output_tokens": 90, "temperature": 0}
    free, held = agent.call(RESPONSES, body), agent.call(RESPONSES, body | {"tool_choice": allowed})
    assert (named_in(free["output"]), named_in(held["output"])) == (["get_weather"], ["get_time"])
    assert prompt_of(agent, free) == prompt_of(agent, held)

    tools = [
        {"function": {"name": tool["name"], "parameters": tool["parameters"]}} for tool in (WEATHER, CLOCK)
    ]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools[1:]}}
    chat = agent.chat(
        messages=[{"role": "user", "content": "Go"}],
        tools=tools,
        tool_choice=choice,
        max_tokens=90,
        temperature=0,
    )
    assert named_in(chat["choices"]) == ["get_time"]
    assert prompt_of(agent, chat) == prompt_of(agent, held)


def test_a_text_format_holds_the_answer(talker, grammars):
    schema = {
        "type": "object",
        "properties": {"ok": {"const": 7}},
        "required": ["ok"],
        "additionalProperties": False,
    }
    text = {"format": {"type": "json_schema", "name": "answer", "schema": schema, "strict": True}}
    response = respond_both_ways(talker, input="Hi", text=text, **UNTHINKING)
    assert (json.loads(text_of(response)), response["text"]) == ({"ok": 7}, text)


def test_logprobs_are_those_of_the_text_alone(talker):
    body = {"temperature": 0, "top_logprobs": 2}
    response = respond_both_ways(talker, input="你是谁？", include=["message.output_text.logprobs"], **body)
    (part,) = response["output"][-1]["content"]
    assert bytes(byte for entry in part["logprobs"] for byte in entry["bytes"]).decode() == part["text"]
    (choice,) = talker.chat(messages=[{"role": "user", "content": "你是谁？"}], logprobs=True, **body)[
        "choices"
    ]
    assert part["logprobs"] == choice["logprobs"]["content"][-1 - len(part["logprobs"]) : -1]


def test_an_incomplete_last_message_is_continued(talker):
    history = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Once", "status": "incomplete"},
    ]
    assert prompt_of(talker, talker.call(RESPONSES, {"input": history, "max_output_tokens": 1})).endswith(
        "\nOnce"
    )


def test_a_continued_message_is_one_turn_in_later_prompts(agent):
    start = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Once", "status": "incomplete"},
    ]
    first = agent.call(RESPONSES, {"input": start})
    second = agent.call(RESPONSES, {"input": "And?", "previous_response_id": first["id"]})
    assert f"assistant\nOnce{text_of(first)}<|im_end|>" in prompt_of(agent, second)


def test_a_later_developer_message_leaves_the_prefix_alone(agent):
    start = [{"role": "developer", "content": "FIRST"}, {"role": "user", "content": "Hi"}]
    before, after = (
        prompt_of(agent, agent.call(RESPONSES, {"input": items, "instructions": "RULES"}))
        for items in (start, [*start, {"role": "developer", "content": "LATER"}])
    )
    assert "system\nRULES\n\nFIRST" in before
    assert after == before.replace(
        "<|im_start|>assistant", "<|im_start|>system\nLATER<|im_end|>\n<|im_start|>assistant"
    )


def test_compaction_is_not_a_route(agent):
    status, reply = agent.exchange(f"{RESPONSES}/compact", {"input": "Go"})
    assert (status, reply["error"]["message"]) == (404, "there is no route POST /v1/responses/compact")


def test_truncation_drops_whole_turns_from_the_start(agent):
    def step(number):
        call = {"type": "function_call", "call_id": f"c{number}", "name": "f", "arguments": "{}"}
        return [call, {"type": "function_call_output", "call_id": f"c{number}", "output": "x" * 400}]

    old = [{"role": "user", "content": "OLD" * 300}, {"role": "assistant", "content": "Yes."}]
    steps = [item for number in range(12) for item in step(number)]
    body = {"instructions": "RULES", "input": [*old, {"role": "user", "content": "TASK"}, *steps]}
    status, reply = agent.exchange(RESPONSES, body)
    assert (status, reply["error"]["param"]) == (400, "input")
    assert "maximum context length is 4096 tokens" in reply["error"]["message"]

    response = agent.call(RESPONSES, body | {"truncation": "auto"})
    prompt = prompt_of(agent, response)
    assert 3072 - 600 < response["usage"]["input_tokens"] <= 3072
    assert [words in prompt for words in ("RULES", "OLD", "TASK", "toolc0\n", "toolc11\n")] == [
        True,
        False,
        True,
        False,
        True,
    ]
    assert prompt.count("<tool_call>") == prompt.count("<|im_start|>tool")
    short = agent.call(RESPONSES, {"input": [*old, *step(0)], "truncation": "auto"})
    assert "OLD" in prompt_of(agent, short)


def test_a_failure_in_a_stream_ends_it_with_both_events(talker, grammars):
    body = {"input": "Hi", "guided_choice": ["a"], "allowed_token_ids": [5], **UNTHINKING}
    *_, error, failed = events(talker, RESPONSES, **body)
    assert (error["type"], failed["type"], failed["response"]["status"]) == (
        "error",
        "response.failed",
        "failed",
    )
    assert (
        failed["response"]["error"]
        == error["error"]
        == {"code": "invalid_prompt", "message": error["message"]}
    )
    assert talker.call(f"{RESPONSES}/{failed['response']['id']}") == failed["response"]
    assert talker.exchange(RESPONSES, body)[0] == 400


def user(*content):
    return {"input": [{"role": "user", "content": list(content)}]}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"input": None}, "`input` is required"),
        ({"input": []}, "`input` must not be empty"),
        ({"input": 7}, "`input` must be a string or an array"),
        ({"input": [None]}, "`input[0]` must be an object"),
        ({"input": [{"role": "robot", "content": "a"}]}, "`input[0].role` must be"),
        ({"input": [{"role": "user"}]}, "`input[0].content` is required"),
        ({"input": [{"type": "web_search_call"}]}, '`input[0].type` is "web_search_call"'),
        ({"input": [{"type": "function_call_output", "output": "a"}]}, "`input[0].call_id` is required"),
        (user({"type": "input_image", "image_url": "a"}), '`input[0].content[0].type` is "input_image"'),
        (user({"type": "input_file", "file_id": "a"}), '`input[0].content[0].type` is "input_file"'),
        *[
            ({"tools": [WEATHER, {"type": kind}]}, f'`tools[1].type` is "{kind}", a hosted')
            for kind in (
                "web_search",
                "file_search",
                "code_interpreter",
                "mcp",
                "computer",
                "shell",
                "tool_search",
            )
        ],
        ({"tools": [{"type": "function", "function": WEATHER}]}, "`tools[0].name` is required: in this API"),
        ({"tools": [WEATHER | {"parameters": 1}]}, "`tools[0].parameters` must be an object"),
        ({"tools": [CLOCK | {"name": f"f{n}"} for n in range(1025)]}, "`tools` has more than 1024"),
        ({"tool_choice": {"type": "web_search"}}, '`tool_choice.type` is "web_search"'),
        (
            {"tool_choice": {"type": "function", "name": "f"}, "tools": [CLOCK]},
            "`tool_choice.name` names a tool",
        ),
        (
            {"tool_choice": {"type": "allowed_tools", "mode": "required", "tools": []}},
            "`tool_choice` requires a call",
        ),
        ({"text": {"format": {"type": "json_schema"}}}, "`text.format.schema` is required"),
        ({"max_output_tokens": 0}, "`max_output_tokens` must be"),
        ({"temperature": -1}, "`temperature` must be"),
        ({"top_logprobs": 21}, "`top_logprobs` must be"),
        ({"stop": ["a"] * 1025}, "`stop` has more than 1024"),
        ({"metadata": {"a": 1}}, "`metadata.a` must be a string"),
        ({"truncation": "left"}, "`truncation` must be"),
        ({"background": True, "store": False}, "`background` needs `store`"),
        ({"conversation": "conv_1"}, "`conversation` is not supported"),
        ({"prompt": {"id": "a"}}, "`prompt` is not supported"),
        ({"response_format": {"type": "json_object"}}, "`response_format` is not supported"),
        ({"max_tokens": 2}, "`max_tokens` is not supported"),
        ({"n": 2}, "`n` is not supported"),
    ],
)
def test_a_bad_request_is_refused_by_its_field(agent, fields, words):
    status, reply = agent.exchange(RESPONSES, {"input": "Go", "stream": True} | fields)
    assert (status, reply["error"]["param"]) == (400, next(iter(fields)))
    assert words in reply["error"]["message"]


def test_a_stream_that_is_not_stored_has_the_same_events(agent):
    assert joined_response(events(agent, RESPONSES, input="Go", store=False))["store"] is False
