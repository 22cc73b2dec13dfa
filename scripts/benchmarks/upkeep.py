"""`store rebuild` and `store verify` on a copy of the large store, while jobs are submitted to it.

The rebuild has the most to do that it can have: every table but the log is emptied first, except for the newest
submission's row, without which no job can be submitted. Then one value is changed, and verify must find that alone.
"""

import json
import shutil
import sqlite3
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from jobtracker.client.connection import Connection
from jobtracker.domain.draft import Draft
from jobtracker.store.tables import PROJECTIONS, SUBMISSIONS
from scripts.benchmarks.measure import Row, timed
from scripts.scratch import Site

_SECONDS_BETWEEN_SUBMITS = 0.25


def upkeep(scratch: Path, large: Path) -> Iterator[Row]:
    site = Site(scratch, home=shutil.copytree(large, scratch / "home"))
    site.run("submit", "--hold", "true")
    jobs = site.count("1")
    with closing(sqlite3.connect(site.home.database, isolation_level=None)) as db:
        (newest,) = db.execute("SELECT max(number) FROM submissions").fetchone()
        for table in PROJECTIONS:
            db.execute(f"DELETE FROM {table.name}" + (f" WHERE number < {newest}" if table is SUBMISSIONS else ""))
    yield from _beside_submits(site, "rebuild", "store rebuild of emptied tables", "rebuilt ")
    if (found := site.count(f"number <= {newest}")) != jobs:
        raise RuntimeError(f"the rebuild made {found} jobs of {jobs}")
    with closing(sqlite3.connect(site.home.database, isolation_level=None)) as db:
        db.execute("UPDATE jobs SET name = 'wrong' WHERE number = ?", [newest // 2])
    yield from _beside_submits(site, "verify", "store verify", f"Job {newest // 2} in the table jobs differs")


def _parse_every_event(database: Path) -> None:
    with closing(sqlite3.connect(database)) as db:
        for row in db.execute("SELECT * FROM events"):
            json.loads(row[-1])


def _beside_submits(site: Site, command: str, name: str, only_line: str) -> Iterator[Row]:
    """The submits are made from this process, so that Python's start is not in their time."""

    def work() -> None:
        done = site.call("store", command)
        if not done.stdout.startswith(only_line) or done.stdout.count("\n") != 1:
            raise RuntimeError(f"store {command}: {done.stdout[-1000:]}{done.stderr[-1000:]}")

    baseline, waits = timed(lambda: _parse_every_event(site.home.database))(), []
    with closing(Connection(str(site.home.root), site.env["JOBTRACKER_CONFIG"])) as connection:
        draft = Draft({"command": ["true"], "hold": True, "name": command})
        submit = timed(lambda: connection.jobs.submit_drafts({"drafts": [draft]}))
        submit()
        with ThreadPoolExecutor(1) as pool:
            working = pool.submit(timed(work))
            while not working.done():
                waits.append(submit())
                time.sleep(_SECONDS_BETWEEN_SUBMITS)
    if site.count(f"phase = 'held' AND name = '{command}'") != 1 + len(waits):
        raise RuntimeError("a submit that was answered is not in the store")
    yield Row(name, working.result(), 5, baseline)
    yield Row("longest submit beside it", max(waits), 5)
