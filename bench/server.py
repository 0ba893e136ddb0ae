"""Starts `moesaic serve` on a free local port, and times streamed replies from it."""

import http.client
import json
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.process import BenchError

HOST = "127.0.0.1"
PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class Reply:
    seconds: float  # from sending the request to the end of the stream
    prompt_tokens: int
    cached_tokens: int
    tokens: int


def stream(port: int, route: str, fields: Mapping[str, object]) -> Reply:
    body = json.dumps(
        {**fields, "ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}}
    )
    with closing(http.client.HTTPConnection(HOST, port, timeout=PATIENCE_SECONDS)) as connection:
        start = time.perf_counter()
        connection.request("POST", route, body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        text = response.read().decode()
        seconds = time.perf_counter() - start
    events = [line.removeprefix("data: ") for line in text.split("\n") if line.startswith("data: {")]
    usage = json.loads(events[-1]).get("usage") if events else None
    if not usage:
        raise BenchError(f"{route} answered {response.status}: {text[-1000:]}")
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
    return Reply(seconds, usage["prompt_tokens"], cached, usage["completion_tokens"])


@contextmanager
def serving(binary: Path, checkpoint: Path, flags: Sequence[str]) -> Iterator[int]:
    """Yields the port."""
    address = ["--host", HOST, "--port", "0"]
    command = [str(binary), "serve", str(checkpoint), *address, "--enable-prompt-tokens-details", *flags]
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch) / "log"
        with log.open("wb") as output:
            server = subprocess.Popen(command, stdout=output, stderr=output)
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while "Application startup complete." not in (text := log.read_text(errors="replace")):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise BenchError(f"moesaic serve {checkpoint} did not start:\n{text[-1000:]}")
                time.sleep(0.05)
            yield int(re.findall(rf"on http://{HOST}:(\d+)", text)[0])
        finally:
            server.kill()
            server.wait()
