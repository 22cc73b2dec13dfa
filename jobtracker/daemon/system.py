"""What the daemon needs of the operating system: a pipe that wakes it, systemd's socket, and resource limits."""

import ctypes
import os
import resource
import select
import socket
from contextlib import suppress
from pathlib import Path

_M_ARENA_MAX = -8


class WakePipe:
    """A named pipe that any process or signal writes to, to end the daemon's wait for news.

    While it is open, other processes can also tell that a daemon is there.
    """

    def __init__(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        os.mkfifo(path, 0o600)
        self.descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        self._own_news = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._path, self._written = path, False

    def wake(self) -> None:
        """For the daemon's own threads. Watches call it for every change, so it writes only once for each wait."""
        if not self._written:
            self._written = True
            os.eventfd_write(self._own_news, 1)

    def wait(self, seconds: float, pause: float = 0) -> None:
        """Returns early on a wake-up, even one that came since the last wait. `wake` ends no wait within `pause`."""
        pause = min(pause, seconds)
        ready = pause and select.select([self.descriptor], [], [], pause)[0]
        for descriptor in ready or select.select([self.descriptor, self._own_news], [], [], seconds - pause)[0]:
            with suppress(BlockingIOError):
                os.read(descriptor, 2**16)
        self._written = False

    def remove(self) -> None:
        """Remove its name, unless another daemon has taken that. It stays open, since threads may still write to it."""
        with suppress(OSError):
            if os.path.samestat(self._path.stat(), os.fstat(self.descriptor)):
                self._path.unlink()


def tell_systemd(message: str) -> None:
    """As sd_notify(3). It does nothing outside systemd, and never blocks."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as sender, suppress(OSError):
            sender.sendto(message.encode(), f"\0{address[1:]}" if address.startswith("@") else address)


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
