"""Finds the initializers that g++ 12 miscompiles. Usage: check_initializers.py BUILD JOBS.

In `Outer outer{.inner = {...}, .later = may_throw()}`, even with `.inner` left out, g++ 12 may register a
destructor for `inner` and one for each of its members. If `may_throw()` throws, the members are destroyed
twice. The cure is to assign `later` in a statement of its own. This script looks for such pairs of
destructors in the compiler's control-flow graphs, which hold only the cleanups that an exception can reach.
For a temporary it errs on the safe side, since those cleanups stay in the graph until the statement ends.
"""

import json
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

PRODUCT_OBJECT = re.compile(r" -o CMakeFiles/(lib)?moesaic\w*\.dir/\S+\.(cxx|cpp)\.o")
LOCATION = re.compile(r"\[([^]\s]+:\d+):\d+\] ")
ADDRESS = re.compile(r"\s*(_\d+) = (&.+);")
DESTRUCTOR = re.compile(r".*::~\w+ \((&.+|_\d+)\);")
# D.123 is the name of a temporary. A constructor's own members are whole objects, each with its initializer.
MEMBER = re.compile(r"\.(?!\d)|(?<!&this)->")


def find_in_graphs(lines: Iterable[str]) -> Iterator[str]:
    addresses: dict[str, str] = {}
    destroyed: dict[str, str] = {}  # This maps a member's address to a place in the source.
    for line in lines:
        if line.startswith("}"):
            for member, place in destroyed.items():
                if any(other.startswith(member + ".") for other in destroyed):
                    yield f"{place}: the members of {member[1:]} may be destroyed twice"
            addresses, destroyed = {}, {}
        elif "&" in line or "::~" in line:
            statement = LOCATION.sub("", line)
            if found := ADDRESS.match(statement):
                addresses[found[1]] = found[2]
            elif (found := DESTRUCTOR.match(statement)) and (location := LOCATION.search(line)):
                address = addresses.get(found[1], found[1])
                if MEMBER.search(address):
                    destroyed[address] = location[1]


def check_unit(unit: dict[str, str]) -> set[str]:
    words = shlex.split(unit["command"])
    words[words.index("-o") + 1] = "/dev/null"
    command = [*words, "-S", "-O0", "-w", "-fdump-tree-cfg-lineno=stdout"]
    with subprocess.Popen(command, cwd=unit["directory"], stdout=subprocess.PIPE, text=True) as compiler:
        assert compiler.stdout is not None
        faults = set(find_in_graphs(compiler.stdout))
    return faults if compiler.returncode == 0 else {f"{unit['file']}: it does not compile"}


def main() -> None:
    build, jobs = sys.argv[1:]
    units = json.loads((Path(build) / "compile_commands.json").read_text())
    product = [unit for unit in units if PRODUCT_OBJECT.search(unit["command"])]
    with ProcessPoolExecutor(int(jobs)) as pool:
        faults = sorted(set().union(*pool.map(check_unit, product)))
    print(*faults, f"{len(product)} units, {len(faults)} faults", sep="\n")
    sys.exit(1 if faults or not product else 0)


if __name__ == "__main__":
    main()
