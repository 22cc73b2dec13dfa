"""Passes made by a command instead of the daemon: `reconcile`, and `run` or `wait` when no daemon is there.

The lock is taken for one turn at a time, so that several commands can share the work and a daemon can take over. A turn
lasts until its calls have been answered, and meanwhile its passes go on with other jobs.
"""

import threading
import time
from enum import Enum, auto

from jobtracker.backends.registry import BACKENDS
from jobtracker.config.model import Config
from jobtracker.domain.facts import Outlook
from jobtracker.domain.job import Job
from jobtracker.domain.states import Phase, Reason, State
from jobtracker.domain.units import SECOND
from jobtracker.files.home import Home, clock
from jobtracker.notify.delivery import deliver_once
from jobtracker.reconcile.calls import Calls
from jobtracker.reconcile.passes import Passes, PassResult
from jobtracker.store import worklist

# The longest turn; and that of a command which is about to end, in which a slow server can still launch a job.
_TURN_SECONDS, _LAST_TURN_SECONDS = 50, 10
_SETTLING_SECONDS = 5
_LISTING_SECONDS, _ANSWER_SECONDS = 10, 0.05
_SHORTEST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.01, 0.5


class _Activity(Enum):
    """What is left to wait for."""

    PROGRESSING = auto()  # something will change by itself
    REAPING = auto()  # only objects that are slow to be deleted
    STUCK = auto()  # only jobs that may wait for ever
    NOTHING = auto()


# How long no event must have been recorded before `until_idle` returns.
_QUIET_SECONDS = {_Activity.NOTHING: 0, _Activity.STUCK: 10, _Activity.REAPING: 60}


class CommandPasses:
    """End with `finish`, or with `close` to leave out the deliveries."""

    def __init__(self, home: Home, config: Config) -> None:
        self._home = home
        self._passes = Passes(home, config)
        self._store = self._passes.store
        self._last_result = PassResult()
        self._last_seq, self._last_event_at = -1, time.monotonic()
        # The last event from before the latest pass.
        self._seen_seq = -1
        self._has_worked, self._turn_seconds = False, _TURN_SECONDS
        self._turn_ended = threading.Event()
        self._own_turn: Calls[None, bool] = Calls({bool: 1}, self._turn_ended.set)

    @property
    def problem(self) -> str | None:
        """Why the last pass could not work on cluster jobs."""
        return self._last_result.problem

    def try_pass(self) -> bool:
        """Take a turn. Returns False if another reconciler holds the lock."""
        with self._home.lock() as taken:
            if taken:
                try:
                    self._take_turn()
                finally:
                    self._passes.end_turn()
        return taken

    def work_for_a_moment(self) -> None:
        """For a command that shows progress: a turn that is slow goes on beside it, on another thread."""
        if not self._own_turn:
            if self._has_worked:
                self.sleep_until_next_pass()
            self._has_worked = True
            self._own_turn.add(None, bool, self.try_pass)
        self._await_own_turn()

    def settle(self) -> None:
        """Go on for a few seconds while a job is about to start, stop or be reaped. The next pass may be far off."""
        self._end_own_turn()
        deadline = time.monotonic() + _SETTLING_SECONDS
        while not self.problem and self._is_settling() and time.monotonic() < deadline:
            self.sleep_until_next_pass()
            if not self.try_pass():
                return

    def until_idle(self) -> None:
        """Make passes until no job is running or able to start, and all is reaped."""
        while True:
            activity = self._activity(own_pass=self.try_pass())
            if activity is not _Activity.PROGRESSING and self._quiet_seconds() >= _QUIET_SECONDS[activity]:
                return
            self.sleep_until_next_pass()

    def is_done(self) -> bool:
        """Whether no job will need a pass, however far off, until someone submits or changes one."""
        store = self._store
        with store.snapshot():
            is_waiting = (
                worklist.lanes(store) or worklist.next_due(store, -1) is not None or store.last_seq() != self._seen_seq
            )
            return not (is_waiting or self._last_result.again or worklist.in_phase(store, Phase.LIVE))

    def finish(self) -> None:
        """Make the deliveries and write the metrics file, unless a daemon does; then close.

        This comes last, and outside the lock, so that a dead receiver holds up no job.
        """
        try:
            if not self._home.daemon_is_listening():
                deliver_once(self._home, self._passes.config.notify)
                self._passes.write_metrics_file()
        finally:
            self.close()

    def close(self) -> None:
        try:
            self._end_own_turn()
        finally:
            # After a second Ctrl-C, the turn may still be using the store.
            if not self._own_turn:
                self._passes.close()

    def _await_own_turn(self) -> None:
        """For a moment at most. What the turn has raised is raised here."""
        self._own_turn.start()
        self._turn_ended.wait(_LONGEST_POLL_SECONDS)
        self._turn_ended.clear()
        list(self._own_turn.answers())

    def _end_own_turn(self) -> None:
        self._turn_seconds = _LAST_TURN_SECONDS
        while self._own_turn:
            self._await_own_turn()

    def sleep_until_next_pass(self) -> None:
        """A command is not told of news, so it polls, less often the quieter it is."""
        shortest = max(self._last_result.pause / SECOND, _SHORTEST_POLL_SECONDS)
        time.sleep(min(max(self._quiet_seconds() / 4, shortest), _LONGEST_POLL_SECONDS))

    def _take_turn(self) -> None:
        passes, list_at, began = self._passes, 0.0, time.monotonic()
        passes.reconciler.begin_turn()
        while (now := time.monotonic()) < began + self._turn_seconds:
            if now >= list_at and not passes.is_refreshing:
                passes.expire()
            # It is counted from a listing's end, or a slow one would be out of date before anything was done with it.
            if now >= list_at or passes.is_refreshing:
                list_at = now + _LISTING_SECONDS
            self._seen_seq = self._store.last_seq()
            self._last_result = passes.run_pass()
            if not self._last_result.again:
                if not passes.awaits_answers:
                    return
                passes.wait_for_answer(_ANSWER_SECONDS)

    def _quiet_seconds(self) -> float:
        """Since a new event was last noticed."""
        if (seq := self._store.last_seq()) != self._last_seq:
            self._last_seq, self._last_event_at = seq, time.monotonic()
        return time.monotonic() - self._last_event_at

    def _live_jobs(self) -> list[Job]:
        versions = worklist.in_phase(self._store, Phase.LIVE)
        return [self._store.load(job_id, version) for job_id, version in versions.items()]

    def _is_settling(self) -> bool:
        return any(map(_is_about_to_change, self._live_jobs())) or self._any_is_due()

    def _any_is_due(self) -> bool:
        return bool(worklist.due(self._store, now := clock()) or worklist.delays_over(self._store, now, 1))

    def _activity(self, *, own_pass: bool) -> _Activity:
        """Without `own_pass`, another reconciler has the lock, and only its heartbeat tells of an outage."""
        store, live = self._store, self._live_jobs()
        outage = self.problem if own_pass else self._home.last_heartbeat().get("problem")
        reachable = [job for job in live if not (outage and BACKENDS[job.spec.backend].traits.remote)]
        if any(map(_will_progress, reachable)) or (own_pass and self._last_result.again):
            return _Activity.PROGRESSING
        if outage:
            return _Activity.STUCK
        if worklist.awaits_retry(store) or self._passes.scanner.under_way:
            return _Activity.PROGRESSING
        if self._any_is_due():
            return _Activity.REAPING
        # Another reconciler may not have got round to what is waiting.
        waiting = not own_pass and (worklist.lanes(store) or worklist.possibly_unblocked(store))
        return _Activity.STUCK if live or waiting else _Activity.NOTHING


def _is_about_to_change(job: Job) -> bool:
    starting = job.state is State.PENDING and BACKENDS[job.spec.backend].traits.starts_at_once
    signalling = job.attempt.signals_sent < len(job.attempt.signals)
    return not job.wait and bool(starting or signalling or job.attempt.stop or job.attempt.outcome)


def _will_progress(job: Job) -> bool:
    """Whether a live job will start, end or be given up in bounded time, with nobody's help."""
    wait = job.wait
    if wait is None:
        return job.spec.managed or job.state is State.RUNNING
    if wait.reason in (Reason.CLUSTER_UNREACHABLE, Reason.FORBIDDEN, Reason.INTERNAL_ERROR):
        return False
    if wait.reason == Reason.STARTING:
        awaits_confirmation_of_stop = job.attempt.stop is not None and job.attempt.outcome is None
        return not awaits_confirmation_of_stop
    return wait.outlook is not Outlook.OPEN or job.state is State.RUNNING
