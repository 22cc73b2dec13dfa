"""Keep hold of a busy log while the kubelet rotates it.

A followed stream moves to the next file by itself only if it is up to date. One that is behind at a rotation reads
its own file to the end, and then either stays there or goes on, without a sign, in whichever file is newest by then.
So while a log is busy, the current file is probed, and a stream is opened on each new one. If the stream that is being
read comes to that file by itself, the new one is dropped. If not, the new one takes over.

A rotation can split a line. A stream that changes file by itself then gives the second part no stamp, and joins it to
the first even if it has skipped a file in between.
"""

import threading
import time
from dataclasses import dataclass
from typing import NamedTuple

from jobtracker.backends.kubernetes.logs.stamps import LINE_STAMP, first_stamp, last_stamp, seconds_of
from jobtracker.backends.kubernetes.logs.streams import READ_ERRORS, HeldStream, RemoteLog, Stream

# A log of fewer bytes cannot fill a file of the kubelet's 10 MiB, even with empty lines.
BUSY_BYTES = 2**18
_PROBE_SECONDS = 2
# The kubelet rotates no more often than this, so probes that are closer together miss no file.
_ROTATION_SECONDS = 10
_SILENCE_SECONDS = 5
# At a rotation the runtime writes to both files for a moment, and for no longer than this.
_BOTH_FILES_SECONDS = 2
_SAME_MOMENT_SECONDS = 0.05
_RECENT_BYTES, _RECENT_BYTES_IF_IDLE = 2**20, 2**12
_MOST_HELD = 8


@dataclass(slots=True)
class _File:
    """One that the stream has not come to yet."""

    stream: HeldStream
    # Its first stamp when it was found, which is empty if it had no line yet.
    probed_head: bytes
    # The last stamp that was probed in the file before it.
    previous_tail: bytes
    # Another file may have come and gone before it.
    after_unseen: bool

    @property
    def head(self) -> bytes:
        return self.probed_head or b"".join(self.stream.stamps[:1])

    @property
    def follows_directly(self) -> bool:
        return not self.after_unseen and self.stream.stamps[:1] in ([], [self.head])


class Switch(NamedTuple):
    """The stream's last text, and whether that is all that comes before the next stream."""

    text: bytes
    whole: bool


class RotationWatch:
    """`stream` is the one to read. Its reader passes each chunk through `sift`, and calls `advance` at its end."""

    def __init__(self, remote: RemoteLog, stream: Stream, archived: int, settled_tail: bytes = b"") -> None:
        self.stream, self._remote = stream, remote
        # The last stamp of the current file, if the stream was cut off for not delivering it.
        self.hung_before = b""
        # A second stream that does not deliver it either is not hung: it is the stamp of a long line's later part.
        self._settled_tail = settled_tail
        self._lock, self._closed = threading.RLock(), threading.Event()
        self._ahead: list[_File] = []
        self._recent, self._held = bytearray(), b""
        self._head: bytes | None = None
        self._last = self._tail = b""
        self._unprobed, self._watching, self._behind = archived, False, False
        self._probed_at = self._heard_at = time.monotonic()

    @property
    def has_backlog(self) -> bool:
        """Whether another file has lines that wait for their turn."""
        ahead = self._ahead[:]
        return any(file.head for file in ahead) and not (len(ahead) == 1 and self._may_have_all_of(ahead[0]))

    def sift(self, chunk: bytes) -> tuple[bytes, Switch | None]:
        """The text to take. With a switch, the stream has left its file for the wrong one, and is replaced."""
        with self._lock:
            data, self._held = self._held + chunk, b""
            self._unprobed += len(chunk)
            if not self._watching and self._unprobed >= BUSY_BYTES:
                self._remember(chunk)
                chunk, self._watching = b"", True
                self._probe()
                threading.Thread(target=self._watch, daemon=True).start()
            switch = self._find_jump(data) if self._ahead else None
            if switch:
                return b"", switch
            self._remember(chunk)
            if self._ahead:
                # Only the next line's stamp tells whether the last one is of two files.
                start = data.rfind(b"\n", 0, max(data.rfind(b"\n"), 0)) + 1
                start = start if len(data) - start <= _RECENT_BYTES else len(data)
                data, self._held = data[:start], data[start:]
            return data, None

    def advance(self, *, ended: bool) -> tuple[Switch, bool]:
        """The stream has `ended`, or else it broke. Returns also whether another has taken its place."""
        with self._lock:
            sure = ended and (not self._watching or self._probe())
            self._drop_reached()
            text, self._held = self._held, b""
            if not self._ahead:
                return Switch(text, sure), False
            whole = ended or (self.stream.is_cut and self._was_read_up_to(self._ahead[0]))
            if any(map(self._may_have_joined, self._ahead)):
                text, whole = b"", False
            return self._switch(text, whole), True

    def close(self) -> None:
        self._closed.set()
        for stream in (self.stream, *(file.stream for file in self._ahead[:])):
            stream.cut()

    def _remember(self, chunk: bytes) -> None:
        del self._recent[: -(_RECENT_BYTES if self._watching else _RECENT_BYTES_IF_IDLE)]
        self._recent += chunk
        self._heard_at = time.monotonic()
        self._last = last_stamp(self._recent) or self._last

    def _watch(self) -> None:
        while not self._closed.wait(_PROBE_SECONDS):
            with self._lock:
                self._drop_reached()
                silent = time.monotonic() > self._heard_at + _SILENCE_SECONDS
                if silent and self.has_backlog:
                    self.stream.cut()
                elif silent and not self._ahead and self._lacks(self._tail) and self._tail != self._settled_tail:
                    self.hung_before = self._tail
                    self.stream.cut()
                if self._behind or self._unprobed >= BUSY_BYTES or self.has_backlog:
                    self._probe()
                elif not self._ahead:
                    self._watching = False
                    del self._recent[:-_RECENT_BYTES_IF_IDLE]
                    return

    def _probe(self) -> bool:
        """Returns whether it was answered."""
        self._unprobed = 0
        try:
            tail, head = self._remote.tail(), self._remote.head()
        except READ_ERRORS:
            self._behind = True
            return False
        after_unseen = time.monotonic() > self._probed_at + _ROTATION_SECONDS
        if self._is_new(head, after_unseen):
            if len(self._ahead) == _MOST_HELD:
                self._ahead.pop().stream.cut()
                after_unseen = True
            self._ahead.append(_File(HeldStream(self._remote), head, self._tail, after_unseen))
            if self._closed.is_set():
                self.close()
        self._head, self._tail, self._probed_at = head, tail if head else b"", time.monotonic()
        self._behind = self._lacks(self._tail) and self._tail != self._settled_tail
        return True

    def _is_new(self, head: bytes, after_unseen: bool) -> bool:
        if not head:
            return self._head != b"" or (after_unseen and not self._ahead)
        if self._ahead:
            return self._ahead[-1].head not in (head, b"")
        return head != self._head and not self._has_reached([head])

    def _lacks(self, stamp: bytes) -> bool:
        return seconds_of(self._last) < seconds_of(stamp) - _SAME_MOMENT_SECONDS

    def _has_reached(self, stamps: list[bytes], unread: bytes = b"") -> bool:
        """Whether the stream has delivered from the file that begins with these stamps."""
        if not stamps:
            return False
        oldest = first_stamp(self._recent) or self._last
        return seconds_of(oldest) > seconds_of(stamps[0]) or any(s in unread or s in self._recent for s in stamps)

    def _drop_reached(self, unread: bytes = b"") -> None:
        while self._ahead and (file := self._ahead[0]):
            stamps = file.stream.stamps or ([file.head] if file.head else [])
            if not (file.follows_directly and self._has_reached(stamps, unread)):
                return
            self._ahead.pop(0).stream.cut()

    def _find_jump(self, data: bytes) -> Switch | None:
        file = self._ahead[0]
        if not file.head or seconds_of(last_stamp(data)) < seconds_of(file.head):
            return None
        self._drop_reached(data)
        if not self._ahead or self._ahead[0] is not file:
            return self._find_jump(data) if self._ahead else None
        own, too_late = file.stream.stamps or [file.head], seconds_of(file.head) + _BOTH_FILES_SECONDS
        line = next((m for m in LINE_STAMP.finditer(data) if m[0] in own or seconds_of(m[0]) > too_late), None)
        if not line:
            return None
        self._probe()
        for later in self._ahead:
            later.stream.await_opening(_PROBE_SECONDS)
        if file.follows_directly and line[0] in file.stream.stamps:
            return self._find_jump(data)
        text = data[: line.start()]
        for later in self._ahead:
            if line[0] == later.head:
                return self._switch(text, whole=True)
            if line[0] in later.stream.stamps and text.endswith(later.stream.first_line):
                return self._switch(text.removesuffix(later.stream.first_line), whole=True)
        return self._switch(text[: text.rfind(b"\n", 0, -1) + 1], whole=False)

    def _switch(self, text: bytes, whole: bool) -> Switch:
        file = self._ahead.pop(0)
        self.stream.cut()
        self.stream, self._heard_at, self.hung_before = file.stream, time.monotonic(), b""
        self._recent.clear()
        return Switch(text, whole and file.follows_directly)

    def _was_read_up_to(self, file: _File) -> bool:
        """Whether a stream that has fallen silent is at the end of its file, and not hung."""
        if not file.probed_head and file.previous_tail:
            return not self._lacks(file.previous_tail)
        return not self._lacks(file.head)

    def _may_have_joined(self, file: _File) -> bool:
        """Whether the stream's last line can be the end of one file together with the beginning of this one."""
        line = file.stream.first_line
        return bool(line) and self._recent.endswith(line) and not self._recent.endswith(self._last + line)

    def _may_have_all_of(self, file: _File) -> bool:
        return len(file.stream.stamps) == 1 and self._may_have_joined(file)
