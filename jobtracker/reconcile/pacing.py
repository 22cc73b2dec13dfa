"""When a job is next checked, and how soon an action on it may be repeated. None of this needs to survive a crash."""

from dataclasses import dataclass

from jobtracker.domain.decide import Action, Reap, limit_expires_at, warning_due_at
from jobtracker.domain.job import Job
from jobtracker.domain.states import State
from jobtracker.domain.units import SECOND, Millis
from jobtracker.reconcile.errands import Errand, Reply

# The delay before the same action is taken again. It doubles each time.
_FIRST_DELAY, _LONGEST_DELAY = SECOND // 20, 8 * SECOND
# The time between checks of a job of which there is no news. A job that simply runs gets the longest. Any other gets
# the shortest, or more if there are so many jobs that checking them all would keep the reconciler busy.
_SHORTEST_INTERVAL, LONGEST_INTERVAL = SECOND, 10 * SECOND
_INTERVAL_PER_JOB = SECOND // 50
# From here on, `idle_gpu` is kept closely enough by the longest interval.
_LONG_IDLE_LIMIT = 12 * LONGEST_INTERVAL


@dataclass(slots=True)
class Pace:
    """What the reconciler remembers of one job from round to round."""

    # The job as of the last check, and when the next check is due.
    job: Job | None = None
    check_at: Millis = 0
    # When its time limit expires, by our clock.
    limit_at: Millis | None = None
    idle_limit: Millis | None = None
    # The last errand, the job as that saw it, and the reply until it has been used.
    errand: Errand | None = None
    errand_job: Job | None = None
    reply: Reply | None = None
    # It became due while its errand was under way, or before the reply was used.
    overdue: bool = False
    # The last action that was answered, and when it may be taken again.
    action: Action | None = None
    repeat_at: Millis = 0
    repeat_delay: Millis = 0
    # How far the backend's clock, by which limits go, was ahead of ours at the last check.
    clock_offset: Millis = 0
    # Why the job is set aside, as last logged.
    logged_error: str | None = None

    def may_take(self, action: Action, now: Millis) -> bool:
        return action != self.action or not now < self.repeat_at <= now + _LONGEST_DELAY

    def record_news(self, *, is_certain: bool) -> None:
        """The backend has news of the job, or may have. That may be the deletion that reaping waits for."""
        self.overdue |= self.reply is not None
        if is_certain and isinstance(self.action, Reap):
            self.repeat_at = 0

    def record_reply(self, reply: Reply, now: Millis) -> None:
        self.reply = reply
        if isinstance(action := self.errand, Action):
            self.repeat_delay = min(2 * self.repeat_delay, _LONGEST_DELAY) if action == self.action else _FIRST_DELAY
            self.action, self.repeat_at = action, now + self.repeat_delay

    def take_reply(self, job: Job) -> Reply:
        """The reply to the last errand, once, and only as far as it still holds for the job."""
        reply, self.reply, asked = self.reply, None, self.errand_job
        # Between two passes of a command, another reconciler may begin a new attempt.
        if asked is None or _latest_attempt(asked) != _latest_attempt(job):
            self.action = None
            return Reply()
        if reply and (reply.seen or reply.logs) and asked.version != job.version:
            return Reply()
        return reply or Reply()

    def record_check(self, job: Job, now: Millis, *, waiting_to_act: bool, jobs_under_way: int) -> None:
        """Set the next check: after an interval, or sooner if the time limit expires or an action may be repeated."""
        expiry = limit_expires_at(job)
        self.job, self.limit_at = job, None if expiry is None else expiry - self.clock_offset
        steady = job.state is State.RUNNING and not (job.spec.stall or job.attempt.stop or job.attempt.outcome)
        steady &= not self.idle_limit or self.idle_limit >= _LONG_IDLE_LIMIT
        steady &= self.limit_at is None or now < self.limit_at
        unsteady_interval = min(max(jobs_under_way * _INTERVAL_PER_JOB, _SHORTEST_INTERVAL), LONGEST_INTERVAL)
        self.check_at = now + (LONGEST_INTERVAL if steady else unsteady_interval)
        warning = warning_due_at(job)
        # The cluster's clock is known to about a second, so the check for a warning may have to be made again.
        warn_at = None if warning is None else max(warning - self.clock_offset, now + _FIRST_DELAY * 4)
        for at in (self.limit_at, warn_at, self.repeat_at if waiting_to_act else None):
            if at is not None and now < at < self.check_at:
                self.check_at = at


def _latest_attempt(job: Job) -> tuple[int, Millis] | None:
    """The number alone will not do, since an attempt that found no shell is made again under it."""
    return (job.attempt.number, job.attempt.planned_at) if job.attempts else None
