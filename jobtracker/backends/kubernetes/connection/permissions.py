"""Every permission that the tracker uses. A test holds systemd/rbac/ to this list."""

from typing import NamedTuple

from jobtracker.backends.kubernetes.connection.api import Api


class Permission(NamedTuple):
    # The file in systemd/rbac/ that grants it.
    role: str
    resource: str
    verbs: str
    # The feature that needs it, or None if every cluster job does.
    only_for: str | None = None


NAMESPACE_ROLE, VOLUMES_ROLE, NODES_ROLE = "role.yaml", "static-volumes.yaml", "nodes.yaml"
NEEDS = (
    Permission(NAMESPACE_ROLE, "jobs", "create delete get list patch watch"),
    Permission(NAMESPACE_ROLE, "pods", "delete list patch watch"),
    Permission(NAMESPACE_ROLE, "pods/log", "get"),
    Permission(
        NAMESPACE_ROLE, "pods/exec", "create get", "`--code`, `--collect`, signals, `exec`, `shell` and `stall`"
    ),
    Permission(NAMESPACE_ROLE, "pods/portforward", "create get", "`port`"),
    Permission(NAMESPACE_ROLE, "events", "create list", "naming quota and mount problems, and saying why a job stops"),
    Permission(NAMESPACE_ROLE, "resourcequotas", "list", "keeping the queue's order under a quota"),
    Permission(NAMESPACE_ROLE, "persistentvolumeclaims", "create delete get patch", "volumes made for each job"),
    Permission(NAMESPACE_ROLE, "services", "create delete get patch", "jobs on several nodes"),
    Permission(NAMESPACE_ROLE, "secrets", "create delete", "MPI jobs and jobs from `sbatch`"),
    Permission(NAMESPACE_ROLE, "configmaps", "create patch", "manifests that bring a ConfigMap"),
    Permission(VOLUMES_ROLE, "persistentvolumes", "create delete get", "`persistent_volume` volumes"),
    Permission(
        NODES_ROLE,
        "nodes",
        "get list patch",
        "the queue's order, `scan`, `top --by node`, seeing a deleted node, retries under Karpenter",
    ),
    Permission(NODES_ROLE, "pods", "list", "seeing which GPUs other namespaces use"),
)


def missing_verbs(api: Api, permission: Permission) -> list[str]:
    """Those of its verbs that the server does not allow this user."""
    resource, _, subresource = permission.resource.partition("/")
    asked = {"group": "batch" if resource == "jobs" else "", "resource": resource, "subresource": subresource}
    asked |= {"namespace": api.namespace} if permission.role == NAMESPACE_ROLE else {}

    def is_allowed(verb: str) -> bool:
        review = {"spec": {"resourceAttributes": asked | {"verb": verb}}}
        return bool(api.call("POST", "selfsubjectaccessreviews", body=review)["status"]["allowed"])

    return [verb for verb in permission.verbs.split() if not is_allowed(verb)]
