"""Published models, judged by transformers and through the openai client. `pytest -s` prints the figures."""

import json
import math
from statistics import fmean

import openai
import pytest
import torch
from huggingface_hub import snapshot_download
from moesaic_server import ROOT, Server
from prompt_logprobs import mean_error, served_logprobs
from rounding_bound import logprobs_and_bound
from sdk_loops import (
    anthropic_messages,
    openai_agents,
    openai_responses,
    point_sdks_at,
    pydantic_ai_on_responses,
)
from transformers import AutoModelForCausalLM, AutoTokenizer

MODELS = {
    "granite": "ibm-granite/granite-3.1-1b-a400m-instruct",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
FLAGS = ("--threads", 1, "--max-model-len", 2048, "--served-model-name", "real")
PARAGRAPHS = (ROOT / "tests" / "data" / "prose.txt").read_text(encoding="utf-8").strip().split("\n\n")
KL_TOKENS = 256
KL_OUTCOMES = 64
WEATHER_TOOL = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Today's weather, in °C, for a <city>",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    },
}


@pytest.fixture(scope="module", params=MODELS)
def folder(request):
    name = MODELS[request.param]
    try:
        return snapshot_download(name, allow_patterns=["model*.safetensors", "*.json", "*.jinja"])
    except OSError as fault:
        pytest.skip(f"{name} is not in the cache, and the hub is out of reach: {fault}")


@pytest.fixture(scope="module")
def tokenizer(folder):
    return AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def prompts(tokenizer):
    return [tokenizer.encode(paragraph) for paragraph in PARAGRAPHS]


@pytest.fixture(scope="module")
def float_logprobs(folder, prompts):
    with Server(folder, *FLAGS) as server:
        return [served_logprobs(server, prompt) for prompt in prompts]


@pytest.fixture(scope="module")
def w8a8_server(folder):
    with Server(folder, *FLAGS, "--quantization", "w8a8") as server:
        yield server


def perplexity(logprobs):
    return math.exp(-torch.cat(logprobs).mean().item())


def test_float_logprobs_match_transformers(folder, prompts, float_logprobs):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for prompt, served in zip(prompts[:2], float_logprobs[:2], strict=True):
        exact, bound = logprobs_and_bound(model, prompt, torch.bfloat16)
        error = mean_error(served, exact)
        print(f"mean error {error:.2g} over {len(exact)} tokens; bound {bound:.2g}")
        assert error <= bound


@torch.inference_mode()
def distributions(folder, prompt, dtype):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    return model(torch.tensor([prompt]), use_cache=False).logits[0, :-1].double().log_softmax(-1)


def divergence(exact, other):
    """The KL divergence between two lists of logprobs, with all tokens that they omit as one more outcome."""
    p, q = (torch.cat([x.exp(), (1 - x.exp().sum()).clamp(min=1e-9)[None]]) for x in (exact, other))
    return (p * (p / q).log()).sum().item()


def test_kl_from_float32_is_no_worse_than_that_of_transformers_in_bf16(folder, prompts):
    """A server reports only its likeliest tokens, so both divergences are taken over those."""
    prompt = [token for paragraph in prompts for token in paragraph][:KL_TOKENS]
    with Server(folder, *FLAGS, "--max-logprobs", KL_OUTCOMES) as server:
        (choice,) = server.complete(prompt=prompt, max_tokens=1, prompt_logprobs=KL_OUTCOMES)["choices"]
    exact, half = (distributions(folder, prompt, dtype) for dtype in (torch.float32, torch.bfloat16))
    ours, theirs = [], []
    for served, exact_row, half_row in zip(choice["prompt_logprobs"][1:], exact, half, strict=True):
        tokens = [int(token) for token in served]
        logprobs = torch.tensor([entry["logprob"] for entry in served.values()], dtype=torch.float64)
        ours.append(divergence(exact_row[tokens], logprobs))
        theirs.append(divergence(exact_row[tokens], half_row[tokens]))
    print(f"KL {fmean(ours):.2g}, and {fmean(theirs):.2g} for transformers in bf16, over {len(ours)} tokens")
    assert fmean(ours) <= fmean(theirs)


def test_w8a8_perplexity_is_within_two_percent_of_float(prompts, float_logprobs, w8a8_server):
    quantized = perplexity([served_logprobs(w8a8_server, prompt) for prompt in prompts])
    exact = perplexity(float_logprobs)
    print(f"perplexity {exact:.3f} in float, {quantized:.3f} in W8A8, over {sum(map(len, prompts))} tokens")
    assert quantized != exact
    assert quantized == pytest.approx(exact, rel=0.02)


def test_chats_through_the_openai_client(w8a8_server):
    request = {
        "model": "real",
        "messages": [{"role": "user", "content": "What is the capital of France? Answer in one sentence."}],
        "temperature": 0,
        "max_tokens": 60,
    }
    with openai.OpenAI(base_url=f"{w8a8_server.url}/v1", api_key="unused") as client:
        whole = client.chat.completions.create(**request).choices[0]
        pieces = [chunk.choices[0] for chunk in client.chat.completions.create(**request, stream=True)]
    assert "Paris" in whole.message.content
    assert whole.finish_reason == pieces[-1].finish_reason == "stop"
    assert "".join(piece.delta.content or "" for piece in pieces) == whole.message.content


@pytest.mark.parametrize("folder", ["granite"], indirect=True)
def test_calls_a_tool_and_uses_its_result(folder):
    """The flags are those of `make serve`."""
    flags = ("--quantization", "w8a8", "--tool-call-parser", "granite", "--enable-auto-tool-choice")
    messages = [{"role": "user", "content": "What is the weather in Paris today?"}]
    request = {"model": "real", "tools": [WEATHER_TOOL], "temperature": 0, "max_tokens": 80}
    with (
        Server(folder, *FLAGS, *flags) as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as client,
    ):
        first = client.chat.completions.create(messages=messages, **request).choices[0]
        assert first.finish_reason == "tool_calls", first.message
        (call,) = first.message.tool_calls
        assert (call.function.name, json.loads(call.function.arguments)) == ("get_weather", {"city": "Paris"})

        result = {"role": "tool", "tool_call_id": call.id, "content": '{"temperature": 17, "sky": "cloudy"}'}
        second = client.chat.completions.create(
            messages=[*messages, first.message, result], **request
        ).choices[0]
    assert second.finish_reason == "stop", second.message
    assert "17" in second.message.content


@pytest.mark.parametrize("folder", ["granite"], indirect=True)
def test_agents_run_a_tool_loop(folder, monkeypatch):
    """The flags are those of `make serve`, but for a temperature that makes the replies repeatable."""
    flags = ("--quantization", "w8a8", "--tool-call-parser", "granite", "--enable-auto-tool-choice")
    asked = []

    def get_weather(city: str) -> str:
        """Today's weather, in °C, for a city"""
        asked.append(city)
        return '{"temperature": 17, "sky": "cloudy"}'

    with Server(folder, *FLAGS, *flags, "--override-generation-config", '{"temperature": 0}') as server:
        point_sdks_at(server, monkeypatch)
        for loop in openai_responses, openai_agents, pydantic_ai_on_responses, anthropic_messages:
            for streamed in False, True:
                answer = loop("real", get_weather, streamed)
                print(loop.__name__, asked, answer)
                assert (asked, "17" in answer) == (["Paris"], True)
                asked.clear()


@pytest.mark.parametrize("tools", [None, [WEATHER_TOOL]], ids=["plain", "tools"])
@pytest.mark.parametrize("system", [[], [{"role": "system", "content": "Be brief."}]], ids=["bare", "system"])
def test_tokenize_equals_apply_chat_template(w8a8_server, tokenizer, system, tools):
    turns = [
        {"role": "user", "content": "Is it raining in Zürich?  今天呢 🌧"},
        {"role": "assistant", "content": "Not since 10:45.\n"},
        {"role": "user", "content": " And tomorrow?"},
    ]
    served = w8a8_server.call("/tokenize", {"messages": system + turns, "tools": tools})["tokens"]

    if tools and "tools" not in tokenizer.chat_template:
        # The template would drop the tools, so the system message must list them.
        definition = json.dumps(WEATHER_TOOL, ensure_ascii=False, separators=(",", ":"))
        listing = f"You can call these tools:\n{definition}"
        paragraphs = [*(message["content"] for message in system), listing]
        system = [{"role": "system", "content": "\n\n".join(paragraphs)}]
    wanted = tokenizer.apply_chat_template(system + turns, tools=tools, add_generation_prompt=True)
    assert served == wanted["input_ids"]
