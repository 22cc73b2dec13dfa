"""A backend that is opened when it is first needed, and left alone for a while after an outage.

Nothing here waits. A remote backend is opened and refreshed by a call, and until that is answered the passes go on
with other jobs.
"""

import logging
import math
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from jobtracker.backends.contract import Backend, BlockedError, FetchesUsage, IsOver, Traits
from jobtracker.backends.kubernetes.connection.pinning import WrongClusterError, check_pinned
from jobtracker.domain.facts import Wait
from jobtracker.domain.job import Job
from jobtracker.domain.queue.capacity import Capacity
from jobtracker.domain.states import NO_TASK, JobId
from jobtracker.domain.units import SECOND, Millis
from jobtracker.reconcile.calls import Calls, Spawn, spawn_thread
from jobtracker.reconcile.errands import AT_ONCE, Errand, Reply, internal_error, perform

log = logging.getLogger(__name__)

_SHORTEST_PAUSE, _LONGEST_PAUSE = SECOND, 10 * SECOND
# In an outage this long, the backend is opened anew, in case its kubeconfig has been corrected.
_REOPEN_AFTER = 20 * SECOND
# While jobs wait, the cluster's capacity is read this often, or on a large cluster for one part in twenty of the time.
_SURVEY_INTERVAL, _SURVEY_SPACING = 10 * SECOND, 20
# No job is admitted by a reading that is this many intervals old.
_SURVEYS_MISSED = 2


class _Refresh(NamedTuple):
    """What came of opening and refreshing the backend. It is None if it could not be opened."""

    backend: Backend | None
    error: Exception | None


class _Sweep(NamedTuple):
    error: BlockedError | None


class _Survey(NamedTuple):
    """`capacity` is None if it could not be read. It was asked for `at` that time, and `took` that long."""

    capacity: Capacity | None
    with_nodes: bool
    at: Millis
    took: Millis


class BackendHandle:
    """`outage` says why the backend cannot be used, and `retry_at` when it will next be tried.

    `wake` is called, from another thread, when a call has been answered.
    """

    def __init__(
        self, open_backend: Callable[[], Backend], traits: Traits, wake: Callable[[], None], spawn: Spawn = spawn_thread
    ) -> None:
        self.traits = traits
        self.outage: Wait | None = None
        self.retry_at: Millis = 0
        self.errands: Calls[JobId, Reply] = Calls(AT_ONCE, wake, spawn)
        self._own_calls: Calls[type, _Refresh | _Sweep | _Survey] = Calls(
            {_Refresh: 1, _Sweep: 1, _Survey: 1}, wake, spawn
        )
        self._survey: _Survey | None = None
        self._open_backend = open_backend
        self._backend: Backend | None = None
        self._is_fresh = self._pin_checked = self._must_reopen = self._refresh_is_outdated = False
        self._outage_since = self._opened_at = 0
        self._failed_calls_of_closed = 0

    @property
    def is_open(self) -> bool:
        return self._backend is not None

    @property
    def is_busy(self) -> bool:
        """Whether any call is yet to be answered."""
        return bool(self.errands or self._own_calls)

    @property
    def is_refreshing(self) -> bool:
        return _Refresh in self._own_calls

    @property
    def failed_calls(self) -> int:
        """In total, however often the backend has been opened."""
        return self._failed_calls_of_closed + (self._backend.failed_calls() if self._backend else 0)

    def begin_pass(self) -> None:
        self._pin_checked = False
        if self._backend and self._backend.has_lost_track():
            self._is_fresh = False

    def expire(self) -> None:
        """Have the backend refreshed before it is next used."""
        self._is_fresh = False

    def end_turn(self) -> None:
        """Another reconciler may now act, so errands that have not begun and a refresh that has are out of date."""
        self.errands.withdraw_all()
        self._refresh_is_outdated = True

    def stop_measuring(self, job: Job) -> None:
        """Unlike an errand, this is done in an outage too."""
        if isinstance(self._backend, FetchesUsage):
            self._backend.stop_measuring(job)

    def finish_measuring(self) -> None:
        if isinstance(self._backend, FetchesUsage):
            self._backend.finish_measuring()

    def reopen(self) -> None:
        """Have it closed and opened before it is next used."""
        self._is_fresh, self._must_reopen = False, True
        self.errands.withdraw_all()

    def get(self, pinned: Callable[[], str | None], now: Millis) -> Backend | None:
        """The backend, if it can be used now. Otherwise None, and a call to refresh it is started when one is due.

        `pinned` reads which cluster the store belongs to. A backend that points at another one is not used.
        """
        if not self._is_fresh:
            self._refresh_if_due(pinned, now)
        if self._is_fresh and not self._pin_checked and self._backend:
            try:
                _check_pin(self._backend, pinned)
            except WrongClusterError as error:
                self._record_failure(error, now)
            self._pin_checked = True
        return self._backend if self._is_fresh else None

    def capacity(self, now: Millis, *, with_nodes: bool) -> Capacity | None:
        """What the backend that `get` has given has room for. None until there is a reading that is recent enough."""
        assert self._backend
        if not self.traits.remote:
            return self._backend.survey(with_nodes=with_nodes)
        last, age = self._survey, math.inf
        if last and last.with_nodes >= with_nodes:
            age = abs(now - last.at) / max(_SURVEY_INTERVAL, _SURVEY_SPACING * last.took)
        if age >= 1 and _Survey not in self._own_calls:
            with_nodes |= bool(last and last.with_nodes)
            self._own_calls.add(_Survey, _Survey, partial(_survey, self._backend, with_nodes, now))
            self._own_calls.start()
        return (last.capacity or Capacity()) if last and age < _SURVEYS_MISSED else None

    def send(self, job: Job, errand: Errand) -> None:
        """Queue an errand for the backend that `get` has given. `errands.start` starts it."""
        assert self._backend
        group = job.user if job.id.task == NO_TASK else job.id.number
        self.errands.add(job.id, type(errand), partial(perform, self._backend, job, errand), group)

    def collect(self, now: Millis) -> bool:
        """Take in the answers to the backend's own calls. Returns whether a refresh has succeeded or failed."""
        self._own_calls.start()
        refreshed = False
        for _, answer in self._own_calls.answers():
            if isinstance(answer, _Refresh):
                self._record_refresh(answer, now)
                refreshed = True
            elif isinstance(answer, _Survey):
                self._survey = answer._replace(capacity=answer.capacity or (self._survey and self._survey.capacity))
            elif answer.error:
                log.warning("could not delete a Job that was created late: %s", answer.error)
        return refreshed

    def sweep(self, backend: Backend, is_over: IsOver) -> None:
        """Start deleting the objects whose creation arrived after their attempt was over."""
        if _Sweep not in self._own_calls and (late := backend.created_late(is_over)):
            self._own_calls.add(_Sweep, _Sweep, partial(_sweep, backend, late))
            self._own_calls.start()

    def record_outage(self, wait: Wait, now: Millis) -> None:
        """Stop using the backend, for as long again as the outage has lasted, within bounds."""
        if self.outage is None:
            self._outage_since = now
        self.outage, self._is_fresh = wait, False
        self.retry_at = now + min(max(now - self._outage_since, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        # They would each wait for the same timeout.
        self.errands.withdraw_all()

    def close(self) -> None:
        """For good. Calls that have begun are not waited for."""
        self.errands.withdraw_all()
        if self._backend:
            self._backend.close()

    def _refresh_if_due(self, pinned: Callable[[], str | None], now: Millis) -> None:
        if self.is_refreshing:
            return
        if self.outage:
            # The upper bound and the absolute values allow for a clock that was set back.
            if now < self.retry_at <= now + _LONGEST_PAUSE:
                return
            self._must_reopen |= min(abs(now - self._opened_at), abs(now - self._outage_since)) > _REOPEN_AFTER
        old = None
        if self._must_reopen:
            self._failed_calls_of_closed = self.failed_calls
            old, self._backend, self._must_reopen, self._survey = self._backend, None, False, None
        if self._backend is None:
            self._opened_at = now
        self._refresh_is_outdated = False
        refresh = partial(self._refresh, self._backend, old, pinned())
        if self.traits.remote:
            self._own_calls.add(_Refresh, _Refresh, refresh)
            self._own_calls.start()
        else:
            self._record_refresh(refresh(), now)

    def _refresh(self, backend: Backend | None, old: Backend | None, pinned: str | None) -> _Refresh:
        """This changes nothing of the handle, since it runs on another thread."""
        try:
            if old:
                old.close()
            backend = backend or self._open_backend()
            _check_pin(backend, lambda: pinned)
            backend.refresh()
        except Exception as error:
            return _Refresh(backend, error)
        return _Refresh(backend, None)

    def _record_refresh(self, refresh: _Refresh, now: Millis) -> None:
        self._backend = refresh.backend
        if isinstance(refresh.error, BlockedError):
            self._record_failure(refresh.error, now)
        elif refresh.error:
            if (wait := internal_error(refresh.error)) != self.outage:
                log.error("a backend could not be opened", exc_info=refresh.error)
            self.record_outage(wait, now)
        else:
            self.outage, self._pin_checked = None, False
            self._is_fresh = not (self._must_reopen or self._refresh_is_outdated)

    def _record_failure(self, error: BlockedError, now: Millis) -> None:
        self._must_reopen |= isinstance(error, WrongClusterError)
        self.record_outage(error.wait, now)


def _check_pin(backend: Backend, pinned: Callable[[], str | None]) -> None:
    if (target := backend.target()) is not None:
        check_pinned(target, pinned())


def _survey(backend: Backend, with_nodes: bool, now: Millis) -> _Survey:
    """A failure holds up no job, since a gateway may refuse just these requests for ever."""
    began, capacity = time.monotonic(), None
    try:
        capacity = backend.survey(with_nodes=with_nodes)
    except Exception as error:
        log.debug("could not read the cluster's capacity: %s", error, exc_info=not isinstance(error, BlockedError))
    return _Survey(capacity, with_nodes, now, round((time.monotonic() - began) * SECOND))


def _sweep(backend: Backend, late: list[str]) -> _Sweep:
    try:
        backend.delete_late(late)
    except BlockedError as error:
        return _Sweep(error)
    return _Sweep(None)
