"""Which waiting jobs may start: dependencies first, then room."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from jobtracker.domain import events as ev
from jobtracker.domain.errors import UserError, quote, suggest
from jobtracker.domain.facts import Outcome
from jobtracker.domain.job import Job
from jobtracker.domain.policy import Policy
from jobtracker.domain.spec import LOCAL, Dependency
from jobtracker.domain.states import FINAL_STATES, JobId, Reason, State
from jobtracker.domain.units import Millis

SINGLETON = "singleton"
_KINDS = ("afterok", "afternotok", "afterany", SINGLETON)


class Queued(NamedTuple):
    """A submission with tasks that only lack room. `tasks(n)` fetches the first n of them."""

    number: int
    cpus: float
    throttle: int | None
    tasks: Callable[[int], list[JobId]]


def admit(backend: str, queue: Iterable[Queued], live: Iterable[Job], policy: Policy, most: int) -> list[JobId]:
    """Take up to `most` jobs from the head of the queue. Nothing overtakes a job that waits for room."""
    local = backend == LOCAL
    capacity = policy.local_cpus if local else policy.max_active

    def weight(cpus: float | None) -> float:
        # A job that is larger than the machine runs alone rather than never.
        return min(cpus or 1, capacity) if local else 1

    running = [job for job in live if job.spec.backend == backend and job.spec.managed]
    room = capacity - sum(weight(job.spec.cpus) for job in running)
    per_array = Counter(job.id.number for job in running)
    admitted: list[JobId] = []
    for entry in queue:
        allowed = most - len(admitted)
        if entry.throttle is not None:
            allowed = min(allowed, entry.throttle - per_array[entry.number])
        for job_id in entry.tasks(min(allowed, int(room / weight(entry.cpus)) + 2)) if allowed > 0 else ():
            room -= weight(entry.cpus)
            if room < -1e-6:
                return admitted
            admitted.append(job_id)
        if len(admitted) == most:
            break
    return admitted


def plan_attempt(job: Job, target: str | None, policy: Policy) -> ev.AttemptPlanned:
    # Only a pod has a deadline that cannot be raised.
    capped = job.time_limit is not None and job.spec.backend != LOCAL
    return ev.AttemptPlanned(target, (job.time_limit or 0) + policy.max_extension if capped else None)


def parse_dependencies(text: str) -> list[Dependency]:
    if "?" in text:
        raise UserError(f"{quote(text)}: 'any of' dependencies (?) are not supported. Join them with commas.")
    found = []
    for part in text.split(","):
        kind, *targets = re.split(r"\s*:\s*", part.strip())
        if kind not in _KINDS:
            raise UserError(f"{quote(kind)} is not a kind of dependency. {suggest(kind, _KINDS)}")
        if (kind == SINGLETON) == bool(targets):
            raise UserError(f"{quote(part)} is not a dependency. Write it like afterok:12, afterany:12:13 or singleton.")
        found += [Dependency(kind, str(JobId.parse(target))) for target in targets] or [Dependency(kind)]
    return found


def judge_dependencies(states: Mapping[Dependency, frozenset[str]], now: Millis) -> ev.JobEvent | None:
    """`states` gives, for each dependency, the states that the jobs it names are in."""
    met = True
    for dependency, seen in states.items():
        done = seen <= FINAL_STATES
        unsuccessful = sorted(seen & FINAL_STATES - {State.SUCCEEDED})
        if dependency.kind == "afterok" and unsuccessful:
            return _never(dependency, unsuccessful[0], now)
        if dependency.kind == "afternotok" and done and not unsuccessful:
            return _never(dependency, State.SUCCEEDED, now)
        met = met and done
    return ev.DependenciesMet() if met else None


def _never(dependency: Dependency, state: str, now: Millis) -> ev.Finished:
    message = f"{dependency} can never be met: job {dependency.on} ended as {state}"
    return ev.Finished(now, Outcome(State.CANCELLED, Reason.DEPENDENCY_FAILED, message))
