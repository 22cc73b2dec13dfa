"""Keep a store's files usable by the account that it belongs to, when root works on it too.

Root may read and change another account's store, and what that makes is given to the account. If root reconciles it,
there is only a warning to give: local jobs then run as root, and go on writing files after the command has ended.
"""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jobtracker.domain.errors import TrackerError
from jobtracker.files.home import Home, user_name

_DATABASE = ("jobtracker.db", "jobtracker.db-wal", "jobtracker.db-shm")
# A reconciler cannot do without these. The rest it replaces, or does not open.
_NEEDED = (*_DATABASE, "high-water", "format.lock", "reconciler.lock", "doorbell", "logs", "local")
_MADE = (*_NEEDED, "inodes", "metrics.json", "redacting")
_LOCKS = ("format.lock", "reconciler.lock", "rebuild.lock", "redact.lock")


class Account(NamedTuple):
    uid: int
    gid: int


def other_owner(home: Home) -> Account | None:
    """If this process is root's, and the store is another account's: that account."""
    # Root can have a store of its own in another's folder, as in a container with a mounted one.
    owner, made = _other_owner_of_folder(home), (home.database, home.root / "format.lock")
    return owner if owner and any(found and found.st_uid for found in map(_stat, made)) else None


def _other_owner_of_folder(home: Home) -> Account | None:
    folder = None if os.geteuid() else _stat(home.root, follow=True)
    return Account(folder.st_uid, folder.st_gid) if folder and folder.st_uid else None


def check_owners(home: Home, *, for_writing: bool = False) -> None:
    """Raises if the store's account cannot use one of its files, because that file is another's."""
    if not (folder := _stat(home.root, follow=True)):
        return
    me = os.geteuid()
    if me and folder.st_uid != me:
        wanted = os.R_OK | os.X_OK | (os.W_OK if for_writing else 0)
        if stat.S_ISDIR(folder.st_mode) and not os.access(home.root, wanted, effective_ids=True):
            owner = user_name(folder.st_uid)
            raise TrackerError(
                f"Cannot use the store {home.root}: it belongs to {owner}",
                f"Run this as {owner}, or if the store should be yours, have root run `{_chown(home, me)}`.",
            )
    elif me or other_owner(home):
        _check_files(home, folder.st_uid, (home.root / name for name in _NEEDED))
        if for_writing:
            _check_files(home, folder.st_uid, home.logs.glob("[0-9]*"))


def wrong_owner(home: Home, path: Path) -> TrackerError | None:
    """The error for a file that could not be opened, if its owner or that of its folder is the cause."""
    try:
        _check_files(home, home.root.stat().st_uid, (path.parent, path))
    except TrackerError as error:
        return error
    return None


def make_locks(home: Home, *, for_new_store: bool = False) -> None:
    """Locks are made on first use and then stay, so for another's store they are made beforehand, as its own.

    With `for_new_store`, a folder that has held no store gets them too, which makes the store its owner's.
    """
    is_new = for_new_store and not _stat(home.root / "format.lock")
    if owner := _other_owner_of_folder(home) if is_new else other_owner(home):
        for name in _LOCKS:
            with suppress(OSError):
                descriptor = os.open(home.root / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
                try:
                    os.fchown(descriptor, *owner)
                finally:
                    os.close(descriptor)


def hand_over(home: Home, owner: Account, *, snapshots_too: bool = False) -> None:
    """Give the account what root has made in its folder. A link is left alone, since it may lead anywhere."""
    code = (home.code, *home.code.glob("*")) if snapshots_too and not home.code.is_symlink() else ()
    inherited = () if home.environments.is_symlink() else (home.environments, *home.environments.glob("*"))
    for path in (*(home.root / name for name in _MADE), *home.root.glob("*.lock"), *code, *inherited):
        found = _stat(path)
        if found and not found.st_uid and (stat.S_ISDIR(found.st_mode) or found.st_nlink == 1):
            with suppress(FileNotFoundError):
                os.chown(path, *owner, follow_symlinks=False)


def warning_to_root(home: Home) -> str | None:
    """If root is about to reconcile another account's store."""
    if not (owner := other_owner(home)):
        return None
    name = user_name(owner.uid)
    return (
        f"The store {home.root} belongs to {name}. Local jobs will run as root, and leave files that {name} cannot "
        f"use until you run `{_chown(home, owner.uid)}`. Better run this with `sudo -u {name}`."
    )


def _check_files(home: Home, owner: int, paths: Iterable[Path]) -> None:
    for path in paths:
        if (found := _stat(path, follow=True)) and found.st_uid != owner and not _is_usable(path, found):
            raise TrackerError(
                f"{path} belongs to {user_name(found.st_uid)}, so {user_name(owner)} cannot use the store",
                f"Have root run `{_chown(home, owner)}`.",
            )


def _is_usable(path: Path, found: os.stat_result) -> bool:
    if os.geteuid():
        return os.access(path, os.R_OK | os.W_OK, effective_ids=True) or not path.exists()
    # Root can use anything, so it judges by the mode.
    return bool(found.st_mode & (stat.S_IWOTH | (stat.S_IWGRP if found.st_gid else 0)))


def _chown(home: Home, uid: int) -> str:
    import shlex

    return shlex.join(["chown", "-R", user_name(uid), os.path.realpath(home.root)])


def _stat(path: Path, *, follow: bool = False) -> os.stat_result | None:
    try:
        return os.stat(path, follow_symlinks=follow)
    except OSError:
        return None
