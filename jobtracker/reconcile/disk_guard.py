"""The reconciler's part in keeping the disk's reserve: hold the ballast, and say when no job may start."""

import logging
import os

from jobtracker.domain.facts import Wait
from jobtracker.domain.states import Reason
from jobtracker.files import disk
from jobtracker.files.home import Home

log = logging.getLogger(__name__)


class DiskGuard:
    def __init__(self, home: Home) -> None:
        self._home = home
        # For the few small files that a daemon writes as it starts.
        disk.make_room(home, to_open=True)
        self._published: int | None = None
        self._logged: str | None = None
        # What is left is needed for stops and ends, so the tracker should submit nothing of its own.
        self.is_critical = False

    def check(self, reserve: int | None) -> Wait | None:
        """Why no job may start, if the disk is short. `reserve` is the config's."""
        home, reserve = self._home, reserve or 0
        if reserve != self._published or not os.access(home.ballast, os.F_OK):
            self._published = reserve if disk.hold_ballast(home, reserve) else None
        cause = disk.shortage(home, reserve)
        self.is_critical = bool(cause) and not disk.can_spare(home, 0)
        if cause != self._logged:
            self._logged = cause
            if cause:
                log.warning("%s, so no job starts and logs may be cut short. %s", cause, disk.REMEDY)
            else:
                log.info("the disk has room again")
        return Wait(Reason.DISK_FULL, cause) if cause else None
