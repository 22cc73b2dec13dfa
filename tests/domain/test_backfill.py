"""Random queues played to their end through `admit`."""

import random

import pytest

from jobtracker.domain.policy import Allowance, Policy, Shares
from jobtracker.domain.queue.capacity import Capacity, Quota
from jobtracker.domain.spec import KUBERNETES, Spec
from jobtracker.domain.units import HOUR, MINUTE, SECOND
from scripts.benchmarks.simulated_queue import GPU, Admitting, SimulatedJob, gpu_nodes, unstarted

NODES = gpu_nodes(3, gpus=4, cpus=16)
SITES = {
    "nodes": (NODES, Shares()),
    "a limit": (gpu_nodes(9, gpus=4), Shares(Allowance(gpus=9))),
    "a quota": (Capacity(gpu_nodes(9, gpus=4).nodes, (Quota("team", f"requests.{GPU}", 9),)), Shares()),
    "users' limits": (NODES, Shares(per_user=Allowance(gpus=8, jobs=4))),
}
SEEDS = [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 4))]


def draw_job(chance, number, at, users="abc", *, to_the_limit=False):
    gpus, nodes = chance.choice([(0, 1), (1, 1), (1, 1), (1, 1), (2, 1), (3, 1), (4, 1), (4, 2), (2, 3)])
    limit = chance.choice([5, 10, 30, 60, 120]) * MINUTE
    spec = Spec("job", KUBERNETES, gpus=gpus, nodes=nodes, cpus=chance.choice([1, 4]), time=limit, grace=0)
    runs_for = limit + SECOND if to_the_limit or chance.random() < 0.3 else chance.randrange(SECOND, limit)
    return SimulatedJob(number, chance.choice(users), spec, at, runs_for)


class Watched(Admitting):
    """Notes the time that the first blocked job was promised when another went past it, and checks every limit."""

    def __init__(self, *given):
        super().__init__(*given)
        self.promised = {}

    def record(self, admission):
        for job in (self.waiting[job_id] for job_id in list(admission.reserved)[:1] if job_id in admission.passed):
            # An earlier job that only its owner's limit holds back may yet go first.
            is_oldest = not any(other.user == job.user and other.number < job.number for other in self.waiting.values())
            if is_oldest and self.passed[:1] in ([], [job.id]):
                self.promised.setdefault(job.id, admission.reserved[job.id])
        changed = super().record(admission)
        assert changed or all(self.live.in_use(limit) <= limit.most for limit in list(self.live.by_limit))
        return changed


@pytest.mark.parametrize("site", SITES)
@pytest.mark.parametrize("seed", SEEDS)
def test_the_first_job_starts_no_later_for_all_that_go_past_it(site, seed):
    """Beside the same queue with nothing behind that job. The running jobs take all their time."""
    chance, (capacity, shares), passes = random.Random(seed), SITES[site], 0
    for _ in range(8):
        running = [draw_job(chance, number, 0, "xyz", to_the_limit=True) for number in range(1, 5)]
        first = Spec("first", KUBERNETES, gpus=4, nodes=chance.choice([1, 2]), priority=1, time=HOUR)
        ahead = [*running, SimulatedJob(5, "a", first, MINUTE, HOUR)]
        behind = [draw_job(chance, number, MINUTE * (number // 4)) for number in range(6, 30)]
        alone, crowded = unstarted(ahead), unstarted(ahead + behind)
        for jobs in (alone, crowded):
            Watched(capacity, Policy(shares=shares)).run(jobs)
        assert crowded[4].started_at <= alone[4].started_at
        passes += sum(job.started_at < crowded[4].started_at for job in crowded[5:])
    assert passes


@pytest.mark.parametrize("site", SITES)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_job_that_was_passed_starts_by_the_time_that_was_kept_for_it(site, seed):
    chance, (capacity, shares) = random.Random(seed), SITES[site]
    times = sorted(chance.randrange(12 * HOUR) for _ in range(80))
    jobs, simulation = (
        [draw_job(chance, *pair) for pair in enumerate(times, 1)],
        Watched(capacity, Policy(shares=shares)),
    )
    simulation.run(jobs)
    assert simulation.promised and not simulation.waiting
    assert not [job.number for job in jobs if job.started_at > simulation.promised.get(job.id, job.started_at)]


@pytest.mark.parametrize("site", SITES)
@pytest.mark.parametrize("seed", SEEDS)
def test_no_job_starves_in_an_endless_stream_of_small_ones(site, seed):
    """The large job's owner adds to the stream, and so never has the least usage for long."""
    chance, (capacity, shares) = random.Random(seed), SITES[site]
    policy = Policy(shares=Shares(shares.cluster, shares.per_user, usage_window=2 * HOUR))
    small = Spec("small", KUBERNETES, gpus=1, time=chance.choice([30 * MINUTE, None]))
    stream = [
        SimulatedJob(number, chance.choice("aaabc"), small, number * 100 * SECOND, chance.randrange(10, 30) * MINUTE)
        for number in range(1, 300)
    ]
    large = stream[30] = SimulatedJob(31, "a", Spec("large", KUBERNETES, gpus=4, nodes=2), 31 * 100 * SECOND, MINUTE)
    simulation = Watched(capacity, policy)
    simulation.run(stream, until=4 * HOUR)
    assert large.started_at and stream[-1].submitted_at > large.started_at
