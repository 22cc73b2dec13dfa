"""Follow a busy log without loss while the kubelet rotates it.

A followed stream moves to the next file by itself only if it is up to date. One that is behind at a rotation reads
its own file to the end, and then either stays there or goes on, without a sign, in whichever file is newest by then.
So while a log is busy, it is *probed*: the kubelet is asked for the stamps of the current file's first and last lines,
its *head* and *tail*. A new head means a new file, on which a standby stream is opened. If the stream that is being
read comes to that file by itself, the standby is dropped. If not, the standby takes over.

A rotation can split a line. A stream that changes file by itself then gives the second part no stamp, and joins it to
the first even if it has skipped a file in between.
"""

import threading
import time
from dataclasses import dataclass
from typing import NamedTuple

from jobtracker.backends.kubernetes.logs.stamps import LINE_STAMP, first_stamp, last_stamp, seconds_of
from jobtracker.backends.kubernetes.logs.streams import READ_ERRORS, RemoteLog, StandbyStream, Stream

# A log of fewer bytes cannot fill a file of the kubelet's 10 MiB, even with empty lines.
BUSY_BYTES = 2**18
_PROBE_SECONDS = 2
# The kubelet rotates no more often than this, so probes that are closer together miss no file.
_ROTATION_SECONDS = 10
_SILENCE_SECONDS = 5
# At a rotation the runtime writes to both files for a moment, and for no longer than this.
_BOTH_FILES_SECONDS = 2
# A stream whose last stamp is this close to the probed tail counts as up to date: stamps can go backwards.
_SAME_MOMENT_SECONDS = 0.05
_RECENT_BYTES, _RECENT_BYTES_IF_IDLE = 2**20, 2**12
_MOST_STANDBY_STREAMS = 8


@dataclass(slots=True)
class _LaterFile:
    """A file that a probe has found, and that the stream being read has not come to yet."""

    stream: StandbyStream
    # Its first stamp when it was found, which is empty if it had no line yet.
    probed_head: bytes
    # The last stamp that was probed in the file before it.
    previous_tail: bytes
    # The probes were so far apart that another file may have come and gone before this one.
    may_follow_gap: bool

    @property
    def head(self) -> bytes:
        return self.probed_head or next(iter(self.stream.stamps), b"")

    @property
    def follows_directly(self) -> bool:
        """Whether no file was missed before it, and its standby stream was opened on it and not on a later one."""
        stamps = self.stream.stamps
        return not self.may_follow_gap and (not stamps or stamps[0] == self.head)


class FileEnd(NamedTuple):
    """The end of what one stream delivers."""

    text: bytes
    # Nothing is missing between this text and what comes next.
    whole: bool
    # A standby stream has taken over.
    has_successor: bool


class RotationWatch:
    """Decides which stream to read.

    The reader reads `stream`, gives each chunk to `take_chunk`, and calls `end_stream` when no more come. After a
    FileEnd that `has_successor`, it starts again with the new `stream`.
    """

    def __init__(self, remote: RemoteLog, stream: Stream, archived: int, undeliverable_stamp: bytes = b"") -> None:
        self.stream, self._remote = stream, remote
        # The probed tail, if the stream was cut off as hung because it did not deliver that.
        self.undelivered_stamp = b""
        # One that the stream before this failed to deliver. If this one fails too, it is not hung: the stamp is that
        # of a long line's later part, which streams leave out.
        self._undeliverable_stamp = undeliverable_stamp
        self._lock, self._closed = threading.RLock(), threading.Event()
        self._later_files: list[_LaterFile] = []
        # The stream's latest bytes, in which stamps are looked for; and those not yet passed on to the reader.
        self._recent, self._withheld = bytearray(), b""
        self._probed_head: bytes | None = None
        self._last_received = self._probed_tail = b""
        self._bytes_since_probe, self._probing, self._is_behind = archived, False, False
        self._probed_at = self._received_at = time.monotonic()

    @property
    def has_backlog(self) -> bool:
        """Whether a later file has lines that are still to be read."""
        files = self._later_files[:]
        return any(file.head for file in files) and not (len(files) == 1 and self._may_have_all_of(files[0]))

    def take_chunk(self, chunk: bytes) -> bytes | FileEnd:
        """Returns the text to archive now or, if the stream has skipped a file and is replaced, its FileEnd."""
        with self._lock:
            data, self._withheld = self._withheld + chunk, b""
            self._bytes_since_probe += len(chunk)
            if not self._probing and self._bytes_since_probe >= BUSY_BYTES:
                # The first probe must know of this chunk, or it could take the stream's own file for a new one.
                self._remember(chunk)
                chunk, self._probing = b"", True
                self._probe()
                threading.Thread(target=self._probe_while_busy, daemon=True).start()
            if self._later_files and (file_end := self._find_jump(data)):
                return file_end
            self._remember(chunk)
            if self._later_files:
                # Withhold the last line. Only the next one's stamp tells whether it is joined from two files.
                start = data.rfind(b"\n", 0, max(data.rfind(b"\n"), 0)) + 1
                start = start if len(data) - start <= _RECENT_BYTES else len(data)
                data, self._withheld = data[:start], data[start:]
            return data

    def end_stream(self, *, ended: bool) -> FileEnd:
        """The stream has no more to give: the server has `ended` it, or else it broke or was cut."""
        with self._lock:
            is_complete = ended and (not self._probing or self._probe())
            self._drop_reached()
            text, self._withheld = self._withheld, b""
            if not self._later_files:
                return FileEnd(text, is_complete, has_successor=False)
            whole = ended or (self.stream.is_cut and self._was_read_up_to(self._later_files[0]))
            if any(map(self._may_have_joined, self._later_files)):
                text, whole = b"", False
            return self._switch(text, whole)

    def close(self) -> None:
        """Stop probing, and cut every stream."""
        self._closed.set()
        for stream in (self.stream, *(file.stream for file in self._later_files[:])):
            stream.cut()

    def _remember(self, chunk: bytes) -> None:
        del self._recent[: -(_RECENT_BYTES if self._probing else _RECENT_BYTES_IF_IDLE)]
        self._recent += chunk
        self._received_at = time.monotonic()
        self._last_received = last_stamp(self._recent) or self._last_received

    def _probe_while_busy(self) -> None:
        """On a thread of its own. It also cuts a stream that has gone silent while there is more to read."""
        while not self._closed.wait(_PROBE_SECONDS):
            with self._lock:
                self._drop_reached()
                silent = time.monotonic() > self._received_at + _SILENCE_SECONDS
                if silent and self.has_backlog:
                    self.stream.cut()
                elif silent and not self._later_files and self._awaits_tail():
                    self.undelivered_stamp = self._probed_tail
                    self.stream.cut()
                if self._is_behind or self._bytes_since_probe >= BUSY_BYTES or self.has_backlog:
                    self._probe()
                elif not self._later_files:
                    self._probing = False
                    del self._recent[:-_RECENT_BYTES_IF_IDLE]
                    return

    def _probe(self) -> bool:
        """Look for a new file, and open a standby stream on it. Returns whether the kubelet answered."""
        self._bytes_since_probe = 0
        try:
            tail, head = self._remote.tail(), self._remote.head()
        except READ_ERRORS:
            self._is_behind = True
            return False
        may_follow_gap = time.monotonic() > self._probed_at + _ROTATION_SECONDS
        if self._is_new(head, may_follow_gap):
            if len(self._later_files) == _MOST_STANDBY_STREAMS:
                self._later_files.pop().stream.cut()
                may_follow_gap = True
            self._later_files.append(_LaterFile(StandbyStream(self._remote), head, self._probed_tail, may_follow_gap))
            if self._closed.is_set():
                self.close()
        self._probed_head, self._probed_tail = head, tail if head else b""
        self._probed_at = time.monotonic()
        self._is_behind = self._awaits_tail()
        return True

    def _is_new(self, head: bytes, may_follow_gap: bool) -> bool:
        """Whether the file with this head, which is empty if the file is, has no stream on it yet."""
        if not head:
            return self._probed_head != b"" or (may_follow_gap and not self._later_files)
        if self._later_files:
            return self._later_files[-1].head not in (head, b"")
        return head != self._probed_head and not self._has_reached([head])

    def _awaits_tail(self) -> bool:
        return self._has_not_received(self._probed_tail) and self._probed_tail != self._undeliverable_stamp

    def _has_not_received(self, stamp: bytes) -> bool:
        return seconds_of(self._last_received) < seconds_of(stamp) - _SAME_MOMENT_SECONDS

    def _has_reached(self, stamps: list[bytes], unread: bytes = b"") -> bool:
        """Whether the stream has delivered from the file that begins with these stamps."""
        if not stamps:
            return False
        oldest = first_stamp(self._recent) or self._last_received
        return seconds_of(oldest) > seconds_of(stamps[0]) or any(s in unread or s in self._recent for s in stamps)

    def _drop_reached(self, unread: bytes = b"") -> None:
        """Drop the standby streams of the files that the stream has come to by itself."""
        while self._later_files and (file := self._later_files[0]):
            stamps = file.stream.stamps or ([file.head] if file.head else [])
            if not (file.follows_directly and self._has_reached(stamps, unread)):
                return
            self._later_files.pop(0).stream.cut()

    def _find_jump(self, data: bytes) -> FileEnd | None:
        """If within `data` the stream goes on elsewhere than at the start of the next file, switch to that file."""
        file = self._later_files[0]
        if not file.head or seconds_of(last_stamp(data)) < seconds_of(file.head):
            return None
        self._drop_reached(data)
        if not self._later_files or self._later_files[0] is not file:
            return self._find_jump(data) if self._later_files else None
        # Find the first line that must be from a later file: it opens the next one, or is too new for the current one.
        first_stamps, too_late = file.stream.stamps or [file.head], seconds_of(file.head) + _BOTH_FILES_SECONDS
        line = next((m for m in LINE_STAMP.finditer(data) if m[0] in first_stamps or seconds_of(m[0]) > too_late), None)
        if not line:
            return None
        # Which file that is shows only once the standby streams have their first lines.
        self._probe()
        for later in self._later_files:
            later.stream.await_opening(_PROBE_SECONDS)
        if file.follows_directly and line[0] in file.stream.stamps:
            return self._find_jump(data)
        text = data[: line.start()]
        for later in self._later_files:
            if line[0] == later.head:
                return self._switch(text, whole=True)
            # It is that file's second line. The first came with no stamp, as the rest of a split line.
            if line[0] in later.stream.stamps and text.endswith(later.stream.first_line):
                return self._switch(text.removesuffix(later.stream.first_line), whole=True)
        # It is from no known file, so the line before it may be joined from two, and is dropped.
        return self._switch(text[: text.rfind(b"\n", 0, -1) + 1], whole=False)

    def _switch(self, text: bytes, whole: bool) -> FileEnd:
        """Replace the stream with the next file's standby."""
        file = self._later_files.pop(0)
        self.stream.cut()
        self.stream, self._received_at, self.undelivered_stamp = file.stream, time.monotonic(), b""
        self._recent.clear()
        return FileEnd(text, whole and file.follows_directly, has_successor=True)

    def _was_read_up_to(self, file: _LaterFile) -> bool:
        """Whether a stream that has fallen silent is at the end of its file, and not hung."""
        if not file.probed_head and file.previous_tail:
            return not self._has_not_received(file.previous_tail)
        return not self._has_not_received(file.head)

    def _may_have_joined(self, file: _LaterFile) -> bool:
        """Whether the stream's last line can be the end of one file together with the beginning of this one."""
        line = file.stream.first_line
        return bool(line) and self._recent.endswith(line) and not self._recent.endswith(self._last_received + line)

    def _may_have_all_of(self, file: _LaterFile) -> bool:
        """Whether the file holds only the rest of a split line, which the stream seems to have delivered."""
        return len(file.stream.stamps) == 1 and self._may_have_joined(file)
