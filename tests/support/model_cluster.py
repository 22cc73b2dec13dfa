"""An API server in memory, with a Job controller and a kubelet that move only when they are told to.

The real Kubernetes backend runs on top of it, so that faults can be placed between any two of its calls.
"""

import copy
import itertools
import json
from collections import Counter, defaultdict
from types import SimpleNamespace

from jobtracker.backends.kubernetes.connection.api import Api, ApiError, unreachable
from jobtracker.backends.kubernetes.observing.cache import is_finished
from jobtracker.backends.kubernetes.rendering import names
from jobtracker.domain.times import format_utc


def refusal(status, reason, name=None):
    reply = {"kind": "Status", "reason": reason, "message": reason, "details": {"name": name}}
    return ApiError(status, json.dumps(reply).encode())


def identity(item):
    """The tracker's job id and attempt."""
    labels = item["metadata"]["labels"]
    return labels[names.ID], int(labels.get(names.ATTEMPT, 0))


class ModelCluster(Api):
    namespace, target, errors = "model", "the model", 0

    def __init__(self, clock, around_call, before_delete):
        self.objects = defaultdict(dict)
        self.starts, self.own_exits = Counter(), {}
        self._time, self._around_call, self._before_delete = clock, around_call, before_delete
        self._serial = itertools.count(1)

    def now(self):
        """None: the server's time is unknown, so limits go by the reconciler's clock."""

    def close(self):
        pass

    def call(self, method, resource, name="", body=None, query=None, **_):
        body = copy.deepcopy(body)
        return copy.deepcopy(
            self._around_call(lambda: self._serve(method, resource, name, body, query or {}), resource)
        )

    def stream(self, resource, name, query, silence):
        pod = self.call("GET", "pods", name.removesuffix("/log"))
        line = f"2026-01-01T00:00:00Z {identity(pod)}\n".encode()
        return SimpleNamespace(stream=lambda _: [line], release_conn=lambda: None)

    def _serve(self, method, resource, name, body, query):
        items = self.objects[resource]
        if method == "POST":
            if body["metadata"]["name"] in items:
                raise refusal(409, "AlreadyExists")
            return self._add(resource, body)
        if not name:
            key, _, value = query.get("labelSelector", "").partition("=")
            found = [item for item in items.values() if not value or item["metadata"]["labels"].get(key) == value]
            return {"items": found, "metadata": {"resourceVersion": "0"}}
        if resource == "nodes":
            return {}
        if name not in items:
            raise refusal(404, "NotFound", name)
        if method == "PATCH":
            items[name] = self._touch(_patched(copy.deepcopy(items[name]), body))
        if method != "DELETE":
            return items[name]
        if body["preconditions"]["uid"] not in (None, items[name]["metadata"]["uid"]):
            raise refusal(409, "Conflict")
        self._before_delete(resource, items[name])
        return self.remove(resource, items[name])

    def _add(self, resource, item):
        item["metadata"] |= {"uid": f"uid-{next(self._serial)}", "creationTimestamp": self._stamp()}
        self.objects[resource][item["metadata"]["name"]] = self._touch(item | {"status": {}})
        return self.objects[resource][item["metadata"]["name"]]

    def _touch(self, item):
        item["metadata"]["resourceVersion"] = str(next(self._serial))
        return item

    def _stamp(self):
        return format_utc(self._time() // 1000 * 1000)

    def remove(self, resource, item):
        if resource == "pods" and item["status"].get("phase") == "Running":
            self._touch(item)["metadata"].setdefault("deletionTimestamp", self._stamp())
            return item
        return self.objects[resource].pop(item["metadata"]["name"])

    def pods(self, phase=None):
        return [pod for pod in self.objects["pods"].values() if phase in (None, pod["status"].get("phase", "Pending"))]

    def run_controllers(self):
        jobs = {job["metadata"]["uid"]: job for job in self.objects["jobs"].values()}
        for pod in self.pods():
            owner = jobs.get(names.owner_of(pod))
            if owner is None or (owner["spec"]["suspend"] and not is_finished(pod)):
                self.remove("pods", pod)
        for uid, job in jobs.items():
            pod = next((pod for pod in self.pods() if names.owner_of(pod) == uid), None)
            status = self._touch(job)["status"]
            if any(condition["type"] != "Suspended" for condition in status.get("conditions", ())):
                continue
            if pod and pod["status"].get("phase") == "Succeeded" and not pod["status"].get("reason"):
                job["status"] = _condition("Complete") | {"completedIndexes": "0"}
            elif job["spec"]["suspend"]:
                job["status"] = _condition("Suspended")
            elif is_finished(pod) if pod else status.get("active"):
                job["status"] = _condition("Failed") | {"failedIndexes": "0"}
            elif not pod:
                job["status"], template = {"active": 1}, copy.deepcopy(job["spec"]["template"])
                template["metadata"] |= {"name": f"pod-{next(self._serial)}", "annotations": {names.INDEX: "0"}}
                template["metadata"]["labels"][names.CONTROLLER] = uid
                self._add("pods", template)

    def run_kubelet(self):
        """Start what waits, and stop what has been told to."""
        for pod in self.pods("Running"):
            if "deletionTimestamp" in pod["metadata"]:
                del self.objects["pods"][pod["metadata"]["name"]]
            elif pod["spec"].get("activeDeadlineSeconds") == 1:
                # As work does that traps SIGTERM.
                self.end(pod, 0, "DeadlineExceeded")
        for pod in self.pods("Pending"):
            self.starts[identity(pod)] += 1
            state = {"running": {"startedAt": self._stamp()}}
            pod["status"] = {"phase": "Running", "containerStatuses": [{"name": "main", "state": state}]}
            self._touch(pod)["spec"]["nodeName"] = "node"

    def end(self, pod, code, reason=None):
        container = pod["status"]["containerStatuses"][0]
        container["state"] = {
            "terminated": container["state"]["running"] | {"exitCode": code, "finishedAt": self._stamp()}
        }
        self._touch(pod)["status"] |= {"phase": "Failed" if code or reason else "Succeeded", "reason": reason}
        if not reason:
            self.own_exits[identity(pod)] = code


def _condition(kind):
    return {"conditions": [{"type": kind, "status": "True"}]}


def _patched(item, changes):
    for change in changes:
        *parents, last = (part.replace("~1", "/") for part in change["path"][1:].split("/"))
        holder = item
        for parent in parents:
            holder = holder[parent]
        if change["op"] == "test" and holder.get(last) != change["value"]:
            raise refusal(422, "Invalid")
        holder[last] = change["value"]
    return item


def lose_reply():
    raise unreachable("the reply was lost")
