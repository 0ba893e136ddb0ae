"""Small random models, made and saved by transformers, whose float32 logprobs moesaic must match."""

import pytest
import torch
from random_models import DEEPSEEK, FUSED, YARN, Case, check_against_transformers, rope

QWEN3_MOE = {"num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 37, "norm_topk_prob": True}
GRANITE = {
    "head_dim": 12,
    "num_local_experts": 5,
    "num_experts_per_tok": 2,
    "tie_word_embeddings": True,
    "embedding_multiplier": 12.0,
    "attention_multiplier": 0.2,
    "residual_multiplier": 0.6,
    "logits_scaling": 0.8,
}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}


CASES = {
    "qwen3-moe": Case("qwen3_moe", QWEN3_MOE, [{"norm_topk_prob": False}, {"num_experts_per_tok": 2}]),
    "qwen3-moe-fused-fp16": Case("qwen3_moe", QWEN3_MOE, [{"rms_norm_eps": 1e-3}], torch.float16, FUSED),
    "qwen3-moe-sharded-old-spelling-yarn": Case(
        "qwen3_moe",
        QWEN3_MOE | rope(YARN),
        [rope(), rope(YARN, rope_theta=10000.0)],
        save_options={"max_shard_size": "100KB"},
        old_spelling=True,
    ),
    "qwen3-moe-unnormalized-fp32": Case(
        "qwen3_moe", QWEN3_MOE | {"norm_topk_prob": False}, [{"norm_topk_prob": True}], torch.float32
    ),
    "qwen3-moe-dense-layers": Case(
        "qwen3_moe",
        QWEN3_MOE | {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]},
        [{"norm_topk_prob": False}],
    ),
    "qwen3-tied-wide-heads": Case(
        "qwen3", {"tie_word_embeddings": True, "head_dim": 80}, [rope(rope_theta=10000.0)]
    ),
    "qwen3-yarn": Case(
        "qwen3", rope(YARN), [rope(), rope(YARN, attention_factor=1.0), rope(YARN, truncate=False)]
    ),
    "llama-biases": Case(
        "llama", {"attention_bias": True, "mlp_bias": True}, [{"attention_bias": False}, {"mlp_bias": False}]
    ),
    "llama-llama3-one-kv-head": Case(
        "llama",
        rope(LLAMA3) | {"num_key_value_heads": 1},
        [rope(), rope(LLAMA3, high_freq_factor=2.0)],
        old_spelling=True,
    ),
    "llama-linear-all-kv-heads-fp16": Case(
        "llama", rope(rope_type="linear", factor=2.0) | {"num_key_value_heads": 6}, [rope()], torch.float16
    ),
    "llama-yarn-settings-fp32": Case(
        "llama",
        rope(YARN, beta_fast=8.0, beta_slow=2.0, mscale=1.5, mscale_all_dim=0.5, truncate=False),
        [rope(YARN, mscale=1.5, mscale_all_dim=0.5, truncate=False)],
        torch.float32,
    ),
    "deepseek-v3-old-spelling-yarn": Case(
        "deepseek_v3",
        DEEPSEEK | rope(YARN, mscale=1.0, mscale_all_dim=1.0),
        [rope(), rope(YARN), {"topk_group": 4}, {"routed_scaling_factor": 2.0}, {"rope_interleave": False}],
        old_spelling=True,
    ),
    "deepseek-v3-fused-fp16": Case(
        "deepseek_v3", DEEPSEEK, [{"n_group": 6}, {"norm_topk_prob": False}], torch.float16, FUSED
    ),
    "deepseek-v3-direct-queries-half-split-fp32": Case(
        "deepseek_v3",
        DEEPSEEK | {"q_lora_rank": None, "rope_interleave": False, "norm_topk_prob": False},
        [{"rope_interleave": True}, {"norm_topk_prob": True}],
        torch.float32,
    ),
    "deepseek-v3-full-size-heads": Case(
        "deepseek_v3",
        DEEPSEEK
        | {"num_hidden_layers": 2, "q_lora_rank": 1536, "kv_lora_rank": 512, "v_head_dim": 128}
        | {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "head_dim": 64},
        [{"rope_interleave": False}],
    ),
    "deepseek-v3-biases-one-group-tied": Case(
        "deepseek_v3",
        DEEPSEEK | {"attention_bias": True, "n_group": 1, "topk_group": 1, "tie_word_embeddings": True},
        [{"attention_bias": False}],
    ),
    "granite-moe": Case(
        "granitemoe", GRANITE, [{key: 1.0} for key in GRANITE if type(GRANITE[key]) is float]
    ),
    "granite-moe-biases": Case("granitemoe", GRANITE | {"attention_bias": True}, [{"attention_bias": False}]),
    "granite-moe-transformers-5-names": Case(
        "granitemoe", GRANITE, [{"num_experts_per_tok": 1}], save_options=FUSED
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_prompt_logprobs_match_transformers(case, tmp_path):
    check_against_transformers(case, tmp_path)
