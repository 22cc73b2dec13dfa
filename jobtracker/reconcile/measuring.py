"""What the reconciler takes from the files that the backends' meters write."""

from jobtracker.domain import events as ev
from jobtracker.domain.job import Job, apply_all
from jobtracker.domain.units import Millis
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
        reading = meters.read(Log(home, job.key, job.attempt.number, pod.name, run.name, run.run))
        usage = RunUsage(rank=pod.rank, node=pod.node) if pod.node else RunUsage(rank=pod.rank)
        runs.append(RunUsage(**usage, **requests.get(pod.role, {}), **(reading["totals"] if reading else {})))
    return [*events[:place], ev.UsageMeasured(tuple(runs)), *events[place:]] if runs else events
