"""Verification hides a misread draft layer, so these tests look at its acceptance rate."""

from dataclasses import replace

import numpy as np
import pytest
from latent_models import DRAFT, MTP, PANGU_PROMPTS, pangu
from moesaic_server import expected
from stored_formats import FORMATS, serve
from tensor_files import PANGU, floats

AGREEMENT = expected(PANGU.name)["draft_agreement"]


def acceptance(checkpoint, folder, *flags):
    with serve(checkpoint.write(folder), *MTP, *flags) as server:
        prompts = [prompt[:12] for prompt in PANGU_PROMPTS]
        server.complete(prompt=prompts, max_tokens=64, temperature=0, ignore_eos=True)
        metrics = server.metrics()
    return metrics["spec_decode_num_accepted_tokens_total"] / metrics["spec_decode_num_draft_tokens_total"]


def with_copies(model):
    for copy, main in (("embed_tokens", "model.embed_tokens"), ("shared_head.head", "lm_head")):
        model.tensors[f"{DRAFT}.{copy}.weight"] = model.tensors[f"{main}.weight"]
    return model


def negate(model, *names):
    for name in names:
        model.tensors[f"{DRAFT}.{name}.weight"] = floats(
            -model.tensors[f"{DRAFT}.{name}.weight"].values(), "BF16"
        )
    return model


def only_where(name, wanted):
    stored = FORMATS[name]
    return replace(stored, choose=lambda layer: stored.choose(layer) if wanted(layer) else None)


@pytest.mark.parametrize(
    "stored",
    [
        only_where("W8A8_DYNAMIC", lambda layer: DRAFT not in layer),
        only_where("W8A8_DYNAMIC", lambda layer: DRAFT in layer),
        only_where("W8A8_DYNAMIC", lambda layer: "layers.2." not in layer),
        only_where("fp8 block", lambda layer: "eh_proj" not in layer),
        only_where("int8", lambda layer: "eh_proj" not in layer),
    ],
    ids=["float draft", "float body", "one float layer", "fp8 block", "compressed-tensors"],
)
def test_the_draft_layer_has_its_own_format(tmp_path, stored):
    assert acceptance(stored.quantize(pangu())[0], tmp_path) > AGREEMENT - 0.15


def test_quantizing_at_load(tmp_path):
    assert acceptance(pangu(), tmp_path, "--quantization", "w8a8") > AGREEMENT - 0.15


@pytest.mark.parametrize(
    ("table", "norm"), [("embed_tokens", "enorm"), ("shared_head.head", "shared_head.norm")]
)
def test_a_copy_that_differs_is_used_and_a_missing_one_is_not_missed(tmp_path, table, norm):
    wanted = acceptance(pangu(), tmp_path)
    model = negate(with_copies(pangu()), table, norm)
    assert acceptance(model, tmp_path) == wanted
    del model.tensors[f"{DRAFT}.{table}.weight"]
    assert acceptance(model, tmp_path) < wanted / 2
    assert acceptance(negate(model, norm), tmp_path) == wanted


def test_states_are_rotated_if_the_description_says_so(tmp_path):
    model = only_where("W8A8_DYNAMIC", lambda layer: "eh_proj" not in layer).quantize(pangu())[0]
    wanted = acceptance(model, tmp_path)
    order = np.random.default_rng(0).permutation(128)
    hnorm, eh_proj = (f"{DRAFT}.{name}.weight" for name in ("hnorm", "eh_proj"))
    model.tensors["rot.weight"] = floats(np.eye(128)[order])
    model.tensors[hnorm] = floats(model.tensors[hnorm].values()[order])
    model.tensors[eh_proj] = floats(model.tensors[eh_proj].values()[:, [*range(128), *(128 + order)]])
    assert acceptance(model, tmp_path) < wanted - 0.1
    model.description["is_rot_used"] = True
    assert acceptance(model, tmp_path) == pytest.approx(wanted, abs=0.02)
