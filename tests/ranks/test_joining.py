"""Nodes join in either order, and a wrong one is refused by name."""

import json
import random
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest import mock

import pytest
from machines import Loopback, Site, star
from moesaic_server import BINARY, CHECKPOINTS, HOST, PATIENCE, ROOT, Server, environment, wait_until

MODEL = CHECKPOINTS / "qwen3-moe-w8a8-dynamic"
PANGU = CHECKPOINTS / "pangu-w8a8"
SECRET = "MOESAIC_DATA_PARALLEL_SECRET"
REQUEST = {"prompt": "Once upon a time", "max_tokens": 16, "temperature": 0, "logprobs": 2}


def check_serves(*nodes):
    for node in nodes:
        node.wait_until_ready()
    assert nodes[0].complete(**REQUEST, ignore_eos=True)["usage"]["completion_tokens"] == 16


@pytest.mark.nodes
@pytest.mark.parametrize("order", [(0, 1), (1, 0)], ids=["head first", "node first"])
def test_the_two_commands_of_the_manual_on_two_machines(tmp_path, order):
    manual = (ROOT / "docs" / "deployment.md").read_text(encoding="utf-8")
    commands = re.findall(r"```sh\nmoesaic (serve \$CKPT .*?)```", manual, re.DOTALL)
    assert len(commands) == 2
    logs = [tmp_path / "head", tmp_path / "node"]
    processes = {}
    with star(2) as machines, ExitStack() as stack:
        variables = environment(CKPT=str(PANGU), MASTER_NODE_IP=machines[0].address, NAME="pangu")
        variables["XDG_CONFIG_HOME"] = str(tmp_path)
        del variables[SECRET]
        for number, awaited in zip(order, ("Waiting for", "Application startup complete."), strict=True):
            with machines[number].entered(), logs[number].open("wb") as log:
                line = ["sh", "-c", f'exec "$0" {commands[number]}', BINARY]
                processes[number] = stack.enter_context(subprocess.Popen(line, stderr=log, env=variables))
            stack.callback(processes[number].kill)
            wait_until(lambda number=number, awaited=awaited: awaited in logs[number].read_text())

        def curl(*arguments):
            with machines[1].entered():
                command = ["curl", "--silent", "--fail", "--noproxy", "*", *arguments]
                return subprocess.run(command, capture_output=True, timeout=PATIENCE, check=False)

        origin = f"http://{machines[0].address}:8000"
        wait_until(lambda: curl(f"{origin}/health").returncode == 0)
        reply = curl(f"{origin}/v1/completions", "--json", json.dumps(REQUEST | {"model": "pangu"}))
        with Server(PANGU) as alone:
            assert json.loads(reply.stdout)["choices"] == alone.complete(**REQUEST)["choices"]
        assert machines[1].run("ss --tcp --listening --no-header") == ""

        processes[0].terminate()
        assert [process.wait(PATIENCE) for process in processes.values()] == [0, 0]


def test_wrong_nodes_are_refused_by_name_until_a_right_one_comes():
    secret = {SECRET: "open sesame"}
    wrong_nodes = [
        (CHECKPOINTS / "qwen3-moe-w4a8", [], secret, "the checkpoint's table of tensors is"),
        (MODEL, ["-dp", 3], secret, "--data-parallel-size is 2 on the head and 3 on the node"),
        (MODEL, ["-tp", 2], secret, "--tensor-parallel-size is 1 on the head and 2 on the node"),
        (
            MODEL,
            ["--max-model-len", 512],
            secret,
            "--max-model-len is not given on the head and 512 on the node",
        ),
        (MODEL, ["-dpr", 0], secret, "the head at 127.0.0.1 (data-parallel rank 0) has joined"),
        (MODEL, ["--no-data-parallel-encryption"], secret, "--data-parallel-encryption is on on the head"),
        (MODEL, ["--dtype", "float16"], secret, "--dtype is auto on the head and"),
        (MODEL, ["-ac.indexer_kv_dtype", "fp8"], secret, "is not given on the head and fp8 on the node"),
        (MODEL, [], {SECRET: "open barley"}, "the shared secret differs"),
    ]
    with Site([Loopback()] * 2) as site:
        head = site.start(0, MODEL, env=secret)
        for model, flags, variables, words in wrong_nodes:
            node = site.start(1, model, *flags, env=variables)
            assert node.process.wait(PATIENCE) == 1
            assert words in node.log()
            head.wait_for_log(words)
        node = site.start(1, MODEL, env=secret)
        check_serves(head, node)
        assert "sesame" not in head.log() + node.log()


def test_a_node_with_other_files_is_refused_by_name(tmp_path):
    def altered_copy(name, alter):
        copy = shutil.copytree(MODEL, tmp_path / name, copy_function=shutil.copyfile)
        (path,) = copy.glob(name)
        path.write_bytes(alter(path.read_bytes()))
        return copy

    other_build = Path(shutil.copy(BINARY, tmp_path))
    build_id_note = b"\x03\x00\x00\x00GNU\x00"
    image = bytearray(other_build.read_bytes())
    image[image.index(build_id_note) + len(build_id_note)] ^= 1
    other_build.write_bytes(image)
    wrong_nodes = [
        (
            altered_copy("tokenizer.json", lambda text: text.replace(b"<think>", b"<ponder>")),
            BINARY,
            "the tokenizer is",
        ),
        (MODEL, other_build, "the build of moesaic is"),
    ]
    with Site([Loopback()] * 2) as site:
        head = site.start(0, MODEL)
        for model, program, words in wrong_nodes:
            with mock.patch("moesaic_server.BINARY", program):
                node = site.start(1, model)
            assert node.process.wait(PATIENCE) == 1
            assert words in node.log()
            head.wait_for_log(words)


def test_nodes_whose_kernels_give_other_bits_all_stop():
    with Site([Loopback()] * 2) as site:
        for node in [site.start(0, MODEL), site.start(1, MODEL, "--isa", "reference")]:
            assert node.process.wait(PATIENCE) == 1
            assert "reference kernels of rank 1 do not give the same bits" in node.log()


def test_stray_bytes_on_the_rpc_port_harm_nothing():
    with Site([Loopback()] * 2) as site:

        def disturb():
            for payload in (
                b"",
                b"GET / HTTP/1.1\r\n\r\n",
                b"\x16\x03\x01\x10",
                random.Random(0).randbytes(1 << 20),
            ):
                stray = site.enter_context(socket.create_connection((HOST, site.rpc_port), PATIENCE))
                with suppress(ConnectionError):
                    stray.sendall(payload)

        head = site.start(0, MODEL)
        head.wait_for_log("Waiting for data-parallel rank 1")
        disturb()
        check_serves(head, site.start(1, MODEL))
        disturb()
        check_serves(head)


@pytest.mark.parametrize(
    ("number", "words"),
    [(0, "no node came for data-parallel rank 1 within 1 s"), (1, "not reached within 1 s")],
)
def test_a_node_that_stays_alone_gives_up(number, words):
    with Site([Loopback()] * 2) as site:
        node = site.start(number, MODEL, env={"VLLM_ENGINE_READY_TIMEOUT_S": "1"})
        assert node.process.wait(PATIENCE) == 1
        assert words in node.log()


@pytest.mark.parametrize("number", [0, 1])
def test_a_signal_ends_the_wait(number):
    with Site([Loopback()] * 2) as site:
        node = site.start(number, MODEL)
        node.wait_for_log("Waiting for")
        assert node.stop() == 0


def add_second_link(machines):
    """Returns the environment that selects the new link. Its ends are 198.51.100.1 and 198.51.100.2."""
    machines[0].lay_cable("fast0", machines[1], "fast0")
    for number, machine in enumerate(machines, start=1):
        machine.run(f"ip address add 198.51.100.{number}/24 dev fast0")
    return {"GLOO_SOCKET_IFNAME": "fast0"}


@pytest.mark.nodes
def test_gloo_takes_the_named_interface():
    with star(2) as machines, Site(machines) as site:
        check_serves(*site.start_all(MODEL, env=add_second_link(machines)))
        connections = machines[1].run("ss --tcp --numeric --no-header").splitlines()
        ends = sorted(re.findall(r"([\d.]+):\d+", connection) for connection in connections)
        assert ends == [["192.0.2.2", "192.0.2.1"], ["198.51.100.2", "198.51.100.1"]]


@pytest.mark.nodes
def test_nodes_that_gloo_cannot_connect_say_so():
    with star(3) as machines, Site(machines) as site:
        machines[0].forward(False)
        for node in site.start_all(MODEL):
            assert node.process.wait(PATIENCE) == 1
            assert "the nodes cannot connect to each other (see GLOO_SOCKET_IFNAME" in node.log()


@pytest.mark.nodes
def test_gloo_tries_again_and_a_death_meanwhile_is_seen():
    with star(3) as machines, Site(machines) as site:
        machines[0].forward(False)
        head, *nodes = site.start_all(MODEL)
        head.wait_for_log("Connecting the nodes again")
        nodes[1].process.kill()
        for survivor in (nodes[0], head):
            assert survivor.process.wait(10) == 1
            assert f"{machines[2].address} (data-parallel rank 2) is gone" in survivor.log()
