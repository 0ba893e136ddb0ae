"""`thinking_token_budget` ends a reply's reasoning, whatever else the request asks for."""

import json

import pytest
from deployment import MTP, Deployment, head_and_headless
from moesaic_server import CHECKPOINTS, Server
from replies import chat_both_ways
from scripted_model import scripted_server

SPECIAL = ["<eos>", "<turn>", "<think>", "</think>", "<tool_call>", "</tool_call>"]
TURNS = "{% for m in messages %}<turn>{{ m.content }}{% endfor %}<turn>"
WORDS = ["One", " two", " three", " four"]
BODY = {"messages": [{"role": "user", "content": "Go."}], "temperature": 0, "max_tokens": 80}
SCHEMA = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"], "maxProperties": 1}
TOOL = {"type": "function", "function": {"name": "f", "parameters": SCHEMA}}
CALL = ["<tool_call>", '\n{"name":', ' "f", ', '"arguments": ', '{"a": 1}', "}\n", "</tool_call>"]
CALLED = [{"type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}]
PARSERS = ["--reasoning-parser", "qwen3", "--tool-call-parser", "hermes", "--enable-auto-tool-choice"]


def ask(server, budget, **fields):
    message = chat_both_ways(server, **BODY | fields, thinking_token_budget=budget)["message"]
    return message["reasoning"] or "", message.get("tool_calls") or message["content"]


@pytest.fixture(scope="module", params=["reply", "prompt"])
def thinker(request):
    """The parameter says where the opener stands."""
    opener, template = (["<think>"], TURNS) if request.param == "reply" else ([], TURNS + "<think>")
    script = [*opener, *WORDS, "</think>", '{"a": 1}', "<eos>"]
    with scripted_server(script, SPECIAL, template, *PARSERS) as server:
        yield server


def test_the_answer_follows_that_many_tokens_of_reasoning(thinker):
    for budget in range(7):
        assert ask(thinker, budget) == ("".join(WORDS[:budget]), '{"a": 1}')
        usage = thinker.chat(**BODY, thinking_token_budget=budget)["usage"]
        assert usage["completion_tokens_details"]["reasoning_tokens"] == min(budget, len(WORDS))
    assert ask(thinker, -1) == ask(thinker, None) == ask(thinker, len(WORDS))
    assert "has no effect" not in thinker.log()


@pytest.mark.usefixtures("grammars")
@pytest.mark.parametrize("budget", [0, 2])
def test_a_format_or_a_forced_call_follows(thinker, budget):
    reasoning = "".join(WORDS[:budget])
    assert ask(thinker, budget, structured_outputs={"json": SCHEMA}) == (reasoning, '{"a": 1}')
    assert ask(thinker, budget, tools=[TOOL], tool_choice=TOOL) == (reasoning, CALLED)
    required = {"tools": [TOOL], "tool_choice": "required", "parallel_tool_calls": False, "max_tokens": 200}
    thought, (call,) = ask(thinker, budget, **required)
    assert (thought, json.loads(call["function"]["arguments"])) == (reasoning, {"a": 1})


def test_the_closer_is_forced_even_if_other_fields_ban_it(thinker):
    tokens = thinker.chat(**BODY, return_token_ids=True)["choices"][0]["token_ids"]
    closer = tokens.pop(-3)
    for ban in {"bad_words": ["</think>"]}, {"allowed_token_ids": tokens}, {"logit_bias": {closer: -100}}:
        assert ask(thinker, 2, **ban) == ("One two", '{"a": 1}')
    usage = thinker.chat(**BODY, thinking_token_budget=2, min_tokens=30)["usage"]
    assert usage["completion_tokens"] >= 30
    assert usage["completion_tokens_details"]["reasoning_tokens"] == 2


def test_a_completion_has_a_budget_once_it_reasons():
    with scripted_server(["<think>", *WORDS, "</think>", "Yes", "<eos>"], SPECIAL, TURNS, *PARSERS) as server:
        for prompt, text in [
            ("Go.", "<think>One</think>Yes"),
            ("Go.<think>", "One</think>Yes"),
            ("Go.<think></think>", "Yes"),
        ]:
            reply = server.complete(prompt=prompt, temperature=0, thinking_token_budget=1)
            assert reply["choices"][0]["text"] == text


def test_a_reply_that_does_not_reason_is_left_alone():
    with scripted_server([*WORDS, "<eos>"], SPECIAL, TURNS, *PARSERS) as server:
        assert ask(server, 0, chat_template_kwargs={"enable_thinking": False}) == ("", "".join(WORDS))
        reply = server.complete(prompt="Go.", temperature=0, thinking_token_budget=0)
        assert reply["choices"][0]["text"] == "".join(WORDS)


@pytest.mark.usefixtures("grammars")
def test_a_call_that_has_begun_is_not_interrupted():
    strict = {"type": "function", "function": TOOL["function"] | {"strict": True}}
    with scripted_server(["<think>", "Hm.", *CALL, "<eos>"], SPECIAL, TURNS, *PARSERS) as server:
        for budget in range(2, 2 + len(CALL)):
            for tool in TOOL, strict:
                assert ask(server, budget, tools=[tool]) == ("Hm.", CALLED)


@pytest.mark.usefixtures("grammars")
def test_markers_of_several_tokens():
    script = ["Here is", " my thought", " process:", *WORDS, "Here's", " my response:", "Yes", "<eos>"]
    with scripted_server(script, SPECIAL, TURNS, "--reasoning-parser", "granite") as server:
        assert ask(server, 2, guided_choice=["No"], bad_words=["response"]) == ("One two", "No")
        assert ask(server, len(WORDS) + 1) == ("".join(WORDS), "Yes")


@pytest.mark.usefixtures("grammars")
def test_harmony():
    special = [
        "<|return|>",
        "<|call|>",
        "<|start|>",
        "<|end|>",
        "<|channel|>",
        "<|message|>",
        "<|constrain|>",
    ]
    script = ["<|channel|>", "analysis", "<|message|>", *WORDS, "<|return|>"]
    # After the forced header of its final message, this model writes the same words again.
    with scripted_server(script, special, TURNS.replace("<turn>", "<|start|>") + "assistant") as server:
        for budget in 0, 2:
            reasoning = "".join(WORDS[:budget])
            assert ask(server, budget) == ask(server, budget, tools=[TOOL]) == (reasoning, "".join(WORDS))
            assert ask(server, budget, guided_choice=["No"]) == (reasoning, "No")


def test_it_needs_a_parser_and_a_count(server, thinker):
    for own, budget, words in [
        (server, 5, "--reasoning-parser"),
        (thinker, -2, "must be an integer from -1"),
        (thinker, "many", "must be an integer from -1"),
    ]:
        status, reply = own.exchange("/v1/chat/completions", BODY | {"thinking_token_budget": budget})
        assert (status, reply["error"]["param"]) == (400, "thinking_token_budget")
        assert words in reply["error"]["message"]
    server.chat(**BODY, thinking_token_budget=-1)


@pytest.mark.usefixtures("grammars")
def test_drafts_preemption_and_another_node_change_no_token():
    model, flags = CHECKPOINTS / "pangu-w8a8", ["--reasoning-parser", "pangu", "--max-model-len", 128]
    common = {"prompt": "Once upon a time[unused16]", "n": 8, "seed": 1, "temperature": 0.7}
    common |= {"max_tokens": 60, "ignore_eos": True, "bad_words": ["[unused17]"], "return_token_ids": True}
    requests = [
        common | {"thinking_token_budget": budget} | fields
        for budget in (0, 7, 30)
        for fields in ({}, {"guided_regex": "[a-z ]+"})
    ]
    with Server(model, *flags) as plain:
        wanted = plain.together(requests)
        closer = plain.call("/tokenize", {"prompt": "[unused17]"})["tokens"][-1]
    for request, choices in zip(requests, wanted, strict=True):
        # A character may take up to three more tokens.
        late = [choice["token_ids"].index(closer) - request["thinking_token_budget"] for choice in choices]
        assert min(late) == 0
        assert max(late) <= 3

    small_cache = ["--kv-cache-memory-bytes", "200K"]
    with Deployment(model, *flags, *MTP, *small_cache, nodes=head_and_headless(0, 1)) as deployment:
        assert deployment.head.together(requests) == wanted
        metrics = deployment.head.metrics()
    assert metrics["num_preemptions_total"] > 0
    assert metrics["spec_decode_num_accepted_tokens_total"] > 0
