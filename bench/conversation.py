"""Times a conversation with a whole model: `python3 -m bench.conversation build/moesaic FOLDER`.

The folder comes from `bench.whole_model`. The server starts with its default settings, and each turn sends
the conversation so far, as a chat client does.
"""

import argparse
import json
import random
import re
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from bench.process import BenchError
from bench.server import posted, started
from bench.tokenizer import words

TURNS = 3
FOLLOW_UP_WORDS = 32
REPLY_TOKENS = 64
KNOWN_WORDS = words(100_000)


@dataclass(frozen=True)
class Turn:
    reply: str
    prompt_tokens: int
    cached_tokens: int
    first_token_seconds: float
    decode_rate: float  # tokens per second


def take_turn(port: int, messages: list[dict[str, str]]) -> Turn:
    fields = {"messages": messages, "max_tokens": REPLY_TOKENS, "ignore_eos": True, "seed": 0}
    streamed = {"stream": True, "stream_options": {"include_usage": True}}
    start = time.perf_counter()
    with posted(port, "/v1/chat/completions", fields | streamed) as response:
        events = [
            (time.perf_counter(), json.loads(line.removeprefix(b"data: ")))
            for line in response
            if line.startswith(b"data: {")
        ]
    usage = events.pop()[1].get("usage")
    pieces = [(at, text) for at, event in events if (text := event["choices"][0]["delta"].get("content"))]
    if not usage or not pieces:
        raise BenchError("the reply ended early")
    first, last = pieces[0][0], pieces[-1][0]
    return Turn(
        "".join(text for _, text in pieces),
        usage["prompt_tokens"],
        usage["prompt_tokens_details"]["cached_tokens"],
        first - start,
        (usage["completion_tokens"] - 1) / (last - first),
    )


def peak_gib(pid: int) -> float:
    (kib,) = re.findall(r"^VmHWM:\s+(\d+) kB$", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)
    return int(kib) / 2**20


def converse(binary: Path, folder: Path, tokens: int) -> None:
    draws = random.Random(0)
    messages: list[dict[str, str]] = []
    start = time.perf_counter()
    with started(binary, folder, []) as node:
        port = node.wait_for_port()
        print(f"Ready after {time.perf_counter() - start:.0f} s, with {peak_gib(node.process.pid):.2f} GiB")
        for number in range(1, TURNS + 1):
            count = FOLLOW_UP_WORDS if messages else tokens
            messages.append({"role": "user", "content": " ".join(draws.choices(KNOWN_WORDS, k=count))})
            turn = take_turn(port, messages)
            messages.append({"role": "assistant", "content": turn.reply})
            print(
                f"Turn {number}: {turn.prompt_tokens} tokens, {turn.cached_tokens} of them cached; "
                f"first token after {turn.first_token_seconds:.2f} s, then {turn.decode_rate:.1f} tokens/s",
                flush=True,
            )
        print(f"Peak memory: {peak_gib(node.process.pid):.2f} GiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tokens", type=int, default=8000, help="in the first message")
    arguments = parser.parse_args()
    try:
        converse(arguments.binary, arguments.folder, arguments.tokens)
    except BenchError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
