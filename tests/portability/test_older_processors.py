"""The one binary must run, and answer the same, on processors older than the one that built it."""

import json
import platform
import subprocess

import pytest
from emulators import BINARY, ROOT

CHECKPOINT = ROOT / "tests" / "checkpoints" / "qwen3-moe-w8a8-dynamic"
PROMPT = "你是谁？"

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the binary is not for x86-64")


def expected_answer():
    chats = json.loads((CHECKPOINT / "expected.json").read_text())["chats"]
    reply = next(chat["reply"] for chat in chats if chat["messages"][-1]["content"] == PROMPT)
    return reply.rpartition("</think>")[2].removesuffix("<|im_end|>").strip()


# Nehalem has no AVX at all; Haswell has AVX2 and FMA, but neither VNNI nor AVX-512.
@pytest.mark.parametrize("processor", ["Nehalem", "Haswell"])
def test_chat(processor):
    command = ["qemu-x86_64", "-cpu", processor, BINARY, "chat", CHECKPOINT, "--temperature", "0"]
    result = subprocess.run(command, input=f"{PROMPT}\n", capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert expected_answer() in result.stdout
