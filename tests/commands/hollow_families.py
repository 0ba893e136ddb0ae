"""Header-only stand-ins for the newer families, with their tensors named and stored as published."""

import json
import math
import shutil
from collections.abc import Iterator
from pathlib import Path

from hollow_checkpoint import Linear, Tensor, block_fp8, floats, latent_layer, mlp, write_shard
from moesaic_server import CHECKPOINTS

BLOCK_FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
FP8_CHANNELS = {
    "quant_method": "compressed-tensors",
    "format": "float-quantized",
    "ignore": ["lm_head", "re:.*mlp.gate$"],
    "config_groups": {
        "group_0": {
            "targets": ["Linear"],
            "weights": {"num_bits": 8, "type": "float", "strategy": "channel"},
            "input_activations": {"num_bits": 8, "type": "float", "strategy": "token", "dynamic": True},
        }
    },
}

# These configs have the published models' sizes, but are not their files.
CONFIGS = {
    "GLM-4.5": {
        "architectures": ["Glm4MoeForCausalLM"], "hidden_size": 5120, "num_hidden_layers": 92,
        "num_nextn_predict_layers": 1, "num_attention_heads": 96, "num_key_value_heads": 8, "head_dim": 128,
        "attention_bias": True, "use_qk_norm": True, "partial_rotary_factor": 0.5, "rope_theta": 1000000,
        "intermediate_size": 12288, "first_k_dense_replace": 3, "moe_intermediate_size": 1536,
        "n_routed_experts": 160, "n_shared_experts": 1, "num_experts_per_tok": 8, "n_group": 1,
        "topk_group": 1, "norm_topk_prob": True, "routed_scaling_factor": 2.5, "rms_norm_eps": 1e-5,
        "vocab_size": 151552, "max_position_embeddings": 131072,
    },
    "MiniMax-M2": {
        "architectures": ["MiniMaxM2ForCausalLM"], "hidden_size": 3072, "num_hidden_layers": 62,
        "attn_type_list": [1] * 62, "use_mtp": True, "num_mtp_modules": 3, "mtp_transformer_layers": 1,
        "num_attention_heads": 48, "num_key_value_heads": 8, "head_dim": 128, "rotary_dim": 64,
        "use_qk_norm": True, "qk_norm_type": "per_layer", "rope_theta": 5000000, "sliding_window": None,
        "intermediate_size": 1536, "shared_intermediate_size": 0, "num_local_experts": 256,
        "num_experts_per_tok": 8, "scoring_func": "sigmoid", "use_routing_bias": True, "vocab_size": 200064,
        "max_position_embeddings": 196608,
    },
    "Qwen3-Next-80B-A3B": {
        "architectures": ["Qwen3NextForCausalLM"], "hidden_size": 2048, "num_hidden_layers": 48,
        "full_attention_interval": 4, "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256,
        "partial_rotary_factor": 0.25, "rope_theta": 10000000, "use_sliding_window": False,
        "linear_conv_kernel_dim": 4, "linear_num_key_heads": 16, "linear_num_value_heads": 32,
        "linear_key_head_dim": 128, "linear_value_head_dim": 128, "intermediate_size": 5120,
        "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512, "num_experts": 512,
        "num_experts_per_tok": 10, "norm_topk_prob": True, "decoder_sparse_step": 1, "mlp_only_layers": [],
        "vocab_size": 151936, "max_position_embeddings": 262144,
    },
    "Qwen2-57B-A14B": {
        "architectures": ["Qwen2MoeForCausalLM"], "hidden_size": 3584, "num_hidden_layers": 28,
        "num_attention_heads": 28, "num_key_value_heads": 4, "rope_theta": 1000000, "sliding_window": 65536,
        "use_sliding_window": False, "max_window_layers": 28, "intermediate_size": 18944,
        "moe_intermediate_size": 2560, "shared_expert_intermediate_size": 20480, "num_experts": 64,
        "num_experts_per_tok": 8, "norm_topk_prob": False, "decoder_sparse_step": 1, "vocab_size": 151936,
        "max_position_embeddings": 32768,
    },
}  # fmt: skip

Shards = Iterator[list[Tensor]]


def bare(name: str, dtype: str, *shape: int) -> Tensor:
    return name, dtype, list(shape), ""


def bf16(name: str, rows: int, columns: int) -> Iterator[Tensor]:
    yield floats(name, rows, columns)


def fp8_channels(name: str, rows: int, columns: int) -> Iterator[Tensor]:
    yield bare(f"{name}.weight", "F8_E4M3", rows, columns)
    yield bare(f"{name}.weight_scale", "F32", rows, 1)


def int4_experts(name: str, rows: int, columns: int) -> Iterator[Tensor]:
    if ".experts." not in name:
        yield floats(name, rows, columns)
        return
    yield bare(f"{name}.weight_packed", "I32", rows, columns // 8)
    yield bare(f"{name}.weight_scale", "BF16", rows, columns // 32)
    yield bare(f"{name}.weight_shape", "I32", 2)


def norms(
    layer: str, config: dict, names: tuple[str, ...] = ("input_layernorm", "post_attention_layernorm")
) -> list[Tensor]:
    return [floats(f"{layer}.{name}", config["hidden_size"]) for name in names]


def attention(
    layer: str, config: dict, linear: Linear, *, biased: str = "", qk_norm: str = "", gated: bool = False
) -> Iterator[Tensor]:
    """`biased` has the letters of the projections with a bias, and `qk_norm` may be "head" or "layer"."""
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    head = config.get("head_dim", hidden // heads)
    keys = config["num_key_value_heads"] * head
    shapes = {"q": ((1 + gated) * heads * head, hidden), "k": (keys, hidden), "v": (keys, hidden)}
    for letter, (rows, columns) in (shapes | {"o": (hidden, heads * head)}).items():
        yield from linear(f"{layer}.self_attn.{letter}_proj", rows, columns)
        if letter in biased:
            yield bare(f"{layer}.self_attn.{letter}_proj.bias", "BF16", rows)
        if qk_norm and letter in "qk":
            yield floats(f"{layer}.self_attn.{letter}_norm", head if qk_norm == "head" else rows)


def delta_net(layer: str, config: dict, linear: Linear, *, grouped: bool) -> Iterator[Tensor]:
    name, hidden, heads = f"{layer}.linear_attn", config["hidden_size"], config["linear_num_value_heads"]
    values = heads * config["linear_value_head_dim"]
    channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + values
    for part, rows in ({"qkvz": channels + values} if grouped else {"qkv": channels, "z": values}).items():
        yield from linear(f"{name}.in_proj_{part}", rows, hidden)
    for part in ["ba"] if grouped else "ba":
        yield floats(f"{name}.in_proj_{part}", len(part) * heads, hidden)
    yield floats(f"{name}.conv1d", channels, 1, config["linear_conv_kernel_dim"])
    yield bare(f"{name}.A_log", "F32", heads)
    yield bare(f"{name}.dt_bias", "BF16", heads)
    yield bare(f"{name}.norm.weight", "F32", config["linear_value_head_dim"])
    yield from linear(f"{name}.out_proj", hidden, values)


def qwen_moe(layer: str, config: dict, linear: Linear, layout: str = "separate") -> Iterator[Tensor]:
    hidden, count, width = config["hidden_size"], config["num_experts"], config["moe_intermediate_size"]
    yield floats(f"{layer}.mlp.gate", count, hidden)
    if shared := config.get("shared_expert_intermediate_size"):
        yield floats(f"{layer}.mlp.shared_expert_gate", 1, hidden)
        yield from mlp(f"{layer}.mlp.shared_expert", shared, hidden, linear)
    if layout == "separate":
        for expert in range(count):
            yield from mlp(f"{layer}.mlp.experts.{expert}", width, hidden, linear)
        return
    for name, shape in (("gate_up_proj", (2 * width, hidden)), ("down_proj", (hidden, width))):
        stored = shape[::-1] if layout == "transposed" else shape
        for part, dtype, matrix, _ in linear(f"{layer}.mlp.experts.{name}", *stored):
            yield bare(part.replace(".weight", ""), dtype, count, *matrix)


def ends(backbone: str, config: dict, lm_head: str = "lm_head") -> list[Tensor]:
    tables = (f"{backbone}.embed_tokens", lm_head)
    return [
        *(floats(name, config["vocab_size"], config["hidden_size"]) for name in tables),
        *norms(backbone, config, ("norm",)),
    ]


def qwen_tower(vision: dict) -> list[Tensor]:
    width, patch = vision["hidden_size"], vision["patch_size"]
    tensors = [floats("model.visual.patch_embed.proj", width, 3, 2, patch, patch)]
    for block in (f"model.visual.blocks.{number}" for number in range(vision["depth"])):
        tensors += [
            floats(f"{block}.attn.qkv", 3 * width, width),
            bare(f"{block}.attn.qkv.bias", "BF16", 3 * width),
        ]
    return [*tensors, floats("model.visual.merger.linear_fc2", vision["out_hidden_size"], 4 * width)]


def qwen_hybrid(whole: dict, linear: Linear) -> Shards:
    """Qwen3.5's bf16 files stack the experts, except the draft layer's."""
    config, is_next = whole.get("text_config", whole), "text_config" not in whole
    backbone = "model" if is_next else "model.language_model"

    def block(layer: str, layout: str, *, full: bool) -> list[Tensor]:
        mixer = (
            attention(layer, config, linear, qk_norm="head", gated=True)
            if full
            else delta_net(layer, config, linear, grouped=is_next)
        )
        return [*norms(layer, config), *mixer, *qwen_moe(layer, config, linear, layout)]

    layout = "stacked" if linear is bf16 and not is_next else "separate"
    for number in range(config["num_hidden_layers"]):
        yield block(f"{backbone}.layers.{number}", layout, full=number % 4 == 3)
    yield ends(backbone, config) + ([] if is_next else qwen_tower(whole["vision_config"]))
    yield [
        floats("mtp.fc", config["hidden_size"], 2 * config["hidden_size"]),
        *norms("mtp", config, ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")),
        *block("mtp.layers.0", "separate", full=True),
    ]


def qwen3_vl_moe(whole: dict, linear: Linear) -> Shards:
    config, backbone = whole["text_config"], "model.language_model"
    for layer in (f"{backbone}.layers.{number}" for number in range(config["num_hidden_layers"])):
        experts = qwen_moe(layer, config, linear, "transposed")
        yield [*norms(layer, config), *attention(layer, config, linear, qk_norm="head"), *experts]
    yield ends(backbone, config) + qwen_tower(whole["vision_config"])


def layers(config: dict, drafts: int = 0) -> list[str]:
    return [f"model.layers.{number}" for number in range(config["num_hidden_layers"] + drafts)]


def qwen2_moe(config: dict, linear: Linear) -> Shards:
    for layer in layers(config):
        yield [
            *norms(layer, config),
            *attention(layer, config, linear, biased="qkv"),
            *qwen_moe(layer, config, linear),
        ]
    yield ends("model", config)


def mixtral(config: dict, linear: Linear) -> Shards:
    """MiniMax-M2 has the same names, and adds a routing bias and two norms."""
    hidden, count, width = config["hidden_size"], config["num_local_experts"], config["intermediate_size"]
    is_minimax = "use_routing_bias" in config
    for layer in layers(config):
        moe = f"{layer}.block_sparse_moe"
        tensors = [
            *norms(layer, config),
            *attention(layer, config, linear, qk_norm="layer" if is_minimax else ""),
        ]
        tensors.append(bare(f"{moe}.gate.weight", "F32" if is_minimax else "BF16", count, hidden))
        if is_minimax:
            tensors.append(bare(f"{moe}.e_score_correction_bias", "F32", count))
        for expert in range(count):
            for name, shape in (("w1", (width, hidden)), ("w2", (hidden, width)), ("w3", (width, hidden))):
                tensors += linear(f"{moe}.experts.{expert}.{name}", *shape)
        yield tensors
    yield ends("model", config)


def deepseek_mlp(layer: str, number: int, config: dict, linear: Linear) -> Iterator[Tensor]:
    hidden, count = config["hidden_size"], config["n_routed_experts"]
    if number < config["first_k_dense_replace"]:
        yield from mlp(f"{layer}.mlp", config["intermediate_size"], hidden, linear)
        return
    yield floats(f"{layer}.mlp.gate", count, hidden)
    yield bare(f"{layer}.mlp.gate.e_score_correction_bias", "F32", count)
    for name in ("shared_experts", *(f"experts.{expert}" for expert in range(count))):
        yield from mlp(f"{layer}.mlp.{name}", config["moe_intermediate_size"], hidden, linear)


def glm4_moe(config: dict, linear: Linear) -> Shards:
    hidden = config["hidden_size"]
    for number, layer in enumerate(layers(config, drafts=1)):
        tensors = [*norms(layer, config), *attention(layer, config, linear, biased="qkv", qk_norm="head")]
        yield [*tensors, *deepseek_mlp(layer, number, config, linear)]
    tables = (
        floats(f"{layer}.{name}", config["vocab_size"], hidden)
        for name in ("embed_tokens", "shared_head.head")
    )
    yield [
        *tables,
        floats(f"{layer}.eh_proj", hidden, 2 * hidden),
        *norms(layer, config, ("enorm", "hnorm", "shared_head.norm")),
    ]
    yield ends("model", config)


def gpt_oss(config: dict, linear: Linear) -> Shards:
    hidden, count, width = config["hidden_size"], config["num_local_experts"], config["intermediate_size"]
    for layer in layers(config):
        tensors = [
            *norms(layer, config),
            *attention(layer, config, linear, biased="qkvo"),
            bare(f"{layer}.self_attn.sinks", "BF16", config["num_attention_heads"]),
            floats(f"{layer}.mlp.router", count, hidden),
            bare(f"{layer}.mlp.router.bias", "BF16", count),
        ]
        for name, rows, columns in (("gate_up_proj", 2 * width, hidden), ("down_proj", hidden, width)):
            stack, blocks = f"{layer}.mlp.experts.{name}", math.ceil(columns / 32)
            tensors += [
                bare(f"{stack}_blocks", "U8", count, rows, blocks, 16),
                bare(f"{stack}_scales", "U8", count, rows, blocks),
                bare(f"{stack}_bias", "BF16", count, rows),
            ]
        yield tensors
    yield ends("model", config)


def kimi_k25(whole: dict, linear: Linear) -> Shards:
    config, vision = whole["text_config"], whole["vision_config"]
    for number in range(config["num_hidden_layers"]):
        yield [(f"language_model.{name}", *rest) for name, *rest in latent_layer(number, config, linear)]
    width = vision["vt_hidden_size"]
    yield [
        *ends("language_model.model", config, "language_model.lm_head"),
        *(
            floats(f"vision_tower.encoder.blocks.{n}.wqkv", 3 * width, width)
            for n in range(vision["vt_num_hidden_layers"])
        ),
        floats("mm_projector.proj.2", config["hidden_size"], 4 * width),
    ]


# Each form has its writer, and the settings that the config gains.
FORMS = {
    "bf16": (bf16, {}),
    "block fp8": (block_fp8, {"quantization_config": BLOCK_FP8}),
    "float-quantized": (fp8_channels, {"quantization_config": FP8_CHANNELS}),
    "pack-quantized": (int4_experts, {}),
    "mxfp4": (bf16, {}),
}


def write_family(folder: Path, config: dict, shards: Shards) -> None:
    weight_map = {}
    for number, tensors in enumerate(shards, start=1):
        file = f"model-{number:05}.safetensors"
        write_shard(folder / file, tensors)
        weight_map |= {name: file for name, *_ in tensors}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(CHECKPOINTS / "qwen3-moe-bf16" / name, folder / name)


def count_weights(groups: list[dict]) -> int:
    """Takes the `matrices` that `inspect` reports."""
    return sum(
        math.prod(group["shape"]) * max(1, len(group["layers"])) * max(1, len(group["experts"]))
        for group in groups
    )
