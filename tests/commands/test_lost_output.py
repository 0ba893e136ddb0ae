"""A result that cannot be written ends the command at once, with a line and status 1."""

import fcntl
import json
import os
import pty
import resource
import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from moesaic_server import BINARY, CHECKPOINTS, HOST, PATIENCE, ROOT, environment, run, wait_until

MODEL = CHECKPOINTS / "qwen3-moe-w8a8-dynamic"
EVAL = ["eval", MODEL, "--threads", 1, "--text", ROOT / "tests" / "data" / "prose.txt", "--max-tokens", 16]
BENCH = ["bench", MODEL, "--threads", 1, "--no-roofline", "--repeats", 1, "--prefill", 4]
CHAT = ["chat", MODEL, "--threads", 1, "--max-tokens", 8, "--temperature", 0]
COMMANDS = {
    "help": ["--help"],
    "version": ["--version"],
    "reference": ["--flag-reference"],
    "serve help": ["serve", "--help"],
    "download": ["download", MODEL],
    "inspect": ["inspect", MODEL],
    "eval": EVAL,
    "eval json": [*EVAL, "--json"],
    "bench": BENCH,
    "bench json": [*BENCH, "--json"],
    "chat": CHAT,
}
REASONS = {
    "full": "No space left on device",
    "closed": "Bad file descriptor",
    "pipe": "Broken pipe",
    "fills up": "File too large",
}
LOST = "cannot write to standard output: "


@pytest.fixture
def start():
    with ExitStack() as stack:

        def started(command, **streams):
            streams = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "env": environment()} | streams
            process = stack.enter_context(subprocess.Popen([BINARY, *map(str, command)], **streams))
            stack.callback(process.kill)
            return process

        yield started


def break_output(fault, folder):
    """This runs in the child. Only "fills up" takes a few bytes first, and so cannot be foreseen."""
    if fault == "closed":
        os.close(1)
    elif fault == "full":
        os.dup2(os.open("/dev/full", os.O_WRONLY), 1)
    elif fault == "pipe":
        os.dup2(os.pipe()[1], 1)  # the other end closes on exec
    else:
        os.dup2(os.open(folder / "result", os.O_WRONLY | os.O_CREAT), 1)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4, 4))


def last_line(process):
    assert process.wait(PATIENCE) == 1
    return process.stderr.read().decode().splitlines()[-1]


@pytest.mark.parametrize("fault", REASONS)
@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_reports_it(start, tmp_path, name, fault):
    message = tmp_path / "message"
    message.write_text("Tell me a story.\n")
    with message.open() as stdin:
        process = start(COMMANDS[name], stdin=stdin, preexec_fn=lambda: break_output(fault, tmp_path))
    assert last_line(process).endswith(LOST + REASONS[fault])


@pytest.mark.parametrize("fault", ["full", "closed", "pipe"])
@pytest.mark.parametrize("command", [["chat"], ["bench"], ["eval", "--text", "absent"], ["download"]])
def test_a_fault_that_can_be_foreseen_comes_before_any_work(start, tmp_path, command, fault):
    process = start([*command, tmp_path / "absent"], preexec_fn=lambda: break_output(fault, tmp_path))
    assert LOST in last_line(process)


@pytest.mark.parametrize("on_a_terminal", [False, True])
def test_chat_ends_when_its_reader_leaves_although_its_input_is_open(start, on_a_terminal):
    first, second = pty.openpty() if on_a_terminal else reversed(os.pipe())
    with os.fdopen(first, "wb", buffering=0) as keyboard, os.fdopen(second, "rb") as stdin:
        process = start(CHAT, stdin=stdin, stdout=subprocess.PIPE)
        keyboard.write(b"Tell me a story.\n")
        assert process.stdout.read(1)
        process.stdout.close()
        keyboard.write(b"And then?\n")
        assert last_line(process).endswith(LOST + "Broken pipe")


def test_long_work_ends_when_its_reader_leaves(start):
    with socket.create_server((HOST, 0)) as silent:
        silent.settimeout(PATIENCE)
        url = f"http://{HOST}:{silent.getsockname()[1]}"
        process = start([*EVAL, "--against-url", url, "--timeout", 10 * PATIENCE], stdout=subprocess.PIPE)
        with silent.accept()[0]:
            process.stdout.close()
            assert last_line(process).endswith(LOST + "Broken pipe")


def test_a_slow_reader_of_a_non_blocking_pipe_gets_everything(start):
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    os.set_blocking(writer, False)
    process = start(["--flag-reference"], stdout=writer)
    os.close(writer)
    with os.fdopen(reader, "rb", buffering=0) as pipe:
        received = b"".join(iter(lambda: pipe.read(16), b""))
    assert process.wait(PATIENCE) == 0
    assert received.decode() == run("--flag-reference").stdout


def test_input_that_cannot_be_read_is_not_taken_for_its_end(start, tmp_path):
    folder = os.open(tmp_path, os.O_RDONLY)
    process = start(CHAT, stdin=folder, stdout=subprocess.DEVNULL)
    os.close(folder)
    assert last_line(process).endswith("cannot read standard input: Is a directory")


def test_no_socket_or_file_takes_the_number_of_a_closed_stream(start):
    def close_all():
        for number in range(3):
            os.close(number)

    process = start(["serve", MODEL, "--host", HOST, "--port", 0, "--threads", 1], preexec_fn=close_all)
    descriptors = Path(f"/proc/{process.pid}/fd")
    wait_until(lambda: any(entry.is_socket() for entry in descriptors.iterdir()))
    assert {(descriptors / number).readlink() for number in "012"} == {Path(os.devnull)}
    process.terminate()
    assert process.wait(PATIENCE) == 0


@pytest.mark.parametrize("on_a_terminal", [False, True])
def test_chat_ends_when_the_engine_fails_a_reply(start, tmp_path, on_a_terminal):
    """The last norm's weights are bfloat16's largest number, so the logits overflow."""
    folder = shutil.copytree(CHECKPOINTS / "qwen3-moe-bf16", tmp_path / "model")
    content = bytearray((folder / "model.safetensors").read_bytes())
    data = 8 + int.from_bytes(content[:8], "little")
    begin, end = json.loads(content[8:data])["model.norm.weight"]["data_offsets"]
    content[data + begin : data + end] = b"\x7f\x7f" * ((end - begin) // 2)
    (folder / "model.safetensors").write_bytes(content)

    first, second = pty.openpty() if on_a_terminal else reversed(os.pipe())
    with os.fdopen(first, "wb", buffering=0) as keyboard, os.fdopen(second, "rb") as stdin:
        process = start(["chat", folder, *CHAT[2:]], stdin=stdin, stdout=subprocess.DEVNULL)
        keyboard.write(b"Tell me a story.\n")
        assert "the engine failed" in last_line(process)
