"""Runs the nodes of a deployment as processes on loopback."""

import re
import shlex
import socket
from collections.abc import Sequence

from moesaic_server import HOST, PATIENCE, Server

# This is PanguUltraMoE's launch line for two nodes, as vllm-ascend's users write it.
PANGU_LINE = """--host 0.0.0.0 --port 8000 --data-parallel-size 2 --data-parallel-size-local 1
  --data-parallel-address {address} --data-parallel-rpc-port 13389 --tensor-parallel-size 16 --seed 1024
  --enable-expert-parallel --served-model-name pangu --max-model-len 4096 --max-num-batched-tokens 256
  --max-num-seqs 18 --trust-remote-code --gpu-memory-utilization 0.90 --quantization ascend
  --additional-config '{"ascend_scheduler_config":{"enabled":false, "enable_chunked_prefill":true,
    "chunked_prefill_enabled":true},"torchair_graph_config":{"enabled":false}}'
  --speculative_config '{"method": "pangu_ultra_moe_mtp", "num_speculative_tokens": 1}'"""
PANGU_SECOND_NODE = ["--headless", "--data-parallel-start-rank", "1"]
MTP = ["--speculative-config", '{"method": "mtp", "num_speculative_tokens": 2}']


def pangu_flags(address: str = HOST) -> list[str]:
    return shlex.split(PANGU_LINE.replace("{address}", address))


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


def head_and_headless(*replicas: int) -> list[list[object]]:
    """Returns the flags of nodes that have these numbers of replicas."""
    nodes: list[list[object]] = [["-dp", sum(replicas), "-dpl", count] for count in replicas]
    for number in range(1, len(nodes)):
        nodes[number] += ["--headless", "-dpr", sum(replicas[:number])]
    return nodes


def by_engine(server: Server, series: str) -> dict[int, float]:
    lines = re.findall(rf'^vllm:{series}{{.*engine="(\d+)".*}} (\S+)$', server.metrics_text(), re.MULTILINE)
    return {int(engine): float(value) for engine, value in lines}


class Deployment:
    """Runs `moesaic serve MODEL FLAGS` for each of `nodes`, which lists their own flags, the head's first.

    The head starts last. All get free ports on loopback, whatever the flags say. Leaving a `with` block stops
    the head, and checks that every node then exits with 0.
    """

    def __init__(
        self,
        model: object,
        *flags: object,
        nodes: Sequence[Sequence[object]],
        env: dict[str, str] | None = None,
    ) -> None:
        self.rpc_port = free_port()
        ports = ["--host", HOST, "--port", 0, "--data-parallel-rpc-port", self.rpc_port]
        self.nodes: list[Server] = []
        try:
            for own in reversed(nodes):
                self.nodes.insert(0, Server(model, *flags, *own, *ports, env=env, wait=False))
            for node in self.nodes:
                node.wait_until_ready()
        except BaseException:
            self.discard()
            raise
        self.head = self.nodes[0]

    def __enter__(self) -> "Deployment":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.head.process.terminate()
            for node in self.nodes:
                assert node.process.wait(PATIENCE) == 0, node.log()
        finally:
            self.discard()

    def discard(self) -> None:
        for node in self.nodes:
            node.discard()
