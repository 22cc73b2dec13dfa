"""A copy of some Jobs and pods, from a listing and, in the daemon, from watches.

It may lag, so it is trusted for what it holds and never for what it lacks.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from jobtracker.backends.contract import BlockedError
from jobtracker.backends.kubernetes.connection.api import CONNECTION_ERRORS, Api, ApiError
from jobtracker.backends.kubernetes.observing.watch_lines import parse_changes
from jobtracker.backends.kubernetes.rendering import names
from jobtracker.domain.json import Json

# Set on a pod that has been deleted. Its last status is kept for a while, since nothing else says how it ended.
GONE = "jobtracker/gone"
WATCH_SECONDS = 20
_WATCH_SLACK_SECONDS = 5
_REMEMBER_SECONDS = 600
_MANY_JOBS, _HAD_TO_WAIT_SECONDS, _REST_SECONDS = 50, 0.01, 0.2


def is_finished(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


class ObjectCache:
    def __init__(self, api: Api, selector: str, wake: Callable[[], None] | None) -> None:
        self._api, self._selector, self._wake = api, selector, wake
        self._lock = threading.RLock()
        self._jobs: dict[str, Json] = {}
        self._pods: dict[str | None, dict[str, Json]] = {}
        self._deleted_jobs: dict[str, float] = {}
        self._changed: set[str] | None = None
        # Each listing starts a new generation, and the watches of earlier ones end.
        self._generation = 0
        self._watching = False
        self._tidied_at = time.monotonic()

    def refresh(self) -> None:
        if self._watching:
            self._tidy()
            return
        self._generation += 1
        jobs, jobs_version = self._api.list_all("jobs", labelSelector=self._selector)
        pods, pods_version = self._api.list_all("pods", labelSelector=self._selector)
        with self._lock:
            self._jobs = {job["metadata"]["uid"]: _lean(job) for job in jobs}
            self._replace_pods(pods, list(self._pods))
            self._changed = None
        self._tidy()
        if self._wake:
            self._watching = True
            for resource, version in (("jobs", jobs_version), ("pods", pods_version)):
                threading.Thread(target=self._watch, args=(resource, version, self._generation), daemon=True).start()

    def close(self) -> None:
        self._generation += 1
        self._watching = False

    def take_changes(self) -> set[str] | None:
        with self._lock:
            changed, self._changed = self._changed, set()
        return changed

    def job(self, uid: str) -> Json | None:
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
        """Ask the server about one Job and its pods. The Job comes last, as it counts a pod before the pod can go."""
        known = self._jobs.get(uid, {}).get("spec", {}).get("selector", {}).get("matchLabels")
        selector = ",".join(f"{key}={value}" for key, value in (known or {names.CONTROLLER: uid}).items())
        with self._lock:
            before = {pod_uid for pod_uid, pod in self._pods.get(uid, {}).items() if GONE not in pod}
        pods, _ = self._api.list_all("pods", labelSelector=selector)
        job = self._api.get("jobs", name)
        with self._lock:
            for pod in pods:
                self.note_pod(pod)
            for pod_uid in before - {pod["metadata"]["uid"] for pod in pods}:
                if pod := self._pods.get(uid, {}).get(pod_uid, {}):
                    self.note_pod(pod, gone=True)
            if job and job["metadata"]["uid"] == uid:
                self.note_job(job)
            else:
                self.drop_job(uid)

    def note_job(self, job: Json) -> None:
        uid = job["metadata"]["uid"]
        with self._lock:
            if uid not in self._deleted_jobs and not _is_older(job, self._jobs.get(uid)):
                self._jobs[uid] = _lean(job)
                self._touch(job)

    def drop_job(self, uid: str) -> None:
        with self._lock:
            self._deleted_jobs[uid] = time.monotonic()
            if job := self._jobs.pop(uid, None):
                self._touch(job)

    def note_pod(self, pod: Json, *, gone: bool = False) -> None:
        uid = pod["metadata"]["uid"]
        with self._lock:
            siblings = self._pods.setdefault(names.owner_of(pod), {})
            known = siblings.get(uid)
            if known and (GONE in known or (_is_older(pod, known) and not gone)):
                return
            if known and is_finished(known) and "deletionTimestamp" not in known["metadata"]:
                # It ended by itself, and deleting it afterwards does not change how.
                pod = known
            siblings[uid] = _lean(pod) | ({GONE: time.monotonic()} if gone else {})
            self._touch(pod)

    def forget(self, job_uid: str) -> None:
        with self._lock:
            self._pods.pop(job_uid, None)

    def _replace_pods(self, pods: list[Json], owners: list[str | None]) -> None:
        listed = {pod["metadata"]["uid"] for pod in pods}
        for owner in owners:
            for uid, pod in list(self._pods[owner].items()):
                if uid not in listed:
                    self.note_pod(pod, gone=True)
        for pod in pods:
            self.note_pod(pod)

    def _touch(self, item: Json) -> None:
        if self._changed is not None:
            self._changed.add(names.key_from(item["metadata"].get("labels", {})))

    def _tidy(self) -> None:
        now = time.monotonic()
        if now < self._tidied_at + _REMEMBER_SECONDS / 10:
            return
        self._tidied_at, oldest = now, now - _REMEMBER_SECONDS
        with self._lock:
            self._deleted_jobs = {uid: at for uid, at in self._deleted_jobs.items() if at > now - 60}
            for owner, pods in list(self._pods.items()):
                if owner not in self._jobs and all(pod.get(GONE, now) < oldest for pod in pods.values()):
                    del self._pods[owner]

    def _watch(self, resource: str, version: str, generation: int) -> None:
        # Whatever goes wrong, the remedy is a fresh listing, which also reports lasting trouble.
        with suppress(ApiError, BlockedError, ValueError, KeyError, TypeError, *CONNECTION_ERRORS):
            while generation == self._generation:
                opened_at = time.monotonic()
                for change in self._changes(resource, version):
                    if change["type"] == "ERROR" or generation != self._generation:
                        raise ValueError("the watch has expired")
                    version = change["object"]["metadata"]["resourceVersion"]
                    self._note_change(resource, change["type"], change["object"])
                time.sleep(max(opened_at + 1 - time.monotonic(), 0))
        if generation == self._generation and self._wake:
            time.sleep(0.2)
            self._watching = False
            self._wake()

    def _changes(self, resource: str, version: str) -> Iterator[Json]:
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(WATCH_SECONDS)}
        query |= {"labelSelector": self._selector, "resourceVersion": version}
        # The server ends each watch on time, so a longer silence means that the connection is dead.
        reply = self._api.stream(resource, "", query, WATCH_SECONDS + _WATCH_SLACK_SECONDS)
        try:
            rest, asked_at = b"", time.monotonic()
            for chunk in reply.stream(2**20):
                if len(self._jobs) > _MANY_JOBS and time.monotonic() > asked_at + _HAD_TO_WAIT_SECONDS:
                    # Changes that have piled up cost far less CPU than being woken for each.
                    time.sleep(_REST_SECONDS)
                *lines, rest = (rest + chunk).split(b"\n")
                yield from parse_changes(lines)
                asked_at = time.monotonic()
        finally:
            reply.close()

    def _note_change(self, resource: str, kind: str, item: Json) -> None:
        if kind == "BOOKMARK":
            return
        if resource == "pods":
            self.note_pod(item, gone=kind == "DELETED")
        elif kind == "DELETED":
            self.drop_job(item["metadata"]["uid"])
        else:
            self.note_job(item)
        if self._wake:
            self._wake()


def _lean(item: Json) -> Json:
    item["metadata"].pop("managedFields", None)
    return item


def _is_older(item: Json, known: Json | None) -> bool:
    """Versions of one object rise as whole numbers."""
    return known is not None and int(item["metadata"]["resourceVersion"]) < int(known["metadata"]["resourceVersion"])
