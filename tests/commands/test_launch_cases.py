"""Launch lines from real deployments, each with the verdict that it must get."""

import json
import re
import signal
import socket
import subprocess
from functools import cache

import pytest
from moesaic_server import BINARY, CHECKPOINTS, HOST, PATIENCE, ROOT, Server, environment, run

CASES_FILE = ROOT.parent / "shared" / "data" / "launch-flags.json"
if not CASES_FILE.exists():
    pytest.skip(f"{CASES_FILE} is absent", allow_module_level=True)
CASES = json.loads(CASES_FILE.read_text(encoding="utf-8"))
REQUEST = {"prompt": [5, 6, 7, 8, 5, 6, 7], "max_tokens": 6, "temperature": 0, "logprobs": 0}


def cases(verdict, headless=False):
    return [
        pytest.param(case, id=f"case{number}")
        for number, case in enumerate(CASES)
        if case["verdict"] == verdict and (verdict == "refused" or ("--headless" in case["args"]) == headless)
    ]


def checkpoint_for(case):
    needs_pangu = case["why"].startswith("Needs") and re.search("MTP|Pangu|same checkpoint", case["why"])
    return CHECKPOINTS / ("pangu-w8a8" if needs_pangu else "qwen3-moe-w8a8-dynamic")


def logprobs(server, headers=None):
    status, reply = server.exchange("/v1/completions", REQUEST, headers)
    assert status == 200, reply
    return reply["choices"][0]["logprobs"]["token_logprobs"]


@cache
def logprobs_without_flags(checkpoint):
    with Server(checkpoint) as server:
        return logprobs(server)


@pytest.mark.parametrize("case", cases("starts"))
def test_starts_and_gives_the_same_bits(case):
    arguments, checkpoint = case["args"], checkpoint_for(case)
    key = arguments[arguments.index("--api-key") + 1] if "--api-key" in arguments else "none"
    with Server(checkpoint, *arguments, "--port", 0) as server:
        got = logprobs(server, {"Authorization": f"Bearer {key}"})
    changes_the_model = "--hf-overrides" in arguments
    assert (got != logprobs_without_flags(checkpoint)) == changes_the_model


@pytest.mark.parametrize("case", cases("starts", headless=True))
def test_a_headless_node_leaves_its_port_alone_and_waits_for_a_signal(case):
    with socket.create_server((HOST, 0)) as head:
        command = [BINARY, "serve", checkpoint_for(case), *case["args"], "--port", str(head.getsockname()[1])]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment()) as node:
            try:
                log = ""
                while "Idle until" not in log:
                    line = node.stderr.readline()
                    assert line, log
                    log += line
                assert "gets no work" in log
                node.send_signal(signal.SIGTERM)
                assert node.wait(PATIENCE) == 0
            finally:
                node.kill()


@pytest.mark.parametrize("case", cases("refused"))
def test_is_refused_by_name_in_one_line(case):
    result = run("serve", checkpoint_for(case), *case["args"], "--port", 0)
    assert result.returncode in (1, 2)
    (line,) = result.stderr.splitlines()
    at_fault = re.findall(r"--[a-z][a-z-]+", case["why"]) or case["args"][2::2]
    assert any(flag in line for flag in at_fault), line
