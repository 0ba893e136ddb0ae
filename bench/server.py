"""Starts `moesaic serve` on a free local port, and times streamed replies from it."""

import http.client
import json
import random
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from itertools import pairwise
from pathlib import Path

from bench import workload as w
from bench.cases import Case
from bench.process import BenchError

HOST = "127.0.0.1"
PATIENCE_SECONDS = 600
HEAD_START = 4  # steps that the first sequence of a batch may take before the last has begun


@dataclass(frozen=True)
class Reply:
    seconds: float  # from sending the request to the end of the stream
    prompt_tokens: int
    cached_tokens: int
    tokens: int


@contextmanager
def posted(port: int, route: str, fields: Mapping[str, object]) -> Iterator[http.client.HTTPResponse]:
    with closing(http.client.HTTPConnection(HOST, port, timeout=PATIENCE_SECONDS)) as connection:
        connection.request("POST", route, json.dumps(fields), {"Content-Type": "application/json"})
        response = connection.getresponse()
        if response.status != HTTPStatus.OK:
            raise BenchError(f"{route} answered {response.status}: {response.read()[-1000:]!r}")
        yield response


def post(port: int, route: str, fields: Mapping[str, object]) -> str:
    with posted(port, route, fields) as response:
        return response.read().decode()


def stream(port: int, route: str, fields: Mapping[str, object]) -> Reply:
    streamed = {"ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}}
    start = time.perf_counter()
    text = post(port, route, {**fields, **streamed})
    seconds = time.perf_counter() - start
    events = [line.removeprefix("data: ") for line in text.split("\n") if line.startswith("data: {")]
    usage = json.loads(events[-1]).get("usage") if events else None
    if not usage:
        raise BenchError(f"{route} ended early: {text[-1000:]}")
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
    return Reply(seconds, usage["prompt_tokens"], cached, usage["completion_tokens"])


def fastest_run(arrivals: Sequence[tuple[float, int]], batch: int) -> float:
    """Returns the best speed over runs of steps. `arrivals` has the time and the sequence of each token."""
    started: set[int] = set()
    times = []  # while the whole batch decodes
    for moment, sequence in arrivals:
        started.add(sequence)
        if len(started) == batch:
            times.append(moment)
    tokens = batch * w.DECODE_STEPS
    marks = times[::tokens][: w.REPEATS + 1]
    return tokens / min(end - start for start, end in pairwise(marks))


def time_case(port: int, case: Case, draws: random.Random) -> float:
    """Returns tokens per second at the client. Sampled tokens are near random, as in `moesaic bench`."""

    def prompt() -> list[int]:
        return draws.choices(range(w.VOCABULARY), k=case.context)

    if not case.batch:
        requests = [{"prompt": prompt(), "max_tokens": 1} for _ in range(w.REPEATS)]
        return case.context / min(stream(port, "/v1/completions", each).seconds for each in requests)
    fields = {
        "prompt": [prompt() for _ in range(case.batch)],
        "max_tokens": w.REPEATS * w.DECODE_STEPS + HEAD_START,
        **dict.fromkeys(("ignore_eos", "stream", "return_token_ids"), True),
    }
    with posted(port, "/v1/completions", fields) as response:
        # Parsing comes later, since the client shares the server's cores. Chunks end between events.
        pieces = [(0.0, b"")]
        while b"data: [DONE]" not in pieces[-1][1]:
            piece = response.fp.read1(1 << 20)
            pieces.append((time.perf_counter(), piece))
            if not piece:
                raise BenchError("/v1/completions ended early")
    arrivals = []
    pending = b""
    for moment, piece in pieces:
        *lines, pending = (pending + piece).split(b"\n")
        for event in (
            json.loads(line.removeprefix(b"data: ")) for line in lines if line.startswith(b"data: {")
        ):
            arrivals += [
                (moment, choice["index"]) for choice in event["choices"] for _ in choice["token_ids"]
            ]
    return fastest_run(arrivals, case.batch)


@dataclass(frozen=True)
class Node:
    process: subprocess.Popen[bytes]
    log: Path

    def wait_for_port(self) -> int:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while "Application startup complete." not in (text := self.log.read_text(errors="replace")):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"moesaic serve did not start:\n{text[-1000:]}")
            time.sleep(0.05)
        return int(re.findall(rf"on http://{HOST}:(\d+)", text)[0])


@contextmanager
def started(binary: Path, checkpoint: Path, flags: Sequence[str]) -> Iterator[Node]:
    address = ["--host", HOST, "--port", "0"]
    command = [str(binary), "serve", str(checkpoint), *address, "--enable-prompt-tokens-details", *flags]
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch) / "log"
        with log.open("wb") as output:
            server = subprocess.Popen(command, stdout=output, stderr=output)
        try:
            yield Node(server, log)
        finally:
            server.kill()
            server.wait()


@contextmanager
def serving(binary: Path, checkpoint: Path, flags: Sequence[str]) -> Iterator[int]:
    """Yields the port."""
    with started(binary, checkpoint, flags) as node:
        yield node.wait_for_port()
