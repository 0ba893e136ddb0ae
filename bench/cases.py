"""Defines the cases in which moesaic is compared with the peer, and their targets."""

from dataclasses import dataclass

from bench import workload as w

ROOFLINE_TARGET = 0.85  # a case that reaches this share has met its target, whatever its ratio
HTTP_TARGET = 0.97


@dataclass(frozen=True)
class Case:
    target: float  # moesaic's speed over the peer's
    context: int  # the tokens of each prompt
    batch: int = 0  # the sequences that then decode; 0 times the prompt itself

    @property
    def name(self) -> str:
        """Returns the name that `moesaic bench` gives the case."""
        if not self.batch:
            return f"prefill {self.context}"
        return f"decode, batch {self.batch}" + (
            f" at {self.context}" if self.context != w.DECODE_CONTEXT else ""
        )


@dataclass(frozen=True)
class Group:
    """One load of a model serves all the cases of a group."""

    title: str
    weight_format: str
    cases: tuple[Case, ...]
    latent: bool = False  # the openPangu layer, where both engines score every token of a prompt

    def engine_flags(self) -> list[str]:
        prefill = [str(case.context) for case in self.cases if not case.batch]
        decode = [
            f"{case.batch}" if case.context == w.DECODE_CONTEXT else f"{case.batch}@{case.context}"
            for case in self.cases
            if case.batch
        ]
        return [
            f"--prefill={','.join(prefill)}",
            f"--decode-batches={','.join(decode)}",
            f"--decode-context={w.DECODE_CONTEXT}",
            f"--decode-steps={w.DECODE_STEPS}",
            f"--repeats={w.REPEATS}",
            *(["--score-prompts"] if self.latent else []),
        ]


PREFILLS = (Case(1.5, w.PREFILL_TOKENS), Case(1.5, w.LONG_CONTEXT))
ALONE = Case(1.15, w.DECODE_CONTEXT, 1)
BATCHED = Case(1.4, w.DECODE_CONTEXT, w.DECODE_BATCH)


def latent_cases(context: int) -> tuple[Case, ...]:
    return Case(1.25, context), Case(1.25, context, 1)


GROUPS = {
    "w8a8": Group("Qwen3-MoE W8A8", "W8A8", (*PREFILLS, ALONE, BATCHED, Case(1.4, w.LONG_CONTEXT, 1))),
    "w4a8": Group("Qwen3-MoE W4A8", "W4A8", (*PREFILLS, ALONE)),
    "mla": Group("MLA W8A8", "W8A8", latent_cases(w.PREFILL_TOKENS), latent=True),
    "mla-long": Group("MLA W8A8", "W8A8", latent_cases(w.LONG_CONTEXT), latent=True),
}
THROUGH_HTTP = Group("Qwen3-MoE W8A8", "W8A8", (PREFILLS[0], ALONE, BATCHED))
