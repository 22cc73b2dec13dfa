"""The one place that writes: events, and in the same transaction the rows that follow from them."""

import sqlite3
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from operator import itemgetter

from sqlalchemy import Connection, Table, insert
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError
from sqlalchemy.pool import StaticPool
from sqlmodel import create_engine

from jobtracker.domain import events as ev
from jobtracker.domain.errors import no_such_job
from jobtracker.domain.job import Job, apply
from jobtracker.domain.states import NO_TASK, JobId
from jobtracker.domain.units import Millis
from jobtracker.files.home import Home
from jobtracker.store import replay
from jobtracker.store.connection import connect, explain
from jobtracker.store.damage import OpenFiles, refuse_if_damaged
from jobtracker.store.migrations import prepare
from jobtracker.store.projections import Row, attempt_row, job_row, submission_row, to_json
from jobtracker.store.tables import ATTEMPTS, EVENTS, JOBS, SUBMISSIONS

_CACHED = 2000
_BATCH = 5000
# SQLite makes a waiting writer sleep and poll, so the threads of one process queue here instead.
_WRITING = threading.RLock()


class Store:
    """For one thread at a time. `db` is for reading; it sees a transaction's writes once they are flushed."""

    def __init__(self, home: Home) -> None:
        refuse_if_damaged(home)
        home.create()
        self.home = home
        try:
            self.db = connect(home.database)
            prepare(self.db, home)
        except sqlite3.Error as error:
            raise explain(error, home.database) from None
        self.files = OpenFiles(home)
        self.files.publish()
        self._engine = create_engine("sqlite://", creator=lambda: self.db, poolclass=StaticPool)
        self._connection = self._engine.connect()
        self._submissions: dict[int, replay.Submission] = {}
        self._jobs: OrderedDict[JobId, Job] = OrderedDict()

    def close(self) -> None:
        self._connection.close()
        self._engine.dispose()

    @contextmanager
    def transaction(self, actor: str, now: Millis) -> Iterator["Transaction"]:
        """Holds the write lock, so what is loaded inside stays true. It is durable once the block has ended."""
        self.files.check()
        try:
            with _WRITING, self._connection.begin():
                self._connection.exec_driver_sql("BEGIN IMMEDIATE")
                transaction = Transaction(self, self._connection, actor, now)
                yield transaction
                transaction.flush()
            self.files.note_commit(self.db)
        except BaseException as error:
            # They may hold what was just rolled back.
            self._submissions.clear()
            self._jobs.clear()
            cause = error.orig if isinstance(error, DBAPIError) else error
            if isinstance(cause, sqlite3.Error):
                raise explain(cause, self.home.database) from error
            raise

    def last_seq(self) -> int:
        return int(self.db.execute("SELECT coalesce(max(seq), 0) FROM events").fetchone()[0])

    def submission(self, number: int) -> replay.Submission:
        if number not in self._submissions:
            if len(self._submissions) > _CACHED:
                self._submissions.clear()
            self._submissions[number] = replay.read_submission(self.db, number)
        return self._submissions[number]

    def version_of(self, job_id: JobId) -> int:
        for (version,) in self.db.execute("SELECT version FROM jobs WHERE number = ? AND task = ?", job_id).fetchall():
            return int(version)
        raise no_such_job(job_id)

    def load(self, job_id: JobId, version: int | None = None) -> Job:
        """The job as it stands. `version` saves looking that up."""
        version = self.version_of(job_id) if version is None else version
        job = self._jobs.get(job_id) or self.submission(job_id.number).job(job_id.task)
        return self.remember(job if job.version >= version else replay.catch_up(self.db, job))

    def remember(self, job: Job) -> Job:
        self._jobs[job.id] = job
        self._jobs.move_to_end(job.id)
        if len(self._jobs) > _CACHED:
            self._jobs.popitem(last=False)
        return job


class Transaction:
    def __init__(self, store: Store, connection: Connection, actor: str, now: Millis) -> None:
        self.store = store
        self.actor = actor
        self.now = now
        self._connection = connection
        self._events: list[Row] = []
        self._submissions: list[Row] = []
        self._jobs: dict[JobId, Job] = {}
        self._first_changed_attempt: dict[JobId, int] = {}
        self._last_number = 0
        self.jobs_added = 0

    def submit(self, submitted: ev.Submitted) -> replay.Submission:
        if not self._last_number:
            self._last_number = self.store.db.execute("SELECT coalesce(max(number), 0) FROM submissions").fetchone()[0]
        self._last_number += 1
        for name in submitted.spec.notify:
            self._open_receiver(f"receiver/{name}")
        submission = replay.Submission(self._last_number, self.now, submitted)
        self._add_event(JobId(submission.number).stream, 1, submitted)
        self._submissions.append(submission_row(submission.number, submitted))
        tasks = submission.tasks
        self.jobs_added += len(tasks)
        first = submission.job(tasks[0])
        if tasks == [NO_TASK]:
            self._jobs[first.id] = first
        else:
            row = job_row(first)
            self.insert(JOBS, (row | {"task": task} for task in tasks))
        return submission

    def append(self, job: Job, events: Iterable[ev.JobEvent]) -> Job:
        """`job` must have been loaded, or its version checked, inside this transaction."""
        self._first_changed_attempt.setdefault(job.id, max(len(job.attempts) - 1, 0))
        stream = job.id.stream
        for event in events:
            job = self._jobs[job.id] = apply(job, event, self.now)
            self._add_event(stream, job.version, event)
        if len(self._events) > _BATCH:
            self.flush()
        return self.store.remember(job)

    def append_to(self, stream: str, event: ev.Event) -> None:
        """For the streams that are not jobs."""
        self.flush()
        query = "SELECT coalesce(max(version), 0) + 1 FROM events WHERE stream = ?"
        self._add_event(stream, self.store.db.execute(query, [stream]).fetchone()[0], event)
        self.flush()

    def flush(self) -> None:
        jobs, firsts = self._jobs.values(), self._first_changed_attempt
        self.insert(EVENTS, self._events)
        self.insert(SUBMISSIONS, self._submissions)
        self.insert(JOBS, map(job_row, jobs))
        self.insert(ATTEMPTS, (attempt_row(job, one) for job in jobs for one in job.attempts[firsts.get(job.id, 0) :]))
        self._events, self._submissions, self._jobs, self._first_changed_attempt = [], [], {}, {}

    def insert(self, table: Table, rows: Iterable[Row]) -> None:
        statement, values_of = _inserter(table)
        batch = []
        for row in rows:
            batch.append(values_of(row))
            if len(batch) == _BATCH:
                self._connection.exec_driver_sql(statement, batch)
                batch = []
        if batch:
            self._connection.exec_driver_sql(statement, batch)

    def execute(self, statement: str) -> None:
        self._connection.exec_driver_sql(statement)

    def _open_receiver(self, stream: str) -> None:
        if not self.store.db.execute("SELECT 1 FROM events WHERE stream = ? LIMIT 1", [stream]).fetchall():
            self.append_to(stream, ev.ReceiverAdded(self.store.last_seq()))

    def _add_event(self, stream: str, version: int, event: ev.Event) -> None:
        kind, data_format, data = ev.encode_event(event)
        self._events.append(
            {
                "seq": None,
                "stream": stream,
                "version": version,
                "at": self.now,
                "type": kind,
                "format": data_format,
                "actor": self.actor,
                "data": to_json(data),
            }
        )


@cache
def _inserter(table: Table) -> tuple[str, "itemgetter[tuple[object, ...]]"]:
    """Compiled once and given plain tuples, which is several times faster than binding each row."""
    statement = insert(table).prefix_with("OR REPLACE") if table in (JOBS, ATTEMPTS) else insert(table)
    return str(statement.compile(dialect=sqlite.dialect())), itemgetter(*table.columns.keys())
