"""Remove the logs and collected files of jobs that have ended, and the snapshots that only such jobs use."""

import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from sqlmodel import col, select

from jobtracker.domain import events as ev
from jobtracker.domain.errors import TrackerError, UserError, no_such_job
from jobtracker.domain.states import NO_TASK, JobId
from jobtracker.domain.units import Millis
from jobtracker.files import archive, snapshots
from jobtracker.files.removal import remove_logs
from jobtracker.store import snapshot_users
from jobtracker.store.replay import STORE_STREAM, read_stream
from jobtracker.store.restore import hold_if_restored
from jobtracker.store.statements import Param, Query, Statement
from jobtracker.store.tables import JobRow, SubmissionRow
from jobtracker.store.writer import Store


class Pruned(NamedTuple):
    """The number of jobs whose logs are removed, the size of all that is removed, and the number of snapshots."""

    jobs: int
    size: int
    snapshots: int = 0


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
    since, code = store.last_seq(), _unneeded_snapshots(store, ended, by_name=bool(jobs))
    size = sum(map(archive.folder_size, folders)) + sum(map(snapshots.size_of, code.values()))
    pruned = Pruned(len(folders), size, len(code))
    if not dry_run:
        snapshots.remove_abandoned(store.home)
    # Logs that are named and already gone are recorded too, so that `verify` no longer misses them.
    if dry_run or not (folders or code or (jobs and ended)):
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
    snapshot_users.remove(store, code, since, actor)
    return pruned


def _unneeded_snapshots(store: Store, ended: Sequence[tuple[int, int, str]], *, by_name: bool) -> dict[str, Path]:
    """Once these jobs are pruned too. Where jobs are named, only their own are looked at."""
    if not snapshots.stored(store.home):
        return {}
    was_pruned, now_pruned = pruned_jobs(store.db), {JobId(number, task) for number, task, _ in ended}
    own = snapshot_users.used_by(store.db, {job_id.number for job_id in now_pruned})
    found = snapshot_users.unneeded(store, lambda job_id, end: job_id in now_pruned or was_pruned(job_id, end), own)
    return {digest: path for digest, path in found.items() if digest in own or not by_name}


def _record(store: Store, event: ev.LogsPruned, actor: str, now: Millis) -> None:
    hold_if_restored(store, now)
    with store.transaction(actor, now) as transaction:
        transaction.append_to(STORE_STREAM, event)
