"""Move scans on. Every pass does this, so a scan ends properly even if the command that began it is gone."""

from dataclasses import replace
from typing import NamedTuple

from jobtracker.domain import events as ev
from jobtracker.domain.errors import NotFoundError
from jobtracker.domain.job import Job
from jobtracker.domain.policy import Policy
from jobtracker.domain.requests.nodes import FAIL, PASS, NodeResult, ScanStatus
from jobtracker.domain.spec import Spec
from jobtracker.domain.states import JobId, State
from jobtracker.domain.units import Millis
from jobtracker.jobs.batches import cancel_within
from jobtracker.jobs.scans.strategy import Trial, next_trials_of, result_of_job, result_of_node
from jobtracker.jobs.submission import new_uid
from jobtracker.store import replay, streams
from jobtracker.store.writer import Store, Transaction


class Scan(NamedTuple):
    number: int
    started: ev.ScanStarted
    trials: list[Trial]
    unfinished: list[Job]
    cancelled: bool
    results: tuple[NodeResult, ...] | None

    @property
    def stream(self) -> str:
        return f"scan/{self.number}"

    def status(self) -> ScanStatus:
        return {
            "id": str(self.number),
            "check": self.started.check,
            "jobs": len(self.trials),
            "jobs_ended": len(self.trials) - len(self.unfinished),
            "results": None if self.results is None else list(self.results),
        }


def begin(transaction: Transaction, started: ev.ScanStarted) -> int:
    """Record a new scan, and return its number. The next pass submits its jobs."""
    number = max(map(int, streams.stream_names(transaction.store.db, "scan")), default=0) + 1
    transaction.append_to(f"scan/{number}", started)
    return number


def load(store: Store, number: int) -> Scan:
    events = [recorded.event for recorded in replay.read_stream(store.db, f"scan/{number}")]
    if not events:
        raise NotFoundError(f"There is no scan {number}. `jobtracker scan CHECK` starts one.")
    jobs = {event: store.load(JobId(event.job)) for event in events if isinstance(event, ev.ScanJobSubmitted)}
    trials = [Trial(one.nodes, one.judges, one.job, result_of_job(job), _explanation(job)) for one, job in jobs.items()]
    results = next((event.results for event in events if isinstance(event, ev.ScanEnded)), None)
    unfinished = [job for job in jobs.values() if job.outcome is None]
    return Scan(number, events[0], trials, unfinished, ev.ScanCancelled() in events, results)


def cancel(transaction: Transaction, number: int) -> None:
    scan = load(transaction.store, number)
    if scan.results is None and not scan.cancelled:
        transaction.append_to(scan.stream, ev.ScanCancelled())


class Scanner:
    """Submits each scan's next jobs, cancels those that are overdue, and records its results."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._newest = 0
        self.under_way: set[int] = set()

    def run(self, policy: Policy, now: Millis) -> bool:
        """Returns whether anything was recorded."""
        store, moved = self._store, False
        while last := streams.read_last(store.db, f"scan/{self._newest + 1}"):
            self._newest += 1
            if not isinstance(last.event, ev.ScanEnded):
                self.under_way.add(self._newest)
        for number in sorted(self.under_way):
            scan = load(store, number)
            if scan.results is not None:
                self.under_way.remove(number)
            elif not scan.unfinished or _overdue(scan, now) or _next(scan, now):
                with store.transaction("scan", now) as transaction:
                    _advance(transaction, load(store, number), policy)
                moved = True
        return moved


def _is_called_off(scan: Scan, now: Millis) -> bool:
    return scan.cancelled or (scan.started.deadline is not None and now >= scan.started.deadline)


def _overdue(scan: Scan, now: Millis) -> list[JobId]:
    def has_waited_too_long(job: Job) -> bool:
        return job.state is State.PENDING and now >= job.submitted_at + scan.started.patience

    return [
        job.id for job in scan.unfinished if not job.cancel and (_is_called_off(scan, now) or has_waited_too_long(job))
    ]


def _next(scan: Scan, now: Millis) -> list[tuple[Trial, Spec]]:
    return [] if _is_called_off(scan, now) else next_trials_of(scan.started, scan.trials)


def _advance(transaction: Transaction, scan: Scan, policy: Policy) -> None:
    started, trials = scan.started, _next(scan, transaction.now)
    cancel_within(transaction, _overdue(scan, transaction.now), policy)
    for trial, check in trials:
        labels = check.labels | {"scan": str(scan.number)}
        spec = replace(check, nodes=len(trial.nodes), pinned_nodes=trial.nodes, labels=labels)
        number = transaction.submit(ev.Submitted(new_uid(), started.user, spec)).number
        transaction.append_to(scan.stream, ev.ScanJobSubmitted(number, trial.nodes, trial.node_under_test))
    if trials or scan.unfinished:
        return
    results = [result_of_node(node, scan.trials) for node in started.nodes]
    for found in results:
        if found["result"] in (PASS, FAIL):
            transaction.append_to(
                f"node/{found['node']}", ev.NodeChecked(started.check, found["result"] == PASS, found["job"])
            )
    everything = sorted([*results, *started.left_out], key=lambda found: found["node"])
    transaction.append_to(scan.stream, ev.ScanEnded(tuple(everything)))


def _explanation(job: Job) -> str | None:
    if job.state is State.CANCELLED:
        return (
            "the check was called off" if job.attempts and job.attempt.started_at else "the check did not start in time"
        )
    reason, message = job.status
    return message or reason
