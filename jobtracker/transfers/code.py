"""Put a job's snapshot in place in one pod, whole or not at all.

It is unpacked in a folder of its own. Only once the tracker has seen that succeed does a second script give
that folder the name that the job waits for.
"""

import hashlib
import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from jobtracker.domain.job import Job
from jobtracker.domain.podspec import CODE
from jobtracker.files import snapshots
from jobtracker.files.collected import PodFiles
from jobtracker.files.home import Home
from jobtracker.transfers.script import NOT_FOUND, Script, Shell, run

_PIECE = 2**17

# Given the scratch folder, the part's name, and a folder within that. Its input begins with a line that has the size,
# if the cluster cannot pass on the end of an input: busybox's `head` would otherwise slow it by a third.
_UNPACK = f"""\
cd "$1" || exit; [ -e {CODE} ] && exit
command -v tar >/dev/null || {{ echo "there is no tar" >&2; exit {NOT_FOUND}; }}
[ -e "$2" ] || rm -rf part.*; mkdir -p "$2/$3" && echo ready && read size || exit
if [ "$size" ]; then head -c $size | tar -xof - -C "$2/$3"; else tar -xof - -C "$2/$3"; fi
"""
_COMMIT = f"""cd "$1" && {{ [ -z "$3" ] || chmod -R a+rwX "$2"; }} && {{ [ -e {CODE} ] || mv "$2" {CODE}; }}"""


class DamagedError(Exception):
    """A file of the store is not as it was written."""


class _Archive(NamedTuple):
    title: str
    path: Path
    digest: str
    folder: str = "."


def send_code(shell: Shell, work: str, home: Home, job: Job, rank: int, *, for_other_user: bool = False) -> None:
    """It ends up in `work`/code. It is safe to repeat. `for_other_user`: the job may run under another uid."""
    part = f"part.{os.urandom(8).hex()}"
    for archive in _archives(home, job, rank):
        try:
            size = archive.path.stat().st_size
        except FileNotFoundError:
            raise DamagedError(f"{archive.title} is missing from the store") from None
        with Script(shell, _UNPACK, work, part, archive.folder) as script:
            if is_wanted := script.record() == b"ready":
                script.feed(chain([b"\n" if script.can_end_input else b"%d\n" % size], _checked_pieces(archive)))
            script.finish()
        if not is_wanted:
            return
    run(shell, _COMMIT, work, part, "open" if for_other_user else "")


def _archives(home: Home, job: Job, rank: int) -> Iterator[_Archive]:
    """A job that continues also gets the files that were last collected from this rank."""
    assert job.spec.code
    yield _Archive("its snapshot", snapshots.path_of(home, job.spec.code.digest), job.spec.code.digest)
    earlier = [one for one in job.attempts[:-1] if job.spec.continue_ and one.files and rank in one.files.ranks]
    for attempt in earlier[-1:]:
        files, title = PodFiles(home, job.key, attempt.number, rank), f"what attempt {attempt.number} collected"
        if (index := files.index()) is None:
            raise DamagedError(f"{title} is missing from the store")
        yield _Archive(title, files.tar, index["sha256"], job.spec.workdir or ".")


def _checked_pieces(archive: _Archive) -> Iterator[bytes]:
    with open(archive.path, "rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != archive.digest:
            raise DamagedError(f"{archive.title} is damaged")
        file.seek(0)
        while piece := file.read(_PIECE):
            yield piece
