"""`moesaic eval --against-url`, with servers that refuse, stall or answer amiss."""

import json
import socket
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from moesaic_server import BINARY, CHECKPOINTS, HOST, PATIENCE, ROOT, environment


def evaluate(port, *flags, user="", **variables):
    command = [
        BINARY,
        "eval",
        CHECKPOINTS / "qwen3-moe-bf16",
        "--text",
        ROOT / "tests" / "data" / "prose.txt",
    ]
    return subprocess.run(
        [*command, "--max-tokens", "8", "--against-url", f"http://{user}{HOST}:{port}", *flags],
        capture_output=True,
        encoding="utf-8",
        env=environment(**{"OPENAI_API_KEY": ""} | variables),
        timeout=PATIENCE,
        check=False,
    )


def refusal(port, *flags):
    result = evaluate(port, *flags)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"{HOST}:{port}/v1/" in result.stderr or "tokenizer" in result.stderr
    return result.stderr.splitlines()[-1]


@contextmanager
def mock_server(complete, key=None):
    """Yields its port. `complete` takes a request to the reply's body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply({"data": [{"id": "first"}, {"id": "second"}]})

        def do_POST(self):
            self.reply(complete(json.loads(self.rfile.read(int(self.headers["Content-Length"])))))

        def reply(self, body):
            allowed = self.headers["Authorization"] == (key and f"Bearer {key}")
            self.send_response(200 if allowed else 401)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with HTTPServer((HOST, 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
            thread.join()


def scores(prompt, **entry):
    places = [{str(token): {"logprob": -1.0, "rank": 1} | entry} for token in prompt[1:]]
    return {"choices": [{"prompt_logprobs": [None, *places]}]}


@pytest.mark.parametrize(
    ("flags", "variables"),
    [
        (["--api-key", "right"], {"VLLM_API_KEY": "wrong"}),
        ([], {"VLLM_API_KEY": "right", "OPENAI_API_KEY": "wrong"}),
        ([], {"OPENAI_API_KEY": "right"}),
    ],
)
def test_the_key_comes_from_the_flag_or_the_environment(flags, variables):
    with mock_server(lambda request: scores(request["prompt"]), key="right") as port:
        result = evaluate(port, *flags, **variables)
    assert result.returncode == 0, result.stderr
    assert "2.7183" in result.stdout


def test_a_missing_key_is_explained():
    with mock_server(lambda request: scores(request["prompt"]), key="right") as port:
        assert "HTTP 401 (give its key in --api-key" in refusal(port)


@pytest.mark.parametrize("flags", [[], ["--against-name", "first"]])
def test_no_message_shows_the_urls_password(flags):
    with mock_server(lambda request: {}) as port:
        result = evaluate(port, *flags, user="user:secret@")
    assert (result.returncode, "secret" in result.stderr) == (1, False)
    assert f"http://{HOST}:{port}/v1/" in result.stderr


@pytest.mark.parametrize(("flags", "name"), [([], "first"), (["--against-name", 'a "b"'], 'a "b"')])
def test_the_models_name(flags, name):
    requests = []
    with mock_server(lambda request: requests.append(request) or scores(request["prompt"])) as port:
        assert evaluate(port, *flags).returncode == 0
    assert [request["model"] for request in requests] == [name]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (lambda prompt: b"<html>", "invalid JSON"),
        (lambda prompt: {"choices": []}, "choices[0].prompt_logprobs"),
        (lambda prompt: {"choices": [{"prompt_logprobs": None}]}, "choices[0].prompt_logprobs"),
        (lambda prompt: scores([0, *prompt]), "9 entries for 8 tokens"),
        (lambda prompt: scores([token + 1 for token in prompt]), "prompt_logprobs[1]"),
        (lambda prompt: scores(prompt, logprob="nan"), "logprob` must be a finite number"),
        (lambda prompt: scores(prompt, decoded_token="zebra"), "another tokenizer"),
    ],
)
def test_a_wrong_reply_is_explained(reply, cause):
    with mock_server(lambda request: reply(request["prompt"])) as port:
        assert cause in refusal(port)


def test_a_token_beyond_the_vocabulary_is_explained():
    def complete(request):
        reply = scores(request["prompt"])
        reply["choices"][0]["prompt_logprobs"][1]["5000"] = {"logprob": -2.0}
        return reply

    with mock_server(complete) as port:
        assert "predicts token 5000" in refusal(port)


@pytest.mark.parametrize(("listens", "cause"), [(False, "connect"), (True, "timed out")])
def test_a_port_that_does_not_answer(listens, cause):
    with socket.socket() as held:
        held.bind((HOST, 0))
        if listens:
            held.listen()
        assert cause in refusal(held.getsockname()[1], "--timeout", "1")
