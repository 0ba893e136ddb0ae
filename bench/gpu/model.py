"""Writes a W8A8 checkpoint of Qwen3-30B-A3B's shape in seconds, by giving every layer the same weights."""

import multiprocessing
from pathlib import Path

from safetensors.numpy import save_file

from bench import qwen_model
from bench.checkpoint import save_documents
from bench.random_weights import W8A8, RandomWeights

WRITERS = 8


def write_model(folder: Path, layers: int, vocabulary: int) -> None:
    config = qwen_model.CONFIG | {"num_hidden_layers": layers, "vocab_size": vocabulary}
    weights = RandomWeights()
    layer, rest = qwen_model.shards(config | {"num_hidden_layers": 1}, weights, qwen_model.TYPES["W8A8"])
    shards = [
        {name.replace("layers.0.", f"layers.{number}."): tensor for name, tensor in layer.items()}
        for number in range(layers)
    ] + [rest]
    files = [f"quant_model_weights-{number:05}.safetensors" for number in range(len(shards))]

    def save_share(first: int) -> None:
        for shard, file in zip(shards[first::WRITERS], files[first::WRITERS], strict=True):
            save_file(shard, folder / file)

    # Forked writers inherit the tensors, which a pool would have to send them.
    fork = multiprocessing.get_context("fork")
    writers = [fork.Process(target=save_share, args=(first,)) for first in range(WRITERS)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    if any(writer.exitcode != 0 for writer in writers):
        raise SystemExit(f"The model could not be written to {folder}.")

    types = {
        name.replace("layers.0.", f"layers.{number}."): kind
        for name, kind in weights.types.items()
        for number in range(layers)
    }
    weight_map = {name: file for shard, file in zip(shards, files, strict=True) for name in shard}
    total_size = sum(tensor.nbytes for shard in shards for tensor in shard.values())
    save_documents(folder, config, W8A8, types, weight_map, total_size)
