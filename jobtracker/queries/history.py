"""Lists of jobs."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from operator import itemgetter
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple, cast

from jobtracker.domain.errors import UserError
from jobtracker.domain.filters import JobFilter
from jobtracker.domain.states import FINAL_STATES, NO_TASK, JobId, Phase, State
from jobtracker.domain.times import format_utc
from jobtracker.domain.units import Millis
from jobtracker.queries.arrays import TaskGroup, groups_from_rows, groups_from_totals
from jobtracker.queries.columns import COLUMNS, JOB_JSON, MEASURED, SORTS, job_column
from jobtracker.queries.conditions import Conditions
from jobtracker.queries.view import StoreView

if TYPE_CHECKING:
    from jobtracker.domain.requests.history import JobSummary
    from jobtracker.queries.usage_columns import UsageColumns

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
_PHASES = {
    State.RUNNING: {Phase.LIVE},
    State.PENDING: set(Phase) - {Phase.HELD},
    State.SUSPENDED: {Phase.LIVE, Phase.HELD},
}
_FEW = 20_000
# SQLite gives a function at most 127 arguments.
_MOST_ADDED = 40
_PAGE = 1000


class SortKey(NamedTuple):
    column: str
    descending: bool

    @classmethod
    def parse(cls, text: str) -> SortKey:
        """A column's name, with a leading minus for descending order."""
        return cls(job_column(text.lstrip("-+"), list(SORTS)), text.startswith("-"))


class History:
    """The jobs that match a filter: now, or as they stood at `as_of`. With `after`, only those with lower ids."""

    def __init__(
        self,
        view: StoreView,
        wanted: JobFilter,
        now: Millis,
        as_of: Millis | None = None,
        after: JobId | None = None,
        *,
        looks_back: bool = True,
    ) -> None:
        self._view, self._wanted = view, wanted
        self._now = now if as_of is None else min(now, as_of)
        self._is_past, self._measured = self._now < now, list[str]()
        conditions = Conditions(wanted, self._now, looks_back=looks_back)
        self._in_states_now = conditions.in_states_now or "1"
        self._where, self._values = conditions.where, conditions.values
        self._values["viewer"] = view.viewer
        self._bind, self._json, self._has_functions = conditions.bind, JOB_JSON, False
        self._on_nodes = conditions.attempts_on_nodes(wanted.node_patterns) if wanted.node_patterns else None
        self._table, self._below, self._after = "jobs", None, after
        if as_of is not None and view.db:
            from jobtracker.store.as_of import next_number_as_of, view_as_of

            self._table, self._below = view_as_of(view.db, as_of), next_number_as_of(view.db, as_of)
        if after:
            self._where += f" AND (+number, task) < ({after.number:d}, {after.task:d})"

    def add_columns(self, names: Sequence[str]) -> None:
        """Give each job these keys too, such as `params.lr`."""
        columns = dict.fromkeys(job_column(name, COLUMNS) for name in names)
        if len(added := [column for column in columns if column not in COLUMNS]) > _MOST_ADDED:
            raise UserError(
                f"There are {len(added)} columns of params, labels and results. Give at most {_MOST_ADDED}."
            )
        for column in added:
            value = self._usage.of_job(column) if column in MEASURED else self._job_values().as_json(column, self._bind)
            self._json = f"{self._json[:-1]}, {self._bind(column)}, {value})"
        self._measured += [column for column in added if column in MEASURED]

    def lines(self, sort: Sequence[SortKey] = (), limit: int = 0) -> Iterator[str]:
        """Each job as JSON text, and each task of an array by itself. A limit of 0 is none."""
        order = [self._order_by(key) for key in sort]
        oldest_first = bool(sort) and sort[-1] == SortKey("id", descending=False)
        order += ["task ASC"] if oldest_first else ["number DESC", "task DESC"]
        # SQLite reads a view of a UNION in order, and stops at the limit, only if what it is ordered by is selected.
        columns = self._json if self._table == "jobs" else f"{self._json}, number, task"
        select = f"SELECT {columns} {self._from_where()} ORDER BY {', '.join(order)} LIMIT {limit or -1:d}"
        return map(itemgetter(0), self._view.stream(select, self._values))

    def summaries(self, sort: Sequence[SortKey] = (), limit: int = 0) -> list[JobSummary]:
        """One entry for each submission, in which an array sums up those of its tasks that match."""
        if sort:
            order = [self._order_by(key, "max" if key.descending else "min") for key in sort]
            select = f"SELECT number {self._from_where()} GROUP BY number ORDER BY {', '.join(order)}, number DESC"
            numbers = [number for (number,) in self._view.rows(f"{select} LIMIT {limit or -1:d}", self._values)]
        elif self._wanted.ids and self._table == "jobs":
            named = json.dumps(sorted({job_id.number for job_id in self._wanted.ids}))
            matches = f"SELECT 1 FROM jobs j WHERE number = named.value AND {self._where}"
            select = f"SELECT value FROM json_each('{named}') named WHERE EXISTS ({matches}) ORDER BY 1 DESC"
            numbers = [number for (number,) in self._view.rows(select, self._values)]
        else:
            # The index of phases has each phase's jobs in order, but not those of several.
            parts = [[phase] for phase in self._phases] or [[]]
            numbers = sorted({number for part in parts for number in self._newest(part, limit)}, reverse=True)
        return [self._summary(number) for number in numbers[: limit or None]]

    def counts(self) -> dict[str, int]:
        """By state."""
        return dict(self._view.rows(f"SELECT state, count(*) {self._from_where()} GROUP BY 1", self._values))

    def unfinished_ids(self) -> list[JobId]:
        """Only those that are still in one of the filter's states, whatever they were in during its period."""
        from_where = self._from_where(self._phases or list(Phase))
        select = f"SELECT number, task {from_where} AND {self._in_states_now} ORDER BY number, task"
        return [JobId(*row) for row in self._view.rows(select, self._values)]

    def ended_ids(self) -> list[JobId]:
        """As `unfinished_ids`, for those that have ended."""
        select = f"SELECT number, task {self._from_where()} AND +phase IS NULL AND {self._in_states_now}"
        return [JobId(*row) for row in self._view.rows(f"{select} ORDER BY number, task", self._values)]

    def one(self, job_id: JobId) -> JobSummary:
        """A job or a task that exists, whether it matches or not."""
        select = f"SELECT {self._json} FROM {self._table} j WHERE number = :number AND task = :task"
        job: JobSummary = json.loads(self._view.value(select, self._values | job_id._asdict()))
        return job

    def _order_by(self, key: SortKey, aggregate: str = "") -> str:
        """Jobs that lack an added column come last, whichever way it is sorted."""
        direction = "DESC" if key.descending else "ASC"
        if key.column in SORTS:
            return f"{aggregate}({SORTS[key.column]}) {direction}"
        if key.column in MEASURED:
            # Descending order puts nulls last. A test for them would work each figure out twice.
            value = self._usage.to_sort(key.column, over_tasks=bool(aggregate))
            return f"{value} DESC" if key.descending else f"-{value} DESC"
        value = f"{aggregate}({self._job_values().as_sortable(key.column, self._bind)})"
        return f"{value} IS NULL, {value} {direction}"

    def _job_values(self) -> ModuleType:
        """Loaded only when it is needed, as `history` must start fast."""
        from jobtracker.queries import job_values

        if self._view.db and not self._has_functions:
            job_values.add_functions(self._view.db)
            self._has_functions = True
        return job_values

    @cached_property
    def _usage(self) -> UsageColumns:
        from jobtracker.queries.usage_columns import UsageColumns

        return UsageColumns(self._view, is_past=self._is_past)

    def _newest(self, phases: Sequence[Phase], limit: int) -> list[int]:
        """Each page starts below the number at which the last one ended, and so skips the rest of a large array."""
        numbers: list[int] = []
        while size := limit - len(numbers) if limit else _PAGE:
            from_where = self._from_where(phases, below=numbers[-1] if numbers else None)
            page = self._view.rows(f"SELECT number {from_where} ORDER BY number DESC LIMIT {size:d}", self._values)
            numbers += dict.fromkeys(number for (number,) in page)
            if len(page) < size:
                break
        return numbers

    def _summary(self, number: int) -> JobSummary:
        task = self._view.value("SELECT task FROM jobs WHERE number = ? LIMIT 1", [number])
        return self.one(JobId(number)) if task == NO_TASK else self._array(number)

    def _array(self, number: int) -> JobSummary:
        groups = sorted(self._task_groups(number), key=lambda group: (_PRECEDENCE.index(group.state), group.first_task))
        if not groups:
            # Its tasks have changed since they were found to match, so all of them are summed up.
            every_task = History(self._view, JobFilter(), self._now)
            every_task._json, every_task._measured = self._json, self._measured
            every_task._values |= self._values
            return every_task._array(number)
        started_at = min(filter(None, (group.first_start for group in groups)), default=None)
        ends = [group.last_end for group in groups if group.last_end is not None]
        counts: dict[str, int] = {}
        for group in groups:
            counts[group.state] = counts.get(group.state, 0) + group.tasks
        return {
            **self._with_sums(self.one(JobId(number, groups[0].first_task)), number),
            "id": str(number),
            "result": None,
            "started_at": format_utc(started_at) if started_at else None,
            "ended_at": format_utc(max(ends)) if len(ends) == len(groups) else None,
            "elapsed_seconds": sum(group.elapsed for group in groups) / 1000,
            "attempt_count": sum(group.attempts for group in groups),
            "node_names": [],
            "task_counts": counts,
        }

    def _with_sums(self, job: JobSummary, number: int) -> JobSummary:
        """With the measured columns of all the array's tasks that match. This reads every one."""
        if not self._measured:
            return job
        select = self._usage.of_tasks(self._measured, f"{self._table} j WHERE number = {number} AND {self._where}")
        sums = dict(zip(self._measured, self._view.rows(select, self._values)[0], strict=True))
        return cast("JobSummary", {**job, **sums})

    def _task_groups(self, number: int) -> list[TaskGroup]:
        if self._table == "jobs" and not self._after:
            groups = groups_from_totals(self._view, number, self._wanted, self._now)
            if groups is not None:
                return groups
        return groups_from_rows(self._view, f"{self._table} j WHERE number = {number} AND {self._where}", self._values)

    @cached_property
    def _phases(self) -> list[Phase]:
        """Those that the jobs can be in, or none if they may have ended."""
        states = {state for state, _ in self._wanted.states}
        may_have_ended = states & FINAL_STATES or self._wanted.has_period
        return [] if may_have_ended else sorted({phase for state in states for phase in _PHASES[state]})

    def _from_where(self, phases: Sequence[Phase] = (), below: int | None = None) -> str:
        """With the index that suits the filter. SQLite has no statistics to choose one by."""
        wanted, phases = self._wanted, phases or self._phases
        where = f"{self._upper_bound(below or self._below)}{self._where}"
        in_phases = f"phase IN ({', '.join(repr(phase.value) for phase in phases)})"
        if wanted.ids or (phases and self._table != "jobs"):
            return f"FROM {self._table} j WHERE {where}{f' AND +{in_phases}' if phases else ''}"
        if phases:
            return f"FROM jobs j INDEXED BY jobs_by_phase WHERE phase IS NOT NULL AND {in_phases} AND {where}"
        if self._has_few_on_nodes:
            return f"FROM {self._table} j WHERE number IN (SELECT value FROM json_each(:on_nodes)) AND {where}"
        if self._table != "jobs":
            return f"FROM {self._table} j WHERE {where}"
        if len(wanted.users) == 1:
            return f"FROM jobs j INDEXED BY jobs_by_user WHERE {where}"
        return f"FROM jobs j WHERE number >= {self._lowest_number} AND {where}"

    def _upper_bound(self, below: int | None) -> str:
        """Only the tightest, since SQLite would start its search from either of two."""
        bounds = [bound for bound in (self._after, below and (below, NO_TASK)) if bound]
        return "(number, task) < ({:d}, {:d}) AND ".format(*min(bounds)) if bounds else ""

    @cached_property
    def _has_few_on_nodes(self) -> bool:
        """If so, their numbers are bound to :on_nodes. Otherwise they are so common that a search soon finds some."""
        if not self._on_nodes:
            return False
        select = f"SELECT count(*), json_group_array(number) FROM ({self._on_nodes} LIMIT {_FEW})"
        for count, numbers in self._view.rows(select, self._values):
            self._values["on_nodes"] = numbers
            return bool(count < _FEW)
        return False

    @cached_property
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
