"""Any mix of requests, cluster changes, calls in flight, lost replies and crashes keeps the guarantees.

The second test breaks the code behind each guarantee in turn, to show that the machine notices.
"""

import copy
import shutil
import tempfile
from collections import Counter
from contextlib import contextmanager, suppress

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from jobtracker.backends.kubernetes import backend, objects
from jobtracker.backends.kubernetes.connection.api import ApiError
from jobtracker.backends.registry import BACKENDS
from jobtracker.config.model import Config
from jobtracker.domain import decide
from jobtracker.domain import events as ev
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import UserError
from jobtracker.domain.facts import CANCELLATION, SUCCESS, PodState
from jobtracker.domain.spec import KUBERNETES
from jobtracker.domain.states import JobId, State
from jobtracker.files.home import Home
from jobtracker.jobs.access import Caller
from jobtracker.jobs.commands import Commands
from jobtracker.jobs.preparation import prepare
from jobtracker.reconcile.backend_handle import BackendHandle
from jobtracker.reconcile.reconciler import Reconciler
from jobtracker.store import verify, writer
from tests.support.lockstep import Lockstep
from tests.support.model_cluster import ModelCluster, identity, lose_reply

CONFIG = Config.model_validate(
    {"volume": {"work": {"mount": "/w", "size": "1G", "claim": {}}}, "cluster": {"max_active": 3}}
)
OWNER = Caller("ann", is_owner=True)
ANY = st.integers(0, 5)
FAULTS = st.sampled_from(["crash before", "crash after", "lose request", "lose reply", "arrive late", "race"])


class Crash(BaseException):
    pass


class Broken(BaseException):
    """Not an Exception, which the reconciler would put down to one job and carry on."""


def hold(guarantee, holds):
    if not holds:
        raise Broken(guarantee)


class Tracked(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.home, self.now = Home(tempfile.mkdtemp()), 1_800_000_000_000
        self.requests = writer.Store(self.home)
        self.commands = Commands(self.requests, CONFIG, OWNER, lambda: self.now)
        self.cluster = ModelCluster(lambda: self.now, self.call, self.before_delete)
        self.lockstep, self.verified_seq = Lockstep(), None
        self.ids, self.late, self.fault, self.steps_to_fault = [], [], None, 0
        self.restart()

    def restart(self):
        store = writer.Store(self.home)
        for one in (store, self.requests):
            one.db.execute("PRAGMA synchronous = OFF")
        transaction = store.transaction

        @contextmanager
        def crashing_transaction(*arguments):
            with transaction(*arguments) as opened:
                yield opened
                self.step(lambda: None, only="crash before")
            self.step(lambda: None, only="crash after")

        store.transaction = crashing_transaction
        self.handle = BackendHandle(
            lambda: backend.KubernetesBackend(self.cluster, self.home, 2**21, CONFIG.pod_settings, None),
            BACKENDS[KUBERNETES].traits,
            lambda: None,
            self.lockstep.spawn,
        )
        self.reconciler = Reconciler(store, {KUBERNETES: self.handle}, CONFIG.policy, lambda: self.now)

    def call(self, work, resource):
        """A call in flight waits on its way to the server, and again on its way back."""
        if resource in ("nodes", "events"):
            # These are read under a lock, so the next thread could not run until this one did.
            return self.step(work)
        self.lockstep.pause(work)
        try:
            return self.step(lambda: copy.deepcopy(work()))
        finally:
            self.lockstep.pause()

    def step(self, work, only=None):
        """Each call to the cluster and each commit comes through here."""
        fault = None
        if self.fault and only in (None, self.fault):
            self.steps_to_fault -= 1
            if self.steps_to_fault < 0:
                fault, self.fault = self.fault, None
        if fault == "race":
            self.cluster_moves(controllers_first=True)
        if fault == "arrive late":
            self.late.append(work)
        result = None if fault in ("crash before", "lose request", "arrive late") else work()
        if fault in ("crash before", "crash after"):
            raise Crash
        return lose_reply() if fault in ("lose request", "lose reply", "arrive late") else result

    def jobs(self):
        return [self.requests.load(job_id) for job_id in self.ids]

    def before_delete(self, resource, item):
        job_id, number = identity(item)
        job = self.requests.load(JobId.parse(job_id))
        attempt = job.attempts[number - 1]
        never_started = resource == "pods" and attempt.stop
        recorded = job.outcome if resource == "persistentvolumeclaims" else attempt.archived or never_started
        hold("nothing is reaped unrecorded", recorded)

    @initialize(retries=st.integers(0, 1))
    def begin_with_a_running_job(self, retries):
        self.submit(retries, limited=False, volume=True)
        self.all_goes_well()

    @rule(retries=st.integers(0, 2), limited=st.booleans(), volume=st.booleans())
    def submit(self, retries, limited, volume):
        keys = {"image": "any", "retries": retries, "time": "20s" if limited else 0, "volumes": ["work"] * volume}
        draft = Draft(keys)
        self.ids.append(JobId.parse(self.commands.submit([draft], [prepare(draft, CONFIG, OWNER, self.now)])["ids"][0]))

    @rule(verbs=st.sampled_from(["cancel", "suspend", "resume", "suspend resume"]), which=ANY)
    def ask(self, verbs, which):
        for verb in verbs.split():
            with suppress(UserError):
                getattr(self.commands, verb)([self.ids[which % len(self.ids)]])
            self.make_pass(None, 0, 1)

    @rule(fault=st.none() | FAULTS, at_step=st.integers(0, 9), seconds=st.sampled_from([1, 11]))
    def make_pass(self, fault, at_step, seconds):
        self.now += seconds * 1000
        self.fault, self.steps_to_fault = fault, at_step
        self.handle.expire()
        try:
            self.reconcile()
        except Crash:
            self.crash()
        self.fault = None

    def reconcile(self):
        """Until every answer that has come has been used."""
        for _ in range(20):
            if not self.reconciler.run_rounds() and (self.lockstep.threads or not self.handle.is_busy):
                return

    @rule()
    def crash(self):
        self.late += self.lockstep.kill()
        self.reconciler.store.close()
        self.restart()

    @rule(steps=st.lists(ANY, min_size=4, max_size=24), fault=st.none() | st.sampled_from(["lose reply", "race"]))
    def calls_creep(self, steps, fault):
        """The server turns slow, and stays so. Each step takes one call half way there or back."""
        self.lockstep.hold, self.fault, self.steps_to_fault = True, fault, steps[0]
        self.handle.expire()
        for which in steps:
            self.reconcile()
            if threads := self.lockstep.threads:
                self.lockstep.advance(threads[which % len(threads)])
        self.fault = None

    @rule(verb=st.sampled_from(["cancel", "suspend"]), steps=st.integers(0, 16), cluster_keeps_up=st.booleans())
    def ask_during_a_launch(self, verb, steps, cluster_keeps_up):
        self.submit(1, limited=False, volume=True)
        self.calls_creep([0] * (4 + steps), None)
        getattr(self.commands, verb)(self.ids[-1:])
        for _ in range(4):
            self.calls_creep([0], None)
            if cluster_keeps_up:
                self.cluster_moves(controllers_first=True)
                self.guarantees()

    @rule()
    def all_goes_well(self):
        self.lockstep.hold = False
        self.lockstep.finish()
        self.make_pass(None, 0, 11)
        self.cluster_moves(controllers_first=True)

    @rule(controllers_first=st.booleans())
    def cluster_moves(self, controllers_first):
        if controllers_first:
            self.cluster.run_controllers()
        self.cluster.run_kubelet()
        self.cluster.run_controllers()

    @rule(which=ANY, how=st.sampled_from([(0,), (1,), (137, "Evicted")]))
    def work_ends(self, which, how):
        if pods := [pod for pod in self.cluster.pods("Running") if "deletionTimestamp" not in pod["metadata"]]:
            self.cluster.end(pods[which % len(pods)], *how)

    @rule(which=ANY, resource=st.sampled_from(["jobs", "pods"]))
    def someone_deletes(self, which, resource):
        if items := list(self.cluster.objects[resource].values()):
            self.cluster.remove(resource, items[which % len(items)])

    @rule()
    def late_requests_arrive(self):
        while self.late:
            with suppress(ApiError):
                self.late.pop()()

    @invariant()
    def guarantees(self):
        running = Counter(identity(pod)[0] for pod in self.cluster.pods("Running"))
        hold("at most one live attempt", all(count == 1 for count in running.values()))
        hold("no attempt runs twice", all(count == 1 for count in self.cluster.starts.values()))
        finals = self.requests.db.execute("SELECT count(*) FROM events WHERE type = 'Finished' GROUP BY stream")
        hold("one final state", all(count == 1 for (count,) in finals))
        for job in self.jobs():
            own_exit = self.cluster.own_exits.get((str(job.id), len(job.attempts)))
            hold("no wrong outcome", job.state is not State.SUCCEEDED or own_exit == 0)
            hold("nothing runs after its end", not (job.outcome and running[str(job.id)]))
            hold("no wrong outcome", job.status[0] != "ExitCode" or own_exit == 1)
        if self.verified_seq != (seq := self.requests.last_seq()):
            self.verified_seq = seq
            hold("replay equals projection", not verify.verify(self.requests))

    @rule()
    def faults_stop(self):
        self.late_requests_arrive()
        self.commands.resume([job.id for job in self.jobs() if not job.outcome])
        for _ in range(60):
            self.all_goes_well()
            self.guarantees()
            self.work_ends(0, (0,))
            # Kubernetes lets Events expire.
            left = (items for resource, items in self.cluster.objects.items() if resource != "events")
            if all(job.outcome for job in self.jobs()) and not any(left):
                return
        hold("all converges", False)

    def teardown(self):
        self.lockstep.kill()
        self.reconciler.store.close()
        self.requests.close()
        shutil.rmtree(self.home.root)


def explore(examples):
    run_state_machine_as_test(
        Tracked, settings=settings(max_examples=examples, stateful_step_count=30, phases=[Phase.generate])
    )


@pytest.mark.slow
def test_the_guarantees_hold():
    explore(150)


def ends_without_seeing_the_work_stop(patch):
    patch.setattr(decide, "_await_stop", lambda job, cause, seen, now, _: ev.WorkEnded(now, cause))
    patch.setattr(backend.KubernetesBackend, "reap", lambda *_: True)


def finishes_again_on_cancel(patch):
    real = decide._between_attempts

    def again(job, seen, now):
        return ev.Finished(now, SUCCESS) if job.cancel and job.state is State.CANCELLED else real(job, seen, now)

    patch.setattr(decide, "_between_attempts", again)


def creates_vanished_work_again(patch):
    real = backend.KubernetesBackend.observe

    def observe(self, job, **options):
        if not self.api.objects["jobs"] and job.attempt.pods:
            self.api.patch("jobs", self.create(job) and f"jt-{job.key}-{job.attempt.number}", [RELEASE])
        return real(self, job, **options)

    patch.setattr(backend.KubernetesBackend, "observe", observe)


def believes_exit_code_0(patch):
    real = decide._final_outcome
    exits_0 = lambda seen: any(pod.state is PodState.ENDED and pod.main_run for pod in seen.pods)  # noqa: E731
    patch.setattr(decide, "_final_outcome", lambda attempt, seen: SUCCESS if exits_0(seen) else real(attempt, seen))


def forgets_to_project_the_message(patch):
    real = writer.job_row
    patch.setattr(writer, "job_row", lambda job: real(job) | {"message": None})


def reaps_before_archiving(patch):
    patch.setattr(decide, "_archive", lambda *_: decide.Reap(volumes=False))


def leaves_claims_behind(patch):
    patch.setattr(objects, "delete_volumes", lambda *_: True)


def forgets_a_release_in_flight(patch):
    """It takes a stop for done if nothing has started yet, though a release may be on its way."""
    real = Reconciler._awaits_answer

    def awaits_answer(self, pace, has_changed, now):
        if isinstance(pace.errand, decide.Release) and pace.job.id in self._backends[KUBERNETES].errands:
            with self.store.transaction("test", now) as transaction:
                if (job := self.store.load(pace.job.id)).cancel and not job.outcome:
                    transaction.append(job, [ev.Finished(now, CANCELLATION)])
        return real(self, pace, has_changed, now)

    patch.setattr(Reconciler, "_awaits_answer", awaits_answer)


RELEASE = {"op": "add", "path": "/spec/suspend", "value": False}
SABOTAGE = {
    "at most one live attempt": ends_without_seeing_the_work_stop,
    "no attempt runs twice": creates_vanished_work_again,
    "nothing runs after its end": forgets_a_release_in_flight,
    "one final state": finishes_again_on_cancel,
    "no wrong outcome": believes_exit_code_0,
    "replay equals projection": forgets_to_project_the_message,
    "nothing is reaped unrecorded": reaps_before_archiving,
    "all converges": leaves_claims_behind,
}


@pytest.mark.heavy
@pytest.mark.parametrize("guarantee", SABOTAGE)
def test_the_machine_notices_when_a_guarantee_is_broken(monkeypatch, guarantee):
    SABOTAGE[guarantee](monkeypatch)
    real = hold
    if guarantee != "replay equals projection":
        # The replay takes most of each step's time, and its finding would be ignored.
        monkeypatch.setattr(verify, "verify", lambda _: ())
    monkeypatch.setitem(globals(), "hold", lambda name, holds: real(name, holds or name != guarantee))
    with pytest.raises(Broken, match=guarantee):
        explore(1000)
