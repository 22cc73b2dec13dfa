"""Copy a running container's log as it is printed, on a thread of its own."""

import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

from jobtracker.backends.kubernetes.logs.rotation import BUSY_BYTES, FileEnd, RotationWatch
from jobtracker.backends.kubernetes.logs.streams import READ_ERRORS, RemoteLog, Stream
from jobtracker.backends.kubernetes.logs.transcript import Transcript

_LONGEST_HANDOVER_SECONDS = 3
# A container that ends sooner than this is read once, after its end.
_FOLLOW_AFTER_SECONDS = 0.25
_QUIET_SECONDS = 0.1
# The kubelet ends a stream within a second of the container's end.
_END_SECONDS = 2.5


class Follower(threading.Thread):
    """A log has one writer at a time, so `hand_over` must succeed before anything else reads into it."""

    def __init__(
        self, remote: RemoteLog, open_transcript: Callable[[], Transcript], has_room: Callable[[], bool] = lambda: True
    ) -> None:
        super().__init__(daemon=True)
        self._remote, self._open_transcript, self._has_room = remote, open_transcript, has_room
        self._aborted = threading.Event()
        self._writing = threading.Lock()
        self._rotation: RotationWatch | None = None
        self._size, self._unsaved = 0, False
        # When it last wrote, or when it ended.
        self.active_at = time.monotonic()
        # It copied everything from its cursor up to where the kubelet ended the stream.
        self.reached_end = False

    def run(self) -> None:
        if self._aborted.wait(_FOLLOW_AFTER_SECONDS):
            return
        try:
            # A stream that hangs is replaced at once. After any other failure, a later pass starts a new follower.
            undelivered_stamp = self._copy(b"")
            while undelivered_stamp:
                undelivered_stamp = self._copy(undelivered_stamp)
        except READ_ERRORS:
            self.reached_end = False
        finally:
            self.active_at = time.monotonic()

    def hand_over(self, *, ended: bool, being_deleted: bool) -> bool:
        """Wait for the data that is on its way, then abort. Returns False, and goes on following, if more keeps coming.

        It waits for the stream's own end only if no later read could show that nothing is missing: the pod is
        `being_deleted`, or the container has `ended` with a log that is long enough to have been rotated.
        """
        began = time.monotonic()
        while (rotation := self._rotation) and rotation.stream.reply and self.is_alive():
            if rotation.has_backlog or time.monotonic() > began + _LONGEST_HANDOVER_SECONDS:
                return False
            awaits_end = being_deleted or (ended and self._size >= BUSY_BYTES)
            quiet_at = max(self.active_at, began) + _END_SECONDS if awaits_end else self.active_at + _QUIET_SECONDS
            if time.monotonic() > quiet_at:
                break
            self.join(0.02)
        self.abort()
        return True

    def abort(self) -> None:
        """Stop following. When this returns, the cursor is saved and nothing more is written."""
        with self._writing:
            self._aborted.set()
            self._save()
        if self._rotation:
            self._rotation.close()

    def give_up(self, mark: str) -> None:
        """Abort, and seal the log, for no later read will. If it may be incomplete, it ends with `mark`."""
        self.abort()
        if self._rotation:
            with suppress(OSError), closing(self._transcript.writer) as writer:
                if not self.reached_end:
                    writer.mark(mark)
                writer.seal()

    def _copy(self, undeliverable_stamp: bytes) -> bytes:
        """Follow the log from its cursor. If the stream hung, returns the stamp that it failed to deliver."""
        with self._writing:
            if self._aborted.is_set():
                return b""
            self._transcript = transcript = self._open_transcript()
            self._size = transcript.writer.size
            stream = Stream(self._remote, transcript.since)
            self._rotation = rotation = RotationWatch(self._remote, stream, self._size, undeliverable_stamp)
        try:
            while self._copy_stream(rotation):
                pass
        finally:
            rotation.close()
            with self._writing:
                self._save()
        return rotation.undelivered_stamp

    def _copy_stream(self, rotation: RotationWatch) -> bool:
        """Copy the current stream until it ends or is replaced. Returns whether another follows."""
        chunks = rotation.stream.chunks()
        while True:
            try:
                chunk = next(chunks, None)
            except READ_ERRORS:
                return self._end_stream(rotation, ended=False)
            if chunk is None:
                return self._end_stream(rotation, ended=True)
            taken = rotation.take_chunk(chunk)
            if isinstance(taken, FileEnd):
                return self._write(taken.text, taken)
            if not self._write(taken):
                return False

    def _end_stream(self, rotation: RotationWatch, *, ended: bool) -> bool:
        """The server has `ended` the stream, or else it broke. Returns whether another follows."""
        end = rotation.end_stream(ended=ended)
        if end.has_successor:
            return self._write(end.text, end)
        # Whether the last stream left a gap is for the next read to find out, so none is marked here.
        written = self._write(end.text, end._replace(whole=True) if ended else None)
        self.reached_end = written and end.whole and self._transcript.has_resumed
        return False

    def _write(self, text: bytes, file_end: FileEnd | None = None) -> bool:
        """Returns False, having written nothing, once the follower has been aborted or the disk is short."""
        with self._writing:
            if not self._has_room():
                # The rest stays with the kubelet, and a later follower goes on from the cursor.
                self._aborted.set()
            if self._aborted.is_set():
                return False
            self._unsaved = True
            self._transcript.feed(text)
            if file_end:
                self._transcript.end_file(whole=file_end.whole)
            # 500 followers would otherwise hold 500 more descriptors.
            self._transcript.writer.close()
            self._size, self.active_at = self._transcript.writer.size, time.monotonic()
        return True

    def _save(self) -> None:
        if self._unsaved:
            self._unsaved = False
            self._transcript.writer.close()
            # An older cursor only makes the next read longer.
            with suppress(OSError):
                self._transcript.save()
