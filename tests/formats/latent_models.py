"""The tiny Pangu model, and the same weights as a DeepSeek-V3."""

import numpy as np
from moesaic_server import expected
from tensor_files import PANGU, floats, tiny_model

PANGU_PROMPTS = [text["ids"] for text in expected(PANGU.name)["texts"][:3]]
DRAFT = "model.layers.3"
MTP = ("--speculative-config", '{"method": "mtp", "num_speculative_tokens": 1}')
GROUPS = {"n_group": 4, "topk_group": 2}
DEEPSEEK_SPELLING = {
    "attention_q_lora_dim": "q_lora_rank",
    "attention_kv_lora_dim": "kv_lora_rank",
    "attention_qk_dim": "qk_nope_head_dim",
    "attention_qk_rope_dim": "qk_rope_head_dim",
    "attention_v_dim": "v_head_dim",
    "num_dense_layers": "first_k_dense_replace",
    "num_routed_experts": "n_routed_experts",
    "num_shared_experts": "n_shared_experts",
    "num_mtp_layers": "num_nextn_predict_layers",
}


def pangu():
    return tiny_model(PANGU)


def respelled(model):
    model.config = {DEEPSEEK_SPELLING.get(key, key): value for key, value in model.config.items()}
    return model


def without_sandwich(model):
    for layer in (f"model.layers.{number}" for number in range(4)):
        del model.tensors[f"{layer}.post_mlp_layernorm.weight"]
        before_mlp = model.tensors.pop(f"{layer}.pre_mlp_layernorm.weight")
        model.tensors[f"{layer}.post_attention_layernorm.weight"] = before_mlp
    del model.config["sandwich_norm"]
    return model


def with_routing_bias(model, place):
    random = np.random.default_rng(0)
    for layer in range(1, 4):
        model.tensors[f"model.layers.{layer}.{place}.e_score_correction_bias"] = floats(
            random.normal(0, 0.1, 32)
        )
    return model


def pangu_routed_like_deepseek():
    model = with_routing_bias(pangu(), "mlp")
    model.config |= {"router_enable_expert_bias": True} | GROUPS
    return model


def deepseek():
    model = with_routing_bias(without_sandwich(respelled(pangu())), "mlp.gate")
    model.config |= {"architectures": ["DeepseekV3ForCausalLM"], "model_type": "deepseek_v3"} | GROUPS
    return model
