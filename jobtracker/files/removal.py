"""Remove files of the store that other programs may be using: the reconciler, or another `store` command."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from jobtracker.files import archive


def remove(path: Path) -> None:
    """Remove a file, or a folder with all that it holds. What another program removes first counts as removed."""

    def raise_unless_gone(_call: object, _path: str, raised: tuple[object, BaseException, object]) -> None:
        if not isinstance(raised[1], FileNotFoundError):
            raise raised[1]

    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, onerror=raise_unless_gone)
    else:
        path.unlink(missing_ok=True)


def remove_logs(folder: Path) -> None:
    """Remove an ended job's folder. A copy of an owed log would make it again, so one under way is waited for."""
    for flag in archive.files_in(folder, ".owed"):
        with holding_flag(flag):
            flag.unlink(missing_ok=True)
    remove(folder)


@contextmanager
def holding_flag(flag: Path, *, wait: bool = True) -> Iterator[bool]:
    """Yields whether the file exists and is now held. One program holds it at a time."""
    with ExitStack() as stack:
        try:
            fcntl.flock(stack.enter_context(open(flag, "r+b")), fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            is_held = flag.exists()
        except (FileNotFoundError, BlockingIOError):
            is_held = False
        yield is_held
