"""A model whose greedy reply is a given list of tokens, whatever the prompt."""

import contextlib
import json
import tempfile
from pathlib import Path

import numpy as np
from moesaic_server import Server

from tests.formats.tensor_files import floats, write_tensors

WIDTH = 128  # A script must have fewer tokens.
VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
ALPHABET = {byte: chr(byte) for byte in VISIBLE} | {
    byte: chr(256 + place) for place, byte in enumerate(sorted(set(range(256)) - set(VISIBLE)))
}


def write_tokenizer(folder, script, special, template):
    """Returns the script's ids and the vocabulary's size. The first special token is the EOS.

    Each token predicts the next one, so a text that comes again needs a new token. Its piece has a suffix,
    which the decoder drops.
    """
    pieces = [*(ALPHABET[byte] for byte in range(256)), *special]
    ids = []
    for place, text in enumerate(script):
        if text in special and text not in script[:place]:
            ids.append(pieces.index(text))
        else:
            ids.append(len(pieces))
            pieces.append("".join(ALPHABET[byte] for byte in text.encode()) + f"№{place}")
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}
    suffix = {"type": "Replace", "pattern": {"Regex": r"№\d+"}, "content": ""}
    tokenizer = {
        "added_tokens": [{"id": pieces.index(text), "content": text, "special": True} for text in special],
        "pre_tokenizer": byte_level,
        "decoder": {"type": "Sequence", "decoders": [suffix, byte_level]},
        "model": {"type": "BPE", "vocab": {piece: id for id, piece in enumerate(pieces)}, "merges": []},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"eos_token": special[0], "chat_template": template})
    )
    return ids, len(pieces)


def write_weights(folder, ids, size):
    """The layer adds nothing, so the head reads a token's place in the script from its embedding."""
    places = np.zeros(size, int)
    places[ids] = 1 + np.arange(len(ids))
    head = np.zeros((size, WIDTH))
    head[ids, np.arange(len(ids))] = 4
    weights = {"model.embed_tokens": np.eye(WIDTH)[places], "lm_head": head, "model.norm": np.ones(WIDTH)}
    for norm in "input_layernorm", "post_attention_layernorm":
        weights[f"model.layers.0.{norm}"] = np.ones(WIDTH)
    for part in "self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down":
        weights[f"model.layers.0.{part}_proj"] = np.zeros((WIDTH, WIDTH))
    write_tensors(folder / "model.safetensors", {f"{name}.weight": floats(w) for name, w in weights.items()})
    config = {
        "architectures": ["LlamaForCausalLM"],
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "vocab_size": size,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-6,
    }
    (folder / "config.json").write_text(json.dumps(config))


def write_model(folder, script, special, template):
    """The prompt must not end in a token of the script, and the script ends with its stop token."""
    write_weights(folder, *write_tokenizer(folder, script, special, template))
    return folder


@contextlib.contextmanager
def scripted_server(script, special, template, *flags):
    with tempfile.TemporaryDirectory() as folder:
        model = write_model(Path(folder), script, special, template)
        with Server(model, "--threads", 1, "--kv-cache-memory-bytes", "8M", *flags) as server:
            yield server
