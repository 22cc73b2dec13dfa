"""A backend that is opened when it is first needed, and left alone for a while after an outage.

Nothing here sleeps: during an outage the pass goes on with other jobs, and a later pass tries the backend again.
"""

import logging
from collections.abc import Callable

from jobtracker.backends.contract import Backend, BlockedError, Traits
from jobtracker.backends.kubernetes.connection.pinning import WrongClusterError, check_pinned
from jobtracker.domain.facts import Wait
from jobtracker.domain.units import SECOND, Millis

log = logging.getLogger(__name__)

_SHORTEST_PAUSE, _LONGEST_PAUSE = SECOND, 10 * SECOND
# In an outage this long, the backend is opened anew, in case its kubeconfig has been corrected.
_REOPEN_AFTER = 20 * SECOND


class BackendHandle:
    """`outage` says why the backend cannot be used, and `retry_at` when it will next be tried."""

    def __init__(self, open_backend: Callable[[], Backend], traits: Traits) -> None:
        self.traits = traits
        self.outage: Wait | None = None
        self.retry_at: Millis = 0
        self._open_backend = open_backend
        self._backend: Backend | None = None
        self._refreshed = False
        self._outage_since = self._opened_at = 0
        self._failed_calls_of_closed = 0

    @property
    def is_open(self) -> bool:
        return self._backend is not None

    @property
    def current(self) -> Backend | None:
        """The backend, if it has been refreshed in this pass and has met no outage since."""
        return self._backend if self._refreshed else None

    @property
    def failed_calls(self) -> int:
        """In total, however often the backend has been opened."""
        return self._failed_calls_of_closed + (self._backend.failed_calls() if self._backend else 0)

    def begin_pass(self) -> None:
        self._refreshed = False

    def get(self, pinned: Callable[[], str | None], now: Millis) -> Backend | None:
        """The backend, opened and refreshed if this pass has not yet done so; None during an outage.

        `pinned` reads which cluster the store belongs to. A backend that points at another one is not used.
        """
        if self._refreshed:
            return self._backend
        if self.outage:
            # The upper bound and the absolute values allow for a clock that was set back.
            if now < self.retry_at <= now + _LONGEST_PAUSE:
                return None
            if min(abs(now - self._opened_at), abs(now - self._outage_since)) > _REOPEN_AFTER:
                self.close()
        try:
            if self._backend is None:
                self._backend, self._opened_at = self._open_backend(), now
            if (target := self._backend.target()) is not None:
                check_pinned(target, pinned())
            self._backend.refresh()
        except BlockedError as error:
            if isinstance(error, WrongClusterError):
                self.close()
            self.record_outage(error.wait, now)
            return None
        if self.outage:
            log.info("the cluster answers again")
        self.outage, self._refreshed = None, True
        return self._backend

    def record_outage(self, wait: Wait, now: Millis) -> None:
        """Stop using the backend, for as long again as the outage has lasted, within bounds."""
        if self.outage is None:
            self._outage_since = now
        if wait != self.outage:
            log.warning("cluster jobs are on hold: %s", wait.message)
        self.outage, self._refreshed = wait, False
        self.retry_at = now + min(max(now - self._outage_since, _SHORTEST_PAUSE), _LONGEST_PAUSE)

    def close(self) -> None:
        """The next `get` opens the backend again."""
        self._failed_calls_of_closed = self.failed_calls
        backend, self._backend, self._refreshed = self._backend, None, False
        if backend:
            backend.close()
