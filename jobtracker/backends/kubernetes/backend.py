"""The `Backend` that runs each role of an attempt as a Kubernetes Job."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from jobtracker.backends.contract import BlockedError, IsOver, NeedsCallError, inherited_by
from jobtracker.backends.kubernetes import objects
from jobtracker.backends.kubernetes.connection.api import Api, ApiError
from jobtracker.backends.kubernetes.inside.errands import PodErrands
from jobtracker.backends.kubernetes.logs.output import AttemptOutput, PodsByName
from jobtracker.backends.kubernetes.observing import rules
from jobtracker.backends.kubernetes.observing.cache import GONE, ObjectCache
from jobtracker.backends.kubernetes.observing.lookups import CachedLookups, InstantLookups
from jobtracker.backends.kubernetes.observing.observation import Observation
from jobtracker.backends.kubernetes.observing.observe import needs_fresh_read, observe
from jobtracker.backends.kubernetes.observing.pods import STOP_DEADLINE, has_started, is_over, is_told_to_stop
from jobtracker.backends.kubernetes.rendering import names
from jobtracker.backends.kubernetes.rendering.placement import avoided_nodes, label_of
from jobtracker.backends.kubernetes.stop_events import StopEvents
from jobtracker.backends.kubernetes.survey import read_capacity
from jobtracker.backends.kubernetes.usage.sources import open_collector
from jobtracker.config.usage import Usage
from jobtracker.domain.decide import is_due_to_stop
from jobtracker.domain.facts import LogReport, Observed, Outlook, Wait
from jobtracker.domain.job import Job
from jobtracker.domain.json import Json
from jobtracker.domain.limits import DEFAULT_MAX_COLLECT
from jobtracker.domain.policy import PodSettings
from jobtracker.domain.queue.capacity import Capacity
from jobtracker.domain.states import JobId, Reason
from jobtracker.domain.units import Millis
from jobtracker.files.home import Home, clock
from jobtracker.transfers.collection import describe_collection

_STAGE_PATH = "/metadata/annotations/" + names.STAGE.replace("/", "~1")
# How long the garbage collector is given to delete a Job's pods before the daemon does it. On a busy
# cluster it lags, and a listing for each job would slow it further.
_COLLECTOR_SECONDS = 30
_NO_SHELL_SECONDS = 600
_NO_SHELL = "no file was kept, as its image has no shell; cluster.tools_image can lend it one"
_NOT_COLLECTED = "no file was kept: its container was killed, or the tracker did not reach it within files.patience"
_TOO_OLD = Wait(
    Reason.REJECTED,
    "the cluster drops backoffLimitPerIndex, so a failed pod would run again; it needs Kubernetes 1.29 or newer",
    Outlook.HOPELESS,
)


@contextmanager
def _refusals_as_waits(*, may_fail_job: bool = False) -> Iterator[None]:
    """Raise the server's refusal as a BlockedError. Unless `may_fail_job`, its wait has no limit."""
    try:
        yield
    except ApiError as error:
        wait = rules.wait_after_refusal(error.status, error.message)
        # A 500 may come from an admission webhook that fails for this job alone.
        outage = wait.reason == Reason.CLUSTER_UNREACHABLE and error.status != 500
        raise BlockedError(wait if may_fail_job else replace(wait, outlook=Outlook.OPEN), outage=outage) from None


class KubernetesBackend:
    """`Backend` and `FetchesUsage` document the methods.

    With `wake`, as in the daemon, it watches the cluster, follows logs, and calls that on each change. Without, each
    `refresh` lists the cluster and each `sync_running` polls the logs.
    """

    def __init__(
        self,
        api: Api,
        home: Home,
        log_cap: int,
        settings: PodSettings,
        wake: Callable[[], None] | None,
        most_collected: int = DEFAULT_MAX_COLLECT,
        usage: Usage | None = None,
    ) -> None:
        self.api = api
        self._settings, self._wake = settings, wake
        self._managed = ObjectCache(api, names.UID, wake)
        # Adopted Jobs have no label of the tracker's, so this holds the whole namespace. It is made when first needed.
        self._adopted: ObjectCache | None = None
        self._listing_adopted = threading.Lock()
        self._lookups = CachedLookups(api)
        self._fresh_lookups = InstantLookups(self._lookups, renew=False)
        self._renewing_lookups = InstantLookups(self._lookups, renew=True)
        self._output = AttemptOutput(api, home, log_cap, self._note_appeal)
        self._home, self._errands = home, PodErrands(api, home, settings, most_collected)
        self._usage = usage and open_collector(api, home, usage, continuous=wake is not None)
        # The jobs whose logs have said, since `changed` was last called, that they need the tracker: to collect their
        # files, or to requeue them.
        self._appealing: set[str] = set()
        self._stop_events = StopEvents(api)
        self._kueue_takes_jobs = False
        # By image. Remembering that one has no shell saves an array's other tasks a start that is bound to fail.
        self._no_shell_until: dict[str | None, float] = {}
        # By the UID of a deleted Job: until when its pods are left to the garbage collector.
        self._collect_until: dict[str, float] = {}

    def target(self) -> str:
        return self.api.target

    def failed_calls(self) -> int:
        return self.api.errors

    def refresh(self) -> None:
        with _refusals_as_waits():
            for cache in filter(None, (self._managed, self._adopted)):
                cache.refresh()

    def has_lost_track(self) -> bool:
        return any(cache.watch_is_broken for cache in filter(None, (self._managed, self._adopted)))

    def changed(self) -> set[str] | None:
        changed = self._managed.take_changes()
        # An adopted Job's labels do not say which job it belongs to.
        if self._adopted and self._adopted.take_changes() != set():
            return None
        while self._appealing and changed is not None:
            changed.add(self._appealing.pop())
        return changed

    def close(self) -> None:
        for cache in filter(None, (self._managed, self._adopted)):
            cache.close()
        self._output.close()
        if self._usage:
            self._usage.close()
        self.api.close()

    def survey(self, *, with_nodes: bool) -> Capacity:
        with _refusals_as_waits():
            return replace(read_capacity(self.api, with_nodes=with_nodes), kueue=self._kueue_takes_jobs)

    def observe(self, job: Job, *, at_once: bool = False) -> Observed:
        if at_once and not job.spec.managed and self._adopted is None:
            raise NeedsCallError
        with _refusals_as_waits():
            observations = self._observations(job)
            if any(needs_fresh_read(job, observation) for observation in observations):
                if at_once:
                    raise NeedsCallError
                self._read_again(job)
                observations = self._observations(job)
            server_time = self.api.now()
            now = server_time or clock()
            lookups = self._lookups_at_once(job, now) if at_once else self._lookups
            seen = observe(job, observations, lookups, now, self._settings.start_patience)
        if seen.outcome and seen.outcome.no_shell:
            self._no_shell_until[job.spec.image] = time.monotonic() + _NO_SHELL_SECONDS
        last_output_at = self._output.last_output_at(job, self._pods_by_name(job), now) if job.spec.stall else None
        seen = replace(self._errands.with_waiting_pods(job, seen), wants_requeue=self._output.wants_requeue(job))
        return replace(seen, now=server_time, last_output_at=last_output_at)

    def create(self, job: Job) -> dict[str, str]:
        with _refusals_as_waits():
            labelled = all(self._lookups.label_node(node, label_of(node)) for node in avoided_nodes(job))
        # A job that relies on the wrapper is to have it on record if it goes without.
        needs_wrapper = job.spec.attached or job.spec.collect
        no_shell = not needs_wrapper and time.monotonic() < self._no_shell_until.get(job.spec.image, 0)
        settings = replace(self._settings, gated=self._kueue_takes_jobs, nodes_labelled=labelled, no_shell=no_shell)
        with _refusals_as_waits(may_fail_job=True):
            created = objects.create_all(self.api, job, settings, inherited_by(self._home, job))
        for cluster_job in created.values():
            self._managed.put_job(cluster_job)
            if not job.spec.is_native_job and "backoffLimitPerIndex" not in cluster_job["spec"]:
                raise BlockedError(_TOO_OLD)
            if names.is_queued(cluster_job) and not names.is_gated(cluster_job["spec"]["template"]):
                self._add_gate(cluster_job)
        return {role: cluster_job["metadata"]["uid"] for role, cluster_job in created.items()}

    def release(self, job: Job) -> None:
        for observation in self._observations(job):
            for pod in filter(names.is_gated, observation.pods):
                gate = f"/spec/schedulingGates/{pod['spec']['schedulingGates'].index(names.GATE)}"
                self._patch("pods", pod, [_test(gate, names.GATE), {"op": "remove", "path": gate}])
            if observation.job and observation.is_held and not observation.is_queued:
                # The `test` operation makes a release that arrives after a stop do nothing.
                changes = [
                    _test(_STAGE_PATH, names.HELD),
                    _set(_STAGE_PATH, names.RELEASED),
                    _set("/spec/suspend", False),
                    # This ends the server's tracking of who set which field, a large part of each later update's cost.
                    _set("/metadata/managedFields", [{}]),
                ]
                self._patch("jobs", observation.job, changes)

    def send_code(self, job: Job, pods: Sequence[str]) -> None:
        self._errands.send_code(job, pods)

    def collect(self, job: Job, pods: Sequence[str]) -> None:
        self._errands.collect(job, pods, self._pods_by_name(job))

    def signal(self, job: Job, number: int) -> None:
        self._errands.signal(job, number, self._pods_by_name(job))

    def stop(self, job: Job) -> None:
        observations = self._observations(job)
        unended = [pod for observation in observations for pod in observation.pods if not is_over(pod)]
        # Kubernetes would replace a manifest's pods, so its Job is suspended, which deletes them and their logs.
        by_suspending = job.spec.is_native_job and observations[0].job is not None and not observations[0].is_gated
        if by_suspending and not self._wake:
            self.sync_running(job)
        if not by_suspending:
            # Pods with no node go first, or they would take the nodes that the others give up.
            for pod in sorted(unended, key=lambda pod: "nodeName" in pod["spec"]):
                if not is_told_to_stop(pod) and not names.is_gated(pod):
                    self._stop_pod(job, pod)
        # While no pod has started there is no log to lose, and suspending keeps the Job from making new pods.
        if by_suspending or not any(map(has_started, unended)):
            suspend = [_set(_STAGE_PATH, names.STOPPED), _set("/spec/suspend", True)]
            for observation in observations:
                if observation.job and not observation.is_gated:
                    self._patch("jobs", observation.job, suspend)
        if not self._wake:
            # With no watch, the cache would not show the effect.
            self._read_again(job)
        if observations[0].job:
            self._stop_events.leave(job, observations[0].job)

    def withdraw(self, job: Job) -> None:
        pods = [pod for observation in self._observations(job) for pod in observation.pods]
        for pod in () if any("nodeName" in pod["spec"] for pod in pods) else pods:
            # Getting a node changes a pod's version, so no pod is deleted that may have started.
            unchanged = {key: pod["metadata"][key] for key in ("uid", "resourceVersion")}
            with _refusals_as_waits():
                try:
                    self.api.call("DELETE", "pods", pod["metadata"]["name"], {"preconditions": unchanged})
                except ApiError as error:
                    if error.status not in (404, 409):
                        raise
                    break
        if not self._wake:
            self._read_again(job)

    def sync_running(self, job: Job) -> None:
        with _refusals_as_waits():
            present = self._pods_by_name(job)
            if self._usage:
                self._usage.track(job, present)
            self._output.keep_up(job, present, follow=self._wake is not None)

    def stop_measuring(self, job: Job) -> None:
        if self._usage:
            self._usage.forget(job)

    def finish_measuring(self) -> None:
        if self._usage:
            self._usage.finish_turn()

    def logs_are_ready(self, job: Job) -> bool:
        return False

    def read_logs(self, job: Job) -> LogReport:
        with _refusals_as_waits():
            report = self._output.read(job, present := self._pods_by_name(job))
        if self._usage:
            self._usage.catch_up(job, present)
        if not (job.spec.collect and job.attempt.outcome):
            return report
        lacks_wrapper = job.attempt.no_shell and not self._settings.tools_image
        return replace(
            report, files=describe_collection(self._home, job, _NO_SHELL if lacks_wrapper else _NOT_COLLECTED)
        )

    def reap(self, job: Job, volumes: bool) -> bool:
        with _refusals_as_waits():
            if job.attempt.log_gaps and not self._output.copy_owed(job, self._pods_by_name(job)):
                return False
            self._output.forget(job)
            self._errands.forget(job)
            if not job.attempt.reaped and not self._reap_attempt(job):
                return False
            return not volumes or objects.delete_volumes(self.api, job)

    def awaits_deletion(self, job: Job) -> bool:
        uids = (job.attempt.handles or {}).values()
        is_left_to_collector = all(self._is_left_to_collector(job, uid) for uid in uids)
        return is_left_to_collector and any(GONE not in pod for uid in uids for pod in self._managed.pods(uid))

    def stop_strays(self, job: Job) -> bool:
        def is_stray(item: Json) -> bool:
            labels = item["metadata"]["labels"]
            return names.key_from(labels) == job.key and job.is_stray(int(labels[names.ATTEMPT]))

        with _refusals_as_waits():
            strays = [cluster_job["metadata"] for cluster_job in self._managed.jobs() if is_stray(cluster_job)]
            for metadata in strays:
                self.api.delete("jobs", metadata["name"], metadata["uid"])
            if strays or any(GONE not in pod and is_stray(pod) for pod in self._managed.all_pods()):
                return False
            # `reap` deletes the volumes, but it is never called for a job that ends with no attempt on record.
            if not job.attempts and (job.cancel or job.outcome):
                return objects.delete_volumes(self.api, job)
            return True

    def created_late(self, is_over: IsOver) -> list[str]:
        late = []
        for cluster_job in self._managed.jobs():
            labels = cluster_job["metadata"]["labels"]
            with suppress(KeyError, ValueError):
                is_inert = names.stage_of(cluster_job) == names.HELD
                if is_inert and is_over(JobId.parse(labels[names.ID]), labels[names.UID], int(labels[names.ATTEMPT])):
                    late.append(cluster_job["metadata"]["uid"])
        return late

    def delete_late(self, late: list[str]) -> None:
        for uid in late:
            if cluster_job := self._managed.job(uid):
                with _refusals_as_waits():
                    self.api.delete("jobs", cluster_job["metadata"]["name"], uid)
                self._managed.drop_job(uid)

    def _note_appeal(self, key: str) -> None:
        self._appealing.add(key)
        if self._wake:
            self._wake()

    def _lookups_at_once(self, job: Job, now: Millis) -> InstantLookups:
        """Without a watch there may be no later check, so an old answer will do only where a stop is waiting."""
        return self._renewing_lookups if self._wake or is_due_to_stop(job, now) else self._fresh_lookups

    def _cache_of(self, job: Job) -> ObjectCache:
        if job.spec.managed:
            return self._managed
        with self._listing_adopted:
            if self._adopted is None:
                adopted = ObjectCache(self.api, "", self._wake)
                adopted.refresh()
                self._adopted = adopted
            return self._adopted

    def _observations(self, job: Job) -> list[Observation]:
        cache, handles = self._cache_of(job), job.attempt.handles or {}
        return [
            Observation(role, cache.job(handles[role.name]), cache.pods(handles[role.name])) for role in job.spec.roles
        ]

    def _pods_by_name(self, job: Job) -> PodsByName:
        return {pod["metadata"]["name"]: pod for observation in self._observations(job) for pod in observation.pods}

    def _add_gate(self, cluster_job: Json) -> None:
        """Kueue has taken a Job that did not ask for it. Later Jobs are made with the gate."""
        self._kueue_takes_jobs = True
        gates = [*cluster_job["spec"]["template"]["spec"].get("schedulingGates", ()), names.GATE]
        try:
            self._patch("jobs", cluster_job, [_set("/spec/template/spec/schedulingGates", gates)])
        except BlockedError as error:
            # If Kueue has already started it, its template can no longer be changed.
            if error.outage:
                raise

    def _stop_pod(self, job: Job, pod: Json) -> None:
        """By its deadline where that is possible, since deleting a pod deletes its log."""
        if has_started(pod):
            try:
                return self._patch("pods", pod, [_set("/spec/activeDeadlineSeconds", STOP_DEADLINE)])
            except BlockedError as error:
                # A deadline moves a pod into the quota scope `Terminating`, which may be full.
                if error.wait.reason not in (Reason.QUOTA, Reason.REJECTED, Reason.FORBIDDEN):
                    raise
            with suppress(BlockedError):
                self.sync_running(job)
        with _refusals_as_waits():
            return self.api.delete("pods", pod["metadata"]["name"], pod["metadata"]["uid"])

    def _read_again(self, job: Job) -> None:
        with _refusals_as_waits():
            for role in job.spec.roles:
                self._cache_of(job).read_again(names.job_name(job, role), (job.attempt.handles or {})[role.name])

    def _patch(self, resource: str, item: Json, changes: list[Json]) -> None:
        metadata = item["metadata"]
        with _refusals_as_waits():
            try:
                patched = self.api.patch(
                    resource, metadata["name"], [_test("/metadata/uid", metadata["uid"]), *changes]
                )
            except ApiError as error:
                # It is gone, or a test failed: either way the copy here is out of date.
                if error.status not in (404, 422) or "denied request" in error.message:
                    raise
                raise BlockedError(Wait(Reason.STARTING, f"{metadata['name']} changed: {error.message}")) from None
        if resource == "jobs":
            self._managed.put_job(patched)
        else:
            self._managed.put_pod(patched)

    def _reap_attempt(self, job: Job) -> bool:
        """Returns whether all its objects are gone."""
        attempt = job.attempt
        handles = attempt.handles or objects.find_jobs(self.api, job)
        gone = True
        for role in (role for role in job.spec.roles if role.name in handles):
            name, uid = names.job_name(job, role), handles[role.name]
            if uid not in self._collect_until:
                # If someone else deleted the Job, they may have orphaned its pods.
                patience = _COLLECTOR_SECONDS if self._managed.job(uid) else 0
                self.api.delete("jobs", name, uid)
                self._managed.drop_job(uid)
                self._collect_until[uid] = time.monotonic() + patience
            if self._is_left_to_collector(job, uid):
                gone &= all(GONE in pod for pod in self._managed.pods(uid))
            else:
                gone &= objects.delete_pods(self.api, uid, at_once=attempt.unconfirmed)
        if gone:
            objects.delete_launcher_objects(self.api, job)
            for uid in handles.values():
                self._managed.forget_pods(uid)
                self._collect_until.pop(uid, None)
        return gone

    def _is_left_to_collector(self, job: Job, uid: str) -> bool:
        """Whether the Job is deleted, and the watch will show when the garbage collector has deleted its pods."""
        attempt = job.attempt
        # Otherwise a pod may exist that was never seen, or one that its node will never confirm gone.
        knows_every_pod = (
            not job.spec.is_native_job and not attempt.unconfirmed and len(attempt.pods) == job.spec.pod_count
        )
        return bool(self._wake) and knows_every_pod and time.monotonic() < self._collect_until.get(uid, 0)


def _test(path: str, value: object) -> Json:
    return {"op": "test", "path": path, "value": value}


def _set(path: str, value: object) -> Json:
    return {"op": "add", "path": path, "value": value}
