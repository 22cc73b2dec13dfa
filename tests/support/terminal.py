"""A command on a real pseudo-terminal, typed at and read as a person would."""

import os
import pty
import select
import subprocess
import termios
from contextlib import suppress

import pytest

from tests.support.lab import PATIENCE, PROGRAM, eventually


class OnTerminal:
    def __init__(self, command, **options):
        self._master, self._slave = os.openpty()
        termios.tcsetwinsize(self._master, (30, 100))
        self.modes_before, self._unread = termios.tcgetattr(self._slave), b""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self._slave)
        options["env"] = options["env"] | {"TERM": "xterm"}
        self.process = subprocess.Popen(["/usr/bin/setsid", "--ctty", *map(str, command)], **streams, **options)

    @classmethod
    def of(cls, lab, *words):
        return cls([*PROGRAM, *words], cwd=lab.folder, env=lab.env)

    @property
    def modes(self):
        return termios.tcgetattr(self._slave)

    def type(self, text):
        os.write(self._master, text.encode())

    def has_shown(self, text):
        while select.select([self._master], [], [], 0)[0]:
            self._unread += os.read(self._master, 2**16)
        before, found, self._unread = self._unread.partition(text.encode())
        self._unread = self._unread if found else before
        return bool(found)

    def expect(self, text):
        eventually(lambda: self.has_shown(text), lambda: f"{text!r} after {self._unread[-2000:]!r}")

    def ready(self):
        """Wait until a shell reads what is typed. Its answer differs from the echo of the question."""
        eventually(lambda: not self.modes[3] & termios.ICANON or self.process.poll() is not None)
        self.type("echo rea''dy\n")
        self.expect("ready")
        return self

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._master, (rows, columns))

    def wait(self):
        eventually(lambda: self.has_shown("\0") or self.process.poll() is not None, lambda: f"{self._unread[-2000:]}")
        return self.process.wait(PATIENCE)

    def hang_up(self):
        """As when its window is closed."""
        os.close(self._master)
        self._master = -1

    def close(self):
        self.process.kill()
        self.process.wait()
        for descriptor in (self._master, self._slave):
            with suppress(OSError):
                os.close(descriptor)


def on_a_terminal(lab, *words, columns=80):
    ours, theirs = pty.openpty()
    process = lab.start(*words, stdout=theirs, stderr=theirs, env={"COLUMNS": str(columns)})
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError), open(ours, "rb", buffering=0) as terminal:
        while True:
            shown += terminal.read(4096)
    process.wait()
    return shown.decode()
