"""Backups, putting one back, and noticing that the store has been put back to an older copy.

A job that waits in an old copy may have run since the copy was made, so it comes back held. A job that runs in the copy
is held too if its work has gone. Schedules come back paused.
"""

import os
import shutil
import sqlite3
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import reduce
from pathlib import Path

from sqlmodel import col, select

from jobtracker.domain import events as ev
from jobtracker.domain.decide import plan
from jobtracker.domain.errors import TrackerError, UserError
from jobtracker.domain.job import apply
from jobtracker.domain.policy import Policy
from jobtracker.domain.states import JobId
from jobtracker.domain.units import MIB, Millis
from jobtracker.files.home import Home, sync_folder
from jobtracker.files.removal import holding_flag, remove
from jobtracker.store import bulk, lookups, ownership, streams
from jobtracker.store.connection import connect, format_of
from jobtracker.store.statements import Param, Query, Statement
from jobtracker.store.tables import EventRow
from jobtracker.store.writer import Store, Transaction

_ACTOR = "restore"
_BACKING_UP, _RESTORING, _IN_USE = ".backup-", ".restoring", "in-use"


def backup(store: Store, destination: Path, now: Millis) -> None:
    """Copy the store to a file, in which jobs are already held and schedules paused.

    An earlier backup of the same store is replaced, once the new one is whole.
    """
    with _keeping_redactions_out(store.home) if _is_beside(store.home, destination) else nullcontext():
        _write_backup(store, destination, now)


def _keeping_redactions_out(home: Home) -> AbstractContextManager[bool]:
    """A redaction would take a copy that is being made in the store's folder for a leftover, and remove it."""
    return home.lock("redact", wait=True)


def _is_beside(home: Home, file: Path) -> bool:
    return os.path.realpath(file.parent) == os.path.realpath(home.root)


def _write_backup(store: Store, destination: Path, now: Millis) -> None:
    if destination.is_dir():
        raise UserError(f"{destination} is a folder. Name a new file.")
    if (replaces := destination.exists()) and not _is_earlier_backup(store, destination):
        raise UserError(
            f"{destination} already exists, and is not an earlier backup of this store, or has history that a restore "
            "took from the store. Move it away, or name a new file."
        )
    try:
        with _scratch_for(destination) as home:
            with closing(sqlite3.connect(home.database)) as copy:
                store.db.backup(copy)
            if replaces and (damage := _damage_in(home.database)):
                raise TrackerError(
                    f"The store is damaged, so the backup {destination} was left as it is: {damage}",
                    "Run `jobtracker store verify`.",
                )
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


@contextmanager
def _scratch_for(destination: Path) -> Iterator[Home]:
    """A folder in which to make the copy. Those that killed backups to the same file have left are removed."""
    prefix = f"{_BACKING_UP}{zlib.crc32(os.fsencode(destination.name)):08x}-"
    for left in map(Home, destination.parent.glob(f"{prefix}*")):
        # Another account's leftover is no reason to go without a backup.
        with suppress(OSError), holding_flag(left.root / _IN_USE, wait=False) as is_abandoned:
            # A backup that has no copy yet may be about to hold its flag.
            if is_abandoned and left.database.exists():
                remove(left.root)
    try:
        scratch = Path(tempfile.mkdtemp(prefix=prefix, dir=destination.parent))
        (scratch / _IN_USE).touch()
    except OSError as error:
        raise UserError(f"Cannot write to {destination.parent}: {error.strerror}. Name another place.") from None
    try:
        with holding_flag(scratch / _IN_USE):
            yield Home(scratch)
    finally:
        remove(scratch)


@Statement
def _last_copied() -> Query:
    """The newest event, but for those that making the backup has added."""
    columns = select(EventRow.seq, EventRow.stream, EventRow.at)
    return columns.where(EventRow.actor != _ACTOR).order_by(col(EventRow.seq).desc()).limit(1)


@Statement
def _numbered(seq: Param) -> Query:
    return select(EventRow.seq, EventRow.stream, EventRow.at).where(EventRow.seq == seq)


def _is_earlier_backup(store: Store, path: Path) -> bool:
    """Whether the store has all the history that the file has, and the file is no store's database."""
    real = path.resolve()
    beside = Home(real.parent)
    in_use = real == beside.database and beside.high_water.exists()
    if in_use or not real.is_file() or real.samefile(store.home.database) or os.path.exists(f"{real}-wal"):
        return False
    try:
        with closing(sqlite3.connect(f"{real.as_uri()}?immutable=1", uri=True)) as db:
            last = _last_copied.run(db).fetchall() if format_of(db, real) else None
    except (sqlite3.Error, TrackerError):
        return False
    return last is not None and all(_numbered.run(store.db, event[0]).fetchall() == [event] for event in last)


def _damage_in(database: Path) -> str | None:
    try:
        with closing(connect(database)) as db:
            (found,) = db.execute("PRAGMA quick_check(1)").fetchone() if format_of(db, database) else ("it is empty",)
    except sqlite3.DatabaseError as error:
        return str(error)
    except TrackerError:
        return "it is not a store that this version can read"
    return None if found == "ok" else " ".join(found.split())


def remove_unfinished_copies(home: Home) -> None:
    """Those that a backup or a restore has left in the store's folder, if it was killed. Hold the lock `redact`."""
    for folder in (*home.root.glob(f"{_BACKING_UP}*"), *home.root.glob(_RESTORING)):
        remove(folder)


def put_back(home: Home, source: Path, now: Millis, *, force: bool) -> None:
    """Make a backup the store's database, owned as its folder is. With `force`, it takes the place of one."""
    if not os.geteuid() and not home.root.exists():
        raise UserError(
            f"There is no folder {home.root}, so nothing shows whose the store is to be. Make it first, as with "
            f"`install -d -m 700 -o jobtracker {home.root}`."
        )
    if home.database.exists() and source.exists() and source.samefile(home.database):
        raise UserError(f"{source} is the store itself. Name a backup.")
    ownership.make_locks(home, for_new_store=True)
    owner, staged = ownership.other_owner(home), Home(home.root / _RESTORING)
    with _keeping_redactions_out(home), home.lock() as taken:
        if not taken:
            raise UserError(
                f"A reconciler is at work on {home.root}. Stop the daemon or the timer, and run this again."
            )
        try:
            _stage(source, staged, now)
            if not force and home.database.exists() and home.database.stat().st_size:
                raise UserError(
                    f"{home.database} exists, and what it has recorded since the backup would be lost. "
                    "Take a backup of it if you can, and add --force."
                )
            if owner:
                os.chown(staged.database, *owner, follow_symlinks=False)
            for stale in (f"{home.database}-wal", f"{home.database}-shm", home.inodes):
                Path(stale).unlink(missing_ok=True)
            os.replace(staged.database, home.database)
            home.make_private()
            sync_folder(home.root)
        finally:
            shutil.rmtree(staged.root, ignore_errors=True)
            if owner:
                ownership.hand_over(home, owner)
    with closing(Store(home)) as store:
        record_high_water(store)


def _stage(source: Path, staged: Home, now: Millis) -> None:
    """Make a checked copy of a backup, in the current format and with its jobs held."""
    shutil.rmtree(staged.root, ignore_errors=True)
    staged.create()
    if not source.is_file():
        raise UserError(f"{source} is not a file. Name one that `jobtracker store backup` wrote.")
    if os.path.exists(f"{source}-wal") and os.path.getsize(f"{source}-wal"):
        raise UserError(f"Part of {source} is in {source.name}-wal. Name a copy that `jobtracker store backup` wrote.")
    shutil.copyfile(source, staged.database)
    if damage := _damage_in(staged.database):
        raise UserError(f"Cannot restore {source}: {damage}. Name another backup.")
    with closing(Store(staged)) as copied, copied.transaction(_ACTOR, now) as transaction:
        _hold_all(transaction)
    staged.database.chmod(0o600)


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
