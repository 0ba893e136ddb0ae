"""Defines the studies. In each, what is compared takes turns, since a machine's speed drifts."""

import json
import random
from functools import partial
from itertools import product
from pathlib import Path

from bench import (
    draft_report,
    expert_layer,
    gains_report,
    growth,
    long_context,
    nodes,
    qwen_model,
    ranks_report,
    serving_report,
    tokenizer,
    whole_model,
)
from bench import mla_workload as m
from bench import workload as w
from bench.cases import LAYERS, QWEN3, Group, decode, engine_flags, prefill
from bench.client import time_served
from bench.comparison_report import render_http, render_whole
from bench.engine import DEFAULT, VARIANTS, Result
from bench.process import note
from bench.report import Report, speeds_of
from bench.server import NO_DRAFTS, serving, stream
from bench.serving_report import ServingRound
from bench.setup import Setup, written_once


def measure_http(setup: Setup) -> Report:
    trials = (*[prefill(w.PREFILL_TOKENS)] * w.REPEATS, *[decode(1), decode(w.DECODE_BATCH)] * w.REPEATS)
    group = Group(QWEN3, "W8A8", setup.layers or LAYERS, trials)
    model = setup.compared_checkpoint(group)
    report: Report = {"engine": [], "served": []}
    for title in setup.each_round():
        note(f"{title}: the engine, and then the same through HTTP")
        report["engine"].append(speeds_of(setup.engine.time_group(model, group, "--no-roofline")))
        report["served"].append(time_served(setup.engine, model, group))
    setup.discard(model)
    return report


def measure_whole(setup: Setup) -> Report:
    """One load serves every round, since there is no peer to take turns with."""
    layers = setup.layers or w.FULL_LAYERS
    trials = (prefill(w.PREFILL_TOKENS), decode(1), decode(w.DECODE_BATCH)) * setup.rounds
    group = Group(QWEN3, "W4A8", layers, trials)
    model = written_once(
        setup.folder / f"whole-{group.model_name}", partial(whole_model.write, QWEN3, layers)
    )
    note(f"{group.title}: moesaic")
    result = setup.engine.bench(model, engine_flags(trials))
    setup.discard(model)
    return {"title": group.title, "rounds": setup.rounds, "engine": result}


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
    flags = [*engine.flags, NO_DRAFTS]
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
        with serving(engine.binary, model, flags) as port:
            # The first request would pay for touching the buffers' pages.
            stream(port, "/v1/completions", {"prompt": text(w.CACHED_PROMPT_TOKENS), "max_tokens": 1})
            request = {"prompt": text(w.CACHED_PROMPT_TOKENS), "max_tokens": 1}
            cold, warm = (stream(port, "/v1/completions", request) for _ in range(2))
        with serving(engine.binary, hollow, flags) as port:
            chat = {"max_tokens": w.REPLY_TOKENS, "temperature": 0.6, "top_p": 0.95}
            conversations = [[{"role": "user", "content": text(w.PREFILL_TOKENS)}] for _ in range(w.REPEATS)]
            replies = [
                stream(port, "/v1/chat/completions", {**chat, "messages": each}) for each in conversations
            ]
        alone = engine.bench(model, ["--decode-batches=1", "--no-roofline"])["cases"][0]
        fastest = min(replies, key=lambda reply: reply.seconds)
        rounds.append(ServingRound(cold, warm, fastest, alone["weight_bytes_per_second"]))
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


# The studies run only when named. Each has a function that measures and one that lays its summary out.
STUDIES = {
    "whole": (measure_whole, render_whole),
    "experts": (expert_layer.measure, expert_layer.render),
    "http": (measure_http, render_http),
    "sparse": (long_context.measure, long_context.render),
    "gains": (measure_gains, gains_report.render),
    "drafts": (measure_drafts, draft_report.render),
    "serving": (measure_serving, serving_report.render),
    "ranks": (measure_ranks, ranks_report.render_ranks),
    "nodes": (measure_nodes, ranks_report.render_nodes),
    "encryption": (measure_encryption, ranks_report.render_encryption),
    "growth": (measure_growth, growth.render),
}
