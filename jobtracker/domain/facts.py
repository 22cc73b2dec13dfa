"""What is known about an attempt: the values that backends report and events record."""

from dataclasses import dataclass, field, replace
from enum import StrEnum

from jobtracker.domain.json import Json
from jobtracker.domain.podspec import CODE_CONTAINER
from jobtracker.domain.spec import MAIN
from jobtracker.domain.states import Reason, State
from jobtracker.domain.units import Millis
from jobtracker.domain.usage.idle import Idleness


class Outlook(StrEnum):
    """What a wait does to the attempt if it lasts."""

    OPEN = "open"  # may wait without limit
    MENDABLE = "mendable"  # fails the attempt after start_patience
    HOPELESS = "hopeless"  # fails it at once


@dataclass(frozen=True, slots=True)
class Wait:
    """Why a job is not getting on: a `Reason` for programs, and a message for people."""

    reason: str
    message: str
    outlook: Outlook = Outlook.OPEN
    # The wait is for a node to confirm that the work has stopped.
    for_node: bool = False


@dataclass(frozen=True, slots=True)
class Outcome:
    """How an attempt ended. PENDING and SUSPENDED mean that it was put back, and do not count as failures."""

    state: State
    reason: str | None = None
    message: str | None = None
    exit_code: int | None = None
    # The pod and the container that decided it, where that is known.
    pod: str | None = None
    container: str | None = None
    # Nothing ran, as the image has no shell for the wrapper. The same attempt is made again without it.
    no_shell: bool = False
    # No pod got a node, and the job was taken back to let another go first. The same attempt is made again.
    withdrawn: bool = False


SUCCESS = Outcome(State.SUCCEEDED, exit_code=0)
CANCELLATION = Outcome(State.CANCELLED, Reason.REQUESTED)
SUSPENSION = Outcome(State.SUSPENDED)
REQUEUE = Outcome(State.SUSPENDED, Reason.REQUEUED, "it was requeued on request")


def failure(reason: str, message: str) -> Outcome:
    return Outcome(State.FAILED, reason, message)


@dataclass(frozen=True, slots=True)
class ContainerRun:
    """One run of a container that has started. Each has a log of its own."""

    name: str = MAIN
    run: int = 0
    init: bool = False
    started_at: Millis | None = None
    ended_at: Millis | None = None
    exit_code: int | None = None
    image_digest: str | None = None
    # One of its processes was killed for its memory, whatever the container then exited with.
    out_of_memory: bool = False


class PodState(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    ENDED = "ended"


@dataclass(frozen=True, slots=True)
class Pod:
    """A pod, or the one process group of a local attempt."""

    name: str
    state: PodState
    role: str = MAIN
    rank: int = 0
    # The name of the container that does the work.
    main: str = MAIN
    node: str | None = None
    host_ip: str | None = None
    gpus: int = 0
    containers: tuple[ContainerRun, ...] = ()
    # How far, at least, the clock that gave its containers' times is behind.
    skew: Millis = 0
    # When it was first seen to have ended, if its containers do not say when they did.
    gone_at: Millis | None = None

    @property
    def started_at(self) -> Millis | None:
        """When its first container did."""
        return min((run.started_at + self.skew for run in self.containers if run.started_at), default=None)

    @property
    def ended_at(self) -> Millis | None:
        """When its last container did. None until the pod has ended, and if that time is unknown."""
        ends = {run.name: run.ended_at for run in sorted(self.containers, key=lambda run: run.run)}.values()
        return max(filter(None, ends)) + self.skew if self.state is PodState.ENDED and ends and all(ends) else None

    @property
    def main_run(self) -> ContainerRun | None:
        """The main container's latest run."""
        return next((run for run in reversed(self.containers) if run.name == self.main), None)

    @property
    def is_at_work(self) -> bool:
        """Whether its main container runs."""
        run = self.main_run
        return self.state is PodState.RUNNING and run is not None and run.exit_code is None

    def cut_short(self, cause: Outcome) -> Outcome:
        """`cause` with the main container's exit code, or if that never started, with the init container's."""
        last = self.containers[-1] if self.containers else None
        if self.main_run is None and last and last.init and last.started_at and last.name != CODE_CONTAINER:
            return replace(cause, exit_code=last.exit_code or None, container=last.name if last.exit_code else None)
        return replace(cause, exit_code=self.main_run.exit_code if self.main_run else None)


@dataclass(frozen=True, slots=True)
class Result:
    """What the program said of its own work, or in `problem`, why that could not be read."""

    value: Json | None = None
    failed: bool = False
    problem: str | None = None
    # There was a result, or may have been, and what it said is unknown.
    cut: bool = False


@dataclass(frozen=True, slots=True)
class Collected:
    """What `collect` has kept of an attempt, with a message for each thing that it could not keep."""

    count: int = 0
    size: int = 0
    gaps: tuple[str, ...] = ()
    # The ranks that have files in the store.
    ranks: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Signalled:
    """The attempt's request numbered `number`, from 1, has been passed on, or for the reason in `problem` has not."""

    number: int
    problem: str | None = None


@dataclass(frozen=True, slots=True)
class LogReport:
    """What reading an attempt's logs has just found."""

    # A message for each log that cannot be read now but may be later, and for each that has lost a part for good.
    unreadable: tuple[str, ...] = ()
    lost: tuple[str, ...] = ()
    size: int = 0
    last_words: str | None = None
    last_line: bytes = b""
    result_file: bytes = b""
    # Why only a part of the result file was found.
    result_cut: str | None = None
    # The end of the log is missing, so `last_line` may not be the last that was printed.
    end_cut: bool = False
    # The command ended by itself before it was told to stop, and only what it had left running was stopped.
    ended_first: bool = False
    # A line that is still being written may be on its way; or why such a line cannot be seen.
    flushing: bool = False
    unflushed: str | None = None
    # Once the work has ended, for a job that collects files.
    files: Collected | None = None
    # The job has run `scontrol requeue`.
    wants_requeue: bool = False


@dataclass(frozen=True, slots=True)
class Observed:
    """What a backend shows of one attempt. It is only ever built from a complete reading."""

    # By role, what identifies the objects that have just been created.
    handles: dict[str, str] = field(default_factory=dict)
    # The objects exist, and the work has not yet been let start.
    needs_release: bool = False
    pods: tuple[Pod, ...] = ()
    wait: Wait | None = None
    started_at: Millis | None = None
    ended_at: Millis | None = None
    # When someone else last suspended a manifest's Job, and when its work went on after that.
    suspended_at: Millis | None = None
    resumed_at: Millis | None = None
    # The outcome, once the work or the cluster has settled it. Other pods may still be running.
    outcome: Outcome | None = None
    # A rank's own failure that came before the one for which the job was stopped, but was reported later.
    earlier_failure: Outcome | None = None
    # Nothing runs, and nothing more can start.
    stopped: bool = False
    # Everything that could be told to stop has been told.
    stop_sent: bool = False
    # Some of the work was cut short instead of ending by itself.
    interrupted: bool = False
    last_output_at: Millis | None = None
    # For a job with `idle_gpu`, as far as its samples have arrived.
    idle: Idleness | None = None
    # By the clock that gave the times above. Limits go by it, so that a jump of the tracker's own ends no work.
    now: Millis | None = None
    logs: LogReport | None = None
    # The pods that wait to be sent the job's code, and those whose work is over and that wait to give up their files.
    awaiting_code: tuple[str, ...] = ()
    awaiting_collection: tuple[str, ...] = ()
    signalled: Signalled | None = None
    # Its log has told that it has run `scontrol requeue`.
    wants_requeue: bool = False
    # The backend could not observe or act; nothing else here is known.
    blocked: Wait | None = None
