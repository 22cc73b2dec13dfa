"""An attempt's runs that are measured: those of each pod's main container that have started."""

from collections.abc import Iterator

from jobtracker.domain.facts import ContainerRun, Pod
from jobtracker.domain.job import Job
from jobtracker.domain.spec import LOCAL, MAIN
from jobtracker.domain.usage.totals import RunUsage, requested


def measured_runs(job: Job) -> Iterator[tuple[Pod, ContainerRun]]:
    """Of the latest attempt."""
    return ((pod, run) for pod in job.attempt.pods for run in pod.containers if run.name == pod.main and run.started_at)


def requests_by_role(job: Job) -> dict[str, RunUsage]:
    """What the main container of each role's pods has asked for."""
    spec, found = job.spec, {}
    for role in spec.roles:
        is_local = spec.backend == LOCAL
        cpus, mem, gpus = (spec.cpus or 1, spec.mem, spec.gpus) if is_local else spec.main_container_of(role)
        # A local job's one pod has the main role, even where its spec calls that a launcher.
        found[MAIN if is_local else role.name] = requested(cpus, mem, gpus)
    return found
