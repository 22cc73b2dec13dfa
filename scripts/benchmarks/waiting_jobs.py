"""What jobs that only wait cost the others, and what it costs to end their wait."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from scripts.benchmarks.big_changes import longest_request_beside
from scripts.benchmarks.measure import Row, compare, cpu_seconds, timed
from scripts.scratch import Site, until

_TRUE, _SLEEP = {"command": ["true"]}, {"command": ["sleep", "1h"]}
_LATER = _TRUE | {"begin": "now+1h"}
_LIMITS = "limits = { per_account.jobs = 1, per_user.jobs = 1000 }"
_POLL_SECONDS = 0.05


def beside_waiting_jobs(
    scratch: Path, large: Path, accounts: int = 200, singletons: int = 5000, tasks: int = 100_000
) -> Iterator[Row]:
    # One job of each account, one singleton and one task are running. Either way, two CPUs are free.
    running = accounts + 2
    alone = Site(scratch / "alone", f"local.cpus = 2\n{_LIMITS}")
    crowded = Site(scratch / "crowded", f"local.cpus = {running + 2}\n{_LIMITS}")
    crowded.submit([_SLEEP | {"account": f"account-{n}"} for n in range(accounts)] * 2)
    crowded.submit([_SLEEP | {"name": "nightly", "dependency": "singleton"}] * (singletons + 1))
    script = '[ "$JOBTRACKER_ARRAY_INDEX" = 1 ] || exec sleep 1h'
    (array,) = crowded.submit([{"command": ["sh", "-c", script], "array": f"1-{tasks}%1"}])
    crowded.submit([_TRUE | {"dependency": f"afterany:{array}"}])
    with _daemon(alone) as alone_pid, _daemon(crowded) as crowded_pid:
        until(lambda: crowded.count("state = 'SUCCEEDED'") and crowded.count("state = 'RUNNING'") == running, 1)
        work, baseline = partial(_cpu_for_jobs, crowded, crowded_pid), partial(_cpu_for_jobs, alone, alone_pid)
        row = compare("CPU for 100 jobs beside waiting ones", work, baseline, 1.5, 9)
        found = [crowded.count(where) for where in ("state = 'RUNNING'", "reason = 'Limit'", "reason = 'Dependency'")]
        if found != [running, accounts + tasks - 2, singletons + 1]:
            raise RuntimeError(f"the other jobs did not stay as they were: {found} are running, limited and blocked")
    yield row


def ending_waits(scratch: Path, large: Path, links: int = 2000, tasks: int = 100_000) -> Iterator[Row]:
    site = Site(scratch, "local.cpus = 1")
    # It takes the only CPU, so that jobs that become ready stay queued.
    site.submit([_SLEEP])
    with _daemon(site):
        long, short = partial(_cancel_chain, site, links), partial(_cancel_chain, site, links // 10)
        yield compare(f"cancel of a chain of {links:,}, to a tenth", long, short, 10, 3)
        for kind, where in (("afterany", "phase = 'queued'"), ("afterok", "reason = 'DependencyFailed'")):
            (head,) = site.submit([_LATER])
            (array,) = site.submit([_TRUE | {"array": f"1-{tasks}", "dependency": f"{kind}:{head}"}])
            work = _then_all(partial(site.run, "cancel", head), site, array, where, tasks)
            yield Row(f"longest request as {kind} settles", longest_request_beside(site, work), 1)
        (array,) = site.submit([_TRUE | {"array": f"1-{tasks}", "begin": "now+10s"}])
        work = _then_all(lambda: None, site, array, "phase = 'queued'", tasks)
        yield Row("longest request as a delay ends", longest_request_beside(site, work), 1)


@contextmanager
def _daemon(site: Site) -> Iterator[int]:
    """Yields its process id, and leaves no job running."""
    with site.daemon() as pid:
        try:
            yield pid
        finally:
            site.run("cancel", "--state", "PENDING,RUNNING,SUSPENDED")
            until(site.is_done, 0.5)


def _cpu_for_jobs(site: Site, pid: int) -> float:
    before = cpu_seconds(pid)
    first = site.submit([_TRUE] * 100)[0]
    until(lambda: not site.count(f"number >= {first} AND (+phase IS NOT NULL OR +due_at IS NOT NULL)"), _POLL_SECONDS)
    seconds = cpu_seconds(pid) - before
    if (succeeded := site.count(f"number >= {first} AND state = 'SUCCEEDED'")) != 100:
        raise RuntimeError(f"{succeeded} of 100 jobs succeeded")
    return seconds


def _cancel_chain(site: Site, links: int) -> float:
    head = int(site.submit([_LATER])[0])
    site.submit([_TRUE | {"dependency": f"afterok:{number}"} for number in range(head, head + links)])

    def cancel() -> None:
        site.run("cancel", str(head))
        until(lambda: site.count(f"number = {head + links} AND state = 'CANCELLED'"))

    seconds = timed(cancel)()
    if (cancelled := site.count(f"number > {head} AND reason = 'DependencyFailed'")) != links:
        raise RuntimeError(f"{cancelled} of {links} jobs were cancelled")
    return seconds


def _then_all(begin: Callable[[], object], site: Site, array: str, where: str, tasks: int) -> Callable[[], None]:
    def work() -> None:
        begin()
        until(lambda: site.count(f"number = {array} AND {where}") == tasks, 0.5, 120)

    return work
