"""`moesaic inspect`, and that it agrees with `moesaic serve`."""

import json
import os
import re
import resource
import shutil

import hollow_checkpoint as hollow
import pytest
from moesaic_server import CHECKPOINTS, HOST, ROOT, Server, run

FLOAT = CHECKPOINTS / "qwen3-moe-bf16"
QUANTIZED = CHECKPOINTS / "qwen3-moe-w8a8-dynamic"
MTP = ("--speculative-config", '{"method": "mtp", "num_speculative_tokens": 1}')
UNTILED = ("--additional-config", '{"weight_nz_mode": 0}')


def inspect(model, *flags):
    result = run("inspect", model, "--json", *flags)
    report = json.loads(result.stdout)
    assert result.returncode == (1 if report["faults"] else 0), result.stderr
    return report


def groups(report, name):
    return [group for group in report["matrices"] if group["name"].endswith(f"{name}.weight")]


def serve_fault(model, *flags):
    result = run("serve", model, "--host", HOST, "--port", 0, *flags)
    assert result.returncode == 1
    assert "Loaded" not in result.stderr
    return result.stderr.splitlines()[-1].partition(" error ")[2]


def assert_each_found(faults, *causes):
    assert [cause for cause in causes if not any(cause in fault for fault in faults)] == [], faults


def edit(file, **keys):
    file.write_text(json.dumps(json.loads(file.read_bytes()) | keys))


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(QUANTIZED, tmp_path / "model")


@pytest.fixture
def huge(tmp_path, request):
    folder = tmp_path / "huge"
    folder.mkdir()
    getattr(request, "param", hollow.write_qwen)(folder)
    yield folder
    shutil.rmtree(folder)  # A tool that archives old test folders would fill in the holes.


def test_a_sound_checkpoint():
    report = inspect(QUANTIZED)
    assert (report["architecture"], report["dialect"]) == ("Qwen3MoeForCausalLM", "ModelSlim")
    assert report["faults"] == []
    (up,) = groups(report, "up_proj")
    assert up["name"] == "model.layers.*.mlp.experts.*.up_proj.weight"
    assert (up["layers"], up["experts"], up["shape"]) == ([0, 1, 2], list(range(16)), [64, 128])
    assert (up["stored_type"], up["activations"]) == ("W8A8_DYNAMIC", "int8 per token")
    assert (up["layout"], up["bytes"]) == ("NZ tiles", 3 * 16 * 64 * (128 + 4))
    assert sum(group["bytes"] for group in report["matrices"]) == report["memory"]["weight_bytes"]


def test_the_sizes_are_those_that_serve_chooses():
    flags = ("--kv-cache-memory-bytes", "1M", "--max-num-seqs", 5, "--served-model-name", "tiny")
    report = inspect(QUANTIZED, *flags)
    with Server(QUANTIZED, *flags) as server:
        tokens, length = map(
            int, re.search(r"up to (\d+) tokens.*context length (\d+)", server.log()).groups()
        )
    assert report["engine"]["max_model_len"] == length < 4096
    assert report["memory"]["kv_cache_bytes"] == tokens * report["memory"]["kv_cache_bytes_per_token"]


def test_it_takes_every_flag_of_serve():
    serve, own = (set(re.findall(r"--[a-z-]+", run(name, "--help").stdout)) for name in ("serve", "inspect"))
    assert own == serve | {"--json"}


def test_flags_change_the_format_and_the_memory():
    mapped = inspect(FLOAT, *UNTILED)
    assert {group["layout"] for group in mapped["matrices"]} == {"plain rows"}
    assert mapped["memory"]["resident_weight_bytes"] == 0

    quantized = inspect(FLOAT, *UNTILED, "--quantization", "w8a8")
    (up,) = groups(quantized, "up_proj")
    assert (up["stored_type"], "int8" in up["format"]) == ("BF16", True)
    assert quantized["memory"]["resident_weight_bytes"] > up["bytes"]

    def scratch(tokens, threads):
        flags = ("--max-num-batched-tokens", tokens, "--threads", threads)
        return inspect(FLOAT, *flags)["memory"]["scratch_bytes"]

    assert scratch(16, 1) < scratch(8192, 1) / 10
    assert scratch(8192, 3) > scratch(8192, 1)


def test_every_fault_is_listed_and_serve_stops_at_one_of_them(copy):
    odd = ("model.layers.1.mlp.experts.7.up_proj.weight", "model.layers.2.self_attn.q_proj.weight")
    edit(copy / "quant_model_description.json", **dict.fromkeys(odd, "W3A3"))
    edit(copy / "generation_config.json", top_p=7)
    (copy / "tokenizer.json").unlink()
    flags = ("--isa", "mmx", "--max-model-len", "8K", "--max-num-seqs", 4000, "--chat-template", "{% if %}")

    report = inspect(copy, *flags)
    causes = (*odd, "top_p", "tokenizer.json", "mmx", "--max-model-len", "--max-num-seqs", "template")
    assert_each_found(report["faults"], *causes)
    assert serve_fault(copy, *flags) in report["faults"]
    assert "W3A3" in serve_fault(copy, *flags)

    but_seven = [expert for expert in range(16) if expert != 7]
    assert [(g["layers"], g["experts"], g["stored_type"]) for g in groups(report, "up_proj")] == [
        ([0, 2], list(range(16)), "W8A8_DYNAMIC"),
        ([1], but_seven, "W8A8_DYNAMIC"),
        ([1], [7], None),
    ]
    text = run("inspect", copy).stdout
    assert re.search(r"^1 +mlp.experts.\{0-6,8-15\}.up_proj +64x128 +W8A8_DYNAMIC", text, re.MULTILINE)
    assert re.search(r"^1 +mlp.experts.\{7\}.up_proj +64x128 +at fault$", text, re.MULTILINE)


def test_an_unknown_architecture_hides_no_other_fault(copy):
    edit(copy / "config.json", architectures=["MysteryForCausalLM"])
    (copy / "tokenizer.json").write_text("{")
    report = inspect(copy, "--isa", "mmx", "--max-num-seqs", 4000)
    assert_each_found(report["faults"], "Mystery", "tokenizer.json", "mmx", "--max-num-seqs")
    assert (report["matrices"], report["memory"]) == ([], None)


def test_a_long_list_is_cut_short_in_text_only(copy):
    edit(copy / "config.json", moe_intermediate_size=32)
    faults = inspect(copy, "--isa", "mmx")["faults"]
    assert len(faults) >= 3 * 16 * 3
    text = run("inspect", copy, "--isa", "mmx").stdout
    shown = sum(line.startswith("- ") for line in text.splitlines())
    assert shown <= 20
    assert f"and {len(faults) - shown} more" in text
    assert "mmx" in text


@pytest.mark.parametrize("file", ["tokenizer.json", "chat_template.jinja"])
def test_serve_notices_broken_text_files_before_it_loads_weights(copy, file):
    (copy / file).write_text("{% if")
    assert inspect(copy)["faults"] == [serve_fault(copy)]


def test_offline_a_hub_id_is_read_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    (fault,) = inspect("owner/tiny")["faults"]
    assert "no complete copy" in fault

    commit = "a" * 40
    shutil.copytree(FLOAT, tmp_path / "models--owner--tiny" / "snapshots" / commit)
    assert inspect("owner/tiny", "--revision", commit)["faults"] == []


@pytest.mark.parametrize("experts", [(), ("--enable-expert-parallel",)], ids=["sliced", "whole"])
def test_ranks_partition_the_weights(experts):
    whole = inspect(QUANTIZED)
    (alone,) = whole["deployment"]["ranks"]
    two = inspect(QUANTIZED, "-dp", 2, "-dpl", 1, "-tp", 4, *experts)
    assert [(rank["node"], rank["expert_bytes"]) for rank in two["deployment"]["ranks"]] == [
        (node, alone["expert_bytes"] // 2) for node in (0, 1)
    ]
    assert two["memory"]["weight_bytes"] == alone["weight_bytes"] - alone["expert_bytes"] // 2
    assert two["deployment"]["bytes_per_token_between_nodes"] > 0
    assert whole["deployment"]["bytes_per_token_between_nodes"] == 0

    literal = inspect(QUANTIZED, "-dp", 3, "-dpl", 1, "-tp", 4, "--literal-ranks", *experts)["deployment"]
    assert [rank["replica"] for rank in literal["ranks"]] == [0] * 4 + [1] * 4 + [2] * 4
    assert sum(rank["expert_bytes"] for rank in literal["ranks"]) == alone["expert_bytes"]


def test_the_full_size_qwen_on_sixteen_nodes(huge):
    flags = (*UNTILED, "--max-model-len", 1024, "--max-num-batched-tokens", 64)
    result = run("inspect", huge, *flags, "-dp", 16, "-dpl", 1, "-tp", 8, "--enable-expert-parallel")
    assert result.returncode == 0, result.stdout
    assert re.search(r"^0-15 +[\d.]+ GiB +13.2\d GiB", result.stdout, re.MULTILINE), result.stdout
    assert re.search(r"for each token.* [\d.]+ MiB between nodes", result.stdout)


def test_a_full_size_model_fits_a_screen(huge, record_testsuite_property):
    flags = (*UNTILED, "--max-model-len", 1024, "--max-num-seqs", 1)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = run("inspect", huge, *flags)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    record_testsuite_property("inspect_235b_cpu_seconds", sum(after[:2]) - sum(before[:2]))
    assert result.returncode == 0, result.stdout
    assert len(result.stdout.splitlines()) <= 24
    assert re.search(r"^0-93 +mlp.experts.\{0-127\}.down_proj +4096x1536", result.stdout, re.MULTILINE)

    report = inspect(huge, *flags)
    (down,) = groups(report, "down_proj")
    assert down["bytes"] == hollow.LAYERS * hollow.EXPERTS * hollow.HIDDEN * (hollow.EXPERT_WIDTH + 4)
    assert report["memory"]["weight_bytes"] == pytest.approx(235e9, rel=0.01)
    keys_and_values = 2 * hollow.LAYERS * hollow.KV_HEADS * hollow.HEAD_DIM
    assert report["memory"]["kv_cache_bytes"] == 1024 * keys_and_values * 2


@pytest.mark.parametrize("huge", [hollow.write_pangu], indirect=True)
def test_the_full_size_pangu_with_and_without_its_draft_layer(huge):
    flags = (*UNTILED, "--max-model-len", 1024, "--max-num-seqs", 1, "--max-num-batched-tokens", 64)
    plain = inspect(huge, *flags, "--no-speculation")
    drafting = inspect(huge, *flags, *MTP)
    # Even in place, such a model needs some gigabytes, which a small machine lacks.
    assert [fault for fault in plain["faults"] + drafting["faults"] if "memory" not in fault] == []
    assert plain["memory"]["kv_cache_bytes_per_token"] == 61 * 576 * 2
    assert drafting["memory"]["kv_cache_bytes_per_token"] == 62 * 576 * 2
    assert plain["memory"]["weight_bytes"] == pytest.approx(719.1e9, rel=0.01)
    # The draft layer has 12.4 billion weights, without its copies of the embedding and the lm_head.
    assert drafting["memory"]["weight_bytes"] - plain["memory"]["weight_bytes"] == pytest.approx(
        12.4e9, rel=0.02
    )
    assert sum(group["bytes"] for group in drafting["matrices"]) == drafting["memory"]["weight_bytes"]


@pytest.mark.parametrize("huge", [lambda _folder: None], indirect=True, ids=["empty"])
@pytest.mark.parametrize(
    ("name", "flags"), [("DeepSeek-V3", MTP), ("DeepSeek-R1", MTP), ("Kimi-K2-Instruct", ())]
)
def test_the_first_layers_of_a_published_config(huge, name, flags):
    file = ROOT.parent / "shared" / "data" / "configs" / f"{name}.json"
    if not file.exists():
        pytest.skip(f"{file} is absent")
    hollow.write_deepseek(huge, json.loads(file.read_bytes()) | {"num_hidden_layers": 4})
    report = inspect(huge, *UNTILED, "--max-model-len", 1024, "--max-num-batched-tokens", 64, *flags)
    assert report["faults"] == []
    (absorbed,) = groups(report, "kv_b_proj")
    assert (absorbed["stored_type"], absorbed["format"]) == ("block fp8", "f16")
    assert absorbed["layers"] == list(range(5 if flags else 4))


@pytest.mark.parametrize("huge", [lambda _folder: None], indirect=True, ids=["empty"])
def test_a_model_may_fill_the_memory_unless_a_ceiling_is_given(huge):
    expert_bytes = 0.91 * inspect(FLOAT)["memory"]["machine_bytes"] / hollow.EXPERTS
    width = round(expert_bytes / (3 * hollow.HIDDEN))
    hollow.write_qwen(huge, num_hidden_layers=1, vocab_size=1024, moe_intermediate_size=width)
    flags = ("--max-model-len", 16, "--max-num-batched-tokens", 1, "--threads", 1)
    assert inspect(huge, *flags)["faults"] == []
    (fault,) = inspect(huge, *flags, "--gpu-memory-utilization", 0.9)["faults"]
    assert "--gpu-memory-utilization 0.9 allows" in fault


def test_every_missing_or_truncated_shard_is_named(huge):
    shards = sorted(huge.glob("*.safetensors"))
    shards[3].unlink()
    shards[50].unlink()
    os.truncate(shards[70], shards[70].stat().st_size - 1)
    faults = inspect(huge, *UNTILED, "--max-model-len", 1024)["faults"]
    assert_each_found(faults, shards[3].name, shards[50].name, f"{shards[70].name}: the file is truncated")
