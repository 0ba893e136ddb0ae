"""Header-only stand-ins for the families with sparse attention, named and stored as they are published."""

import math
from collections.abc import Iterator

from hollow_checkpoint import Linear, Tensor, block_fp8, floats, mlp
from hollow_families import (
    BLOCK_FP8,
    Shards,
    attention,
    bare,
    bf16,
    deepseek_mlp,
    delta_net,
    ends,
    norms,
    qwen_moe,
)

TABLE_SHARDS, TABLE_SHARD_ROWS = 128, 2_500_012

# These configs have the published models' sizes, but are not their files.
CONFIGS = {
    "GLM-5.3-Flash": {
        "architectures": ["Glm5NextForConditionalGeneration"],
        "quantization_config": BLOCK_FP8 | {"modules_to_not_convert": [
            "kv_b_proj", "indexer", *(f"model.layers.{n}.self_attn.o_proj" for n in range(45) if n % 4 != 3),
        ]},
        "text_config": {
            "hidden_size": 4096, "num_hidden_layers": 45, "num_nextn_predict_layers": 1,
            "num_attention_heads": 64, "q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 256,
            "qk_rope_head_dim": 0, "v_head_dim": 256, "index_n_heads": 32, "index_head_dim": 128,
            "index_kpool": 4, "linear_attn_config": {"num_heads": 64, "head_dim": 128},
            "intermediate_size": 12288, "first_k_dense_replace": 3, "moe_intermediate_size": 2048,
            "n_routed_experts": 288, "num_experts_per_tok": 8, "vocab_size": 154880,
            "max_position_embeddings": 1048576,
        },
    },
    "Qwen3.8-Flash-Next": {
        "architectures": ["Qwen4ExpForConditionalGeneration"],
        "quantization_config": BLOCK_FP8 | {"modules_to_not_convert": ["*_attn", "shared_expert"]},
        "text_config": {
            "hidden_size": 2560, "num_hidden_layers": 48, "mtp_num_hidden_layers": 1, "head_dim": 256,
            "num_attention_heads": 24, "num_key_value_heads": 2, "partial_rotary_factor": 0.25,
            "indexer_n_heads": 4, "indexer_head_dim": 128, "indexer_budget": 2048,
            "indexer_compress_ratio": 4,
            "linear_conv_kernel_dim": 4, "linear_num_key_heads": 16, "linear_num_value_heads": 48,
            "linear_key_head_dim": 128, "linear_value_head_dim": 128, "output_gate_type": "sigmoid",
            "num_experts": 512, "num_experts_per_tok": 10, "moe_intermediate_size": 640,
            "shared_expert_intermediate_size": 640, "hc_count": 4, "hc_lowrank": 320, "ple_layer_ids": [2],
            "ngram_vocab_size_base": 20000000, "eos_token_id": 248044, "vocab_size": 248320,
            "max_position_embeddings": 262144,
        },
    },
    "MiniMax-M3": {
        "architectures": ["MiniMaxM3SparseForConditionalGeneration"],
        "quantization_config": {"quant_method": "mxfp8", "weight_block_size": [1, 32]},
        "text_config": {
            "hidden_size": 6144, "num_hidden_layers": 60, "num_attention_heads": 64, "num_key_value_heads": 4,
            "head_dim": 128, "rotary_dim": 64, "intermediate_size": 3072, "dense_intermediate_size": 12288,
            "num_local_experts": 128, "num_experts_per_tok": 4, "moe_layer_freq": [0] * 3 + [1] * 57,
            "sparse_attention_config": {"sparse_attention_freq": [0] * 3 + [1] * 57}, "vocab_size": 200064,
            "max_position_embeddings": 1048576,
        },
    },
}  # fmt: skip


def v4_fp8(name: str, rows: int, columns: int) -> Iterator[Tensor]:
    yield bare(f"{name}.weight", "F8_E4M3", rows, columns)
    yield bare(f"{name}.scale", "F8_E8M0", math.ceil(rows / 128), math.ceil(columns / 128))


def v4_fp4(name: str, rows: int, columns: int) -> Iterator[Tensor]:
    yield bare(f"{name}.weight", "I8", rows, columns // 2)
    yield bare(f"{name}.scale", "F8_E8M0", rows, columns // 32)


def mxfp8(name: str, rows: int, columns: int) -> Iterator[Tensor]:
    yield bare(f"{name}.weight", "F8_E4M3", rows, columns)
    yield bare(f"{name}.weight_scale_inv", "U8", rows, columns // 32)


def numbered_mlp(name: str, width: int, hidden: int, linear: Linear) -> Iterator[Tensor]:
    for part, dtype, shape, kind in mlp(name, width, hidden, linear):
        yield (
            part.replace("gate_proj", "w1").replace("up_proj", "w3").replace("down_proj", "w2"),
            dtype,
            shape,
            kind,
        )


def mhc(prefix: str, config: dict, gates: int = 24, scales: int = 3) -> Iterator[Tensor]:
    yield bare(f"{prefix}_fn", "F32", gates, 4 * config["hidden_size"])
    yield bare(f"{prefix}_base", "F32", gates)
    yield bare(f"{prefix}_scale", "F32", scales)


def sparse_mla(name: str, config: dict, *, indexed: bool) -> Iterator[Tensor]:
    """GLM-5.3-Flash, which pools its index keys, keeps its indexer and `kv_b_proj` in float."""
    hidden, heads, rank = config["hidden_size"], config["num_attention_heads"], config["q_lora_rank"]
    plain, rotary, value = config["qk_nope_head_dim"], config["qk_rope_head_dim"], config["v_head_dim"]
    linear = bf16 if "index_kpool" in config else block_fp8
    yield from block_fp8(f"{name}.q_a_proj", rank, hidden)
    yield from block_fp8(f"{name}.q_b_proj", heads * (plain + rotary), rank)
    yield from block_fp8(f"{name}.kv_a_proj_with_mqa", 512 + rotary, hidden)
    yield from linear(f"{name}.kv_b_proj", heads * (plain + value), 512)
    yield from block_fp8(f"{name}.o_proj", hidden, heads * value)
    yield from (floats(f"{name}.q_a_layernorm", rank), floats(f"{name}.kv_a_layernorm", 512))
    if not indexed:
        return
    yield from linear(f"{name}.indexer.wq_b", config["index_n_heads"] * 128, rank)
    yield from linear(f"{name}.indexer.wk", 128, hidden)
    yield floats(f"{name}.indexer.weights_proj", config["index_n_heads"], hidden)
    yield from (bare(f"{name}.indexer.k_norm.{part}", "F32", 128) for part in ("weight", "bias"))
    if "index_kpool" in config:
        yield bare(f"{name}.indexer.index_kpool_compress_gate", "BF16", 128, hidden)
        yield bare(f"{name}.indexer.index_kpool_compress_ape", "BF16", config["index_kpool"], 128)


def kda(name: str, hidden: int) -> Iterator[Tensor]:
    for letter in "qkv":
        yield from (
            floats(f"{name}.{letter}_proj", 8192, hidden),
            floats(f"{name}.{letter}_conv1d", 8192, 1, 4),
        )
    for letter in "fg":
        yield from (
            floats(f"{name}.{letter}_a_proj", 128, hidden),
            floats(f"{name}.{letter}_b_proj", 8192, 128),
        )
    yield from (floats(f"{name}.b_proj", 64, hidden), floats(f"{name}.o_norm", 128))
    yield from (bare(f"{name}.A_log", "F32", 64), bare(f"{name}.dt_bias", "F32", 8192))
    yield floats(f"{name}.o_proj", hidden, 8192)


def dsa(whole: dict) -> Shards:
    """The model is DeepSeek-V3.2, GLM-5.x or GLM-5.3-Flash."""
    config, is_flash = whole.get("text_config", whole), "text_config" in whole
    backbone = "model.language_model" if is_flash else "model"
    hidden, count = config["hidden_size"], config["num_hidden_layers"]
    shared = [number for number, kind in enumerate(config.get("indexer_types", [])) if kind == "shared"]
    for number in range(count + 1):
        layer = f"{backbone}.layers.{number}"
        tensors = norms(layer, config)
        if is_flash and number < count:
            tensors += [*mhc(f"{layer}.hc_attn", config), *mhc(f"{layer}.hc_ffn", config)]
        if is_flash and number < count and number % 4 != 3:
            tensors += kda(f"{layer}.self_attn", hidden)
        else:
            tensors += sparse_mla(f"{layer}.self_attn", config, indexed=number not in shared)
        yield [*tensors, *deepseek_mlp(layer, number, config, block_fp8)]
    yield [
        *norms(layer, config, ("enorm", "hnorm", "shared_head.norm")),
        floats(f"{layer}.eh_proj", hidden, 2 * hidden),
    ]
    yield ends(backbone, config)


def compressor(name: str, ratio: int, width: int, hidden: int) -> Iterator[Tensor]:
    rows = width * (2 if ratio == 4 else 1)
    yield from (floats(f"{name}.{part}", rows, hidden) for part in ("wkv", "wgate"))
    yield from (bare(f"{name}.ape", "F32", ratio, rows), floats(f"{name}.norm", width))


def v4_layer(layer: str, ratio: int, config: dict, *, hashed: bool) -> Iterator[Tensor]:
    hidden, heads, rank = config["hidden_size"], config["num_attention_heads"], config["q_lora_rank"]
    experts, width, outputs = (
        config["n_routed_experts"],
        config["moe_intermediate_size"],
        config["o_groups"] * 1024,
    )
    yield from (*mhc(f"{layer}.hc_attn", config), *mhc(f"{layer}.hc_ffn", config))
    yield from norms(layer, config, ("attn_norm", "ffn_norm"))
    shapes = {"wq_a": (rank, hidden), "wq_b": (heads * 512, rank), "wkv": (512, hidden)}
    shapes |= {"wo_a": (outputs, heads * 512 // config["o_groups"]), "wo_b": (hidden, outputs)}
    for name, shape in shapes.items():
        yield from v4_fp8(f"{layer}.attn.{name}", *shape)
    yield from (floats(f"{layer}.attn.q_norm", rank), floats(f"{layer}.attn.kv_norm", 512))
    yield bare(f"{layer}.attn.attn_sink", "F32", heads)
    if ratio:
        yield from compressor(f"{layer}.attn.compressor", ratio, 512, hidden)
    if ratio == 4:
        yield from compressor(f"{layer}.attn.indexer.compressor", ratio, 128, hidden)
        yield from v4_fp8(f"{layer}.attn.indexer.wq_b", 64 * 128, rank)
        yield floats(f"{layer}.attn.indexer.weights_proj", 64, hidden)
    yield floats(f"{layer}.ffn.gate", experts, hidden)
    if hashed:
        yield bare(f"{layer}.ffn.gate.tid2eid", "I64", config["vocab_size"], config["num_experts_per_tok"])
    else:
        yield bare(f"{layer}.ffn.gate.bias", "F32", experts)
    yield from numbered_mlp(f"{layer}.ffn.shared_experts", width, hidden, v4_fp8)
    for expert in range(experts):
        yield from numbered_mlp(f"{layer}.ffn.experts.{expert}", width, hidden, v4_fp4)


def deepseek_v4(config: dict) -> Shards:
    hidden = config["hidden_size"]
    for number in range(config["num_hidden_layers"]):
        yield list(v4_layer(f"layers.{number}", config["compress_ratios"][number], config, hashed=number < 3))
    yield [
        *v4_layer("mtp.0", 0, config, hashed=False),
        *norms("mtp.0", config, ("enorm", "hnorm", "norm")),
        *(tensor for name in "eh" for tensor in v4_fp8(f"mtp.0.{name}_proj", hidden, hidden)),
        *mhc("mtp.0.hc_head", config, 4, 1),
    ]
    tables = (floats(name, config["vocab_size"], hidden) for name in ("embed", "head"))
    yield [*tables, floats("norm", hidden), *mhc("hc_head", config, 4, 1)]


def qwen4(whole: dict) -> Shards:
    config, backbone = whole["text_config"], "model.language_model"
    hidden, streams = config["hidden_size"], 4 * config["hidden_size"]

    def mixer(name: str) -> list[Tensor]:
        down, up = f"{name}.input_mix_weight_down", f"{name}.input_mix_weight_up"
        return [floats(f"{name}.hc_norm", streams), floats(down, 320, streams), floats(up, streams, 320)]

    def linear(name: str, rows: int, columns: int) -> Iterator[Tensor]:
        return (block_fp8 if ".experts." in name else bf16)(name, rows, columns)

    def block(layer: str, *, full: bool) -> Iterator[Tensor]:
        for name in (f"{layer}.{part}_hyper_connection" for part in ("attn", "mlp")):
            yield from (*mixer(name), floats(f"{name}.block_inject_weight", 4, streams))
        yield from qwen_moe(layer, config, linear)
        if not full:
            yield from delta_net(layer, config, linear, grouped=False)
            return
        yield from attention(layer, config, linear, qk_norm="head", gated=True)
        yield floats(f"{layer}.self_attn.indexer.index_qk_proj", 5 * 128, hidden)
        yield from (floats(f"{layer}.self_attn.indexer.{letter}_layernorm", 128) for letter in "qk")

    for number in range(config["num_hidden_layers"]):
        yield list(block(f"{backbone}.layers.{number}", full=number % 4 == 3))
    ple = f"{backbone}.layers.1.ple"
    table = f"{ple}.ple_embedding.ngram_embedding"
    yield [
        *(bare(f"{table}.shard_{n}.weight", "F8_E4M3", TABLE_SHARD_ROWS, 160) for n in range(TABLE_SHARDS)),
        bare(f"{table}.weight_scale", "BF16", 1),
        *(floats(f"{ple}.norm_{name}", streams) for name in ("key", "query", "conv")),
        floats(f"{ple}.key_proj", streams, hidden),
        floats(f"{ple}.value_proj", hidden, hidden),
        floats(f"{ple}.conv1d", streams, 1, 4),
    ]
    yield [*ends(backbone, config)[:2], *mixer(f"{backbone}.hyper_connection_mixer")]
    yield [
        *block("mtp.layers.0", full=True),
        *mixer("mtp.hyper_connection_mixer"),
        *(floats(f"mtp.fc_{name}", hidden, hidden) for name in ("embedding", "hidden")),
        floats("mtp.pre_fc_norm_embedding", hidden),
        floats("mtp.pre_fc_norm_hidden", streams),
    ]


def minimax_m3(whole: dict) -> Shards:
    config, backbone = whole["text_config"], "language_model.model"
    hidden, experts, width = config["hidden_size"], config["num_local_experts"], config["intermediate_size"]
    for number, is_sparse in enumerate(config["moe_layer_freq"]):
        layer = f"{backbone}.layers.{number}"
        tensors = [*norms(layer, config), *attention(layer, config, mxfp8, qk_norm="head")]
        if not is_sparse:
            yield [*tensors, *mlp(f"{layer}.mlp", config["dense_intermediate_size"], hidden, mxfp8)]
            continue
        for letter, heads in (("q", 4), ("k", 1)):
            tensors += mxfp8(f"{layer}.self_attn.index_{letter}_proj", heads * 128, hidden)
            tensors.append(floats(f"{layer}.self_attn.index_{letter}_norm", 128))
        moe = f"{layer}.block_sparse_moe"
        tensors += [
            floats(f"{moe}.gate", experts, hidden),
            bare(f"{moe}.e_score_correction_bias", "F32", experts),
        ]
        tensors += mlp(f"{moe}.shared_experts", width, hidden, mxfp8)
        for expert in range(experts):
            tensors += numbered_mlp(f"{moe}.experts.{expert}", width, hidden, mxfp8)
        yield tensors
    yield ends(backbone, config, "language_model.lm_head")
