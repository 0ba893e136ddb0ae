"""The results of a request."""

from dataclasses import dataclass, field

from moesaic import _native


@dataclass
class Logprob:
    logprob: float
    rank: int | None  # Ranks count from 1. A sampled token that is not among the alternatives has none.
    decoded_token: str


@dataclass
class ToolCall:
    id: str
    name: str
    arguments: str  # a JSON object


@dataclass
class CompletionOutput:
    index: int
    text: str  # as the model wrote it, with its reasoning and tool calls
    token_ids: list[int]
    finish_reason: str
    stop_reason: int | str | None
    # Both logprob fields are None unless logprobs were asked for.
    cumulative_logprob: float | None
    logprobs: list[dict[int, Logprob]] | None
    # The last three fields are the parts of `text`, as `reasoning_parser` and `tool_call_parser` find them.
    reasoning: str | None = None
    content: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)


@dataclass
class RequestOutput:
    request_id: str
    prompt: str | None  # A prompt that was given as tokens has no text.
    prompt_token_ids: list[int]
    prompt_logprobs: list[dict[int, Logprob] | None] | None  # The first token has None.
    outputs: list[CompletionOutput]
    finished: bool = True


def read_position(entries: list[tuple[int, float, int | None, str]]) -> dict[int, Logprob]:
    return {token: Logprob(logprob, rank, text) for token, logprob, rank, text in entries}


def read_choice(index: int, choice: _native.ChoiceResult) -> CompletionOutput:
    tokens, positions = choice.token_ids, choice.logprobs
    total, logprobs = None, None
    if positions is not None:
        logprobs = [read_position(entries) for entries in positions]
        total = sum(position[token].logprob for token, position in zip(tokens, logprobs, strict=True))
    return CompletionOutput(
        index=index,
        text=choice.text,
        token_ids=tokens,
        finish_reason=choice.finish_reason,
        stop_reason=choice.stop_reason,
        cumulative_logprob=total,
        logprobs=logprobs,
        reasoning=choice.reasoning or None,
        content=choice.content,
        tool_calls=[ToolCall(*call) for call in choice.tool_calls],
    )


def read_result(result: _native.RequestResult, prompt: str | None) -> RequestOutput:
    positions = result.prompt_logprobs
    return RequestOutput(
        request_id=result.id,
        prompt=prompt,
        prompt_token_ids=result.prompt_token_ids,
        prompt_logprobs=None if positions is None else [None, *map(read_position, positions)],
        outputs=[read_choice(index, choice) for index, choice in enumerate(result.choices)],
    )
