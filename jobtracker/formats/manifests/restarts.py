"""What the restartPolicy and backoffLimit of Kubeflow's kinds become. An operator restarts one pod; a retry, all."""

from jobtracker.domain.errors import UserError, quote, suggest
from jobtracker.domain.states import Reason
from jobtracker.formats.manifests.reading import Fields, Import

_POLICIES = ("Always", "OnFailure", "ExitCode", "Never")
_RESTARTS = 3


def read_limit(spec: Fields) -> int | None:
    """The backoffLimit, if there is one."""
    return spec.count("backoffLimit", 0, 1000) if "backoffLimit" in spec.rest else None


def read_restarts(policies: list[str | None], limit: int | None, result: Import) -> None:
    """Sets the retry keys. `policies` are those of the roles whose failure fails the job, and the strictest wins."""
    for policy in filter(None, policies):
        if policy not in _POLICIES:
            raise UserError(f"{quote(policy)} is not a restartPolicy. {suggest(policy, _POLICIES)}")
    # These launchers run in a Job, which replaces a failed pod whatever its restartPolicy.
    replaced = result.kind == "TrainJob" or (result.kind == "MPIJob" and not result.version.startswith("v1"))
    retries = _RESTARTS if limit is None else limit
    if limit == 0 or ("Never" in policies and not (replaced and limit)):
        cause = "backoffLimit 0" if limit == 0 else "restartPolicy Never"
        # The operator restarts a job that Kueue preempts whatever its policy, and here a preemption is an eviction.
        result.keys["retry_on"] = Reason.EVICTED.value if result.is_queued_by_kueue else "none"
        but = "; with a backoffLimit, a failed pod is replaced as under the operator" if replaced and limit != 0 else ""
        result.notes.append(f"{cause} becomes retry_on = {result.keys['retry_on']}{but}")
    elif "ExitCode" in policies and not replaced:
        reasons = ",".join((Reason.EVICTED, Reason.NODE_LOST, Reason.OUT_OF_MEMORY))
        result.keys |= {"retries": retries, "retry_on": reasons}
        result.notes.append(
            f"restartPolicy ExitCode becomes retries = {retries} on {reasons}; other deaths by a signal are final"
        )
    elif limit or any(policies):
        result.keys["retries"] = retries
        result.notes.append(
            f"restartPolicy and backoffLimit become retries = {retries}; "
            "a retry restarts every pod, and evictions are counted apart"
        )
    elif replaced or result.kind == "PyTorchJob":
        result.notes.append("the operator restarts failed work by default; here that takes a backoffLimit or --retries")
