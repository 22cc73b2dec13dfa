"""Backups, and noticing that the store has been put back to an older copy.

A job that waits in an old copy may have run since the copy was made, so it comes back held. A job that runs in the copy
is held too if its work has gone. Schedules come back paused.
"""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from functools import reduce
from pathlib import Path

from jobtracker.domain import events as ev
from jobtracker.domain.decide import plan
from jobtracker.domain.errors import TrackerError, UserError
from jobtracker.domain.job import apply
from jobtracker.domain.policy import Policy
from jobtracker.domain.states import JobId
from jobtracker.domain.units import MIB, Millis
from jobtracker.files.home import Home, sync_folder
from jobtracker.store import bulk, lookups, streams
from jobtracker.store.writer import Store, Transaction

_ACTOR = "restore"


def backup(store: Store, destination: Path, now: Millis) -> None:
    """Copy the store to a new file, in which jobs are already held and schedules paused."""
    if destination.is_dir():
        raise UserError(f"{destination} is a folder. Name a new file.")
    if destination.exists():
        raise UserError(f"{destination} already exists. Name a new file.")
    try:
        scratch = Path(tempfile.mkdtemp(prefix=".backup-", dir=destination.parent))
    except OSError as error:
        raise UserError(f"Cannot write to {destination.parent}: {error.strerror}. Name another place.") from None
    try:
        home = Home(scratch)
        with closing(sqlite3.connect(home.database)) as copy:
            store.db.backup(copy)
        with closing(Store(home)) as copied, copied.transaction(_ACTOR, now) as transaction:
            _hold_all(transaction)
        home.database.chmod(0o600)
        os.replace(home.database, destination)
        sync_folder(destination.parent)
    except (sqlite3.Error, TrackerError) as error:
        cause = error.__cause__ or error.__context__ or error
        if not getattr(cause, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            raise
        remedy = f"Check that {destination.parent} has room for {store.home.database.stat().st_size / MIB:,.1f} MiB."
        raise TrackerError(f"Cannot write the backup {destination}: {cause}", remedy) from None
    finally:
        shutil.rmtree(scratch)


def record_high_water(store: Store) -> None:
    """Write the number of the newest event to a file beside the store. Call this before acting on that event.

    A restore replaces the database and not that file, so a log that ends before the number is an older copy.
    """
    descriptor = os.open(store.home.high_water, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        os.pwrite(descriptor, b"%20d\n" % store.last_seq(), 0)
    finally:
        os.close(descriptor)


def hold_if_restored(store: Store, now: Millis) -> int:
    """If the store is an older copy, hold its jobs and pause its schedules. Returns how many jobs were held.

    Call it before any other write, since new events would bring the log up to its mark and hide the restore.
    """
    if not _is_behind_its_mark(store):
        return 0
    with store.transaction(_ACTOR, now) as transaction:
        held = _hold_all(transaction) if _is_behind_its_mark(store) else 0
    record_high_water(store)
    return held


def _is_behind_its_mark(store: Store) -> bool:
    with suppress(OSError, ValueError):
        return int(store.home.high_water.read_bytes()) > store.last_seq()
    return False


def _hold_all(transaction: Transaction) -> int:
    """In one transaction, since the first to be committed may bring the log up to its mark."""
    store, now, held = transaction.store, transaction.now, 0
    for number in lookups.unfinished_numbers(store.db):
        for group in bulk.unfinished(store, JobId(number)):
            job = group.load(store)
            if not job.spec.managed:
                continue
            # Whether a launched job is held depends on whether its work is still there.
            holds = not job.held and not job.is_launched
            events: list[ev.JobEvent] = [ev.BackedUp(), ev.SuspendRequested()] if holds else [ev.BackedUp()]
            after = reduce(lambda job, event: apply(job, event, now), events, job)
            transaction.append_alike(job, group.tasks, events + plan(after, None, now, Policy())[0])
            if holds:
                held += len(group.tasks)
    for name in streams.stream_names(store.db, "schedule"):
        last = streams.read_last(store.db, f"schedule/{name}")
        if last and isinstance(last.event, ev.ScheduleAdded | ev.ScheduleResumed):
            transaction.append_to(last.stream, ev.SchedulePaused())
    return held
