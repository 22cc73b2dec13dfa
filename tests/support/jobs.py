"""Jobs made from events alone, for tests of the pure rules."""

from jobtracker.domain import events as ev
from jobtracker.domain.facts import ContainerRun, Pod, PodState
from jobtracker.domain.job import apply, begin
from jobtracker.domain.spec import KUBERNETES, Spec
from jobtracker.domain.states import JobId

T0 = 1_800_000_000_000
POD = Pod("pod", PodState.RUNNING, node="node", containers=(ContainerRun(started_at=T0),))
PLANNED = (ev.AttemptPlanned(),)
CREATED = (*PLANNED, ev.AttemptCreated({"main": "uid"}))
RUNNING = (*CREATED, ev.PodsChanged((POD,)), ev.Started(T0))


def job_after(*events, number=1, user="ann", **keys):
    job = begin(JobId(number), ev.Submitted("uid", user, Spec("job", KUBERNETES, **keys)), T0)
    for event in events:
        job = apply(job, event, T0)
    return job
