"""The draft layers, against draft_reference.py and sparse_draft_reference.py on transformers' states.

Verification hides a wrong draft from every reply. So one test reads the layer's logprobs, and the other
predicts how many drafts a server accepts.
"""

import json
import subprocess

import pytest
import torch
from draft_layers import with_draft_layer
from draft_reference import DraftLayer
from moesaic_server import BINARY, CHECKPOINTS, PATIENCE, Server, expected
from prompt_logprobs import mean_error
from rounding_bound import MARGIN, rounding_like_moesaic
from safetensors.torch import load_file, save_file
from sparse_draft_reference import SPARSE_LAYERS, load_model

METHODS = {
    "qwen3_5": "mtp",
    "qwen3_5_moe": "qwen3_5_mtp",
    "qwen3_next": "qwen3_next_mtp",
    "glm4_moe": "glm4_moe_mtp",
}
# Both sides compute in float32, so only the order of sums differs.
SAME_ARITHMETIC = 1e-4


def backbone_states(backbone, text):
    """Returns each position's state after the final norm."""
    return backbone.model(input_ids=torch.tensor([text]), use_cache=False).last_hidden_state[0]


def two_draft_logits(layer, states, text, row, first_token=None):
    """Returns the logits of tokens row + 2 and row + 3. The latter follows `first_token`, or the best."""
    first = layer.states(states[: row + 1], text[1 : row + 2])[-1]
    token = int(layer.logits(first).argmax()) if first_token is None else first_token
    second = layer.states(torch.cat([states[: row + 1], first[None]]), [*text[1 : row + 2], token])[-1]
    return layer.logits(torch.stack([first, second]))


def draft_logprobs(layer, states, text):
    rows = range(len(text) - 3)
    logprobs = torch.stack([two_draft_logits(layer, states, text, row, text[row + 2]) for row in rows])
    tokens = torch.tensor([text[row + 2 : row + 4] for row in rows])
    return logprobs.log_softmax(-1).gather(-1, tokens[..., None])[..., 0]


def computed_logprobs(folder, text, *dtype):
    lines = subprocess.run(
        [BINARY.parent / "tests" / "draft_filter", folder, *dtype],
        input=" ".join(map(str, text)),
        stdout=subprocess.PIPE,
        text=True,
        timeout=PATIENCE,
        check=True,
    ).stdout.splitlines()
    return torch.tensor([[float(word) for word in line.split()] for line in lines])


@pytest.mark.parametrize("name", METHODS)
@torch.inference_mode()
def test_the_logprobs_of_first_and_second_drafts(name, tmp_path):
    folder = with_draft_layer(CHECKPOINTS / name, tmp_path)
    text = expected(name)["prompts"][1]
    backbone = load_model(CHECKPOINTS / name)
    exact = draft_logprobs(DraftLayer(folder), backbone_states(backbone, text), text)
    with rounding_like_moesaic(backbone, torch.bfloat16):
        rounded = draft_logprobs(DraftLayer(folder, torch.bfloat16), backbone_states(backbone, text), text)

    computed = computed_logprobs(folder, text)
    for draft in range(2):
        error = mean_error(computed[:, draft], exact[:, draft])
        bound = MARGIN * mean_error(rounded[:, draft], exact[:, draft])
        print(f"draft {draft + 1}: mean error {error:.2g}; bound {bound:.2g}")
        assert error <= bound


@pytest.mark.parametrize("name", SPARSE_LAYERS)
@torch.inference_mode()
def test_the_logprobs_of_drafts_with_sparse_attention(name, tmp_path):
    """The text is long enough for the indexers to drop keys. In bf16, a random indexer would drop others."""
    folder = with_draft_layer(CHECKPOINTS / name, tmp_path / "model")
    text = expected(name)["prompts"][1][:100]
    layer = SPARSE_LAYERS[name](folder, tmp_path / "layer")
    exact = draft_logprobs(layer, layer.first_states(load_model(CHECKPOINTS / name), text), text)
    computed = computed_logprobs(folder, text, "float32")
    errors = [mean_error(computed[:, draft], exact[:, draft]) for draft in range(2)]
    print(f"{name}: mean errors {errors[0]:.2g} and {errors[1]:.2g}")
    assert max(errors) <= SAME_ARITHMETIC


def favour_a_few_tokens(folder):
    """With one of four tokens nearly always the best, a random layer's drafts are often right."""
    tensors = load_file(folder / "model.safetensors")
    key = next((name for name in tensors if name.endswith("head.weight")), "lm_head.weight")
    (embedding,) = (
        value
        for name, value in tensors.items()
        if name.endswith("embed_tokens.weight") or name == "embed.weight"
    )
    head = tensors.get(key, embedding).clone()
    head[2:4] = -head[:2]
    head[4:] = 0
    save_file(tensors | {key: head}, folder / "model.safetensors")


def predict_acceptance(layer, states, text, prompt_length):
    """Returns how many drafts are made and accepted on the way to the end of `text`, two at a time."""
    made = accepted = 0
    length = prompt_length + 1
    while length < len(text):
        drafts = two_draft_logits(layer, states, text, length - 2).argmax(-1)[: len(text) - length - 1]
        right = int((drafts == torch.tensor(text[length : length + len(drafts)])).cumprod(0).sum())
        made, accepted, length = made + len(drafts), accepted + right, length + right + 1
    return made, accepted


@pytest.mark.parametrize(("name", "method"), (METHODS | dict.fromkeys(SPARSE_LAYERS, "mtp")).items())
@pytest.mark.parametrize("flags", [(), ("-tp", 2, "--literal-ranks")], ids=["one rank", "tp2"])
@torch.inference_mode()
def test_a_server_accepts_the_drafts_that_pytorch_predicts(name, method, flags, tmp_path):
    folder = with_draft_layer(CHECKPOINTS / name, tmp_path / "model")
    favour_a_few_tokens(folder)
    backbone = load_model(CHECKPOINTS / name)
    layer = DraftLayer(folder) if name in METHODS else SPARSE_LAYERS[name](folder, tmp_path / "layer")
    first_states = backbone_states if name in METHODS else layer.first_states
    source = expected(name)["prompts"][2]
    prompts = [source[first : first + 5 + first // 2] for first in range(0, 160, 10)]
    speculation = json.dumps({"method": method, "num_speculative_tokens": 2})
    # Counts must be equal, so both sides compute in float32: bf16 operands can swap two nearly tied drafts.
    with Server(folder, "--dtype", "float32", "--speculative-config", speculation, *flags) as server:
        reply = server.complete(
            prompt=prompts, max_tokens=8, temperature=0, ignore_eos=True, return_token_ids=True
        )
        metrics = server.metrics()

    counts = []
    for prompt, choice in zip(prompts, reply["choices"], strict=True):
        text = prompt + choice["token_ids"]
        counts.append(predict_acceptance(layer, first_states(backbone, text), text, len(prompt)))
    made, accepted = map(sum, zip(*counts, strict=True))
    print(f"{accepted} of {made} drafts accepted")
    assert 0 < accepted < made
    assert metrics["spec_decode_num_draft_tokens_total"] == made
    assert metrics["spec_decode_num_accepted_tokens_total"] == accepted
