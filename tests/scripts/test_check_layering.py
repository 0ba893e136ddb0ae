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
        ("cluster/engine_client.cpp", '"backend/cpu/backend.h"'),
        ("main.cpp", '"cli/commands.h"'),
    ],
)
def test_allowed(tmp_path, source, include):
    assert check(tmp_path, source, include).returncode == 0


@pytest.mark.parametrize(
    ("source", "include", "reason"),
    [
        ("core/log.h", '"quant/int8.h"', "core may not include quant"),
        ("sched/pages.cpp", "<cluster/engine_client.h>", "sched may not include engine"),
        ("layers/mlp.cpp", '"backend/cpu/backend.h"', "only engine and cli"),
        ("server/routes.cpp", '"backend/reference/backend.h"', "only engine and cli"),
        ("backend/cpu/bind.cpp", '"backend/reference/ops.h"', "only engine and cli"),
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
