"""What `update` changes besides the time limit: a waiting job's priority, account, start and resources.

The tasks of an array wait in one lane, at one priority. So a change is for the whole array, in one transaction.
"""

from dataclasses import replace

from jobtracker.config.model import Config
from jobtracker.domain import events as ev
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import DeniedError, UserError
from jobtracker.domain.job import Job
from jobtracker.domain.json import Json
from jobtracker.domain.merge import merge
from jobtracker.domain.options import CLUSTER_ONLY
from jobtracker.domain.spec import LOCAL, Dependency, Spec
from jobtracker.domain.states import NO_TASK, JobId
from jobtracker.domain.times import parse_time
from jobtracker.domain.units import Millis
from jobtracker.formats.keys import TypedGpus
from jobtracker.jobs import recheck
from jobtracker.jobs.access import Caller
from jobtracker.jobs.allowances import with_known_account
from jobtracker.jobs.amending import with_flags
from jobtracker.jobs.gpu_types import selector_of, with_gpus_identified, with_type_resolved
from jobtracker.jobs.local_gpus import local_count
from jobtracker.jobs.pipelines import Pipeline, check_targets
from jobtracker.jobs.preparation import reauthorize
from jobtracker.jobs.resolve import Resolved, parse
from jobtracker.store import bulk, lookups, replay
from jobtracker.store.writer import Store

_RESOURCES = ("cpus", "mem", "gpus", "shm", "nodes")
_WITH_GPUS = ("gpu_type", "gpu_resource", "named_gpus", "node_selector")


class Change:
    """One request's change, checked. `event_for` gives what to record for each of the submission's unfinished jobs."""

    def __init__(self, store: Store, job_id: JobId, flags: Json, config: Config, caller: Caller, now: Millis) -> None:
        self._store, self._id, self._config = store, job_id, config
        asked = parse(Draft(flags=flags), config)
        keys = self._keys = asked.flags
        self.notes: list[str] = []
        job = self._waiting_job()
        self._refuse_what_cannot_change(job)
        most = config.limits.max_priority
        if most is not None and keys.get("priority", 0) > most and not caller.is_admin(config):
            raise DeniedError(f"priority: the most that you may ask for is {most}.")
        spec = replace(job.spec, **{key: keys[key] for key in keys.keys() & {"account", *_RESOURCES} - {"gpus"}})
        spec, _, notes = with_known_account(Resolved(spec, asked, []), config)
        self.notes += notes
        kept = {key: flags[key] for key in flags.keys() & {"account", *_RESOURCES}}
        if "gpus" in keys:
            spec = self._with_gpus(spec, keys["gpus"])
            kept["gpus"] = f"{spec.gpu_type}:{spec.gpus}" if spec.gpu_type else str(spec.gpus)
        if kept:
            spec = self._within_rights(replace(spec, time=job.time_limit), job, kept)
        if "dependency" in keys:
            self._check_dependencies(replace(spec, dependency=keys["dependency"]))
        resources = [key for key in (*_RESOURCES, *_WITH_GPUS) if ("gpus" if key in _WITH_GPUS else key) in keys]
        self._event = ev.Updated(
            kept,
            keys.get("priority"),
            spec.account if "account" in keys else None,
            parse_time(keys["begin"], now, ahead=True) if "begin" in keys else None,
            keys.get("dependency"),
            {key: list(value) if isinstance(value := getattr(spec, key), tuple) else value for key in resources},
        )

    def event_for(self, job: Job) -> ev.Updated:
        """A job that waits in the cluster is taken back, unless only its priority changes."""
        if _has_begun(job):
            if job.id.task == NO_TASK or self._keys.keys() & {"account", "nodes"}:
                raise UserError(f"Job {job.id} has started, so only its --time can change. Suspend it first.")
            self.notes.append("the tasks that have started go on as they are, until they are retried")
            return self._event
        return replace(self._event, takes_back=job.live and self._keys.keys() != {"priority"})

    def _waiting_job(self) -> Job:
        if self._id.task != NO_TASK:
            raise UserError(f"Of one task, only --time can change. Name the whole array: {self._id.number}.")
        jobs = [group.load(self._store) for group in bulk.unfinished(self._store, self._id)]
        if not jobs and self._store.submission(self._id.number).submitted.spec.batch:
            raise UserError(f"Job {self._id} has already ended. Submit it again with sbatch.")
        if not jobs:
            raise UserError(f"Job {self._id} has already ended. `jobtracker rerun {self._id}` takes the same options.")
        if all(map(_has_begun, jobs)):
            raise UserError(f"Job {self._id} has started, so only its --time can change. Suspend it first.")
        return next(job for job in jobs if not _has_begun(job))

    def _refuse_what_cannot_change(self, job: Job) -> None:
        keys, spec = self._keys, job.spec
        if not spec.managed:
            raise UserError(f"Job {job.id} was adopted, and is never changed. Use kubectl.")
        if spec.pinned_nodes:
            raise UserError(f"Job {job.id} is a part of a scan. Change its check in the config, and scan again.")
        again = f"Cancel the job, and `jobtracker rerun {self._id}` with that option."
        if spec.batch:
            again = "Cancel the job, and run sbatch again with that option."
        for key in keys:
            if spec.batch and key in _RESOURCES and key != "shm":
                raise UserError(f"--{key}: a batch job's tasks are laid out when it is submitted. {again}")
            if spec.backend == LOCAL and key in CLUSTER_ONLY and key != "gpus":
                raise UserError(f"--{key}: only a cluster job can have it, and this job is local. Leave it out.")
            if spec.manifest and key in _RESOURCES:
                raise UserError(f"--{key}: the pods of a manifest are fixed when it is submitted. {again}")
            if key in ("account", "nodes") and lookups.has_run_or_ended(self._store.db, self._id):
                raise UserError(f"--{key}: job {self._id} is on record with another, as some of it has run. {again}")
        if spec.attached and keys.get("nodes", 1) > 1 and spec.nodes == 1:
            raise UserError("--nodes: the job takes its input from `run`. Run it again with that option.")

    def _with_gpus(self, spec: Spec, gpus: int | TypedGpus) -> Spec:
        """A number alone keeps the type."""
        if spec.backend == LOCAL:
            return replace(spec, gpus=local_count(gpus))
        config = self._config
        old = config.gpu[spec.gpu_type].node_selector if spec.gpu_type in config.gpu else None
        if spec.gpu_type and old is not None and isinstance(gpus, int):
            gpus = TypedGpus(spec.gpu_type, gpus)
        keys: Json = {"gpu_type": None, "gpu_resource": Spec("", "").gpu_resource} | with_type_resolved(
            {"gpus": gpus}, config
        )
        selector = {label: value for label, value in spec.node_selector.items() if (old or {}).get(label) != value}
        selector |= selector_of(keys["gpu_type"], merge(spec.pod, {"nodeSelector": selector}), config)
        return with_gpus_identified(replace(spec, **keys, node_selector=selector), config)

    def _within_rights(self, spec: Spec, job: Job, flags: Json) -> Spec:
        """By the rights of the job's own user, whoever asks."""
        submitted = self._store.submission(job.id.number).submitted
        events = (recorded.event for recorded in replay.read_stream(self._store.db, job.id.stream))
        request = with_flags(submitted.request, *(one.flags for one in events if isinstance(one, ev.Updated)), flags)
        return reauthorize(spec, request, self._config, recheck.submitter_of(submitted, self._config))

    def _check_dependencies(self, spec: Spec) -> None:
        Pipeline([replace(spec, name="")])
        check_targets(self._store, spec)
        seen, reached = set(), _numbers_in(spec.dependency)
        while reached:
            if (number := reached.pop()) == self._id.number:
                raise UserError(f"dependency: job {self._id} would wait for itself. Name other jobs.")
            seen.add(number)
            for group in bulk.unfinished(self._store, JobId(number))[:1]:
                reached |= _numbers_in(group.load(self._store).spec.dependency) - seen


def _has_begun(job: Job) -> bool:
    return job.live and (job.spec.backend == LOCAL or job.attempt.placed_at is not None)


def _numbers_in(dependencies: tuple[Dependency, ...]) -> set[int]:
    return {JobId.parse(one.on).number for one in dependencies if one.on}
