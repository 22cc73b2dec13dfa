"""For commands that wait: a progress bar, and a Ctrl-C that sets a flag instead of raising."""

import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click

_BAR_WIDTH = 30
# A line that wraps cannot be drawn over.
_LINE_WIDTH = 79
_SECONDS_BETWEEN_LINES = 10
_SHOW_CURSOR = "\x1b[?25h"


class Progress:
    """A bar on stderr, if that is a terminal. Close it before other output; the next `show` starts another."""

    def __init__(self) -> None:
        self._open = ExitStack()
        self._bar: Any = None

    def show(self, done: int, total: int, detail: str) -> None:
        """A `total` of 0 is one that is not known yet."""
        self._bar = self._bar or self._open.enter_context(
            click.progressbar(
                length=total or 1,
                hidden=not sys.stderr.isatty(),
                file=sys.stderr,
                width=_BAR_WIDTH,
                bar_template="[%(bar)s] %(info)s",
                info_sep=" ",
                show_eta=False,
                show_percent=False,
                item_show_func=lambda text: text,
                update_min_steps=0,
            )
        )
        # A scan adds jobs as it goes, so a bar that was full can stop being so.
        self._bar.length, self._bar.finished, self._bar.show_pos = total or 1, False, bool(total)
        room = _LINE_WIDTH - _BAR_WIDTH - len(f"[] {done}/{total} ")
        self._bar.update(done - self._bar.pos, detail[:room])
        # Click hides the cursor, which would stay hidden if the command were killed or stopped.
        if sys.stderr.isatty():
            print(_SHOW_CURSOR, end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        self._open.close()
        self._bar = None


class LoggedProgress(Progress):
    """Where stderr is not a terminal, it gets a line now and then. Work that is soon done prints nothing there."""

    def __init__(self) -> None:
        super().__init__()
        self._last_line_at = time.monotonic()

    def show(self, done: int, total: int, detail: str) -> None:
        if sys.stderr.isatty():
            super().show(done, total, detail)
        elif time.monotonic() >= self._last_line_at + _SECONDS_BETWEEN_LINES:
            self._last_line_at = time.monotonic()
            print(f"{done}/{total} {detail}" if total else detail, file=sys.stderr, flush=True)


@contextmanager
def deferred_interrupt() -> Iterator[Callable[[], bool]]:
    """Yields a function that says whether Ctrl-C was pressed. A second press interrupts as usual."""
    pressed = []

    def on_press(*_: object) -> None:
        pressed.append(True)
        signal.signal(signal.SIGINT, signal.default_int_handler)

    before = signal.signal(signal.SIGINT, on_press)
    try:
        yield lambda: bool(pressed)
    finally:
        signal.signal(signal.SIGINT, before)
