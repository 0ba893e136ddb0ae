"""Random models of the families with sparse attention, whose logprobs moesaic must match.

An indexer's near ties fall either way in bf16, which would hide a real mistake, so these run in float32. The
indexers have many heads: a few would leave scores of exactly zero, whose order transformers leaves open.
"""

import pytest
import torch
from random_models import DEEPSEEK, FUSED, YARN, Case, check_against_transformers, rope
from test_random_families import M_ROPE, NO_TOKENS, QWEN_VISION, SHARED, TP, delta_net, partial

LINEAR, INDEXED, FULL = "linear_attention", "indexed_attention", "full_attention"
CSA, HCA, SLIDING = "compressed_sparse_attention", "heavily_compressed_attention", "sliding_attention"
NO_PAD = {"pad_token_id": None}


def indexer(heads, width, top_k):
    return {"index_n_heads": heads, "index_head_dim": width, "index_topk": top_k}


def exact(model_type, settings, mistakes, **more):
    return Case(model_type, settings, mistakes, torch.float32, in_float32=True, **more)


V4 = {
    "num_hidden_layers": 4,
    "num_key_value_heads": 1,
    "head_dim": 40,
    "partial_rotary_factor": 0.25,
    "q_lora_rank": 29,
    "o_groups": 3,
    "o_lora_rank": 23,
    "sliding_window": 21,
    "layer_types": [CSA, SLIDING, HCA, CSA],
    "mlp_layer_types": ["hash_moe", "moe", "moe", "moe"],
    "n_routed_experts": 7,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 37,
    "intermediate_size": 37,
    "swiglu_limit": 1.1,
    "compress_rope_theta": 9000.0,
    "num_nextn_predict_layers": 0,
} | indexer(27, 22, 11)

FLASH = (
    {key: value for key, value in DEEPSEEK.items() if key != "first_k_dense_replace"}
    | {
        "qk_rope_head_dim": 0,
        "head_dim": 0,
        "swiglu_limit": 1.1,
        "mlp_layer_types": ["dense", "sparse", "sparse"],
    }
    | {"linear_num_heads": 6, "linear_head_dim": 20, "linear_conv_kernel_dim": 3, "linear_lower_bound": -0.7}
    | NO_PAD
)
GLM_VISION = {
    "vision_config": {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "patch_size": 2}
    | {"out_hidden_size": 72, "projection_intermediate_size": 8}
}

QWEN4 = (
    {"num_hidden_layers": 4, "layer_types": [LINEAR, INDEXED, LINEAR, INDEXED], "hc_lowrank": 11}
    | {"indexer_n_heads": 25, "indexer_kv_heads": 1, "indexer_head_dim": 26}
    | {"ngram_vocab_size_base": 90, "split_ngram_parts": 3, "eos_token_id": 7}
    | delta_net(3, 6, 20, 28, 4)
    | SHARED
    | partial(0.5, M_ROPE)
)

M3 = {
    "num_hidden_layers": 3,
    "layer_types": [INDEXED, FULL, INDEXED],
    "mlp_layer_types": ["sparse", "dense", "sparse"],
    "num_local_experts": 5,
    "num_experts_per_tok": 2,
    "dense_intermediate_size": 51,
    "shared_intermediate_size": 45,
    "swiglu_limit": 1.1,
    "rotary_dim": 12,
    "index_n_heads": 2,
    "index_head_dim": 18,
} | (NO_TOKENS | partial(0.5))
M3_VISION = {
    "vision_config": {
        "num_hidden_layers": 1,
        "hidden_size": 12,
        "intermediate_size": 8,
        "num_attention_heads": 1,
    }
    | {"patch_size": 2, "image_size": 8},
    "projector_hidden_size": 8,
}


def blocks(size, count, local):
    return {"index_block_size": size, "index_topk_blocks": count, "index_local_blocks": local}


# A key tile has 128 keys, and a KV block 16.
CASES = {
    "deepseek-v3.2-yarn": exact(
        "deepseek_v32",
        DEEPSEEK | indexer(25, 22, 150) | rope(YARN, mscale=1.0, mscale_all_dim=1.0),
        [{"index_topk": 149}, rope()],
        **TP,
    ),
    "glm-5-one-key": exact(
        "glm_moe_dsa", DEEPSEEK | indexer(30, 10, 1) | {"rms_norm_eps": 1e-6}, [{"index_topk": 2}]
    ),
    "glm-5.2-shared-indexers-fused": exact(
        "glm_moe_dsa",
        DEEPSEEK | indexer(25, 35, 37) | {"indexer_types": ["full", "full", "shared"], "rms_norm_eps": 1e-6},
        [{"indexer_types": ["full", "shared", "shared"]}],
        save_options=FUSED,
        **TP,
    ),
    "deepseek-v4-yarn": exact(
        "deepseek_v4",
        V4 | rope(YARN) | {"index_topk": 13},
        [
            {"index_topk": 12},
            {"sliding_window": 22},
            {"swiglu_limit": 10.0},
            {"hc_sinkhorn_iters": 1},
            rope(),
        ],
        **TP,
    ),
    "deepseek-v4-other-rates-three-streams": exact(
        "deepseek_v4",
        V4 | {"compress_rates": {CSA: 6, HCA: 21}, "hc_mult": 3, "sliding_window": 150, "o_groups": 1},
        [{"compress_rope_theta": 5000.0}],
        tp_sizes=(2,),
    ),
    "glm-5.3-flash": exact(
        "glm5_next",
        FLASH | indexer(25, 22, 36) | {"index_kpool": 4, "layer_types": [LINEAR, INDEXED, LINEAR]},
        [{"index_topk": 40}, {"linear_lower_bound": -5.0}, {"swiglu_limit": 10.0}],
        wrapper=GLM_VISION,
        **TP,
    ),
    "glm-5.3-flash-odd-pools-shared-fused": exact(
        "glm5_next",
        FLASH
        | indexer(25, 22, 140)
        | {"index_kpool": 7, "hc_mult": 2, "layer_types": [LINEAR, INDEXED, INDEXED]}
        | {"indexer_types": ["full", "full", "shared"]},
        [{"index_topk": 147}],
        wrapper=GLM_VISION,
        save_options=FUSED,
    ),
    "qwen3.8-flash-next": exact(
        "qwen4_exp",
        QWEN4
        | {"indexer_budget": 36, "indexer_compress_ratio": 4, "output_gate_type": "sigmoid"}
        | {"ple_layer_ids": [1, 3], "ple_embed_dim": 30, "heads_per_ngram": 3},
        [{"indexer_budget": 40}, {"output_gate_type": "silu"}],
        wrapper=QWEN_VISION,
        **TP,
    ),
    "qwen4-odd-groups-four-grams": exact(
        "qwen4_moe",
        QWEN4
        | {"indexer_budget": 135, "indexer_compress_ratio": 5, "hc_count": 3}
        | {"ple_layer_ids": [3], "ngram_size": 4, "heads_per_ngram": 2, "ple_conv_kernel_size": 3},
        [{"indexer_budget": 140}],
        wrapper=QWEN_VISION,
        save_options=FUSED,
    ),
    "minimax-m3": exact(
        "minimax_m3_vl",
        M3 | blocks(24, 5, 1),
        [blocks(24, 6, 1), blocks(24, 5, 2), {"swiglu_limit": 7.0}],
        wrapper=M3_VISION,
        **TP,
    ),
    "minimax-m3-only-local-blocks": exact(
        "minimax_m3_vl", M3 | blocks(7, 2, 2), [blocks(7, 2, 1)], wrapper=M3_VISION
    ),
    "minimax-m3-full-size-blocks-fused": exact(
        "minimax_m3_vl", M3 | blocks(128, 2, 1), [blocks(128, 3, 1)], wrapper=M3_VISION, save_options=FUSED
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_prompt_logprobs_match_transformers(case, tmp_path):
    check_against_transformers(case, tmp_path)
