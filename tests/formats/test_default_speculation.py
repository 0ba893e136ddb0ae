"""Speculation that nobody asked for gives way, and says so, where it would stop or shrink a server."""

import json
import shutil

import numpy as np
import pytest
from deployment import Deployment, head_and_headless
from latent_models import DRAFT, MTP, PANGU_PROMPTS, pangu
from moesaic_server import CHECKPOINTS, Server, run
from tensor_files import PANGU, floats, read_tensors, write_tensors

REQUEST = {"prompt": PANGU_PROMPTS[0][:12], "max_tokens": 40, "temperature": 0, "logprobs": 2}
HYBRID = CHECKPOINTS / "qwen3_5_moe"
PROJECTION = f"{DRAFT}.eh_proj.weight"


def inspect(model, *flags):
    result = run("inspect", model, "--json", *flags)
    assert result.returncode == 0, result.stdout
    return json.loads(result.stdout)


def speculation_line(server):
    (line,) = [line for line in server.log().splitlines() if "Speculation: " in line]
    return line


@pytest.fixture(scope="module")
def plain():
    with Server(PANGU, "--threads", 1, "--no-speculation") as server:
        choices = server.complete(**REQUEST)["choices"]
        assert "spec_decode" not in server.metrics_text()
    return choices


def test_the_draft_layer_is_used_unless_speculation_is_off(plain):
    with Server(PANGU, "--threads", 1) as server:
        assert server.complete(**REQUEST)["choices"] == plain
        assert server.metrics()["spec_decode_num_accepted_tokens_total"] > 0
        assert "from the draft layer and look-ups" in speculation_line(server)
    default, off = inspect(PANGU), inspect(PANGU, "--no-speculation")
    assert (default["engine"]["draft_layer"], default["engine"]["max_drafts"]) == (True, 15)
    assert (off["engine"]["draft_layer"], off["engine"]["max_drafts"]) == (False, 0)
    assert default["memory"]["weight_bytes"] > off["memory"]["weight_bytes"]


@pytest.mark.parametrize(
    "config",
    [
        {"method": "dspark", "num_speculative_tokens": 7, "enforce_eager": True},
        {"method": "dflash", "model": "no/such-model"},
        {"model": "no/such-model", "num_speculative_tokens": 3},
    ],
)
def test_a_method_that_is_not_built_gives_way_to_the_default(config):
    result = run("inspect", PANGU, "--json", "--speculative-config", json.dumps(config))
    (line,) = result.stderr.splitlines()
    assert f"there is no {config.get('method', 'draft_model')} drafter" in line
    assert json.loads(result.stdout)["engine"] == inspect(PANGU)["engine"]


def test_mtp_gives_way_to_the_default_if_the_draft_layers_are_dsparks(tmp_path):
    original = CHECKPOINTS / "deepseek_v4"
    assert "has no draft (MTP) layer" in run("inspect", original, *MTP).stdout
    shutil.copytree(original, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    layers = {f"mtp.{number}.attn_norm.weight": floats(np.ones(8), "BF16") for number in range(3)}
    write_tensors(tmp_path / "model.safetensors", read_tensors(original / "model.safetensors") | layers)
    assert inspect(tmp_path, *MTP)["engine"] == inspect(original)["engine"]

    with Server(original, "--no-speculation") as server:
        choices = server.complete(**REQUEST)["choices"]
    with Deployment(tmp_path, *MTP, nodes=head_and_headless(0, 1)) as deployment:
        assert deployment.head.complete(**REQUEST)["choices"] == choices
        assert deployment.nodes[1].log().count("DSpark") == 1
        assert "drafts a step from look-ups" in speculation_line(deployment.nodes[1])


@pytest.mark.parametrize("flags", [MTP, ["--spec-tokens", 2]])
def test_contradicting_flags_are_refused(flags):
    result = run("serve", PANGU, "--no-speculation", *flags)
    assert result.returncode != 0
    assert "--no-speculation and --speculative-config" in result.stderr


@pytest.mark.parametrize("damage", ["missing", "misshapen", "not finite"])
def test_a_damaged_draft_layer_is_left_out(tmp_path, plain, damage):
    model = pangu()
    values = model.tensors.pop(PROJECTION).values()
    if damage != "missing":
        model.tensors[PROJECTION] = floats(values[1:] if damage == "misshapen" else values * np.nan, "BF16")
    folder = model.write(tmp_path)
    with Server(folder, "--threads", 1) as server:
        assert server.complete(**REQUEST)["choices"] == plain
        assert "look-ups; no draft layer" in speculation_line(server)
        assert PROJECTION in speculation_line(server)
    assert PROJECTION in run("serve", folder, "--port", 0, *MTP).stderr


@pytest.mark.parametrize("length", [["--max-model-len", 256], []])
def test_the_draft_layer_gives_way_to_the_context(length):
    token_bytes = inspect(PANGU, "--no-speculation")["memory"]["kv_cache_bytes_per_token"]
    flags = ["--threads", 1, "--kv-cache-memory-bytes", 256 * token_bytes, *length]
    engine = inspect(PANGU, *flags)["engine"]
    assert (engine["max_model_len"], engine["draft_layer"], engine["max_drafts"]) == (256, False, 15)
    with Server(PANGU, *flags) as server:
        assert "no draft layer" in speculation_line(server)
        assert server.log().count("Using --max-model-len") == (0 if length else 1)


def test_the_draft_layer_gives_way_to_the_memory_for_requests():
    machine = inspect(PANGU)["memory"]["machine_bytes"]
    engine = inspect(PANGU, "--kv-cache-memory-bytes", int(machine * 0.92))["engine"]
    assert (engine["draft_layer"], engine["max_drafts"]) == (False, 15)


def test_larger_recurrent_states_are_no_fewer():
    flags = ["--max-model-len", 256, "--kv-cache-memory-bytes", "4M"]
    default, off = inspect(HYBRID, *flags), inspect(HYBRID, *flags, "--no-speculation")
    assert default["engine"] == off["engine"] | {"max_drafts": 4}
    assert default["memory"]["state_cache_bytes"] > off["memory"]["state_cache_bytes"]


def test_drafts_give_way_to_the_recurrent_states_of_a_given_size():
    state_bytes = inspect(HYBRID, "--no-speculation")["memory"]["state_bytes_per_sequence"]
    flags = ["--threads", 1, "--state-cache-memory-bytes", 9 * state_bytes]
    assert inspect(HYBRID, *flags) == inspect(HYBRID, *flags, "--no-speculation")
    with Server(HYBRID, *flags) as server:
        assert "Speculation: off: memory would hold" in speculation_line(server)
        assert (
            server.complete(prompt=[5] * 20, max_tokens=8, ignore_eos=True)["usage"]["completion_tokens"] == 8
        )
