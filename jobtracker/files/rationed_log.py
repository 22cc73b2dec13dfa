"""Write a log that cannot be read again later, and so must give way when the disk is down to its reserve."""

from contextlib import suppress

from jobtracker.domain.limits import KIB, MAX_RESULT_BYTES
from jobtracker.files import disk
from jobtracker.files.archive import Log, LogWriter
from jobtracker.files.home import Home

# The latest output is held in memory, so that the result and the last words outlast a shortage. Less of it is written
# if not even half of the reserve is left.
_MOST_HELD, _LEAST_KEPT = 2 * MAX_RESULT_BYTES, 4 * KIB
_SHORT = "the disk was nearly full"


class RationedLog:
    """No method raises for lack of room, or waits for it: the work is worth more than its log."""

    def __init__(self, home: Home, log: Log, cap: int) -> None:
        self._home, self._log, self._writer = home, log, LogWriter(log, cap)
        self._held = bytearray()
        # The bytes that were dropped before those that are held, and in all.
        self._dropped = self._lost = 0
        self._cause = _SHORT
        # The log's last line may not be the last that was printed, or not all of it.
        self.end_cut = False

    @property
    def size(self) -> int:
        return self._writer.size

    @property
    def gap(self) -> str | None:
        """Why some output is missing, if any is."""
        return f"{self._lost:,} bytes were left out: {self._cause}" if self._lost else None

    def write(self, data: bytes = b"") -> None:
        """Once anything is held, only a call with no data looks for room again."""
        is_due = bool(data) != bool(self._held)
        self._held += data
        if is_due and disk.logs_have_room(self._home):
            self._write_held()
            if self._held and self._cause == _SHORT:
                disk.note_failed_write(self._home)
        if len(self._held) > _MOST_HELD:
            if not self._dropped and disk.can_spare(self._home, 0, for_logs=True):
                with suppress(OSError):
                    self._writer.mark("output is being left out, until the disk has room")
            self._keep_last(_MOST_HELD)

    def finish(self) -> None:
        """Write what is held, out of the reserve if need be, and make the log durable."""
        if self._held:
            if not disk.can_spare(self._home, len(self._held), for_logs=True):
                # The last line may be the result.
                self._keep_last(max(len(self._held) - self._held.rstrip().rfind(b"\n"), _LEAST_KEPT))
                disk.make_room(self._home)
            self._write_held()
            if self._held:
                self._keep_last(0)
                with suppress(OSError):
                    self._log.flag_cut()
        self._writer.seal()

    def close(self) -> None:
        """Drop what is held, and leave the sealing to someone else, who must record a gap."""
        self._writer.close()

    def _keep_last(self, size: int) -> None:
        if (excess := len(self._held) - size) > 0:
            del self._held[:excess]
            self._dropped, self._lost = self._dropped + excess, self._lost + excess
            self.end_cut = True

    def _write_held(self) -> None:
        writer, held = self._writer, bytes(self._held)
        try:
            if self._dropped:
                writer.mark(f"{self._dropped:,} bytes left out: {self._cause}")
                self._dropped = 0
            before = writer.written
            try:
                writer.write(held)
            finally:
                del self._held[: writer.written - before]
        except OSError as error:
            self._cause = _SHORT if disk.is_no_room(error) else f"they could not be written ({error.strerror})"
        else:
            self.end_cut = self.end_cut and b"\n" not in held.rstrip()
