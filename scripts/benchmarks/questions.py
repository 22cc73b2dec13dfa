"""Questions whose plain answer would read much of a large store, and the migration that makes them quick."""

import csv
import json
import random
import shutil
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from itertools import islice
from pathlib import Path

from jobtracker.domain import events as ev
from jobtracker.domain.facts import SUSPENSION
from jobtracker.domain.states import JobId
from jobtracker.files.home import clock
from jobtracker.store.connection import FORMAT_VERSION
from jobtracker.store.writer import Store
from scripts.benchmarks.commands import floor_of
from scripts.benchmarks.large_store import life
from scripts.benchmarks.measure import Row, command, compare, timed
from scripts.scratch import PROGRAM, Site

_FORMAT_1 = Path(__file__).resolve().parents[2] / "tests/store/released/format-1.sql"
_PAIRS = 51
_RUNNING = 100


def _against_floor(site: Site, name: str, words: str, target: float) -> Row:
    return compare(name, command([PROGRAM, *words.split()], site.env), floor_of(site), target, _PAIRS)


def _expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise RuntimeError(f"{what} gave {found}, and not {wanted}")


def questions(scratch: Path, large: Path) -> Iterator[Row]:
    site = Site(scratch, home=large)
    site.env["TZ"] = "UTC"
    end = date.today().replace(day=1)
    start = (end - timedelta(1)).replace(day=1)
    since, until = (datetime.combine(day, time(), UTC).timestamp() * 1000 for day in (start, end))
    # A report by user comes from other tables.
    (total,) = json.loads(site.run(*f"report --by user --total --json -S {start} -E {end}".split()))
    jobs = site.count(f"ended_at >= {since} AND ended_at < {until}")
    for by in ("account", "day", "node"):
        words = f"report --by {by} -S {start} -E {end}"
        rows = json.loads(site.run(*words.split(), "--json"))
        for key in ("cpu_hours", "idle_gpu_hours"):
            _expect(words, round(sum(row[key] or 0 for row in rows) / total[key], 6), 1)
        if by != "node":
            _expect(words, sum(row["jobs"] for row in rows), jobs)
        yield _against_floor(site, f"report --by {by}, a month", words, 3)

    states = site.run("history", "--as-of", "100d", "-n", "-o", "state").split()
    _expect("history --as-of", (len(states), "RUNNING" in states), (50, True))
    yield _against_floor(site, "history --as-of 100d", "history --as-of 100d", 4)
    for node, count in (("gpu-1", 50), ("gone", 0)):
        _expect(f"history --node {node}", len(site.run("history", "--node", node, "-n", "-o", "id").split()), count)
    yield _against_floor(site, "history --node, with no match", "history --node gone", 4)


def big_array(scratch: Path, large: Path, tasks: int = 100_000) -> Iterator[Row]:
    site = Site(scratch, home=shutil.copytree(large, scratch / "large"))
    number = int(site.run("submit", "--array", f"1-{tasks}", "--image", "busybox", "true"))
    stages = {
        "waiting": (range(0), range(0)),
        "half done": (range(1, tasks // 2 + 1), range(tasks // 2 + 1, tasks // 2 + _RUNNING + 1)),
        "finished": (range(tasks // 2 + 1, tasks + 1), range(0)),
    }
    for stage, (ending, starting) in stages.items():
        _run_tasks(site, number, ending, starting)
        unfinished = site.count(f"number = {number} AND phase IS NOT NULL")
        _expect(f"The array, {stage},", unfinished, tasks - max(ending, default=0))
        counts = Counter(json.loads(site.run("show", str(number), "--json"))["task_counts"])
        _expect("show", (counts.total(), counts["RUNNING"] + counts["PENDING"]), (tasks, unfinished))
        _expect("history", site.run("history", "-n").split()[0], f"{number}_[{tasks}]")
        _expect("top", sum(job["tasks"] for job in json.loads(site.run("top", "--json"))["jobs"]), unfinished)
        for words in ("history", "top"):
            yield _against_floor(site, f"{words}, {tasks:,} tasks {stage}", words, 1.5)


def _run_tasks(site: Site, number: int, ending: range, starting: range) -> None:
    dice = random.Random(1)
    with closing(Store(site.home)) as store, store.transaction("reconciler", now := clock()) as transaction:
        for task in ending:
            job = store.load(JobId(number, task))
            if job.live:
                job = transaction.append(job, [ev.WorkEnded(now, SUSPENSION), ev.Requeued(), ev.Reaped()])
            for transaction.now, events in life(job, dice, now):
                job = transaction.append(job, events)
        for task in starting:
            job = store.load(JobId(number, task))
            for transaction.now, events in islice(life(job, dice, now), 2):
                job = transaction.append(job, events)


def migration(scratch: Path, large: Path) -> Iterator[Row]:
    """A copy of the large store is first stripped of all that format 1 lacks."""
    site = Site(scratch, home=shutil.copytree(large, scratch / "large"))

    def report() -> list[list[str]]:
        """Without what was measured, which no store of format 1 has, so that the migration does not look for it."""
        lines = site.run("report", "--by", "node", "--format", "csv", "-S", f"{date.today() - timedelta(400)}")
        heading, *rows = csv.reader(lines.splitlines())
        return [row[: heading.index("cpu_efficiency")] for row in rows]

    before = report()
    with closing(sqlite3.connect(":memory:")) as released, closing(sqlite3.connect(site.home.database)) as db:
        released.executescript(_FORMAT_1.read_text())
        added = set(db.execute(query := "SELECT type, name FROM sqlite_master")) - set(released.execute(query))
        db.executescript("".join(f"DROP {kind} IF EXISTS {name};" for kind, name in added))
        db.executescript(
            "ALTER TABLE jobs DROP total_gpus; ALTER TABLE attempts DROP gpu_type; PRAGMA user_version = 1"
        )
    seconds = timed(lambda: site.run("history"))()
    _expect("The migrated store's report", report(), before)
    yield Row(f"migration from format 1 to {FORMAT_VERSION}", seconds, None)
