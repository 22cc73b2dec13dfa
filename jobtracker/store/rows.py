"""Read and change the rows of any projection by their keys, however damaged they are.

Savepoints and triggers are plain SQL, because SQLAlchemy has no statements for them.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from operator import itemgetter
from typing import Any

from sqlalchemy import Table, bindparam
from sqlalchemy.dialects import sqlite

from jobtracker.store.projections import Row

# A row or a key, with its columns in the table's order. A key is the start of its row.
Values = tuple[Any, ...]


def is_about_a_value(error: sqlite3.Error) -> bool:
    """As when a value is not UTF-8 or not JSON, or a sum overflows. Trouble with the file has other codes."""
    return getattr(error, "sqlite_errorname", "SQLITE_ERROR").startswith(("SQLITE_ERROR", "SQLITE_CONSTRAINT"))


def is_corruption(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith("SQLITE_CORRUPT")


@contextmanager
def snapshot(db: sqlite3.Connection) -> Iterator[None]:
    """All that is read in the block is of one moment. It may be inside a transaction."""
    db.execute("SAVEPOINT snapshot")
    try:
        yield
    finally:
        # Some errors end the transaction.
        if db.in_transaction:
            db.execute("RELEASE snapshot")


@contextmanager
def without_triggers(db: sqlite3.Connection) -> Iterator[None]:
    """Use it inside a transaction, so that no other connection ever finds them gone."""
    query = "SELECT name, sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name != 'events' ORDER BY rowid"
    triggers = db.execute(query).fetchall()
    for name, _ in triggers:
        db.execute(f'DROP TRIGGER "{name}"')
    yield
    for _, statement in triggers:
        db.execute(statement)


@contextmanager
def tolerating_bad_text(db: sqlite3.Connection) -> Iterator[None]:
    """Text that is not UTF-8 is read as bytes, where it would raise."""
    db.text_factory = _text_or_bytes
    try:
        yield
    finally:
        db.text_factory = str


def _text_or_bytes(raw: bytes) -> str | bytes:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw


@cache
def values_in(table: Table) -> Callable[[Row], Values]:
    return itemgetter(*table.columns.keys())


@cache
def _by_key(table: Table) -> tuple[str, str, str]:
    key = [column == bindparam(column.name) for column in table.primary_key]
    statements = table.select().where(*key), table.delete().where(*key), table.insert().prefix_with("OR REPLACE")
    select, delete, replace = (str(statement.compile(dialect=sqlite.dialect())) for statement in statements)
    return select, delete, replace


def get(db: sqlite3.Connection, table: Table, key: Values) -> Values | None:
    return next(iter(db.execute(_by_key(table)[0], key).fetchall()), None)


def delete(db: sqlite3.Connection, table: Table, keys: Iterable[Values]) -> int:
    """Returns how many of the keys had a row."""
    return db.executemany(_by_key(table)[1], keys).rowcount


def put(db: sqlite3.Connection, table: Table, rows: Iterable[Values]) -> None:
    db.executemany(_by_key(table)[2], rows)
