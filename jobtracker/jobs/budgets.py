"""Keep a job's time limit within the monthly budgets of GPU-hours, when it is submitted and when it is changed."""

from collections.abc import Callable, Sequence

from jobtracker.domain.errors import UserError
from jobtracker.domain.job import Job
from jobtracker.domain.policy import Shares
from jobtracker.domain.queue.budgets import by_scope, committed
from jobtracker.domain.queue.limits import allowances_of
from jobtracker.domain.queue.needs import lane_for, needs_of
from jobtracker.domain.spec import Spec
from jobtracker.domain.states import Phase
from jobtracker.domain.units import HOUR, Millis, plain_number
from jobtracker.store import worklist
from jobtracker.store.monthly_usage import MonthlyUsage, month_of
from jobtracker.store.writer import Store


def check_fits_a_month(spec: Spec, user: str, limit: Millis, shares: Shares) -> None:
    hours = needs_of(spec).total("gpus") * limit / HOUR
    for scope, budget in _budgets(spec, user, shares).items():
        if hours > budget:
            raise UserError(
                f"time: this job could take {_figure(hours)} GPU-hours, and {scope} has {plain_number(budget)} a "
                "month. Ask for a shorter --time or fewer GPUs."
            )


def check_new_limits(
    store: Store, jobs: Sequence[Job], limit_of: Callable[[Job], Millis], shares: Shares, now: Millis
) -> None:
    """Admission checks a job that still waits. One that has its GPUs may get no more time than is left.

    `jobs` are of one submission, and include all of those to be changed that are live.
    """
    budgets = _budgets(jobs[0].spec, jobs[0].user, shares) if jobs else {}
    if not budgets or not (jobs := [job for job in jobs if needs_of(job.spec).total("gpus")]):
        return
    for job in jobs:
        check_fits_a_month(job.spec, job.user, limit_of(job), shares)
    with store.snapshot():
        holders = [job for job in map(store.load, worklist.in_phase(store, Phase.LIVE)) if _holds_gpus(job)]
        used = MonthlyUsage(store.db).at(now)
    used += committed(((job, needs_of(job.spec).total("gpus")) for job in holders), month_of(now), now)
    changed = ((job, job.time_limit) for job in jobs if job.live and _holds_gpus(job) and job.time_limit)
    more = sum(needs_of(job.spec).total("gpus") * (limit_of(job) - limit) for job, limit in changed) / HOUR
    spent = by_scope(used, shares)
    for scope, budget in budgets.items():
        if more > (left := max(budget - spent.get(scope, 0) / HOUR, 0)):
            raise UserError(
                f"time: that would take {_figure(more)} more GPU-hours, and {scope} has {_figure(left)} left this "
                "month. Ask for less, or ask an admin for a larger budget."
            )


def _budgets(spec: Spec, user: str, shares: Shares) -> dict[str, float]:
    allowances = allowances_of(lane_for(spec, user), shares)
    return {scope: one.monthly_gpu_hours for scope, _, one in allowances if one.monthly_gpu_hours is not None}


def _holds_gpus(job: Job) -> bool:
    attempt = job.attempt
    return job.spec.managed and not attempt.outcome and (attempt.admitted_at is not None or bool(attempt.node_names))


def _figure(hours: float) -> float:
    return plain_number(round(hours, 3))
