"""The Kubernetes objects for a job's latest attempt. This does no I/O."""

import math

from jobtracker.backends.kubernetes.rendering import batch, launchers, names, placement, wrapper
from jobtracker.backends.kubernetes.rendering.volumes import pod_volumes, volume_objects
from jobtracker.domain.job import Job
from jobtracker.domain.json import Json
from jobtracker.domain.merge import merge, present
from jobtracker.domain.podspec import KUEUE_LABEL, SCRIPT_PATH, container_named, variables
from jobtracker.domain.policy import PodSettings
from jobtracker.domain.spec import Role
from jobtracker.domain.units import SECOND, format_size

RESOURCES = {
    "ConfigMap": "configmaps",
    "Job": "jobs",
    "PersistentVolume": "persistentvolumes",
    "PersistentVolumeClaim": "persistentvolumeclaims",
    "Secret": "secrets",
    "Service": "services",
}
_SCRIPT_ANNOTATION = "jobtracker/script"
_RESULT_PATH = "/dev/termination-log"
# A deadline of 1 is the mark of a pod that the tracker has stopped.
_SHORTEST_DEADLINE, _LONGEST_DEADLINE = 2, 2**31 - 1
# Autoscalers would otherwise evict running work in order to pack their nodes.
_DO_NOT_EVICT = {"karpenter.sh/do-not-disrupt": "true", "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
# Istio's proxy breaks the connections between ranks.
_ISTIO = "sidecar.istio.io/inject"


def all_objects(job: Job, namespace: str, settings: PodSettings) -> list[Json]:
    """All the objects, for a dry run: in the order of their creation, and with nothing secret in them."""
    return [
        *companions(job),
        *volume_objects(job, namespace),
        *(job_object(job, role, namespace, settings) for role in job.spec.roles),
        *launchers.launcher_objects(job, None),
    ]


def companions(job: Job) -> tuple[Json, ...]:
    """The other objects that came in the job's manifest, such as ConfigMaps."""
    return job.spec.manifest.companions if job.spec.manifest else ()


def job_object(job: Job, role: Role, namespace: str, settings: PodSettings) -> Json:
    """The role's Job. It is suspended, so that nothing runs until its UID is on record."""
    spec = job.spec
    marks = {"labels": names.attempt_labels(job) | {names.ROLE: role.name}}
    template_metadata = merge({} if spec.manifest else spec.metadata, role.template.get("metadata", {}))
    template_metadata = merge(_default_metadata(job, template_metadata), template_metadata)
    # Kueue manages the Job. With the label, it could take each pod for a workload of its own.
    template_metadata = merge(merge(template_metadata, marks), {"labels": {KUEUE_LABEL: None}})
    if spec.script is not None:
        template_metadata = merge(template_metadata, {"annotations": {_SCRIPT_ANNOTATION: spec.script}})
    # With `backoffLimit` left out, one pod's failure does not make Kubernetes delete the others and their logs.
    indexed = {
        "completionMode": "Indexed",
        "completions": role.count,
        "parallelism": role.count,
        "backoffLimitPerIndex": 0,
    }
    policy = spec.manifest.job_spec if spec.manifest and spec.manifest.job_spec is not None else indexed
    annotations = {names.STAGE: names.HELD, "jobtracker/name": spec.name, "jobtracker/user": job.user}
    annotations |= {names.QUEUED: "true"} if settings.kueue else {}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": names.job_name(job, role)} | merge(spec.metadata, marks | {"annotations": annotations}),
        "spec": policy
        | {
            "suspend": True,
            "template": {"metadata": template_metadata, "spec": _pod(job, role, namespace, settings)},
        },
    }


def _default_metadata(job: Job, given: Json) -> Json:
    if job.spec.is_native_job:
        return {}
    # The label would overrule the annotation.
    out_of_mesh = launchers.needs_service(job.spec) and _ISTIO not in given.get("annotations", {})
    return present(annotations=_DO_NOT_EVICT, labels={_ISTIO: "false"} if out_of_mesh else {})


def _pod(job: Job, role: Role, namespace: str, settings: PodSettings) -> Json:
    spec = job.spec
    given = spec.pod_of(role)
    main = {"name": role.container, "env": variables({"PYTHONUNBUFFERED": 1}) + launchers.rank_variables(job, role)}
    defaults: Json = {"containers": [main], "restartPolicy": "Never"}
    pod = merge(defaults, given)
    pod = merge(pod, _mounts(job, role, pod))
    result_path = container_named(pod, role.container).get("terminationMessagePath", _RESULT_PATH)
    own_variables = variables(job.variables | {"JOBTRACKER_RESULT": result_path})
    pod = merge(pod, {"containers": [{"name": role.container, "env": own_variables}]})
    pod = batch.with_runtime(job, role, pod) if spec.batch else pod
    pod = launchers.with_peers(job, role, pod, f"{namespace}.svc.{settings.domain}")
    no_shell = job.attempt.no_shell or settings.no_shell
    injection = wrapper.plan_injection(spec, role, pod, settings.tools_image, no_shell=no_shell)
    pod = wrapper.inject(job, role, pod, injection, settings)
    if settings.kueue or settings.gated or KUEUE_LABEL in spec.metadata.get("labels", {}):
        pod = merge(pod, {"schedulingGates": [names.GATE]})
    if job.attempt.ceiling is not None:
        # The pod's own deadline stops the work even if no reconciler is running.
        seconds = math.ceil((job.attempt.ceiling + settings.start_patience) / SECOND)
        deadline = min(max(seconds, _SHORTEST_DEADLINE), _LONGEST_DEADLINE)
        pod["activeDeadlineSeconds"] = min(pod.get("activeDeadlineSeconds") or deadline, deadline)
    return placement.with_affinity(job, pod, labelled=settings.nodes_labelled)


def _mounts(job: Job, role: Role, pod: Json) -> Json:
    spec = job.spec
    volumes, mounts = pod_volumes(job)
    has_shm = any(
        mount["mountPath"].rstrip("/") == "/dev/shm"
        for mount in (*mounts, *(container_named(pod, role.container).get("volumeMounts") or ()))
    )
    if spec.shm or ((launchers.needs_service(spec) or spec.batch) and not has_shm):
        memory = present(medium="Memory", sizeLimit=format_size(spec.shm) if spec.shm else None)
        volumes.append({"name": "jobtracker-shm", "emptyDir": memory})
        mounts.append({"name": "jobtracker-shm", "mountPath": "/dev/shm"})
    if spec.script is not None:
        # An annotation needs no object of its own, and Kubernetes does not expand anything in it.
        folder, _, file = SCRIPT_PATH.rpartition("/")
        item = {"path": file, "mode": 0o555, "fieldRef": {"fieldPath": f"metadata.annotations['{_SCRIPT_ANNOTATION}']"}}
        volumes.append({"name": "jobtracker-script", "downwardAPI": {"items": [item]}})
        mounts.append({"name": "jobtracker-script", "mountPath": folder})
    return {"volumes": volumes, "containers": [{"name": role.container, "volumeMounts": mounts}]} if volumes else {}
