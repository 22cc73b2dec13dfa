"""Let a long change share the write lock, by showing it that others are waiting.

SQLite keeps no queue: a waiting writer sleeps and tries again, so it seldom finds the gap between two transactions that
follow each other. So each writer holds a shared `flock` on the store's folder while it waits. This affects only who
goes next. SQLite's own lock keeps writers apart, so a folder that cannot be locked does no harm.
"""

import fcntl
import os
import time
import weakref
from pathlib import Path

# A waiter that has been stopped, or an endless stream of them, delays each batch of a long change by this much.
_PATIENCE_SECONDS = 0.5
_POLL_SECONDS = 0.002


class Turns:
    """One for each connection that writes. They see each other alike across threads and processes."""

    def __init__(self, folder: Path) -> None:
        self._descriptor = os.open(folder, os.O_RDONLY)
        self.close = weakref.finalize(self, os.close, self._descriptor)

    def start_waiting(self) -> None:
        # `give_way` holds the lock for an instant only.
        self._lock(fcntl.LOCK_SH, tries=5)

    def stop_waiting(self) -> None:
        self._lock(fcntl.LOCK_UN, tries=1)

    def give_way(self) -> None:
        """Return once no other writer is waiting."""
        self._lock(fcntl.LOCK_EX, tries=round(_PATIENCE_SECONDS / _POLL_SECONDS))
        self.stop_waiting()

    def _lock(self, kind: int, tries: int) -> None:
        # Once closed, the descriptor's number may belong to another file.
        for _ in range(tries if self.close.alive else 0):
            try:
                fcntl.flock(self._descriptor, kind | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(_POLL_SECONDS)
            except OSError:
                return
            else:
                return
