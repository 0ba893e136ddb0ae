from collections.abc import Callable, Sequence

class LlmError(ValueError): ...

class ChoiceResult:
    text: str
    reasoning: str
    content: str
    tool_calls: list[tuple[str, str, str]]
    token_ids: list[int]
    logprobs: list[list[tuple[int, float, int | None, str]]] | None
    finish_reason: str
    stop_reason: int | str | None

class RequestResult:
    id: str
    prompt: str | None
    prompt_token_ids: list[int]
    prompt_logprobs: list[list[tuple[int, float, int | None, str]]] | None
    choices: list[ChoiceResult]

class Llm:
    max_model_len: int
    def __init__(self, model: str, flags: Sequence[str], /) -> None: ...
    def reset_prefix_cache(self) -> bool: ...
    def generate(
        self, bodies: Sequence[str], progress: Callable[[int], object], /
    ) -> list[RequestResult]: ...
    def chat(self, bodies: Sequence[str], progress: Callable[[int], object], /) -> list[RequestResult]: ...
