"""Read how an ended container's log ends into memory, for when there is no room to archive it."""

from typing import NamedTuple

from jobtracker.backends.kubernetes.logs import notes
from jobtracker.backends.kubernetes.logs.stamps import LINE_STAMP, STAMP
from jobtracker.backends.kubernetes.logs.streams import CHUNK, RemoteLog
from jobtracker.backends.kubernetes.logs.transcript import UnstampedError
from jobtracker.domain.limits import MAX_RESULT_BYTES

_KEPT = 2 * MAX_RESULT_BYTES


class Ending(NamedTuple):
    """The last bytes that were printed, and the wrapper's notes by their kind."""

    tail: bytes
    notes: dict[bytes, bytes]

    @property
    def has_whole_last_line(self) -> bool:
        """A rotation can split a line, so the first in the kubelet's file may be only a part."""
        return notes.START in self.notes or b"\n" in self.tail.rstrip()


def read_ending(remote: RemoteLog) -> Ending:
    """From the kubelet's current file. Raises one of READ_ERRORS."""
    found: dict[bytes, bytes] = {}
    note_filter, tail, unfinished = notes.NoteFilter(found.__setitem__), bytearray(), bytearray()

    def take(lines: bytes) -> None:
        if lines and not STAMP.match(lines):
            raise UnstampedError(lines[:200].decode(errors="replace").strip())
        for line in LINE_STAMP.sub(b"", lines).splitlines(keepends=True):
            tail.extend(note_filter.strip(line))
        del tail[:-_KEPT]

    reply = remote.open()
    for chunk in reply.stream(CHUNK):
        lines, newline, rest = chunk.rpartition(b"\n")
        if newline:
            take(bytes(unfinished + lines + newline))
            unfinished.clear()
        unfinished += rest
    reply.release_conn()
    take(bytes(unfinished))
    return Ending(bytes(tail + note_filter.flush()), found)
