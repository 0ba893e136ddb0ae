"""A mistyped command, flag or choice gets a suggestion, and a word that is like none gets none."""

import pytest
from moesaic_server import CHECKPOINTS, run

MODEL = CHECKPOINTS / "qwen3-moe-bf16"


def error_of(line):
    result = run(*(MODEL if word == "MODEL" else word for word in line.split()))
    assert result.returncode != 0
    return result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("sevre", "serve"),
        ("Serve", "serve"),
        ("quantise", "quantize"),
        ("benchmark", "bench"),
        ("help", "--help"),
        ("--verison", "--version"),
        ("serve MODEL --max-modle-len 5", "--max-model-len"),
        ("serve MODEL --max_model_length=5", "--max-model-len"),
        ("serve MODEL --tensor-paralel-size 2", "--tensor-parallel-size"),
        ("serve MODEL --tp 2", "-tp"),
        ("serve MODEL -port 1", "--port"),
        ("serve MODEL --no-enable-prefix-cache", "--no-enable-prefix-caching"),
        ("serve MODEL --speculativ-config.method mtp", "--speculative-config"),
        ("serve MODEL --dtype bflaot16", "bfloat16"),
        ("serve MODEL --tool-call-parser qwen3-coder", "qwen3_coder"),
        ("serve MODEL --reasoning-parser deepseekr1", "deepseek_r1"),
        ("serve MODEL --kv-cache-dtype flaot16", "float16"),
        ("chat MODEL --isa atuo", "auto"),
        ("chat MODEL -q W8A8", "w8a8"),
        ("quantize MODEL out --scheme mxpf8", "mxfp8"),
    ],
)
def test_a_typo(line, meant):
    assert error_of(line).endswith(f"; did you mean {meant}?")


@pytest.mark.parametrize(
    "line",
    ["launch", "x", "serve MODEL --frobnicate", "serve MODEL --no-headless", "serve MODEL --ssl-cert-reqs 3"],
)
def test_no_guess_is_made(line):
    assert "did you mean" not in error_of(line)


def test_every_mistyped_flag_and_key_is_named_at_once(tmp_path):
    file = tmp_path / "launch.yaml"
    file.write_text("sede: 1\nmax_num_seq5: 2\n")
    line = error_of(f"serve --prot 1 --config {file} --dtype int8 MODEL")
    assert "--prot is not a known flag; did you mean --port?" in line
    assert "launch.yaml:1: --sede is not a known flag; did you mean --seed?" in line
    assert "launch.yaml:2: --max_num_seq5 is not a known flag; did you mean --max-num-seqs?" in line
    assert "--dtype: 'int8'" in line
