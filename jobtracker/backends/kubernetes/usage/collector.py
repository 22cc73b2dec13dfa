"""Has a source measure the pods that do not sample themselves, on threads that nothing else depends on.

The daemon fetches all the time. A command may write to meters only while it has the store's lock, so it fetches when
an attempt's logs are read, and at the end of its turn.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol

from jobtracker.backends.kubernetes.rendering import wrapper
from jobtracker.backends.kubernetes.usage.targets import Target, describe_run
from jobtracker.domain.facts import PodState
from jobtracker.domain.job import Job
from jobtracker.domain.json import Json
from jobtracker.domain.units import SECOND, Millis
from jobtracker.domain.usage.runs import measured_runs
from jobtracker.files import meters
from jobtracker.files.archive import Log
from jobtracker.files.home import Home

log = logging.getLogger(__name__)

# The longest that anything waits for a source; and for how long nothing does, once a wait has been in vain.
PATIENCE_SECONDS, _IMPATIENT_SECONDS = 3.0, 60
# A failure that takes longer than this counts as a wait in vain.
_QUICK_FAILURE_SECONDS = 0.5
_LOOK_SECONDS = 0.5
# A running container is not fetched again on request within this time.
_FRESH = SECOND
_FAULT = "a fault in the tracker kept it from being measured; see the reconciler's log"


class Source(Protocol):
    # How many fetches may be under way.
    at_once: int
    # The cause to give for a run whose fetch was not waited for.
    too_slow: str

    def reason_to_skip(self, target: Target) -> str | None:
        """Why nothing can be fetched for it, if that is known without asking."""

    def choose(self, targets: Sequence[Target], now: Millis, *, only_wanted: bool) -> list[list[Target]]:
        """What is due of those that are not busy, in batches and in order. It does not wait."""

    def fetch(self, batch: Sequence[Target], now: Millis) -> bool:
        """Add samples or a problem to each one's meter. Returns False if the source is at fault."""

    def is_behind(self, target: Target) -> bool:
        """Whether its last fetch left a part for the next."""


class UsageCollector:
    """Each method is about a job's latest attempt. `present` holds those of its pods that are in the cache."""

    def __init__(self, home: Home, source: Source, now: Callable[[], Millis], *, continuous: bool) -> None:
        self._home, self._source, self._now, self._continuous = home, source, now, continuous
        self._changed = threading.Condition()
        # By job and attempt, and then by pod and run. None for a run that samples itself.
        self._jobs: dict[tuple[str, int], dict[tuple[str, int], Target | None]] = {}
        self._fetching = 0
        self._impatient_until = 0.0
        self._is_looking = self._is_closed = False

    def track(self, job: Job, present: Mapping[str, Json]) -> list[Target]:
        """Have its runs measured from now on. It does not wait."""
        key = job.key, job.attempt.number
        runs = dict(self._jobs.get(key, {}))
        for pod, run in measured_runs(job):
            if (pod.name, run.run) not in runs:
                raw, own = present.get(pod.name), Log(self._home, *key, pod.name, run.name, run.run)
                reading = meters.read(own)
                # Of a pod that is gone, only its meter can tell.
                is_left_alone = wrapper.takes_samples(raw, run.name) if raw else reading and "progress" not in reading
                target = None if is_left_alone else Target(own, describe_run(job, pod, run, raw), reading)
                runs[pod.name, run.run] = target
            if (target := runs[pod.name, run.run]) and not target.is_done:
                if run.exit_code is not None or pod.state is PodState.ENDED or job.attempt.outcome:
                    target.run = target.run._replace(ended_at=run.ended_at or target.run.ended_at or self._now())
                if problem := self._source.reason_to_skip(target):
                    target.note(problem, self._now(), for_good=True)
        targets = _unfinished(runs.values())
        with self._changed:
            if self._is_closed:
                return []
            self._jobs[key] = runs
            if targets and self._continuous and not self._is_looking:
                self._is_looking = True
                threading.Thread(target=self._keep_looking, name="usage", daemon=True).start()
        return targets

    def catch_up(self, job: Job, present: Mapping[str, Json]) -> None:
        """Bring its meters up to date, if that can be done in a moment."""
        targets, now = self.track(job, present), self._now()
        with self._changed:
            for target in targets:
                is_fresh = target.run.ended_at is None and abs(now - target.progress.get("tried_at", 0)) < _FRESH
                target.is_wanted |= not is_fresh or self._source.is_behind(target)
            self._wait_while(lambda: any(one.is_wanted or one.is_busy for one in targets), only_wanted=True)
            late = [target for target in targets if target.is_wanted or target.is_busy]
        if job.attempt.outcome:
            for target in late:
                target.note(self._source.too_slow, now)
            self.forget(job)

    def finish_turn(self) -> None:
        """For a command that is about to give up the lock: fetch what is due, and then write no more."""
        with self._changed:
            if any(target for runs in self._jobs.values() for target in runs.values()):
                self._wait_while(lambda: self._fetching > 0, only_wanted=False)
            late = [target for target in self._targets() if target.is_busy]
        for target in late:
            target.note(self._source.too_slow, self._now())
        self._release(list(self._jobs))

    def forget(self, job: Job) -> None:
        """Write no more to its meters."""
        self._release([(job.key, job.attempt.number)])

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
        self._release(list(self._jobs))

    def _targets(self) -> list[Target]:
        return _unfinished(target for runs in self._jobs.values() for target in runs.values())

    def _release(self, keys: Sequence[tuple[str, int]]) -> None:
        with self._changed:
            released = [target for key in keys for target in self._jobs.pop(key, {}).values() if target]
            for target in released:
                target.is_wanted = False
        for target in released:
            target.release()

    def _wait_while(self, is_pending: Callable[[], bool], *, only_wanted: bool) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() >= self._impatient_until:
            self._start_fetches(only_wanted=only_wanted)
            if not is_pending():
                return
            if (left := deadline - time.monotonic()) <= 0:
                self._lose_patience()
            self._changed.wait(min(left, _LOOK_SECONDS))

    def _lose_patience(self) -> None:
        self._impatient_until = time.monotonic() + _IMPATIENT_SECONDS
        self._changed.notify_all()

    def _keep_looking(self) -> None:
        with self._changed:
            while self._targets():
                self._start_fetches(only_wanted=False)
                self._changed.wait(_LOOK_SECONDS)
            self._is_looking = False

    def _start_fetches(self, *, only_wanted: bool) -> None:
        if (room := self._source.at_once - self._fetching) <= 0:
            return
        now = self._now()
        for batch in self._source.choose(self._targets(), now, only_wanted=only_wanted)[:room]:
            wanted = [target for target in batch if target.is_wanted]
            for target in batch:
                target.is_wanted, target.is_busy = False, True
            self._fetching += 1
            threading.Thread(target=self._fetch, args=(batch, wanted, now), name="usage", daemon=True).start()

    def _fetch(self, batch: Sequence[Target], wanted: Sequence[Target], now: Millis) -> None:
        began, is_well = time.monotonic(), False
        try:
            is_well = self._source.fetch(batch, now)
        except Exception:
            log.exception("could not measure %s", batch[0].run.pod)
            for target in batch:
                target.note(_FAULT, now, for_good=True)
        finally:
            with self._changed:
                self._fetching -= 1
                for target in batch:
                    target.is_busy = False
                    target.is_wanted &= not target.is_done
                for target in wanted:
                    target.is_wanted |= is_well and self._source.is_behind(target)
                if wanted and not is_well and time.monotonic() > began + _QUICK_FAILURE_SECONDS:
                    self._lose_patience()
                self._changed.notify_all()


def _unfinished(targets: Iterable[Target | None]) -> list[Target]:
    return [target for target in targets if target and not target.is_done]
