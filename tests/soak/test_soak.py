"""Mixed traffic for SOAK_SECONDS, against a server whose cache is too small for it."""

import json
import os
import random
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from deployment import MTP
from moesaic_server import CHECKPOINTS, Server, expected

MODEL = CHECKPOINTS / "pangu-w8a8"
SECONDS = float(os.environ.get("SOAK_SECONDS") or 30)
SPELLS = 10  # of traffic; after each, the server is looked at while idle
CLIENTS = 12
MOST_GROWTH = 1.03  # of resident memory, from the second third of the spells to the last
SIZES = ["--max-model-len", 256, "--threads", 1]
STRAINED = [*MTP, "--kv-cache-memory-bytes", "256K", "--max-num-batched-tokens", 64, "--max-num-seqs", 16]
COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
BAD_BODIES = [
    b"{",
    b"\xff\xfe",
    b"[" * 1000,
    {"prompt": [10**9]},
    {"prompt": "a", "top_p": 7},
    {"prompt": [5] * 500},
    {"prompt": "a", "structured_outputs": {"regex": "("}},
]


def make_request(draws, texts, chats):
    body = {"max_tokens": draws.randint(1, 64), "return_token_ids": True, "ignore_eos": draws.random() < 0.5}
    sampled = {"temperature": 1.1, "top_p": 0.9, "seed": draws.randrange(1 << 30), "n": draws.randint(1, 2)}
    body |= draws.choice([{"temperature": 0}, sampled])
    body |= draws.choice(
        [
            {},
            {},
            {"repetition_penalty": 1.3},
            {"stop": ["."]},
            {"structured_outputs": {"regex": "[a-z ]{9,40}"}},
        ]
    )
    if draws.random() < 0.3:
        return CHAT, body | {"messages": draws.choice(chats)["messages"][-1:], "logprobs": True}
    return COMPLETIONS, body | {"prompt": draws.choice(texts)["ids"][: draws.randint(1, 96)], "logprobs": 1}


def outcome(replies):
    """Each choice's text, tokens, logprobs and ending, from a whole reply or from a stream's events."""
    choices = {}
    for choice in (choice for reply in replies for choice in reply["choices"]):
        text, tokens, logprobs, _ = choices.get(choice["index"], ("", [], [], None))
        scores = choice["logprobs"] or {}
        choices[choice["index"]] = (
            text
            + (choice.get("message") or choice.get("delta") or {}).get("content", choice.get("text", "")),
            tokens + (choice.get("token_ids") or []),
            logprobs
            + scores.get("token_logprobs", [entry["logprob"] for entry in scores.get("content", [])]),
            choice["finish_reason"],
        )
    return choices


def act(server, draws, route, body, solo):
    """Returns the kind of thing that it did."""
    if draws.random() < 0.3:  # so that the prefix cache never runs out of new entries
        body = body | {"cache_salt": str(draws.random())}
    (kind,) = draws.choices(["whole", "streamed", "dropped", "half sent", "bad"], [8, 8, 3, 1, 2])
    if kind == "whole":
        assert outcome([server.call(route, body)]) == solo, body
    elif kind == "streamed":
        assert outcome(server.stream(route, **body)) == solo, body
    elif kind == "dropped":
        connection = server.begin(route, body | {"stream": draws.random() < 0.5})
        time.sleep(draws.random() / 20)
        connection.close()
    elif kind == "half sent":
        with server.socket() as raw:
            raw.sendall(
                f"POST {route} HTTP/1.1\r\nContent-Length: 999\r\n\r\n{json.dumps(body)[:50]}".encode()
            )
    else:
        assert server.exchange(COMPLETIONS, draws.choice(BAD_BODIES))[0] == 400
    return kind


def test_replies_stay_right_and_nothing_leaks():
    draws, known = random.Random(0), expected(MODEL.name)
    requests = [make_request(draws, known["texts"], known["chats"]) for _ in range(300)]
    with Server(MODEL, *SIZES, "--no-enable-prefix-caching") as alone:
        cases = [(route, body, outcome([alone.call(route, body)])) for route, body in requests]

    def client(seed, deadline):
        own, done = random.Random(seed), Counter()
        while time.monotonic() < deadline:
            done[act(server, own, *own.choice(cases))] += 1
        return done

    deeds, memory, descriptors = Counter(), [], []
    with Server(MODEL, *SIZES, *STRAINED) as server, ThreadPoolExecutor(CLIENTS) as pool:
        for spell in range(SPELLS):
            seeds = range(spell * CLIENTS, (spell + 1) * CLIENTS)
            deeds = sum(pool.map(client, seeds, [time.monotonic() + SECONDS / SPELLS] * CLIENTS), deeds)
            server.wait_until_idle()  # Every KV block is then free.
            memory.append(server.resident_bytes())
            descriptors.append(len(os.listdir(f"/proc/{server.process.pid}/fd")))  # noqa: PTH208
        totals = server.metrics()

    strains = ("num_preemptions_total", "prefix_cache_hits_total", "spec_decode_num_accepted_tokens_total")
    print(dict(deeds), {name: int(totals[name]) for name in (*strains, "generation_tokens_total")})
    print("Resident MiB after each spell:", *(f"{size / 2**20:.1f}" for size in memory))
    assert all(totals[name] > 0 for name in strains)
    assert min(descriptors[-3:]) <= max(descriptors[:3])
    if SECONDS >= 300:  # until then, the allocator's arenas are still filling
        assert statistics.median(memory[-3:]) <= MOST_GROWTH * statistics.median(memory[-6:-3])
