"""What a receiver has not been sent yet."""

import sqlite3
from typing import NamedTuple

from jobtracker.domain import events as ev
from jobtracker.domain.errors import NotFoundError, quote, suggest
from jobtracker.domain.json import Json
from jobtracker.domain.requests.deliveries import SET_ASIDE, WAITING, DeliveryJson
from jobtracker.domain.states import JobId
from jobtracker.domain.times import format_utc
from jobtracker.queries.past_job import job_json
from jobtracker.store import changes, streams
from jobtracker.store.replay import Recorded
from jobtracker.store.writer import Transaction

_END_OF_LOG = 2**62


class Delivery(NamedTuple):
    """One message to send: that `job` started or finished, as the event numbered `seq` records."""

    seq: int
    job: str


class Backlog:
    """One receiver's position in the log, and the deliveries before that position that have not been made.

    A *fresh* delivery lies after the cursor. A *deferred* one failed, and is tried again apart from the fresh ones.
    One that is *set aside* was refused, and waits for `deliveries resend`.
    """

    def __init__(self, db: sqlite3.Connection, name: str) -> None:
        self.db, self.name, self.stream = db, name, f"receiver/{name}"
        self._version = 0
        # None until a job has named this receiver, so that it is never sent the past.
        self.cursor: int | None = None
        self.deferred: dict[int, Delivery] = {}
        self.set_aside: dict[int, Recorded] = {}
        self.refresh()

    def refresh(self) -> None:
        """Take in what has been recorded for this receiver since the last call."""
        # Nearly all of a long stream is moves of the cursor, of which only the last matters.
        for recorded in streams.read_compacted(self.db, self.stream, self._version, only_last=ev.DeliveriesMade):
            self._version = recorded.version
            match recorded.event:
                case ev.ReceiverAdded(seq) | ev.DeliveriesMade(seq):
                    self.cursor = seq
                case ev.DeliveryDeferred(seq, job):
                    self.set_aside.pop(seq, None)
                    self.deferred[seq] = Delivery(seq, job)
                case ev.DeliverySetAside(seq):
                    self.deferred.pop(seq, None)
                    self.set_aside[seq] = recorded
                case ev.DeferredDeliveryMade(seq):
                    self.deferred.pop(seq, None)

    def fresh(
        self, states: frozenset[str], after: int, until: int = _END_OF_LOG, most: int | None = None
    ) -> list[Delivery]:
        """The deliveries for the events with `after < seq <= until` by which a job entered one of these states."""
        return list(map(Delivery._make, changes.to_notify(self.db, self.name, states, after, until, most)))

    def undelivered(self, states: frozenset[str]) -> list[DeliveryJson]:
        """The rows of `deliveries list`, oldest first."""
        fresh = [] if self.cursor is None else self.fresh(states, self.cursor)
        rows = [self._row(delivery, WAITING) for delivery in (*self.deferred.values(), *fresh)]
        for seq, recorded in self.set_aside.items():
            delivery = Delivery(seq, recorded.event.job)
            rows.append(self._row(delivery, SET_ASIDE, recorded.event.cause, format_utc(recorded.at)))
        return sorted(rows, key=lambda row: row["seq"])

    def _row(
        self, delivery: Delivery, status: str, cause: str | None = None, set_aside_at: str | None = None
    ) -> DeliveryJson:
        return {
            "receiver": self.name,
            "seq": delivery.seq,
            "job": delivery.job,
            "status": status,
            "cause": cause,
            "set_aside_at": set_aside_at,
        }


def resend(transaction: Transaction, name: str, jobs: list[str]) -> int:
    """Queue again what was set aside: for these jobs, or for all. Returns how many."""
    db = transaction.store.db
    if name not in (known := streams.stream_names(db, "receiver")):
        raise NotFoundError(f"No job has named the receiver {quote(name)}. {suggest(name, known)}")
    backlog = Backlog(db, name)
    events = [record.event for record in backlog.set_aside.values()]
    chosen = [event for event in events if not jobs or event.job in jobs or str(JobId.parse(event.job).number) in jobs]
    for event in chosen:
        transaction.append_to(backlog.stream, ev.DeliveryDeferred(event.seq, event.job))
    return len(chosen)


def message_of(db: sqlite3.Connection, delivery: Delivery) -> Json:
    """The job as it stood at that event, so that a repeat says exactly the same."""
    job, at = changes.job_after(db, JobId.parse(delivery.job), delivery.seq)
    extras = {"params": job.spec.params, "key": job.spec.key, "delivery_id": f"{job.uid}-{delivery.seq}"}
    return {**job_json(db, job, at), **extras}
