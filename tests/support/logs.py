"""Write a job with chosen pods and logs into a store, as a backend would have."""

from contextlib import closing

from jobtracker.domain import events as ev
from jobtracker.domain.facts import SUCCESS, ContainerRun, Pod, PodState
from jobtracker.domain.spec import KUBERNETES, Spec
from jobtracker.domain.states import JobId
from jobtracker.files.archive import Log, LogWriter
from jobtracker.files.home import clock
from jobtracker.store.writer import Store

NO_CAP = 2**40
# How a request names the log of `ended_pod()`.
ONLY_RUN = {"attempt": 1, "pod": "pod-0", "container": "main"}


def ended_pod(rank=0, *runs, name=None):
    return Pod(name or f"pod-{rank}", PodState.ENDED, rank=rank, containers=runs or (ContainerRun(exit_code=0),))


def record_run(lab, *pods, outcome=SUCCESS, user="ann"):
    """A job of one attempt, which without an `outcome` still runs. Returns its id."""
    now, pods = clock(), pods or (ended_pod(),)
    events = [ev.AttemptPlanned(), ev.AttemptCreated({}), ev.PodsChanged(pods), ev.Started(now)]
    if outcome:
        events += [ev.WorkEnded(now, outcome), ev.LogsArchived(size=1), ev.Finished(now, outcome), ev.Reaped(True)]
    with closing(Store(lab.home)) as store, store.transaction(user, now) as transaction:
        submission = transaction.submit(ev.Submitted("uid", user, Spec(name="job", backend=KUBERNETES)))
        return transaction.append(submission.job(submission.tasks[0]), events).id


def print_to(lab, job_id: JobId, data, pod="pod-0", container="main", run=0, cap=NO_CAP):
    """Append to a log of such a job, and return it."""
    log = Log(lab.home, job_id.key("uid"), 1, pod, container, run)
    with closing(LogWriter(log, cap)) as writer:
        writer.write(data)
    return log
