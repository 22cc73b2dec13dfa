"""How much of the monthly budgets of GPU-hours is gone."""

from collections import Counter
from collections.abc import Iterable

from jobtracker.domain.job import Job
from jobtracker.domain.policy import Shares
from jobtracker.domain.queue.limits import allowances_of
from jobtracker.domain.queue.needs import Lane
from jobtracker.domain.units import Millis

# GPU-milliseconds, by backend, user and account.
Used = Counter[tuple[str, str, str | None]]


def committed(holders: Iterable[tuple[Job, float]], month: Millis, now: Millis) -> Used:
    """What live jobs, each with its GPUs, have used since the month began, and what their limits still allow them."""
    used = Used()
    for job, gpus in holders:
        if not job.attempt.outcome:
            ran = job.attempt.ran_until(now)
            time = min(ran, now - month) + max((job.time_limit or 0) - ran, 0)
            used[job.spec.backend, job.user, job.spec.account] += round(gpus * time)
    return used


def by_scope(used: Used, shares: Shares) -> dict[str, float]:
    spent: Counter[str] = Counter()
    for (backend, user, account), time in used.items():
        for scope, _, _ in allowances_of(Lane(backend, user, account), shares):
            spent[scope] += time
    return dict(spent)
