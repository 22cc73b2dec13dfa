"""Copy a kubelet's stamped log into the archive, across any number of reads, with no line repeated or skipped.

A read can only start at a whole second, and stamps can go backwards. So each read starts a little early and looks
for the anchor: the last line that was seen, known by its stamp. The cursor holds where in the archive that line starts.
"""

import json
import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from jobtracker.archive import Log, LogWriter, marker
from jobtracker.backends.kubernetes import notes
from jobtracker.home import replace_file, sync_folder

NOTE = notes.NOTE
ROTATED = "the kubelet rotated this log; lines may be missing here"
_STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[-+]\d\d:\d\d) ")
_LONGEST_STAMP = 36
_OVERLAP = timedelta(seconds=2)
_SAVE_SECONDS = 1


class UnstampedError(Exception):
    """The kubelet answers 200 with a complaint in place of a log that it no longer has."""


class Transcript:
    """One read. `unbroken` says that an earlier read went on until just now, so that nothing can have been missed.

    `wrapped_at` is when the container started, if its log should begin with the note `start`.
    """

    def __init__(self, log: Log, cap: int, *, unbroken: bool = False, wrapped_at: int | None = None) -> None:
        self._log, self._wrapped_at = log, wrapped_at
        self._notes = notes.NoteFilter(self._on_note)
        self._first_line: list[bytes] | None = None
        self.saw_start = self.saw_end = False
        self._gap_end = -1
        self.writer = LogWriter(log, cap)
        self._cursor = log.path("cursor")
        self._unbroken = unbroken
        self._anchor, self._repeats, self._newest, self._offset = "", 0, "", 0
        self.has_gap = False
        with suppress(FileNotFoundError, ValueError):
            self._anchor, self._repeats, self._newest, self._offset, self.has_gap, *more = json.loads(
                self._cursor.read_bytes()
            )
            self.saw_start, self.saw_end, self._gap_end = more or (False, False, -1)
        self._lines_to_anchor = self._repeats
        # What the archive already holds from the anchor on.
        self._surplus = self.writer.size - self._offset
        self._position = self._offset
        self._saved_at = time.monotonic()
        self._undecided = b""
        self._mid_line = False
        self._pending: list[bytes] = []

    @property
    def since(self) -> str | None:
        return f"{(datetime.fromisoformat(self._anchor[:19]) - _OVERLAP).isoformat()}Z" if self._anchor else None

    @property
    def ends_in_gap(self) -> bool:
        return self._gap_end == self.writer.size

    def feed(self, chunk: bytes) -> None:
        data, self._undecided, position = self._undecided + chunk, b"", 0
        try:
            while position < len(data):
                if not self._mid_line:
                    if not (match := _STAMP.match(data, position)):
                        self._undecided = data[position:]
                        if len(self._undecided) > _LONGEST_STAMP or b"\n" in self._undecided:
                            raise UnstampedError(self._undecided[:200].decode(errors="replace").strip())
                        break
                    self._begin_line(_comparable(match))
                    position = match.end()
                end = data.find(b"\n", position) + 1
                self._mid_line = not end
                self._take(data[position : end or None])
                position = end or len(data)
        finally:
            self._flush()
        if time.monotonic() > self._saved_at + _SAVE_SECONDS:
            self.save()

    def finish(self, *, final: bool) -> None:
        """The reply has come to its proper end. If `final`, so has the log."""
        if self._undecided:
            raise UnstampedError(self._undecided.decode(errors="replace"))
        if self._lines_to_anchor:
            self._note_gap()
        if not final:
            return
        self._keep(self._notes.flush())
        if self._first_line is not None or (self._wrapped_at is not None and not self._anchor):
            self._judge_beginning()
        self._flush()

    def save(self) -> None:
        self._saved_at = time.monotonic()
        # After a failed write the cursor would point past what the archive holds.
        if self._anchor and self._offset <= self.writer.size and self._first_line is None:
            cursor = [self._anchor, self._repeats, self._newest, self._offset, self.has_gap]
            cursor += [self.saw_start, self.saw_end, self._gap_end]
            self._cursor.parent.mkdir(parents=True, exist_ok=True)
            replace_file(self._cursor, json.dumps(cursor).encode())

    def discard_cursor(self) -> None:
        self._cursor.unlink(missing_ok=True)

    def _begin_line(self, stamp: str) -> None:
        resumes_after_gap = False
        if self._lines_to_anchor:
            if stamp <= self._newest:
                self._lines_to_anchor -= stamp == self._anchor
                if not self._lines_to_anchor and self._surplus < 0:
                    # The machine lost the end of the archive but not the cursor.
                    self._unbroken = False
                    self._note_gap()
                    self._offset = self._position
                return
            self._note_gap()
            self._lines_to_anchor, resumes_after_gap = 0, True
        if not self._anchor and self._wrapped_at is not None and _second_of(stamp) > self._wrapped_at // 1000:
            self._first_line = []
        self._repeats = self._repeats + 1 if stamp == self._anchor else 1
        self._anchor, self._newest, self._offset = stamp, max(stamp, self._newest), self._position
        if resumes_after_gap:
            self.save()

    def _note_gap(self) -> None:
        if not self._unbroken:
            self.writer.mark(ROTATED)
            self.has_gap, self._gap_end = True, self.writer.size
        self._position, self._surplus = self.writer.size, 0

    def _take(self, text: bytes) -> None:
        if self._lines_to_anchor:
            return
        self._keep(self._notes.strip(text))
        if self._first_line is not None and (text.endswith(b"\n") or any(self._first_line)):
            self._judge_beginning()

    def _judge_beginning(self) -> None:
        """The first line came late, or never. Unless it is the wrapper's, it is not the log's first."""
        held, self._first_line = b"".join(self._first_line or ()), None
        if not self.saw_start:
            # As part of the text, so that a read which is repeated after a crash does not repeat the mark.
            self._keep(marker(ROTATED))
            self.has_gap, self._gap_end, self._offset = True, self._position, self._position
        self._keep(held)

    def _on_note(self, kind: bytes, payload: bytes) -> None:
        self.saw_start |= kind == notes.START
        self.saw_end |= kind == notes.END
        if kind == notes.RESULT:
            self._log.folder.mkdir(parents=True, exist_ok=True)
            replace_file(self._log.path("result"), payload, durable=True)
            sync_folder(self._log.folder.parent)

    def _keep(self, text: bytes) -> None:
        if self._first_line is not None:
            self._first_line.append(text)
            return
        self._position += len(text)
        if self._surplus:
            text, self._surplus = text[self._surplus :], max(self._surplus - len(text), 0)
        self._pending.append(text)

    def _flush(self) -> None:
        pending, self._pending = b"".join(self._pending), []
        self.writer.write(pending)


def _second_of(stamp: str) -> int:
    return int(datetime.fromisoformat(f"{stamp[:19]}Z").timestamp())


def _comparable(stamp: re.Match[bytes]) -> str:
    seconds = stamp[1].decode()
    if stamp[3] != b"Z":
        seconds = datetime.fromisoformat(seconds + stamp[3].decode()).astimezone(UTC).isoformat()[:19]
    return f"{seconds}.{(stamp[2] or b'').decode():0<9}"
