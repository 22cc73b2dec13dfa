"""When a job is next worth a look, and how soon an action may be repeated. None of this needs to survive a crash."""

from dataclasses import dataclass

from jobtracker.domain.decide import Action, Reap, limit_expires_at
from jobtracker.domain.facts import LogReport, Wait
from jobtracker.domain.job import Job
from jobtracker.domain.states import State
from jobtracker.domain.units import SECOND, Millis

_FIRST_PAUSE, _LONGEST_PAUSE = SECOND // 20, 8 * SECOND
_WHILE_STEADY, _WHILE_UNSETTLED, _FOR_EACH_JOB = 10 * SECOND, SECOND, SECOND // 50


@dataclass(frozen=True, slots=True)
class Answer:
    """What an action found out, for the next decision to use."""

    handles: dict[str, str] | None = None
    logs: LogReport | None = None
    reaped: bool = False
    blocked: Wait | None = None


@dataclass(slots=True)
class Pace:
    backend: str | None = None
    version: int = -1
    look_at: Millis = 0
    answer: Answer | None = None
    # The attempt that the answer is about. Between two passes of a command, another reconciler may move the job on.
    attempt: int = 0
    action: Action | None = None
    act_at: Millis = 0
    pause: Millis = 0
    # How far the backend's clock, by which limits go, was ahead of ours at the last look.
    clock_offset: Millis = 0

    def hasten(self) -> None:
        """The backend has news of the job, which may be the deletion that reaping waits for."""
        self.look_at = 0
        if isinstance(self.action, Reap):
            self.act_at = 0

    def may_take(self, action: Action, now: Millis) -> bool:
        return action != self.action or not now < self.act_at <= now + _LONGEST_PAUSE

    def took(self, action: Action, now: Millis) -> None:
        self.pause = min(2 * self.pause, _LONGEST_PAUSE) if action == self.action else _FIRST_PAUSE
        self.action, self.act_at = action, now + self.pause

    def looked(self, job: Job, now: Millis, *, waiting_to_act: bool, among: int) -> None:
        """`among` is the number of jobs under way. News of a job brings a look at once, however many there are."""
        steady = job.state is State.RUNNING and not (job.spec.stall or job.attempt.stop or job.attempt.outcome)
        pause = _WHILE_STEADY if steady else min(max(_WHILE_UNSETTLED, among * _FOR_EACH_JOB), _WHILE_STEADY)
        expiry = limit_expires_at(job)
        times = [now + pause, None if expiry is None else expiry - self.clock_offset]
        times.append(self.act_at if waiting_to_act else None)
        self.version, self.look_at = job.version, min(at for at in times if at is not None and at > now)

    def is_due(self, version: int, now: Millis) -> bool:
        # The second test covers a clock that was set back.
        return self.answer is not None or version != self.version or not now < self.look_at <= now + _WHILE_STEADY
