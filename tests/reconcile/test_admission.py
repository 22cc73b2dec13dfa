"""Admission follows what changed. It must record just what looking at everything would, at a cost that stays flat."""

import random
from collections import Counter, defaultdict
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import reduce
from itertools import groupby

import pytest

from jobtracker.domain import events as ev
from jobtracker.domain.admit import admit, plan_attempt
from jobtracker.domain.arrays import throttle_of
from jobtracker.domain.decide import plan
from jobtracker.domain.dependencies import SINGLETON, decide_dependencies
from jobtracker.domain.facts import SUCCESS, Wait, failure
from jobtracker.domain.job import apply
from jobtracker.domain.policy import Allowance, Policy, Shares
from jobtracker.domain.queue.capacity import Capacity
from jobtracker.domain.queue.claims import claim_of, has_claim
from jobtracker.domain.queue.needs import lane_for, needs_of
from jobtracker.domain.queue.occupancy import Candidate, Occupancy
from jobtracker.domain.queue.order import Pause, Situation
from jobtracker.domain.spec import KUBERNETES, LOCAL, Dependency, Spec
from jobtracker.domain.states import JobId, Phase, Reason
from jobtracker.domain.units import MINUTE, SECOND
from jobtracker.files.home import Home
from jobtracker.reconcile import admission, queues
from jobtracker.reconcile.admission import Admitter, Conditions
from jobtracker.store import worklist
from jobtracker.store.rebuild import rebuild
from jobtracker.store.recent_usage import RecentUsage
from jobtracker.store.writer import Store
from scripts.benchmarks.simulated_queue import gpu_nodes
from tests.support.jobs import T0

OPEN = {LOCAL: None, KUBERNETES: "cluster"}
FAILURE = failure(Reason.EXIT_CODE, "it failed")
OBJECTION = "Its name is refused."
ONE_AT_A_TIME = (Dependency(SINGLETON),)


class RolledBackError(Exception):
    pass


class Site:
    """The reconciler's store, and `other`, which stands for every other process."""

    def __init__(self, folder):
        self.store, self.other, self.now = Store(Home(folder)), Store(Home(folder)), T0
        for store in (self.store, self.other):
            store.db.execute("PRAGMA synchronous = OFF")
        self.admitter = Admitter(self.store, lambda job: OBJECTION if job.spec.name == "refused" else None)
        self.conditions = Conditions(Policy(local_cpus=2), OPEN, {})

    def close(self):
        self.store.close()
        self.other.close()

    def submit(self, *specs, user="ann"):
        with self.other.transaction(user, self.now) as transaction:
            return [transaction.submit(ev.Submitted("uid", user, spec)).number for spec in specs]

    def record(self, job_id, *events):
        with self.other.transaction("ann", self.now) as transaction:
            transaction.append(self.other.load(job_id), events)

    def end(self, job_id, outcome=SUCCESS):
        self.record(job_id, ev.Finished(self.now, outcome), *[ev.Reaped(True)] * self.other.load(job_id).live)

    def round(self):
        """As the reconciler makes it. Returns how many events it recorded."""
        self.admitter.backends_wanted()
        if not self.admitter.is_due(self.conditions, self.now):
            return 0
        with self.store.transaction("reconciler", self.now) as transaction:
            before = self.store.last_seq()
            self.admitter.run(transaction, self.conditions)
            return self.store.last_seq() - before

    def settle(self):
        """Returns how many events each round recorded."""
        return list(iter(self.round, 0))

    def live(self):
        return list(worklist.in_phase(self.other, Phase.LIVE))

    def count(self, where):
        return self.other.db.execute(f"SELECT count(*) FROM jobs WHERE {where}").fetchone()[0]

    @contextmanager
    def work(self):
        """Counts the reconciler's statements, and its steps of SQLite's virtual machine."""
        done, db = Counter(), self.store.db
        db.set_trace_callback(lambda _: done.update(["statements"]))
        db.set_progress_handler(lambda: done.update({"steps": 10}), 10)
        yield done
        db.set_trace_callback(None)
        db.set_progress_handler(None, 0)


@pytest.fixture
def site(tmp_path):
    with closing(Site(tmp_path)) as site:
        yield site


class FromScratch:
    """What one run of admission should record, worked out from every job with no cache and no query."""

    def __init__(self, jobs, conditions, given):
        self.jobs, self.now, self.admitted = {job.id: job for job in jobs}, given.now, []
        while self._settle_dependencies():
            pass
        for job in self._in(Phase.DELAYED):
            if job.not_before <= self.now and job.reap_at is None:
                self._record(job, ev.DelayOver())
        self.admission = self._admit(conditions, given)

    def _in(self, phase):
        return [job for job in self.jobs.values() if job.phase is phase]

    def _record(self, job, event):
        self.jobs[job.id] = apply(job, event, self.now)

    def _lanes(self):
        lanes = defaultdict(list)
        for job in sorted(self._in(Phase.QUEUED), key=lambda job: (-job.spec.priority, job.id)):
            lanes[lane_for(job.spec, job.user)].append(job)
        return lanes

    def _states(self, job, dependency):
        def is_named(other):
            if dependency.kind == SINGLETON:
                return (other.user, other.spec.name) == (job.user, job.spec.name) and other.id.number < job.id.number
            return JobId.parse(dependency.on) in (other.id, JobId(other.id.number))

        return frozenset(other.state for other in self.jobs.values() if is_named(other))

    def _settle_dependencies(self):
        decided = [
            (job, event)
            for job in self._in(Phase.BLOCKED)
            if (event := decide_dependencies({one: self._states(job, one) for one in job.spec.dependency}, self.now))
        ]
        for job, event in decided:
            self._record(job, event)
        return decided

    def _admit(self, conditions, given):
        live = Occupancy(conditions.policy, conditions.capacity or Capacity())
        for job in filter(has_claim, self.jobs.values()):
            live.add(job.id, claim_of(job, lane_for(job.spec, job.user), needs_of(job.spec), self.now))
        lanes = {lane: jobs for lane, jobs in self._lanes().items() if lane.backend in conditions.targets}
        offers = [job for job in live.offers.values() if job.lane.backend in conditions.targets]
        queues = {lane: self._submissions(lane, jobs, live) for lane, jobs in lanes.items()}
        found = admit(queues, offers, live, given, admission.PER_ROUND)
        for start in found.confirmed:
            self._record(self.jobs[start.id], ev.RoomFound(tuple(start.nodes), start.borrowed))
        for job_id in found.withdrawn:
            self._record(self.jobs[job_id], ev.WithdrawalRequested())
        for start in found.starts:
            if (job := self.jobs[start.id]).spec.name == "refused":
                self._record(job, ev.SuspendRequested(f"held because it may no longer start. {OBJECTION}"))
            else:
                self._record(job, plan_attempt(job, "cluster", (), conditions.policy, start))
                self.admitted.append(job.id.stream)
        return found

    def _submissions(self, lane, jobs, live):
        for number, tasks in groupby(jobs, lambda job: job.id.number):
            first, *_ = tasks = list(tasks)
            spec, throttle = first.spec, throttle_of(first.spec.array)
            like = Candidate(first.id, lane, needs_of(spec), spec.priority, None, spec.grace, first.submitted_at)
            yield [
                like._replace(id=job.id, time_limit=job.time_limit, has_had_attempt=bool(job.attempts))
                for job in tasks[: throttle and max(throttle - live.live_in(number), 0)]
            ]


def but_for_waits(jobs):
    return [replace(job, wait=None, wait_at=0, version=0, changed_at=0) for job in jobs]


class RandomSite(Site):
    USERS = ("ann", "bob", "cy")

    def __init__(self, folder, seed):
        super().__init__(folder)
        self.chance, self.ids, self.pause = random.Random(seed), [], None
        # The test sets the users' usage. The second is what the last run was given.
        self.usage = self.usage_seen = {}
        self.reconfigure()

    def jobs(self, store):
        return list(map(store.load, self.ids))

    def reconfigure(self):
        choice = self.chance.choice

        def allowance():
            return Allowance(choice([None, None, 0, 1, 1, 2, 3]), choice([None, None, 2, 4]), choice([None, 2, 4]))

        shares = Shares(*(choice([Allowance(), allowance()]) for _ in range(3)), accounts={"a": allowance()})
        policy = Policy(choice([2, 5, 99]), choice([2, 5, 99]), shares=shares)
        self.conditions = self.conditions._replace(policy=policy, capacity=choice([Capacity(), gpu_nodes(2, 4, 6)]))

    def pause_or_resume(self):
        at = self.chance.choice([None, None, None, self.now, self.now + 2 * MINUTE])
        self.pause = at and Pause(at)
        with self.other.transaction("ann", self.now) as transaction:
            transaction.append_to(worklist.QUEUE_STREAM, ev.QueuePaused(at) if at else ev.QueueResumed())

    def switch_backends(self):
        states = {name: self.chance.choice(["open"] * 4 + ["opening", "down", "full"]) for name in OPEN}
        self.conditions = self.conditions._replace(
            targets={name: OPEN[name] for name in OPEN if states[name] == "open"},
            outages={name: Wait(Reason.FORBIDDEN, why) for name, why in states.items() if "open" not in why},
        )

    def let_time_pass(self):
        self.now += self.chance.choice([2 * SECOND, 5 * SECOND])
        self.usage = {user: self.chance.randrange(4) * MINUTE for user in self.USERS}

    def draw_submission(self):
        choice = self.chance.choice
        targets = [str(choice([one, JobId(one.number)])) for one in self.chance.sample(self.ids, min(len(self.ids), 2))]
        after = [Dependency(choice(["afterok", "afternotok", "afterany"]), target) for target in targets]
        spec = Spec(
            choice(["x", "x", "x", "y", "y", "y", "y", "refused"]),
            backend := choice([LOCAL, KUBERNETES, KUBERNETES]),
            account=choice([None, "a", "b"]),
            cpus=choice([None, 0.5, 1, 3]),
            gpus=0 if backend == LOCAL else choice([0, 0, 1, 4]),
            priority=choice([0, 0, 0, 1, -1]),
            time=choice([None, MINUTE, 10 * MINUTE]),
            array=choice([None, None, None, "0-4", "1-5%2", "3,7%1"]),
            begin=choice([None] * 5 + [self.now + 3 * SECOND]),
            hold=self.chance.random() < 0.1,
            dependency=tuple(choice([[], [], [], after[:1], after, ONE_AT_A_TIME, [*after[:1], *ONE_AT_A_TIME]])),
        )
        return ev.Submitted("uid", choice(self.USERS), spec)

    def change_jobs(self, transaction):
        """Returns the jobs that it has added."""
        choice, now, jobs = self.chance.choice, self.now, self.jobs(transaction.store)
        among = choice([[job for job in jobs if job.live], [job for job in jobs if job.phase or job.reap_at == 0], []])
        if not among:
            submission = transaction.submit(self.draw_submission())
            return [JobId(submission.number, task) for task in submission.tasks]
        one = choice(among)
        for job in choice([[one], [one], [job for job in among if job.id.number == one.id.number]]):
            if job.live:
                ends = ev.Finished(now, SUCCESS), ev.Finished(now, FAILURE), ev.Requeued(choice([None, now + SECOND]))
                begins = [ev.Started(now)] if job.attempt.handles else [ev.AttemptCreated({"main": "uid"})]
                events = choice([begins, begins, *([end, *choice([[], [ev.Reaped(True)]])] for end in ends)])
            elif job.reap_at == 0:
                events = [ev.Reaped(True)]
            else:
                hold = ev.Resumed() if job.held else ev.SuspendRequested()
                events = [choice([hold, hold, ev.CancelRequested(), ev.TimeLimitChanged(MINUTE)])]
            after = reduce(lambda job, event: apply(job, event, now), events, job)
            transaction.append(job, events + ([] if after.live else plan(after, None, now, Policy())[0]))
        return []

    def write_from_elsewhere(self):
        with self.other.transaction("ann", self.now) as transaction:
            self.ids += self.change_jobs(transaction)

    def look(self):
        self.admitter.is_due(self.conditions, self.now)

    def check_a_round(self):
        """Now and then it has events of its own, or is rolled back."""
        store, ids, seq = self.store, list(self.ids), self.store.last_seq()
        queued = {job.spec.backend for job in self.jobs(store) if job.phase is Phase.QUEUED}
        assert self.admitter.backends_wanted().keys() >= queued
        was_due = self.admitter.is_due(self.conditions, self.now) or self.usage is not self.usage_seen
        with suppress(RolledBackError), store.transaction("reconciler", self.now) as transaction:
            if self.chance.random() < 0.3:
                self.ids += self.change_jobs(transaction)
                transaction.flush()
            before = store.last_seq()
            passed = list(self.admitter._waiting.queues._passed)
            expected = FromScratch(
                self.jobs(store), self.conditions, Situation(self.now, self.usage, passed, self.pause)
            )
            self.admitter.run(transaction, self.conditions)
            self.usage_seen = self.usage
            rows = store.db.execute(
                "SELECT stream, type, format, data FROM events WHERE seq > ? AND stream LIKE 'job/%' ORDER BY seq",
                [before],
            ).fetchall()
            assert but_for_waits(self.jobs(store)) == but_for_waits(expected.jobs.values())
            assert [stream for stream, kind, *_ in rows if kind == "AttemptPlanned"] == expected.admitted
            assert was_due or before > seq or not rows
            if self.chance.random() < 0.03:
                self.ids = ids
                self.admitter.forget()
                raise RolledBackError


class ContendedSite(RandomSite):
    """Every job is ready, and limits are tight, so that the lanes keep getting in each other's way."""

    def reconfigure(self):
        choice = self.chance.choice
        shares = Shares(Allowance(gpus=choice([4, 6])), Allowance(cpus=choice([4, 6])), Allowance(cpus=choice([6, 9])))
        self.conditions = self.conditions._replace(policy=Policy(choice([3, 99]), choice([3, 99]), shares=shares))
        self.conditions = self.conditions._replace(capacity=choice([Capacity(), gpu_nodes(1, 5, 8)]))

    def draw_submission(self):
        drawn = super().draw_submission()
        return replace(drawn, spec=replace(drawn.spec, name="x", array=None, begin=None, hold=False, dependency=()))


@pytest.mark.parametrize("kind", [RandomSite, ContendedSite])
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
def test_following_changes_records_what_looking_at_everything_would(tmp_path, monkeypatch, seed, kind):
    monkeypatch.setattr(admission, "PER_ROUND", [100, 3][seed % 2])
    monkeypatch.setattr(RecentUsage, "at", lambda *_: dict(site.usage))
    with closing(kind(tmp_path, seed)) as site:
        steps = {site.write_from_elsewhere: 40, site.check_a_round: 40, site.look: 5}
        steps |= {site.let_time_pass: 8, site.reconfigure: 2, site.switch_backends: 2, site.pause_or_resume: 2}
        for step in site.chance.choices(list(steps), list(steps.values()), k=200):
            step()
        assert site.count("attempt_count > 0")


def accounts_at_their_limit(site, size):
    site.submit(*(Spec("job", KUBERNETES, account=f"account-{n}", array="1-3") for n in range(size)))


def users_at_the_clusters_limit(site, size):
    site.conditions = site.conditions._replace(policy=replace(site.conditions.policy, max_active=1))
    for user in ("ann", *map(str, range(size))):
        site.submit(Spec("job", KUBERNETES, cpus=9, array="1-3"), user=user)
    site.settle()
    site.now += MINUTE


def singletons(site, size):
    site.submit(*[Spec("nightly", KUBERNETES, dependency=ONE_AT_A_TIME)] * size)


def job_after_an_array(site, size):
    (array,) = site.submit(Spec("array", KUBERNETES, array=f"1-{size * 10}%1"))
    site.submit(Spec("after", KUBERNETES, dependency=(Dependency("afterany", str(array)),)))


def delayed_jobs(site, size):
    site.submit(*[Spec("later", LOCAL, begin=T0 + MINUTE)] * size)


def jobs_behind_in_the_lane(site, size):
    site.submit(*[Spec("behind", LOCAL, priority=-1, cpus=99)] * size, Spec("array", LOCAL, priority=-1, array="1-999"))


def throttled_arrays_ahead(site, size):
    site.conditions = site.conditions._replace(policy=replace(site.conditions.policy, local_cpus=2 + size))
    site.submit(*[Spec("ahead", LOCAL, array="1-3%1")] * size)


@pytest.mark.parametrize(
    "crowd",
    [
        accounts_at_their_limit,
        users_at_the_clusters_limit,
        singletons,
        job_after_an_array,
        delayed_jobs,
        jobs_behind_in_the_lane,
        throttled_arrays_ahead,
    ],
)
def test_starting_jobs_costs_the_same_however_many_others_wait(tmp_path, monkeypatch, crowd):
    lanes_given = []
    monkeypatch.setattr(queues, "admit", lambda given, *rest: lanes_given.extend(given) or admit(given, *rest))

    def work_beside(size):
        with closing(Site(tmp_path / str(size))) as site:
            policy = Policy(local_cpus=2, shares=Shares(per_user=Allowance(jobs=999), per_account=Allowance(jobs=1)))
            site.conditions = Conditions(policy, OPEN, {})
            crowd(site, size)
            numbers = site.submit(*[Spec("quick", LOCAL)] * 12)
            site.settle()
            lanes_given.clear()
            with site.work() as work:
                for number in numbers[:10]:
                    assert site.other.load(JobId(number)).live
                    site.end(JobId(number))
                    site.settle()
            return work + Counter(lanes=len(lanes_given))

    few, many = work_beside(20), work_beside(100)
    assert all(many[kind] <= 1.05 * few[kind] for kind in ("statements", "steps", "lanes")), (few, many)


def test_the_end_of_a_task_costs_the_same_however_large_the_array_that_is_waited_for(tmp_path):
    def work_with(size):
        with closing(Site(tmp_path / str(size))) as site:
            job_after_an_array(site, size)
            site.settle()
            with site.work() as work:
                for task in range(1, 6):
                    site.end(JobId(1, task))
                    assert site.settle() == [1]
            return work["steps"]

    assert work_with(300) <= 1.05 * work_with(5)


def test_a_round_with_nothing_to_do_only_asks_for_the_newest_event(site):
    for crowd in (singletons, delayed_jobs, jobs_behind_in_the_lane):
        crowd(site, 5)
    site.settle()
    with site.work() as work:
        assert not site.round()
    assert work["statements"] <= 2


def test_a_first_round_reads_only_the_head_of_a_queue(tmp_path):
    def work_with(size):
        with closing(Site(tmp_path / str(size))) as site:
            site.submit(*[Spec("single", LOCAL)] * size, Spec("array", LOCAL, array=f"1-{size}"))
            with site.work() as work:
                assert site.round() == 2
            return work["steps"]

    assert work_with(500) <= 1.05 * work_with(25)


def test_cancelling_the_head_of_a_chain_takes_short_batches_and_the_same_work_for_each_link(tmp_path, monkeypatch):
    monkeypatch.setattr(admission, "_BATCH", 500)

    def work_for_each(links):
        with closing(Site(tmp_path / str(links))) as site:
            chain = (Spec("link", LOCAL, dependency=(Dependency("afterok", str(n)),)) for n in range(1, links + 1))
            site.submit(Spec("head", LOCAL, hold=True), *chain)
            site.settle()
            site.end(JobId(1), FAILURE)
            with site.work() as work:
                assert max(site.settle()) <= 20
            assert site.count("reason = 'DependencyFailed'") == links
            return work["steps"] / links

    assert work_for_each(200) <= 1.05 * work_for_each(40)


@pytest.mark.parametrize(
    ("keys", "where"),
    [
        ({"begin": T0 + SECOND}, "phase IN ('queued', 'live')"),
        ({"dependency": (Dependency("afterany", "1"),)}, "phase IN ('queued', 'live')"),
        ({"dependency": (Dependency("afterok", "1"),)}, "reason = 'DependencyFailed'"),
    ],
    ids=["its time comes", "its dependency is met", "its dependency fails"],
)
def test_an_array_stops_waiting_in_short_batches_that_are_copied_in_sql(site, monkeypatch, keys, where):
    monkeypatch.setattr(admission, "_BATCH", 500)
    site.submit(Spec("head", LOCAL, hold=True), Spec("array", LOCAL, array="1-2000", **keys))
    assert not site.settle()
    site.end(JobId(1), FAILURE)
    site.now += SECOND
    assert not worklist.due(site.store, site.now)
    loaded, load = [], site.store.load
    monkeypatch.setattr(site.store, "load", lambda *given: loaded.append(given) or load(*given))
    assert max(site.settle()) <= 502
    assert site.count(where) == 2000 and len(loaded) < 20


def test_jobs_that_are_freed_in_several_batches_start_in_their_usual_order(site, monkeypatch):
    monkeypatch.setattr(admission, "_BATCH", 200)
    site.conditions = Conditions(Policy(local_cpus=4), OPEN, {})
    after = Spec("after", LOCAL, dependency=(Dependency("afterany", "1"),))
    site.submit(Spec("head", LOCAL, hold=True), replace(after, array="1-999"), *[after] * 20)
    (urgent,) = site.submit(replace(after, priority=1))
    (bobs,) = site.submit(after, user="bob")
    site.end(JobId(1))
    assert len(site.settle()) > 5
    assert site.live() == [(2, 1), (2, 2), JobId(urgent), JobId(bobs)]


def test_an_arrays_throttle_holds_up_nothing_behind_it(site):
    site.submit(Spec("array", KUBERNETES, array="0-9999%2"), Spec("single", KUBERNETES))
    site.settle()
    assert site.live() == [(1, 0), (1, 1), JobId(2)]


def test_a_waiting_job_loses_its_turn_as_its_user_runs_up_usage_elsewhere(site):
    site.conditions = Conditions(Policy(shares=Shares(cluster=Allowance(gpus=8))), OPEN, {})
    site.submit(Spec("running", KUBERNETES, gpus=1), user="cy")
    site.submit(Spec("local", LOCAL))
    site.submit(Spec("running", KUBERNETES), user="bob")
    site.settle()
    site.record(JobId(2), ev.Started(site.now))
    site.submit(Spec("large", KUBERNETES, gpus=8))
    (small,) = site.submit(Spec("small", KUBERNETES, gpus=1), user="bob")
    site.settle()
    assert JobId(small) not in site.live()
    site.now += MINUTE
    with site.store.transaction("reconciler", site.now) as transaction:
        site.admitter.run(transaction, site.conditions)
    assert JobId(small) in site.live()


def test_the_reason_names_an_earlier_limit_for_as_long_as_another_lane_fills_it(site):
    site.conditions = Conditions(Policy(shares=Shares(Allowance(gpus=1), per_user=Allowance(jobs=1))), OPEN, {})
    site.submit(Spec("running", KUBERNETES, gpus=1), user="bob")
    site.submit(Spec("waiting", KUBERNETES, gpus=1))
    messages, local = [], Spec("local", LOCAL, priority=1)
    for change in (lambda: None, lambda: site.submit(local), lambda: site.end(JobId(3))):
        change()
        site.settle()
        site.now += 2 * SECOND
        site.settle()
        messages.append(site.other.load(JobId(2)).wait.message.partition(" is ")[0])
    assert messages == ["the cluster", "user ann", "the cluster"]


def test_objects_are_due_for_reaping_behind_any_number_of_delays(site):
    site.submit(Spec("kept", LOCAL, keep=2 * SECOND), Spec("later", LOCAL, array="1-999", begin=T0 + SECOND))
    site.settle()
    site.record(JobId(1), ev.Finished(T0, SUCCESS))
    with site.work() as work:
        assert list(worklist.due(site.store, T0 + MINUTE)) == [JobId(1)]
    assert work["steps"] < 999


def test_a_job_whose_row_wrongly_says_that_it_is_queued_is_not_started_again(site):
    site.submit(Spec("once", LOCAL))
    row = site.other.db.execute("SELECT phase, lane FROM jobs").fetchone()
    site.settle()
    site.end(JobId(1))
    with site.other.db:
        site.other.db.execute("UPDATE jobs SET phase = ?, lane = ?", row)
    assert not site.settle()


def test_a_missing_row_meets_no_dependency_and_its_job_starts_once_the_store_is_rebuilt(site):
    site.submit(Spec("first", LOCAL), Spec("second", LOCAL, dependency=(Dependency("afterok", "1"),)))
    with site.other.db:
        site.other.db.execute("DELETE FROM jobs WHERE number = 1")
    assert not site.settle()
    rebuild(site.other, "ann", T0)
    site.now += SECOND
    site.settle()
    assert site.live() == [JobId(1)]
    site.end(JobId(1))
    site.settle()
    assert site.live() == [JobId(2)]


def test_recent_usage_is_the_sum_over_the_window_as_time_passes(site):
    chance, window = random.Random(0), 30 * MINUTE
    site.conditions = Conditions(Policy(), OPEN, {})
    usage, ids = RecentUsage(site.store.db, Shares(usage_window=window, cpus_per_gpu=8)), []
    for _ in range(80):
        spec = Spec("job", KUBERNETES, cpus=chance.choice([None, 3]), gpus=chance.choice([0, 2]))
        ids += map(JobId, site.submit(spec, user=chance.choice(["ann", "bob"])))
        site.record(ids[-1], ev.AttemptPlanned(), *[ev.Started(site.now)] * (chance.random() < 0.8))
        site.now += chance.choice([1, 30, 200]) * SECOND
        if chance.random() < 0.9:
            site.record(ended := chance.choice(site.live()), ev.WorkEnded(site.now, SUCCESS))
            site.end(ended)
        expected, since = Counter(), site.now - window
        for job in map(site.other.load, ids):
            start, end = job.attempt.started_at, job.attempt.ended_at or site.now
            if end > since:
                ran = end - max(start, since) if start else 0
                expected[job.user] += max(ran, SECOND) * ((job.spec.cpus or 1) + job.spec.gpus * 8)
        assert usage.at(site.now) == expected
