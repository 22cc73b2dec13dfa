"""Find what else in the log holds a job's program: reruns either way, and a schedule or a scan with its other jobs."""

import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from sqlalchemy import Select, func
from sqlmodel import col

from jobtracker.domain import events as ev
from jobtracker.domain.states import JobId
from jobtracker.store import replay, streams
from jobtracker.store.statements import Query, Statement, current_data
from jobtracker.store.tables import EventRow


class Holder(NamedTuple):
    """An event that has a spec: a `Submitted`, a `ScheduleAdded` or a `ScanStarted`."""

    stream: str
    version: int = 1


@Statement
def _origins() -> Query:
    origin = [func.json_extract(current_data(ev.Submitted), f"$.{name}") for name in ("rerun_of", "schedule")]
    return (
        Select(col(EventRow.stream), col(EventRow.type), col(EventRow.version), *origin)
        .where(col(EventRow.type).in_([ev.Submitted.__name__, ev.ScheduleAdded.__name__]))
        .order_by(col(EventRow.seq))
    )


def related(db: sqlite3.Connection, numbers: Collection[int]) -> set[Holder]:
    """These submissions, and all that is linked to them by copying. It reads the whole log."""
    neighbours: defaultdict[Holder, list[Holder]] = defaultdict(list)
    for copy, source in _links(db):
        neighbours[copy].append(source)
        neighbours[source].append(copy)
    found: set[Holder] = set()
    reached = {Holder(JobId(number).stream) for number in numbers}
    while reached:
        found |= reached
        reached = {other for holder in reached for other in neighbours[holder]} - found
    return found


def _links(db: sqlite3.Connection) -> Iterator[tuple[Holder, Holder]]:
    """Each copy, with its source."""
    # A name can be used again for another schedule.
    in_force: dict[str, Holder] = {}
    for stream, kind, version, rerun_of, schedule in _origins.run(db):
        if kind == ev.ScheduleAdded.__name__:
            in_force[stream] = Holder(stream, version)
        elif rerun_of:
            yield Holder(stream), Holder(JobId(JobId.parse(rerun_of).number).stream)
        elif schedule and (added := in_force.get(f"schedule/{schedule}")):
            yield Holder(stream), added
    for name in streams.stream_names(db, "scan"):
        for recorded in replay.read_stream(db, f"scan/{name}"):
            if isinstance(recorded.event, ev.ScanJobSubmitted):
                yield Holder(JobId(recorded.event.job).stream), Holder(recorded.stream)
