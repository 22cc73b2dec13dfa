"""What `store redact` leaves of an event: all that accounting and reaping need, and no text that the job ran or wrote.

A spec keeps only what is listed here, so a field that is added later is removed by default.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from jobtracker.domain import events as ev
from jobtracker.domain.facts import Outcome
from jobtracker.domain.job import Job, apply_all
from jobtracker.domain.json import Json
from jobtracker.domain.podspec import resources_only
from jobtracker.domain.slurm.batch import Batch
from jobtracker.domain.spec import Manifest, Spec, Volume
from jobtracker.domain.units import Millis

# Stands in where a text cannot be left out.
REDACTED = "redacted"

# Without `keep`, the objects that still hold the program are reaped at once.
_KEPT_OF_SPEC = (
    "name backend managed account profile labels key image cpus mem gpus gpu_type gpu_resource named_gpus shm nodes "
    "launcher procs_per_node node_selector pinned_nodes time grace stall begin retries retry_on array dependency "
    "priority hold result notify retry_mem continue_ signal attached idle_gpu"
).split()
_KEPT_OF_BATCH = ("tasks", "cpus_on_node", "partition", "qos")
_KEPT_OF_JOB_SPEC = ("parallelism", "completions", "completionMode")
_KEPT_OF_REQUEST = ("adopted_uid",)


def redact_submission(submitted: ev.Submitted, *, could_not_start: bool) -> ev.Submitted:
    """A job is named after its program by default. If there was no such program, that word may be anything."""
    spec = redact_spec(submitted.spec)
    if could_not_start and _is_named_after_its_command(submitted):
        spec = replace(spec, name=REDACTED)
    return replace(submitted, spec=spec, request=_only(submitted.request, _KEPT_OF_REQUEST), redacted=True)


def redact_spec(spec: Spec) -> Spec:
    """Its roles, its demand and the names of its objects stay the same."""
    return Spec(
        **{name: getattr(spec, name) for name in _KEPT_OF_SPEC},
        volumes=tuple(_volume(volume) for volume in spec.volumes if volume.made_per_job),
        pod=resources_only(spec.pod),
        manifest=spec.manifest and _manifest(spec.manifest),
        batch=spec.batch and Batch(**{name: getattr(spec.batch, name) for name in _KEPT_OF_BATCH}),
    )


def redact_events(job: Job, events: Sequence[tuple[ev.JobEvent, Millis]]) -> list[ev.JobEvent]:
    """The events that follow `job`, without their texts. At each of them, its state and reason stay what they were."""
    redacted: list[ev.JobEvent] = []
    for position, (event, _) in enumerate(events):
        match event:
            case ev.Waiting(wait) if wait:
                event = replace(event, wait=replace(wait, message=REDACTED))
            case ev.SuspendRequested():
                event = replace(event, note=None)
            case ev.StopRequested():
                event = replace(event, cause=_outcome(event.cause))
            case ev.WorkEnded() | ev.Finished():
                event = replace(event, outcome=_outcome(event.outcome))
            case ev.LogsArchived():
                # A result can turn a success into a failure, which must stay one without it.
                outcome = apply_all(job, events[: position + 1]).attempt.outcome if event.result else event.own_outcome
                event = ev.LogsArchived(own_outcome=outcome and _outcome(outcome))
            case ev.SignalSent(problem) if problem:
                event = ev.SignalSent(REDACTED)
        redacted.append(event)
    return redacted


def redact_results(ended: ev.ScanEnded, jobs: Collection[str]) -> ev.ScanEnded:
    """Without the messages that a scan took from these jobs."""
    return replace(
        ended, results=tuple(one | {"message": None} if one["job"] in jobs else one for one in ended.results)
    )


def _is_named_after_its_command(submitted: ev.Submitted) -> bool:
    spec, request = submitted.spec, submitted.request
    is_given = submitted.schedule or any("name" in request.get(part, ()) for part in ("keys", "flags"))
    return not is_given and any(spec.name in word for word in spec.command[:1])


def _outcome(outcome: Outcome) -> Outcome:
    return replace(outcome, message=None)


def _volume(volume: Volume) -> Volume:
    """Its paths may have been filled in from params."""
    bare = Volume(volume.name, REDACTED)
    return replace(bare, claim={}) if volume.persistent_volume is None else replace(bare, persistent_volume={})


def _manifest(manifest: Manifest) -> Manifest:
    roles = tuple(
        replace(role, template={"spec": resources_only(role.template["spec"])} if "spec" in role.template else {})
        for role in manifest.roles
    )
    job_spec = manifest.job_spec and _only(manifest.job_spec, _KEPT_OF_JOB_SPEC)
    return Manifest(manifest.kind, roles, manifest.job_name, job_spec, peer_names=manifest.peer_names)


def _only(mapping: Json, keys: Sequence[str]) -> Json:
    return {key: value for key, value in mapping.items() if key in keys}
