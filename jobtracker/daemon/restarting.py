"""Keep one of the daemon's loops going through errors, such as a full disk or a locked store."""

import sqlite3
import time
from collections.abc import Callable

import tenacity

from jobtracker.domain.errors import TrackerError


def restart_on_error(
    loop: Callable[[], None],
    *,
    pause_seconds: float,
    report: Callable[[BaseException], None],
    sleep: Callable[[float], None] = time.sleep,
) -> None:
    """Run `loop` until it returns. Each time it raises, report the error, pause, and run it again."""

    def report_error(state: tenacity.RetryCallState) -> None:
        if state.outcome and (error := state.outcome.exception()):
            report(error)

    tenacity.Retrying(wait=tenacity.wait_fixed(pause_seconds), before_sleep=report_error, sleep=sleep)(loop)


def traceback_if_bug(error: BaseException) -> BaseException | None:
    """The `exc_info` with which to log an error. Trouble with the store or the machine needs no traceback."""
    return None if isinstance(error, TrackerError | OSError | sqlite3.Error) else error
