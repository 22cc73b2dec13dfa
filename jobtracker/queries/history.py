"""Lists of jobs. SQLite builds their JSON, which is the one definition of a job's public shape."""

import json
from collections.abc import Iterator
from operator import itemgetter

from jobtracker.domain.json import Json
from jobtracker.domain.states import NO_TASK, JobId, State
from jobtracker.domain.times import format_utc
from jobtracker.queries.conditions import ELAPSED, JobQuery
from jobtracker.queries.view import StoreView

# An array stands at the first of these states that one of its tasks is in.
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


def _time(column: str) -> str:
    return f"strftime('%Y-%m-%dT%H:%M:%fZ', {column} / 1000.0, 'unixepoch')"


def _private(expression: str) -> str:
    return f"CASE WHEN :viewer IS NULL OR user = :viewer THEN {expression} END"


_FIELDS = {
    "id": "CASE WHEN task < 0 THEN number || '' ELSE number || '_' || task END",
    "name": "name",
    "user": "user",
    "account": "account",
    "backend": "backend",
    "labels": "json(labels)",
    "state": "state",
    "reason": "reason",
    "message": _private("message"),
    "exit_code": "exit_code",
    "result": f"json({_private('result')})",
    "submitted_at": _time("submitted_at"),
    "started_at": _time("started_at"),
    "ended_at": _time("ended_at"),
    "elapsed_seconds": f"{ELAPSED} / 1000.0",
    "attempt_count": "attempt_count",
    "nodes": "nodes",
    "cpus": "cpus",
    "gpus": "gpus",
    "node_names": "json(node_names)",
}
COLUMNS = list(_FIELDS)
JOB_JSON = "json_object({})".format(", ".join(f"'{name}', {expression}" for name, expression in _FIELDS.items()))


class History:
    def __init__(self, view: StoreView, query: JobQuery) -> None:
        self._view, self._query = view, query
        self._table = "jobs"
        if query.as_of is not None and view.db:
            from jobtracker.store.as_of import view_as_of

            self._table = view_as_of(view.db, query.as_of)
        query.values["viewer"] = view.viewer

    def lines(self) -> Iterator[str]:
        """Every job that matches, each task of an array by itself, as JSON text."""
        query = self._query
        order = [f"{column} {'DESC' if descending else 'ASC'}" for descending, column in query.sort]
        order += ["task ASC"] if query.sort[-1:] == [(False, "number")] else ["number DESC", "task DESC"]
        select = f"SELECT {JOB_JSON} {self._from_where()} ORDER BY {', '.join(order)} LIMIT {query.limit or -1}"
        return map(itemgetter(0), self._view.stream(select, query.values))

    def ids(self) -> list[JobId]:
        rows = self._view.rows(f"SELECT number, task {self._from_where()} ORDER BY number, task", self._query.values)
        return [JobId(*row) for row in rows]

    def counts(self) -> dict[str, int]:
        return dict(self._view.rows(f"SELECT state, count(*) {self._from_where()} GROUP BY 1", self._query.values))

    def summaries(self) -> list[Json]:
        """One entry for each submission, in which an array sums up those of its tasks that match."""
        query = self._query
        order = [f"max({column}) DESC" if descending else f"min({column})" for descending, column in query.sort]
        # To group and then go backwards, SQLite 3.26 would read every job.
        grouped = "number {} GROUP BY number" if order else "DISTINCT number {}"
        numbers = (
            f"SELECT {grouped.format(self._from_where())} "
            f"ORDER BY {', '.join([*order, 'number DESC'])} LIMIT {query.limit or -1}"
        )
        return [self._summary(number) for (number,) in self._view.rows(numbers, query.values)]

    def one(self, job_id: JobId) -> Json:
        select = f"SELECT {JOB_JSON} FROM {self._table} WHERE number = :number AND task = :task"
        job: Json = json.loads(self._view.value(select, self._query.values | job_id._asdict()))
        return job

    def _summary(self, number: int) -> Json:
        task = self._view.value("SELECT task FROM jobs WHERE number = ? LIMIT 1", [number])
        return self.one(JobId(number)) if task == NO_TASK else self._array(number)

    def _array(self, number: int) -> Json:
        select = (
            f"SELECT state, count(*), min(task), min(started_at), max(ended_at), sum({ELAPSED}), sum(attempt_count) "
            f"FROM {self._table} j WHERE number = {number} AND {self._query.where} GROUP BY state"
        )
        rows = sorted(self._view.rows(select, self._query.values), key=lambda row: _PRECEDENCE.index(row[0]))
        if not rows:
            # Its tasks moved on between the two queries.
            return History(self._view, JobQuery({}, self._query.now))._array(number)
        states, counts, tasks, starts, ends, spans, attempts = zip(*rows, strict=True)
        started_at = min(filter(None, starts), default=None)
        return self.one(JobId(number, tasks[0])) | {
            "id": str(number),
            "result": None,
            "started_at": started_at and format_utc(started_at),
            "ended_at": None if None in ends else format_utc(max(ends)),
            "elapsed_seconds": sum(spans) / 1000,
            "attempt_count": sum(attempts),
            "node_names": [],
            "task_counts": dict(zip(states, counts, strict=True)),
        }

    def _from_where(self) -> str:
        query = self._query
        if self._table != "jobs" or query.ids:
            return f"FROM {self._table} j WHERE {query.where}"
        if query.only_unfinished:
            return f"FROM jobs j INDEXED BY jobs_by_phase WHERE phase IS NOT NULL AND {query.where}"
        if len(query.users) == 1:
            return f"FROM jobs j INDEXED BY jobs_by_user WHERE {query.where}"
        where = query.where.replace("user IN", "+user IN", 1)
        return f"FROM jobs j WHERE number >= {self._oldest_possible()} AND {where}"

    def _oldest_possible(self) -> int:
        """Without this, a short period that holds less than a screenful would mean reading every job."""
        if self._query.since is None:
            return 0
        select = (
            "SELECT count(*), min(number) FROM (SELECT number FROM jobs WHERE ended_at >= ? "
            f"UNION ALL SELECT number FROM jobs WHERE ended_at IS NULL LIMIT {_FEW})"
        )
        for count, oldest in self._view.rows(select, [self._query.since]):
            return 0 if count == _FEW else int(oldest or 2**62)
        return 0
