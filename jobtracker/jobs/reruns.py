"""Submit stored jobs again: as they were or with other options, and with the jobs that their failure cancelled."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import NamedTuple

from jobtracker.config.model import Config
from jobtracker.domain import events as ev
from jobtracker.domain.arrays import format_array, throttle_of
from jobtracker.domain.dependencies import AFTERCORR, AFTEROK, is_by_name
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import DeniedError, UserError, some_of
from jobtracker.domain.job import apply
from jobtracker.domain.json import Json
from jobtracker.domain.spec import INPUT, TERMINAL, Dependency, Spec
from jobtracker.domain.states import NO_TASK, JobId
from jobtracker.domain.units import Millis, format_duration
from jobtracker.files import snapshots
from jobtracker.jobs import recheck
from jobtracker.jobs.access import Caller
from jobtracker.jobs.amending import amended, with_flags
from jobtracker.jobs.pipelines import Pipeline, check_targets
from jobtracker.jobs.preparation import reauthorize
from jobtracker.jobs.submission import add_submission, new_uid
from jobtracker.store import lookups, replay
from jobtracker.store.writer import Store, Transaction


class Choice(NamedTuple):
    """The tasks of one submission to run again. `id` is what the new job is said to be a rerun of."""

    id: JobId
    tasks: list[int]
    # It was not named, but comes back with one that was.
    is_dependent: bool = False


class _Rerun(NamedTuple):
    choice: Choice
    submitted: ev.Submitted
    # The old job's dependencies, unless the options give others.
    inherited: tuple[Dependency, ...]


class Reruns:
    """Working it all out takes no lock. `store_in` then stores all the new jobs, or none."""

    def __init__(self, store: Store, config: Config, caller: Caller, now: Millis) -> None:
        self._store, self._config, self._caller, self._now = store, config, caller, now
        self._reruns: dict[int, _Rerun] = {}
        self.notes: list[str] = []

    @property
    def specs(self) -> list[Spec]:
        return [rerun.submitted.spec for rerun in self._reruns.values()]

    def add(self, choice: Choice, options: Draft | None = None) -> None:
        """The caller has checked who may."""
        job_id, original = choice.id, replay.read_submission(self._store.db, choice.id.number).submitted
        _refuse_if_not_repeatable(job_id, original)
        # The new job stays its submitter's, so that a user's program does not run with an admin's rights. But a job
        # of the store's owner becomes the caller's, so that an admin does not gain the owner's rights.
        user = recheck.submitter_of(original, self._config)
        spec, request = self._as_updated(original, JobId(job_id.number, choice.tasks[-1]), options)
        if user.is_owner or user.name == self._caller.name:
            user, request = self._caller, recheck.with_uid(request, self._caller)
        else:
            self.notes.append(f"the new job belongs to {user.name}, like the old one")
        inherited, array = spec.dependency, spec.array and format_array(choice.tasks, throttle_of(spec.array))
        spec = replace(spec, array=array, key=None, begin=None, hold=False, dependency=(), attached=None)
        if options and (given := options.keys | options.flags):
            resolved, request = amended(spec, request, options, self._config, user, self._now)
            if spec.script is not None and resolved.spec.script is None:
                self.notes.append("the command replaces the script; --script FILE -- ARGS gives it other arguments")
            spec, inherited = resolved.spec, () if "dependency" in given else inherited
            self.notes += resolved.notes
            if array and not given.keys() & {"array", "grid"}:
                spec = replace(spec, array=array)
            elif array and len(choice.tasks) < len(self._store.submission(job_id.number).tasks):
                raise UserError("--array and --grid make other tasks than the ones chosen. Rerun the whole array.")
            Pipeline([replace(spec, name="")])
        if spec.code and not snapshots.path_of(self._store.home, spec.code.digest).exists():
            raise UserError(f"The code of job {job_id} was pruned, or not restored. Send it again with --code DIR.")
        renewed = reauthorize(spec, request, self._config, user)
        if replace(renewed, time=spec.time) != spec:
            self.notes.append("its pod and volumes follow the site's settings as they are now")
        submitted = ev.Submitted(new_uid(), user.name, renewed, request, str(job_id))
        self._reruns[job_id.number] = _Rerun(choice, submitted, inherited)

    def add_dependents(self) -> None:
        """Those that were cancelled because a job that is to run again did not succeed, and theirs in turn."""
        cancelled = lookups.cancelled_by_dependency(self._store.db)
        waiters: dict[int, list[tuple[int, Dependency]]] = defaultdict(list)
        for number, tasks in cancelled.items():
            for dependency in self._store.load(JobId(number, tasks[-1])).spec.dependency:
                if dependency.kind in (AFTEROK, AFTERCORR):
                    waiters[_target_of(dependency).number].append((number, dependency))
        named = set(self._reruns)
        chosen = {number: set(rerun.choice.tasks) for number, rerun in self._reruns.items()}
        reached = list(chosen)
        for target in reached:
            for number, dependency in waiters[target]:
                lost = self._lost_through(dependency, chosen[target], cancelled[number]) - chosen.get(number, set())
                if lost and number not in named:
                    chosen[number] = chosen.get(number, set()) | lost
                    reached.append(number)
        for number in sorted(chosen.keys() - named):
            self._add_dependent(Choice(JobId(number), sorted(chosen[number]), is_dependent=True))
        if self._reruns.keys() == named:
            self.notes.append("no job was brought back with it")

    def store_in(self, transaction: Transaction) -> list[int]:
        """The new numbers, in the order in which the jobs were added."""
        needs = {
            number: {_target_of(one).number for one in rerun.inherited if one.on} & self._reruns.keys()
            for number, rerun in self._reruns.items()
        }
        numbers: dict[int, int] = {}
        for number in TopologicalSorter(needs).static_order():
            rerun = self._reruns[number]
            # It may have been redacted since it was read.
            _refuse_if_not_repeatable(rerun.choice.id, replay.read_submission(self._store.db, number).submitted)
            spec = rerun.submitted.spec
            transaction.flush()
            check_targets(self._store, spec)
            dependency = tuple(dict.fromkeys((*spec.dependency, *self._dependencies(rerun, numbers))))
            submitted = replace(rerun.submitted, spec=replace(spec, dependency=dependency))
            numbers[number] = add_submission(transaction, submitted, self._config.policy.shares, every_task=False)
        if back := [f"{old} as {numbers[old]}" for old, one in self._reruns.items() if one.choice.is_dependent]:
            self.notes.append(f"brought back: {some_of(back, 20)}")
        return [numbers[number] for number in self._reruns]

    def _as_updated(self, original: ev.Submitted, job_id: JobId, options: Draft | None) -> tuple[Spec, Json]:
        """With the account, resources and dependencies that `update` gave it."""
        job = replay.Submission(job_id.number, 0, replace(original, spec=replace(original.spec, grid={}))).job(0)
        request, limit = original.request, original.spec.time
        for recorded in replay.read_stream(self._store.db, job_id.stream):
            match event := recorded.event:
                case ev.Updated():
                    job, request = apply(job, replace(event, priority=None), 0), with_flags(request, event.flags)
                case ev.TimeLimitChanged():
                    limit = event.limit
                case ev.SessionOpened(kind) if kind == INPUT:
                    self.notes.append(f"job {job_id} read input that was piped to `run`; the new one gets none")
        if limit != original.spec.time and not (options and "time" in options.keys | options.flags):
            first = format_duration(original.spec.time) if original.spec.time else "none"
            self.notes.append(f"its time limit is the one that it was submitted with ({first}); --time sets another")
        return replace(job.spec, grid=original.spec.grid), request

    def _lost_through(self, dependency: Dependency, rerun: set[int], cancelled: Sequence[int]) -> set[int]:
        """The cancelled tasks that this dependency gave up, where its target's tasks `rerun` are to run again."""
        failed = rerun & {one.task for one in lookups.unsuccessful_tasks(self._store.db, _target_of(dependency))}
        return failed.intersection(cancelled) if dependency.kind == AFTERCORR else set(cancelled if failed else ())

    def _add_dependent(self, choice: Choice) -> None:
        owner = self._store.submission(choice.id.number).submitted.user
        try:
            if owner != self._caller.name and not self._caller.is_admin(self._config):
                raise DeniedError(f"It belongs to {owner}.")
            self.add(choice)
        except (UserError, DeniedError) as error:
            self.notes.append(f"job {choice.id} is not brought back. {error}")

    def _dependencies(self, rerun: _Rerun, numbers: Mapping[int, int]) -> Iterator[Dependency]:
        """One on a job that is also run again moves to the new job. Any other is kept only by a dependent."""
        dropped = []
        for dependency in rerun.inherited:
            if dependency.on is None:
                yield dependency
                continue
            target = _target_of(dependency)
            again = self._reruns.get(target.number)
            if again and (target.task == NO_TASK or target.task in again.choice.tasks):
                yield replace(dependency, on=str(JobId(numbers[target.number], target.task)))
                if target.task == NO_TASK and dependency.kind == AFTEROK and rerun.choice.is_dependent:
                    # The tasks that are not run again must succeed too.
                    rest = set(lookups.tasks_without_success(self._store.db, target)) - set(again.choice.tasks)
                    yield from (Dependency(AFTEROK, str(JobId(target.number, task))) for task in sorted(rest))
            elif rerun.choice.is_dependent:
                yield dependency
            else:
                dropped.append(str(dependency))
        if dropped:
            self.notes.append(f"the dependency {','.join(dropped)} is dropped, so the new job does not wait for it")


def _target_of(dependency: Dependency) -> JobId:
    assert dependency.on and not is_by_name(dependency)
    return JobId.parse(dependency.on)


def _refuse_if_not_repeatable(job_id: JobId, original: ev.Submitted) -> None:
    if original.redacted:
        raise UserError(f"Job {job_id} was redacted, so what it ran is no longer on record. Submit it afresh.")
    if not original.spec.managed:
        raise UserError(f"Job {job_id} was adopted, so its spec is not on record. Submit its manifest with -f.")
    if original.spec.batch:
        raise UserError(f"Job {job_id} came from sbatch or srun, and its environment is not kept. Run that again.")
    if original.spec.attached == TERMINAL:
        raise UserError(f"Job {job_id} was interactive, and needs a terminal. Start another with `run --pty`.")
