"""The log archive: a folder per job, and in it each container run's bytes as they were printed.

A log is a series of segments, `NAME.INDEX.log` while one is being written and `NAME.INDEX.log.gz` after. Every
segment but the last holds exactly `SEGMENT` bytes, so an offset stays valid when the middle of a long log is dropped.
`NAME.capped` says that this has been done. A writer that finds its segment changed leaves `NAME.INDEX.damaged`, and
goes on in the next one. `NAME.cut` says that there was no room for the end, not even for a marker, and `NAME.owed`
that the rest is still to be copied from the cluster; whoever copies it holds a lock on that file.

Readers show each such gap as a marker, a line `[jobtracker: ...]`, and never fail on one.
"""

import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from jobtracker.domain.errors import TrackerError
from jobtracker.files.disk import is_no_room
from jobtracker.files.home import Home, replace_file, sync_folder

SEGMENT = 2**20
DAMAGED = "a file of this log was damaged or removed; lines may be missing or wrong"
_CUT = "the rest of the output was left out: the disk was full"
_MOST_SEARCHED = 5000
_GZIP = 16 + zlib.MAX_WBITS
_MARKER_START = "[jobtracker: "


class LogEnd(NamedTuple):
    """A log's last bytes. If `is_damaged`, they end in the marker of damage, and what was printed last is missing."""

    data: bytes
    is_damaged: bool


class Piece(NamedTuple):
    """Some of a log's bytes or, if `is_gap`, the marker that stands for those that are missing."""

    data: bytes
    next_offset: int
    is_gap: bool = False
    marks_damage: bool = False


def job_folder(home: Home, key: str) -> Path:
    """Jobs are grouped by the thousand, so that no folder grows huge."""
    return home.logs.joinpath(str(int(key.partition("-")[0]) // 1000), key)


def files_in(folder: Path, suffix: str) -> list[Path]:
    """In order. Unlike `Path.glob`, this does not fail if the folder is removed meanwhile."""
    with suppress(NotADirectoryError):
        return [folder / name for name in sorted(names_in(folder)) if name.endswith(suffix)]
    return []


def names_in(folder: Path) -> list[str]:
    """It is empty if there is no such folder."""
    with suppress(FileNotFoundError):
        return os.listdir(folder)
    return []


def attempt_size(home: Home, key: str, attempt: int) -> int:
    """The bytes that are kept of all of an attempt's logs, before compression."""
    folder = job_folder(home, key)
    names = {name.removesuffix(".gz") for name in names_in(folder) if name.startswith(f"{attempt}.")}
    return sum(min(_segment_size(f"{folder}/{name}"), SEGMENT) for name in names if name.endswith(".log"))


def _segment_size(plain: str) -> int:
    # The order is that of `Log.segment`, for the same reason.
    for path in (plain, f"{plain}.gz", plain):
        with suppress(FileNotFoundError), open(path, "rb") as file:
            size = file.seek(0, os.SEEK_END)
            if path != plain and size > 4:
                # A gzip file ends with the size of its content.
                return int.from_bytes(os.pread(file.fileno(), 4, size - 4), "little")
            return size
    return 0


def folder_size(folder: Path) -> int:
    """The bytes in a job's folder, whose files may come and go meanwhile."""
    size = 0
    with suppress(FileNotFoundError, NotADirectoryError):
        for entry in list(os.scandir(folder)):
            with suppress(FileNotFoundError):
                size += entry.stat().st_size
    return size


def largest_logs(home: Home, most: int) -> list[tuple[int, str]]:
    """The size and job id of the largest folders, among the few thousand that were made last."""
    folders: list[Path] = []
    for group in sorted(home.logs.glob("[0-9]*"), key=lambda group: -group.stat().st_mtime):
        folders += islice(group.glob("[0-9]*-*"), _MOST_SEARCHED - len(folders))
        if len(folders) == _MOST_SEARCHED:
            break
    sizes = ((folder_size(folder), folder.name.rpartition("-")[0].replace("-", "_")) for folder in folders)
    return sorted(sizes, reverse=True)[:most]


def is_owed(home: Home, key: str) -> bool:
    """Whether a log of the job is still to be copied from the cluster."""
    return bool(files_in(job_folder(home, key), ".owed"))


def faults(folder: Path) -> Iterator[str]:
    """What is wrong with the files in a job's folder, each with its remedy."""
    for path in files_in(folder, ".log.gz"):
        try:
            _unpack(path)
        except TrackerError as error:
            yield str(error)
        except FileNotFoundError:
            continue
    for path in files_in(folder, ".damaged"):
        yield f"The log file {path.with_suffix('.log')} was damaged while in use. To accept the gap, delete {path}."


def marker(text: str) -> bytes:
    """A line of the tracker's own, to stand among a program's output."""
    return f"{_MARKER_START}{text}]\n".encode()


def is_marker(line: str) -> bool:
    return line.startswith(_MARKER_START)


class Log:
    """The archived output of one run of one container. It may be read while it is being written."""

    def __init__(self, home: Home, key: str, attempt: int, pod: str, container: str, run: int = 0) -> None:
        self.home, self.folder = home, job_folder(home, key)
        self.name = f"{attempt}.{pod}.{container}.{run}"

    def path(self, suffix: str) -> Path:
        return self.folder / f"{self.name}.{suffix}"

    def indexes(self) -> list[int]:
        """Of the segments that have a file, in order."""
        return sorted(self._listing())

    def read(self, offset: int = 0) -> Iterator[tuple[bytes, int]]:
        """What lies past `offset`, in pieces, each with the offset that follows it."""
        return ((piece.data, piece.next_offset) for piece in self.pieces(offset))

    def pieces(self, offset: int) -> Iterator[Piece]:
        # Looked at first: nothing is written once it exists.
        is_cut, listing = self.path("cut").exists(), self._listing()
        yield from self._pieces(offset, listing)
        if is_cut and offset < (beyond := (max(listing, default=0) + 2) * SEGMENT):
            yield Piece(b"\n" + marker(_CUT), beyond, is_gap=True)

    def size(self) -> int:
        """The offset of its end, which counts what has been dropped too."""
        last = max(self._listing(), default=0)
        return last * SEGMENT + min(_segment_size(str(self.path(f"{last}.log"))), SEGMENT)

    def end(self, size: int) -> LogEnd:
        """Up to `size` bytes, from the last two segments."""
        listing = self._listing()
        last_but_one = max(max(listing, default=0) - 1, 0)
        pieces = list(self._pieces(last_but_one * SEGMENT, listing))
        return LogEnd(b"".join(piece.data for piece in pieces)[-size:], bool(pieces) and pieces[-1].marks_damage)

    def tail(self, size: int) -> bytes:
        return self.end(size).data

    def is_damaged(self) -> bool:
        return any(piece.marks_damage for piece in self._pieces(0, self._listing()))

    def check_end(self, size: int) -> None:
        """Flag the log if the last segment of the `size` bytes that were written has been removed."""
        if size and (size - 1) // SEGMENT not in self._listing():
            self.flag((size - 1) // SEGMENT)

    def flag(self, index: int) -> None:
        """Record that a segment is damaged."""
        self.folder.mkdir(parents=True, exist_ok=True)
        replace_file(self.path(f"{index}.damaged"), b"", durable=True)

    def flag_cut(self) -> None:
        """Record that the end is missing. This takes an inode, and no room."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self.path("cut").touch()

    def last_written_at(self) -> int | None:
        """By the file's own time, in milliseconds."""
        if indexes := self.indexes():
            for suffix in ("log", "log.gz", "damaged"):
                with suppress(FileNotFoundError):
                    return self.path(f"{indexes[-1]}.{suffix}").stat().st_mtime_ns // 1_000_000
        return None

    def segment(self, index: int) -> tuple[bytes, bool]:
        """What can be read of a segment, and whether it is intact. It is empty and intact if it has no file."""
        # A writer may compress it, or unpack it again, between two tries. Where both files exist, the plain one counts.
        for suffix in ("log", "log.gz", "log"):
            with suppress(FileNotFoundError):
                data = self.path(f"{index}.{suffix}").read_bytes()
                return (data[:SEGMENT], len(data) <= SEGMENT) if suffix == "log" else _salvage(data)
        return b"", True

    def _listing(self) -> dict[int, bool]:
        """Each segment's index, and whether it is flagged as damaged."""
        found: dict[int, bool] = {}
        for file in names_in(self.folder):
            index, _, suffix = file.removeprefix(f"{self.name}.").partition(".")
            if index.isdecimal() and suffix in ("log", "log.gz", "damaged"):
                found[int(index)] = suffix == "damaged" or found.get(int(index), False)
        return found

    def _pieces(self, offset: int, listing: dict[int, bool]) -> Iterator[Piece]:
        """What lies past `offset`: each segment's bytes, and a marker for each gap."""
        last = max(listing, default=-1)
        while (index := offset // SEGMENT) <= last:
            data, intact = self.segment(index)
            intact &= not listing.get(index)
            if piece := data[offset % SEGMENT :]:
                offset += len(piece)
                yield Piece(piece, offset)
            if intact and index == last:
                return
            if intact and len(data) == SEGMENT:
                continue
            resume = min((later for later in listing if later > index), default=index + 1) * SEGMENT
            capped = intact and not data and self.path("capped").exists()
            text = f"{resume - offset:,} bytes left out: the log is over its cap" if capped else DAMAGED
            yield Piece(b"\n" + marker(text), resume, is_gap=True, marks_damage=not capped)
            offset = resume


def _salvage(packed: bytes) -> tuple[bytes, bool]:
    """As much as can be unpacked, and whether that was all of it."""
    unpacker = zlib.decompressobj(_GZIP)
    try:
        return unpacker.decompress(packed, SEGMENT + 1)[:SEGMENT], unpacker.eof
    except zlib.error:
        return b"", False


def _unpack(path: Path) -> bytes:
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
        # The bytes that this writer has written, even by a call that then failed.
        self.written = 0
        if indexes := log.indexes():
            index = indexes[-1]
            data, intact = log.segment(index)
            self.size, self.checksum = index * SEGMENT + len(data), zlib.crc32(data)
            if not intact or log.path(f"{index}.damaged").exists():
                self._abandon(index)

    def still_holds(self, size: int, checksum: int | None) -> bool:
        """Whether the log still has what an earlier writer left, by its `size` and `checksum`. If not, flag it."""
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
            self.written += written
            if used + written == SEGMENT:
                self.seal()
                if index >= 2 * self._half:
                    # Over the cap: drop the oldest segment of the half that is kept at the end.
                    self._log.path("capped").touch()
                    for suffix in ("log.gz", "log"):
                        self._log.path(f"{index - self._half}.{suffix}").unlink(missing_ok=True)

    def mark(self, text: str) -> None:
        """Append a marker on a line of its own. Repeating the call, as after a crash, adds nothing."""
        line = marker(text)
        tail = self._log.tail(len(line))
        if tail != line:
            self.write(line if tail[-1:] in (b"", b"\n") else b"\n" + line)

    def seal(self) -> None:
        """Compress the segments that are still plain, if there is room. When this returns, the whole log is on disk."""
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
                self._compress(index, data)
                if index == 0:
                    # The job's folder may be new.
                    sync_folder(self._log.folder.parent)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _compress(self, index: int, data: bytes) -> None:
        plain = self._log.path(f"{index}.log")
        try:
            replace_file(self._log.path(f"{index}.log.gz"), zlib.compress(data, 3, _GZIP), durable=True)
        except OSError as error:
            if not is_no_room(error):
                raise
            with open(plain, "rb") as file:
                os.fsync(file.fileno())
            sync_folder(self._log.folder)
        else:
            plain.unlink()

    def _abandon(self, index: int) -> None:
        """Flag a segment as damaged, and go on in the next."""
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
