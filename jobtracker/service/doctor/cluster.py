"""Checks of the cluster: the credentials, its version, each permission, and whether it would take a job."""

import re
from collections.abc import Iterator
from contextlib import closing

from jobtracker.backends.contract import BlockedError
from jobtracker.backends.kubernetes.connection.api import Api, ApiError
from jobtracker.backends.kubernetes.connection.cluster import open_cluster
from jobtracker.backends.kubernetes.connection.kubeconfig import NoKubeconfigError
from jobtracker.backends.kubernetes.connection.permissions import (
    NAMESPACE_ROLE,
    NEEDS,
    VOLUMES_ROLE,
    Permission,
    missing_verbs,
)
from jobtracker.backends.kubernetes.connection.pinning import WrongClusterError
from jobtracker.config.model import Config
from jobtracker.service.doctor.dry_runs import UPGRADE, try_jobs
from jobtracker.service.doctor.finding import FAIL, OK, WARN, Finding
from jobtracker.service.doctor.queue import examine_capacity

_OLDEST = (1, 29)


def examine_cluster(config: Config, pin: str | None, *, needed: bool) -> Iterator[Finding]:
    """`pin` is the store's pinned cluster. Unless the cluster is `needed`, having no kubeconfig is only a warning."""
    try:
        with closing(open_cluster(config.cluster, pin)) as api:
            missing = {permission: missing_verbs(api, permission) for permission in NEEDS}
            yield Finding("credentials", OK, f"accepted by {api.target}")
            yield _version_finding(api)
            yield from (_permission_finding(permission, verbs, config) for permission, verbs in missing.items())
            yield examine_capacity(api, config)
            if not any(permission.resource == "jobs" and "create" in verbs for permission, verbs in missing.items()):
                yield from try_jobs(api, config)
    except WrongClusterError as error:
        yield Finding("cluster", FAIL, error.problem, f"{error.remedy}.")
    except (BlockedError, ApiError) as error:
        unused = not needed and isinstance(error.__cause__, NoKubeconfigError)
        remedy = "Local jobs need none." if unused else "Check that `kubectl get jobs` works with the same KUBECONFIG."
        yield Finding("credentials", WARN if unused else FAIL, str(error), remedy)


def _version_finding(api: Api) -> Finding:
    remedy = "Check that `kubectl version` gives 1.29 or newer for the server."
    try:
        version = api.version()
    except (BlockedError, ApiError) as error:
        return Finding("Kubernetes", WARN, f"its version is unknown: {error}", remedy)
    if not (numbers := re.match(r"v?(\d+)\.(\d+)", version)):
        return Finding("Kubernetes", WARN, f"its version is given as {version}", remedy)
    if tuple(map(int, numbers.groups())) < _OLDEST:
        return Finding("Kubernetes", FAIL, f"{version} is too old to keep a failed pod from running again", UPGRADE)
    return Finding("Kubernetes", OK, version)


def _permission_finding(permission: Permission, missing: list[str], config: Config) -> Finding:
    check = f"RBAC {permission.resource}{'' if permission.role == NAMESPACE_ROLE else ' (cluster)'}"
    if not missing:
        return Finding(check, OK, permission.verbs)
    has_static = any(volume.persistent_volume is not None for volume in config.volume.values())
    status = FAIL if permission.only_for is None or (has_static and permission.role == VOLUMES_ROLE) else WARN
    detail = f"cannot {', '.join(missing)}; needed for {permission.only_for or 'every cluster job'}"
    return Finding(check, status, detail, f"Have systemd/rbac/{permission.role} applied.")
