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
from llmcompressor.modeling.moe.linearize import load_quantizable_moe
from llmcompressor.modifiers.quantization import GPTQModifier, QuantizationModifier
from transformers import AutoModelForCausalLM, AutoTokenizer

TESTS = Path(__file__).resolve().parents[1]
TINY = TESTS / "checkpoints" / "qwen3-moe-bf16"
STORIES = json.loads((TINY / "expected.json").read_bytes())["texts"]
REAL_MODELS = {
    "granite": "ibm-granite/granite-3.1-1b-a400m-instruct",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
TOKENS = 200
IGNORE = ["lm_head", "re:.*mlp.gate$", "re:.*router$"]


def preset(name):
    return QuantizationModifier(targets="Linear", scheme=name, ignore=IGNORE)


def custom(weights, inputs=None, modifier=QuantizationModifier, **options):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    return modifier(config_groups={"group_0": group}, ignore=IGNORE, **options)


INT8 = {"num_bits": 8, "strategy": "channel"}
INT4 = {"num_bits": 4, "strategy": "group", "group_size": 32}
STATIC = {"num_bits": 8, "strategy": "tensor", "dynamic": False}
RECIPES = {
    "w8a8": lambda: preset("W8A8"),
    "w4a16": lambda: custom(INT4 | {"group_size": 64}),  # the preset's 128 does not divide SmolLM2's width
    "fp8": lambda: preset("FP8_DYNAMIC"),
    "mxfp8": lambda: preset("MXFP8"),
    "mxfp4a16": lambda: preset("MXFP4A16"),
    "w4a16_asymmetric": lambda: custom(INT4 | {"symmetric": False}),
    "w4a16_gptq": lambda: custom(INT4, modifier=GPTQModifier, actorder="weight"),
    "w8a8_static": lambda: custom(INT8, STATIC),
    "w8a8_static_asymmetric": lambda: custom(INT8, STATIC | {"symmetric": False}),
    "fp8_static": lambda: preset("FP8"),
}


def load(folder, dtype):
    """With a Linear module for each projection of each expert, which is what the tool quantizes."""
    with load_quantizable_moe():
        return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def compress(source, scheme, folder):
    model, tokenizer = load(source, torch.bfloat16), AutoTokenizer.from_pretrained(source)
    calibration = {}
    if "static" in scheme or "gptq" in scheme:
        rows = [{"input_ids": story["ids"], "attention_mask": [1] * len(story["ids"])} for story in STORIES]
        calibration = {"dataset": Dataset.from_list(rows), "num_calibration_samples": len(rows)}
    oneshot(model=model, processor=tokenizer, recipe=RECIPES[scheme](), **calibration)
    model.save_pretrained(folder)
    for file in Path(source).glob("tokenizer*"):
        shutil.copyfile(file, folder / file.name)


@torch.inference_mode()
def logprobs(model, prompt):
    tokens = torch.tensor(prompt)
    logits = model(tokens[None], use_cache=False).logits[0, :-1]
    return logits.log_softmax(-1).gather(-1, tokens[1:, None])[:, 0].tolist()


def make(case, folder):
    name, scheme = case.split("-")
    if name == "tiny":
        source, text = TINY, " ".join(story["text"] for story in STORIES)
    else:
        source = snapshot_download(REAL_MODELS[name], allow_patterns=["model*.safetensors", "*.json"])
        text = (TESTS / "data" / "prose.txt").read_text(encoding="utf-8")
    prompt = AutoTokenizer.from_pretrained(source).encode(text)[:TOKENS]
    compress(source, scheme, folder)

    model = load(folder, torch.float32)
    scores = {"prompt": prompt, "logprobs": logprobs(model, prompt)}
    model.apply(disable_quantization)
    scores["with_float_activations"] = logprobs(model, prompt)
    (folder / "scores.json").write_text(json.dumps(scores))


if __name__ == "__main__":
    torch.set_num_threads(1)
    for case in sys.argv[2:]:
        make(case, Path(sys.argv[1]) / case)
