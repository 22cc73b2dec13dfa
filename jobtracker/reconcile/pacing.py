"""When a job is next checked, and how soon an action on it may be repeated. None of this needs to survive a crash."""

from dataclasses import dataclass

from jobtracker.domain.decide import Action, Reap, limit_expires_at
from jobtracker.domain.facts import LogReport, Wait
from jobtracker.domain.job import Job
from jobtracker.domain.states import State
from jobtracker.domain.units import SECOND, Millis

# The delay before the same action is taken again. It doubles each time.
_FIRST_DELAY, _LONGEST_DELAY = SECOND // 20, 8 * SECOND
# The time between checks of a job of which there is no news. A job that simply runs gets the longest. Any other gets
# the shortest, or more if there are so many jobs that checking them all would keep the reconciler busy.
_SHORTEST_INTERVAL, _LONGEST_INTERVAL = SECOND, 10 * SECOND
_INTERVAL_PER_JOB = SECOND // 50


@dataclass(frozen=True, slots=True)
class Reply:
    """What the backend replied to an action, for the next decision to use."""

    handles: dict[str, str] | None = None
    logs: LogReport | None = None
    reaped: bool = False
    blocked: Wait | None = None


@dataclass(slots=True)
class Pace:
    """What the reconciler remembers of one job from round to round."""

    backend: str | None = None
    # The job's version at the last check, and when the next check is due.
    version: int = -1
    check_at: Millis = 0
    # The last action, and its reply until that has been used.
    action: Action | None = None
    reply: Reply | None = None
    # The attempt that those are about. Between two passes of a command, another reconciler may begin a new one.
    attempt: int = 0
    repeat_at: Millis = 0
    repeat_delay: Millis = 0
    # How far the backend's clock, by which limits go, was ahead of ours at the last check.
    clock_offset: Millis = 0

    def is_due(self, version: int, now: Millis) -> bool:
        """Whether to check the job now. `version` is the one that it has in the store."""
        # The upper bound allows for a clock that was set back.
        return self.reply is not None or version != self.version or not now < self.check_at <= now + _LONGEST_INTERVAL

    def may_take(self, action: Action, now: Millis) -> bool:
        return action != self.action or not now < self.repeat_at <= now + _LONGEST_DELAY

    def record_news(self) -> None:
        """The backend has news of the job, which may be the deletion that reaping waits for."""
        self.check_at = 0
        if isinstance(self.action, Reap):
            self.repeat_at = 0

    def record_action(self, job: Job, action: Action, reply: Reply, now: Millis) -> None:
        self.repeat_delay = min(2 * self.repeat_delay, _LONGEST_DELAY) if action == self.action else _FIRST_DELAY
        self.action, self.repeat_at = action, now + self.repeat_delay
        self.reply, self.attempt = reply, len(job.attempts)

    def record_check(self, job: Job, now: Millis, *, waiting_to_act: bool, jobs_under_way: int) -> None:
        """Set the next check: after an interval, or sooner if the time limit expires or an action may be repeated."""
        steady = job.state is State.RUNNING and not (job.spec.stall or job.attempt.stop or job.attempt.outcome)
        unsteady_interval = min(max(jobs_under_way * _INTERVAL_PER_JOB, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)
        times = [now + (_LONGEST_INTERVAL if steady else unsteady_interval)]
        if (expiry := limit_expires_at(job)) is not None:
            times.append(expiry - self.clock_offset)
        if waiting_to_act:
            times.append(self.repeat_at)
        self.version, self.check_at = job.version, min(at for at in times if at > now)
