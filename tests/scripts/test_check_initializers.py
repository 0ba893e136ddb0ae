import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts" / "check_initializers.py"
PROGRAM = """
int alive = 0;
struct Constant { constexpr Constant() {} ~Constant() {} int zero = 0; };
struct Counted { Counted() { ++alive; } ~Counted() { --alive; } };
struct Inner { Constant constant; Counted counted; };
struct Outer { Inner inner; int later; };
int refuse() { throw 0; }
int main() {
  try { STATEMENTS } catch (int) {}
  return alive;
}
"""


@pytest.mark.parametrize(
    "statements",
    [
        "Outer outer{.later = refuse()};",
        "[] { return Outer{.inner = {.counted = {}}, .later = refuse()}; }();",
        "Outer outer; outer.later = refuse();",
        "Outer outer{.later = 1}; refuse();",
    ],
)
def test_a_fault_is_reported_exactly_if_the_program_destroys_a_member_twice(tmp_path, statements):
    (tmp_path / "main.cpp").write_text(PROGRAM.replace("STATEMENTS", statements))
    subprocess.run(["g++", "-std=c++20", "main.cpp"], cwd=tmp_path, check=True)
    is_miscompiled = subprocess.run([tmp_path / "a.out"]).returncode != 0

    command = "g++ -std=c++20 -o CMakeFiles/moesaic.dir/main.cpp.o -c main.cpp"
    unit = {"directory": str(tmp_path), "command": command, "file": "main.cpp"}
    (tmp_path / "compile_commands.json").write_text(json.dumps([unit]))
    check = subprocess.run([sys.executable, SCRIPT, tmp_path, "1"], capture_output=True, text=True)
    assert (check.returncode, "main.cpp:9: the members of" in check.stdout) == (
        is_miscompiled,
        is_miscompiled,
    )
