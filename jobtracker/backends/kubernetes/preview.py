"""What `--dry-run` prints for a cluster job. It needs no credentials, and asks the cluster nothing."""

from jobtracker.backends.kubernetes.rendering.render import all_objects
from jobtracker.config.model import Config
from jobtracker.domain.job import Job
from jobtracker.domain.json import Json


def preview_objects(job: Job, config: Config) -> list[Json]:
    """The objects of the job's latest attempt, in the order in which they would be created."""
    return all_objects(job, config.cluster.namespace or _kubeconfig_namespace(config), config.pod_settings)


def _kubeconfig_namespace(config: Config) -> str:
    # The client library is slow to import, and is not needed when the config names the namespace.
    from jobtracker.backends.kubernetes.connection.kubeconfig import configured_namespace

    return configured_namespace(config.cluster.context)
