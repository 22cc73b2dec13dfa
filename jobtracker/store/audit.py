"""What people asked for in a stretch of the log, and who they were. A stretch has `after < seq <= until`."""

import json
import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import Select, case, exists, func
from sqlalchemy.orm import aliased
from sqlmodel import col, select

from jobtracker.domain import events as ev
from jobtracker.domain.json import Json
from jobtracker.domain.upcasts import upcast
from jobtracker.store.statements import Param, Query, Statement
from jobtracker.store.tables import EventRow


class Act(NamedTuple):
    """An event, by its type's name, with its actor."""

    seq: int
    stream: str
    type: str
    actor: str
    # Empty for a submission, whose data can be large.
    data: Json


@Statement
def _acts(types: Param, after: Param, until: Param) -> Query:
    wanted = func.json_each(types).table_valued("value")
    data = case((col(EventRow.type) != ev.Submitted.__name__, EventRow.data))
    following = aliased(EventRow)
    ends_at_once = exists().where(
        col(following.stream) == EventRow.stream,
        col(following.version) == EventRow.version + 1,
        col(following.type) == ev.Finished.__name__,
        col(following.actor) == EventRow.actor,
    )
    columns = col(EventRow.seq), col(EventRow.stream), col(EventRow.type), col(EventRow.actor), col(EventRow.format)
    return (
        Select(*columns, data)
        .where(EventRow.seq > after, EventRow.seq <= until, col(EventRow.type).in_(select(wanted.c.value)))
        .where((col(EventRow.type) != ev.CancelRequested.__name__) | ~ends_at_once)
        .order_by(col(EventRow.seq))
    )


def acts(db: sqlite3.Connection, types: Iterable[str], after: int, until: int) -> list[Act]:
    """The events of these types, oldest first, but for a request to cancel that ended its job there and then."""
    return [
        Act(seq, stream, name, actor, upcast(name, data_format, json.loads(data)) if data else {})
        for seq, stream, name, actor, data_format, data in _acts.run(db, json.dumps(list(types)), after, until)
    ]


@Statement
def _asker(stream: Param, event_type: Param, version: Param) -> Query:
    of_type = select(EventRow.actor).where(EventRow.stream == stream, EventRow.type == event_type)
    return of_type.where(EventRow.version <= version).order_by(col(EventRow.version).desc()).limit(1)


def asker(db: sqlite3.Connection, stream: str, kind: type[ev.Event], version: int) -> str | None:
    """Who caused the stream's last event of this kind, up to this version."""
    actor: str | None = _asker.value(db, stream, kind.__name__, version)
    return actor
