"""Replies that are held to random regexes, judged by Python's `re`."""

import random
import re

from moesaic_server import CHECKPOINTS, Server

REPETITIONS = ["*", "+", "?", "{2}", "{1,2}", "{0,3}", "{2,}", "{0,140}"]


def random_regex(rng, depth):
    def part():
        return random_regex(rng, depth - 1)

    kind = rng.random()
    if depth == 0 or kind < 0.2:
        return rng.choice(["a", "b", "c", "[ab]"])
    if kind < 0.4:
        return part() + part()
    if kind < 0.7:
        return f"({part()}|{rng.choice([part(), part(), ''])})"
    return f"({part()}){rng.choice(REPETITIONS)}"


def test_every_finished_reply_matches_its_regex():
    rng = random.Random(1)
    finished = 0
    with Server(CHECKPOINTS / "qwen3-moe-bf16", "--threads", 1) as server:
        for seed in range(400):
            regex = random_regex(rng, depth=4)
            # The replies are short, since `re` backtracks.
            reply = server.complete(
                prompt="Once",
                n=8,
                seed=seed,
                temperature=2,
                max_tokens=6,
                structured_outputs={"regex": regex},
            )
            for choice in reply["choices"]:
                if choice["finish_reason"] == "stop":
                    assert re.fullmatch(regex, choice["text"]), regex
                    finished += 1
    assert finished > 1000
