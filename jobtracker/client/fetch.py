"""Write a job's collected files into a folder: each whole or not at all, and none outside it."""

import json
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from jobtracker.client.code import SNAPSHOT_TIME
from jobtracker.client.connection import Connection
from jobtracker.client.transfer import Watcher
from jobtracker.client.waiting import Waiter
from jobtracker.domain.errors import NotFoundError, TrackerError, UserError, quote, some_of
from jobtracker.domain.requests.files import FileJson, FileList, FileQuery
from jobtracker.domain.states import NO_TASK, JobId


class Fetched(NamedTuple):
    """`gaps` say what the job could not keep, and `failures` what it kept but could not be written here."""

    paths: list[Path]
    size: int
    gaps: list[str]
    failures: list[str]


def fetch(connection: Connection, job_id: JobId, folder: Path, query: FileQuery, watcher: Watcher) -> Fetched:
    """Each task of a whole array gets a subfolder, named by its id. Of ranks with the same path, the lowest wins."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Name one, or a path that does not exist yet.")
    with Waiter(connection) as waiter:
        waiter.patience.on_note = watcher.on_note
        fetching = _Fetching(connection, waiter, watcher, folder)
        if job_id.task != NO_TASK or "task_counts" not in connection.history.show_job(job_id):
            fetching.add(job_id, folder, query)
        else:
            lines = connection.history.export_jobs({"id": [str(job_id)], "sort": ["id"]})
            fetching.add_tasks([JobId.parse(json.loads(line)["id"]) for line in lines], query)
        return fetching.run()


class _Part(NamedTuple):
    job_id: JobId
    listed: FileList
    folder: Path


class _Fetching:
    def __init__(self, connection: Connection, waiter: Waiter, watcher: Watcher, root: Path) -> None:
        self._connection, self._waiter, self._watcher, self._root = connection, waiter, watcher, root
        self._parts: list[_Part] = []
        self._gaps: list[str] = []
        self._done = self._total = 0

    def add(self, job_id: JobId, folder: Path, query: FileQuery, label: str = "") -> None:
        first = self._connection.files.list_files(job_id, query)
        self._gaps += (label + gap for gap in first["gaps"])
        if first["note"]:
            self._watcher.on_note(first["note"])
        taken: dict[str, FileJson] = {}
        others: list[str] = []
        for rank in [first["rank"]] if "rank" in query else first["ranks"]:
            listed = first if rank == first["rank"] else self._list(job_id, first["attempt"], rank)
            own = [file for file in listed["files"] if taken.setdefault(file["path"], file) is file]
            others += (file["path"] for file in listed["files"] if taken[file["path"]]["crc32"] != file["crc32"])
            self._parts.append(_Part(job_id, {**listed, "files": own}, folder))
        if others:
            named = some_of(list(map(quote, dict.fromkeys(others))))
            self._watcher.on_note(f"{label}higher ranks have other files called {named}; --rank N fetches those")

    def add_tasks(self, tasks: list[JobId], query: FileQuery) -> None:
        lacks: list[NotFoundError] = []
        for task in tasks:
            try:
                self.add(task, self._root / str(task), query, f"{task}: ")
            except NotFoundError as error:
                lacks.append(error)
        if not self._parts:
            raise lacks[0]
        self._gaps += map(str, lacks)

    def run(self) -> Fetched:
        self._total = sum(file["size"] for part in self._parts for file in part.listed["files"])
        paths, size, failures, spared = [], 0, [], []
        for part in self._parts:
            read = self._reader(part)
            for file in part.listed["files"]:
                if _is_users_own(part.folder / file["path"], file):
                    spared.append(quote(file["path"]))
                    continue
                try:
                    paths.append(self._write(part.folder, file, read))
                    size += file["size"]
                except (OSError, _NotWrittenError) as error:
                    failures.append(f"{part.folder / file['path']}: {getattr(error, 'strerror', None) or error}")
        if spared:
            self._watcher.on_note(f"not replaced, since the job has these unchanged from its code: {some_of(spared)}")
        return Fetched(paths, size, self._gaps, failures)

    def _list(self, job_id: JobId, attempt: int, rank: int) -> FileList:
        return self._connection.files.list_files(job_id, {"attempt": attempt, "rank": rank})

    def _reader(self, part: _Part) -> Callable[[int, int], Iterator[memoryview]]:
        """What gives some bytes from an offset. Small files that follow each other share a request."""
        start, held, listed = 0, memoryview(b""), part.listed

        def request(offset: int) -> bytes:
            files = self._connection.files
            return files.read_files(
                part.job_id, {"attempt": listed["attempt"], "rank": listed["rank"], "offset": offset}
            )

        def read(offset: int, size: int) -> Iterator[memoryview]:
            nonlocal start, held
            while size:
                if not start <= offset < start + len(held):
                    start, held = offset, memoryview(self._waiter.insist(lambda: request(offset)))  # noqa: B023
                    self._watcher.on_progress(self._done, self._total, "fetching")
                if not (piece := held[offset - start :][:size]):
                    return
                offset, size, self._done = offset + len(piece), size - len(piece), self._done + len(piece)
                yield piece

        return read

    def _write(self, folder: Path, file: FileJson, read: Callable[[int, int], Iterator[memoryview]]) -> Path:
        path = folder / file["path"]
        # A link that is already in the folder could lead out of it. One in the file's own place is replaced.
        is_inside = Path(os.path.realpath(path.parent)).is_relative_to(os.path.realpath(self._root))
        if not is_inside or path.name in ("", "..") or ".." in Path(file["path"]).parts:
            raise _NotWrittenError(f"it would be outside {self._root}, as through a link there")
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary, checksum = path.with_name(f".jobtracker-{os.urandom(6).hex()}"), 0
        try:
            mode = 0o777 if file["executable"] else 0o666
            with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as out:
                for piece in read(file["offset"], file["size"]):
                    out.write(piece)
                    checksum = zlib.crc32(piece, checksum)
                if (out.tell(), checksum) != (file["size"], file["crc32"]):
                    raise _NotWrittenError("the store's copy is damaged")
            os.utime(temporary, (file["mtime"], file["mtime"]))
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
        return path


def _is_users_own(path: Path, file: FileJson) -> bool:
    """An old snapshot must not undo an edit. A copy that an earlier `fetch` wrote has the snapshot's time."""
    return file["mtime"] == SNAPSHOT_TIME and os.path.isfile(path) and path.stat().st_mtime != SNAPSHOT_TIME


class _NotWrittenError(Exception):
    pass


def raise_if_incomplete(fetched: Fetched) -> None:
    if fetched.failures:
        raise TrackerError(f"Not written: {some_of(fetched.failures, 10, '; ')}", "Correct that, and fetch again.")
