"""gpt-oss's chat format, from a model that writes what each test tells it to."""

import json

import pytest
from agent_protocols import message_both_ways, prompt_of, respond_both_ways
from moesaic_server import ROOT, run, wait_until
from replies import chat_both_ways
from scripted_model import scripted_server, write_model

SPECIAL = ["<|return|>", "<|call|>", "<|start|>", "<|end|>", "<|channel|>", "<|message|>", "<|constrain|>"]
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}{% if m.role == 'assistant' %}<|channel|>final{% endif %}"
    "<|message|>{{ m.content }}<|end|>{% endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)
PUBLISHED_TEMPLATE = ROOT.parent / "shared" / "data" / "chat-templates" / "openai-gpt-oss-120b.jinja"
NEXT = ["<|end|>", "<|start|>", "assistant"]
ANALYSIS = ["<|channel|>", "analysis", "<|message|>", "Think", " twice.", *NEXT]
PREAMBLE = ["<|channel|>", "commentary", "<|message|>", "One moment.", *NEXT]
FINAL = ["<|channel|>", "final", "<|message|>"]
CALL = ["<|channel|>", "commentary", " to=functions.", "weather", " ", "<|constrain|>", "json", "<|message|>"]
ARGUMENTS = ['{"city":', ' "北京"', "}"]
CITY = {"type": "object", "properties": {"city": {"enum": ["北京"]}}, "required": ["city"]}
WEATHER = {"type": "function", "function": {"name": "weather", "description": "Looks.", "parameters": CITY}}
STRICT = {"type": "function", "function": WEATHER["function"] | {"strict": True}}
CALLED = [{"type": "function", "function": {"name": "weather", "arguments": '{"city": "北京"}'}}]
USER = {"role": "user", "content": "Go."}


def serving(*script, template=TEMPLATE, flags=()):
    return scripted_server(list(script), SPECIAL, template, *flags)


def ask(server, **fields):
    choice = chat_both_ways(server, **{"messages": [USER], "temperature": 0, "max_tokens": 60} | fields)
    message = choice["message"]
    return message["reasoning"], message["content"], message.get("tool_calls"), choice["finish_reason"]


@pytest.fixture(scope="module")
def answering():
    with serving(*ANALYSIS, *FINAL, "The final", " word", ", I think.", "<|return|>") as server:
        yield server


@pytest.fixture(scope="module")
def calling():
    with serving(*ANALYSIS, *CALL, *ARGUMENTS, "<|call|>") as server:
        yield server


def test_content_and_reasoning_are_clean_without_any_flag(answering):
    assert ask(answering) == ("Think twice.", "The final word, I think.", None, "stop")
    assert ask(answering, skip_special_tokens=False, include_reasoning=False)[:2] == (None, ask(answering)[1])
    usage = answering.chat(messages=[USER], temperature=0)["usage"]
    assert (usage["completion_tokens"], usage["completion_tokens_details"]) == (15, {"reasoning_tokens": 2})


def test_a_reply_that_is_cut_anywhere_shows_no_markup(answering):
    for limit in range(1, 15):
        reasoning, content, _, finish = ask(answering, max_tokens=limit)
        assert "Think twice.".startswith(reasoning or "")
        assert "The final word, I think.".startswith(content or "")
        assert finish == "length"


def test_stop_strings_apply_to_the_content_alone(answering):
    assert ask(answering, stop=["assistant", "twice", "final"])[:2] == ("Think twice.", "The ")
    assert ask(answering, stop="d,", include_stop_str_in_output=True)[1] == "The final word,"
    assert ask(answering, stop="d,", min_tokens=14)[1] == "The final word, I think."
    assert ask(answering, stop="think.!")[1] == "The final word, I think."


def test_a_completion_keeps_the_markup(answering):
    text = answering.complete(prompt="<|start|>assistant", temperature=0, max_tokens=5)["choices"][0]["text"]
    assert text == "<|channel|>analysis<|message|>Think twice."


def test_a_continued_message_is_content():
    with serving(" upon", " a time", "<|return|>") as server:
        messages = [USER, {"role": "assistant", "content": "Once"}]
        fields = {"messages": messages, "continue_final_message": True, "add_generation_prompt": False}
        assert ask(server, **fields, tools=[WEATHER]) == (None, " upon a time", None, "stop")


def test_a_preamble_is_content_and_call_ends_the_reply():
    flags = [
        "--reasoning-parser",
        "openai_gptoss",
        "--tool-call-parser",
        "openai",
        "--enable-auto-tool-choice",
    ]
    with serving(*ANALYSIS, *PREAMBLE, *CALL, *ARGUMENTS, "<|call|>", "Made up.", flags=flags) as server:
        assert ask(server, tools=[WEATHER]) == ("Think twice.", "One moment.", CALLED, "tool_calls")
        assert ask(server, tools=[WEATHER], stop=".{")[1:3] == ("One moment.", CALLED)


def test_a_call_that_is_cut_or_not_allowed_is_no_call(calling):
    (cut,) = calling.chat(messages=[USER], tools=[WEATHER], temperature=0, max_tokens=18)["choices"]
    assert (cut["message"]["content"], cut["message"].get("tool_calls")) == ('{"city": "北京"', None)
    assert ask(calling, tools=[WEATHER], tool_choice="none")[1:] == (None, None, "stop")


@pytest.mark.usefixtures("grammars")
def test_every_tool_choice_lets_the_model_write_its_own_call(calling):
    named = {"type": "function", "function": {"name": "weather"}}
    for fields, finish in [
        ({"tools": [STRICT]}, "tool_calls"),
        ({"tools": [WEATHER], "tool_choice": "required"}, "tool_calls"),
        ({"tools": [WEATHER], "tool_choice": named}, "stop"),
        ({"tools": [WEATHER], "response_format": {"type": "json_object"}}, "tool_calls"),
    ]:
        assert ask(calling, **fields) == ("Think twice.", None, CALLED, finish)


@pytest.mark.usefixtures("grammars")
def test_a_model_that_would_answer_is_made_to_call(answering):
    (call,) = ask(answering, tools=[WEATHER], tool_choice="required", max_tokens=200)[2]
    assert (call["function"]["name"], json.loads(call["function"]["arguments"])) == (
        "weather",
        {"city": "北京"},
    )


@pytest.mark.usefixtures("grammars")
def test_a_format_holds_the_final_message(answering):
    tag = {"type": "structural_tag", "format": {"type": "const_string", "value": "The final!"}}
    for fields, content in [
        ({"structured_outputs": {"choice": ["The final!"]}}, "The final!"),
        ({"structured_outputs": {"grammar": 'root ::= "The final" "!"'}}, "The final!"),
        ({"response_format": tag}, "The final!"),
        ({"structured_outputs": {"regex": "The final word.*"}, "stop": [" word", ","]}, "The final word"),
        ({"tools": [STRICT], "stop": " word"}, "The final"),
    ]:
        assert ask(answering, **fields) == ("Think twice.", content, None, "stop")
    place = {"type": "json_schema", "json_schema": {"name": "place", "schema": CITY | {"maxProperties": 1}}}
    assert json.loads(ask(answering, response_format=place, max_tokens=200)[1]) == {"city": "北京"}


@pytest.mark.usefixtures("grammars")
def test_a_format_needs_no_reasoning_and_may_quote_the_markup():
    quote = ['{"a": "', *NEXT, *FINAL, '"}']
    with serving(
        "<|channel|>", "final", " ", "<|constrain|>", "json", "<|message|>", *quote, "<|return|>"
    ) as server:
        assert ask(server, response_format={"type": "json_object"}) == (None, "".join(quote), None, "stop")


@pytest.mark.usefixtures("grammars")
@pytest.mark.parametrize("between", [NEXT[:1], NEXT[1:], []], ids=str)
def test_a_format_holds_when_markup_between_messages_is_missing(between):
    with serving(*ANALYSIS[:-3], *between, *FINAL, "Yes", ", yes.", "<|return|>") as server:
        assert ask(server) == ("Think twice.", "Yes, yes.", None, "stop")
        fields = {"structured_outputs": {"regex": "Yes.*"}, "stop": ["Y", ","]}
        assert ask(server, **fields) == ("Think twice.", "Yes", None, "stop")


@pytest.mark.usefixtures("grammars")
def test_a_format_forces_a_header_after_the_reasoning():
    with serving(*ANALYSIS[:-2], "\n", "Hm", "<|return|>") as server:
        fields = {"structured_outputs": {"choice": ["yes"]}, "max_tokens": 120}
        assert ask(server, **fields) == ("Think twice.", "yes", None, "stop")


@pytest.mark.skipif(not PUBLISHED_TEMPLATE.exists(), reason="../shared/data is absent")
def test_tools_keep_their_format_whatever_their_defaults_or_else_the_log_says_so():
    def prompt(schema):
        tool = {"type": "function", "function": {"name": "f", "parameters": {"properties": {"a": schema}}}}
        return server.chat(messages=[USER], tools=[tool], max_tokens=1, return_prompt_text=True)[
            "prompt_text"
        ]

    with serving("x", "<|return|>", template=PUBLISHED_TEMPLATE.read_text()) as server:
        for schema, default in [
            ({"type": "integer", "enum": [1, 2], "default": 1}, "1"),
            ({"type": "string", "enum": ["a"], "default": None}, "null"),
            ({"type": "string", "enum": ["a"], "default": "a"}, "a"),
            ({"oneOf": [{"type": "string"}, {"type": "boolean"}], "default": True}, "true"),
        ]:
            assert "namespace functions" in prompt(schema)
            assert f"// default: {default}" in prompt(schema)
        assert "plain text" not in server.log()
        for _ in range(2):
            assert "You can call these tools" in prompt({"type": "string", "description": 5})
        wait_until(lambda: "plain text" in server.log())
        assert server.log().count("tools were written as plain text") == 1


def test_what_the_model_cannot_do_is_refused(answering):
    for field, value in ("reasoning_effort", "none"), ("structured_outputs", {"grammar": 'start: "a"'}):
        status, reply = answering.exchange("/v1/chat/completions", {"messages": [USER], field: value})
        assert (status, reply["error"]["param"]) == (400, field)


def test_agents_efforts_become_the_nearest_that_the_model_knows():
    template = "Effort: {{ reasoning_effort }}." + TEMPLATE
    with serving(
        *ANALYSIS, *CALL, *ARGUMENTS, "<|call|>", template=template, flags=["--enable-log-requests"]
    ) as server:
        tool = {"name": "weather", "input_schema": CITY}
        for fields, effort in (
            ({"thinking": {"type": "disabled"}}, "low"),
            ({"output_config": {"effort": "max"}}, "high"),
        ):
            message = message_both_ways(server, messages=[USER], tools=[tool], max_tokens=60, **fields)
            assert prompt_of(server, message).startswith(f"Effort: {effort}.")
            assert (message["content"][0]["thinking"], message["content"][1]["input"]) == (
                "Think twice.",
                {"city": "北京"},
            )
        tool = {"type": "function"} | WEATHER["function"]
        response = respond_both_ways(server, input="Go.", tools=[tool], reasoning={"effort": "minimal"})
        assert prompt_of(server, response).startswith("Effort: low.")
        assert [item["type"] for item in response["output"]] == ["reasoning", "function_call"]
        status, reply = server.exchange("/v1/responses", {"input": "Go.", "reasoning": {"effort": "none"}})
        assert (status, reply["error"]["param"]) == (400, "reasoning")


def test_no_role_can_spell_a_control_token(answering):
    def controls(text):
        messages = [{"role": role, "content": text} for role in ("system", "user", "assistant", "user")]
        return [
            token for token in answering.call("/tokenize", {"messages": messages})["tokens"] if token > 255
        ]

    assert controls("".join(SPECIAL)) == controls("Plain.")


@pytest.mark.skipif(not PUBLISHED_TEMPLATE.exists(), reason="../shared/data is absent")
def test_a_reply_comes_back_in_the_next_prompt_as_it_was_written():
    script = [*ANALYSIS, *PREAMBLE, *CALL, *ARGUMENTS, "<|call|>"]
    with serving(*script, template=PUBLISHED_TEMPLATE.read_text()) as server:
        fields = {"tools": [WEATHER], "reasoning_effort": "low", "temperature": 0, "return_prompt_text": True}
        first = server.chat(messages=[USER], **fields)
        turn = first["choices"][0]["message"]
        result = {"role": "tool", "tool_call_id": turn["tool_calls"][0]["id"], "content": "Dry."}
        second = server.chat(messages=[USER, turn, result], **fields)
    assert "\nReasoning: low\n" in first["prompt_text"]
    assert second["prompt_text"].partition("Go.<|end|><|start|>assistant")[2] == (
        "".join(ANALYSIS + PREAMBLE)
        + ' to=functions.weather<|channel|>commentary json<|message|>{"city": "北京"}<|call|>'
        + '<|start|>functions.weather to=assistant<|channel|>commentary<|message|>"Dry."'
        + "".join(NEXT)
    )


def test_the_chat_command_shows_no_markup(tmp_path):
    model = write_model(tmp_path, [*ANALYSIS, *FINAL, "Hi.", "<|return|>"], SPECIAL, TEMPLATE)
    result = run("chat", model, "--temperature", 0, "--threads", 1, stdin="Go.\nAgain.")
    assert (result.returncode, result.stdout) == (0, "<think>\nThink twice.\n</think>\n\nHi.\n" * 2)
