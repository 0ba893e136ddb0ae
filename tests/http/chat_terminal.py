"""Runs `moesaic chat` on a pseudo-terminal of its own, as a shell would."""

import fcntl
import os
import pty
import select
import subprocess
import termios

import moesaic_server
from moesaic_server import PATIENCE, environment

ENTER, ALT_ENTER, BACKSPACE, DELETE = "\r", "\x1b\r", "\x7f", "\x1b[3~"
UP, DOWN, RIGHT, LEFT, HOME, CTRL_LEFT = "\x1b[A", "\x1b[B", "\x1b[C", "\x1b[D", "\x1b[1~", "\x1b[1;5D"
CTRL_C, CTRL_D, CTRL_R, CTRL_W, CTRL_Z = "\x03", "\x04", "\x12", "\x17", "\x1a"
MARK_PASTES, STOP_MARKING_PASTES = "\x1b[?2004h", "\x1b[?2004l"


def pasted(text):
    """A terminal sends a paste's line breaks as it sends Enter."""
    return "\x1b[200~" + text.replace("\n", "\r") + "\x1b[201~"


class ChatTerminal:
    """Leaving a `with` block presses Ctrl-D at the prompt, and checks that the chat ends cleanly.

    `program` is a command line, such as a shell's, to run in place of the chat.
    """

    def __init__(self, *arguments, program=None, **variables):
        self.keyboard, terminal = pty.openpty()
        termios.tcsetwinsize(terminal, (24, 80))
        self.first_modes = self.modes()
        self.process = subprocess.Popen(
            program or [moesaic_server.BINARY, "chat", *map(str, arguments)],
            stdin=terminal,
            stdout=terminal,
            stderr=terminal,
            env=environment(**{"TERM": "xterm", "LC_ALL": "C"} | variables),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(terminal)
        os.set_blocking(self.keyboard, False)
        self._unread = b""

    def __enter__(self):
        self.expect(">>> ")
        return self

    def __exit__(self, fault, *_):
        try:
            if fault is None and self.process.poll() is None:
                self.press(CTRL_D)
                assert self.process.wait(PATIENCE) == 0
                assert self.modes() == self.first_modes
        finally:
            self.close()

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)

    def modes(self):
        return termios.tcgetattr(self.keyboard)[:4]

    def press(self, *keys):
        unsent = b"".join(key if isinstance(key, bytes) else key.encode() for key in keys)
        while unsent:
            readable, writable, _ = select.select([self.keyboard], [self.keyboard], [], PATIENCE)
            assert readable or writable, self._unread
            if readable:
                self._unread += os.read(self.keyboard, 65536)
            if writable:
                unsent = unsent[os.write(self.keyboard, unsent) :]

    def expect(self, words):
        """Returns what was shown before these words."""
        while words.encode() not in self._unread:
            assert select.select([self.keyboard], [], [], PATIENCE)[0], self._unread
            self._unread += os.read(self.keyboard, 65536)
        before, _, self._unread = self._unread.partition(words.encode())
        return before.decode(errors="replace")

    def enter(self, *keys):
        """Presses the keys and Enter, and returns what was shown after the first row, until a prompt."""
        self.press(*keys, ENTER)
        shown = self.expect(MARK_PASTES).replace("\r\n", "\n").partition("\n")[2]
        self.expect(" ")  # which ends both prompts
        return shown
