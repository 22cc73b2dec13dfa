"""Join this process's input, output and terminal to a session."""

import json
import os
import signal
import sys
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from jobtracker.cli.screen_modes import ScreenModes
from jobtracker.domain.channel import (
    END_OF_INPUT,
    RESIZE,
    STATUS,
    STDERR,
    STDIN,
    Channel,
    ChannelError,
    Status,
    resize_data,
)
from jobtracker.domain.errors import TrackerError
from jobtracker.domain.requests.sessions import TerminalJson
from jobtracker.formats.terminal import escape_for_terminal

READ_BYTES = 2**16
_PIPE_CLOSED = 128 + signal.SIGPIPE


def has_terminal() -> bool:
    """Whether standard input is a terminal that may be read: in the background, reading would stop this process."""
    with suppress(OSError):
        return os.tcgetpgrp(0) == os.getpgrp()
    return os.isatty(0)


def own_terminal() -> TerminalJson:
    rows, columns = termios.tcgetwinsize(0)
    return {"name": os.environ.get("TERM") or "xterm", "rows": rows or 24, "columns": columns or 80}


@contextmanager
def leaving_on_signals() -> Iterator[None]:
    """SIGTERM and SIGHUP raise, so that the terminal is put back and the session closed. `nohup` is obeyed."""
    numbers = [one for one in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(one) is not signal.SIG_IGN]
    before = [signal.signal(number, lambda number, _: sys.exit(128 + number)) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)


class Relay:
    """Copies both ways, on threads, inside its `with` block. `status` is set once the session has ended."""

    def __init__(self, channel: Channel, *, on_terminal: bool, with_input: bool = True) -> None:
        self._channel, self._on_terminal, self._with_input = channel, on_terminal, with_input
        self._ended, self._screen = threading.Event(), ScreenModes()
        self.status: Status = {}

    def has_ended(self, seconds: float | None) -> bool:
        return self._ended.wait(seconds)

    def __enter__(self) -> "Relay":
        if self._on_terminal:
            self._modes = termios.tcgetattr(0)
            # What has been typed ahead is kept. Ctrl-C is now a byte like any other, for the other end's terminal.
            tty.setraw(0, termios.TCSADRAIN)
            signal.signal(signal.SIGWINCH, lambda *_: threading.Thread(target=self._resize, daemon=True).start())
            self._resize()
        for direction in (self._send_input, self._print_output):
            threading.Thread(target=direction, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._on_terminal:
            signal.signal(signal.SIGWINCH, signal.SIG_DFL)
            with suppress(OSError):
                os.write(1, self._screen.undo())
            with suppress(termios.error):
                termios.tcsetattr(0, termios.TCSADRAIN, self._modes)
        self._channel.close()

    def _resize(self) -> None:
        with suppress(ChannelError, termios.error):
            size = own_terminal()
            self._channel.send(RESIZE, resize_data(size["rows"], size["columns"]))

    def _send_input(self) -> None:
        with suppress(ChannelError):
            with suppress(OSError):
                while self._with_input and (data := os.read(0, READ_BYTES)):
                    self._channel.send(STDIN, data)
            if self._on_terminal:
                # The terminal has gone.
                self._channel.close()
            else:
                self._channel.send(END_OF_INPUT)

    def _print_output(self) -> None:
        try:
            while (frame := self._channel.receive(1)) is None or frame.kind != STATUS:
                if frame and frame.data:
                    self._print(2 if frame.kind == STDERR else 1, frame.data)
            self.status = json.loads(frame.data)
        except BrokenPipeError:
            self.status = {"exit_code": _PIPE_CLOSED}
        except (TrackerError, OSError) as error:
            self.status = {"error": str(error)}
        finally:
            self._ended.set()

    def _print(self, descriptor: int, data: bytes) -> None:
        if self._on_terminal and os.isatty(descriptor):
            self._screen.see(data)
        rest = memoryview(escape_for_terminal(data) if os.isatty(descriptor) and not self._on_terminal else data)
        while rest:
            rest = rest[os.write(descriptor, rest) :]
