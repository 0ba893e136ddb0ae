"""The logprob of each prompt token after the first, according to moesaic and to transformers."""

import torch
from moesaic_server import Server

torch.set_num_threads(1)


def served_logprobs(server: Server, prompt: list[int]) -> torch.Tensor:
    reply = server.complete(prompt=prompt, max_tokens=0, echo=True, logprobs=0)
    return torch.tensor(reply["choices"][0]["logprobs"]["token_logprobs"][1:])


@torch.inference_mode()
def judged_logprobs(model: torch.nn.Module, prompt: list[int]) -> torch.Tensor:
    tokens = torch.tensor(prompt)
    logits = model(tokens[None], use_cache=False).logits[0, :-1]
    return logits.log_softmax(-1).gather(-1, tokens[1:, None])[:, 0]


def mean_error(left: torch.Tensor, right: torch.Tensor) -> float:
    return (left - right).abs().mean().item()
