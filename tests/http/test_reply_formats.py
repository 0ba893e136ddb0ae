"""Each family's reasoning and calls, from a model that writes them as that family does."""

import json
import re

import pytest
from replies import chat_both_ways, joined_calls, joined_choices
from scripted_model import scripted_server

# The markers are special tokens here, which is the harder case: the detokenizer must not skip them.
SPECIAL = ["<eos>", "<turn>", "<think>", "</think>", "<tool_call>", "</tool_call>", "<arg_key>", "</arg_key>"]
SPECIAL += ["<arg_value>", "</arg_value>", "<minimax:tool_call>", "</minimax:tool_call>", "[TOOL_CALLS]"]
SPECIAL += ["<|tool_calls_section_begin|>", "<|tool_calls_section_end|>", "<|tool_call_begin|>"]
SPECIAL += ["<|tool_call_argument_begin|>", "<|tool_call_end|>"]
SPECIAL += ["｜DSML｜", "]<]minimax[>[", "<mm:think>", "</mm:think>"]
TURNS = "{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}{% endfor %}<turn>"
PARAMETERS = {
    "type": "object",
    "properties": {"zip": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["zip", "days"],
}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}}
STRICT = {"type": "function", "function": WEATHER["function"] | {"strict": True}}
ARGUMENTS = '{"zip": "75", "days": 2}'
HERMES = f'{{"name": "weather", "arguments": {ARGUMENTS}}}'
GLM = "<tool_call>weather{0}<arg_key>zip</arg_key>{0}<arg_value>75</arg_value>{0}"
GLM += "<arg_key>days</arg_key>{0}<arg_value>2</arg_value>{0}</tool_call>"
QWEN = "<tool_call>\n<function=weather>\n<parameter=zip>\n75\n</parameter>\n"
QWEN += "<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>"
MINIMAX = '<minimax:tool_call>\n<invoke name="weather">\n<parameter name="zip">75</parameter>\n'
MINIMAX += '<parameter name="days">2</parameter>\n</invoke>\n</minimax:tool_call>'
KIMI = "<|tool_calls_section_begin|><|tool_call_begin|>functions.weather:0<|tool_call_argument_begin|>"
KIMI += ARGUMENTS + "<|tool_call_end|><|tool_calls_section_end|>"
DSML = '<{0}>\n<invoke name="weather">\n<parameter name="zip" string="true">75</parameter>\n'
DSML += '<parameter name="days" string="false">2</parameter>\n</invoke>\n</{0}>'
DSML = "Hm.</think>\n\n" + re.sub("</?", r"\g<0>｜DSML｜", DSML)
ELEMENTS = '<tool_call>\n<invoke name="weather"><zip>75</zip><days>2</days></invoke>\n</tool_call>'
ELEMENTS = ELEMENTS.replace("<", "]<]minimax[>[<")
RANDOM_ID = "chatcmpl-tool-[0-9a-f]{32}"

# Each family has its two parsers, the end of its prompt, its reply, and the form of a call's id.
FAMILIES = {
    "Qwen3.5": ("qwen3", "qwen3_coder", "<think>", "Hm.</think>\n\n" + QWEN, RANDOM_ID),
    "Qwen4": ("qwen4", "qwen4", "<think>", "Hm.</think>\n\n" + QWEN, RANDOM_ID),
    "DeepSeek-V3.2": ("deepseek_v3", "deepseek_v32", "<think>", DSML.format("function_calls"), RANDOM_ID),
    "DeepSeek-V4": ("deepseek_v4", "deepseek_v4", "<think>", DSML.format("tool_calls"), RANDOM_ID),
    "MiniMax-M3": ("minimax_m3", "minimax_m3", "", "<mm:think>Hm.</mm:think>" + ELEMENTS, RANDOM_ID),
    "GLM-4.5": ("glm45", "glm45", "", "\n<think>Hm.</think>\n" + GLM.format("\n"), RANDOM_ID),
    "GLM-4.7": ("glm45", "glm47", "<think>", "Hm.</think>" + GLM.format(""), RANDOM_ID),
    "MiniMax-M2": ("minimax_m2", "minimax_m2", "<think>", "Hm.</think>\n\n" + MINIMAX, RANDOM_ID),
    "Kimi-K2.5": ("kimi_k2", "kimi_k2", "<think>", "Hm.</think>" + KIMI, r"functions\.weather:0"),
    "Mixtral": ("none", "mistral", "", f"[TOOL_CALLS] [{HERMES}]", "[0-9a-zA-Z]{9}"),
    "Qwen2": ("none", "hermes", "", f"<tool_call>\n{HERMES}\n</tool_call>", RANDOM_ID),
}
BODY = {"messages": [{"role": "user", "content": "Go."}], "temperature": 0, "max_tokens": 200}


def serving(reasoning, tools, prompt_end, reply):
    """A `§` in the reply only parts two tokens."""
    pattern = "|".join(map(re.escape, SPECIAL)) + r"|[^<｜\]§]{1,7}|<[^<｜\]§]{0,4}|[^§]"
    script = re.findall(pattern, reply + "<eos>")
    flags = ["--reasoning-parser", reasoning, "--tool-call-parser", tools, "--enable-auto-tool-choice"]
    return scripted_server(script, SPECIAL, TURNS + prompt_end, *flags)


@pytest.fixture(scope="module", params=FAMILIES)
def family(request):
    *model, id_form = FAMILIES[request.param]
    with serving(*model) as server:
        yield server, None if model[0] == "none" else "Hm.", id_form


def check_call(family, finish="tool_calls", **fields):
    server, reasoning, id_form = family
    (whole,) = server.chat(**BODY | fields)["choices"]
    (streamed,) = joined_choices(list(server.stream("/v1/chat/completions", **BODY | fields)))
    streamed["message"] = streamed["delta"] | {"tool_calls": joined_calls(streamed["delta"]["tool_calls"])}
    for choice in whole, streamed:
        message = choice["message"]
        assert (message.get("reasoning"), message["content"] or None) == (reasoning, None)
        (call,) = message["tool_calls"]
        assert call["function"] == {"name": "weather", "arguments": ARGUMENTS}
        assert re.fullmatch(id_form, call["id"])
        assert choice["finish_reason"] == finish


def test_a_call_is_found_and_typed(family):
    check_call(family, tools=[WEATHER], stop="Hm")


@pytest.mark.usefixtures("grammars")
def test_a_grammar_lets_the_model_write_its_own_call(family):
    check_call(family, tools=[STRICT])
    check_call(family, tools=[WEATHER], tool_choice="required")
    check_call(family, tools=[WEATHER], response_format={"type": "json_object"})


@pytest.mark.usefixtures("grammars")
def test_a_named_function_or_a_format_follows_the_reasoning(family):
    server, reasoning, _ = family
    schema = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"], "maxProperties": 1}
    tool = {"type": "function", "function": {"name": "f", "parameters": schema}}
    (named,) = server.chat(**BODY, tools=[tool], tool_choice=tool)["choices"]
    assert json.loads(named["message"]["tool_calls"][0]["function"]["arguments"]) == {"a": 1}
    formatted = chat_both_ways(server, **BODY, structured_outputs={"json": schema})
    assert json.loads(formatted["message"]["content"]) == {"a": 1}
    assert named["message"]["reasoning"] == formatted["message"]["reasoning"] == reasoning


def test_a_budget_closes_the_reasoning_with_the_familys_marker(family):
    server, reasoning, _ = family
    status, reply = server.exchange("/v1/chat/completions", BODY | {"thinking_token_budget": 0})
    assert status == (200 if reasoning else 400)
    assert not reasoning or "Hm" not in (reply["choices"][0]["message"]["reasoning"] or "")


@pytest.mark.parametrize("closer", ["</think>", ""])
def test_only_its_token_opens_a_call_of_qwen4(closer):
    spelled = QWEN.replace("<tool_call>", "<tool§_call>")
    with serving("qwen4", "qwen4", "<think>", f"Hm.{closer}{spelled}{QWEN}") as server:
        message = chat_both_ways(server, **BODY, tools=[WEATHER])["message"]
    assert (message["reasoning"], message["content"]) == (("Hm.", QWEN) if closer else ("Hm." + QWEN, None))
    assert [call["function"]["arguments"] for call in message["tool_calls"]] == [ARGUMENTS]


def test_minimax_can_keep_its_reasoning_in_the_content():
    with serving("minimax_m2_append_think", "minimax_m2", "<think>", "Hm.</think>Yes." + MINIMAX) as server:
        message = chat_both_ways(server, **BODY, tools=[WEATHER])["message"]
    assert (message["reasoning"], message["content"]) == (None, "<think>Hm.</think>Yes.")
    assert [call["function"]["arguments"] for call in message["tool_calls"]] == [ARGUMENTS]


def test_a_result_gets_the_id_that_the_template_makes_up_for_its_call():
    template = (
        "{% for m in messages %}[{{ m.tool_call_id }}{{ m.content }}{% for call in m.tool_calls %}"
        "functions.{{ call.function.name }}:{{ loop.index0 }}{{ call.function.arguments | tojson }}"
        "{% endfor %}]{% endfor %}"
    )

    def turn(*ids):
        calls = [{"id": id, "function": {"name": "f", "arguments": "{}"}} for id in ids]
        results = [{"role": "tool", "tool_call_id": id, "content": f"={id}"} for id in reversed(ids)]
        return [{"role": "assistant", "tool_calls": calls}, *results]

    with scripted_server(["x", "<eos>"], SPECIAL, template) as server:
        reply = server.chat(messages=turn("a") + turn("b", "c"), max_tokens=1, return_prompt_text=True)
    assert reply["prompt_text"] == (
        "[functions.f:0{}][functions.f:0=a][functions.f:0{}functions.f:1{}][functions.f:0=b][functions.f:1=c]"
    )
