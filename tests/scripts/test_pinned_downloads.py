"""A build goes without XGrammar or CUTLASS only if it is told to."""

import os
import socket
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import pytest

RECIPES = Path(__file__).resolve().parents[2] / "cmake"


class Pin(NamedTuple):
    recipe: str
    option: str
    project: str
    archive: str


@pytest.fixture(
    params=[
        Pin("XGrammar.cmake", "MOESAIC_XGRAMMAR", "xgrammar", "xgrammar-0.2.9.tar.gz"),
        Pin("Cutlass.cmake", "MOESAIC_CUTLASS", "nvidia-cutlass", "nvidia_cutlass-4.2.0.0-py3-none-any.whl"),
    ],
    ids=lambda pin: pin.project,
)
def pin(request):
    return request.param


@pytest.fixture
def configure(tmp_path, pin):
    """Runs CMake on a project of nothing but the recipe, always in the same build folder."""
    recipe = RECIPES / pin.recipe
    project = f'cmake_minimum_required(VERSION 3.25)\nproject(probe NONE)\ninclude("{recipe}")\n'
    (tmp_path / "CMakeLists.txt").write_text(project)

    def run(index, *options):
        command = ["cmake", "-S", tmp_path, "-B", tmp_path / "build", "-G", "Ninja", *options]
        # With both of pip's settings in the environment, the recipe reads none of the user's.
        variables = {"PATH": os.environ["PATH"], "PIP_INDEX_URL": index, "PIP_CERT": os.devnull}
        return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60, check=False)

    return run


@pytest.fixture
def closed_index():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://user:hunter2@127.0.0.1:{held.getsockname()[1]}/simple"


def assert_stopped(result, pin, reason):
    message = " ".join(result.stderr.split())
    assert result.returncode != 0
    for words in (reason, f"-D{pin.option}_ARCHIVE", f"-D{pin.option}=OFF"):
        assert words in message
    assert "hunter2" not in message


def test_an_index_out_of_reach_stops_every_attempt_until_it_is_turned_off(configure, pin, closed_index):
    for _ in range(2):
        assert_stopped(configure(closed_index), pin, "could not be downloaded")
    assert configure(closed_index, f"-D{pin.option}=OFF").returncode == 0


@pytest.mark.parametrize(
    ("listed", "reason"),
    [
        ("other.tar.gz", "does not list it"),
        ("{archive}", "SHA-256"),
        ("gone/{archive}", "could not be downloaded"),
    ],
)
def test_a_bad_download_stops_the_build(configure, pin, tmp_path, listed, reason):
    folder = tmp_path / "index" / pin.project
    folder.mkdir(parents=True)
    (folder / "index.html").write_text(f'<a href="{listed.format(archive=pin.archive)}#sha256=0">release</a>')
    (folder / pin.archive).write_text("not the archive")
    handler = partial(SimpleHTTPRequestHandler, directory=folder.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as index:
        threading.Thread(target=index.serve_forever, args=(0.01,), daemon=True).start()
        for _ in range(2):
            assert_stopped(configure(f"http://127.0.0.1:{index.server_port}"), pin, reason)
        index.shutdown()


def test_a_wrong_copy_stops_the_build_and_is_kept(configure, pin, closed_index, tmp_path):
    copy = tmp_path / pin.archive
    copy.write_text("not the archive")
    assert_stopped(configure(closed_index, f"-D{pin.option}_ARCHIVE={copy}"), pin, "SHA-256")
    assert copy.exists()
