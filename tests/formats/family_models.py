"""A tiny model of each newer family, and the quantized forms in which each is published."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
from latent_models import DRAFT, deepseek
from layer_writers import compressed_integers, fp8, mx, slim_integers, slim_static, slim_w4a8
from moesaic_server import CHECKPOINTS, expected
from stored_formats import UNROUNDED, Format, compressed, eight_bits, integers, mean_error
from tensor_files import Tensor, floats, tiny_model

# The random checkpoints share these prompts, on which their routers are far from ties.
PROMPTS = [prompt[:150] for prompt in expected("qwen3_next")["prompts"]]
# These bound a format's mean logprob error from its float reference, in units of the model's `bf16_noise`. A
# token's typical value has about two bits fewer in int8 than in bf16, and four fewer in FP8.
FLOAT_INPUTS, INT8, FP8 = 0.25, 4, 16
# Neither size divides the other, nor the heads and projections that are sliced out of a matrix.
BLOCK_ROWS, BLOCK_COLUMNS = 48, 40


def family(name):
    return tiny_model(CHECKPOINTS / name)


def multimodal(model, architecture, rename, tower):
    """The tower has what a text model has not: five axes, no axes, and integers."""
    model.tensors = {rename(name): tensor for name, tensor in model.tensors.items()} | {
        f"{tower}.patch_embed.proj.weight": floats(np.arange(96).reshape(2, 3, 1, 4, 4), "BF16"),
        f"{tower}.blocks.0.attn.qkv.weight": floats(np.eye(24, 8), "BF16"),
        f"{tower}.blocks.0.attn.k_bias": floats(np.ones(8)),
        f"{tower}.logit_scale": floats(2.5),
        f"{tower}.position_ids": Tensor("I64", np.arange(5)),
    }
    model.config = {
        "architectures": [architecture],
        "text_config": model.config,
        "vision_config": {"depth": 1},
    }
    return model


def qwen3_vl_moe():
    rename = partial(re.sub, r"^model\.", "model.language_model.")
    return multimodal(tiny_model(), "Qwen3VLMoeForConditionalGeneration", rename, "model.visual")


def without(model, *parts):
    model.tensors = {name: t for name, t in model.tensors.items() if not any(part in name for part in parts)}
    return model


def mixtral():
    """MiniMax-M2 has Mixtral's tensors, and a few more."""
    model = without(family("minimax_m2"), "q_norm", "k_norm", "e_score_correction_bias")
    model.config |= {"architectures": ["MixtralForCausalLM"], "scoring_func": None, "use_qk_norm": None}
    return model


def qwen2(*, moe=False):
    """Each layer's first expert becomes its dense block, or else its shared expert."""
    model, random = without(tiny_model(), "q_norm", "k_norm"), np.random.default_rng(2)
    for name, tensor in list(model.tensors.items()):
        if re.search(QKV, name):
            model.tensors[name.replace("weight", "bias")] = floats(
                random.normal(0, 0.1, len(tensor.items)), "BF16"
            )
        if ".experts.0." in name:
            model.tensors[name.replace("experts.0.", "shared_expert." if moe else "")] = tensor
        if moe and ".gate." in name:
            model.tensors[name.replace("gate", "shared_expert_gate")] = Tensor(tensor.dtype, tensor.items[:1])
    model.config |= {
        "architectures": ["Qwen2MoeForCausalLM" if moe else "Qwen2ForCausalLM"],
        "shared_expert_intermediate_size" if moe else "intermediate_size": model.config[
            "moe_intermediate_size"
        ],
    }
    return model if moe else without(model, ".experts.", ".gate.")


def kimi_k2():
    model = deepseek()
    model.tensors = {name: tensor for name, tensor in model.tensors.items() if not name.startswith(DRAFT)}
    model.config["num_nextn_predict_layers"] = 0
    return model


def kimi_k25():
    rename = partial(re.sub, "^", "language_model.")
    return multimodal(kimi_k2(), "KimiK25ForConditionalGeneration", rename, "vision_tower")


def separate_experts(model):
    """Turns Qwen3.5's stacks into a tensor for each projection of each expert."""
    tensors = {}
    for name, tensor in model.tensors.items():
        stem, _, leaf = name.rpartition(".")
        parts = {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)}.get(leaf)
        if not parts:
            tensors[name] = tensor
        for expert, matrix in enumerate(tensor.items if parts else ()):
            for part, rows in zip(parts, np.split(matrix, len(parts)), strict=True):
                tensors[f"{stem}.{expert}.{part}.weight"] = Tensor(tensor.dtype, rows)
    return replace(model, tensors=tensors)


def stacked_experts(model, *, transposed=False):
    """Stacks each expert's weights, and their scales likewise."""
    tensors = {name: tensor for name, tensor in model.tensors.items() if ".experts." not in name}
    for name in model.tensors:
        if not (found := re.fullmatch(r"(.*\.experts)\.0\.gate_proj\.weight(.*)", name)):
            continue
        stem, suffix = found.groups()
        count = sum(key.startswith(stem) and key.endswith("up_proj.weight") for key in model.tensors)
        for stack, parts in (("gate_up_proj", ("gate_proj", "up_proj")), ("down_proj", ("down_proj",))):
            rows = [
                [model.tensors[f"{stem}.{e}.{p}.weight{suffix}"].items for p in parts] for e in range(count)
            ]
            items = np.stack([np.concatenate(each) for each in rows])
            items = items.swapaxes(1, 2) if transposed else items
            tensors[f"{stem}.{stack}{suffix}"] = Tensor(model.tensors[name].dtype, items)
    return replace(model, tensors=tensors)


def gpt_oss_mxfp4():
    """Returns the checkpoint as OpenAI publishes it, and its float reference."""
    checkpoint, reference = family("gpt_oss"), family("gpt_oss")
    for name in [name for name in checkpoint.tensors if name.endswith("_proj")]:
        parts, meaning = mx(checkpoint.tensors.pop(name).values().swapaxes(1, 2), "E2M1")
        codes = parts["weight"].items
        checkpoint.tensors[f"{name}_blocks"] = Tensor("U8", codes.reshape(*codes.shape[:2], -1, 16))
        checkpoint.tensors[f"{name}_scales"] = parts["weight_scale"]
        reference.tensors[name] = floats(meaning.swapaxes(1, 2), "BF16")
    kept = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
    checkpoint.config["quantization_config"] = {"quant_method": "mxfp4", "modules_to_not_convert": kept}
    return checkpoint, reference


MODELS = {
    "qwen3_5": partial(family, "qwen3_5"),
    "qwen3_5_moe": lambda: separate_experts(family("qwen3_5_moe")),
    "qwen3_next": partial(family, "qwen3_next"),
    "qwen3_vl_moe": qwen3_vl_moe,
    "glm4_moe": partial(family, "glm4_moe"),
    "minimax_m2": partial(family, "minimax_m2"),
    "kimi_k25": kimi_k25,
}
TEXT_MODELS = {"qwen3_vl_moe": tiny_model, "kimi_k25": kimi_k2}  # the same weights, without their wrappers


def limited_to(pattern, stored, **settings):
    """Returns the format `stored`, for only the layers in whose name `pattern` occurs."""
    return replace(
        stored,
        choose=lambda layer: re.search(pattern, layer) and stored.choose(layer),
        settings=stored.settings | settings,
    )


def block_fp8(rows=BLOCK_ROWS, columns=BLOCK_COLUMNS):
    """Qwen, MiniMax and Moonshot quantize every wide projection."""
    write = partial(fp8, rows=rows, columns=columns, scale_name="weight_scale_inv")
    settings = {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "weight_block_size": [rows, columns],
        "modules_to_not_convert": ["lm_head", "model.visual.blocks.0.attn.qkv", "mtp.fc"],
    }
    return Format(FP8, lambda layer: "visual" not in layer and ("", write), settings)


def recipe(bound, *steps):
    """Each step has a pattern for layers, a type and a writer. As in msModelSlim, the first match decides."""

    def choose(layer):
        return next(((kind, write) for pattern, kind, write in steps if re.search(pattern, layer)), None)

    return Format(bound, choose, header={"version": "1.0.0", "group_size": 0})


DYNAMIC = ("W8A8_DYNAMIC", slim_integers)
STATIC = ("W8A8", slim_static)
INT4 = ("W4A8_DYNAMIC", slim_w4a8)
MXFP8 = ("W8A8_MXFP8", mx)
QKV, EXPERTS = r"self_attn\.[qkv]_proj", r"\.experts\."
LATENT = r"self_attn\.(?!kv_b_proj)"
KIMI_IGNORES = [
    "lm_head",
    "re:.*self_attn.*",
    "re:.*shared_experts.*",
    r"re:.*mlp\.(gate|up|gate_up|down)_proj.*",
]
FP8_CHANNELS = compressed(
    FP8, "float-quantized", eight_bits("float", "channel"), eight_bits("float", "token", dynamic=True), fp8
)

# The ModelSlim entries follow msModelSlim's own recipes.
PUBLISHED = {
    ("qwen3_5", "fp8"): block_fp8(),
    ("qwen3_5", "W8A8"): recipe(INT8, (r"language_model.*(self_attn|mlp)", *DYNAMIC)),
    ("qwen3_5_moe", "fp8"): block_fp8(),
    ("qwen3_5_moe", "W4A8"): recipe(INT8, (f"{QKV}|visual.blocks", *DYNAMIC), (EXPERTS, *INT4)),
    ("qwen3_5_moe", "MXFP8"): recipe(FP8, ("language_model", *MXFP8)),
    ("qwen3_5_moe", "MXFP4"): recipe(FLOAT_INPUTS, (EXPERTS, "W4A16_MXFP4", partial(mx, element="E2M1"))),
    ("qwen3_5_moe", "W4A8_MXFP"): recipe(
        FP8, (EXPERTS, "W4A8_MXFP", partial(mx, element="E2M1")), ("self_attn", *MXFP8)
    ),
    ("qwen3_5_moe", "W4A4"): recipe(FP8, (EXPERTS, "W4A4_MXFP4", partial(mx, element="E2M1"))),
    ("qwen3_next", "fp8"): block_fp8(),
    ("qwen3_next", "W8A8"): recipe(INT8, (f"{QKV}|{EXPERTS}|in_proj_qkvz", *DYNAMIC)),
    ("qwen3_vl_moe", "fp8"): block_fp8(),
    ("qwen3_vl_moe", "W8A8"): recipe(INT8, (EXPERTS, *DYNAMIC), ("self_attn|blocks", *STATIC)),
    ("glm4_moe", "fp8"): FP8_CHANNELS,
    ("glm4_moe", "W8A8"): recipe(INT8, (f"self_attn|{EXPERTS}", *DYNAMIC)),
    ("minimax_m2", "fp8"): block_fp8(),
    ("minimax_m2", "W8A8"): recipe(INT8, ("", *DYNAMIC)),
    ("minimax_m2", "MXFP8"): recipe(FP8, ("", *MXFP8)),
    ("minimax_m2", "int4 by vLLM's names"): limited_to(EXPERTS, integers(FLOAT_INPUTS, 4, 32, packed=True)),
    ("kimi_k25", "int4"): limited_to(
        EXPERTS, integers(FLOAT_INPUTS, 4, 32, packed=True), ignore=KIMI_IGNORES
    ),
    ("kimi_k25", "W4A16"): recipe(
        FLOAT_INPUTS, (EXPERTS, "W4A16", partial(compressed_integers, bits=4, group=32, packed=True))
    ),
    ("kimi_k25", "W4A8"): recipe(INT8, (LATENT, *STATIC), (EXPERTS, *INT4), ("mlp", *DYNAMIC)),
}


def check_against_its_reference(scores, case, pair, bound, ranks):
    """`pair` has a checkpoint and its float reference. With several ranks, the bits must be the same."""
    checkpoint, reference = pair
    flags = UNROUNDED if bound == FLOAT_INPUTS else ()
    served = scores(checkpoint, *flags)
    error = mean_error(served, scores(reference, *flags)) / expected(case[0])["bf16_noise"]
    print(f"{case}: {error:.2f} times the noise of bf16")
    assert error <= bound
    assert scores(checkpoint, *flags, "-tp", ranks, "--literal-ranks").tolist() == served.tolist()


def published(name, form):
    """Returns the checkpoint and its float reference."""
    checkpoint, reference = PUBLISHED[name, form].quantize(MODELS[name]())
    settings = checkpoint.config.get("quantization_config")
    if form.endswith("vLLM's names"):
        settings["config_groups"]["group_0"]["targets"] = [r"re:.*experts\.\d+\.(gate|up|down)_proj$"]
    if name == "kimi_k25" and settings:
        inner = {"quantization_config": checkpoint.config.pop("quantization_config")}
        checkpoint.config["text_config"] = checkpoint.config["text_config"] | inner
    return checkpoint, reference
