"""Runs `moesaic download`, or another command, as a user with an empty home folder."""

import os
import signal
import subprocess
from pathlib import Path

from mock_hub import MODEL, WEIGHTS, MockHub, blob_name

BINARY = Path(os.environ.get("MOESAIC_BIN", Path(__file__).parents[2] / "build" / "moesaic")).resolve()
FOLDER_NAME = "models--example--tiny-moe"
NEEDED = {"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", WEIGHTS}
TIMEOUT_SECONDS = 60


def contents(folder: Path) -> dict[str, bytes]:
    return {
        str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if not path.is_dir()
    }


class User:
    def __init__(self, home: Path, hub: MockHub) -> None:
        self.home = home
        self.hub = hub
        self.cache = home / ".cache" / "huggingface" / "hub"
        self.model_folder = self.cache / FOLDER_NAME
        self.environment = {"HOME": str(home), "HF_ENDPOINT": hub.api.url}
        self.log = ""

    def start(
        self, *arguments: str, command: str = "download", stderr: int = subprocess.PIPE, **variables: str
    ) -> subprocess.Popen:
        environment = self.environment | variables
        return subprocess.Popen(
            [BINARY, command, *(arguments or [MODEL])],
            cwd=self.home,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            # A shell's background job starts with SIGINT ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def finish(self, process: subprocess.Popen) -> str:
        try:
            output, self.log = process.communicate(timeout=TIMEOUT_SECONDS)
        finally:
            process.kill()
        return output

    def download(self, *arguments: str, **variables: str) -> Path:
        process = self.start(*arguments, **variables)
        output = self.finish(process)
        assert process.returncode == 0, self.log
        return Path(output.removesuffix("\n"))

    def refusal(self, *arguments: str, command: str = "download", **variables: str) -> str:
        """Returns the last line of a command that must fail."""
        process = self.start(*arguments, command=command, **variables)
        assert self.finish(process) == ""
        assert process.returncode == 1, self.log
        return self.log.splitlines()[-1]

    def has_model(self, folder: Path) -> bool:
        return contents(folder) == {name: self.hub.files[name] for name in NEEDED}

    def blob(self, name: str, suffix: str = "") -> Path:
        path = self.model_folder / "blobs" / (blob_name(name, self.hub.files[name]) + suffix)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path
