"""Joining takes a secret by default, and nobody between the nodes can read or alter what they say."""

import json
import re
import shutil
import socket
import stat
import struct

import pytest
from machines import Loopback, Site
from moesaic_server import CHECKPOINTS, HOST, PATIENCE, run
from relay import Relay

MODEL = CHECKPOINTS / "qwen3-moe-w8a8-dynamic"
SECRET = "MOESAIC_DATA_PARALLEL_SECRET"
FILE = "moesaic/data-parallel-secret"
CLEAR = "--no-data-parallel-encryption"
REQUEST = {"prompt": ["Once upon a time"] * 2, "max_tokens": 8, "temperature": 0, "logprobs": 1}


@pytest.fixture
def site(monkeypatch, tmp_path):
    """The site's nodes are given no secret, and share a home folder."""
    monkeypatch.delenv(SECRET)
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    with Site([Loopback()] * 2) as started:
        yield started


def last_words(node):
    assert node.process.wait(PATIENCE) == 1
    (line,) = (line for line in node.log().splitlines() if "secret" in line)
    return line


def test_a_node_that_starts_first_finds_the_file_that_the_head_creates(site, tmp_path):
    file = tmp_path / ".config" / FILE
    relay = site.enter_context(Relay(site.rpc_port))  # It answers before the head does.
    node = site.start(1, MODEL, "-dpp", relay.port)
    node.wait_for_log("Waiting for the head")
    assert not file.parent.exists()
    head = site.start(0, MODEL)
    head.wait_until_ready()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert file.read_text().strip() not in head.log() + node.log() + relay.record.decode("latin-1")


@pytest.mark.parametrize("flags", [[], [CLEAR]], ids=["encrypted", "clear"])
def test_a_stranger_is_told_which_file_to_copy_and_joins_with_it(site, tmp_path, flags):
    original, copy = tmp_path / "head" / FILE, tmp_path / "node" / FILE
    head = site.start(0, MODEL, *flags, env={"XDG_CONFIG_HOME": str(tmp_path / "head")})

    def start_node():
        return site.start(1, MODEL, *flags, env={"XDG_CONFIG_HOME": str(tmp_path / "node")})

    advice = f"copy {original} from the head to {copy} here"
    assert last_words(start_node()).endswith(f"the node has none; {advice}")
    head.wait_for_log("Refused a node at 127.0.0.1: the shared secret differs, or the node has none")
    copy.parent.mkdir(parents=True)
    copy.touch(0o600)
    assert last_words(start_node()).endswith(f"{copy} is empty; {advice}")
    copy.write_text("that of another deployment")
    assert last_words(start_node()).endswith(f"differs between the head and the node; {advice}")
    shutil.copyfile(original, copy)
    start_node().wait_until_ready()


def test_a_given_secret_makes_no_file_and_is_asked_of_nodes(site, tmp_path):
    site.start(0, MODEL, env={SECRET: "sesame"})
    assert f"give this node the secret that the head has in {SECRET}" in last_words(site.start(1, MODEL))
    assert not list(tmp_path.iterdir())
    (given := tmp_path / "given").write_text("sesame\n")
    site.start(1, MODEL, "--data-parallel-secret-file", given).wait_until_ready()


@pytest.mark.parametrize("text", ["", " \n"])
def test_an_empty_variable_stops_start_up(monkeypatch, text):
    monkeypatch.setenv(SECRET, text)
    result = run("serve", MODEL, "-dp", 2, "-dpl", 1)
    assert result.returncode != 0
    (line,) = result.stderr.splitlines()
    assert f"{SECRET} is empty" in line


def test_a_head_that_cannot_create_the_file_says_what_to_do(site, tmp_path):
    (home := tmp_path / "no folder").touch()
    line = last_words(site.start(0, MODEL, env={"HOME": str(home), "XDG_CONFIG_HOME": "relative"}))
    assert re.search(f"{home}/.config/{FILE} cannot be created .* {SECRET}", line)


def test_a_caller_learns_no_setting(site):
    head = site.start(0, MODEL, "--max-model-len", 777, env={SECRET: "sesame"})
    head.wait_for_log("Waiting for data-parallel rank 1")
    with socket.create_connection((HOST, site.rpc_port), PATIENCE) as caller:
        caller.shutdown(socket.SHUT_WR)
        said = caller.makefile("rb").read()
    assert re.fullmatch(rb"\xa0.{8}moesaic cluster 3\x20\0\0\0.{32}\0\0\0\0", said, re.DOTALL)


def test_encryption_changes_no_bit(site):
    with Site([Loopback()] * 2) as other:
        heads = [site.serve(MODEL)[0], other.serve(MODEL, CLEAR)[0]]
        assert ["in the clear" in head.log() for head in heads] == [False, True]
        encrypted, clear = (head.complete(**REQUEST)["choices"] for head in heads)
        assert encrypted == clear


def test_a_relay_sees_no_prompt_and_a_flipped_bit_ends_the_deployment(site):
    relay = site.enter_context(Relay(site.rpc_port))
    # The head only routes, so every request crosses.
    head = site.start(0, MODEL, "-dp", 1, "-dpl", 0)
    node = site.start(1, MODEL, "-dp", 1, "-dpr", 0, "-dpp", relay.port)
    head.wait_until_ready()
    prompt = list(range(300, 800))
    body = {"prompt": prompt, "max_tokens": 4, "temperature": 0, "cache_salt": "a private salt"}
    before = len(relay.record)
    head.complete(**body)
    assert len(relay.record) - before > 4 * len(prompt)
    for words in (struct.pack("<4i", *prompt[:4]), b"private salt", b"--max-num-seqs", b"embed_tokens"):
        assert words not in relay.record

    relay.tamper = True
    assert json.load(head.begin("/v1/completions", body).getresponse())["error"]["code"] in (500, 503)
    assert [each.process.wait(PATIENCE) for each in (head, node)] == [1, 1]
    assert "the link to the head at 127.0.0.1 has failed: bytes were altered on the way" in node.log()
