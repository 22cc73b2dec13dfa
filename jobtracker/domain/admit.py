"""Which waiting jobs may start: by priority, then to whoever has used least lately, within the limits and the nodes.

The first job that lacks something gets a *reservation*: the earliest slot that the running jobs' time limits give it.
A job behind it starts only if it leaves that slot free, by ending in time or by taking what the slot does not need.

An autoscaler acts only on pods that wait. So the first job that lacks nodes, and any that no node could take, is handed
to the cluster all the same, as an *offer*. An offer holds no share, and is withdrawn if another job should go first.
An offered gang is *fenced* off the nodes that there are, which it would otherwise take one by one and leave idle.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from jobtracker.domain import events as ev
from jobtracker.domain.facts import Wait
from jobtracker.domain.job import Job
from jobtracker.domain.policy import Policy
from jobtracker.domain.queue.limits import SLACK, Level, Limit
from jobtracker.domain.queue.needs import Lane, Needs
from jobtracker.domain.queue.nodes import Prospects
from jobtracker.domain.queue.occupancy import Candidate, Occupancy
from jobtracker.domain.queue.order import Queue, Situation, Turns
from jobtracker.domain.queue.plan import Plan, Slot
from jobtracker.domain.queue.timeline import NEVER, Timeline
from jobtracker.domain.spec import LOCAL
from jobtracker.domain.states import JobId, Reason
from jobtracker.domain.units import Millis

# How many submissions of one lane are looked at for a job that can pass the ones before it.
LOOKAHEAD = 100
# And how many where none can, for the sake of telling a user at once that a job fits no node.
EXPLAINED = 20


class Start(NamedTuple):
    """A job to hand to its backend, with the node that is meant for each pod."""

    id: JobId
    nodes: Sequence[str] = ()
    borrowed: bool = False
    is_offer: bool = False
    misfit: str | None = None
    fence: tuple[str, ...] = ()


@dataclass
class LaneWaits:
    """Why the submissions that were looked at wait, and why the `rest` do. None is plain queueing."""

    by_number: dict[int, Wait | None] = field(default_factory=dict)
    rest: Wait | None = None

    def of(self, number: int) -> Wait | None:
        return self.by_number.get(number, self.rest)


@dataclass
class Admission:
    # In order.
    starts: list[Start] = field(default_factory=list)
    # The offers that now have room, and those to take back.
    confirmed: list[Start] = field(default_factory=list)
    withdrawn: list[JobId] = field(default_factory=list)
    waits: dict[Lane, LaneWaits] = field(default_factory=lambda: defaultdict(LaneWaits))
    reserved: dict[JobId, Millis] = field(default_factory=dict)
    # The jobs with a reservation that others have been let past.
    passed: set[JobId] = field(default_factory=set)
    # The lanes for which nothing changes, and that change nothing for others, while this limit stays full.
    stopped: dict[Lane, Limit] = field(default_factory=dict)
    # Of users' and accounts' limits: what each backend's other waiting jobs ask for, and the use with the starts.
    wanted: dict[str, Counter[Limit]] = field(default_factory=lambda: defaultdict(Counter))
    in_use: dict[Limit, float] = field(default_factory=dict)

    def passed_after(self, earlier: Sequence[JobId]) -> list[JobId]:
        """What `Situation.passed` is to be from now on."""
        return list(dict.fromkeys([*earlier, *(job_id for job_id in self.reserved if job_id in self.passed)]))


def admit(
    queues: Mapping[Lane, Queue], offers: Sequence[Candidate], live: Occupancy, given: Situation, most: int
) -> Admission:
    """Start up to `most` jobs. It changes none of its arguments."""
    return _Round(queues, offers, live, given).run(most)


class _Round:
    def __init__(
        self, queues: Mapping[Lane, Queue], offers: Sequence[Candidate], live: Occupancy, given: Situation
    ) -> None:
        self._live, self._now = live, given.now
        self._turns, self._plan, self._result = Turns(queues, offers, live, given), Plan(live, given.now), Admission()
        # What some job has a reservation for: limits, and kinds of resource on sets of nodes.
        self._claimed: set[Hashable] = set()
        self._reserved_for: dict[Timeline, list[JobId]] = defaultdict(list)
        self._borrowed: dict[Limit, float] = {}
        # What the offers that stand would take of each limit.
        self._offered: dict[Needs, Counter[Limit]] = defaultdict(Counter)
        # The kinds of job that wait for nodes, each with when the last of them reached the cluster, if all have.
        self._in_line: dict[Needs, Millis] = {}
        self._crowded_out: list[Needs] = []
        # The nodes that admitted pods are on their way to.
        self._awaited = {node for nodes in live.awaited.values() for node in nodes}
        # Room only shrinks within a round, so what held a job back also holds back a like one that is no shorter.
        self._refused: dict[tuple[Lane, Needs], tuple[Millis, Wait | None]] = {}
        self._depth: Counter[Lane] = Counter()

    def run(self, most: int) -> Admission:
        result = self._result
        for job in self._turns:
            if len(result.starts) >= most:
                break
            self._consider(job)
        result.in_use = {limit: timeline.in_use for limit, timeline in self._plan.limits.items()}
        return result

    def _consider(self, job: Candidate) -> None:
        prospects, in_store = self._live.finder.prospects(job.needs), job.offered_at is None
        if job.withdrawable and self._keeps_off_wrong_nodes(job, prospects):
            self._result.withdrawn.append(job.id)
            job = job.stand_in()
        if objection := self._turns.objection(job, self._now):
            return self._hold(job, objection)
        span, wait = self._refused.get((job.lane, job.needs), (job.span + 1, None))
        if in_store and job.span >= span:
            return self._hold(job, wait)
        if limit := self._full_own_limit(job):
            return self._refuse(job, _as_wait(prospects.misfit) or limit.wait)
        if prospects.hopeless:
            return self._offer_without_share(job, prospects)
        if limit := self._never_fits(job) or self._taken_by_rivals(job):
            return self._refuse(job, limit.wait)
        lacking, nodes = self._plan.lacking(job, self._now), self._plan.nodes_for(job, self._now)
        if job.stranded and nodes is not None and (nodes or not prospects.may_overflow):
            return self._offer_without_share(job, prospects)
        if lacking or nodes is None:
            return self._block(job, lacking, prospects if nodes is None else None)
        return self._start(job, nodes)

    def _keeps_off_wrong_nodes(self, job: Candidate, prospects: Prospects) -> bool:
        """A pod's affinity cannot be changed, so such an offer is made afresh."""
        return job.avoids not in (None, self._live.unhealthy) or (job.is_fenced and not prospects.fence)

    def _start(self, job: Candidate, nodes: Sequence[str]) -> None:
        result, charges = self._result, self._live.charges(job.lane, job.needs)
        taken = self._plan.take(job, Slot(self._now, nodes))
        self._awaited.update(nodes)
        result.passed.update(other for timeline in taken for other in self._reserved_for.get(timeline, ()))
        own = (self._plan.of_limit(limit) for limit in charges if limit.level < Level.EVERYONE)
        borrowed = job.time_limit is not None and any(one.in_use + one.reserved > one.most + SLACK for one in own)
        for limit, amount in charges.items() if borrowed else ():
            self._borrowed[limit] = self._lent(limit) + amount
        if job.offered_at is None:
            result.starts.append(Start(job.id, nodes, borrowed))
        elif job.is_fenced:
            result.withdrawn += [job.id] if job.withdrawable else []
        elif not job.stranded and not job.is_stand_in:
            result.confirmed.append(Start(job.id, nodes, borrowed))
        self._turns.charge(job)
        self._turns.next_task(job)

    def _block(self, job: Candidate, lacking: list[Limit], lacks_nodes: Prospects | None) -> None:
        """Give it a reservation if it is the first to lack these things."""
        own = self._own_limit_reached(job, lacking)
        level = own.level if own else Level.EVERYONE
        lacks_nodes = None if own else lacks_nodes
        lacks: set[Hashable] = {limit for limit in lacking if limit.level <= level}
        if lacks_nodes:
            lacks.add((lacks_nodes.names, frozenset(name for pod in job.needs.pods for name in pod.gpu_resources)))
        if self._claimed.isdisjoint(lacks):
            self._claimed |= lacks
            slot = self._plan.earliest(job, level)
            for timeline in self._plan.take(job, slot, level):
                self._reserved_for[timeline] += [job.id] if level is Level.EVERYONE else []
            self._result.reserved[job.id] = slot.at
        is_offer = lacks_nodes is not None and not lacking and self._may_offer(job, lacks_nodes)
        if not own:
            since = job.offered_at if is_offer and job.offered_at is not None else NEVER
            self._in_line[job.needs] = max(since, self._in_line.get(job.needs, since))
        if lacks_nodes and is_offer:
            return self._offer(job, lacks_nodes)
        return self._refuse(job, next((limit.wait for limit in ([own] if own else lacking)), None))

    def _own_limit_reached(self, job: Candidate, lacking: list[Limit]) -> Limit | None:
        """The limit of its user or account that holds it back, unless that is only lent out until its start."""
        charges = self._live.charges(job.lane, job.needs)
        reached = (
            limit
            for limit in lacking
            if limit.level < Level.EVERYONE
            and self._plan.of_limit(limit).room(self._now, self._now + job.span) + self._lent(limit) + SLACK
            < charges[limit]
        )
        return next(reached, None)

    def _full_own_limit(self, job: Candidate) -> Limit | None:
        for limit in self._live.charges(job.lane, job.needs):
            if limit.level < Level.EVERYONE and limit.is_full(self._plan.of_limit(limit).in_use - self._lent(limit)):
                return limit
        return None

    def _may_offer(self, job: Candidate, prospects: Prospects) -> bool:
        """The cluster gives the next room to any pod that waits, so only the first in line for these nodes may.

        Like pods get it in their order of creation, so one that is already there in its right place may stay.
        """
        is_kept = job.offered_at is not None
        if not is_kept and not prospects.names.isdisjoint(self._awaited):
            # Its pods could get there first.
            return False
        for needs, since in self._in_line.items():
            is_in_place = job.offered_at is not None and since <= job.offered_at and needs == job.needs
            if not is_in_place and not prospects.names.isdisjoint(self._live.finder.prospects(needs).names):
                return False
        if not job.needs.is_gang:
            return is_kept or not self._plan.has_node_for_any_pod(job)
        # A gang is shown only for a while, so that it can start at once when the nodes that there are have room.
        if job.offered_at is not None:
            return self._now < job.offered_at + self._live.policy.gang_patience
        return not job.has_had_attempt

    def _offer_without_share(self, job: Candidate, prospects: Prospects) -> None:
        """It keeps nothing from other jobs, but it may start at any time, and must then be within the limits."""
        for limit, amount in self._live.charges(job.lane, job.needs).items():
            offered = self._rivals(job, limit, all_offers=limit.level < Level.EVERYONE and job.offered_at is None)
            if self._plan.of_limit(limit).in_use + offered + amount > limit.most + SLACK:
                return self._refuse(job, _as_wait(prospects.misfit) or limit.wait)
        if not prospects.misfit and not job.stranded:
            # Others' pods have the nodes. Only the first in line is to get the room that they leave.
            if any(one.is_no_easier_than(job.needs) or job.needs.is_no_easier_than(one) for one in self._crowded_out):
                return self._refuse(job, None)
            self._crowded_out.append(job.needs)
        return self._offer(job, prospects)

    def _offer(self, job: Candidate, prospects: Prospects) -> None:
        self._offered[job.needs].update(self._live.charges(job.lane, job.needs))
        self._note_wanted(job)
        if job.offered_at is None:
            self._result.starts.append(Start(job.id, is_offer=True, misfit=prospects.misfit, fence=prospects.fence))
        self._turns.next_task(job)

    def _never_fits(self, job: Candidate) -> Limit | None:
        charges = self._live.charges(job.lane, job.needs)
        return next((limit for limit, amount in charges.items() if amount > limit.most + SLACK), None)

    def _taken_by_rivals(self, job: Candidate) -> Limit | None:
        """Without this, every job of a kind that the cluster does not start would be handed over in turn."""
        for limit, amount in self._live.charges(job.lane, job.needs).items() if self._offered else ():
            rivals = self._rivals(job, limit)
            if rivals and self._plan.of_limit(limit).in_use + rivals + amount > limit.most + SLACK:
                return limit
        return None

    def _rivals(self, job: Candidate, limit: Limit, *, all_offers: bool = False) -> float:
        """What the offers ahead that will start whenever this job can would take of the limit."""
        offered = self._offered.items()
        return sum(taken[limit] for needs, taken in offered if all_offers or job.needs.is_no_easier_than(needs))

    def _lent(self, limit: Limit) -> float:
        if limit not in self._borrowed:
            self._borrowed[limit] = self._live.borrowed(limit)
        return self._borrowed[limit]

    def _refuse(self, job: Candidate, wait: Wait | None) -> None:
        """Hold it for lack of room."""
        self._refused[job.lane, job.needs] = job.span, wait
        self._hold(job, wait)

    def _hold(self, job: Candidate, wait: Wait | None) -> None:
        result, lane = self._result, job.lane
        if job.offered_at is not None:
            self._note_wanted(job)
            result.withdrawn += [job.id] if job.withdrawable else []
            return
        waits, charges = result.waits[lane], self._live.charges(lane, job.needs)
        waits.by_number[job.id.number] = wait
        self._depth[lane] += 1
        # Every job of a lane uses the same limits, so one that is full stops them all.
        full = next((limit for limit in charges if limit.is_full(self._plan.of_limit(limit).in_use)), None)
        is_for_room = wait is None or wait.reason not in (Reason.PAUSED, Reason.BUDGET)
        if is_for_room and (own := self._full_own_limit(job)):
            result.stopped[lane] = own
        else:
            self._note_wanted(job)
        is_paused = self._turns.is_paused
        is_shared = is_paused or (wait is not None and wait.reason in (Reason.LIMIT, Reason.QUOTA))
        waits.rest = wait if is_shared else full.wait if full else None
        if self._depth[lane] < (0 if is_paused else LOOKAHEAD if not full else EXPLAINED if lane.kind else 0):
            self._turns.next_submission(job)

    def _note_wanted(self, job: Candidate) -> None:
        for limit, amount in self._live.charges(job.lane, job.needs).items():
            if limit.level < Level.EVERYONE:
                self._result.wanted[job.lane.backend][limit] += amount  # type: ignore[assignment]


def _as_wait(misfit: str | None) -> Wait | None:
    return Wait(Reason.UNSCHEDULABLE, misfit) if misfit else None


def plan_attempt(
    job: Job, target: str | None, unhealthy: Sequence[str], policy: Policy, start: Start | None = None
) -> ev.AttemptPlanned:
    """The event that admits a job. `target` is the cluster, and `unhealthy` has the nodes that failed a check."""
    _, nodes, borrowed, is_offer, misfit, fence = start or Start(job.id)
    if job.spec.backend == LOCAL:
        return ev.AttemptPlanned(borrowed=borrowed)
    # A pod's deadline cannot be raised once it is created.
    ceiling = None if job.time_limit is None else job.time_limit + policy.max_extension
    avoid = () if job.spec.pinned_nodes else tuple(sorted(unhealthy))
    return ev.AttemptPlanned(target, ceiling, avoid, tuple(nodes), borrowed, is_offer, misfit, fence)
