"""For commands that stay with work until it ends: Ctrl-C cancels it, and leaving early says what became of it."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from jobtracker.cli.output import note
from jobtracker.cli.progress import Progress
from jobtracker.client.waiting import Waiter
from jobtracker.domain.errors import DaemonAwayError

INTERRUPTED = 130
# Long enough for systemd to restart the daemon.
_SECONDS_TO_CANCEL = 15
_TO_LEAVE = "press Ctrl-C again to leave without waiting"


@contextmanager
def progress_of(waiter: Waiter) -> Iterator[Progress]:
    """A bar that makes way for what the waiter has to say."""

    def say(text: str) -> None:
        progress.close()
        note(text)

    with closing(Progress()) as progress:
        waiter.patience.on_note = say
        yield progress


class Cancelling:
    """Around the following of `what`, such as "job 12". `cancel` must be safe to repeat."""

    def __init__(
        self, waiter: Waiter, interrupted: Callable[[], bool], what: str, cancel: Callable[[], object], remedy: str
    ) -> None:
        self._waiter, self._patience, self._interrupted = waiter, waiter.patience, interrupted
        self._what, self._cancel, self._remedy = what, cancel, remedy
        self._was_tried = self.is_done = False

    def cancel_if_interrupted(self) -> None:
        if self.is_done or not self._interrupted():
            return
        self._patience.on_note(f"cancelling {self._what}; {_TO_LEAVE}")
        self.cancel()

    def cancel_once(self) -> None:
        """For a command that is leaving, and cannot wait for a daemon."""
        self._was_tried = True
        self._cancel()
        self.is_done = True

    def cancel(self) -> None:
        self._was_tried, self._patience.deadline = True, math.inf
        self._waiter.insist(self._cancel)
        self.is_done, self._patience.deadline = True, math.inf

    def _while_daemon_is_away(self) -> None:
        if self._interrupted() and not self.is_done and self._patience.deadline == math.inf:
            self._patience.deadline = time.monotonic() + _SECONDS_TO_CANCEL
            self._patience.on_note(
                f"{self._what} will be cancelled if the daemon is back within {_SECONDS_TO_CANCEL} s; {_TO_LEAVE}"
            )

    def __enter__(self) -> None:
        self._patience.meanwhile = self._while_daemon_is_away

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None or isinstance(error, BrokenPipeError):
            return
        if self.is_done:
            note(f"the cancel of {self._what} is on record, but its end was not seen")
        else:
            how = "may not have been" if self._was_tried else "was not"
            note(f"{self._what} {how} cancelled, and may still be going on. {self._remedy}")
        if isinstance(error, DaemonAwayError) and self._interrupted():
            note(str(error), "Error")
            sys.exit(INTERRUPTED)
