"""What a request gives, and how that is read from a reply of the completions route."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


@dataclass
class Logprob:
    logprob: float
    rank: int | None  # from 1; None for a drawn token that is not among the alternatives
    decoded_token: str


@dataclass
class CompletionOutput:
    index: int
    text: str
    token_ids: list[int]
    finish_reason: str
    stop_reason: int | str | None
    # These two are None unless logprobs were asked for.
    cumulative_logprob: float | None
    logprobs: list[dict[int, Logprob]] | None


@dataclass
class RequestOutput:
    request_id: str
    prompt: str | None  # None if it was given as tokens
    prompt_token_ids: list[int]
    prompt_logprobs: list[dict[int, Logprob] | None] | None  # the first token has none
    outputs: list[CompletionOutput]
    finished: bool = True


def token_of(label: str) -> int:
    return int(label.removeprefix("token_id:"))


def scored_tokens(reply: Json) -> Iterator[int]:
    """Those whose texts read_reply() needs."""
    for choice in reply["choices"]:
        for labels in choice["logprobs"]["top_logprobs"] if choice["logprobs"] else []:
            yield from map(token_of, labels)


def read_choice(choice: Json, alternatives: int | None, texts: Mapping[int, str]) -> CompletionOutput:
    def read_position(values: dict[str, float], ranked: int) -> dict[int, Logprob]:
        return {
            token_of(label): Logprob(value, rank if rank <= ranked else None, texts[token_of(label)])
            for rank, (label, value) in enumerate(values.items(), start=1)
        }

    total, logprobs = None, None
    if alternatives is not None:
        total = sum(choice["logprobs"]["token_logprobs"])
        logprobs = [read_position(values, alternatives) for values in choice["logprobs"]["top_logprobs"]]
    fields = {name: choice[name] for name in ("index", "text", "token_ids", "finish_reason", "stop_reason")}
    return CompletionOutput(**fields, cumulative_logprob=total, logprobs=logprobs)


def read_reply(
    reply: Json, prompt: str | None, alternatives: int | None, texts: Mapping[int, str]
) -> RequestOutput:
    first = reply["choices"][0]
    prompt_logprobs = first["prompt_logprobs"] and [
        position and {int(token): Logprob(**fields) for token, fields in position.items()}
        for position in first["prompt_logprobs"]
    ]
    outputs = [read_choice(choice, alternatives, texts) for choice in reply["choices"]]
    return RequestOutput(reply["id"], prompt, first["prompt_token_ids"], prompt_logprobs, outputs)
