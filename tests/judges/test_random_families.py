"""Random models of the hybrid, windowed and multimodal families, whose logprobs moesaic must match.

Six query heads on two KV heads can be sharded over 2 ranks by groups, and over 3 by splitting a group.
"""

import pytest
import torch
from random_models import DEEPSEEK, FUSED, YARN, Case, check_against_transformers, rope

EXPERTS = {"num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 37}
SHARED = EXPERTS | {"shared_expert_intermediate_size": 45}
LOCAL_EXPERTS = {"num_local_experts": 5, "num_experts_per_tok": 2}
QWEN_VISION = {
    "vision_config": {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "patch_size": 2}
    | {"num_position_embeddings": 4, "out_hidden_size": 72}
}
KIMI_VISION = {
    "vision_config": {
        "num_hidden_layers": 1,
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_attention_heads": 1,
    }
    | {"patch_size": 2, "pos_emb_height": 2, "pos_emb_width": 2},
    "projection_hidden_size": 8,
}
M_ROPE = {"mrope_section": [2, 2, 2], "mrope_interleaved": True}
GLM = {key: DEEPSEEK[key] for key in ("num_hidden_layers", "n_routed_experts", "n_shared_experts")} | {
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 37,
}
NO_TOKENS = {"bos_token_id": None, "eos_token_id": None}  # The defaults lie outside the vocabulary.
SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"
TP = {"tp_sizes": (2, 3)}


def delta_net(key_heads, value_heads, key_dim, value_dim, taps):
    return {
        "linear_num_key_heads": key_heads,
        "linear_num_value_heads": value_heads,
        "linear_key_head_dim": key_dim,
        "linear_value_head_dim": value_dim,
        "linear_conv_kernel_dim": taps,
    }


def partial(fraction, settings=None, **more):
    return rope(settings, partial_rotary_factor=fraction, **more)


def window(tokens, **more):
    return {"use_sliding_window": True, "sliding_window": tokens} | more


HYBRID = {"num_hidden_layers": 3, "full_attention_interval": 2} | partial(0.5, M_ROPE)
# A key tile has 128 keys, and a KV block 16.
CASES = {
    "qwen3.5": Case(
        "qwen3_5",
        HYBRID | delta_net(3, 6, 20, 28, 4),
        [partial(1.0, M_ROPE), {"rms_norm_eps": 1e-3}],
        wrapper=QWEN_VISION,
        **TP,
    ),
    "qwen3.5-text-tied-equal-heads-two-taps": Case(
        "qwen3_5_text",
        HYBRID | delta_net(5, 5, 33, 7, 2) | {"tie_word_embeddings": True, "attention_bias": True},
        [{"attention_bias": False}],
        **TP,
    ),
    "qwen3.5-text-one-head-one-tap-fp16": Case(
        "qwen3_5_text", HYBRID | delta_net(1, 1, 16, 16, 1), [partial(1.0, M_ROPE)], torch.float16, **TP
    ),
    "qwen3.5-text-odd-query-heads": Case(
        "qwen3_5_text",
        HYBRID | delta_net(2, 6, 64, 48, 7) | {"num_attention_heads": 5, "num_key_value_heads": 1},
        [partial(0.25, M_ROPE)],
        tp_sizes=(5,),
    ),
    "qwen3.5-moe-text-only-linear-layers": Case(
        "qwen3_5_moe_text",
        delta_net(2, 2, 16, 24, 4) | SHARED | partial(0.5, M_ROPE),
        [{"num_experts_per_tok": 2}],
        tp_sizes=(2,),
    ),
    "qwen3.5-text-only-full-layers": Case(
        "qwen3_5_text", HYBRID | {"full_attention_interval": 1}, [partial(1.0, M_ROPE)]
    ),
    "qwen3.5-moe-yarn": Case(
        "qwen3_5_moe",
        HYBRID | delta_net(1, 4, 24, 40, 3) | SHARED | partial(0.5, M_ROPE | YARN),
        [partial(0.5, M_ROPE), {"num_experts_per_tok": 2}],
        wrapper=QWEN_VISION,
        **TP,
    ),
    "qwen3.5-moe-text-fused-full-size-heads": Case(
        "qwen3_5_moe_text",
        {"num_hidden_layers": 3, "layer_types": [FULL, LINEAR, LINEAR], "head_dim": 256}
        | delta_net(2, 4, 128, 128, 4)
        | SHARED
        | partial(0.25),
        [partial(0.5)],
        save_options=FUSED,
        tp_sizes=(2,),
    ),
    "qwen3-next-old-spelling-dense-layers": Case(
        "qwen3_next",
        {"num_hidden_layers": 5, "mlp_only_layers": [3], "decoder_sparse_step": 2}
        | delta_net(2, 6, 20, 12, 5)
        | SHARED
        | partial(0.25),
        [partial(0.5), {"norm_topk_prob": False}],
        old_spelling=True,
        **TP,
    ),
    "qwen3-next-equal-heads-unnormalized-fp32": Case(
        "qwen3_next",
        HYBRID | partial(0.5) | delta_net(3, 3, 9, 17, 4) | SHARED | {"norm_topk_prob": False},
        [{"norm_topk_prob": True}],
        torch.float32,
        **TP,
    ),
    "qwen3-vl-tied": Case(
        "qwen3_vl",
        rope(mrope_section=[4, 4, 4]) | {"tie_word_embeddings": True},
        [rope(mrope_section=[4, 4, 4], rope_theta=10000.0)],
        wrapper=QWEN_VISION,
    ),
    "qwen3-vl-moe": Case(
        "qwen3_vl_moe",
        EXPERTS | rope(mrope_section=[4, 4, 4]) | {"num_hidden_layers": 3, "mlp_only_layers": [1]},
        [{"num_experts_per_tok": 2}],
        wrapper=QWEN_VISION,
        **TP,
    ),
    "gpt-oss-old-spelling-short-window": Case(
        "gpt_oss",
        LOCAL_EXPERTS | rope(YARN, truncate=False) | {"sliding_window": 21, "swiglu_limit": 1.1},
        [{"sliding_window": 22}, {"swiglu_limit": 7.0}, rope(YARN), rope()],
        old_spelling=True,
        **TP,
    ),
    "gpt-oss-long-window-no-biases": Case(
        "gpt_oss",
        LOCAL_EXPERTS
        | {"num_hidden_layers": 3, "layer_types": [FULL, SLIDING, SLIDING]}
        | {"sliding_window": 200, "attention_bias": False},
        [{"sliding_window": 128}, {"layer_types": [SLIDING, FULL, SLIDING]}],
        tp_sizes=(2,),
    ),
    "glm4-moe-old-spelling": Case(
        "glm4_moe",
        GLM | partial(0.5) | {"attention_bias": True, "use_qk_norm": True, "routed_scaling_factor": 2.5},
        [{"attention_bias": False}, {"use_qk_norm": False}, partial(1.0), {"routed_scaling_factor": 1.0}],
        old_spelling=True,
        **TP,
    ),
    "glm4-moe-groups-fused": Case(
        "glm4_moe",
        GLM | partial(0.25) | {"n_group": 4, "topk_group": 2, "first_k_dense_replace": 2},
        [{"topk_group": 4}],
        save_options=FUSED,
    ),
    "glm4-moe-lite": Case(
        "glm4_moe_lite",
        DEEPSEEK | {"mlp_layer_types": ["sparse", "dense", "sparse"]},
        [{"rope_interleave": False}, {"routed_scaling_factor": 2.5}],
        **TP,
    ),
    "glm4-moe-lite-old-spelling": Case(
        "glm4_moe_lite",
        DEEPSEEK | {"n_group": 1, "topk_group": 1},
        [{"norm_topk_prob": False}],
        old_spelling=True,
    ),
    "minimax-m2-old-spelling": Case(
        "minimax_m2", LOCAL_EXPERTS | NO_TOKENS | partial(0.5), [partial(1.0)], old_spelling=True, **TP
    ),
    "minimax-m2-transformers-5-names": Case(
        "minimax_m2", LOCAL_EXPERTS | NO_TOKENS, [{"num_experts_per_tok": 3}], save_options=FUSED
    ),
    "kimi-k2.5": Case(
        "kimi_k25",
        DEEPSEEK | rope(YARN, mscale=1.0, mscale_all_dim=1.0) | {"n_group": 1, "topk_group": 1},
        [rope()],
        wrapper=KIMI_VISION,
        **TP,
    ),
    "mixtral": Case("mixtral", LOCAL_EXPERTS, [{"sliding_window": 128}], old_spelling=True, **TP),
    "mixtral-window-transformers-5-names": Case(
        "mixtral",
        LOCAL_EXPERTS | {"sliding_window": 130},
        [{"sliding_window": None}, {"sliding_window": 128}],
        save_options=FUSED,
        tp_sizes=(2,),
    ),
    "qwen2-window-off": Case(
        "qwen2", {"sliding_window": 8, "max_window_layers": 0}, [{"use_sliding_window": True}], **TP
    ),
    "qwen2-old-spelling-late-window": Case(
        "qwen2",
        window(40, max_window_layers=1),
        [{"max_window_layers": 0}, {"max_window_layers": 2}],
        old_spelling=True,
    ),
    "qwen2-moe-old-spelling-alternate-windows": Case(
        "qwen2_moe",
        SHARED | window(16, max_window_layers=3) | {"num_hidden_layers": 5, "mlp_only_layers": [1]},
        [{"max_window_layers": 5}, {"sliding_window": 17}, {"norm_topk_prob": True}, {"qkv_bias": False}],
        old_spelling=True,
        **TP,
    ),
    "qwen2-moe-no-biases": Case("qwen2_moe", SHARED | {"qkv_bias": False}, [{"norm_topk_prob": True}]),
    "qwen3-window-of-one": Case("qwen3", window(1, layer_types=[SLIDING, FULL]), [{"sliding_window": 2}]),
    "qwen3-moe-window": Case("qwen3_moe", EXPERTS | window(257), [{"use_sliding_window": False}]),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_prompt_logprobs_match_transformers(case, tmp_path):
    check_against_transformers(case, tmp_path)
