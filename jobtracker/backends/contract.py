"""What the reconciler needs from a place where work runs.

Every method but `stop_strays` and `sweep` is about a job's latest attempt. Each may be repeated, and may be cut off by
a crash at any point.
"""

from collections.abc import Callable
from typing import Protocol

from jobtracker.domain.explanations import last_words
from jobtracker.domain.facts import LogReport, Observed, Wait
from jobtracker.domain.job import Job
from jobtracker.domain.limits import MAX_RESULT_BYTES
from jobtracker.domain.states import JobId, State
from jobtracker.files.archive import DAMAGED, Log, attempt_size, marker
from jobtracker.files.home import Home

# Given a job's id and uid and an attempt's number: whether the store has that attempt on record as over.
IsOver = Callable[[JobId, str, int], bool]


class BlockedError(Exception):
    """The backend cannot look or act now. In an `outage`, that holds for every job."""

    def __init__(self, wait: Wait, *, outage: bool = False) -> None:
        super().__init__(wait.message)
        self.wait = wait
        self.outage = outage


class Backend(Protocol):
    def target(self) -> str | None:
        """Which cluster and namespace this is, for a backend that can be pointed at several."""

    def refresh(self) -> None:
        """Make sure that what `observe` says from now on comes from a complete and current reading."""

    def changed(self) -> set[str] | None:
        """The keys of the jobs that may look different since the last call; None for all."""

    def observe(self, job: Job) -> Observed: ...

    def create(self, job: Job) -> dict[str, str]:
        """Make the attempt's objects, inert, or find those made before. Returns what identifies them."""

    def release(self, job: Job) -> None:
        """Let the work start. However often this is called, it starts once."""

    def stop(self, job: Job) -> None: ...

    def tend(self, job: Job) -> None:
        """Keep a running attempt's logs flowing into the archive."""

    def read_logs(self, job: Job) -> LogReport:
        """Bring the archive up to date, and if the work has ended, make it durable."""

    def reap(self, job: Job, volumes: bool) -> bool:
        """Delete the attempt's objects. Returns whether they are all confirmed gone."""

    def stop_strays(self, job: Job) -> bool:
        """Stop and delete the attempts for which `job.is_stray`. Returns whether they are all confirmed gone."""

    def sweep(self, is_over: IsOver) -> None:
        """Delete inert objects whose creation arrived after their attempt was over."""

    def close(self) -> None: ...


def describe_logs(home: Home, job: Job) -> LogReport:
    """How much is archived, which logs are damaged, and what the pod that decided the outcome printed last."""
    attempt, outcome = job.attempt, job.attempt.outcome
    size = attempt_size(home, job.key, attempt.number)
    lost = tuple(
        f"{pod.name}/{run.name}: {DAMAGED}"
        for pod in (attempt.pods if outcome else ())
        for run in pod.containers
        if Log(home, job.key, attempt.number, pod.name, run.name, run.run).is_damaged()
    )
    if outcome is None or not attempt.pods or (outcome.state is State.SUCCEEDED and not job.spec.result):
        return LogReport(lost=lost, size=size)
    pod = next((pod for pod in attempt.pods if pod.name == outcome.pod), job.chief or attempt.pods[0])
    container = outcome.container or pod.main
    run = max((run.run for run in pod.containers if run.name == container), default=0)
    tail = Log(home, job.key, attempt.number, pod.name, container, run).tail(2 * MAX_RESULT_BYTES)
    last_line = tail.rstrip().rpartition(b"\n")[2].rpartition(b"\r")[2]
    end_cut = tail.endswith(marker(DAMAGED))
    return LogReport(lost=lost, size=size, last_words=last_words(tail), last_line=last_line, end_cut=end_cut)
