"""The draft (MTP) layers of Qwen3.5, Qwen3-Next and GLM-4 in plain PyTorch. transformers has none."""

import json
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import linear, silu


class DraftLayer:
    """The layer of the checkpoint in `folder`. It rounds its KV cache and its experts' results to `half`."""

    def __init__(self, folder: Path, half: torch.dtype = torch.float32) -> None:
        config = json.loads((folder / "config.json").read_bytes())
        self.config = config.get("text_config", config)
        self.config |= self.config.get("rope_parameters", {})
        self.half = half
        self.is_glm = config["model_type"] == "glm4_moe"
        stored = load_file(folder / "model.safetensors")
        self.tensors = {name.replace("language_model.", ""): value.float() for name, value in stored.items()}
        if self.is_glm:
            self.layer = outer = f"model.layers.{self.config['num_hidden_layers']}"
            names = ("enorm", "hnorm", "eh_proj", "shared_head.norm")
        else:
            self.layer, outer = "mtp.layers.0", "mtp"
            names = ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "fc", "norm")
        self.token_norm, self.state_norm, self.projection, self.final_norm = (f"{outer}.{n}" for n in names)

    def states(self, previous: Tensor, next_tokens: list[int]) -> Tensor:
        """Row i is at position i. It takes a state, after its final norm, and the token that follows it."""
        tokens = self.norm(self.token_norm, self.tensors["model.embed_tokens.weight"][next_tokens])
        x = self.linear(self.projection, torch.cat([tokens, self.norm(self.state_norm, previous)], -1))
        x = x + self.attention(f"{self.layer}.self_attn", self.norm(f"{self.layer}.input_layernorm", x))
        x = x + self.feed_forward(f"{self.layer}.mlp", self.norm(f"{self.layer}.post_attention_layernorm", x))
        return self.norm(self.final_norm, x)

    def logits(self, states: Tensor) -> Tensor:
        return self.linear("lm_head" if "lm_head.weight" in self.tensors else "model.embed_tokens", states)

    def linear(self, name: str, x: Tensor) -> Tensor:
        return linear(x, self.tensors[f"{name}.weight"], self.tensors.get(f"{name}.bias"))

    def norm(self, name: str, x: Tensor) -> Tensor:
        weight = self.tensors[f"{name}.weight"] + (0 if self.is_glm else 1)
        return x * (x.square().mean(-1, keepdim=True) + self.config["rms_norm_eps"]).rsqrt() * weight

    def rounded(self, x: Tensor) -> Tensor:
        return x.to(self.half).float()

    def rotate(self, x: Tensor) -> Tensor:
        pairs = int(x.shape[-1] * self.config["partial_rotary_factor"]) // 2
        frequencies = self.config["rope_theta"] ** (-torch.arange(pairs) / pairs)
        angles = torch.arange(len(x))[:, None, None] * frequencies
        a, b, rest = x[..., :pairs], x[..., pairs : 2 * pairs], x[..., 2 * pairs :]
        return torch.cat([a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos(), rest], -1)

    def attention(self, name: str, x: Tensor) -> Tensor:
        heads, width = self.config["num_attention_heads"], self.config["head_dim"]
        q = self.linear(f"{name}.q_proj", x).unflatten(1, (heads, -1))
        k, v = (self.linear(f"{name}.{part}_proj", x).unflatten(1, (-1, width)) for part in "kv")
        gate = 1 if self.is_glm else q[..., width:].sigmoid()
        q = self.rotate(self.norm(f"{name}.q_norm", q[..., :width]))
        k = self.rotate(self.norm(f"{name}.k_norm", k))
        k, v = (self.rounded(part).repeat_interleave(heads // part.shape[1], 1) for part in (k, v))
        scores = torch.einsum("thc,shc->hts", q, k) / width**0.5
        weights = (scores + torch.full(scores.shape[1:], -torch.inf).triu(1)).softmax(-1)
        return self.linear(f"{name}.o_proj", (torch.einsum("hts,shc->thc", weights, v) * gate).flatten(1))

    def mlp(self, name: str, x: Tensor) -> Tensor:
        inner = silu(self.linear(f"{name}.gate_proj", x)) * self.linear(f"{name}.up_proj", x)
        return self.linear(f"{name}.down_proj", inner)

    def expert(self, name: str, number: int, x: Tensor) -> Tensor:
        if f"{name}.gate_up_proj" not in self.tensors:
            return self.mlp(f"{name}.{number}", x)
        gate, up = linear(x, self.tensors[f"{name}.gate_up_proj"][number]).chunk(2, -1)
        return linear(silu(gate) * up, self.tensors[f"{name}.down_proj"][number])

    def feed_forward(self, name: str, x: Tensor) -> Tensor:
        if f"{name}.gate.weight" not in self.tensors:
            return self.mlp(name, x)
        logits = self.linear(f"{name}.gate", x)
        scores = logits.sigmoid() if self.is_glm else logits.softmax(-1)
        ranks = scores + self.tensors.get(f"{name}.gate.e_score_correction_bias", 0)
        chosen = ranks.topk(self.config["num_experts_per_tok"]).indices
        weights = torch.zeros_like(scores).scatter(1, chosen, scores.gather(1, chosen))
        weights *= self.config.get("routed_scaling_factor", 1) / weights.sum(-1, keepdim=True)
        routed = sum(
            weight[:, None] * self.rounded(self.expert(f"{name}.experts", number, x))
            for number, weight in enumerate(weights.T)
        )
        if self.is_glm:
            return routed + self.mlp(f"{name}.shared_experts", x)
        gate = self.linear(f"{name}.shared_expert_gate", x).sigmoid()
        return routed + gate * self.mlp(f"{name}.shared_expert", x)
