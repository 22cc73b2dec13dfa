"""Change many jobs at the cost of few.

Tasks of one array that have the same events fold to the same job, apart from its id. So one of them is folded, and
SQLite copies its new events and its row to the others. Each task's stream is just what it would be if changed alone.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import Select, case, func, literal
from sqlmodel import col, select

from jobtracker.domain import events as ev
from jobtracker.domain.job import Job
from jobtracker.domain.states import NO_TASK, JobId, Phase
from jobtracker.store.statements import CrossJoin, Param, Query, Statement, unindexed
from jobtracker.store.tables import JOBS, EventRow, JobRow
from jobtracker.store.writer import Store, Transaction

# The most that one transaction should do, counted in copied tasks. That takes about a fifth of a second.
BATCH = 10_000
# Folding a job in Python takes about as long as copying it to this many tasks.
_COST_OF_FOLD = 25


class Alike(NamedTuple):
    """Unfinished jobs of one submission that differ only in their ids. `tasks` is in order."""

    number: int
    tasks: list[int]
    version: int
    phase: str

    @property
    def cost(self) -> int:
        return _COST_OF_FOLD + len(self.tasks)

    def load(self, store: Store) -> Job:
        """The first, which stands for them all."""
        return store.load(JobId(self.number, self.tasks[0]), self.version)


def _grouped(jobs: Query) -> Query:
    fields = EventRow.version, EventRow.at, EventRow.type, EventRow.format, EventRow.actor, EventRow.data
    stream = literal("job/").concat(JobRow.number).concat("_").concat(JobRow.task)
    events = select(func.group_concat(func.printf("%d %d %s %d %Q %s", *fields))).where(EventRow.stream == stream)
    # A job that has had an attempt has rows in `attempts`, which are not copied. So it is a group of its own.
    history = case(
        (col(JobRow.version) == 0, None), (col(JobRow.attempt_count) > 0, JobRow.task), else_=events.scalar_subquery()
    )
    each = jobs.add_columns(col(JobRow.version), col(JobRow.phase), history.label("history")).subquery().c
    return select(func.json_group_array(each.task), each.version, each.phase).group_by(each.history)


def _groups(number: int, rows: Iterable[tuple[str, int, str]]) -> list[Alike]:
    return sorted(Alike(number, sorted(json.loads(tasks)), version, phase) for tasks, version, phase in rows)


@Statement
def _among(number: Param, tasks: Param) -> Query:
    given = func.json_each(tasks).table_valued("value")
    jobs = CrossJoin(given, JOBS, (col(JobRow.number) == number) & (col(JobRow.task) == given.c.value))
    return _grouped(Select(col(JobRow.task)).select_from(jobs).where(unindexed(JobRow.phase).is_not(None)))


def among(store: Store, number: int, tasks: Sequence[int]) -> list[Alike]:
    """Those of these tasks that have not ended. No task may be given twice."""
    return _groups(number, _among.run(store.db, number, json.dumps(tasks)))


@Statement
def _changed_since(number: Param, first: Param, last: Param, version: Param) -> Query:
    span = JobRow.number == number, col(JobRow.task).between(first, last)
    return select(JobRow.task).where(*span, JobRow.version != version).limit(1)


def refreshed(store: Store, group: Alike) -> list[Alike]:
    """The group's jobs that have still not ended, grouped again if any has had an event since it was read."""
    first, last = group.tasks[0], group.tasks[-1]
    # The check is quick only where no other task lies between them.
    is_unbroken = last - first == len(group.tasks) - 1
    if is_unbroken and _changed_since.value(store.db, group.number, first, last, group.version) is None:
        return [group]
    return among(store, group.number, group.tasks)


@Statement
def _unfinished(number: Param) -> Query:
    return _grouped(select(JobRow.task).where(JobRow.number == number, unindexed(JobRow.phase).is_not(None)))


def unfinished(store: Store, job_id: JobId) -> list[Alike]:
    """The jobs that an id names and that have not ended."""
    if job_id.task != NO_TASK:
        return among(store, job_id.number, [job_id.task])
    return _groups(job_id.number, _unfinished.run(store.db, job_id.number))


@Statement
def _in_phase(number: Param, phase: Param, most: Param) -> Query:
    jobs = select(JobRow.task).with_hint(JobRow, "INDEXED BY jobs_by_phase")
    return _grouped(jobs.where(JobRow.phase == phase, JobRow.number == number).order_by(col(JobRow.task)).limit(most))


def in_phase(store: Store, number: int, phase: Phase, most: int) -> list[Alike]:
    """The first `most` of a submission's jobs that are in this phase."""
    return _groups(number, _in_phase.run(store.db, number, phase.value, most))


def batches(groups: Iterable[Alike], *, from_the_end: bool = False) -> Iterator[list[Alike]]:
    """The groups in lots that cost about `BATCH`. One that does not fit is split, starting from either end."""
    batch: list[Alike] = []
    room = BATCH
    for group in groups:
        rest = group.tasks
        while rest:
            if room <= 0:
                yield batch
                batch, room = [], BATCH
            taken, rest = (rest[-room:], rest[:-room]) if from_the_end else (rest[:room], rest[room:])
            batch.append(group._replace(tasks=taken))
            room -= batch[-1].cost
    if batch:
        yield batch


def append(transaction: Transaction, group: Alike, events_for: Callable[[Job], Sequence[ev.JobEvent]]) -> bool:
    """Append to each job of the group the events that `events_for` gives for one. Returns whether it gave any.

    The group must have been read in this transaction, after a flush of whatever that had changed of its jobs.
    """
    job = group.load(transaction.store)
    if events := events_for(job):
        transaction.append_alike(job, group.tasks, events)
    return bool(events)
