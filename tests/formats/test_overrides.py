"""--hf-overrides gives what editing config.json gives, or is refused."""

import json

import numpy as np
import pytest
from latent_models import deepseek, pangu
from moesaic_server import CHECKPOINTS, Server, run
from stored_formats import scores_of
from tensor_files import PANGU, TINY, tiny_model

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
V4 = CHECKPOINTS / "deepseek_v4"


def transformers_5():
    model = tiny_model()
    model.config["rope_parameters"] = {"rope_type": "default", "rope_theta": model.config.pop("rope_theta")}
    return model


def deepseek_with_yarn():
    model = deepseek()
    model.config["rope_scaling"] = YARN | {"mscale": 1, "mscale_all_dim": 1}
    return model


@pytest.mark.parametrize(
    ("family", "overrides", "reference", "edits"),
    [
        (tiny_model, {"rope_parameters": YARN}, tiny_model, {"rope_scaling": YARN}),
        (transformers_5, {"rope_parameters": YARN}, tiny_model, {"rope_scaling": YARN}),
        (transformers_5, {"rope_theta": 500}, tiny_model, {"rope_theta": 500}),
        (deepseek_with_yarn, {"rope_parameters": YARN}, deepseek, {"rope_scaling": YARN}),
        (deepseek_with_yarn, {"rope_scaling": None}, deepseek, {}),
        (pangu, {"num_experts_per_tok": 2, "use_cache": False}, pangu, {"num_experts_per_tok": 2}),
    ],
)
def test_an_override_acts_like_an_edit(tmp_path, family, overrides, reference, edits):
    overridden = scores_of(family(), tmp_path, "--hf-overrides", json.dumps(overrides))
    assert not np.array_equal(overridden, scores_of(family(), tmp_path))
    edited = reference()
    edited.config |= edits
    assert np.array_equal(overridden, scores_of(edited, tmp_path))


@pytest.mark.parametrize(
    ("model", "sharing"),
    [
        (CHECKPOINTS / "deepseek_v32", {"index_topk_freq": 4}),
        (CHECKPOINTS / "deepseek_v32", {"index_topk_pattern": "FS"}),
        (V4, {"index_topk_pattern": "FS"}),
    ],
    ids=["V3.2", "V3.2 with a short pattern", "V4"],
)
def test_a_shared_selection_matters_only_once_an_indexer_drops_keys(model, sharing):
    def logprobs(*flags):
        with Server(model, "--threads", 1, *flags) as server:
            reply = server.complete(prompt=list(range(5, 105)), max_tokens=1, echo=True, logprobs=0)
        return reply["choices"][0]["logprobs"]["token_logprobs"]

    own, shared = logprobs(), logprobs("--hf-overrides", json.dumps({"use_index_cache": True} | sharing))
    assert shared[:33] == own[:33]  # Both models select up to 32 tokens.
    assert shared[40:] != own[40:]


@pytest.mark.parametrize(
    ("sharing", "indexers"),
    [({}, 6), ({"index_topk_freq": 2}, 4), ({"index_topk_freq": 4}, 3), ({"index_topk_pattern": "FSS"}, 4)],
)
def test_deepseek_v4_counts_only_its_sparse_layers_for_sharing(sharing, indexers):
    layers = {"num_hidden_layers": 12, "compress_ratios": [4, 128] * 6, "use_index_cache": True}
    result = run("inspect", V4 / "config.json", "--json", "--hf-overrides", json.dumps(layers | sharing))
    matrices = json.loads(result.stdout)["matrices"]
    assert [len(group["layers"]) for group in matrices if "indexer.wq_b" in group["name"]] == [indexers]


@pytest.mark.parametrize(
    ("model", "overrides", "words"),
    [
        (PANGU, {"use_index_cache": True}, "--hf-overrides: use_index_cache is not implemented"),
        (V4, {"index_topk_freq": 4}, "--hf-overrides: index_topk_freq is not implemented"),
        (V4, {"use_index_cache": True, "index_topk_pattern": "SF"}, 'index_topk_pattern is "SF": expected'),
        (TINY, {"rope_scaling": YARN | {"attn_factor": 2}}, "rope_scaling.attn_factor is not implemented"),
        (TINY, {"rope_scaling": {"type": "longrope"}}, "--hf-overrides: rope_scaling.type is"),
        (TINY, {"architectures": ["MysteryForCausalLM"]}, "--hf-overrides: architectures is"),
        (PANGU, {"n_shared_experts": -1}, "--hf-overrides: n_shared_experts is"),
    ],
)
def test_an_override_is_refused_by_its_key(model, overrides, words):
    result = run("inspect", model, "--json", "--hf-overrides", json.dumps(overrides))
    (fault,) = json.loads(result.stdout)["faults"]
    assert words in fault
