"""The backends by name. A backend's code is loaded when it is opened, as the Kubernetes client is slow to import."""

from collections.abc import Callable
from typing import NamedTuple

from jobtracker.backends.contract import Backend, Traits
from jobtracker.config.model import Config
from jobtracker.domain.spec import KUBERNETES, LOCAL
from jobtracker.files.home import Home

# Called, from any thread, when a backend has news that a pass should see.
Wake = Callable[[], None]


class BackendKind(NamedTuple):
    """`open` raises BlockedError if the backend cannot be used. Given a `Wake`, the backend may watch for news."""

    open: Callable[[Home, Config, Wake | None], Backend]
    traits: Traits


def _open_local(home: Home, config: Config, wake: Wake | None) -> Backend:
    from jobtracker.backends.local.backend import LocalBackend

    # Supervisors are processes of their own, and wake the daemon through its pipe.
    return LocalBackend(
        home,
        config.logs.max_size,
        watch=wake is not None,
        most_collected=config.files.max_collect,
        usage_interval=config.usage.interval,
        gpus=config.local.gpus,
    )


def _open_kubernetes(home: Home, config: Config, wake: Wake | None) -> Backend:
    from jobtracker.backends.kubernetes.backend import KubernetesBackend
    from jobtracker.backends.kubernetes.connection.cluster import open_cluster

    # The store's pin can change while a backend is open, so the reconciler checks it on every pass instead.
    api = open_cluster(config.cluster, pinned=None)
    return KubernetesBackend(
        api, home, config.logs.max_size, config.pod_settings, wake, config.files.max_collect, config.usage
    )


BACKENDS = {
    LOCAL: BackendKind(_open_local, Traits(remote=False, starts_at_once=True)),
    KUBERNETES: BackendKind(_open_kubernetes, Traits(remote=True, starts_at_once=False)),
}


def must_reopen(old: Config, new: Config) -> bool:
    """Whether a setting has changed that backends read only when they are opened."""

    def read_on_opening(config: Config) -> object:
        limits = config.logs.max_size, config.files.max_collect, config.local.gpus
        return config.cluster.namespace, config.cluster.context, config.pod_settings, config.usage, limits

    return read_on_opening(old) != read_on_opening(new)
