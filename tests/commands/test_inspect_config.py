"""`moesaic inspect` on a lone config, its list of faults, and the verdict in its last line."""

import json
import re
import shutil

import pytest
from hollow_families import BLOCK_FP8, count_weights
from moesaic_server import CHECKPOINTS, ROOT, run

FLOAT = CHECKPOINTS / "qwen3-moe-bf16"
PUBLISHED = sorted((ROOT.parent / "shared" / "data" / "configs").glob("*.json"))
UNSUPPORTED = "MiMo"
# The makers state these billions of weights, without a draft layer. A Qwen's name has its own.
BILLIONS = {
    "DeepSeek-V3.2": 671,
    "DeepSeek-V4-Flash": 284,
    "DeepSeek-V4-Pro": 1600,
    "GLM-5": 744,
    "GLM-5.2": 744,
}
INT4 = {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 32}


def inspect(model, *flags):
    return json.loads(run("inspect", model, "--json", *flags).stdout)


def last_line(model, *flags):
    result = run("inspect", model, *flags)
    return result.returncode, result.stdout.splitlines()[-1]


@pytest.fixture
def config(tmp_path):
    def write(**keys):
        file = tmp_path / "config.json"
        file.write_text(json.dumps(json.loads((FLOAT / "config.json").read_bytes()) | keys))
        return file

    return write


@pytest.mark.parametrize("flags", [(), ("-q", "w4a8"), ("-dp", 3, "-dpl", 1, "-tp", 2, "--literal-ranks")])
@pytest.mark.parametrize(
    "name", ["qwen3-moe-bf16", "pangu-bf16", "glm4_moe", "gpt_oss", "minimax_m2", "qwen3_5", "qwen3_5_moe"]
)
def test_a_config_gives_the_memory_of_its_checkpoint(name, flags):
    flags = (*flags, "--no-speculation")
    whole, derived = inspect(CHECKPOINTS / name, *flags), inspect(CHECKPOINTS / name / "config.json", *flags)
    assert (derived["evidence"], derived["faults"], derived["dialect"]) == ("config", [], whole["dialect"])
    assert derived["memory"] == whole["memory"]


def test_a_folder_that_holds_only_a_config_says_what_was_assumed(config):
    folder = config().parent
    (folder / ".DS_Store").touch()
    result = run("inspect", folder)
    assert result.returncode == 0
    assert "Assumed: the weights are float" in result.stdout
    assert re.search(r"^Not checked: the weight files, .*tokenizer", result.stdout, re.MULTILINE)
    assert result.stdout.splitlines()[-1].startswith("Going by its config, it will open, and it will fit in")

    shutil.copy(FLOAT / "tokenizer.json", folder)
    (fault,) = inspect(folder)["faults"]
    assert "no weights here" in fault


@pytest.mark.parametrize("name", ["C.JSON", "config", "config.json.txt"])
def test_a_config_may_have_any_name(config, name):
    file = config()
    assert inspect(shutil.copy(file, file.with_name(name))) == inspect(file)


def test_a_config_may_come_through_a_pipe(config):
    def piped(text):
        return json.loads(run("inspect", "/dev/stdin", "--json", "-tp", 2, stdin=text).stdout)

    assert piped(" " * 200_000 + config().read_text()) == inspect(config(), "-tp", 2)
    (fault,) = piped(config(hidden_act="gelu").read_text())["faults"]
    assert fault.startswith("/dev/stdin: hidden_act")


def test_weights_and_endless_input_are_not_taken_for_a_config(tmp_path):
    blob = shutil.copy(FLOAT / "model.safetensors", tmp_path / "0123abcd")
    with (tmp_path / "pytorch_model.bin").open("wb") as sparse:
        sparse.truncate(1 << 30)
    for model in (blob, sparse.name, "/dev/zero"):
        (fault,) = inspect(model)["faults"]
        assert fault.endswith("give the checkpoint's folder")


@pytest.mark.parametrize(
    "name", ["model.safetensors", "quant_model_description.json", "hf_quant_config.json"]
)
def test_a_config_among_its_checkpoints_files_points_to_the_folder(config, name):
    file = config()
    assert inspect(file)["checkpoint_folder"] is None
    (file.parent / name).touch()
    assert inspect(file)["checkpoint_folder"] == str(file.parent)
    assert run("inspect", file).stdout.splitlines()[-2].endswith(f"inspect the folder: {file.parent}")


def test_every_fault_of_the_servers_flags_is_listed():
    flags = ("--reasoning-parser", "guess", "--enable-auto-tool-choice", "--ssl-certfile", "/no/such/file")
    reasoning, choice, certificate = inspect(FLOAT, *flags)["faults"]
    assert reasoning.startswith("--reasoning-parser")
    assert choice.startswith("--enable-auto-tool-choice")
    assert "/no/such/file" in certificate


def test_a_tokenizer_that_is_named_is_checked(config):
    assert not any("tokenizer" in part for part in inspect(config(), "--tokenizer", FLOAT)["unchecked"])
    (fault,) = inspect(config(), "--tokenizer", CHECKPOINTS)["faults"]
    assert "tokenizer" in fault


def test_ascend_is_sized_as_w8a8():
    whole = inspect(CHECKPOINTS / "qwen3-moe-w8a8-dynamic")
    derived = inspect(CHECKPOINTS / "qwen3-moe-w8a8-dynamic" / "config.json", "-q", "ascend")
    assert derived["memory"]["weight_bytes"] == whole["memory"]["weight_bytes"]
    assert "those of w8a8" in derived["assumptions"][0]


@pytest.mark.parametrize(
    ("settings", "form"),
    [
        ({"quant_method": "fp8", "modules_to_not_convert": ["self_attn", "mlp.gate"]}, "e4m3 per channel"),
        (
            {"quant_method": "fp8", "activation_scheme": "static", "ignored_layers": ["*.self_attn"]},
            "e4m3 per channel",
        ),
        (
            {"quant_method": "modelopt", "quant_algo": "MXFP8", "ignore": ["model.language_model.*attn*"]},
            "e4m3 in MX blocks of 32",
        ),
        (
            {
                "quant_method": "compressed-tensors",
                "format": "pack-quantized",
                "ignore": ["re:.*self_attn"],
                "config_groups": {"0": {"targets": ["Linear"], "weights": INT4 | {"actorder": "group"}}},
            },
            "int4 in groups of 32",
        ),
    ],
)
def test_the_layers_that_a_quantizer_left_out_are_float(config, settings, form):
    report = inspect(config(quantization_config=settings))
    assert report["faults"] == []
    assert {(".experts." in group["name"], group["format"]) for group in report["matrices"]} == {
        (True, form),
        (False, "bf16"),
    }


@pytest.mark.skipif(not PUBLISHED, reason="../shared/data/configs is absent")
@pytest.mark.parametrize("file", PUBLISHED, ids=[file.stem for file in PUBLISHED])
def test_a_published_config(file):
    report = inspect(file, "--no-speculation")
    assert report["opens"] != file.stem.startswith(UNSUPPORTED), report["faults"]
    if not report["opens"]:
        assert "this architecture is not supported" in report["faults"][0]
    elif stated := re.search(r"^Qwen.*?-([\d.]+)B", file.stem):
        assert count_weights(report["matrices"]) == pytest.approx(float(stated[1]) * 1e9, rel=0.03)
    elif file.stem in BILLIONS:
        assert count_weights(report["matrices"]) == pytest.approx(BILLIONS[file.stem] * 1e9, rel=0.02)


@pytest.mark.parametrize("name", ["glm_moe_dsa", "deepseek_v4", "glm5_next", "qwen4_moe", "minimax_m3"])
def test_a_sparse_models_config_gives_the_matrices_and_caches_of_its_checkpoint(name):
    whole, derived = (inspect(CHECKPOINTS / name / file, "-q", "w4a8") for file in ("", "config.json"))
    assert derived["faults"] == []
    # Only the files tell that hyper-connections are in F32, and how an n-gram table is padded.
    assert count_weights(derived["matrices"]) == pytest.approx(count_weights(whole["matrices"]), rel=1e-3)
    for key in whole["memory"].keys() - {
        "weight_bytes",
        "resident_weight_bytes",
        "ngram_table_bytes",
        "needed_bytes",
        "scratch_bytes",
    }:
        assert derived["memory"][key] == whole["memory"][key], key


@pytest.mark.parametrize(("dtype", "form"), [("fp4", "mxfp4"), ("fp8", "block fp8")])
@pytest.mark.parametrize("dspark", [0, 5])
def test_deepseek_v4s_config_tells_its_experts_and_whether_it_has_a_draft_layer(
    tmp_path, dtype, form, dspark
):
    settings = json.loads((CHECKPOINTS / "deepseek_v4" / "config.json").read_bytes()) | {
        "quantization_config": BLOCK_FP8,
        "expert_dtype": dtype,
        "num_nextn_predict_layers": 1,
        "dspark_block_size": dspark,
    }
    (tmp_path / "config.json").write_text(json.dumps(settings))
    report = inspect(tmp_path, "--speculative-config", '{"method": "mtp", "num_speculative_tokens": 1}')
    assert (report["faults"], report["engine"]["draft_layer"]) == ([], not dspark)
    assert {group["stored_type"] for group in report["matrices"] if ".experts." in group["name"]} == {form}


@pytest.mark.parametrize("alone", [True, False], ids=["config", "checkpoint"])
def test_settings_quantization_and_flags_are_all_listed(config, alone):
    file = config(
        hidden_act="gelu",
        attention_chunk_size=64,
        rope_scaling={"type": "longrope"},
        quantization_config={"quant_method": "gptq"},
    )
    if not alone:
        for name in ("model.safetensors", "tokenizer.json"):
            shutil.copy(FLOAT / name, file.parent)
    flags = ("--max-modle-len", 5, "--dtype", "int8", "-q", "w9a9", "--max-num-seqs", 4000)
    parsers = ("--reasoning-parser", "guess", "--tool-call-parser", "guess")
    result = run("inspect", file.parent, "--json", *flags, *parsers)
    causes = ["hidden_act", "attention_chunk_size", "longrope", "GPTQ", "--max-modle-len", "--dtype", "w9a9"]
    causes += ["--max-num-seqs 4000", "--reasoning-parser", "--tool-call-parser"]
    faults = json.loads(result.stdout)["faults"]
    assert [sum(cause in fault for fault in faults) for cause in causes] == [1] * len(faults), faults
    assert result.returncode == 2


def test_an_unknown_architecture_does_not_hide_its_quantization(config):
    report = inspect(
        config(architectures=["MysteryForCausalLM"], quantization_config={"quant_method": "awq"})
    )
    architecture, method = report["faults"]
    assert ("Mystery" in architecture, "AWQ" in method, report["fits"]) == (True, True, None)


def test_the_last_line_answers_both_questions(config):
    def says(status, pattern, *arguments):
        code, line = last_line(*arguments)
        assert (code, bool(re.fullmatch(pattern, line))) == (status, True), line

    fits = r"fit in this machine's [\d.]+ .iB, with a context of 4096 tokens\."
    says(0, f"It will open, and it will {fits}", FLOAT)
    says(1, f"It will not open: 1 fault would stop start-up. It would {fits}", FLOAT, "--isa", "mmx")
    says(2, f"It will not open: 1 fault would stop start-up. It would {fits}", FLOAT, "--sede", 1)
    says(
        0,
        r"It will open, and it will fit .* of weights left in their files\.",
        FLOAT,
        "--additional-config.weight_nz_mode",
        0,
    )
    small = ("--kv-cache-memory-bytes", "1M", "--max-model-len", 4096)
    says(1, r"It will open, but it will not fit in .* with these flags\.", FLOAT, *small)
    huge = config(hidden_size=1 << 17, moe_intermediate_size=1 << 19)
    says(1, r".* it will open, but it will not fit in .*: the weights alone take .*", huge)
    says(1, r"It will not open: 1 fault .* Whether it would fit is not known\.", FLOAT / "model.safetensors")
    says(1, r"The model could not be checked, .*", "/no/such/folder")
