"""Every permission that the tracker uses. A test holds systemd/rbac/ to this list."""

from typing import NamedTuple

from jobtracker.backends.kubernetes.connection.api import Api


class Need(NamedTuple):
    role: str
    resource: str
    verbs: str
    # What goes without it. None: jobs cannot run at all.
    only_for: str | None = None


NAMESPACE_ROLE, VOLUMES_ROLE, NODES_ROLE = "role.yaml", "static-volumes.yaml", "nodes.yaml"
NEEDS = (
    Need(NAMESPACE_ROLE, "jobs", "create delete get list patch watch"),
    Need(NAMESPACE_ROLE, "pods", "delete list patch watch"),
    Need(NAMESPACE_ROLE, "pods/log", "get"),
    Need(NAMESPACE_ROLE, "pods/exec", "create get", "`stall` seeing the progress bar of a job with no wrapper"),
    Need(NAMESPACE_ROLE, "events", "list", "naming quota and mount problems"),
    Need(NAMESPACE_ROLE, "persistentvolumeclaims", "create delete get patch", "volumes made for each job"),
    Need(NAMESPACE_ROLE, "services", "create delete get patch", "jobs on several nodes"),
    Need(NAMESPACE_ROLE, "secrets", "create delete", "MPI jobs"),
    Need(NAMESPACE_ROLE, "configmaps", "create patch", "manifests that bring a ConfigMap"),
    Need(VOLUMES_ROLE, "persistentvolumes", "create delete get", "`persistent_volume` volumes"),
    Need(
        NODES_ROLE, "nodes", "get list patch", "`scan`, `top --by node`, seeing a deleted node, retries under Karpenter"
    ),
    Need(NODES_ROLE, "pods", "list", "seeing which GPUs other namespaces use"),
)


def missing_verbs(api: Api, need: Need) -> list[str]:
    resource, _, subresource = need.resource.partition("/")
    asked = {"group": "batch" if resource == "jobs" else "", "resource": resource, "subresource": subresource}
    asked |= {"namespace": api.namespace} if need.role == NAMESPACE_ROLE else {}

    def is_allowed(verb: str) -> bool:
        review = {"spec": {"resourceAttributes": asked | {"verb": verb}}}
        return bool(api.call("POST", "selfsubjectaccessreviews", body=review)["status"]["allowed"])

    return [verb for verb in need.verbs.split() if not is_allowed(verb)]
