from jobtracker.backends.contract import BlockedError
from jobtracker.backends.registry import BACKENDS
from jobtracker.domain.facts import Wait
from jobtracker.domain.spec import KUBERNETES
from jobtracker.domain.states import JobId, Reason
from jobtracker.domain.units import HOUR, SECOND
from jobtracker.reconcile.backend_handle import BackendHandle
from jobtracker.reconcile.errands import Reply, Sync
from tests.support.jobs import T0

DOWN = Wait(Reason.CLUSTER_UNREACHABLE, "no answer")


class Cluster:
    """Just enough of a backend for a handle, which counts what is done to it."""

    def __init__(self):
        self.is_down, self.openings, self.refreshes, self.failures = False, 0, 0, 0
        self.watch_is_broken = False
        self.handle = BackendHandle(self.open, BACKENDS[KUBERNETES].traits, lambda: None, spawn=lambda work: work())

    def get_in_a_new_pass(self, now, pinned=None):
        self.handle.begin_pass()
        if backend := self.handle.get(lambda: pinned, now):
            return backend
        return self.handle.get(lambda: pinned, now) if self.handle.collect(now) else None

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

    def has_lost_track(self):
        return self.watch_is_broken

    def failed_calls(self):
        return self.failures

    def close(self):
        pass


def test_a_backend_is_opened_once_and_refreshed_only_when_it_has_lost_track():
    cluster = Cluster()
    for cluster.watch_is_broken in (False, False, True, False):
        assert cluster.get_in_a_new_pass(T0) is cluster.handle.get(lambda: None, T0) is cluster
    assert (cluster.openings, cluster.refreshes) == (1, 2)


def test_a_refresh_from_before_another_reconcilers_turn_is_not_used():
    cluster = Cluster()
    assert cluster.handle.get(lambda: None, T0) is None
    cluster.handle.end_turn()
    assert cluster.handle.collect(T0) and cluster.get_in_a_new_pass(T0) is cluster and cluster.refreshes == 2


def test_a_backend_is_replaced_without_waiting_for_its_errands_whose_answers_still_count():
    cluster = Cluster()
    cluster.get_in_a_new_pass(T0)
    cluster.handle.errands.add(JobId(1), Sync, Reply)
    cluster.handle.errands.start()
    cluster.handle.reopen()
    assert cluster.get_in_a_new_pass(T0) is cluster and cluster.openings == 2
    assert list(cluster.handle.errands.answers()) == [(JobId(1), Reply())]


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
    assert "belongs to there" in cluster.handle.outage.message
    assert cluster.get_in_a_new_pass(T0 + SECOND, pinned="there") is None and cluster.openings == 2
