"""The fields that steer the choice of tokens, judged by the raw logprobs that come with the reply."""

from collections import Counter

import pytest
from moesaic_server import CHECKPOINTS, Server, wait_until

GREEDY = {"prompt": "Once upon a time", "temperature": 0, "return_token_ids": True}
END = 995


def choice(server, **fields):
    return server.complete(**GREEDY | fields)["choices"][0]


def tokens_of(server, text):
    return server.call("/tokenize", {"prompt": text})["tokens"]


@pytest.mark.parametrize(("presence", "frequency"), [(1.5, 0), (0, 0.7), (-1, -0.5)])
def test_presence_and_frequency_penalties(server, presence, frequency):
    plain = {"max_tokens": 48, "ignore_eos": True, "logprobs": 20, "return_tokens_as_token_ids": True}
    reply = choice(server, **plain, presence_penalty=presence, frequency_penalty=str(frequency))
    seen = Counter()
    for token, top in zip(reply["logprobs"]["tokens"], reply["logprobs"]["top_logprobs"], strict=True):
        scores = {k: v - presence * (seen[k] > 0) - frequency * seen[k] for k, v in top.items()}
        assert scores[token] == pytest.approx(max(scores.values()), abs=1e-4)
        seen[token] += 1
    assert reply["token_ids"] != choice(server, **plain)["token_ids"]


def test_the_repetition_penalty_covers_prompt_and_reply(server):
    fields = {"prompt": "Once upon a time, there was a little girl. Once upon", "max_tokens": 12}
    plain = choice(server, **fields)
    assert plain["token_ids"][0] in plain["prompt_token_ids"]
    tokens = choice(server, **fields, repetition_penalty=1e6)["token_ids"]
    assert len(set(tokens) - set(plain["prompt_token_ids"])) == len(tokens)


def test_the_checkpoint_may_set_the_repetition_penalty(edited_checkpoint):
    with Server(edited_checkpoint(generation_config={"repetition_penalty": 1e6})) as own:
        plain = choice(own, max_tokens=60, repetition_penalty=1)
        assert choice(own, max_tokens=60) == choice(own, max_tokens=60, repetition_penalty=1e6) != plain


def test_logit_bias_is_clamped_and_leaves_logprobs_raw(server):
    forced = choice(server, logit_bias={"8": 1e300, "7": 100}, max_tokens=6, logprobs=0)
    assert forced == choice(server, logit_bias={"8": "100", "7": 100}, max_tokens=6, logprobs=0)
    assert set(forced["token_ids"]) <= {7, 8}
    assert max(forced["logprobs"]["token_logprobs"]) < -1
    favourite = choice(server)["token_ids"][0]
    assert favourite not in choice(server, logit_bias={str(favourite): -100})["token_ids"]


def test_allowed_token_ids(server):
    tokens = choice(server, allowed_token_ids=[5, 300, 301] * 700, temperature=5, seed=1, max_tokens=40)
    assert set(tokens["token_ids"]) == {5, 300, 301}


def test_a_bad_word_loses_only_its_last_token(server):
    plain = choice(server)["token_ids"]
    phrase = tokens_of(server, " there was")
    end = next(i for i in range(len(plain)) if plain[: i + 1][-len(phrase) :] == phrase)
    banned = choice(server, bad_words=["there was"], max_tokens=end + 1)["token_ids"]
    assert banned[:end] == plain[:end]
    assert banned[end] != plain[end]


def test_min_tokens_holds_off_the_end_token(server):
    reply = choice(server, logit_bias={str(END): 100}, min_tokens=5)
    assert (reply["token_ids"].index(END), reply["finish_reason"]) == (5, "stop")


def test_min_tokens_holds_off_stop_strings(server):
    (token,) = tokens_of(server, "a")
    repeating = {"allowed_token_ids": [token], "stop": "aaa"}
    assert choice(server, **repeating)["token_ids"] == [token] * 3
    reply = choice(server, **repeating, min_tokens=6)
    assert (reply["token_ids"], reply["text"], reply["stop_reason"]) == ([token] * 7, "aaaa", "aaa")
    assert choice(server, **repeating, min_tokens=6, max_tokens=6)["text"] == "a" * 6


def test_fields_that_ban_every_token_fail_only_their_request(server):
    body = GREEDY | {"allowed_token_ids": [END], "min_tokens": 3}
    status, reply = server.exchange("/v1/completions", body)
    assert (status, "allowed_token_ids" in reply["error"]["message"]) == (400, True)
    # Only the engine can tell that a grammar leaves no token.
    body = GREEDY | {"allowed_token_ids": [0], "guided_choice": ["yes"]}
    assert server.exchange("/v1/completions", body)[0] == 400
    server.wait_for_log('failed with "no token is left')
    assert len(choice(server)["token_ids"]) == 16


def test_a_lower_priority_overtakes_the_queue():
    flags = ["--scheduling-policy", "priority", "--max-num-seqs", 1]
    with Server(CHECKPOINTS / "qwen3-moe-w8a8-dynamic", *flags) as own:
        queue = own.begin(
            "/v1/completions", {"prompt": "Once", "n": 128, "max_tokens": 200, "ignore_eos": True}
        )
        wait_until(lambda: own.call("/load")["waiting"] > 100)
        choice(own, priority="-1")
        assert own.call("/load")["waiting"] > 0
        queue.close()


def test_truncation(server):
    prompt = [token % 900 for token in range(5000)]

    def kept(**fields):
        return choice(server, prompt=prompt, **{"max_tokens": 1} | fields)["prompt_token_ids"]

    assert kept(truncate_prompt_tokens=3) == prompt[-3:]
    assert kept(truncate_prompt_tokens=3, truncation_side="right") == prompt[:3]
    assert kept(truncate_prompt_tokens=-1, max_tokens=4090, stop_token_ids=list(range(1024))) == prompt[-6:]
    count = len(tokens_of(server, " a time"))
    assert choice(server, truncate_prompt_tokens=count, echo=True, max_tokens=0)["text"] == " a time"
