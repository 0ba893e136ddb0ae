"""What a terminal shows while weights load."""

import os
import pty
import re
import shutil
import subprocess
from contextlib import suppress

import hollow_checkpoint as hollow
from moesaic_server import BINARY, HOST, environment


def test_a_bar_rises_and_is_erased_before_the_next_line(tmp_path):
    hollow.write_qwen(tmp_path, num_hidden_layers=1, vocab_size=1024, moe_intermediate_size=256)
    screen, terminal = pty.openpty()
    command = [
        BINARY,
        "serve",
        tmp_path,
        "--host",
        HOST,
        "--port",
        "0",
        "--threads",
        "1",
        "--max-model-len",
        "64",
    ]
    written = b""
    with subprocess.Popen(command, stderr=terminal, env=environment()) as server:
        os.close(terminal)
        with suppress(OSError):  # The terminal closes if the server ends.
            while b"of weights" not in written:
                written += os.read(screen, 1 << 16)
        server.terminate()
    os.close(screen)
    shutil.rmtree(tmp_path)  # A tool that archives old test folders would fill in the holes.

    text = written.decode()
    size = re.search(r"Loaded (47\d\.\d MiB) of weights", text)[1]
    bar = rf"\r\x1b\[K\[[#.]{{20}}\] +(\d+)% of {size}, [^\r]*  Loading"
    percents = [int(figure) for figure in re.findall(bar, text)]
    assert percents, text
    assert percents == sorted(percents)
    assert percents[-1] <= 100
    assert re.search(r"\r\x1b\[K[^\r]* Loaded ", text), text
