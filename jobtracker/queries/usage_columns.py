"""The columns of `history` that say what a job has used, over all its attempts. They are given only when asked for."""

import json
from functools import lru_cache

from jobtracker.domain.states import JobId
from jobtracker.queries.measured import runs_so_far
from jobtracker.queries.view import StoreView
from jobtracker.store.measured import of_gpus

# As `added_up` has them.
_SUMS = {
    "cpu_seconds": "sum(json_extract(run.value, '$.cpu_time')) / 1000.0",
    "mem_peak_bytes": "max(json_extract(run.value, '$.mem_peak'))",
    "gpu_percent": f"round(100 * total({of_gpus('busy')}) / total({of_gpus('measured')}), 1)",
}
# What an array is sorted by: as near as may be, the figure on its line.
_OVER_TASKS = {"cpu_seconds": "sum", "mem_peak_bytes": "max", "gpu_percent": "avg"}
_RUNS_NOW = """json_each(coalesce(
    json_extract(a.detail, '$.usage'),
    CASE WHEN j.phase = 'live' AND a.attempt = j.attempt_count THEN runs_so_far(
        a.number, a.task, (SELECT uid FROM submissions WHERE number = a.number), a.attempt, a.detail
    ) END
)) run WHERE"""
# `attempts` is as it stands today, so it has those that were under way or still to come. One that was withdrawn may
# since have been made again, under the same number.
_RUNS_THEN = """json_each(a.detail, '$.usage') run WHERE (
    a.attempt < j.attempt_count
    OR a.attempt = j.attempt_count AND (j.phase IS NULL OR j.phase != 'live' AND a.ended_at <= :now)
) AND"""


class UsageColumns:
    """In the past, only the attempts that had ended count: the totals of one that ran then are of its future too."""

    def __init__(self, view: StoreView, *, is_past: bool) -> None:
        self._runs = (
            f"attempts a CROSS JOIN {_RUNS_THEN if is_past else _RUNS_NOW} a.number = j.number AND a.task = j.task"
        )
        home = view.home

        # Each column of a row asks for the same runs.
        @lru_cache(maxsize=1)
        def live_runs(number: int, task: int, uid: str, attempt: int, detail: str) -> str:
            return json.dumps(runs_so_far(home, JobId(number, task).key(uid), attempt, json.loads(detail)))

        if view.db:
            view.db.create_function("runs_so_far", 5, live_runs)

    def of_job(self, column: str) -> str:
        """SQL for its value for the job `j`."""
        return f"(SELECT {_SUMS[column]} FROM {self._runs})"

    def to_sort(self, column: str, *, over_tasks: bool) -> str:
        return f"{_OVER_TASKS[column] if over_tasks else ''}({self.of_job(column)})"

    def of_tasks(self, columns: list[str], rows: str) -> str:
        """A query for their values over `rows`, which is a table of jobs and a condition."""
        jobs = f"(SELECT number, task, phase, attempt_count FROM {rows}) j"
        return f"SELECT {', '.join(_SUMS[column] for column in columns)} FROM {jobs} CROSS JOIN {self._runs}"
