"""Passes made by a command instead of the daemon, which take the lock for one pass at a time."""

import time
from enum import Enum, auto

from jobtracker.config.model import Config
from jobtracker.domain.facts import Outlook
from jobtracker.domain.job import Job
from jobtracker.domain.spec import LOCAL
from jobtracker.domain.states import Phase, Reason, State
from jobtracker.files.home import Home, clock
from jobtracker.notify.delivery import deliver_once
from jobtracker.reconcile.passes import Passes
from jobtracker.store import worklist

_LONGEST_PASS_SECONDS = 50
_SETTLING_SECONDS = 5
# With nothing but jobs that may wait for ever, or objects that will not go, this much quiet counts as idle.
_QUIET_SECONDS, _QUIET_SECONDS_IF_REAPING = 10, 60
_SHORTEST_POLL, _SHORTEST_CLUSTER_POLL, _LONGEST_POLL = 0.01, 0.2, 0.5


class _Prospect(Enum):
    MOVING = auto()
    REAPING = auto()
    STUCK = auto()
    IDLE = auto()


class CommandPasses:
    def __init__(self, home: Home, config: Config) -> None:
        self._home = home
        self.runner = Passes(home, config)
        self._seq, self._news_at = -1, time.monotonic()

    def try_pass(self) -> bool:
        """False if another reconciler holds the lock."""
        deadline = time.monotonic() + _LONGEST_PASS_SECONDS
        with self._home.lock() as taken:
            while taken and self.runner.one_pass() and time.monotonic() < deadline:
                pass
        return taken

    def rest(self) -> None:
        """Sleep for longer, the longer nothing has happened."""
        shortest = _SHORTEST_CLUSTER_POLL if self.runner.uses_cluster else _SHORTEST_POLL
        time.sleep(min(max(self._quiet_for() / 4, shortest), _LONGEST_POLL))

    def settle(self) -> None:
        """See through what is a moment from done, since the next pass may be minutes away."""
        deadline = time.monotonic() + _SETTLING_SECONDS
        while not self.runner.problem and self._is_settling() and time.monotonic() < deadline:
            self.rest()
            if not self.try_pass():
                return

    def until_idle(self) -> None:
        patience = {_Prospect.IDLE: 0, _Prospect.STUCK: _QUIET_SECONDS, _Prospect.REAPING: _QUIET_SECONDS_IF_REAPING}
        while True:
            prospect = self._prospect(own_pass=self.try_pass())
            if prospect in patience and self._quiet_for() >= patience[prospect]:
                return
            self.rest()

    def finish(self) -> None:
        """Deliveries come last, and outside the lock, so that a dead receiver holds up no job."""
        try:
            if not self._home.daemon_is_listening():
                deliver_once(self._home, self.runner.config.notify)
                self.runner.write_metrics_file()
        finally:
            self.runner.close()

    def _quiet_for(self) -> float:
        if (seq := self.runner.store.last_seq()) != self._seq:
            self._seq, self._news_at = seq, time.monotonic()
        return time.monotonic() - self._news_at

    def _live(self) -> list[Job]:
        store = self.runner.store
        return [store.load(job_id, version) for job_id, version in worklist.in_phase(store, Phase.LIVE).items()]

    def _is_settling(self) -> bool:
        return any(map(_is_in_between, self._live())) or bool(worklist.due(self.runner.store, clock()))

    def _prospect(self, *, own_pass: bool) -> _Prospect:
        store, live = self.runner.store, self._live()
        outage = self.runner.problem if own_pass else self._home.last_beat().get("problem")
        if any(_can_move(job) and (job.spec.backend == LOCAL or not outage) for job in live):
            return _Prospect.MOVING
        if outage:
            return _Prospect.STUCK
        if worklist.awaits_retry(store) or self.runner.scanner.under_way:
            return _Prospect.MOVING
        if worklist.due(store, clock()):
            return _Prospect.REAPING
        # Another reconciler may not have got round to what is waiting.
        waiting = not own_pass and (worklist.lanes(store) or worklist.worth_judging(store))
        return _Prospect.STUCK if live or waiting else _Prospect.IDLE


def _is_in_between(job: Job) -> bool:
    starting_here = job.spec.backend == LOCAL and job.state is State.PENDING
    return not job.wait and bool(starting_here or job.attempt.stop or job.attempt.outcome)


def _can_move(job: Job) -> bool:
    wait = job.wait
    if wait is None:
        return job.spec.managed or job.state is State.RUNNING
    if wait.reason in (Reason.CLUSTER_UNREACHABLE, Reason.FORBIDDEN, Reason.INTERNAL_ERROR):
        return False
    if wait.reason == Reason.STARTING:
        return job.attempt.outcome is not None or job.attempt.stop is None
    return wait.outlook is not Outlook.OPEN or job.state is State.RUNNING
