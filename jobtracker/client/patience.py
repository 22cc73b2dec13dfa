"""Outlast a restart of the daemon, by making a request again until it is answered."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

from jobtracker.domain.errors import DaemonAwayError

Answer = TypeVar("Answer")

# Long enough for the head node to boot, or for an upgrade to migrate a large store.
PATIENCE_MINUTES = 30
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 2


class Patience:
    """`deadline`, by `time.monotonic`, ends the trying sooner. `meanwhile` is called before each pause.

    `was_needed` says that some request has gone unanswered.
    """

    def __init__(self, on_note: Callable[[str], None]) -> None:
        self.on_note = on_note
        self.deadline = math.inf
        self.meanwhile: Callable[[], None] = lambda: None
        self.was_needed = False

    def outlast(self, request: Callable[[], Answer]) -> Answer:
        """The answer to a request that is safe to repeat. A refusal is an answer, and is raised at once."""
        try:
            return request()
        except DaemonAwayError as error:
            self.was_needed = True
            if time.monotonic() >= self.deadline:
                raise
            self.on_note(f"the daemon is away ({error.detail}); trying again for up to {PATIENCE_MINUTES} minutes")
        answer = self._repeat(request)
        self.on_note("the daemon is back")
        return answer

    def _repeat(self, request: Callable[[], Answer]) -> Answer:
        import tenacity

        out_of_patience = tenacity.stop_after_delay(PATIENCE_MINUTES * 60)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(DaemonAwayError),
            # At random, so that hundreds of commands do not all come back in the same instant.
            wait=tenacity.wait_random_exponential(_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS),
            stop=lambda state: out_of_patience(state) or time.monotonic() >= self.deadline,
            before_sleep=lambda _: self.meanwhile(),
            sleep=lambda seconds: time.sleep(max(min(seconds, self.deadline - time.monotonic()), 0)),
            reraise=True,
        )
        try:
            return retrying(request)
        except DaemonAwayError as error:
            # Not the last try's message: it may say that nothing was sent, although an earlier try was.
            raise DaemonAwayError(
                f"The daemon has not come back ({error.detail})", "Ask an admin to start it.", detail=error.detail
            ) from None
