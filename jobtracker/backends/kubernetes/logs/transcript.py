"""Copy a kubelet's stamped log into the archive, across any number of reads, with no line repeated or skipped.

A read can only start at a whole second, and stamps can go backwards. So each read starts a little early and skips
lines until it finds the *anchor*: the last line that an earlier read saw, known by its stamp. If the anchor never
comes, the kubelet has rotated the log, and a gap is marked.

The *cursor*, a file beside the log, holds the anchor and where in the archive that line starts. It is saved only now
and then, so after a crash the archive may be ahead of it. What is read again is then counted off, not written twice.
"""

import json
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, dataclass
from datetime import datetime, timedelta

from jobtracker.backends.kubernetes.logs import notes
from jobtracker.backends.kubernetes.logs.stamps import STAMP, comparable, last_stamp, seconds_of
from jobtracker.backends.kubernetes.rendering import sampler
from jobtracker.backends.kubernetes.rendering.scripts import NOTE
from jobtracker.domain.usage.samples import Sample
from jobtracker.files import meters
from jobtracker.files.archive import Log, LogWriter, marker
from jobtracker.files.home import replace_file, sync_folder

ROTATED = "the kubelet rotated this log; lines may be missing here"
_OVERLAP = timedelta(seconds=2)
_SAVE_SECONDS = 1
# An unfinished line is held back up to this size, so that a broken read leaves no fragment. A longer one is archived
# as it comes: the runtime too has stopped waiting for its end.
_LONGEST_UNFINISHED = 4096
_COMPARED_BYTES = 4096
_NEXT_STAMP = re.compile(b"\n" + STAMP.pattern)


class UnstampedError(Exception):
    """The reply is not a log. For one that it no longer has, the kubelet answers 200 with an error message."""


@dataclass(slots=True)
class _Cursor:
    """Stored as a list, so new fields go at the end."""

    # The stamp of the last line seen, as `comparable` gives it.
    anchor: str = ""
    # How many lines in a row have had the anchor's stamp.
    repeats: int = 0
    # The latest of all the stamps seen. A line with a later one is certainly new.
    newest: str = ""
    # Where in the archive the anchor's line starts.
    offset: int = 0
    has_gap: bool = False
    # Whether the wrapper's notes `start` and `end` have been seen.
    saw_start: bool = False
    saw_end: bool = False
    # Where in the archive the mark of the last gap ends.
    gap_end: int = -1
    # The archive's size and checksum when the cursor was saved, by which later damage is noticed.
    size: int = -1
    checksum: int = -1


def _load(log: Log) -> _Cursor:
    """A missing or damaged cursor gives an empty one. The log is then read from its start, and compared."""
    with suppress(FileNotFoundError, ValueError, TypeError):
        fields = json.loads(log.path("cursor").read_bytes())
        cursor = _Cursor(*fields)
        datetime.fromisoformat(cursor.anchor[:19])  # raises if it is damaged
        if all(isinstance(field, type(default)) for field, default in zip(fields, astuple(_Cursor()), strict=False)):
            return cursor
    return _Cursor()


# Is given the key of a job whose files wait to be collected or that asks to be requeued, from any thread.
OnAppeal = Callable[[str], None]


class Transcript:
    """One read of a log: request it from `since`, `feed` the reply, then `finish` and `save`.

    `wrapped_at` is when the container started, if it has the wrapper. Its log should then begin with the note `start`.
    If it is `sampled`, its notes of usage go to its meter.
    """

    def __init__(
        self,
        log: Log,
        cap: int,
        *,
        wrapped_at: int | None = None,
        on_appeal: OnAppeal = lambda _: None,
        sampled: bool = False,
    ) -> None:
        self.writer = LogWriter(log, cap)
        self.cursor = cursor = _load(log)
        self._log, self._wrapped_at, self._on_appeal = log, wrapped_at, on_appeal
        self._notes = notes.NoteFilter(self._on_note)
        saved = (cursor.size, cursor.checksum) if cursor.size >= 0 else (cursor.offset, None)
        if not self.writer.still_holds(*saved):
            cursor.offset = self.writer.size
        # How many more lines with the anchor's stamp are to come. The last of them is the anchor.
        self._lines_to_anchor = cursor.repeats
        # Where in the archive the next text belongs.
        self._position = cursor.offset
        # How many bytes the archive already holds from there on, and the first of them, to compare with what comes.
        self._already_archived = self.writer.size - cursor.offset
        self._expected = next(log.read(cursor.offset), (b"",))[0][:_COMPARED_BYTES] if self._already_archived else b""
        self._saved_at = time.monotonic()
        self._unfinished = b""
        self._mid_line = self._saw_stamp = False
        self._pending: list[bytes] = []
        self._sampled, self._samples = sampled, list[tuple[str, Sample]]()

    @property
    def since(self) -> str | None:
        """The `sinceTime` to ask for, or None for the whole log."""
        anchor = self.cursor.anchor
        return f"{(datetime.fromisoformat(anchor[:19]) - _OVERLAP).isoformat()}Z" if anchor else None

    @property
    def has_resumed(self) -> bool:
        """Whether this read has got as far as the archive had."""
        return not self._lines_to_anchor and not self._already_archived

    @property
    def ends_in_gap(self) -> bool:
        return self.cursor.gap_end == self.writer.size

    def feed(self, chunk: bytes) -> None:
        """Take the next bytes of the reply, which may be cut anywhere. Raises UnstampedError if it is not a log."""
        data = self._unfinished + chunk
        end = data.rfind(b"\n") + 1
        end = end if len(data) - end <= _LONGEST_UNFINISHED else len(data)
        self._unfinished = data[end:]
        self._consume(data[:end])
        if time.monotonic() > self._saved_at + _SAVE_SECONDS:
            self.save()

    def end_file(self, *, whole: bool = True) -> None:
        """One of the kubelet's files has ended. If it was not read `whole`, a gap follows."""
        unfinished, self._unfinished = self._unfinished, b""
        if whole:
            self._consume(unfinished)
        else:
            self._mark_gap()
            self.save()
        self._mid_line = False

    def finish(self, *, final: bool, followed_to_end: bool = False) -> None:
        """The reply has come to its proper end. If `final`, the container has ended, so the log has too.

        `followed_to_end` says that a follower has already had the log up to its end.
        """
        if final or not (self._mid_line or STAMP.match(self._unfinished)):
            self.end_file()
        # A rotation after the last line leaves an empty file. That is no gap if the follower had that line.
        if followed_to_end and self.cursor.anchor and not self._saw_stamp:
            return
        if final:
            self._append(self._notes.flush())
            self._flush()
        lacks_start = self._wrapped_at is not None and not self.cursor.anchor
        if self._lines_to_anchor or (final and (self._already_archived or lacks_start)):
            self._mark_gap()

    def save(self) -> None:
        """Write the cursor, so that the next read can resume from it."""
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
                    if not tried_in_bulk and self._saw_stamp and self.has_resumed:
                        position, tried_in_bulk = self._append_in_bulk(data, position), True
                    position = self._begin_line(data, position)
                end = data.find(b"\n", position) + 1
                self._mid_line = not end
                if not self._lines_to_anchor:
                    self._append(self._notes.strip(data[position : end or None]))
                position = end or len(data)
        finally:
            self._flush()
            self._record_samples()

    def _record_samples(self) -> None:
        found, self._samples = self._samples, []
        if found:
            meters.record(self._log, found[-1][0], (sample for _, sample in found))

    def _append_in_bulk(self, data: bytes, position: int) -> int:
        """A fast path for many lines with no notes. Returns the position after those that it took.

        It leaves the lines that have the last stamp to `_begin_line`, since one of them will be the anchor.
        """
        block = data[position : max(data.find(last_stamp(data), position), position)]
        if not block.endswith(b"\n") or NOTE[:1] in block or not self._notes.is_idle:
            return position
        lines = block.split(b"\n")
        text, stamped = _NEXT_STAMP.subn(b"\n", b"\n" + block)
        newest = STAMP.match(max(lines))
        if not newest or stamped != len(lines) - 1:
            return position
        self.cursor.newest, self.cursor.repeats = max(comparable(newest), self.cursor.newest), 0
        self._append(text[1:])
        return position + len(block)

    def _begin_line(self, data: bytes, position: int) -> int:
        """Take a line's stamp: count down to the anchor, or make the line the anchor. Returns where its text starts."""
        match, cursor = STAMP.match(data, position), self.cursor
        if not match:
            # `sinceTime` can fall within a long line, whose rest then comes without a stamp.
            if self._lines_to_anchor and not self._saw_stamp and (b"\n" in data or len(data) > _LONGEST_UNFINISHED):
                return position
            raise UnstampedError(data[position : position + 200].decode(errors="replace").strip())
        stamp, self._saw_stamp = comparable(match), True
        if self._lines_to_anchor and stamp <= cursor.newest:
            if stamp == cursor.anchor:
                self._lines_to_anchor -= 1
            return match.end()
        # A new line before the anchor means that the anchor was in a file that has been rotated away.
        after_gap = self._lines_to_anchor > 0
        if after_gap:
            self._mark_gap()
            self._lines_to_anchor = 0
        elif not cursor.anchor and self._lacks_beginning(match):
            # As part of the text, so that a read which is repeated after a crash does not repeat the mark.
            self._append(marker(ROTATED))
            cursor.has_gap, cursor.gap_end = True, self._position
        cursor.repeats = cursor.repeats + 1 if stamp == cursor.anchor else 1
        cursor.anchor, cursor.newest, cursor.offset = stamp, max(stamp, cursor.newest), self._position
        if after_gap:
            self.save()
        return match.end()

    def _lacks_beginning(self, first: re.Match[bytes]) -> bool:
        """Whether a wrapped log's first line is neither the note `start`, nor from the container's first second."""
        if self._wrapped_at is None or first.string.startswith(NOTE + notes.START, first.end()):
            return False
        return int(seconds_of(first[0])) > self._wrapped_at // 1000

    def _on_note(self, kind: bytes, payload: bytes) -> None:
        self.cursor.saw_start |= kind == notes.START
        self.cursor.saw_end |= kind == notes.END
        if kind == notes.USAGE and self._sampled and (found := sampler.read_note(payload)):
            self._samples.append(found)
        if kind == notes.EXITED:
            self._log.folder.mkdir(parents=True, exist_ok=True)
            self._log.path("exited").touch()
        if kind in (notes.FILES, notes.REQUEUE):
            self._log.folder.mkdir(parents=True, exist_ok=True)
            self._log.path("waits" if kind == notes.FILES else "requeue").touch()
            self._on_appeal(self._log.folder.name)
        if kind == notes.RESULT:
            self._log.folder.mkdir(parents=True, exist_ok=True)
            replace_file(self._log.path("result"), payload, durable=True)
            sync_folder(self._log.folder.parent)

    def _mark_gap(self) -> None:
        self._flush()
        self._notes.flush()
        self.writer.mark(ROTATED)
        self.cursor.has_gap, self.cursor.gap_end = True, self.writer.size
        self._position, self._already_archived = self.writer.size, 0

    def _append(self, text: bytes) -> None:
        """Queue the text for the archive, less what is there already. If that differs, a gap is marked first."""
        if self._already_archived and not self._expected.startswith(text[: len(self._expected)]):
            self._mark_gap()
            self.cursor.offset = self._position
        self._position += len(text)
        if self._already_archived:
            self._expected = self._expected[len(text) :]
            text, self._already_archived = text[self._already_archived :], max(self._already_archived - len(text), 0)
        self._pending.append(text)

    def _flush(self) -> None:
        pending, self._pending = b"".join(self._pending), []
        expected = self.writer.size + len(pending)
        self.writer.write(pending)
        # The writer moves on from a segment that it finds damaged.
        skipped = self.writer.size - expected
        self._position += skipped
        self.cursor.offset += skipped
