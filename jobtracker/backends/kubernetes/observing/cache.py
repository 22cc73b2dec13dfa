"""A copy of some Jobs and pods, from a listing and, in the daemon, from watches.

It may lag, so it is trusted for what it holds and never for what it lacks.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import tenacity

from jobtracker.backends.contract import BlockedError
from jobtracker.backends.kubernetes.connection.api import CONNECTION_ERRORS, Api, ApiError
from jobtracker.backends.kubernetes.observing.watch_lines import parse_changes
from jobtracker.backends.kubernetes.rendering import names
from jobtracker.domain.json import Json

# A key that the cache adds to a deleted pod, with the time. Such a pod is kept for a while, since only its last
# status says how it ended.
GONE = "jobtracker/gone"
WATCH_SECONDS = 20
_WATCH_SLACK_SECONDS = 5
# A watch that ends sooner than this was cut short, perhaps by a proxy, and is not reopened for as long.
_SHORTEST_WATCH_SECONDS = 1
_RELIST_AFTER_SECONDS = 0.2
_KEEP_DELETED_PODS_SECONDS, _KEEP_DELETED_JOBS_SECONDS, _EXPIRE_EVERY_SECONDS = 600, 60, 60
# With more Jobs than this, a watch that has caught up pauses, so that it gets its next changes in a batch.
_MANY_JOBS, _CAUGHT_UP_SECONDS, _BATCH_SECONDS = 50, 0.01, 0.2
_CONTAINER_STATUSES = ("initContainerStatuses", "containerStatuses")


@dataclass(slots=True)
class _Watch:
    resource: str
    # The `resourceVersion` from which it is next opened.
    version: str
    generation: int


class _StaleWatchError(Exception):
    """The server can no longer continue the watch, or a newer listing has replaced it."""


def is_finished(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def statuses(pod: Json) -> list[Json]:
    """The statuses of all its containers, init containers first."""
    status = pod.get("status", {})
    return [one for field in _CONTAINER_STATUSES for one in status.get(field, ())]


def lacks_an_exit(pod: Json) -> bool:
    """Whether its phase is final while a container still shows as running.

    A kubelet whose reports have queued up sends such a status, and only then the one that says how the container ended.
    """
    return is_finished(pod) and any("running" in one.get("state", {}) for one in statuses(pod))


class ObjectCache:
    """The Jobs and pods that match a label selector. With `wake`, it watches them and calls that on each change."""

    def __init__(self, api: Api, selector: str, wake: Callable[[], None] | None) -> None:
        self._api, self._selector, self._wake = api, selector, wake
        self._lock = threading.RLock()
        self._jobs: dict[str, Json] = {}
        # By their Job's UID, and then by their own.
        self._pods: dict[str | None, dict[str, Json]] = {}
        # When each was deleted. A late change must not bring one back.
        self._deleted_jobs: dict[str, float] = {}
        self._changed: set[str] | None = None
        # Each listing starts a new generation, and the watches of earlier ones end.
        self._generation = 0
        self._watching = False
        self._expired_at = time.monotonic()

    @property
    def watch_is_broken(self) -> bool:
        return self._wake is not None and not self._watching

    def refresh(self) -> None:
        """List everything, unless watches keep the cache up to date. What other threads learn meanwhile is kept."""
        if self._watching:
            return
        self._generation += 1
        with self._lock:
            jobs_before, pods_before, began = dict(self._jobs), self.all_pods(), time.monotonic()
        jobs, jobs_version = self._api.list_all("jobs", labelSelector=self._selector)
        pods, pods_version = self._api.list_all("pods", labelSelector=self._selector)
        with self._lock:
            self._jobs = {uid: job for uid, job in self._jobs.items() if job is not jobs_before.get(uid)}
            for job in jobs:
                uid = job["metadata"]["uid"]
                if self._deleted_jobs.get(uid, 0) < began and not _is_older(job, self._jobs.get(uid)):
                    self._jobs[uid] = _without_managed_fields(job)
            self._replace_pods(pods_before, pods)
            self._changed = None
        if self._wake:
            self._watching = True
            for resource, version in (("jobs", jobs_version), ("pods", pods_version)):
                watch = _Watch(resource, version, self._generation)
                threading.Thread(target=self._keep_watching, args=(watch,), daemon=True).start()

    def close(self) -> None:
        self._generation += 1
        self._watching = False

    def take_changes(self) -> set[str] | None:
        """The keys of the jobs whose objects have changed since the last call. None after a listing: any may have."""
        self._expire_deleted()
        with self._lock:
            changed, self._changed = self._changed, set()
        return changed

    def job(self, uid: str) -> Json | None:
        with self._lock:
            return self._jobs.get(uid)

    def jobs(self) -> list[Json]:
        with self._lock:
            return list(self._jobs.values())

    def pods(self, job_uid: str) -> list[Json]:
        with self._lock:
            return list(self._pods.get(job_uid, {}).values())

    def all_pods(self) -> list[Json]:
        with self._lock:
            return [pod for pods in self._pods.values() for pod in pods.values()]

    def read_again(self, name: str, uid: str) -> None:
        """Ask the server about one Job and its pods.

        The Job is read last. It counts a pod before the pod can be removed, so it accounts for any missing one.
        """
        known = self._jobs.get(uid, {}).get("spec", {}).get("selector", {}).get("matchLabels")
        selector = ",".join(f"{key}={value}" for key, value in (known or {names.CONTROLLER: uid}).items())
        with self._lock:
            before = {pod_uid for pod_uid, pod in self._pods.get(uid, {}).items() if GONE not in pod}
        pods, _ = self._api.list_all("pods", labelSelector=selector)
        job = self._api.get("jobs", name)
        with self._lock:
            for pod in pods:
                self.put_pod(pod)
            for pod_uid in before - {pod["metadata"]["uid"] for pod in pods}:
                if pod := self._pods.get(uid, {}).get(pod_uid, {}):
                    self.put_pod(pod, gone=True)
            if job and job["metadata"]["uid"] == uid:
                self.put_job(job)
            else:
                self.drop_job(uid)

    def put_job(self, job: Json) -> None:
        """Store it, unless it has been deleted or the cache has a newer version."""
        uid = job["metadata"]["uid"]
        with self._lock:
            if uid not in self._deleted_jobs and not _is_older(job, self._jobs.get(uid)):
                if not _is_same(job, self._jobs.get(uid)):
                    self._mark_changed(job)
                self._jobs[uid] = _without_managed_fields(job)

    def drop_job(self, uid: str) -> None:
        with self._lock:
            self._deleted_jobs[uid] = time.monotonic()
            if job := self._jobs.pop(uid, None):
                self._mark_changed(job)

    def put_pod(self, pod: Json, *, gone: bool = False) -> None:
        """Store it, unless it has been deleted or the cache has a newer version. `gone` says that it is deleted."""
        uid = pod["metadata"]["uid"]
        with self._lock:
            siblings = self._pods.setdefault(names.owner_of(pod), {})
            known = siblings.get(uid)
            if known and (GONE in known or (_is_older(pod, known) and not gone)):
                return
            if known and is_finished(known) and "deletionTimestamp" not in known["metadata"]:
                # It ended by itself, and deleting it afterwards does not change how.
                pod = _with_containers_of(pod, known) if lacks_an_exit(known) else known
            siblings[uid] = _without_managed_fields(pod) | ({GONE: time.monotonic()} if gone else {})
            if gone or not _is_same(pod, known):
                self._mark_changed(pod)

    def forget_pods(self, job_uid: str) -> None:
        with self._lock:
            self._pods.pop(job_uid, None)

    def _replace_pods(self, before: list[Json], pods: list[Json]) -> None:
        """Only a pod that was known before the listing began is proved gone by it."""
        listed = {pod["metadata"]["uid"] for pod in pods}
        for pod in before:
            if pod["metadata"]["uid"] not in listed:
                self.put_pod(self._pods.get(names.owner_of(pod), {}).get(pod["metadata"]["uid"], pod), gone=True)
        for pod in pods:
            self.put_pod(pod)

    def _mark_changed(self, item: Json) -> None:
        if self._changed is not None:
            self._changed.add(names.key_from(item["metadata"].get("labels", {})))

    def _expire_deleted(self) -> None:
        now = time.monotonic()
        if now < self._expired_at + _EXPIRE_EVERY_SECONDS:
            return
        self._expired_at, oldest = now, now - _KEEP_DELETED_PODS_SECONDS
        with self._lock:
            self._deleted_jobs = {
                uid: at for uid, at in self._deleted_jobs.items() if at > now - _KEEP_DELETED_JOBS_SECONDS
            }
            for owner, pods in list(self._pods.items()):
                if owner not in self._jobs and all(pod.get(GONE, now) < oldest for pod in pods.values()):
                    del self._pods[owner]

    def _keep_watching(self, watch: _Watch) -> None:
        reopening = tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda seconds: seconds < _SHORTEST_WATCH_SECONDS),
            wait=tenacity.wait_fixed(_SHORTEST_WATCH_SECONDS),
        )
        # Whatever goes wrong, the remedy is a fresh listing, which also reports lasting trouble.
        with suppress(_StaleWatchError, ApiError, BlockedError, ValueError, KeyError, TypeError, *CONNECTION_ERRORS):
            while True:
                reopening(self._watch_once, watch)
        if watch.generation == self._generation and self._wake:
            time.sleep(_RELIST_AFTER_SECONDS)
            self._watching = False
            self._wake()

    def _watch_once(self, watch: _Watch) -> float:
        """Apply changes until the server ends the request. Returns how many seconds that took."""
        if watch.generation != self._generation:
            raise _StaleWatchError
        opened_at = time.monotonic()
        for change in self._changes(watch):
            if change["type"] == "ERROR" or watch.generation != self._generation:
                raise _StaleWatchError
            watch.version = change["object"]["metadata"]["resourceVersion"]
            self._apply_change(watch.resource, change["type"], change["object"])
        return time.monotonic() - opened_at

    def _changes(self, watch: _Watch) -> Iterator[Json]:
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(WATCH_SECONDS)}
        query |= {"labelSelector": self._selector, "resourceVersion": watch.version}
        # The server ends each watch on time, so a longer silence means that the connection is dead.
        reply = self._api.stream(watch.resource, "", query, WATCH_SECONDS + _WATCH_SLACK_SECONDS)
        try:
            rest, asked_at = b"", time.monotonic()
            for chunk in reply.stream(2**20):
                if len(self._jobs) > _MANY_JOBS and time.monotonic() > asked_at + _CAUGHT_UP_SECONDS:
                    # Changes that have piled up cost far less CPU than being woken for each.
                    time.sleep(_BATCH_SECONDS)
                *lines, rest = (rest + chunk).split(b"\n")
                yield from parse_changes(lines)
                asked_at = time.monotonic()
        finally:
            reply.close()

    def _apply_change(self, resource: str, kind: str, item: Json) -> None:
        if kind == "BOOKMARK":
            return
        if resource == "pods":
            self.put_pod(item, gone=kind == "DELETED")
        elif kind == "DELETED":
            self.drop_job(item["metadata"]["uid"])
        else:
            self.put_job(item)
        if self._wake:
            self._wake()


def _without_managed_fields(item: Json) -> Json:
    item["metadata"].pop("managedFields", None)
    return item


def _with_containers_of(later: Json, known: Json) -> Json:
    """`known`, with the version and the containers' statuses of `later`."""
    containers = {field: later["status"][field] for field in _CONTAINER_STATUSES if field in later["status"]}
    metadata = known["metadata"] | {"resourceVersion": later["metadata"]["resourceVersion"]}
    return known | {"metadata": metadata, "status": known["status"] | containers}


def _is_older(item: Json, known: Json | None) -> bool:
    """The API calls versions opaque, but those of one object are whole numbers that rise."""
    return known is not None and int(item["metadata"]["resourceVersion"]) < int(known["metadata"]["resourceVersion"])


def _is_same(item: Json, known: Json | None) -> bool:
    """Reading it again is then no news, which would only have it read once more."""
    return known is not None and item["metadata"]["resourceVersion"] == known["metadata"]["resourceVersion"]
