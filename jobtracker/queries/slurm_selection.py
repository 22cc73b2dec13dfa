"""Which jobs and tasks a listing for Slurm's commands has. Tasks that have never started are found in groups."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from jobtracker.domain.slurm.selection import expand_ids
from jobtracker.domain.slurm.states import PENDING, UNFINISHED
from jobtracker.domain.states import NO_TASK, Phase
from jobtracker.domain.units import DAY
from jobtracker.queries.view import StoreView

if TYPE_CHECKING:
    from jobtracker.domain.requests.slurm import SlurmQuery

_END_OF_TIME = 2**53
_PHASES = json.dumps(list(Phase))
_IN_PHASE = "jobs INDEXED BY jobs_by_phase WHERE phase = :phase AND number = :number"
# This steps along the index from one submission to the next, so it reads only one task of each in a phase.
_UNFINISHED = f"""
    WITH RECURSIVE found(phase, number) AS (
        SELECT value, 0 FROM json_each('{_PHASES}')
        UNION ALL SELECT phase, (
            SELECT min(number) FROM jobs INDEXED BY jobs_by_phase WHERE phase = f.phase AND number > f.number
        ) FROM found f WHERE number NOT NULL
    ) SELECT number FROM found WHERE number > 0
"""
_ENDED = f"""
    SELECT number FROM jobs INDEXED BY jobs_by_end WHERE ended_at >= :since
    AND number <= (SELECT max(last_number) FROM daily_submissions WHERE day <= :until / {DAY})
"""
_SHARED = {"user": "user", "name": "name COLLATE NOCASE"}
_SUBMISSIONS = """
    SELECT number, task, phase NOT NULL OR ended_at >= :since FROM json_each(:numbers) n CROSS JOIN jobs
    WHERE number = n.value AND task = (SELECT max(task) FROM jobs WHERE number = n.value) AND submitted_at <= :until
"""
_GROUPS = """
    SELECT group_concat(task), {untouched} AS untouched FROM jobs WHERE number = :number AND {where}
    GROUP BY untouched, CASE WHEN untouched THEN coalesce(phase, state || coalesce(reason, '')) END
"""
_UNTOUCHED = "(phase IS NOT 'live' AND started_at IS NULL AND (phase NOT NULL OR attempt_count = 0))"


class Entry(NamedTuple):
    """A row of `jobs` to show. If it stands for a group of tasks, `tasks` has them all, in order."""

    number: int
    task: int
    last_task: int
    tasks: Sequence[int] = ()


class Selection:
    """Applies the parts of a query that the table `jobs` can answer. It may leave too many, and never too few."""

    def __init__(self, view: StoreView, query: SlurmQuery) -> None:
        self._view, self._folds = view, not query.get("every_task")
        states = set(query.get("state", ()))
        self._wants_ended = not states or bool(states - set(UNFINISHED))
        # A waiting job's earlier attempts can be in any state.
        self._wants_waiting = not states or PENDING in states or bool(query.get("every_attempt"))
        shared = {"user": query.get("user"), "name": query.get("name")}
        self._tests = {
            key: f" AND {_SHARED[key]} IN (SELECT value FROM json_each(:{key}))" for key in shared if shared[key]
        }
        self._values: dict[str, object] = {
            "since": query.get("since", 0) if self._wants_ended else _END_OF_TIME,
            "until": query.get("until", _END_OF_TIME),
            **{key: json.dumps(words) for key, words in shared.items()},
        }
        self._named: dict[int, set[int]] = {}
        for job_id in expand_ids(query.get("id", ())):
            self._named.setdefault(job_id.number, set()).add(job_id.task)

    def numbers(self) -> list[int]:
        """Of the submissions that may match. One statement finds them all, so none slips by as it ends."""
        if self._named:
            return sorted(self._named)
        ended = f" UNION {_ENDED}{self._tests.get('user', '')}" if self._wants_ended else ""
        return sorted({number for (number,) in self._view.rows(_UNFINISHED + ended, self._values)})

    def submissions(self, numbers: Sequence[int]) -> Iterator[Entry]:
        """The plain jobs among them that may match, and the last task of each array that may."""
        select = _SUBMISSIONS + "".join(self._tests.values())
        for number, last_task, is_recent in self._view.rows(select, self._values | {"numbers": json.dumps(numbers)}):
            if last_task != NO_TASK or (is_recent and NO_TASK in self._named.get(number, [NO_TASK])):
                yield Entry(number, last_task, last_task)

    def of_array(self, number: int, last_task: int) -> list[Entry]:
        """In order, but with the groups after the other tasks."""
        alone: list[int] = []
        groups: list[Sequence[int]] = []
        for tasks, untouched in self._tasks(number):
            if untouched and self._folds:
                groups += [tasks] if tasks else []
            else:
                alone += tasks
        return [
            *(Entry(number, task, last_task) for task in sorted(alone)),
            *(Entry(number, tasks[0], last_task, tasks) for tasks in sorted(groups, key=lambda tasks: tasks[0])),
        ]

    def _tasks(self, number: int) -> Iterator[tuple[Sequence[int], bool]]:
        """Lists of tasks, each with whether they are alike in never having started."""
        values = self._values | {"number": number}
        if NO_TASK not in (named := self._named.get(number, {NO_TASK})):
            where = "task IN (SELECT value FROM json_each(:tasks)) AND (+phase NOT NULL OR +ended_at >= :since)"
            for tasks, untouched in self._grouped(where, values | {"tasks": json.dumps(sorted(named))}):
                yield tasks, untouched and len(tasks) > 1
            return
        yield self._listed(f"FROM {_IN_PHASE}", values | {"phase": Phase.LIVE}), False
        totals = "SELECT stage, tasks, last_end >= :since FROM task_totals WHERE number = :number"
        stages = self._view.rows(totals, values)
        for stage, count, is_recent in stages:
            if is_recent is None and self._wants_waiting:
                yield from self._waiting(count, values | {"phase": stage})
        if any(is_recent for *_, is_recent in stages):
            yield from self._grouped("+ended_at >= :since", values)

    def _waiting(self, count: int, values: dict[str, object]) -> Iterator[tuple[Sequence[int], bool]]:
        """An unbroken run of tasks is known by its ends, so that none of the others is read."""
        requeued = "FROM jobs INDEXED BY jobs_requeued WHERE number = :number AND phase = :phase"
        started = self._listed(f"{requeued} AND phase != 'live' AND started_at > 0", values)
        ends = f"SELECT (SELECT min(task) FROM {_IN_PHASE}), (SELECT max(task) FROM {_IN_PHASE})"
        ((first, last),) = self._view.rows(ends, values)
        tasks = range(first, last + 1) if last - first + 1 == count else self._listed(f"FROM {_IN_PHASE}", values)
        yield started, False
        yield sorted(set(tasks).difference(started)) if started else tasks, True

    def _grouped(self, where: str, values: dict[str, object]) -> Iterator[tuple[Sequence[int], bool]]:
        for tasks, untouched in self._view.rows(_GROUPS.format(untouched=_UNTOUCHED, where=where), values):
            yield _numbers(tasks), untouched

    def _listed(self, from_where: str, values: dict[str, object]) -> Sequence[int]:
        return _numbers(self._view.value(f"SELECT group_concat(task) {from_where}", values))


def _numbers(joined: str | None) -> list[int]:
    return sorted(json.loads(f"[{joined or ''}]"))
