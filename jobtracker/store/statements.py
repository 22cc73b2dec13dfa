"""Run SQLModel statements on a `sqlite3` connection, and say in them what only SQLite understands.

A statement is built and compiled once, when it is first run. The reconciler runs some for each job in each round, and
SQLAlchemy's own execution takes many times as long as such a query. A command pays only for those that it runs.

The first statement that names a column through its class, as in `JobRow.state`, makes SQLAlchemy set up the ORM, which
takes several milliseconds. So those that `submit` runs name columns through the table, as in `JOBS.c.state`.
"""

import inspect
import sqlite3
from collections.abc import Callable
from functools import cached_property
from typing import Any

from sqlalchemy import ClauseElement, ColumnElement, Join, Select, UnaryExpression, case, func, literal_column
from sqlalchemy.dialects.sqlite.base import SQLiteCompiler, SQLiteDialect
from sqlalchemy.sql.operators import custom_op
from sqlmodel import col

from jobtracker.domain import events as ev
from jobtracker.store.tables import EventRow

Query = Select[*tuple[Any, ...]]

# Stands in a statement for a value that is given each time the statement is run.
Param = Any

_DIALECT = SQLiteDialect()


class Statement:
    """Decorates a function that builds a statement from its `Param`s. It is run with a value for each, in that order.

    The rows are plain tuples of what SQLite holds: SQLAlchemy's types convert nothing.
    """

    def __init__(self, build: Callable[..., ClauseElement]) -> None:
        self._build = build

    @cached_property
    def sql(self) -> str:
        # Values bind faster by position than by name. Constants are written into the SQL, and need no binding.
        count = len(inspect.signature(self._build).parameters)
        params: list[Param] = [literal_column(f"?{position + 1}") for position in range(count)]
        return str(_Compiler(_DIALECT, self._build(*params), compile_kwargs={"literal_binds": True}))

    def run(self, db: sqlite3.Connection, *values: object) -> sqlite3.Cursor:
        return db.execute(self.sql, values)

    def value(self, db: sqlite3.Connection, *values: object) -> Any:
        """The first column of the first row, or None if there is no row."""
        rows = db.execute(self.sql, values).fetchall()
        return rows[0][0] if rows else None


def unindexed(column: Any) -> ColumnElement[Any]:
    """The column behind a unary plus, which keeps SQLite from choosing an index for the condition that it is in."""
    return UnaryExpression(column.expression, operator=custom_op("+"))


class CrossJoin(Join):
    """An inner join for which SQLite always makes the left table the outer loop."""

    __visit_name__ = "cross_join"
    inherit_cache = True


def current_data(kind: type[ev.Event], row: type[EventRow] = EventRow) -> ColumnElement[Any]:
    """The upcast `data` of an event of this kind, for a statement that looks inside it. `row` may be an alias.

    `connect` defines the two functions. An event that is in the current format costs no call to Python.
    """
    is_current = col(row.format) == func.current_format(kind.__name__)
    return case((is_current, row.data), else_=func.upcast(row.type, row.format, row.data))


class _Compiler(SQLiteCompiler):
    def get_from_hint_text(self, table: object, text: str | None) -> str | None:
        # SQLAlchemy would leave out `with_hint`, which is how a statement says INDEXED BY.
        return text

    def visit_cross_join(self, join: CrossJoin, **options: Any) -> str:
        inner_join: str = self.visit_join(join, **options)  # type: ignore[no-untyped-call]
        return inner_join.replace(" JOIN ", " CROSS JOIN ", 1)
