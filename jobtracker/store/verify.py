"""Check a store: the file, the log, the tables against the log, and the files beside it. It holds up no writer.

The integrity check is plain SQL, because SQLAlchemy has no statement for it.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path

from sqlalchemy import func
from sqlmodel import select

from jobtracker.domain.errors import some_of
from jobtracker.domain.job import Job
from jobtracker.files import archive, snapshots
from jobtracker.files.collected import PodFiles
from jobtracker.files.home import Home
from jobtracker.store import ownership, recount, redact, replay, snapshot_users, spans, streams
from jobtracker.store.missing_parts import Part, missing_parts
from jobtracker.store.prune import pruned_jobs
from jobtracker.store.rows import is_corruption, snapshot
from jobtracker.store.statements import Query, Statement
from jobtracker.store.tables import EVENTS
from jobtracker.store.workers import Workers
from jobtracker.store.writer import Store

MOST_PROBLEMS = 100
_REBUILD = "Run `jobtracker store rebuild`."
_RESTORE = "Restore a backup."

# Is told how many jobs are done, how many there are, and what is going on.
Report = Callable[[int, int, str], None]
_Check = Callable[[sqlite3.Connection], Iterator[str]]


def verify(store: Store, report: Report = lambda *_: None) -> list[str]:
    """Each problem with its remedy, up to `MOST_PROBLEMS` of them. Jobs that are submitted meanwhile are left out."""
    missing = missing_parts(store.db)
    # The other checks read every table, and a table takes its indexes and triggers with it.
    if tables := [part for part in missing if part.kind == "table"]:
        return list(map(_lacking, tables))
    with closing(Workers(store.db, store.home.database, store.last_seq())) as workers:
        of_file = workers.start(partial(_collect, check=_check_file))
        report(0, 0, "listing the jobs")
        planned, problems = workers.run(_plan)
        # Each has what it checks, its number of jobs, and the check.
        checks: list[tuple[str, int, _Check]] = [
            ("the log", 0, _check_log),
            ("the log", 0, partial(_check_redactions, home=store.home)),
            ("the code", 0, partial(_check_code, home=store.home)),
            *(("jobs", span.jobs, partial(_check_span, span=span, home=store.home)) for span in planned),
            *([] if problems else [("jobs", 0, partial(_check_unaccounted, gaps=spans.gaps(planned)))]),
            *((name, 0, partial(_check_totals, name=name)) for name in recount.BY_NAME),
        ]
        results = workers.map(partial(_collect, check=check) for _, _, check in checks)
        done, total = 0, sum(span.jobs for span in planned)
        for subject, jobs, _ in checks:
            report(done, total, f"checking {subject}")
            problems = list(dict.fromkeys(problems + next(results)))
            done += jobs
            if len(problems) >= MOST_PROBLEMS:
                break
        report(done, total, "checking the file")
        return list(dict.fromkeys([*of_file(), *map(_lacking, missing), *problems]))[:MOST_PROBLEMS]


def _lacking(part: Part) -> str:
    if part.guards_the_log:
        return f"The triggers that keep the log append-only were removed, so it may have been edited. {_RESTORE}"
    return f"The {part.kind} {part.name} is missing. {_RESTORE if part.is_the_log else _REBUILD}"


def _damaged(complaint: object) -> str:
    return f"The database file is damaged: {complaint}. {_RESTORE}"


def _plan(db: sqlite3.Connection) -> tuple[list[spans.Span], list[str]]:
    try:
        return spans.plan(db), []
    except sqlite3.DatabaseError as error:
        if not is_corruption(error):
            raise
        return [], [_damaged(error)]


def _collect(db: sqlite3.Connection, check: _Check) -> list[str]:
    try:
        return list(islice(check(db), MOST_PROBLEMS))
    except sqlite3.DatabaseError as error:
        if not is_corruption(error):
            raise
        return [_damaged(error)]


def _check_file(db: sqlite3.Connection) -> Iterator[str]:
    for (complaint,) in db.execute("PRAGMA integrity_check(20)").fetchall():
        if complaint != "ok":
            yield _damaged(complaint)


@Statement
def _event_count() -> Query:
    return select(func.count()).select_from(EVENTS)


def _check_log(db: sqlite3.Connection) -> Iterator[str]:
    with snapshot(db):
        missing = streams.last_seq(db) - _event_count.value(db)
    if missing:
        yield f"{missing} events are missing from the log. {_RESTORE}"


def _check_redactions(db: sqlite3.Connection, home: Home) -> Iterator[str]:
    for number in redact.wait_for_end(db, home):
        yield f"Job {number} is only partly redacted. Run `jobtracker store redact {number}`."


def _check_code(db: sqlite3.Connection, home: Home) -> Iterator[str]:
    def fault(digest: str) -> str | None:
        try:
            return None if snapshots.digest_of(snapshots.path_of(home, digest)) == digest else "damaged"
        except FileNotFoundError:
            return "missing"

    if suspects := {digest: found for digest in snapshot_users.users(db, pruned_jobs(db)) if (found := fault(digest))}:
        # A pruning or a redaction may have begun meanwhile. Each is recorded before it removes anything.
        users = snapshot_users.users(db, pruned_jobs(db))
        for digest in suspects.keys() & users.keys():
            whose = some_of([stream.replace("/", " ") for stream in users[digest]])
            remedy = f"Restore {snapshots.path_of(home, digest)}, submit the same code again, or prune those jobs."
            yield f"The code of {whose} is {suspects[digest]}. {remedy}"


def _check_span(db: sqlite3.Connection, span: spans.Span, home: Home) -> Iterator[str]:
    findings, jobs = spans.compare(db, span)
    for number in findings.unreadable:
        yield f"The events of job {number} cannot be replayed. {_RESTORE}"
    numbers = {(row[0], name) for name, rows in findings.differences.items() for row in (*rows.wanted, *rows.surplus)}
    for number, name in sorted(numbers, key=str):
        yield f"Job {number} in the table {name} differs from its events. {_REBUILD}"
    is_pruned = pruned_jobs(db)
    kept = (job for job in jobs if not is_pruned(job.id, job.ended_at))
    if suspects := [job for job in kept if any(_check_logs(home, job))]:
        # A pruning or a redaction may have begun meanwhile. Each is recorded before it removes anything.
        is_pruned, suspects = pruned_jobs(db), [replay.catch_up(db, job) for job in suspects]
        redact.wait_for_end(db, home)
        yield from (
            fault for job in suspects if not is_pruned(job.id, job.ended_at) for fault in _check_logs(home, job)
        )


def _check_logs(home: Home, job: Job) -> Iterator[str]:
    folder = archive.job_folder(home, job.key)
    has_logs = any(attempt.log_bytes or (attempt.files and attempt.files.count) for attempt in job.attempts)
    try:
        if not folder.exists():
            remedy = f"Restore {folder}, or accept the loss with `jobtracker store prune {job.id}`."
            yield from [f"The logs of job {job.id} are missing. {remedy}"] if has_logs else []
        elif job.redacted:
            yield f"Job {job.id} was redacted, but has logs. Run `jobtracker store redact {job.id.number}`."
        else:
            yield from _check_log_files(home, job, folder)
    except PermissionError as error:
        raise ownership.wrong_owner(home, Path(error.filename)) or error from None


def _check_log_files(home: Home, job: Job, folder: Path) -> Iterator[str]:
    yield from archive.faults(folder)
    for attempt in job.attempts:
        if attempt.log_bytes and archive.attempt_size(home, job.key, attempt.number) < attempt.log_bytes:
            yield f"Part of the log of job {job.id}, attempt {attempt.number}, is missing. Restore {folder}."
        for rank in attempt.files.ranks if attempt.files else ():
            for fault in PodFiles(home, job.key, attempt.number, rank).faults():
                yield f"Job {job.id} has lost files: {fault}. Restore it, or `jobtracker store prune {job.id}`."


def _check_unaccounted(db: sqlite3.Connection, gaps: list[spans.Gap]) -> Iterator[str]:
    for table, _ in spans.with_unaccounted_rows(db, gaps):
        yield f"The table {table.name} has rows that no event accounts for. {_REBUILD}"


def _check_totals(db: sqlite3.Connection, name: str) -> Iterator[str]:
    if recount.differs(db, name):
        yield f"The table {name} differs from the jobs and attempts. {_REBUILD}"
