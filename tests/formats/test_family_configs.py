"""How the families read their configs and find their tensors. The judges check what they compute."""

import json
import shutil

import numpy as np
import pytest
from draft_layers import with_draft_layer
from moesaic_server import CHECKPOINTS, ROOT, Server, expected, run
from sparse_models import SPARSE
from stored_formats import scores_of
from tensor_files import PANGU, TINY, floats, tiny_model

CONFIGS = ROOT.parent / "shared" / "data" / "configs"
PROMPTS = [expected("qwen3_5")["prompts"][0]]
MTP = ("--speculative-config", '{"method": "mtp", "num_speculative_tokens": 1}')
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 4096}
SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"
MOE_FAMILIES = ["qwen3_5_moe", "gpt_oss", "glm4_moe", "minimax_m2"]
ROUTING = {"scoring_func": "sigmoid", "routed_scaling_factor": 3, "n_group": 2}
FOREIGN = {
    "attn_logit_softcapping": 30,
    "final_logit_softcapping": 5,
    "rope_interleave": True,
    "hc_count": 4,
    "logit_scale": 0.5,
    "mlp_bias": True,
    "indexer_budget": 32,
    "output_gate_type": "sigmoid",
}
# DeepSeek-V4.1 and Kimi-K3 add these.
LATER_ARCHITECTURES = {"kv_source_layer_ids": [2], "engram_layer_ids": [1], "attn_res_block_size": 12}
BAD_SPARSE_SETTINGS = {
    "deepseek_v32": [
        ("index_topk", 0), ("index_topk", 1 << 20), ("index_n_heads", 1 << 20), ("index_head_dim", 16),
        ("index_topk_pattern", "SFF"), ("index_topk_pattern", "FX"), ("routed_expert_hidden_size", 32),
        ("mla_use_output_gate", True), ("layer_types", [LINEAR] * 3),
    ],
    "glm_moe_dsa": [("indexer_types", ["full"]), ("indexer_types", ["none"] * 8), ("use_index_cache", "yes")],
    "deepseek_v4": [
        ("compress_ratios", [0, 2, 1, 1]), ("compress_ratios", [0]), ("index_source_layer_ids", [2]),
        ("candidate_source_layer_id", 2), ("scoring_func", "sigmoid"),
        ("o_groups", 3), ("hc_mult", 1000), ("hc_eps", 0), ("qk_rope_head_dim", 66), ("sliding_window", 0),
        ("num_key_value_heads", 2), ("n_shared_experts", 2), ("swiglu_limit", -1),
    ],
    "glm5_next": [
        ("qk_rope_head_dim", 32), ("mhc", False), ("index_topk", 30), ("index_kpool", 0),
        ("index_kpool_always_select_tail", False), ("activation_situ_beta", 4),
    ],
    "qwen4_exp": [
        ("ple_layer_ids", [0]), ("ple_layer_ids", [2, 99]), ("ngram_size", 1), ("ple_embed_dim", 30),
        ("ngram_vocab_size_base", 1 << 30), ("ple_embedding_dtype", "nvfp4"), ("hc_per_branch_norm", False),
        ("hc_count", 1000), ("indexer_kv_heads", 2), ("indexer_budget", 30), ("output_gate_type", "tanh"),
    ],
    "minimax_m3": [
        ("swiglu_beta", 0), ("attention_output_gate", True), ("use_gemma_norm", False),
        ("moe_layer_freq", [1]),
    ],
}  # fmt: skip
COUNTS = ["num_hidden_layers", "hidden_size", "num_attention_heads", "head_dim"]


def family(name, architecture=None, **edits):
    model = tiny_model(CHECKPOINTS / name)
    model.config.get("text_config", model.config).update(edits)
    if architecture:
        model.config["architectures"] = [architecture]
    return model


def renamed(model, *replacements):
    for old, new in replacements:
        model.tensors = {name.replace(old, new): tensor for name, tensor in model.tensors.items()}
    return model


def faults_of(folder, *flags):
    return json.loads(run("inspect", folder, "--json", *flags).stdout)["faults"]


def scores(model, folder, *flags):
    return scores_of(model, folder, *flags, prompts=PROMPTS)


@pytest.mark.parametrize(
    ("name", "architecture", "key", "value"),
    [
        ("qwen3_5", None, "attn_output_gate", False),
        ("qwen3_5", None, "output_gate_type", "sigmoid"),
        ("qwen3_5", None, "linear_allow_neg_eigval", True),
        ("qwen3_5", None, "linear_num_key_heads", 3),
        ("qwen3_5", None, "linear_conv_kernel_dim", 0),
        ("qwen3_5", None, "linear_value_head_dim", 1 << 20),
        ("qwen3_5", None, "layer_scale", True),
        ("qwen3_5", None, "layer_types", [LINEAR, LINEAR, SLIDING, FULL]),
        ("qwen3_5", None, "layer_types", [LINEAR, FULL]),
        ("qwen3_5", None, "sliding_window", 64),
        ("qwen3_5", None, "is_causal", False),
        ("qwen3_5", None, "hidden_act", "gelu"),
        ("qwen3_5", None, "mtp_num_hidden_layers", -1),
        ("qwen3_5_moe", None, "norm_topk_prob", False),
        ("qwen3_5_moe", None, "mlp_only_layers", [0]),
        ("qwen3_5_moe", None, "decoder_sparse_step", 2),
        ("qwen3_next", None, "qkv_bias", True),
        ("qwen3_next", None, "partial_rotary_factor", 1.5),
        ("qwen3_next", None, "partial_rotary_factor", 0.2),
        ("qwen3_next", None, "partial_rotary_factor", 0.001),
        ("qwen3_next", None, "full_attention_interval", 0),
        ("qwen3_next", None, "shared_expert_intermediate_size", -1),
        ("gpt_oss", None, "swiglu_alpha", 1.0),
        ("gpt_oss", None, "swiglu_limit", 0),
        ("gpt_oss", None, "sliding_window", 0),
        ("gpt_oss", None, "partial_rotary_factor", 0.5),
        ("gpt_oss", None, "layer_types", [SLIDING, FULL, "chunked_attention", FULL]),
        ("glm4_moe", None, "sliding_window", 64),
        ("glm4_moe", None, "layer_types", [FULL, LINEAR, FULL]),
        ("glm4_moe", None, "scoring_func", "softmax"),
        ("glm4_moe", None, "mlp_layer_types", ["dense", "hash", "sparse"]),
        ("glm4_moe", None, "mlp_layer_types", ["dense"]),
        ("minimax_m2", None, "attn_type_list", [1, 0, 1]),
        ("minimax_m2", None, "attention_bias", True),
        ("minimax_m2", None, "qk_norm_type", "per_head"),
        ("minimax_m2", None, "rotary_dim", 66),
        ("minimax_m2", None, "scoring_func", "softmax"),
        ("minimax_m2", None, "shared_intermediate_size", 32),
        ("minimax_m2", None, "use_qk_norm", False),
        ("minimax_m2", None, "use_routing_bias", False),
        ("minimax_m2", "MixtralForCausalLM", "layer_types", [FULL, SLIDING, FULL]),
        ("minimax_m2", None, "use_gemma_norm", True),
        ("minimax_m2", None, "sparse_attention_config", {"use_sparse_attention": True}),
        ("glm4_moe", None, "swiglu_limit", 10),
        (PANGU.name, None, "rswa_window", 128),
        (TINY.name, None, "dual_chunk_attention_config", {"chunk_size": 262144}),
        (TINY.name, "Qwen2MoeForCausalLM", "qk_norm", True),
        (TINY.name, None, "qk_norm", False),
        (TINY.name, None, "layer_types", [FULL, SLIDING, FULL]),
        (TINY.name, "Qwen2ForCausalLM", "layer_types", [FULL, SLIDING, FULL]),
        (TINY.name, "Qwen3VLMoeForConditionalGeneration", "norm_topk_prob", False),
        (TINY.name, "Qwen2MoeForCausalLM", "scoring_func", "sigmoid"),
        (TINY.name, "Qwen2ForCausalLM", "final_logit_softcapping", 5),
        (TINY.name, "MixtralForCausalLM", "norm_topk_prob", False),
        (PANGU.name, "KimiK25ForConditionalGeneration", "hc_count", 4),
        ("gpt_oss", None, "norm_topk_prob", False),
        ("gpt_oss", None, "experts_per_token", 2),
        ("gpt_oss", None, "use_sliding_window", False),
        ("minimax_m2", None, "norm_topk_prob", False),
        ("minimax_m2", None, "n_group", 2),
        ("qwen3_5", None, "use_qk_norm", False),
        *((name, None, *setting) for name in ("qwen3_5_moe", "gpt_oss") for setting in ROUTING.items()),
        *((name, None, *setting) for name in MOE_FAMILIES for setting in FOREIGN.items()),
        *((name, None, key, 1 << 24) for name in MOE_FAMILIES for key in COUNTS),
        ("qwen3_5_moe", None, "num_experts", 1 << 24),
        ("qwen3_5_moe", None, "moe_intermediate_size", 1 << 24),
        ("qwen3_5_moe", None, "shared_expert_intermediate_size", 1 << 24),
        ("qwen3_5", None, "intermediate_size", 1 << 24),
        ("gpt_oss", None, "num_local_experts", 1 << 20),
        ("gpt_oss", None, "intermediate_size", 1 << 24),
        *((name, None, *setting) for name in SPARSE for setting in LATER_ARCHITECTURES.items()),
        *((name, None, *setting) for name, settings in BAD_SPARSE_SETTINGS.items() for setting in settings),
    ],
)
def test_a_setting_that_is_not_built_is_refused_by_its_key(tmp_path, name, architecture, key, value):
    model = family(name, architecture, **{key: value})
    fault, *others = faults_of(model.write(tmp_path))
    # Under another family's name, the tensors and other settings may be at fault too.
    assert architecture or others == []
    path = f"text_config.{key}" if "text_config" in model.config else key
    assert f"config.json: {path} is" in fault


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("rope_type", "longrope"),
        ("rope_dim", 16),
        ("alpha", 2),
        ("use_fope", True),
        (FULL, {"rope_theta": 1}),
    ],
)
def test_a_rotary_setting_that_is_not_built_is_refused_by_its_key(tmp_path, key, value):
    model = family("qwen3_5")
    model.config["text_config"]["rope_parameters"][key] = value
    (fault,) = faults_of(model.write(tmp_path))
    assert f"config.json: text_config.rope_parameters.{key} is" in fault


@pytest.mark.parametrize(
    ("name", "owner", "key", "value"),
    [
        ("minimax_m3", "sparse_attention_config", "sparse_disable_index_value", [0, 0, 1]),
        ("minimax_m3", "sparse_attention_config", "sparse_score_type", "mean"),
        ("minimax_m3", "sparse_attention_config", "sparse_init_block", 1),
        ("minimax_m3", "sparse_attention_config", "sparse_num_index_heads", 4),
        ("minimax_m3", "quantization_config", "moe_quant_algo", "NVFP4"),
        ("deepseek_v4", "quantization_config", "expert_dtype", "int4"),
        ("glm5_next", "linear_attn_config", "gate_lower_bound", 1),
    ],
)
def test_a_nested_setting_that_is_not_built_is_refused_by_its_key(tmp_path, name, owner, key, value):
    model = family(name)
    model.config.get("text_config", model.config).setdefault(owner, {"quant_method": "fp8"})[key] = value
    (fault,) = faults_of(model.write(tmp_path))
    assert f"{owner}.{key} is" in fault


@pytest.mark.parametrize(
    ("name", "architecture"),
    [("deepseek_v4", "DeepseekV41ForCausalLM"), ("glm5_next", "KimiK3ForConditionalGeneration")],
)
def test_another_architecture_is_refused_under_a_supported_model_type(tmp_path, name, architecture):
    (fault,) = faults_of(family(name, architecture).write(tmp_path))
    assert f'architectures is ["{architecture}"]: this architecture is not supported' in fault


def test_minimax_m3_may_be_overridden_to_its_text_architecture():
    overrides = '{"architectures": ["MiniMaxM3SparseForCausalLM"]}'
    assert faults_of(CHECKPOINTS / "minimax_m3", "--hf-overrides", overrides) == []


def test_a_foreign_setting_that_changes_nothing_is_accepted(tmp_path):
    idle = {
        "scoring_func": "softmax",
        "routed_scaling_factor": 1.0,
        "n_group": 2,
        "topk_group": 2,
        "hc_count": 1,
    }
    idle |= {"attn_logit_softcapping": 0, "final_logit_softcapping": None, "rope_interleave": False}
    assert faults_of(family("qwen3_5_moe", **idle, output_gate_type="swish").write(tmp_path)) == []
    assert faults_of(CHECKPOINTS / "gpt_oss", "--hf-overrides", '{"num_experts_per_tok": 2}') == []


def test_counts_are_limited_together(tmp_path):
    model = family("minimax_m2", num_hidden_layers=1000, num_local_experts=8000)
    (fault,) = faults_of(model.write(tmp_path))
    assert "num_local_experts is 8000: expected at most 524288 in all layers" in fault


def test_an_override_of_rotary_dim_applies_or_is_refused(tmp_path):
    wanted = scores(family("minimax_m2", rotary_dim=16), tmp_path)
    model = family("minimax_m2", partial_rotary_factor=0.5)
    flags = ("--hf-overrides", '{"rotary_dim": 16, "partial_rotary_factor": null}')
    assert np.array_equal(scores(model, tmp_path, *flags), wanted)
    (fault,) = faults_of(model.write(tmp_path), "--hf-overrides", '{"rotary_dim": 16}')
    assert "rotary_dim is 16: it has no effect beside partial_rotary_factor" in fault


def first_complaint_about(config, folder):
    """A model's whole config is read before its first tensor, which here is misshapen or missing."""
    if not CONFIGS.is_dir():
        pytest.skip(f"the public configs are not in {CONFIGS}")
    for file in [*TINY.glob("tokenizer*"), TINY / "model.safetensors"]:
        shutil.copyfile(file, folder / file.name)
    shutil.copyfile(CONFIGS / f"{config}.json", folder / "config.json")
    result = run("serve", folder, "--host", "127.0.0.1", "--port", 0)
    assert result.returncode != 0
    return result.stdout + result.stderr


@pytest.mark.parametrize(
    "config",
    [
        *("Qwen3.5-35B-A3B", "Qwen3.5-397B-A17B", "Qwen3-VL-30B-A3B-Instruct", "gpt-oss-20b", "gpt-oss-120b"),
        *("Kimi-K2-Instruct", "Kimi-K2.5", "Mixtral-8x7B-v0.1", "Mixtral-8x22B-v0.1"),
        *("DeepSeek-V3.2", "GLM-5", "GLM-5.2"),
    ],
)
def test_a_published_config_is_accepted(tmp_path, config):
    assert "model.embed_tokens.weight" in first_complaint_about(config, tmp_path)


def test_a_published_config_of_another_family_is_refused(tmp_path):
    assert "config.json: architectures is" in first_complaint_about("MiMo-V2-Flash", tmp_path)


def test_overrides_reach_the_language_model_from_the_top_or_nested(tmp_path):
    original = scores(family("qwen3_5"), tmp_path)
    edited = family("qwen3_5")
    whole = edited.config["text_config"]["rope_parameters"]
    whole |= YARN
    wanted = scores(edited, tmp_path)
    assert not np.array_equal(wanted, original)
    for overrides in (
        {"text_config": {"rope_parameters": whole}},
        {"text_config": {"rope_parameters": YARN}},
        {"rope_parameters": YARN},
        {"rope_scaling": YARN},
    ):
        assert np.array_equal(
            scores(family("qwen3_5"), tmp_path, "--hf-overrides", json.dumps(overrides)), wanted
        )


def test_a_nested_override_is_merged_with_the_files_object(tmp_path):
    def with_factor(factor):
        model = family("qwen3_5")
        model.config["text_config"]["rope_parameters"] |= YARN | {"factor": factor}
        return model

    flags = ("--hf-overrides", '{"text_config": {"rope_parameters": {"factor": 8}}}')
    assert np.array_equal(scores(with_factor(2), tmp_path, *flags), scores(with_factor(8), tmp_path))


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"text_config": {"mystery": 4}}, "--hf-overrides: mystery is not implemented"),
        ({"text_config": {"rope_parameters": {"beta": 1}}}, "rope_parameters.beta is not implemented"),
        ({"text_config": {"attn_output_gate": False}}, "--hf-overrides: attn_output_gate is false"),
        ({"full_attention_interval": 2}, "full_attention_interval is 2: it has no effect beside layer_types"),
        ({"text_config": 3}, "--hf-overrides: text_config is 3"),
    ],
)
def test_a_nested_override_is_refused_by_its_key(overrides, words):
    (fault,) = faults_of(CHECKPOINTS / "qwen3_5", "--hf-overrides", json.dumps(overrides))
    assert words in fault


@pytest.mark.parametrize(
    ("outer", "inner", "tied"), [(True, False, True), (None, True, True), (False, True, False)]
)
def test_the_top_level_says_whether_embeddings_are_tied(tmp_path, outer, inner, tied):
    model = family("qwen3_5", tie_word_embeddings=inner)
    model.config["tie_word_embeddings"] = outer
    assert ["lm_head.weight" in fault for fault in faults_of(model.write(tmp_path))] == (
        [] if tied else [True]
    )


def test_the_end_token_and_the_quantization_may_be_in_text_config(tmp_path):
    with Server(family("qwen3_5", eos_token_id=7).write(tmp_path)) as server:
        reply = server.complete(prompt=PROMPTS[0], max_tokens=3, logit_bias={"7": 100})
    assert reply["choices"][0]["finish_reason"] == "stop"
    (fault,) = faults_of(family("qwen3_5", quantization_config={"quant_method": "mystery"}).write(tmp_path))
    assert "text_config.quantization_config.quant_method is" in fault


def test_a_language_model_is_found_under_any_of_its_names(tmp_path):
    wanted = scores(family("qwen3_5_moe"), tmp_path)
    nested = (("model.language_model.", "language_model.model."), ("lm_head.", "language_model.lm_head."))
    model = renamed(family("qwen3_5_moe"), *nested, ("model.visual.", "visual."))
    assert np.array_equal(scores(model, tmp_path), wanted)

    model = renamed(family("qwen3_5_moe"), ("model.language_model.", "model."))
    model.config = model.config["text_config"] | {"architectures": ["Qwen3_5MoeForCausalLM"]}
    model.tensors = {name: tensor for name, tensor in model.tensors.items() if "visual" not in name}
    assert np.array_equal(scores(model, tmp_path), wanted)


def test_a_vision_tower_is_never_read_and_any_other_stray_tensor_is_a_fault(tmp_path):
    model = family("qwen3_5")
    wanted = scores(model, tmp_path)
    model.tensors |= {name: floats([np.nan]) for name in model.tensors if "visual" in name}
    assert np.array_equal(scores(model, tmp_path), wanted)
    model.tensors["model.audio_tower.weight"] = floats([1])
    (fault,) = faults_of(model.write(tmp_path))
    assert "model.audio_tower.weight" in fault


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("qwen3_5", "mtp.fc.weight"),
        ("qwen3_5_moe", "mtp.layers.0.mlp.shared_expert_gate.weight"),
        ("qwen3_next", "mtp.pre_fc_norm_hidden.weight"),
        ("glm4_moe", "model.layers.3.eh_proj.weight"),
        ("deepseek_v32", "model.layers.3.self_attn.indexer.wk.weight"),
        ("deepseek_v4", "mtp.0.hc_head_fn"),
        ("glm5_next", "model.language_model.layers.4.shared_head.norm.weight"),
        ("qwen4_moe", "mtp.fc_hidden.weight"),
        ("minimax_m3", "language_model.model.mtp.layers.0.final_layernorm.weight"),
    ],
)
def test_a_draft_layer_is_checked_only_if_it_is_asked_for(tmp_path, name, tensor):
    (fault,) = faults_of(CHECKPOINTS / name, *MTP)
    assert "has no draft (MTP) layer" in fault
    folder = with_draft_layer(CHECKPOINTS / name, tmp_path / "whole")
    assert faults_of(folder, *MTP) == []
    model = tiny_model(folder)
    del model.tensors[tensor]
    assert faults_of(model.write(tmp_path)) == []
    (fault,) = faults_of(tmp_path, *MTP)
    assert tensor in fault


def test_a_draft_layers_own_embeddings_are_refused_only_if_it_is_asked_for(tmp_path):
    model = tiny_model(with_draft_layer(CHECKPOINTS / "qwen3_5", tmp_path / "whole"))
    model.config["text_config"]["mtp_use_dedicated_embeddings"] = True
    assert faults_of(model.write(tmp_path)) == []
    (fault,) = faults_of(tmp_path, *MTP)
    assert "mtp_use_dedicated_embeddings is true" in fault


def test_further_draft_layers_are_set_aside_and_quantized(tmp_path):
    model = tiny_model(with_draft_layer(CHECKPOINTS / "qwen3_5", tmp_path / "one"))
    second = {
        n.replace("layers.0", "layers.1"): t for n, t in model.tensors.items() if n.startswith("mtp.layers")
    }
    model.tensors |= second
    assert faults_of(model.write(tmp_path / "two"), *MTP) == []
    result = run("quantize", tmp_path / "two", tmp_path / "int8", "--scheme", "w8a8")
    assert result.returncode == 0, result.stderr
    types = json.loads((tmp_path / "int8" / "quant_model_description.json").read_bytes())
    assert types["mtp.layers.1.self_attn.q_proj.weight"] == "W8A8_DYNAMIC"
    assert types["mtp.fc.weight"] == "FLOAT"
    assert faults_of(tmp_path / "int8", *MTP) == []


@pytest.mark.parametrize("name", ["qwen3_5_moe", "qwen3_next", "minimax_m2"])
@pytest.mark.parametrize("scheme", ["w8a8", "mxfp8"])
def test_each_rank_picks_its_heads_from_quantized_weights(name, scheme):
    def served(*flags):
        with Server(CHECKPOINTS / name, "--quantization", scheme, *flags) as server:
            reply = server.complete(prompt=PROMPTS[0], max_tokens=0, echo=True, logprobs=0)
        return np.array(reply["choices"][0]["logprobs"]["token_logprobs"][1:])

    alone = served()
    # A misplaced row or scale moves the logprobs by about their spread.
    assert np.abs(alone - expected(name)["logprobs"][0]).mean() < expected(name)["spread"] / 4
    assert np.array_equal(served("--tensor-parallel-size", 4, "--literal-ranks"), alone)


def test_minimax_m2_may_announce_draft_modules_with_or_without_holding_them(tmp_path):
    model = family("minimax_m2", num_mtp_modules=3)
    assert faults_of(model.write(tmp_path)) == []
    model.tensors["model.layers.3.input_layernorm.weight"] = floats([1])
    assert faults_of(model.write(tmp_path)) == []
