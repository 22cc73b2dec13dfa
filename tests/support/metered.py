"""Jobs with chosen samples, written as a backend and the reconciler would write them."""

import json
from dataclasses import replace

from jobtracker.domain import events as ev
from jobtracker.domain.facts import SUCCESS, ContainerRun, Pod, PodState
from jobtracker.domain.states import JobId
from jobtracker.domain.units import GIB, SECOND
from jobtracker.domain.usage.samples import GpuSample, Sample
from jobtracker.files import meters
from jobtracker.files.archive import Log
from jobtracker.reconcile.measuring import with_totals

INTERVAL = 30 * SECOND


def steady(minutes, cpus=1.0, mem=GIB, gpus=(), skipped=()):
    """A sample every 30 s but for the `skipped` ones. `gpus` has the percent of each."""
    readings = [GpuSample(percent, GIB if percent else 0) for percent in gpus]
    return [
        Sample(count * INTERVAL, INTERVAL, round(count * INTERVAL * cpus), mem, gpus=readings)
        for count in range(1, round(2 * minutes) + 1)
        if count not in skipped
    ]


def start(past, job_id, at, *samples):
    """An attempt with a pod for each list of samples. `past` is a `Past` of `tests/slurm/listed.py`."""
    job = past.store.load(JobId.parse(str(job_id)))
    roles = [role.name for role in job.spec.roles for _ in range(role.count)]
    own = {"state": PodState.RUNNING, "gpus": job.spec.gpus, "containers": (ContainerRun(started_at=at),)}
    pods = tuple(Pod(f"pod{rank}", role=role, rank=rank, node=f"n{rank}", **own) for rank, role in enumerate(roles))
    past.add(job_id, ev.AttemptPlanned(), ev.AttemptCreated({}), ev.PodsChanged(pods), ev.Started(at), at=at)
    for pod, own_samples in zip(pods, samples, strict=True):
        meters.record(Log(past.store.home, job.key, len(job.attempts) + 1, pod.name, "main"), "cgroup", own_samples)


def end(past, job_id, at, outcome=SUCCESS, *, then=None):
    """`then` is the event that follows in place of `Finished`."""
    job = past.store.load(JobId.parse(str(job_id)))
    pods = tuple(
        replace(pod, state=PodState.ENDED, containers=(replace(pod.containers[0], ended_at=at),))
        for pod in job.attempt.pods
    )
    events = [ev.PodsChanged(pods), ev.WorkEnded(at, outcome), ev.LogsArchived(), then or ev.Finished(at, outcome)]
    past.add(job_id, *with_totals(past.store.home, job, events, at), ev.Reaped(not then), at=at)


def run(past, job_id, at, *samples, outcome=SUCCESS, then=None):
    """It ends with its last sample. Returns that time."""
    start(past, job_id, at, *samples)
    end(past, job_id, ended_at := at + max(own[-1].offset for own in samples if own), outcome, then=then)
    return ended_at


def run_pods(past, job_id, *pods, outcome=SUCCESS):
    """Each of `pods` is its role, the runs of its containers, and the samples of the one named main."""
    job = past.store.load(JobId.parse(str(job_id)))
    runs = [run for _, own, _ in pods for run in own]
    began, ended = min(run.started_at for run in runs), max(run.ended_at for run in runs)
    seen = [Pod(f"pod{n}", PodState.ENDED, role, n, containers=tuple(own)) for n, (role, own, _) in enumerate(pods)]
    start = ev.AttemptPlanned(), ev.AttemptCreated({}), ev.PodsChanged(tuple(seen)), ev.Started(began)
    past.add(job_id, *start, at=began)
    for pod, (*_, samples) in zip(seen, pods, strict=True):
        meters.record(Log(past.store.home, job.key, 1, pod.name, "main"), "cgroup", samples)
    events = [ev.WorkEnded(ended, outcome), ev.LogsArchived(), ev.Finished(ended, outcome)]
    past.add(job_id, *with_totals(past.store.home, past.store.load(job.id), events, ended), ev.Reaped(True), at=ended)


def pytorch_job(master, worker, workers=2):
    """A manifest whose roles have those limits."""

    def role(limits, replicas):
        container = {"name": "pytorch", "image": "x", "resources": {"limits": limits}}
        return {"replicas": replicas, "template": {"spec": {"containers": [container]}}}

    roles = {"Master": role(master, 1), "Worker": role(worker, workers)}
    head = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": {"name": "fit"}}
    return json.dumps(head | {"spec": {"pytorchReplicaSpecs": roles}})
