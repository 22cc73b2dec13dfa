"""Which of several ranks' failures is the cause. The others usually fail because that one has."""

from collections.abc import Iterable
from signal import NSIG, SIGTERM

from jobtracker.backends.kubernetes.observing.pods import PodView
from jobtracker.domain.events import StopRequested
from jobtracker.domain.facts import Outcome
from jobtracker.domain.retries import CLUSTER_FAILURES
from jobtracker.domain.states import Reason
from jobtracker.domain.units import Millis

_KILLED = range(129, 128 + NSIG)
_TERMINATED = 128 + SIGTERM


def first_failure(failed: Iterable[PodView]) -> PodView | None:
    return min(failed, key=_blame_order, default=None)


def earlier_failure(stop: StopRequested | None, views: list[PodView]) -> Outcome | None:
    """Nodes report in any order, so the failure that stopped the job may not have been the first."""
    if stop is None or stop.imposed or stop.cause.reason != Reason.EXIT_CODE:
        return None
    ended = (view for view in views if view.own_outcome and _ended_at(view))
    timed = [view if _was_disrupted(view) else view._replace(outcome=view.own_outcome) for view in ended]
    blamed = next((view for view in timed if view.pod.name == stop.cause.pod), None)
    if blamed is None:
        return None
    first = first_failure([blamed, *(view for view in timed if _failed_by(view, _ended_at(blamed)))])
    return first.outcome if first and first.pod != blamed.pod else None


def _failed_by(view: PodView, moment: Millis) -> bool:
    """Times are whole seconds. Within the same one, only a kill cannot be an answer to being stopped."""
    if _was_disrupted(view):
        return _ended_at(view) <= moment
    code = view.outcome.exit_code if view.outcome else None
    if not code or code == _TERMINATED:
        return False
    return _ended_at(view) < moment or (_ended_at(view) == moment and code in _KILLED)


def _was_disrupted(view: PodView) -> bool:
    return view.outcome is not None and view.outcome.reason in CLUSTER_FAILURES


def _ended_at(view: PodView) -> Millis:
    return view.ended_at or 0


def _blame_order(view: PodView) -> tuple[bool, Millis, bool, int]:
    """The cluster's doing comes first, then the earliest, then a kill."""
    assert view.outcome
    own_doing = view.outcome.reason in (Reason.EXIT_CODE, Reason.TIME_LIMIT)
    return own_doing, _ended_at(view), view.outcome.exit_code in (1, 255), view.pod.rank
