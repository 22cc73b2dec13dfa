"""What the attempts whose usage is not on record yet have used so far, as their meters stand."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jobtracker.domain.states import JobId
from jobtracker.domain.units import Millis
from jobtracker.domain.usage.totals import RunUsage, added_up, requested
from jobtracker.queries.conditions import Conditions
from jobtracker.queries.main_containers import MainContainers
from jobtracker.queries.reporting import sql
from jobtracker.queries.reporting.groups import Names
from jobtracker.queries.view import StoreView
from jobtracker.store.measured import SUMS, has_usage

# An attempt that has ended is live until its logs are archived, and only then is its usage recorded.
_LIVE = f"""
    SELECT j.number, j.task, a.attempt, a.detail, a.started_at AS start,
        max(coalesce(a.ended_at, :now), a.started_at + 1) AS stop, j.cpus, j.mem,
        (SELECT uid FROM submissions s WHERE s.number = j.number), {{names}}
    FROM (SELECT * FROM jobs j INDEXED BY jobs_by_phase WHERE phase = 'live' AND {{where}}) j
    CROSS JOIN attempts a ON a.number = j.number AND a.task = j.task AND a.attempt = j.attempt_count
    WHERE start < coalesce(:until, stop) AND stop > coalesce(:since, 0) AND NOT {has_usage("a")}
"""


class UnderWay(NamedTuple):
    """The part of an attempt that is in one group. `amounts` are the `SUMS` for its time from `start` to `end`."""

    names: Names
    amounts: Sequence[float]
    start: Millis
    end: Millis


def attempts_under_way(
    view: StoreView, query: Conditions, by: Sequence[str], since: Millis | None, until: Millis | None
) -> Iterator[UnderWay]:
    """Those of the jobs that match, if any of their time is in the period."""
    columns = ", ".join("NULL" if name == "node" else sql.of_job(query, name) for name in by or ["node"])
    rows = view.rows(_LIVE.format(names=columns, where=query.where), query.values | {"since": since, "until": until})
    containers = MainContainers(view)
    for number, task, attempt, detail, start, end, cpus, mem, uid, *of_job in rows:
        runs, of_row = defaultdict[Names, list[RunUsage]](list), requested(cpus, mem, 0)
        for run in containers.runs_so_far(JobId(number, task), uid, attempt, json.loads(detail), of_row):
            names = tuple(run.get("node") if name == "node" else found for name, found in zip(by, of_job, strict=False))
            runs[names].append(run)
        for names, used in zip(runs, map(added_up, runs.values()), strict=True):
            yield UnderWay(names, [getattr(used, name) for name in SUMS], start, end)
