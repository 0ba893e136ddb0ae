"""--dtype sets the type of the KV cache and of the experts' outputs."""

import json

import numpy as np
import pytest
from latent_models import PANGU_PROMPTS, pangu
from moesaic_server import ROOT, expected, run
from stored_formats import PROMPTS, mean_error, quantized, scores, scores_of, serve
from tensor_files import TINY, floats, tiny_model


def labelled(model, dtype):
    model.config.pop("dtype", None)
    model.config["torch_dtype"] = dtype
    return model


@pytest.mark.parametrize("cache", ["auto", "int8"])
def test_the_flag_replaces_the_type_in_the_config(tmp_path, cache):
    """With an explicit type of cache, only the experts' outputs can tell the two apart."""

    def scored(label, *flags):
        return scores_of(labelled(tiny_model(), label), tmp_path, "--kv-cache-dtype", cache, *flags).tolist()

    bf16, f16 = scored("bfloat16"), scored("float16")
    assert bf16 != f16
    assert scored("float16", "--dtype", "bfloat16") == bf16
    assert scored("bfloat16", "--dtype", "half") == f16


def test_float32_agrees_with_transformers_in_float32():
    judged = np.concatenate([text["logprobs"] for text in expected(TINY.name)["texts"][: len(PROMPTS)]])
    with serve(TINY, "--dtype", "float32") as wide, serve(TINY) as narrow:
        assert mean_error(scores(wide), judged) < mean_error(scores(narrow), judged) / 20


def test_float32_gives_the_same_bits_across_ranks(tmp_path):
    def scored(*flags):
        return scores_of(pangu(), tmp_path, "--dtype", "float32", *flags, prompts=PANGU_PROMPTS).tolist()

    assert scored() == scored("-tp", 2, "--literal-ranks", "-ep", "--max-num-batched-tokens", 37)


@pytest.mark.parametrize(
    ("flags", "cache"),
    [
        (("--dtype", "float16"), "f16"),
        (("--dtype", "float32"), "f32"),
        (("--dtype", "float32", "--kv-cache-dtype", "float16"), "f16"),
    ],
)
def test_inspect_reports_the_cache(flags, cache):
    assert f'"cache_type": "{cache}"' in run("inspect", TINY, "--json", *flags).stdout


def test_eval_and_bench_take_it():
    def report(*arguments):
        return json.loads(run(*arguments, TINY, "--threads", 1, "--json").stdout)

    evaluation = ("eval", "--text", ROOT / "tests" / "data" / "prose.txt", "--max-tokens", 64)
    assert report(*evaluation)["perplexity"] != report(*evaluation, "--dtype", "float32")["perplexity"]
    assert report("bench", "--prefill", 8, "--no-roofline", "--dtype", "float32")["cache_type"] == "f32"


@pytest.mark.parametrize("name", ["int8", "int8 static", "fp8 static"])
@pytest.mark.parametrize("growing", ["k_norm.weight", "v_proj.weight_scale", "down_proj.weight_scale"])
def test_what_overflows_float16_fails_the_request_and_fits_bfloat16(tmp_path, name, growing):
    checkpoint = labelled(quantized(name), "float16")
    for key, tensor in checkpoint.tensors.items():
        if key.startswith("model.layers.1.") and key.endswith(growing):
            checkpoint.tensors[key] = floats(tensor.values() * 2**24)
    folder = checkpoint.write(tmp_path)
    request = {"prompt": PROMPTS[0][:20], "max_tokens": 2}
    with serve(folder) as server:
        assert server.exchange("/v1/completions", request)[0] == 500
    with serve(folder, "--dtype", "bfloat16") as server:
        assert server.exchange("/v1/completions", request)[0] == 200
