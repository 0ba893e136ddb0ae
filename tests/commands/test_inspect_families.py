"""`moesaic inspect` on header-only stand-ins for whole published models."""

import json
import re
import shutil

import hollow_families as hollow
import hollow_sparse_families as sparse
import pytest
from moesaic_server import ROOT, run

PUBLISHED_CONFIGS = ROOT.parent / "shared" / "data" / "configs"
MTP = ("--speculative-config", '{"method": "mtp", "num_speculative_tokens": 1}')
SMALL = (
    *("--additional-config", '{"weight_nz_mode": 0}'),
    *("--max-model-len", 1024, "--max-num-seqs", 1, "--max-num-batched-tokens", 64),
)

# A case has the billions of weights that the model's makers state, and the flags that add its draft layer.
CASES = [
    ("Qwen3.5-35B-A3B", hollow.qwen_hybrid, "bf16", 35, MTP),
    ("Qwen3.5-397B-A17B", hollow.qwen_hybrid, "block fp8", 397, MTP),
    ("Qwen3-Next-80B-A3B", hollow.qwen_hybrid, "block fp8", 80, MTP),
    ("Qwen3-VL-30B-A3B-Instruct", hollow.qwen3_vl_moe, "bf16", 30, ()),
    ("Qwen3-VL-30B-A3B-Instruct", hollow.qwen3_vl_moe, "block fp8", 30, ()),
    ("Qwen2-57B-A14B", hollow.qwen2_moe, "bf16", 57, ()),
    ("GLM-4.5", hollow.glm4_moe, "float-quantized", 355, MTP),
    ("MiniMax-M2", hollow.mixtral, "block fp8", 230, ()),
    ("Mixtral-8x7B-v0.1", hollow.mixtral, "bf16", 47, ()),
    ("Mixtral-8x22B-v0.1", hollow.mixtral, "bf16", 141, ()),
    ("gpt-oss-20b", hollow.gpt_oss, "mxfp4", 21, ()),
    ("gpt-oss-120b", hollow.gpt_oss, "mxfp4", 117, ()),
    ("Kimi-K2.5", hollow.kimi_k25, "pack-quantized", 1000, ()),
]


# These also have the values that a token takes in the cache, without a draft layer. A latent without a
# rotary key has room for one of 16 values, and a block of 16 tokens has room for at least one compressed key,
# in whole lines of 64 bytes.
SPARSE_CASES = [
    ("GLM-5.2", sparse.dsa, "block fp8", 753, MTP, 78 * 576 + 21 * 128),
    ("DeepSeek-V4-Flash", sparse.deepseek_v4, "mxfp4", 291, MTP, 21 * (528 + 128) / 4 + 20 * 544 / 16),
    ("GLM-5.3-Flash", sparse.dsa, "block fp8", 320, MTP, 11 * (528 + 128 / 4)),
    ("Qwen3.8-Flash-Next", sparse.qwen4, "block fp8", 180, MTP, 12 * (1024 + 128 / 4)),
    ("MiniMax-M3", sparse.minimax_m3, "mxfp8", 428, (), 60 * 1024 + 57 * 128),
]


def config_of(name):
    file, own = PUBLISHED_CONFIGS / f"{name}.json", hollow.CONFIGS | sparse.CONFIGS
    if name not in own and not file.exists():
        pytest.skip(f"{file} is absent")
    return own.get(name) or json.loads(file.read_bytes())


@pytest.fixture
def stand_in(tmp_path):
    def write(name, shards, form=None):
        """Without a form, `shards` writes the one that the model is published in."""
        if form:
            linear, settings = hollow.FORMS[form]
            config = config_of(name) | settings
            hollow.write_family(tmp_path, config, shards(config, linear))
        else:
            config = {"quantization_config": hollow.BLOCK_FP8} | config_of(name)
            hollow.write_family(tmp_path, config, shards(config))
        return tmp_path

    yield write
    shutil.rmtree(tmp_path)  # A tool that archives old test folders would fill in the holes.


@pytest.mark.parametrize(
    ("name", "shards", "form", "billions", "flags"), CASES, ids=[f"{case[0]} {case[2]}" for case in CASES]
)
def test_a_whole_model(stand_in, name, shards, form, billions, flags):
    folder = stand_in(name, shards, form)
    report = json.loads(run("inspect", folder, *SMALL, *flags, "--json").stdout)
    # Even in place, such a model needs gigabytes for its scales, which a small machine lacks.
    assert [fault for fault in report["faults"] if "memory" not in fault] == []
    matrices = report["matrices"]
    assert {group["stored_type"].lower() for group in matrices if ".experts." in group["name"]} == {form}
    assert hollow.count_weights(matrices) == pytest.approx(billions * 1e9, rel=0.03)
    # The table leaves out the biases of attention and of routers.
    assert report["memory"]["weight_bytes"] == pytest.approx(
        sum(group["bytes"] for group in matrices), rel=1e-4
    )
    # The config of Qwen3-Next does not announce its draft layer.
    if name == "Qwen3-Next-80B-A3B":
        flags = ("--no-speculation",)
        report = json.loads(run("inspect", folder, *SMALL, *flags, "--json").stdout)
    derived = json.loads(run("inspect", folder / "config.json", *SMALL, *flags, "--json").stdout)
    for key in ("weight_bytes", "kv_cache_bytes_per_token", "state_bytes_per_sequence"):
        assert derived["memory"][key] == pytest.approx(report["memory"][key], rel=1e-3), key


@pytest.mark.parametrize("case", SPARSE_CASES, ids=lambda case: case[0])
def test_a_whole_model_with_sparse_attention(stand_in, case):
    name, shards, form, billions, flags, cached = case
    folder = stand_in(name, shards)
    report = json.loads(run("inspect", folder, *SMALL, *flags, "--json").stdout)
    assert [fault for fault in report["faults"] if "memory" not in fault] == []
    matrices = report["matrices"]
    assert {group["stored_type"] for group in matrices if ".experts." in group["name"]} == {form}
    assert hollow.count_weights(matrices) == pytest.approx(billions * 1e9, rel=0.01)
    derived = json.loads(run("inspect", folder / "config.json", *SMALL, *flags, "--json").stdout)
    for key in ("weight_bytes", "ngram_table_bytes", "kv_cache_bytes_per_token", "state_bytes_per_sequence"):
        assert derived["memory"][key] == pytest.approx(report["memory"][key], rel=1e-3), key
    plain = json.loads(run("inspect", folder / "config.json", *SMALL, "--no-speculation", "--json").stdout)
    assert plain["memory"]["kv_cache_bytes_per_token"] == 2 * cached


def test_an_ngram_table_is_one_row_and_takes_no_memory(stand_in):
    model = stand_in("Qwen3.8-Flash-Next", sparse.qwen4)
    text = run("inspect", model, *SMALL, "--no-speculation").stdout
    row = r"^1 +ple.*shard_\{0-127\} +2500012x160 +F8_E4M3 +e4m3 +ids +on disk +47.68 GiB$"
    assert re.search(row, text, re.MULTILINE), text
    assert "and 47.68 GiB of n-gram embeddings, read from disk as needed" in text
    assert "unfinished groups of keys" in text
    assert "sliding" not in text
    report = json.loads(run("inspect", model / "config.json", *SMALL, "--no-speculation", "--json").stdout)
    loaded = sum(group["bytes"] for group in report["matrices"] if group["layout"] != "on disk")
    assert report["memory"]["weight_bytes"] == pytest.approx(loaded, rel=1e-4)
    assert report["engine"]["sliding_window"] == 0


def test_the_draft_layer_is_told_from_the_first_layer(stand_in):
    text = run("inspect", stand_in("Qwen3.5-35B-A3B", hollow.qwen_hybrid, "bf16"), *SMALL, *MTP).stdout
    assert re.search(r"^0 +mtp.self_attn.q_proj +8192x2048", text, re.MULTILINE), text
    assert re.search(r"^0-39 +mlp.experts.gate_up_proj +256x1024x2048", text, re.MULTILINE)


def test_a_hybrid_model_has_keys_and_values_in_one_layer_of_four_and_states_in_the_others(stand_in):
    model = stand_in("Qwen3.5-35B-A3B", hollow.qwen_hybrid, "bf16")
    flags = [*SMALL, "--state-cache-memory-bytes", "400M", "--no-speculation"]
    report = json.loads(run("inspect", model, *flags, "--json").stdout)
    memory = report["memory"]
    assert memory["kv_cache_bytes_per_token"] == 10 * 2 * 2 * 256 * 2
    # Beside the matrices, a slot has the convolutions' inputs and the logs.
    matrices = 30 * 32 * 128 * 128 * 4
    assert matrices < memory["state_bytes_per_sequence"] < 1.12 * matrices
    assert memory["state_cache_bytes"] == report["engine"]["state_slots"] * memory["state_bytes_per_sequence"]
    assert re.search(
        r"^Recurrent states .* when full: 5 of ", run("inspect", model, *flags).stdout, re.MULTILINE
    )


def test_half_of_the_layers_of_gpt_oss_keep_only_their_window(stand_in):
    flags = [*SMALL, "--max-model-len", 8192, "--json"]
    report = json.loads(run("inspect", stand_in("gpt-oss-20b", hollow.gpt_oss, "mxfp4"), *flags).stdout)
    memory, token_bytes = report["memory"], 12 * 2 * 8 * 64 * 2
    assert report["engine"]["sliding_window"] == 128
    assert memory["kv_cache_bytes_per_token"] == memory["window_cache_bytes_per_token"] == token_bytes
    assert 8192 + 128 + 64 < memory["kv_cache_bytes"] / token_bytes < 1.25 * 8192
