"""GGUF, AWQ and GPTQ are named wherever they are met, with what to do instead."""

import json
import shutil

import hollow_checkpoint as hollow
import pytest
from moesaic_server import CHECKPOINTS, HOST, run

FLOAT = CHECKPOINTS / "qwen3-moe-bf16"
ADVICE = "is not supported; serve the model's original safetensors with --quantization w4a8"


def assert_named(name, *arguments):
    served = run("serve", *arguments, "--host", HOST, "--port", 0)
    assert served.returncode != 0
    assert f"{name} {ADVICE}" in served.stderr.splitlines()[-1]
    report = json.loads(run("inspect", *arguments, "--json").stdout)
    (fault,) = report["faults"]
    assert (f"{name} {ADVICE}" in fault, report["opens"]) == (True, False)


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(FLOAT, tmp_path / "model", copy_function=shutil.copyfile)


@pytest.mark.parametrize("model", ["tiny-Q4_K_M.gguf", "sha256-0123", ".", ".:Q4_K_M"])
def test_gguf_on_the_disk(tmp_path, model):
    for name in ("tiny-Q4_K_M.gguf", "sha256-0123"):
        (tmp_path / name).write_bytes(b"GGUF\3\0\0\0")
    shutil.copy(FLOAT / "config.json", tmp_path)
    assert_named("GGUF", f"{tmp_path}/{model}")


@pytest.mark.parametrize("model", ["owner/tiny-GGUF:Q4_K_M", "owner/tiny/tiny-Q8_0.gguf", "tiny.gguf"])
def test_gguf_in_vllms_spellings(model):
    assert_named("GGUF", model)


def test_a_gguf_file_beside_safetensors_is_no_fault(copy):
    (copy / "tiny.gguf").write_bytes(b"GGUF")
    assert run("inspect", copy).returncode == 0


@pytest.mark.parametrize(
    ("flags", "name"),
    [("-q awq_marlin", "AWQ"), ("-q gptq", "GPTQ"), ("-q gguf", "GGUF"), ("--load-format gguf", "GGUF")],
)
def test_in_a_flag(flags, name):
    assert_named(name, FLOAT, *flags.split())


@pytest.mark.parametrize(("method", "name"), [("awq", "AWQ"), ("GPTQ", "GPTQ"), (None, "AWQ or GPTQ")])
def test_in_a_checkpoint(copy, method, name):
    hollow.write_shard(
        copy / "model.safetensors", [("model.layers.0.self_attn.q_proj.qweight", "I32", [128, 16], "")]
    )
    if method:
        config = json.loads((copy / "config.json").read_bytes())
        (copy / "config.json").write_text(
            json.dumps(config | {"quantization_config": {"quant_method": method}})
        )
    assert_named(name, copy)


def test_another_file_is_told_from_a_folder():
    assert "is a file; give the checkpoint's folder" in run("inspect", FLOAT / "model.safetensors").stdout
    assert "is a file; give the checkpoint's folder" in run("chat", FLOAT / "config.json").stderr
