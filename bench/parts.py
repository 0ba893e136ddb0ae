"""Defines the parts of the benchmark. In each the engines take turns, since a machine's speed drifts."""

import json
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

from bench import (
    draft_report,
    gains_report,
    growth,
    mla_model,
    nodes,
    qwen_gguf,
    qwen_model,
    ranks_report,
    serving_report,
    tokenizer,
)
from bench import mla_workload as m
from bench import workload as w
from bench.cases import THROUGH_HTTP, Group
from bench.engine import DEFAULT, VARIANTS, Engine, Result
from bench.peer import Peer, PeerVariant, build_shim
from bench.report import Report
from bench.server import serving, stream, time_case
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

    def large_qwen_checkpoint(self) -> Path:
        write = partial(qwen_model.write_checkpoint, qwen_model.LARGE_CONFIG, "W8A8")
        return written_once(self.folder / "qwen3-moe-235b-w8a8", write)

    def latent_checkpoint(self) -> Path:
        return written_once(self.folder / "pangu-w8a8", mla_model.write_checkpoint)

    def peer_variants(self, peer: Peer, group: Group) -> list[PeerVariant]:
        """Returns the peer's formats of the group's width, all made from the W8A8 checkpoint."""

        def write_q8_0(path: Path) -> None:
            if group.latent:
                mla_model.write_gguf(self.latent_checkpoint(), path)
            else:
                qwen_gguf.write_gguf(self.qwen_checkpoint("W8A8"), path)

        name = "pangu" if group.latent else "qwen3-moe"
        q8_0 = written_once(self.folder / f"{name}-q8_0.gguf", write_q8_0)

        def requantized(suffix: str, four_bit_experts: bool) -> Path:
            write = partial(peer.requantize, q8_0, four_bit_experts=four_bit_experts)
            return written_once(self.folder / f"{name}-{suffix}.gguf", write)

        if group.weight_format == "W4A8":
            return [PeerVariant("Q4_0 experts", requantized("q4_0", True), repack=peer.repacks)]
        variants = [PeerVariant("Q8_0", q8_0, repack=peer.repacks)]
        if peer.knows_q8_k_r8:
            variants.append(PeerVariant("Q8_K_R8", requantized("q8_k_r8", False)))
        return variants


def compare(group: Group, setup: Setup) -> Iterator[Report]:
    """Yields the results so far, after each run."""
    peer = setup.peer
    checkpoint = setup.latent_checkpoint() if group.latent else setup.qwen_checkpoint(group.weight_format)
    variants = setup.peer_variants(peer, group) if peer else []
    shim = setup.folder / "peer_shim.so"
    if peer:
        build_shim(shim, m.VOCABULARY if group.latent else w.VOCABULARY, every_output=group.latent)
    results: Report = {"engine": [], "peer": []}
    for title in setup.each_round():
        note(f"{title}: {group.title}, moesaic")
        results["engine"].append(setup.engine.bench(checkpoint, group.engine_flags()))
        yield results
        if not peer:
            continue
        for variant in variants:
            note(f"{title}: {group.title}, {peer.name}, {variant.name}")
            results["peer"].append(peer.measure(variant, group, results["engine"][0]["threads"], shim))
            yield results


def compare_with_http(setup: Setup) -> Iterator[Report]:
    """The server stays loaded while the engine is timed, since it uses no processor time when idle."""
    model = setup.qwen_checkpoint(THROUGH_HTTP.weight_format)
    tokenizer.write_tokenizer(model, w.VOCABULARY)
    draws = random.Random(0)
    results: Report = {"engine": [], "http": []}
    with serving(setup.engine.binary, model, setup.engine.flags) as port:
        for title in setup.each_round():
            note(f"{title}: the engine, and then the same through HTTP")
            results["engine"].append(
                setup.engine.bench(model, [*THROUGH_HTTP.engine_flags(), "--no-roofline"])
            )
            results["http"].append({case.name: time_case(port, case, draws) for case in THROUGH_HTTP.cases})
            yield results


def measure_gains(setup: Setup) -> Report:
    engine = setup.engine
    checkpoints = {name: setup.qwen_checkpoint(name) for name in qwen_model.TYPES}
    # This needs a run of its own, since measuring bandwidth takes a large buffer.
    note("Measuring peak memory")
    memory_run = engine.measure(checkpoints[DEFAULT.weight_format], DEFAULT, roofline=False, repeats=1)

    rounds: dict[str, list[Result]] = {variant.name: [] for variant in VARIANTS}
    for title in setup.each_round():
        for variant in VARIANTS:
            note(f"{title}: moesaic, {variant.name}")
            checkpoint = checkpoints[variant.weight_format]
            rounds[variant.name].append(engine.measure(checkpoint, variant, roofline=variant is DEFAULT))
    return gains_report.summarize(rounds, memory_run)


def measure_drafts(setup: Setup) -> Report:
    flags = [
        *("--decode-batches=1", f"--decode-context={m.DRAFT_CONTEXT}", f"--decode-steps={m.DRAFT_STEPS}"),
        *("--repeats=1", "--no-roofline", "--replay-gain"),
        *("--speculative-config", json.dumps({"method": "mtp", "num_speculative_tokens": 1})),
    ]
    paired = []
    for title in setup.each_round():
        note(f"{title}: moesaic, eager and one-draft steps")
        paired.append(setup.engine.bench(setup.latent_checkpoint(), flags))
    return draft_report.summarize(paired)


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
        decode = engine.bench(model, ["--decode-batches=1", "--no-roofline"])["cases"][0]
        fastest = min(replies, key=lambda reply: reply.seconds)
        rounds.append(ServingRound(cold, warm, fastest, decode["weight_bytes_per_second"]))
    return serving_report.summarize(rounds)


def measure_ranks(setup: Setup) -> Report:
    def literal(ranks: int) -> list[str]:
        return [f"--tensor-parallel-size={ranks}", "--literal-ranks", "--no-roofline"]

    note("Two ranks, in turns with one")
    cases = [f"--prefill={w.PREFILL_TOKENS}", f"--decode-batches=1,{w.DECODE_BATCH}"]
    paired = setup.engine.bench(setup.qwen_checkpoint("W8A8"), [*literal(2), *cases, "--ranks-gain"])

    layouts = []
    batched = [f"--decode-batches={w.DECODE_BATCH}", "--repeats=1", "--fusion-gain"]
    for ranks, whole in product((2, 8), (False, True)):
        note(f"{ranks} ranks, fused and unfused")
        flags = [*literal(ranks), *batched, *(["--enable-expert-parallel"] if whole else [])]
        (case,) = setup.engine.bench(setup.large_qwen_checkpoint(), flags)["cases"]
        layouts.append({"ranks": ranks, "whole": whole, **case})
    return {"paired": paired, "layouts": layouts}


def measure_nodes(setup: Setup) -> Report:
    models = {
        "Qwen3-235B": (setup.large_qwen_checkpoint(), w.VOCABULARY),
        "Pangu-718B": (setup.latent_checkpoint(), m.VOCABULARY),
    }
    rows = []
    for (name, (model, vocabulary)), count in product(models.items(), (2, 4, 8)):
        note(f"A layer of {name} on {count} nodes")
        tokenizer.write_tokenizer(model, vocabulary)
        rows.append({"model": name, **nodes.measure(setup.engine.binary, model, vocabulary, count)})
    return {"rows": rows}


def measure_encryption(setup: Setup) -> Report:
    model = setup.qwen_checkpoint("W8A8")
    tokenizer.write_tokenizer(model, w.VOCABULARY)
    note("Two nodes, with encryption and without")
    return nodes.measure_encryption(setup.engine.binary, model)


def measure_growth(setup: Setup) -> Report:
    def hollow(name: str, **changes: int) -> Path:
        config = qwen_model.HOLLOW_CONFIG | {"vocab_size": 3 * w.VOCABULARY} | changes
        return written_once(setup.folder / name, partial(qwen_model.write_checkpoint, config, "W8A8"))

    binary, rows = setup.engine.binary, []
    model = hollow("qwen3-moe-growth")
    tokenizer.write_tokenizer(model, 3 * w.VOCABULARY)
    for name, (job, size) in growth.JOBS.items():
        costs = (growth.cost_to_serve(binary, model, job, size * scale) for scale in (1, growth.FACTOR))
        rows.append(growth.row(name, size, *costs))
    layers = 16
    deep = [
        hollow(f"qwen3-moe-{count}-layers", num_hidden_layers=count, num_experts=w.EXPERTS)
        for count in (layers, growth.FACTOR * layers)
    ]
    for each in deep:
        tokenizer.write_tokenizer(each, 3 * w.VOCABULARY)
    tensors = layers * w.EXPERTS * 9  # three matrices an expert, each with scales and offsets
    rows.append(growth.row("Tensors to load", tensors, *(growth.cost_to_load(binary, each) for each in deep)))
    return {"rows": rows}


# These parts run only when named. Each has a function that measures and one that lays its summary out.
STUDIES = {
    "gains": (measure_gains, gains_report.render),
    "drafts": (measure_drafts, draft_report.render),
    "serving": (measure_serving, serving_report.render),
    "ranks": (measure_ranks, ranks_report.render_ranks),
    "nodes": (measure_nodes, ranks_report.render_nodes),
    "encryption": (measure_encryption, ranks_report.render_encryption),
    "growth": (measure_growth, growth.render),
}
