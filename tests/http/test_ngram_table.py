"""Qwen4's n-gram table stays on disk, and is read as tokens need it."""

import json
import os
import struct

import numpy as np
import pytest
from moesaic_server import CHECKPOINTS, Server, expected, run
from tensor_files import Tensor, floats, tiny_model

MODEL = CHECKPOINTS / "qwen4_exp"
TABLE = "model.language_model.layers.1.ple.ple_embedding"
PROMPT = expected("qwen4_exp")["prompts"][1]
ASK = {"prompt": PROMPT, "max_tokens": 8, "temperature": 0, "logprobs": 1, "echo": True}


def shard(number):
    return f"{TABLE}.ngram_embedding.shard_{number}.weight"


@pytest.fixture(scope="module")
def wanted():
    with Server(MODEL) as server:
        return server.complete(**ASK)["choices"]


def with_holes_first(folder, holes, rows):
    """Moves the table's shards behind some others that are holes in a file, and that no head reads."""
    model = tiny_model(MODEL)
    tensors = model.tensors
    stored = [tensors.pop(shard(number)) for number in range(4)]
    tensors |= {shard(holes + number): tensor for number, tensor in enumerate(stored)}
    offsets = f"{TABLE}.ngram_heads_offsets"
    tensors[offsets] = Tensor("I64", tensors[offsets].items + holes * rows)
    model.write(folder)
    (folder / "model.safetensors").rename(folder / "rest.safetensors")

    width = stored[0].items.shape[1]
    size = rows * width * 2
    header = {
        shard(number): {
            "dtype": "BF16",
            "shape": [rows, width],
            "data_offsets": [number * size, (number + 1) * size],
        }
        for number in range(holes)
    }
    text = json.dumps(header).encode()
    with (folder / "holes.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + holes * size)
    files = dict.fromkeys(tensors, "rest.safetensors") | dict.fromkeys(header, "holes.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return folder


def test_a_table_of_96_gib_takes_no_memory(tmp_path, wanted):
    """With twelve shards before them, the real ones are also out of order by name."""
    with Server(with_holes_first(tmp_path, holes=12, rows=1 << 29)) as server:
        assert server.complete(**ASK)["choices"] == wanted
        assert server.resident_bytes() < 4 << 30


@pytest.mark.parametrize("damage", ["overwritten", "truncated"])
def test_a_changed_table_fails_requests_by_its_name(tmp_path, wanted, damage):
    file = tiny_model(MODEL).write(tmp_path) / "model.safetensors"
    with Server(tmp_path) as server:
        assert server.complete(**ASK)["choices"] == wanted
        before = file.stat()
        with file.open("r+b") as stream:
            stream.write(bytes(before.st_size)) if damage == "overwritten" else stream.truncate(0)
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        status, reply = server.exchange("/v1/completions", ASK)
        assert status in (500, 503)
        assert "model.safetensors" in reply["error"]["message"]


def test_a_row_that_is_not_finite_fails_only_the_requests_that_read_it(tmp_path):
    model = tiny_model(MODEL)
    multipliers, sizes = (
        model.tensors[f"{TABLE}.{name}"].items for name in ("layer_multipliers", "ngram_heads_vocab_sizes")
    )
    eos = model.config["text_config"]["eos_token_id"]
    bad, good = 5, 6
    rows = model.tensors[shard(0)].values()
    rows[(bad * multipliers[0] ^ eos * multipliers[1]) % sizes[0]] = np.nan
    model.tensors[shard(0)] = floats(rows, "BF16")
    with Server(model.write(tmp_path)) as server:
        assert server.exchange("/v1/completions", {"prompt": [bad], "max_tokens": 1})[0] == 500
        assert server.exchange("/v1/completions", {"prompt": [good], "max_tokens": 1})[0] == 200


@pytest.mark.parametrize("key", ["seed", "ngram_vocab_size_base"])
def test_an_override_that_the_stored_hash_would_undo_is_refused(key):
    refusal = run("serve", MODEL, "--hf-overrides", json.dumps({key: 7})).stderr
    assert f"--hf-overrides: {key} has no effect beside tensor {TABLE}" in refusal


def test_the_heads_of_all_layers_have_a_limit():
    sizes = {"ple_layer_ids": [1, 2], "ngram_size": 8, "heads_per_ngram": 256, "ple_embed_dim": 7 * 256}
    refusal = run("serve", MODEL, "--hf-overrides", json.dumps(sizes)).stderr
    assert "ple_layer_ids" in refusal
    assert "expected at most 2048 n-gram heads in all" in refusal


def test_a_missing_last_shard_stops_start_up(tmp_path):
    model = tiny_model(MODEL)
    del model.tensors[shard(3)]
    refusal = run("serve", model.write(tmp_path)).stderr
    assert "ngram_heads_offsets needs a table of" in refusal
    assert "the 3 shards" in refusal
