"""What `why` says of a job that waits: what is before it, and when it starts."""

import json

from jobtracker.domain.errors import plural, some_of
from jobtracker.domain.states import JobId, Phase, Reason
from jobtracker.domain.times import format_utc
from jobtracker.domain.units import SECOND, Millis, format_duration
from jobtracker.queries.events import stored_spec
from jobtracker.queries.pause import pause_of
from jobtracker.queries.queue_order import Ahead, QueueOrder
from jobtracker.queries.view import StoreView

_NAMED = 5
_RUNNING = """
    SELECT number, task, time_limit IS NULL FROM jobs INDEXED BY jobs_by_phase
    WHERE phase = 'live' AND state = 'RUNNING' AND backend = ? AND total_gpus >= ?
    ORDER BY time_limit IS NULL, running_since + time_limit, number, task
"""
_NAMESAKES = """
    SELECT DISTINCT other.number FROM jobs own, submissions s, jobs other INDEXED BY jobs_by_phase
    WHERE own.number = ? AND own.task = ? AND s.number = own.number
    AND EXISTS (SELECT 1 FROM json_each(s.depends_on) WHERE value = 0)
    AND other.phase NOT NULL AND other.number < own.number AND other.user = own.user AND other.name = own.name
    ORDER BY 1
"""


def facts_of_waiting(view: StoreView, job_id: JobId, now: Millis) -> list[str]:
    query = "SELECT phase, lane, rank, reason, backend, total_gpus FROM jobs WHERE number = ? AND task = ?"
    phase, lane, rank, reason, backend, gpus = view.rows(query, job_id)[0]
    if phase == Phase.BLOCKED:
        namesakes = [str(number) for (number,) in view.rows(_NAMESAKES, job_id)]
        return [f"earlier jobs of its name that have not ended: {some_of(namesakes)}"] if namesakes else []
    order = QueueOrder(view, now)
    if not lane and job_id not in order.offers:
        return []
    facts = _place_in_lane(view, job_id, lane, rank, len(order.offers)) if lane else []
    if (pause := pause_of(view)) and (reason != Reason.PAUSED or pause.at <= now):
        facts.append(pause.describe(now))
    if reason in (Reason.BUDGET, Reason.PAUSED) or (lane and reason == Reason.UNSCHEDULABLE):
        return facts
    ahead = order.ahead_of(job_id)
    facts += _jobs_ahead(ahead)
    if ahead.first:
        facts += _too_long_to_pass(view, order, job_id, ahead.first[0][0], now)
    return facts + _start(view, order.start_of(job_id), backend, bool(gpus), now)


def _place_in_lane(view: StoreView, job_id: JobId, lane: str, rank: int, offers: int) -> list[str]:
    """Only the jobs at the head of a lane have their reason on record, so the others are told the head's."""
    query = "SELECT total((rank, number, task) <= (?, ?, ?)), count(*) FROM jobs WHERE lane = ?"
    place, own = view.rows(query, [rank, *job_id, lane])[0]
    everyone = offers + view.value("SELECT count(*) FROM jobs WHERE lane IS NOT NULL")
    # A task that only its array's throttle holds has no event of its own.
    query = """SELECT message FROM (SELECT * FROM jobs WHERE lane = ? ORDER BY rank, number, task LIMIT 1)
        WHERE reason IN (?, ?) AND version > 0"""
    head = [message for (message,) in view.rows(query, [lane, Reason.LIMIT, Reason.QUOTA])]
    return [*head, f"place {place:.0f} of {own} in the queue of {json.loads(lane)[1]}; {everyone} wait in all"]


def _jobs_ahead(ahead: Ahead) -> list[str]:
    if not (named := ahead.first[:_NAMED]):
        return [f"{plural(ahead.jobs, 'job')} ahead of it" if ahead.jobs else "no job is ahead of it"]
    names = ", ".join(str(one) if tasks == 1 else f"{one.number} ({tasks:,} tasks)" for one, tasks in named)
    more = ahead.jobs - sum(tasks for _, tasks in named)
    return [f"ahead of it: {names}" + (f" and {more:,} more" if more > 0 else "")]


def _too_long_to_pass(view: StoreView, order: QueueOrder, job_id: JobId, first: JobId, now: Millis) -> list[str]:
    """Says why it may wait beside idle room. Only a job that needs more than this one can leave any."""
    if (at := order.start_of(first)) is None or (left := (at - now) // SECOND * SECOND) <= 0:
        return []
    query = (
        "SELECT coalesce(total_gpus, 0), coalesce(cpus * nodes, 0), time_limit FROM jobs WHERE number = ? AND task = ?"
    )
    (gpus, cpus, limit), (its_gpus, its_cpus, _) = view.rows(query, job_id)[0], view.rows(query, first)[0]
    grace = stored_spec(view, job_id.number).get("grace") or 0
    is_smaller = gpus < its_gpus if gpus else not its_gpus and cpus < its_cpus
    if not is_smaller or (limit is not None and limit + grace < left):
        return []
    fact = f"room that is kept for job {first} goes only to jobs whose limit and grace end within"
    return [f"{fact} {format_duration(left)}; `jobtracker update {job_id} --time` sets its limit"]


def _start(view: StoreView, at: Millis | None, backend: str, wants_gpus: bool, now: Millis) -> list[str]:
    running = [(str(JobId(*row[:2])), row[2]) for row in view.rows(_RUNNING, [backend, int(wants_gpus)])]
    kind = "running with GPUs" if wants_gpus else "running"
    facts = [f"{kind}, the first to end first: {some_of([name for name, _ in running])}"] if running else []
    if at is not None:
        at = -(-at // SECOND) * SECOND
        left = f", in {format_duration((at - now) // SECOND * SECOND)}" if at >= now + SECOND else ""
        return [*facts, f"latest start, unless other jobs go before it: {format_utc(at)}{left}"]
    if unlimited := [name for name, has_no_limit in running if has_no_limit]:
        facts.append(f"no latest start is known; running with no time limit: {some_of(unlimited)}")
    return facts
