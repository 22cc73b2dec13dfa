"""Remove the log files of jobs that have ended."""

import sqlite3
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sqlmodel import col, select

from jobtracker.domain import events as ev
from jobtracker.domain.errors import TrackerError, UserError, no_such_job
from jobtracker.domain.states import NO_TASK, JobId
from jobtracker.domain.units import Millis
from jobtracker.files import archive
from jobtracker.files.removal import remove_logs
from jobtracker.store.replay import STORE_STREAM, read_stream
from jobtracker.store.restore import hold_if_restored
from jobtracker.store.statements import Param, Query, Statement
from jobtracker.store.tables import JobRow, SubmissionRow
from jobtracker.store.writer import Store


class Pruned(NamedTuple):
    """The number of jobs whose logs are removed, and the size of those logs in bytes."""

    jobs: int
    size: int


@Statement
def _ended_before(before: Param) -> Query:
    return (
        select(JobRow.number, JobRow.task, SubmissionRow.uid)
        .join(SubmissionRow, col(SubmissionRow.number) == JobRow.number)
        .where(JobRow.ended_at < before)
    )


@Statement
def _tasks(number: Param) -> Query:
    return (
        select(JobRow.task, SubmissionRow.uid, JobRow.ended_at)
        .join(SubmissionRow, col(SubmissionRow.number) == JobRow.number)
        .where(JobRow.number == number)
    )


def _ended_of(db: sqlite3.Connection, job_id: JobId, before: Millis) -> list[tuple[int, int, str]]:
    """As `_ended_before`, for one job or array."""
    tasks = [row for row in _tasks.run(db, job_id.number) if job_id.task in (NO_TASK, row[0])]
    if not tasks:
        raise no_such_job(job_id)
    if all(ended_at is None for *_, ended_at in tasks):
        raise UserError(f"Job {job_id} has not ended, so its logs stay. Wait for it, or `jobtracker cancel {job_id}`.")
    return [(job_id.number, task, uid) for task, uid, ended_at in tasks if ended_at is not None and ended_at < before]


def pruned_jobs(db: sqlite3.Connection) -> Callable[[JobId, Millis | None], bool]:
    """What tells, given a job's id and its end, whether its logs were pruned."""
    # By job or array, and under None for all of them.
    before: dict[JobId | None, Millis] = {}
    for recorded in read_stream(db, STORE_STREAM):
        if isinstance(event := recorded.event, ev.LogsPruned):
            for job_id in map(JobId.parse, event.jobs) if event.jobs else [None]:
                before[job_id] = max(before.get(job_id, 0), event.ended_before)

    def is_pruned(job_id: JobId, ended_at: Millis | None) -> bool:
        return ended_at is not None and any(
            ended_at < before.get(key, 0) for key in (None, job_id, JobId(job_id.number))
        )

    return is_pruned


def prune(
    store: Store, ended_before: Millis, actor: str, now: Millis, *, dry_run: bool, jobs: Sequence[JobId] = ()
) -> Pruned:
    """Remove the log files of the jobs that ended before this time: all, or `jobs`. Their events and rows stay."""
    if jobs:
        ended = sorted({row for job_id in jobs for row in _ended_of(store.db, job_id, ended_before)})
    else:
        ended = _ended_before.run(store.db, ended_before).fetchall()
    keys = (JobId(number, task).key(uid) for number, task, uid in ended)
    folders = [folder for key in keys if (folder := archive.job_folder(store.home, key)).exists()]
    pruned = Pruned(len(folders), sum(map(archive.folder_size, folders)))
    # Logs that are named and already gone are recorded too, so that `verify` no longer misses them.
    if dry_run or not (folders or (jobs and ended)):
        return pruned
    event = ev.LogsPruned(min(ended_before, now), tuple(map(str, jobs)))
    try:
        _record(store, event, actor, now)
        recorded = True
    except TrackerError:
        # On a full disk, making room has to come first.
        recorded = False
    for folder in folders:
        remove_logs(folder)
    if not recorded:
        _record(store, event, actor, now)
    return pruned


def _record(store: Store, event: ev.LogsPruned, actor: str, now: Millis) -> None:
    hold_if_restored(store, now)
    with store.transaction(actor, now) as transaction:
        transaction.append_to(STORE_STREAM, event)
