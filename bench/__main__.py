import argparse
import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench import report
from bench.checkpoint import TYPES, write_checkpoint
from bench.engine import DEFAULT, VARIANTS, Engine, Result
from bench.gguf_copy import write_gguf
from bench.peer import Peer, PeerResult, PeerVariant, build_shim
from bench.process import BenchError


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


def prepare_peer(peer: Peer, checkpoint: Path) -> list[PeerVariant]:
    folder = checkpoint.parent
    q8_0 = written_once(folder / "qwen3-moe-q8_0.gguf", lambda path: write_gguf(checkpoint, path))
    variants = [PeerVariant("Q8_0 repacked" if peer.repacks else "Q8_0", q8_0, repack=peer.repacks)]
    if peer.knows_q8_k_r8:
        model = written_once(folder / "qwen3-moe-q8_k_r8.gguf", lambda path: peer.write_q8_k_r8(q8_0, path))
        variants.append(PeerVariant("Q8_K_R8", model))
    return variants


def absolute(text: str) -> Path:
    return Path(text).expanduser().resolve()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench")
    parser.add_argument("--binary", type=absolute, default="build/moesaic")
    parser.add_argument("--folder", type=absolute, default="build/bench", help="for the models and results")
    parser.add_argument(
        "--peer", type=absolute, help="a llama.cpp or ik_llama.cpp checkout, build or bin folder"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", help="for both engines; by default, as many as moesaic picks")
    parser.add_argument("--isa", help="the instruction set of moesaic's kernels")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    folder: Path = arguments.folder
    peer = Peer(arguments.peer) if arguments.peer else None
    folder.mkdir(parents=True, exist_ok=True)
    checkpoints = {
        name: written_once(folder / f"qwen3-moe-{name.lower()}", partial(write_checkpoint, name))
        for name in TYPES
    }
    shim = folder / "random_tokens.so"
    if peer:
        peer_variants = prepare_peer(peer, checkpoints[DEFAULT.weight_format])
        build_shim(shim)

    flags = [f"--{name}={value}" for name in ("threads", "isa") if (value := getattr(arguments, name))]
    engine = Engine(arguments.binary, checkpoints, flags)
    # A run of its own, since measuring bandwidth takes a large buffer.
    note("Measuring peak memory")
    memory_run = engine.measure(DEFAULT, roofline=False, repeats=1)

    # The engines take turns, so that a machine whose speed drifts treats them alike.
    rounds: dict[str, list[Result]] = {variant.name: [] for variant in VARIANTS}
    peer_results: list[PeerResult] = []
    for number in range(1, arguments.rounds + 1):
        for variant in VARIANTS:
            note(f"Round {number} of {arguments.rounds}: moesaic, {variant.name}")
            rounds[variant.name].append(engine.measure(variant, roofline=variant is DEFAULT))
        if peer:
            for peer_variant in peer_variants:
                note(f"Round {number} of {arguments.rounds}: {peer.name}, {peer_variant.name}")
                peer_results.append(peer.measure(peer_variant, memory_run["threads"], shim))

    summary = report.summarize(rounds, memory_run, peer.name if peer else "", peer_results)
    results = folder / "results.json"
    results.write_text(json.dumps(summary, indent=2) + "\n")
    print(report.render(summary))
    note(f"\nEvery round's figures are in {results}")


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError) as fault:
        sys.exit(f"bench: {fault}")
