"""A two-way connection to a program or a port inside a job. It is the same over any way in, and through a daemon.

The kinds of frame are those of Kubernetes's exec protocol, but for a simpler status.
"""

import json
from typing import NamedTuple, Protocol, TypedDict

from jobtracker.domain.errors import TrackerError

STDIN, STDOUT, STDERR, STATUS, RESIZE, END_OF_INPUT = 0, 1, 2, 3, 4, 255


class Frame(NamedTuple):
    kind: int
    data: bytes


class Status(TypedDict, total=False):
    """The last frame: the program's exit code, or why there is none."""

    exit_code: int
    error: str


class Terminal(NamedTuple):
    """`name` is its $TERM."""

    name: str
    rows: int
    columns: int


class ChannelError(TrackerError):
    """The connection broke, or has been closed."""


class Channel(Protocol):
    """One thread may send while another receives, and any may close it."""

    def send(self, kind: int, data: bytes = b"") -> None:
        """Waits while the other end is not reading. Input for a program that has stopped reading may be dropped."""

    def receive(self, seconds: float) -> Frame | None:
        """None if nothing has come in that time."""

    def close(self) -> None:
        """A program that still runs is hung up on."""


def status_frame(status: Status) -> Frame:
    return Frame(STATUS, json.dumps(status).encode())


def resize_data(rows: int, columns: int) -> bytes:
    return json.dumps({"Height": rows, "Width": columns}).encode()
