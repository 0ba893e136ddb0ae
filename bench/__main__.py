import argparse
import json
import sys
from pathlib import Path

from bench.engine import Engine
from bench.parts import PARTS, Setup, note
from bench.peer import Peer
from bench.process import BenchError


def absolute(text: str) -> Path:
    return Path(text).expanduser().resolve()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench")
    parser.add_argument("--binary", type=absolute, default="build/moesaic")
    parser.add_argument("--folder", type=absolute, default="build/bench", help="for the models and results")
    parser.add_argument(
        "--peer", type=absolute, help="a llama.cpp or ik_llama.cpp checkout, build or bin folder"
    )
    parser.add_argument("--cases", default=",".join(PARTS), help="the parts to run (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", help="for both engines; by default, as many as moesaic picks")
    parser.add_argument("--isa", help="the instruction set of moesaic's kernels")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    arguments.cases = arguments.cases.replace(",", " ").split()
    if not arguments.cases or not set(arguments.cases) <= set(PARTS):
        parser.error(f"--cases takes one or more of {', '.join(PARTS)}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    folder: Path = arguments.folder
    peer = Peer(arguments.peer) if arguments.peer else None
    folder.mkdir(parents=True, exist_ok=True)
    flags = [f"--{name}={value}" for name in ("threads", "isa") if (value := getattr(arguments, name))]
    setup = Setup(folder, Engine(arguments.binary, flags), peer, arguments.rounds)
    for name in arguments.cases:
        measure, render = PARTS[name]
        summary = measure(setup)
        results = folder / f"results-{name}.json"
        results.write_text(json.dumps(summary, indent=2) + "\n")
        print(f"\n{render(summary)}\n", flush=True)
        note(f"Every round's figures are in {results}")


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError) as fault:
        sys.exit(f"bench: {fault}")
