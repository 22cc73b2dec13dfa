"""The reconciler's side of cluster jobs."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from jobtracker.archive import Log
from jobtracker.backends.contract import BlockedError, IsOver, describe_logs
from jobtracker.backends.kubernetes import names, objects, rules
from jobtracker.backends.kubernetes.api import Api, ApiError
from jobtracker.backends.kubernetes.logs import LogCopier, Source
from jobtracker.backends.kubernetes.lookups import CachedLookups
from jobtracker.backends.kubernetes.mirror import GONE, Mirror
from jobtracker.backends.kubernetes.observe import Sighting, lacks_something, observe
from jobtracker.backends.kubernetes.pods import STOP_DEADLINE, has_started, is_over, is_told_to_stop, statuses
from jobtracker.domain.facts import LogReport, Observed, Outlook, PodState, Wait
from jobtracker.domain.job import Job
from jobtracker.domain.policy import PodSettings
from jobtracker.domain.spec import Json
from jobtracker.domain.states import JobId, Reason
from jobtracker.home import Home

_STAGE_PATH = "/metadata/annotations/" + names.STAGE.replace("/", "~1")
# How long the garbage collector is given to delete a Job's pods before the daemon does it. On a busy
# cluster it lags, and a listing for each job would slow it further.
_COLLECTOR_SECONDS = 30


@contextmanager
def refusals(*, final: bool = False) -> Iterator[None]:
    """Turn the server's refusal into a reason to wait. Only if `final` can it fail the job."""
    try:
        yield
    except ApiError as error:
        wait = rules.wait_by(rules.CALL_REFUSED, f"{error.status} {error.message}", error.message)
        assert wait
        outage = wait.reason == Reason.CLUSTER_UNREACHABLE and error.status != 500
        raise BlockedError(wait if final else replace(wait, outlook=Outlook.OPEN), outage=outage) from None


class KubernetesBackend:
    """With `wake`, it watches the cluster and follows logs; without, each `refresh` lists and `tend` polls."""

    def __init__(
        self, api: Api, home: Home, log_cap: int, settings: PodSettings, wake: Callable[[], None] | None
    ) -> None:
        self.api = api
        self._home, self._settings, self._wake = home, settings, wake
        self._own = Mirror(api, names.UID, wake)
        self._others: Mirror | None = None
        self._lookups = CachedLookups(api)
        self._logs = LogCopier(api, log_cap)
        self._collected_by: dict[str, float] = {}

    def target(self) -> str:
        return self.api.target

    def refresh(self) -> None:
        with refusals():
            for mirror in filter(None, (self._own, self._others)):
                mirror.refresh()

    def changed(self) -> set[str] | None:
        changed = self._own.take_changes()
        return None if self._others and self._others.take_changes() != set() else changed

    def close(self) -> None:
        for mirror in filter(None, (self._own, self._others)):
            mirror.close()
        self._logs.close()
        self.api.close()

    def observe(self, job: Job) -> Observed:
        with refusals():
            if any(lacks_something(job, sighting) for sighting in self._sightings(job)):
                self._read_again(job)
            seen = observe(job, self._sightings(job), self._lookups)
        if not job.spec.stall:
            return seen
        written = (source.log.last_written_at() for source in self._sources(job))
        return replace(seen, last_output_at=max(filter(None, written), default=None))

    def create(self, job: Job) -> dict[str, str]:
        with refusals(final=True):
            created = objects.create_all(self.api, job, self._settings)
        for cluster_job in created.values():
            self._own.note_job(cluster_job)
        return {role: cluster_job["metadata"]["uid"] for role, cluster_job in created.items()}

    def release(self, job: Job) -> None:
        for sighting in self._sightings(job):
            if names.is_queued_by_kueue(job):
                for pod in filter(names.is_gated, sighting.pods):
                    gate = f"/spec/schedulingGates/{pod['spec']['schedulingGates'].index(names.GATE)}"
                    self._patch("pods", pod, [_test(gate, names.GATE), {"op": "remove", "path": gate}])
            elif sighting.job and names.stage_of(sighting.job) == names.HELD:
                # The test makes a release that arrives after a stop do nothing.
                changes = [
                    _test(_STAGE_PATH, names.HELD),
                    _set(_STAGE_PATH, names.RELEASED),
                    _set("/spec/suspend", False),
                ]
                self._patch("jobs", sighting.job, changes)

    def stop(self, job: Job) -> None:
        sightings = self._sightings(job)
        unended = [pod for sighting in sightings for pod in sighting.pods if not is_over(pod)]
        # Kubernetes would replace a manifest's pods, so its Job is suspended, which deletes them and their logs.
        by_suspending = job.spec.is_native_job and not names.is_queued_by_kueue(job) and sightings[0].job is not None
        if by_suspending and not self._wake:
            self.tend(job)
        # Pods with no node go first, or they would take the nodes that the others give up.
        for pod in () if by_suspending else sorted(unended, key=lambda pod: "nodeName" in pod["spec"]):
            if is_told_to_stop(pod) or names.is_gated(pod):
                continue
            if has_started(pod):
                self._patch("pods", pod, [_set("/spec/activeDeadlineSeconds", STOP_DEADLINE)])
            else:
                with refusals():
                    self.api.delete("pods", pod["metadata"]["name"], pod["metadata"]["uid"])
        if not names.is_queued_by_kueue(job) and (by_suspending or not any(map(has_started, unended))):
            for cluster_job in (sighting.job for sighting in sightings if sighting.job):
                self._patch("jobs", cluster_job, [_set(_STAGE_PATH, names.STOPPED), _set("/spec/suspend", True)])
        if not self._wake:
            self._read_again(job)

    def tend(self, job: Job) -> None:
        with refusals():
            for source in self._sources(job):
                self._logs.keep_up(source, follow=self._wake is not None)

    def read_logs(self, job: Job) -> LogReport:
        ended = job.attempt.outcome is not None
        with refusals():
            readings = {source: self._logs.read(source) for source in self._sources(job)}
        lost = [f"{source.pod}/{source.container}: {found.lost}" for source, found in readings.items() if found.lost]
        if ended and not job.attempt.pods and job.attempt.outcome and job.attempt.outcome.exit_code is not None:
            lost.append("its pod was deleted before the log was read")
        unreadable = [f"{source.pod}: {found.unreadable}" for source, found in readings.items() if found.unreadable]
        report = describe_logs(self._home, job)
        return replace(report, lost=tuple(lost[:20]), unreadable=tuple(unreadable[:20]), result_file=self._result(job))

    def reap(self, job: Job, volumes: bool) -> bool:
        self._logs.forget(job.key)
        with refusals():
            if not job.attempt.reaped and not self._reap_attempt(job):
                return False
            return not volumes or objects.delete_volumes(self.api, job)

    def sweep(self, is_over: IsOver) -> None:
        for cluster_job in self._own.jobs():
            metadata = cluster_job["metadata"]
            labels = metadata["labels"]
            if names.stage_of(cluster_job) == names.HELD:
                with suppress(KeyError, ValueError), refusals():
                    if is_over(JobId.parse(labels[names.ID]), labels[names.UID], int(labels[names.ATTEMPT])):
                        self.api.delete("jobs", metadata["name"], metadata["uid"])
                        self._own.drop_job(metadata["uid"])

    def _mirror(self, job: Job) -> Mirror:
        if job.spec.managed:
            return self._own
        if self._others is None:
            others = Mirror(self.api, "", self._wake)
            others.refresh()
            self._others = others
        return self._others

    def _sightings(self, job: Job) -> list[Sighting]:
        mirror, handles = self._mirror(job), job.attempt.handles or {}
        return [
            Sighting(role, mirror.job(handles[role.name]), mirror.pods(handles[role.name])) for role in job.spec.roles
        ]

    def _read_again(self, job: Job) -> None:
        with refusals():
            for role in job.spec.roles:
                self._mirror(job).read_again(names.job_name(job, role), (job.attempt.handles or {})[role.name])

    def _patch(self, resource: str, item: Json, changes: list[Json]) -> None:
        metadata = item["metadata"]
        with refusals():
            try:
                patched = self.api.patch(
                    resource, metadata["name"], [_test("/metadata/uid", metadata["uid"]), *changes]
                )
            except ApiError as error:
                # It is gone, or a test failed: either way the copy here is out of date.
                if error.status not in (404, 422):
                    raise
                raise BlockedError(Wait(Reason.STARTING, f"{metadata['name']} changed: {error.message}")) from None
        (self._own.note_job if resource == "jobs" else self._own.note_pod)(patched)

    def _sources(self, job: Job) -> list[Source]:
        present = {pod["metadata"]["name"]: pod for sighting in self._sightings(job) for pod in sighting.pods}
        sources = []
        for pod in job.attempt.pods:
            raw = present.get(pod.name)
            gone = raw is None or GONE in raw or (pod.state is PodState.ENDED and not is_over(raw))
            doomed = gone or "deletionTimestamp" in (raw or {})["metadata"]
            current = {status["name"]: status.get("restartCount", 0) for status in statuses(raw or {})}
            for run in pod.containers:
                log = Log(self._home, job.key, job.attempt.number, pod.name, run.name, run.run)
                age = current.get(run.name, run.run) - run.run
                ended = run.exit_code is not None or job.attempt.outcome is not None
                if run.started_at is not None:
                    sources.append(Source(log, pod.name, run.name, ended, age == 1, doomed, gone or age > 1))
        return sources

    def _result(self, job: Job) -> bytes:
        """The chief's termination message, unless it is the runtime's own or a copy of the log."""
        if not job.attempt.pods:
            return b""
        chief = job.attempt.pods[0]
        raw = next((pod for pod in self._sightings(job)[0].pods if pod["metadata"]["name"] == chief.name), {})
        status = next((status for status in statuses(raw) if status["name"] == chief.main), {})
        message = str(status.get("state", {}).get("terminated", {}).get("message", ""))
        return message.encode(errors="replace") if message.lstrip().startswith("{") else b""

    def _reap_attempt(self, job: Job) -> bool:
        attempt, now = job.attempt, time.monotonic()
        handles = attempt.handles or objects.find_jobs(self.api, job)
        # Otherwise a pod may exist that was never seen, or one that its node will never confirm gone.
        ended_cleanly = (
            not job.spec.is_native_job and not attempt.unconfirmed and len(attempt.pods) == job.spec.pod_count
        )
        gone = True
        for role in (role for role in job.spec.roles if role.name in handles):
            name, uid = names.job_name(job, role), handles[role.name]
            if uid not in self._collected_by:
                # If someone else deleted the Job, they may have orphaned its pods.
                patience = _COLLECTOR_SECONDS if self._own.job(uid) else 0
                self.api.delete("jobs", name, uid)
                self._own.drop_job(uid)
                self._collected_by[uid] = now + patience
            if self._wake and ended_cleanly and now < self._collected_by[uid]:
                gone &= all(GONE in pod for pod in self._own.pods(uid))
            else:
                gone &= objects.delete_pods(self.api, uid, at_once=attempt.unconfirmed)
        if gone:
            objects.delete_helpers(self.api, job)
            for uid in handles.values():
                self._own.forget(uid)
                self._collected_by.pop(uid, None)
        return gone


def _test(path: str, value: object) -> Json:
    return {"op": "test", "path": path, "value": value}


def _set(path: str, value: object) -> Json:
    return {"op": "add", "path": path, "value": value}
