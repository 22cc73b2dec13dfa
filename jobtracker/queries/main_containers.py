"""What a job's main containers have asked for. Only they are measured, so use is held against that.

A job's row has what a whole pod of its largest role asks for. That is the same, unless the job has containers of its
own, such as a sidecar or a manifest's. Only then is it replayed: the code for that is slow to import.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from jobtracker.domain.json import Json
from jobtracker.domain.states import JobId
from jobtracker.domain.usage.totals import RunUsage
from jobtracker.queries.measured import runs_so_far
from jobtracker.queries.view import StoreView

if TYPE_CHECKING:
    from jobtracker.store.replay import Submission

_HAS_OWN_CONTAINERS = """
    SELECT instr(data, '"containers"') OR instr(data, '"initContainers"') OR instr(data, '"manifest"')
    FROM events WHERE stream = ? AND version = 1
"""


class MainContainers:
    """It reads each submission once, since all the tasks of an array share one."""

    def __init__(self, view: StoreView) -> None:
        self._view = view
        self._has_own: dict[int, bool] = {}
        self._submissions: dict[int, Submission] = {}

    def may_differ_from_row(self, number: int) -> bool:
        if number not in self._has_own:
            self._has_own[number] = bool(self._view.value(_HAS_OWN_CONTAINERS, [JobId(number).stream]))
        return self._has_own[number]

    def by_role(self, job_id: JobId) -> dict[str, RunUsage]:
        """As the job stands now. Empty where its row will do."""
        if not self.may_differ_from_row(number := job_id.number) or not (db := self._view.db):
            return {}
        from jobtracker.domain.usage.runs import requests_by_role
        from jobtracker.store import replay

        if number not in self._submissions:
            self._submissions[number] = replay.read_submission(db, number)
        return requests_by_role(replay.catch_up(db, self._submissions[number].job(job_id.task)))

    def runs_so_far(self, job_id: JobId, uid: str, attempt: int, detail: Json, of_row: RunUsage) -> list[RunUsage]:
        """Those of the attempt that is under way, each with the requests that will go on record."""
        by_role = self.by_role(job_id)
        roles = {pod.get("rank", 0): pod.get("role", "main") for pod in detail["pods"]}
        runs = runs_so_far(self._view.home, job_id.key(uid), attempt, detail)
        return [run | (by_role.get(roles[run["rank"]], RunUsage()) if by_role else of_row) for run in runs]
