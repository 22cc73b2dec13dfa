"""Choose which of several failed ranks to report. When one rank dies, the others usually fail because of it."""

from collections.abc import Iterable
from signal import NSIG, SIGTERM
from typing import NamedTuple

from jobtracker.backends.kubernetes.observing.pods import PodView
from jobtracker.domain.events import StopRequested
from jobtracker.domain.facts import Outcome
from jobtracker.domain.retries import CLUSTER_FAILURES
from jobtracker.domain.states import Reason
from jobtracker.domain.units import Millis

_SIGNAL_EXIT_CODES = range(129, 128 + NSIG)
_SIGTERM_EXIT_CODE = 128 + SIGTERM
# What torchrun and mpirun exit with when they lose a peer.
_LOST_PEER_EXIT_CODES = (1, 255)


class _BlameOrder(NamedTuple):
    """A sort key. The least is blamed, and False sorts before True."""

    # A plain exit code or a timeout, where the cluster has nothing more specific to say, such as an eviction.
    is_unexplained: bool
    ended_at: Millis
    may_have_lost_a_peer: bool
    rank: int


def first_failure(failed: Iterable[PodView]) -> PodView | None:
    """The pod to blame, among pods that all have an outcome."""
    return min(failed, key=_blame_order, default=None)


def earlier_failure(stop: StopRequested | None, views: list[PodView]) -> Outcome | None:
    """Another rank's failure that came before the one for which the job was stopped, if there is one.

    Nodes report in any order, so the first failure to be seen may not be the first to have happened.
    """
    if stop is None or stop.imposed or stop.cause.reason != Reason.EXIT_CODE:
        return None
    ended = [_as_if_not_stopped(view) for view in views if view.container_outcome and view.ended_at]
    blamed = next((view for view in ended if view.pod.name == stop.cause.pod), None)
    if blamed is None:
        return None
    first = first_failure([blamed, *(view for view in ended if _failed_before(view, blamed))])
    return first.outcome if first and first.pod != blamed.pod else None


def _as_if_not_stopped(view: PodView) -> PodView:
    """Stopping the job marks each pod as past its deadline, even one whose container had already died."""
    return view if _was_disrupted(view) else view._replace(outcome=view.container_outcome)


def _failed_before(view: PodView, blamed: PodView) -> bool:
    assert view.ended_at and blamed.ended_at
    if _was_disrupted(view):
        return view.ended_at <= blamed.ended_at
    code = view.outcome.exit_code if view.outcome else None
    if not code or code == _SIGTERM_EXIT_CODE:
        return False
    if view.ended_at == blamed.ended_at:
        # Times are whole seconds. Within one, any exit but death by a signal may be a reaction to the stop.
        return code in _SIGNAL_EXIT_CODES
    return view.ended_at < blamed.ended_at


def _was_disrupted(view: PodView) -> bool:
    return view.outcome is not None and view.outcome.reason in CLUSTER_FAILURES


def _blame_order(view: PodView) -> _BlameOrder:
    assert view.outcome
    return _BlameOrder(
        is_unexplained=view.outcome.reason in (Reason.EXIT_CODE, Reason.TIME_LIMIT),
        ended_at=view.ended_at or 0,
        may_have_lost_a_peer=view.outcome.exit_code in _LOST_PEER_EXIT_CODES,
        rank=view.pod.rank,
    )
