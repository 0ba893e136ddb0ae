"""The commands other than serve work with --device cuda too."""

import json

import pytest
from moesaic_server import CHECKPOINTS, run

MODEL = CHECKPOINTS / "qwen3-moe-w8a8-dynamic"


@pytest.mark.parametrize(
    "flags", [pytest.param([], marks=pytest.mark.short), ["--cpu-moe", "--gpu-experts", 5]], ids=str
)
def test_bench_counts_the_experts_that_a_batch_reads(flags):
    cases = ["--prefill", 8, "--decode-batches", "1,3", "--decode-context", 4, "--decode-steps", 2]
    result = run("bench", MODEL, "--device", "cuda", "--json", *cases, *flags)
    assert result.returncode == 0, result.stderr
    one, three = (case["experts_per_layer_step"] for case in json.loads(result.stdout)["cases"][1:])
    assert 0 < one < three <= 3 * one


def test_eval_gives_about_the_perplexity_of_the_cpu(tmp_path):
    text = tmp_path / "text.txt"
    text.write_text("The quick brown fox jumps over the lazy dog, and then it runs away.")
    results = [run("eval", MODEL, "--text", text, "--json", "--device", device) for device in ("cpu", "cuda")]
    on_cpu, on_gpu = (json.loads(result.stdout)["perplexity"] for result in results)
    assert on_gpu == pytest.approx(on_cpu, rel=0.05)


def test_inspect_says_where_the_experts_go():
    result = run("inspect", MODEL, "--device", "cuda", "--cpu-moe", "--gpu-experts", 5)
    assert result.returncode == 0, result.stderr
    assert "5 of each layer's 16 experts run on the GPU" in result.stdout
