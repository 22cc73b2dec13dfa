"""A line in the daemon's log for each change of a job's state and each administrative act, read from the event log."""

import logging
from functools import lru_cache
from heapq import merge
from operator import attrgetter

from jobtracker.domain import events as ev
from jobtracker.domain.explanations import describe_exit
from jobtracker.domain.facts import Outcome
from jobtracker.domain.states import FINAL_STATES, JobId, Reason, State
from jobtracker.domain.times import format_utc
from jobtracker.domain.units import format_duration
from jobtracker.store import audit
from jobtracker.store.changes import StateChange, fold_to, state_changes
from jobtracker.store.writer import Store

log = logging.getLogger(__name__)

# The log is written between passes. This many events take a few hundredths of a second.
_EVENTS_AT_ONCE = 1000
# With any other reason, a message may quote the job's command, variables or output.
_REASONS_WITH_PLAIN_MESSAGES = frozenset(
    {
        Reason.OUT_OF_MEMORY,
        Reason.STALLED,
        Reason.EVICTED,
        Reason.NODE_LOST,
        Reason.LOST,
        Reason.TIME_LIMIT,
        Reason.REQUESTED,
        Reason.DEPENDENCY_FAILED,
    }
)
# By the name of the event's type. `{name}` is that of its stream.
_ACTS = {
    "CancelRequested": "job {name} is to be cancelled",
    "TimeLimitChanged": "job {name} got a new time limit",
    "Redacted": "job {name} was redacted",
    "QueuePaused": "the queue was paused",
    "QueueResumed": "the queue was resumed",
    "ScheduleAdded": "the schedule {name} was added",
    "SchedulePaused": "the schedule {name} was paused",
    "ScheduleResumed": "the schedule {name} was resumed",
    "ScheduleRemoved": "the schedule {name} was removed",
    "ScanStarted": "scan {name} was started",
    "ScanCancelled": "scan {name} was cancelled",
    "NodeCleared": "the node {name} was cleared",
    "TokenCreated": "the token {name} was created",
    "TokenRevoked": "the token {name} was revoked",
    "LogsPruned": "logs were pruned",
}


class StateLog:
    """Logs what happens from now on, whichever process records it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._seq = store.last_seq()
        self._states: dict[str, str] = {}
        self._owner_of = lru_cache(_EVENTS_AT_ONCE)(lambda number: store.submission(number).submitted.user)
        # There is more to log, so `catch_up` should be called again soon.
        self.is_behind = False

    def catch_up(self) -> bool:
        """Log the next of the changes. Returns whether any job may have started or ended."""
        after, newest, db = self._seq, self._store.last_seq(), self._store.db
        self._seq = min(newest, after + _EVENTS_AT_ONCE)
        self.is_behind = self._seq < newest
        if after == self._seq:
            return self.is_behind
        changes, acts = state_changes(db, after, self._seq), audit.acts(db, _ACTS, after, self._seq)
        for happening in merge(changes, acts, key=attrgetter("seq")):
            if isinstance(happening, StateChange):
                self._log_change(happening)
            elif isinstance(happening, audit.Act):
                self._log_act(happening)
        return self.is_behind or any(change.kind in (ev.Started, ev.Finished) for change in changes)

    def _log_change(self, change: StateChange) -> None:
        outcome = change.outcome or Outcome(self._state_after(change))
        state, reason, message = outcome.state, outcome.reason, _plain_message(outcome)
        if change.kind is ev.SuspendRequested and state is State.RUNNING:
            words = "is to be suspended"
        elif state == self._states.get(change.job):
            return
        else:
            words = " ".join(filter(None, (state, f"({reason})" if reason else None, message)))
        fields = {"seq": change.seq, "job": change.job, "state": state, "reason": reason, "message": message}
        fields |= {"user": self._owner_of(JobId.parse(change.job).number), "by": self._asker(change, state)}
        log.info("job %s %s", change.job, words, extra={"fields": fields})
        if state in FINAL_STATES:
            self._states.pop(change.job, None)
        elif change.kind is not ev.Submitted:
            self._states[change.job] = state

    def _state_after(self, change: StateChange) -> State:
        if change.kind is ev.Started:
            return State.RUNNING
        job_id = JobId.parse(change.job)
        submission = self._store.submission(job_id.number)
        if change.kind is ev.Submitted:
            return State.SUSPENDED if submission.submitted.spec.hold else State.PENDING
        job = fold_to(self._store.db, submission.job(job_id.task), change.version)
        if change.kind is not ev.Requeued and job.state is State.RUNNING:
            return State.RUNNING
        return State.SUSPENDED if job.held and change.kind is not ev.Resumed else State.PENDING

    def _asker(self, change: StateChange, state: State) -> str | None:
        """Who asked for the change, if anyone did. The reconciler may be the one that recorded it."""
        request: type[ev.Event]
        if change.kind in (ev.Submitted, ev.SuspendRequested, ev.Resumed):
            request = change.kind
        elif state in (State.CANCELLED, State.SUSPENDED):
            request = ev.CancelRequested if state is State.CANCELLED else ev.SuspendRequested
        else:
            return None
        return audit.asker(self._store.db, f"job/{change.job}", request, change.version)

    def _log_act(self, act: audit.Act) -> None:
        noun, _, name = act.stream.partition("/")
        fields = {"seq": act.seq, "event": act.type, "user": act.data.get("user"), "by": act.actor}
        if noun == "job":
            fields |= {"job": name, "user": self._owner_of(JobId.parse(name).number)}
        log.info("%s%s", _ACTS[act.type].format(name=name), _particulars(act), extra={"fields": fields})


def _plain_message(outcome: Outcome) -> str | None:
    if outcome.reason in _REASONS_WITH_PLAIN_MESSAGES:
        return outcome.message
    return describe_exit(outcome.exit_code) if outcome.exit_code else None


def _particulars(act: audit.Act) -> str:
    if act.type == "TimeLimitChanged":
        return f": {format_duration(limit) if (limit := act.data.get('limit')) else 'none'}"
    if act.type == "QueuePaused":
        at, reason = act.data.get("at"), act.data.get("reason")
        return (f" from {format_utc(at)}" if at else "") + (f": {reason}" if reason else "")
    return ""
