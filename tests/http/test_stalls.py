"""A step that makes no progress ends the server and its requests. A slow or a frozen server carries on."""

import ctypes
import os
import signal
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from deployment import Deployment, head_and_headless
from moesaic_server import CHECKPOINTS, Server

MODEL = CHECKPOINTS / "qwen3-moe-w8a8-dynamic"
IMPATIENT = ("--step-stall-timeout", 1)
REASON = "a step has made no progress for 1 s"
PTRACE_SEIZE, PTRACE_INTERRUPT, WAIT_FOR_THREADS = 0x4206, 0x4207, 0x40000000


def computing_threads(front, server, count):
    """Returns the threads of `server` that work most on a long prompt, oldest first."""

    def ticks():
        tasks = Path(f"/proc/{server.process.pid}/task").iterdir()
        return {int(t.name): int((t / "stat").read_text().rpartition(")")[2].split()[11]) for t in tasks}

    before = ticks()
    for round_ in range(100):
        front.complete(prompt=[[round_, choice] + [7] * 2000 for choice in range(2)], max_tokens=1)
        spent = {thread: now - before.get(thread, 0) for thread, now in ticks().items()}
        busiest = sorted(spent, key=spent.get)[-count:]
        if spent[busiest[0]] >= 10:
            time.sleep(0.3)  # A thread that is still finishing its step may hold a lock that others need.
            return sorted(busiest)
    raise AssertionError(f"too few threads compute: {spent}")


@contextmanager
def frozen(server, thread):
    """Stops one thread of the server, as a debugger does. The server must end within the block."""
    ptrace = ctypes.CDLL(None, use_errno=True).ptrace
    if ptrace(PTRACE_SEIZE, thread, None, None) != 0:
        pytest.skip(f"ptrace is not allowed here: {os.strerror(ctypes.get_errno())}")
    try:
        assert ptrace(PTRACE_INTERRUPT, thread, None, None) == 0
        os.waitpid(thread, WAIT_FOR_THREADS)
        yield
        # A process cannot end until its tracer has collected the thread.
        deadline = time.monotonic() + 30
        while os.waitpid(thread, WAIT_FOR_THREADS | os.WNOHANG)[0] == 0:
            assert time.monotonic() < deadline, server.log()
            time.sleep(0.01)
    except BaseException:
        os.kill(server.process.pid, signal.SIGKILL)
        os.waitpid(thread, WAIT_FOR_THREADS)
        raise


def assert_request_fails(server):
    status, reply = server.exchange("/v1/completions", {"prompt": "Once"})
    assert status == 500
    assert REASON in reply["error"]["message"]
    return reply["error"]["message"]


@pytest.mark.parametrize("which", [0, 1], ids=["a worker", "the engine's thread"])
def test_a_frozen_thread_fails_the_requests_and_the_process(which):
    server = Server(MODEL, "--threads", 2, *IMPATIENT)
    try:
        with frozen(server, computing_threads(server, server, 2)[which]):
            assert_request_fails(server)
        assert server.process.wait(30) == 1
        assert REASON in server.log()
    finally:
        server.discard()


def test_a_node_with_a_frozen_thread_is_named():
    deployment = Deployment(MODEL, "--threads", 1, *IMPATIENT, nodes=head_and_headless(1, 1))
    head, other = deployment.nodes
    try:
        with frozen(other, *computing_threads(head, other, 1)):
            assert "rank 1" in assert_request_fails(head)
        assert [head.process.wait(30), other.process.wait(30)] == [1, 1]
    finally:
        head.discard()
        other.discard()


def test_a_slow_step_in_a_process_that_is_frozen_for_a_while_is_no_stall():
    """The scalar kernels take seconds over this prompt, in one step."""
    with Server(MODEL, "--isa", "reference", *IMPATIENT) as server:
        connection = server.begin("/v1/completions", {"prompt": [7] * 2000, "max_tokens": 1})
        time.sleep(0.2)
        server.process.send_signal(signal.SIGSTOP)
        time.sleep(2)
        server.process.send_signal(signal.SIGCONT)
        assert connection.getresponse().status == 200
        assert server.exchange("/health")[0] == 200
