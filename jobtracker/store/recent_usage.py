"""Each user's CPU-milliseconds within the site's usage window, by which users take turns.

A busy site's window holds very many attempts, and nearly all count the same from one reading to the next. So those in
its middle are added up now and then, and only those near its two edges each time.
"""

import sqlite3
from collections import defaultdict
from typing import Any

from sqlalchemy import ColumnElement, func, or_
from sqlmodel import col, select

from jobtracker.domain.policy import Shares
from jobtracker.domain.units import MINUTE, SECOND, Millis
from jobtracker.store.statements import Param, Query, Statement
from jobtracker.store.tables import AttemptRow

# How long the middle's totals are used, and how long after an attempt's end that end is expected to be on record.
# One that is recorded later still is left out until the middle is next added up.
_EDGE = 5 * MINUTE
# Kubernetes gives whole seconds, so a flood of short jobs, or of ones that never start, would otherwise be free.
_LEAST_CHARGE = SECOND


def _cpus(cpus_per_gpu: Param) -> ColumnElement[Any]:
    cpus: ColumnElement[Any] = func.coalesce(func.nullif(AttemptRow.cpus, 0), 1) + AttemptRow.gpus * cpus_per_gpu
    return cpus


def _began() -> ColumnElement[Any]:
    return func.coalesce(AttemptRow.started_at, AttemptRow.ended_at)


def _totals(since: Param, now: Param, cpus_per_gpu: Param) -> Query:
    ran = func.coalesce(AttemptRow.ended_at, now) - func.max(AttemptRow.started_at, since)
    charged = func.max(func.coalesce(ran, 0), _LEAST_CHARGE)
    # Grouping by the bare column could make SQLite walk an index of every attempt, to save sorting.
    return select(AttemptRow.user, func.total(charged * _cpus(cpus_per_gpu))).group_by(col(AttemptRow.user) + "")


@Statement
def _new_edge(since: Param, now: Param, cpus_per_gpu: Param, after: Param) -> Query:
    return _totals(since, now, cpus_per_gpu).where(or_(AttemptRow.ended_at > after, col(AttemptRow.ended_at).is_(None)))


@Statement
def _middle(since: Param, until: Param, cpus_per_gpu: Param) -> Query:
    ended = AttemptRow.ended_at > since, AttemptRow.ended_at <= until
    return _totals(since, until, cpus_per_gpu).where(*ended, _began() > since)


@Statement
def _old_edge(since: Param, until: Param, cpus_per_gpu: Param, began_by: Param) -> Query:
    ended = AttemptRow.ended_at > since, AttemptRow.ended_at <= until
    return select(AttemptRow.user, _began(), AttemptRow.ended_at, _cpus(cpus_per_gpu)).where(
        *ended, _began() <= began_by
    )


class RecentUsage:
    """A GPU counts as `shares.cpus_per_gpu` CPUs."""

    def __init__(self, db: sqlite3.Connection, shares: Shares) -> None:
        self._db, self._window, self._cpus_per_gpu = db, shares.usage_window, shares.cpus_per_gpu
        self._split_at: Millis | None = None
        self._middle: dict[str, float] = {}
        self._old_edge: list[tuple[str, Millis, Millis, float]] = []

    def at(self, now: Millis) -> dict[str, float]:
        db, since, rate = self._db, now - self._window, self._cpus_per_gpu
        if self._split_at is None or not self._split_at <= now <= self._split_at + _EDGE:
            self._middle = dict(_middle.run(db, since + _EDGE, now - _EDGE, rate))
            self._old_edge = _old_edge.run(db, since, now - _EDGE, rate, since + _EDGE).fetchall()
            self._split_at = now
        usage = defaultdict(float, self._middle)
        for user, began, ended, cpus in self._old_edge:
            if ended > since:
                usage[user] += max(ended - max(began, since), _LEAST_CHARGE) * cpus
        for user, total in _new_edge.run(db, since, now, rate, max(self._split_at - _EDGE, since)):
            usage[user] += total
        return usage
