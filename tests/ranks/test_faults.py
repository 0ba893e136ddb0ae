"""When a node is killed, frozen or cut off, requests end with an error and the survivors exit with 1."""

import http.client
import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import pytest
from blank_checkpoint import write_blank_checkpoint
from machines import Loopback, Site, star
from moesaic_server import CHECKPOINTS, wait_until

MODEL = CHECKPOINTS / "qwen3-moe-w8a8-dynamic"
PATH = "/v1/completions"
MIB = 1 << 20
STARTED = "Application startup complete."

SILENCE = 3
WATCHFUL = ["--data-parallel-silence-timeout", SILENCE]
# These are the times, in seconds, that docs/deployment.md promises.
TIME_TO_EXIT = {"kill": 10, "freeze": SILENCE + 5, "partition": SILENCE + 5}

ENDLESS = {"prompt": "Once", "n": 64, "max_tokens": 4000, "ignore_eos": True}
# This prompt takes one step. With two bytes or more for each of a row's 8192 values, it sends 32 MiB or more.
LONG_PROMPT = {"prompt": [5] * 2048, "max_tokens": 1}
LONG_STEPS = ["--max-num-batched-tokens", 2048, "--max-num-seqs", 2]


@pytest.fixture(scope="module")
def wide_model(tmp_path_factory):
    return write_blank_checkpoint(tmp_path_factory.mktemp("wide"), intermediate=32)


@pytest.fixture(scope="module")
def heavy_model(tmp_path_factory):
    """Each of two nodes loads 768 MiB of experts."""
    return write_blank_checkpoint(tmp_path_factory.mktemp("heavy"), intermediate=8192)


@pytest.fixture
def site():
    with star(2) as machines, Site(machines) as started:
        yield started


def health(head):
    with suppress(ConnectionError):
        return head.exchange("/health")[0]
    return None


def open_endless_requests(head):
    """Opens several requests, so that every replica has some. Each stream has begun."""
    whole = head.begin(PATH, ENDLESS)
    streams = [head.begin(PATH, ENDLESS | {"prompt": f"{n}", "stream": True}).getresponse() for n in range(2)]
    for stream in streams:
        assert stream.readline().startswith(b"data: ")
        assert stream.readline() == b"\n"
    return [whole, *streams]


def check_ends_with_an_error(request):
    if isinstance(request, http.client.HTTPResponse):
        *_, failure, done, _ = request.read().split(b"\n\n")
        assert done == b"data: [DONE]"
        reply = json.loads(failure.removeprefix(b"data: "))
    else:
        reply = json.load(request.getresponse())
    assert reply["error"]["code"] in (500, 503)


def check_breaks_off(request):
    with pytest.raises((ConnectionError, http.client.IncompleteRead)):
        (request if isinstance(request, http.client.HTTPResponse) else request.getresponse()).read()


def check_fails(node, deadline, *words):
    wait_until(lambda: node.process.poll() is not None or time.monotonic() > deadline)
    assert node.process.poll() == 1, node.log()
    errors = [line for line in node.log().splitlines() if "error" in line]
    assert any(all(word in line for word in words) for line in errors), node.log()


def inject(site, nodes, fault, victim):
    """Returns the time by which the survivors must have exited."""
    if fault == "partition":
        site.machines[victim].set_links("down")
    else:
        nodes[victim].process.send_signal(signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
    return time.monotonic() + TIME_TO_EXIT[fault]


def check_outcome(site, nodes, fault, victim, deadline, requests=()):
    def check_requests():
        for request in requests:
            check_ends_with_an_error(request)
            assert health(nodes[0]) != 200

    head_runs = victim != 0 or fault == "partition"
    if head_runs:
        check_requests()
        assert time.monotonic() < deadline
    culprit = f"the {'node' if victim else 'head'} at {site.machines[victim].address}"
    for number, node in enumerate(nodes):
        if number != victim:
            check_fails(node, deadline, culprit, "is gone" if fault == "kill" else f"silent for {SILENCE} s")

    if fault == "partition":
        check_fails(nodes[victim], deadline, "silent")
    elif fault == "freeze":
        nodes[victim].process.send_signal(signal.SIGCONT)
        deadline = time.monotonic() + TIME_TO_EXIT["kill"]
        if not head_runs:
            check_requests()
        check_fails(nodes[victim], deadline, culprit, "silent")
    elif not head_runs:
        for request in requests:
            check_breaks_off(request)


@pytest.mark.parametrize(("fault", "victim"), [("kill", 0), ("kill", 1), ("freeze", 1)])
def test_on_loopback(fault, victim):
    with Site([Loopback()] * 2) as site:
        nodes = site.serve(MODEL, *WATCHFUL)
        requests = open_endless_requests(nodes[0])
        check_outcome(site, nodes, fault, victim, inject(site, nodes, fault, victim), requests)


@pytest.mark.nodes
@pytest.mark.parametrize("victim", [0, 1], ids=["head", "node"])
@pytest.mark.parametrize("fault", TIME_TO_EXIT)
class TestEveryFault:
    def test_while_a_third_node_is_awaited(self, fault, victim):
        with star(3) as machines, Site(machines) as site:
            nodes = [site.start(number, MODEL, *WATCHFUL) for number in range(2)]
            nodes[1].wait_for_log("Joined the head")
            check_outcome(site, nodes, fault, victim, inject(site, nodes, fault, victim))

    def test_while_loading(self, site, heavy_model, fault, victim):
        nodes = site.start_all(heavy_model, *WATCHFUL)
        wait_until(lambda: nodes[victim].resident_bytes() > 150 * MIB)
        check_outcome(site, nodes, fault, victim, inject(site, nodes, fault, victim))
        assert "Joined" in nodes[0].log()
        assert STARTED not in nodes[0].log()

    def test_when_idle(self, site, fault, victim):
        nodes = site.serve(MODEL, *WATCHFUL)
        nodes[0].complete(prompt="Once", max_tokens=2)
        assert health(nodes[0]) == 200
        check_outcome(site, nodes, fault, victim, inject(site, nodes, fault, victim))
        assert health(nodes[0]) != 200

    def test_in_mid_stream(self, site, fault, victim):
        nodes = site.serve(MODEL, *WATCHFUL)
        requests = open_endless_requests(nodes[0])
        check_outcome(site, nodes, fault, victim, inject(site, nodes, fault, victim), requests)

    def test_during_an_exchange_of_32_mib(self, site, wide_model, fault, victim):
        nodes = site.serve(wide_model, *WATCHFUL, *LONG_STEPS)
        carried = slow_down(site, "40mbit")
        request = nodes[0].begin(PATH, LONG_PROMPT)
        wait_until(lambda: max(carried()) > 4 * MIB)
        deadline = inject(site, nodes, fault, victim)
        assert max(carried()) < 24 * MIB
        check_outcome(site, nodes, fault, victim, deadline, [request])


def slow_down(site, rate):
    """Returns a function for the bytes that have since crossed the link, each way."""
    for machine in site.machines:
        machine.throttle(rate)
    before = site.machines[1].traffic()
    return lambda: [now - then for now, then in zip(site.machines[1].traffic(), before, strict=True)]


@pytest.mark.nodes
def test_the_long_prompt_is_one_exchange_of_32_mib_and_a_slow_one_is_no_death(site, wide_model):
    nodes = site.serve(wide_model, *WATCHFUL, *LONG_STEPS)
    carried = slow_down(site, "32mbit")
    start = time.monotonic()
    request = nodes[0].begin(PATH, LONG_PROMPT)
    # The tokens go one way, and only acknowledgements the other until all have come. Headers add a twentieth.
    wait_until(lambda: max(carried()) > 33.4 * MIB)
    assert min(carried()) < 4 * MIB
    assert time.monotonic() - start > 2 * SILENCE
    assert health(nodes[0]) == 200
    slow_down(site, "1gbit")
    assert json.load(request.getresponse())["usage"]["completion_tokens"] == 1


@pytest.mark.nodes
@pytest.mark.parametrize("busy", [False, True], ids=["idle", "busy"])
def test_two_nodes_that_lose_each_other_but_not_the_head(busy):
    with star(3) as machines, Site(machines) as site:
        nodes = site.serve(MODEL, *WATCHFUL)
        requests = open_endless_requests(nodes[0]) if busy else []
        machines[0].forward(False)
        deadline = time.monotonic() + TIME_TO_EXIT["partition"]
        for request in requests:
            check_ends_with_an_error(request)
        for node in nodes:
            check_fails(node, deadline, "the link between", machines[1].address, machines[2].address)


@pytest.mark.nodes
@pytest.mark.parametrize("fault", TIME_TO_EXIT)
def test_the_head_tells_a_third_node_who_was_lost(fault):
    with star(3) as machines, Site(machines) as site:
        nodes = site.serve(MODEL, *WATCHFUL)
        requests = open_endless_requests(nodes[0])
        check_outcome(site, nodes, fault, 2, inject(site, nodes, fault, 2), requests)


@pytest.mark.nodes
@pytest.mark.parametrize("fault", ["freeze", "partition"])
def test_a_short_outage_only_delays_a_request(site, fault):
    nodes = site.serve(MODEL)
    request = {"prompt": "Once", "max_tokens": 16, "temperature": 0}
    before = nodes[0].complete(**request)["choices"]
    inject(site, nodes, fault, 1)
    delayed = nodes[0].begin(PATH, request)
    time.sleep(3)
    nodes[1].process.send_signal(signal.SIGCONT)
    site.machines[1].set_links("up")
    assert json.load(delayed.getresponse())["choices"] == before


@pytest.mark.nodes
def test_sigterm_on_a_headless_node_is_a_loss_to_the_head():
    with Site([Loopback()] * 2) as site:
        head, node = site.serve(MODEL)
        requests = open_endless_requests(head)
        deadline = time.monotonic() + TIME_TO_EXIT["kill"]
        assert node.stop() == 0
        for request in requests:
            check_ends_with_an_error(request)
        check_fails(head, deadline, "(data-parallel rank 1) has stopped")


@pytest.mark.nodes
def test_nodes_that_were_all_frozen_together_carry_on():
    with Site([Loopback()] * 2) as site:
        nodes = site.serve(MODEL, *WATCHFUL)
        for how, pause in ((signal.SIGSTOP, SILENCE + 2), (signal.SIGCONT, 2)):
            for node in nodes:
                node.process.send_signal(how)
            time.sleep(pause)
        assert (
            nodes[0].complete(prompt="Once", max_tokens=2, ignore_eos=True)["usage"]["completion_tokens"] == 2
        )


@pytest.mark.nodes
def test_a_node_that_loads_slowly_does_not_time_out(heavy_model):
    patience = 3
    with Site([Loopback()] * 2) as site:
        node = site.start(1, heavy_model)
        node.wait_for_log("Waiting for the head")
        head = site.start(0, heavy_model, env={"VLLM_ENGINE_READY_TIMEOUT_S": str(patience)})
        wait_until(lambda: node.resident_bytes() > 100 * MIB)
        for _ in range(3 * patience):
            loaded = node.resident_bytes()
            node.process.send_signal(signal.SIGCONT)
            wait_until(lambda loaded=loaded: node.resident_bytes() > loaded + 8 * MIB, 10)
            node.process.send_signal(signal.SIGSTOP)
            time.sleep(1)
        assert STARTED not in head.log()
        node.process.send_signal(signal.SIGCONT)
        head.wait_until_ready()


@pytest.mark.nodes
def test_an_idle_deployment_uses_next_to_no_processor_time():
    def seconds_used(node):
        user, system = Path(f"/proc/{node.process.pid}/stat").read_text().split()[13:15]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    with Site([Loopback()] * 2) as site:
        nodes = site.serve(MODEL)
        nodes[0].complete(prompt="Once", max_tokens=2)
        before = sum(map(seconds_used, nodes))
        time.sleep(5)
        assert sum(map(seconds_used, nodes)) - before < 0.2
