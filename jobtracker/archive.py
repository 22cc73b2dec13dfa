"""The log archive: a folder per job, and in it each container run's bytes as they were printed.

A log is a series of segments, `NAME.INDEX.log` while one is being written and `NAME.INDEX.log.gz` after. Every
segment but the last holds exactly `SEGMENT` bytes, so an offset stays valid when the middle of a long log is dropped.
"""

import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from jobtracker.domain.errors import TrackerError
from jobtracker.home import Home, replace_file, sync_folder

SEGMENT = 2**20
_GZIP = 16 + zlib.MAX_WBITS


def job_folder(home: Home, key: str) -> Path:
    return home.logs / str(int(key.partition("-")[0]) // 1000) / key


def attempt_size(home: Home, key: str, attempt: int) -> int:
    """The bytes that are kept of all of an attempt's logs, before compression."""
    folder, sizes = job_folder(home, key), {}
    with suppress(FileNotFoundError):
        for name in sorted(os.listdir(folder), reverse=True):
            if name.startswith(f"{attempt}.") and name.endswith((".log", ".log.gz")):
                with open(f"{folder}/{name}", "rb") as file:
                    size = file.seek(0, os.SEEK_END)
                    if name.endswith(".gz") and size > 4:
                        # A gzip file ends with the size of its content.
                        size = int.from_bytes(os.pread(file.fileno(), 4, size - 4), "little")
                sizes[name.removesuffix(".gz")] = size
    return sum(sizes.values())


def marker(text: str) -> bytes:
    return f"[jobtracker: {text}]\n".encode()


class Log:
    def __init__(self, home: Home, key: str, attempt: int, pod: str, container: str, run: int = 0) -> None:
        self.folder = job_folder(home, key)
        self.name = f"{attempt}.{pod}.{container}.{run}"

    def path(self, suffix: str) -> Path:
        return self.folder / f"{self.name}.{suffix}"

    def indexes(self) -> list[int]:
        try:
            files = os.listdir(self.folder)
        except FileNotFoundError:
            return []
        parts = (file.removesuffix(".gz").rsplit(".", 2) for file in files)
        return sorted({int(part[1]) for part in parts if part[0] == self.name and part[-1] == "log"})

    def segment(self, index: int) -> bytes:
        """Empty if it has been dropped."""
        # It can be sealed or reopened between two tries. Where both files exist, the plain one is whole.
        for suffix in ("log", "log.gz", "log"):
            path = self.path(f"{index}.{suffix}")
            with suppress(FileNotFoundError):
                return path.read_bytes() if suffix == "log" else unpack(path)
        return b""

    def read(self, offset: int = 0) -> Iterator[tuple[bytes, int]]:
        """What lies past `offset`, in pieces, each with the offset that follows it."""
        for index in self.indexes():
            start = index * SEGMENT
            if start + SEGMENT <= offset or not (data := self.segment(index)[max(offset - start, 0) :]):
                continue
            if start > offset:
                yield b"\n" + marker(f"{start - offset:,} bytes left out: the log is over its cap"), start
            offset = max(start, offset) + len(data)
            yield data, offset
            if offset % SEGMENT:
                return

    def tail(self, size: int) -> bytes:
        return b"".join(map(self.segment, self.indexes()[-2:]))[-size:]

    def last_written_at(self) -> int | None:
        for index in self.indexes()[-1:]:
            for suffix in ("log", "log.gz"):
                with suppress(FileNotFoundError):
                    return self.path(f"{index}.{suffix}").stat().st_mtime_ns // 1_000_000
        return None


def unpack(path: Path) -> bytes:
    try:
        return zlib.decompress(path.read_bytes(), _GZIP)
    except zlib.error as error:
        raise TrackerError(f"The log file {path} is damaged ({error}). Restore it, or delete it.") from None


class LogWriter:
    """Appends to a log, keeping the first and the last half of `cap` bytes. A log has one writer at a time."""

    def __init__(self, log: Log, cap: int) -> None:
        self._log = log
        self._half = max(cap // SEGMENT // 2, 1)
        self._descriptor: int | None = None
        indexes = log.indexes()
        self.size = indexes[-1] * SEGMENT + len(log.segment(indexes[-1])) if indexes else 0

    def write(self, data: bytes) -> None:
        while data:
            index, used = divmod(self.size, SEGMENT)
            if self._descriptor is None:
                self._descriptor = self._open(index, used)
            written = os.write(self._descriptor, data[: SEGMENT - used])
            self.size, data = self.size + written, data[written:]
            if used + written == SEGMENT:
                self.seal()
                if index >= 2 * self._half:
                    self._log.path(f"{index - self._half}.log.gz").unlink(missing_ok=True)

    def mark(self, text: str) -> None:
        """Put a note of the tracker's own on a line of its own, unless the log already ends with it."""
        note = marker(text)
        tail = self._log.tail(len(note))
        if tail != note:
            self.write(note if tail[-1:] in (b"", b"\n") else b"\n" + note)

    def seal(self) -> None:
        """Compress what is open. When this returns, the whole log is on disk."""
        self.close()
        for index in self._log.indexes():
            plain = self._log.path(f"{index}.log")
            if plain.exists():
                replace_file(
                    self._log.path(f"{index}.log.gz"), zlib.compress(plain.read_bytes(), 3, _GZIP), durable=True
                )
                plain.unlink()
                if not index:
                    sync_folder(self._log.folder.parent)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _open(self, index: int, used: int) -> int:
        plain = self._log.path(f"{index}.log")
        self._log.folder.mkdir(parents=True, exist_ok=True)
        if used and not plain.exists():
            replace_file(plain, self._log.segment(index), durable=True)
        return os.open(plain, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
