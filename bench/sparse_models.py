"""Makes layers of GLM-5.2's and DeepSeek-V4-Flash's true sizes, but with fewer experts."""

from collections.abc import Iterator
from pathlib import Path

import ml_dtypes
import numpy as np

from bench import mla_model
from bench import mla_workload as m
from bench.checkpoint import EMBEDDING_DEVIATION, save_checkpoint, save_json, save_shards
from bench.qwen_model import TYPES, Config
from bench.random_weights import MX_BLOCK, W8A8, WEIGHT_DEVIATION, RandomWeights, Tensors

GLM5_CONFIG = mla_model.DEEPSEEK_CONFIG | {
    "architectures": ["GlmMoeDsaForCausalLM"],
    "model_type": "glm_moe_dsa",
    "hidden_size": 6144,
    "num_attention_heads": 64,
    "num_key_value_heads": 64,
    "q_lora_rank": 2048,
    "qk_nope_head_dim": 192,
    "v_head_dim": 256,
    "intermediate_size": 12288,
    "index_n_heads": 32,
    "index_head_dim": 128,
    "index_topk": 2048,
    "index_topk_freq": 4,
    "index_skip_topk_offset": 1,
    "rope_theta": 8e6,
}
V4_CONFIG: Config = {
    "architectures": ["DeepseekV4ForCausalLM"],
    "model_type": "deepseek_v4",
    "hidden_size": 4096,
    "num_attention_heads": 64,
    "head_dim": 512,
    "qk_rope_head_dim": 64,
    "q_lora_rank": 1024,
    "o_groups": 8,
    "o_lora_rank": 1024,
    "sliding_window": 128,
    "index_n_heads": 64,
    "index_head_dim": 128,
    "index_topk": 512,
    "hc_mult": 4,
    "n_routed_experts": m.EXPERTS,
    "num_experts_per_tok": 6,
    "moe_intermediate_size": 2048,
    "num_hash_layers": 0,
    "num_nextn_predict_layers": 0,
    "vocab_size": m.VOCABULARY,
    "max_position_embeddings": m.MAX_POSITIONS,
    "expert_dtype": "fp4",
    "quantization_config": {"quant_method": "fp8", "activation_scheme": "dynamic", "fmt": "e4m3"}
    | {"scale_fmt": "ue8m0", "weight_block_size": [128, 128]},
}
V4_RATIOS = (4, 128)  # These take turns.
FP8_BLOCK = 128


def glm5_indexer(config: Config, weights: RandomWeights, name: str) -> Tensors:
    hidden, heads, width = config["hidden_size"], config["index_n_heads"], config["index_head_dim"]
    return {
        **weights.quantized(W8A8, f"{name}.wq_b", heads * width, config["q_lora_rank"]),
        **weights.floats(f"{name}.wk", width, hidden),
        **weights.floats(f"{name}.weights_proj", heads, hidden),
        **weights.norm(f"{name}.k_norm", width),
        f"{name}.k_norm.bias": np.zeros(width, np.float32),
    }


def write_glm5(layers: int, folder: Path) -> None:
    """Writes a ModelSlim W8A8 checkpoint. As in the real model, one layer in four has an indexer."""
    config: Config = GLM5_CONFIG | {"num_hidden_layers": layers}
    weights = RandomWeights(ml_dtypes.bfloat16)

    def shards() -> Iterator[Tensors]:
        for number, tensors in enumerate(mla_model.shards(config, weights, TYPES["W8A8"])):
            if number < layers and number % config["index_topk_freq"] == 0:
                tensors.update(glm5_indexer(config, weights, f"model.layers.{number}.self_attn.indexer"))
            yield tensors

    save_checkpoint(folder, config, weights, W8A8, shards(), layers + 1)


class V4Weights(RandomWeights):
    """Lays weights out as DeepSeek publishes them: FP8 in blocks, and MXFP4 for the routed experts."""

    def __init__(self) -> None:
        super().__init__(ml_dtypes.bfloat16)
        values = self._random.standard_normal(1 << 20, dtype=np.float32) * WEIGHT_DEVIATION * 2**12
        self._fp8_codes = values.clip(-448, 448).astype(ml_dtypes.float8_e4m3fn)

    @staticmethod
    def _scales(rows: int, columns: int, exponent: int) -> np.typing.NDArray[np.generic]:
        return np.full((rows, columns), 2.0**exponent, ml_dtypes.float8_e8m0fnu)

    def fp8(self, name: str, rows: int, columns: int) -> Tensors:
        codes = np.resize(self._random.permutation(self._fp8_codes)[1:], (rows, columns))
        scales = self._scales(rows // FP8_BLOCK, columns // FP8_BLOCK, -12)
        return {f"{name}.weight": codes, f"{name}.scale": scales}

    def mxfp4(self, name: str, rows: int, columns: int) -> Tensors:
        codes = self._random.integers(-128, 128, (rows, columns // 2), np.int8)
        return {f"{name}.weight": codes, f"{name}.scale": self._scales(rows, columns // MX_BLOCK, -7)}

    def f32(self, name: str, *shape: int) -> Tensors:
        return {name: self._random.standard_normal(shape, dtype=np.float32) * WEIGHT_DEVIATION}

    def compressor(self, name: str, ratio: int, width: int) -> Tensors:
        projected = 2 * width if ratio == V4_RATIOS[0] else width
        return {
            **self.floats(f"{name}.wkv", projected, V4_CONFIG["hidden_size"]),
            **self.floats(f"{name}.wgate", projected, V4_CONFIG["hidden_size"]),
            **self.f32(f"{name}.ape", ratio, projected),
            **self.norm(f"{name}.norm", width),
        }

    def connections(self, name: str, gates: int, parts: int) -> Tensors:
        width = V4_CONFIG["hc_mult"] * V4_CONFIG["hidden_size"]
        return (
            self.f32(f"{name}_fn", gates, width)
            | self.f32(f"{name}_base", gates)
            | self.f32(f"{name}_scale", parts)
        )


def v4_attention(weights: V4Weights, name: str, ratio: int) -> Tensors:
    c = V4_CONFIG
    hidden, rank, heads, width = c["hidden_size"], c["q_lora_rank"], c["num_attention_heads"], c["head_dim"]
    outputs = c["o_groups"] * c["o_lora_rank"]
    tensors = {
        **weights.fp8(f"{name}.wq_a", rank, hidden),
        **weights.norm(f"{name}.q_norm", rank),
        **weights.fp8(f"{name}.wq_b", heads * width, rank),
        **weights.fp8(f"{name}.wkv", width, hidden),
        **weights.norm(f"{name}.kv_norm", width),
        **weights.f32(f"{name}.attn_sink", heads),
        **weights.fp8(f"{name}.wo_a", outputs, heads * width // c["o_groups"]),
        **weights.fp8(f"{name}.wo_b", hidden, outputs),
        **weights.compressor(f"{name}.compressor", ratio, width),
    }
    if ratio == V4_RATIOS[0]:
        tensors |= weights.fp8(f"{name}.indexer.wq_b", c["index_n_heads"] * c["index_head_dim"], rank)
        tensors |= weights.floats(f"{name}.indexer.weights_proj", c["index_n_heads"], hidden)
        tensors |= weights.compressor(f"{name}.indexer.compressor", ratio, c["index_head_dim"])
    return tensors


def v4_layer(weights: V4Weights, name: str, ratio: int) -> Tensors:
    c = V4_CONFIG
    hidden, width, experts, streams = (
        c["hidden_size"],
        c["moe_intermediate_size"],
        c["n_routed_experts"],
        c["hc_mult"],
    )
    tensors = v4_attention(weights, f"{name}.attn", ratio) | weights.floats(
        f"{name}.ffn.gate", experts, hidden
    )
    tensors[f"{name}.ffn.gate.bias"] = np.zeros(experts, np.float32)
    for part in ("attn", "ffn"):
        tensors |= weights.norm(f"{name}.{part}_norm", hidden)
        tensors |= weights.connections(f"{name}.hc_{part}", (2 + streams) * streams, 3)
    for projection, shape in {"w1": (width, hidden), "w3": (width, hidden), "w2": (hidden, width)}.items():
        tensors |= weights.fp8(f"{name}.ffn.shared_experts.{projection}", *shape)
        for number in range(experts):
            tensors |= weights.mxfp4(f"{name}.ffn.experts.{number}.{projection}", *shape)
    return tensors


def write_v4(layers: int, folder: Path) -> None:
    ratios = [V4_RATIOS[number % len(V4_RATIOS)] for number in range(layers)]
    weights = V4Weights()

    def shards() -> Iterator[Tensors]:
        for number, ratio in enumerate(ratios):
            yield v4_layer(weights, f"layers.{number}", ratio)
        yield {
            **weights.floats("embed", m.VOCABULARY, V4_CONFIG["hidden_size"], EMBEDDING_DEVIATION),
            **weights.connections("hc_head", V4_CONFIG["hc_mult"], 1),
            **weights.norm("norm", V4_CONFIG["hidden_size"]),
            **weights.floats("head", m.VOCABULARY, V4_CONFIG["hidden_size"]),
        }

    weight_map, _ = save_shards(folder, "model", shards(), layers + 1)
    config = V4_CONFIG | {"num_hidden_layers": layers, "compress_ratios": ratios}
    save_json(folder, {"config.json": config, "model.safetensors.index.json": {"weight_map": weight_map}})
