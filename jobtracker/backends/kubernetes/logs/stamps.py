"""A *stamp* is the timestamp, and the space after it, that the kubelet puts before each line of a log."""

import re
from datetime import UTC, datetime

STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[-+]\d\d:\d\d) ")
LINE_STAMP = re.compile(b"^" + STAMP.pattern, re.MULTILINE)
LONGEST_STAMP = 36


def comparable(stamp: re.Match[bytes]) -> str:
    """The stamp in UTC and of a fixed width, so that later ones sort later."""
    seconds = stamp[1].decode()
    if stamp[3] != b"Z":
        seconds = datetime.fromisoformat(seconds + stamp[3].decode()).astimezone(UTC).isoformat()[:19]
    return f"{seconds}.{(stamp[2] or b'').decode():0<9}"


def seconds_of(stamp: bytes) -> float:
    """Seconds since the epoch, or 0 for an empty stamp."""
    return datetime.fromisoformat(stamp.decode().rstrip()).timestamp() if stamp else 0


def first_stamp(text: bytes | bytearray) -> bytes:
    """The first stamp that begins a line, or nothing."""
    match = LINE_STAMP.search(text)
    return bytes(match[0]) if match else b""


def last_stamp(text: bytes | bytearray) -> bytes:
    """The last stamp that begins a line, or nothing."""
    end = len(text)
    while end >= 0:
        end = text.rfind(b"\n", 0, end)
        if match := STAMP.match(text, end + 1):
            return bytes(match[0])
    return b""
