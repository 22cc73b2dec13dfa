"""Create and delete a job's objects so that either can be repeated after a crash or a lost reply."""

from collections.abc import Mapping

from jobtracker.backends.contract import BlockedError
from jobtracker.backends.kubernetes.connection.api import Api, ApiError
from jobtracker.backends.kubernetes.observing.pods import condition
from jobtracker.backends.kubernetes.rendering import launchers, names, render
from jobtracker.backends.kubernetes.rendering.volumes import volume_objects
from jobtracker.domain.facts import Wait
from jobtracker.domain.job import Job
from jobtracker.domain.json import Json
from jobtracker.domain.policy import PodSettings
from jobtracker.domain.states import Reason


def create_all(api: Api, job: Job, settings: PodSettings, inherited: Mapping[str, str]) -> dict[str, Json]:
    """Create the latest attempt's objects, or find those made before. Returns each role's Job."""
    for companion in render.companions(job):
        api.apply(render.RESOURCES[companion["kind"]], companion)
    for volume in volume_objects(job, api.namespace):
        _create(api, volume)
    jobs = {
        role.name: _create_job(api, render.job_object(job, role, api.namespace, settings)) for role in job.spec.roles
    }
    first = next(iter(jobs.values()))["metadata"]
    # With an owner, a Service or Secret whose creation arrives after the reaping is garbage-collected.
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": first["name"], "uid": first["uid"]}
    for item in launchers.launcher_objects(job, inherited):
        owned = item | {"metadata": item["metadata"] | {"ownerReferences": [owner]}}
        if _create(api, owned) is None and _is_named_by_manifest(job, item):
            _take_over(api, owned)
    return jobs


def _is_named_by_manifest(job: Job, item: Json) -> bool:
    """Such a name does not hold the job's uid, so another job's object may have it."""
    return bool(item["metadata"]["name"] != names.attempt_name(job))


def _take_over(api: Api, service: Json) -> None:
    """Create a Service whose name is taken, replacing one that belongs to an ended job whose objects are kept."""
    name = service["metadata"]["name"]
    found = api.get("services", name)
    if found and _has_labels(found, _tracker_labels(service)):
        return
    if found and names.UID in found["metadata"].get("labels", {}) and not _is_in_use(api, found):
        api.delete("services", name, found["metadata"]["uid"])
    if _create(api, service) is None:
        raise BlockedError(Wait(Reason.NAME_IN_USE, f"a Service called {name} already exists"))


def _is_in_use(api: Api, service: Json) -> bool:
    attempt = ",".join(f"{key}={value}" for key, value in _tracker_labels(service).items())
    return not all(
        any(condition(one, kind).get("status") == "True" for kind in ("Complete", "Failed"))
        or (names.stage_of(one) == names.STOPPED and not one["status"].get("active"))
        for one in list_jobs(api, attempt)
    )


def _create(api: Api, item: Json) -> Json | None:
    """None if the name is taken. A 409 with the reason `Conflict` is raised: it means that nothing was created."""
    try:
        return api.create(render.RESOURCES[item["kind"]], item)
    except ApiError as error:
        if error.reason == "AlreadyExists":
            return None
        # A quota is checked before the name, so it can be full of the very object that is asked for.
        if "quota" in error.message and item["kind"] != "Secret":
            found = api.get(render.RESOURCES[item["kind"]], item["metadata"]["name"])
            if found and _has_labels(found, _tracker_labels(item)):
                return None
        raise


def _create_job(api: Api, wanted: Json) -> Json:
    name = wanted["metadata"]["name"]
    found = _create(api, wanted) or api.get("jobs", name)
    if found is None or "deletionTimestamp" in found["metadata"] or not _has_labels(found, _tracker_labels(wanted)):
        raise BlockedError(Wait(Reason.NAME_IN_USE, f"a Job called {name} already exists"))
    return found


def _tracker_labels(item: Json) -> Json:
    return {key: value for key, value in item["metadata"]["labels"].items() if key.startswith("jobtracker/")}


def _has_labels(item: Json, labels: Json) -> bool:
    return bool(labels.items() <= item["metadata"].get("labels", {}).items())


def list_jobs(api: Api, selector: str) -> list[Json]:
    """The namespace's Jobs that match a label selector, whoever made them."""
    jobs, _ = api.list_all("jobs", labelSelector=selector)
    return jobs


def find_jobs(api: Api, job: Job) -> dict[str, str]:
    """The UIDs of the Jobs that were made for an attempt but never recorded, by role."""
    found = {role.name: api.get("jobs", names.job_name(job, role)) for role in job.spec.roles}
    labels = names.attempt_labels(job)
    return {role: item["metadata"]["uid"] for role, item in found.items() if item and _has_labels(item, labels)}


def delete_pods(api: Api, job_uid: str, *, at_once: bool) -> bool:
    """Delete a Job's pods; if `at_once`, with no grace period. Returns whether there were none."""
    pods, _ = api.list_all("pods", labelSelector=f"{names.CONTROLLER}={job_uid}")
    for metadata in (pod["metadata"] for pod in pods):
        if at_once or "deletionTimestamp" not in metadata:
            api.delete("pods", metadata["name"], metadata["uid"], at_once=at_once)
    return not pods


def delete_launcher_objects(api: Api, job: Job) -> None:
    """Delete the latest attempt's Services and its Secret."""
    for item in launchers.launcher_objects(job, None):
        resource, name = render.RESOURCES[item["kind"]], item["metadata"]["name"]
        try:
            if not _is_named_by_manifest(job, item):
                # By name, which holds the job's random uid: the tracker may not read Secrets.
                api.delete(resource, name, None)
            elif (found := api.get(resource, name)) and _has_labels(found, _tracker_labels(item)):
                api.delete(resource, name, found["metadata"]["uid"])
        except ApiError as error:
            if not _was_never_allowed(job, error):
                raise


def delete_volumes(api: Api, job: Job) -> bool:
    """Delete the job's claims and then its volumes, which stay while they are bound. Returns whether all are gone."""
    gone = True
    for item in reversed(volume_objects(job, api.namespace)):
        resource, name = render.RESOURCES[item["kind"]], item["metadata"]["name"]
        try:
            found = api.get(resource, name)
        except ApiError as error:
            if not _was_never_allowed(job, error):
                raise
            continue
        if found and _has_labels(found, _tracker_labels(item)):
            if "deletionTimestamp" not in found["metadata"]:
                api.delete(resource, name, found["metadata"]["uid"])
            gone = False
    return gone


def _was_never_allowed(job: Job, error: ApiError) -> bool:
    """A job that was cancelled while it waited for a permission has nothing of that kind to delete."""
    return error.status == 403 and all(attempt.handles is None for attempt in job.attempts)
