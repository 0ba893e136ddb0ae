"""Starts a server with --device cuda."""

import json

import pytest
from key_tiles import kernel_constant
from moesaic_server import CHECKPOINTS, Server

# Small enough for the emulator, and for several servers on one GPU.
SIZES = ["--kv-cache-memory-bytes", "64M", "--max-num-batched-tokens", 128, "--max-num-seqs", 16]
# A GPU splits the keys in spans of this many. The op suite reaches the lengths at which a split has several.
SPAN = kernel_constant("cuda/kernels/attention/attention.h", "kSpanKeys")


def serve(checkpoint, *flags, env=None):
    """`checkpoint` is the name of a tiny one, or an absolute path."""
    return Server(CHECKPOINTS / checkpoint, "--device", "cuda", *SIZES, *flags, env=env, patience=600)


def on_one_worker(value, name, *marks):
    """Returns a fixture's parameter whose tests all run in one process, which then makes the fixture once."""
    return pytest.param(value, id=name, marks=[pytest.mark.xdist_group(name), *marks])


def speculation(method, tokens, **keys):
    return ["--speculative-config", json.dumps({"method": method, "num_speculative_tokens": tokens} | keys)]
