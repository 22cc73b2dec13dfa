"""The log archive: a folder per job, and in it each container run's bytes as they were printed.

A log is a series of segments, `NAME.INDEX.log` while one is being written and `NAME.INDEX.log.gz` after. Every
segment but the last holds exactly `SEGMENT` bytes, so an offset stays valid when the middle of a long log is dropped.
`NAME.capped` says that this has been done. A writer that finds its segment changed leaves `NAME.INDEX.damaged`, and
goes on in the next one. Readers show each such gap, and never fail on one.
"""

import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from jobtracker.domain.errors import TrackerError
from jobtracker.files.home import Home, replace_file, sync_folder

SEGMENT = 2**20
DAMAGED = "a file of this log was damaged or removed; lines may be missing or wrong"
_GZIP = 16 + zlib.MAX_WBITS


def job_folder(home: Home, key: str) -> Path:
    return home.logs.joinpath(str(int(key.partition("-")[0]) // 1000), key)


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
                sizes[name.removesuffix(".gz")] = min(size, SEGMENT)
    return sum(sizes.values())


def faults(folder: Path) -> Iterator[str]:
    """What is wrong with the files in a job's folder, each with its remedy."""
    for path in sorted(folder.glob("*.log.gz")):
        try:
            unpack(path)
        except TrackerError as error:
            yield str(error)
        except FileNotFoundError:
            continue
    for path in sorted(folder.glob("*.damaged")):
        yield f"The log file {path.with_suffix('.log')} was damaged while in use. To accept the gap, delete {path}."


def marker(text: str) -> bytes:
    return f"[jobtracker: {text}]\n".encode()


class Log:
    def __init__(self, home: Home, key: str, attempt: int, pod: str, container: str, run: int = 0) -> None:
        self.folder = job_folder(home, key)
        self.name = f"{attempt}.{pod}.{container}.{run}"

    def path(self, suffix: str) -> Path:
        return self.folder / f"{self.name}.{suffix}"

    def indexes(self) -> list[int]:
        return sorted(self._listing())

    def read(self, offset: int = 0) -> Iterator[tuple[bytes, int]]:
        """What lies past `offset`, in pieces, each with the offset that follows it."""
        for piece, following, _ in self._pieces(offset, self._listing()):
            yield piece, following

    def tail(self, size: int) -> bytes:
        listing = self._listing()
        pieces = self._pieces(max(max(listing, default=0) - 1, 0) * SEGMENT, listing)
        return b"".join(piece for piece, _, _ in pieces)[-size:]

    def is_damaged(self) -> bool:
        return any(damage for _, _, damage in self._pieces(0, self._listing()))

    def check_end(self, size: int) -> None:
        """Flag the log if the last segment of the `size` bytes that were written has been removed."""
        if size and (size - 1) // SEGMENT not in self._listing():
            self.flag((size - 1) // SEGMENT)

    def flag(self, index: int) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        replace_file(self.path(f"{index}.damaged"), b"", durable=True)

    def last_written_at(self) -> int | None:
        for index in self.indexes()[-1:]:
            for suffix in ("log", "log.gz", "damaged"):
                with suppress(FileNotFoundError):
                    return self.path(f"{index}.{suffix}").stat().st_mtime_ns // 1_000_000
        return None

    def segment(self, index: int) -> tuple[bytes, bool]:
        """What can be read of it, and whether it unpacked without fault. Empty if there is no such file."""
        # It can be sealed or reopened between two tries. Where both files exist, the plain one is whole.
        for suffix in ("log", "log.gz", "log"):
            with suppress(FileNotFoundError):
                data = self.path(f"{index}.{suffix}").read_bytes()
                return (data[:SEGMENT], len(data) <= SEGMENT) if suffix == "log" else _salvage(data)
        return b"", True

    def _listing(self) -> dict[int, bool]:
        """Each segment's index, and whether it is flagged as damaged."""
        found: dict[int, bool] = {}
        with suppress(FileNotFoundError):
            for file in os.listdir(self.folder):
                index, _, suffix = file.removeprefix(f"{self.name}.").partition(".")
                if index.isdecimal() and suffix in ("log", "log.gz", "damaged"):
                    found[int(index)] = suffix == "damaged" or found.get(int(index), False)
        return found

    def _pieces(self, offset: int, listing: dict[int, bool]) -> Iterator[tuple[bytes, int, bool]]:
        """As `read`, and whether the piece is the mark of damage."""
        last = max(listing, default=-1)
        while (index := offset // SEGMENT) <= last:
            data, sound = self.segment(index)
            sound &= not listing.get(index)
            if piece := data[offset % SEGMENT :]:
                offset += len(piece)
                yield piece, offset, False
            if sound and index == last:
                return
            if sound and len(data) == SEGMENT:
                continue
            resume = min((later for later in listing if later > index), default=index + 1) * SEGMENT
            capped = sound and not data and self.path("capped").exists()
            text = f"{resume - offset:,} bytes left out: the log is over its cap" if capped else DAMAGED
            yield b"\n" + marker(text), resume, not capped
            offset = resume


def _salvage(packed: bytes) -> tuple[bytes, bool]:
    unpacker = zlib.decompressobj(_GZIP)
    try:
        return unpacker.decompress(packed, SEGMENT + 1)[:SEGMENT], unpacker.eof
    except zlib.error:
        return b"", False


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
        # `checksum` covers the last segment only, since a sealed one has its own.
        self.size = self.checksum = 0
        for index in log.indexes()[-1:]:
            data, sound = log.segment(index)
            self.size, self.checksum = index * SEGMENT + len(data), zlib.crc32(data)
            if not sound or log.path(f"{index}.damaged").exists():
                self._abandon(index)

    def still_holds(self, size: int, checksum: int | None) -> bool:
        """Check the log against an earlier writer's `size` and `checksum`, and flag it if it has changed."""
        index = (size - 1) // SEGMENT
        if not size or self.size > (index + 1) * SEGMENT or (size, checksum) == (self.size, self.checksum):
            return True
        if self.size >= size and not self._log.path(f"{index}.damaged").exists():
            data, _ = self._log.segment(index)
            if checksum in (None, zlib.crc32(data[: size - index * SEGMENT])):
                return True
        self._abandon(index)
        return False

    def write(self, data: bytes) -> None:
        while data:
            index, used = divmod(self.size, SEGMENT)
            if self._descriptor is None:
                self._descriptor = self._open(index, used)
            found = os.fstat(self._descriptor)
            if found.st_size != used or not found.st_nlink:
                self._abandon(index)
                continue
            written = os.write(self._descriptor, data[: SEGMENT - used])
            self.checksum = zlib.crc32(data[:written], self.checksum if used else 0)
            self.size, data = self.size + written, data[written:]
            if used + written == SEGMENT:
                self.seal()
                if index >= 2 * self._half:
                    self._log.path("capped").touch()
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
        indexes, last = self._log.indexes(), (self.size - 1) // SEGMENT
        if self.size and last not in indexes:
            self._abandon(last)
        for index in indexes:
            plain = self._log.path(f"{index}.log")
            if plain.exists():
                data = plain.read_bytes()
                if index == last and (index * SEGMENT + len(data), zlib.crc32(data)) != (self.size, self.checksum):
                    self._abandon(index)
                replace_file(self._log.path(f"{index}.log.gz"), zlib.compress(data, 3, _GZIP), durable=True)
                plain.unlink()
                if not index:
                    sync_folder(self._log.folder.parent)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _abandon(self, index: int) -> None:
        self.close()
        if not self._log.path(f"{index}.damaged").exists():
            self._log.flag(index)
        self.size, self.checksum = (index + 1) * SEGMENT, 0

    def _open(self, index: int, used: int) -> int:
        plain = self._log.path(f"{index}.log")
        self._log.folder.mkdir(parents=True, exist_ok=True)
        if used and not plain.exists():
            replace_file(plain, self._log.segment(index)[0], durable=True)
        return os.open(plain, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
