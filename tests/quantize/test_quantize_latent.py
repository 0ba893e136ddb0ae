"""Quantizing a model with latent attention and draft layers."""

import json
import shutil

import pytest
from checkpoint_files import description, quantize, read_json, read_tensors, write_file
from moesaic_server import CHECKPOINTS, Server, expected

PANGU = CHECKPOINTS / "pangu-bf16"


def floats_among_projections(folder):
    types = description(folder)
    return {name.removesuffix(".weight") for name in types if "_proj" in name and types[name] == "FLOAT"}


def logprobs(model, *flags):
    with Server(model, "--threads", 1, *flags) as server:
        reply = server.complete(
            prompt=expected(PANGU.name)["texts"][0]["ids"], max_tokens=0, echo=True, logprobs=0
        )
    return reply["choices"][0]["logprobs"]["token_logprobs"]


@pytest.mark.parametrize("scheme", ["w8a8", "w4a8", "mxfp8"])
def test_every_tensor_is_kept_and_serves_as_at_load(tmp_path, scheme):
    quantize(PANGU, tmp_path, scheme)
    assert set(read_tensors(tmp_path)) >= set(read_tensors(PANGU))
    absorbed = {f"model.layers.{layer}.self_attn.kv_b_proj" for layer in range(4)}
    assert floats_among_projections(tmp_path) == absorbed | {"model.layers.3.eh_proj"}
    assert logprobs(tmp_path) == logprobs(PANGU, "--quantization", scheme) != logprobs(PANGU)


def test_the_two_first_projections_are_skipped_together(tmp_path):
    assert "fused module" in quantize(PANGU, tmp_path, "w8a8 --skip *.1.*.q_a_proj")
    assert "model.layers.1.self_attn.kv_a_proj_with_mqa" in floats_among_projections(tmp_path)


def test_a_second_draft_layer_is_kept_and_quantized(tmp_path):
    model = shutil.copytree(PANGU, tmp_path / "model", copy_function=shutil.copyfile)
    tensors = read_tensors(PANGU)
    tensors |= {name.replace("layers.3.", "layers.4."): tensor for name, tensor in tensors.items()}
    write_file(model / "model.safetensors", tensors)
    (model / "config.json").write_text(json.dumps(read_json(PANGU / "config.json") | {"num_mtp_layers": 2}))

    quantize(model, tmp_path / "out", "w8a8")
    written = read_tensors(tmp_path / "out")
    for name in (name for name in written if "layers.3." in name):
        assert written[name.replace("layers.3.", "layers.4.")] == written[name]
    assert logprobs(tmp_path / "out") == logprobs(PANGU, "--quantization", "w8a8")
