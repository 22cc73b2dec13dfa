from jobtracker.backends.contract import BlockedError
from jobtracker.backends.registry import BACKENDS
from jobtracker.domain.facts import Wait
from jobtracker.domain.spec import KUBERNETES
from jobtracker.domain.states import Reason
from jobtracker.domain.units import HOUR, SECOND
from jobtracker.reconcile.backend_handle import BackendHandle
from tests.support.jobs import T0

DOWN = Wait(Reason.CLUSTER_UNREACHABLE, "no answer")


class Cluster:
    """Just enough of a backend for a handle, which counts what is done to it."""

    def __init__(self):
        self.is_down, self.openings, self.refreshes, self.failures = False, 0, 0, 0
        self.handle = BackendHandle(self.open, BACKENDS[KUBERNETES].traits)

    def get_in_a_new_pass(self, now, pinned=None):
        self.handle.begin_pass()
        return self.handle.get(lambda: pinned, now)

    def open(self):
        self.openings, self.failures = self.openings + 1, 0
        return self

    def target(self):
        return "here"

    def refresh(self):
        self.refreshes += 1
        if self.is_down:
            self.failures += 1
            raise BlockedError(DOWN, outage=True)

    def failed_calls(self):
        return self.failures

    def close(self):
        pass


def test_a_backend_is_opened_once_and_refreshed_once_in_each_pass():
    cluster = Cluster()
    for _ in range(3):
        assert cluster.get_in_a_new_pass(T0) is cluster.handle.get(lambda: None, T0) is cluster
    assert (cluster.openings, cluster.refreshes) == (1, 3)


def test_in_an_outage_it_is_tried_less_and_less_often_and_in_the_end_opened_anew():
    cluster, tried_at = Cluster(), []
    cluster.is_down = True
    for second in range(40):
        before = cluster.refreshes
        assert cluster.get_in_a_new_pass(T0 + second * SECOND) is None
        if cluster.refreshes > before:
            tried_at.append(second)
    assert tried_at == [0, 1, 2, 4, 8, 16, 26, 36]
    assert (cluster.handle.outage, cluster.openings, cluster.handle.failed_calls) == (DOWN, 2, len(tried_at))


def test_a_clock_that_is_set_back_does_not_prolong_an_outage():
    cluster = Cluster()
    cluster.handle.record_outage(DOWN, T0)
    assert cluster.get_in_a_new_pass(T0 - HOUR) is cluster and cluster.handle.outage is None


def test_an_open_backend_is_given_up_when_the_store_is_pinned_to_another_cluster():
    cluster = Cluster()
    assert cluster.get_in_a_new_pass(T0, pinned="here") is cluster
    assert cluster.get_in_a_new_pass(T0, pinned="there") is None
    assert not cluster.handle.is_open and "belongs to there" in cluster.handle.outage.message
