"""`squeue` and `sacct`, which tools poll, on a large store with a day's jobs added."""

import random
import shutil
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

from jobtracker.domain import events as ev
from jobtracker.domain.slurm.batch import Batch
from jobtracker.domain.spec import KUBERNETES, Spec
from jobtracker.domain.units import DAY, GIB
from jobtracker.files.home import clock
from jobtracker.store.writer import Store
from scripts.benchmarks.commands import floor_of
from scripts.benchmarks.large_store import life
from scripts.benchmarks.measure import Row, command, compare, require
from scripts.scratch import PROGRAM, Site

_PAIRS = 51
_SPEC = Spec(
    "train",
    KUBERNETES,
    script="#!/bin/bash\n" + "srun python train.py --config a/long/path/to/the/settings.yaml\n" * 30,
    cpus=4,
    mem=8 * GIB,
    time=DAY,
    batch=Batch(cpus_on_node=4, output="/home/ann/slurm-%j.out", partition="main"),
)
# How many of a job's batches of events it has had.
_WAITING, _RUNNING, _ENDED = 0, 2, None


def slurm_listings(scratch: Path, large: Path, tasks: int = 100_000) -> Iterator[Row]:
    site = Site(scratch, home=shutil.copytree(large, scratch / "large"))

    def row(name: str, words: str, lines: int, target: float | None = 1.5) -> Row:
        found = site.run("slurm", *words.split()).count("\n")
        require(found == lines, f"`{words}` printed {found} lines, and not {lines}")
        return compare(name, command([PROGRAM, "slurm", *words.split()], site.env), floor_of(site), target, _PAIRS)

    last = _add(site, "ann", [_WAITING] * 25 + [_RUNNING] * 25 + [_ENDED] * 25)
    yield row("squeue, 50 jobs", "squeue -h", 50)
    yield row("sacct, today's 75 jobs", "sacct -n -u ann", 125)
    yield row("sacct -j, one job", f"sacct -XnP -o JobID,State,NodeList -j {last}", 1)
    site.run("submit", "--array", f"1-{tasks}", "--image", "busybox", "true")
    yield row(f"squeue, also {tasks:,} waiting tasks", "squeue -h", 51)
    yield row(f"sacct, also {tasks:,} waiting tasks", "sacct -n -a", 126)
    _add(site, "bob", [_WAITING] * 4500 + [_RUNNING] * 500)
    yield row("squeue -u, beside 5,000 jobs of others", "squeue -h -u ann", 50, None)
    yield row("squeue, 5,000 jobs", "squeue -h -u bob", 5000, None)


def _add(site: Site, user: str, stages: list[int | None]) -> int:
    """Returns the number of the last job."""
    dice, number = random.Random(1), 0
    with closing(Store(site.home)) as store, store.transaction("reconciler", now := clock()) as transaction:
        for stage in stages:
            transaction.now = now
            submission = transaction.submit(ev.Submitted(f"{dice.getrandbits(40):010x}", user, _SPEC))
            job = submission.job(submission.tasks[0])
            for transaction.now, events in islice(life(job, dice, now), stage):
                job = transaction.append(job, events)
            number = job.id.number
    return number
