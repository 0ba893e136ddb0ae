"""Nothing that happens to a checkpoint's files changes a reply or ends the server."""

import json
import os
import random
import shutil
import threading
from pathlib import Path

import pytest
from deployment import MTP, Deployment, head_and_headless
from moesaic_server import CHECKPOINTS, HOST, Server, run, wait_until

MAPPED = ("--additional-config", '{"weight_nz_mode": 0}')
ASK = {"prompt": "Once upon a time", "max_tokens": 8, "temperature": 0, "logprobs": 1}
LONG = {"prompt": "Once upon a time", "max_tokens": 3000, "temperature": 0, "ignore_eos": True}


def copy(tmp_path, name="qwen3-moe-bf16"):
    folder = shutil.copytree(CHECKPOINTS / name, tmp_path / "model", copy_function=shutil.copyfile)
    return folder, folder / "model.safetensors"


def scramble(file):
    """Overwrites the file in place, and restores its times."""
    before = file.stat()
    with file.open("r+b") as stream:
        stream.write(random.Random(0).randbytes(before.st_size))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def truncate(file):
    os.truncate(file, 0)


def choices(server):
    return server.complete(**ASK)["choices"]


def assert_fails_by_name(server):
    status, reply = server.exchange("/v1/completions", ASK)
    assert status in (500, 503)  # The request whose step noticed the change gets the 500.
    assert "model.safetensors" in reply["error"]["message"]


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("qwen3-moe-bf16", ()),
        ("qwen3-moe-bf16", ("-tp", 2, "-dp", 2, "--literal-ranks")),
        ("qwen3-moe-bf16", ("--quantization", "w8a8", "--isa", "reference")),
        ("pangu-bf16", MTP),
    ],
)
def test_by_default_no_file_is_used_after_start_up(tmp_path, name, flags):
    folder, _ = copy(tmp_path, name)
    with Server(CHECKPOINTS / name, *flags) as untouched:
        wanted = choices(untouched)
    with Server(folder, *flags) as server:
        assert str(folder) not in Path(f"/proc/{server.process.pid}/maps").read_text()
        for damage in (scramble, truncate):
            for file in folder.iterdir():
                damage(file)
            assert choices(server) == wanted
        assert server.exchange("/health")[0] == 200


def test_the_tokenizer_and_the_chat_template_are_read_only_at_start_up(tmp_path):
    folder, _ = copy(tmp_path)
    chat = {"messages": [{"role": "user", "content": "Hello"}]}
    with Server(folder, "--enable-tokenizer-info-endpoint") as server:
        before = server.call("/tokenize", chat), server.call("/tokenizer_info")
        (folder / "chat_template.jinja").write_text("another")
        for file in folder.glob("tokenizer*"):
            file.write_text("{")
        assert (server.call("/tokenize", chat), server.call("/tokenizer_info")) == before


@pytest.mark.parametrize("flags", [(), ("-dp", 2)])
@pytest.mark.parametrize("damage", [scramble, truncate])
def test_a_mapped_file_that_changes_in_mid_reply_fails_it_before_a_wrong_token(tmp_path, damage, flags):
    folder, file = copy(tmp_path)
    with Server(folder, *MAPPED, *flags) as server:
        response = server.begin("/v1/completions", LONG | {"stream": True, "logprobs": 0}).getresponse()
        lines = [response.readline()]
        damage(file)
        lines += response.readlines()
        *events, last = (json.loads(line[6:]) for line in lines if line.startswith(b"data: {"))
        assert "model.safetensors" in last["error"]["message"]
        assert server.exchange("/health")[0] == 503
        assert_fails_by_name(server)
        assert "model.safetensors" in server.log()

    sent = [value for event in events for value in event["choices"][0]["logprobs"]["token_logprobs"]]
    with Server(CHECKPOINTS / "qwen3-moe-bf16") as untouched:
        reply = untouched.complete(**LONG | {"max_tokens": len(sent), "logprobs": 0})
    assert sent == reply["choices"][0]["logprobs"]["token_logprobs"]


def test_an_idle_server_notices_a_change_and_stays_up(tmp_path):
    folder, file = copy(tmp_path)
    with Server(folder, *MAPPED) as server:
        with file.open("ab") as stream:
            stream.write(b"more")
        wait_until(lambda: server.exchange("/health")[0] == 503)
        assert_fails_by_name(server)


def test_a_mapped_file_may_be_linked_replaced_and_deleted(tmp_path):
    folder, file = copy(tmp_path)
    link, other = tmp_path / "link", shutil.copyfile(folder / "config.json", tmp_path / "other")
    with Server(folder, *MAPPED) as server:
        wanted = choices(server)
        for act in (lambda: file.chmod(0o400), lambda: os.link(file, link), lambda: other.rename(file)):
            act()
            assert choices(server) == wanted
        link.unlink()
        shutil.rmtree(folder)
        assert choices(server) == wanted
        assert server.exchange("/health")[0] == 200


def test_a_node_whose_mapped_file_changes_ends_the_deployment_by_name(tmp_path):
    folder, file = copy(tmp_path)
    head_flags, other_flags = head_and_headless(1, 1)
    deployment = Deployment(folder, "--threads", 1, nodes=[head_flags, [*other_flags, *MAPPED]])
    try:
        head = deployment.nodes[0]
        scramble(file)
        head.wait_for_log("model.safetensors")
        assert [node.process.wait(30) for node in deployment.nodes] == [1, 1]
    finally:
        for node in deployment.nodes:
            node.discard()


@pytest.mark.parametrize("command", ["serve", "serve mapped", "quantize"])
def test_a_file_that_changes_during_loading_is_refused(tmp_path, command):
    folder, file = copy(tmp_path)
    serve = ("serve", folder, "--host", HOST, "--port", 0)
    arguments = {
        "serve": serve,
        "serve mapped": (*serve, *MAPPED),
        "quantize": ("quantize", folder, tmp_path / "out", "--scheme", "w8a8"),
    }
    done = threading.Event()

    def keep_writing():
        data = file.read_bytes()
        with file.open("r+b", buffering=0) as stream:
            while not done.is_set():
                os.pwrite(stream.fileno(), data[-1:], len(data) - 1)

    writer = threading.Thread(target=keep_writing)
    writer.start()
    try:
        result = run(*arguments[command])
    finally:
        done.set()
        writer.join()
    assert result.returncode == 1
    assert "model.safetensors: the file" in result.stderr.splitlines()[-1]
