"""What the pods of a job need in order to find each other, and the Secret that they share."""

from collections.abc import Mapping

from jobtracker.backends.kubernetes.rendering import batch, mpi, names
from jobtracker.domain.job import Job
from jobtracker.domain.json import Json
from jobtracker.domain.merge import merge
from jobtracker.domain.podspec import container_named, variables
from jobtracker.domain.spec import Role, Spec

_TORCH_PORT = 29500
_NOT_YET = "(made at launch)"


def needs_service(spec: Spec) -> bool:
    """Whether the job's pods must be able to find each other by name."""
    return spec.launcher is not None or spec.is_gang


def launcher_objects(job: Job, inherited: Mapping[str, str] | None) -> list[Json]:
    """The latest attempt's headless Services and, for MPI or a job from `sbatch`, its Secret.

    `inherited` has the variables of such a job's submitter. With None, nothing secret is made.
    """
    objects = [_service(job, names.attempt_name(job))] if needs_service(job.spec) else []
    if job.spec.launcher == "mpi" or job.spec.batch:
        objects.append(_secret(job, inherited))
    if job.spec.manifest:
        pods = ({names.ROLE: role.name, names.INDEX: str(n)} for role in job.spec.roles for n in range(role.count))
        objects += [_service(job, name, pod) for name, pod in zip(job.spec.manifest.peer_names, pods, strict=False)]
    return objects


def with_peers(job: Job, role: Role, pod: Json, services: str) -> Json:
    """The pod, able to reach the job's others. `services` is the DNS domain of the namespace's Services."""
    spec = job.spec
    if not needs_service(spec):
        return pod
    pod = pod | {"subdomain": names.attempt_name(job)}
    if pod.get("hostNetwork") and pod.get("dnsPolicy") in (None, "ClusterFirst"):
        # Otherwise such a pod asks its node's resolver, which knows no Service.
        pod["dnsPolicy"] = "ClusterFirstWithHostNet"
    if spec.manifest and spec.manifest.kind == "PyTorchJob":
        # The operator tells every container its rank.
        shared = {variable["name"] for variable in rank_variables(job, role)}
        rank_env = {"env": [one for one in container_named(pod, role.container)["env"] if one["name"] in shared]}
        pod["containers"] = [
            one if one["name"] == role.container else merge(rank_env, one | {"env": one.get("env") or []})
            for one in pod["containers"]
        ]
    if spec.launcher != "mpi":
        return pod
    # MPICH and Intel MPI call the launcher back by its bare host name, and Slurm's node lists have such names.
    searches = [*((pod.get("dnsConfig") or {}).get("searches") or ()), f"{names.attempt_name(job)}.{services}"]
    return merge(pod, {"dnsConfig": {"searches": searches}} | mpi.pod_fields(job, role, pod))


def _secret(job: Job, inherited: Mapping[str, str] | None) -> Json:
    files = mpi.hostfiles(job) if job.spec.launcher == "mpi" else {}
    if job.spec.batch:
        files |= {"slurm": _NOT_YET} if inherited is None else batch.secret_files(job, inherited)
    else:
        files |= mpi.ssh_files(job, *((_NOT_YET, _NOT_YET) if inherited is None else mpi.new_ssh_keys()))
    metadata = {"name": names.attempt_name(job), "labels": names.attempt_labels(job)}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "immutable": True, "stringData": files}


def _service(job: Job, name: str, only: Json | None = None) -> Json:
    labels = names.attempt_labels(job)
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "labels": labels},
        "spec": {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": labels | (only or {})},
    }


def rank_variables(job: Job, role: Role) -> list[Json]:
    """The variables that tell a pod its rank and peers. They precede the user's, which may use or replace them."""
    spec = job.spec
    if spec.launcher == "mpi":
        return variables(mpi.variables_for(spec, role))
    if not needs_service(spec):
        return []
    first_rank = sum(earlier.count for earlier in spec.roles[: spec.roles.index(role)])
    index = {"valueFrom": {"fieldRef": {"fieldPath": f"metadata.annotations['{names.INDEX}']"}}}
    rank = {"value": str(first_rank)} if first_rank else index
    chief = f"{names.host_name(job, spec.roles[0], 0)}.{names.attempt_name(job)}"
    shared = {"JOBTRACKER_CHIEF": chief, "JOBTRACKER_NODES": spec.pod_count}
    ranked = ["JOBTRACKER_RANK"]
    if spec.launcher == "torch":
        shared |= {"MASTER_ADDR": chief, "MASTER_PORT": _TORCH_PORT} | _world_variables(spec)
        shared |= {"PET_MASTER_ADDR": chief, "PET_MASTER_PORT": _TORCH_PORT, "PET_NNODES": spec.pod_count}
        shared |= {"PET_NPROC_PER_NODE": spec.processes_in(role)}
        ranked += ["RANK", "PET_NODE_RANK"]
    return variables(shared) + [{"name": name} | rank for name in ranked]


def _world_variables(spec: Spec) -> Json:
    """For a program that runs without torchrun, which replaces these for the processes that it starts."""
    if spec.manifest is None:
        return {"WORLD_SIZE": spec.pod_count, "LOCAL_RANK": 0}
    # No operator sets LOCAL_RANK: Lightning takes it to mean that the pod's other processes are started for it.
    processes_per_pod = spec.procs_per_node if spec.manifest.kind == "PyTorchJob" else None
    return {"WORLD_SIZE": spec.pod_count * (processes_per_pod or 1)}
