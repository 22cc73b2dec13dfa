"""Which jobs and schedules use each snapshot of code, and the removal of those that none needs."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import Path

from sqlalchemy import Select, func
from sqlmodel import col, select

from jobtracker.domain import events as ev
from jobtracker.domain.states import JobId
from jobtracker.domain.units import Millis
from jobtracker.files import snapshots
from jobtracker.files.home import clock
from jobtracker.store import replay
from jobtracker.store.copies import Holder
from jobtracker.store.statements import Param, Query, Statement, current_data
from jobtracker.store.tables import EventRow, JobRow
from jobtracker.store.writer import Store

# Given a job's id and its end: whether its files have been pruned.
IsPruned = Callable[[JobId, Millis | None], bool]


@Statement
def _uses(after: Param) -> Query:
    digest = func.json_extract(current_data(ev.Submitted), "$.spec.code.digest")
    holds_a_spec = col(EventRow.type).in_([ev.Submitted.__name__, ev.ScheduleAdded.__name__])
    # Searching the text is much quicker than parsing it.
    may_have_code = func.instr(EventRow.data, '"code":{') > 0, func.json_valid(EventRow.data) == 1
    columns = digest, col(EventRow.stream), col(EventRow.version)
    return Select(*columns).where(EventRow.seq > after, holds_a_spec, *may_have_code)


@Statement
def _ends(number: Param) -> Query:
    return select(JobRow.task, JobRow.ended_at).where(JobRow.number == number)


def users(db: sqlite3.Connection, is_pruned: IsPruned, after: int = 0) -> dict[str, list[str]]:
    """By digest, the streams of the jobs and schedules that still need it. This reads the log from `after` on."""
    found = defaultdict(list)
    for digest, stream, version in _uses.run(db, after).fetchall():
        if digest and _is_in_use(db, Holder(stream, version), is_pruned):
            found[digest].append(stream)
    return dict(found)


def unneeded(store: Store, is_pruned: IsPruned, named: Collection[str] = ()) -> dict[str, Path]:
    """One that has just been sent may be about to be used, so it is left unless it is `named`."""
    stored = snapshots.stored(store.home)
    old = {digest: path for digest, path in stored.items() if digest in named or not snapshots.is_fresh(path)}
    needed = users(store.db, is_pruned) if old else {}
    return {digest: path for digest, path in old.items() if digest not in needed}


def remove(store: Store, paths: dict[str, Path], since: int, actor: str) -> None:
    """`since` is the log's last event from before they were found unneeded. A submission checks under the same lock."""
    if paths:
        with store.transaction(actor, clock()):
            for digest in paths.keys() - users(store.db, lambda *_: False, since).keys():
                paths[digest].unlink(missing_ok=True)


def used_by(db: sqlite3.Connection, numbers: Collection[int]) -> set[str]:
    """The digests of these submissions' snapshots."""
    streams = {JobId(number).stream for number in numbers}
    return {digest for digest, stream, _ in _uses.run(db, 0).fetchall() if digest and stream in streams}


def _is_in_use(db: sqlite3.Connection, holder: Holder, is_pruned: IsPruned) -> bool:
    kind, _, name = holder.stream.partition("/")
    if kind == "job":
        return not all(is_pruned(JobId(int(name), task), end) for task, end in _ends.run(db, int(name)).fetchall())
    later = replay.read_stream(db, holder.stream, holder.version)
    return not any(isinstance(recorded.event, ev.ScheduleRemoved) for recorded in later)
