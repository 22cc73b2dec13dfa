"""Copy a kubelet's stamped log into the archive, across any number of reads, with no line repeated or skipped.

A read can only start at a whole second, and stamps can go backwards. So each read starts a little early and looks
for the anchor: the last line that was seen, known by its stamp. The cursor holds where in the archive that line starts.
"""

import json
import re
import time
from contextlib import suppress
from dataclasses import astuple, dataclass
from datetime import datetime, timedelta

from jobtracker.backends.kubernetes.logs import notes
from jobtracker.backends.kubernetes.logs.stamps import STAMP, comparable, last_stamp, seconds_of
from jobtracker.files.archive import Log, LogWriter, marker
from jobtracker.files.home import replace_file, sync_folder

ROTATED = "the kubelet rotated this log; lines may be missing here"
_OVERLAP = timedelta(seconds=2)
_SAVE_SECONDS = 1
# An unfinished line is held back up to this size, so that a broken read leaves no fragment. A longer one is output
# that the runtime itself has stopped holding back.
_HELD_BYTES = 4096
_COMPARED_BYTES = 4096
_NEXT_STAMP = re.compile(b"\n" + STAMP.pattern)


class UnstampedError(Exception):
    """The kubelet answers 200 with a complaint in place of a log that it no longer has."""


@dataclass(slots=True)
class _Cursor:
    """Stored as a list, so new fields go at the end."""

    anchor: str = ""
    # How many lines in a row have had the anchor's stamp.
    repeats: int = 0
    newest: str = ""
    offset: int = 0
    has_gap: bool = False
    saw_start: bool = False
    saw_end: bool = False
    # Where in the archive the mark of the last gap ends.
    gap_end: int = -1
    # The archive's, when the cursor was saved.
    size: int = -1
    checksum: int = -1


def _load(log: Log) -> _Cursor:
    """Without a sound cursor the log is read from its start, and compared with the archive."""
    with suppress(FileNotFoundError, ValueError, TypeError):
        fields = json.loads(log.path("cursor").read_bytes())
        cursor = _Cursor(*fields)
        datetime.fromisoformat(cursor.anchor[:19])
        if all(isinstance(field, type(default)) for field, default in zip(fields, astuple(_Cursor()), strict=False)):
            return cursor
    return _Cursor()


class Transcript:
    """One read. `wrapped_at` is when the container started, if its log should begin with the note `start`."""

    def __init__(self, log: Log, cap: int, *, wrapped_at: int | None = None) -> None:
        self.writer = LogWriter(log, cap)
        self.cursor = cursor = _load(log)
        self._log, self._wrapped_at = log, wrapped_at
        self._notes = notes.NoteFilter(self._on_note)
        saved = (cursor.size, cursor.checksum) if cursor.size >= 0 else (cursor.offset, None)
        if not self.writer.still_holds(*saved):
            cursor.offset = self.writer.size
        self._lines_to_anchor = cursor.repeats
        self._position = cursor.offset
        # How much the archive already holds from the anchor on, and how that begins.
        self._surplus = self.writer.size - cursor.offset
        self._expected = next(log.read(cursor.offset), (b"",))[0][:_COMPARED_BYTES] if self._surplus else b""
        self._saved_at = time.monotonic()
        self._held = b""
        self._mid_line = self._heard = False
        self._pending: list[bytes] = []

    @property
    def since(self) -> str | None:
        anchor = self.cursor.anchor
        return f"{(datetime.fromisoformat(anchor[:19]) - _OVERLAP).isoformat()}Z" if anchor else None

    @property
    def has_resumed(self) -> bool:
        """Whether this read has got as far as the archive had."""
        return not self._lines_to_anchor and not self._surplus

    @property
    def ends_in_gap(self) -> bool:
        return self.cursor.gap_end == self.writer.size

    def feed(self, chunk: bytes) -> None:
        data = self._held + chunk
        end = data.rfind(b"\n") + 1
        end = end if len(data) - end <= _HELD_BYTES else len(data)
        self._held = data[end:]
        self._consume(data[:end])
        if time.monotonic() > self._saved_at + _SAVE_SECONDS:
            self.save()

    def end_file(self, *, whole: bool = True) -> None:
        """One of the kubelet's files has ended. If it was not read `whole`, a gap follows."""
        held, self._held = self._held, b""
        if whole:
            self._consume(held)
        else:
            self._mark_gap()
            self.save()
        self._mid_line = False

    def finish(self, *, final: bool, followed_to_end: bool = False) -> None:
        """The reply has come to its proper end. If `final`, so has the log."""
        if final or not (self._mid_line or STAMP.match(self._held)):
            self.end_file()
        # A rotation after the last line leaves an empty file, which is no loss to one who had that line.
        if followed_to_end and self.cursor.anchor and not self._heard:
            return
        if final:
            self._keep(self._notes.flush())
            self._flush()
        lacks_start = self._wrapped_at is not None and not self.cursor.anchor
        if self._lines_to_anchor or (final and (self._surplus or lacks_start)):
            self._mark_gap()

    def save(self) -> None:
        self._saved_at, cursor = time.monotonic(), self.cursor
        # After a failed write the cursor would point past what the archive holds.
        if cursor.anchor and cursor.offset <= self.writer.size:
            cursor.size, cursor.checksum = self.writer.size, self.writer.checksum
            self._log.folder.mkdir(parents=True, exist_ok=True)
            replace_file(self._log.path("cursor"), json.dumps(astuple(cursor)).encode())

    def discard_cursor(self) -> None:
        self._log.path("cursor").unlink(missing_ok=True)

    def _consume(self, data: bytes) -> None:
        position, tried_in_bulk = 0, False
        try:
            while position < len(data):
                if not self._mid_line:
                    if not tried_in_bulk and self._heard and self.has_resumed:
                        position, tried_in_bulk = self._take_in_bulk(data, position), True
                    position = self._begin_line(data, position)
                end = data.find(b"\n", position) + 1
                self._mid_line = not end
                if not self._lines_to_anchor:
                    self._keep(self._notes.strip(data[position : end or None]))
                position = end or len(data)
        finally:
            self._flush()

    def _take_in_bulk(self, data: bytes, position: int) -> int:
        """Take the plain lines before those with the last stamp, which will be the anchor. Returns where they end."""
        block = data[position : max(data.find(last_stamp(data), position), position)]
        if not block.endswith(b"\n") or notes.NOTE[:1] in block or not self._notes.is_idle:
            return position
        lines = block.split(b"\n")
        text, stamped = _NEXT_STAMP.subn(b"\n", b"\n" + block)
        newest = STAMP.match(max(lines))
        if not newest or stamped != len(lines) - 1:
            return position
        self.cursor.newest, self.cursor.repeats = max(comparable(newest), self.cursor.newest), 0
        self._keep(text[1:])
        return position + len(block)

    def _begin_line(self, data: bytes, position: int) -> int:
        """Returns where its text starts."""
        match, cursor = STAMP.match(data, position), self.cursor
        if not match:
            # `sinceTime` can fall within a long line, whose rest then comes without a stamp.
            if self._lines_to_anchor and not self._heard and (b"\n" in data or len(data) > _HELD_BYTES):
                return position
            raise UnstampedError(data[position : position + 200].decode(errors="replace").strip())
        stamp, self._heard = comparable(match), True
        if self._lines_to_anchor and stamp <= cursor.newest:
            self._lines_to_anchor -= stamp == cursor.anchor
            return match.end()
        if after_gap := bool(self._lines_to_anchor):
            self._mark_gap()
            self._lines_to_anchor = 0
        elif not cursor.anchor and self._lacks_beginning(match):
            # As part of the text, so that a read which is repeated after a crash does not repeat the mark.
            self._keep(marker(ROTATED))
            cursor.has_gap, cursor.gap_end = True, self._position
        cursor.repeats = cursor.repeats + 1 if stamp == cursor.anchor else 1
        cursor.anchor, cursor.newest, cursor.offset = stamp, max(stamp, cursor.newest), self._position
        if after_gap:
            self.save()
        return match.end()

    def _lacks_beginning(self, first: re.Match[bytes]) -> bool:
        if self._wrapped_at is None or first.string.startswith(notes.NOTE + notes.START, first.end()):
            return False
        return int(seconds_of(first[0])) > self._wrapped_at // 1000

    def _on_note(self, kind: bytes, payload: bytes) -> None:
        self.cursor.saw_start |= kind == notes.START
        self.cursor.saw_end |= kind == notes.END
        if kind == notes.EXITED:
            self._log.folder.mkdir(parents=True, exist_ok=True)
            self._log.path("exited").touch()
        if kind == notes.RESULT:
            self._log.folder.mkdir(parents=True, exist_ok=True)
            replace_file(self._log.path("result"), payload, durable=True)
            sync_folder(self._log.folder.parent)

    def _mark_gap(self) -> None:
        self._flush()
        self._notes.flush()
        self.writer.mark(ROTATED)
        self.cursor.has_gap, self.cursor.gap_end = True, self.writer.size
        self._position, self._surplus = self.writer.size, 0

    def _keep(self, text: bytes) -> None:
        if self._surplus and not self._expected.startswith(text[: len(self._expected)]):
            self._mark_gap()
            self.cursor.offset = self._position
        self._position += len(text)
        if self._surplus:
            self._expected = self._expected[len(text) :]
            text, self._surplus = text[self._surplus :], max(self._surplus - len(text), 0)
        self._pending.append(text)

    def _flush(self) -> None:
        pending, self._pending = b"".join(self._pending), []
        expected = self.writer.size + len(pending)
        self.writer.write(pending)
        # The writer moves on from a segment that it finds damaged.
        skipped = self.writer.size - expected
        self._position += skipped
        self.cursor.offset += skipped
