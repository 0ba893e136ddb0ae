"""However a tool lays out the same weights, in files or in its config, they open and give the same bits."""

import codecs
import json
from functools import cache

import numpy as np
import pytest
from latent_models import DRAFT, MTP, pangu
from moesaic_server import run
from stored_formats import FORMATS, PROMPTS, integers, quantized, scores_of
from tensor_files import Tensor, floats, tiny_model, write_tensors

HUB_INDEX = "model.safetensors.index.json"
SLIM_INDEX = "quant_model_weights.safetensors.index.json"
NORM = "model.layers.1.input_layernorm.weight"


def scored(checkpoint, folder):
    return scores_of(checkpoint, folder, prompts=PROMPTS[:1]).tolist()


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """Returns the scores of a format in its usual layout."""
    return cache(
        lambda name: scored(
            tiny_model() if name == "float" else quantized(name), tmp_path_factory.mktemp("plain")
        )
    )


def faults_of(folder, *flags):
    return json.loads(run("inspect", folder, "--json", *flags).stdout)["faults"]


def write_index(path, files):
    path.write_text(json.dumps({"weight_map": {name: file for file in files for name in files[file]}}))


def take_out(checkpoint, prefix):
    return {
        name: checkpoint.tensors.pop(name) for name in list(checkpoint.tensors) if name.startswith(prefix)
    }


def zeroed(tensors):
    return {name: Tensor(tensor.dtype, tensor.items * 0) for name, tensor in tensors.items()}


@pytest.mark.parametrize("index", [None, HUB_INDEX, SLIM_INDEX, "a stale one"])
def test_a_draft_layer_in_a_file_of_its_own(tmp_path, index):
    checkpoint = FORMATS["W8A8_DYNAMIC"].quantize(pangu())[0]
    checkpoint.side_files = {"mtp.safetensors": take_out(checkpoint, DRAFT)}
    files = {"quant_model_weights.safetensors": checkpoint.tensors}
    if index == "a stale one":
        write_index(tmp_path / HUB_INDEX, {"model-00001-of-00001.safetensors": checkpoint.tensors})
    elif index:  # ModelSlim's own index is from before the file was added
        write_index(tmp_path / index, files | (checkpoint.side_files if index == HUB_INDEX else {}))
    assert faults_of(checkpoint.write(tmp_path), *MTP) == []


@pytest.mark.parametrize("name", ["float", "W8A8_DYNAMIC"])
def test_files_of_any_name_add_to_the_model(plain, tmp_path, name):
    checkpoint = tiny_model() if name == "float" else quantized(name)
    embedding = {"model.embed_tokens.weight": checkpoint.tensors["model.embed_tokens.weight"]}
    checkpoint.side_files = {
        "head.safetensors": take_out(checkpoint, "lm_head"),
        "last.safetensors": take_out(checkpoint, "model.layers.2") | zeroed(embedding),
    }
    assert scored(checkpoint, tmp_path) == plain(name)


@pytest.mark.parametrize("readable_index", [True, False])
def test_other_copies_of_the_model_are_left_alone(plain, tmp_path, readable_index):
    checkpoint, original = quantized("W8A8_DYNAMIC"), zeroed(tiny_model().tensors)
    checkpoint.side_files = {
        "model-00001-of-00002.safetensors": original,
        "model-00002-of-00002.safetensors": {"model.layers.3.input_layernorm.weight": original[NORM]},
        "consolidated.safetensors": {"norm.weight": original[NORM]},
        "lora.safetensors": {"base_model.model.lm_head.lora_A.weight": original[NORM]},
        "tuned.safetensors": {"model.layers.0.self_attn.q_proj.lora_A.weight": original[NORM]},
        "eagle3.safetensors": {"lm_head.weight": original[NORM], "fc.weight": original[NORM]},
    }
    write_index(tmp_path / HUB_INDEX, {"model-00001-of-00002.safetensors": original})
    if not readable_index:
        (tmp_path / HUB_INDEX).write_text("version 1 of a pointer")
    (tmp_path / "unfinished.safetensors").write_bytes(b"version 1 of a pointer")
    assert scored(checkpoint, tmp_path) == plain("W8A8_DYNAMIC")


def test_another_copy_does_not_stand_in_for_a_missing_tensor(tmp_path):
    model = tiny_model()
    model.side_files = {"backup.safetensors": dict(model.tensors)}
    del model.tensors[NORM]
    (fault,) = faults_of(model.write(tmp_path))
    assert f"{NORM} is missing" in fault


def test_the_index_decides(plain, tmp_path):
    """The index names files in a subfolder, and which of two copies counts. Stale files lie beside it."""
    model = tiny_model()
    layer = take_out(model, "model.layers.1")
    files = {"weights/a.safetensors": model.tensors, "weights/b.safetensors": layer}
    write_index(tmp_path / HUB_INDEX, files)
    write_index(tmp_path / "model.fp16.safetensors.index.json", {"gone.safetensors": layer})
    model.side_files = {
        "weights/a.safetensors": model.tensors | zeroed({NORM: layer[NORM]}),
        "weights/b.safetensors": layer | zeroed({"lm_head.weight": model.tensors["lm_head.weight"]}),
    }
    model.tensors = zeroed(model.tensors)
    assert scored(model, tmp_path) == plain("float")


def test_oddities_that_do_no_harm(tmp_path):
    model = tiny_model()
    model.config |= {"mlp_only_layers": {}, "unread": [float("nan"), float("-inf"), "\0\r"]}
    model.write(tmp_path)
    with (tmp_path / "config.json").open("ab") as config:
        config.write(bytes(16))
    (tmp_path / "chat_template.jinja").write_bytes(b"{{ messages[0].content }}\0\r")
    weights = (tmp_path / "model.safetensors").read_bytes()
    header_bytes = int.from_bytes(weights[:8], "little") + len(codecs.BOM_UTF8)
    (tmp_path / "model.safetensors").write_bytes(
        header_bytes.to_bytes(8, "little") + codecs.BOM_UTF8 + weights[8:]
    )
    assert faults_of(tmp_path) == []


def test_two_copies_with_no_index_are_refused(tmp_path):
    model = tiny_model()
    write_tensors(model.write(tmp_path) / "model-old.safetensors", {NORM: model.tensors[NORM]})
    (fault,) = faults_of(tmp_path)
    assert f"{NORM} is also in model-old.safetensors" in fault


def test_a_fused_qkv_proj_and_tensors_that_vllm_skips(plain, tmp_path):
    checkpoint = quantized("int8")
    for layer in (f"model.layers.{number}.self_attn" for number in range(3)):
        for part in ("weight", "weight_scale"):
            members = [checkpoint.tensors.pop(f"{layer}.{name}_proj.{part}") for name in "qkv"]
            joined = np.concatenate([member.items for member in members])
            checkpoint.tensors[f"{layer}.qkv_proj.{part}"] = Tensor(members[0].dtype, joined)
        for part in ("rotary_emb.cos_cached", "rotary_emb.sin_cached", "k_proj.output_scale"):
            checkpoint.tensors[f"{layer}.{part}"] = floats([1])
    assert scored(checkpoint, tmp_path) == plain("int8")


def compressed_settings(checkpoint):
    settings = checkpoint.config["quantization_config"]
    return settings, settings["config_groups"]["group_0"]


@pytest.mark.parametrize(
    "targets",
    [
        ["Linear"],
        ["re:.*"],
        ["re:.*qkv_proj$", "re:.*o_proj$", "re:.*experts.gate_up_proj$", "re:.*experts.down_proj$"],
        ["re:.*self_attn", r"re:.*experts\.0\."],
        ["re:.*self_attn", "re:.*mlp.experts$"],
        ["QKVParallelLinear", "RowParallelLinear", "RoutedExperts"],
    ],
)
def test_targets_in_the_words_of_vllm_with_nothing_ignored(plain, tmp_path, targets):
    checkpoint = quantized("int8")
    settings, group = compressed_settings(checkpoint)
    settings["ignore"], group["targets"] = [], targets
    assert scored(checkpoint, tmp_path) == plain("int8")


def test_an_ignore_list_of_fused_modules(tmp_path):
    stored = integers(0, 8)
    every_layer = stored.choose
    stored.choose = lambda layer: layer.endswith("o_proj") and every_layer(layer)
    checkpoint = stored.quantize()[0]
    compressed_settings(checkpoint)[0]["ignore"] = ["re:.*qkv_proj", r"re:.*experts\.0\."]
    assert faults_of(checkpoint.write(tmp_path)) == []


def test_a_pattern_for_one_projection_does_not_take_its_fused_neighbours(tmp_path):
    checkpoint = quantized("int8")
    settings, group = compressed_settings(checkpoint)
    settings["config_groups"]["group_1"] = group | {"targets": ["re:.*v_proj"], "input_activations": None}
    matrices = json.loads(run("inspect", checkpoint.write(tmp_path), "--json").stdout)["matrices"]
    unrounded = [
        each["name"] for each in matrices if "_proj" in each["name"] and each["activations"] == "float"
    ]
    assert unrounded == ["model.layers.*.self_attn.v_proj.weight"]


def test_older_spellings_of_compressed_tensors(plain, tmp_path):
    checkpoint = quantized("float block")
    settings, group = compressed_settings(checkpoint)
    settings["quant_method"] = "compressed_tensors"
    group["weights"] |= {"type": "FLOAT", "strategy": "BLOCK", "block_structure": "48x40"}
    group["input_activations"]["strategy"], group["output_activations"] = None, {}
    checkpoint.config["compression_config"] = checkpoint.config.pop("quantization_config")
    assert scored(checkpoint, tmp_path) == plain("float block")


def nested(algorithm):
    return {"producer": {"name": "modelopt"}, "quantization": {"quant_algo": algorithm}}


@pytest.mark.parametrize(
    ("name", "settings", "file"),
    [
        ("modelopt mxfp8", {"quant_method": "modelopt_mxfp8"}, None),
        ("modelopt mxfp8", {"quant_method": "mxfp8", "ignored_layers": ["lm_head"]}, None),
        ("modelopt mxfp8", {"quant_method": "modelopt"} | nested("mxfp8"), None),
        ("modelopt mxfp8", nested("MXFP8"), None),
        ("modelopt mxfp8", None, nested("MXFP8")),
        ("fp8 static", None, nested("FP8")),
        ("WFP8AFP8_DYNAMIC", nested("FP8_PER_CHANNEL_PER_TOKEN"), None),
        ("float channel", nested("W8A16_FP8"), None),
        ("float", None, nested(None)),
    ],
)
def test_modelopt_settings(plain, tmp_path, name, settings, file):
    checkpoint = tiny_model() if name == "float" else quantized(name)
    checkpoint.config["quantization_config"], checkpoint.description = settings, None
    if file:
        (tmp_path / "hf_quant_config.json").write_text(json.dumps(file))
    assert scored(checkpoint, tmp_path) == plain(name)


def test_another_modelopt_format_is_refused_by_name(tmp_path):
    checkpoint = quantized("modelopt mxfp8")
    del checkpoint.config["quantization_config"]
    (tmp_path / "hf_quant_config.json").write_text(json.dumps(nested("NVFP4")))
    (fault,) = faults_of(checkpoint.write(tmp_path))
    assert 'hf_quant_config.json: quantization.quant_algo is "NVFP4"' in fault
