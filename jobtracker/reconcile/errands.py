"""What the reconciler has a backend do for one job, and the reply. It touches no store, so any thread can do it."""

from dataclasses import dataclass
from typing import assert_never

from jobtracker.backends.contract import Backend, BlockedError
from jobtracker.domain.decide import Action, Collect, Create, ReadLogs, Reap, Release, SendCode, Signal, Stop, Withdraw
from jobtracker.domain.facts import LogReport, Observed, Wait
from jobtracker.domain.job import Job
from jobtracker.domain.states import Reason


@dataclass(frozen=True, slots=True)
class Observe:
    """Find out how the attempt stands, where that takes a request. `logs` is passed on to the reply."""

    logs: LogReport | None


@dataclass(frozen=True, slots=True)
class Sync:
    """Keep up with a running attempt's output."""


Errand = Action | Observe | Sync

# How many errands of each kind one backend works on at once. Stops can keep up with any rate of releases.
AT_ONCE: dict[type, int] = {Stop: 32, Withdraw: 8, Create: 8, Release: 8, ReadLogs: 8, Reap: 8, Observe: 8, Sync: 8}
AT_ONCE |= {SendCode: 8, Collect: 8, Signal: 16}


@dataclass(frozen=True, slots=True)
class Reply:
    """What came of an errand, for the next decision to use."""

    handles: dict[str, str] | None = None
    logs: LogReport | None = None
    seen: Observed | None = None
    reaped: bool = False
    error: Exception | None = None


def perform(backend: Backend, job: Job, errand: Errand) -> Reply:
    try:
        match errand:
            case Create():
                return Reply(handles=backend.create(job))
            case Release():
                backend.release(job)
            case SendCode(pods):
                backend.send_code(job, pods)
            case Collect(pods):
                backend.collect(job, pods)
            case Signal(number):
                backend.signal(job, number)
            case Stop():
                backend.stop(job)
            case Withdraw():
                backend.withdraw(job)
            case ReadLogs():
                return Reply(logs=backend.read_logs(job))
            case Reap(strays=True):
                return Reply(reaped=backend.stop_strays(job))
            case Reap(volumes):
                return Reply(reaped=backend.reap(job, volumes))
            case Observe(logs):
                return Reply(seen=backend.observe(job), logs=logs)
            case Sync():
                backend.sync_running(job)
            case _:
                assert_never(errand)
    except Exception as error:
        return Reply(error=error)
    return Reply()


def internal_error(error: Exception) -> Wait:
    """An error for which no rule provides, as the reason to wait."""
    message = str(error) if isinstance(error, BlockedError | OSError) else f"{type(error).__name__}: {error}"
    return Wait(Reason.INTERNAL_ERROR, message[:1000])
