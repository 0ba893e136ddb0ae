"""64 clients send the largest requests of every kind to a server that is capped at 4 GB.

The server must stay up and give every client a proper status. The times of a small request beside them,
and the server's peak memory, are printed.
"""

import http.client
import json
import multiprocessing
import os
import re
import resource
import statistics
import threading
import time
from collections import Counter
from pathlib import Path

import pytest
from moesaic_server import CHECKPOINTS, Server

SECONDS = float(os.environ.get("FLOOD_SECONDS", "120"))
CLIENTS = 64
BODY = (32 << 20) - 1024
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
HELLO = [{"role": "user", "content": "hi"}]
SMALL = {"prompt": "Once upon a time", "max_tokens": 4}
KEY = {"Authorization": "Bearer key"}


def filled(item):
    return [item] * (BODY // (len(json.dumps(item, separators=(",", ":"))) + 1))


def endless(**fields):
    return {"prompt": ["a"] * 32, "n": 128, "max_tokens": 4000, "ignore_eos": True} | fields


def scored(**fields):
    return {"messages": HELLO, "n": 128, "ignore_eos": True, "logprobs": True, "top_logprobs": 20} | fields


def distinct_prompts(count, length):
    return [[number % 1000, number // 1000] + [7] * (length - 2) for number in range(count)]


def object_schema(keys):
    properties = {f"key{number}": {"type": "string", "maxLength": 200} for number in range(keys)}
    return {"type": "object", "properties": properties}


CALL = {"function": {"name": "f", "arguments": json.dumps({"a": [[]] * 4_000_000})}}
KINDS = {
    "one word": ("/tokenize", lambda: {"prompt": "a" * BODY}),
    "a word that fits": ("/tokenize", lambda: {"prompt": "a" * 1_000_000}),
    "many words": ("/tokenize", lambda: {"prompt": "time " * 4_000_000, "return_token_strs": True}),
    "accents": ("/tokenize", lambda: {"prompt": "é " * 4_000_000}),
    "many ids": ("/detokenize", lambda: {"tokens": [300] * 8_000_000}),
    "empty lists": (COMPLETIONS, lambda: {"prompt": "a", "unknown": filled([])}),
    "long prompt": (COMPLETIONS, lambda: {"prompt": "time " * (BODY // 5), "truncate_prompt_tokens": 4000}),
    "whole context": (COMPLETIONS, lambda: {"prompt": [7] * 4000, "max_tokens": 96, "prompt_logprobs": 20}),
    "many prompts": (COMPLETIONS, lambda: {"prompt": distinct_prompts(2048, 4000), "max_tokens": 1}),
    "scored prompts": (
        COMPLETIONS,
        lambda: {"prompt": distinct_prompts(12, 4000), "max_tokens": 1, "prompt_logprobs": 20},
    ),
    "many samples": (COMPLETIONS, lambda: endless(max_tokens=2000)),
    "many streams": (COMPLETIONS, lambda: endless(stream=True, logprobs=20)),
    "biases": (COMPLETIONS, lambda: endless(stream=True, logit_bias=dict.fromkeys(range(1024), 1))),
    "stops": (COMPLETIONS, lambda: endless(stream=True, stop=[f"{number:064}" for number in range(1024)])),
    "bad words": (CHAT, lambda: {"messages": HELLO, "n": 128, "bad_words": [f"w{n}" for n in range(4096)]}),
    "logprobs": (CHAT, lambda: scored(max_tokens=500)),
    "most logprobs": (CHAT, lambda: scored(max_tokens=3120)),
    "unread stream": (CHAT, lambda: scored(stream=True, max_tokens=4000)),
    "long message": (CHAT, lambda: {"messages": [{"role": "user", "content": "a " * (BODY // 2)}]}),
    "many messages": (CHAT, lambda: {"messages": filled(HELLO[0])}),
    "some messages": (CHAT, lambda: {"messages": HELLO * 100_000}),
    "long arguments": (CHAT, lambda: {"messages": [{"role": "assistant", "tool_calls": [CALL]}]}),
    "schema": (CHAT, lambda: {"messages": HELLO, "n": 128, "guided_json": object_schema(1024)}),
}
# FLOOD_KINDS=a,b picks some of them.
CHOSEN = os.environ["FLOOD_KINDS"].split(",") if "FLOOD_KINDS" in os.environ else list(KINDS)


def send_again_and_again(server, kind, body, headers, deadline, outcomes):
    while (left := deadline - time.monotonic()) > 0:
        connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=left)
        try:
            connection.request("POST", KINDS[kind][0], body, headers)
            response = connection.getresponse()
            outcomes[kind, response.status] += 1
            if kind == "unread stream" and response.status == 200:
                time.sleep(max(0, deadline - time.monotonic()))
            while time.monotonic() < deadline and response.read1(1 << 20):
                pass
        except TimeoutError:
            pass
        except (OSError, http.client.HTTPException) as fault:
            outcomes[kind, type(fault).__name__] += 1
        finally:
            connection.close()
        time.sleep(0.05)


def flood(server, headers, started, results):
    """It runs in a process of its own, so that Python's lock does not delay the small request."""
    bodies = {
        kind: json.dumps(KINDS[kind][1](), separators=(",", ":"), ensure_ascii=False).encode()
        for kind in CHOSEN
    }
    started.set()
    deadline = time.monotonic() + SECONDS
    outcomes = [Counter() for _ in range(CLIENTS)]
    kinds = [CHOSEN[number % len(CHOSEN)] for number in range(CLIENTS)]
    clients = [
        threading.Thread(
            target=send_again_and_again, args=(server, kind, bodies[kind], headers, deadline, counts)
        )
        for kind, counts in zip(kinds, outcomes, strict=True)
    ]
    for client in clients:
        client.start()
    for client in clients:
        client.join()
    results.put(sum(outcomes, Counter()))


@pytest.mark.parametrize(
    ("flags", "flooders_key"),
    [([], {}), (["--api-key", "key"], KEY), (["--api-key", "key"], {})],
    ids=["open server", "clients with the key", "clients without it"],
)
def test_the_server_outlasts_a_flood(flags, flooders_key):
    cap = {resource.RLIMIT_DATA: 4 << 30}
    flags = [*flags, "--kv-cache-memory-bytes", "256M", "--threads", 1, "--disable-uvicorn-access-log"]
    with Server(CHECKPOINTS / "qwen3-moe-w8a8-dynamic", *flags, limits=cap) as server:
        fork = multiprocessing.get_context("fork")
        started, results = fork.Event(), fork.Queue()
        flooders = fork.Process(target=flood, args=(server, flooders_key, started, results), daemon=True)
        flooders.start()
        assert started.wait(300)
        small = []
        while results.empty():
            assert flooders.is_alive() or not results.empty()
            start = time.monotonic()
            status, _ = server.exchange(COMPLETIONS, SMALL, KEY)
            small.append((time.monotonic() - start, status))
            time.sleep(0.1)
        outcomes = results.get()

        status_text = Path(f"/proc/{server.process.pid}/status").read_text()
        peak = int(re.findall(r"VmHWM:\s*(\d+)", status_text)[0]) >> 10
        seconds = [time for time, _ in small]
        print(f"\npeak {peak} MiB; small requests {dict(Counter(status for _, status in small))}", end=", ")
        print(f"median {statistics.median(seconds):.3f} s, slowest {max(seconds):.3f} s")
        for kind in CHOSEN:
            print(f"  {kind}: { ({status: n for (of, status), n in outcomes.items() if of == kind}) }")

        allowed = {401} if "--api-key" in flags and not flooders_key else {200, 400, 503}
        assert {status for _, status in outcomes} <= allowed
        assert {status for _, status in small} <= {200, 503}
        assert "out of memory" not in server.log()
        assert server.exchange(COMPLETIONS, SMALL, KEY)[0] == 200
