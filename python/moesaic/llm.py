import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from tqdm import tqdm

from moesaic import _native
from moesaic.outputs import RequestOutput, read_result
from moesaic.sampling_params import SamplingParams

Json = dict[str, Any]
# A prompt is text, or {"prompt": text}, or {"prompt_token_ids": ids}.
Prompt = str | Mapping[str, Any]
Conversation = Sequence[Mapping[str, Any]]
# None takes the defaults in the checkpoint's generation_config.json.
Params = SamplingParams | Sequence[SamplingParams] | None
# True shows a progress bar on standard error. A callable makes that bar, with the arguments of tqdm.
UseTqdm = bool | Callable[..., Any]


def as_flags(arguments: Mapping[str, object]) -> Iterator[str]:
    for keyword, value in arguments.items():
        name = keyword.replace("_", "-")
        if isinstance(value, bool) and keyword != "hf_token":
            yield f"--{name}" if value else f"--no-{name}"
        elif isinstance(value, dict):
            yield f"--{name}={json.dumps(value)}"
        elif isinstance(value, list | tuple):
            yield from [f"--{name}", *map(str, value)] if value else []
        elif value is not None and value is not False:
            yield f"--{name}={str(value).removeprefix('torch.') if keyword == 'dtype' else value}"


def as_json(body: Json) -> str:
    if body.get("logit_bias"):
        body = body | {"logit_bias": {int(token): bias for token, bias in body["logit_bias"].items()}}
    return json.dumps(body, default=lambda array: array.tolist())  # numpy and torch arrays become lists.


def run_batch(
    method: Callable[[Sequence[str], Callable[[int], object]], list[_native.RequestResult]],
    bodies: Sequence[Json],
    use_tqdm: UseTqdm,
) -> list[_native.RequestResult]:
    texts = [as_json(body) for body in bodies]
    if not use_tqdm or not texts:
        return method(texts, lambda _finished: None)
    make_bar = use_tqdm if callable(use_tqdm) else tqdm
    shown = 0
    with make_bar(total=len(texts), desc="Processed prompts", dynamic_ncols=True) as bar:

        def show(finished: int) -> None:
            nonlocal shown
            bar.update(finished - shown)
            shown = finished

        return method(texts, show)


class LLM:
    """A loaded model. A refusal is an LlmError, which is a ValueError, and cancels the rest of its batch."""

    def __init__(self, model: str | os.PathLike[str], **arguments: object) -> None:
        """`model` is a checkpoint folder or a hub id. The keywords are flags of `moesaic serve`."""
        self._llm = _native.Llm(os.fspath(model), list(as_flags(arguments)))
        self.max_model_len: int = self._llm.max_model_len

    def generate(
        self, prompts: Prompt | Sequence[Prompt], sampling_params: Params = None, *, use_tqdm: UseTqdm = True
    ) -> list[RequestOutput]:
        """The outputs are in the order of the prompts."""
        listed = [prompts] if isinstance(prompts, str | Mapping) else prompts
        given: list[Mapping[str, Any]] = [
            {"prompt": prompt} if isinstance(prompt, str) else prompt for prompt in listed
        ]
        bodies = self._fields_for_each(sampling_params, len(given))
        for body, prompt in zip(bodies, given, strict=True):
            has_tokens = "prompt_token_ids" in prompt
            body["prompt"] = list(prompt["prompt_token_ids"]) if has_tokens else prompt.get("prompt")
        results = run_batch(self._llm.generate, bodies, use_tqdm)
        return [
            read_result(result, prompt.get("prompt")) for result, prompt in zip(results, given, strict=True)
        ]

    def chat(
        self,
        messages: Conversation | Sequence[Conversation],
        sampling_params: Params = None,
        *,
        use_tqdm: UseTqdm = True,
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        tools: Sequence[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        add_special_tokens: bool | None = None,
    ) -> list[RequestOutput]:
        """As in vLLM, `text` keeps the reasoning and the tool calls. Each output also has them apart."""
        conversations = [messages] if messages and isinstance(messages[0], Mapping) else messages
        settings = {
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            "add_special_tokens": add_special_tokens,
            "tools": tools,
            "chat_template_kwargs": chat_template_kwargs,
        }
        bodies = self._fields_for_each(sampling_params, len(conversations))
        for body, conversation in zip(bodies, conversations, strict=True):
            count = body.get("logprobs")
            body.update(settings, messages=conversation, logprobs=count is not None, top_logprobs=count)
        return [read_result(result, result.prompt) for result in run_batch(self._llm.chat, bodies, use_tqdm)]

    def reset_prefix_cache(self) -> bool:
        """Running requests are unharmed. The result is False only if the engine has failed."""
        return self._llm.reset_prefix_cache()

    def _fields_for_each(self, params: Params, count: int) -> list[Json]:
        if params is None:
            return [{"max_tokens": SamplingParams.max_tokens} for _ in range(count)]
        listed = [params] * count if isinstance(params, SamplingParams) else params
        if len(listed) != count:
            raise ValueError(f"there are {count} prompts and {len(listed)} sampling_params")
        context = self.max_model_len
        return [
            asdict(each)
            | {"max_tokens": context if each.max_tokens is None else min(each.max_tokens, context)}
            for each in listed
        ]
