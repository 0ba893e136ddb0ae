"""Starts the moesaic binary for a test, and talks to it with the standard library alone."""

import http.client
import json
import os
import re
import resource
import signal
import socket
import ssl
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("MOESAIC_BIN", ROOT / "build" / "moesaic"))
CHECKPOINTS = ROOT / "tests" / "checkpoints"
HOST = "127.0.0.1"

# The timeout, in seconds, only turns a hang into a failure, so it is far above what anything takes.
PATIENCE = 120


def expected(checkpoint: str) -> dict[str, Any]:
    return json.loads((CHECKPOINTS / checkpoint / "expected.json").read_text(encoding="utf-8"))


def environment(**variables: str) -> dict[str, str]:
    """Returns this process's environment, without the settings that would steer the server."""
    return {k: v for k, v in os.environ.items() if not k.startswith("VLLM_")} | variables


def run(*arguments: object, stdin: str = "") -> subprocess.CompletedProcess[str]:
    """Runs a command that ends by itself, with the hub out of reach."""
    return subprocess.run(
        [BINARY, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        env=environment(HF_HUB_OFFLINE="1"),
        timeout=PATIENCE,
        check=False,
    )


def wait_until(condition: Callable[[], Any], patience: float = PATIENCE) -> Any:
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return result


class Server:
    """`moesaic serve MODEL FLAGS` on a free local port. Leaving a `with` block checks its clean exit.

    Without `wait`, call wait_until_ready() before talking to it. `limits` maps resource.RLIMIT_*
    names to values. A `host` of None leaves the server its default.
    """

    def __init__(
        self,
        model: object,
        *flags: object,
        env: dict[str, str] | None = None,
        patience: float = PATIENCE,
        tls: ssl.SSLContext | None = None,
        wait: bool = True,
        limits: dict[int, int] | None = None,
        host: str | None = HOST,
    ) -> None:
        def apply_limits() -> None:
            for name, value in (limits or {}).items():
                resource.setrlimit(name, (value, value))

        self.tls = tls
        self.metrics_headers: dict[str, str] = {}
        self._patience = patience
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name) / "log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [
                    BINARY,
                    "serve",
                    *map(str, (model, *(["--host", host] if host else []), "--port", 0, *flags)),
                ],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment(**(env or {})),
                preexec_fn=apply_limits if limits else None,
            )
        if wait:
            self.wait_until_ready()

    def wait_until_ready(self) -> None:
        try:
            self.wait_for_log("Application startup complete.")
        except BaseException:
            self.discard()
            raise
        if "--headless" not in self.process.args:
            scheme = "https" if self.tls else "http"
            self.port = int(re.findall(rf"on {scheme}://[\d.]+:(\d+)", self.log())[0])
            self.url = f"{scheme}://{HOST}:{self.port}"

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            assert self.stop() == 0, self.log()
        finally:
            self.discard()

    def discard(self) -> None:
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self.process.send_signal(how)
        return self.process.wait(self._patience)

    def log(self) -> str:
        return self._log.read_text(encoding="utf-8", errors="replace")

    def resident_bytes(self) -> int:
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")

    def wait_for_log(self, words: str) -> None:
        wait_until(lambda: words in self.log() or self.process.poll() is not None, self._patience)
        assert words in self.log(), self.log()

    def connect(self) -> http.client.HTTPConnection:
        if self.tls:
            return http.client.HTTPSConnection(HOST, self.port, timeout=self._patience, context=self.tls)
        return http.client.HTTPConnection(HOST, self.port, timeout=self._patience)

    def socket(self) -> socket.socket:
        plain = socket.create_connection((HOST, self.port), timeout=self._patience)
        return (
            self.tls.wrap_socket(plain, server_hostname=HOST, suppress_ragged_eofs=False)
            if self.tls
            else plain
        )

    def begin(
        self, path: str, body: Any, headers: dict[str, str] | None = None
    ) -> http.client.HTTPConnection:
        """Sends a POST and leaves the reply unread. Bytes go as they are, and anything else as JSON."""
        connection = self.connect()
        payload = body if isinstance(body, bytes) else json.dumps(body).encode()
        connection.request("POST", path, payload, {"Content-Type": "application/json"} | (headers or {}))
        return connection

    def exchange(self, path: str, body: Any = None, headers: dict[str, str] | None = None) -> tuple[int, Any]:
        """Returns the status and JSON reply of a POST, or of a GET if there is no body."""
        if body is None:
            connection = self.connect()
            connection.request("GET", path, headers=headers or {})
        else:
            connection = self.begin(path, body, headers)
        try:
            response = connection.getresponse()
            return response.status, json.loads(response.read().decode() or "null")
        finally:
            connection.close()

    def call(self, path: str, body: Any = None) -> Any:
        status, reply = self.exchange(path, body)
        assert status == 200, reply
        return reply

    def complete(self, **body: Any) -> Any:
        return self.call("/v1/completions", body)

    def together(self, requests: list[dict[str, Any]]) -> list[Any]:
        """Sends the completions all at once, and returns the choices of each."""
        with ThreadPoolExecutor(len(requests)) as pool:
            return list(pool.map(lambda request: self.complete(**request)["choices"], requests))

    def chat(self, **body: Any) -> Any:
        return self.call("/v1/chat/completions", body)

    def stream(self, path: str, **body: Any) -> Iterator[Any]:
        """Returns the events of a streamed reply, whose framing is checked on the way."""
        connection = self.begin(path, body | {"stream": True})
        try:
            response = connection.getresponse()
            assert response.status == 200, response.read()
            assert response.headers.get_content_type() == "text/event-stream"
            while (line := response.readline()) != b"data: [DONE]\n":
                assert line.startswith(b"data: "), line
                assert response.readline() == b"\n"
                yield json.loads(line.removeprefix(b"data: ").decode())
            assert response.read() == b"\n"
        finally:
            connection.close()

    def metrics_text(self) -> str:
        connection = self.connect()
        try:
            connection.request("GET", "/metrics", headers=self.metrics_headers)
            response = connection.getresponse()
            assert (response.status, response.headers.get_content_type()) == (200, "text/plain")
            return response.read().decode()
        finally:
            connection.close()

    def metrics(self) -> dict[str, float]:
        """Returns each series of /metrics, without its prefix, summed over its labels."""
        totals: dict[str, float] = defaultdict(float)
        for name, value in re.findall(r"^vllm:(\w+){.*} (\S+)$", self.metrics_text(), re.MULTILINE):
            totals[name] += float(value)
        return dict(totals)

    def wait_until_idle(self) -> None:
        busy = ("server_load", "running", "waiting", "used_pages")
        wait_until(lambda: not any(map(self.call("/load").get, busy)), self._patience)
