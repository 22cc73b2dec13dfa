"""The runs whose use the tracker has to fetch, and the guard on their meters."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, NotRequired, TypedDict, cast

from jobtracker.backends.kubernetes.observing.cache import statuses
from jobtracker.backends.kubernetes.rendering import wrapper
from jobtracker.backends.kubernetes.rendering.scripts import SH
from jobtracker.domain.facts import ContainerRun, Pod
from jobtracker.domain.job import Job
from jobtracker.domain.json import Json
from jobtracker.domain.units import Millis
from jobtracker.domain.usage.meter import Meter, Reading
from jobtracker.domain.usage.runs import requests_by_role
from jobtracker.files import meters
from jobtracker.files.archive import Log


class Run(NamedTuple):
    """One run of a pod's main container."""

    pod: str
    container: str
    started_at: Millis
    ended_at: Millis | None = None
    gpus: int = 0
    # The runtime's ids for this run and for the container's other runs, as far as the pod's status has them.
    container_id: str | None = None
    other_ids: tuple[str, ...] = ()
    shell: str = SH
    is_adopted: bool = False


class Progress(TypedDict, total=False):
    """How far fetching has got. It is kept in the meter's file, so that another reconciler goes on from there."""

    tried_at: Millis
    # There is nothing more to be had.
    is_done: bool
    # The rest is for Prometheus. Up to when it has been asked, and the time of the last GPU sample that was used.
    asked_until: Millis
    gpus_at: Millis
    # Its past was too long for one answer.
    is_behind: bool
    # The time between two samples of cAdvisor's, and of DCGM's.
    cadvisor_step: Millis
    dcgm_step: Millis
    # The CPU counter's last value, and what it had counted before it was last reset. In seconds.
    counter: float
    before_reset: float
    # By their label `id`, the counters that were there before the run started, with their last values then.
    earlier: dict[str, float]
    # Which GPU has which place in the meter.
    gpus: list[str]


class _Reading(Reading):
    progress: NotRequired[Progress]


def progress_of(reading: Reading) -> Progress:
    return cast(_Reading, reading).setdefault("progress", {})


def describe_run(job: Job, pod: Pod, run: ContainerRun, raw: Json | None) -> Run:
    ids: dict[int, str] = {}
    for status in (one for one in statuses(raw or {}) if one["name"] == run.name):
        latest = status.get("restartCount", 0)
        # While it waits to restart, the count is still that of the last run.
        previous = latest if "waiting" in status.get("state", {}) else latest - 1
        ids[previous] = status.get("lastState", {}).get("terminated", {}).get("containerID", "")
        ids[latest] = ids.get(latest) or status.get("containerID", "")
    ids = {number: text.rpartition("//")[2] for number, text in ids.items() if text}
    own_id = ids.pop(run.run, None)
    return Run(
        *(pod.name, run.name, run.started_at or 0),
        gpus=requests_by_role(job).get(pod.role, {}).get("gpus_requested", 0),
        container_id=own_id,
        other_ids=tuple(other for other in ids.values() if other != own_id),
        shell=(raw and wrapper.wrapper_shell(raw, run.name)) or SH,
        is_adopted=not job.spec.managed,
    )


class Target:
    """A run that is being measured. `progress` and `offset` are as in its meter."""

    def __init__(self, log: Log, run: Run, reading: Reading | None) -> None:
        self.run = run
        meter = Meter(reading)
        self.progress, self.offset = progress_of(meter.reading), meter.offset
        # Someone waits for a fetch that is yet to begin; one is under way.
        self.is_wanted = self.is_busy = False
        self._log, self._lock, self._is_released = log, threading.Lock(), False

    @property
    def is_done(self) -> bool:
        return self.progress.get("is_done", False)

    @contextmanager
    def changing(self) -> Iterator[Meter]:
        """Once it has been released, changes are not saved."""
        with self._lock:
            yield (meter := meters.load(self._log))
            if not self._is_released:
                meters.save(self._log, meter)
            self.progress, self.offset = progress_of(meter.reading), meter.offset

    def note(self, problem: str, now: Millis, *, for_good: bool = False) -> None:
        """Record a try that gave no sample. Earlier samples stand, and so does an earlier failure at its end."""
        with self.changing() as meter:
            is_over = for_good and self.run.ended_at is not None
            if meter.offset < 0 and not (is_over and "problems" in meter.reading["totals"]):
                meter.note_problem(problem)
            progress_of(meter.reading).update(
                {"tried_at": now, "is_done": for_good or self.is_done, "is_behind": False}
            )

    def release(self) -> None:
        """When this returns, nothing more is written to its meter, whatever fetch is still under way."""
        with self._lock:
            self._is_released = True
