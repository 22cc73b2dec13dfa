"""What jobs were allocated over a period.

Hours are cut to the period. Jobs and waits count in the period in which they end, or now.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from typing import Any

from jobtracker.domain.filters import JobFilter
from jobtracker.domain.times import to_datetime, to_millis
from jobtracker.domain.units import Millis
from jobtracker.queries.conditions import Conditions
from jobtracker.queries.reporting import sql
from jobtracker.queries.reporting.by_node import of_type_wholly_on_nodes, on_nodes, wholly_on_nodes
from jobtracker.queries.reporting.by_user import by_user
from jobtracker.queries.reporting.groups import Group, Groups, Names
from jobtracker.queries.view import StoreView

PERIODS = ("day", "month")
_END_OF_TIME = 2**53


class Allocation:
    """That of the jobs that match a filter. Use it inside one snapshot.

    The time on each of the `gpu_types` is also added up by itself.
    """

    def __init__(self, view: StoreView, wanted: JobFilter, now: Millis, gpu_types: Sequence[str] = ()) -> None:
        self._view, self._now, self._gpu_types = view, now, gpu_types
        self.since, self.until = wanted.since or 0, _END_OF_TIME if wanted.until is None else wanted.until
        self._query = Conditions(wanted._replace(since=None, until=None), now)
        self._query.values["longest"] = view.value(sql.LONGEST)

    def periods(self, unit: str | None) -> Iterator[tuple[str | None, Millis, Millis]]:
        """Each local day or month in which anything can have run, cut to the period. With no unit, the whole."""
        if unit is None:
            yield None, self.since, self.until
            return
        day, last = self._first_and_last_day()
        day = day.replace(day=1) if unit == "month" else day
        while day <= last:
            following = (day + timedelta(31)).replace(day=1) if unit == "month" else day + timedelta(1)
            start, end = (max(to_millis(datetime.combine(one, time())), 0) for one in (day, following))
            if (since := max(start, self.since)) < (until := min(end, self.until)):
                yield day.isoformat()[: 7 if unit == "month" else None], since, until
            day = following

    def _first_and_last_day(self) -> list[date]:
        edges = [
            f"SELECT {edge} FROM {table} WHERE ended_at IS NOT NULL"
            for table in ("jobs", "attempts")
            for edge in ("min(ended_at) - :longest", "max(ended_at)")
        ]
        running = "SELECT min(started_at) FROM attempts WHERE ended_at IS NULL"
        found = self._view.rows(" UNION ALL ".join([*edges, running]), self._query.values)
        known = [self._now, *(at for (at,) in found if at)]
        return [
            to_datetime(at).astimezone().date() for at in (max(self.since, min(known)), min(self.until, max(known)))
        ]

    def groups(self, by: Sequence[str], since: Millis, until: Millis) -> dict[Names, Group]:
        """Those that are not empty, by their names in the order of `by`, which has no day or month."""
        view, query = self._view, self._query
        query.values |= {"since": since, "until": until}
        of_job = [sql.of_job(query, name) for name in by if name != "node"]
        key = f"json_array({', '.join(of_job)})" if len(of_job) > 1 else of_job[0] if of_job else "NULL"
        groups = self._quick_groups(by)
        if groups is None and "node" in by:
            groups = on_nodes(view, query, key, sql.WHOLE_OR_CUT, defaultdict(Group))
        elif groups is None:
            groups = _grouped(view, key, query)
        for gpu_type in self._gpu_types:
            query.values["gpu_type"] = gpu_type
            for name, used in self._of_type(by, key):
                groups[name].gpu_time_by_type[gpu_type] = used
        return {_names(by, name): group for name, group in groups.items() if not group.is_empty}

    def _quick_groups(self, by: Sequence[str]) -> Groups | None:
        """Without a filter, the usual reports need not look each attempt's job up."""
        view, query = self._view, self._query
        match by if query.match_all else None:
            case []:
                return defaultdict(Group, {None: _ungrouped(view, query.values)})
            case ["user"]:
                return by_user(view, query.values)
            case ["account"]:
                return _by_account(view, query)
            case ["node"]:
                return on_nodes(view, query, "NULL", sql.CUT, wholly_on_nodes(view, query.values))
        return None

    def _of_type(self, by: Sequence[str], key: str) -> list[tuple[Any, float]]:
        view, query = self._view, self._query
        if "node" in by:
            if query.match_all and len(by) == 1:
                groups = on_nodes(view, query, key, sql.CUT_OF_TYPE, of_type_wholly_on_nodes(view, query.values))
            else:
                groups = on_nodes(view, query, key, sql.OF_TYPE, defaultdict(Group))
            return [(name, group.sums["gpu_time"]) for name, group in groups.items()]
        if query.match_all and set(by) <= {"user"}:
            rows = sql.any_of("attempts", sql.OF_TYPE, "number, task, attempt, started_at, ended_at, user, gpus")
            attempts = f"SELECT {'user' if by else key} AS name_, {sql.SPAN} AS span, {sql.mean_held('gpus')} AS gpus"
            attempts += f" FROM {rows} a"
        else:
            attempts = sql.matching_attempts(query, sql.OF_TYPE, f"{key} AS name_")
        return view.rows(f"SELECT name_, total(span * gpus) FROM ({attempts}) GROUP BY 1", query.values)


def _names(by: Sequence[str], key: Any) -> Names:
    """A group's key is its name, a JSON array of two, or by node, a pair of the node and any other name."""
    if "node" in by:
        node, other = key
        return tuple(node if name == "node" else other for name in by)
    return tuple(json.loads(key)) if len(by) > 1 else (key,) * len(by)


def _grouped(view: StoreView, key: str, query: Conditions) -> Groups:
    groups: Groups = defaultdict(Group)
    values = query.values
    jobs = f"{sql.any_of('jobs', sql.JOBS_INSIDE)} j WHERE {query.where}"
    for name, *counts in view.rows(f"SELECT {key} AS name_, {sql.JOB_COUNTS} FROM {jobs} GROUP BY name_", values):
        groups[name].add("jobs", counts)
    _add_grouped_attempts(view, groups, sql.matching_attempts(query, sql.WHOLE_OR_CUT, f"{key} AS name_"), values)
    return groups


def _add_grouped_attempts(view: StoreView, groups: Groups, attempts: str, values: Mapping[str, object]) -> None:
    for name, *sums in view.rows(f"SELECT name_, group_concat(wait), {sql.TIMES} FROM ({attempts}) GROUP BY 1", values):
        groups[name].add_attempts(*sums)


def _ungrouped(view: StoreView, values: Mapping[str, object]) -> Group:
    group, columns = Group(), "started_at, ended_at, waited, failed, cpus, mem, gpus"
    for where in sql.JOBS_INSIDE:
        for counts in view.rows(f"SELECT {sql.JOB_COUNTS} FROM {sql.any_of('jobs', [where], 'state')}", values):
            group.add("jobs", counts)
    whole = (
        f"SELECT *, waited AS wait, ended_at - started_at AS span FROM {sql.any_of('attempts', [sql.WHOLE], columns)}"
    )
    # The limit keeps SQLite from working out the span again for each sum.
    to_cut = sql.any_of("attempts", sql.CUT, f"number, task, attempt, {columns}")
    cut = f"SELECT failed, {sql.HELD}, {sql.WAIT} AS wait, {sql.SPAN} AS span FROM {to_cut} a LIMIT -1"
    for attempts in (whole, cut):
        for sums in view.rows(f"SELECT group_concat(wait), {sql.TIMES} FROM ({attempts})", values):
            group.add_attempts(*sums)
    return group


def _by_account(view: StoreView, query: Conditions) -> Groups:
    """One query for each account, since grouping would sort."""
    groups: Groups = defaultdict(Group)
    values, jobs = query.values, "jobs INDEXED BY jobs_by_account WHERE ended_at IS NOT NULL"
    ended = f"SELECT {sql.JOB_COUNTS} FROM {jobs} AND account IS :name AND {sql.ENDED_INSIDE}"
    for name in (None, *sql.names_in_period(view, jobs, "account", values)):
        for counts in view.rows(ended, {**values, "name": name}):
            groups[name].add("jobs", counts)
    unfinished = (
        "SELECT (SELECT account FROM jobs WHERE number = j.number LIMIT 1), count(*) FROM jobs j "
        f"INDEXED BY jobs_by_phase WHERE phase IS NOT NULL AND {sql.NOW_INSIDE} GROUP BY phase, number"
    )
    for name, count in view.rows(unfinished, values):
        groups[name].add("jobs", [count])
    whole = f"SELECT group_concat(waited), {sql.TIMES} FROM account_attempts WHERE account = :name AND {sql.WHOLE}"
    for name in sql.names_in_period(view, "account_attempts WHERE 1", "account", values):
        groups[name or None].add_attempts(*view.rows(whole, {**values, "name": name})[0])
    _add_grouped_attempts(view, groups, sql.matching_attempts(query, sql.CUT, "j.account AS name_"), values)
    return groups
