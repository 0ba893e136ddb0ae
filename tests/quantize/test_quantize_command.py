"""Skip patterns, warnings, bad input, and runs that do not finish."""

import re
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from checkpoint_files import FLOAT_MODEL, description, quantize, read_tensors, write_file, write_model, zeros
from model_variants import dense, granite, tiny
from moesaic_server import BINARY, CHECKPOINTS, PATIENCE, run, wait_until
from sparse_models import TABLE


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def refusal(tmp_path, *arguments):
    """Returns the one line of a run that fails, and changes nothing in `tmp_path`."""
    before = contents(tmp_path)
    result = run("quantize", *arguments)
    assert result.returncode in (1, 2)
    assert contents(tmp_path) == before
    (line,) = result.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("variant", "patterns", "skipped", "takes_along"),
    [
        (tiny, ["*.layers.1.*"], r"\.layers\.1\.", False),
        (tiny, ["*.0.*.o_proj", "*.2.*.o_proj", "lm_head"], r"[02]\.self_attn\.o_proj", False),
        (tiny, ["model.layers.0.self_attn.k_proj"], r"0\.self_attn\.[qkv]_proj", True),
        (tiny, ["*.2.mlp.experts.7.down_proj"], r"2\.mlp\.experts", True),
        (granite, ["*.0.*.output_linear"], r"0\.block_sparse_moe", True),
        (dense, ["*.up_proj"], r"(gate|up)_proj", True),
    ],
)
def test_skip(tmp_path, variant, patterns, skipped, takes_along):
    out = tmp_path / "out"
    log = quantize(variant(tmp_path / "model"), out, " --skip ".join(["w8a8", *patterns]))
    assert ("fused module" in log) == takes_along
    types = description(out)
    for name, tensor in read_tensors(out).items():
        if name.endswith(("_proj.weight", "_linear.weight")):
            assert (types[name] == "FLOAT") == (tensor.dtype != "I8") == bool(re.search(skipped, name)), name


@pytest.mark.parametrize(
    ("variant", "flags", "words"),
    [
        (tiny, "w4a8 --group-size 32", "--group-size: vllm-ascend"),
        (tiny, "w4a8 --4bit-dense", "--4bit-dense: vllm-ascend"),
        (tiny, "w4a8 --skip *.experts.*", "no weight gets 4 bits"),
        (dense, "w4a8", "no weight gets 4 bits"),
        (granite, "w8a8", "stacked"),
    ],
)
def test_warnings(tmp_path, variant, flags, words):
    log = quantize(variant(tmp_path / "model"), tmp_path / "out", flags)
    (warning,) = [line for line in log.splitlines() if " warning " in line]
    assert words in warning


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "--scheme is required"),
        ("--scheme w2a2", "w8a8, w4a8, mxfp8"),
        ("--scheme w8a8 --group-size 32", "--group-size: --scheme w8a8 has no 4-bit weights"),
        ("--scheme mxfp8 --4bit-dense", "--4bit-dense: --scheme mxfp8 has no 4-bit weights"),
        ("--scheme w4a8 --group-size 12", "multiple of 8"),
        (
            "--scheme w4a8 --group-size 128",
            "model.layers.0.mlp.experts.0.down_proj.weight has shape [128, 64]",
        ),
        ("--scheme w8a8 --skip *.o_proj --skip down_proj", "--skip down_proj: no layer matches"),
        ("--scheme w8a8 --skip *", "nothing to quantize"),
        ("--scheme w8a8 --shard-size 0", "--shard-size"),
        ("--scheme w8a8 --threads 0", "--threads"),
    ],
)
def test_bad_flags(tmp_path, flags, words):
    assert words in refusal(tmp_path, FLOAT_MODEL, tmp_path / "out", *flags.split())


def test_out_is_required(tmp_path):
    assert "OUT is required" in refusal(tmp_path, FLOAT_MODEL, "--scheme", "w8a8")


@pytest.mark.parametrize("checkpoint", ["qwen3-moe-w8a8-dynamic", "qwen3-moe-w4a8", "qwen3-moe-mxfp8"])
def test_a_quantized_model(tmp_path, checkpoint):
    line = refusal(tmp_path, CHECKPOINTS / checkpoint, tmp_path / "out", "--scheme", "w8a8")
    assert "already quantized" in line


@pytest.mark.parametrize("width", [33, 40])
def test_a_shape_that_four_bits_cannot_hold(tmp_path, width):
    model = dense(tmp_path / "model", width)
    line = refusal(tmp_path, model, tmp_path / "out", "--scheme", "w4a8", "--4bit-dense")
    assert ("gate_proj" if width % 2 else "down_proj") in line


@pytest.mark.parametrize("scheme", ["w8a8", "w4a8", "mxfp8"])
@pytest.mark.parametrize("bits", [0x7FC0, 0xFF80], ids=["nan", "infinity"])
def test_a_weight_that_is_not_finite(tmp_path, scheme, bits):
    name, tensors = "model.layers.2.mlp.experts.9.up_proj.weight", read_tensors(FLOAT_MODEL)
    tensors[name].array = tensors[name].array.copy()
    tensors[name].array[40, 77] = bits
    model = write_model(tmp_path / "model", tensors)
    assert f"{name} holds NaN or infinity" in refusal(tmp_path, model, tmp_path / "out", "--scheme", scheme)


def test_a_missing_tensor(tmp_path):
    tensors = read_tensors(FLOAT_MODEL)
    del tensors["model.norm.weight"]
    model = write_model(tmp_path / "model", tensors)
    assert "model.norm.weight is missing" in refusal(tmp_path, model, tmp_path / "out", "--scheme", "w8a8")


@pytest.mark.parametrize(
    ("out", "words"),
    [
        ("model", "model's own folder"),
        ("model/", "model's own folder"),
        ("model/new", "model's own folder"),
        ("empty/../model/new", "model's own folder"),
        ("link-to-model", "model's own folder"),
        ("link-to-model/new", "model's own folder"),
        (".", "not an empty folder"),
        ("used", "not an empty folder"),
        ("link-to-used", "not an empty folder"),
        ("link-to-nowhere", "not an empty folder"),
        ("used/.hidden", "not an empty folder"),
        ("nowhere/new", "No such file or directory"),
    ],
)
def test_nothing_is_overwritten(tmp_path, out, words):
    model = shutil.copytree(FLOAT_MODEL, tmp_path / "model")
    (tmp_path / "empty").mkdir()
    (tmp_path / "used").mkdir()
    (tmp_path / "used" / ".hidden").touch()
    for target in ("model", "used", "nowhere"):
        (tmp_path / f"link-to-{target}").symlink_to(target)
    assert words in refusal(tmp_path, model, f"{tmp_path}/{out}", "--scheme", "w8a8")


def test_out_may_be_a_link_to_an_empty_folder(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "link").symlink_to("empty")
    quantize(FLOAT_MODEL, tmp_path / "link", "w8a8")
    assert (tmp_path / "link").is_symlink()
    assert description(tmp_path / "empty")["version"] == "1.0.0"


def start(model, out, prepare):
    command = [BINARY, "quantize", model, out, "--scheme", "w8a8", "--threads", "2"]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=prepare)


@pytest.mark.parametrize("existed", [False, True])
@pytest.mark.parametrize("limit", [100, 1_000_000])
def test_a_write_that_fails(tmp_path, limit, existed):
    """A limit on file sizes stands in for a full disk."""
    out = tmp_path if existed else tmp_path / "out"
    process = start(FLOAT_MODEL, out, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    _, log = process.communicate(timeout=PATIENCE)
    assert process.returncode == 1
    assert re.search("cannot write .*: File too large", log)
    assert not any(tmp_path.iterdir())


def with_large_embeddings(folder):
    vocabulary = 1 << 24
    tables = dict.fromkeys(["model.embed_tokens.weight", "lm_head.weight"], zeros(vocabulary, 128))
    return write_model(folder, read_tensors(FLOAT_MODEL) | tables, vocab_size=vocabulary)


def with_a_large_ngram_table(folder):
    shutil.copytree(CHECKPOINTS / "qwen4_exp", folder, copy_function=shutil.copyfile)
    write_file(folder / "table.safetensors", {f"{TABLE}.shard_4.weight": zeros(1 << 29, 8)})
    return folder


@pytest.fixture
def long_run(tmp_path, request):
    """A run that has begun to write 8 GiB of weights."""
    model = getattr(request, "param", with_large_embeddings)(tmp_path / "model")

    def hear_signals():
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)

    with start(model, tmp_path / "out", hear_signals) as process:
        try:
            wait_until(lambda: written_bytes(tmp_path / "out") > 1 << 21)
            yield process
        finally:
            process.kill()
    shutil.rmtree(tmp_path)


def written_bytes(out):
    return sum(file.stat().st_size for file in out.rglob("*.safetensors"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_run_leaves_nothing(tmp_path, long_run, number):
    long_run.send_signal(number)
    assert long_run.wait(PATIENCE) == -number
    assert not (tmp_path / "out").exists()


def test_a_killed_run_leaves_nothing_that_looks_like_a_checkpoint(tmp_path, long_run):
    long_run.kill()
    long_run.wait(PATIENCE)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["incomplete"]


@pytest.mark.parametrize("long_run", [with_large_embeddings, with_a_large_ngram_table], indirect=True)
def test_memory_does_not_grow_with_a_tensor(tmp_path, long_run):
    def peak_bytes():
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{long_run.pid}/status").read_text())[1])

    wait_until(lambda: written_bytes(tmp_path / "out") > 1 << 29)
    assert peak_bytes() < 1 << 29
