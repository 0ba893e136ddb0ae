"""The terminal's mode while `moesaic chat` is not at its prompt, and after it has gone."""

import os
import resource
import shlex
import signal
import socket
import termios

import pytest
from chat_terminal import (
    CTRL_C,
    CTRL_Z,
    ENTER,
    MARK_PASTES,
    STOP_MARKING_PASTES,
    ChatTerminal,
    pasted,
)
from moesaic_server import BINARY, HOST, PATIENCE
from scripted_chat_server import ScriptedChatServer, event

LONG_LINE = "word " * 1200 + "end"


@pytest.fixture
def slow():
    """Its reply to "Wait" stops halfway, until it is released."""

    def script(message):
        if message == "Wait":
            yield event("Half", None)
            started.released.wait(PATIENCE)
        yield event("Done")

    with ScriptedChatServer(script) as started:
        yield started


def sent(server):
    return [request["messages"][-1]["content"] for request in server.chats]


def start_reply(chat):
    chat.press("Wait", ENTER)
    assert STOP_MARKING_PASTES not in chat.expect("Half")


def is_raw(chat):
    return chat.modes()[3] & (termios.ICANON | termios.ECHO) == 0


@pytest.mark.parametrize("is_stopped", [False, True])
@pytest.mark.parametrize(
    "text",
    [LONG_LINE, "one\n\x1b[31mtwo\x7f\x15\nthree\n", "line\n" * 50_000],
    ids=["line", "controls", "lines"],
)
def test_a_paste_during_a_reply_arrives_whole(slow, text, is_stopped):
    with ChatTerminal("--url", slow.url) as chat:
        start_reply(chat)
        assert is_raw(chat)
        chat.press(pasted(text))
        chat.press(CTRL_C) if is_stopped else slow.released.set()
        assert chat.expect(MARK_PASTES).strip() == ("[Stopped.]" if is_stopped else "Done")
        chat.enter("!")
    assert sent(slow) == ["Wait", text + "!"]


@pytest.mark.parametrize(
    "how", [signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGABRT], ids=lambda how: how.name
)
def test_a_signal_during_a_reply_leaves_the_terminal_as_it_was(slow, how):
    with ChatTerminal("--url", slow.url) as chat:
        resource.prlimit(chat.process.pid, resource.RLIMIT_CORE, (0, 0))
        start_reply(chat)
        chat.process.send_signal(how)
        chat.expect(STOP_MARKING_PASTES)
        assert (chat.process.wait(PATIENCE), chat.modes()) == (-how, chat.first_modes)


@pytest.mark.parametrize("status", [1, -signal.SIGINT], ids=["failure", "Ctrl-C"])
def test_the_mode_is_raw_before_the_first_prompt_and_comes_back(status):
    with socket.create_server((HOST, 0)) as silent:
        silent.settimeout(PATIENCE)
        chat = ChatTerminal("--url", f"http://{HOST}:{silent.getsockname()[1]}")
        try:
            with silent.accept()[0] as connection:
                chat.expect(MARK_PASTES)
                assert is_raw(chat)
                connection.shutdown(socket.SHUT_RDWR) if status == 1 else chat.press(CTRL_C)
                chat.expect(STOP_MARKING_PASTES)
                assert (chat.process.wait(PATIENCE), chat.modes()) == (status, chat.first_modes)
        finally:
            chat.close()


@pytest.mark.parametrize("during_reply", [False, True])
def test_ctrl_z_gives_the_shell_its_terminal_and_fg_takes_it_back(slow, during_reply):
    # dash sets no mode of its own, so it shows the one that the chat leaves.
    with ChatTerminal(program=["dash", "-i"], PS1=">>> ") as shell:
        shell.press(shlex.join([os.fspath(BINARY), "chat", "--url", slow.url]), ENTER)
        shell.expect(">>> ")
        if during_reply:
            start_reply(shell)
        for _ in range(2):
            shell.press(CTRL_Z)
            shell.expect(STOP_MARKING_PASTES)
            shell.expect(">>> ")
            assert shell.modes() == shell.first_modes
            shell.press("fg", ENTER)
            shell.expect(MARK_PASTES)
            assert is_raw(shell)
        shell.press(pasted(LONG_LINE), ENTER)
        slow.released.set()
        shell.expect("[Paste 1")
        shell.expect("Done")
        shell.press("/exit", ENTER)
        shell.expect(STOP_MARKING_PASTES)
        shell.expect(">>> ")
    assert sent(slow)[-1] == LONG_LINE


def test_a_line_that_a_dumb_terminal_cuts_is_not_sent(slow):
    with ChatTerminal("--url", slow.url, TERM="dumb") as chat:
        chat.press(LONG_LINE, ENTER)
        chat.expect("[Not sent")
        chat.expect(">>> ")
    assert sent(slow) == []
