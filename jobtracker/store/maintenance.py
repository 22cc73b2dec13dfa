"""Check a store against its log, and rebuild its projections.

The integrity check, BEGIN and ROLLBACK are plain SQL, because SQLAlchemy has no statements for them.
"""

import math
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Table, func
from sqlmodel import col, select

from jobtracker.domain import events as ev
from jobtracker.domain.job import Job
from jobtracker.domain.states import State
from jobtracker.domain.units import DAY, Millis
from jobtracker.files import archive
from jobtracker.store import replay, streams
from jobtracker.store.projections import Row, attempt_row, job_row, submission_row
from jobtracker.store.replay import STORE_STREAM
from jobtracker.store.statements import Param, Query, Statement
from jobtracker.store.tables import (
    ATTEMPTS,
    DAILY_USAGE,
    EVENTS,
    JOBS,
    PROJECTIONS,
    SUBMISSIONS,
    AttemptRow,
    JobRow,
)
from jobtracker.store.writer import Store

_REBUILD = "Run `jobtracker store rebuild`."
_RESTORE = "Restore a backup."


def verify(store: Store) -> Generator[str, None, None]:
    """Each problem, with its remedy. It reads one snapshot, and does not hold up writers."""
    store.db.execute("BEGIN")
    try:
        for (complaint,) in store.db.execute("PRAGMA integrity_check(20)").fetchall():
            if complaint != "ok":
                yield f"The database file is damaged: {complaint}. {_RESTORE}"
        yield from _verify_log(store)
        yield from _verify_projections(store)
        yield from _verify_usage(store)
    finally:
        store.db.execute("ROLLBACK")


def _count_rows(store: Store, table: Table) -> int:
    return int(Statement(lambda: select(func.count()).select_from(table)).value(store.db))


@Statement
def _event_triggers() -> Query:
    schema = sa.table("sqlite_master", sa.column("type"), sa.column("tbl_name"))
    return select(func.count()).where(schema.c.type == "trigger", schema.c.tbl_name == "events")


def _verify_log(store: Store) -> Iterator[str]:
    if missing := store.last_seq() - _count_rows(store, EVENTS):
        yield f"{missing} events are missing from the log. {_RESTORE}"
    if _event_triggers.value(store.db) < 2:
        yield f"The triggers that keep the log append-only were removed, so it may have been edited. {_RESTORE}"


def _select_submission(table: Table, number: Param) -> Query:
    return table.select().where(table.c.number == number)


_ROWS_OF_SUBMISSION = {table: Statement(partial(_select_submission, table)) for table in (SUBMISSIONS, JOBS, ATTEMPTS)}


def _verify_projections(store: Store) -> Iterator[str]:
    prunings = [recorded.event for recorded in replay.read_stream(store.db, STORE_STREAM)]
    pruned_before = max((event.ended_before for event in prunings if isinstance(event, ev.LogsPruned)), default=0)
    expected = dict.fromkeys(_ROWS_OF_SUBMISSION, 0)
    for submission in streams.all_submissions(store.db):
        jobs = list(replay.replay_jobs(store.db, submission))
        for table, rows in _rows(submission, jobs).items():
            expected[table] += len(rows)
            stored = _ROWS_OF_SUBMISSION[table].run(store.db, submission.number)
            if set(stored) != {tuple(row[name] for name in table.columns.keys()) for row in rows}:  # noqa: SIM118
                yield f"Job {submission.number} in the table {table.name} differs from its events. {_REBUILD}"
        for job in jobs:
            if job.ended_at is None or job.ended_at >= pruned_before:
                yield from _verify_log_files(store, job)
    for table, count in expected.items():
        if _count_rows(store, table) > count:
            yield f"The table {table.name} has rows that no event accounts for. {_REBUILD}"


_kept_usage = Statement(DAILY_USAGE.select)


def _usage_row(**values: Any) -> Query:
    """A SELECT with the columns of `daily_usage`, of which those that are not given are 0."""
    zero = sa.literal(0)
    return sa.select(*(sa.label(column.name, values.get(column.name, zero)) for column in DAILY_USAGE.columns))


@Statement
def _derived_usage() -> Query:
    """What the triggers should have put in `daily_usage`."""
    of_jobs = _usage_row(
        user=col(JobRow.user),
        day=col(JobRow.ended_at) // DAY,
        jobs=sa.literal(1),
        succeeded=col(JobRow.state) == State.SUCCEEDED,
        failed=col(JobRow.state).in_([State.FAILED, State.TIMEOUT]),
    ).where(col(JobRow.ended_at).is_not(None))
    ran = col(AttemptRow.ended_at) - AttemptRow.started_at
    of_attempts = _usage_row(
        user=col(AttemptRow.user),
        day=col(AttemptRow.ended_at) // DAY,
        attempts=sa.literal(1),
        longest=ran,
        run_time=ran,
        failed_time=ran * AttemptRow.failed,
        cpu_time=ran * AttemptRow.cpus,
        # As integers, bytes times milliseconds can overflow.
        mem_time=ran * sa.cast(AttemptRow.mem, sa.Float),
        gpu_time=ran * AttemptRow.gpus,
    ).where(ran.is_not(None))
    each = sa.union_all(of_jobs, of_attempts).subquery().c
    counts = map(func.sum, (each.jobs, each.succeeded, each.failed, each.attempts))
    times = func.max(each.longest), func.sum(each.run_time), func.sum(each.failed_time)
    resources = map(func.total, (each.cpu_time, each.mem_time, each.gpu_time))
    key = each.user, each.day
    return sa.select(*key, *counts, *times, *resources).group_by(*key).order_by(*key)


def _verify_usage(store: Store) -> Iterator[str]:
    kept, derived = _kept_usage.run(store.db).fetchall(), _derived_usage.run(store.db).fetchall()
    if len(kept) != len(derived) or not all(map(_same_totals, kept, derived)):
        yield f"The table daily_usage differs from the attempts. {_REBUILD}"


def _same_totals(kept: tuple[Any, ...], derived: tuple[Any, ...]) -> bool:
    # A sum of floats depends on the order in which they were added.
    return all(a == b or (isinstance(a, float) and math.isclose(a, b)) for a, b in zip(kept, derived, strict=True))


def _verify_log_files(store: Store, job: Job) -> Iterator[str]:
    folder = archive.job_folder(store.home, job.key)
    if not folder.exists():
        if any(attempt.log_bytes for attempt in job.attempts):
            yield f"The logs of job {job.id} are missing. Restore {folder}."
        return
    yield from archive.faults(folder)
    for attempt in job.attempts:
        if attempt.log_bytes and archive.attempt_size(store.home, job.key, attempt.number) < attempt.log_bytes:
            yield f"Part of the log of job {job.id}, attempt {attempt.number}, is missing. Restore {folder}."


def _rows(submission: replay.Submission, jobs: list[Job]) -> dict[Table, list[Row]]:
    return {
        SUBMISSIONS: [submission_row(submission.number, submission.submitted)],
        JOBS: list(map(job_row, jobs)),
        ATTEMPTS: [attempt_row(job, attempt) for job in jobs for attempt in job.attempts],
    }


def rebuild(store: Store, actor: str, now: Millis) -> int:
    """Make every projection anew from the log, in one transaction. Returns the number of jobs."""
    count = 0
    with store.transaction(actor, now) as transaction, closing(streams.all_submissions(store.db)) as submissions:
        for table in PROJECTIONS:
            Statement(table.delete).run(store.db)
        for submission in submissions:
            jobs = list(replay.replay_jobs(store.db, submission))
            count += len(jobs)
            for table, rows in _rows(submission, jobs).items():
                transaction.insert(table, rows)
    return count
