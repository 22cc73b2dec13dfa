"""The rows that stand for a job. They are a pure function of its events, which is what makes them rebuildable."""

import json
from typing import Any

from jobtracker.domain import codec
from jobtracker.domain import events as ev
from jobtracker.domain.holdings import Holding, holdings_of, mean_held, most_gpus_at_once
from jobtracker.domain.job import Attempt, Job
from jobtracker.domain.queue.needs import lane_for
from jobtracker.domain.spec import LOCAL
from jobtracker.domain.states import JobId, Phase, State

Row = dict[str, Any]

to_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False).encode


def submission_row(number: int, submitted: ev.Submitted) -> Row:
    spec = submitted.spec
    targets = sorted({JobId.parse(item.on).number if item.on else 0 for item in spec.dependency})
    return {
        "number": number,
        "uid": submitted.uid,
        "user": submitted.user,
        "key": spec.key,
        "adopted_uid": submitted.request.get("adopted_uid"),
        "depends_on": to_json(targets) if targets else None,
    }


def job_row(job: Job) -> Row:
    spec, phase, last = job.spec, job.phase, job.attempts[-1] if job.attempts else None
    reason, message = job.status
    role = spec.largest_role
    outcome = job.outcome or (last.outcome if last else None)
    wakes = [at for at in (job.reap_at, job.not_before if phase is Phase.DELAYED else None) if at is not None]
    return {
        "number": job.id.number,
        "task": job.id.task,
        "version": job.version,
        "state": job.state,
        "user": job.user,
        "ended_at": job.ended_at,
        "submitted_at": job.submitted_at,
        "changed_at": job.changed_at,
        "started_at": next((attempt.started_at for attempt in job.attempts if attempt.started_at is not None), None),
        "elapsed": sum(attempt.elapsed for attempt in job.attempts),
        "running_since": last.running_since if last and last.ended_at is None else None,
        "time_limit": job.time_limit,
        "name": spec.name,
        "account": spec.account,
        "backend": spec.backend,
        "image": spec.image,
        "labels": to_json(spec.labels),
        "reason": reason,
        "exit_code": outcome.exit_code if outcome else None,
        "attempt_count": len(job.attempts),
        "nodes": spec.pod_count,
        "cpus": role.cpus or (1 if spec.backend == LOCAL else None),
        "mem": role.mem,
        "gpus": role.gpus,
        "node_names": to_json(last.node_names if last else []),
        "phase": phase,
        "due_at": min(wakes, default=None),
        "lane": to_json(lane_for(job.spec, job.user).name) if phase is Phase.QUEUED else None,
        "rank": -spec.priority,
        "message": message,
        "result": to_json(last.result.value) if last and last.result and last.result.value is not None else None,
        "total_gpus": role.gpus if spec.pod_count == 1 else spec.demand.gpus,
    }


def attempt_row(job: Job, attempt: Attempt) -> Row:
    spec = attempt.spec or job.spec
    outcome, demand, started_at = attempt.outcome, spec.demand, attempt.started_at
    # The end is worked out from `elapsed`, which is never negative even if a node's clock put the end before the start.
    ended_at = attempt.ended_at if started_at is None or attempt.ended_at is None else started_at + attempt.elapsed
    detail = codec.encode(outcome) if outcome else {}
    detail["pods"] = list(map(codec.encode, attempt.pods))
    cpus, mem, gpus = demand.cpus, demand.mem, float(demand.gpus)
    if holdings := holdings_of(spec, attempt):
        cpus, mem, gpus = mean_held(attempt, holdings)
        for pod, holding in zip(detail["pods"], holdings, strict=True):
            pod["held"] = _held(holding)
        detail["gpus_requested"], detail["gpus_allocated"] = demand.gpus, most_gpus_at_once(attempt.pods, holdings)
    if attempt.log_bytes:
        detail["log_bytes"] = attempt.log_bytes
    if attempt.log_gaps:
        detail["log_gaps"] = attempt.log_gaps
    if attempt.result and attempt.result.problem:
        detail["result_problem"] = attempt.result.problem
    if attempt.files:
        detail["files"] = codec.encode(attempt.files)
    if attempt.usage:
        detail["usage"] = attempt.usage
    if attempt.signal_problem:
        detail["signal_problem"] = attempt.signal_problem
    if attempt.spec:
        # Otherwise it is the job's.
        detail["mem"] = spec.largest_role.mem
    if attempt.no_shell:
        detail["no_shell"] = True
    if job.wait and job.wait.for_node and not attempt.concluded:
        detail["awaits_node"] = True
    counted_from = started_at
    if attempt.running_since != started_at:
        # Reports take `ended_at - started_at` as the time used, so those columns must leave out the time for which the
        # attempt was suspended. Its real start and end go here instead.
        detail["suspended"] = {"started_at": started_at, "ended_at": attempt.ended_at, "ran": attempt.elapsed}
        if ended_at is None:
            counted_from = attempt.running_since and attempt.running_since - attempt.ran_before
    return {
        "number": job.id.number,
        "task": job.id.task,
        "attempt": attempt.number,
        "user": job.user,
        "started_at": counted_from,
        "ended_at": ended_at,
        "waited": None if started_at is None else max(started_at - attempt.queued_at, 0),
        "failed": bool(outcome and outcome.state in (State.FAILED, State.TIMEOUT)),
        "cpus": cpus,
        "mem": mem,
        "gpus": gpus,
        "detail": to_json(detail),
        "gpu_type": spec.gpu_type,
    }


def _held(holding: Holding) -> Row:
    """As `used_by_pods` reads it."""
    return holding.amounts._asdict() | ({"since": holding.since} if holding.span is None else {"span": holding.span})
