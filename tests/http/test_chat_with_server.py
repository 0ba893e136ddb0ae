"""`moesaic chat --url`, against real servers and a proxy that stands in for faulty ones."""

import json
import re
import socket
import subprocess
import time
from http.client import HTTPConnection
from types import SimpleNamespace

import pytest
from chat_terminal import CTRL_C, ENTER, UP, ChatTerminal
from moesaic_server import BINARY, CHECKPOINTS, HOST, PATIENCE, Server, environment, run
from scripted_chat_server import ScriptedChatServer, event

from tests.browser.prefix_proxy import CHAT, PrefixProxy

MODEL = CHECKPOINTS / "qwen3-moe-w8a8-dynamic"
STORY = "Tell me a story about Lily."
WHO = "你是谁？"
ANSWER = "我是一个会讲故事的小模型。🙂"


@pytest.fixture
def proxy(server):
    with PrefixProxy(server) as started:
        yield started


@pytest.fixture(scope="module")
def short_context():
    with Server(MODEL, "--max-model-len", 128, "--threads", 1) as started:
        yield started


def quick(url, *flags):
    return run("chat", "--url", url, "--temperature", 0, "--quick", WHO, *flags)


def failure(result, status=1):
    assert result.returncode == status
    return result.stderr.splitlines()[-1]


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/"])
def test_a_server_gives_the_conversation_that_a_local_model_does(server, ending):
    flags = ["--system-prompt", "Tom had a red ball.", "--max-tokens", 40, "--temperature", 0]
    text = f"{STORY}\nAnd\\\nthen?\n/clear\n{WHO}"
    local, remote = (run("chat", *to, *flags, stdin=text) for to in ([MODEL], ["--url", server.url + ending]))
    assert (remote.returncode, remote.stdout) == (0, local.stdout)
    assert remote.stderr.count("[Cut off at 40 tokens.]") == local.stderr.count("[Cut off at 40 tokens.]") > 0


def test_flags_become_fields_and_the_others_are_left_to_the_server(proxy):
    run("chat", "--url", proxy.url, "--quick", WHO, stdin="unread")
    sampling = {"top_p": 0.5, "top_k": 3, "min_p": 0.25, "seed": 7, "max_tokens": 5}
    quick(proxy.url, "--model-name", "alias", *(f"--{name}={value}" for name, value in sampling.items()))
    quick(proxy.url, "alias")
    bare, full, named = proxy.chats
    messages = [{"role": "user", "content": WHO}]
    assert bare == {
        "model": "tiny",
        "messages": messages,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    assert full == bare | sampling | {"model": "alias", "temperature": 0}
    assert named["model"] == "alias"


def test_without_a_model_the_address_is_vllms(proxy):
    """libcurl sends the request to the proxy, so nothing reaches port 8000."""
    variables = environment(http_proxy=f"http://{HOST}:{proxy.server_port}", no_proxy="", NO_PROXY="")
    result = subprocess.run([BINARY, "chat"], env=variables, capture_output=True, text=True, timeout=PATIENCE)
    assert re.search("http://localhost:8000/v1/models: .*404.*give MODEL", failure(result))


def test_reasoning_is_shown_and_not_sent_back():
    with Server(MODEL, "--reasoning-parser", "qwen3") as server, PrefixProxy(server) as proxy:
        result = run("chat", "--url", proxy.url, "--temperature", 0, stdin=f"{WHO}\nAgain")
        assert result.stdout.startswith(f"<think>\n用户问我是谁。\n</think>\n\n{ANSWER}\n")
        assert proxy.chats[1]["messages"][1] == {"role": "assistant", "content": ANSWER}


def test_another_servers_way_of_writing_events(proxy):
    deltas = [{"reasoning_content": "a\n"}, {"reasoning_content": "b\n"}, {"content": "c", "reasoning": None}]
    choices = [{"delta": delta} for delta in deltas] + [{"finish_reason": "stop"}]
    events = [f": ping\r\n\r\ndata:{json.dumps({'choices': [choice]})}\r\n\r\n" for choice in choices]
    proxy.canned = {CHAT: (200, "".join(events)), "/tokenize": (200, "{}"), "/v1/models": (404, "")}
    result = quick(proxy.url, "--model-name", "other")
    assert (result.returncode, result.stdout) == (0, "<think>\na\nb\n</think>\n\nc\n")


def test_keep_alives_are_skipped_and_put_off_the_timeout():
    def keep_alive_for_4_seconds(_):
        for _ in range(20):
            yield ": keep-alive\n\n"
            time.sleep(0.2)
        yield event("Late.")

    with ScriptedChatServer(keep_alive_for_4_seconds) as scripted:
        result = quick(scripted.url, "--timeout", 2)
    assert (result.returncode, result.stdout) == (0, "Late.\n")


def test_silence_after_a_keep_alive_times_out():
    def fall_silent(_):
        yield ": keep-alive\n\n"
        scripted.released.wait(PATIENCE)

    with ScriptedChatServer(fall_silent) as scripted:
        assert "timed out after 1 s" in failure(quick(scripted.url, "--timeout", 1))


def test_controls_in_a_reply_do_not_reach_the_terminal(proxy):
    proxy.reply_with({"content": "\x1b[31m \x9b31m \x9d0;title\x9c Û"})
    with ChatTerminal("--url", proxy.url) as chat:
        assert chat.enter("Go") == "\\x1b[31m \\u009b31m \\u009d0;title\\u009c Û\n\n"


@pytest.mark.parametrize("start", ["http://", "HTTP://", ""])
def test_no_message_shows_the_urls_password(proxy, start):
    place = proxy.url.removeprefix("http://")
    for canned in (
        {CHAT: (500, "")},
        {CHAT: (200, "data: {\n\n")},
        {CHAT: (200, "")},
        {"/v1/models": (200, "{}")},
        {"/v1/models": (401, "")},
    ):
        proxy.canned = canned
        result = quick(f"{start}user:secret@{place}")
        assert f"://{place}v1/" in failure(result)
        assert "secret" not in result.stderr


def test_a_full_context_is_handled_as_it_is_locally(short_context):
    flags, text = ["--temperature", 0, "--max-tokens", 500], f"{WHO}\n" * 3
    local = run("chat", MODEL, "--max-model-len", 128, *flags, stdin=text)
    remote = run("chat", "--url", short_context.url, *flags, stdin=text)
    assert (remote.returncode, remote.stdout) == (0, local.stdout)
    assert remote.stderr.count("forgot the oldest exchange") == 2
    assert "the context holds 128" in failure(run("chat", "--url", short_context.url, stdin=STORY * 40))


def test_a_full_context_where_tokens_cannot_be_counted(short_context):
    with PrefixProxy(short_context) as proxy:
        proxy.canned["/tokenize"] = 404, ""
        with ChatTerminal("--url", proxy.url, "--temperature", 0) as chat:
            shown = "".join(chat.enter(WHO) for _ in range(4))
            assert "forgot the oldest" in shown
            assert "Not answered" not in shown
            assert "maximum context length is 128" in chat.enter(STORY * 40)


def test_ctrl_c_stops_the_reply_and_keeps_the_session():
    flags = ["--max-model-len", 100_000, "--threads", 1]
    with (
        Server(MODEL, *flags, env={"VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1"}) as server,
        PrefixProxy(server) as proxy,
    ):
        proxy.added_fields = {"ignore_eos": True}
        with ChatTerminal("--url", proxy.url, "--temperature", 0) as chat:
            chat.press(WHO, ENTER)
            chat.expect(ANSWER)
            chat.press(CTRL_C)
            chat.expect("[Stopped.]")
            chat.expect(">>> ")
            server.wait_until_idle()
            proxy.reply_with({"content": "Fine."})
            assert chat.enter("Go on") == "Fine.\n\n"
        assert ANSWER in proxy.chats[1]["messages"][1]["content"]


def test_a_silent_server_can_be_left_and_times_out(proxy):
    with socket.create_server((HOST, 0)) as silent:
        silent.settimeout(PATIENCE)
        port = silent.getsockname()[1]
        with ChatTerminal("--url", proxy.url) as chat:
            proxy.upstream = SimpleNamespace(connect=lambda: HTTPConnection(HOST, port))
            chat.press(WHO, ENTER)
            with silent.accept()[0]:
                chat.press(CTRL_C)
                chat.expect("[Stopped.]")
                chat.expect(">>> ")
        assert "timed out after 1 s" in failure(quick(f"http://{HOST}:{port}", "--timeout", 1))


def test_keys(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with Server(MODEL, "--api-key", "secret") as server:
        for flags in [], ["--api-key", "wrong"], ["--model-name", "any"]:
            assert "HTTP 401 (give its key in --api-key" in failure(quick(server.url, *flags))
        monkeypatch.setenv("OPENAI_API_KEY", "secret")
        assert ANSWER in quick(server.url).stdout
        monkeypatch.setenv("OPENAI_API_KEY", "wrong")
        assert ANSWER in quick(server.url, "--api-key", "secret").stdout
        with ChatTerminal("--url", server.url, "--temperature", 0, VLLM_API_KEY="secret") as chat:
            assert ANSWER in chat.enter(WHO)


def test_a_dead_server_and_a_wrong_name(server):
    with socket.socket() as unused:
        unused.bind((HOST, 0))
        url = f"http://{HOST}:{unused.getsockname()[1]}"
        assert f"{url}/v1/models: Failed to connect" in failure(quick(url))
    assert re.search("HTTP 404: .*absent", failure(quick(server.url, "--model-name", "absent")))


def test_a_server_that_dies_in_mid_reply_and_comes_back(edited_checkpoint):
    endless = edited_checkpoint(
        config={"max_position_embeddings": 131072},
        generation_config={"eos_token_id": 1023},
        tokenizer_config={"eos_token": None},
    )
    doomed = Server(endless, "--served-model-name", "tiny", "--threads", 1)
    try:
        with ChatTerminal("--url", doomed.url, "--temperature", 0) as chat:
            chat.press(WHO, ENTER)
            chat.expect("think>")
            doomed.discard()
            chat.expect(f"[Not answered: {doomed.url}/v1/chat/completions: ")
            chat.expect(">>> ")
            assert "Failed to connect" in chat.enter(UP)
            with Server(MODEL, "--served-model-name", "tiny", "--port", doomed.port):
                assert ANSWER in chat.enter(UP)
    finally:
        doomed.discard()


PART = 'data: {"choices": [{"delta": {"content": "Once"}}]}\n\n'


@pytest.mark.parametrize(
    ("status", "body", "words"),
    [
        (
            200,
            PART + 'data: {"error": {"message": "out of \\u001b memory"}}\n\n',
            r"failed: out of \x1b memory",
        ),
        (200, PART + 'data: {"choices": [{"finish_reason": "abort"}]}\n\n', "ended the reply with 'abort'"),
        (200, PART, "the stream ended before the reply did"),
        (200, "data: {\n\n", "an event"),
        (200, 'data: {"choices": 7}\n\n', "not part of a chat completion"),
        (200, "<html>a login page</html>", "the stream ended before"),
        (502, "<html>\nBad gateway\n" + "北" * 9000, "HTTP 502: <html> Bad gateway 北"),
        (400, '{"detail": "no template"}', "HTTP 400: no template"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_faulty_reply_costs_a_terminal_one_message_and_ends_a_pipe(proxy, status, body, words):
    proxy.canned[CHAT] = status, body
    assert words in failure(quick(proxy.url))
    with ChatTerminal("--url", proxy.url) as chat:
        assert re.search(rf"^\[Not answered: .*{re.escape(words)}", chat.enter("Lost"), re.MULTILINE)
        proxy.reply_with({"content": "Fine."})
        chat.enter("Next")
    assert proxy.chats[-1]["messages"] == [{"role": "user", "content": "Next"}]


def test_flags_that_cannot_apply_are_refused(server):
    def refusal(*flags):
        return failure(run("chat", *flags), status=2)

    local = [
        "--revision=a",
        "--chat-template={}",
        "--parse-control-tokens",
        "--threads=1",
        "--max-model-len=9",
    ]
    line = refusal("--url", server.url, *local)
    assert all(f"{flag.split('=')[0]}: it does not apply to a running server" in line for flag in local)
    assert "use --quick" in refusal("--url", server.url, "-q", "Hello")
    assert "needs MODEL" in refusal("--threads", 1)
    assert "not both" in refusal("tiny", "--url", server.url, "--model-name", "tiny")
    assert "add --url" in refusal(MODEL, "--api-key", "secret")
    assert "use --url" in refusal(server.url)
