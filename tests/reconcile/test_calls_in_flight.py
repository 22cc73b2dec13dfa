"""What happens to a job between a call's start and the use of its answer, in an order that the test sets."""

from contextlib import closing

import pytest

from jobtracker.backends.kubernetes.backend import KubernetesBackend
from jobtracker.backends.registry import BACKENDS
from jobtracker.config.model import Config
from jobtracker.domain.decide import ReadLogs
from jobtracker.domain.draft import Draft
from jobtracker.domain.facts import LogReport
from jobtracker.domain.spec import KUBERNETES
from jobtracker.domain.states import JobId, State
from jobtracker.domain.units import SECOND
from jobtracker.jobs.access import Caller
from jobtracker.jobs.commands import Commands
from jobtracker.jobs.preparation import prepare
from jobtracker.reconcile.backend_handle import BackendHandle
from jobtracker.reconcile.errands import Observe, Sync
from jobtracker.reconcile.reconciler import Reconciler
from jobtracker.store.writer import Store
from tests.support.jobs import T0
from tests.support.model_cluster import ModelCluster

CONFIG, OWNER, JOB = Config(), Caller("ann", is_owner=True), JobId(1)


class Scene:
    """One job on a model cluster. An errand of the kind `slow` stays in its queue until `answer`."""

    def __init__(self, home):
        self.now, self.slow, self._threads, self.store = T0, None, [], Store(home)
        self.cluster = ModelCluster(lambda: self.now, lambda work, _: work(), lambda *_: None)
        self.cluster.now = lambda: self.now
        self.backend = KubernetesBackend(self.cluster, home, 2**21, CONFIG.pod_settings, None)
        self.handle = BackendHandle(lambda: self.backend, BACKENDS[KUBERNETES].traits, lambda: None, self._spawn)
        self.reconciler = Reconciler(self.store, {KUBERNETES: self.handle}, CONFIG.policy, lambda: self.now)

    def _spawn(self, work):
        if work.args == (self.slow,):
            self._threads.append(work)
        else:
            work()

    @property
    def job(self):
        return self.store.load(JOB)

    @property
    def pace(self):
        return self.reconciler.agenda.paces[JOB]

    def launch(self, **keys):
        """Until its pod exists."""
        draft = Draft({"image": "any"} | keys)
        Commands(self.store, CONFIG, OWNER, lambda: self.now).submit([draft], [prepare(draft, CONFIG, OWNER, T0)])
        self.reconcile()
        self.cluster.run_controllers()
        self.reconcile()

    def start(self, **keys):
        self.launch(**keys)
        self.cluster.run_kubelet()
        self.reconcile()
        assert self.job.state is State.RUNNING

    def end(self):
        self.cluster.end(self.cluster.pods("Running")[0], 0)
        self.cluster.run_controllers()

    def reconcile(self, seconds=0):
        self.now += seconds * SECOND
        self.backend.refresh()
        for _ in range(8):
            self.reconciler.run_rounds()

    def answer(self):
        self.slow = None
        while self._threads:
            self._threads.pop()()


@pytest.fixture
def scene(lab):
    scene = Scene(lab.home)
    with closing(scene.store):
        yield scene


def test_a_read_for_a_stall_that_the_jobs_end_overtakes_is_not_taken_for_its_last(scene, monkeypatch):
    def read_logs(job):
        return LogReport(result_file=b'{"status": "failed"}' if job.attempt.outcome else b"")

    monkeypatch.setattr(scene.backend, "read_logs", read_logs)
    monkeypatch.setattr(scene.backend._output, "last_output_at", lambda *_: T0)
    scene.start(stall="30s")
    scene.slow = ReadLogs
    scene.reconcile(100)
    assert scene.pace.errand == ReadLogs()
    scene.end()
    scene.backend.refresh()
    scene.answer()
    scene.reconcile()
    scene.reconcile(1)
    assert scene.job.state is State.FAILED


def test_a_sync_that_queues_behind_others_hides_neither_the_start_nor_the_limit(scene):
    scene.slow = Sync
    scene.start(time="20s")
    scene.reconcile(21)
    assert scene.job.attempt.stop.cause.state is State.TIMEOUT


def test_a_limit_that_expires_during_a_round_is_checked_at_once(scene, monkeypatch):
    scene.start(time="20s")
    expiry, record = scene.pace.limit_at, scene.reconciler._record

    def slow_commit(*arguments):
        scene.now += 5
        return record(*arguments)

    monkeypatch.setattr(scene.reconciler, "_record", slow_commit)
    scene.now = expiry - 3
    scene.reconcile()
    assert expiry <= scene.job.attempt.stop_at < expiry + SECOND


def test_news_that_comes_with_an_older_observation_is_not_used_up_by_it(scene):
    scene.start()
    scene.slow = Observe
    scene.backend._lookups._nodes.clear()
    scene.reconcile(10)
    assert isinstance(scene.pace.errand, Observe)
    scene.answer()
    scene.end()
    scene.reconcile()
    assert scene.job.state is State.SUCCEEDED


@pytest.mark.parametrize("cause", [State.CANCELLED, State.TIMEOUT])
def test_with_no_watch_a_stop_waits_for_no_look_at_the_node(scene, cause):
    scene.start(time="20s")
    scene.slow = Observe
    scene.backend._lookups._nodes.clear()
    if cause is State.CANCELLED:
        Commands(scene.store, CONFIG, OWNER, lambda: scene.now).cancel([JOB])
    scene.reconcile(21 if cause is State.TIMEOUT else 0)
    assert scene.job.attempt.stop.cause.state is cause
