"""The tiny model in every format, each with a float reference that holds the same weights."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from layer_writers import (
    compressed_integers,
    fp8,
    modelopt_blocks,
    mx,
    pair_columns,
    pair_rows,
    slim_integers,
    slim_static,
    slim_w4a8,
)
from moesaic_server import Server, expected
from tensor_files import floats, tiny_model

# These bound the mean logprob error against the reference, by what the activations are rounded to. With float
# activations, only the order of sums differs. The next two are the tolerances of the tiny checkpoints, and
# static int8 takes coarser steps than dynamic.
EXACT, INT8, FP8, STATIC_INT8 = 0.002, 0.02, 0.05, 0.05
FP4 = 2 * FP8
# Some processors round float activations to bf16, but not with these flags. EXACT holds only then.
UNROUNDED = ("--dtype", "float32")
PROJECTIONS = ("_proj", "_linear", "_mqa", "qkv", "_qkvz", "_z", ".w1", ".w2", ".w3")
PROJECTIONS += (".wq_a", ".wq_b", ".wk", ".wkv", ".wo_a", ".wo_b")
PROMPTS = [text["ids"] for text in expected("qwen3-moe-bf16")["texts"][:4]]


def scores(server, prompts=PROMPTS):
    choices = server.complete(prompt=prompts, max_tokens=0, echo=True, logprobs=0)["choices"]
    return np.concatenate([choice["logprobs"]["token_logprobs"][1:] for choice in choices])


def serve(folder, *flags):
    threads = () if "--threads" in flags else ("--threads", 1)
    return Server(folder, *threads, "--max-model-len", 256, "--max-num-seqs", 4, *flags)


def scores_of(checkpoint, folder, *flags, prompts=PROMPTS):
    with serve(checkpoint.write(folder), *flags) as server:
        return scores(server, prompts)


def mean_error(left, right):
    return np.abs(left - right).mean()


@dataclass
class Format:
    bound: float
    # This maps a layer's name to its type and its writer, or to None if it stays float.
    choose: Callable
    settings: dict | None = None  # the quantization_config, if it is not ModelSlim
    header: dict = field(default_factory=dict)

    @property
    def flags(self):
        """The bound holds with these flags."""
        return UNROUNDED if self.bound == EXACT else ()

    def quantize(self, model=None):
        """Returns the checkpoint and its float reference."""
        reference = deepcopy(model) if model else tiny_model()
        tensors, types = {}, {}
        for name, tensor in reference.tensors.items():
            layer, _, part = name.rpartition(".")
            chosen = part == "weight" and layer.endswith(PROJECTIONS) and self.choose(layer)
            if not chosen:
                tensors[name], types[name] = tensor, "FLOAT"
                continue
            kind, write = chosen
            if kind in ("W8A8", "W8A8_MIX") and f"{layer}.bias" in reference.tensors:
                write = partial(write, bias=reference.tensors[f"{layer}.bias"].values())
            parts, meaning = write(tensor.values())
            reference.tensors[name] = floats(meaning)
            for part, stored in parts.items():
                tensors[f"{layer}.{part}"], types[f"{layer}.{part}"] = stored, kind
        if self.settings:
            config = reference.config | {"quantization_config": deepcopy(self.settings)}
            return replace(reference, tensors=tensors, config=config), reference
        described = {"description": types | self.header, "stem": "quant_model_weights"}
        return replace(reference, tensors=tensors, config=dict(reference.config), **described), reference


def slim(bound, kind, write, *, legacy=False, **options):
    header = {} if legacy else {"version": "1.0.0", "group_size": 0, "metadata": {}}
    return Format(bound, lambda _: (kind, partial(write, **options)), header=header)


def configured(bound, settings, write, **options):
    return Format(bound, lambda _: ("", partial(write, **options)), settings)


def compressed(bound, storage, weights, inputs, write, **options):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    settings = {
        "quant_method": "compressed-tensors",
        "format": storage,
        "config_groups": {"group_0": group},
        "ignore": ["lm_head", "re:.*mlp.gate$"],
        "sparsity_config": {},
        "transform_config": {},
    }
    return configured(bound, settings, write, **options)


def integers(bound, bits, group=None, inputs=None, **options):
    weights = {
        "num_bits": bits,
        "type": "int",
        "strategy": "group" if group else "channel",
        "group_size": group,
        "symmetric": not options.get("asymmetric"),
        "actorder": "group" if options.get("g_idx") else None,
    }
    storage = "pack-quantized" if options.get("packed") else "int-quantized"
    return compressed(bound, storage, weights, inputs, compressed_integers, bits=bits, group=group, **options)


def eight_bits(kind, strategy, **more):
    return {"num_bits": 8, "type": kind, "strategy": strategy, **more}


def by_layer(layer):
    """One layer's experts are int4, one's int8 and one's float; gate and up differ in the second."""
    if "self_attn" in layer:
        return ("W8A16", slim_integers) if "q_proj" in layer else ("W8A8_DYNAMIC", slim_integers)
    if "layers.0." in layer:
        return "W4A8_DYNAMIC", slim_w4a8
    if "layers.1." in layer:
        return ("W8A16" if "up_proj" in layer else "W8A8_DYNAMIC"), slim_integers
    return None


def by_target():
    """Ignoring beats a name, which beats a regex, which beats a class. A regex is anchored at the start."""
    special = "model.layers.1.self_attn.q_proj"
    choices = [
        (["Linear", "re:self_attn"], integers(EXACT, 4, 32, packed=True)),
        ([r"re:model\.layers\.(?P<n>\d+)\.self_attn"], integers(EXACT, 8)),
        ([special], integers(EXACT, 8, 64, packed=True)),
    ]
    groups = {
        f"group_{index}": each.settings["config_groups"]["group_0"]
        | {"targets": targets, "format": each.settings["format"]}
        for index, (targets, each) in enumerate(choices)
    }

    def choose(layer):
        if layer.endswith("o_proj"):
            return None
        return choices[2 if layer == special else int("self_attn" in layer)][1].choose(layer)

    settings = {"format": "mixed-precision", "config_groups": groups, "ignore": ["lm_head", r"re:.*o_proj\Z"]}
    return Format(EXACT, choose, choices[0][1].settings | settings)


PER_TOKEN = eight_bits("int", "token", dynamic=True)
STATIC = eight_bits("int", "tensor", dynamic=False, symmetric=False)
MX_GROUPS = eight_bits("float", "group", group_size=32, scale_dtype="torch.uint8")
# These blocks leave partial ones at both edges.
BLOCKS = {"rows": 48, "columns": 40}

FORMATS = {
    "W8A8": slim(STATIC_INT8, "W8A8", slim_static),
    "W8A8 legacy": slim(STATIC_INT8, "W8A8", slim_static, legacy=True, deq_as_bits=True),
    "W8A8_MIX": slim(INT8, "W8A8_MIX", slim_static, mix=True),
    "W8A8_DYNAMIC": slim(INT8, "W8A8_DYNAMIC", slim_integers, dtype="F16"),
    "W8A8_DYNAMIC grouped": slim(INT8, "W8A8_DYNAMIC", slim_integers, group=32),
    "W8A16": slim(EXACT, "W8A16", slim_integers, asymmetric=True),
    "W4A8": slim(INT8, "W4A8_DYNAMIC", slim_w4a8),
    "W4A8 grouped": slim(INT8, "W4A8_DYNAMIC", slim_w4a8, group=32),
    "W4A8 legacy": slim(INT8, "W4A8_DYNAMIC", slim_w4a8, legacy=True, group=16, packed=False),
    "W4A16": slim(EXACT, "W4A16", slim_integers, bits=4, pack=pair_columns),
    "W4A16 grouped": slim(EXACT, "W4A16", slim_integers, bits=4, group=32, pack=pair_rows, asymmetric=True),
    "W4A16 legacy": slim(EXACT, "W4A16", slim_integers, legacy=True, bits=4),
    "WFP8AFP8_DYNAMIC": slim(FP8, "WFP8AFP8_DYNAMIC", fp8),
    "W8A8FP8_DYNAMIC": slim(FP8, "W8A8FP8_DYNAMIC", fp8),
    "W8A8_MXFP8": slim(FP8, "W8A8_MXFP8", mx),
    "W8A8_MXFP8 E5M2": slim(FP8, "W8A8_MXFP8", mx, element="F8_E5M2"),
    "W4A8_MXFP": slim(FP8, "W4A8_MXFP", mx, element="E2M1"),
    "W4A4_MXFP4": slim(FP4, "W4A4_MXFP4", mx, element="E2M1"),
    "W4A16_MXFP4": slim(EXACT, "W4A16_MXFP4", mx, element="E2M1"),
    "types by layer": Format(INT8, by_layer),
    "int8": integers(INT8, 8, None, PER_TOKEN),
    "int8 static": integers(STATIC_INT8, 8, None, STATIC, static=True, asymmetric=True),
    "int4": integers(INT8, 4, 32, PER_TOKEN),
    "packed int4": integers(EXACT, 4, 32, packed=True),
    "packed int4 static": integers(STATIC_INT8, 4, 32, STATIC, packed=True, static=True, asymmetric=True),
    "packed int4 g_idx": integers(EXACT, 4, 16, packed=True, asymmetric=True, g_idx=True),
    "packed int8 g_idx": integers(EXACT, 8, 32, packed=True, asymmetric=True, g_idx=True),
    "targets": by_target(),
    "float channel": compressed(EXACT, "float-quantized", eight_bits("float", "channel"), None, fp8),
    "float static": compressed(
        FP8,
        "float-quantized",
        eight_bits("float", "tensor"),
        eight_bits("float", "tensor"),
        fp8,
        rows=None,
        static=True,
    ),
    "float block": compressed(
        FP8,
        "float-quantized",
        eight_bits("float", "block", block_structure=[48, 40]),
        eight_bits("float", "group", group_size=40, dynamic=True),
        fp8,
        **BLOCKS,
    ),
    "compressed mxfp8": compressed(FP8, "mxfp8-quantized", MX_GROUPS, MX_GROUPS | {"dynamic": True}, mx),
    "compressed mxfp4": compressed(
        EXACT,
        "mxfp4-pack-quantized",
        MX_GROUPS | {"num_bits": 4},
        None,
        mx,
        element="E2M1",
        name="weight_packed",
    ),
    "fp8 block": configured(
        FP8,
        {"quant_method": "fp8", "weight_block_size": [128, 128]},
        fp8,
        rows=128,
        columns=128,
        scale_name="weight_scale_inv",
    ),
    "fp8 tensor": configured(FP8, {"quant_method": "fp8", "activation_scheme": "dynamic"}, fp8, rows=None),
    "fp8 static": configured(
        FP8, {"quant_method": "fp8", "activation_scheme": "static"}, fp8, rows=None, static=True
    ),
    "fp8 ue8m0": configured(
        FP8,
        {"quant_method": "fp8", "weight_block_size": [128, 128], "scale_fmt": "ue8m0"},
        fp8,
        rows=128,
        columns=128,
        scale_name="weight_scale_inv",
    ),
    "modelopt mxfp8": configured(FP8, {"quant_method": "modelopt", "quant_algo": "MXFP8"}, mx),
    "modelopt block": configured(
        EXACT, {"quant_method": "modelopt", "quant_algo": "fp8_pb_wo"}, modelopt_blocks
    ),
}


def quantized(name):
    return FORMATS[name].quantize()[0]
