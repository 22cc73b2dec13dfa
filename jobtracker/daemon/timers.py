"""The daemon's interval timers. APScheduler goes by the wall clock, so they are set again when that jumps."""

import logging
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from apscheduler.schedulers.background import BackgroundScheduler

from jobtracker.domain.units import SECOND, format_duration
from jobtracker.files.home import clock, uptime

log = logging.getLogger(__name__)

_SMALLEST_JUMP = 5 * SECOND


class Timers:
    """Calls each function every so many seconds, in a thread."""

    def __init__(self, intervals: Mapping[Callable[[], None], float]) -> None:
        self._booted_at = clock() - uptime()
        self._scheduler = BackgroundScheduler(timezone=UTC, job_defaults={"coalesce": True, "misfire_grace_time": None})
        for work, seconds in intervals.items():
            self._scheduler.add_job(work, "interval", seconds=seconds)
        self._scheduler.start()

    def follow_clock(self) -> None:
        """Call this regularly. If the wall clock has jumped since the last call, every timer fires now."""
        before, self._booted_at = self._booted_at, clock() - uptime()
        if abs(jump := self._booted_at - before) >= _SMALLEST_JUMP:
            size = format_duration(round(abs(jump) / SECOND) * SECOND)
            log.warning("the clock jumped %s by %s", "forward" if jump > 0 else "back", size)
            for job in self._scheduler.get_jobs():
                job.modify(next_run_time=datetime.now(UTC))
        self._scheduler.wakeup()

    def close(self) -> None:
        self._scheduler.shutdown(wait=False)
