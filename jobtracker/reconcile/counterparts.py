"""`aftercorr`: each task of an array waits for the task of the same index in another. An ending wakes only that one."""

import sqlite3
from collections import defaultdict
from collections.abc import Sequence

from jobtracker.domain import events as ev
from jobtracker.domain.dependencies import decide_dependencies
from jobtracker.domain.spec import Dependency
from jobtracker.domain.states import JobId, State
from jobtracker.domain.units import Millis
from jobtracker.store import lookups, standings

# What to record, and for which tasks.
Settlement = tuple[ev.JobEvent, list[int]]


class Counterparts:
    """Of one blocked array. `in_doubt` has its tasks whose dependencies may have been settled."""

    def __init__(self, db: sqlite3.Connection, number: int, dependencies: Sequence[Dependency]) -> None:
        self._db, self._number = db, number
        self.targets = {dependency: JobId.parse(dependency.on or "").number for dependency in dependencies}
        self.in_doubt = {task for target in self.targets.values() for task in self._not_waiting_for(target)}

    def take_settled(self, most: int, now: Millis) -> list[Settlement]:
        """Look at up to `most` of the tasks in doubt, the lowest first."""
        tasks = sorted(self.in_doubt)[:most]
        self.in_doubt.difference_update(tasks)
        states = {one: lookups.states_of_tasks(self._db, target, tasks) for one, target in self.targets.items()}
        settled = defaultdict(list)
        for task in tasks:
            # After a rerun of some tasks, the others have no counterpart, as theirs had succeeded.
            seen = {one: frozenset([states[one].get(task, State.SUCCEEDED)]) for one in self.targets}
            if event := decide_dependencies(seen, now):
                settled[event].append(task)
        return list(settled.items())

    def _not_waiting_for(self, target: int) -> list[int]:
        return standings.blocked_without_unfinished_counterpart(self._db, self._number, target)
