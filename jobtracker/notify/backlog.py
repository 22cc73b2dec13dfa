"""What a receiver has not been sent yet."""

import sqlite3
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from jobtracker.domain import events as ev
from jobtracker.domain.errors import NotFoundError, quote, suggest
from jobtracker.domain.json import Json
from jobtracker.domain.requests.deliveries import SET_ASIDE, WAITING, DeliveryJson
from jobtracker.domain.states import JobId
from jobtracker.domain.times import format_utc
from jobtracker.queries.past_job import job_json
from jobtracker.store import changes, replay, streams
from jobtracker.store.replay import Recorded
from jobtracker.store.writer import Transaction


class Delivery(NamedTuple):
    """One message to send: that `job` started, was found idle or finished, as the event numbered `seq` records."""

    seq: int
    job: str

    @property
    def number(self) -> int:
        return int(self.job.partition("_")[0])


class Backlog:
    """One receiver's position in the log, and the deliveries that it has not had.

    A *fresh* delivery has not been tried, and holds the cursor back. A *deferred* one failed, or waits for one of its
    job's that did. One that is *set aside* was refused, and waits for an admin to resend or drop it.
    """

    def __init__(self, db: sqlite3.Connection, name: str) -> None:
        self.db, self.name, self.stream = db, name, f"receiver/{name}"
        # None until a job has named this receiver, so that it is never sent the past.
        self.cursor: int | None = None
        self.fresh: OrderedDict[int, Delivery] = OrderedDict()
        self.deferred: dict[int, Delivery] = {}
        self.set_aside: dict[int, Recorded] = {}
        self._states: frozenset[str] = frozenset()
        self._version = self._read_until = 0

    def refresh(self, states: frozenset[str]) -> list[Delivery]:
        """Take in what has been recorded since the last call. Returns the deliveries that this adds, oldest first.

        There is one for each event by which a job entered one of these states.
        """
        if states != self._states:
            self._states, self._version, self._read_until = states, 0, 0
            self.fresh.clear()
        end, settled, added = streams.last_seq(self.db), set[int](), set[int]()
        for recorded in changes.of_receiver(self.db, self.stream, self._version):
            self._version, event = recorded.version, recorded.event
            match event:
                case ev.ReceiverAdded(seq) | ev.DeliveriesMade(seq):
                    self.cursor = seq
                    while self.fresh and next(iter(self.fresh)) <= seq:
                        self.fresh.popitem(last=False)
                    continue
            settled.add(event.seq)
            for status in self.fresh, self.deferred, self.set_aside:
                status.pop(event.seq, None)
            if isinstance(event, ev.DeliveryDeferred):
                self.deferred[event.seq] = Delivery(event.seq, event.job)
                added.add(event.seq)
            elif isinstance(event, ev.DeliverySetAside):
                self.set_aside[event.seq] = recorded
        if self.cursor is None:
            return []
        found = changes.to_notify(self.db, self.name, states, max(self.cursor, self._read_until), end) if states else []
        fresh = {seq: Delivery(seq, job) for seq, job in found if seq not in settled}
        self.fresh |= fresh
        self._read_until = end
        return sorted([*fresh.values(), *(self.deferred[seq] for seq in added if seq in self.deferred)])

    def settled_through(self, besides: Sequence[int] = ()) -> int:
        """How far the cursor could move, if these deliveries were not fresh."""
        return next((seq - 1 for seq in self.fresh if seq not in besides), self._read_until)

    def record(self, transaction: Transaction, events: Sequence[ev.DeliveryOutcome]) -> None:
        """Append the events, and move the cursor as far as they allow. `refresh` must come before and after."""
        through = self.settled_through([event.seq for event in events])
        for event in events:
            if not (isinstance(event, ev.DeliveryMade) and event.seq <= through):
                transaction.append_to(self.stream, event)
        if through > (self.cursor or 0):
            transaction.append_to(self.stream, ev.DeliveriesMade(through))

    def undelivered(self, states: frozenset[str]) -> list[DeliveryJson]:
        """The rows of `deliveries list`, oldest first."""
        self.refresh(states)
        rows = [self._row(delivery, WAITING) for delivery in (*self.deferred.values(), *self.fresh.values())]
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


def settle_set_aside(transaction: Transaction, name: str, jobs: list[str], *, resend: bool) -> int:
    """Queue again, or else give up, what was set aside: for these jobs, or for all. Returns how many."""
    db = transaction.store.db
    if name not in (known := streams.stream_names(db, "receiver")):
        raise NotFoundError(f"No job has named the receiver {quote(name)}. {suggest(name, known)}")
    backlog = Backlog(db, name)
    backlog.refresh(frozenset())
    events = [record.event for record in backlog.set_aside.values()]
    chosen = [event for event in events if not jobs or event.job in jobs or str(JobId.parse(event.job).number) in jobs]
    for event in chosen:
        outcome = ev.DeliveryDeferred(event.seq, event.job) if resend else ev.DeliveryDropped(event.seq)
        transaction.append_to(backlog.stream, outcome)
    return len(chosen)


def message_of(db: sqlite3.Connection, delivery: Delivery) -> Json:
    """The job as it stood at that event, so that a repeat says exactly the same unless the job is redacted."""
    job, at = changes.job_after(db, JobId.parse(delivery.job), delivery.seq)
    extras = {"params": job.spec.params, "key": job.spec.key, "delivery_id": f"{job.uid}-{delivery.seq}"}
    # Or its missing result would pass for none.
    redacted = {"redacted": True} if replay.read_submission(db, delivery.number).submitted.redacted else {}
    return {**job_json(db, job, at), **extras, **redacted}
