"""The flags that change what the front end accepts, sends and logs."""

import pytest
from agent_protocols import prompt_of
from moesaic_server import CHECKPOINTS, HOST, Server, run

MODEL = CHECKPOINTS / "qwen3-moe-w8a8-dynamic"
HELLO = [{"role": "user", "content": "Hello"}]
FLAGS = """--max-logprobs 2 --return-tokens-as-token-ids --enable-force-include-usage
--enable-tokenizer-info-endpoint --trust-request-chat-template --response-role bard --enable-log-requests
--max-log-len 9 --disable-uvicorn-access-log --exclude-tools-when-tool-choice-none --reasoning-parser qwen3
--default-chat-template-kwargs {"enable_thinking":false,"colour":"red"} --enable-request-id-headers"""


@pytest.fixture(scope="module")
def tuned():
    with Server(MODEL, *FLAGS.split()) as started:
        yield started


def rendered(server, **body):
    return server.call("/detokenize", server.call("/tokenize", {"messages": HELLO} | body))["prompt"]


def test_logprobs(tuned):
    choice = tuned.complete(prompt="Once", max_tokens=1, logprobs=2, return_token_ids=True)["choices"][0]
    assert choice["logprobs"]["tokens"] == [f"token_id:{choice['token_ids'][0]}"]
    for field in "logprobs", "prompt_logprobs":
        assert tuned.exchange("/v1/completions", {"prompt": "Once", field: 3})[1]["error"]["param"] == field


def test_usage_in_every_stream(tuned):
    *_, last = tuned.stream("/v1/completions", prompt=[5], max_tokens=1)
    assert (last["choices"], last["usage"]["total_tokens"]) == ([], 2)


def test_request_id_headers(tuned, server):
    def answered_id(target, headers):
        connection = target.begin("/tokenize", {"prompt": "a"}, headers)
        try:
            return connection.getresponse().headers["X-Request-Id"]
        finally:
            connection.close()

    assert answered_id(tuned, {"x-request-id": "mine"}) == "mine"
    assert answered_id(tuned, {}) != answered_id(tuned, {})
    assert answered_id(server, {"x-request-id": "mine"}) is None


def test_tokenizer_info(tuned, server):
    info = tuned.call("/tokenizer_info")
    assert (info["eos_token"], info["tokenizer_class"]) == ("<|im_end|>", "PreTrainedTokenizerFast")
    assert "<|im_start|>" in info["chat_template"]
    assert server.exchange("/tokenizer_info")[0] == 404


def test_a_requests_template_and_its_arguments_win(tuned):
    own = {"chat_template": "{{ colour }} {{ enable_thinking }} {{ eos_token }}{{ messages[0].content }}"}
    assert rendered(tuned, **own) == "red False <|im_end|>Hello"
    assert (
        rendered(tuned, **own, chat_template_kwargs={"colour": "tan"}, reasoning_effort="low")
        == "tan True <|im_end|>Hello"
    )


@pytest.mark.parametrize(
    ("template", "field"),
    [
        ("{% if %}", "chat_template"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "messages"),
        ("{{ 'a' * 10**10 }}", "messages"),
        ("", "messages"),
    ],
)
def test_a_bad_or_boundless_template(tuned, template, field):
    status, reply = tuned.exchange("/v1/chat/completions", {"messages": HELLO, "chat_template": template})
    assert (status, reply["error"]["param"]) == (400, field)


def test_the_role_and_the_default_against_thinking(tuned):
    message = tuned.chat(messages=HELLO, max_tokens=3, temperature=0)["choices"][0]["message"]
    assert (message["role"], message["reasoning"], bool(message["content"])) == ("bard", None, True)


def test_tools_stay_out_of_the_prompt_when_none_may_be_called(tuned):
    tools = [{"type": "function", "function": {"name": "get_time"}}]
    assert "get_time" in rendered(tuned, tools=tools)
    assert "get_time" not in rendered(tuned, tools=tools, tool_choice="none")


def test_logs(tuned):
    tuned.complete(prompt="one\ntwo three", max_tokens=1)
    assert r'prompt "one\ntwo t", n 1' in tuned.log()
    assert "POST" not in tuned.log()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--reasoning-parser", "nobody"], "deepseek_r1"),
        (["--tool-call-parser", "nobody"], "hermes"),
        (["--enable-auto-tool-choice"], "--tool-call-parser"),
        (["--default-chat-template-kwargs", '{"messages": []}'], "--default-chat-template-kwargs"),
    ],
)
def test_refusals_come_before_the_model_is_opened(tmp_path, flags, words):
    result = run("serve", tmp_path, "--host", HOST, "--port", 0, *flags)
    assert result.returncode != 0
    assert words in result.stderr


@pytest.mark.parametrize("source", ["", " \n", "{# to do #}"])
def test_a_template_that_shows_no_messages_stops_start_up(tmp_path, source):
    (tmp_path / "chat.jinja").write_text(source)
    result = run("serve", MODEL, "--host", HOST, "--port", 0, "--chat-template", tmp_path / "chat.jinja")
    assert result.returncode != 0
    assert "--chat-template: the template is empty" in result.stderr


def test_pythons_infinity_and_nan_matter_only_where_they_are_read(edited_checkpoint):
    odd = {"clip": [float("-inf"), float("inf"), float("nan")], "note": 'a "NaN" \\'}
    folder = edited_checkpoint(config=odd, generation_config=odd, tokenizer_config=odd)
    with Server(folder, "--enable-tokenizer-info-endpoint", "--sse-keep-alive-interval", 15) as started:
        assert started.call("/tokenizer_info")["note"] == odd["note"]
    (folder / "generation_config.json").write_text('{"temperature": Infinity}')
    result = run("serve", folder, "--host", HOST, "--port", 0)
    assert result.returncode != 0
    assert "generation_config.json: temperature is" in result.stderr


def test_more_logprobs_than_the_default_limit():
    with Server(CHECKPOINTS / "qwen3-moe-bf16", "--max-logprobs", 50) as roomy:
        body = {"prompt": [5], "max_tokens": 1, "temperature": 0, "return_tokens_as_token_ids": True}
        (top,) = roomy.complete(**body, logprobs=50)["choices"][0]["logprobs"]["top_logprobs"]
    assert len(top) == 50


def test_an_effort_is_mapped_and_sets_both_switches_of_thinking():
    template = "{{ messages[0].content }}{{ reasoning_effort }} {{ enable_thinking }} {{ thinking }}"
    flags = ["--reasoning-effort-map", '{"xhigh": "max"}', "--anthropic-disabled-thinking-effort", "low"]
    with Server(
        CHECKPOINTS / "qwen3-moe-bf16", "--chat-template", template, "--enable-log-requests", *flags
    ) as own:
        for path, fields, shown in [
            ("/v1/chat/completions", {}, ""),
            ("/v1/chat/completions", {"reasoning_effort": "xhigh"}, "max True True"),
            ("/v1/chat/completions", {"reasoning_effort": "none"}, "none False False"),
            (
                "/v1/chat/completions",
                {"reasoning_effort": "low", "chat_template_kwargs": {"thinking": False}},
                "low  False",
            ),
            (
                "/v1/messages",
                {"output_config": {"effort": "xhigh"}, "thinking": {"type": "adaptive"}},
                "max True True",
            ),
            ("/v1/messages", {"thinking": {"type": "enabled", "budget_tokens": 0}}, "True True"),
            ("/v1/messages", {"thinking": {"type": "disabled"}}, "low True True"),
        ]:
            reply = own.call(
                path, {"messages": [{"role": "user", "content": "Hi "}], "max_tokens": 1} | fields
            )
            assert prompt_of(own, reply).removeprefix("Hi").strip() == shown
    assert "'hihg'" in run("serve", "model", "--reasoning-effort-map", '{"hihg": "max"}').stderr
