import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts" / "check_layering.py"


def check(root, source, include):
    path = root / source
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#pragma once\n#include {include}\n")
    return subprocess.run([sys.executable, SCRIPT, root], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("source", "include"),
    [
        ("core/log.cpp", "<vector>"),
        ("text/jinja/syntax/parser.h", '"text/tokenizer/tokenizer.h"'),
        ("backend/cpu/kernels/matmul.h", '"backend/cpu/vector.h"'),
        ("backend/cpu/bind.cpp", '"program/ops.h"'),
        ("engine/startup/devices.cpp", '"backend/cpu/backend.h"'),
        ("server/openai/chat.cpp", '"generate/generator.h"'),
        ("library/llm.cpp", '"flags/parser/flag.h"'),
        ("main.cpp", '"cli/commands.h"'),
    ],
)
def test_allowed(tmp_path, source, include):
    assert check(tmp_path, source, include).returncode == 0


@pytest.mark.parametrize(
    ("source", "include", "reason"),
    [
        ("core/log.h", '"quant/int8.h"', "core may not include quant"),
        ("sched/scheduler.cpp", "<engine/options.h>", "sched may not include engine"),
        ("engine/replica.h", '"cluster/dispatcher.h"', "engine may not include cluster"),
        ("cluster/peers.h", '"generate/generator.h"', "cluster may not include generate"),
        ("generate/generator.h", '"server/http/http.h"', "generate may not include server"),
        ("tools/eval/report.h", '"flags/parser/flag.h"', "tools may not include flags"),
        ("flags/parser/flag.h", '"cli/terminal.h"', "flags may not include cli"),
        ("library/llm.cpp", '"cli/command.h"', "library may not include cli"),
        ("cli/command.h", '"library/llm.h"', "cli may not include library"),
        ("layers/mlp.cpp", '"backend/cpu/backend.h"', "only engine"),
        ("server/routes.cpp", '"backend/reference/backend.h"', "only engine"),
        ("backend/cpu/bind.cpp", '"backend/reference/ops.h"', "only engine"),
        ("core/log.cpp", '"core/../cli/flags.h"', "path from src/"),
        ("core/log.cpp", '"support/paths.h"', "path from src/"),
    ],
)
def test_refused(tmp_path, source, include, reason):
    result = check(tmp_path, source, include)
    assert result.returncode == 1
    assert f"{source}:2: " in result.stderr
    assert reason in result.stderr


def test_a_new_folder_must_be_given_a_row(tmp_path):
    result = check(tmp_path, "utils/strings.h", "<string>")
    assert result.returncode == 1
    assert "has no row" in result.stderr


def test_a_folder_holds_at_most_20_units(tmp_path):
    (tmp_path / "core").mkdir()
    for number in range(20):
        (tmp_path / f"core/unit_{number}.cpp").touch()
    assert check(tmp_path, "core/unit_0.h", "<string>").returncode == 0
    assert check(tmp_path, "core/io/one_more.h", "<string>").returncode == 0

    result = check(tmp_path, "core/one_more.h", "<string>")
    assert result.returncode == 1
    assert "core: 21 units" in result.stderr
