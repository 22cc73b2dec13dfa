"""Jobs as Slurm's commands list them. Slurm shows a job as of its latest attempt, where `history` sums them up."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from jobtracker.domain.arrays import throttle_of
from jobtracker.domain.json import Json
from jobtracker.domain.slurm import states
from jobtracker.domain.slurm.ids import raw_id
from jobtracker.domain.slurm.selection import format_tasks
from jobtracker.domain.states import NO_TASK, JobId, Phase, Reason, State
from jobtracker.domain.units import Millis
from jobtracker.queries.slurm_selection import Entry, Selection
from jobtracker.queries.slurm_specs import roles_of, specs_of, submitted, unmet_dependencies
from jobtracker.queries.view import StoreView

if TYPE_CHECKING:
    from jobtracker.domain.requests.slurm import SlurmJob, SlurmPodUsage, SlurmQuery, SlurmSpec
    from jobtracker.queries.attempt_usage import UsageByPod
    from jobtracker.queries.queue_order import QueueOrder

_AT_ONCE = 1000
_EVENTS = "FROM events e WHERE e.stream = 'job/' || j.number || CASE WHEN j.task < 0 THEN '' ELSE '_' || j.task END"
# A live job that is being stopped always has a message, so the events of most are not looked at.
_ROWS = f"""
    SELECT j.user, name, account, j.version, state, reason, phase, exit_code, -rank, submitted_at, j.ended_at,
        due_at, time_limit, nodes, j.cpus, j.mem, j.gpus, coalesce(total_gpus, nodes * j.gpus),
        lane NOT NULL AND (j.number, j.task) = (
            SELECT number, task FROM jobs head WHERE head.lane = j.lane ORDER BY rank, number, task LIMIT 1
        ),
        CASE WHEN phase = 'live' AND message NOT NULL THEN (
            SELECT type {_EVENTS} AND type IN ('AttemptPlanned', 'StopRequested', 'CancelRequested')
            ORDER BY type = 'CancelRequested' DESC, e.version DESC LIMIT 1
        ) END,
        CASE WHEN state = 'CANCELLED' AND reason = 'Requested' THEN (
            SELECT actor {_EVENTS} AND type = 'CancelRequested' ORDER BY e.version LIMIT 1
        ) END,
        CASE WHEN :with_waits AND j.version > 0 AND (j.started_at IS NULL OR phase NOT NULL) THEN (
            SELECT max(at) {_EVENTS} AND type IN ('DependenciesMet', 'DelayOver', 'Resumed', 'Requeued')
        ) END,
        CASE WHEN attempt_count THEN (
            SELECT json_group_array(json_array(attempt, a.started_at, a.ended_at, waited, json(detail))) FROM attempts a
            WHERE a.number = j.number AND a.task = j.task AND (:every_attempt OR attempt = attempt_count)
        ) END
    FROM json_each(:ids) wanted CROSS JOIN jobs j
    WHERE j.number = json_extract(wanted.value, '$[0]') AND j.task = json_extract(wanted.value, '$[1]')
"""


class _Row(NamedTuple):
    user: str
    name: str
    account: str | None
    version: int
    state: str
    reason: str | None
    phase: str | None
    exit_code: int | None
    priority: int
    submitted_at: Millis
    ended_at: Millis | None
    due_at: Millis | None
    time_limit: Millis | None
    nodes: int
    cpus: float | None
    mem: int | None
    gpus: int
    total_gpus: int
    is_next_in_lane: bool
    # The type of the event that says whether its attempt is being stopped.
    stop: str | None
    cancelled_by: str | None
    freed_at: Millis | None
    attempts: str | None


class _Attempt(NamedTuple):
    number: int
    started_at: Millis | None
    ended_at: Millis | None
    waited: Millis | None
    detail: Json


class SlurmListing:
    def __init__(self, view: StoreView, query: SlurmQuery, now: Millis) -> None:
        self._view, self._query, self._now = view, query, now
        self._selection = Selection(view, query)
        self._with_waits = bool(query.get("with_waits"))
        self._with_spec = bool(query.get("with_spec") or any(map(query.get, ("partition", "qos", "wckey"))))
        self._accounts = {name.casefold() for name in query.get("account", ())}
        self._nodes = set(query.get("node", ()))
        self._live_tasks: dict[int, int] = {}

    def jobs(self) -> Iterator[SlurmJob]:
        """They are read a part at a time, so that a long listing takes little memory."""
        entries = self._entries(self._selection.numbers())
        parts = iter(lambda: list(islice(entries, _AT_ONCE)), [])
        return (job for part in parts for job in self._records(part) if self._matches(job))

    def _entries(self, numbers: Sequence[int]) -> Iterator[tuple[Entry, _Row | None]]:
        """A group comes with its row, since its first task may have left it by the time that the others are read."""
        for start in range(0, len(numbers), _AT_ONCE):
            for found in self._selection.submissions(numbers[start : start + _AT_ONCE]):
                if found.task == NO_TASK:
                    yield found, None
                    continue
                # Otherwise a task that moved from one group to another would be in neither.
                with self._view.snapshot():
                    entries = self._selection.of_array(found.number, found.last_task)
                    rows = self._rows([entry for entry in entries if entry.tasks])
                yield from ((entry, next(rows) if entry.tasks else None) for entry in entries)

    def _rows(self, entries: Sequence[Entry]) -> Iterator[_Row]:
        values = {"with_waits": self._with_waits, "every_attempt": bool(self._query.get("every_attempt"))}
        ids = json.dumps([entry[:2] for entry in entries])
        return map(_Row._make, self._view.rows(_ROWS, values | {"ids": ids}) if entries else ())

    def _records(self, part: Sequence[tuple[Entry, _Row | None]]) -> Iterator[SlurmJob]:
        fetched = self._rows([entry for entry, row in part if row is None])
        rows = [(entry, row or next(fetched)) for entry, row in part]
        arrays = submitted(self._view, {entry.number for entry, _ in rows if entry.task != NO_TASK}, "array")
        specs = specs_of(self._view, {entry.number: row.user for entry, row in rows}) if self._with_spec else {}
        roles = roles_of(self._view, {entry.number for entry, row in rows if row.nodes > 1})
        for entry, row in rows:
            throttle = throttle_of(arrays[entry.number]["array"]) if entry.task != NO_TASK else None
            job = _unstarted(entry, row, throttle, specs.get(entry.number, {}))
            if entry.number in roles:
                job["roles"] = roles[entry.number]
            if row.phase and row.reason == Reason.LIMIT:
                job["reason"] = self._limit(entry.number, row, throttle)
            if self._with_waits:
                self._add_waits(job, row)
            yield from self._with_attempts(job, row) if row.attempts else (job,)

    def _limit(self, number: int, row: _Row, throttle: int | None) -> str:
        """Slurm has a word for each kind of limit."""
        if throttle and number not in self._live_tasks:
            count = "SELECT count(*) FROM jobs INDEXED BY jobs_by_phase WHERE phase = 'live' AND number = ?"
            self._live_tasks[number] = self._view.value(count, [number])
        if throttle and self._live_tasks[number] >= throttle:
            return states.ARRAY_LIMIT
        # A task that has no event of its own is only behind the others.
        return _reason(row._replace(reason=Reason.LIMIT if row.version > 0 else Reason.QUEUED))

    def _add_waits(self, job: SlurmJob, row: _Row) -> None:
        job_id = JobId(job["number"], NO_TASK if job["task"] is None else job["task"])
        if row.phase in (Phase.BLOCKED, Phase.HELD):
            job["dependency"] = unmet_dependencies(self._view, job_id)
        elif row.phase == Phase.DELAYED:
            job["eligible_at"] = job["expected_start_at"] = row.due_at or None
        elif row.phase or row.attempts:
            job["eligible_at"] = row.freed_at or row.submitted_at
            job["expected_start_at"] = self._order.start_of(job_id) if row.state == State.PENDING else None

    def _with_attempts(self, job: SlurmJob, row: _Row) -> Iterator[SlurmJob]:
        attempts = sorted(map(_Attempt._make, json.loads(row.attempts or "[]")), key=lambda attempt: attempt.number)
        last = attempts[-1]
        was_cancelled_between = row.state == State.CANCELLED and last.detail.get("state") != State.CANCELLED
        is_current = row.phase == Phase.LIVE or (row.phase is None and not was_cancelled_between)
        for attempt in attempts[: -1 if is_current else None] if self._query.get("every_attempt") else ():
            earlier, detail = self._during(job, attempt), attempt.detail
            earlier["state"] = states.earlier_state(detail.get("state", State.PENDING), detail.get("reason"))
            earlier["reason"], earlier["exit_code"] = states.reason_of(detail.get("reason")), detail.get("exit_code")
            earlier["held"], earlier["cancelled_by"], earlier["mem"] = False, None, detail.get("mem", row.mem)
            if earlier["started_at"] is not None:
                yield earlier
        if not is_current:
            job["restarts"], job["exit_code"] = last.number - bool(last.detail.get("withdrawn")), None
            yield job
            return
        current = self._during(job, last)
        current["ended_at"] = row.ended_at
        has_started = current["started_at"] is not None
        is_stopping = row.stop == "CancelRequested" or (has_started and row.stop == "StopRequested")
        if row.phase and (is_stopping or (has_started and "state" in last.detail)):
            current["state"], current["reason"] = states.COMPLETING, states.NO_REASON
        yield current

    def _during(self, job: SlurmJob, attempt: _Attempt) -> SlurmJob:
        record, started_at, ended_at = job.copy(), attempt.started_at, attempt.ended_at
        record["elapsed"] = 0 if started_at is None else max((ended_at or self._now) - started_at, 0)
        if suspended := attempt.detail.get("suspended"):
            record["elapsed"] = suspended["ran"] if started_at is None else record["elapsed"]
            started_at, ended_at = suspended["started_at"], suspended["ended_at"]
        record["started_at"], record["ended_at"], record["restarts"] = started_at, ended_at, attempt.number - 1
        if started_at is not None:
            nodes = (pod.get("node") for pod in attempt.detail["pods"])
            record["node_names"] = list(dict.fromkeys(filter(None, nodes)))
            record["eligible_at"] = started_at - (attempt.waited or 0) if self._with_waits else None
            if self._query.get("with_usage"):
                record["usage"] = self._usage(job, attempt)
        return record

    def _usage(self, job: SlurmJob, attempt: _Attempt) -> list[SlurmPodUsage]:
        job_id = JobId(job["number"], NO_TASK if job["task"] is None else job["task"])
        return self._usage_by_pod.of(job_id, attempt.number, attempt.detail, attempt.ended_at or self._now)

    def _matches(self, job: SlurmJob) -> bool:
        query, spec = self._query, job["spec"]
        return (
            job["state"] in (query.get("state") or [job["state"]])
            and (job["ended_at"] is None or job["ended_at"] >= query.get("since", 0))
            and (not self._accounts or (job["account"] or "").casefold() in self._accounts)
            and (not self._nodes or not self._nodes.isdisjoint(job["node_names"]))
            and (not query.get("partition") or spec.get("partition") in query["partition"])
            and (not query.get("qos") or spec.get("qos", states.DEFAULT_QOS) in query["qos"])
            and (not query.get("wckey") or spec.get("wckey") in query["wckey"])
        )

    @cached_property
    def _usage_by_pod(self) -> UsageByPod:
        from jobtracker.queries.attempt_usage import UsageByPod

        return UsageByPod(self._view)

    @cached_property
    def _order(self) -> QueueOrder:
        from jobtracker.queries.queue_order import QueueOrder

        return QueueOrder(self._view, self._now)


def _reason(row: _Row) -> str:
    return states.RESOURCES if row.reason == Reason.QUEUED and row.is_next_in_lane else states.reason_of(row.reason)


def _unstarted(entry: Entry, row: _Row, throttle: int | None, spec: SlurmSpec) -> SlurmJob:
    """The record, without what its attempts add."""
    is_held = row.phase == Phase.HELD
    state = states.final_state(row.state, row.reason) if row.phase is None else row.state
    is_whole = len(entry.tasks) > 1
    return {
        "number": entry.number,
        "task": None if entry.task == NO_TASK else entry.task,
        "tasks": format_tasks(entry.tasks) if entry.tasks else None,
        "throttle": throttle,
        "raw_id": entry.number if is_whole else raw_id(JobId(entry.number, entry.task), entry.last_task),
        "name": row.name,
        "user": row.user,
        "account": row.account,
        "state": states.PENDING if is_held else state,
        "reason": states.HELD if is_held else _reason(row),
        "exit_code": None if row.phase else row.exit_code,
        "cancelled_by": row.cancelled_by,
        "priority": row.priority,
        "held": is_held,
        "restarts": 0,
        "submitted_at": row.submitted_at,
        "started_at": None,
        "ended_at": row.ended_at,
        "elapsed": 0,
        "time_limit": row.time_limit,
        "nodes": row.nodes,
        "node_names": [],
        "cpus": row.cpus,
        "mem": row.mem,
        "gpus": row.gpus,
        "total_gpus": row.total_gpus,
        "eligible_at": None,
        "expected_start_at": None,
        "dependency": [],
        "spec": spec,
    }
