"""Remove the log files of jobs that ended long ago."""

import shutil
from pathlib import Path
from typing import NamedTuple

from sqlmodel import col, select

from jobtracker.domain import events as ev
from jobtracker.domain.errors import TrackerError
from jobtracker.domain.states import JobId
from jobtracker.domain.units import Millis
from jobtracker.files import archive
from jobtracker.store.replay import STORE_STREAM
from jobtracker.store.restore import hold_if_restored
from jobtracker.store.statements import Param, Query, Statement
from jobtracker.store.tables import (
    JobRow,
    SubmissionRow,
)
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


def prune(store: Store, ended_before: Millis, actor: str, now: Millis, *, dry_run: bool) -> Pruned:
    """Remove the log files of the jobs that ended before this time. Their events and rows stay."""
    ended = _ended_before.run(store.db, ended_before).fetchall()
    keys = (JobId(number, task).key(uid) for number, task, uid in ended)
    folders = [folder for key in keys if (folder := archive.job_folder(store.home, key)).exists()]
    pruned = Pruned(len(folders), sum(map(_size_of, folders)))
    if dry_run or not folders:
        return pruned
    try:
        _record_pruning(store, ended_before, actor, now)
        recorded = True
    except TrackerError:
        # On a full disk, making room has to come first.
        recorded = False
    for folder in folders:
        shutil.rmtree(folder)
    if not recorded:
        _record_pruning(store, ended_before, actor, now)
    return pruned


def _record_pruning(store: Store, ended_before: Millis, actor: str, now: Millis) -> None:
    hold_if_restored(store, now)
    with store.transaction(actor, now) as transaction:
        transaction.append_to(STORE_STREAM, ev.LogsPruned(min(ended_before, now)))


def _size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir())
