"""The names and marks of the tracker's objects. They hold no text of the user's, but for a Job's own name."""

from jobtracker.domain.job import Job
from jobtracker.domain.json import Json
from jobtracker.domain.podspec import KUEUE_LABEL
from jobtracker.domain.spec import MAIN, Role, Volume

UID, ID, ATTEMPT, ROLE = (f"jobtracker/{part}" for part in ("uid", "id", "attempt", "role"))
INDEX = "batch.kubernetes.io/job-completion-index"
CONTROLLER = "batch.kubernetes.io/controller-uid"
GATE = {"name": "jobtracker/recorded"}

# A Job's annotation, which tells the tracker's own suspending from anyone else's.
STAGE = "jobtracker/stage"
HELD, RELEASED, STOPPED = "held", "released", "stopped"
# A Job's annotation, where the site says that Kueue manages it though it may have no queue's label.
QUEUED = "jobtracker/queued"


def attempt_name(job: Job) -> str:
    return f"jt-{job.key}-{job.attempt.number}"


def job_name(job: Job, role: Role) -> str:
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
    return f"{labels.get(ID, '').replace('_', '-')}-{labels.get(UID)}"


def stage_of(cluster_job: Json) -> str | None:
    stage: str | None = cluster_job["metadata"].get("annotations", {}).get(STAGE)
    return stage


def is_queued(cluster_job: Json) -> bool:
    """Kueue's webhook adds its label itself where the namespace has a default queue."""
    metadata = cluster_job["metadata"]
    return KUEUE_LABEL in metadata.get("labels", {}) or QUEUED in metadata.get("annotations", {})


def owner_of(pod: Json) -> str | None:
    """By its label where it has one, which stays when the pod is orphaned."""
    metadata = pod["metadata"]
    owners = (owner["uid"] for owner in metadata.get("ownerReferences", ()) if owner["kind"] == "Job")
    return metadata.get("labels", {}).get(CONTROLLER) or next(owners, None)


def is_gated(pod: Json) -> bool:
    """For a pod or a pod template."""
    return GATE in pod["spec"].get("schedulingGates", ())
