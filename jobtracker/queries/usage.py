"""Usage over a period. Hours are cut to the period; jobs and waits count in the period in which they end, or now."""

import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from functools import partial
from itertools import repeat
from typing import Any

from jobtracker.domain.filters import JobFilter
from jobtracker.domain.json import Json
from jobtracker.domain.times import to_datetime, to_millis
from jobtracker.domain.units import DAY, Millis
from jobtracker.queries.conditions import Conditions
from jobtracker.queries.view import StoreView
from jobtracker.store.triggers import used_by_pods

PERIODS = ("day", "month")
_SUMS = ("jobs", "succeeded", "failed", "attempts", "run_time", "failed_time", "cpu_time", "mem_time", "gpu_time")
_END_OF_TIME = 2**53
# What has not ended counts as ending now.
_ENDS_INSIDE = "coalesce({0}.ended_at, :now) >= :since AND coalesce({0}.ended_at, :now) < :until"
# An attempt has no start while it is suspended in the cluster, and is left out until it goes on.
_RUNNING = "ended_at IS NULL AND started_at < :until"
_JOB_COUNTS = "count(*), total(state = 'SUCCEEDED'), total(state IN ('FAILED', 'TIMEOUT'))"
_SPAN = "max(min(coalesce(a.ended_at, :now), :until) - max(a.started_at, :since), 0)"
_TIMES = "total(span), total(span * failed), total(span * cpus), total(1.0 * span * mem), total(span * gpus)"
_WAIT = f"CASE WHEN {_ENDS_INSIDE.format('a')} THEN a.waited END"
_ENDED_INSIDE = "ended_at >= :since AND ended_at < :until"
_NOW_INSIDE = ":now >= :since AND :now < :until"
# Most of a period's attempts lie wholly inside it, and are summed as they stand. The rest have to be cut to it.
_WHOLE = f"{_ENDED_INSIDE} AND started_at >= :since"
_CUT = (
    "ended_at >= :since AND ended_at < min(:until, :since + :longest) AND started_at < :since",
    "ended_at >= :until AND ended_at < :until + :longest AND started_at < :until",
    _RUNNING,
)
_WHOLE_OR_CUT = (_WHOLE, *_CUT)
_JOBS_INSIDE = (_ENDED_INSIDE, f"ended_at IS NULL AND {_NOW_INSIDE}")
_HAS_TYPE = "gpu_type = :gpu_type"
_CUT_OF_TYPE = tuple(f"{_HAS_TYPE} AND {where}" for where in _CUT)
_OF_TYPE = tuple(
    f"{_HAS_TYPE} AND {where}"
    for where in ("ended_at >= :since AND ended_at < :until + :longest AND started_at < :until", _RUNNING)
)
# Up to here it is quicker to read and sort a period's waits than to count along the index of all waits.
_FEW_ATTEMPTS = 150_000


class Group:
    def __init__(self) -> None:
        self.sums = dict.fromkeys(_SUMS, 0.0)
        # Either the waits are gathered, or their percentiles are found without that.
        self.waits: list[int] = []
        self.percentiles: list[float | None] | None = None
        self.gpu_time_by_type: dict[str, float] = defaultdict(float)

    def wait_percentiles(self) -> list[float | None]:
        self.waits.sort()
        return self.percentiles or _percentiles(len(self.waits), self.waits.__getitem__)

    @property
    def is_empty(self) -> bool:
        return not self.waits and not any(self.sums.values())

    def add_attempts(self, waits: str | None, *times: float) -> None:
        """`waits` is joined by commas."""
        self.waits += json.loads(f"[{waits or ''}]")
        self.add("run_time", times)

    def add(self, first: str, amounts: Iterable[float]) -> None:
        """Add the amounts to consecutive sums, from the one named `first` on."""
        for name, amount in zip(_SUMS[_SUMS.index(first) :], amounts, strict=False):
            self.sums[name] += amount


Groups = dict[Any, Group]


def added_up(groups: Sequence[Group]) -> Group:
    """Percentiles cannot be added up, so the total's are unknown unless every group has gathered its waits."""
    total = Group()
    for group in groups:
        total.add("jobs", group.sums.values())
        group.waits.sort()
        for gpu_type, used in group.gpu_time_by_type.items():
            total.gpu_time_by_type[gpu_type] += used
    if not any(group.percentiles for group in groups):
        runs = [group.waits for group in groups if group.waits]
        total.percentiles = _percentiles(sum(map(len, runs)), partial(_at_rank, runs))
    return total


def _at_rank(runs: Sequence[list[int]], rank: int) -> int:
    """The value at that place if the sorted runs were merged. Searching for it is far quicker than merging."""
    values = range(min(run[0] for run in runs), max(run[-1] for run in runs) + 1)
    return values[bisect_right(values, rank, key=lambda value: sum(map(bisect_right, runs, repeat(value))))]


class Usage:
    """The usage of the jobs that match a filter. Use it inside one snapshot.

    The time on each of the `gpu_types` is also added up by itself.
    """

    def __init__(self, view: StoreView, wanted: JobFilter, now: Millis, gpu_types: Sequence[str] = ()) -> None:
        self._view, self._now, self._gpu_types = view, now, gpu_types
        self.since, self.until = wanted.since or 0, _END_OF_TIME if wanted.until is None else wanted.until
        self._query = Conditions(wanted._replace(since=None, until=None), now)
        self._query.values["longest"] = view.value("SELECT coalesce(max(longest), 0) FROM daily_usage")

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

    def groups(self, by: Sequence[str], since: Millis, until: Millis) -> dict[tuple[str | None, ...], Group]:
        """Those that are not empty, by their names in the order of `by`, which has no day or month."""
        view, query = self._view, self._query
        query.values |= {"since": since, "until": until}
        of_job = [self._column(name) for name in by if name != "node"]
        key = f"json_array({', '.join(of_job)})" if len(of_job) > 1 else of_job[0] if of_job else "NULL"
        groups = self._quick_groups(by)
        if groups is None and "node" in by:
            groups = _on_nodes(view, query, key, _WHOLE_OR_CUT, defaultdict(Group))
        elif groups is None:
            groups = _grouped(view, key, query)
        for gpu_type in self._gpu_types:
            query.values["gpu_type"] = gpu_type
            for name, used in self._of_type(by, key):
                groups[name].gpu_time_by_type[gpu_type] = used
        return {_names(by, name): group for name, group in groups.items() if not group.is_empty}

    def _column(self, name: str) -> str:
        if not name.startswith("label:"):
            return f"j.{name}"
        return f"(SELECT value FROM json_each(labels) WHERE key = {self._query.bind(name[6:])})"

    def _quick_groups(self, by: Sequence[str]) -> Groups | None:
        """Without a filter, the usual reports need not look each attempt's job up."""
        view, query = self._view, self._query
        match by if query.match_all else None:
            case []:
                return defaultdict(Group, {None: _ungrouped(view, query.values)})
            case ["user"]:
                return _by_user(view, query.values)
            case ["account"]:
                return _by_account(view, query)
            case ["node"]:
                return _on_nodes(view, query, "NULL", _CUT, _wholly_on_nodes(view, query.values))
        return None

    def _of_type(self, by: Sequence[str], key: str) -> list[tuple[Any, float]]:
        view, query = self._view, self._query
        if "node" in by:
            if query.match_all and len(by) == 1:
                groups = _on_nodes(view, query, key, _CUT_OF_TYPE, _of_type_wholly_on_nodes(view, query.values))
            else:
                groups = _on_nodes(view, query, key, _OF_TYPE, defaultdict(Group))
            return [(name, group.sums["gpu_time"]) for name, group in groups.items()]
        if query.match_all and set(by) <= {"user"}:
            rows = _any_of("attempts", _OF_TYPE, "number, task, attempt, started_at, ended_at, user, gpus")
            attempts = f"SELECT {'user' if by else key} AS name_, {_SPAN} AS span, {mean_held('gpus')} AS gpus"
            attempts += f" FROM {rows} a"
        else:
            attempts = _attempts(query, _OF_TYPE, f"{key} AS name_")
        return view.rows(f"SELECT name_, total(span * gpus) FROM ({attempts}) GROUP BY 1", query.values)


def _names(by: Sequence[str], key: Any) -> tuple[str | None, ...]:
    """A group's key is its name, a JSON array of two, or by node, a pair of the node and any other name."""
    if "node" in by:
        node, other = key
        return tuple(node if name == "node" else other for name in by)
    return tuple(json.loads(key)) if len(by) > 1 else (key,) * len(by)


def _percentiles(count: int, at_rank: Callable[[int], int]) -> list[float | None]:
    """The median, and the 95th percentile by nearest rank."""
    return [(at_rank((count - 1) // 2) + at_rank(count // 2)) / 2, at_rank(_rank_95(count))] if count else [None, None]


def _rank_95(count: int) -> int:
    return -(-count * 95 // 100) - 1


def _any_of(table: str, conditions: Iterable[str], columns: str = "*") -> str:
    """The rows of `jobs` or `attempts` that meet one of the conditions on their end, found by index."""
    selects = (
        f"SELECT {columns} FROM {table} INDEXED BY {table}_by_{'gpu_type' if _HAS_TYPE in where else 'end'} "
        f"WHERE {where}"
        for where in conditions
    )
    return f"({' UNION ALL '.join(selects)})"


def mean_held(resource: str) -> str:
    """The `cpus`, `mem` or `gpus` of the attempt `a`, on average until :now. Its row has only a bound until it ends."""
    so_far = f"""
        SELECT {used_by_pods(resource, ":now")} / (:now - a.started_at)
        FROM attempts own, json_each(own.detail, '$.pods') pod
        WHERE own.number = a.number AND own.task = a.task AND own.attempt = a.attempt AND instr(own.detail, '"held"')
    """
    return f"CASE WHEN a.ended_at IS NULL THEN coalesce(({so_far}), a.{resource}) ELSE a.{resource} END"


_RESOURCES = ("cpus", "mem", "gpus")
_HELD = ", ".join(f"{mean_held(name)} AS {name}" for name in _RESOURCES)


def _attempts(query: Conditions, conditions: Iterable[str], column: str) -> str:
    """Those whose jobs match, cut to the period."""
    return f"""
        SELECT {column}, {_SPAN} AS span, a.failed, {_HELD}, {_WAIT} AS wait
        FROM {_any_of("attempts", conditions)} a
        CROSS JOIN (SELECT * FROM jobs j WHERE {query.where}) j USING (number, task)
    """


def _grouped(view: StoreView, key: str, query: Conditions) -> Groups:
    groups: Groups = defaultdict(Group)
    values = query.values
    jobs = f"{_any_of('jobs', _JOBS_INSIDE)} j WHERE {query.where}"
    for name, *counts in view.rows(f"SELECT {key} AS name_, {_JOB_COUNTS} FROM {jobs} GROUP BY name_", values):
        groups[name].add("jobs", counts)
    _add_grouped_attempts(view, groups, _attempts(query, _WHOLE_OR_CUT, f"{key} AS name_"), values)
    return groups


def _add_grouped_attempts(view: StoreView, groups: Groups, attempts: str, values: Mapping[str, object]) -> None:
    for name, *sums in view.rows(f"SELECT name_, group_concat(wait), {_TIMES} FROM ({attempts}) GROUP BY 1", values):
        groups[name].add_attempts(*sums)


def _ungrouped(view: StoreView, values: Mapping[str, object]) -> Group:
    group, columns = Group(), "started_at, ended_at, waited, failed, cpus, mem, gpus"
    for where in _JOBS_INSIDE:
        for counts in view.rows(f"SELECT {_JOB_COUNTS} FROM {_any_of('jobs', [where], 'state')}", values):
            group.add("jobs", counts)
    whole = f"SELECT *, waited AS wait, ended_at - started_at AS span FROM {_any_of('attempts', [_WHOLE], columns)}"
    # The limit keeps SQLite from working out the span again for each sum.
    to_cut = _any_of("attempts", _CUT, f"number, task, attempt, {columns}")
    cut = f"SELECT failed, {_HELD}, {_WAIT} AS wait, {_SPAN} AS span FROM {to_cut} a LIMIT -1"
    for attempts in (whole, cut):
        for sums in view.rows(f"SELECT group_concat(wait), {_TIMES} FROM ({attempts})", values):
            group.add_attempts(*sums)
    return group


def _names_in_period(view: StoreView, rows: str, column: str, values: Mapping[str, object]) -> list[str]:
    """`rows` ends in a condition, and has an index on `column` and `ended_at`. This steps from name to name in it."""
    select = f"""
        WITH RECURSIVE names(value) AS (
            SELECT min({column}) FROM {rows}
            UNION ALL SELECT (SELECT min({column}) FROM {rows} AND {column} > value) FROM names WHERE value NOT NULL
        )
        SELECT value FROM names WHERE EXISTS (SELECT 1 FROM {rows} AND {column} = value AND {_ENDED_INSIDE})
    """
    return [name for (name,) in view.rows(select, values)]


def _by_account(view: StoreView, query: Conditions) -> Groups:
    """One query for each account, since grouping would sort."""
    groups: Groups = defaultdict(Group)
    values, jobs = query.values, "jobs INDEXED BY jobs_by_account WHERE ended_at IS NOT NULL"
    ended = f"SELECT {_JOB_COUNTS} FROM {jobs} AND account IS :name AND {_ENDED_INSIDE}"
    for name in (None, *_names_in_period(view, jobs, "account", values)):
        for counts in view.rows(ended, {**values, "name": name}):
            groups[name].add("jobs", counts)
    unfinished = (
        "SELECT (SELECT account FROM jobs WHERE number = j.number LIMIT 1), count(*) FROM jobs j "
        f"INDEXED BY jobs_by_phase WHERE phase IS NOT NULL AND {_NOW_INSIDE} GROUP BY phase, number"
    )
    for name, count in view.rows(unfinished, values):
        groups[name].add("jobs", [count])
    whole = f"SELECT group_concat(waited), {_TIMES} FROM account_attempts WHERE account = :name AND {_WHOLE}"
    for name in _names_in_period(view, "account_attempts WHERE 1", "account", values):
        groups[name or None].add_attempts(*view.rows(whole, {**values, "name": name})[0])
    _add_grouped_attempts(view, groups, _attempts(query, _CUT, "j.account AS name_"), values)
    return groups


def _by_user(view: StoreView, values: Mapping[str, object]) -> Groups:
    """Whole days come from their totals. Only the period's two edges, and what has not ended, are read row by row."""
    since, until = (int(str(values[name])) for name in ("since", "until"))
    first, last = -(-since // DAY) * DAY, until // DAY * DAY
    values = {**values, "first": min(first, until), "last": max(last, min(first, until))}
    groups: Groups = defaultdict(Group)
    totals = ", ".join(f"total({name})" for name in _SUMS)
    days = f"SELECT user, {totals} FROM daily_usage WHERE day >= :first / {DAY} AND day < :last / {DAY} GROUP BY user"
    for user, *sums in view.rows(days, values):
        groups[user].add("jobs", sums)
    for edge in (
        "ended_at >= :since AND ended_at < :first",
        "ended_at >= :last AND ended_at < :until + :longest",
        "ended_at IS NULL",
    ):
        jobs = f"jobs j INDEXED BY jobs_by_end WHERE {edge.replace(' + :longest', '')} AND {_ENDS_INSIDE.format('j')}"
        for user, *counts in view.rows(f"SELECT user, {_JOB_COUNTS} FROM {jobs} GROUP BY user", values):
            groups[user].add("jobs", counts)
        _add_attempts(view, groups, _SPAN, _ENDS_INSIDE.format("a"), f"{edge} AND started_at < :until", values)
    # The totals hold the whole of an attempt, so take off what came before the period.
    early = "ended_at >= :first AND ended_at < min(:last, :since + :longest) AND started_at < :since"
    _add_attempts(view, groups, "started_at - :since", "0", early, values)
    if sum(group.sums["attempts"] for group in groups.values()) <= _FEW_ATTEMPTS:
        for user, waits in _waits_by_user(view, values).items():
            groups[user].waits = waits
    else:
        for user, group in groups.items():
            group.percentiles = _indexed_percentiles(view, round(group.sums["attempts"]), {**values, "user": user})
    return groups


def _waits_by_user(view: StoreView, values: Mapping[str, object]) -> dict[str, list[int]]:
    waits = defaultdict(list)
    # Two arrays are several times quicker to fetch than a row for each attempt.
    select = "SELECT json_group_array(user), json_group_array(waited) FROM attempts INDEXED BY attempts_by_end"
    for where in (_ENDED_INSIDE, f"{_RUNNING} AND {_NOW_INSIDE}"):
        for columns in view.rows(f"{select} WHERE {where} AND +waited IS NOT NULL", values):
            for user, wait in zip(*map(json.loads, columns), strict=True):
                waits[user].append(wait)
    return waits


def _add_attempts(
    view: StoreView, groups: Groups, span: str, counts: str, where: str, values: Mapping[str, object]
) -> None:
    rows = (
        f"SELECT user, {counts} AS counts, {span} AS span, failed, {_HELD} "
        f"FROM attempts a INDEXED BY attempts_by_end WHERE {where}"
    )
    for user, *sums in view.rows(f"SELECT user, total(counts), {_TIMES} FROM ({rows}) GROUP BY user", values):
        groups[user].add("attempts", sums)


def _indexed_percentiles(view: StoreView, count: int, values: Json) -> list[float | None]:
    if not count:
        return [None, None]
    # SQLite tests this for every row that OFFSET skips, so it is kept as short as the period allows.
    inside = _ENDED_INSIDE
    if values["since"] <= values["now"] < values["until"]:
        # The index of waits lacks `started_at`, and naming that here would make SQLite fetch every row that it skips.
        running = f"SELECT number, task, attempt FROM attempts INDEXED BY attempts_by_end WHERE {_RUNNING}"
        inside = f"({inside} OR (ended_at IS NULL AND (number, task, attempt) IN ({running})))"
    waits = (
        "SELECT waited FROM attempts INDEXED BY attempts_by_wait "
        f"WHERE user = :user AND waited IS NOT NULL AND {inside} ORDER BY waited"
    )
    middle = [wait for (wait,) in view.rows(f"{waits} LIMIT {2 - count % 2} OFFSET {(count - 1) // 2}", values)]
    high = view.value(f"{waits} DESC LIMIT 1 OFFSET {count - 1 - _rank_95(count)}", values)
    return [sum(middle) / len(middle) if middle else None, high]


def _wholly_on_nodes(view: StoreView, values: Mapping[str, object]) -> Groups:
    groups: Groups = defaultdict(Group)
    whole = f"""
        SELECT count(*), total(succeeded), total(failed_here), group_concat(waited), {_TIMES}
        FROM node_attempts WHERE node = :name AND {_WHOLE}
    """
    for node in _names_in_period(view, "node_attempts WHERE 1", "node", values):
        (sums,) = view.rows(whole, {**values, "name": node})
        groups[node, None].add("jobs", sums[:3])
        groups[node, None].add_attempts(*sums[3:])
    return groups


def _of_type_wholly_on_nodes(view: StoreView, values: Mapping[str, object]) -> Groups:
    """Only their GPU time."""
    groups: Groups = defaultdict(Group)
    # In a join, SQLite would search the whole period again for each row.
    whole = f"""
        SELECT total(span * gpus) FROM node_attempts n WHERE node = :name AND {_WHOLE} AND gpus > 0 AND EXISTS (
            SELECT 1 FROM attempts INDEXED BY attempts_by_gpu_type WHERE {_HAS_TYPE} AND ended_at = n.ended_at
            AND started_at = n.started_at AND number = n.number AND task = n.task AND attempt = n.attempt
        )
    """
    for node in _names_in_period(view, "node_attempts WHERE 1", "node", values):
        groups[node, None].add("gpu_time", [view.value(whole, {**values, "name": node})])
    return groups


def _on_nodes(view: StoreView, query: Conditions, key: str, conditions: Iterable[str], groups: Groups) -> Groups:
    """Add to `groups`. Each attempt counts as a job on each of its nodes, and its time is shared among its pods."""
    columns = f"{key} AS name_, a.detail, coalesce(a.ended_at, :now) - a.started_at AS ran"
    attempts = _attempts(query, conditions, columns)
    share = "1.0 * count(*) / json_array_length(detail, '$.pods')"
    held = ", ".join(f"coalesce({used_by_pods(name, ':now')} / ran, {share} * {name})" for name in _RESOURCES)
    select = f"""
        SELECT json_extract(pod.value, '$.node') AS node, name_, wait, json_extract(detail, '$.state'),
            coalesce(max(json_extract(pod.value, '$.name') = json_extract(detail, '$.pod')), 1),
            span, {share}, failed, {held}
        FROM (SELECT *, row_number() OVER () AS row FROM ({attempts})), json_each(detail, '$.pods') pod
        WHERE node IS NOT NULL GROUP BY row, node
    """
    for node, name, wait, state, is_to_blame, span, part, failed, cpus, mem, gpus in view.stream(select, query.values):
        group, counts = groups[node, name], wait is not None
        group.add("jobs", (counts, counts and state == "SUCCEEDED", counts and failed and is_to_blame))
        group.add("run_time", (span * part, span * part * failed, span * cpus, span * mem, span * gpus))
        group.waits += [wait] if counts else []
    return groups
