"""What the daemon needs of the operating system: a bell that any process can ring, and systemd's socket."""

import ctypes
import os
import resource
import select
import socket
from contextlib import suppress
from pathlib import Path

_M_ARENA_MAX = -8


class WakePipe:
    """A named pipe. While it is open, other processes can also tell that a daemon is there."""

    def __init__(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        os.mkfifo(path, 0o600)
        self.descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        self._path, self._rung = path, False

    def ring(self) -> None:
        if not self._rung:
            self._rung = True
            with suppress(BlockingIOError):
                os.write(self.descriptor, b".")

    def wait(self, seconds: float | None) -> None:
        select.select([self.descriptor], [], [], seconds)
        with suppress(BlockingIOError):
            os.read(self.descriptor, 2**16)
        self._rung = False

    def remove(self) -> None:
        """It stays open, since other threads may still ring it."""
        with suppress(OSError):
            if os.path.samestat(self._path.stat(), os.fstat(self.descriptor)):
                self._path.unlink()


def tell_systemd(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as link, suppress(OSError):
            link.sendto(message.encode(), f"\0{address[1:]}" if address.startswith("@") else address)


def share_one_heap() -> None:
    """glibc would give threads heaps of their own, each of which stays as large as its largest request."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


def allow_many_files() -> None:
    """Each followed log is a connection, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
