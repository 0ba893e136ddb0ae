"""Every layout of ranks gives the bits of one rank. `make test` runs a few, and `make test-nodes` all."""

import itertools
import json

import pytest
from deployment import MTP, PANGU_SECOND_NODE, Deployment, head_and_headless, pangu_flags
from moesaic_server import CHECKPOINTS, run
from same_bits import SHORT_STEPS, check_same_bits

# A layout gives the tensor-parallel size, and the replicas of each process.
LAYOUTS = {
    "tp2": (2, [1]),
    "tp4": (4, [1]),
    "tp8": (8, [1]),
    "dp2": (1, [2]),
    "dp4": (2, [4]),
    "dp1+1": (1, [1, 1]),
    "dp2+2": (2, [2, 2]),
    "dp1+2+1": (1, [1, 2, 1]),
}
# Without --literal-ranks, a process has a rank for each NUMA node.
TOPOLOGIES = {"literal": {}, "numa": {"HWLOC_SYNTHETIC": "package:2 numa:1(memory=4GB) core:1 pu:1"}}
SCHEMES = ["w8a8", "w4a8", "mxfp8"]
QWEN = {"w8a8": "qwen3-moe-w8a8-dynamic", "w4a8": "qwen3-moe-w4a8", "mxfp8": "qwen3-moe-mxfp8"}
QUICK = {
    "pangu-w8a8-tp2-sliced-literal-mtp",
    "pangu-mxfp8-tp8-whole-literal-plain",
    "qwen-w4a8-tp8-sliced-literal-plain",
    "pangu-w4a8-dp4-whole-literal-mtp",
    "pangu-w8a8-dp1+2+1-sliced-numa-mtp",
    "qwen-mxfp8-dp1+1-whole-numa-plain",
    "w8a8-literal-mtp",
    "w8a8-numa-mtp",
}


def cases(*axes):
    for case in itertools.product(*axes):
        name = "-".join(case)
        if not (name.startswith("qwen") and name.endswith("mtp")):  # Qwen has no draft layer.
            yield pytest.param(*case, id=name, marks=[] if name in QUICK else pytest.mark.nodes)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pangu")

    def find(family, scheme):
        if family == "qwen":
            return CHECKPOINTS / QWEN[scheme]
        if scheme == "w8a8":
            return CHECKPOINTS / "pangu-w8a8"
        if not (folder / scheme).exists():
            run(
                "quantize", CHECKPOINTS / "pangu-bf16", folder / scheme, "--scheme", scheme
            ).check_returncode()
        return folder / scheme

    return find


@pytest.mark.parametrize(
    ("family", "scheme", "layout", "experts", "ranks", "drafts"),
    list(
        cases(["pangu", "qwen"], SCHEMES, LAYOUTS, ["sliced", "whole"], ["literal", "numa"], ["plain", "mtp"])
    ),
)
def test_a_layout(checkpoint, family, scheme, layout, experts, ranks, drafts):
    model = checkpoint(family, scheme)
    shards, replicas = LAYOUTS[layout]
    flags = ["-tp", shards, *SHORT_STEPS]
    flags += (
        ["-ep"] * (experts == "whole") + ["--literal-ranks"] * (ranks == "literal") + MTP * (drafts == "mtp")
    )
    with Deployment(model, *flags, nodes=head_and_headless(*replicas), env=TOPOLOGIES[ranks]) as deployment:
        check_same_bits(deployment.head, model, sum(replicas), drafts == "mtp")


@pytest.mark.parametrize(
    ("scheme", "ranks", "drafts"), list(cases(SCHEMES, ["literal", "numa"], ["plain", "mtp"]))
)
def test_the_two_pangu_commands(checkpoint, scheme, ranks, drafts):
    model = checkpoint("pangu", scheme)
    flags = pangu_flags() if drafts == "mtp" else pangu_flags()[:-2]
    flags += ["--literal-ranks"] * (ranks == "literal")
    with Deployment(model, *flags, nodes=[[], PANGU_SECOND_NODE], env=TOPOLOGIES[ranks]) as deployment:
        check_same_bits(deployment.head, model, 2, drafts == "mtp")


@pytest.mark.parametrize("flags", [["-tp", 4], ["-tp", 2, "-ep"]])
def test_chat_and_eval_take_ranks_too(flags):
    model = CHECKPOINTS / "qwen3-moe-w8a8-dynamic"
    text = CHECKPOINTS.parent / "data" / "prose.txt"

    def outputs(*ranks):
        chat = run("chat", model, "--seed", 1, "--max-tokens", 16, *ranks, stdin="Tell me a story.\n")
        scores = run("eval", model, "--text", text, "--max-tokens", 200, "--json", *ranks)
        assert (chat.returncode, scores.returncode) == (0, 0), chat.stderr + scores.stderr
        return chat.stdout, json.loads(scores.stdout)["perplexity"]

    assert outputs(*flags, "--literal-ranks") == outputs()
