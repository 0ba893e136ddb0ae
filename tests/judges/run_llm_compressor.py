"""run_llm_compressor.py OUT CASE...: makes OUT/CASE with llm-compressor, and scores a text with it.

It runs in an environment of its own, because the tool pins other versions than the other judges do.
"""

import json
import shutil
import sys
from pathlib import Path

import torch
from compressed_tensors.quantization import disable_quantization
from datasets import Dataset
from huggingface_hub import snapshot_download
from llmcompressor import oneshot
from llmcompressor.modeling.moe.linear_experts import LinearExperts2D
from llmcompressor.modeling.moe.linearize import load_quantizable_moe
from llmcompressor.modifiers.quantization import GPTQModifier, QuantizationModifier
from prompt_logprobs import judged_logprobs
from rounding_bound import logprobs_and_bound
from transformers import (
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    CompressedTensorsConfig,
)
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts
from transformers.models.granitemoe.modeling_granitemoe import GraniteMoeExperts
from transformers.models.minimax_m2.modeling_minimax_m2 import MiniMaxM2Experts
from transformers.monkey_patching import clear_patch_mapping, register_patch_mapping

TESTS = Path(__file__).resolve().parents[1]
TINY = TESTS / "checkpoints" / "qwen3-moe-bf16"
STORIES = json.loads((TINY / "expected.json").read_bytes())["texts"]
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
# transformers cannot read back what the tool saves of these, so the model that was saved is the judge.
UNREADABLE = ("deepseek_v4", "glm5_next", "qwen4_exp", "minimax_m3")
TOKENS = 200
SNIPPET_TOKENS = 3
IGNORE = [
    "lm_head",
    "re:.*mlp.gate$",
    "re:.*router$",
    "re:.*shared_expert_gate$",
    "re:.*in_proj_(a|b|ba)$",
    "re:.*(visual|vision_tower|multi_modal_projector).*",
]


def preset(name):
    return QuantizationModifier(targets="Linear", scheme=name, ignore=IGNORE)


def custom(weights, inputs=None, modifier=QuantizationModifier, **options):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    return modifier(config_groups={"group_0": group}, ignore=IGNORE, **options)


INT8 = {"num_bits": 8, "strategy": "channel"}
INT4 = {"num_bits": 4, "strategy": "group", "group_size": 32}
STATIC = {"num_bits": 8, "strategy": "tensor", "dynamic": False}
FP8 = {"num_bits": 8, "type": "float"}
FP8_BLOCKS = FP8 | {"strategy": "block", "block_structure": [64, 64]}
FP8_GROUPS = FP8 | {"strategy": "group", "group_size": 64, "dynamic": True}
MX = FP8 | {"strategy": "group", "group_size": 32, "scale_dtype": torch.uint8, "zp_dtype": torch.uint8}
RECIPES = {
    "w8a8": lambda: preset("W8A8"),
    "w4a16": lambda: preset("W4A16"),
    "fp8": lambda: preset("FP8_DYNAMIC"),
    "mxfp8": lambda: preset("MXFP8"),
    "fp8_block": lambda: custom(FP8_BLOCKS, FP8_GROUPS),
    "mxfp4a8": lambda: custom(MX | {"num_bits": 4}, MX | {"dynamic": True}),
    "mxfp4a16": lambda: preset("MXFP4A16"),
    "w4a16_g16": lambda: custom(INT4 | {"group_size": 16}),
    "w4a16_g32": lambda: custom(INT4),
    "w4a16_asymmetric": lambda: custom(INT4 | {"symmetric": False}),
    "w4a16_gptq": lambda: custom(INT4, modifier=GPTQModifier, actorder="weight"),
    "w8a8_static": lambda: custom(INT8, STATIC),
    "w8a8_static_asymmetric": lambda: custom(INT8, STATIC | {"symmetric": False}),
    "fp8_static": lambda: preset("FP8"),
}


def scale_experts_by_token(model):
    """Before 0.21, compressed-tensors gives an input without a batch axis one scale for all its tokens."""
    for name, module in model.named_modules():
        if ".experts." in name and isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(lambda _module, inputs: inputs[0][None])
            module.register_forward_hook(lambda _module, _inputs, output: output[0])


def load(folder, **options):
    is_multimodal = "vision_config" in json.loads((Path(folder) / "config.json").read_bytes())
    loader = AutoModelForImageTextToText if is_multimodal else AutoModelForCausalLM
    with load_quantizable_moe(loader):
        return loader.from_pretrained(folder, **options)


def load_compressed(folder):
    """In float32, with a Linear module for each projection of each expert, as the tool saved them."""
    # Left to itself, transformers would not find these families' experts, and would draw random ones.
    stacks = (GptOssExperts, GraniteMoeExperts, MiniMaxM2Experts)
    register_patch_mapping(
        {stack.__name__: LinearExperts2D.get_linear_experts_cls(stack) for stack in stacks}
    )
    model = load(folder, dtype=torch.float32, quantization_config=CompressedTensorsConfig(dequantize=True))
    clear_patch_mapping()
    for module in model.modules():
        if isinstance(module, LinearExperts2D) and module.limit:  # The tool gives every gpt-oss a limit of 7.
            module.limit = model.config.get_text_config().swiglu_limit
    scale_experts_by_token(model)
    return model.float()  # MX weights come back as bf16


def compress(source, scheme, folder):
    model = load(source, dtype=torch.bfloat16)
    tokenizer = AutoTokenizer.from_pretrained(source)
    calibration = {}
    if "static" in scheme or "gptq" in scheme:
        rows = [{"input_ids": story["ids"], "attention_mask": [1] * len(story["ids"])} for story in STORIES]
        calibration = {"dataset": Dataset.from_list(rows), "num_calibration_samples": len(rows)}
    oneshot(model=model, processor=tokenizer, recipe=RECIPES[scheme](), **calibration)
    model.save_pretrained(folder)
    for name in ("tokenizer_config.json", "tokenizer.json"):
        shutil.copyfile(Path(source) / name, folder / name)
    return model


def cut_into_snippets(prompt):
    """Each starts with a token of its own, so no two share a row of activations."""
    starts = {token: at for at, token in enumerate(prompt[:-SNIPPET_TOKENS])}
    return [prompt[at : at + SNIPPET_TOKENS] for at in starts.values()]


def make(case, folder):
    name, scheme = case.split("-")
    known = {}
    if name == "tiny":
        source, text = TINY, " ".join(story["text"] for story in STORIES)
    elif name == "granite":
        source = snapshot_download(GRANITE, allow_patterns=["model*.safetensors", "*.json"])
        text = (TESTS / "data" / "prose.txt").read_text(encoding="utf-8")
    else:
        source = TESTS / "checkpoints" / name
        known = json.loads((source / "expected.json").read_bytes())
    prompt = known["prompts"][1] if known else AutoTokenizer.from_pretrained(source).encode(text)[:TOKENS]
    if name in UNREADABLE:
        model = compress(source, scheme, folder).float()
        settings = model.config.get_text_config()
        for module in model.modules():
            if isinstance(module, LinearExperts2D) and name == "minimax_m3":  # The tool loses these two.
                module.swiglu_alpha, module.swiglu_limit = settings.swiglu_alpha, settings.swiglu_limit
    else:
        if not (folder / "tokenizer.json").exists():  # it is written last
            compress(source, scheme, folder)
        model = load_compressed(folder)

    if "a16" in scheme and known:
        scores = {
            "prompt": prompt,
            "logprobs": judged_logprobs(model, prompt).tolist(),
            "bound": known["bf16_noise"],
        }
    elif "a16" in scheme:
        logprobs, bound = logprobs_and_bound(model, prompt, torch.bfloat16)
        scores = {"prompt": prompt, "logprobs": logprobs.tolist(), "bound": bound}
    else:
        scores = {"prompt": prompt, "logprobs": judged_logprobs(model, prompt).tolist()}
        snippets = cut_into_snippets(prompt) if name == "tiny" else []
        rounded = [judged_logprobs(model, snippet).tolist() for snippet in snippets]
        model.apply(disable_quantization)
        scores["with_float_activations"] = judged_logprobs(model, prompt).tolist()
        unrounded = [judged_logprobs(model, snippet).tolist() for snippet in snippets]
        scores["snippets"] = {"prompts": snippets, "rounded": rounded, "unrounded": unrounded}
    (folder / "scores.json").write_text(json.dumps(scores))


if __name__ == "__main__":
    for case in sys.argv[2:]:
        make(case, Path(sys.argv[1]) / case)
