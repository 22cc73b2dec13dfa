"""The GPU time that this month's ended attempts have used, for budgets.

As in `recent_usage.py`, the older part is added up now and then, and only the last few minutes each time.
"""

import sqlite3
from datetime import datetime

from sqlalchemy import func
from sqlmodel import col, select

from jobtracker.domain.queue.budgets import Used
from jobtracker.domain.times import to_datetime, to_millis
from jobtracker.domain.units import MINUTE, Millis
from jobtracker.store.statements import Param, Query, Statement
from jobtracker.store.tables import AttemptRow, JobRow

_EDGE = 5 * MINUTE
_END_OF_TIME = 2**53


def month_of(now: Millis) -> Millis:
    """When the month began, in this machine's time zone."""
    today = to_datetime(now).astimezone()
    return to_millis(datetime(today.year, today.month, 1))


@Statement
def _gpu_time(month: Param, after: Param, until: Param) -> Query:
    backend, account = (
        select(column).where(JobRow.number == AttemptRow.number).limit(1).scalar_subquery()
        for column in (col(JobRow.backend), col(JobRow.account))
    )
    used = (AttemptRow.ended_at - func.max(AttemptRow.started_at, month)) * AttemptRow.gpus
    ended = AttemptRow.ended_at > after, AttemptRow.ended_at <= until
    return (
        select(backend.label("backend"), AttemptRow.user, account.label("account"), func.total(used))
        .with_hint(AttemptRow, "INDEXED BY attempts_by_end")
        .where(*ended, col(AttemptRow.gpus) > 0)
        .group_by("backend", col(AttemptRow.user), "account")
    )


class MonthlyUsage:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._older: list[tuple[str, str, str | None, float]] = []
        self._month = self._split_at = 0

    def at(self, now: Millis) -> Used:
        """In GPU-milliseconds, by backend, user and account."""
        month = month_of(now)
        if month != self._month or not self._split_at <= now <= self._split_at + 2 * _EDGE:
            self._month, self._split_at = month, max(now - _EDGE, month)
            self._older = _gpu_time.run(self._db, month, month, self._split_at).fetchall()
        used = Used()
        recent = _gpu_time.run(self._db, month, self._split_at, _END_OF_TIME)
        for backend, user, account, time in (*self._older, *recent):
            used[backend, user, account] += round(time)
        return used
