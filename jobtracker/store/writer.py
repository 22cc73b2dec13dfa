"""The one place that writes: events, and in the same transaction the rows that follow from them.

BEGIN IMMEDIATE is plain SQL, because SQLAlchemy has no statement for it. So are the statements that copy to an array's
tasks, whose lists of values vary in length.
"""

import sqlite3
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from operator import itemgetter

from sqlalchemy import Table, insert
from sqlalchemy.dialects import sqlite

from jobtracker.domain import events as ev
from jobtracker.domain.errors import TrackerError
from jobtracker.domain.job import Job, apply
from jobtracker.domain.states import NO_TASK, JobId
from jobtracker.domain.units import Millis
from jobtracker.files import disk
from jobtracker.files.home import Home
from jobtracker.store import full_disk, lookups, ownership, replay, streams
from jobtracker.store.connection import connect, explain
from jobtracker.store.damage import OpenFiles, refuse_if_damaged
from jobtracker.store.migrations import prepare
from jobtracker.store.projections import Row, attempt_row, job_row, submission_row, to_json
from jobtracker.store.tables import ATTEMPTS, EVENTS, JOBS, SUBMISSIONS
from jobtracker.store.turns import Turns

_CACHED = 2000
_BATCH = 5000
# SQLite makes a waiting writer sleep and poll, so the threads of one process queue here instead.
_WRITING = threading.RLock()


class Store:
    """For one thread at a time. `db` is for reading; it sees a transaction's writes once they are flushed."""

    def __init__(self, home: Home) -> None:
        refuse_if_damaged(home, for_writing=True)
        home.create()
        self.home = home
        # Set if root has opened another account's store.
        self.other_owner = ownership.other_owner(home)
        try:
            self.db = connect(home.database)
            prepare(self.db, home)
        except sqlite3.Error as error:
            raise explain(error, home.database) from None
        finally:
            self._hand_over()
        self.files = OpenFiles(home)
        self.files.publish()
        self._hand_over()
        self._turns = Turns(home.root)
        self._submissions: dict[int, replay.Submission] = {}
        self._jobs: OrderedDict[JobId, Job] = OrderedDict()

    def close(self) -> None:
        self.db.close()
        self._turns.close()
        self._hand_over()

    def _hand_over(self) -> None:
        if self.other_owner:
            ownership.hand_over(self.home, self.other_owner)

    @contextmanager
    def transaction(self, actor: str, now: Millis) -> Iterator["Transaction"]:
        """Holds the write lock, so what is loaded inside stays true. It is durable once the block has ended."""
        self.files.check()
        try:
            self._turns.start_waiting()
            with _WRITING, self.db:
                self.db.execute("BEGIN IMMEDIATE")
                self._turns.stop_waiting()
                disk_is_full = full_disk.before_commit(self.home)
                transaction = Transaction(self, actor, now)
                yield transaction
                transaction.flush()
            self._check_commit()
            self._hand_over()
            if disk_is_full:
                full_disk.after_commit(self.db, self.home)
        except BaseException as error:
            self._turns.stop_waiting()
            # The caches may hold what was just rolled back.
            self._submissions.clear()
            self._jobs.clear()
            if isinstance(error, sqlite3.Error):
                if getattr(error, "sqlite_errorname", "") in ("SQLITE_FULL", "SQLITE_IOERR_WRITE"):
                    disk.note_failed_write(self.home)
                raise explain(error, self.home.database) from error
            raise

    def _check_commit(self) -> None:
        try:
            self.files.record_commit(self.db)
        except (TrackerError, sqlite3.Error) as error:
            cause = explain(error, self.home.database) if isinstance(error, sqlite3.Error) else error
            raise TrackerError(f"{cause} The change may have been stored: look before you repeat it.") from error

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """What is read inside is the store as it stood at one moment. Nobody waits for it."""
        self.files.check()
        try:
            with self.db:
                self.db.execute("BEGIN")
                yield
        except sqlite3.Error as error:
            raise explain(error, self.home.database) from error

    def give_way(self) -> None:
        """Let in every writer that is waiting. A long change calls this between its transactions."""
        self._turns.give_way()

    def last_seq(self) -> int:
        """The number of the log's newest event, or 0 if there is none."""
        return streams.last_seq(self.db)

    def submission(self, number: int) -> replay.Submission:
        """It is cached, so that of a job that has ended may be from before a redaction."""
        if number not in self._submissions:
            if len(self._submissions) > _CACHED:
                self._submissions.clear()
            self._submissions[number] = replay.read_submission(self.db, number)
        return self._submissions[number]

    def version_of(self, job_id: JobId) -> int:
        return lookups.version_of(self.db, job_id)

    def load(self, job_id: JobId, version: int | None = None) -> Job:
        """The job as it stands. A caller that knows its current `version` saves a query by giving it."""
        version = self.version_of(job_id) if version is None else version
        job = self._jobs.get(job_id) or self.submission(job_id.number).job(job_id.task)
        return self.remember(job if job.version >= version else replay.catch_up(self.db, job))

    def remember(self, job: Job) -> Job:
        """Cache the job, so that the next `load` replays only its later events."""
        self._jobs[job.id] = job
        self._jobs.move_to_end(job.id)
        if len(self._jobs) > _CACHED:
            self._jobs.popitem(last=False)
        return job


class Transaction:
    """Collects events, each stamped with `actor` and `now`, and writes them in batches."""

    def __init__(self, store: Store, actor: str, now: Millis) -> None:
        self.store = store
        self.actor = actor
        self.now = now
        self._events: list[Row] = []
        self._submissions: list[Row] = []
        self._jobs: dict[JobId, Job] = {}
        self._first_changed_attempt: dict[JobId, int] = {}
        self._last_number = 0
        self.jobs_added = 0

    def submit(self, submitted: ev.Submitted) -> replay.Submission:
        """Add a job or an array, under the next number."""
        if not self._last_number:
            self._last_number = lookups.last_number(self.store.db)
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
            self._copy_row(job_row(first), tasks)
        return submission

    def append(self, job: Job, events: Iterable[ev.JobEvent], *, every_attempt: bool = False) -> Job:
        """The job after these events. It must have been loaded, or its version checked, inside this transaction.

        The rows of its earlier attempts are written only with `every_attempt`, or if its spec changes.
        """
        self._first_changed_attempt.setdefault(job.id, 0 if every_attempt else max(len(job.attempts) - 1, 0))
        stream, spec = job.id.stream, job.spec
        for event in events:
            job = self._jobs[job.id] = apply(job, event, self.now)
            self._add_event(stream, job.version, event)
        if job.spec is not spec:
            self._first_changed_attempt[job.id] = 0
        if len(self._events) > _BATCH:
            self.flush()
        return self.store.remember(job)

    def append_alike(self, job: Job, tasks: Sequence[int], events: Sequence[ev.JobEvent]) -> None:
        """Append the events to each of these tasks of the job's array. All must have its history, and no attempt."""
        if len(tasks) == 1:
            self.append(job, events)
            return
        self.flush()
        before = job_row(job)
        values: list[object] = []
        for event in events:
            job = apply(job, event, self.now)
            kind, data_format, data = ev.encode_event(event)
            values += job.version, kind, data_format, to_json(data)
        assert not job.attempts, "the rows of attempts are not copied"
        prefix = f"{JobId(job.id.number).stream}_"
        self.store.db.execute(_copy_events(len(events)), [prefix, self.now, self.actor, to_json(tasks), *values])
        changed = {name: value for name, value in job_row(job).items() if value != before[name]}
        self._update_rows(job.id.number, tasks, changed)

    def append_to(self, stream: str, event: ev.Event) -> None:
        """Append to a stream that is not a job's."""
        self.flush()
        self._add_event(stream, streams.last_version(self.store.db, stream) + 1, event)
        self.flush()

    def flush(self) -> None:
        """Write what has been collected, so that queries in this transaction see it."""
        jobs, firsts = self._jobs.values(), self._first_changed_attempt
        batches = {
            EVENTS: self._events,
            SUBMISSIONS: self._submissions,
            JOBS: [job_row(job) for job in jobs],
            ATTEMPTS: [attempt_row(job, one) for job in jobs for one in job.attempts[firsts.get(job.id, 0) :]],
        }
        for table, rows in batches.items():
            if rows:
                self.insert(table, rows)
        self._events, self._submissions, self._jobs, self._first_changed_attempt = [], [], {}, {}

    def insert(self, table: Table, rows: Iterable[Row]) -> None:
        statement, values_of = _inserter(table)
        self.store.db.executemany(statement, map(values_of, rows))

    def _copy_row(self, row: Row, tasks: Sequence[int]) -> None:
        shared = {name: value for name, value in row.items() if name != "task"}
        self.store.db.execute(
            f"INSERT OR REPLACE INTO jobs (task, {', '.join(shared)}) "
            f"SELECT value{', ?' * len(shared)} FROM json_each(?)",
            [*shared.values(), to_json(tasks)],
        )

    def _update_rows(self, number: int, tasks: Sequence[int], changed: Row) -> None:
        """Unlike replacing the rows, this leaves alone the indexes that hold no changed column."""
        update = f"UPDATE jobs SET {', '.join(f'{name} = ?' for name in changed)} WHERE number = ? AND task"
        first, last = min(tasks), max(tasks)
        if last - first == len(tasks) - 1:
            self.store.db.execute(f"{update} BETWEEN ? AND ?", [*changed.values(), number, first, last])
        else:
            among = "IN (SELECT value FROM json_each(?))"
            self.store.db.execute(f"{update} {among}", [*changed.values(), number, to_json(tasks)])

    def _open_receiver(self, stream: str) -> None:
        if not streams.last_version(self.store.db, stream):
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
    """A table's INSERT, and what turns a row into its values. Tuples bind several times faster than dicts."""
    statement = insert(table).prefix_with("OR REPLACE") if table in (JOBS, ATTEMPTS) else insert(table)
    return str(statement.compile(dialect=sqlite.dialect())), itemgetter(*table.columns.keys())


def _copy_events(count: int) -> str:
    """CROSS JOIN makes the tasks the outer loop, so that each task's events follow each other in the log."""
    return (
        "INSERT INTO events (stream, at, actor, version, type, format, data) "
        "SELECT ? || task.value, ?, ?, event.* FROM json_each(?) AS task "
        f"CROSS JOIN (VALUES {', '.join(['(?, ?, ?, ?)'] * count)}) AS event"
    )
