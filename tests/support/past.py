"""Write jobs with chosen times into a store, through its own append path."""

from contextlib import closing

from jobtracker.domain import events as ev
from jobtracker.domain.facts import SUCCESS, Pod, PodState, failure
from jobtracker.domain.spec import KUBERNETES, Spec
from jobtracker.domain.times import parse_time
from jobtracker.domain.units import HOUR
from jobtracker.files.home import clock
from jobtracker.store.writer import Store


def record(lab, *jobs):
    """Each job is its spec's keys, with `user`, `start`, `hours`, `node`, `usage` and, if it failed, `reason`."""
    with closing(Store(lab.home)) as store:
        store.db.execute("PRAGMA synchronous = OFF")
        for keys in map(dict, jobs):
            user, node, reason = keys.pop("user", "ann"), keys.pop("node", "n1"), keys.pop("reason", None)
            start = parse_time(keys.pop("start", "2026-03-01"), clock())
            end = start + round(keys.pop("hours", 1) * HOUR)
            used = [ev.UsageMeasured(({"node": node} | keys.pop("usage"),))] if "usage" in keys else []
            outcome = failure(reason, "it broke") if reason else SUCCESS
            with store.transaction(user, start - 60_000) as transaction:
                spec = Spec(**{"name": "job", "backend": KUBERNETES} | keys)
                submission = transaction.submit(ev.Submitted("uid", user, spec))
            pods = (Pod("pod", PodState.ENDED, node=node),)
            begins = [ev.AttemptPlanned(), ev.AttemptCreated({}), ev.PodsChanged(pods), ev.Started(start)]
            ends = [ev.WorkEnded(end, outcome), *used, ev.LogsArchived(), ev.Finished(end, outcome), ev.Reaped(True)]
            tasks = [submission.job(task) for task in submission.tasks]
            for at, events in ((start, begins), (end, ends)):
                with store.transaction("reconciler", at) as transaction:
                    tasks = [transaction.append(job, events) for job in tasks]
