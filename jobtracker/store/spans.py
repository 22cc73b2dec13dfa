"""Compare `submissions`, `jobs` and `attempts` with a replay of the log, a few hundred jobs at a time, and mend them.

A job's rows are written in the same transaction as its events. So each span of jobs can be judged in a snapshot of its
own, and neither memory nor the WAL grows with the size of the store.
"""

import math
import sqlite3
from bisect import bisect_left
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy import ColumnElement, Table

from jobtracker.domain import events as ev
from jobtracker.domain.arrays import parse_array
from jobtracker.domain.errors import TrackerError, UserError
from jobtracker.domain.job import Job
from jobtracker.domain.states import NO_TASK, JobId
from jobtracker.store import replay, rows, streams
from jobtracker.store.projections import attempt_row, job_row, submission_row
from jobtracker.store.rows import Values
from jobtracker.store.statements import Param, Query, Statement
from jobtracker.store.tables import ATTEMPTS, EVENTS, JOBS, SUBMISSIONS

TABLES = (SUBMISSIONS, JOBS, ATTEMPTS)
_JOBS_IN_A_SPAN = 500
_BEFORE_ANY_TASK = -(2**63)
# SQLite sorts blobs after all numbers and text.
_AFTER_ANY_NUMBER = b"\xff" * 8
# What decoding or folding raises for an event that has been tampered with.
_UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, AssertionError, UserError)


class Span(NamedTuple):
    """The jobs from `start` up to and not including `stop`. The log has a submission of each number between."""

    start: JobId
    stop: JobId
    jobs: int

    @property
    def numbers(self) -> range:
        return range(self.start.number, self.stop.number + (self.stop.task != _BEFORE_ANY_TASK))


class Difference(NamedTuple):
    """The right rows for those of a table that are wrong or missing, and the keys of those that should not be there."""

    wanted: list[Values]
    surplus: list[Values]


class Findings(NamedTuple):
    """As of the event numbered `seq`: the tables that differ, by name, and the submissions that cannot be replayed."""

    seq: int
    differences: dict[str, Difference]
    unreadable: list[int]


class _Source(NamedTuple):
    """A submission and its right row, with the events of each of its tasks that is in the span."""

    submission: replay.Submission
    row: Values
    events: dict[int, list[replay.Stored]]


class _Reading(NamedTuple):
    seq: int
    sources: list[_Source]
    unreadable: list[int]
    stored: dict[Table, list[Values]]


# The numbers from one up to and not including the other, which are in no span.
Gap = tuple[float, int | bytes]


def plan(db: sqlite3.Connection) -> list[Span]:
    """Spans that cover every job in the log, oldest first. A large array is shared among several."""
    spans: list[Span] = []
    start, last, jobs = _before(0), 0, 0
    for number, array in streams.all_submissions(db):
        if jobs and number == last:
            continue
        if not jobs or jobs == _JOBS_IN_A_SPAN or number != last + 1:
            spans += [Span(start, _before(last + 1), jobs)] if jobs else []
            start, jobs = _before(number), 0
        for task in _tasks_of(array):
            if jobs == _JOBS_IN_A_SPAN:
                spans.append(Span(start, JobId(number, task), jobs))
                start, jobs = JobId(number, task), 0
            jobs += 1
        last = number
    return [*spans, Span(start, _before(last + 1), jobs)] if jobs else spans


def _before(number: int) -> JobId:
    return JobId(number, _BEFORE_ANY_TASK)


@lru_cache(maxsize=2)
def _tasks_of(array: str | None) -> list[int]:
    # `compare` reports a submission whose array makes no sense.
    with suppress(*_UNREADABLE):
        return parse_array(array).indexes if array else [NO_TASK]
    return [NO_TASK]


def _within(table: Table, number: Param, task: Param, stop_number: Param, stop_task: Param) -> ColumnElement[bool]:
    # A submission's own row goes with the span in which it starts.
    key = sa.tuple_(table.c.number, table.c.get("task", sa.literal(_BEFORE_ANY_TASK)))
    in_order = sa.tuple_(number, task) <= key, key < sa.tuple_(stop_number, stop_task)
    return sa.and_(*in_order) if "task" in table.c else sa.and_(table.c.number.between(number, stop_number), *in_order)


def _select_span(table: Table, number: Param, task: Param, stop_number: Param, stop_task: Param) -> Query:
    return table.select().where(_within(table, number, task, stop_number, stop_task)).order_by(*table.primary_key)


def _delete_span(table: Table, number: Param, task: Param, stop_number: Param, stop_task: Param) -> sa.Delete:
    return table.delete().where(_within(table, number, task, stop_number, stop_task))


_ROWS_OF_SPAN = {table: Statement(partial(_select_span, table)) for table in TABLES}
_CLEAR_SPAN = {table: Statement(partial(_delete_span, table)) for table in TABLES}


def compare(db: sqlite3.Connection, span: Span) -> tuple[Findings, list[Job]]:
    """Also returns the span's jobs."""
    # The WAL cannot be reset while anyone reads, so the slow part comes after the snapshot.
    with rows.snapshot(db):
        try:
            seq, sources, unreadable, stored = _read(db, span)
        except sqlite3.OperationalError:
            # This slows all reading, so it is kept for the second try.
            with rows.tolerating_bad_text(db):
                seq, sources, unreadable, stored = _read(db, span)
    right: dict[Table, list[Values]] = {table: [] for table in TABLES}
    of_job, of_attempt, all_jobs = rows.values_in(JOBS), rows.values_in(ATTEMPTS), []
    for submission, own_row, events in sources:
        try:
            jobs = [replay.fold(submission.job(task), stream) for task, stream in events.items()]
            job_rows = [of_job(job_row(job)) for job in jobs]
            right[ATTEMPTS] += [of_attempt(attempt_row(job, attempt)) for job in jobs for attempt in job.attempts]
        except _UNREADABLE:
            unreadable.append(submission.number)
            continue
        right[SUBMISSIONS] += [own_row] if _before(submission.number) >= span.start else []
        right[JOBS] += job_rows
        all_jobs += jobs
    differences = {}
    for table, found in stored.items():
        # The rows of a job that cannot be replayed are all that is left of it.
        judged = [row for row in found if row[0] not in unreadable] if unreadable else found
        if judged != right[table]:
            differences[table.name] = _difference(judged, right[table], len(table.primary_key))
    return Findings(seq, differences, unreadable), all_jobs


def _read(db: sqlite3.Connection, span: Span) -> _Reading:
    names = {number: JobId(number).stream for number in span.numbers}
    opened, sources, unreadable = replay.read_streams(db, list(names.values())), [], []
    for number, name in names.items():
        try:
            submission = replay.submission_in(number, opened[name])
            array = submission.submitted.spec.array
            events = _events_of_tasks(db, span, number, array) if array else {NO_TASK: opened[name]}
            sources.append(_Source(submission, _row_of(db, submission), events))
        except _UNREADABLE:
            unreadable.append(number)
    stored = {table: _ROWS_OF_SPAN[table].run(db, *span.start, *span.stop).fetchall() for table in TABLES}
    return _Reading(streams.last_seq(db), sources, unreadable, stored)


def _events_of_tasks(db: sqlite3.Connection, span: Span, number: int, array: str) -> dict[int, list[replay.Stored]]:
    tasks = _tasks_of(array)
    if tasks[0] == NO_TASK:
        raise ValueError(array)
    first, stop = (bisect_left(tasks, end, key=partial(JobId, number)) for end in (span.start, span.stop))
    names = {task: JobId(number, task).stream for task in tasks[first:stop]}
    events = replay.read_streams(db, list(names.values()))
    return {task: events.get(name, []) for task, name in names.items()}


def _row_of(db: sqlite3.Connection, submission: replay.Submission) -> Values:
    return _with_free_keys(db, rows.values_in(SUBMISSIONS)(submission_row(submission.number, submission.submitted)))


def _difference(stored: list[Values], right: list[Values], key_length: int) -> Difference:
    present, right_keys = set(stored), {row[:key_length] for row in right}
    surplus = [row[:key_length] for row in stored if row[:key_length] not in right_keys]
    return Difference([row for row in right if row not in present], surplus)


@Statement
def _others_with_keys(number: Param, user: Param, key: Param, adopted_uid: Param) -> Query:
    row = SUBMISSIONS.c
    shares = ((row.user == user) & (row.key == key)) | (row.adopted_uid == adopted_uid)
    return sa.select(row.number).where(shares, row.number != number)


def _with_free_keys(db: sqlite3.Connection, row: Values) -> Values:
    """A submission's row, without an idempotency key or an adopted UID that has rightly gone to another.

    That happens if the same one is submitted again while the first one's row is missing.
    """
    number, uid, user, key, adopted_uid, *rest = row
    if key is None and adopted_uid is None:
        return row
    for (other,) in _others_with_keys.run(db, number, user, key, adopted_uid).fetchall():
        with suppress(TrackerError, *_UNREADABLE):
            theirs = submission_row(other, replay.read_submission(db, other).submitted)
            key = None if (theirs["user"], theirs["key"]) == (user, key) else key
            adopted_uid = None if theirs["adopted_uid"] == adopted_uid else adopted_uid
    return number, uid, user, key, adopted_uid, *rest


def mend(db: sqlite3.Connection, span: Span, findings: Findings) -> None:
    """Call it with the write lock held. The findings may be old: a span with a newer event is replayed again."""
    if streams.have_changed(db, span.numbers[0], span.numbers[-1], findings.seq):
        findings, _ = compare(db, span)
    for table in TABLES:
        if not (difference := findings.differences.get(table.name)):
            continue
        if difference.surplus and rows.delete(db, table, difference.surplus) < len(difference.surplus):
            # A key is so garbled that it cannot be named.
            _CLEAR_SPAN[table].run(db, *span.start, *span.stop)
            difference = compare(db, span)[0].differences.get(table.name, Difference([], []))
        if table is SUBMISSIONS:
            for row in difference.wanted:
                rows.put(db, table, [_with_free_keys(db, row)])
        else:
            rows.put(db, table, difference.wanted)


def reserve_numbers(db: sqlite3.Connection, newest: Span) -> None:
    """Put back the newest submission's row if it is missing, since the next submission's number follows from it."""
    number = newest.numbers[-1]
    if not rows.get(db, SUBMISSIONS, (number,)):
        with suppress(*_UNREADABLE):
            rows.put(db, SUBMISSIONS, [_row_of(db, replay.read_submission(db, number))])


def gaps(spans: list[Span]) -> list[Gap]:
    """The last gap has the jobs that were submitted after the spans were planned."""
    starts: list[int | bytes] = [*(span.start.number for span in spans), _AFTER_ANY_NUMBER]
    stops = [-math.inf, *(span.stop.number for span in spans)]
    return [(stop, start) for stop, start in zip(stops, starts, strict=True) if stop != start]


def _unaccounted(table: Table, low: Param, high: Param) -> Query:
    """The keys of a few hundred of the rows in a gap whose number is no submission's."""
    number, events = table.c.number, EVENTS.c
    stream = sa.literal("job/").concat(sa.cast(number, sa.String))
    is_submitted = sa.exists().where(events.stream == stream, events.type == ev.Submitted.__name__)
    keys = sa.select(*table.primary_key).where(number >= low, number < high, ~is_submitted)
    return keys.correlate(None).limit(_JOBS_IN_A_SPAN)


def _count_unaccounted(table: Table, low: Param, high: Param) -> Query:
    return sa.select(sa.func.count()).select_from(_unaccounted(table, low, high).subquery())


def _delete_unaccounted(table: Table, low: Param, high: Param) -> sa.Delete:
    return table.delete().where(sa.tuple_(*table.primary_key).in_(_unaccounted(table, low, high)))


_COUNT_UNACCOUNTED = {table: Statement(partial(_count_unaccounted, table)) for table in TABLES}
_DELETE_UNACCOUNTED = {table: Statement(partial(_delete_unaccounted, table)) for table in TABLES}


def with_unaccounted_rows(db: sqlite3.Connection, gaps: list[Gap]) -> list[tuple[Table, Gap]]:
    return [(table, gap) for table in TABLES for gap in gaps if _COUNT_UNACCOUNTED[table].value(db, *gap)]


def delete_unaccounted_rows(db: sqlite3.Connection, table: Table, gap: Gap) -> int:
    """Delete a few hundred of them at most, and return how many."""
    return _DELETE_UNACCOUNTED[table].run(db, *gap).rowcount
