"""What to tell whoever submits a job that is not going to start soon. Nothing here asks the cluster."""

from collections.abc import Sequence

from jobtracker.domain.queue.capacity import Node
from jobtracker.domain.queue.misfit import misfit
from jobtracker.domain.queue.needs import needs_of
from jobtracker.domain.spec import LOCAL, Spec
from jobtracker.domain.units import HOUR, Millis
from jobtracker.files.queue_files import read_nodes
from jobtracker.queries.pause import pause_of
from jobtracker.queries.view import StoreView

_MOST_MISFITS = 5


def queue_notes(view: StoreView, specs: Sequence[Spec], now: Millis) -> list[str]:
    pause = pause_of(view)
    return ([pause.describe(now)] if pause else []) + _misfits(view, specs, now)[:_MOST_MISFITS]


def _misfits(view: StoreView, specs: Sequence[Spec], now: Millis) -> list[str]:
    on_cluster = [spec for spec in specs if spec.backend != LOCAL]
    if not on_cluster or (found := read_nodes(view.home, now - HOUR)) is None:
        return []
    nodes = [Node(**node) for node in found]
    problems = (misfit(needs, nodes) for needs in dict.fromkeys(map(needs_of, on_cluster)))
    return [f"{problem}. It waits, in case such a node is added" for problem in dict.fromkeys(problems) if problem]
