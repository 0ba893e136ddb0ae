"""Serves a model from several nodes on loopback, and sees what each holds and what passes between them."""

import json
import random
import re
import socket
from contextlib import ExitStack
from pathlib import Path

from bench.process import run
from bench.report import Report
from bench.server import HOST, Node, post, started

# Prompts are single tokens, so that every token goes through every layer.
SEQUENCES = 64
STEPS = 4
LOOPBACK_BYTES = Path("/sys/class/net/lo/statistics/tx_bytes")


def resident_bytes(node: Node) -> int:
    """Without the embeddings, which stay in the mapped file."""
    status = Path(f"/proc/{node.process.pid}/status").read_text()
    return 1024 * int(re.findall(r"RssAnon:\s+(\d+) kB", status)[0])


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


def measure(binary: Path, model: Path, vocabulary: int, count: int) -> Report:
    def inspect(*flags: str) -> Report:
        deployment: Report = json.loads(run([binary, "inspect", model, *flags, "--json"]).output)[
            "deployment"
        ]
        return deployment

    sizes = ["--max-model-len=64", f"--max-num-seqs={SEQUENCES}", f"--max-num-batched-tokens={SEQUENCES}"]
    flags = [
        *sizes,
        *("--enable-expert-parallel", "--threads=1", "--data-parallel-size-local=1"),
        *(f"--data-parallel-size={count}", f"--data-parallel-rpc-port={free_port()}"),
    ]
    others = [[*flags, "--headless", f"--data-parallel-start-rank={rank}"] for rank in range(1, count)]
    prompts = [[token] for token in random.Random(0).sample(range(vocabulary), SEQUENCES)]
    request = {"prompt": prompts, "max_tokens": STEPS, "ignore_eos": True, "seed": 0}
    with ExitStack() as stack:
        nodes = [stack.enter_context(started(binary, model, own)) for own in (flags, *others)]
        port = nodes[0].wait_for_port()
        before = int(LOOPBACK_BYTES.read_text())
        post(port, "/v1/completions", request)
        sent = int(LOOPBACK_BYTES.read_text()) - before
        largest = max(resident_bytes(node) for node in nodes)

    with started(binary, model, [*sizes, "--threads=1"]) as node:
        post(node.wait_for_port(), "/v1/completions", request)
        saved = resident_bytes(node) - largest

    (alone,) = inspect(*sizes)["ranks"]
    return {
        "nodes": count,
        # At most, since a node's buffers for the exchanges count as experts.
        "expert_share": 1 - saved / alone["expert_bytes"],
        "bytes_per_token": sent / (SEQUENCES * STEPS),
        "forecast_bytes_per_token": inspect(*flags)["bytes_per_token_between_nodes"],
    }
