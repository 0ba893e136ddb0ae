"""Adds a random draft (MTP) layer to a copy of a tiny checkpoint, under the names of its family."""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from tensor_files import floats, read_tensors, write_tensors


@dataclass(frozen=True)
class _Form:
    """Says how a family stores its draft layer. The names in the last three fields follow `outer`."""

    key: str | None  # announces the layer in the config
    outer: str
    inner: str  # the prefix of the decoder layer
    model_layer: str  # a layer of the backbone that has the decoder layer's tensors
    norm_centre: int
    norms: dict[str, int]  # Each has this many times `hidden_size` weights.
    projections: dict[str, int]  # Each has this many times `hidden_size` inputs.
    copies: dict[str, str] = field(
        default_factory=dict
    )  # Each prefix has the tensors of one of the backbone's.


def _form_of(model_type, settings, backbone):
    count = settings["num_hidden_layers"]
    last = f"{backbone}layers.{count - 1}"
    if model_type == "deepseek_v4":
        norms = dict.fromkeys(["enorm", "hnorm", "norm"], 1)
        plain = f"layers.{settings['compress_ratios'].index(0)}"
        projections, copies = {"e_proj": 1, "h_proj": 1}, {"hc_head_": "hc_head_", "ffn.": f"{last}.ffn."}
        return _Form("num_nextn_predict_layers", "mtp.0", "mtp.0", plain, 1, norms, projections, copies)
    if model_type == "minimax_m3_vl":
        outer = f"{backbone}mtp.layers.0"
        norms = dict.fromkeys(["enorm", "hnorm", "final_layernorm"], 1)
        return _Form("num_mtp_modules", outer, f"{outer}.transformer_layer", last, 0, norms, {"eh_proj": 2})
    if model_type.startswith("qwen4"):
        norms = {"pre_fc_norm_embedding": 1, "pre_fc_norm_hidden": settings["hc_count"]}
        projections = {"fc_embedding": 1, "fc_hidden": 1}
        copies = {"hyper_connection_mixer.": f"{backbone}hyper_connection_mixer."}
        return _Form("mtp_num_hidden_layers", "mtp", "mtp.layers.0", last, 0, norms, projections, copies)
    if model_type.startswith("qwen3"):
        key = None if model_type == "qwen3_next" else "mtp_num_hidden_layers"
        norms = dict.fromkeys(["pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"], 1)
        return _Form(key, "mtp", "mtp.layers.0", last, 0, norms, {"fc": 2})
    if "indexer_types" in settings:  # A draft layer has an indexer of its own.
        with_indexer = max(i for i, kind in enumerate(settings["indexer_types"]) if kind == "full")
        last = f"{backbone}layers.{with_indexer}"
    layer = f"{backbone}layers.{count}"
    norms = dict.fromkeys(["enorm", "hnorm", "shared_head.norm"], 1)
    return _Form("num_nextn_predict_layers", layer, layer, last, 1, norms, {"eh_proj": 2})


def _shuffled(tensors, old, new, random):
    """Returns the float tensors with the `old` prefix under the `new` one, with their values shuffled."""
    return {
        new + name.removeprefix(old): floats(
            random.permutation(tensor.values().ravel()).reshape(tensor.items.shape), tensor.dtype
        )
        for name, tensor in tensors.items()
        if name.startswith(old) and tensor.dtype != "I64"
    }


def with_draft_layer(source: Path, target: Path) -> Path:
    """Copies the checkpoint in `source` to `target`, adds the layer there, and returns `target`.

    A random layer is seldom right. Sampling at a high temperature gets some drafts accepted, since a draft
    and its verification share their random draw.
    """
    shutil.copytree(source, target, dirs_exist_ok=True, copy_function=shutil.copyfile)
    config = json.loads((source / "config.json").read_bytes())
    settings = config.get("text_config", config)
    hidden = settings["hidden_size"]
    tensors = read_tensors(source / "model.safetensors")
    random = np.random.default_rng(0)
    backbone = next(name for name in tensors if "embed_tokens" in name or name == "embed.weight")
    form = _form_of(config["model_type"], settings, backbone.rpartition("embed")[0])
    if form.key:
        settings[form.key] = 1

    added = _shuffled(tensors, f"{form.model_layer}.", f"{form.inner}.", random)
    if config["model_type"] == "glm5_next":  # Its draft layer has only one residual stream.
        added = {name: tensor for name, tensor in added.items() if ".hc_" not in name}
    for new, old in form.copies.items():
        added |= _shuffled(tensors, old, f"{form.outer}.{new}", random)
    for name, widths in form.norms.items():
        added[f"{form.outer}.{name}.weight"] = floats(
            random.normal(form.norm_centre, 0.25, widths * hidden), "BF16"
        )
    for name, widths in form.projections.items():
        weights = random.normal(0, (2 * hidden) ** -0.5, (hidden, widths * hidden))
        added[f"{form.outer}.{name}.weight"] = floats(weights, "BF16")
    write_tensors(target / "model.safetensors", tensors | added)
    (target / "config.json").write_text(json.dumps(config))
    return target
