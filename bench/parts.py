"""The parts of the benchmark. In each the engines take turns, since a machine's speed drifts."""

import json
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import mla_model, mla_report, qwen_model, report, serving_report, tokenizer
from bench import mla_workload as m
from bench import workload as w
from bench.engine import DEFAULT, VARIANTS, Engine, Result
from bench.peer import Peer, PeerResult, PeerVariant, build_shim
from bench.report import Report
from bench.server import serving, stream
from bench.serving_report import ServingRound


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def written_once(path: Path, write: Callable[[Path], None]) -> Path:
    """A write that is interrupted never gets the final name."""
    if not path.exists():
        note(f"Writing {path}")
        draft = path.with_stem(f"{path.stem}-draft")
        write(draft)
        draft.rename(path)
    return path


@dataclass(frozen=True)
class Setup:
    folder: Path
    engine: Engine
    peer: Peer | None
    rounds: int

    def each_round(self) -> Iterator[str]:
        return (f"Round {number} of {self.rounds}" for number in range(1, self.rounds + 1))

    def qwen_checkpoint(self, weight_format: str) -> Path:
        write = partial(qwen_model.write_checkpoint, qwen_model.CONFIG, weight_format)
        return written_once(self.folder / f"qwen3-moe-{weight_format.lower()}", write)

    def peer_variants(self, name: str, write_gguf: Callable[[Path], None]) -> list[PeerVariant]:
        if not (peer := self.peer):
            return []
        q8_0 = written_once(self.folder / f"{name}-q8_0.gguf", write_gguf)
        variants = [PeerVariant("Q8_0 repacked" if peer.repacks else "Q8_0", q8_0, repack=peer.repacks)]
        if peer.knows_q8_k_r8:
            model = written_once(self.folder / f"{name}-q8_k_r8.gguf", partial(peer.write_q8_k_r8, q8_0))
            variants.append(PeerVariant("Q8_K_R8", model))
        return variants


def measure_qwen(setup: Setup) -> Report:
    engine, peer = setup.engine, setup.peer
    checkpoints = {name: setup.qwen_checkpoint(name) for name in qwen_model.TYPES}
    w8a8 = checkpoints[DEFAULT.weight_format]
    peer_variants = setup.peer_variants("qwen3-moe", partial(qwen_model.write_gguf, w8a8))
    shim = setup.folder / "random_tokens.so"
    if peer:
        build_shim(shim, w.VOCABULARY, every_output=False)

    # A run of its own, since measuring bandwidth takes a large buffer.
    note("Measuring peak memory")
    memory_run = engine.measure(w8a8, DEFAULT, roofline=False, repeats=1)

    rounds: dict[str, list[Result]] = {variant.name: [] for variant in VARIANTS}
    peer_results: list[PeerResult] = []
    for title in setup.each_round():
        for variant in VARIANTS:
            note(f"{title}: moesaic, {variant.name}")
            checkpoint = checkpoints[variant.weight_format]
            rounds[variant.name].append(engine.measure(checkpoint, variant, roofline=variant is DEFAULT))
        if peer:
            for peer_variant in peer_variants:
                note(f"{title}: {peer.name}, {peer_variant.name}")
                peer_results.append(peer.measure(peer_variant, memory_run["threads"], shim))
    return report.summarize(rounds, memory_run, peer.name if peer else "", peer_results)


def measure_mla(setup: Setup) -> Report:
    peer = setup.peer
    checkpoint = written_once(setup.folder / "pangu-w8a8", mla_model.write_checkpoint)
    peer_variants = setup.peer_variants("pangu", partial(mla_model.write_gguf, checkpoint))
    shim = setup.folder / "every_output.so"
    if peer:
        build_shim(shim, m.VOCABULARY, every_output=True)

    def bench(prefill: int, context: int, repeats: int, *flags: str) -> Result:
        sizes = [f"--prefill={prefill}", f"--decode-context={context}", f"--decode-steps={m.DECODE_STEPS}"]
        return setup.engine.bench(checkpoint, [*sizes, "--decode-batches=1", f"--repeats={repeats}", *flags])

    one_draft = json.dumps({"method": "mtp", "num_speculative_tokens": 1})
    by_context: dict[int, list[Result]] = {context: [] for context in m.REPEATS}
    paired: list[Result] = []
    peer_results: list[PeerResult] = []
    for title in setup.each_round():
        note(f"{title}: moesaic, eager and one-draft steps")
        paired.append(
            bench(1, m.SHORT_CONTEXT, 1, "--no-roofline", "--replay-gain", "--speculative-config", one_draft)
        )
        for context, repeats in m.REPEATS.items():
            note(f"{title}: moesaic, latent attention at {context}")
            by_context[context].append(bench(context, context, repeats, "--score-prompts"))
            if peer:
                for variant in peer_variants:
                    note(f"{title}: {peer.name}, {variant.name} at {context}")
                    peer_results.append(peer.measure_mla(variant, paired[0]["threads"], context, shim))
    return mla_report.summarize(by_context, paired, peer.name if peer else "", peer_results)


def measure_serving(setup: Setup) -> Report:
    engine = setup.engine
    model = setup.qwen_checkpoint(DEFAULT.weight_format)
    write_hollow = partial(qwen_model.write_checkpoint, qwen_model.HOLLOW_CONFIG, DEFAULT.weight_format)
    hollow = written_once(setup.folder / "qwen3-moe-hollow", write_hollow)
    tokenizer.write_tokenizer(model, w.VOCABULARY)
    tokenizer.write_tokenizer(hollow, w.FULL_VOCABULARY)
    words, draws = tokenizer.words(w.VOCABULARY), random.Random(0)

    def text(tokens: int) -> str:
        return "".join(f" {word}" for word in draws.choices(words, k=tokens))

    rounds = []
    for title in setup.each_round():
        note(f"{title}: moesaic, through HTTP")
        with serving(engine.binary, model, engine.flags) as port:
            # The first request would pay for touching the buffers' pages.
            stream(port, "/v1/completions", {"prompt": text(w.CACHED_PROMPT_TOKENS), "max_tokens": 1})
            request = {"prompt": text(w.CACHED_PROMPT_TOKENS), "max_tokens": 1}
            cold, warm = (stream(port, "/v1/completions", request) for _ in range(2))
        with serving(engine.binary, hollow, engine.flags) as port:
            chat = {"max_tokens": w.REPLY_TOKENS, "temperature": 0.6, "top_p": 0.95}
            conversations = [[{"role": "user", "content": text(w.PREFILL_TOKENS)}] for _ in range(w.REPEATS)]
            replies = [
                stream(port, "/v1/chat/completions", {**chat, "messages": each}) for each in conversations
            ]
        decode = engine.bench(model, ["--prefill=1", "--decode-batches=1", "--no-roofline"])["cases"][1]
        fastest = min(replies, key=lambda reply: reply.seconds)
        rounds.append(ServingRound(cold, warm, fastest, decode["weight_bytes_per_second"]))
    return serving_report.summarize(rounds)


PARTS = {
    "qwen": (measure_qwen, report.render),
    "mla": (measure_mla, mla_report.render),
    "serving": (measure_serving, serving_report.render),
}
