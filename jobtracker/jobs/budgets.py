"""Keep a job's time limit within the monthly budgets of GPU-hours, when it is submitted and when it is changed."""

from jobtracker.domain.errors import UserError
from jobtracker.domain.job import Job
from jobtracker.domain.policy import Shares
from jobtracker.domain.queue.budgets import by_scope, committed
from jobtracker.domain.queue.limits import allowances_of
from jobtracker.domain.queue.needs import lane_for, needs_of
from jobtracker.domain.spec import Spec
from jobtracker.domain.states import NO_TASK, JobId, Phase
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


def check_new_limit(store: Store, job_id: JobId, limit: Millis, shares: Shares, now: Millis) -> None:
    """Admission checks a job that still waits. One that has its GPUs may get no more time than is left."""
    submitted = store.submission(job_id.number).submitted
    gpus, budgets = needs_of(submitted.spec).total("gpus"), _budgets(submitted.spec, submitted.user, shares)
    if not (gpus and budgets):
        return
    check_fits_a_month(submitted.spec, submitted.user, limit, shares)
    with store.snapshot():
        holders = [job for job in map(store.load, worklist.in_phase(store, Phase.LIVE)) if _holds_gpus(job)]
        used = MonthlyUsage(store.db).at(now)
    used += committed(((job, needs_of(job.spec).total("gpus")) for job in holders), month_of(now), now)
    changed = (job for job in holders if job.id.number == job_id.number and job_id.task in (NO_TASK, job.id.task))
    more = gpus * sum(limit - job.time_limit for job in changed if job.time_limit) / HOUR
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
