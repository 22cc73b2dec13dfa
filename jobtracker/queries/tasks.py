"""An array's tasks one by one: the states of all, and the params and results of a few."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, cast

from jobtracker.domain.errors import UserError
from jobtracker.domain.filters import JobFilter
from jobtracker.domain.json import Json
from jobtracker.domain.states import NO_TASK, JobId, State
from jobtracker.domain.units import Millis
from jobtracker.queries.events import stored_spec
from jobtracker.queries.history import History, SortKey
from jobtracker.queries.view import StoreView

if TYPE_CHECKING:
    from jobtracker.domain.requests.job_json import JobJson
    from jobtracker.domain.requests.page import TaskRow, TaskStates, TaskTable

_MOST_COLUMNS = 20
# The keys of results are taken from this many tasks.
_SAMPLE = 100


def require_array(view: StoreView, job_id: JobId) -> None:
    view.require_job(job_id)
    if job_id.task != NO_TASK or view.rows("SELECT 1 FROM jobs WHERE number = ? AND task = ?", job_id):
        raise UserError(f"Job {job_id} is not an array. Give an array's id.")


def task_states(view: StoreView, number: int) -> TaskStates:
    marks = {str(state): str(place) for place, state in enumerate(State)}
    ranges: list[list[int]] = []
    states = []
    for task, state in view.stream("SELECT task, state FROM jobs WHERE number = ? ORDER BY task", [number]):
        states.append(marks[state])
        if ranges and ranges[-1][1] == task - 1:
            ranges[-1][1] = task
        else:
            ranges.append([task, task])
    return {"ranges": ranges, "states": "".join(states), "names": list(marks)}


def task_table(view: StoreView, wanted: JobFilter, now: Millis, sort: SortKey, part: slice) -> TaskTable:
    """`wanted` names one array."""
    every_column = _columns(view, wanted.ids[0])
    columns = every_column[:_MOST_COLUMNS]
    order = [sort] if sort.column == "id" else [sort, SortKey("id", descending=False)]
    # Params and results cost most, so the tasks that are skipped are read without them.
    ids = [
        json.loads(line)["id"] for line in islice(History(view, wanted, now).lines(order, part.stop), part.start, None)
    ]
    history = History(view, wanted, now)
    history.add_columns(columns)
    tasks: list[TaskRow] = []
    for job in (dict(history.one(JobId.parse(text))) for text in ids):
        values: Json = {column: job.pop(column) for column in columns}
        tasks.append({"job": cast("JobJson", job), "values": values})
    return {"columns": columns, "columns_left_out": len(every_column) - len(columns), "tasks": tasks}


def _columns(view: StoreView, job_id: JobId) -> list[str]:
    if not view.may_see(view.owner_of(job_id)):
        return []
    select = f"SELECT result FROM jobs WHERE number = ? AND result IS NOT NULL LIMIT {_SAMPLE}"
    results = (json.loads(text) for (text,) in view.rows(select, [job_id.number]))
    paths = [path for result in results for path in _paths("result", result)]
    return list(
        dict.fromkeys([*(f"params.{name}" for name in stored_spec(view, job_id.number).get("grid", ())), *paths])
    )


def _paths(path: str, value: object) -> Iterator[str]:
    """Those that `history` can name."""
    if isinstance(value, dict):
        for key in (key for key in value if key and key == key.strip() and key.isprintable()):
            yield from _paths(f"{path}.{key}", value[key])
    elif "." in path:
        yield path
