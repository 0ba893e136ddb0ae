"""Talks to /v1/responses and /v1/messages, and joins their streams as their specifications say."""

import contextlib
import json
import tempfile
from pathlib import Path

from moesaic_server import Server
from scripted_model import write_model

RESPONSES = "/v1/responses"
MESSAGES = "/v1/messages"
PARSERS = ["--reasoning-parser", "qwen3", "--tool-call-parser", "hermes", "--enable-auto-tool-choice"]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}

# This template shows every field of a conversation, so that a difference in any of them changes the prompt.
FULL_TEMPLATE = (
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}{{ m.tool_call_id }}\n"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content or '' }}"
    "{% for call in m.tool_calls or [] %}<tool_call>{{ call | tojson }}</tool_call>{% endfor %}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)

FORECAST = "sunny, 21 degrees"
THOUGHT = "I should look it up."
ANSWER = "It is sunny in Paris."


def calling_script(name="get_weather", arguments=('{"city":', ' "Par', 'is"}')):
    return [
        "<think>",
        "I should",
        " look it up.",
        "</think>",
        "<tool_call>",
        '\n{"name": "',
        name,
        '", "arguments": ',
        *arguments,
        "}\n",
        "</tool_call>",
    ]


@contextlib.contextmanager
def agent_server(*flags, script=None, env=None):
    """Serves a model that calls a tool, and answers once FORECAST has come back in that call's result."""
    special = ["<|im_end|>", "<|done|>", "<|informed|>", "<|im_start|>"]
    informed = (
        "{% if messages[-1].role == 'tool' and forecast in messages[-1].content"
        " and messages[-2].tool_calls[0].id == messages[-1].tool_call_id %}<|informed|>{% endif %}"
    )
    answer = ["<|informed|>", "<think>", "Good.", "</think>", "It is sunny", " in", " Paris.", "<|done|>"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        template = FULL_TEMPLATE + informed.replace("forecast", repr(FORECAST))
        write_model(folder, [*(script or calling_script()), "<|im_end|>", *answer], special, template)
        (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [256, 257]}))
        small = ["--served-model-name", "agent", "--threads", 1, "--kv-cache-memory-bytes", "16M"]
        with Server(folder, *small, *PARSERS, *flags, env=env) as server:
            yield server


def read_events(connection):
    """Yields the events of a reply, whose framing is checked on the way."""
    try:
        response = connection.getresponse()
        assert response.status == 200, response.read()
        assert response.headers.get_content_type() == "text/event-stream"
        while name := response.readline():
            event = json.loads(response.readline().removeprefix(b"data: "))
            assert (name.decode(), response.readline()) == (f"event: {event['type']}\n", b"\n")
            yield event
    finally:
        connection.close()


def events(server, path, headers=None, **body):
    return read_events(server.begin(path, body | {"stream": True}, headers))


def request(server, method, path, headers=None):
    with contextlib.closing(server.connect()) as connection:
        connection.request(method, path, headers=headers or {})
        response = connection.getresponse()
        return response.status, json.loads(response.read())


ITEM_EVENTS = {
    "reasoning": ("reasoning_text", "text"),
    "message": ("output_text", "text"),
    "function_call": ("function_call_arguments", "arguments"),
    "custom_tool_call": ("custom_tool_call_input", "input"),
}


def join_item(queue, index):
    def take(kind):
        event = queue.pop(0)
        assert (event["type"], event["output_index"]) == (f"response.{kind}", index)
        assert "item" in event or event["item_id"] == item["id"]
        return event

    item = take("output_item.added")["item"]
    assert item["status"] == "in_progress"
    stem, key = ITEM_EVENTS[item["type"]]
    has_part = "content" in item
    if has_part:
        item["content"].append(take("content_part.added")["part"])
    target = item["content"][0] if has_part else item
    while queue[0]["type"].endswith(".delta"):
        delta = take(f"{stem}.delta")
        target[key] += delta["delta"]
        if "logprobs" in target:
            target["logprobs"] += delta["logprobs"]
    assert take(f"{stem}.done")[key] == target[key]
    assert not has_part or take("content_part.done")["part"] == target
    done = take("output_item.done")["item"]
    assert done == item | {"status": done["status"]}
    return done


def joined_response(stream):
    """Returns the last event's Response, whose output must be what the deltas add up to."""
    created, in_progress, *queue, last = everything = json.loads(json.dumps(list(stream)))
    assert [event["sequence_number"] for event in everything] == list(range(len(everything)))
    assert (created["type"], in_progress["type"]) == ("response.created", "response.in_progress")
    response = last["response"]
    assert (created["response"]["id"], created["response"]["output"]) == (response["id"], [])
    assert last["type"] == f"response.{response['status']}".replace("cancelled", "incomplete")
    output = []
    while queue:
        output.append(join_item(queue, len(output)))
    assert output == response["output"]
    return response


def joined_message(stream):
    start, *queue, ending, stop = (event for event in stream if event["type"] != "ping")
    assert (start["type"], ending["type"], stop["type"]) == ("message_start", "message_delta", "message_stop")
    message = start["message"]
    while queue:
        index = len(message["content"])
        opening = queue.pop(0)
        assert (opening["type"], opening["index"]) == ("content_block_start", index)
        block, arguments = opening["content_block"], ""
        while (event := queue.pop(0)) != {"type": "content_block_stop", "index": index}:
            assert (event["type"], event["index"]) == ("content_block_delta", index)
            delta = event["delta"]
            if delta["type"] == "input_json_delta":
                arguments += delta["partial_json"]
            else:
                key = delta["type"].removesuffix("_delta")
                block[key] += delta[key]
        message["content"].append(block | {"input": json.loads(arguments)} if "input" in block else block)
    return message | ending["delta"] | {"usage": message["usage"] | ending["usage"]}


def without_ids(value):
    """Drops what differs between two replies to one request: ids, times and the counts of cached tokens."""
    if isinstance(value, list):
        return [without_ids(element) for element in value]
    if not isinstance(value, dict):
        return value
    if "cache_read_input_tokens" in value:
        value = value | {"input_tokens": value["input_tokens"] + value["cache_read_input_tokens"]}
    varying = ("id", "call_id", "created_at", "completed_at", "cached_tokens", "cache_read_input_tokens")
    return {key: without_ids(member) for key, member in value.items() if key not in varying}


def respond_both_ways(server, **body):
    whole = server.call(RESPONSES, body)
    assert without_ids(joined_response(events(server, RESPONSES, **body))) == without_ids(whole)
    return whole


def message_both_ways(server, **body):
    whole = server.call(MESSAGES, body)
    assert without_ids(joined_message(events(server, MESSAGES, **body))) == without_ids(whole)
    return whole


def prompt_of(server, reply):
    """Returns the prompt behind a reply, from a server that has --enable-log-requests."""
    words = f'Received request "{reply["id"]}": prompt '
    server.wait_for_log(words)
    line = server.log().rsplit(words, 1)[1].split("\n")[0]
    return json.JSONDecoder().raw_decode(line)[0]
