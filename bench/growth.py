"""Measures what ten times the usual size costs, on a model so small that everything else shows."""

import os
import resource
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from bench.report import Report, figure, markdown
from bench.server import HOST, Node, post, started

FACTOR = 10
SENTENCE = "Once upon a time, there was a little girl. "  # of 10 words or marks


@dataclass(frozen=True)
class Cost:
    seconds: float  # of the server's processor time
    bytes: int  # by which its peak memory rose


def tokenize(port: int, words: int) -> None:
    post(port, "/tokenize", {"prompt": SENTENCE * (words // 10)})


def complete(port: int, tokens: int) -> None:
    post(port, "/v1/completions", {"prompt": list(range(tokens)), "max_tokens": 1})


def render_chat(port: int, messages: int) -> None:
    turns = [{"role": role, "content": SENTENCE} for role in ("user", "assistant")]
    post(port, "/tokenize", {"messages": turns * (messages // 2)})


def connect(port: int, count: int) -> None:
    _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
    with ExitStack() as stack:
        for _ in range(count):
            connection = stack.enter_context(socket.create_connection((HOST, port)))
            connection.sendall(b"GET /health HTTP/1.1\r\n\r\n")
            connection.recv(4096)


# Each case comes with its usual size.
JOBS: dict[str, tuple[Callable[[int, int], None], int]] = {
    "Words to tokenize": (tokenize, 100_000),
    "Prompt tokens to serve": (complete, 4000),
    "Messages in a chat": (render_chat, 1000),
    "Open connections": (connect, 1000),
}


def cost_so_far(node: Node) -> Cost:
    process = Path(f"/proc/{node.process.pid}")
    clock = (~node.process.pid << 3) | 2  # as clock_getcpuclockid() makes it
    peak = (process / "status").read_text().split("VmHWM:")[1].split()[0]
    return Cost(time.clock_gettime(clock), 1024 * int(peak))


def cost_to_serve(binary: Path, model: Path, job: Callable[[int, int], None], size: int) -> Cost:
    with started(binary, model, ["--threads=1"]) as node:
        port = node.wait_for_port()
        Path(f"/proc/{node.process.pid}/clear_refs").write_text("5")  # resets the peak
        before = cost_so_far(node)
        job(port, size)
        after = cost_so_far(node)
    return Cost(after.seconds - before.seconds, after.bytes - before.bytes)


def cost_to_load(binary: Path, model: Path) -> Cost:
    with started(binary, model, ["--threads=1", "--max-model-len=64"]) as node:
        node.wait_for_port()
        return cost_so_far(node)


def row(name: str, size: int, usual: Cost, tenfold: Cost) -> Report:
    return {
        "What": name,
        "Usual": f"{size:,}",
        "ms": figure(1000 * usual.seconds),
        "MB": figure(usual.bytes / 1e6),
        "Time at ten times that": f"{tenfold.seconds / usual.seconds:.1f}x",
        "Memory": f"{tenfold.bytes / max(usual.bytes, os.sysconf('SC_PAGE_SIZE')):.1f}x",
    }


def render(report: Report) -> str:
    return markdown(report["rows"])
