"""Installs each way into a clean place, and serves from there. The packages are in MOESAIC_BUILD."""

import os
import re
import shlex
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
from chat_terminal import BACKSPACE, ChatTerminal
from moesaic_server import CHECKPOINTS, ROOT, Server, expected, run

BUILD = Path(os.environ.get("MOESAIC_BUILD", ROOT / "build"))
MODEL = CHECKPOINTS / "qwen3-moe-w8a8-dynamic"
CHAT = expected(MODEL.name)["chats"][0]

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="chroot needs root")


def call(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def package(pattern):
    return max((BUILD / "packages").glob(pattern), key=os.path.getmtime)


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextmanager
def as_the_program(*command):
    script = Path("run-installed").resolve()
    script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    script.chmod(0o755)
    with mock.patch("moesaic_server.BINARY", script):
        yield


def check_serves(*command, root=None):
    copy = shutil.copytree(MODEL, (root or Path.cwd()) / "model")
    version = run("--version").stdout
    with as_the_program(*command), Server("/model" if root else copy) as server:
        assert run("--version").stdout == version
        reply = server.chat(messages=CHAT["messages"], temperature=0, return_token_ids=True)
        assert reply["choices"][0]["token_ids"] == CHAT["reply_ids"]


def check_licenses(folder):
    for library in "markdown-it", "prism":
        assert "Permission is hereby granted" in (folder / library / "copyright").read_text()


def check_example(output):
    story, reply = output.split("</think>")
    assert story.startswith("Once upon a time, there was a little girl")
    assert "named Lily" in reply


def test_cmake_install_and_a_program_that_links_it(tmp_path):
    call("cmake", "--install", BUILD, "--prefix", tmp_path / "prefix")
    check_serves(tmp_path / "prefix/bin/moesaic")
    example = tmp_path / "prefix/share/doc/moesaic/examples/cpp"
    call("cmake", "-S", example, "-B", "story", f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix")
    call("cmake", "--build", "story")
    check_example(call("story/story", MODEL))


def test_destdir_and_the_command_of_the_systemd_unit(tmp_path):
    call("cmake", "--install", BUILD, "--prefix", "/usr", env=os.environ | {"DESTDIR": str(tmp_path)})
    unit = (tmp_path / "usr/lib/systemd/system/moesaic.service").read_text()
    assert "\nExecStart=moesaic serve --config /etc/moesaic/config.yaml\n" in unit
    settings = (tmp_path / "usr/share/doc/moesaic/config.yaml").read_text()
    Path("config.yaml").write_text(re.sub("model: .*", f"model: {CHECKPOINTS}/qwen3-moe-bf16", settings))
    with as_the_program(tmp_path / "usr/bin/moesaic"), Server("--config=config.yaml") as server:
        assert server.complete(prompt="Once", max_tokens=3)["usage"]["completion_tokens"] == 3


@needs_root
def test_the_tarball_in_an_empty_root(tmp_path):
    root = tmp_path / "root"
    root.mkdir()
    call("tar", "-xf", package("*.tar.gz"), "-C", root, "--strip-components=1")
    check_serves("chroot", root, "/bin/moesaic", root=root)
    check_licenses(root / "licenses")
    with (
        as_the_program("chroot", root, "/bin/moesaic"),
        ChatTerminal("/model", "--temperature", 0) as chat,
    ):
        assert "小模型" in chat.enter("你是谁吗", BACKSPACE, "？")


@needs_root
def test_the_deb_in_a_minimal_debian(tmp_path):
    root = tmp_path / "root"
    mirrors = call("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)").split()
    call(
        "debootstrap",
        "--variant=minbase",
        "bookworm",
        root,
        next(m for m in mirrors if m.endswith("/debian/")),
    )
    shutil.copy(package("*.deb"), root / "moesaic.deb")
    call("chroot", root, "apt-get", "install", "--yes", "--no-install-recommends", "/moesaic.deb")
    check_serves("chroot", root, "moesaic", root=root)
    check_licenses(root / "usr/share/doc/moesaic")


def pip_install(what):
    call("/usr/bin/python3", "-m", "venv", "--system-site-packages", "venv")  # for pytest
    call("venv/bin/pip", "install", what)
    return Path("venv/bin").resolve()


def test_the_wheel_and_its_module():
    programs = pip_install(package("*.whl"))
    check_serves(programs / "moesaic")
    check_licenses(next(programs.parent.glob("lib/*/site-packages/moesaic-*.dist-info/licenses")))
    check_example(call(programs / "python", ROOT / "examples/batch.py", MODEL))
    call(programs / "python", "-m", "pytest", ROOT / "tests/python")


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is no git checkout")
def test_pip_from_a_git_url():
    programs = pip_install(f"git+file://{ROOT}")
    check_serves(programs / "moesaic")
    check_example(call(programs / "python", ROOT / "examples/batch.py", MODEL))
