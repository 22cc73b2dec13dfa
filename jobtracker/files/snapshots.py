"""The store's snapshots of code: one tar file for each content, named by its SHA-256, in `code/` beside the logs.

One arrives in pieces, under a name that its sender has made up, and gets its own only once it is whole and on disk.
"""

import hashlib
import os
import re
import time
from contextlib import suppress
from pathlib import Path

from jobtracker.domain.errors import UserError
from jobtracker.files.archive import files_in
from jobtracker.files.home import Home, start_writing_out, sync_folder

# For this long a piece may be followed by the next, and a snapshot by the job that uses it.
_FRESH_SECONDS = 3600
_AGAIN = "Submit it again."


def path_of(home: Home, digest: str) -> Path:
    return home.code / f"{_checked(digest, 64)}.tar"


def stored(home: Home) -> dict[str, Path]:
    """By digest."""
    return {path.stem: path for path in files_in(home.code, ".tar")}


def renew(home: Home, digest: str) -> bool:
    """Whether the store has it, undamaged. If so, it now counts as fresh."""
    with suppress(FileNotFoundError):
        os.utime(path := path_of(home, digest))
        return digest_of(path) == digest
    return False


def is_fresh(path: Path) -> bool:
    with suppress(FileNotFoundError):
        return abs(time.time() - path.stat().st_mtime) < _FRESH_SECONDS
    return False


def size_of(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return 0


def digest_of(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_piece(home: Home, upload: str, offset: int, data: bytes) -> None:
    """It is safe to repeat."""
    if not offset:
        remove_abandoned(home)
    home.create()
    home.code.mkdir(mode=0o700, exist_ok=True)
    with open(os.open(_part(home, upload), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        if file.seek(0, os.SEEK_END) < offset:
            raise UserError(f"An earlier piece of the code is missing. {_AGAIN}")
        file.seek(offset)
        file.write(data)
        file.flush()
        start_writing_out(file.fileno(), offset, len(data))


def finish(home: Home, upload: str, digest: str) -> None:
    """It is safe to repeat."""
    part, path = _part(home, upload), path_of(home, digest)
    if not part.exists() and renew(home, digest):
        return
    if not part.exists() or digest_of(part) != digest:
        part.unlink(missing_ok=True)
        raise UserError(f"The code did not arrive whole, or a file changed while it was sent. {_AGAIN}")
    with open(part, "rb") as file:
        os.fsync(file.fileno())
    part.replace(path)
    sync_folder(home.code)
    sync_folder(home.root)


def remove_abandoned(home: Home) -> None:
    for part in files_in(home.code, ".part"):
        if not is_fresh(part):
            part.unlink(missing_ok=True)


def _part(home: Home, upload: str) -> Path:
    return home.code / f"{_checked(upload, 32)}.part"


def _checked(name: str, length: int) -> str:
    if not re.fullmatch(f"[0-9a-f]{{{length}}}", name):
        raise UserError(f"A snapshot's name is not valid. Give {length} hexadecimal digits, in lower case.")
    return name
