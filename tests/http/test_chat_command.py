"""`moesaic chat`, through a pipe and on a terminal."""

import os
import pty
import select
import signal
import subprocess

from moesaic_server import BINARY, CHECKPOINTS, PATIENCE, environment, run

MODEL = CHECKPOINTS / "qwen3-moe-w8a8-dynamic"
STORY = "Tell me a story about Lily."
WHO = "你是谁？"


def piped(text, *flags):
    return run("chat", MODEL, "--temperature", 0, *flags, stdin=text)


def reply_to(server, *turns, system=None, **fields):
    messages = [{"role": "system", "content": system}] if system else []
    messages += [{"role": ("user", "assistant")[i % 2], "content": turn} for i, turn in enumerate(turns)]
    return server.chat(messages=messages, temperature=0, **fields)["choices"][0]["message"]["content"]


def test_history_system_message_and_clear(server):
    fields = {"system": "Tom had a red ball.", "max_tokens": 40}
    first = reply_to(server, STORY, **fields)
    second = reply_to(server, STORY, first, "And\nthen?", **fields)
    result = piped(
        f"{STORY}\n\nAnd\\\nthen?\n/clear\n{STORY}", "--system", fields["system"], "--max-tokens", 40
    )
    assert (result.returncode, result.stdout) == (0, f"{first}\n{second}\n{first}\n")


def test_sampling_flags():
    def sampled(*flags):
        return piped(STORY, "--max-tokens", 12, "--temperature", 5, *flags).stdout

    assert sampled("--seed", 1) == sampled("--seed", 1) != sampled("--seed", 2)
    best = piped(STORY, "--max-tokens", 12).stdout
    assert sampled("--top-k", 1) == sampled("--top-p", 1e-9) == sampled("--min-p", 1) == best


def test_the_default_repetition_penalty_acts_as_in_the_server(server):
    flags = ["--override-generation-config", '{"repetition_penalty": 100}']
    wanted = reply_to(server, STORY, max_tokens=40, repetition_penalty=100)
    assert wanted != reply_to(server, STORY, max_tokens=40)
    assert piped(STORY, "--max-tokens", 40, *flags).stdout == wanted + "\n"


def test_old_exchanges_are_forgotten_when_the_context_is_full(server):
    result = piped(f"{WHO}\n" * 3, "--max-model-len", 128)
    assert (result.returncode, result.stdout) == (0, f"{reply_to(server, WHO)}\n" * 3)
    assert result.stderr.count("forgot the oldest exchange") == 2


def test_a_piped_message_that_cannot_fit_is_a_fault():
    result = piped(STORY * 20, "--max-model-len", 32)
    assert result.returncode == 1
    assert "--max-model-len" in result.stderr.splitlines()[-1]


def test_ctrl_c_and_ctrl_d_on_a_terminal(edited_checkpoint):
    # With no end token and a long context, a reply goes on until it is stopped.
    never = {"eos_token_id": 1023}
    folder = edited_checkpoint(
        config={"max_position_embeddings": 131072},
        generation_config=never,
        tokenizer_config={"eos_token": None},
    )
    keyboard, terminal = pty.openpty()
    command = [BINARY, "chat", folder, "--temperature", "0"]
    process = subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal, env=environment())
    os.close(terminal)
    screen = b""

    def expect(words):
        nonlocal screen
        while words not in screen:
            assert select.select([keyboard], [], [], PATIENCE)[0], screen
            screen += os.read(keyboard, 4096)
        screen = screen.partition(words)[2]

    try:
        for _ in range(2):
            expect(b">>> ")
            os.write(keyboard, f"{STORY}\n".encode())
            expect(b"think>")
            process.send_signal(signal.SIGINT)
            expect(b"[Stopped.]")
        expect(b">>> ")
        os.write(keyboard, b"\x04")
        assert process.wait(PATIENCE) == 0
    finally:
        process.kill()
        process.wait()
        os.close(keyboard)
