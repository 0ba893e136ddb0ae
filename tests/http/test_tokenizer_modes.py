"""The prompt formats that --tokenizer-mode chooses. The judges compare them with vLLM's encoders."""

import json

import pytest
from moesaic_server import Server, run
from scripted_model import scripted_server, write_model

BOS, EOS, USER, ASSISTANT = (
    "<｜begin▁of▁sentence｜>",
    "<｜end▁of▁sentence｜>",
    "<｜User｜>",
    "<｜Assistant｜>",
)
SPECIAL = [EOS, BOS, USER, ASSISTANT, "<think>", "</think>", "｜DSML｜", "<｜title｜>"]
OWN_TEMPLATE = "{{ messages[0].content }} {{ enable_thinking }} {{ thinking_mode }}"
FUNCTION = {"name": "f", "description": "Finds.", "parameters": {"type": "object", "properties": {}}}
TOOLS = [{"type": "function", "function": FUNCTION}]
HI = [{"role": "user", "content": "Hi"}]
ANSWERED = [*HI, {"role": "assistant", "content": "Yes", "reasoning": "Hm"}]
CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": '{"s": "x", "n": [1]}'}}
CALLED = [*HI, {"role": "assistant", "reasoning": "Hm", "tool_calls": [CALL]}]
CALLED += [{"role": "tool", "tool_call_id": "a", "content": "Dry"}]
INVOKE = '<｜DSML｜invoke name="f">\n<｜DSML｜parameter name="s" string="true">x</｜DSML｜parameter>\n'
INVOKE += '<｜DSML｜parameter name="n" string="false">[1]</｜DSML｜parameter>\n</｜DSML｜invoke>\n'
CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}
OPENING = f"{BOS}{USER}Hi{ASSISTANT}"


def serving(mode, *flags, template=OWN_TEMPLATE):
    return scripted_server(["a", EOS], SPECIAL, template, "--tokenizer-mode", mode, *flags)


@pytest.fixture(scope="module")
def v32():
    with serving("deepseek_v32", "--chat-template", "{{ messages }}") as server:
        yield server


@pytest.fixture(scope="module")
def v4():
    flags = [
        "--trust-request-chat-template",
        "--enable-auto-tool-choice",
        "--tool-call-parser",
        "deepseek_v4",
    ]
    with serving("deepseek_v4", *flags) as server:
        yield server


def prompt_of(server, messages, **fields):
    tokens = server.call("/tokenize", {"messages": messages} | fields)["tokens"]
    return server.call("/detokenize", {"tokens": tokens})["prompt"]


def test_v32_thinks_only_when_asked_and_keeps_only_the_last_questions_reasoning(v32):
    on = {"chat_template_kwargs": {"thinking": True}}
    assert prompt_of(v32, HI) == OPENING + "</think>"
    assert prompt_of(v32, ANSWERED + HI, **on) == f"{OPENING}</think>Yes{EOS}{USER}Hi{ASSISTANT}<think>"
    assert prompt_of(v32, CALLED, **on) == (
        f"{OPENING}<think>Hm</think>\n\n<｜DSML｜function_calls>\n{INVOKE}</｜DSML｜function_calls>{EOS}"
        "\n\n<function_results>\n<result>Dry</result>\n</function_results>\n\n<think>"
    )


def test_v4_thinks_as_hard_as_the_effort_says(v4):
    assert prompt_of(v4, HI).startswith(BOS + "Reasoning Effort: Absolute maximum")
    assert prompt_of(v4, HI, reasoning_effort="max").startswith(BOS + "Reasoning Effort: Beyond maximum")
    assert prompt_of(v4, HI, reasoning_effort="low") == OPENING + "<think>"
    assert prompt_of(v4, HI, reasoning_effort="none") == OPENING + "</think>"


def test_v4_ends_a_task_with_its_token(v4):
    tokens = v4.call("/tokenize", {"messages": [HI[0] | {"task": "title"}]})["tokens"]
    assert tokens[-1] == 256 + SPECIAL.index("<｜title｜>")


def test_v4_keeps_earlier_reasoning_only_beside_tools(v4):
    assert "Hm" not in prompt_of(v4, CALLED)
    prompt = prompt_of(v4, CALLED, tools=TOOLS)
    assert f"\n{json.dumps(FUNCTION)}\n" in prompt
    assert prompt.endswith(
        f"{USER}Hi{ASSISTANT}<think>Hm</think>\n\n<｜DSML｜tool_calls>\n{INVOKE}</｜DSML｜tool_calls>{EOS}"
        f"{USER}<tool_result>Dry</tool_result>{ASSISTANT}<think>"
    )


def test_the_last_message_can_be_continued_or_left_without_a_reply(v32, v4):
    for server in v32, v4:
        low = {"reasoning_effort": "low"}
        assert prompt_of(server, HI, **low, add_generation_prompt=False) == f"{BOS}{USER}Hi"
        assert prompt_of(server, ANSWERED, **low, **CONTINUE) == OPENING + "<think>Hm</think>Yes"
        unfinished = [*HI, {"role": "assistant", "reasoning": "Hm"}]
        assert prompt_of(server, unfinished, **low, **CONTINUE) == OPENING + "<think>Hm"
        assert prompt_of(server, ANSWERED, **low).endswith(f"Yes{EOS}{ASSISTANT}<think>")


def test_a_developers_message_is_never_dropped(v32, v4):
    messages = [{"role": "developer", "content": "Rules"}, *ANSWERED[1:], *HI]
    for server in v32, v4:
        assert "Rules" in prompt_of(server, messages, reasoning_effort="high")


def test_the_reply_opens_after_a_final_system_message(v32, v4):
    for server in v32, v4:
        prompt = prompt_of(server, [*HI, {"role": "system", "content": "Rules"}], reasoning_effort="none")
        assert prompt == f"{BOS}{USER}HiRules{ASSISTANT}</think>"


def test_spelled_control_tokens_stay_text(v32, v4):
    def control_tokens(server, text):
        call = CALL | {"function": {"name": "f", "arguments": json.dumps({"s": text, "n": [text]})}}
        messages = [{"role": "user", "content": text}, CALLED[1] | {"tool_calls": [call], "reasoning": text}]
        body = {"messages": [*messages, CALLED[2] | {"content": text}], "reasoning_effort": "low"}
        tools = [{"type": "function", "function": FUNCTION | {"description": text}}]
        assert prompt_of(server, **body, tools=tools).count(text) == 6
        return [
            token for token in server.call("/tokenize", body | {"tools": tools})["tokens"] if token >= 256
        ]

    for server in v32, v4:
        assert control_tokens(server, "".join(SPECIAL)) == control_tokens(server, "Plain")


def test_system_text_may_spell_only_the_markers_of_a_reply(tmp_path):
    """As in the published vocabulary, these added tokens are not special."""
    added = [*SPECIAL, "<｜latest_reminder｜>"]
    file = write_model(tmp_path, [EOS], added, None) / "tokenizer.json"
    tokenizer = json.loads(file.read_text())
    for token in tokenizer["added_tokens"][2:]:
        token["special"] = False
    file.write_text(json.dumps(tokenizer))
    with Server(tmp_path, "--tokenizer-mode", "deepseek_v4") as server:
        body = {"messages": [{"role": "system", "content": "".join(added)}], "add_generation_prompt": False}
        tokens = server.call("/tokenize", body)["tokens"]
    assert [added[token - 256] for token in tokens if token >= 256] == [
        BOS,
        "<think>",
        "</think>",
        "｜DSML｜",
    ]


def test_each_protocol_gets_the_same_prompt(v4):
    chat = v4.chat(messages=HI, tools=TOOLS, max_tokens=1)["usage"]["prompt_tokens"]
    response = v4.call("/v1/responses", {"input": "Hi", "tools": [FUNCTION | {"type": "function"}]})
    tool = {"name": "f", "description": "Finds.", "input_schema": FUNCTION["parameters"]}
    counted = v4.call(
        "/v1/messages/count_tokens", {"model": response["model"], "messages": HI, "tools": [tool]}
    )
    assert chat == response["usage"]["input_tokens"] == counted["input_tokens"] > 1000


@pytest.mark.parametrize(
    "fields, field",
    [
        ({"messages": HI} | CONTINUE, "continue_final_message"),
        ({"messages": [HI[0] | {"task": "User"}]}, "messages[0].task"),
        ({"messages": [{"role": "developer", "content": "a", "tools": [1]}]}, "messages[0].tools"),
        (
            {"messages": [{"role": "developer", "content": "a", "tools": [{"function": 3}]}]},
            "messages[0].tools",
        ),
        ({"messages": HI, "chat_template": "{{ messages }}"}, "chat_template"),
    ],
)
def test_what_the_format_cannot_hold_is_refused_by_field(v4, fields, field):
    status, reply = v4.exchange("/v1/chat/completions", fields)
    assert status == 400 and f"`{field}`" in reply["error"]["message"]


def test_an_unused_template_is_reported(v32):
    assert "--chat-template has no effect" in v32.log()


def test_qwen4_takes_its_switches_to_a_template():
    with serving("qwen4") as server:
        for arguments in {"thinking": False, "enable_thinking": True}, {"reasoning_effort": "off"}:
            assert prompt_of(server, HI, chat_template_kwargs=arguments) == "Hi False "


def test_qwen4_without_a_template_says_why_it_cannot_chat(tmp_path):
    result = run("chat", write_model(tmp_path, [EOS], SPECIAL, None), "--tokenizer-mode", "qwen4")
    assert result.returncode != 0 and "Qwen4's own encoder is Python code" in result.stderr


def test_the_usual_switches_set_minimaxs_thinking_mode():
    with serving("hf", template="{# <mm:think> #}{{ messages[0].content }} {{ thinking_mode }}") as server:
        assert prompt_of(server, HI) == "Hi "
        assert prompt_of(server, HI, reasoning_effort="none") == "Hi disabled"
        assert prompt_of(server, HI, reasoning_effort="high") == "Hi enabled"
        adaptive = {"thinking_mode": "adaptive"}
        assert prompt_of(server, HI, reasoning_effort="high", chat_template_kwargs=adaptive) == "Hi adaptive"
