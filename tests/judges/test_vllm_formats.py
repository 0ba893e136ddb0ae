"""Prompts that are built in code, and replies in the newer formats, against vLLM's encoders and parsers."""

import copy
import json
import random
import re
import sys
from types import SimpleNamespace

import pytest
from moesaic_server import BINARY, CHECKPOINTS, ROOT, Server
from replies import chat_both_ways
from scripted_model import write_model
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from transformers import PreTrainedTokenizerFast

# `make test-judges` puts vLLM here, without the GPU libraries that it would otherwise bring.
sys.path.append(str(BINARY.parent / "vllm"))

from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.parser.parser_manager import ParserManager
from vllm.renderers.chat_utils import parse_chat_messages
from vllm.tokenizers.deepseek_v4 import get_deepseek_v4_tokenizer
from vllm.tokenizers.deepseek_v32 import get_deepseek_v32_tokenizer

DEEPSEEK = ROOT.parent / "shared" / "data" / "tokenizers" / "deepseek-v3"
TASKS = ["action", "query", "authority", "domain", "title", "read_url"]
ENCODERS = {
    "deepseek_v32": (get_deepseek_v32_tokenizer, "string"),
    "deepseek_v4": (get_deepseek_v4_tokenizer, "openai"),
}
MARK = "]<]minimax[>["
ROW = {"type": "object", "properties": {"id": {"type": "string"}, "sizes": {"type": "array"}}}
ROW["properties"]["sizes"]["items"] = {"type": "number"}
PROPERTIES = {
    "text": {"type": "string"},
    "count": {"type": "integer"},
    "flag": {"type": "boolean"},
    "limit": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
    "rows": {"type": "array", "items": ROW},
}
FUNCTION = {"name": "find", "parameters": {"type": "object", "properties": PROPERTIES}}


def words(rng):
    pieces = ["a", " the", "北京", "7", "\n", " ", '"', "\\", "<b>", "&", "{{ x }}", "😀", "é", "true"]
    return "".join(rng.choices(pieces, k=rng.randint(0, 3))) + rng.choice("x1")


def random_arguments(rng):
    def row():
        return {"id": words(rng), "sizes": rng.choices([1, -2.5, 1e-07], k=rng.randint(0, 2))}

    arguments = {"text": words(rng), "count": rng.randint(-9, 10**12), "flag": rng.random() < 0.5}
    arguments |= {"limit": rng.choice([None, 3]), "rows": [row() for _ in range(rng.randint(0, 1))]}
    return dict(rng.sample(sorted(arguments.items()), rng.randint(0, 3)))


def random_tools(rng):
    extras = [{}, {"description": words(rng)}, {"strict": False}, {"unknown": 1}, {"parameters": None}]
    functions = [rng.choice(extras) | FUNCTION | rng.choice(extras) for _ in range(rng.randint(1, 2))]
    return [{"type": "function", "function": f | {"name": f"f{i}"}} for i, f in enumerate(functions)]


def random_messages(rng, mode):
    """Returns a conversation that vLLM renders whole. It ends with a question or with results."""
    is_v4 = mode == "deepseek_v4"

    def said(role):
        parts = [{"type": "text", "text": rng.choice([words(rng), words(rng), ""])} for _ in range(3)]
        return {"role": role, "content": rng.choice([words(rng), words(rng), parts])}

    def answer():
        return said("assistant") | {"reasoning": words(rng)}

    def calls_and_results():
        calls = [
            {
                "id": f"c{i}",
                "type": "function",
                "function": {"name": "f0", "arguments": json.dumps(arguments)},
            }
            for i, arguments in enumerate(random_arguments(rng) for _ in range(rng.randint(1, 3)))
        ]
        results = [said("tool") | {"tool_call_id": call["id"]} for call in calls]
        if is_v4:  # V3.2's encoder leaves results out of order.
            rng.shuffle(results)
        return [
            rng.choice([answer(), {"role": "assistant", "content": None}]) | {"tool_calls": calls},
            *results,
        ]

    messages = [said("system") for _ in range(rng.randint(0, 2))]
    for _ in range(rng.randint(0, 2)):
        messages += [said("user") for _ in range(rng.randint(1, 2))]
        if is_v4 and rng.random() < 0.2:
            messages[-1]["task"] = rng.choice(TASKS)
        messages += rng.choice([[], [], [said("system")], [said("latest_reminder")] * is_v4])
        messages += rng.choice([[answer()], calls_and_results(), [*calls_and_results(), answer()]])
    if rng.random() < 0.2:  # The encoders drop a developer's message that is not the last question.
        developer = {"role": "developer", "content": words(rng)}
        return [
            *messages,
            developer | rng.choice([{}, {"tools": [{"type": "function", "function": FUNCTION}]}]),
        ]
    messages.append(said("user"))
    for _ in range(rng.randint(0, 2)):
        messages += calls_and_results()
    return messages


def random_request(rng, mode):
    switches = [{}, {}, {"thinking": True}, {"thinking": False}, {"enable_thinking": True}]
    switches += [{"enable_thinking": False, "thinking": True}, {"enable_thinking": False}]
    arguments = rng.choice(switches) | rng.choice([{}, {}, {"drop_thinking": False}])
    body = {"messages": random_messages(rng, mode), "chat_template_kwargs": arguments}
    if rng.random() < 0.5:
        body["tools"] = random_tools(rng)
    if "thinking" not in arguments and rng.random() < 0.6:
        body["reasoning_effort"] = rng.choice(["none", "minimal", "low", "medium", "high", "xhigh", "max"])
    # V4's encoder ignores both of these fields.
    if mode == "deepseek_v32" and rng.random() < 0.4:
        body |= {"add_generation_prompt": rng.random() < 0.3}
        if rng.random() < 0.7:
            last = {"role": "assistant", "content": rng.choice(["", words(rng)]), "reasoning": words(rng)}
            body["messages"].append(last)
            body["continue_final_message"] = not body["add_generation_prompt"] and rng.random() < 0.7
    return body


def vllm_prompt(tokenizer, content_format, body):
    request = ChatCompletionRequest(**copy.deepcopy(body))
    config = SimpleNamespace(
        multimodal_config=None,
        enable_prompt_embeds=False,
        allowed_local_media_path="",
        allowed_media_domains=None,
    )
    conversation, _, _ = parse_chat_messages(request.messages, config, content_format)
    arguments = request.build_chat_params().get_apply_chat_template_kwargs()
    if effort := request.reasoning_effort:
        arguments = {"enable_thinking": effort != "none"} | arguments | {"reasoning_effort": effort}
    tools = request.tools and [tool.model_dump() for tool in request.tools]
    return [
        tokenizer.apply_chat_template(conversation, tools, **arguments, tokenize=ids) for ids in (False, True)
    ]


@pytest.mark.skipif(not DEEPSEEK.exists(), reason="../shared/data is absent")
@pytest.mark.parametrize("mode", ENCODERS)
def test_a_prompt_has_the_text_and_tokens_of_vllms_encoder(mode, tmp_path):
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(DEEPSEEK / "tokenizer.json"))
    tokenizer.add_tokens(
        ["<think>", "</think>", "｜DSML｜", *(f"<｜{x}｜>" for x in [*TASKS, "latest_reminder"])]
    )
    tokenizer.save_pretrained(tmp_path)
    wrap, content_format = ENCODERS[mode]
    encoder = wrap(tokenizer)
    with Server(CHECKPOINTS / "qwen3-moe-bf16", "--tokenizer", tmp_path, "--tokenizer-mode", mode) as server:
        for seed in range(1000):
            body = random_request(random.Random(seed), mode)
            text, ids = vllm_prompt(encoder, content_format, body)
            tokens = server.call("/tokenize", body)["tokens"]
            assert tokenizer.decode(tokens) == text, seed
            assert tokens == ids, seed


def dsml_calls(block, calls):
    def parameter(key, value):
        is_string = isinstance(value, str)
        text = value if is_string else json.dumps(value, ensure_ascii=False)
        return (
            f'<｜DSML｜parameter name="{key}" string="{json.dumps(is_string)}">{text}</｜DSML｜parameter>\n'
        )

    bodies = ["".join(parameter(*item) for item in arguments.items()) for arguments in calls]
    invokes = "".join(f'<｜DSML｜invoke name="find">\n{body}</｜DSML｜invoke>\n' for body in bodies)
    return f"\n\n<｜DSML｜{block}>\n{invokes}</｜DSML｜{block}>"


def element_calls(calls):
    def content(value):
        if not isinstance(value, dict | list):
            return value if isinstance(value, str) else json.dumps(value)
        members = value.items() if isinstance(value, dict) else [("item", item) for item in value]
        return "".join(f"{MARK}<{key}>{content(member)}{MARK}</{key}>" for key, member in members)

    invokes = "".join(f'{MARK}<invoke name="find">{content(call)}{MARK}</invoke>\n' for call in calls)
    return f"{MARK}<tool_call>\n{invokes}{MARK}</tool_call>"


def qwen_calls(calls):
    def parameter(key, value):
        return f"<parameter={key}>\n{value if isinstance(value, str) else json.dumps(value)}\n</parameter>\n"

    bodies = ["".join(parameter(*item) for item in arguments.items()) for arguments in calls]
    return "\n".join(f"<tool_call>\n<function=find>\n{body}</function>\n</tool_call>" for body in bodies)


def glm_calls(calls):
    def parameter(key, value):
        text = value if isinstance(value, str) else json.dumps(value)
        return f"<arg_key>{key}</arg_key><arg_value>{text}</arg_value>"

    bodies = ["".join(parameter(*item) for item in arguments.items()) for arguments in calls]
    return "".join(f"<tool_call>find{body}</tool_call>" for body in bodies)


# Each tool parser has its reasoning parser, the end of its prompt, the forms of its reasoning, and its calls.
THOUGHTS = ["{}</think>"]
PARSERS = {
    "deepseek_v32": ("deepseek_v3", "<think>", THOUGHTS, lambda calls: dsml_calls("function_calls", calls)),
    "deepseek_v4": ("deepseek_v4", "<think>", THOUGHTS, lambda calls: dsml_calls("tool_calls", calls)),
    "glm47": ("glm47", "<think>", THOUGHTS, glm_calls),
    "minimax_m3": ("minimax_m3", "", ["<mm:think>{}</mm:think>", "</mm:think>", ""], element_calls),
    "qwen4": ("qwen4", "<think>", THOUGHTS, qwen_calls),
}
SPECIAL = ["<eos>", "<think>", "</think>", "<mm:think>", "</mm:think>", "<tool_call>", "</tool_call>", MARK]


def vllm_reply(parsers, script, body):
    """Streams the reply through vLLM's parsers, which tell tokens from their spellings only in a stream."""
    # The parsers read the text that they are given, so one id serves all pieces but the special tokens.
    vocabulary = {piece: id for id, piece in enumerate(["", *SPECIAL])}
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(WordLevel(vocabulary)))
    request = ChatCompletionRequest(**body)
    parser = ParserManager.get_parser(*parsers, enable_auto_tools=True)(
        tokenizer, request.tools, chat_template_kwargs=request.chat_template_kwargs
    )
    reasoning, content, calls = "", "", {}
    for place, text in enumerate(script):
        token = vocabulary.get(text, 0)
        if delta := parser.parse_delta(text, [token], request, [0], finished=place == len(script) - 1):
            reasoning, content = reasoning + (delta.reasoning or ""), content + (delta.content or "")
            for call in delta.tool_calls:
                name, arguments = calls.get(call.index, ("", ""))
                calls[call.index] = (
                    name + (call.function.name or ""),
                    arguments + (call.function.arguments or ""),
                )
    return reasoning, content.strip(), [(name, json.loads(arguments)) for name, arguments in calls.values()]


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("name", PARSERS)
def test_a_reply_has_the_parts_that_vllms_parsers_find(name, seed, tmp_path):
    rng = random.Random(seed)
    reasoning_parser, prompt_end, thoughts, write_calls = PARSERS[name]
    calls = [random_arguments(rng) for _ in range(rng.randint(0, 2))]
    reply = rng.choice(thoughts).format(words(rng)) + rng.choice([words(rng), ""] if calls else [words(rng)])
    if name == "qwen4" and rng.random() < 0.4:
        reply += qwen_calls([{}]).replace("tool_call", "tool§_call") + "x"
    reply += write_calls(calls) if calls else ""
    # The pieces cut across the markup, and a `§` only parts two of them.
    special = "|".join(map(re.escape, SPECIAL))
    script = re.findall(f"{special}|(?:(?!{special})[^§]){{1,{rng.randint(9, 14)}}}", reply)
    write_model(tmp_path, [*script, "<eos>"], SPECIAL, "{{ messages[0].content }}<eos>ai" + prompt_end)

    body = {"messages": [{"role": "user", "content": "Go."}], "temperature": 0}
    body |= {"tools": [{"type": "function", "function": FUNCTION}]}
    body |= {"chat_template_kwargs": {"thinking": True}}
    flags = ["--reasoning-parser", reasoning_parser, "--tool-call-parser", name, "--enable-auto-tool-choice"]
    wanted = vllm_reply((name, reasoning_parser), script, body)
    assert wanted[2] == [("find", arguments) for arguments in calls]
    with Server(tmp_path, "--threads", 1, "--kv-cache-memory-bytes", "8M", *flags) as server:
        # The grammar of a strict tool must allow the same calls.
        for strict in [False] if "§" in reply else [False, True]:
            body["tools"] = [{"type": "function", "function": FUNCTION | {"strict": strict}}]
            message = chat_both_ways(server, **body)["message"]
            found = [call["function"] for call in message.get("tool_calls", [])]
            found = [(call["name"], json.loads(call["arguments"])) for call in found]
            assert (message["reasoning"] or "", (message["content"] or "").strip(), found) == wanted
