"""Look up submissions and jobs in the projections, without replaying their events."""

import json
import sqlite3
from collections.abc import Callable
from typing import Any, NamedTuple

from sqlalchemy import func
from sqlmodel import col, select

from jobtracker.domain.errors import no_such_job
from jobtracker.domain.states import NO_TASK, JobId, Reason, State
from jobtracker.domain.units import Millis
from jobtracker.store.statements import Param, Query, Statement, unindexed
from jobtracker.store.tables import JOBS, SUBMISSIONS, JobRow, SubmissionRow


class _ForJobId:
    """A statement over the jobs that an id names: one task, or every task of a submission."""

    def __init__(self, build: Callable[[], Query]) -> None:
        self._every_task = Statement(lambda number: build().where(JOBS.c.number == number))
        self._one_task = Statement(lambda number, task: build().where(JOBS.c.number == number, JOBS.c.task == task))

    def __call__(self, db: sqlite3.Connection, job_id: JobId) -> list[Any]:
        """The first column of each row."""
        rows = self._every_task.run(db, job_id.number) if job_id.task == NO_TASK else self._one_task.run(db, *job_id)
        return [row[0] for row in rows]


@_ForJobId
def _any_task() -> Query:
    return select(JOBS.c.task).limit(1)


def exists(db: sqlite3.Connection, job_id: JobId) -> bool:
    return bool(_any_task(db, job_id))


@_ForJobId
def _tasks() -> Query:
    return select(JobRow.task)


def tasks(db: sqlite3.Connection, job_id: JobId) -> list[JobId]:
    """The jobs that an id names."""
    return [JobId(job_id.number, task) for task in _tasks(db, job_id)]


@_ForJobId
def _any_unfinished_task() -> Query:
    return select(JobRow.task).where(unindexed(JobRow.phase).is_not(None)).limit(1)


def is_unfinished(db: sqlite3.Connection, job_id: JobId) -> bool:
    return bool(_any_unfinished_task(db, job_id))


@_ForJobId
def _unsuccessful_tasks() -> Query:
    return select(JobRow.task).where(col(JobRow.state).in_([State.FAILED, State.TIMEOUT, State.CANCELLED]))


def unsuccessful_tasks(db: sqlite3.Connection, job_id: JobId) -> list[JobId]:
    """Those that failed, timed out or were cancelled."""
    return [JobId(job_id.number, task) for task in _unsuccessful_tasks(db, job_id)]


@_ForJobId
def tasks_without_success() -> Query:
    """The indexes of those that have not succeeded, whether or not they have ended."""
    return select(JobRow.task).where(JobRow.state != State.SUCCEEDED)


@_ForJobId
def _any_run_or_ended() -> Query:
    return select(JobRow.task).where(func.coalesce(JobRow.started_at, JobRow.ended_at).is_not(None)).limit(1)


def has_run_or_ended(db: sqlite3.Connection, job_id: JobId) -> bool:
    return bool(_any_run_or_ended(db, job_id))


@Statement
def _cancelled_by_dependency() -> Query:
    return select(JobRow.number, JobRow.task).where(JobRow.reason == Reason.DEPENDENCY_FAILED.value)


def cancelled_by_dependency(db: sqlite3.Connection) -> dict[int, list[int]]:
    """The tasks of each submission that were, in order. This reads every job."""
    found: dict[int, list[int]] = {}
    for number, task in sorted(_cancelled_by_dependency.run(db)):
        found.setdefault(number, []).append(task)
    return found


@Statement
def _states_of_tasks(number: Param, tasks: Param) -> Query:
    given = select(func.json_each(tasks).table_valued("value").c.value)
    return select(JobRow.task, JobRow.state).where(JobRow.number == number, col(JobRow.task).in_(given))


def states_of_tasks(db: sqlite3.Connection, number: int, tasks: list[int]) -> dict[int, str]:
    return dict(_states_of_tasks.run(db, number, json.dumps(tasks)).fetchall())


@_ForJobId
def _states() -> Query:
    return select(JobRow.state).distinct()


def states(db: sqlite3.Connection, job_id: JobId) -> frozenset[str]:
    """The states that the id's jobs are in."""
    return frozenset(_states(db, job_id))


@Statement
def _version(number: Param, task: Param) -> Query:
    return select(JobRow.version).where(JobRow.number == number, JobRow.task == task)


def version_of(db: sqlite3.Connection, job_id: JobId) -> int:
    """The version of the job's newest event. The id must name one job, and not a whole array."""
    version: int | None = _version.value(db, *job_id)
    if version is None:
        raise no_such_job(job_id)
    return version


@Statement
def _last_number() -> Query:
    return select(func.max(SUBMISSIONS.c.number))


def last_number(db: sqlite3.Connection) -> int:
    """The number of the newest submission, or 0 if there is none."""
    return int(_last_number.value(db) or 0)


@Statement
def _number_with_key(user: Param, key: Param) -> Query:
    return select(SUBMISSIONS.c.number).where(SUBMISSIONS.c.user == user, SUBMISSIONS.c.key == key)


def number_with_key(db: sqlite3.Connection, user: str, key: str) -> int | None:
    """The submission to which the user gave this idempotency key."""
    number: int | None = _number_with_key.value(db, user, key)
    return number


@Statement
def _adopted_as(uid: Param) -> Query:
    return select(SubmissionRow.number).where(SubmissionRow.adopted_uid == uid)


def is_adopted(db: sqlite3.Connection, uid: str) -> bool:
    """Whether the Kubernetes Job with this UID is on record."""
    return _adopted_as.value(db, uid) is not None


@Statement
def _unfinished_numbers() -> Query:
    numbers = select(JobRow.number).with_hint(JobRow, "INDEXED BY jobs_by_phase").distinct()
    return numbers.where(col(JobRow.phase).is_not(None))


def unfinished_numbers(db: sqlite3.Connection) -> list[int]:
    """The submissions with a job that has not ended, oldest first."""
    return sorted(number for (number,) in _unfinished_numbers.run(db))


class Unfinished(NamedTuple):
    """The jobs that share a state and a reason."""

    state: str
    reason: str
    jobs: int
    first_submitted_at: Millis


@Statement
def _unfinished_counts() -> Query:
    reason = func.coalesce(JobRow.reason, "")
    return (
        select(JobRow.state, reason, func.count(), func.min(JobRow.submitted_at))
        .with_hint(JobRow, "INDEXED BY jobs_by_phase")
        .where(col(JobRow.phase).is_not(None))
        .group_by(JobRow.state, reason)
    )


def unfinished_counts(db: sqlite3.Connection) -> list[Unfinished]:
    """The jobs that the reconciler is not done with, by state and reason."""
    return list(map(Unfinished._make, _unfinished_counts.run(db)))
