"""Flags, and the one line that a failed start-up prints."""

import os
import re
from ctypes.util import find_library
from pathlib import Path

import pytest
from moesaic_server import CHECKPOINTS, HOST, Server, run

MODEL = CHECKPOINTS / "qwen3-moe-bf16"


def refusal(*arguments):
    result = run(*arguments)
    assert result.returncode in (1, 2)
    assert not result.stdout
    (line,) = result.stderr.splitlines()
    return line


def serve_refusal(*arguments):
    return refusal("serve", "--host", HOST, "--port", 0, *arguments)


@pytest.mark.parametrize(
    "flags",
    [
        "--no-such-flag",
        "--enable-lora",
        "--kv-transfer-config={}",
        "-pp 2",
        "--port 65536",
        "--port",
        "--max-model-len 1.5K",
        "--max-model-len 0",
        "--max-model-len 4G",
        "--max-model-len 32k",
        "--max-num-seqs 0",
        "--max-num-batched-tokens many",
        "--kv-cache-memory-bytes 99999999999T",
        "--kv-cache-memory-bytes 1k",
        "--threads 0",
        "--seed x",
        "--isa mmx",
        "--quantization awq",
        "--quantization ascend",
        "--no-fuse-experts=false",
        "--additional-config [",
        "--additional-config []",
        '--additional-config {"weight_nz_mode":3}',
        "--chat-template missing.jinja",
    ],
)
def test_a_bad_flag_is_named(flags):
    name = flags.split()[0].partition("=")[0]
    assert name.lstrip("-") in serve_refusal(MODEL, *flags.split())


def test_misuse():
    assert "command" in refusal()
    assert "'srve'" in refusal("srve", MODEL)
    assert "MODEL" in serve_refusal()
    assert "'second'" in serve_refusal(MODEL, "second")
    assert "--unknown" in serve_refusal("--unknown", "yes", MODEL)
    assert "--port" in refusal("chat", MODEL, "--port", 1)
    assert "--top-p" in refusal("chat", MODEL, "--top-p", 0)


def test_a_missing_model_is_named_on_one_line(tmp_path):
    assert "nowhere" in serve_refusal(tmp_path / "nowhere\nat all")


def test_a_busy_port_is_reported_before_the_model_is_read(server, tmp_path):
    assert f"--port {server.port}" in refusal("serve", tmp_path, "--host", HOST, "--port", server.port)


def test_an_unknown_architecture_is_reported_before_other_faults(edited_checkpoint):
    folder = edited_checkpoint(config={"architectures": ["MysteryForCausalLM"], "model_type": "mystery"})
    (folder / "tokenizer.json").unlink()
    assert "Mystery" in serve_refusal(folder)


def test_a_truncated_file_is_named(edited_checkpoint):
    weights = edited_checkpoint() / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    assert "model.safetensors" in serve_refusal(weights.parent)


@pytest.mark.parametrize(
    ("flags", "length"),
    [
        ("--max_model_len 2K", 2048),
        ("--max-model_len=1.5k", 1500),
        ("--max-model-len 64 --max-model-len 128 \\", 128),
        ("--max-model-len 64 --max-model-len auto", 4096),
    ],
)
def test_spellings(flags, length):
    with Server(MODEL, *flags.split()) as server:
        (model,) = server.call("/v1/models")["data"]
        assert (model["id"], model["max_model_len"]) == (str(MODEL), length)


def test_the_last_list_wins_and_values_keep_their_underscores():
    with Server(
        f"--model={MODEL}", "--served-model-name", "a", "b", "--served_model_name=c_d", "e"
    ) as server:
        assert [model["id"] for model in server.call("/v1/models")["data"]] == ["c_d", "e"]


def test_flags_without_effect_say_so():
    config = ' {"weight_nz_mode": 1,\n"enable_cpu_binding": true}'
    with Server(MODEL, "--trust-remote-code", "--additional-config", config) as server:
        lines = [line for line in server.log().splitlines() if "no effect" in line]
    for name, count in {"--trust-remote-code": 1, "enable_cpu_binding": 1, "weight_nz_mode": 0}.items():
        assert sum(name in line for line in lines) == count


def test_variables_for_an_npu_host_are_reported_and_do_not_throttle_the_engine(server):
    variables = {"OMP_NUM_THREADS": "1", "OMP_PROC_BIND": "true", "HCCL_BUFFSIZE": "200", "VLLM_USE_V1": "1"}
    honoured = {"VLLM_ASCEND_ENABLE_NZ": "0", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
    with Server(MODEL, env=variables | honoured) as calmed:
        log = calmed.log()
        tasks = list(Path(f"/proc/{calmed.process.pid}/task").iterdir())
        assert all(os.sched_getaffinity(int(task.name)) == os.sched_getaffinity(0) for task in tasks)
    (line,) = (line for line in log.splitlines() if "no effect" in line)
    assert all(name in line for name in variables)
    assert not any(name in line for name in honoured)
    threads = re.compile(r"(\d+) threads?")
    assert threads.search(log)[1] == threads.search(server.log())[1]


@pytest.mark.skipif(not find_library("jemalloc"), reason="libjemalloc2 is not installed")
def test_jemalloc_may_be_preloaded(server):
    if re.search("lib[at]san", Path(f"/proc/{server.process.pid}/maps").read_text()):
        pytest.skip("a sanitizer has its own allocator")
    body = {"prompt": "Once upon a time", "temperature": 0, "logprobs": 2}
    with Server(
        CHECKPOINTS / "qwen3-moe-w8a8-dynamic", env={"LD_PRELOAD": find_library("jemalloc")}
    ) as preloaded:
        assert "libjemalloc" in Path(f"/proc/{preloaded.process.pid}/maps").read_text()
        assert preloaded.complete(**body)["choices"] == server.complete(**body)["choices"]


@pytest.mark.parametrize(
    ("flags", "logged"),
    [
        ("--enable-log-requests --uvicorn-log-level debug", True),
        (
            "--enable-log-requests --disable-log-requests --uvicorn-log-level warning --disable-log-stats",
            False,
        ),
    ],
)
def test_an_older_scripts_log_flags(flags, logged):
    with Server(MODEL, *flags.split(), env={"VLLM_LOG_STATS_INTERVAL": "0.001"}) as server:
        server.complete(prompt="A private matter", max_tokens=64, ignore_eos=True)
        if logged:
            server.wait_for_log("throughput")
        server.stop()
        log = server.log()
    assert [words in log for words in ("private matter", "/v1/completions", "throughput")] == [logged] * 3


def test_the_tokenizer_and_its_template_may_come_from_another_folder(edited_checkpoint):
    other = edited_checkpoint(tokenizer_config={"chat_template": "Other {{ messages[0].content }}"})
    (other / "model.safetensors").unlink()
    with Server(MODEL, "--tokenizer", other) as server:
        tokens = server.call("/tokenize", {"messages": [{"role": "user", "content": "words"}]})["tokens"]
        assert server.call("/detokenize", {"tokens": tokens})["prompt"] == "Other words"


@pytest.mark.parametrize(("command", "own_flag"), [("serve", "--served-model-name"), ("chat", "--system")])
def test_help(command, own_flag):
    assert command in run("--help").stdout
    result = run(command, "--help")
    assert result.returncode == 0
    assert own_flag in result.stdout
    assert "--max-model-len" in result.stdout


def test_help_lists_the_parsers():
    words = " ".join(run("serve", "--help").stdout.split())
    assert "deepseek_r1, deepseek_v3, deepseek_v4, glm45, glm47, granite, kimi_k2, minimax_m2" in words
    assert "granite, hermes, kimi_k2, llama3_json, llama4_json, minimax_m2, minimax_m3, mistral" in words
    assert "minimax_m3, mistral, openai, pangu" in words
