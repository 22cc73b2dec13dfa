"""A change to very many jobs: how long it takes, and how long others wait for it."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from pathlib import Path
from statistics import median

from jobtracker.client.connection import Connection
from jobtracker.domain.draft import Draft
from scripts.benchmarks.measure import Row, timed
from scripts.scratch import Site, until

_PAIRS = 3
_SECONDS_BETWEEN_REQUESTS = 0.05


def big_changes(scratch: Path, large: Path, tasks: int = 100_000) -> Iterator[Row]:
    for with_daemon, where in ((False, "no daemon"), (True, "daemon")):
        # Job 1 takes the only CPU, so that the tasks stay queued.
        site = Site(scratch / str(with_daemon), "local.cpus = 1")
        site.run("submit", "sleep", "1h")
        with site.daemon() if with_daemon else nullcontext():
            try:
                yield from _cancelling(site, where, tasks)
            finally:
                site.run("cancel", "1")
                site.call("wait", "1")


def _cancelling(site: Site, where: str, tasks: int) -> Iterator[Row]:
    arrays: list[str] = []

    def submit() -> None:
        arrays.append(site.run("submit", "--array", f"1-{tasks}", "true").strip())

    def cancel() -> None:
        site.run("cancel", arrays[-1])

    submits, cancels, log = [], [], site.folder / "daemon.log"
    for _ in range(_PAIRS):
        submits.append(timed(submit)())
        cancels.append(timed(cancel)())
        # A daemon that is still logging the cancel would slow the next submit, which is the baseline.
        until(lambda: not log.exists() or log.read_text().count(" CANCELLED") >= len(arrays) * tasks, 0.5)
    beside_submit, beside_cancel = longest_request_beside(site, submit), longest_request_beside(site, cancel)
    if (cancelled := site.count("state = 'CANCELLED' AND attempt_count = 0")) != len(arrays) * tasks:
        raise RuntimeError(f"{cancelled} tasks were cancelled before they started, of {len(arrays) * tasks}")
    yield Row(f"cancel of {tasks:,} tasks, {where}", median(cancels), 1, median(submits))
    yield Row("longest request beside it", beside_cancel, 1)
    yield Row("and beside their submission", beside_submit, 1)


def longest_request_beside(site: Site, work: Callable[[], None]) -> float:
    """The requests are submits, made from this process so that Python's start is not in their time."""
    with closing(Connection(str(site.home.root), site.env["JOBTRACKER_CONFIG"])) as connection:
        request = timed(lambda: connection.jobs.submit_drafts({"drafts": [Draft({"command": ["true"], "hold": True})]}))
        request()
        before, seconds = site.count("phase = 'held'"), []
        with ThreadPoolExecutor(1) as pool:
            working = pool.submit(work)
            while not working.done():
                seconds.append(request())
                time.sleep(_SECONDS_BETWEEN_REQUESTS)
            working.result()
    if site.count("phase = 'held'") != before + len(seconds):
        raise RuntimeError("a submit that was answered is not in the store")
    return max(seconds)
