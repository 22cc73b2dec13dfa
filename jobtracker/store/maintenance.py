"""Check a store against its log, rebuild its projections, and remove old logs."""

import math
import shutil
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Table

from jobtracker.domain import events as ev
from jobtracker.domain.errors import TrackerError
from jobtracker.domain.job import Job
from jobtracker.domain.states import JobId
from jobtracker.domain.units import DAY, Millis
from jobtracker.files import archive
from jobtracker.store import replay
from jobtracker.store.projections import Row, attempt_row, job_row, submission_row
from jobtracker.store.tables import ATTEMPTS, JOBS, PROJECTIONS, SUBMISSIONS
from jobtracker.store.worklist import STORE_STREAM
from jobtracker.store.writer import Store

_REBUILD = "Run `jobtracker store rebuild`."
_RESTORE = "Restore a backup."
_USAGE_FROM_ROWS = f"""
    SELECT user, day, sum(j), sum(s), sum(f), sum(a), max(t), sum(t), sum(x), total(c), total(m), total(g) FROM (
        SELECT user, ended_at / {DAY} AS day, 1 AS j, state = 'SUCCEEDED' AS s, state IN ('FAILED', 'TIMEOUT') AS f,
            0 AS a, 0 AS t, 0 AS x, 0 AS c, 0 AS m, 0 AS g
        FROM jobs WHERE ended_at IS NOT NULL
        UNION ALL
        SELECT user, ended_at / {DAY}, 0, 0, 0, 1, span, failed * span, cpus * span, 1.0 * mem * span, gpus * span
        FROM (SELECT *, ended_at - started_at AS span FROM attempts) WHERE span IS NOT NULL
    ) GROUP BY user, day ORDER BY user, day
"""


class Pruned(NamedTuple):
    jobs: int
    size: int


def verify(store: Store) -> Generator[str, None, None]:
    """Each problem, with its remedy. It reads one snapshot, and does not hold up writers."""
    store.db.execute("BEGIN")
    try:
        for (complaint,) in store.db.execute("PRAGMA integrity_check(20)").fetchall():
            if complaint != "ok":
                yield f"The database file is damaged: {complaint}. {_RESTORE}"
        yield from _verify_log(store)
        yield from _verify_projections(store)
    finally:
        store.db.execute("ROLLBACK")


def _verify_log(store: Store) -> Iterator[str]:
    count, last = store.db.execute("SELECT count(*), coalesce(max(seq), 0) FROM events").fetchone()
    if count != last:
        yield f"{last - count} events are missing from the log. {_RESTORE}"
    query = "SELECT count(*) FROM sqlite_master WHERE type = 'trigger' AND tbl_name = 'events'"
    if store.db.execute(query).fetchone()[0] < 2:
        yield f"The triggers that keep the log append-only were removed, so it may have been edited. {_RESTORE}"


def _verify_projections(store: Store) -> Iterator[str]:
    prunings = [recorded.event for recorded in replay.read_stream(store.db, STORE_STREAM)]
    pruned_before = max((event.ended_before for event in prunings if isinstance(event, ev.LogsPruned)), default=0)
    expected = dict.fromkeys((SUBMISSIONS, JOBS, ATTEMPTS), 0)
    for submission in replay.all_submissions(store.db):
        jobs = list(replay.replay_jobs(store.db, submission))
        for table, rows in _rows(submission, jobs).items():
            expected[table] += len(rows)
            stored = store.db.execute(f"SELECT * FROM {table.name} WHERE number = ?", [submission.number])
            if set(stored) != {tuple(row[name] for name in table.columns.keys()) for row in rows}:  # noqa: SIM118
                yield f"Job {submission.number} in the table {table.name} differs from its events. {_REBUILD}"
        for job in jobs:
            if job.ended_at is None or job.ended_at >= pruned_before:
                yield from _verify_log_files(store, job)
    for table, count in expected.items():
        if store.db.execute(f"SELECT count(*) FROM {table.name}").fetchone()[0] > count:
            yield f"The table {table.name} has rows that no event accounts for. {_REBUILD}"
    kept, derived = (store.db.execute(query).fetchall() for query in ("SELECT * FROM daily_usage", _USAGE_FROM_ROWS))
    pairs = (pair for rows in zip(kept, derived, strict=False) for pair in zip(*rows, strict=True))
    if len(kept) != len(derived) or not all(a == b or (isinstance(a, float) and math.isclose(a, b)) for a, b in pairs):
        yield f"The table daily_usage differs from the attempts. {_REBUILD}"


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
    """Returns the number of jobs."""
    count = 0
    with store.transaction(actor, now) as transaction, closing(replay.all_submissions(store.db)) as submissions:
        for table in PROJECTIONS:
            transaction.execute(f"DELETE FROM {table.name}")
        for submission in submissions:
            jobs = list(replay.replay_jobs(store.db, submission))
            count += len(jobs)
            for table, rows in _rows(submission, jobs).items():
                transaction.insert(table, rows)
    return count


def prune(store: Store, ended_before: Millis, actor: str, now: Millis, *, dry_run: bool) -> Pruned:
    query = "SELECT number, task, uid FROM jobs JOIN submissions USING (number) WHERE ended_at < ?"
    keys = (JobId(number, task).key(uid) for number, task, uid in store.db.execute(query, [ended_before]).fetchall())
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
    with store.transaction(actor, now) as transaction:
        transaction.append_to(STORE_STREAM, ev.LogsPruned(min(ended_before, now)))


def _size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir())
