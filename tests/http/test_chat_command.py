"""`moesaic chat MODEL`, through a pipe and on a terminal."""

import re

from chat_terminal import CTRL_C, ENTER, UP, ChatTerminal
from moesaic_server import CHECKPOINTS, run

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


def test_piped_lines_that_look_like_commands_are_messages(server):
    for message in "/help", "/unknown":
        assert piped(message, "--max-tokens", 8).stdout == reply_to(server, message, max_tokens=8) + "\n"


def test_one_quick_message_with_statistics(server):
    result = piped(WHO, "--quick", STORY, "--stats", "--max-tokens", 8)
    assert (result.returncode, result.stdout) == (0, reply_to(server, STORY, max_tokens=8) + "\n")
    assert re.search(r"\nTTFT: [\d.]+ ms\nTPS:  [\d.]+ tokens/s \(8 tokens in [\d.]+s\)\n", result.stderr)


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
    with ChatTerminal(folder, "--temperature", 0) as chat:
        for keys in STORY, UP:
            chat.press(keys, ENTER)
            chat.expect("think>")
            chat.press(CTRL_C)
            chat.expect("[Stopped.]")
            chat.expect(">>> ")
