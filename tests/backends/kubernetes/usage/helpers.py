"""A collector with no cluster, whose time the test sets."""

from jobtracker.backends.kubernetes.usage.by_prometheus import PrometheusSource
from jobtracker.backends.kubernetes.usage.collector import UsageCollector
from jobtracker.backends.kubernetes.usage.prometheus_api import Prometheus
from jobtracker.config.usage import Usage
from jobtracker.domain import events as ev
from jobtracker.domain.facts import SUCCESS, ContainerRun, Pod, PodState
from jobtracker.domain.units import SECOND
from jobtracker.files import meters
from jobtracker.files.archive import Log
from jobtracker.files.home import Home
from tests.support.jobs import CREATED, T0, job_after

NAMESPACE, INTERVAL = "lab", 30 * SECOND


def at(seconds):
    return T0 + round(seconds * SECOND)


def job_with(pod, *, gpus=0, runs=((0, None),), number=1, **keys):
    """`runs` has the seconds at which each run of its container started and ended."""
    own = tuple(
        ContainerRun(run=run, started_at=at(start), ended_at=end and at(end), exit_code=end and 0)
        for run, (start, end) in enumerate(runs)
    )
    ended_at = own[-1].ended_at
    pods = (Pod(pod, PodState.ENDED if ended_at else PodState.RUNNING, containers=own),)
    ending = [ev.WorkEnded(ended_at, SUCCESS)] if ended_at else []
    return job_after(*CREATED, ev.PodsChanged(pods), ev.Started(T0), *ending, number=number, gpus=gpus, **keys)


def raw_pod(**status):
    return {"spec": {"containers": [{"name": "main"}]}, "status": {"containerStatuses": [{"name": "main"} | status]}}


class Site:
    def __init__(self, folder, source, *, continuous=False):
        self.home, self.now = Home(folder / "home"), T0
        self.collector = UsageCollector(self.home, source, lambda: self.now, continuous=continuous)

    def log(self, job, run=0):
        return Log(self.home, job.key, 1, job.attempt.pods[0].name, "main", run)

    def meter(self, job, run=0):
        return meters.load(self.log(job, run))

    def totals(self, job, run=0):
        return self.meter(job, run).reading["totals"]

    def read(self, job, seconds, raw=None):
        """As when its logs are read at that time."""
        self.now = at(seconds)
        self.collector.catch_up(job, {job.attempt.pods[0].name: raw or raw_pod()})
        return self.totals(job)

    def take_turn(self, jobs, seconds):
        """As `reconcile` does."""
        self.now = at(seconds)
        for job in jobs:
            self.collector.track(job, {job.attempt.pods[0].name: raw_pod()})
        self.collector.finish_turn()


def prometheus_site(folder, url, *, continuous=False, **settings):
    prometheus = Prometheus(Usage(prometheus=url, **settings), timeout=120)
    return Site(folder, PrometheusSource(prometheus, NAMESPACE, INTERVAL), continuous=continuous)
