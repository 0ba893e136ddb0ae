"""No client can take the server, its memory or its queue from the others."""

import http.client
import json
import os
import resource
import select
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from deployment import free_port
from moesaic_server import BINARY, CHECKPOINTS, HOST, PATIENCE, Server, environment, wait_until

MODEL = CHECKPOINTS / "qwen3-moe-w8a8-dynamic"
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
HELLO = [{"role": "user", "content": "hi"}]
SHORT = {"prompt": "Once", "temperature": 0, "max_tokens": 4}
ENDLESS = {"prompt": ["a"] * 32, "n": 128, "max_tokens": 4000, "ignore_eos": True, "stream": True}
SCORED = {"messages": HELLO, "ignore_eos": True, "logprobs": True, "top_logprobs": 20}
SANITIZED = b"san.so" in BINARY.read_bytes()


@pytest.fixture(scope="module")
def frugal():
    with Server(MODEL, "--request-memory-bytes", "16M", "--threads", 1) as started:
        yield started


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/tokenize", {"prompt": "a" * 500_000}),
        ("/tokenize", {"prompt": "a " * 2_000_000}),
        ("/tokenize", {"prompt": "a", "unknown": [[]] * 200_000}),
        ("/detokenize", {"tokens": [300] * 500_000}),
        (CHAT, {"messages": HELLO * 12_000}),
        (CHAT, SCORED | {"n": 128, "max_tokens": 100}),
        (COMPLETIONS, {"prompt": [[5] * 4000] * 4, "prompt_logprobs": 20}),
        (COMPLETIONS, {"prompt": [[5] * 4000] * 4, "n": 128}),
    ],
    ids=["word", "text", "JSON", "ids", "messages", "logprobs", "prompt logprobs", "copies of prompts"],
)
def test_a_request_that_can_never_fit_gets_a_400(frugal, path, body):
    status, reply = frugal.exchange(path, body)
    assert (status, "--request-memory-bytes" in reply["error"]["message"]) == (400, True)
    frugal.complete(**SHORT)


def test_a_large_request_gets_a_503_while_another_holds_the_memory_and_a_small_one_is_served(frugal):
    large = {"prompt": ["a"] * 16, "n": 128, "max_tokens": 4000, "ignore_eos": True, "stream": True}
    scored = SCORED | {"n": 30, "max_tokens": 100}
    with closing(frugal.begin(COMPLETIONS, large)):
        wait_until(lambda: frugal.call("/load")["server_load"] == 1)
        with closing(frugal.begin(CHAT, scored)) as refused:
            response = refused.getresponse()
            assert (response.status, response.headers["Retry-After"]) == (503, "1")
        frugal.complete(**SHORT)
    wait_until(lambda: frugal.exchange(CHAT, scored)[0] == 200)


def test_a_stream_that_is_not_read_ends_when_its_backlog_exceeds_the_budget(frugal):
    with closing(frugal.begin(CHAT, SCORED | {"n": 64, "max_tokens": 4000, "stream": True})) as unread:
        frugal.wait_for_log("stream the reply")
        *_, failure, done, _ = unread.getresponse().read().split(b"\n\n")
    assert json.loads(failure.removeprefix(b"data: "))["error"]["code"] == 400
    assert done == b"data: [DONE]"


def test_a_reply_that_may_end_early_is_not_charged_for_the_whole_context():
    """With all 4,000 tokens, the reply would need more than the 12 MiB that one request may have."""
    with Server(MODEL, "--request-memory-bytes", "16M") as own:
        body = {"messages": HELLO, "logprobs": True, "top_logprobs": 20, "temperature": 0}
        assert own.chat(**body, stop=[" ", "e"])["choices"][0]["finish_reason"] == "stop"
        assert own.exchange(CHAT, body | {"ignore_eos": True})[0] == 400


def test_announcing_a_body_holds_no_memory(frugal):
    head = b"POST /tokenize HTTP/1.1\r\nContent-Length: 1000000\r\nExpect: 100-continue\r\n\r\n"
    with ExitStack() as stack:
        for _ in range(50):
            connection = stack.enter_context(frugal.socket())
            connection.sendall(head)
            assert connection.recv(100).startswith(b"HTTP/1.1 100")
        assert frugal.call("/tokenize", {"prompt": "time " * 100_000})["count"] >= 100_000


@pytest.mark.parametrize("name", ["qwen3-moe-w8a8-dynamic", "pangu-w8a8"])
def test_tokenizing_stops_at_the_limit(name):
    """Tokenizing all of the long word would exceed the memory budget."""
    words, word = "Once upon a tíme " * 2000, "b" * 300_000
    flags = ["--request-memory-bytes", "16M", "--max-tokenize-tokens", 1000]
    with Server(CHECKPOINTS / name, *flags) as own:
        assert (
            "more than 1000 tokens"
            in own.exchange("/tokenize", {"prompt": words + word})[1]["error"]["message"]
        )
        body = {"max_tokens": 1, "truncate_prompt_tokens": 9, "return_token_ids": True}
        start = own.complete(**body, prompt=words + word, truncation_side="right")["choices"][0]
        end = own.complete(**body, prompt=word + words)["choices"][0]
        tokens = own.call("/tokenize", {"prompt": words[:170]})["tokens"]
    bos = tokens[:1] if name.startswith("pangu") else []
    assert start["prompt_token_ids"] == tokens[:9]
    assert end["prompt_token_ids"] == bos + tokens[len(bos) - 9 :]


def test_the_choices_of_a_wide_schema_take_little_memory(frugal):
    """Each choice could start with any of the keys, and has its own matcher."""
    properties = {f"key{number}": {"type": "string", "maxLength": 100} for number in range(200)}
    schema = {"type": "object", "properties": properties}
    reply = frugal.chat(messages=HELLO, n=16, max_tokens=10, guided_json=schema)
    assert all(choice["message"]["content"].startswith("{") for choice in reply["choices"])


@pytest.mark.skipif(SANITIZED, reason="a sanitizer's allocator ends the process when memory runs out")
def test_a_failed_allocation_fails_one_request():
    """The cap comes after start-up, so the budget allows far more than there is."""
    requests = [
        ("/tokenize", {"prompt": "a" * 4_000_000}),
        ("/tokenize", {"prompt": "a", "unknown": [[1, "a" * 20]] * 700_000}),
        ("/detokenize", {"tokens": [300] * 6_000_000}),
        (CHAT, {"messages": HELLO * 200_000}),
        (CHAT, {"messages": HELLO, "max_tokens": 1, "guided_regex": "[a-f]+"}),
    ]
    requests = [(path, json.dumps(body).encode()) for path, body in requests]
    with Server(MODEL, "--request-memory-bytes", "8G", "--threads", 1) as own:
        wanted = own.complete(**SHORT)["choices"]
        data_pages = int(Path(f"/proc/{own.process.pid}/statm").read_text().split()[5])
        cap = data_pages * os.sysconf("SC_PAGE_SIZE") + (80 << 20)
        resource.prlimit(own.process.pid, resource.RLIMIT_DATA, (cap, cap))
        with ThreadPoolExecutor(8) as clients:
            replies = list(clients.map(lambda request: own.exchange(*request), requests * 3))
        assert {status for status, _ in replies} <= {200, 400, 503}
        assert any("out of memory" in str(reply) for status, reply in replies if status == 503)
        assert own.complete(**SHORT)["choices"] == wanted


@pytest.mark.parametrize(
    "flags", [["--max-num-seqs", 8], ["--kv-cache-memory-bytes", "4M"]], ids=["sequences", "kv_blocks"]
)
def test_a_request_with_many_choices_gives_way_to_later_ones(flags):
    with Server(MODEL, *flags, "--threads", 1) as own:
        later = {"prompt": [[5] * 300, [6] * 300], "n": 2, "seed": 1, "max_tokens": 8, "logprobs": 1}
        alone = own.complete(**later)["choices"]
        with closing(own.begin(COMPLETIONS, ENDLESS)):
            wait_until(lambda: own.call("/load")["waiting"] > 3000)
            assert own.complete(**later)["choices"] == alone
            assert own.metrics()["request_success_total"] == 2 * len(alone)  # None of the many has ended.


def test_vllms_limits_on_the_queue_and_on_tokenizing():
    flags = ["--max-num-queued-reqs", 4, "--max-num-queued-tokens", 10, "--max-tokenize-tokens", 3]
    with Server(MODEL, *flags, "--max-num-seqs", 1, "--max-num-batched-tokens", 1) as own:
        for _ in range(3):
            own.complete(prompt=[5] * 8, n=4, max_tokens=1)
        assert (
            "--max-num-queued-reqs"
            in own.exchange(COMPLETIONS, {"prompt": "a", "n": 5})[1]["error"]["message"]
        )
        with closing(own.begin(COMPLETIONS, {"prompt": [[5] * 4000, [6] * 4000, [7] * 4000]})):
            wait_until(lambda: own.call("/load")["server_load"] == 1)
            status, reply = own.exchange(COMPLETIONS, SHORT)
            assert (status, "--max-num-queued-tokens" in reply["error"]["message"]) == (503, True)
        assert [own.exchange("/detokenize", {"tokens": [5] * count})[0] for count in (3, 4)] == [200, 400]
        assert [own.exchange("/tokenize", {"prompt": "\n~" * count})[0] for count in (1, 4)] == [200, 400]


@pytest.mark.skipif(SANITIZED, reason="UBSan opens a pipe to check an object's type")
def test_without_descriptors_a_client_gets_a_503_until_idle_ones_make_room():
    with Server(MODEL, limits={resource.RLIMIT_NOFILE: 48}) as own, ExitStack() as stack:
        stream = stack.enter_context(closing(own.begin(COMPLETIONS, ENDLESS))).getresponse()
        idle = [stack.enter_context(own.socket()) for _ in range(60)]
        # The last connection is refused, unless the machine is so slow that others have idled a second.
        answered, _, _ = select.select([idle[0], idle[-1]], [], [], PATIENCE)
        assert answered[0].recv(12) == (b"" if answered[0] is idle[0] else b"HTTP/1.1 503")
        own.wait_for_log("ulimit -n")
        wait_until(lambda: own.exchange("/health")[0] == 200)
        assert own.call("/load")["server_load"] == 1
        assert stream.readline().startswith(b"data: {")


def test_a_log_that_nobody_reads_holds_nothing_up():
    port = free_port()
    command = [BINARY, "serve", MODEL, "--port", str(port), "--enable-log-requests"]

    def fill_the_log():
        with closing(http.client.HTTPConnection(HOST, port, timeout=PATIENCE)) as connection:
            # The request is logged, with 12 KiB for each prompt, and then refused for its regex.
            body = json.dumps({"prompt": ["\x01" * 3000] * 100, "guided_regex": "("})
            for _ in range(6):
                connection.request("POST", COMPLETIONS, body)
                response = connection.getresponse()
                assert (response.status, b"guided_regex" in response.read()) == (400, True)

    with subprocess.Popen(command, stderr=subprocess.PIPE, env=environment()) as process:
        try:
            assert any(b"startup complete" in line for line in process.stderr)
            fill_the_log()
            assert any(b"lines were dropped" in line for line in process.stderr)
            fill_the_log()
            process.send_signal(signal.SIGTERM)
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
