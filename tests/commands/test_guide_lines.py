"""Every `vllm serve` line of vllm-ascend's guides for the current families starts, or is refused by name.

The file has each line's flags after MODEL, and the variables that its guide sets for vLLM and Ascend.
Addresses are loopback, a script's arguments are filled in, and --kv-transfer-config keeps only its connector
and role.
"""

import json
import math
import re
import subprocess
from dataclasses import dataclass
from functools import cache

import pytest
from deployment import Deployment
from draft_layers import with_draft_layer
from moesaic_server import BINARY, CHECKPOINTS, PATIENCE, ROOT, Server, environment, run

GUIDES = json.loads((ROOT / "tests" / "data" / "guide-lines.json").read_text(encoding="utf-8"))
TINY_HEADS, TINY_CONTEXT = 4, 4096
# The prompt is long enough for every indexer to drop keys.
REQUEST = {
    "prompt": list(range(5, 105)),
    "max_tokens": 6,
    "temperature": 0,
    "logprobs": 0,
    "ignore_eos": True,
}
CHANGE_THE_NUMBERS = ("--quantization", "--dtype", "--kv-cache-dtype", "--attention-config")
PLACE_A_NODE = (
    "--headless",
    "--data-parallel-size-local",
    "--data-parallel-start-rank",
    "--api-server-count",
)
HONOURED_VARIABLES = {
    "GLOO_SOCKET_IFNAME",
    "VLLM_ALLOW_LONG_MAX_MODEL_LEN",
    "VLLM_ENGINE_READY_TIMEOUT_S",
    "VLLM_USE_MODELSCOPE",
}


@dataclass
class Line:
    name: str
    checkpoint: str
    variables: dict[str, str]
    refused: list[str]
    flags: dict[str, list[str]]  # by the name as it is typed

    def value(self, flag, default=None):
        return next((values[0] for name, values in self.flags.items() if dashed(name) == flag), default)

    def words(self, model, keep=lambda name: True):
        """Only the sizes that a tiny checkpoint cannot have are changed."""
        changes = {
            "--tensor-parallel-size": lambda size: math.gcd(int(size), TINY_HEADS),
            "--max-model-len": lambda length: min(int(length), TINY_CONTEXT),
            "--tokenizer": lambda _: model,
        }
        return [
            str(word)
            for name, values in self.flags.items()
            if keep(dashed(name))
            for word in (name, *map(changes.get(name, str), values))
        ]

    def features(self):
        """Returns the line's family and flags, with the values that choose what runs."""
        chosen = {(name, self.value(name)) for name in ("--quantization", "--dtype", "--kv-cache-dtype")}
        method = json.loads(self.value("--speculative-config", "{}")).get("method")
        return {self.checkpoint, method, *chosen, *map(dashed, self.flags)}


def dashed(name):
    return name.replace("_", "-")


def read_lines():
    for guide in GUIDES:
        for number, line in enumerate(guide["lines"]):
            flags = {}
            for word in line["args"]:
                if word.startswith("--"):
                    flags[word] = values = []
                else:
                    values.append(word)
            yield Line(
                f"{guide['guide']}-{number}", guide["checkpoint"], guide["variables"], line["refused"], flags
            )


LINES = list(read_lines())
STARTING = [line for line in LINES if not line.refused]
REFUSED = [line for line in LINES if line.refused]


def few_with_every_feature(lines):
    missing = set().union(*(line.features() for line in lines))
    while missing:
        best = max(lines, key=lambda line: len(line.features() & missing))
        missing -= best.features()
        yield best


def each(lines, quick=None):
    slow = {line.name for line in lines} - {line.name for line in quick or lines}
    cases = [
        pytest.param(line, id=line.name, marks=[pytest.mark.nodes] * (line.name in slow)) for line in lines
    ]
    return pytest.mark.parametrize("line", cases)


@pytest.fixture(scope="module")
def model_for(tmp_path_factory):
    """Gives a line its family's checkpoint, with a draft layer, and in ModelSlim's form if need be."""

    @cache
    def make(family, modelslim):
        folder = tmp_path_factory.mktemp(family) / "model"
        if not modelslim:
            return with_draft_layer(CHECKPOINTS / family, folder)
        result = run("quantize", make(family, False), folder, "--scheme", "w8a8")
        assert result.returncode == 0, result.stderr
        return folder

    return lambda line: make(line.checkpoint, line.value("--quantization") == "ascend")


def run_line(command, model, line, *more):
    return subprocess.run(
        [BINARY, command, model, *line.words(model), *more],
        env=environment(HF_HUB_OFFLINE="1", **line.variables),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )


def reported_as_unused(log):
    return set(re.findall(r"\w+", " ".join(re.findall(r".* has no effect", log))))


@each(REFUSED)
def test_a_refusal_names_the_flags_at_fault_and_no_others(line):
    result = run_line("serve", CHECKPOINTS / line.checkpoint, line, "--port", "0")
    (message,) = result.stderr.splitlines()
    assert result.returncode == 2
    assert sorted(re.findall(r"(--[a-z-]+)(?: \(\S+\))?: ", message)) == line.refused


@each(STARTING)
def test_inspect_passes_the_line_and_reports_what_is_unused(model_for, line):
    result = run_line("inspect", model_for(line), line, "--json")
    assert result.returncode == 0, result.stderr + result.stdout
    keys = json.loads(line.value("--additional-config", "{}")).keys() - {"weight_nz_mode"}
    assert keys <= reported_as_unused(result.stderr)
    assert json.loads(result.stdout)["engine"]["max_drafts"] > 0


def nodes_around(line, model):
    """Returns the line, with a head before it and a headless node after it if they have replicas to run."""
    size = int(line.value("--data-parallel-size", 1))
    first = int(line.value("--data-parallel-start-rank", 0))
    end = first + int(line.value("--data-parallel-size-local", size))
    shared = line.words(model, lambda name: name not in PLACE_A_NODE)
    head = [[*shared, "-dpl", first]] if first > 0 else []
    rest = [[*shared, "--headless", "-dpr", end, "-dpl", size - end]] if end < size else []
    return [*head, line.words(model), *rest]


@cache
def choices_without_tuning(model, *flags):
    with Server(model, *flags, "--no-speculation", "--threads", 1) as server:
        return server.complete(**REQUEST)["choices"]


@each(STARTING, quick=list(few_with_every_feature(STARTING)))
def test_starts_and_gives_the_same_bits_as_without_tuning(model_for, line):
    model = model_for(line)
    expected = choices_without_tuning(
        model, *line.words(model, lambda name: name.startswith(CHANGE_THE_NUMBERS))
    )
    with Deployment(model, nodes=nodes_around(line, model), env=line.variables) as deployment:
        assert deployment.head.complete(**REQUEST)["choices"] == expected
        assert line.variables.keys() - HONOURED_VARIABLES <= reported_as_unused(deployment.head.log())


def test_the_manual_has_these_counts():
    manual = (ROOT / "docs" / "vllm.md").read_text(encoding="utf-8")
    assert f"Of their {len(LINES)} lines, {len(STARTING)} start and {len(REFUSED)} are refused" in manual
    counts = {
        flag: int(count)
        for flag, count in re.findall(r"^\| `(--[a-z-]+)[^|]*\| (\d+) \|", manual, re.MULTILINE)
    }
    flags = [flag for line in REFUSED for flag in line.refused]
    assert counts == {flag: flags.count(flag) for flag in flags}
