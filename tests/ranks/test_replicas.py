"""Routing, replicas on other nodes, the launch modes, and how a deployment stops."""

import json
import re
import socket
import time

import pytest
from deployment import MTP, Deployment, by_engine, head_and_headless
from moesaic_server import CHECKPOINTS, HOST, PATIENCE, Server, wait_until

QWEN = CHECKPOINTS / "qwen3-moe-w8a8-dynamic"
PANGU = CHECKPOINTS / "pangu-w8a8"
PARSERS = ["--reasoning-parser", "qwen3", "--tool-call-parser", "hermes", "--enable-auto-tool-choice"]
COMPLETIONS = "/v1/completions"
SHORT = {"prompt": "Once upon a time", "max_tokens": 8, "seed": 1, "ignore_eos": True, "logprobs": 1}
ENDLESS = {"prompt": ["Once"] * 4, "n": 64, "max_tokens": 4000, "ignore_eos": True}
PARIS = [{"role": "user", "content": "What is the weather in Paris?"}]
CITY = {"type": "object", "properties": {"city": {"enum": ["Paris", "北京"]}}, "required": ["city"]}
WEATHER = {"type": "function", "function": {"name": "get_weather", "parameters": CITY}}


@pytest.fixture(scope="module")
def alone():
    with Server(QWEN, *PARSERS) as server:
        yield server


@pytest.fixture(scope="module")
def front_end():
    """This head has no replicas, so that every request is remote."""
    flags = [*PARSERS, "--enable-prompt-tokens-details"]
    with Deployment(QWEN, *flags, nodes=head_and_headless(0, 2, 1)) as deployment:
        yield deployment.head


def outcome(server, body):
    status, reply = server.exchange("/v1/chat/completions" if "messages" in body else COMPLETIONS, body)
    if status == 400 and "without XGrammar" in reply["error"]["message"]:
        pytest.skip("this build has no XGrammar")
    return status, re.sub(r"chatcmpl-tool-\w+", "", json.dumps(reply.get("choices", reply)))


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt_logprobs": 20, "logprobs": 20},
        {"echo": True, "max_tokens": 0},
        {"temperature": 1.3, "top_k": 40, "top_p": 0.9, "min_p": 0.01},
        {"repetition_penalty": 1.5, "presence_penalty": 1, "frequency_penalty": -0.5},
        {"logit_bias": {"7": 9.5, "300": -100}, "bad_words": ["there", " was a"]},
        {"allowed_token_ids": [5, 6, 7, 8], "stop_token_ids": [5, 6], "min_tokens": 4},
        {"stop": [" "]},
        {"guided_regex": "[a-c]{3}-[0-9]+"},
        {"guided_choice": ["yes", "no"]},
        {"guided_json": CITY},
        {
            "messages": PARIS,
            "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": CITY}},
        },
        {"messages": PARIS, "tools": [WEATHER], "tool_choice": "required"},
        {
            "messages": PARIS,
            "tools": [WEATHER],
            "tool_choice": {"type": "function", "function": {"name": "get_weather"}},
        },
    ],
    ids=lambda fields: "+".join(fields),
)
def test_a_remote_replica_gives_what_a_local_one_does(alone, front_end, fields):
    chat = {"logprobs": True, "max_tokens": 80}
    completion = {"prompt": "Once upon a time", "logprobs": 1, "max_tokens": 12}
    body = (chat if "messages" in fields else completion) | {"n": 5, "seed": 3, "temperature": 0.8} | fields
    wanted = outcome(alone, body)
    assert wanted[0] == 200, wanted
    assert outcome(front_end, body) == wanted


def test_a_remote_request_that_fails_does_so_alone(alone, front_end):
    body = {"prompt": "Once", "guided_choice": ["yes"], "allowed_token_ids": [0]}
    status, reply = outcome(front_end, body)
    assert (status, reply) == outcome(alone, body)
    assert status == 400
    assert "no token is left" in reply
    assert outcome(front_end, SHORT) == outcome(alone, SHORT)


def test_a_repeated_prefix_goes_back_to_the_replica_that_has_it(front_end):
    def serve(prompt):
        before = by_engine(front_end, "prefix_cache_queries_total")
        usage = front_end.complete(prompt=prompt, max_tokens=1)["usage"]
        after = by_engine(front_end, "prefix_cache_queries_total")
        (engine,) = (engine for engine in after if after[engine] > before[engine])
        return engine, usage["prompt_tokens_details"]["cached_tokens"]

    front_end.wait_until_idle()
    stories = [list(range(first, first + 70)) for first in (100, 200, 300)]
    homes = [serve(story) for story in stories]
    assert sorted(homes) == [(0, 0), (1, 0), (2, 0)]
    for number in (2, 2, 0, 1, 0):
        assert serve([*stories[number], 5, 6]) == (homes[number][0], 64)


@pytest.mark.parametrize(
    "constraint", [{}, {"guided_regex": "([a-z]{1,9} ){4000}"}], ids=["free", "constrained"]
)
def test_a_client_that_leaves_frees_every_replica(front_end, constraint):
    outcome(front_end, SHORT | constraint)
    connection = front_end.begin(COMPLETIONS, ENDLESS | constraint)
    wait_until(lambda: all(engine["used_pages"] for engine in front_end.call("/load")["engines"]))
    connection.close()
    front_end.wait_until_idle()
    assert [engine["engine"] for engine in front_end.call("/load")["engines"]] == [0, 1, 2]


def test_the_head_reports_for_every_replica():
    variables = {"VLLM_LOG_STATS_INTERVAL": "0.05"}
    with Deployment(PANGU, *MTP, "-ep", nodes=head_and_headless(1, 2), env=variables) as deployment:
        head = deployment.head
        exposition = head.metrics_text()
        series = [
            set(re.findall(rf'^(\S+?){{.*engine="{engine}"', exposition, re.MULTILINE)) for engine in range(3)
        ]
        assert series[0] == series[1] == series[2]
        assert len(re.findall("^# TYPE vllm:num_requests_running", exposition, re.MULTILINE)) == 1

        start = time.monotonic()
        head.complete(prompt=[[5, 6, 7]] * 3, max_tokens=10, temperature=0, ignore_eos=True)
        elapsed = time.monotonic() - start
        each = {"prompt_tokens_total": 3, "generation_tokens_total": 10, "iteration_tokens_total_sum": 13}
        for name, value in each.items():
            assert by_engine(head, name) == dict.fromkeys(range(3), value), name
        for name in ("spec_decode_num_draft_tokens_total", "iteration_tokens_total_count"):
            (value,) = set(by_engine(head, name).values())
            assert value > 1, name
        queue, prefill, decode = (
            by_engine(head, f"request_{phase}_time_seconds_sum") for phase in ("queue", "prefill", "decode")
        )
        for engine in range(3):
            phases = queue[engine], prefill[engine], decode[engine]
            assert min(phases) > 0, phases
            assert sum(phases) < elapsed
        head.wait_for_log("Engine 002: Avg prompt throughput")


def test_expert_load_counts_the_tokens_of_all_nodes():
    body = {"prompt": [[5, 6, 7], [8, 9], [10, 11, 12, 13]], "max_tokens": 5, "temperature": 0}
    with Server(QWEN) as server, Deployment(QWEN, "-ep", nodes=head_and_headless(1, 2)) as deployment:
        untouched = server.call("/v1/expert_load")
        for one in (server, deployment.head):
            one.complete(**body)
        wait_until(
            lambda: untouched != server.call("/v1/expert_load") == deployment.head.call("/v1/expert_load")
        )


def test_requests_without_a_seed_follow_the_heads_seed():
    body = {"prompt": "Once", "n": 4, "temperature": 1.5, "logprobs": 0}
    nodes = [[*own, "--seed", 5 + number] for number, own in enumerate(head_and_headless(1, 1))]
    with Server(QWEN, "--seed", 5) as server, Deployment(QWEN, nodes=nodes) as deployment:
        assert outcome(deployment.head, body) == outcome(server, body)


def test_the_context_is_the_shortest_that_any_node_holds():
    small_cache = ["--kv-cache-memory-bytes", "100K"]
    with Server(QWEN, *small_cache) as small:
        (wanted,) = (model["max_model_len"] for model in small.call("/v1/models")["data"])
    head, headless = head_and_headless(1, 1)
    with Deployment(QWEN, nodes=[head, headless + small_cache]) as deployment:
        assert deployment.head.call("/v1/models")["data"][0]["max_model_len"] == wanted < 4096
        assert deployment.head.exchange(COMPLETIONS, {"prompt": [5], "max_tokens": wanted})[0] == 400


@pytest.mark.parametrize(
    ("nodes", "engines"),
    [
        ([["-dp", 2, "-dpn", 0], ["-dp", 2, "-dpn", 1]], [[0], [1]]),
        ([["-dp", 3, "-dpl", 1, "-dph"], ["-dp", 3, "-dpl", 2, "-dpr", 1]], [[0], [1, 2]]),
    ],
    ids=["external", "hybrid"],
)
def test_behind_a_balancer_each_node_feeds_its_own_replicas(alone, nodes, engines):
    with Deployment(QWEN, "-ep", nodes=nodes) as deployment:
        for node, own in zip(deployment.nodes, engines, strict=True):
            assert outcome(node, SHORT | {"n": 2}) == outcome(alone, SHORT | {"n": 2})
            assert by_engine(node, "generation_tokens_total") == dict.fromkeys(own, 16 / len(own))


def test_sigterm_on_the_head_drains_then_stops_every_node_and_frees_the_ports():
    flags = ["--max-num-seqs", 1, "--shutdown-timeout", PATIENCE]
    with Deployment(QWEN, *flags, nodes=head_and_headless(1, 1, 1)) as deployment:
        head = deployment.head
        blocker = head.begin(COMPLETIONS, ENDLESS)
        wait_until(lambda: head.call("/load")["waiting"] > 200)
        waiting = head.begin(COMPLETIONS, SHORT | {"n": 6})
        wait_until(lambda: head.call("/load")["server_load"] == 2)
        head.process.terminate()
        head.wait_for_log("Shutting down")
        blocker.close()
        assert json.load(waiting.getresponse())["usage"]["completion_tokens"] == 48
        assert head.process.wait(PATIENCE) == 0
    for port in (head.port, deployment.rpc_port):
        socket.create_server((HOST, port)).close()


def test_a_busy_node_behind_a_balancer_stops_with_the_head():
    with Deployment(QWEN, "-dp", 2, nodes=[["-dpn", 0], ["-dpn", 1]]) as deployment:
        head, other = deployment.nodes
        connection = other.begin(COMPLETIONS, ENDLESS)
        wait_until(lambda: other.call("/load")["running"])
        assert head.stop() == 0
        assert "stopped" in json.load(connection.getresponse())["error"]["message"]
