"""Rows that need no cluster."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from pathlib import Path

from jobtracker.queries.columns import JOB_JSON
from scripts.benchmarks.measure import Row, command, compare, megabytes, percent_of_a_core, require, timed
from scripts.scratch import PROGRAM, Site, until

_FLOOR = """
import click, sqlite3, sys
print(sqlite3.connect(sys.argv[1]).execute("SELECT * FROM jobs WHERE number = 1000").fetchall())
"""
_DUMP = """
import sqlite3, sys
rows = sqlite3.connect(sys.argv[1]).execute(sys.argv[2], {"viewer": None, "now": 0})
sys.stdout.writelines(line + "\\n" for (line,) in rows)
"""


def floor_of(site: Site) -> Callable[[], float]:
    return command([sys.executable, "-c", _FLOOR, str(site.home.database)], site.env)


def reading(scratch: Path, large: Path) -> Iterator[Row]:
    site = Site(scratch, home=large)
    floor = floor_of(site)
    failed = site.run("history", "-s", "FAILED", "--limit", "1", "-n", "-o", "id").strip()
    month_end = date.today().replace(day=1)
    month = f"-S {(month_end - timedelta(1)).replace(day=1)} -E {month_end}"
    (total,) = json.loads(site.run("report", "--total", "--json"))
    require(total["idle_gpu_hours"], "the large store has no usage: remove the one that was kept")
    require(json.loads(site.run("usage", failed, "--json"))["cpu_seconds"], "`usage` found nothing")
    for name, words, target in (
        ("history", "history", 1.5),
        ("history -u U -s FAILED -S 30d", "history -u user7 -s FAILED -S 30d", 1.5),
        ("show", f"show {failed}", 1.5),
        ("why", f"why {failed}", 1.5),
        ("usage", f"usage {failed}", 1.5),
        ("report --by user, a month", f"report --by user {month}", 3),
        ("report --by user, the year", "report --by user -S 365d", 10),
    ):
        require(site.run(*words.split()).count("\n") > 1, f"`{words}` found nothing")
        yield compare(name, command([PROGRAM, *words.split()], site.env), floor, target, 101)


def export(scratch: Path, large: Path) -> Iterator[Row]:
    site, words = Site(scratch, home=large), [PROGRAM, "history", "--format", "jsonl"]
    dump = [sys.executable, "-c", _DUMP, str(site.home.database), f"SELECT {JOB_JSON} FROM jobs"]
    with subprocess.Popen(words, env=site.env, stdout=subprocess.PIPE) as process:
        require(sum(1 for _ in process.stdout) == site.count("1"), "the export does not have a line for each job")
    yield compare("all jobs as JSON lines", command(words, site.env), command(dump, site.env), 2, 3)
    with subprocess.Popen(words, env=site.env, stdout=subprocess.DEVNULL) as process:
        peak = 0.0
        while process.poll() is None:
            peak = max(peak, megabytes(process.pid, "VmHWM"))
            time.sleep(0.05)
    yield Row("its peak memory", peak, 100, unit="MB")


def submitting(scratch: Path, large: Path) -> Iterator[Row]:
    site = Site(scratch)
    submit = command([PROGRAM, "submit", "--hold", "--image", "busybox", "true"], site.env)
    bare, sqlmodel = (
        command([sys.executable, "-c", f"import {names}"], site.env) for names in ("click, sqlite3", "sqlmodel")
    )
    yield compare("submit with no daemon", submit, sqlmodel, 1.4, 21)
    floor = floor_of(site)
    yield compare("the same, against the floor", submit, floor, None, 21)
    yield compare("history on a small store", command([PROGRAM, "history"], site.env), bare, 2, 21)
    with site.daemon():
        yield compare("submit through the socket", submit, bare, 2, 21)
    require(site.count("phase = 'held'") == 3 * 21, "not every submit is in the store")
    arrays = [command([PROGRAM, "submit", "--array", f"0-{last}", "true"], site.env) for last in (99999, 9999)]
    yield compare("submit --array 0-99999", *arrays, 10, 3)
    require(site.count("task >= 0") == 3 * 110_000, "not every task is in the store")
    with ThreadPoolExecutor(9) as pool:
        calls = [pool.submit(call) for call in (arrays[0], *[submit] * 24)]
    yield Row("other submits that failed meanwhile", sum(call.exception() is not None for call in calls), 0, unit="")


def local_jobs(scratch: Path, large: Path) -> Iterator[Row]:
    if not shutil.which("parallel"):
        sys.exit("This row needs GNU parallel. Install it, or leave the row out with --only.")
    site = Site(scratch, "local.cpus = 2")
    parallel = ["parallel", "-j2", "--joblog", str(scratch / "joblog"), "true", ":::", *map(str, range(1000))]

    def tracked() -> None:
        site.submit([{"command": ["true"]}] * 1000)
        until(site.is_done, 0.1)

    with site.daemon():
        row = compare("1,000 local jobs", timed(tracked), command(parallel, site.env | {"HOME": str(scratch)}), 1, 5)
    require(site.count("state = 'SUCCEEDED'") == 5000, "not every job succeeded")
    yield row


def idle_daemon(scratch: Path, large: Path) -> Iterator[Row]:
    site = Site(scratch, "local.cpus = 2", shutil.copytree(large, scratch / "large"))

    def run_jobs(thousands: int) -> None:
        for _ in range(thousands):
            first = site.submit([{"command": ["true"]}] * 1000)[0]
            until(site.is_done, 0.2)
            require(site.count(f"number >= {first} AND state = 'SUCCEEDED'") == 1000, "not every job succeeded")

    with site.daemon() as pid:
        time.sleep(2)
        yield Row("idle daemon, CPU", percent_of_a_core(pid, 30), 1, unit="%")
        yield Row("idle daemon, memory", megabytes(pid), 200, unit="MB")
        # Its caches hold 2,000 jobs.
        run_jobs(3)
        before = megabytes(pid)
        run_jobs(10)
        yield Row("its growth over 10,000 local jobs", megabytes(pid) - before, 5, unit="MB")
