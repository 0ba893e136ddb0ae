"""scripts/serve.sh, with a stand-in for the binary that prints its arguments."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LOCAL = ["--host", "127.0.0.1", "--port", "8000"]
W8A8 = ["--quantization", "w8a8"]
TOOLS = ["--tool-call-parser", "granite", "--enable-auto-tool-choice"]


@pytest.fixture
def serve(tmp_path):
    def run(download_status, **variables):
        binary = tmp_path / "moesaic"
        binary.write_text(f'#!/bin/sh\n[ "$1" = download ] && exit {download_status}\nprintf "%s\\n" "$@"\n')
        binary.chmod(0o755)
        environment = {"PATH": os.environ["PATH"], "BUILD": str(tmp_path), **variables}
        result = subprocess.run(
            ["scripts/serve.sh"], cwd=ROOT, env=environment, capture_output=True, text=True
        )
        return result.stdout.splitlines(), result.stderr

    return run


def test_the_default_model_is_served_in_w8a8_with_its_parser(serve):
    assert serve(0)[0] == ["serve", "ibm-granite/granite-3.1-1b-a400m-instruct", *LOCAL, *W8A8, *TOOLS]


def test_args_replace_the_default_parser(serve):
    flags = ["--tool-call-parser", "hermes", "--no-enable-auto-tool-choice"]
    assert serve(0, ARGS=" ".join(flags))[0][2:] == [*flags, *LOCAL, *W8A8]


def test_without_it_a_tiny_model_is_served_and_announced(serve):
    arguments, log = serve(1)
    assert arguments == ["serve", "tests/checkpoints/qwen3-moe-w8a8-dynamic", *LOCAL]
    assert "Could not download" in log


def test_an_interrupted_download_serves_nothing(serve):
    assert serve(130)[0] == []


def test_a_named_model_never_falls_back(serve):
    assert serve(1, MODEL="my/model")[0] == ["serve", "my/model", *LOCAL, *W8A8]


def test_only_a_float_model_is_quantized(serve, tmp_path):
    (tmp_path / "config.json").write_text('{"quantization_config": {"quant_method": "fp8"}}')
    for model in (str(tmp_path), "tests/checkpoints/qwen3-moe-w4a8"):
        assert serve(0, MODEL=model)[0] == ["serve", model, *LOCAL]
    assert serve(0, MODEL="tests/checkpoints/qwen3-moe-bf16")[0][-2:] == W8A8


def test_the_short_flag_replaces_the_default_quantization(serve):
    assert serve(0, ARGS="-q w4a8")[0][2:] == ["-q", "w4a8", *LOCAL, *TOOLS]


def test_args_keep_their_quoting_and_replace_defaults(serve):
    arguments, _ = serve(0, PORT="9000", ARGS="--host=::1 --quantization ascend --config '{\"a\": 1}'")
    assert arguments[2:] == [
        "--host=::1",
        "--quantization",
        "ascend",
        "--config",
        '{"a": 1}',
        "--port",
        "9000",
        *TOOLS,
    ]
