"""The API server's time, from the `Date` headers of its replies. This machine's own may be wrong, or jump."""

import threading
import time
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache

# Two clocks drift apart by at most 500 parts in a million, so counting this slowly never runs ahead.
_RATE = 0.9995


def elapsed_ms() -> float:
    """Since this machine started, including any time for which it was suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) * 1000


class ServerClock:
    """A lower bound on the server's time, which each reply can tighten. Local times are from `elapsed_ms`."""

    def __init__(self) -> None:
        self._offset: float | None = None
        self._lock = threading.Lock()

    def at(self, elapsed: float) -> int | None:
        """The server's time in ms at that local time. None until a reply has been noted."""
        offset = self._offset
        return None if offset is None else int(offset + elapsed * _RATE)

    def note(self, date: str | None, sent: float, received: float) -> None:
        """Take in a reply's `Date`: the server's time at some moment during the request, rounded down to a second."""
        if not date or (stamp := _parse(date)) is None:
            return
        lowest, highest = stamp - received * _RATE, stamp + 1000 - sent * _RATE
        with self._lock:
            # An offset above `highest` means that the server's clock has been set back.
            if self._offset is None or not lowest <= self._offset <= highest:
                self._offset = lowest


@lru_cache(maxsize=4)
def _parse(date: str) -> int | None:
    try:
        parts = parsedate_tz(date)
        return mktime_tz(parts) * 1000 if parts else None
    except (ValueError, OverflowError):
        return None
