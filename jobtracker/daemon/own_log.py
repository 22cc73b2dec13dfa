"""The daemon's own log: a line for each change of a job's state, read from the event log, and its warnings."""

import json
import logging
import sys

from jobtracker.domain.states import FINAL_STATES, JobId, State
from jobtracker.domain.times import format_utc
from jobtracker.formats.terminal import printable
from jobtracker.store.writer import Store

log = logging.getLogger(__name__)

_CHANGES = """
    SELECT seq, substr(stream, 5), type, CASE type WHEN 'Finished' THEN data END FROM events
    WHERE seq > ? AND seq <= ?
        AND type IN ('Submitted', 'Started', 'Finished', 'Requeued', 'SuspendRequested', 'Resumed')
"""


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
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(as_json))
    logger = logging.getLogger("jobtracker")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)


class StateLog:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._seq = store.last_seq()
        self._states: dict[str, str] = {}

    def catch_up(self) -> bool:
        """Returns whether any job has started or ended."""
        after, self._seq = self._seq, self._store.last_seq()
        changes = self._store.db.execute(_CHANGES, [after, self._seq]).fetchall() if after != self._seq else []
        for seq, job, kind, data in changes:
            outcome = json.loads(data)["outcome"] if data else {"state": self._state_after(job, kind)}
            state, reason, message = outcome["state"], outcome.get("reason"), outcome.get("message")
            if state == self._states.get(job):
                continue
            fields = {"seq": seq, "job": job, "state": state, "reason": reason, "message": message}
            log.info(
                "job %s %s",
                job,
                " ".join(filter(None, (state, reason and f"({reason})", message))),
                extra={"fields": fields},
            )
            if state in FINAL_STATES:
                self._states.pop(job, None)
            elif kind != "Submitted":
                self._states[job] = state
        return any(kind in ("Started", "Finished") for _, _, kind, _ in changes)

    def _state_after(self, job: str, kind: str) -> str:
        if kind == "Started":
            return State.RUNNING
        job_id = JobId.parse(job)
        if kind == "Submitted":
            return State.SUSPENDED if self._store.submission(job_id.number).submitted.spec.hold else State.PENDING
        now = self._store.load(job_id)
        if kind != "Requeued" and now.state is State.RUNNING:
            return State.RUNNING
        return State.SUSPENDED if now.held and kind != "Resumed" else State.PENDING
