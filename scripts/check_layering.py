"""Holds the folders under src/ to the layering and the size that docs/architecture.md states."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

DEVICE_TRAITS = "backend/device.h"
# A folder includes only from itself and the rows above its own.
ROWS = (
    ("core",),
    ("quant",),
    ("program",),
    ("comm",),
    (DEVICE_TRAITS,),
    ("backend/reference", "backend/cpu", "backend/cuda"),
    ("checkpoint",),
    ("layers",),
    ("models",),
    ("text",),
    ("sched",),
    ("engine",),
    ("cluster",),
    ("generate",),
    ("tools",),
    ("server",),
    ("flags",),
    ("library", "cli"),
)
BACK_END_USER = "engine"
# A unit is a source file with its header.
MAX_UNITS = 20

ROW_OF = {folder: number for number, row in enumerate(ROWS) for folder in row}
INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)')
SOURCE_SUFFIXES = {".cpp", ".cu", ".cuh", ".h", ".inc"}


def layer_of(path: PurePosixPath) -> str | None:
    if path == PurePosixPath("main.cpp"):
        return "cli"
    return next((folder for folder in ROW_OF if path.is_relative_to(folder)), None)


def objection(layer: str, header: PurePosixPath, quoted: bool) -> str | None:
    target = layer_of(header)
    if ".." in header.parts or (target is None and quoted):
        return "name the project's headers by their path from src/, and others in <>"
    if target is None or target == layer:
        return None
    if target.startswith("backend/") and target != DEVICE_TRAITS and layer != BACK_END_USER:
        return f"only {BACK_END_USER} may include a back end"
    if ROW_OF[target] >= ROW_OF[layer]:
        return f"{layer} may not include {target}, which is not above it in the layering"
    return None


def crowded_folders(root: Path) -> Iterator[str]:
    units = {path.with_suffix("") for path in root.rglob("*") if path.is_file()}
    for folder, count in sorted(Counter(unit.parent for unit in units).items()):
        if count > MAX_UNITS:
            yield f"{folder}: {count} units, where at most {MAX_UNITS} are allowed; group them by job"


def violations(root: Path) -> Iterator[str]:
    for path in sorted(root.rglob("*")):
        if path.suffix not in SOURCE_SUFFIXES:
            continue
        layer = layer_of(PurePosixPath(path.relative_to(root)))
        if layer is None:
            yield f"{path}: its folder has no row in {Path(__file__).name}"
            continue
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
            include = INCLUDE.match(line)
            if include and (reason := objection(layer, PurePosixPath(include[2]), include[1] == '"')):
                yield f"{path}:{number}: {include[2]}: {reason}"


def main() -> None:
    root = Path(sys.argv[1] if len(sys.argv) > 1 else "src")
    if not root.is_dir():
        sys.exit(f"{root}: no such folder")
    if found := [*violations(root), *crowded_folders(root)]:
        sys.exit("\n".join(found))
    print(f"The folders under {root} keep to the layering.")


if __name__ == "__main__":
    main()
