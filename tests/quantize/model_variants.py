"""The tiny float model, rearranged as other checkpoints store their tensors."""

import numpy as np
from checkpoint_files import FLOAT_MODEL, Tensor, read_tensors, write_model

LAYERS = [f"model.layers.{layer}" for layer in range(3)]
EXPERTS = range(16)


def without(tensors, *parts):
    return {name: tensor for name, tensor in tensors.items() if not any(part in name for part in parts)}


def stack(tensors, layer, *projections):
    def rows(expert):
        return np.concatenate(
            [tensors[f"{layer}.mlp.experts.{expert}.{p}.weight"].array for p in projections]
        )

    return Tensor("BF16", np.stack([rows(expert) for expert in EXPERTS]))


def fused_experts(folder):
    source = read_tensors(FLOAT_MODEL)
    tensors = without(source, ".experts.")
    for layer in LAYERS:
        tensors[f"{layer}.mlp.experts.gate_up_proj"] = stack(source, layer, "gate_proj", "up_proj")
        tensors[f"{layer}.mlp.experts.down_proj"] = stack(source, layer, "down_proj")
    return write_model(folder, tensors)


def granite(folder):
    source = read_tensors(FLOAT_MODEL)
    tensors = without(source, ".mlp.", "q_norm", "k_norm", "lm_head")
    for layer in LAYERS:
        moe = f"{layer}.block_sparse_moe"
        tensors[f"{moe}.input_linear.weight"] = stack(source, layer, "gate_proj", "up_proj")
        tensors[f"{moe}.output_linear.weight"] = stack(source, layer, "down_proj")
        tensors[f"{moe}.router.layer.weight"] = source[f"{layer}.mlp.gate.weight"]
    config = {
        "architectures": ["GraniteMoeForCausalLM"],
        "intermediate_size": 64,
        "tie_word_embeddings": True,
    }
    return write_model(folder, tensors, **config)


def dense(folder, width=4560):
    """A float16 Llama with biases and a fused gate_up_proj. Its MLP is wide enough to be written in
    several pieces, and does not fill its last MX block."""
    random = np.random.default_rng(1)
    tensors = {
        name: t.floats()
        for name, t in without(read_tensors(FLOAT_MODEL), ".mlp.", "q_norm", "k_norm").items()
    }
    for layer in LAYERS:
        tensors[f"{layer}.mlp.gate_up_proj.weight"] = random.normal(0, 0.05, (2 * width, 128))
        tensors[f"{layer}.mlp.down_proj.weight"] = random.normal(0, 0.05, (128, width))
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        tensors[name.replace(".weight", ".bias")] = random.normal(0, 0.1, len(tensors[name]))
    halves = {name: Tensor("F16", values.astype(np.float16)) for name, values in tensors.items()}
    config = {"intermediate_size": width, "attention_bias": True, "mlp_bias": True, "torch_dtype": "float16"}
    return write_model(folder, halves, architectures=["LlamaForCausalLM"], **config)


def tiny(_folder):
    return FLOAT_MODEL
