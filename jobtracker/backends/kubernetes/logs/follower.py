"""Copy a running container's log as it is printed, on a thread of its own."""

import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

from jobtracker.backends.kubernetes.logs.rotation import BUSY_BYTES, RotationWatch
from jobtracker.backends.kubernetes.logs.streams import READ_ERRORS, RemoteLog, Stream
from jobtracker.backends.kubernetes.logs.transcript import Transcript

_LONGEST_HANDOVER_SECONDS = 3
# A container that ends sooner than this is read once, after its end.
_FOLLOW_AFTER_SECONDS = 0.25
_QUIET_SECONDS = 0.1
# The kubelet ends a stream within a second of the container's end.
_END_SECONDS = 2.5


class Follower(threading.Thread):
    def __init__(self, remote: RemoteLog, open_transcript: Callable[[], Transcript]) -> None:
        super().__init__(daemon=True)
        self._remote, self._open_transcript = remote, open_transcript
        self._aborted = threading.Event()
        self._writing = threading.Lock()
        self._watch: RotationWatch | None = None
        self._size, self._unsaved = 0, False
        self.heard_at = time.monotonic()
        # It had the log from its cursor up to where the kubelet ended it.
        self.reached_end = False

    def run(self) -> None:
        if self._aborted.wait(_FOLLOW_AFTER_SECONDS):
            return
        try:
            hung_before = self._copy(b"")
            while hung_before:
                hung_before = self._copy(hung_before)
        except READ_ERRORS:
            self.reached_end = False
        finally:
            self.heard_at = time.monotonic()

    def hand_over(self, *, ended: bool, doomed: bool) -> bool:
        """Let it take in what is on its way, then end it. False if data keeps coming.

        The stream's own end is waited for only where no later read can show that nothing is missing.
        """
        began = time.monotonic()
        while (watch := self._watch) and watch.stream.reply and self.is_alive():
            if watch.has_backlog or time.monotonic() > began + _LONGEST_HANDOVER_SECONDS:
                return False
            awaits_end = doomed or (ended and self._size >= BUSY_BYTES)
            quiet_at = max(self.heard_at, began) + _END_SECONDS if awaits_end else self.heard_at + _QUIET_SECONDS
            if time.monotonic() > quiet_at:
                break
            self.join(0.02)
        self.abort()
        return True

    def abort(self) -> None:
        """When this returns, it writes no more."""
        with self._writing:
            self._aborted.set()
            self._save()
        if self._watch:
            self._watch.close()

    def give_up(self, mark: str) -> None:
        """Abort it for good. No later read will complete the log, or say what it lacks."""
        self.abort()
        if self._watch:
            with suppress(OSError), closing(self._transcript.writer) as writer:
                if not self.reached_end:
                    writer.mark(mark)
                writer.seal()

    def _copy(self, settled_tail: bytes) -> bytes:
        """Returns the stamp that the stream failed to deliver, if it hung."""
        with self._writing:
            if self._aborted.is_set():
                return b""
            self._transcript = transcript = self._open_transcript()
            self._size = transcript.writer.size
            stream = Stream(self._remote, transcript.since)
            self._watch = watch = RotationWatch(self._remote, stream, self._size, settled_tail)
        try:
            while self._copy_stream(watch):
                pass
        finally:
            watch.close()
            with self._writing:
                self._save()
        return watch.hung_before

    def _copy_stream(self, watch: RotationWatch) -> bool:
        """Returns whether another stream follows."""
        chunks = watch.stream.chunks()
        while True:
            try:
                chunk = next(chunks, None)
                ended = chunk is None
            except READ_ERRORS:
                chunk, ended = None, False
            if chunk is None:
                (text, whole), goes_on = watch.advance(ended=ended)
                alive = self._write(text, whole=whole if goes_on else ended or None)
                self.reached_end = alive and whole and not goes_on and self._transcript.has_resumed
                return alive and goes_on
            text, switch = watch.sift(chunk)
            if switch:
                return self._write(switch.text, whole=switch.whole)
            if not self._write(text, whole=None):
                return False

    def _write(self, text: bytes, *, whole: bool | None) -> bool:
        """Unless `whole` is None, a file ends with this text. Returns False once the follower has been aborted."""
        with self._writing:
            if self._aborted.is_set():
                return False
            self._unsaved = True
            self._transcript.feed(text)
            if whole is not None:
                self._transcript.end_file(whole=whole)
            # 500 followers would otherwise hold 500 more descriptors.
            self._transcript.writer.close()
            self._size, self.heard_at = self._transcript.writer.size, time.monotonic()
        return True

    def _save(self) -> None:
        if self._unsaved:
            self._unsaved = False
            self._transcript.writer.close()
            # An older cursor only makes the next read longer.
            with suppress(OSError):
                self._transcript.save()
