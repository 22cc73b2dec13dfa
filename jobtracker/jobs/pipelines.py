"""Dependencies among the jobs of one submission, which name each other, and what `aftercorr` needs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from jobtracker.domain.arrays import parse_array
from jobtracker.domain.dependencies import AFTERCORR, is_by_name
from jobtracker.domain.errors import UserError, nearest, quote
from jobtracker.domain.slurm.refusals import BAD_DEPENDENCY
from jobtracker.domain.spec import Dependency, Spec
from jobtracker.domain.states import NO_TASK, JobId
from jobtracker.store import lookups
from jobtracker.store.writer import Store


class Pipeline:
    """`order` has the places of the specs, each after those that it names, and otherwise as they were given."""

    def __init__(self, specs: Sequence[Spec]) -> None:
        self._places: dict[str, list[int]] = defaultdict(list)
        for place, spec in enumerate(specs):
            self._places[spec.name].append(place)
        needs = [[self._place_of(one) for one in spec.dependency if is_by_name(one)] for spec in specs]
        self.order = list(range(len(specs)))
        if any(needed >= place for place, places in enumerate(needs) for needed in places):
            try:
                self.order = list(TopologicalSorter(dict(enumerate(needs))).static_order())
            except CycleError as error:
                circle = " -> ".join(quote(specs[place].name) for place in error.args[1][:10])
                raise UserError(f"dependency: these jobs wait for each other: {circle}. Break the circle.") from None

    def with_ids(self, spec: Spec, numbers: Mapping[int, int]) -> Spec:
        """`numbers` has those of the jobs that are stored so far, by their places."""
        found = (
            replace(one, on=str(numbers[self._place_of(one)])) if is_by_name(one) else one for one in spec.dependency
        )
        return replace(spec, dependency=tuple(dict.fromkeys(found))) if spec.dependency else spec

    def _place_of(self, dependency: Dependency) -> int:
        name = dependency.on or ""
        if len(places := self._places.get(name, [])) > 1:
            raise UserError(
                f"dependency: {len(places)} of these jobs are called {quote(name)}. Give each its own name."
            )
        if not places:
            near = nearest(name, self._places)
            remedy = f"Did you mean {quote(near)}?" if near else "Ids look like 12 or 12_3."
            raise UserError(f"dependency: {quote(name)} is not a job id, or the name of a job in this file. {remedy}")
        return places[0]


def check_targets(store: Store, spec: Spec, *, every_task: bool = True) -> None:
    """Raises unless the jobs that it depends on exist. `every_task`: each task needs its counterpart for aftercorr."""
    for dependency in (one for one in spec.dependency if one.on):
        if not lookups.exists(store.db, target := JobId.parse(dependency.on or "")):
            # `sbatch` prints Slurm's own line first.
            slurms = f"{BAD_DEPENDENCY}\n" if spec.batch else ""
            raise UserError(f"{slurms}dependency: there is no job {target}. `jobtracker history` lists the jobs.")
        if dependency.kind == AFTERCORR:
            theirs = store.submission(target.number).tasks
            if not spec.array or target.task != NO_TASK or theirs == [NO_TASK]:
                raise UserError(f"dependency: {dependency} pairs the tasks of two whole arrays. Use afterok instead.")
            if every_task and (lacking := set(parse_array(spec.array).indexes).difference(theirs)):
                raise UserError(f"dependency: job {target} has no task {min(lacking)} for aftercorr. Match the arrays.")
