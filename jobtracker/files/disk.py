"""Keep the last of the store's disk for recording stops and ends.

Below the *reserve* of free space no job starts. Then logs give way, and last of all submissions. The marks differ so
that a log which has filled the disk leaves it clearly short, not at the edge.

Other programs can still fill the disk, so some room is really held, in the *ballast*: a file that is cut shorter when
the store needs room, and a few empty files for their inodes. Until it can be made whole again the disk counts as short,
which is also how a quota is noticed. Its first line is `store.reserve`, for the programs that read no config.
"""

import errno
import fcntl
import os
from contextlib import suppress
from typing import NamedTuple

from jobtracker.domain.errors import TrackerError
from jobtracker.domain.units import MIB, format_size
from jobtracker.files.home import Home

_PRUNING = "`jobtracker store prune` removes logs, and names the largest."
REMEDY = f"Make room on it, or lower store.reserve; {_PRUNING}"
# The shares of the reserve that logs leave free, and that everything but stops and ends does.
_AFTER_LOGS, _AFTER_ALL = 0.75, 0.5
_LARGEST_BALLAST, _SPARE_INODES = 16 * MIB, 16
_FIRST_LINE = 21
# What opening the store takes, for SQLite's shared memory and a few small files.
_TO_OPEN, _INODES_TO_OPEN = MIB // 8, 4


class Space(NamedTuple):
    """One filesystem's size, its free bytes and inodes, and the reserve of each, which is 0 if the total is unknown."""

    size: int
    free: int
    reserve: int
    free_inodes: int
    inode_reserve: int

    def lack(self, share: float = 1, wanted: int = 0) -> str | None:
        """What would be missing from this `share` of the reserve, after `wanted` more bytes."""
        if self.reserve * share > self.size:
            return f"is smaller than its reserve of {format_size(self.reserve)}"
        if self.reserve and self.free - wanted < self.reserve * share:
            return f"is down to its reserve of {format_size(self.reserve)}"
        if self.free_inodes < self.inode_reserve * share:
            return f"is down to its reserve of {self.inode_reserve:,} inodes"
        return None


def is_no_room(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def default_reserve(total: int) -> int:
    """A twentieth of the disk, from 32 to 256 MiB, and never more than a quarter of it."""
    return min(max(total // 20 // MIB, 32) * MIB, 256 * MIB, total // 4)


def space_at(folder: os.PathLike[str], reserve: int = 0) -> Space:
    """Here and below, a `reserve` of 0 stands for the default."""
    try:
        found = os.statvfs(folder)
    except OSError:
        return Space(0, 0, 0, 0, 0)
    total = found.f_blocks * found.f_frsize
    reserve = total and (reserve or default_reserve(total))
    return Space(total, found.f_bavail * found.f_frsize, reserve, found.f_favail, min(found.f_files // 10, 1000))


def shortage(home: Home, reserve: int | None = None) -> str | None:
    """What keeps jobs from starting, if anything. The words stay the same for as long as it lasts."""
    published, held = _read_ballast(home)
    reserve = published if reserve is None else reserve
    if lack := _lack_for_store(home, reserve, held, 1):
        return f"the store's disk {lack}"
    lack = space_at(home.logs, reserve).lack()
    return lack and f"the disk of the store's logs {lack}"


def logs_have_room(home: Home, wanted: int = 0) -> bool:
    """Also after `wanted` more bytes."""
    reserve, held = _read_ballast(home)
    space = space_at(home.logs, reserve)
    if space.lack(_AFTER_LOGS, wanted):
        return False
    return not _is_drawn(held, space) or not _lack_for_store(home, reserve, held, _AFTER_LOGS)


def can_spare(home: Home, size: int, *, for_logs: bool = False) -> bool:
    """Whether enough for stops and ends would be left after writing this much. A large reserve does not add to that."""
    space = space_at(home.logs if for_logs else home.root)
    if not space.lack(_AFTER_ALL, size):
        return True
    reserve = _read_ballast(home)[0]
    return 0 < reserve < space.reserve and not space._replace(reserve=reserve).lack(_AFTER_ALL, size)


def require_room(home: Home, size: int) -> None:
    """Refuse a submission of about `size` bytes that would take the room for stopping jobs."""
    if not can_spare(home, size):
        raise TrackerError(
            "The store's disk has too little room for this, so nothing was submitted", f"Make room on it; {_PRUNING}"
        )


def hold_ballast(home: Home, reserve: int) -> bool:
    """Publish the reserve, and fill the ballast, which may be sparse in a copy. Returns whether there was room."""
    with suppress(OSError):
        home.ballast.parent.mkdir(mode=0o700, exist_ok=True)
        with open(os.open(home.ballast, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as ballast:
            ballast.write(b"%*d\n" % (_FIRST_LINE - 1, reserve))
        if not (space := space_at(home.root, reserve)).lack(_AFTER_ALL):
            _fill_ballast(home, _ballast_size(space))
            return True
    return False


def make_room(home: Home, *, to_open: bool = False) -> None:
    """If the disk is full, free enough for a few small files, or `to_open` the store."""
    space = space_at(home.root)
    if (space.inode_reserve and space.free_inodes < _INODES_TO_OPEN) or not _fits(home, _TO_OPEN // 2):
        cut_ballast(home, _TO_OPEN, is_vital=to_open)
        with suppress(OSError):
            for name in [name for name in os.listdir(home.ballast.parent) if name.isdecimal()][:_INODES_TO_OPEN]:
                os.unlink(home.ballast.with_name(name))


def note_failed_write(home: Home) -> None:
    """A write has found no room, so free half of the ballast. Under a quota, nothing else would draw on the rest."""
    reserve, held = _read_ballast(home)
    cut_ballast(home, (held or 0) // 2, is_vital=not space_at(home.root, reserve).lack())


def cut_ballast(home: Home, size: int, *, is_vital: bool = False) -> None:
    """Set room free. The ballast's second half is only for what the store cannot go on without."""
    keep = 0 if is_vital else _ballast_size(space_at(home.root, _read_ballast(home)[0])) // 2
    with suppress(OSError), open(home.ballast, "r+b", buffering=0) as ballast:
        fcntl.flock(ballast, fcntl.LOCK_EX)
        held = ballast.seek(0, os.SEEK_END)
        ballast.truncate(min(max(held - size, keep, _FIRST_LINE), held))


def _read_ballast(home: Home) -> tuple[int, int | None]:
    """The reserve that it names, and its size. That is None if no reconciler has made it."""
    try:
        descriptor = os.open(home.ballast, os.O_RDONLY)
        try:
            return int(os.read(descriptor, _FIRST_LINE)), os.lseek(descriptor, 0, os.SEEK_END)
        finally:
            os.close(descriptor)
    except (OSError, ValueError):
        return 0, None


def _ballast_size(space: Space) -> int:
    return max(min(space.reserve // 4, _LARGEST_BALLAST), _FIRST_LINE)


def _is_drawn(held: int | None, space: Space) -> bool:
    return held is not None and held < _ballast_size(space)


def _lack_for_store(home: Home, reserve: int, held: int | None, share: float) -> str | None:
    """Whoever finds room again refills the ballast, so a shortage ends even where no reconciler runs."""
    space = space_at(home.root, reserve)
    if (lack := space.lack(share)) or not _is_drawn(held, space):
        return lack
    try:
        _fill_ballast(home, _ballast_size(space))
    except OSError as error:
        if is_no_room(error):
            return "is at the end of its owner's quota"
    return space_at(home.root, reserve).lack(share)


def _fill_ballast(home: Home, size: int) -> None:
    with open(home.ballast, "r+b", buffering=0) as ballast:
        fcntl.flock(ballast, fcntl.LOCK_EX)
        for name in set(map(str, range(_SPARE_INODES))).difference(os.listdir(home.ballast.parent)):
            home.ballast.with_name(name).touch(0o600)
        kept = ballast.seek(0, os.SEEK_END)
        try:
            # Half as much again must fit, or taking back what was just set free would count as room.
            os.posix_fallocate(ballast.fileno(), 0, size if kept >= size else size + size // 2)
            kept = size
        finally:
            ballast.truncate(kept)


def _fits(home: Home, size: int) -> bool:
    """Whether a new file of this size can be written just now. Only trying shows a quota."""
    try:
        descriptor = os.open(home.root, os.O_WRONLY | os.O_TMPFILE, 0o600)
        try:
            os.posix_fallocate(descriptor, 0, size)
        finally:
            os.close(descriptor)
    except OSError as error:
        return not is_no_room(error)
    return True
