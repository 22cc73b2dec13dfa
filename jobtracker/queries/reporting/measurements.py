"""What jobs were measured to use in a period. An attempt's totals are shared out evenly over its time.

So a period has all of each attempt whose time ends in it, and all that was used before its end by those that go on,
less all that was used before its start by those that were running then.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from jobtracker.domain.filters import JobFilter
from jobtracker.domain.units import Millis
from jobtracker.queries.conditions import Conditions
from jobtracker.queries.reporting import sql
from jobtracker.queries.reporting.groups import Group, Names
from jobtracker.queries.reporting.under_way import attempts_under_way
from jobtracker.queries.view import StoreView
from jobtracker.store.measured import EVERYTHING, STEPS, SUMMED, SUMS

_OWN_COLUMNS = {"user": "m.user", "account": "nullif(m.account, '')", "node": "m.node"}
_ENDING = "last_at >= :start AND last_at < :end"
_RUNNING_AT = "last_at >= :at AND last_at < :at + :longest AND m.started_at < :at"
_SUMMED_UNTIL = ", ".join(f"total({name} * (:at - m.started_at) / (last_at + 1 - m.started_at))" for name in SUMS)
_TOTALS = f"""
    SELECT nullif(name, ''), {SUMMED} FROM measured_totals
    WHERE dimension = :dimension AND name IN ({{names}}) AND start >= :start AND start < :end GROUP BY name
"""
# Stepping from name to name lets SQLite search for each one's period, and leaves it nothing to sort.
_NAMES = """
    WITH RECURSIVE names(value) AS (
        SELECT min(name) FROM measured_totals WHERE dimension = :dimension
        UNION ALL SELECT (SELECT min(name) FROM measured_totals WHERE dimension = :dimension AND name > value)
        FROM names WHERE value NOT NULL
    ) SELECT value FROM names
"""

_Sums = tuple[Names, Sequence[float]]


class Measurements:
    """Those of the jobs that match a filter, grouped `by` anything but day and month. Use it inside one snapshot."""

    def __init__(self, view: StoreView, wanted: JobFilter, by: Sequence[str], now: Millis) -> None:
        self._view, self._by = view, by
        self._query = query = Conditions(wanted._replace(since=None, until=None), now)
        query.values["longest"] = view.value(sql.LONGEST)
        dimension = ",".join(by) or EVERYTHING
        self._dimension = dimension if query.match_all and dimension in STEPS else None
        self._columns = [_OWN_COLUMNS.get(name) or sql.of_job(query, name) for name in by]
        self._rows = "measured_attempts m"
        if not query.match_all or not set(by) <= set(_OWN_COLUMNS):
            self._rows += f" CROSS JOIN (SELECT * FROM jobs j WHERE {query.where}) j USING (number, task)"
        self._under_way = list(attempts_under_way(view, query, by, wanted.since, wanted.until))
        # The end of one day is the start of the next.
        self._used_before = lru_cache(maxsize=2)(lambda at: self._summed(_SUMMED_UNTIL, _RUNNING_AT, at=at))

    def add_to(self, groups: dict[Names, Group], since: Millis, until: Millis) -> None:
        for (names, amounts), share in self._parts(since, until) if since < until else ():
            # As with hours, a report by node leaves out the pods that had none.
            if any(amounts) and all(name for kind, name in zip(self._by, names, strict=True) if kind == "node"):
                (groups.get(names) or groups.setdefault(names, Group())).add_measured(amounts, share)

    def _parts(self, since: Millis, until: Millis) -> Iterator[tuple[_Sums, float]]:
        for found, sign in (
            (self._ending(since, until), 1),
            (self._used_before(since), -1),
            (self._used_before(until), 1),
        ):
            yield from ((sums, sign) for sums in found)
        for names, amounts, start, end in self._under_way:
            if (inside := min(end, until) - max(start, since)) > 0:
                yield (names, amounts), inside / (end - start)

    def _ending(self, since: Millis, until: Millis) -> list[_Sums]:
        """Whole days or hours come from their totals, where there are any. The rest is read row by row."""
        step = STEPS[self._dimension] if self._dimension else 0
        if not step or (first := -(-since // step) * step) >= (last := until // step * step):
            return self._summed(SUMMED, _ENDING, start=since, end=until)
        select = _TOTALS.format(names=_NAMES if self._by else "''")
        totals = self._view.rows(select, {"dimension": self._dimension, "start": first, "end": last})
        return [
            *((row[: len(self._by)], row[1:]) for row in totals),
            *self._summed(SUMMED, _ENDING, start=since, end=first),
            *self._summed(SUMMED, _ENDING, start=last, end=until),
        ]

    def _summed(self, sums: str, where: str, **values: Any) -> list[_Sums]:
        count = len(self._columns)
        select = f"SELECT {', '.join([*self._columns, sums])} FROM {self._rows} WHERE {where}"
        grouping = f" GROUP BY {', '.join(str(place + 1) for place in range(count))}" if count else ""
        return [(row[:count], row[count:]) for row in self._view.rows(select + grouping, self._query.values | values)]
