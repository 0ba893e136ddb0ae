"""Finite weights can still overflow for some inputs. Those requests fail, and no other does."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from moesaic_server import Server
from tensor_files import floats, tiny_model

PATH = "/v1/completions"
POISON = 1000
GOOD = {"prompt": [5, 6, 7, 5, 6, 7] * 5, "max_tokens": 30, "temperature": 0, "logprobs": 1}


@pytest.fixture(scope="module")
def overflowing(tmp_path_factory):
    """Only one token has a first channel, and the first norm multiplies that past the range of a float."""
    model = tiny_model()
    embedding = model.tensors["model.embed_tokens.weight"].values()
    embedding[:, 0] = np.arange(len(embedding)) == POISON
    model.tensors["model.embed_tokens.weight"] = floats(embedding, "BF16")
    norm = model.tensors["model.layers.0.input_layernorm.weight"].values()
    norm[0] = 3e38
    model.tensors["model.layers.0.input_layernorm.weight"] = floats(norm, "BF16")
    return model.write(tmp_path_factory.mktemp("overflowing"))


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--quantization", "w8a8"],
        ["--quantization", "mxfp8", "--kv-cache-dtype", "int8"],
        ["--speculative-config", '{"method": "ngram", "prompt_lookup_max": 2, "num_speculative_tokens": 3}'],
    ],
    ids=["float", "w8a8", "mxfp8", "drafts"],
)
def test_only_the_request_that_overflows_fails(overflowing, flags):
    bad = [
        GOOD | {"prompt": [POISON] + [5] * 40},
        GOOD | {"temperature": 1, "logprobs": None, "allowed_token_ids": [POISON]},
        GOOD | {"prompt": [5, POISON, 6], "max_tokens": 0, "echo": True},
    ]
    with Server(overflowing, *flags, "--no-enable-prefix-caching") as server:
        wanted = server.call(PATH, GOOD)["choices"]
        with ThreadPoolExecutor(6) as clients:
            replies = list(clients.map(lambda body: server.exchange(PATH, body), (bad + [GOOD] * 3) * 2))
        for number, (status, reply) in enumerate(replies):
            if number % 6 < len(bad):
                assert (status, "NaN or infinity" in json.dumps(reply)) == (500, True)
            else:
                assert reply["choices"] == wanted
        assert next(server.stream(PATH, **bad[0]))["error"]["code"] == 500
        assert server.exchange("/health")[0] == 200
        assert sum(" error " in line and "NaN" in line for line in server.log().splitlines()) == 7


@pytest.mark.parametrize("flags", [[], ["--quantization", "w8a8"], ["--isa", "reference"]], ids=str)
def test_a_norm_that_overflows_is_not_taken_for_zero(tmp_path, flags):
    """The top bit of one weight's exponent is flipped. Its products are finite, but their squares are not."""
    model = tiny_model()
    model.tensors["model.layers.1.self_attn.o_proj.weight"].items[0, 0] ^= 0x4000
    with Server(model.write(tmp_path), *flags) as server:
        assert server.exchange(PATH, GOOD)[0] == 500
