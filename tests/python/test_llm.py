"""The installed Python module, against transformers' results and against the server."""

import json
import os
import signal
import statistics
import threading

import numpy as np
import pytest
from moesaic import LLM, LlmError, SamplingParams, StructuredOutputsParams
from moesaic_server import CHECKPOINTS, Server, expected

MODEL = CHECKPOINTS / "pangu-w8a8"
KNOWN = expected(MODEL.name)


@pytest.fixture(scope="module")
def llm():
    drafts = {"method": "mtp", "num_speculative_tokens": 1}
    return LLM(
        MODEL,
        quantization="ascend",
        max_model_len=512,
        speculative_config=drafts,
        enable_prefix_caching=False,
        trust_remote_code=True,
        dtype="auto",
        revision=None,
        disable_log_stats=True,
        cudagraph_capture_sizes=[1, 2],
    )


def test_chats_as_transformers_does(llm):
    chats = [chat for chat in KNOWN["chats"] if not chat.get("tools")]
    results = llm.chat(
        [chat["messages"] for chat in chats],
        SamplingParams(temperature=0, max_tokens=None),
    )
    assert [result.prompt_token_ids for result in results] == [chat["prompt_ids"] for chat in chats]
    assert [result.outputs[0].token_ids for result in results] == [chat["reply_ids"] for chat in chats]
    assert chats[0]["messages"][-1]["content"] in results[0].prompt
    assert len(llm.chat(chats[0]["messages"])) == 1


def test_scores_prompts_as_transformers_does(llm):
    prompts = [{"prompt_token_ids": np.array(text["ids"])} for text in KNOWN["texts"]]
    results = llm.generate(prompts, SamplingParams(max_tokens=1, prompt_logprobs=0))
    errors = [
        abs(position[token].logprob - wanted)
        for text, result in zip(KNOWN["texts"], results, strict=True)
        for position, token, wanted in zip(
            result.prompt_logprobs[1:], text["ids"][1:], text["logprobs"], strict=True
        )
    ]
    assert statistics.fmean(errors) <= KNOWN["tolerance"]


def test_gives_the_replies_of_the_server(llm):
    prompts = ["Once upon a time", "你好", "The"]
    fields = [{"seed": seed, "n": 2, "logprobs": 2, "top_p": 0.9, "stop": "."} for seed in range(3)]
    results = llm.generate(prompts, [SamplingParams(**each) for each in fields])
    with Server(MODEL, "--generation-config", "vllm") as server:
        for prompt, each, result in zip(prompts, fields, results, strict=True):
            assert result.prompt == prompt
            for output, choice in zip(
                result.outputs, server.complete(prompt=prompt, **each)["choices"], strict=True
            ):
                assert (output.text, output.finish_reason) == (choice["text"], choice["finish_reason"])
                drawn = [
                    position[token] for token, position in zip(output.token_ids, output.logprobs, strict=True)
                ]
                assert [entry.logprob for entry in drawn] == choice["logprobs"]["token_logprobs"]
                assert [entry.decoded_token for entry in drawn] == choice["logprobs"]["tokens"]
                assert {entry.rank for entry in output.logprobs[0].values()} >= {1, 2}


def test_a_constraint(llm):
    params = SamplingParams(structured_outputs=StructuredOutputsParams(choice=["cat", "dog"]))
    assert llm.generate("A", params)[0].outputs[0].text in {"cat", "dog"}


def test_a_chats_constraint_waits_for_its_reasoning():
    params = SamplingParams(
        temperature=0, max_tokens=60, structured_outputs=StructuredOutputsParams(choice=["cat", "dog"])
    )
    (reply,) = LLM(MODEL, reasoning_parser="pangu").chat([{"role": "user", "content": "你是谁？"}], params)
    reasoning, _, answer = reply.outputs[0].text.partition("[unused17]")
    assert (reasoning, answer.strip() in {"cat", "dog"}) == ("[unused16] 用户问我是谁。", True)


def test_a_thinking_budget_and_a_reset_of_the_prefix_cache():
    thinker = LLM(MODEL, max_model_len=512, reasoning_parser="pangu")
    params = SamplingParams(temperature=0, thinking_token_budget=0)
    (reply,) = thinker.chat([{"role": "user", "content": "你是谁？"}], params)
    assert reply.outputs[0].text.startswith("[unused16][unused17]")
    assert thinker.reset_prefix_cache() is True


def test_parsed_parts_stand_beside_the_text(llm):
    chat = next(chat for chat in KNOWN["chats"] if chat.get("tools"))
    params = SamplingParams(temperature=0, max_tokens=None)
    parsing = LLM(MODEL, max_model_len=512, reasoning_parser="pangu", tool_call_parser="pangu")
    plain, parsed = (
        model.chat(chat["messages"], params, tools=chat["tools"])[0].outputs[0] for model in (llm, parsing)
    )
    assert (plain.reasoning, plain.content, plain.tool_calls) == (None, plain.text, [])
    assert (parsed.text, parsed.finish_reason) == (plain.text, "stop")
    assert (parsed.reasoning, parsed.content) == (" I need the weather tool.", "")
    assert [(call.name, json.loads(call.arguments)) for call in parsed.tool_calls] == [
        ("get_weather", {"city": "北京"})
    ]


def test_the_progress_bar(llm, capsys):
    llm.generate(["a", "b", "c"])
    printed = capsys.readouterr()
    assert (printed.out, "Processed prompts" in printed.err, "3/3" in printed.err) == ("", True, True)
    llm.generate("a", use_tqdm=False)
    assert capsys.readouterr() == ("", "")


def test_a_batch_beyond_the_queue(llm):
    results = llm.generate(["a"] * 160, SamplingParams(n=128, max_tokens=1))
    assert [len(result.outputs) for result in results] == [128] * 160
    assert llm.generate([]) == llm.chat([]) == []


def test_faults_are_named(llm):
    with pytest.raises(LlmError, match="top_p"):
        llm.generate("a", SamplingParams(top_p=2))
    with pytest.raises(ValueError, match="maximum context length is 512"):
        llm.generate("a b " * 600, SamplingParams())
    with pytest.raises(ValueError, match="2 prompts and 1 sampling_params"):
        llm.generate(["a", "b"], [SamplingParams()])
    with pytest.raises(LlmError, match="--colour"):
        LLM(MODEL, colour="red")


def test_ctrl_c_ends_a_batch(llm):
    # A shell's background job starts with SIGINT ignored, and Python then installs no handler.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        llm.generate(["a"] * 2000, SamplingParams(max_tokens=500, ignore_eos=True))
    assert len(llm.generate("a")) == 1
