"""Launch lines from real deployments, each with the verdict that it must get."""

import json
import re
from functools import cache

import pytest
from deployment import Deployment, by_engine, free_port
from moesaic_server import CHECKPOINTS, PATIENCE, ROOT, Server, run

CASES = json.loads((ROOT / "tests" / "data" / "launch-flags.json").read_text(encoding="utf-8"))
# The file lets a server refuse this flag, which moesaic honours: see tests/http/test_cache_types.py.
HONOURED = ["--kv-cache-dtype", "fp8"]
REQUEST = {"prompt": [5, 6, 7, 8, 5, 6, 7], "max_tokens": 6, "temperature": 0, "logprobs": 0}


def cases(verdict):
    """A case that needs the next entry running is a head, and that entry is tested with it."""
    return [
        pytest.param(case, CASES[number + 1] if "next entry" in case["why"] else None, id=f"case{number}")
        for number, case in enumerate(CASES)
        if case["args"][2:] != HONOURED
        if case["verdict"] == verdict and "previous entry" not in case["why"]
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


@pytest.mark.parametrize(("case", "peer"), cases("starts"))
def test_starts_and_gives_the_same_bits(case, peer):
    arguments, checkpoint = case["args"], checkpoint_for(case)
    key = arguments[arguments.index("--api-key") + 1] if "--api-key" in arguments else "none"
    changes_the_model = "--hf-overrides" in arguments or "float16" in arguments
    lines = [arguments, peer["args"]] if peer else [arguments]
    with Deployment(checkpoint, nodes=lines) as deployment:
        for line, node in zip(lines, deployment.nodes, strict=True):
            if "--headless" in line:
                continue
            node.metrics_headers = headers = {"Authorization": f"Bearer {key}"}
            replicas = by_engine(node, "num_requests_running")
            for _ in replicas:
                got = logprobs(node, headers)
                assert (got != logprobs_without_flags(checkpoint)) == changes_the_model
            assert set(by_engine(node, "generation_tokens_total").values()) == {len(got)}
        if peer and "--headless" in peer["args"]:
            assert len(replicas) == int(arguments[arguments.index("--data-parallel-size") + 1])


def test_a_headless_node_leaves_its_port_alone():
    checkpoint = CHECKPOINTS / "qwen3-moe-w8a8-dynamic"
    flags = ["-dp", 2, "-dpl", 1, "-dpp", free_port(), "--port", free_port()]
    with Server(checkpoint, *flags, "--headless", "-dpr", 1, wait=False) as headless:
        with Server(checkpoint, *flags) as head:
            assert logprobs(head) == logprobs_without_flags(checkpoint)
        assert headless.process.wait(PATIENCE) == 0


@pytest.mark.parametrize(("case", "peer"), cases("refused"))
def test_is_refused_by_name_in_one_line(case, peer):
    assert peer is None
    result = run("serve", checkpoint_for(case), *case["args"], "--port", 0)
    assert result.returncode in (1, 2)
    (line,) = result.stderr.splitlines()
    at_fault = re.findall(r"--[a-z][a-z-]+", case["why"]) or case["args"][2::2]
    assert any(flag in line for flag in at_fault), line
