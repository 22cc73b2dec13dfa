"""What `scancel` and `scontrol` share: finding the jobs that ids name, and changing each that can be changed."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from jobtracker.client.connection import Connection
from jobtracker.client.unattended import keep_going
from jobtracker.domain.arrays import parse_array
from jobtracker.domain.errors import DeniedError, TrackerError, UserError
from jobtracker.domain.slurm import states
from jobtracker.domain.states import NO_TASK, JobId, Reason
from jobtracker.files.home import clock
from jobtracker.slurm import jobs
from jobtracker.slurm.errors import say

if TYPE_CHECKING:
    from jobtracker.domain.requests.jobs import Receipt, Selection
    from jobtracker.domain.requests.slurm import SlurmJob, SlurmQuery

NO_SUCH_JOB, DENIED = "Invalid job id specified", "Access/permission denied"
ID_FORMS = "An id looks like 12, 12_3 or 12_[1-4]; squeue lists them."
# A request's filters take 10,000 values in all.
_IDS_AT_ONCE = 4000
_START_PATIENCE, _START_POLL = 10, 0.1


class Target(NamedTuple):
    """What one word names, such as `12_[1-4]`, with the records of those of its jobs that Slurm would still know."""

    text: str
    ids: list[JobId]
    records: list[SlurmJob]

    def in_state(self, *wanted: str) -> list[SlurmJob]:
        return [job for job in self.records if job["state"] in wanted]

    @property
    def known_ids(self) -> list[JobId]:
        """Without those of its tasks that do not exist or have ended, which the service would refuse."""
        unfinished = self.in_state(*states.UNFINISHED)
        if self.ids[0].task == NO_TASK:
            return self.ids if unfinished else []
        live = {job_id for job in unfinished for job_id in ids_of(job)}
        return [job_id for job_id in self.ids if job_id in live]


def ids_of(job: SlurmJob) -> list[JobId]:
    """Of every task that the record stands for."""
    if job["tasks"] is not None:
        return [JobId(job["number"], task) for task in parse_array(job["tasks"]).indexes]
    return [JobId(job["number"], NO_TASK if job["task"] is None else job["task"])]


def find(connection: Connection, named: Sequence[tuple[str, list[JobId]]], query: SlurmQuery) -> list[Target]:
    """Each word's ids are of one submission."""
    by_number: dict[int, list[SlurmJob]] = {}
    every = [job_id for _, ids in named for job_id in ids]
    for job in jobs.list_jobs(connection, {"since": clock() - jobs.MIN_JOB_AGE, **query}, every) if every else ():
        by_number.setdefault(job["number"], []).append(job)
    by_task: dict[JobId, SlurmJob] = {}
    for number in {job_id.number for job_id in every if job_id.task != NO_TASK}:
        by_task |= {job_id: job for job in by_number.get(number, ()) for job_id in ids_of(job)}

    def records(ids: list[JobId]) -> list[SlurmJob]:
        if ids[0].task == NO_TASK:
            return by_number.get(ids[0].number, [])
        return list({id(by_task[one]): by_task[one] for one in ids if one in by_task}.values())

    return [Target(text, ids, records(ids)) for text, ids in named]


def once_started(connection: Connection, targets: list[Target], query: SlurmQuery) -> list[Target]:
    """A job's program can be at work, and be seen to be, a moment before that is on record."""
    deadline = time.monotonic() + _START_PATIENCE
    while time.monotonic() < deadline and any(map(is_starting, targets)):
        time.sleep(_START_POLL)
        targets = find(connection, [(one.text, one.ids) for one in targets], query)
    return targets


def is_starting(target: Target) -> bool:
    waiting = target.in_state(states.PENDING)
    return not target.in_state(states.RUNNING) and any(job["reason"] == Reason.STARTING for job in waiting)


class Changes:
    """Makes one command's requests. Leaving its block sees to it that something acts on them."""

    def __init__(self, connection: Connection, command: str) -> None:
        self._connection, self._command = connection, command
        self._receipt: Receipt = {"ids": [], "notes": []}

    def __enter__(self) -> Changes:
        return self

    def __exit__(self, *_: object) -> None:
        if self._receipt["ids"] and (warning := keep_going(self._connection, self._receipt)):
            say(f"{self._command}: warning: {warning}")

    def record(self, receipt: Receipt) -> None:
        if receipt["ids"]:
            self._receipt = receipt

    def make(
        self,
        request: Callable[[Selection], Receipt],
        targets: Sequence[Target],
        more: Selection,
        in_states: Sequence[str] = (),
    ) -> Iterator[tuple[Target, TrackerError]]:
        """Yields those that are refused. With `in_states`, the service leaves out the jobs that are now in no such one.

        They go in one request if they can. The service refuses the whole of a request before it changes anything.
        """
        for group in _groups(targets):
            try:
                self._send(request, group, more, in_states)
            except (UserError, DeniedError) as refusal:
                if len(group) == 1:
                    yield group[0], refusal
                for target in group if len(group) > 1 else ():
                    yield from self.make(request, [target], more, in_states)

    def _send(
        self, request: Callable[[Selection], Receipt], group: list[Target], more: Selection, in_states: Sequence[str]
    ) -> None:
        ids = [str(job_id) for target in group for job_id in target.known_ids]
        if in_states:
            # With no user named, the service would pass over others' jobs where it should refuse them.
            users = sorted({target.records[0]["user"] for target in group})
            more = {**more, "filters": {"state": list(in_states), "user": users}}
        for start in range(0, len(ids), _IDS_AT_ONCE):
            self.record(request({**more, "ids": ids[start : start + _IDS_AT_ONCE]}))


def _groups(targets: Iterable[Target]) -> Iterator[list[Target]]:
    group, count = list[Target](), 0
    for target in targets:
        if group and count + len(target.ids) > _IDS_AT_ONCE:
            yield group
            group, count = [], 0
        group.append(target)
        count += len(target.ids)
    if group:
        yield group
