"""What the reconciler takes from the files that the backends' meters write."""

from dataclasses import replace

from jobtracker.domain import events as ev
from jobtracker.domain.decide import idle_limit
from jobtracker.domain.facts import ContainerRun, Observed, Pod, PodState
from jobtracker.domain.job import Job, apply_all
from jobtracker.domain.policy import Policy
from jobtracker.domain.units import Millis
from jobtracker.domain.usage.idle import idleness
from jobtracker.domain.usage.meter import Reading
from jobtracker.domain.usage.runs import measured_runs, requests_by_role
from jobtracker.domain.usage.totals import RunUsage
from jobtracker.files import meters
from jobtracker.files.archive import Log
from jobtracker.files.home import Home


def with_totals(home: Home, job: Job, events: list[ev.JobEvent], now: Millis) -> list[ev.JobEvent]:
    """The events that were decided for a job, with `UsageMeasured` before the archiving of an attempt that has run."""
    place = next((place for place, event in enumerate(events) if isinstance(event, ev.LogsArchived)), None)
    if place is None:
        return events
    job = apply_all(job, ((event, now) for event in events[:place]))
    requests, runs = requests_by_role(job), []
    for pod, run in measured_runs(job):
        reading = _reading(home, job, pod, run)
        usage = RunUsage(rank=pod.rank, node=pod.node) if pod.node else RunUsage(rank=pod.rank)
        runs.append(RunUsage(**usage, **requests.get(pod.role, {}), **(reading["totals"] if reading else {})))
    return [*events[:place], ev.UsageMeasured(tuple(runs)), *events[place:]] if runs else events


def with_idleness(home: Home, job: Job, seen: Observed, policy: Policy) -> Observed:
    """For a job under `idle_gpu`. Any GPU with no reading keeps it from being idle, such as a sidecar's."""
    spec = job.spec
    if not idle_limit(job, policy) or job.attempt.stop or not spec.demand.gpus:
        return seen
    if any(role.gpus > spec.main_container_of(role)[2] for role in spec.roles):
        return seen
    roles = {role for role, requests in requests_by_role(job).items() if "gpus_requested" in requests}
    runs, last_end = [], 0
    for pod in (pod for pod in seen.pods if pod.role in roles):
        if pod.state is PodState.ENDED:
            last_end = max(last_end, pod.ended_at or pod.gone_at or 0)
        elif pod.is_at_work and (run := pod.main_run) and run.started_at and pod.name not in seen.awaiting_collection:
            runs.append((run.started_at + pod.skew, _reading(home, job, pod, run)))
        else:
            return seen
    idle = idleness(runs)
    # A pod that has ended may have been at work until then.
    return replace(seen, idle=idle and idle._replace(since=max(idle.since, last_end)))


def _reading(home: Home, job: Job, pod: Pod, run: ContainerRun) -> Reading | None:
    return meters.read(Log(home, job.key, job.attempt.number, pod.name, run.name, run.run))
