"""Later turns' prompts against transformers, and replies in harmony against OpenAI's library."""

import json
import random

import openai_harmony
import pytest
from moesaic_server import ROOT
from replies import chat_both_ways
from scripted_model import scripted_server
from transformers.utils.chat_template_utils import render_jinja_template

TEMPLATES = ROOT.parent / "shared" / "data" / "chat-templates"
NAMES = ["GLM-4.7-Flash", "moonshotai-Kimi-K2", "openai-gpt-oss-120b", "Qwen-Qwen2.5-7B-Instruct"]
NAMES += ["GLM-5.2", "Qwen3-Coder", "mistralai-Mistral-Nemo-Instruct-2407"]
PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string", "description": "Where."}, "days": {"type": "integer"}},
    "required": ["city"],
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "Looks.", "parameters": PARAMETERS}}
]
ARGUMENTS = {"city": '北京 "old"\n', "days": 2, "more": [True, None, {"a": 1.5}]}
HARMONY = ["<|return|>", "<|call|>", "<|start|>", "<|end|>", "<|channel|>", "<|message|>", "<|constrain|>"]


def conversations(arguments, reasoning_keys, id):
    call = {"id": id, "type": "function", "function": {"name": "weather", "arguments": arguments}}
    thought = dict.fromkeys(reasoning_keys, "Let me see.")
    opening = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Weather?"}]
    called = [
        {"role": "assistant", "content": "", "tool_calls": [call]} | thought,
        {"role": "tool", "tool_call_id": id, "content": "Dry."},
    ]
    again = [{"role": "assistant", "content": "It is dry."} | thought, {"role": "user", "content": "Sure?"}]
    return [opening[1:] + again, opening[1:] + called, opening + called + again]


@pytest.mark.skipif(not TEMPLATES.exists(), reason="../shared/data is absent")
@pytest.mark.parametrize("file", [TEMPLATES / f"{name}.jinja" for name in NAMES], ids=lambda file: file.stem)
def test_a_later_turn_has_the_prompt_of_transformers(file):
    source = file.read_text()
    id = "functions.weather:7" if "Kimi" in file.name else "abcdefghi"
    sent = conversations(json.dumps(ARGUMENTS, ensure_ascii=False), ["reasoning"], id)
    given = conversations(ARGUMENTS, ["reasoning_content", "thinking"], id)
    with scripted_server(["</s>"], ["</s>"], source) as server:
        for options in {}, {"enable_thinking": False, "thinking": False}, {"reasoning_effort": "low"}:
            for ours, theirs in zip(sent, given, strict=True):
                body = {"messages": ours, "tools": TOOLS, "chat_template_kwargs": options}
                prompt = server.call("/detokenize", {"tokens": server.call("/tokenize", body)["tokens"]})
                (wanted,), _ = render_jinja_template(
                    [theirs],
                    TOOLS,
                    chat_template=source,
                    add_generation_prompt=True,
                    eos_token="</s>",
                    **options,
                )
                assert prompt["prompt"] == wanted


def random_reply(rng):
    def message(channel, body, recipient=""):
        header = f"<|channel|>{channel}"
        if recipient:
            header = rng.choice([f" to={recipient}{header}", f"{header} to={recipient}"])
            header += rng.choice(["", " json", " <|constrain|>json"])
        return f"{header}<|message|>{body}"

    def words():
        return "".join(rng.choices(["final", "assistant", " to=f", "<", "|>", "\n", " ", "北京", "{}"], k=4))

    earlier = [message(rng.choice(["analysis", "commentary"]), words()) for _ in range(rng.randint(0, 2))]
    call = message(rng.choice(["commentary", "analysis"]), json.dumps({"city": words()}), "functions.weather")
    last = rng.choice([call + "<|call|>", message("final", words()) + "<|return|>"])
    return "<|end|><|start|>assistant".join([*earlier, last])


@pytest.mark.parametrize("seed", range(40))
def test_a_reply_in_harmony_has_the_messages_that_openai_finds(seed):
    harmony = openai_harmony.load_harmony_encoding(openai_harmony.HarmonyEncodingName.HARMONY_GPT_OSS)
    tokens = harmony.encode(random_reply(random.Random(seed)), allowed_special="all")
    messages = harmony.parse_messages_from_completion_tokens(tokens, openai_harmony.Role.ASSISTANT)

    def joined(*channels):
        texts = [m.content[0].text for m in messages if m.channel in channels and not m.recipient]
        return "\n".join(texts) or None

    calls = [
        {"name": m.recipient.removeprefix("functions."), "arguments": m.content[0].text}
        for m in messages
        if m.recipient
    ]
    script = [harmony.decode([token]) for token in tokens]
    with scripted_server(script, HARMONY, "{{ messages }}<|start|>assistant") as server:
        body = {"messages": [{"role": "user", "content": "Go."}], "tools": TOOLS, "temperature": 0}
        reply = chat_both_ways(server, **body)["message"]
    assert (reply["reasoning"], reply["content"]) == (joined("analysis"), joined("commentary", "final"))
    assert [call["function"] for call in reply.get("tool_calls", [])] == calls
