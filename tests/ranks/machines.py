"""Network namespaces that stand for machines, joined by veth pairs and by nothing else.

They have no names: each lasts as long as a descriptor or a process holds it, so none can be left behind.
"""

import ctypes
import json
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path

import pytest
from deployment import free_port, head_and_headless
from moesaic_server import HOST, Server

CLONE_NEWNET = 0x40000000
OWN_NAMESPACE = "/proc/thread-self/ns/net"
TOOL_PATH = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])
LIBC = ctypes.CDLL(None, use_errno=True)


def check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class Machine:
    def __init__(self, address: str) -> None:
        self.address = address
        self.interfaces: list[str] = []
        with Path(OWN_NAMESPACE).open("rb") as home:
            check(LIBC.unshare(CLONE_NEWNET))
            self._namespace = Path(OWN_NAMESPACE).open("rb")  # noqa: SIM115
            check(LIBC.setns(home.fileno(), CLONE_NEWNET))
        self.run("ip link set dev lo up")

    def close(self) -> None:
        self._namespace.close()

    @contextmanager
    def entered(self) -> Iterator[None]:
        """The sockets and processes that this thread makes meanwhile are this machine's."""
        with Path(OWN_NAMESPACE).open("rb") as home:
            check(LIBC.setns(self._namespace.fileno(), CLONE_NEWNET))
            try:
                yield
            finally:
                check(LIBC.setns(home.fileno(), CLONE_NEWNET))

    def run(self, command: str) -> str:
        with self.entered():
            return subprocess.check_output(command.split(), env={"PATH": TOOL_PATH}, text=True)

    def lay_cable(self, near: str, other: "Machine", far: str) -> None:
        far_namespace = f"/proc/{os.getpid()}/fd/{other._namespace.fileno()}"
        self.run(f"ip link add name {near} type veth peer name {far} netns {far_namespace}")
        for machine, interface in ((self, near), (other, far)):
            machine.interfaces.append(interface)
            machine.run(f"ip link set dev {interface} up")

    def connect(self, other: "Machine") -> None:
        """Makes this machine the other's router."""
        near = f"eth{len(self.interfaces)}"
        self.lay_cable(near, other, "eth0")
        self.run(f"ip address add {self.address} peer {other.address} dev {near}")
        other.run(f"ip address add {other.address} peer {self.address} dev eth0")
        other.run(f"ip route add default via {self.address}")

    def forward(self, on: bool) -> None:
        """Sets whether the machines that are connected to this one reach each other."""
        with self.entered():
            Path("/proc/sys/net/ipv4/ip_forward").write_text(str(int(on)))

    def set_links(self, state: str) -> None:
        for interface in self.interfaces:
            self.run(f"ip link set dev {interface} {state}")

    def throttle(self, rate: str) -> None:
        """Limits what this machine sends to a rate such as "80mbit"."""
        for interface in self.interfaces:
            self.run(f"tc qdisc replace dev {interface} root tbf rate {rate} burst 4kb limit 1mb")

    def traffic(self) -> list[int]:
        """Returns the bytes that this machine's first interface has received and sent."""
        counts = json.loads(self.run("ip -json -statistics link show dev eth0"))[0]["stats64"]
        return [counts["rx"]["bytes"], counts["tx"]["bytes"]]


class Loopback:
    """Stands for the real machine, in the tests that need no link to cut."""

    address = HOST

    def entered(self) -> AbstractContextManager[None]:
        return nullcontext()


@contextmanager
def star(count: int) -> Iterator[list[Machine]]:
    """Connects the first machine to each of the others, and enters it. Skips the test if it may not."""
    if not all(shutil.which(tool, path=TOOL_PATH) for tool in ("ip", "tc")):
        pytest.skip("network namespaces need iproute2")
    with ExitStack() as stack:
        machines = []
        for number in range(1, count + 1):
            try:
                machines.append(Machine(f"192.0.2.{number}"))
            except PermissionError:
                pytest.skip("this user may not make network namespaces; run as root, or under `unshare -rn`")
            stack.callback(machines[-1].close)
        for machine in machines[1:]:
            machines[0].connect(machine)
        machines[0].forward(True)
        with machines[0].entered():
            yield machines


class Site(ExitStack):
    """Starts the nodes of a deployment, the head on the first machine. Kills what is left at the end."""

    def __init__(self, machines: Sequence[Machine | Loopback]) -> None:
        super().__init__()
        self.machines = machines
        self.rpc_port = free_port()

    def start(self, number: int, model: Path, *flags: object, env: dict[str, str] | None = None) -> Server:
        own = head_and_headless(*[1] * len(self.machines))[number]
        meeting = ["-dpa", self.machines[0].address, "-dpp", self.rpc_port]
        with self.machines[number].entered():
            node = Server(model, "-ep", "--threads", 1, *own, *meeting, *flags, env=env, wait=False)
        self.callback(node.discard)
        return node

    def start_all(self, model: Path, *flags: object, env: dict[str, str] | None = None) -> list[Server]:
        return [self.start(number, model, *flags, env=env) for number in range(len(self.machines))]

    def serve(self, model: Path, *flags: object) -> list[Server]:
        nodes = self.start_all(model, *flags)
        for node in nodes:
            node.wait_until_ready()
        return nodes
