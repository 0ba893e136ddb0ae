"""Runs gpu_layers, and the baselines if PyTorch and Triton are installed, and prints a Markdown table."""

import argparse
import importlib.util
import json
import subprocess

BASELINE_CASE = "experts, W8A8"
EXPERT_BYTES = 3 * 4096 * 1536 + 4 * (2 * 1536 + 4096)  # in that case


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.gpu", description=__doc__)
    parser.add_argument("gpu_layers", help="the program that times the layers")
    parser.add_argument("--cases", default="", help="only those whose names contain this")
    parser.add_argument("--no-baselines", action="store_true")
    arguments = parser.parse_args()

    output = subprocess.run(
        [arguments.gpu_layers, arguments.cases], stdout=subprocess.PIPE, check=True
    ).stdout
    machine, *cases = map(json.loads, output.splitlines())
    baselines = {}
    if not arguments.no_baselines and all(map(importlib.util.find_spec, ("torch", "triton"))):
        from bench.gpu.baseline import measure

        baselines = measure(tuple(case["rows"] for case in cases if case["case"] == BASELINE_CASE))
    else:
        print("The baselines, which need PyTorch and Triton, were not run.")

    print(f"{machine['device']} reads {machine['bandwidth'] / 1e12:.2f} TB/s.\n")
    header = [
        "Layer",
        "Tokens",
        "Microseconds",
        "Of bandwidth",
        "Tera-ops/s",
        *(f"Against {name}" for name in baselines),
    ]
    print("|", " | ".join(header), "|\n|" + "---|" * len(header))
    for case in cases:
        seconds = case["seconds"]
        cells = [
            case["case"],
            str(case["rows"]),
            f"{seconds * 1e6:.0f}",
            f"{case['bytes'] / seconds / machine['bandwidth']:.0%}",
            f"{case['operations'] / seconds / 1e12:.1f}",
        ]
        for times in baselines.values():
            compared = case["case"] == BASELINE_CASE
            cells.append(
                f"{times[case['rows']] * case['bytes'] / EXPERT_BYTES / seconds:.2f}x" if compared else ""
            )
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
