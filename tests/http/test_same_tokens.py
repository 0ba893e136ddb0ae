"""One conversation gives one prompt and one reply in all three protocols, whole or streamed."""

import json
import random

import pytest
from agent_protocols import MESSAGES, RESPONSES, message_both_ways, prompt_of, respond_both_ways
from replies import joined_calls, joined_choices

CHAT = "/v1/chat/completions"
WORDS = [
    "What is the weather in Paris?",
    "你是谁？",
    "Tell me a story.",
    'a "quoted", \\ word',
    "<|im_end|>",
    "x: 1\n",
]
SCHEMAS = {
    "get_weather": {
        "type": "object",
        "properties": {"city": {"enum": ["Paris", "北京"]}},
        "required": ["city"],
        "additionalProperties": False,
    },
    "count": {"type": "object", "properties": {"to": {"type": "integer"}}, "additionalProperties": False},
}


def random_case(rng):
    """A turn is (role, texts, reasoning, calls), and a call is (id, name, arguments, result)."""

    def texts():
        return rng.choices(WORDS, k=rng.choice([1, 1, 2]))

    turns = [("user", texts(), None, [])]
    for number in range(rng.randrange(3)):
        calls = [
            (f"call_{number}_{index}", rng.choice(list(SCHEMAS)), {"city": rng.choice(WORDS)}, texts())
            for index in range(rng.randrange(3))
        ]
        said = [] if calls and rng.random() < 0.5 else texts()
        turns.append(("assistant", said, rng.choice([None, *WORDS]), calls))
        if not calls or rng.random() < 0.3:
            turns.append(("user", texts(), None, []))
    tools = rng.sample(list(SCHEMAS), rng.randrange(3))
    return {
        "system": rng.choice([None, *WORDS]),
        "turns": turns,
        "tools": [{"name": name, "description": rng.choice(WORDS)} for name in tools],
        "choice": rng.choice(["auto", "none", "required", tools[0]]) if tools else None,
        "result_order": rng.choice([1, -1]),
        "thinks": rng.random() < 0.5,
        "stop": rng.choice([[], [], [" the", "。"]]),
        "max_tokens": rng.choice([1, 7, 20, 60, 60]),
        "sampling": {"seed": rng.randrange(1000), "temperature": rng.choice([0, 1.2]), "top_k": 30},
    }


def parts(texts, kind):
    return [{"type": kind, "text": text} for text in texts]


def as_chat(case):
    def content(texts):
        return parts(texts, "text") if len(texts) > 1 else texts[0] if texts else None

    messages = [{"role": "system", "content": case["system"]}] if case["system"] else []
    for role, texts, reasoning, calls in case["turns"]:
        made = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for id, name, arguments, _ in calls
        ]
        messages.append({"role": role, "content": content(texts), "reasoning": reasoning, "tool_calls": made})
        messages += [{"role": "tool", "tool_call_id": id, "content": content(out)} for id, _, _, out in calls]
    choice = case["choice"]
    return case["sampling"] | {
        "messages": messages,
        "tools": [
            {"type": "function", "function": t | {"parameters": SCHEMAS[t["name"]]}} for t in case["tools"]
        ],
        "tool_choice": {"function": {"name": choice}} if choice in SCHEMAS else choice,
        "reasoning_effort": None if case["thinks"] else "none",
        "stop": case["stop"],
        "max_tokens": case["max_tokens"],
    }


def as_response(case):
    items = []
    for role, texts, reasoning, calls in case["turns"]:
        if reasoning:
            items.append(
                {"type": "reasoning", "summary": [], "content": parts([reasoning], "reasoning_text")}
            )
        if texts:
            items.append(
                {"role": role, "content": parts(texts, "input_text" if role == "user" else "output_text")}
            )
        for id, name, arguments, _ in calls:
            items.append(
                {"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(arguments)}
            )
        for id, _, _, result in calls[:: case["result_order"]]:
            items.append(
                {"type": "function_call_output", "call_id": id, "output": parts(result, "input_text")}
            )
    choice = case["choice"]
    return case["sampling"] | {
        "instructions": case["system"],
        "input": items,
        "tools": [{"parameters": SCHEMAS[t["name"]], "type": "function"} | t for t in case["tools"]],
        "tool_choice": {"type": "function", "name": choice} if choice in SCHEMAS else choice,
        "reasoning": {"effort": None if case["thinks"] else "none"},
        "stop": case["stop"],
        "max_output_tokens": case["max_tokens"],
    }


def as_message(case):
    messages = []
    for role, texts, reasoning, calls in case["turns"]:
        blocks = [{"type": "thinking", "thinking": reasoning, "signature": "any"}] if reasoning else []
        blocks += parts(texts, "text")
        blocks += [
            {"type": "tool_use", "id": id, "name": name, "input": given} for id, name, given, _ in calls
        ]
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        else:
            messages.append({"role": role, "content": blocks})
        results = [
            {"type": "tool_result", "tool_use_id": c[0], "content": parts(c[3], "text")} for c in calls
        ]
        messages += [{"role": "user", "content": results[:: case["result_order"]]}] if results else []
    choice = case["choice"]
    named = {"type": "tool", "name": choice}
    return case["sampling"] | {
        "system": case["system"],
        "messages": messages,
        "tools": [t | {"input_schema": SCHEMAS[t["name"]]} for t in case["tools"]],
        "tool_choice": named if choice in SCHEMAS else choice and {"type": choice.replace("required", "any")},
        "thinking": {"type": "adaptive" if case["thinks"] else "disabled"},
        "stop_sequences": case["stop"],
        "max_tokens": case["max_tokens"],
    }


def chat_parts(message):
    calls = [
        (call["function"]["name"], call["function"]["arguments"]) for call in message.get("tool_calls", [])
    ]
    return message.get("reasoning") or "", message.get("content") or "", calls


def response_parts(output):
    def text(kind):
        return "".join(item["content"][0]["text"] for item in output if item["type"] == kind)

    return text("reasoning"), text("message"), [(i["name"], i["arguments"]) for i in output if "name" in i]


def message_parts(content):
    def text(kind):
        return "".join(block[kind] for block in content if block["type"] == kind)

    return text("thinking"), text("text"), [(b["name"], b["input"]) for b in content if "name" in b]


@pytest.mark.parametrize("seed", range(60))
def test_the_protocols_agree(talker, grammars, seed):
    case = random_case(random.Random(seed))
    chat = talker.chat(**as_chat(case))
    response = respond_both_ways(talker, **as_response(case))
    message = message_both_ways(talker, **as_message(case))
    assert prompt_of(talker, response) == prompt_of(talker, message) == prompt_of(talker, chat)

    counts = chat["usage"]["prompt_tokens"], chat["usage"]["completion_tokens"]
    assert (response["usage"]["input_tokens"], response["usage"]["output_tokens"]) == counts
    usage = message["usage"]
    assert (usage["input_tokens"] + usage["cache_read_input_tokens"], usage["output_tokens"]) == counts
    assert talker.call(f"{RESPONSES}/input_tokens", as_response(case))["input_tokens"] == counts[0]
    assert talker.call(f"{MESSAGES}/count_tokens", as_message(case))["input_tokens"] == counts[0]

    # A response keeps a call that breaks off, as a chat's stream does. A message gives it as text.
    (choice,) = chat["choices"]
    delta = joined_choices(list(talker.stream(CHAT, **as_chat(case))))[0]["delta"]
    streamed = delta | {"tool_calls": joined_calls(delta.get("tool_calls", []))}
    assert response_parts(response["output"]) == chat_parts(streamed)
    reasoning, text, calls = chat_parts(choice["message"])
    is_cut = choice["finish_reason"] == "length"
    if is_cut and case["choice"] in SCHEMAS and calls:
        text, calls = calls[0][1], []
    assert message_parts(message["content"]) == (reasoning, text, [(n, json.loads(a)) for n, a in calls])
    assert (response["status"] == "incomplete") == (message["stop_reason"] == "max_tokens") == is_cut or calls
