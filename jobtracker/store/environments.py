"""Remove a submission's inherited variables once no task of it can run again."""

import sqlite3
from collections.abc import Iterable

from sqlmodel import select

from jobtracker.domain import events as ev
from jobtracker.domain.states import JobId
from jobtracker.domain.units import HOUR, Millis
from jobtracker.files import environments
from jobtracker.store import lookups
from jobtracker.store.statements import Param, Query, Statement, unindexed
from jobtracker.store.tables import EventRow, SubmissionRow
from jobtracker.store.writer import Store


@Statement
def _finished(after: Param, through: Param) -> Query:
    in_range = EventRow.seq > after, EventRow.seq <= through
    return select(EventRow.stream).where(*in_range, unindexed(EventRow.type) == ev.Finished.__name__)


@Statement
def _uid(number: Param) -> Query:
    return select(SubmissionRow.uid).where(SubmissionRow.number == number)


def remove_if_ended(store: Store, numbers: Iterable[int]) -> None:
    for number in numbers if store.home.environments.exists() else ():
        if not lookups.is_unfinished(store.db, JobId(number)):
            environments.path_of(store.home, number, _uid.value(store.db, number)).unlink(missing_ok=True)


class EnvironmentSweeper:
    """For a reconciler. It follows the log, and now and then looks at every file, for what a crash has left."""

    def __init__(self, store: Store, actor: str) -> None:
        self._store, self._actor = store, actor
        self._seq = self._swept_at = 0

    def run(self, now: Millis) -> None:
        store, after = self._store, self._seq
        self._seq = store.last_seq()
        if not self._swept_at <= now < self._swept_at + HOUR:
            self._swept_at = now
            self._sweep(now)
        elif self._seq > after and store.home.environments.exists():
            streams = (stream for (stream,) in _finished.run(store.db, after, self._seq).fetchall())
            remove_if_ended(store, {JobId.parse(stream.removeprefix("job/")).number for stream in streams})

    def _sweep(self, now: Millis) -> None:
        db = self._store.db
        if unneeded := [one for one in environments.stored(self._store.home) if not _is_needed(db, *one[:2])]:
            # A submission writes its file under this lock, before it is stored.
            with self._store.transaction(self._actor, now):
                for number, uid, path in unneeded:
                    if not _is_needed(db, number, uid):
                        path.unlink(missing_ok=True)


def _is_needed(db: sqlite3.Connection, number: int, uid: str) -> bool:
    return _uid.value(db, number) == uid and lookups.is_unfinished(db, JobId(number))
