"""How far moesaic may be from transformers in float32, measured on the judge alone.

moesaic computes in float32, but rounds the KV cache and each expert's output to 16 bits. Doing the same
inside transformers shows what that rounding costs on a given model and prompt.
"""

import contextlib
import inspect
from collections.abc import Iterator

import torch
from prompt_logprobs import judged_logprobs, mean_error
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

# The same roundings can fall differently, and a rounding can swap two experts that are nearly tied.
MARGIN = 2


@contextlib.contextmanager
def rounding_like_moesaic(model: torch.nn.Module, half: torch.dtype) -> Iterator[None]:
    def rounded(values):
        return values.to(half).float()

    def attend(module, query, key, value, *rest, **options):
        if plain := getattr(module, "qk_nope_head_dim", 0):  # the rest comes from latents, rounded below
            key = torch.cat([key[..., :plain], rounded(key[..., plain:])], -1)
        else:
            key, value = rounded(key), rounded(value)
        return inspect.getmodule(module).eager_attention_forward(module, query, key, value, *rest, **options)

    def combine(experts, inputs, _output):
        hidden, chosen, weights = inputs
        return sum(
            weight * rounded(experts.forward(hidden, expert, torch.ones_like(weight)))
            for expert, weight in zip(chosen.split(1, dim=-1), weights.split(1, dim=-1), strict=True)
        )

    AttentionInterface.register("rounded_cache", attend)
    AttentionMaskInterface.register("rounded_cache", eager_mask)
    original = model.config._attn_implementation
    model.set_attn_implementation("rounded_cache")
    by_name = {"experts": combine, "kv_a_layernorm": lambda _module, _inputs, latents: rounded(latents)}
    hooks = [
        module.register_forward_hook(hook)
        for name, module in model.named_modules()
        if (hook := by_name.get(name.rpartition(".")[2]))
    ]
    try:
        yield
    finally:
        model.set_attn_implementation(original)
        for hook in hooks:
            hook.remove()


def logprobs_and_bound(
    model: torch.nn.Module, prompt: list[int], half: torch.dtype
) -> tuple[torch.Tensor, float]:
    """The float32 logprobs, and the largest mean error from them that rounding to `half` explains."""
    exact = judged_logprobs(model, prompt)
    with rounding_like_moesaic(model, half):
        return exact, MARGIN * mean_error(judged_logprobs(model, prompt), exact)
