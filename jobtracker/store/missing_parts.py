"""Find the tables, indexes and triggers that a store should have and lacks."""

import re
import sqlite3
from typing import NamedTuple

from jobtracker.store.tables import EVENTS, schema_statements
from jobtracker.store.triggers import APPEND_ONLY


class Part(NamedTuple):
    """`kind` is table, index or trigger, and `statement` creates it."""

    kind: str
    name: str
    statement: str

    @property
    def is_the_log(self) -> bool:
        return self.name == EVENTS.name

    @property
    def guards_the_log(self) -> bool:
        return self.statement in APPEND_ONLY


def missing_parts(db: sqlite3.Connection) -> list[Part]:
    """In an order in which they can be created."""
    present = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
    return [part for part in map(_part, schema_statements()) if part.name not in present]


def _part(statement: str) -> Part:
    match = re.match(r"CREATE (?:UNIQUE )?(\w+) (\w+)", statement)
    assert match
    return Part(match[1].lower(), match[2], statement)
