"""Editing, pasting, history and commands at the prompt of `moesaic chat`. A proxy records what is sent."""

import os
import re
import signal
import subprocess
import termios

import pytest
from chat_terminal import (
    ALT_ENTER,
    BACKSPACE,
    CTRL_C,
    CTRL_D,
    CTRL_LEFT,
    CTRL_R,
    CTRL_W,
    DELETE,
    DOWN,
    ENTER,
    HOME,
    LEFT,
    RIGHT,
    STOP_MARKING_PASTES,
    UP,
    ChatTerminal,
    pasted,
)
from moesaic_server import BINARY, PATIENCE

from tests.browser.prefix_proxy import PrefixProxy

CODE = "def f(x):\n\tif x: \\\n\n/exit\n\t\treturn '北京'\n"


@pytest.fixture
def proxy(server):
    with PrefixProxy(server) as started:
        started.canned["/tokenize"] = 404, ""  # so that a message may be of any length
        started.reply_with({"content": "Fine."})
        yield started


@pytest.fixture
def chat(proxy):
    with ChatTerminal("--url", proxy.url) as started:
        yield started


def sent(proxy):
    return [request["messages"][-1]["content"] for request in proxy.chats]


@pytest.mark.parametrize("locale", ["C", "C.UTF-8", "de_DE.ISO-8859-1", "absent"])
def test_characters_are_edited_whole_in_any_locale(proxy, locale):
    with ChatTerminal("--url", proxy.url, LC_ALL=locale) as chat:
        chat.press("é北京")
        chat.expect("é北京")
        chat.enter("🙂x", LEFT, BACKSPACE, LEFT, "ß", HOME, RIGHT, DELETE)
    assert sent(proxy) == ["éß京x"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["one two three", CTRL_W, CTRL_LEFT, "and "], "one and two "),
        (["a\tb"], "a\tb"),
        (["one", ALT_ENTER, "two", UP, "!", DOWN, "?"], "one!\ntwo?"),
        ([b"a\xffb"], "a\ufffdb"),
    ],
)
def test_keys(chat, proxy, keys, message):
    chat.enter(*keys)
    assert sent(proxy) == [message]


@pytest.mark.parametrize(
    "text",
    [CODE, CODE * 20_000, "word " * 5000, "a \x1b[31mred\x00 log\nline", "/help\nme"],
    ids=["short", "long", "one long line", "controls", "like a command"],
)
def test_a_paste_is_part_of_one_message_and_can_be_recalled(chat, proxy, text):
    chat.enter(pasted(text), " Why?")
    chat.enter("Next")
    chat.enter(UP, "\x10")  # Ctrl-P, since Up would move within a text of several lines
    assert sent(proxy) == [text + " Why?", "Next", text + " Why?"]


def test_a_paste_from_windows_has_single_line_breaks(chat, proxy):
    chat.enter("\x1b[200~one\r\n\r\ntwo\nthree\x1b[201~")
    assert sent(proxy) == ["one\n\ntwo\nthree"]


@pytest.mark.parametrize(("copies", "shown"), [(1, "北京"), (100, "lines]")])
def test_a_paste_that_the_terminal_does_not_mark(chat, proxy, copies, shown):
    chat.press((CODE * copies).replace("\n", "\r"))
    chat.expect(shown)
    chat.enter()
    assert sent(proxy) == [CODE * copies]


def test_a_long_paste_is_shown_as_a_label_and_erased_whole(chat, proxy):
    chat.press("See ", pasted("line\n" * 300))
    chat.expect("[Paste 1: 300 lines]")
    chat.enter(BACKSPACE, "nothing")
    assert sent(proxy) == ["See nothing"]


LINES = "line\n" * 200
CTRL_K, CTRL_T, CTRL_U, CTRL_Y, ALT_D, ALT_U = "\x0b", "\x14", "\x15", "\x19", "\x1bd", "\x1bu"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ([CTRL_W], "See "),
        ([" ", CTRL_W], "See "),
        ([" it", CTRL_W], f"See {LINES} "),
        ([LEFT, DELETE], "See "),
        ([LEFT, CTRL_D], "See "),
        ([LEFT, CTRL_K], "See "),
        ([LEFT, ALT_D], "See "),
        ([LEFT, ALT_U], f"See {LINES}"),
        ([CTRL_T], "See "),
        ([LEFT, "a", RIGHT, "b"], f"See a{LINES}b"),
        ([LEFT, CTRL_U], LINES),
        ([CTRL_U, "a", CTRL_Y], f"aSee {LINES}"),
        ([BACKSPACE, CTRL_Y], "See "),
        ([ALT_ENTER, "1234567", UP, "a"], f"See a{LINES}\n1234567"),
        ([pasted("two\n" * 200), LEFT, BACKSPACE], "See " + "two\n" * 200),
        (["[Paste 1: 200 lines]"], f"See {LINES}[Paste 1: 200 lines]"),
        ([pasted("\U0010ff41")], f"See {LINES}\U0010ff41"),
    ],
    ids=lambda value: repr(value)[:40] if isinstance(value, list) else "",
)
def test_a_label_is_edited_as_one_character(chat, proxy, keys, message):
    chat.enter("See ", pasted(LINES), *keys)
    assert sent(proxy) == [message]


def test_only_a_typed_backslash_continues_a_line(chat, proxy):
    chat.enter(pasted("path C:\\"))
    chat.enter(UP)
    chat.enter(pasted("C:\\"), "x", BACKSPACE, HOME, "in ")
    chat.enter("\\", BACKSPACE, pasted("D:\\"))
    chat.enter(pasted("E:\\"), HOME, "\\")
    chat.enter(pasted("F:\\"), "\\")
    chat.enter("more")
    assert sent(proxy) == ["path C:\\", "path C:\\", "in C:\\", "D:\\", "\\E:\\", "F:\\\nmore"]
    chat.enter(CTRL_R, "path C:\\")
    assert sent(proxy)[6:] == ["path C:\\"]


def test_history(chat, proxy):
    chat.enter("first")
    chat.enter("second\\")
    chat.enter("half")
    chat.enter(UP, "!")
    chat.enter("draft", "\x10\x10", "\x0e\x0e")
    chat.enter(CTRL_R, "irs")
    assert sent(proxy) == ["first", "second\nhalf", "second\nhalf!", "draft", "first"]


def test_the_history_search_calls_the_c_librarys_regular_expressions():
    env = {**os.environ, "LD_BIND_NOW": "1", "LD_DEBUG": "bindings"}
    bindings = subprocess.run(
        [BINARY, "--version"], env=env, capture_output=True, text=True, check=True
    ).stderr
    providers = re.findall(r"/libedit\S* \[0\] to (\S+) .*`reg(?:comp|exec|free)'", bindings)
    assert len(providers) == 3
    assert not [library for library in providers if "libonig" in library]


def test_a_long_draft_survives_a_look_at_the_history(chat, proxy):
    draft = "word " * 300 + "end"
    chat.enter("first")
    chat.enter(draft, UP, DOWN)
    assert sent(proxy) == ["first", draft]


def test_nothing_is_written_to_disk(proxy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = dict.fromkeys(["HOME", "TMPDIR", "XDG_STATE_HOME", "XDG_CACHE_HOME"], str(tmp_path))
    with ChatTerminal("--url", proxy.url, **folders) as chat:
        chat.enter("a secret")
    assert (sent(proxy), list(tmp_path.iterdir())) == (["a secret"], [])


def test_ctrl_c_discards_what_is_typed(chat, proxy):
    chat.enter("one\\")
    chat.press("two")
    chat.expect("two")
    chat.press(CTRL_C)
    chat.expect("Ctrl-D leaves.")
    chat.expect(">>> ")
    chat.enter("three")
    assert sent(proxy) == ["three"]


def test_commands_are_not_sent_and_paths_are(chat, proxy):
    shown = chat.enter("/help")
    assert all(command in shown for command in ["/clear", "/exit", "/help"])
    for mistake in "/claer", "/model other", "/clear all", "/":
        assert f"'{mistake}' is not a command" in chat.enter(mistake)
    messages = ["/etc/hosts is what?", "/tmp is full", "/no/such.file", "/no_think Hi", "// why", " /think"]
    for message in messages:
        chat.enter(message)
    assert sent(proxy) == messages
    chat.enter("/clear ")
    chat.enter("Anew")
    assert len(proxy.chats[-1]["messages"]) == 1
    chat.press("/exit", ENTER)
    assert chat.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_at_the_prompt_leaves_the_terminal_as_it_was(chat, how):
    assert chat.modes() != chat.first_modes
    chat.process.send_signal(how)
    chat.expect(STOP_MARKING_PASTES)
    assert (chat.process.wait(PATIENCE), chat.modes()) == (-how, chat.first_modes)


def test_a_narrower_window_gets_the_line_drawn_again_from_its_start(chat):
    chat.press("北" * 20, "end")
    chat.expect("end")
    termios.tcsetwinsize(chat.keyboard, (24, 20))
    chat.expect("\r\x1b[2A\x1b[J")  # The prompt and the text take 47 columns.
    chat.expect(">>> 北")
    chat.enter()


def test_a_typed_line_may_be_taller_than_the_window(chat, proxy):
    chat.enter("e\u0301 北 " * 500, LEFT * 3, "!")
    assert sent(proxy) == ["e\u0301 北 " * 499 + "e\u0301! 北 "]


def test_a_terminal_that_the_system_does_not_know(proxy):
    with ChatTerminal("--url", proxy.url, TERM="unheard-of") as chat:
        chat.enter(pasted("one\ntwo"))
        chat.press(UP, UP)
        chat.expect("\x1b[A")  # The cursor goes up a row, which it cannot on a dumb terminal.
        chat.enter("!")
    assert sent(proxy) == ["one\ntwo", "one!\ntwo"]


def test_a_dumb_terminal_gets_no_escape_sequences(proxy):
    with ChatTerminal("--url", proxy.url, TERM="dumb") as chat:
        chat.press("Hello", ENTER)
        assert chat.expect(">>> ") == "Hello\r\nFine.\r\n\r\n"
