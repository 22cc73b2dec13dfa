"""The one place where a cluster is opened."""

from jobtracker.backends.kubernetes.connection.api import Api
from jobtracker.backends.kubernetes.connection.pinning import check_pinned
from jobtracker.config.model import Cluster


def open_cluster(settings: Cluster, pinned: str | None) -> Api:
    """Read the kubeconfig. Nothing is sent, and no connection is made, until the first call. The caller closes it.

    Raises WrongClusterError if it is not the `pinned` one, and BlockedError if the kubeconfig cannot be used.
    """
    api = Api(settings.namespace, settings.context)
    check_pinned(api.target, pinned)
    return api
