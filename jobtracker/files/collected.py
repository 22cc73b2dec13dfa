"""The files that were collected from one pod, beside the job's logs.

`ATTEMPT.RANK.files.tar` is an ordinary tar file. `ATTEMPT.RANK.files` is its index, in JSON, and is written last: a
collection without one was cut off, and is made again if the pod is still there.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import TypedDict

from jobtracker.files.archive import job_folder
from jobtracker.files.home import Home


class Entry(TypedDict):
    """`offset` is where in the tar file its content begins."""

    path: str
    size: int
    executable: bool
    mtime: int
    offset: int
    crc32: int


class Index(TypedDict):
    files: list[Entry]
    # The places, among the job's globs, of those that matched.
    matched: list[int]
    gaps: list[str]
    # Of the tar file.
    sha256: str


class PodFiles:
    def __init__(self, home: Home, key: str, attempt: int, rank: int) -> None:
        self.index_path = job_folder(home, key) / f"{attempt}.{rank}.files"
        self.tar = self.index_path.with_name(f"{self.index_path.name}.tar")

    def index(self) -> Index | None:
        """None if it is missing or damaged."""
        with suppress(FileNotFoundError, ValueError):
            index: Index = json.loads(self.index_path.read_bytes())
            if isinstance(index, dict) and index.keys() == Index.__required_keys__:
                return index
        return None

    def faults(self) -> Iterator[str]:
        """For one that has files on record. Each names the file that is missing or damaged."""
        if (index := self.index()) is None:
            yield f"{self.index_path} is missing or damaged"
            return
        try:
            with open(self.tar, "rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != index["sha256"]:
                    yield f"{self.tar} is damaged"
        except FileNotFoundError:
            yield f"{self.tar} is missing"
