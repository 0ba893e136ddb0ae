import json
import shutil

import pytest
from agent_protocols import FULL_TEMPLATE, PARSERS, agent_server
from moesaic_server import CHECKPOINTS, Server


@pytest.fixture(scope="session")
def server():
    flags = ["--served-model-name", "tiny", "alias", "--request-memory-bytes", "2G"]
    with Server(CHECKPOINTS / "qwen3-moe-w8a8-dynamic", *flags) as started:
        yield started


@pytest.fixture(scope="session")
def grammars(server):
    status, reply = server.exchange("/v1/completions", {"prompt": "a", "guided_choice": ["a"]})
    if status == 400 and "without XGrammar" in reply["error"]["message"]:
        pytest.skip("this build has no XGrammar")


@pytest.fixture(scope="session")
def agent():
    with agent_server("--enable-log-requests") as started:
        yield started


@pytest.fixture(scope="session")
def talker():
    """Serves a trained model that reasons and calls tools, and logs prompts that show every field."""
    flags = ["--chat-template", FULL_TEMPLATE, "--enable-log-requests", "--threads", 1, *PARSERS]
    with Server(CHECKPOINTS / "qwen3-moe-w8a8-dynamic", *flags) as started:
        yield started


@pytest.fixture
def edited_checkpoint(tmp_path):
    """Makes a copy of the float checkpoint in which, say, config={...} is laid over config.json."""

    def edit(**changes):
        folder = shutil.copytree(CHECKPOINTS / "qwen3-moe-bf16", tmp_path / "model")
        for stem, keys in changes.items():
            file = folder / f"{stem}.json"
            file.write_text(json.dumps(json.loads(file.read_bytes()) | keys))
        return folder

    return edit
