"""Record Jobs that others made, so that the reconciler follows them to their end and changes nothing in them."""

from jobtracker.backends.kubernetes.rendering import names
from jobtracker.config.model import Config
from jobtracker.domain import events as ev
from jobtracker.domain.json import Json
from jobtracker.domain.podspec import container_named, requested, resources_only
from jobtracker.domain.spec import KUBERNETES, MAIN, Manifest, Role, Spec
from jobtracker.domain.states import NO_TASK
from jobtracker.jobs.gpu_types import with_gpus_identified
from jobtracker.jobs.submission import new_uid
from jobtracker.store import lookups, worklist
from jobtracker.store.writer import Transaction


def adopt(transaction: Transaction, cluster_jobs: list[Json], target: str, config: Config) -> list[int]:
    """Returns the numbers of the new jobs. Those that are on record, or that a tracker made, are passed over."""
    db, numbers = transaction.store.db, list[int]()
    for cluster_job in sorted(cluster_jobs, key=lambda item: item["metadata"]["creationTimestamp"]):
        metadata = cluster_job["metadata"]
        if names.UID in metadata.get("labels", {}) or lookups.is_adopted(db, metadata["uid"]):
            continue
        if not numbers and worklist.pinned_cluster(transaction.store) is None:
            transaction.append_to(worklist.STORE_STREAM, ev.ClusterPinned(target))
        spec = with_gpus_identified(_spec(cluster_job, config), config)
        submitted = ev.Submitted(new_uid(), transaction.actor, spec, {"adopted_uid": metadata["uid"]})
        submission = transaction.submit(submitted)
        transaction.append(
            submission.job(NO_TASK), [ev.AttemptPlanned(target), ev.AttemptCreated({MAIN: metadata["uid"]})]
        )
        numbers.append(submission.number)
    return numbers


def _spec(cluster_job: Json, config: Config) -> Spec:
    """A spec for the Job. It leaves out the command and variables, which may hold someone else's secrets."""
    name, spec = cluster_job["metadata"]["name"], cluster_job["spec"]
    pod = spec["template"]["spec"]
    preferred = (
        spec["template"].get("metadata", {}).get("annotations", {}).get("kubectl.kubernetes.io/default-container")
    )
    main = container_named(pod, preferred) or pod["containers"][0]
    parallelism = spec.get("parallelism", 1)
    count = max(min(parallelism, spec.get("completions", parallelism)), 1)
    cpus, mem, gpus = requested(pod, config.named_gpus)
    role = Role(MAIN, count, main["name"], cpus=cpus, mem=mem, gpus=gpus, template={"spec": resources_only(pod)})
    return Spec(
        name,
        KUBERNETES,
        managed=False,
        image=main.get("image"),
        cpus=cpus,
        mem=mem,
        gpus=gpus,
        nodes=count,
        manifest=Manifest("Job", (role,), job_name=name, job_spec={}),
    )
