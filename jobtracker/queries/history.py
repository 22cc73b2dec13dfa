"""Lists of jobs."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

from jobtracker.domain.filters import JobFilter
from jobtracker.domain.states import FINAL_STATES, NO_TASK, JobId, State
from jobtracker.domain.times import format_utc
from jobtracker.domain.units import Millis
from jobtracker.queries.columns import ELAPSED, JOB_JSON, SORTS, column_named
from jobtracker.queries.conditions import Conditions
from jobtracker.queries.view import StoreView

if TYPE_CHECKING:
    from jobtracker.domain.requests.history import JobSummary

# An array's state is the first of these that one of its tasks is in.
_PRECEDENCE = (
    State.RUNNING,
    State.PENDING,
    State.SUSPENDED,
    State.FAILED,
    State.TIMEOUT,
    State.CANCELLED,
    State.SUCCEEDED,
)
_FEW = 20_000


class SortKey(NamedTuple):
    expression: str
    descending: bool

    @classmethod
    def parse(cls, text: str) -> SortKey:
        """A column's name, with a leading minus for descending order."""
        return cls(SORTS[column_named(text.lstrip("-+"), list(SORTS))], text.startswith("-"))


class History:
    """The jobs that match a filter: now, or as they stood at `as_of`. With `after`, only those with lower ids."""

    def __init__(
        self, view: StoreView, wanted: JobFilter, now: Millis, as_of: Millis | None = None, after: JobId | None = None
    ) -> None:
        self._view, self._wanted = view, wanted
        self._now = now if as_of is None else min(now, as_of)
        conditions = Conditions(wanted, self._now)
        self._where = conditions.where
        if after:
            self._where += f" AND (number, task) < ({conditions.bind(after.number)}, {conditions.bind(after.task)})"
        self._values = conditions.values | {"viewer": view.viewer}
        self._table = "jobs"
        if as_of is not None and view.db:
            from jobtracker.store.as_of import view_as_of

            self._table = view_as_of(view.db, as_of)

    def lines(self, sort: Sequence[SortKey] = (), limit: int = 0) -> Iterator[str]:
        """Each job as JSON text, and each task of an array by itself. A limit of 0 is none."""
        order = [f"{key.expression} {'DESC' if key.descending else 'ASC'}" for key in sort]
        oldest_first = bool(sort) and sort[-1] == SortKey("number", descending=False)
        order += ["task ASC"] if oldest_first else ["number DESC", "task DESC"]
        select = f"SELECT {JOB_JSON} {self._from_where()} ORDER BY {', '.join(order)} LIMIT {limit or -1:d}"
        return map(itemgetter(0), self._view.stream(select, self._values))

    def summaries(self, sort: Sequence[SortKey] = (), limit: int = 0) -> list[JobSummary]:
        """One entry for each submission, in which an array sums up those of its tasks that match."""
        order = [f"max({key.expression}) DESC" if key.descending else f"min({key.expression})" for key in sort]
        # With GROUP BY and a descending order, SQLite 3.26 would read every job. DISTINCT lets it stop at the limit.
        grouped = "number {} GROUP BY number" if order else "DISTINCT number {}"
        numbers = (
            f"SELECT {grouped.format(self._from_where())} "
            f"ORDER BY {', '.join([*order, 'number DESC'])} LIMIT {limit or -1:d}"
        )
        return [self._summary(number) for (number,) in self._view.rows(numbers, self._values)]

    def counts(self) -> dict[str, int]:
        """By state."""
        return dict(self._view.rows(f"SELECT state, count(*) {self._from_where()} GROUP BY 1", self._values))

    def unfinished_ids(self) -> list[JobId]:
        select = f"SELECT number, task {self._from_where(unfinished=True)} AND phase IS NOT NULL ORDER BY number, task"
        return [JobId(*row) for row in self._view.rows(select, self._values)]

    def one(self, job_id: JobId) -> JobSummary:
        """A job or a task that exists, whether it matches or not."""
        select = f"SELECT {JOB_JSON} FROM {self._table} WHERE number = :number AND task = :task"
        job: JobSummary = json.loads(self._view.value(select, self._values | job_id._asdict()))
        return job

    def _summary(self, number: int) -> JobSummary:
        task = self._view.value("SELECT task FROM jobs WHERE number = ? LIMIT 1", [number])
        return self.one(JobId(number)) if task == NO_TASK else self._array(number)

    def _array(self, number: int) -> JobSummary:
        select = (
            f"SELECT state, count(*), min(task), min(started_at), max(ended_at), sum({ELAPSED}), sum(attempt_count) "
            f"FROM {self._table} j WHERE number = {number} AND {self._where} GROUP BY state"
        )
        rows = sorted(self._view.rows(select, self._values), key=lambda row: _PRECEDENCE.index(row[0]))
        if not rows:
            # Its tasks have changed since they were found to match, so all of them are summed up.
            return History(self._view, JobFilter(), self._now)._array(number)
        states, counts, tasks, starts, ends, spans, attempts = zip(*rows, strict=True)
        started_at = min(filter(None, starts), default=None)
        return {
            **self.one(JobId(number, tasks[0])),
            "id": str(number),
            "result": None,
            "started_at": started_at and format_utc(started_at),
            "ended_at": None if None in ends else format_utc(max(ends)),
            "elapsed_seconds": sum(spans) / 1000,
            "attempt_count": sum(attempts),
            "node_names": [],
            "task_counts": dict(zip(states, counts, strict=True)),
        }

    def _from_where(self, *, unfinished: bool = False) -> str:
        """With the index that suits the filter. SQLite has no statistics to choose one by."""
        wanted = self._wanted
        if self._table != "jobs" or wanted.ids:
            return f"FROM {self._table} j WHERE {self._where}"
        if unfinished or (wanted.states and not any(state in FINAL_STATES for state, _ in wanted.states)):
            return f"FROM jobs j INDEXED BY jobs_by_phase WHERE phase IS NOT NULL AND {self._where}"
        if len(wanted.users) == 1:
            return f"FROM jobs j INDEXED BY jobs_by_user WHERE {self._where}"
        return f"FROM jobs j WHERE number >= {self._lowest_number()} AND {self._where}"

    def _lowest_number(self) -> int:
        """No job below it can match `since`. Without it, a period with few jobs would mean reading all the others."""
        if self._wanted.since is None:
            return 0
        select = (
            "SELECT count(*), min(number) FROM (SELECT number FROM jobs WHERE ended_at >= ? "
            f"UNION ALL SELECT number FROM jobs WHERE ended_at IS NULL LIMIT {_FEW})"
        )
        for count, lowest in self._view.rows(select, [self._wanted.since]):
            return 0 if count == _FEW else int(lowest or 2**62)
        return 0
