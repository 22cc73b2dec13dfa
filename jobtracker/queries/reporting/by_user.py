"""What each user was allocated, which has totals for each day."""

import json
from collections import defaultdict
from collections.abc import Mapping

from jobtracker.domain.json import Json
from jobtracker.domain.units import DAY
from jobtracker.queries.reporting import sql
from jobtracker.queries.reporting.groups import SUMS, Group, Groups, rank_95
from jobtracker.queries.view import StoreView

# Up to here it is quicker to read and sort a period's waits than to count along the index of all waits.
_FEW_ATTEMPTS = 150_000


def by_user(view: StoreView, values: Mapping[str, object]) -> Groups:
    """Whole days come from their totals. Only the period's two edges, and what has not ended, are read row by row."""
    since, until = (int(str(values[name])) for name in ("since", "until"))
    first, last = -(-since // DAY) * DAY, until // DAY * DAY
    values = {**values, "first": min(first, until), "last": max(last, min(first, until))}
    groups: Groups = defaultdict(Group)
    totals = ", ".join(f"total({name})" for name in SUMS)
    days = f"SELECT user, {totals} FROM daily_usage WHERE day >= :first / {DAY} AND day < :last / {DAY} GROUP BY user"
    for user, *sums in view.rows(days, values):
        groups[user].add("jobs", sums)
    for edge in (
        "ended_at >= :since AND ended_at < :first",
        "ended_at >= :last AND ended_at < :until + :longest",
        "ended_at IS NULL",
    ):
        jobs = (
            f"jobs j INDEXED BY jobs_by_end WHERE {edge.replace(' + :longest', '')} AND {sql.ENDS_INSIDE.format('j')}"
        )
        for user, *counts in view.rows(f"SELECT user, {sql.JOB_COUNTS} FROM {jobs} GROUP BY user", values):
            groups[user].add("jobs", counts)
        _add_attempts(view, groups, sql.SPAN, sql.ENDS_INSIDE.format("a"), f"{edge} AND started_at < :until", values)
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
    for where in (sql.ENDED_INSIDE, f"{sql.RUNNING} AND {sql.NOW_INSIDE}"):
        for columns in view.rows(f"{select} WHERE {where} AND +waited IS NOT NULL", values):
            for user, wait in zip(*map(json.loads, columns), strict=True):
                waits[user].append(wait)
    return waits


def _add_attempts(
    view: StoreView, groups: Groups, span: str, counts: str, where: str, values: Mapping[str, object]
) -> None:
    rows = (
        f"SELECT user, {counts} AS counts, {span} AS span, failed, {sql.HELD} "
        f"FROM attempts a INDEXED BY attempts_by_end WHERE {where}"
    )
    for user, *sums in view.rows(f"SELECT user, total(counts), {sql.TIMES} FROM ({rows}) GROUP BY user", values):
        groups[user].add("attempts", sums)


def _indexed_percentiles(view: StoreView, count: int, values: Json) -> list[float | None]:
    if not count:
        return [None, None]
    # SQLite tests this for every row that OFFSET skips, so it is kept as short as the period allows.
    inside = sql.ENDED_INSIDE
    if values["since"] <= values["now"] < values["until"]:
        # The index of waits lacks `started_at`, and naming that here would make SQLite fetch every row that it skips.
        running = f"SELECT number, task, attempt FROM attempts INDEXED BY attempts_by_end WHERE {sql.RUNNING}"
        inside = f"({inside} OR (ended_at IS NULL AND (number, task, attempt) IN ({running})))"
    waits = (
        "SELECT waited FROM attempts INDEXED BY attempts_by_wait "
        f"WHERE user = :user AND waited IS NOT NULL AND {inside} ORDER BY waited"
    )
    middle = [wait for (wait,) in view.rows(f"{waits} LIMIT {2 - count % 2} OFFSET {(count - 1) // 2}", values)]
    high = view.value(f"{waits} DESC LIMIT 1 OFFSET {count - 1 - rank_95(count)}", values)
    return [sum(middle) / len(middle) if middle else None, high]
