"""The columns of `history` that are given only when asked for: one param, label or result, the limit and the memory."""

import json
import math
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from jobtracker.domain.grid_axes import params_of
from jobtracker.queries.columns import IF_VISIBLE
from jobtracker.queries.view import CURRENT_DATA

_SUBMITTED = f"""(
    SELECT json_extract({CURRENT_DATA}, '$.spec.params', '$.spec.grid')
    FROM events e WHERE e.stream = 'job/' || j.number AND e.version = 1
)"""
_OF_KEY = {
    "labels": "value_in(labels, {})",
    "result": IF_VISIBLE.format("value_in(result, {})"),
    "params": IF_VISIBLE.format(f"param_of({_SUBMITTED}, task, {{}})"),
}
_PLAIN = {"time_limit_seconds": "time_limit / 1000.0", "mem_bytes": "mem"}


def add_functions(db: sqlite3.Connection) -> None:
    """Those that the SQL below calls."""
    db.create_function("value_in", 2, _value_in, deterministic=True)
    db.create_function("param_of", 3, _param_of, deterministic=True)
    db.create_function("sortable", 1, _sortable, deterministic=True)


def as_json(column: str, bind: Callable[[object], str]) -> str:
    """SQL for the column's value, as a part of a JSON object."""
    return _PLAIN.get(column) or f"json({_as_text(column, bind)})"


def as_sortable(column: str, bind: Callable[[object], str]) -> str:
    """SQL for what it is sorted by: a number wherever its text is one."""
    return _PLAIN.get(column) or f"sortable({_as_text(column, bind)})"


def _as_text(column: str, bind: Callable[[object], str]) -> str:
    field, _, key = column.partition(".")
    return _OF_KEY[field].format(bind(key))


def _value_in(stored: str | None, path: str) -> str | None:
    value = json.loads(stored or "null")
    while path and isinstance(value, dict):
        # A key can itself have dots in it, as a label's often does.
        key, _, path = (path, "", "") if path in value else path.partition(".")
        value = value.get(key)
    return None if path or value is None else json.dumps(value)


_parsed = lru_cache(maxsize=4)(json.loads)


def _param_of(stored: str, task: int, name: str) -> str | None:
    params, grid = _parsed(stored)
    value = params_of(grid, task)[name] if name in (grid or ()) else (params or {}).get(name)
    return None if value is None else json.dumps(value)


def _sortable(text: str | None) -> Any:
    value = json.loads(text or "null")
    with suppress(TypeError, ValueError, OverflowError):
        if not math.isnan(number := float(value)):
            return number
    return value if value is None or isinstance(value, str) else text
