"""One whole pass: the schedules, then the jobs, then the scans."""

import logging
import sqlite3
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jobtracker.backends.registry import BACKENDS, BackendKind, Wake, must_reopen
from jobtracker.config.model import Config
from jobtracker.domain.errors import TrackerError
from jobtracker.domain.job import Job
from jobtracker.domain.spec import KUBERNETES
from jobtracker.domain.states import JobId
from jobtracker.domain.units import SECOND, Millis
from jobtracker.files.home import Home, Parts, clock, replace_file
from jobtracker.jobs.preparation import objection_to_start
from jobtracker.jobs.scans.progress import Scanner
from jobtracker.reconcile.backend_handle import BackendHandle
from jobtracker.reconcile.cluster_health import ClusterHealth
from jobtracker.reconcile.disk_guard import DiskGuard
from jobtracker.reconcile.metrics import Metrics
from jobtracker.reconcile.reconciler import ACTOR, Decision, Reconciler
from jobtracker.schedules.ticker import Ticker
from jobtracker.store import worklist
from jobtracker.store.environments import EnvironmentSweeper
from jobtracker.store.restore import hold_if_restored
from jobtracker.store.writer import Store

log = logging.getLogger(__name__)

_REMOTE_BACKENDS = [name for name, kind in BACKENDS.items() if kind.traits.remote]
# In milliseconds.
_PAUSE_PER_REMOTE_JOB, _LONGEST_PAUSE = 1, 250
_PAUSE_BETWEEN_LISTINGS = 200
_HEARTBEAT_INTERVAL = 5 * SECOND


class PassResult(NamedTuple):
    """When to make the next pass: at once if `again`; otherwise on news or at `due_at`."""

    # The pass stopped with work left over. `pause` and `due_at` are then not set.
    again: bool = False
    # For how long news from the cluster, and jobs that fall due, should be left to pile up.
    pause: Millis = 0
    # The earliest time limit, delay, schedule or retry that is known to need a pass. None if there is none.
    due_at: Millis | None = None
    # Why cluster jobs cannot be worked on, for people to read.
    problem: str | None = None


class Passes:
    """Makes passes, and keeps the store, the backends and their caches open from one to the next.

    With `wake`, backends watch for news and call it when there is some. Without, `expire` has them asked afresh.
    """

    def __init__(self, home: Home, config: Config, wake: Wake | None = None) -> None:
        self.config, self._wake = config, wake
        self.store = Store(home)
        self.metrics = Metrics(home)
        self.scanner = Scanner(self.store)
        self._ticker = Ticker(self.store)
        self._disk = DiskGuard(home)
        self._environments = EnvironmentSweeper(self.store, ACTOR)
        self._answered = threading.Event()
        self._backends = {name: self._handle_for(kind) for name, kind in BACKENDS.items()}
        self.reconciler = Reconciler(self.store, self._backends, config.policy, clock, self._objection)
        self._failed_calls = 0
        self._heartbeat_at: Millis = 0
        self._heartbeat_news: tuple[str | None, Parts] = None, {}
        self._cluster = ClusterHealth(self._backends[KUBERNETES], lambda: worklist.pinned_cluster(self.store), wake)
        # For the heartbeat: what is known of parts that the passes have not tried, such as a daemon's intake.
        self.other_parts: Parts = {}
        last = home.last_heartbeat().get("parts", {})
        if wake is None and config.server.metrics_file and "cluster" in last:
            # A command checks the cluster only at its end. Until then, the last one's finding stands.
            self.other_parts = {"cluster": last["cluster"]}
        if held := hold_if_restored(self.store, clock()):
            log.warning(
                "the store is older than it was, so %d waiting jobs are held; see `jobtracker history -s S`", held
            )

    def run_pass(self) -> PassResult:
        """The caller holds the store's lock."""
        self.store.files.check()
        began, now, policy = time.monotonic(), clock(), self.config.policy
        self.reconciler.hold = self._disk.check(self.config.store.reserve)
        if not self._disk.is_critical:
            self._ticker.run(self.config, now)
        again = self.reconciler.run_rounds()
        again |= self.scanner.run(policy, clock())
        self._environments.run(now)
        self._update_metrics(time.monotonic() - began)
        problem = self.problem
        self._cluster.update(self.config, has_jobs=bool(self.reconciler.agenda.count(KUBERNETES)))
        self._write_heartbeat(problem, clock())
        if again:
            return PassResult(again=True, problem=problem)
        return PassResult(pause=self._pause(), due_at=self._next_due_at(now), problem=problem)

    def preview(self) -> list[Decision]:
        """What the next pass would start with, for the jobs that are under way."""
        decisions: dict[JobId, Decision] = {}
        while True:
            decisions |= {decision.job.id: decision for decision in self.reconciler.preview()}
            if self.awaits_answers:
                self.wait_for_answer(1)
            elif not self.reconciler.agenda:
                return [decisions[job_id] for job_id in sorted(decisions)]

    @property
    def problem(self) -> str | None:
        """Why cluster jobs cannot be worked on, as the last pass or preview found."""
        return next((handle.outage.message for handle in self._backends.values() if handle.outage), None)

    @property
    def awaits_answers(self) -> bool:
        return any(handle.is_busy for handle in self._backends.values())

    @property
    def is_refreshing(self) -> bool:
        return any(handle.is_refreshing for handle in self._backends.values())

    def wait_for_answer(self, seconds: float) -> None:
        """Without `wake`: sleep until a call is answered, unless one has been since the last wait."""
        self._answered.wait(seconds)
        self._answered.clear()

    def end_turn(self) -> None:
        """Drop the errands that have not begun, and wait for the rest, which may be writing to logs or meters."""
        for handle in self._backends.values():
            handle.end_turn()
            while handle.errands.unanswered:
                self.wait_for_answer(1)
            handle.finish_measuring()

    def expire(self) -> None:
        for handle in self._backends.values():
            handle.expire()

    def reconfigure(self, config: Config) -> None:
        if must_reopen(self.config, config):
            for handle in self._backends.values():
                handle.reopen()
        self._cluster.expire()
        self.config, self.reconciler.policy = config, config.policy

    def write_metrics_file(self) -> None:
        """If the config names one. A failure is only logged."""
        if path := self.config.server.metrics_file:
            try:
                if self._wake is None and self._heartbeat_at:
                    self._cluster.check_now(self.config)
                    self.other_parts = {}
                    self._write_heartbeat(self.problem, clock())
                replace_file(Path(path).expanduser(), self.metrics.exposition(self.config))
            except OSError as error:
                log.warning("cannot write server.metrics_file %s: %s", path, error.strerror)
            except (TrackerError, sqlite3.Error) as error:
                log.warning("cannot write server.metrics_file %s: %s", path, error)

    def close(self) -> None:
        for handle in self._backends.values():
            handle.close()
        self._cluster.close()
        self.store.close()

    def _handle_for(self, kind: BackendKind) -> BackendHandle:
        # The config is read on each opening, since it can be reloaded.
        wake = self._wake or self._answered.set
        return BackendHandle(lambda: kind.open(self.store.home, self.config, self._wake), kind.traits, wake)

    def _objection(self, job: Job) -> str | None:
        return objection_to_start(self.store, job, self.config)

    def _pause(self) -> Millis:
        if self._wake is None:
            # Without a watch, every pass lists the cluster's objects.
            return _PAUSE_BETWEEN_LISTINGS if any(self._backends[name].is_open for name in _REMOTE_BACKENDS) else 0
        # With many jobs in the cluster, one pass for a batch of news costs far less than a pass for each piece.
        remote_jobs = sum(map(self.reconciler.agenda.count, _REMOTE_BACKENDS))
        return min(remote_jobs * _PAUSE_PER_REMOTE_JOB, _LONGEST_PAUSE)

    def _next_due_at(self, began: Millis) -> Millis | None:
        retries = [handle.retry_at for handle in self._backends.values() if handle.outage and handle.retry_at > began]
        next_tick = None if self._disk.is_critical else self._ticker.next_at
        return min(filter(None, (self.reconciler.agenda.next_check_at, next_tick, *retries)), default=None)

    def _update_metrics(self, pass_seconds: float) -> None:
        before, self._failed_calls = self._failed_calls, sum(handle.failed_calls for handle in self._backends.values())
        self.metrics.record_pass(pass_seconds, self._failed_calls - before)

    def _write_heartbeat(self, problem: str | None, now: Millis) -> None:
        is_recent = self._heartbeat_at <= now < self._heartbeat_at + _HEARTBEAT_INTERVAL
        parts = self.other_parts | ({"cluster": self._cluster.fault} if self._cluster.is_known else {})
        if not is_recent or (problem, parts) != self._heartbeat_news:
            self._heartbeat_at, self._heartbeat_news = now, (problem, parts)
            with suppress(OSError):
                self.store.home.write_heartbeat(now, problem, parts, by_daemon=self._wake is not None)
