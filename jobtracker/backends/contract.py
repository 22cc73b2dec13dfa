"""What the reconciler needs from a place where work runs.

A method that takes a job is about its latest attempt, except for `stop_strays`. Each may be repeated, may be cut off by
a crash at any point, and raises BlockedError if it cannot do its work now.

Methods that may wait for the network are called from several threads, though for any one job from one at a time.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from jobtracker.domain.facts import LogReport, Observed, Outlook, Wait
from jobtracker.domain.job import Job
from jobtracker.domain.last_words import last_words, log_lines
from jobtracker.domain.limits import MAX_RESULT_BYTES
from jobtracker.domain.queue.capacity import Capacity
from jobtracker.domain.states import JobId, Reason, State
from jobtracker.files import environments
from jobtracker.files.archive import DAMAGED, Log, attempt_size, is_marker
from jobtracker.files.home import Home

# Given a job's id and uid and an attempt's number: whether the store has that attempt on record as over.
IsOver = Callable[[JobId, str, int], bool]


class BlockedError(Exception):
    """The backend cannot observe or act now, for the reason in `wait`. In an `outage`, that holds for every job."""

    def __init__(self, wait: Wait, *, outage: bool = False) -> None:
        super().__init__(wait.message)
        self.wait = wait
        self.outage = outage


def code_not_sent(cause: str, *, for_good: bool = False) -> BlockedError:
    return BlockedError(Wait(Reason.CODE_NOT_SENT, cause, Outlook.HOPELESS if for_good else Outlook.MENDABLE))


def inherited_by(home: Home, job: Job) -> dict[str, str]:
    """The submitter's variables for a job from `sbatch`. Without them it must not start."""
    if not (job.spec.batch and job.spec.batch.inherits):
        return {}
    if (variables := environments.load(home, job.id.number, job.uid)) is None:
        cause = "the environment that it was submitted with is gone, as after a restore; submit it again"
        raise BlockedError(Wait(Reason.CONTAINER_CONFIG, cause, Outlook.HOPELESS))
    return variables


class NeedsCallError(Exception):
    """The answer would have to wait for the network."""


class Traits(NamedTuple):
    """How backends differ, as far as the reconciler needs to know. They are known without opening the backend."""

    # Calls cross a network. They mostly wait, they can meet an outage, and one that was given up can still arrive.
    remote: bool
    # Released work needs no scheduling and no image, so a command can afford to wait until it has started.
    starts_at_once: bool


class Backend(Protocol):
    """An attempt goes through `create`, `release`, `observe`, perhaps `stop`, then `read_logs` and `reap`."""

    def target(self) -> str | None:
        """Which cluster and namespace this is, for a backend that can be pointed at several."""

    def refresh(self) -> None:
        """Make sure that what `observe` says from now on comes from a complete and current reading."""

    def has_lost_track(self) -> bool:
        """Whether `refresh` is needed again, since `changed` may miss something. It does not wait."""

    def changed(self) -> set[str] | None:
        """The keys of the jobs that may look different since the last call; None for all. It does not wait."""

    def failed_calls(self) -> int:
        """How many calls over the network have failed since the backend was opened."""

    def survey(self, *, with_nodes: bool) -> Capacity:
        """What it has room for, as far as that may be read."""

    def observe(self, job: Job, *, at_once: bool = False) -> Observed:
        """How the attempt stands. Its objects have been created. With `at_once`, it may raise NeedsCallError."""

    def create(self, job: Job) -> dict[str, str]:
        """Make the attempt's objects, inert, or find those made before. Returns what identifies them."""

    def release(self, job: Job) -> None:
        """Let the work start. However often this is called, it starts once."""

    def send_code(self, job: Job, pods: Sequence[str]) -> None:
        """Put the job's snapshot in place, whole or not at all, in pods that `observe` has shown to wait for it."""

    def collect(self, job: Job, pods: Sequence[str]) -> None:
        """Keep the files of pods that `observe` has shown to wait for that, and let them end."""

    def signal(self, job: Job, number: int) -> None:
        """Pass on the attempt's request of this number. `observe` then shows what became of it."""

    def stop(self, job: Job) -> None:
        """Tell the work to stop within its grace, and return without waiting. Its logs stay readable."""

    def withdraw(self, job: Job) -> None:
        """Remove the attempt's pods that still wait for a node. One that has got a node meanwhile is left alone."""

    def sync_running(self, job: Job) -> None:
        """Keep up with a running attempt: archive its new output, and pass on any change that it has missed."""

    def logs_are_ready(self, job: Job) -> bool:
        """Whether `read_logs` will be quick, now that the work has ended. It does not wait."""

    def read_logs(self, job: Job) -> LogReport:
        """Bring the archive up to date, and if the work has ended, make it durable and describe its files."""

    def reap(self, job: Job, volumes: bool) -> bool:
        """Delete the attempt's objects, and if asked the job's volumes. Returns whether all are confirmed gone."""

    def awaits_deletion(self, job: Job) -> bool:
        """Whether `reap` could only wait for what it has set going, whose end will come as news. It does not wait."""

    def stop_strays(self, job: Job) -> bool:
        """Stop and delete the attempts for which `job.is_stray`. Returns whether they are all confirmed gone."""

    def created_late(self, is_over: IsOver) -> list[str]:
        """The inert objects whose creation arrived after their attempt was over. It does not wait."""

    def delete_late(self, late: list[str]) -> None:
        """Delete what `created_late` has found."""

    def close(self) -> None:
        """Let go of connections and threads. The work goes on running."""


@runtime_checkable
class FetchesUsage(Protocol):
    """A backend that writes to meters on threads of its own, for the jobs that it has synced. Neither method raises."""

    def stop_measuring(self, job: Job) -> None:
        """The attempt's totals are about to be recorded, so write no more to its meters. It does not wait."""

    def finish_measuring(self) -> None:
        """A command is about to give up the lock. Fetch what is due, for a few seconds at most, and write no more."""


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
    tail, end_cut = Log(home, job.key, attempt.number, pod.name, container, run).end(2 * MAX_RESULT_BYTES)
    last_line = tail.rstrip().rpartition(b"\n")[2].rpartition(b"\r")[2]
    printed = [line for line in log_lines(tail) if not is_marker(line)]
    return LogReport(lost=lost, size=size, last_words=last_words(printed), last_line=last_line, end_cut=end_cut)
