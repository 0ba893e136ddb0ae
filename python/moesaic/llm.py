import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from moesaic import _native
from moesaic.outputs import Json, RequestOutput, read_reply, scored_tokens
from moesaic.sampling_params import SamplingParams

# Text, or {"prompt": text}, or {"prompt_token_ids": ids}.
Prompt = str | Mapping[str, Any]
Conversation = Sequence[Mapping[str, Any]]
# None takes the defaults in the checkpoint's generation_config.json.
Params = SamplingParams | Sequence[SamplingParams] | None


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
    return json.dumps(body, default=lambda array: array.tolist())  # of numpy or torch


def fields_for_each(params: Params, count: int) -> list[Json]:
    if params is None or isinstance(params, SamplingParams):
        return [asdict(params) if params else {} for _ in range(count)]
    if len(params) != count:
        raise ValueError(f"there are {count} prompts and {len(params)} sampling_params")
    return [asdict(each) for each in params]


class LLM:
    """A loaded model. A refusal is an LlmError, which is a ValueError, and cancels the rest of its batch."""

    def __init__(self, model: str | os.PathLike[str], **arguments: object) -> None:
        """`model` is a checkpoint folder or a hub id. The keywords are flags of `moesaic serve`."""
        self._llm = _native.Llm(os.fspath(model), list(as_flags(arguments)))
        self.max_model_len: int = self._post("/tokenize", [{"prompt": ""}])[0]["max_model_len"]

    def generate(
        self, prompts: Prompt | Sequence[Prompt], sampling_params: Params = None, *, use_tqdm: bool = False
    ) -> list[RequestOutput]:
        """The outputs are in the order of the prompts. There is no progress bar, whatever `use_tqdm` says."""
        listed = [prompts] if isinstance(prompts, str | Mapping) else prompts
        given: list[Mapping[str, Any]] = [
            {"prompt": prompt} if isinstance(prompt, str) else prompt for prompt in listed
        ]
        texts = [prompt.get("prompt") for prompt in given]
        untokenized = (
            {"prompt": prompt.get("prompt")} for prompt in given if "prompt_token_ids" not in prompt
        )
        tokenized = iter(self._post("/tokenize", untokenized))
        tokens = [
            list(prompt["prompt_token_ids"]) if "prompt_token_ids" in prompt else next(tokenized)["tokens"]
            for prompt in given
        ]
        return self._complete(tokens, texts, sampling_params)

    def chat(
        self,
        messages: Conversation | Sequence[Conversation],
        sampling_params: Params = None,
        *,
        use_tqdm: bool = False,
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        tools: Sequence[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        add_special_tokens: bool | None = None,
    ) -> list[RequestOutput]:
        """As in vLLM, reasoning and tool calls stay in the text."""
        conversations = [messages] if messages and isinstance(messages[0], Mapping) else messages
        settings = {
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            "add_special_tokens": add_special_tokens,
            "tools": tools,
            "chat_template_kwargs": chat_template_kwargs,
        }
        rendered = self._post("/tokenize", ({"messages": each, **settings} for each in conversations))
        tokens = [reply["tokens"] for reply in rendered]
        # The reply to a new turn may open with reasoning, which a constraint and stop strings wait for.
        fields = {"prompt_template_kwargs": dict(chat_template_kwargs or {})} if add_generation_prompt else {}
        return self._complete(tokens, self._detokenize(tokens), sampling_params, **fields)

    def _complete(
        self, prompts: Sequence[list[int]], texts: Sequence[str | None], params: Params, **fields: object
    ) -> list[RequestOutput]:
        bodies = fields_for_each(params, len(prompts))
        for body, prompt in zip(bodies, prompts, strict=True):
            body.update(fields, prompt=prompt, return_token_ids=True, return_tokens_as_token_ids=True)
            if params is not None:  # the route would refuse a limit that does not fit
                room = max(1, self.max_model_len - len(prompt))
                body["max_tokens"] = room if body["max_tokens"] is None else min(body["max_tokens"], room)
        replies = self._post("/v1/completions", bodies)

        scored = list({token for reply in replies for token in scored_tokens(reply)})
        # A text's first token may lose its leading space, and its second does not.
        once, twice = (self._detokenize([token] * count for token in scored) for count in (1, 2))
        pieces = {token: both[len(first) :] for token, first, both in zip(scored, once, twice, strict=True)}
        return [
            read_reply(reply, text, body.get("logprobs"), pieces)
            for reply, text, body in zip(replies, texts, bodies, strict=True)
        ]

    def _detokenize(self, sequences: Iterable[list[int]]) -> list[str]:
        return [
            reply["prompt"] for reply in self._post("/detokenize", ({"tokens": ids} for ids in sequences))
        ]

    def _post(self, route: str, bodies: Iterable[Json]) -> list[Json]:
        return [json.loads(reply) for reply in self._llm.post(route, [as_json(body) for body in bodies])]
