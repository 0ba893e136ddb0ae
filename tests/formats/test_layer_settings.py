"""Each layer refuses, by its key, a setting that would change what it computes."""

import json

import pytest
from latent_models import deepseek
from moesaic_server import run
from tensor_files import tiny_model


@pytest.mark.parametrize(
    ("family", "edits", "key"),
    [
        (tiny_model, {"hidden_act": "gelu"}, "hidden_act"),
        (deepseek, {"hidden_act": "gelu"}, "hidden_act"),
        (tiny_model, {"architectures": ["LlamaForCausalLM"], "hidden_act": "gelu"}, "hidden_act"),
        (deepseek, {"use_sliding_window": True, "sliding_window": 64}, "use_sliding_window"),
        (tiny_model, {"num_key_value_heads": 1000}, "num_key_value_heads"),
        (deepseek, {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
    ],
)
def test_a_layer_refuses_a_setting_by_its_key(tmp_path, family, edits, key):
    model = family()
    model.config |= edits
    fault, *others = json.loads(run("inspect", model.write(tmp_path), "--json").stdout)["faults"]
    # Under another family's name, the tensors are at fault too.
    assert all("architectures" in edits and ": tensor " in other for other in others), others
    assert f"config.json: {key} is" in fault
