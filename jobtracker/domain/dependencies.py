"""Slurm's dependencies: how they are written, and when they are met."""

import re
from collections.abc import Mapping

from jobtracker.domain import events as ev
from jobtracker.domain.errors import UserError, quote, suggest
from jobtracker.domain.facts import Outcome
from jobtracker.domain.spec import Dependency
from jobtracker.domain.states import FINAL_STATES, JobId, Reason, State
from jobtracker.domain.units import Millis

SINGLETON, AFTEROK, AFTERCORR = "singleton", "afterok", "aftercorr"
_KINDS = (AFTEROK, "afternotok", "afterany", AFTERCORR, SINGLETON)


def parse_dependencies(text: str) -> list[Dependency]:
    """A target that is no id is kept as a name, for `jobs/pipelines.py` to look up."""
    if "?" in text:
        raise UserError(f"{quote(text)}: 'any of' dependencies (?) are not supported. Join them with commas.")
    found = []
    for part in text.split(","):
        kind, *targets = re.split(r"\s*:\s*", part.strip())
        if kind not in _KINDS:
            raise UserError(f"{quote(kind)} is not a kind of dependency. {suggest(kind, _KINDS)}")
        if (kind == SINGLETON) == bool(targets) or not all(targets):
            raise UserError(
                f"{quote(part)} is not a dependency. Write it like afterok:12, afterany:12:13 or singleton."
            )
        found += [Dependency(kind, _as_id(target) or target) for target in targets] or [Dependency(kind)]
    return found


def _as_id(target: str) -> str | None:
    return str(JobId.parse(target)) if re.fullmatch("[0-9]+(_[0-9]+)?", target) else None


def is_by_name(dependency: Dependency) -> bool:
    return dependency.on is not None and _as_id(dependency.on) is None


def decide_dependencies(states: Mapping[Dependency, frozenset[str]], now: Millis) -> ev.JobEvent | None:
    """The event that unblocks a job or cancels it, or None if it must wait on.

    `states` gives, for each of its dependencies, the states of the jobs that the dependency names. For `aftercorr`
    that is one task.
    """
    met = True
    for dependency, seen in states.items():
        done = seen <= FINAL_STATES
        unsuccessful = sorted(seen & FINAL_STATES - {State.SUCCEEDED})
        if dependency.kind in (AFTEROK, AFTERCORR) and unsuccessful:
            return _never_met(dependency, unsuccessful[0], now, is_whole=len(seen) == 1)
        if dependency.kind == "afternotok" and done and not unsuccessful:
            return _never_met(dependency, State.SUCCEEDED, now)
        met = met and done
    return ev.DependenciesMet() if met else None


def _never_met(dependency: Dependency, state: str, now: Millis, *, is_whole: bool = True) -> ev.Finished:
    part = "the same task of " if dependency.kind == AFTERCORR else "" if is_whole else "a task of "
    message = f"{dependency} can never be met: {part}job {dependency.on} ended as {state}"
    return ev.Finished(now, Outcome(State.CANCELLED, Reason.DEPENDENCY_FAILED, message))
