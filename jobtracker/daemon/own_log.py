"""The daemon's own log: a line for each change of a job's state, read from the event log, and its warnings."""

import json
import logging
import sys

from jobtracker.domain import events as ev
from jobtracker.domain.facts import Outcome
from jobtracker.domain.states import FINAL_STATES, JobId, State
from jobtracker.domain.times import format_utc
from jobtracker.formats.terminal import printable
from jobtracker.store.changes import StateChange, fold_to, state_changes
from jobtracker.store.writer import Store

log = logging.getLogger(__name__)

# The log is written between passes. This many events take a few hundredths of a second.
_EVENTS_AT_ONCE = 1000


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        at, level, text = format_utc(int(record.created * 1000)), record.levelname.lower(), record.getMessage()
        trace = {"traceback": self.formatException(record.exc_info)} if record.exc_info else {}
        if self._as_json:
            return json.dumps({"at": at, "level": level, "text": text} | getattr(record, "fields", {}) | trace)
        return "\n".join([f"{at} {level} {printable(text)}", *trace.values()])


def log_to_stderr(*, as_json: bool) -> None:
    """Send the program's log to stderr, as a line of text or of JSON for each record."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(as_json))
    # The HTTP server's warnings are about clients, such as one that speaks no HTTP, so anyone could fill the log.
    for name, level in (("jobtracker", logging.INFO), ("uvicorn", logging.ERROR), ("asyncio", logging.ERROR)):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(level)


class StateLog:
    """Logs each change of a job's state from now on, whichever process records it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._seq = store.last_seq()
        self._states: dict[str, str] = {}
        # There is more to log, so `catch_up` should be called again soon.
        self.is_behind = False

    def catch_up(self) -> bool:
        """Log the next of the changes. Returns whether any job may have started or ended."""
        after, newest = self._seq, self._store.last_seq()
        self._seq = min(newest, after + _EVENTS_AT_ONCE)
        self.is_behind = self._seq < newest
        changes = state_changes(self._store.db, after, self._seq) if after != self._seq else []
        for change in changes:
            outcome = change.outcome or Outcome(self._state_after(change))
            if outcome.state == self._states.get(change.job):
                continue
            _log_change(change, outcome)
            if outcome.state in FINAL_STATES:
                self._states.pop(change.job, None)
            elif change.kind is not ev.Submitted:
                self._states[change.job] = outcome.state
        return self.is_behind or any(change.kind in (ev.Started, ev.Finished) for change in changes)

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


def _log_change(change: StateChange, outcome: Outcome) -> None:
    state, reason, message = outcome.state, outcome.reason, outcome.message
    fields = {"seq": change.seq, "job": change.job, "state": state, "reason": reason, "message": message}
    words = filter(None, (state, f"({reason})" if reason else None, message))
    log.info("job %s %s", change.job, " ".join(words), extra={"fields": fields})
