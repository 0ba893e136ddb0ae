"""run_msmodelslim.py OUT CASE...: makes OUT/CASE with Huawei's msmodelslim, and scores a text with it.

The scores are those of the simulated quantization that the tool leaves in the model.
"""

import json
import shutil
import sys
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from msmodelslim.pytorch.llm_ptq.llm_ptq_tools import Calibrator, QuantConfig
from prompt_logprobs import judged_logprobs
from run_llm_compressor import load as load_with_linear_experts
from transformers import AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TESTS = Path(__file__).resolve().parents[1]
TEXT = (TESTS / "data" / "prose.txt").read_text(encoding="utf-8")
TOKENS = 200
SCHEMES = {
    "w8a8_dynamic": {"w_bit": 8, "a_bit": 8, "is_dynamic": True},
    "w8a8": {"w_bit": 8, "a_bit": 8, "act_method": 1},
    "w8a16": {"w_bit": 8, "a_bit": 16, "w_sym": False},
}
WRITERS = {"legacy": "safe_tensor", "v1": "ascendV1"}


def load(name):
    """Returns the folder, the model with a Linear module for each projection of an expert, and a prompt."""
    if name == "smol":
        source = Path(snapshot_download(MODEL, allow_patterns=["model*.safetensors", "*.json"]))
        prompt = AutoTokenizer.from_pretrained(source).encode(TEXT)[:TOKENS]
    else:
        source = TESTS / "checkpoints" / name
        prompt = json.loads((source / "expected.json").read_bytes())["prompts"][1]
    return source, load_with_linear_experts(source, dtype=torch.float32), prompt


def make(case, folder):
    name, scheme, writer = case.split("-")
    source, model, prompt = load(name)
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())  # the tool cannot save tied ones
    for router in (module for module in model.modules() if hasattr(module, "e_score_correction_bias")):
        router.e_score_correction_bias = torch.nn.Parameter(router.e_score_correction_bias)  # nor buffers
    for router in (module for module in model.modules() if hasattr(module, "tid2eid")):
        router.tid2eid = torch.nn.Parameter(router.tid2eid, requires_grad=False)
    scores = {"prompt": prompt, "unquantized": judged_logprobs(model, prompt).tolist()}

    # One scale for all tokens cannot cover the outliers that enter down_proj, so the tool's recipes skip it.
    endings = ("shared_expert_gate", "in_proj_ba", "o_a_proj", *(["down_proj"] if scheme == "w8a8" else []))
    skipped = [layer for layer, _ in model.named_modules() if layer.endswith(endings)]
    skipped += [
        layer
        for layer, module in model.named_modules()
        if "visual" in layer and isinstance(module, torch.nn.Linear)
    ]
    settings = QuantConfig(dev_type="cpu", disable_names=["lm_head", *skipped], **SCHEMES[scheme])
    # Weights alone need no calibration, which fails if an expert gets no token.
    data = [] if scheme == "w8a16" else [[torch.tensor([prompt])]]
    calibrator = Calibrator(model, settings, calib_data=data, disable_level="L0")
    calibrator.run()
    scores["logprobs"] = judged_logprobs(calibrator.model, prompt).tolist()

    folder.mkdir(mode=0o750, parents=True, exist_ok=True)
    calibrator.save(str(folder), save_type=[WRITERS[writer]])
    for file in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(source / file, folder / file)
    (folder / "scores.json").write_text(json.dumps(scores))


if __name__ == "__main__":
    for case in sys.argv[2:]:
        make(case, Path(sys.argv[1]).resolve() / case)
