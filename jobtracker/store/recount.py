"""Compare the tables of totals with the jobs and attempts that they are kept from, and mend them.

Working out a table takes too long to hold the write lock for. So it is done in a snapshot, and each row that differs is
then corrected by as much as it was off, which keeps what the triggers have added since.
"""

import math
import sqlite3
from collections.abc import Callable, Generator
from contextlib import closing
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import Table

from jobtracker.domain.units import Millis
from jobtracker.files.home import Home
from jobtracker.store import measured, rows
from jobtracker.store.rows import Values
from jobtracker.store.statements import Statement
from jobtracker.store.totals import TOTALS, Totals
from jobtracker.store.writer import Store

_Aggregate = Callable[[list[Any]], Any]

BY_NAME = {totals.table.name: totals for totals in TOTALS}
_BATCH = 5000
_MOST_ROUNDS = 5
# What the triggers do with a column's old value and a new one. They simply set any column that is not named here.
_USAGE_SUMS = "jobs", "succeeded", "failed", "attempts", "run_time", "failed_time", "cpu_time", "mem_time", "gpu_time"
_AGGREGATES: dict[str, dict[str, _Aggregate]] = {
    "daily_usage": dict.fromkeys(_USAGE_SUMS, sum) | {"longest": max},
    "daily_submissions": {"first_number": min, "last_number": max},
    "task_totals": {
        "tasks": sum,
        "attempts": sum,
        "elapsed": sum,
        "first_task": min,
        "first_start": min,
        "first_end": min,
        "last_end": max,
    },
    "measured_totals": dict.fromkeys(measured.SUMS, sum),
}
# The order in which SQLite sorts values of different types.
_TYPE_ORDER = {type(None): 0, int: 1, float: 1, str: 2, bytes: 3}


class _Mismatch(NamedTuple):
    """None stands for no row."""

    key: Values
    kept: Values | None
    right: Values | None


def differs(db: sqlite3.Connection, name: str) -> bool:
    try:
        with rows.snapshot(db):
            return any(_mismatches(db, BY_NAME[name]))
    except sqlite3.OperationalError as error:
        if not rows.is_about_a_value(error):
            raise
        return True


@cache
def _all_rows(table: Table) -> Statement:
    return Statement(lambda: table.select().order_by(*table.primary_key))


def _mismatches(db: sqlite3.Connection, totals: Totals) -> Generator[_Mismatch, None, None]:
    """Walks through both lists of rows at once, which are in the order of their keys."""
    length = len(totals.table.primary_key)
    with closing(_all_rows(totals.table).run(db)) as kept_rows, closing(totals.derived.run(db)) as right_rows:
        kept, right = next(kept_rows, None), next(right_rows, None)
        while kept or right:
            if kept == right:
                kept, right = next(kept_rows, None), next(right_rows, None)
            elif kept and right and kept[:length] == right[:length]:
                if not all(map(_is_same, kept, right)):
                    yield _Mismatch(kept[:length], kept, right)
                kept, right = next(kept_rows, None), next(right_rows, None)
            elif kept and (not right or _in_order(kept[:length]) < _in_order(right[:length])):
                yield _Mismatch(kept[:length], kept, None)
                kept = next(kept_rows, None)
            elif right:
                yield _Mismatch(right[:length], None, right)
                right = next(right_rows, None)


def _in_order(key: Values) -> list[tuple[int, Any]]:
    return [(_TYPE_ORDER[type(value)], value) for value in key]


def _is_same(kept: Any, right: Any) -> bool:
    # A sum of floats depends on the order in which they were added.
    return kept == right or (isinstance(kept, float) and _is_number(right) and math.isclose(kept, right, abs_tol=1e-3))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def mend(reader: sqlite3.Connection, home: Home, name: str, actor: str, now: Millis) -> bool:
    """Returns whether it differed. It takes rounds, since a maximum that was too high has hidden what came after."""
    totals = BY_NAME[name]
    with closing(Store(home)) as store:
        for rounds in range(_MOST_ROUNDS):
            if not _correct(store, reader, totals, actor, now):
                return rounds > 0
        with store.transaction(actor, now):
            Statement(totals.table.delete).run(store.db)
            rows.put(store.db, totals.table, totals.derived.run(store.db))
    return True


def _correct(store: Store, reader: sqlite3.Connection, totals: Totals, actor: str, now: Millis) -> bool:
    """Returns whether there was anything to correct."""
    db, table, any_found = store.db, totals.table, False
    with (
        rows.snapshot(reader),
        rows.tolerating_bad_text(reader),
        rows.tolerating_bad_text(db),
        closing(_mismatches(reader, totals)) as mismatches,
    ):
        while batch := list(islice(mismatches, _BATCH)):
            any_found = True
            with store.transaction(actor, now):
                corrected = [(one.key, _corrected(table, one, rows.get(db, table, one.key))) for one in batch]
                rows.delete(db, table, [key for key, row in corrected if row is None])
                rows.put(db, table, [row for _, row in corrected if row is not None])
            store.give_way()
    return any_found


def _corrected(table: Table, mismatch: _Mismatch, current: Values | None) -> Values | None:
    _, kept, right = mismatch
    if current == kept:
        return right
    if current is None or table.name not in _AGGREGATES:
        return current
    aggregates = list(map(_AGGREGATES[table.name].get, table.columns.keys()))
    # A row that should not have been there has only its sums to give back.
    right = right or tuple(0 if how is sum else value for how, value in zip(aggregates, current, strict=True))
    return tuple(map(_corrected_value, aggregates, current, kept or (None,) * len(current), right))


def _corrected_value(aggregate: _Aggregate | None, current: Any, kept: Any, right: Any) -> Any:
    """A value that is still wrong after this is left to the next round."""
    if current == kept:
        return right
    if not all(map(_is_number, (current, kept or 0, right))):
        return current if right is None else right
    if aggregate is sum:
        corrected = current - (kept or 0) + right
        return corrected if isinstance(corrected, float) or abs(corrected) < 2**63 else right
    return aggregate([current, right]) if aggregate else current
