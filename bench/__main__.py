import argparse
import json
import sys
from pathlib import Path

from bench import chart, comparison_report
from bench.cases import GROUPS
from bench.engine import Engine
from bench.parts import STUDIES, Setup, compare, compare_with_http, note
from bench.peer import Peer
from bench.process import BenchError
from bench.report import Report

HTTP = "http"
SAVED = "saved"  # runs nothing
DEFAULT_CASES = (*GROUPS, HTTP)
ALL_CASES = (*DEFAULT_CASES, *STUDIES, SAVED)


def absolute(text: str) -> Path:
    return Path(text).expanduser().resolve()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench")
    parser.add_argument("--binary", type=absolute, default="build/moesaic")
    parser.add_argument("--folder", type=absolute, default="build/bench", help="for the models and results")
    parser.add_argument(
        "--peer", type=absolute, help="a llama.cpp or ik_llama.cpp checkout, build or bin folder"
    )
    parser.add_argument(
        "--cases", default=",".join(DEFAULT_CASES), help="the parts to run (default: %(default)s)"
    )
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--threads", help="for both engines; by default, as many as moesaic picks")
    parser.add_argument("--isa", help="the instruction set of moesaic's kernels")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    arguments.cases = arguments.cases.replace(",", " ").split()
    if not arguments.cases or not set(arguments.cases) <= set(ALL_CASES):
        parser.error(f"--cases takes one or more of {', '.join(ALL_CASES)}")
    return arguments


def rounds_file(folder: Path, name: str) -> Path:
    return folder / f"rounds-{name}.json"


def save(folder: Path, name: str, results: Report) -> None:
    rounds_file(folder, name).write_text(json.dumps(results, indent=2) + "\n")


def publish(folder: Path) -> None:
    """Makes the tables and the chart from the latest saved rounds of every group."""
    files = {name: rounds_file(folder, name) for name in DEFAULT_CASES}
    saved = {name: json.loads(file.read_text()) for name, file in files.items() if file.exists()}
    if not saved:
        raise BenchError(f"{folder} has no saved rounds")
    sections = [comparison_report.render_http(saved.pop(HTTP))] if HTTP in saved else []
    if saved:
        sections.insert(0, comparison_report.render(saved))
        peer_name = next((run["peer"] for group in saved.values() for run in group["peer"]), "")
        drawing = chart.draw(comparison_report.rows_of(saved), peer_name)
        (folder / "performance.svg").write_text(drawing, encoding="utf-8")
    tables = "\n\n".join(sections) + "\n"
    (folder / "performance.md").write_text(tables, encoding="utf-8")
    print(f"\n{tables}", flush=True)
    note(f"The tables, the chart and every round's figures are in {folder}")


def main() -> None:
    arguments = parse_arguments()
    folder: Path = arguments.folder
    peer = Peer(arguments.peer) if arguments.peer else None
    folder.mkdir(parents=True, exist_ok=True)
    flags = [f"--{name}={value}" for name in ("threads", "isa") if (value := getattr(arguments, name))]
    setup = Setup(folder, Engine(arguments.binary, flags), peer, arguments.rounds)
    for name in arguments.cases:
        if name in STUDIES:
            measure, render = STUDIES[name]
            summary = measure(setup)
            save(folder, name, summary)
            print(f"\n{render(summary)}\n", flush=True)
        elif name != SAVED:
            for results in compare_with_http(setup) if name == HTTP else compare(GROUPS[name], setup):
                save(folder, name, results)
    if not set(arguments.cases) <= set(STUDIES):
        publish(folder)


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError) as fault:
        sys.exit(f"bench: {fault}")
