"""The tables that triggers keep from `jobs` and `attempts`, and the rows that each of them should hold.

Those of format 2 and later are plain SQL, because they share it with the triggers and the migration.
"""

from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy import Table, func
from sqlmodel import col

from jobtracker.domain.states import State
from jobtracker.domain.units import DAY
from jobtracker.store import measured
from jobtracker.store.statements import Query, Statement
from jobtracker.store.tables import (
    ACCOUNT_ATTEMPTS,
    DAILY_SUBMISSIONS,
    DAILY_USAGE,
    MEASURED_ATTEMPTS,
    MEASURED_TOTALS,
    NODE_ATTEMPTS,
    TASK_TOTALS,
    AttemptRow,
    JobRow,
)
from jobtracker.store.triggers import account_columns, node_columns


class Totals(NamedTuple):
    """`derived` works out the table's rows afresh, with its columns and in the order of its key."""

    table: Table
    derived: Statement


def _usage_row(**values: Any) -> Query:
    """A SELECT with the columns of `daily_usage`, of which those that are not given are 0."""
    zero = sa.literal(0)
    return sa.select(*(sa.label(column.name, values.get(column.name, zero)) for column in DAILY_USAGE.columns))


@Statement
def _derived_usage() -> Query:
    """What the triggers should have put in `daily_usage`."""
    of_jobs = _usage_row(
        user=col(JobRow.user),
        day=col(JobRow.ended_at) // DAY,
        jobs=sa.literal(1),
        succeeded=col(JobRow.state) == State.SUCCEEDED,
        failed=col(JobRow.state).in_([State.FAILED, State.TIMEOUT]),
    ).where(col(JobRow.ended_at).is_not(None))
    ran = col(AttemptRow.ended_at) - AttemptRow.started_at
    of_attempts = _usage_row(
        user=col(AttemptRow.user),
        day=col(AttemptRow.ended_at) // DAY,
        attempts=sa.literal(1),
        longest=ran,
        run_time=ran,
        failed_time=ran * AttemptRow.failed,
        cpu_time=ran * AttemptRow.cpus,
        # As integers, bytes times milliseconds can overflow.
        mem_time=ran * sa.cast(AttemptRow.mem, sa.Float),
        gpu_time=ran * AttemptRow.gpus,
    ).where(ran.is_not(None))
    each = sa.union_all(of_jobs, of_attempts).subquery().c
    counts = map(func.sum, (each.jobs, each.succeeded, each.failed, each.attempts))
    times = func.max(each.longest), func.sum(each.run_time), func.sum(each.failed_time)
    resources = map(func.total, (each.cpu_time, each.mem_time, each.gpu_time))
    key = each.user, each.day
    return sa.select(*key, *counts, *times, *resources).group_by(*key).order_by(*key)


# Each of these yields a table's rows, in no order, for the jobs whose `number` meets the condition in its gap.
ROWS_BY_NUMBER = {
    DAILY_SUBMISSIONS: "SELECT submitted_at / 86400000, min(number), max(number) FROM jobs WHERE {} GROUP BY 1",
    TASK_TOTALS: """
        SELECT number, coalesce(phase, state), state, count(*), sum(attempt_count), sum(elapsed),
            min(CASE WHEN phase IS NULL THEN task END), min(CASE WHEN phase IS NULL THEN started_at END),
            min(ended_at), max(ended_at)
        FROM jobs WHERE {} AND task >= 0 AND phase IS NOT 'live' GROUP BY 1, 2
    """,
    ACCOUNT_ATTEMPTS: f"""
        SELECT {account_columns("a")} FROM attempts a WHERE {{}} AND a.ended_at - a.started_at IS NOT NULL
    """,
    NODE_ATTEMPTS: f"""
        SELECT {node_columns("a")} FROM attempts a, json_each(a.detail, '$.pods') pod
        WHERE {{}} AND +a.ended_at IS NOT NULL AND json_valid(a.detail) AND node_name IS NOT NULL
        GROUP BY a.number, a.task, a.attempt, node_name
    """,
}


def _in_order(table: Table, rows: str) -> Totals:
    key = ", ".join(str(position + 1) for position in range(len(table.primary_key)))
    return Totals(table, Statement(lambda: sa.text(f"{rows} ORDER BY {key}")))


TOTALS = (
    Totals(DAILY_USAGE, _derived_usage),
    *(_in_order(table, rows.format("1")) for table, rows in ROWS_BY_NUMBER.items()),
    _in_order(MEASURED_ATTEMPTS, measured.ATTEMPT_ROWS),
    _in_order(MEASURED_TOTALS, measured.TOTAL_ROWS),
)
