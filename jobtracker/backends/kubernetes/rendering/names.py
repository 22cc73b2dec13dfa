"""The names, labels and annotations of the tracker's objects. Only a manifest's Job has a name of the user's."""

from jobtracker.domain.job import Job
from jobtracker.domain.json import Json
from jobtracker.domain.podspec import KUEUE_LABEL
from jobtracker.domain.spec import MAIN, Role, Volume

UID, ID, ATTEMPT, ROLE = (f"jobtracker/{part}" for part in ("uid", "id", "attempt", "role"))
INDEX = "batch.kubernetes.io/job-completion-index"
CONTROLLER = "batch.kubernetes.io/controller-uid"
# A scheduling gate. Where Kueue resumes Jobs, it keeps their pods from running until the Job is on record.
GATE = {"name": "jobtracker/recorded"}

# A Job's annotation, which tells the tracker's own suspending from anyone else's.
STAGE = "jobtracker/stage"
HELD, RELEASED, STOPPED = "held", "released", "stopped"
# A Job's annotation, where the site says that Kueue manages it though it may have no queue's label.
QUEUED = "jobtracker/queued"


def attempt_name(job: Job) -> str:
    """The name of the latest attempt's Service and Secret, and the start of its Jobs' names."""
    return f"jt-{job.key}-{job.attempt.number}"


def job_name(job: Job, role: Role) -> str:
    """A manifest's Job keeps its own name. One that ends in `-` is a prefix, as with `generateName`."""
    manifest = job.spec.manifest
    if manifest and manifest.job_spec is not None and manifest.job_name:
        if not manifest.job_name.endswith("-"):
            return manifest.job_name
        suffix = f"{job.key}-{job.attempt.number}"
        # Room is left for a pod's index.
        return f"{manifest.job_name[: 55 - len(suffix)].rstrip('-.')}-{suffix}"
    return attempt_name(job) + ("" if role.name == MAIN else f"-{role.name}")


def host_name(job: Job, role: Role, index: int) -> str:
    return f"{job_name(job, role)}-{index}"


def volume_name(job: Job, volume: Volume) -> str:
    return f"jt-{job.key}-v{job.spec.volumes.index(volume)}"


def job_labels(job: Job) -> Json:
    return {UID: job.uid, ID: str(job.id)}


def attempt_labels(job: Job) -> Json:
    return job_labels(job) | {ATTEMPT: str(job.attempt.number)}


def key_from(labels: Json) -> str:
    """The `Job.key` of the job that an object with these labels belongs to."""
    return f"{labels.get(ID, '').replace('_', '-')}-{labels.get(UID)}"


def stage_of(cluster_job: Json) -> str | None:
    """HELD, RELEASED or STOPPED. None for a Job that the tracker did not make."""
    stage: str | None = cluster_job["metadata"].get("annotations", {}).get(STAGE)
    return stage


def is_queued(cluster_job: Json) -> bool:
    """Whether Kueue manages it. Where the namespace has a default queue, Kueue adds its label by itself."""
    metadata = cluster_job["metadata"]
    return KUEUE_LABEL in metadata.get("labels", {}) or QUEUED in metadata.get("annotations", {})


def owner_of(pod: Json) -> str | None:
    """The UID of the pod's Job. The label is tried first, since it stays when the pod is orphaned."""
    metadata = pod["metadata"]
    owners = (owner["uid"] for owner in metadata.get("ownerReferences", ()) if owner["kind"] == "Job")
    return metadata.get("labels", {}).get(CONTROLLER) or next(owners, None)


def is_gated(pod: Json) -> bool:
    """Whether a pod, or a pod template, has the tracker's scheduling gate."""
    return GATE in pod["spec"].get("schedulingGates", ())
