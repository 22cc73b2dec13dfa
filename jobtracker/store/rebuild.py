"""Bring every projection into line with the log, while others go on using the store.

Only what differs is written, in short transactions. So no row that was right is ever missing or wrong, and a rebuild
that is cut off has done part of its work.

The PRAGMAs and REINDEX are plain SQL, because SQLAlchemy has no statements for them.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from typing import NamedTuple

from jobtracker.domain.errors import TrackerError, UserError, plural
from jobtracker.domain.units import Millis
from jobtracker.store import recount, rows, spans
from jobtracker.store.connection import explain
from jobtracker.store.missing_parts import missing_parts
from jobtracker.store.statements import Statement
from jobtracker.store.tables import PROJECTIONS
from jobtracker.store.verify import Report
from jobtracker.store.workers import Workers
from jobtracker.store.writer import Store

_SPANS_IN_A_TRANSACTION = 10
# A transaction touches pages all over the indexes, and writes a page twice if the cache cannot hold them.
_CACHE_KIB = 64_000
_MOST_NAMED = 10
# Older versions can check only the whole file.
_CHECKS_ONE_TABLE = sqlite3.sqlite_version_info >= (3, 33)


class Rebuilt(NamedTuple):
    """The number of jobs, and the names of the tables, indexes and triggers that needed mending."""

    jobs: int
    mended: list[str]


def rebuild(store: Store, actor: str, now: Millis, report: Report = lambda *_: None) -> Rebuilt:
    path = store.home.database
    with store.home.lock("rebuild") as taken:
        if not taken:
            raise UserError(f"Another `store rebuild` is at work on {path}. Wait for it to end.")
        try:
            if any(part.is_the_log for part in missing_parts(store.db)):
                raise TrackerError(f"The store {path} has lost its table of events", "Restore a backup.")
            store.db.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
            with closing(Workers(store.db, path, store.last_seq())) as workers:
                return _Rebuild(store, workers, actor, now, report).run()
        except sqlite3.Error as error:
            raise explain(error, path) from error
        finally:
            store.home.wake_daemon()


class _Rebuild:
    def __init__(self, store: Store, workers: Workers, actor: str, now: Millis, report: Report) -> None:
        self._store, self._workers, self._actor, self._now, self._report = store, workers, actor, now, report
        self._done = self._total = 0
        self._unreadable: set[int] = set()
        self._mended: set[str] = set()

    def run(self) -> Rebuilt:
        self._create_missing_parts()
        self._show("listing the jobs")
        planned = self._workers.run(spans.plan)
        self._total = sum(span.jobs for span in planned)
        if self._mend_indexes():
            self._reserve_numbers(planned)
            self._delete_unaccounted_rows(planned)
            self._mend_jobs(planned)
            self._mend_totals()
        else:
            self._start_afresh()
        if self._unreadable:
            named = ", ".join(map(str, sorted(self._unreadable)[:_MOST_NAMED]))
            raise TrackerError(
                f"The events of {plural(len(self._unreadable), 'job')} cannot be replayed ({named}), "
                "so only the others were rebuilt",
                "Restore a backup.",
            )
        return Rebuilt(self._total, sorted(self._mended))

    def _show(self, doing: str) -> None:
        self._report(self._done, self._total, doing)

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._store.transaction(self._actor, self._now):
            yield self._store.db
        self._store.give_way()

    def _create_missing_parts(self) -> None:
        # That the log's guards are gone is the only sign that it may have been edited, so they stay gone.
        if parts := [part for part in missing_parts(self._store.db) if not part.guards_the_log]:
            self._show("creating what is missing")
            with self._writing() as db:
                for part in parts:
                    db.execute(part.statement)
                    self._mended.add(part.name)

    def _mend_indexes(self) -> bool:
        """Returns False if that is not enough, because a table is itself out of order."""
        self._show("checking the indexes")
        damaged = self._damaged([table.name for table in PROJECTIONS])
        self._mended.update(damaged)
        for index in (index for table in PROJECTIONS if table.name in damaged for index in table.indexes):
            self._show("mending the indexes")
            try:
                with self._writing() as db:
                    db.execute(f"REINDEX {index.name}")
            except TrackerError as error:
                if isinstance(error.__cause__, sqlite3.IntegrityError):
                    return False
                raise
        return not self._damaged(damaged)

    def _damaged(self, names: list[str]) -> list[str]:
        if not _CHECKS_ONE_TABLE:
            is_damaged = bool(names) and self._workers.run(partial(_is_damaged, what="1"))
            return names if is_damaged else []
        found = self._workers.map(partial(_is_damaged, what=name) for name in names)
        return [name for name, is_damaged in zip(names, found, strict=True) if is_damaged]

    def _reserve_numbers(self, planned: list[spans.Span]) -> None:
        if planned:
            with self._writing() as db, rows.without_triggers(db):
                spans.reserve_numbers(db, planned[-1])

    def _delete_unaccounted_rows(self, planned: list[spans.Span]) -> None:
        for table, gap in spans.with_unaccounted_rows(self._store.db, spans.gaps(planned)):
            self._mended.add(table.name)
            deleted = 1
            while deleted:
                with self._writing() as db:
                    deleted = spans.delete_unaccounted_rows(db, table, gap)

    def _mend_jobs(self, planned: list[spans.Span]) -> None:
        # Oldest first, so that a daemon never finds a job before those that it depends on.
        results = zip(planned, self._workers.map(partial(_findings, span=span) for span in planned), strict=True)
        while batch := list(islice(results, _SPANS_IN_A_TRANSACTION)):
            if wrong := [(span, findings) for span, findings in batch if findings.differences]:
                # The totals may well count a job whose row is missing or wrong, and the triggers would count it again.
                with self._writing() as db, rows.without_triggers(db):
                    for span, findings in wrong:
                        spans.mend(db, span, findings)
            for span, findings in batch:
                self._count(span, findings)

    def _count(self, span: spans.Span, findings: spans.Findings) -> None:
        self._unreadable.update(findings.unreadable)
        self._mended.update(findings.differences)
        self._done += span.jobs
        self._show("rebuilding jobs")

    def _mend_totals(self) -> None:
        mend = partial(recount.mend, home=self._store.home, actor=self._actor, now=self._now)
        store = self._store
        # These take the write lock. At a low priority they would keep it long on a busy machine.
        with closing(Workers(store.db, store.home.database, store.last_seq(), niceness=0)) as writers:
            # The last tables are the largest, and so they start first.
            started = {name: writers.start(partial(mend, name=name)) for name in reversed(recount.BY_NAME)}
            for name, finish in started.items():
                self._show(f"rebuilding {name}")
                if finish():
                    self._mended.add(name)

    def _start_afresh(self) -> None:
        """Keys find nothing in a table that is out of order, so it has to be emptied, which nobody else may see."""
        with self._writing() as db:
            planned = spans.plan(db)
            self._total = sum(span.jobs for span in planned)
            for table in PROJECTIONS:
                Statement(table.delete).run(db)
            for span in planned:
                findings = _findings(db, span)
                if findings.unreadable:
                    raise TrackerError(
                        f"The events of job {findings.unreadable[0]} cannot be replayed", "Restore a backup."
                    )
                spans.mend(db, span, findings)
                self._count(span, findings)


def _findings(db: sqlite3.Connection, span: spans.Span) -> spans.Findings:
    return spans.compare(db, span)[0]


def _is_damaged(db: sqlite3.Connection, what: str) -> bool:
    """`what` is a table's name, or for the whole file, the number of complaints to stop at."""
    try:
        return db.execute(f"PRAGMA integrity_check({what})").fetchall() != [("ok",)]
    except sqlite3.DatabaseError as error:
        if not rows.is_corruption(error):
            raise
        return True
