"""Remove what a job ran and wrote from every file of the store. This is the one change ever made to past events.

The events and their rows change in one transaction. The job's files go next, and last the old bytes in the database.
A file notes which jobs are between the first step and the last, so that a redaction that was cut off is noticed.
Every step can be repeated.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Update, func
from sqlmodel import col, select

from jobtracker.domain import events as ev
from jobtracker.domain.errors import TrackerError, UserError, no_such_job
from jobtracker.domain.job import apply_all
from jobtracker.domain.redaction import REDACTED, redact_events, redact_results, redact_spec, redact_submission
from jobtracker.domain.spec import LOCAL
from jobtracker.domain.states import NO_TASK, JobId, Reason
from jobtracker.domain.units import Millis
from jobtracker.files import archive, removal, snapshots
from jobtracker.files.home import Home, replace_file, sync_folder
from jobtracker.store import changes, copies, lookups, replay, scrub, snapshot_users, streams
from jobtracker.store.projections import to_json
from jobtracker.store.prune import pruned_jobs
from jobtracker.store.restore import hold_if_restored, record_high_water, remove_unfinished_copies
from jobtracker.store.statements import Param, Query, Statement
from jobtracker.store.tables import EVENTS, JobRow
from jobtracker.store.writer import Store, Transaction

_DIGEST_LENGTH = 64


class Redaction(NamedTuple):
    """The first three still hold a copy of a redacted job's program. The rest are among the redacted jobs."""

    jobs: list[int]
    schedules: list[str]
    scans: list[str]
    renamed: list[int]
    adopted: list[int]
    # Their objects are still in the cluster.
    unreaped: list[int]
    # The streams of the jobs and schedules for which a redacted job's snapshot stays.
    sharing_code: list[str]


def redact(store: Store, ids: Sequence[JobId], actor: str, now: Millis) -> Redaction:
    """Also finishes any redaction that was cut off."""
    home = store.home
    with home.lock("redact") as taken:
        if not taken:
            raise UserError(
                f"Another `store redact`, or a backup or restore, is at work in {home.root}. Wait for it to end."
            )
        for job_id in ids:
            _check(store, job_id)
        scrub.require_room(home)
        numbers = sorted({*(job_id.number for job_id in ids), *unfinished(store.db, home)})
        related = copies.related(store.db, numbers)
        hold_if_restored(store, now)
        # Once the events are redacted, only the note says which snapshots were theirs.
        code = {word for word in _noted(home) if len(word) == _DIGEST_LENGTH}
        code |= snapshot_users.used_by(store.db, numbers) if snapshots.stored(home) else set()
        replace_file(_note_of(home), " ".join(map(str, [*numbers, *code])).encode(), durable=True)
        with store.transaction(actor, now) as transaction, _allowing_updates(store.db):
            renamed = [number for number in numbers if _redact_job(transaction, number)]
            _redact_deliveries(store.db, numbers)
            in_use = [holder.stream for holder in sorted(related) if not _redact_source(store.db, holder, numbers)]
        record_high_water(store)
        home.wake_daemon()
        submissions = [replay.read_submission(store.db, number) for number in numbers]
        with _saying_what_is_left():
            for submission in submissions:
                _remove_files(home, submission)
            sharing_code = _remove_snapshots(store, code, actor)
            remove_unfinished_copies(home)
            scrub.scrub(home)
        _note_of(home).unlink()
    jobs, schedules, scans = (
        [stream.removeprefix(kind) for stream in in_use if stream.startswith(kind)]
        for kind in ("job/", "schedule/", "scan/")
    )
    adopted = [one.number for one in submissions if not one.submitted.spec.managed]
    in_cluster = [one.number for one in submissions if one.submitted.spec.backend != LOCAL]
    unreaped = [number for number in in_cluster if _unreaped.run(store.db, number).fetchall()]
    return Redaction(sorted(map(int, jobs)), schedules, scans, renamed, adopted, unreaped, sharing_code)


def unfinished(db: sqlite3.Connection, home: Home) -> list[int]:
    """The jobs that are redacted in the log, while files may still hold their text."""
    numbers = (int(word) for word in _noted(home) if len(word) < _DIGEST_LENGTH)
    return [n for n in numbers if lookups.exists(db, JobId(n)) and replay.read_submission(db, n).submitted.redacted]


def _noted(home: Home) -> list[str]:
    """The numbers of the jobs that are being redacted, and the digests of their snapshots."""
    with suppress(FileNotFoundError):
        return _note_of(home).read_text().split()
    return []


def wait_for_end(db: sqlite3.Connection, home: Home) -> list[int]:
    """Wait until no redaction is removing files. Returns the jobs whose redaction was cut off."""
    if not unfinished(db, home):
        return []
    with home.lock("redact", wait=True):
        return unfinished(db, home)


def _note_of(home: Home) -> Path:
    return home.root / "redacting"


@Statement
def _unreaped(number: Param) -> Query:
    return select(JobRow.task).where(JobRow.number == number, col(JobRow.due_at).is_not(None))


@Statement
def _counts(number: Param) -> Query:
    """How many of a submission's jobs have not ended, and how many could not start their program."""
    return select(
        func.count() - func.count(col(JobRow.ended_at)), func.total(col(JobRow.reason) == Reason.START_ERROR.value)
    ).where(JobRow.number == number)


def _check(store: Store, job_id: JobId) -> None:
    """A job whose work has stopped for good prints nothing more, so what this finds stays true."""
    if not lookups.exists(store.db, job_id):
        raise no_such_job(job_id)
    if job_id.task != NO_TASK:
        raise UserError(f"The tasks of an array share one program. Name the whole array: {job_id.number}.")
    ((not_ended, _),) = _counts.run(store.db, job_id.number).fetchall()
    if not_ended:
        raise UserError(
            f"Job {job_id} has not ended. Wait for it, or `jobtracker cancel {job_id}`, and run this again."
        )
    for (task,) in _unreaped.run(store.db, job_id.number).fetchall():
        job = store.load(JobId(job_id.number, task))
        if job.strays_are_due or job.attempt.unconfirmed:
            raise UserError(
                f"Job {job.id} has ended, but its work has not been seen to stop, and may write more. "
                "Wait for the daemon, or run `jobtracker reconcile --until-idle`, and run this again."
            )


@contextmanager
def _allowing_updates(db: sqlite3.Connection) -> Iterator[None]:
    """Use it inside a transaction, so that no other connection ever finds the guard gone. The SQL is SQLite's own."""
    guards = db.execute("SELECT sql FROM sqlite_master WHERE name = 'events_no_update'").fetchall()
    db.execute("DROP TRIGGER IF EXISTS events_no_update")
    yield
    # That a guard is gone is the only sign that the log may have been edited, so a missing one stays missing.
    for (statement,) in guards:
        db.execute(statement)


@contextmanager
def _saying_what_is_left() -> Iterator[None]:
    try:
        yield
    except (TrackerError, OSError) as error:
        raise TrackerError(
            f"No command shows the text any more, but files still hold it until this is run again. {error}"
        ) from error


@Statement
def _overwrite(stream: Param, version: Param, data_format: Param, data: Param) -> Update:
    place = EVENTS.c.stream == stream, EVENTS.c.version == version
    return EVENTS.update().where(*place).values(format=data_format, data=data)


def _rewrite(db: sqlite3.Connection, recorded: replay.Recorded, event: ev.Event) -> None:
    if event != recorded.event:
        _, data_format, data = ev.encode_event(event)
        _overwrite.run(db, recorded.stream, recorded.version, data_format, to_json(data))


def _redact_job(transaction: Transaction, number: int) -> bool:
    """Returns whether its name was removed too."""
    db = transaction.store.db
    first = replay.read_stream(db, JobId(number).stream)[0]
    if first.event.redacted:
        return False
    ((_, start_errors),) = _counts.run(db, number).fetchall()
    old = replay.Submission(number, first.at, first.event)
    new = old._replace(submitted=redact_submission(first.event, could_not_start=bool(start_errors)))
    _rewrite(db, first, new.submitted)
    for task in old.tasks:
        job = old.job(task)
        stream = replay.read_stream(db, job.id.stream, job.version)
        events = redact_events(job, [(recorded.event, recorded.at) for recorded in stream])
        for recorded, event in zip(stream, events, strict=True):
            _rewrite(db, recorded, event)
        job = apply_all(new.job(task), zip(events, (recorded.at for recorded in stream), strict=True))
        transaction.append(job, [ev.Redacted()], every_attempt=True)
    return new.submitted.spec.name != old.submitted.spec.name


def _redact_deliveries(db: sqlite3.Connection, numbers: Sequence[int]) -> None:
    for name in streams.stream_names(db, "receiver"):
        for recorded in changes.of_receiver(db, f"receiver/{name}", 0):
            if isinstance(event := recorded.event, ev.DeliverySetAside) and JobId.parse(event.job).number in numbers:
                _rewrite(db, recorded, replace(event, cause=REDACTED))


def _redact_source(db: sqlite3.Connection, holder: copies.Holder, numbers: Sequence[int]) -> bool:
    """Redact a schedule that has been removed, or a scan that has ended. Returns whether the holder is now clean."""
    first, *later = replay.read_stream(db, holder.stream, holder.version - 1)
    if isinstance(first.event, ev.Submitted):
        return first.event.redacted
    if not (end := next((one for one in later if isinstance(one.event, ev.ScheduleRemoved | ev.ScanEnded)), None)):
        return False
    source = replace(first.event, spec=redact_spec(first.event.spec))
    _rewrite(db, first, replace(source, request={}) if isinstance(source, ev.ScheduleAdded) else source)
    if isinstance(end.event, ev.ScanEnded):
        _rewrite(db, end, redact_results(end.event, set(map(str, numbers))))
    return True


def _remove_snapshots(store: Store, digests: set[str], actor: str) -> list[str]:
    """Returns the streams of the other jobs and schedules that keep any of them."""
    if not digests:
        return []
    since, users = store.last_seq(), snapshot_users.users(store.db, pruned_jobs(store.db))
    unneeded = {digest: snapshots.path_of(store.home, digest) for digest in digests - users.keys()}
    snapshot_users.remove(store, unneeded, since, actor)
    return [stream for digest in sorted(digests) for stream in users.get(digest, ())]


def _remove_files(home: Home, submission: replay.Submission) -> None:
    """Its logs and collected files, and the scripts, code and results of local attempts that are not reaped."""
    uid = submission.submitted.uid
    group = archive.job_folder(home, JobId(submission.number).key(uid)).parent
    for folder, remove in ((group, removal.remove_logs), (home.attempts, removal.remove)):
        if folder.exists():
            # Each name holds the job's key, which ends with the uid.
            for path in [path for path in folder.iterdir() if f"-{uid}" in path.name]:
                remove(path)
            sync_folder(folder)
