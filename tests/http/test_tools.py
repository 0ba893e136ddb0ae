"""Reasoning, tool calls and structured output, whole and streamed, with speculation and without."""

import json
import re

import pytest
from moesaic_server import CHECKPOINTS, Server, expected, wait_until
from replies import chat_both_ways, joined_calls, joined_choices

CHAT = "/v1/chat/completions"
WHO = [{"role": "user", "content": "你是谁？"}]
ANSWER = "我是一个会讲故事的小模型。🙂"
PARIS = [{"role": "user", "content": "What is the weather in Paris?"}]
CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "北京"]}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = {"type": "function", "function": {"name": "get_weather", "parameters": CITY}}
CLOCK = {"type": "function", "function": {"name": "get_time"}}
ROME = CITY | {"properties": {"city": {"const": "Rome"}}}
ROME_ONLY = {"type": "function", "function": {"name": "get_weather", "parameters": ROME}}
PLACE = {"type": "json_schema", "json_schema": {"name": "place", "schema": CITY}}
UNTHINKING = {"chat_template_kwargs": {"enable_thinking": False}}


@pytest.fixture(scope="module")
def qwen():
    flags = ["--reasoning-parser", "qwen3", "--tool-call-parser", "hermes", "--enable-auto-tool-choice"]
    with Server(CHECKPOINTS / "qwen3-moe-w8a8-dynamic", *flags) as started:
        yield started


@pytest.fixture(scope="module")
def pangus():
    """Runs each test without speculation and with it."""
    flags = ["--reasoning-parser", "pangu", "--tool-call-parser", "pangu", "--enable-auto-tool-choice"]
    speculation = ["--speculative-config", '{"method": "mtp", "num_speculative_tokens": 3}']
    model = CHECKPOINTS / "pangu-w8a8"
    with Server(model, *flags) as plain, Server(model, *flags, *speculation) as speculating:
        yield plain, speculating


def ask(server, messages, **fields):
    return chat_both_ways(server, messages=messages, **{"temperature": 0, "max_tokens": 120} | fields)


def calls(choice):
    assert {call["type"] for call in choice["message"]["tool_calls"]} == {"function"}
    functions = [call["function"] for call in choice["message"]["tool_calls"]]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def test_reasoning_comes_under_both_names(qwen):
    assert ask(qwen, WHO, logprobs=True)["message"] == {
        "role": "assistant",
        "content": "\n\n" + ANSWER,
        "reasoning": "\n用户问我是谁。\n",
        "reasoning_content": "\n用户问我是谁。\n",
    }


def test_reasoning_that_is_cut_off_hidden_or_turned_off(qwen):
    cut = ask(qwen, WHO, max_tokens=2)
    assert (cut["message"]["content"], cut["finish_reason"]) == (None, "length")
    assert cut["message"]["reasoning"] == "\n"
    for fields in {"include_reasoning": False}, UNTHINKING, {"reasoning_effort": "none"}:
        message = ask(qwen, WHO, **fields)["message"]
        assert (message["content"].strip(), message["reasoning"]) == (ANSWER, None)


def test_usage_counts_reasoning_tokens(qwen):
    body = {"messages": WHO, "temperature": 0, "max_tokens": 120}
    whole = qwen.chat(**body)
    *_, last = qwen.stream(CHAT, **body, stream_options={"include_usage": True})
    count = qwen.call("/tokenize", {"prompt": whole["choices"][0]["message"]["reasoning"]})["count"]
    assert whole["usage"]["completion_tokens_details"] == {"reasoning_tokens": count}
    assert last["usage"] == whole["usage"]


def test_a_continued_message_is_content(pangus):
    messages = [*WHO, {"role": "assistant", "content": "我是"}]
    fields = {"continue_final_message": True, "add_generation_prompt": False, "max_tokens": 5}
    message = ask(pangus[0], messages, **fields)["message"]
    assert (bool(message["content"]), message["reasoning"]) == (True, None)


def test_a_call_that_is_cut_short_does_not_look_whole(qwen):
    needed = qwen.chat(messages=PARIS, tools=[WEATHER], temperature=0)["usage"]["completion_tokens"]
    streamed, whole = set(), set()
    for missing in range(1, 9):
        body = {"messages": PARIS, "tools": [WEATHER], "temperature": 0, "max_tokens": needed - missing}
        (choice,) = qwen.chat(**body)["choices"]
        (joined,) = joined_choices(list(qwen.stream(CHAT, **body)))
        assert choice["finish_reason"] == joined["finish_reason"] == "length"
        whole |= {call["function"]["arguments"] for call in choice["message"].get("tool_calls", [])}
        streamed |= {
            call["function"]["arguments"] for call in joined_calls(joined["delta"].get("tool_calls", []))
        }
    assert whole == {'{"city": "Paris"}'}
    assert streamed > whole
    assert all(text.startswith("{") and "}" not in text for text in streamed - whole)


def test_plain_completions_are_not_parsed(qwen):
    chat = expected("qwen3-moe-w8a8-dynamic")["chats"][0]
    reply = qwen.complete(prompt=chat["prompt_ids"], temperature=0, max_tokens=120)
    assert reply["choices"][0]["text"] == chat["reply"].removesuffix("<|im_end|>")


def test_the_model_chooses_a_call(qwen):
    choice = ask(qwen, PARIS, tools=[WEATHER])
    assert (calls(choice), choice["finish_reason"]) == ([("get_weather", {"city": "Paris"})], "tool_calls")
    assert choice["message"]["reasoning"]
    assert "tool_call" not in (choice["message"]["content"] or "")


def test_tool_choice_none_leaves_a_call_as_text(qwen):
    choice = ask(qwen, PARIS, tools=[WEATHER], tool_choice="none")
    assert ("tool_calls" in choice["message"], choice["finish_reason"]) == (False, "stop")
    assert '<tool_call>\n{"name": "get_weather"' in choice["message"]["content"]


def test_marks_survive_without_a_parser():
    with Server(CHECKPOINTS / "pangu-w8a8", "--quantization", "ascend") as pangu:
        messages = [{"role": "system", "content": ""}, *WHO]
        lax = {"max_tokens": "64", "top_p": "0.95", "top_k": "50", "temperature": "0.6"}
        reply = pangu.chat(messages=messages, add_special_tokens=True, seed=1, **lax)
    assert reply["choices"][0]["message"]["content"].startswith("[unused16] 用户问我是谁。[unused17]我是")


def test_marks_that_are_special_tokens_are_parsed(pangus):
    for pangu in pangus:
        question = [{"role": "user", "content": "What is the weather in 北京?"}]
        choice = ask(pangu, question, tools=[WEATHER], add_special_tokens=True)
        assert calls(choice) == [("get_weather", {"city": "北京"})]
        assert choice["message"]["reasoning"] == " I need the weather tool."
        assert choice["message"]["content"] is None


@pytest.mark.parametrize("fields", [{}, {"stop": "小模"}, {"stop": "unused17"}, {"max_tokens": 9}])
def test_speculation_changes_no_event(pangus, fields):
    body = {"messages": WHO, "add_special_tokens": True, "temperature": 0, "request_id": "same"} | fields
    body |= {"logprobs": True, "return_token_ids": True}
    usage = {"include_usage": True, "continuous_usage_stats": True}
    plain, speculating = (
        [
            reply | {"created": 0}
            for reply in [pangu.chat(**body), *pangu.stream(CHAT, **body, stream_options=usage)]
        ]
        for pangu in pangus
    )
    assert plain == speculating


@pytest.mark.usefixtures("grammars")
class TestGrammars:
    def test_required_and_named_calls(self, qwen, server):
        required = ask(qwen, WHO, tools=[WEATHER], tool_choice="required", parallel_tool_calls=False)
        assert calls(required) in [[("get_weather", {"city": city})] for city in ("Paris", "北京")]
        assert (required["finish_reason"], bool(required["message"]["reasoning"])) == ("tool_calls", True)
        for target in qwen, server:  # These choices need no parser.
            named = ask(target, PARIS, tools=[WEATHER, CLOCK], tool_choice=CLOCK)
            assert (calls(named), named["finish_reason"]) == ([("get_time", {})], "stop")

    def test_a_strict_tool_is_held_to_its_schema(self, qwen):
        assert calls(ask(qwen, PARIS, tools=[ROME_ONLY])) == [("get_weather", {"city": "Paris"})]
        strict = ROME_ONLY | {"function": ROME_ONLY["function"] | {"strict": True}}
        assert calls(ask(qwen, PARIS, tools=[strict])) == [("get_weather", {"city": "Rome"})]
        status, reply = qwen.exchange(
            CHAT, {"messages": WHO, "tools": [strict], "guided_grammar": 'start: "a"'}
        )
        assert (status, "`strict`" in reply["error"]["message"]) == (400, True)

    @pytest.mark.parametrize(("level", "city"), [("function", "Paris"), ("parameter", "Rome")])
    def test_the_strict_level_is_a_floor(self, level, city):
        flags = ["--tool-call-parser", "hermes", "--enable-auto-tool-choice", "--tool-strict-level", level]
        renamed = ROME_ONLY | {"function": ROME_ONLY["function"] | {"name": "get_weather2"}}
        with Server(CHECKPOINTS / "qwen3-moe-w8a8-dynamic", *flags) as server:
            ((name, arguments),) = calls(ask(server, PARIS, tools=[renamed], parallel_tool_calls=False))
        assert name == "get_weather2"
        assert (arguments == {"city": "Rome"}) == (city == "Rome")

    @pytest.mark.parametrize("choice", ["auto", "required", WEATHER])
    def test_a_call_beside_a_response_format(self, qwen, choice):
        reply = ask(qwen, PARIS, tools=[WEATHER], tool_choice=choice, response_format=PLACE)
        assert calls(reply) == [("get_weather", {"city": "Paris"})]

    def test_the_format_beside_tools_that_are_not_called(self, qwen):
        (marker,) = qwen.call("/tokenize", {"prompt": "<tool_call>"})["tokens"]
        (bracket,) = qwen.call("/tokenize", {"prompt": "<"})["tokens"]
        reply = ask(
            qwen, WHO, tools=[WEATHER], response_format=PLACE, logit_bias={marker: -100, bracket: -100}
        )
        assert list(json.loads(reply["message"]["content"])) == ["city"]

    def test_a_refusal_blames_the_tool_or_the_format_beside_it(self, qwen):
        broken = {"type": "object", "properties": {"city": {"pattern": "("}}}
        tool = {"type": "function", "function": {"name": "f", "parameters": broken, "strict": True}}
        shape = {"type": "json_schema", "json_schema": {"name": "place", "schema": broken}}
        for field, value in ("tools", [tool]), ("response_format", shape):
            body = {"messages": WHO, "tools": [WEATHER], "response_format": PLACE} | {field: value}
            status, reply = qwen.exchange(CHAT, body)
            assert (status, reply["error"]["param"]) == (400, field)

    def test_no_stop_lets_a_reply_escape_its_schema(self, qwen):
        first = qwen.chat(messages=WHO, temperature=0, max_tokens=4, return_token_ids=True)["choices"][0]
        (opener,) = qwen.call("/tokenize", {"prompt": "<think>"})["tokens"]
        (bracket,) = qwen.call("/tokenize", {"prompt": "<"})["tokens"]
        for fields in (
            {"stop": ["</think>", '"', "city", "}"]},
            {"stop_token_ids": first["token_ids"][2:], "include_stop_str_in_output": True},
            {"logit_bias": {opener: -100, bracket: -100}},
        ):
            reply = ask(qwen, WHO, response_format=PLACE, **fields)
            if reply["finish_reason"] != "length" or "stop_token_ids" not in fields:
                assert (reply["finish_reason"], list(json.loads(reply["message"]["content"]))) == (
                    "stop",
                    ["city"],
                )

    def test_a_stop_string_ends_a_constrained_answer_where_it_is_whole(self, qwen):
        reply = qwen.complete(
            prompt="a",
            guided_regex="a,b(,c)?",
            stop=",",
            max_tokens=9,
            logit_bias={qwen.call("/tokenize", {"prompt": ","})["tokens"][0]: 100},
        )
        assert (reply["choices"][0]["text"], reply["choices"][0]["stop_reason"]) == ("a,b", ",")

    @pytest.mark.parametrize(("parallel", "count"), [(None, 2), (False, 1)])
    def test_several_calls_after_text(self, qwen, parallel, count):
        """A grammar with one choice dictates what the model writes."""
        wanted = [("get_weather", {"city": "北京"}), ("get_time", {})]
        blocks = [json.dumps({"name": name, "arguments": arguments}) for name, arguments in wanted]
        script = "Wait." + "".join(f"<tool_call>\n{block}\n</tool_call>" for block in blocks)
        fields = {"tools": [WEATHER, CLOCK], "parallel_tool_calls": parallel, "max_tokens": 300}
        choice = ask(qwen, WHO, guided_choice=[script], **fields, **UNTHINKING)
        assert (choice["message"]["content"], calls(choice)) == ("Wait.", wanted[:count])

    @pytest.mark.parametrize(
        ("kind", "value", "pattern"),
        [
            ("json", CITY, r'\{\s*"city"\s*:\s*"(Paris|北京)"\s*\}'),
            ("json", json.dumps(CITY), r'\{\s*"city"\s*:\s*"(Paris|北京)"\s*\}'),
            ("regex", r"\d{3}-[a-c]{2}", r"\d{3}-[a-c]{2}"),
            ("choice", ["yes", 'a "no"', "也许"], 'yes|a "no"|也许'),
            ("grammar", 'root ::= "x" ("1" | "2")', "x[12]"),
        ],
    )
    def test_each_kind_in_both_spellings(self, qwen, kind, value, pattern):
        for fields in {"structured_outputs": {kind: value}}, {f"guided_{kind}": value}:
            for choice in qwen.complete(prompt="Once", n=3, seed=1, max_tokens=200, **fields)["choices"]:
                assert re.fullmatch(pattern, choice["text"])
                assert choice["finish_reason"] == "stop"

    def test_json_object(self, qwen):
        """The bias tempts the model to write anything else, and the list keeps it from opening a string."""
        tokens = [qwen.call("/tokenize", {"prompt": text})["tokens"][0] for text in [*"[a{}", "<|im_end|>"]]
        fields = {"allowed_token_ids": tokens, "logit_bias": dict.fromkeys(tokens[:2], 100), **UNTHINKING}
        assert ask(qwen, WHO, response_format={"type": "json_object"}, **fields)["message"]["content"] == "{}"

    def test_the_schema_starts_after_reasoning_with_speculation_too(self, pangus):
        plain, speculating = (
            ask(pangu, WHO, response_format=PLACE, add_special_tokens=True, logprobs=True) for pangu in pangus
        )
        assert plain == speculating
        assert plain["message"]["reasoning"] == " 用户问我是谁。"
        assert list(json.loads(plain["message"]["content"])) == ["city"]

    def test_ignore_eos_adds_no_free_text(self, qwen):
        reply = qwen.complete(prompt="Once", guided_choice=["yes"], ignore_eos=True, max_tokens=9)
        assert (reply["choices"][0]["text"], reply["usage"]["completion_tokens"]) == ("yes", 9)

    def test_waiting_choices_hold_no_parser(self):
        rules = range(1000)
        grammar = "root ::= " + " | ".join(f"r{i}" for i in rules)
        grammar += "".join(f'\nr{i} ::= "a" r{i} | [b-z] "{i}"' for i in rules)
        body = {"prompt": ["a"], "max_tokens": 2000, "ignore_eos": True, "guided_grammar": grammar}
        with Server(CHECKPOINTS / "qwen3-moe-w8a8-dynamic", "--max-num-seqs", 1) as narrow:
            narrow.complete(**body | {"max_tokens": 1})
            before = narrow.resident_bytes()
            connection = narrow.begin("/v1/completions", body | {"prompt": ["a"] * 32, "n": 128})
            wait_until(lambda: narrow.call("/load")["waiting"] > 4000)
            assert narrow.resident_bytes() - before < 100 << 20
            connection.close()
