"""The families with sparse attention, in the quantized forms in which each is published."""

import re
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
from family_models import (
    DYNAMIC,
    EXPERTS,
    FLOAT_INPUTS,
    FP8,
    FP8_CHANNELS,
    INT4,
    INT8,
    MXFP8,
    STATIC,
    block_fp8,
    family,
    limited_to,
    recipe,
    separate_experts,
)
from layer_writers import block_maxima, mx, round_to_integers, spread
from stored_formats import Format, integers
from tensor_files import MINIFLOATS, Tensor, floats

SPARSE = ["deepseek_v32", "glm_moe_dsa", "deepseek_v4", "glm5_next", "qwen4_exp", "qwen4_moe", "minimax_m3"]
BLOCK = (16, 32)
TABLE = "model.language_model.layers.1.ple.ple_embedding.ngram_embedding"
# These patterns have the layers that the published FP8 files quantize.
DSA = r"mlp|self_attn\.(?!indexer\.weights_proj)"
V4 = r"ffn|attn\.(w|indexer\.wq_b)|[eh]_proj|main_proj"
GLM_FLASH = r"mlp|layers\.3\.self_attn\.(q_[ab]_proj|kv_a_proj|o_proj)"
SLIM_DSA = r"self_attn\.(?!kv_b|indexer\.w[ke])"
MXFP4 = partial(mx, element="E2M1")


def float_model(name):
    return separate_experts(family(name))


def v4_blocks(w, scale_dtype):
    """Each block's scale is a power of two."""
    exponents = np.ceil(np.log2(block_maxima(w, *BLOCK) / 448))
    scale = spread(2.0**exponents, w, *BLOCK)
    codes, values = MINIFLOATS["F8_E4M3"].round(w / scale)
    scales = floats(2.0**exponents) if scale_dtype == "F32" else Tensor(scale_dtype, exponents + 127)
    return {"weight": Tensor("F8_E4M3", codes), "scale": scales}, values * scale


def v4_experts(w):
    tensors, meaning = MXFP4(w)
    codes, scales = tensors["weight"].items, tensors["weight_scale"].items
    return {"weight": Tensor("I8", codes.view("i1")), "scale": Tensor("F8_E8M0", scales)}, meaning


def deepseek_v4(expert_dtype):
    """The Base models have FP8 experts, and their scales in F32."""
    blocks = partial(v4_blocks, scale_dtype="F8_E8M0" if expert_dtype == "fp4" else "F32")

    def choose(layer):
        is_fp4 = expert_dtype == "fp4" and ".experts." in layer
        return re.search(V4, layer) and ("", v4_experts if is_fp4 else blocks)

    settings = {"quant_method": "fp8", "fmt": "e4m3", "scale_fmt": "ue8m0", "weight_block_size": list(BLOCK)}
    return Format(FP8, choose, settings)


def minimax_mxfp8(w):
    tensors, meaning = mx(w)
    return {"weight": tensors["weight"], "weight_scale_inv": tensors["weight_scale"]}, meaning


# The ModelSlim entries follow msModelSlim's recipes, or what vllm-ascend loads where it has none.
FORMS = {
    ("deepseek_v32", "fp8"): limited_to(DSA, block_fp8(*BLOCK)),
    ("glm_moe_dsa", "W4A8"): recipe(INT8, (SLIM_DSA, *DYNAMIC), (EXPERTS, *INT4), ("mlp", *DYNAMIC)),
    # The static steps are an eighth of a typical input, which is as coarse as FP8.
    ("glm_moe_dsa", "W8A8"): recipe(FP8, (SLIM_DSA, *STATIC), ("mlp", *DYNAMIC)),
    ("glm_moe_dsa", "MXFP4"): recipe(FP8, (EXPERTS, "W4A4_MXFP4", MXFP4), (f"mlp|{SLIM_DSA}", *MXFP8)),
    ("deepseek_v4", "fp4"): deepseek_v4("fp4"),
    ("deepseek_v4", "fp8"): deepseek_v4("fp8"),
    ("deepseek_v4", "W4A8"): recipe(INT8, (EXPERTS, *INT4), (r"ffn|wq_|attn\.wkv", *DYNAMIC)),
    ("deepseek_v4", "channels"): limited_to(V4, FP8_CHANNELS),
    ("glm5_next", "fp8"): limited_to(GLM_FLASH, block_fp8(*BLOCK)),
    ("glm5_next", "W8A8"): recipe(INT8, ("mlp", *DYNAMIC)),
    ("qwen4_exp", "fp8"): limited_to(EXPERTS, block_fp8(*BLOCK)),
    ("qwen4_moe", "W4A8_MXFP"): recipe(FP8, (EXPERTS, "W4A8_MXFP", MXFP4), (r"attn\.|\.ple\.", *MXFP8)),
    ("minimax_m3", "mxfp8"): Format(
        FP8, lambda layer: "language_model" in layer and ("", minimax_mxfp8), {"quant_method": "mxfp8"}
    ),
    ("minimax_m3", "int4"): limited_to("language_model", integers(FLOAT_INPUTS, 4, 32, packed=True)),
}


def stored(name, form, model=None):
    """Returns the checkpoint and its float reference."""
    checkpoint, reference = FORMS[name, form].quantize(model or float_model(name))
    if name == "deepseek_v4" and form.startswith("fp"):
        checkpoint.config["expert_dtype"] = form
    return checkpoint, reference


def with_quantized_table(model, form):
    """Returns the model with its n-gram table in this form, and with the float table that this means."""
    tensors, meant = dict(model.tensors), dict(model.tensors)
    shards = {name: tensor.values() for name, tensor in tensors.items() if name.startswith(TABLE)}
    scale = floats([max(np.abs(values).max() for values in shards.values()) / 440], "BF16")
    for name, values in shards.items():
        if form == "fp8":
            codes, rounded = MINIFLOATS["F8_E4M3"].round(values / scale.values())
            parts, meaning = {"weight": Tensor("F8_E4M3", codes)}, rounded * scale.values()
            tensors[f"{TABLE}.weight_scale"] = scale
        elif form == "int8":  # The tiny table's rows are too short for the published groups of 32.
            codes, scales, _, meaning = round_to_integers(values, 8, 4)
            parts = {"weight": Tensor("I8", codes), "scale": scales}
        else:
            parts, meaning = mx(values)
        tensors |= {name.removesuffix("weight") + part: tensor for part, tensor in parts.items()}
        meant[name] = floats(meaning)
    return replace(model, tensors=tensors), replace(model, tensors=meant)


def with_dspark(model):
    """Gives DeepSeek-V4 three DSpark layers, as its later releases have in place of a draft layer."""
    model, hidden = deepcopy(model), model.config["hidden_size"]
    for name, tensor in list(model.tensors.items()):
        if part := re.fullmatch(r"layers\.0\.((?!ffn\.).*)|layers\.3\.(ffn\..*)", name):
            model.tensors |= {f"mtp.{number}.{part[1] or part[2]}": tensor for number in range(3)}
    random = np.random.default_rng(0)
    model.tensors |= {
        "mtp.0.main_proj.weight": floats(random.normal(0, 0.1, (hidden, 2 * hidden)), "BF16"),
        "mtp.0.main_norm.weight": floats(np.ones(hidden), "BF16"),
        "mtp.2.markov_head.markov_w1.weight": floats(random.normal(0, 0.1, (1024, 8)), "BF16"),
    }
    model.config |= {"num_nextn_predict_layers": 1, "dspark_block_size": 5, "dspark_target_layer_ids": [2, 3]}
    return model
