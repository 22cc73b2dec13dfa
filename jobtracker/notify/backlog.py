"""What a receiver has not been sent yet."""

import json
import sqlite3
from typing import NamedTuple

from jobtracker.domain import events as ev
from jobtracker.domain.errors import NotFoundError, quote, suggest
from jobtracker.domain.job import apply
from jobtracker.domain.json import Json
from jobtracker.domain.states import JobId
from jobtracker.domain.times import format_utc
from jobtracker.queries.history import JOB_JSON
from jobtracker.store import replay
from jobtracker.store.projections import job_row
from jobtracker.store.writer import Transaction

_FRESH = """
    SELECT seq, substr(stream, 5) FROM events e
    WHERE seq > :after AND seq <= :until AND type IN ('Started', 'Finished')
        AND coalesce(json_extract(data, '$.outcome.state'), 'RUNNING') IN (SELECT value FROM json_each(:states))
        AND EXISTS (
            SELECT 1 FROM events s, json_each(s.data, '$.spec.notify') receiver
            WHERE s.stream = 'job/' || CAST(substr(e.stream, 5) AS INTEGER) AND s.version = 1 AND receiver.value = :name
        )
    ORDER BY seq LIMIT :most
"""


class Delivery(NamedTuple):
    """`seq` is the number of the event that it tells of."""

    seq: int
    job: str


class Backlog:
    def __init__(self, db: sqlite3.Connection, name: str) -> None:
        self.db, self.name, self.stream = db, name, f"receiver/{name}"
        self._version = 0
        # None until a job has named this receiver, so that it is never sent the past.
        self.cursor: int | None = None
        self.deferred: dict[int, Delivery] = {}
        self.set_aside: dict[int, replay.Recorded] = {}
        self.refresh()

    def refresh(self) -> None:
        # Nearly all of a long stream is moves of the cursor, of which only the last matters.
        query = """
            SELECT version, at, actor, type, format, data FROM events WHERE stream = ?1 AND version > ?2 AND (
                type != 'DeliveriesMade' OR version = (
                    SELECT version FROM events WHERE stream = ?1 AND type = 'DeliveriesMade'
                    ORDER BY version DESC LIMIT 1
                )
            ) ORDER BY version
        """
        rows = self.db.execute(query, [self.stream, self._version]).fetchall()
        for version, at, actor, kind, data_format, data in rows:
            self._version = version
            match event := ev.decode_event(kind, data_format, json.loads(data)):
                case ev.ReceiverAdded(seq) | ev.DeliveriesMade(seq):
                    self.cursor = seq
                case ev.DeliveryDeferred(seq, job):
                    self.set_aside.pop(seq, None)
                    self.deferred[seq] = Delivery(seq, job)
                case ev.DeliverySetAside(seq):
                    self.deferred.pop(seq, None)
                    self.set_aside[seq] = replay.Recorded(self.stream, version, at, event, actor)
                case ev.DeferredDeliveryMade(seq):
                    self.deferred.pop(seq, None)

    def fresh(self, states: frozenset[str], after: int, until: int = 2**62, most: int = -1) -> list[Delivery]:
        values = {"name": self.name, "states": json.dumps(list(states)), "after": after, "until": until, "most": most}
        return [Delivery(*row) for row in self.db.execute(_FRESH, values).fetchall()]

    def undelivered(self, states: frozenset[str]) -> list[Json]:
        waiting = [*self.deferred.values(), *(() if self.cursor is None else self.fresh(states, self.cursor))]
        found: list[tuple[int, str, str, str | None, str | None]]
        found = [(one.seq, one.job, "waiting", None, None) for one in waiting]
        found += [
            (seq, one.event.job, "set aside", one.event.cause, format_utc(one.at))
            for seq, one in self.set_aside.items()
        ]
        names = ("seq", "job", "status", "cause", "set_aside_at")
        return [{"receiver": self.name} | dict(zip(names, row, strict=True)) for row in sorted(found)]


def receiver_names(db: sqlite3.Connection) -> list[str]:
    return replay.stream_names(db, "receiver")


def resend(transaction: Transaction, name: str, jobs: list[str]) -> int:
    """Queue again what was set aside: for these jobs, or for all. Returns how many."""
    db = transaction.store.db
    if name not in (known := receiver_names(db)):
        raise NotFoundError(f"No job has named the receiver {quote(name)}. {suggest(name, known)}")
    backlog = Backlog(db, name)
    events = [record.event for record in backlog.set_aside.values()]
    chosen = [event for event in events if not jobs or {event.job, event.job.partition("_")[0]} & set(jobs)]
    for event in chosen:
        transaction.append_to(backlog.stream, ev.DeliveryDeferred(event.seq, event.job))
    return len(chosen)


def message_of(db: sqlite3.Connection, delivery: Delivery) -> Json:
    """The job as it stood at that event, so that a repeat says exactly the same."""
    version, at = db.execute("SELECT version, at FROM events WHERE seq = ?", [delivery.seq]).fetchone()
    job_id = JobId.parse(delivery.job)
    job = replay.read_submission(db, job_id.number).job(job_id.task)
    for recorded in replay.read_stream(db, job_id.stream, job.version):
        if recorded.version <= version:
            job = apply(job, recorded.event, recorded.at)
    row = job_row(job)
    select = f"SELECT {JOB_JSON} FROM (SELECT {', '.join(f':{name} AS {name}' for name in row)})"
    public: Json = json.loads(db.execute(select, row | {"viewer": None, "now": at}).fetchone()[0])
    return public | {"params": job.spec.params, "key": job.spec.key, "delivery_id": f"{job.uid}-{delivery.seq}"}
