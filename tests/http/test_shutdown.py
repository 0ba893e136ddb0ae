"""SIGTERM and SIGINT let open requests finish, and the process exits with 0."""

import json
import signal
import socket
import subprocess

import pytest
from moesaic_server import BINARY, CHECKPOINTS, HOST, PATIENCE, Server, wait_until

MODEL = CHECKPOINTS / "qwen3-moe-w8a8-dynamic"
PATH = "/v1/completions"
ENDLESS = {"prompt": ["Once"] * 8, "n": 128, "max_tokens": 4000, "ignore_eos": True}


def begin_two(server, body):
    """Opens the request streamed and unstreamed."""
    connections = [server.begin(PATH, body | {"stream": stream}) for stream in (True, False)]
    wait_until(lambda: server.call("/load")["server_load"] >= 2)
    return connections


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_open_requests_finish_and_the_port_is_freed(how):
    with (
        Server(MODEL, "--max-num-seqs", 1, "--shutdown-timeout", PATIENCE) as server,
        server.socket() as idle,
    ):
        blocker = server.begin(PATH, ENDLESS)
        wait_until(lambda: server.call("/load")["waiting"] >= 1023)
        streamed, whole = begin_two(server, {"prompt": "Once", "max_tokens": 8, "ignore_eos": True})
        wait_until(lambda: server.call("/load")["server_load"] == 3)
        server.process.send_signal(how)
        assert idle.recv(1) == b""
        with pytest.raises(ConnectionRefusedError):
            server.socket()

        blocker.close()
        events = streamed.getresponse().read()
        assert b'"finish_reason":"length"' in events
        assert events.endswith(b"data: [DONE]\n\n")
        assert json.load(whole.getresponse())["usage"]["completion_tokens"] == 8
        assert server.process.wait(PATIENCE) == 0
    with Server(MODEL, "--port", server.port) as successor:
        assert successor.port == server.port


@pytest.mark.parametrize(("timeout", "signals"), [(0, 1), (1, 1), (3600, 2)])
def test_the_timeout_or_a_second_signal_ends_them_with_an_error(timeout, signals):
    with Server(MODEL, "--max-num-seqs", 1, "--shutdown-timeout", timeout) as server:
        streamed, whole = begin_two(server, ENDLESS)
        stream = streamed.getresponse()
        for _ in range(signals):
            server.process.terminate()
            server.wait_for_log("Shutting down")
        *_, failure, done, _ = stream.read().split(b"\n\n")
        assert (json.loads(failure.removeprefix(b"data: "))["error"]["code"], done) == (503, b"data: [DONE]")
        assert whole.getresponse().status == 503
        assert server.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("flags", [[], ["--headless"]])
def test_a_signal_during_start_up(tmp_path, how, flags):
    """A hub that never answers holds start-up still."""
    with socket.create_server((HOST, 0)) as hub:
        hub.settimeout(PATIENCE)
        variables = {"HOME": str(tmp_path), "HF_ENDPOINT": f"http://{HOST}:{hub.getsockname()[1]}"}
        command = [BINARY, "serve", "example/model", "--host", HOST, "--port", "0", *flags]
        with subprocess.Popen(command, env=variables) as process, hub.accept()[0]:
            process.send_signal(how)
            assert process.wait(PATIENCE) == 0
