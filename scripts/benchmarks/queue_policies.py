"""The same seeded jobs under three policies, on eight nodes of eight GPUs."""

import math
import random
from collections.abc import Iterator
from pathlib import Path
from statistics import median, quantiles

from jobtracker.domain.policy import Policy
from jobtracker.domain.spec import KUBERNETES, Spec
from jobtracker.domain.units import DAY, HOUR, MINUTE, SECOND
from scripts.benchmarks.measure import Row, require
from scripts.benchmarks.simulated_queue import Admitting, FirstCome, FirstRelease, SimulatedJob, gpu_nodes, unstarted

JOBS, SEED, NODES, USERS = 10_000, 1, 8, 12
# The GPU time that is submitted, as a share of what the nodes have.
LOAD = 0.95
# In a hundred jobs, how many ask for each number of GPUs.
SIZES = {0: 10, 1: 45, 2: 15, 4: 13, 8: 12, 16: 4, 32: 1}
TIME_LIMITS = [15 * MINUTE, 30 * MINUTE, HOUR, 2 * HOUR, 4 * HOUR, 8 * HOUR, 12 * HOUR, DAY, 2 * DAY]


def workload(count: int = JOBS, seed: int = SEED, load: float = LOAD) -> list[SimulatedJob]:
    chance, drawn = random.Random(seed), []
    for _ in range(count):
        (gpus,) = chance.choices(list(SIZES), list(SIZES.values()))
        runs_for = round(min(max(chance.lognormvariate(math.log(30 * MINUTE), 1.4), 10 * SECOND), DAY))
        guess = runs_for * chance.uniform(1.5, 10)
        limit = next((limit for limit in TIME_LIMITS if limit >= guess), TIME_LIMITS[-1])
        each = min(gpus, 8)
        spec = Spec("job", KUBERNETES, gpus=each, nodes=max(gpus // 8, 1), cpus=4 * (each or 1), time=limit)
        (user,) = chance.choices(range(USERS), [1 / rank for rank in range(1, USERS + 1)])
        drawn.append((f"user-{user}", spec, runs_for))
    period = sum(spec.demand.gpus * runs_for for _, spec, runs_for in drawn) / (8 * NODES * load)
    times = sorted(round(chance.uniform(0, period)) for _ in drawn)
    return [
        SimulatedJob(number, user, spec, at, runs_for)
        for number, (at, (user, spec, runs_for)) in enumerate(zip(times, drawn, strict=True), 1)
    ]


def queue_policies(_scratch: Path, _large: Path) -> Iterator[Row]:
    given, medians = workload(), []
    for name, kind in {"first come": FirstCome, "first release": FirstRelease, "admit": Admitting}.items():
        jobs, simulation, is_ours = unstarted(given), kind(gpu_nodes(NODES), Policy()), kind is Admitting
        simulation.run(jobs)
        require(not simulation.waiting, f"under {name}, {len(simulation.waiting)} jobs never started")
        waits, idle = [job.wait / MINUTE for job in jobs], 100 * (1 - simulation.use_while_work_waits)
        yield Row(f"{name}: GPUs idle while work waits", idle, 10 if is_ours else None, unit="%")
        yield Row(f"{name}: median wait", median(waits), round(min(medians), 1) if is_ours else None, unit="min")
        yield Row(f"{name}: 95th-percentile wait", quantiles(waits, n=20)[-1], None, unit="min")
        largest = [job.wait / MINUTE for job in jobs if job.gpus >= 16]
        yield Row(f"{name}: median wait for 16 GPUs or more", median(largest), None, unit="min")
        medians.append(median(waits))
