"""Which jobs the options of `sacct` ask for."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from jobtracker.domain.errors import UserError
from jobtracker.domain.slurm import states
from jobtracker.domain.times import parse_time
from jobtracker.domain.units import MINUTE, SECOND, Millis, parse_duration
from jobtracker.slurm import jobs, listing
from jobtracker.slurm.errors import SlurmError, error
from jobtracker.slurm.listing import words_of
from jobtracker.slurm.notation import format_time
from jobtracker.slurm.sacct_fields import reason_of, state_of

if TYPE_CHECKING:
    from jobtracker.domain.requests.slurm import SlurmJob, SlurmQuery

    Test = Callable[[SlurmJob], bool]

# The values of an option that is repeated are joined with commas, if it takes a list.
Options = Mapping[str, str]
_END_OF_TIME = 2**62


class Window(NamedTuple):
    """Whole seconds, with both ends in it. With no `until`, it goes on to now."""

    since: Millis
    until: Millis | None


def named_jobs(options: Options) -> list[jobs.Named]:
    try:
        named = jobs.parse_ids(options.get("jobs", ""))
    except jobs.BadIdError as mistake:
        raise SlurmError(f"sacct: fatal: Bad job/step specified: {mistake.text}", f"sacct: error: {mistake}") from None
    for job_id, step in named:
        if step and not step.isdecimal() and step not in ("batch", "extern", "interactive"):
            raise SlurmError(f"sacct: fatal: Bad step specified: {job_id}", "sacct: error: Name one as in 12.batch.")
    return named


def window_of(options: Options, now: Millis) -> Window:
    """The defaults depend on --jobs and --state, as in Slurm."""
    since, until = (_time(options[name], now) if name in options else None for name in ("starttime", "endtime"))
    if until is None and since is not None and options.get("state"):
        until = since
    if since is None:
        since = 0 if options.get("jobs") else _time("now" if options.get("state") else "today", now)
    if since > (end := now if until is None else until):
        cause = f"Start time ({format_time(since)}) requested is after end time ({format_time(end)})."
        raise error("sacct", cause, "Give an earlier --starttime, or a later --endtime.")
    return Window(since, None if until is None else until + SECOND - 1)


def _time(text: str, now: Millis) -> Millis:
    try:
        return parse_time(text, now) // SECOND * SECOND
    except UserError as mistake:
        raise SlurmError(f"Invalid time specification (pos=0): {text}", f"sacct: error: {mistake}") from None


def query_of(options: Options, window: Window) -> SlurmQuery:
    """As much of the options as the service can apply. `tests_of` has the rest."""
    users = [] if "allusers" in options else words_of(options.get("user", ""))
    is_for_all = "allusers" in options or options.get("jobs") or os.geteuid() == 0 or "-1" in users
    wanted = _states(options)
    query: SlurmQuery = {
        "user": [] if "-1" in users else jobs.user_names(users),
        "mine": not users and not is_for_all,
        "account": words_of(options.get("accounts", "")),
        "name": words_of(options.get("name", "")),
        "partition": words_of(options.get("partition", "")),
        "qos": words_of(options.get("qos", "")),
        "wckey": words_of(options.get("wckeys", "")),
        "node": listing.nodes_of([options["nodelist"]]) if "nodelist" in options else [],
        "state": wanted if set(wanted).isdisjoint(states.UNFINISHED) else [],
        "since": window.since,
        "every_attempt": "duplicates" in options,
    }
    return query if window.until is None else {**query, "until": window.until}


def _states(options: Options) -> list[str]:
    for word in (words := words_of(options.get("state", ""))):
        if not states.state_named(word):
            remedy = f"sacct: error: The states are {','.join(states.CODES)}."
            raise SlurmError(f"sacct: fatal: unrecognized job state value '{word}'", remedy)
    return [name for word in words if (name := states.state_named(word))]


def tests_of(options: Options, window: Window) -> Iterator[Test]:
    if wanted := _states(options):
        yield lambda job: any(_was_in(state, job, window) for state in wanted)
    if groups := words_of(options.get("group", "")):
        _check_groups(groups)
        yield lambda job: any(str(one) in groups for one in jobs.identity_of(job["user"])[1:] if one is not None)
    if reasons := words_of(options.get("reason", "").lower()):
        yield lambda job: reason_of(job).lower() in reasons
    if features := set(words_of(options.get("constraints", ""))):
        yield lambda job: features <= set(re.split(r"[^\w.-]+", job["spec"].get("features", "")))
    if "nnodes" in options:
        nodes = _range(options["nnodes"], "node")
        yield lambda job: job["nodes"] in nodes
    if "ncpus" in options:
        cpus = _range(options["ncpus"], "cpu")
        yield lambda job: (jobs.total_cpus(job) or 0) in cpus
    if "timelimit-min" in options:
        least = _limit(options["timelimit-min"])
        most = _limit(options["timelimit-max"]) if "timelimit-max" in options else least
        yield lambda job: least <= (job["time_limit"] or _END_OF_TIME) <= most


def _was_in(state: str, job: SlurmJob, window: Window) -> bool:
    until, start, end = window.until or _END_OF_TIME, job["started_at"], job["ended_at"] or _END_OF_TIME
    if state == states.PENDING:
        return (end if start is None else start) >= window.since
    if state == states.RUNNING:
        return start is not None and start <= until and job["state"] != states.SUSPENDED
    return state in (job["state"], state_of(job)) and (job["ended_at"] or 0) <= until


def _check_groups(groups: list[str]) -> None:
    import grp

    for name in groups:
        try:
            grp.getgrnam(name)
        except (KeyError, ValueError):
            if not name.isdecimal():
                raise error("sacct", f"Invalid group id: {name}", "Name a group of this machine.") from None


def _range(text: str, noun: str) -> range:
    if not (match := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", text)):
        raise error("sacct", f'Invalid numeric value "{text}" for requested {noun} range.', "Write it like 2 or 2-4.")
    return range(int(match[1]), int(match[2] or match[1]) + 1)


def _limit(text: str) -> Millis:
    return _END_OF_TIME if text.upper() in ("UNLIMITED", "INFINITE") else parse_duration(text, bare=MINUTE)


def truncated(job: SlurmJob, window: Window, now: Millis) -> SlurmJob:
    """With only that part of its run which lies in the window, for --truncate."""
    if job["started_at"] is None:
        return job
    until = min(now, (window.until or now) // SECOND * SECOND)
    start = min(max(job["started_at"], window.since), until)
    end = min(job["ended_at"] or until, until)
    return {**job, "started_at": start, "ended_at": end, "elapsed": min(max(end - start, 0), job["elapsed"])}
