"""/v1/messages and its count_tokens."""

import json

import pytest
from agent_protocols import (
    ANSWER,
    CITY,
    FORECAST,
    MESSAGES,
    THOUGHT,
    agent_server,
    calling_script,
    events,
    message_both_ways,
    prompt_of,
    request,
)

WEATHER = {"name": "get_weather", "input_schema": CITY}
USER = {"role": "user", "content": "Go"}
ASK = {"messages": [USER], "max_tokens": 100}
WHO = {"messages": [{"role": "user", "content": "你是谁？"}], "max_tokens": 100, "temperature": 0}
CACHED = {"cache_control": {"type": "ephemeral"}}


def text(words):
    return {"type": "text", "text": words}


def test_a_tool_loop_reports_its_cached_tokens(agent):
    shared = {
        "tools": [WEATHER | CACHED],
        "system": [text("A new system prompt.") | CACHED],
        "max_tokens": 100,
    } | CACHED
    first = message_both_ways(agent, messages=[USER], **shared)
    thinking, call = first["content"]
    assert (thinking["thinking"], call["name"], call["input"]) == (THOUGHT, "get_weather", {"city": "Paris"})
    assert (first["stop_reason"], first["usage"]["output_tokens_details"]) == (
        "tool_use",
        {"thinking_tokens": 2},
    )

    result = {"type": "tool_result", "tool_use_id": call["id"], "content": FORECAST}
    history = [
        USER,
        {"role": "assistant", "content": first["content"]},
        {"role": "user", "content": [result]},
    ]
    second = message_both_ways(agent, messages=history, **shared)
    assert (second["content"][-1], second["stop_reason"]) == (text(ANSWER), "end_turn")
    usage = second["usage"]
    assert usage["cache_read_input_tokens"] > 200
    counted = agent.call(f"{MESSAGES}/count_tokens", shared | {"messages": history})
    assert counted == {"input_tokens": usage["input_tokens"] + usage["cache_read_input_tokens"]}
    assert "cache_control" not in agent.log()


def test_no_tokens_only_fill_the_cache(agent):
    body = {"messages": [{"role": "user", "content": "Warm me. " * 20}]}
    warming = agent.call(MESSAGES, body | {"max_tokens": 0})
    assert (warming["content"], warming["stop_reason"], warming["usage"]["output_tokens"]) == (
        [],
        "max_tokens",
        0,
    )
    assert agent.call(MESSAGES, body | {"max_tokens": 1})["usage"]["input_tokens"] <= 16


def test_a_call_that_breaks_off_is_never_a_tool_use(agent, grammars):
    for choice in {"type": "auto"}, {"type": "any"}:
        message = message_both_ways(agent, **ASK | {"max_tokens": 10}, tools=[WEATHER], tool_choice=choice)
        assert ([block["type"] for block in message["content"]], message["stop_reason"]) == (
            ["thinking", "text"],
            "max_tokens",
        )
        assert message["content"][1]["text"].endswith('{"city": "Par')


def test_input_streams_as_it_comes_only_if_a_tool_asks(agent):
    def pieces(tool):
        stream = events(agent, MESSAGES, **ASK, tools=[tool])
        return [
            event["delta"]["partial_json"] for event in stream if "partial_json" in event.get("delta", {})
        ]

    eager = pieces(WEATHER | {"eager_input_streaming": True})
    assert len(eager) > 2
    assert pieces(WEATHER) == ["".join(eager)]


def test_numbers_in_an_input_keep_their_digits():
    with agent_server(script=calling_script(arguments=['{"n":\n123456789012345678901234567890}'])) as server:
        message = message_both_ways(server, **ASK, tools=[WEATHER])
        assert message["content"][1]["input"] == {"n": 123456789012345678901234567890}


def test_stop_reasons(talker):
    stopped = message_both_ways(talker, **WHO, stop_sequences=["故事"])
    assert (stopped["stop_reason"], stopped["stop_sequence"]) == ("stop_sequence", "故事")
    assert stopped["content"][-1]["text"].endswith("讲")
    empty = message_both_ways(talker, **WHO, thinking={"type": "disabled"}, stop_sequences=["我"])
    assert empty["content"] == [text("")]
    long = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 32000, "ignore_eos": True}
    assert talker.call(MESSAGES, long)["stop_reason"] == "model_context_window_exceeded"


def test_thinking_has_a_switch_and_a_budget(talker, server):
    def thinking_tokens(**thinking):
        return message_both_ways(talker, **WHO, thinking=thinking)["usage"]["output_tokens_details"][
            "thinking_tokens"
        ]

    assert thinking_tokens(type="adaptive") == thinking_tokens(type="enabled", budget_tokens=99) > 4
    assert (thinking_tokens(type="enabled", budget_tokens=4), thinking_tokens(type="disabled")) == (4, 0)
    without_parser = server.call(MESSAGES, WHO | {"thinking": {"type": "enabled", "budget_tokens": 2}})
    assert [block["type"] for block in without_parser["content"]] == ["text"]


def test_an_output_format_holds_the_answer(talker, grammars):
    schema = {
        "type": "object",
        "properties": {"ok": {"const": 7}},
        "required": ["ok"],
        "additionalProperties": False,
    }
    message = message_both_ways(
        talker, **WHO, output_config={"format": {"type": "json_schema", "schema": schema}}
    )
    assert json.loads(message["content"][-1]["text"]) == {"ok": 7}


def test_every_kind_of_block_reaches_the_prompt(agent):
    def change(kind, tool):
        return {"type": f"tool_{kind}", "tool": tool}

    document = {"type": "document", "title": "TITLE", "source": {"type": "text", "data": "BODY"}}
    found = {"type": "search_result", "title": "HIT", "source": "URL", "content": [text("LINE")]}
    failed = {
        "type": "tool_result",
        "tool_use_id": "c1",
        "is_error": True,
        "content": [text("no such city"), document, found],
    }
    clock = {"name": "clock", "input_schema": {}, "input_examples": [{"zone": "UTC"}]}
    changes = [
        change("addition", {"type": "tool_definition", "definition": clock}),
        change("removal", {"type": "tool_reference", "name": "get_weather"}),
    ]
    messages = [
        USER,
        {
            "role": "assistant",
            "content": [
                {"type": "redacted_thinking", "data": "x"},
                {"type": "tool_use", "id": "c1", "name": "f", "input": {}},
            ],
        },
        {"role": "user", "content": [text("AFTER"), failed]},
        {"role": "system", "content": [text("REMINDER"), *changes]},
        {"role": "assistant", "content": "PREFILL"},
    ]
    system = [text("x-anthropic-billing-header: cch=1"), text("RULES")]
    prompt = prompt_of(
        agent,
        agent.call(MESSAGES, {"messages": messages, "system": system, "tools": [WEATHER], "max_tokens": 1}),
    )
    expected = [
        '"clock"',
        "UTC",
        "RULES",
        "toolc1\nError: no such city\nTITLE\nBODY\nHIT\nURL\nLINE",
        "AFTER",
        "REMINDER",
    ]
    places = [prompt.index(words) for words in expected]
    assert places == sorted(places)
    assert prompt.endswith("assistant\nPREFILL")
    assert "get_weather" not in prompt
    assert "billing" not in prompt


def test_assistant_messages_in_a_row_are_one_turn(agent):
    def prompt(*contents):
        turns = [{"role": "assistant", "content": content} for content in contents]
        return prompt_of(agent, agent.call(MESSAGES, {"messages": [USER, *turns, USER], "max_tokens": 1}))

    call = {"type": "tool_use", "id": "c1", "name": "f", "input": {}}
    assert prompt("The answer", " is", [call]) == prompt([text("The answer is"), call])


def test_system_messages_are_cleared_and_change_the_tools_and_the_effort(agent):
    def prompt(*messages):
        return prompt_of(
            agent, agent.call(MESSAGES, ASK | {"messages": [USER, *messages], "tools": [WEATHER]})
        )

    def changes(*kinds):
        tool = {"type": "tool_reference", "name": "get_weather"}
        return {"role": "system", "content": [{"type": f"tool_{kind}", "tool": tool} for kind in kinds]}

    once = {"role": "system", "content": "ONCE", "clear_at": "next_user_message"}
    assert ["ONCE" in prompt(once), "ONCE" in prompt(once, USER)] == [True, False]
    assert "get_weather" not in prompt(changes("removal", "removal"))
    assert prompt(changes("removal", "addition")) == prompt()
    assert prompt({"role": "system", "output_config": {"effort": "none"}}).endswith("</think>\n\n")


def error_of(outcome):
    status, reply = outcome
    assert (list(reply), list(reply["error"]), reply["type"]) == (
        ["type", "error"],
        ["type", "message"],
        "error",
    )
    return status, reply["error"]["type"], reply["error"]["message"]


def blocks(role, *content):
    return {"messages": [USER, {"role": role, "content": list(content)}]}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"max_tokens": None}, "`max_tokens` is required"),
        ({"max_tokens": -1}, "`max_tokens` must be"),
        ({"messages": [], "system": "a"}, "`messages` must not be empty"),
        ({"messages": [{"role": "tool", "content": "a"}]}, "`messages[0].role` must be"),
        ({"messages": [{"role": "user", "content": 1}]}, "`messages[0].content` must be a string or"),
        (
            {"messages": [{"role": "user", "content": "a" * 5000}]},
            "prompt is too long: `messages` does not fit",
        ),
        (blocks("user", {"type": "image", "source": {}}), '`messages[1].content[0].type` is "image"'),
        (
            blocks("user", {"type": "document", "source": {"type": "base64"}}),
            "`messages[1].content[0].source.type`",
        ),
        (
            blocks("user", {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "image"}]}),
            ".content[0].content[0].type`",
        ),
        (blocks("user", {"type": "tool_use"}), 'is "tool_use", which is not supported here'),
        (
            blocks("assistant", {"type": "tool_use", "id": "a", "name": "f", "input": "{}"}),
            ".input` must be an object",
        ),
        ({"system": [{"type": "image"}]}, "`system[0].type`"),
        (
            {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
            '`tools[0].type` is "web_search_20250305"',
        ),
        ({"tools": [{"name": "f"}]}, "`tools[0].input_schema` is required"),
        ({"tools": [WEATHER | {"name": f"f{n}"} for n in range(1025)]}, "`tools` has more than 1024"),
        ({"tool_choice": "auto"}, "`tool_choice` must be an object"),
        (
            {"tool_choice": {"type": "tool", "name": "f"}, "tools": [WEATHER]},
            "`tool_choice` names a function",
        ),
        (
            {"thinking": {"type": "enabled", "budget_tokens": 100}},
            "`thinking.budget_tokens` must be less than",
        ),
        ({"thinking": {"type": "deep"}}, "`thinking.type` must be"),
        ({"stop_sequences": ["a", ""]}, "`stop_sequences[1]` must not be empty"),
        ({"stop_sequences": ["a"] * 1025}, "`stop_sequences` has more than 1024"),
        ({"top_p": 2}, "`top_p` must be"),
        ({"mcp_servers": [{}]}, "`mcp_servers` is not supported"),
    ],
)
def test_a_bad_request_is_refused_by_its_field(agent, fields, words):
    status, kind, message = error_of(agent.exchange(MESSAGES, ASK | {"stream": True} | fields))
    assert (status, kind) == (400, "invalid_request_error")
    assert words in message


def test_a_thread_is_refused_with_the_code_that_makes_clients_send_whole_conversations(agent):
    for path in MESSAGES, f"{MESSAGES}/count_tokens":
        status, reply = agent.exchange(path, ASK | {"thread": {"type": "create"}})
        assert (status, reply["error"]["details"]) == (400, {"error_code": "thread_unsupported_request"})


def test_every_other_refusal_has_anthropics_shape():
    with agent_server("--api-key", "secret") as server:
        key = {"x-api-key": "secret"}
        assert server.exchange(MESSAGES, ASK, key | {"Authorization": "Bearer other"})[0] == 200
        assert (
            server.exchange(MESSAGES, ASK, {"Authorization": "Bearer secret", "x-api-key": "other"})[0] == 200
        )
        outcomes = [
            server.exchange(MESSAGES, ASK, {"x-api-key": "other"}),
            server.exchange(MESSAGES, ASK | {"model": "claude"}, key),
            server.exchange(f"{MESSAGES}/batches", ASK, key),
            server.exchange("/v1/models/claude", None, key | {"anthropic-version": "2023-06-01"}),
            request(server, "GET", MESSAGES, key),
            request(server, "POST", MESSAGES, key | {"Content-Length": str(33 << 20)}),
            request(server, "POST", MESSAGES, {f"h{n}": "a" for n in range(300)}),
            server.exchange(f"{MESSAGES}/count_tokens", b"{", key),
        ]
    assert [error_of(outcome)[:2] for outcome in outcomes] == [
        (401, "authentication_error"),
        *[(404, "not_found_error")] * 3,
        (405, "invalid_request_error"),
        (413, "request_too_large"),
        (431, "invalid_request_error"),
        (400, "invalid_request_error"),
    ]


def test_a_failure_in_a_stream_is_an_error_event(talker, grammars):
    body = WHO | {"guided_choice": ["a"], "allowed_token_ids": [5], "thinking": {"type": "disabled"}}
    start, error = events(talker, MESSAGES, **body)
    assert (start["type"], error["error"]["type"]) == ("message_start", "invalid_request_error")
