"""--cpu-moe divides the routed experts between the GPU and the CPU."""

import json
import re
import shutil
from functools import cache

import pytest
from gpu_server import SIZES, serve
from moesaic_server import CHECKPOINTS, expected, run, wait_until

W8A8 = "qwen3-moe-w8a8-dynamic"
BF16 = "qwen3-moe-bf16"
LAYERS, EXPERTS = 3, 16


def reply(server, checkpoint=W8A8, tokens=4):
    prompt = expected(checkpoint)["texts"][0]["ids"][:9]
    return server.complete(prompt=prompt, max_tokens=tokens, temperature=0, logprobs=3)["choices"]


@cache
def reply_of_the_gpu(checkpoint):
    with serve(checkpoint) as server:
        return reply(server, checkpoint)


def gpu_experts(server):
    return int(re.search(r"(\d+) of each layer's \d+ experts run on the GPU", server.log())[1])


@pytest.mark.parametrize(
    ("checkpoint", "flags"),
    [
        (W8A8, ["--gpu-experts", 0]),
        pytest.param(W8A8, ["--gpu-experts", 5], marks=pytest.mark.short),
        (W8A8, ["--gpu-experts", 5, "--no-fuse-experts", "--enforce-eager"]),
        (W8A8, ["--gpu-experts", 9, "-dp", 2]),
        ("qwen3-moe-w4a8", ["--gpu-experts", 5]),
        ("pangu-w8a8", ["--gpu-experts", 3, "-tp", 2, "--literal-ranks"]),
    ],
    ids=str,
)
def test_integer_experts_give_the_bits_of_the_gpu_alone(checkpoint, flags):
    with serve(checkpoint, "--cpu-moe", *flags) as server:
        assert gpu_experts(server) == flags[1]
        assert ("follow the load" in server.log()) == (flags[1] > 0)
        assert reply(server, checkpoint) == reply_of_the_gpu(checkpoint)


def test_experts_that_follow_the_load_stop_when_the_checkpoint_changes(tmp_path):
    """The GPU's only expert is never chosen, so each layer soon asks for another."""
    model = shutil.copytree(CHECKPOINTS / W8A8, tmp_path / "model")
    body = {"prompt": [[40]] * 16, "max_tokens": 1, "logprobs": 3, "temperature": 0}
    with serve(model) as server:
        wanted = server.complete(**body)["choices"]
        load = server.call("/v1/expert_load")["layers"]
    saved = tmp_path / "load.json"
    saved.write_text(json.dumps({"layers": [[int(count == 0) for count in layer] for layer in load]}))
    with serve(model, "--cpu-moe", "--gpu-experts", 1, "--expert-load", saved) as server:
        for file in model.glob("*.safetensors"):
            file.chmod(0o644)
            file.write_bytes(bytes(file.stat().st_size))

        def has_stopped():
            assert server.complete(**body)["choices"] == wanted
            return "no longer follow the load" in server.log()

        wait_until(has_stopped, 300)
        assert has_stopped()


def test_float_experts_are_fixed_and_the_same_on_any_ranks(tmp_path):
    with serve(BF16, "--cpu-moe", "--gpu-experts", 0) as server:
        on_the_cpu = reply(server, BF16)
        saved = tmp_path / "load.json"
        saved.write_text(json.dumps(server.call("/v1/expert_load")))
    flags = ["--cpu-moe", "--gpu-experts", 6, "--expert-load", saved]
    with serve(BF16, *flags) as server:
        assert "--gpu-experts 6 with this --expert-load gives these bits again" in server.log()
        split = reply(server, BF16)
    assert split[0]["text"] == on_the_cpu[0]["text"]
    with serve(
        BF16, *flags, "-tp", 2, "--literal-ranks", "--max-num-batched-tokens", 4, "--max-num-seqs", 2
    ) as server:
        assert reply(server, BF16) == split


def test_by_default_the_gpu_takes_the_experts_that_fit():
    with serve(W8A8, "--cpu-moe") as server:
        assert gpu_experts(server) == EXPERTS
    with serve(W8A8, "--cpu-moe", "--gpu-memory-utilization", 0.001) as server:
        assert gpu_experts(server) == 0


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (None, "load.json"),
        ("", "load.json"),
        ("[1]", "a list called layers"),
        (json.dumps({"layers": []}), "it has 0 layers"),
        (json.dumps({"layers": [[1] * EXPERTS] * 9}), "it has 9 layers, but the model has 3"),
        (
            json.dumps({"layers": [[1] * EXPERTS, [1] * 8]}),
            "layers[1] must have a count for each of the model's 16",
        ),
        (json.dumps({"layers": [[-1] * EXPERTS] * LAYERS}), "layers[0] must have a count"),
    ],
    ids=["missing", "empty", "no object", "no layers", "too many layers", "too few experts", "negative"],
)
def test_a_bad_load_file_is_one_line(tmp_path, contents, words):
    saved = tmp_path / "load.json"
    if contents is not None:
        saved.write_text(contents)
    assert words in refusal("--expert-load", saved)


def test_more_gpu_experts_than_the_model_has_are_refused():
    assert "--gpu-experts 17: the model has 16 experts" in refusal("--gpu-experts", EXPERTS + 1)


def refusal(*flags):
    result = run("serve", CHECKPOINTS / W8A8, "--device", "cuda", "--cpu-moe", *SIZES, "--port", 0, *flags)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    return line
