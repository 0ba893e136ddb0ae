"""/v1/completions, and the fields that it shares with chat."""

import itertools
import struct

import pytest
from moesaic_server import Server, expected

STORY = "Once upon a time, there was a little"
END_TOKEN = 995
CHAT = expected("qwen3-moe-w8a8-dynamic")["chats"][0]


def greedy(server, **fields):
    body = {"prompt": STORY, "temperature": 0, "return_token_ids": True} | fields
    (choice,) = server.complete(**body)["choices"]
    return choice


def test_shape_and_defaults(server):
    reply = server.complete(model="alias", prompt=STORY, ignore_eos=True, an_unknown_field=1, stop=None)
    assert reply["id"].startswith("cmpl-")
    assert (reply["object"], reply["model"]) == ("text_completion", "tiny")
    (choice,) = reply["choices"]
    assert choice.pop("text")
    unused = ["logprobs", "stop_reason", "token_ids", "prompt_token_ids", "prompt_logprobs"]
    assert choice == {"index": 0, "finish_reason": "length"} | dict.fromkeys(unused)
    count = server.call("/tokenize", {"prompt": STORY})["count"]
    assert reply["usage"] == {
        "prompt_tokens": count,
        "completion_tokens": 16,
        "total_tokens": count + 16,
        "prompt_tokens_details": None,
    }


def test_four_forms_of_prompt(server):
    texts = [STORY, "Tom"]
    singles = [greedy(server, prompt=text, max_tokens=4) for text in texts]
    ids = [single["prompt_token_ids"] for single in singles]
    assert greedy(server, prompt=ids[0], max_tokens=4) == singles[0]
    for batch in texts, ids:
        reply = server.complete(prompt=batch, temperature=0, max_tokens=4, return_token_ids=True)
        assert reply["choices"] == [singles[0], singles[1] | {"index": 1}]


def test_sample_i_of_each_prompt_uses_seed_plus_i(server):
    fields = {"temperature": 1.5, "max_tokens": 8, "ignore_eos": True}
    prompts = [[5, 6, 7], [8]]
    reply = server.complete(prompt=prompts, n=3, seed=40, **fields)
    singles = [
        server.complete(prompt=prompt, seed=40 + i, **fields)["choices"][0]["text"]
        for prompt in prompts
        for i in range(3)
    ]
    assert [(choice["index"], choice["text"]) for choice in reply["choices"]] == list(enumerate(singles))
    assert len(set(singles)) == 6
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (4, 48)


@pytest.mark.parametrize("seed", [None, -1])
def test_unseeded_requests_differ(server, seed):
    first, second = (greedy(server, temperature=5, ignore_eos=True, seed=seed) for _ in range(2))
    assert first["token_ids"] != second["token_ids"]


@pytest.mark.parametrize("narrowing", [{"top_k": 1}, {"top_p": 1e-60}, {"min_p": 1}, {"temperature": 1e-6}])
def test_filters_can_leave_only_the_best_token(server, narrowing):
    hot = {"temperature": 5, "seed": 1}
    assert greedy(server, **hot | narrowing) == greedy(server) != greedy(server, **hot)


def test_lax_types(server):
    lax = {"max_tokens": "6", "top_k": 50.0, "temperature": "0.6", "seed": "7", "echo": "true", "n": "1"}
    strict = {"max_tokens": 6, "top_k": 50, "temperature": 0.6, "seed": 7, "echo": True, "n": 1}
    assert greedy(server, **lax, return_token_ids=1) == greedy(server, **strict)


def test_logprobs(server):
    choice = greedy(server, logprobs=2, max_tokens=6)
    logprobs = choice["logprobs"]
    assert "".join(logprobs["tokens"]) == choice["text"]
    assert logprobs["text_offset"] == [0, *itertools.accumulate(map(len, logprobs["tokens"][:-1]))]
    for token, value, top in zip(
        *map(logprobs.get, ["tokens", "token_logprobs", "top_logprobs"]), strict=True
    ):
        assert len(top) == 2
        assert top[token] == value == max(top.values())
        assert struct.unpack("f", struct.pack("f", value)) == (value,)
    as_ids = greedy(server, logprobs=0, max_tokens=6, return_tokens_as_token_ids=True)["logprobs"]
    assert as_ids["tokens"] == [f"token_id:{token}" for token in choice["token_ids"]]
    assert [list(top) for top in as_ids["top_logprobs"]] == [[token] for token in as_ids["tokens"]]


def test_echo_scores_the_prompt_as_generation_did(server):
    generated = greedy(server, logprobs=1, max_tokens=5, echo=True)
    assert generated["text"].startswith(STORY)
    ids = generated["prompt_token_ids"] + generated["token_ids"]
    reply = server.complete(prompt=ids, logprobs=1, max_tokens=0, echo=True)
    (scored,) = reply["choices"]
    assert (scored["text"], scored["logprobs"]) == (generated["text"], generated["logprobs"])
    assert len(scored["logprobs"]["tokens"]) == len(ids)
    assert scored["logprobs"]["token_logprobs"][0] is scored["logprobs"]["top_logprobs"][0] is None
    assert (scored["finish_reason"], reply["usage"]["completion_tokens"]) == ("length", 0)


@pytest.mark.parametrize("logprobs", [None, 1])
def test_echo_of_a_single_token(server, logprobs):
    assert greedy(server, prompt="a", echo=True, max_tokens=0, logprobs=logprobs)["text"] == "a"


def test_an_echo_has_an_entry_for_the_end_token(server):
    ids = CHAT["prompt_ids"] + CHAT["reply_ids"][:-1]
    choice = greedy(server, prompt=ids, echo=True, logprobs=1, max_tokens=1)
    assert (choice["token_ids"], choice["finish_reason"], choice["stop_reason"]) == (
        [END_TOKEN],
        "stop",
        None,
    )
    assert len(choice["logprobs"]["token_logprobs"]) == len(ids) + 1


def test_prompt_logprobs(server):
    choice = greedy(server, prompt="The zebra sang a little", prompt_logprobs=2, logprobs=0, echo=True)
    first, *positions = choice["prompt_logprobs"]
    assert first is None
    assert any(len(position) == 3 for position in positions)
    for i, (token, position) in enumerate(zip(choice["prompt_token_ids"][1:], positions, strict=True), 1):
        actual = position[str(token)]
        assert actual["logprob"] == choice["logprobs"]["token_logprobs"][i]
        assert actual["decoded_token"] == choice["logprobs"]["tokens"][i]
        assert {entry["rank"] for entry in position.values()} == {1, 2, actual["rank"]}
        assert len(choice["logprobs"]["top_logprobs"][i]) == 1


@pytest.mark.parametrize("include", [False, True])
def test_stop_string_across_tokens(server, include):
    whole = greedy(server, logprobs=0)
    start = whole["logprobs"]["text_offset"][2] - 1
    stop = whole["text"][start : start + 3]
    assert whole["text"].index(stop) == start
    # The prompt holds the first of these, and must not match.
    choice = greedy(server, stop=["upon a time", stop], include_stop_str_in_output=include, max_tokens=4000)
    assert choice["text"] == whole["text"][:start] + stop * include
    assert (choice["finish_reason"], choice["stop_reason"]) == ("stop", stop)
    assert choice["token_ids"] == whole["token_ids"][:3]
    server.wait_until_idle()


def test_a_partial_stop_string_is_released_at_the_end(server):
    whole = greedy(server)
    assert greedy(server, stop=whole["text"][-3:] + "§") == whole


@pytest.mark.parametrize("include", [False, True])
def test_stop_token(server, include):
    whole = greedy(server, logprobs=0)
    stop = whole["token_ids"][2]
    choice = greedy(server, stop_token_ids=[stop], include_stop_str_in_output=include)
    assert choice["text"] == "".join(whole["logprobs"]["tokens"][: 2 + include])
    assert (choice["finish_reason"], choice["stop_reason"]) == ("stop", stop)
    assert choice["token_ids"] == whole["token_ids"][:3]


@pytest.mark.parametrize("skip", [False, True])
def test_ignore_eos_and_special_tokens(server, skip):
    ids = CHAT["prompt_ids"] + CHAT["reply_ids"][:-1]
    choice = greedy(server, prompt=ids, ignore_eos=True, max_tokens=3, skip_special_tokens=skip)
    assert (choice["token_ids"][0], choice["finish_reason"]) == (END_TOKEN, "length")
    assert ("<|im_end|>" in choice["text"]) != skip


def test_request_id(server):
    body = {"prompt": "a", "max_tokens": 1, "request_id": "line\nbreak"}
    assert server.complete(**body)["id"] == "cmpl-line\nbreak"
    assert r'"cmpl-line\nbreak" finished' in server.log()
    assert server.exchange("/v1/completions", body, {"x-request-id": "mine"})[1]["id"] == "cmpl-mine"


def test_defaults_from_generation_config(edited_checkpoint):
    with Server(edited_checkpoint(generation_config={"top_k": 1, "temperature": 5})) as own:
        best = greedy(own)
        assert greedy(own, temperature=None) == best
        assert (
            greedy(own, temperature=None, top_k=-1, seed=1)
            == greedy(own, temperature=5, top_k=0, seed=1)
            != best
        )


def test_the_tokenizer_and_generation_config_both_give_end_tokens(edited_checkpoint):
    other = CHAT["reply_ids"][0]
    with Server(edited_checkpoint(generation_config={"eos_token_id": [other]})) as own:
        assert greedy(own, prompt=CHAT["prompt_ids"])["stop_reason"] == other
        ending = greedy(own, prompt=CHAT["prompt_ids"] + CHAT["reply_ids"][:-1])
        assert (ending["token_ids"], ending["stop_reason"]) == ([END_TOKEN], None)


def test_the_context_can_be_filled_exactly(edited_checkpoint):
    with Server(edited_checkpoint(), "--max-model-len", 32) as own:
        assert len(greedy(own, prompt=[5] * 30, max_tokens=2, ignore_eos=True)["token_ids"]) == 2
        assert len(greedy(own, prompt=[5] * 30, ignore_eos=True)["token_ids"]) == 2
        assert (
            len(greedy(own, prompt=[5] * 32, max_tokens=0, echo=True, logprobs=0)["logprobs"]["tokens"]) == 32
        )
        assert own.chat(messages=CHAT["messages"], temperature=0)["usage"]["total_tokens"] == 32
