"""A store is pinned to the first cluster and namespace that it uses. In any other, its jobs would all seem lost.

This imports no client library, so a pass that has only local jobs can afford it.
"""

from jobtracker.backends.contract import BlockedError
from jobtracker.domain.facts import Wait
from jobtracker.domain.states import Reason


class WrongClusterError(BlockedError):
    """The kubeconfig points at a cluster or namespace other than the pinned one."""

    remedy = "Point it back, or run `jobtracker store retarget`"

    def __init__(self, pinned: str, target: str) -> None:
        self.problem = f"this store belongs to {pinned}, but the kubeconfig points at {target}"
        super().__init__(Wait(Reason.CLUSTER_UNREACHABLE, f"{self.problem}. {self.remedy}"), outage=True)


def check_pinned(target: str, pinned: str | None) -> None:
    """Raise WrongClusterError unless the store is pinned to `target`, or not pinned at all."""
    if pinned is not None and pinned != target:
        raise WrongClusterError(pinned, target)
