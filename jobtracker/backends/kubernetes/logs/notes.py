"""Take the tracker's own notes out of what a container printed.

A note is `NOTE`, a kind, perhaps a space and a payload, and a newline. It can begin in the middle of a line.
"""

from collections.abc import Callable

from jobtracker.backends.kubernetes.rendering.scripts import NOTE
from jobtracker.domain.limits import KIB, MAX_RESULT_BYTES

# The wrapper has started; the command has ended without being told to stop; the result file; the wrapper's last line.
START, EXITED, RESULT, END = b"start", b"exited", b"result", b"end"
# The work is over, and the wrapper waits for its files to be collected.
FILES = b"files"
# A job from `sbatch` has run `scontrol requeue`.
REQUEUE = b"requeue"
# A sample of what the container uses. See `rendering/sampler.py`.
USAGE = b"usage"
# The rest of a longer note is dropped. What is kept is still too long to pass for a result.
_LONGEST_NOTE = MAX_RESULT_BYTES + 4 * KIB


class NoteFilter:
    """Calls `on_note` with the kind and the payload of each complete note."""

    def __init__(self, on_note: Callable[[bytes, bytes], None]) -> None:
        self._on_note = on_note
        # The end of the last piece, if the next may make it the start of a note.
        self._undecided = b""
        self._note: bytearray | None = None

    @property
    def is_idle(self) -> bool:
        """Whether it is neither within a note nor at what may be the start of one."""
        return self._note is None and not self._undecided

    def strip(self, piece: bytes) -> bytes:
        """Return `piece`, which is a line or a part of one, without any note in it."""
        text = b""
        if self._note is None:
            text, found, piece = (self._undecided + piece).partition(NOTE)
            self._undecided = b""
            if not found:
                start = text.rfind(NOTE[:1], -len(NOTE))
                if start >= 0 and NOTE.startswith(text[start:]):
                    text, self._undecided = text[:start], text[start:]
                return text
            self._note = bytearray()
        self._note += piece[: _LONGEST_NOTE - len(self._note)]
        if piece.endswith(b"\n"):
            kind, _, payload = bytes(self._note).removesuffix(b"\n").partition(b" ")
            self._note = None
            self._on_note(kind, payload)
        return text

    def flush(self) -> bytes:
        """Return what was held back, because the line will not go on. An unfinished note is dropped."""
        text, self._undecided, self._note = self._undecided, b"", None
        return text
