"""A backend, connected when it is first needed, and left alone for a while when it is in trouble."""

import logging
from collections.abc import Callable

from jobtracker.backends.contract import Backend, BlockedError
from jobtracker.domain.facts import Wait
from jobtracker.domain.states import Reason
from jobtracker.domain.units import SECOND, Millis
from jobtracker.store.worklist import pinned_elsewhere

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 10 * SECOND
# After this long, the settings are read again in case they have been mended.
_RECONNECT_AFTER = 20 * SECOND


class BackendHandle:
    def __init__(self, connect: Callable[[], Backend]) -> None:
        self._connect = connect
        self.backend: Backend | None = None
        self.problem: Wait | None = None
        self.fresh = False
        self.retry_at = 0
        self._troubled_since = 0
        self._connected_at = 0

    def ready(self, pin: Callable[[], str | None], now: Millis) -> Backend | None:
        """The backend, with a reading no older than this pass; None while there is a `problem`."""
        if self.fresh:
            return self.backend
        if self.problem and now < self.retry_at <= now + _LONGEST_PAUSE:
            return None
        if self.problem and min(abs(now - self._connected_at), abs(now - self._troubled_since)) > _RECONNECT_AFTER:
            self.close()
        try:
            if self.backend is None:
                self.backend, self._connected_at = self._connect(), now
            target = self.backend.target()
            if target is not None and (pinned := pin()) not in (None, target):
                self.close()
                raise BlockedError(Wait(Reason.CLUSTER_UNREACHABLE, pinned_elsewhere(pinned, target)))
            self.backend.refresh()
        except BlockedError as error:
            self.trip(error.wait, now)
            return None
        if self.problem:
            log.info("the cluster answers again")
        self.problem, self.fresh = None, True
        return self.backend

    def trip(self, problem: Wait, now: Millis) -> None:
        if self.problem is None:
            self._troubled_since = now
        if problem != self.problem:
            log.warning("cluster jobs are on hold: %s", problem.message)
        self.problem, self.fresh = problem, False
        self.retry_at = now + min(max(now - self._troubled_since, SECOND), _LONGEST_PAUSE)

    def close(self) -> None:
        backend, self.backend, self.fresh = self.backend, None, False
        if backend:
            backend.close()
