"""Adds a random draft (MTP) layer to a copy of a Qwen3.5, Qwen3-Next or GLM-4 checkpoint."""

import json
import shutil
from pathlib import Path

import numpy as np
from tensor_files import floats, read_tensors, write_tensors


def _shuffled_last_layer(tensors, last, random):
    """Returns the tensors of the last layer, which has full attention, with their values in a new order."""
    layer = {}
    for name, tensor in tensors.items():
        if name.startswith(last):
            values = random.permutation(tensor.values().ravel()).reshape(tensor.items.shape)
            layer[name.removeprefix(last)] = floats(values, tensor.dtype)
    return layer


def with_draft_layer(source: Path, target: Path) -> Path:
    """Copies the checkpoint in `source` to `target`, adds the layer there, and returns `target`.

    A random layer is seldom right. Sampling at a high temperature gets some drafts accepted, since a draft
    and its verification share their random draw.
    """
    shutil.copytree(source, target, dirs_exist_ok=True, copy_function=shutil.copyfile)
    config = json.loads((source / "config.json").read_bytes())
    settings = config.get("text_config", config)
    hidden, count = settings["hidden_size"], settings["num_hidden_layers"]
    tensors = read_tensors(source / "model.safetensors")
    random = np.random.default_rng(0)
    nested = any(name.startswith("model.language_model.") for name in tensors)
    layers = "model.language_model.layers" if nested else "model.layers"

    if config["model_type"].startswith("glm4"):
        settings["num_nextn_predict_layers"] = 1
        outer = inner = f"{layers}.{count}"
        projection, norms, centre = "eh_proj", ("enorm", "hnorm", "shared_head.norm"), 1
    else:
        if config["model_type"] != "qwen3_next":  # whose config does not announce its layer
            settings["mtp_num_hidden_layers"] = 1
        outer, inner = "mtp", "mtp.layers.0"
        projection, norms, centre = "fc", ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"), 0

    for name, tensor in _shuffled_last_layer(tensors, f"{layers}.{count - 1}.", random).items():
        tensors[f"{inner}.{name}"] = tensor
    for norm in norms:
        tensors[f"{outer}.{norm}.weight"] = floats(random.normal(centre, 0.25, hidden), "BF16")
    weights = random.normal(0, (2 * hidden) ** -0.5, (hidden, 2 * hidden))
    tensors[f"{outer}.{projection}.weight"] = floats(weights, "BF16")
    write_tensors(target / "model.safetensors", tensors)
    (target / "config.json").write_text(json.dumps(config))
    return target
