"""A site at which, for a given seed, everything that can befall a job does, in no particular order."""

import random
from dataclasses import replace

from jobtracker.domain import events as ev
from jobtracker.domain.facts import CANCELLATION, SUCCESS, ContainerRun, Outcome, Pod, PodState, Result, failure
from jobtracker.domain.spec import KUBERNETES, Spec
from jobtracker.domain.states import Phase, Reason, State
from jobtracker.domain.units import DAY, GIB, HOUR
from jobtracker.store import recount

MEASURED_KEYS = "cpu_efficiency mem_efficiency gpu_percent idle_gpu_hours measured_gpu_hours".split()
START = 20_000 * DAY
TIMEOUT = Outcome(State.TIMEOUT, Reason.TIME_LIMIT)


class BusySite:
    def __init__(self, seed, uneven=False, measuring=True):
        """If `uneven`, some pods end before the others, and some jobs ask for GPUs under `pod`."""
        # Dice of its own, so that the rest of a site's life is the same with measuring and without.
        self.measuring, self.usage_dice = measuring, random.Random(seed)
        self.dice, self.now, self.unfinished, self.uneven = random.Random(seed), START, [], uneven

    def work(self, store, steps):
        """Times are whole hours, so that they often fall on the edge of a day. The clock is sometimes set back."""
        with store.transaction("test", self.now) as transaction:
            for _ in range(steps):
                self.now = transaction.now = self.now + self.dice.choice([0] * 20 + [1] * 8 + [5, 5, 30, -26]) * HOUR
                if len(self.unfinished) < 10:
                    submission = transaction.submit(self._submitted())
                    self.unfinished += map(submission.job, submission.tasks)
                else:
                    job = self.unfinished.pop(self.dice.randrange(len(self.unfinished)))
                    job = transaction.append(job, self._next_events(job))
                    self.unfinished += [job] if job.phase or job.reap_at is not None else []
                if self.dice.random() < 0.8:
                    transaction.flush()

    def _submitted(self):
        choose = self.dice.choice
        spec = Spec(
            choose(["fit", "train"]),
            KUBERNETES,
            account=choose([None, "x", "y"]),
            nodes=choose([1, 1, 3]),
            cpus=choose([0.5, 2]),
            mem=GIB,
            gpus=choose([0, 2]),
            array=choose([None, None, None, "0-3", "2-8"]),
            hold=choose([False] * 5 + [True]),
        )
        if self.uneven and self.dice.random() < 0.3:
            spec = replace(spec, pod={"initContainers": [{"name": "a", "resources": {"limits": {"amd.com/gpu": 4}}}]})
        return ev.Submitted("uid", choose(["ann", "bob"]), spec)

    def _next_events(self, job):
        choose, now = self.dice.choice, self.now
        if job.reap_at is not None:
            return [ev.Reaped(True)]
        if not job.live:
            onward = {Phase.HELD: ev.Resumed(), Phase.DELAYED: ev.DelayOver(), Phase.QUEUED: ev.AttemptPlanned()}
            return [choose([onward[job.phase]] * 6 + [ev.SuspendRequested(), ev.Finished(now, CANCELLATION)])]
        attempt = job.attempt
        if attempt.archived:
            again = [ev.Requeued(), ev.Requeued(now + HOUR)] if attempt.outcome != SUCCESS else []
            return [ev.Requeued() if attempt.outcome.no_shell else choose([ev.Finished(now, attempt.outcome), *again])]
        if attempt.outcome:
            amended = [ev.LogsArchived(result=Result({"status": "bad"}, failed=True))]
            amended += [ev.LogsArchived(own_outcome=SUCCESS)] * (attempt.outcome == TIMEOUT)
            return [*self._measured(job), choose([ev.LogsArchived(), ev.LogsArchived(size=5), *amended])]
        if not attempt.pods:
            nodes = [choose(["n1", "n1", "n2", "n3", None]) for _ in range(job.spec.nodes)]
            return [ev.PodsChanged(tuple(Pod(f"p{i}", PodState.RUNNING, node=node) for i, node in enumerate(nodes)))]
        broke = replace(failure(Reason.EXIT_CODE, "no"), pod=choose([None, "p0", "p1"]))
        if attempt.started_at is None:
            return [choose([ev.Started(now)] * 6 + [ev.WorkEnded(now, replace(broke, no_shell=choose([True, False])))])]
        if self.uneven and self.dice.random() < 0.4:
            run = ContainerRun(started_at=attempt.started_at, ended_at=now)
            return [ev.PodsChanged((replace(choose(attempt.pods), state=PodState.ENDED, containers=(run,)),))]
        pause = ev.ResumedInCluster(now) if attempt.is_suspended else ev.SuspendedInCluster(now)
        return [choose([pause, *(ev.WorkEnded(now, outcome) for outcome in (SUCCESS, SUCCESS, broke, TIMEOUT))])]

    def _measured(self, job):
        """Some attempts are not measured, and some pods have run twice."""
        dice, pods = self.usage_dice, job.attempt.pods
        runs = (some_usage(dice, pod.node) for pod in pods for _ in range(dice.choice([1, 1, 2])))
        return [ev.UsageMeasured(tuple(runs))] if self.measuring and dice.random() < 0.8 else []


def some_usage(dice, node):
    """What a run has asked for and used. Any part may be missing."""
    span = dice.randrange(9 * HOUR)
    gpus = [(time, dice.randint(0, time // 2), dice.choice([0, time // 2])) for time in dice.choices([0, span], k=2)]
    parts = [
        {"cpus_requested": dice.choice([0.5, 2])},
        {"mem_requested": dice.choice([1, 900]) * GIB},
        {"cpu_time": dice.randint(0, 3 * span), "cpu_span": span},
        {"mem_peak": dice.randrange(1, 2 * GIB)},
        {"gpus": [{"measured": time, "busy": busy, "idle": idle, "mem_peak": None} for time, busy, idle in gpus]},
    ]
    found = {key: value for part in parts if dice.random() < 0.7 for key, value in part.items()}
    return found | ({"node": node} if node else {})


def wrong_totals(db):
    """The names of the tables of totals that differ from what the jobs and attempts add up to."""
    return [name for name in recount.BY_NAME if recount.differs(db, name)]
