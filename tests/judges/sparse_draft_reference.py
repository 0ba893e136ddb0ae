"""The draft (MTP) layers of the families with sparse attention, around transformers' own decoder layers.

transformers has no draft layers. So a layer's decoder layer and its final norm are loaded as a model of one
layer, and only what vLLM puts before that layer is written out here.
"""

import json
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import linear, rms_norm

SPARSE_LAYER = {"mlp_layer_types": ["sparse"], "indexer_types": ["full"], "first_k_dense_replace": 0}


def load_model(folder: Path) -> torch.nn.Module:
    architecture = json.loads((folder / "config.json").read_bytes())["architectures"][0]
    model, report = getattr(transformers, architecture).from_pretrained(
        folder, dtype=torch.float32, experts_implementation="eager", output_loading_info=True
    )
    # A draft layer has no tensors for GLM-5.3-Flash's hyper-connections, which are replaced.
    assert all("_hc." in key for key in report["missing_keys"])
    return model.eval()


def text_model(model: torch.nn.Module) -> torch.nn.Module:
    return getattr(model.model, "language_model", model.model)


def run_to_the_last_layer(model: torch.nn.Module, tokens: list[int]) -> tuple[Tensor, Tensor]:
    """Returns what the last layer gives, with any streams side by side, and what the lm_head takes."""
    outputs = []
    with text_model(model).layers[-1].register_forward_hook(lambda _layer, _inputs, out: outputs.append(out)):
        final = model.model(input_ids=torch.tensor([tokens]), use_cache=False).last_hidden_state
    last = outputs[0][0] if isinstance(outputs[0], tuple) else outputs[0]
    return last[0].flatten(1), final[0]


class PlainResidual(torch.nn.Module):
    """This takes the place of a hyper-connection, and keeps streams that are equal so."""

    def forward(self, streams: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        count = streams.shape[2]
        return torch.ones(count), torch.eye(count), streams[:, :, 0]


class SparseDraftLayer:
    """This is DeepSeek's form of the layer. `scratch` gets the model of one layer."""

    norm_centre = 0  # is added to a norm's weights
    takes_streams = False

    def __init__(self, folder: Path, scratch: Path) -> None:
        config = json.loads((folder / "config.json").read_bytes())
        self.settings = config.get("text_config", config)
        self.hidden = self.settings["hidden_size"]
        self.tensors = {
            name: value.float() if value.is_floating_point() else value
            for name, value in load_file(folder / "model.safetensors").items()
        }
        self.backbone = next(
            name for name in self.tensors if "layers.0." in name and "mtp" not in name
        ).partition("layers.")[0]
        self.outer, layer, ends, changes = self.layout()

        tensors = {
            name: value
            for name, value in self.tensors.items()
            if not name.startswith((f"{self.backbone}layers.", self.outer))
        }
        for own, main in (ends | {layer: "layers.0."}).items():
            tensors |= {
                self.backbone + main + name.removeprefix(own): value.clone()
                for name, value in self.tensors.items()
                if name.startswith(own)
            }
        self.settings |= {"num_hidden_layers": 1} | changes
        scratch.mkdir()
        (scratch / "config.json").write_text(json.dumps(config))
        save_file(tensors, scratch / "model.safetensors")
        self.model = load_model(scratch)
        self.text = text_model(self.model)
        if hasattr(self.text.layers[0], "attn_hc") and not self.takes_streams:
            self.text.layers[0].attn_hc = self.text.layers[0].ffn_hc = PlainResidual()

    def layout(self) -> tuple[str, str, dict[str, str], dict]:
        """Returns the prefixes of the layer and its decoder layer, those that replace the backbone's last
        tensors, and the settings of the model of one layer."""
        outer = f"{self.backbone}layers.{self.settings['num_hidden_layers']}."
        return (
            outer,
            outer,
            {f"{outer}shared_head.norm.": "norm."},
            SPARSE_LAYER | {"layer_types": ["indexed_attention"]},
        )

    def norm(self, name: str, x: Tensor) -> Tensor:
        weight = self.tensors[f"{self.outer}{name}.weight"] + self.norm_centre
        return rms_norm(x, weight.shape, weight, self.settings["rms_norm_eps"])

    def linear(self, name: str, x: Tensor) -> Tensor:
        return linear(x, self.tensors[f"{self.outer}{name}.weight"])

    def join(self, embeddings: Tensor, previous: Tensor) -> Tensor:
        return self.linear(
            "eh_proj", torch.cat([self.norm("enorm", embeddings), self.norm("hnorm", previous)], -1)
        )

    def first_states(self, backbone: torch.nn.Module, text: list[int]) -> Tensor:
        return run_to_the_last_layer(backbone, text)[0 if self.takes_streams else 1]

    def run(self, previous: Tensor, next_tokens: list[int]) -> tuple[Tensor, Tensor]:
        x = self.join(self.text.embed_tokens(torch.tensor(next_tokens)), previous)

        def replace_input(_layer: torch.nn.Module, inputs: tuple) -> tuple:
            streams = inputs[0].numel() // x.numel()
            return (x.repeat(1, streams).view_as(inputs[0]), *inputs[1:])

        with self.text.layers[0].register_forward_pre_hook(replace_input):
            return run_to_the_last_layer(self.model, next_tokens)

    def states(self, previous: Tensor, next_tokens: list[int]) -> Tensor:
        """Row i is at position i. It takes a state and the token after it, and gives the next state."""
        return self.run(previous, next_tokens)[1]

    def logits(self, states: Tensor) -> Tensor:
        return self.model.lm_head(states)


class MiniMaxDraftLayer(SparseDraftLayer):
    """A second draft takes the first one's state from before its final norm."""

    norm_centre = 1

    def layout(self) -> tuple[str, str, dict[str, str], dict]:
        outer = f"{self.backbone}mtp.layers.0."
        sparse = self.settings["sparse_attention_config"] | {"sparse_attention_freq": [1]}
        changes = {"moe_layer_freq": [1], "sparse_attention_config": sparse}
        return outer, f"{outer}transformer_layer.", {f"{outer}final_layernorm.": "norm."}, changes

    def states(self, previous: Tensor, next_tokens: list[int]) -> Tensor:
        return self.run(previous, next_tokens)[0]

    def logits(self, states: Tensor) -> Tensor:
        return self.model.lm_head(self.text.norm(states))


class DeepSeekV4DraftLayer(SparseDraftLayer):
    takes_streams = True

    def layout(self) -> tuple[str, str, dict[str, str], dict]:
        ends = {"mtp.0.norm.": "norm.", "mtp.0.hc_head_": "hc_head_"}
        return "mtp.0.", "mtp.0.", ends, {"compress_ratios": [0], "num_hash_layers": 0}

    def streams(self, states: Tensor) -> Tensor:
        return states.unflatten(-1, (-1, self.hidden))

    def join(self, embeddings: Tensor, previous: Tensor) -> Tensor:
        tokens = self.linear("e_proj", self.norm("enorm", embeddings))
        return (self.linear("h_proj", self.norm("hnorm", self.streams(previous))) + tokens[:, None]).flatten(
            1
        )

    def states(self, previous: Tensor, next_tokens: list[int]) -> Tensor:
        return self.run(previous, next_tokens)[0]

    def logits(self, states: Tensor) -> Tensor:
        mixed = self.text.hc_head(self.streams(states).view(1, -1, self.settings["hc_mult"], self.hidden))
        return self.model.lm_head(self.text.norm(mixed)).view(*states.shape[:-1], -1)


class Qwen4DraftLayer(DeepSeekV4DraftLayer):
    """Its norm spans all the streams, where DeepSeek-V4's takes each by itself."""

    norm_centre = 1

    def layout(self) -> tuple[str, str, dict[str, str], dict]:
        ends = {"mtp.hyper_connection_mixer.": "hyper_connection_mixer."}
        return "mtp.", "mtp.layers.0.", ends, {"layer_types": ["full_attention"], "ple_layer_ids": []}

    def join(self, embeddings: Tensor, previous: Tensor) -> Tensor:
        tokens = self.linear("fc_embedding", self.norm("pre_fc_norm_embedding", embeddings))
        streams = self.streams(self.norm("pre_fc_norm_hidden", previous))
        return (self.linear("fc_hidden", streams) + tokens[:, None]).flatten(1)

    def logits(self, states: Tensor) -> Tensor:
        return self.model.lm_head(self.text.hyper_connection_mixer(states))


SPARSE_LAYERS = {
    **dict.fromkeys(["deepseek_v32", "glm_moe_dsa", "glm5_next"], SparseDraftLayer),
    **dict.fromkeys(["qwen4_exp", "qwen4_moe"], Qwen4DraftLayer),
    "deepseek_v4": DeepSeekV4DraftLayer,
    "minimax_m3": MiniMaxDraftLayer,
}
