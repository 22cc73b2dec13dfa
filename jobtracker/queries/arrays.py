"""An array's tasks, summed up in groups that each have one state."""

from typing import NamedTuple

from jobtracker.domain.filters import JobFilter
from jobtracker.domain.states import FINAL_STATES, NO_TASK
from jobtracker.domain.units import Millis
from jobtracker.queries.columns import ELAPSED
from jobtracker.queries.view import StoreView, Values

_SUMS = f"""state, count(*), min(task), min(started_at), min(ended_at), max(ended_at), sum({ELAPSED}),
    sum(attempt_count)"""
_OF_STAGE = "number = :number AND phase = stage"
# Tasks that wait have no minimums in their totals, so those come from the first entry of an index.
_FROM_TOTALS = f"""
    SELECT state, tasks,
        coalesce(first_task, (SELECT min(task) FROM jobs INDEXED BY jobs_by_phase WHERE {_OF_STAGE})),
        coalesce(first_start, (
            SELECT min(started_at) FROM jobs INDEXED BY jobs_requeued
            WHERE {_OF_STAGE} AND phase != 'live' AND started_at > 0
        )),
        first_end, last_end, elapsed, attempts
    FROM task_totals WHERE number = :number
    UNION ALL SELECT {_SUMS} FROM jobs INDEXED BY jobs_by_phase WHERE phase = 'live' AND number = :number GROUP BY state
"""


class TaskGroup(NamedTuple):
    state: str
    tasks: int
    first_task: int
    first_start: Millis | None
    first_end: Millis | None
    last_end: Millis | None
    elapsed: Millis
    attempts: int


def groups_from_rows(view: StoreView, rows: str, values: Values) -> list[TaskGroup]:
    """`rows` is a table of jobs and a condition. This reads every task."""
    return list(map(TaskGroup._make, view.rows(f"SELECT {_SUMS} FROM {rows} GROUP BY state", values)))


def groups_from_totals(view: StoreView, number: int, wanted: JobFilter, now: Millis) -> list[TaskGroup] | None:
    """The matching tasks of an array that has some, or None if the filter could split a group.

    Only live tasks are read. A filter on what all the tasks share, such as their user, needs no test.
    """
    names_tasks = any(job_id.number == number and job_id.task != NO_TASK for job_id in wanted.ids)
    if names_tasks or wanted.reasons or wanted.exit_codes or wanted.node_patterns or any(r for _, r in wanted.states):
        return None
    states, groups = {state for state, _ in wanted.states}, []
    if wanted.has_period and (states - FINAL_STATES or (states and wanted.until is not None)):
        return None
    for group in map(TaskGroup._make, view.rows(_FROM_TOTALS, {"number": number, "now": now})):
        if states and group.state not in states:
            continue
        if wanted.since is None or group.first_end is None or group.first_end >= wanted.since:
            groups.append(group)
        elif (group.last_end or 0) >= wanted.since:
            return None
    return groups
