"""Pods and Jobs in the shapes that Kubernetes reports. Times are seconds after the pod was created."""

from jobtracker.backends.kubernetes.observing.pods import read_pod
from jobtracker.backends.kubernetes.rendering import names
from jobtracker.domain.spec import Role
from jobtracker.domain.times import format_utc
from tests.support.jobs import T0


def ms(second):
    return T0 + second * 1000


def stamp(second):
    return None if second is None else format_utc(ms(second))


def waiting(reason="PodInitializing", message=None):
    return {"waiting": {"reason": reason} | ({"message": message} if message else {})}


def running(start=2):
    return {"running": {"startedAt": stamp(start)}}


def exited(code, reason=None, *, start=2, end=10, **fields):
    reason = reason or ("Error" if code else "Completed")
    times = {"startedAt": stamp(start), "finishedAt": stamp(end)}
    return {"terminated": {"exitCode": code, "reason": reason} | times | fields}


def could_not_start(message):
    return exited(128, "StartError", startedAt="1970-01-01T00:00:00Z", message=message)


# What the kubelet makes up for a container that it cannot find when its pod ends.
UNKNOWN = exited(137, "ContainerStatusUnknown", start=None, end=None, message="The container could not be located")


def disruption(reason, status="True"):
    return {"type": "DisruptionTarget", "status": status, "reason": reason}


def unscheduled(message, reason="Unschedulable"):
    """A pod with no node."""
    raw = pod("Pending", conditions=[{"type": "PodScheduled", "status": "False", "reason": reason, "message": message}])
    del raw["spec"]["nodeName"], raw["status"]["startTime"]
    return raw


def pod(phase, main=None, *, index=0, init=None, sidecar=None, other=None, deleted=False, deadline=None, **status):
    """Each container is given by its state. `sidecar` is an init container that runs on; `other` is a plain one."""
    inits = {name: state for name, state in {"proxy": sidecar, "fetch": init}.items() if state}
    containers = {"main": main} | ({"other": other} if other else {})
    metadata = {"name": f"pod-{index}", "uid": f"uid-{index}", "creationTimestamp": stamp(0)}
    metadata |= {"annotations": {names.INDEX: str(index)}} | ({"deletionTimestamp": stamp(40)} if deleted else {})
    spec = {
        "nodeName": "node",
        "containers": [{"name": name} for name in containers],
        "initContainers": [{"name": name} | ({"restartPolicy": "Always"} if name == "proxy" else {}) for name in inits],
    }
    spec |= {"activeDeadlineSeconds": deadline} if deadline else {}
    status |= {"phase": phase, "startTime": stamp(0)}
    for field, states in (("initContainerStatuses", inits), ("containerStatuses", containers)):
        status[field] = [{"name": name, "state": state, "restartCount": 0} for name, state in states.items() if state]
    return {"metadata": metadata, "spec": spec, "status": status}


def past_deadline(main, **options):
    """A pod whose deadline has passed, or that the tracker has stopped."""
    return pod("Failed", main, reason="DeadlineExceeded", **{"deadline": 1} | options)


def evicted(main, **options):
    return pod("Failed", main, deleted=True, conditions=[disruption("EvictionByEvictionAPI")], **options)


def view_of(raw, recorded=None, *, main_decides=True, second=20):
    rank = int(raw["metadata"]["annotations"][names.INDEX])
    return read_pod(raw, Role(), rank, recorded, ms(second), main_decides=main_decides)


def cluster_job(condition=None, reason=None, *, stage=names.RELEASED, suspend=False, **status):
    conditions = [{"type": condition, "status": "True", "reason": reason, "lastTransitionTime": stamp(30)}]
    template = {"restartPolicy": "Never", "terminationGracePeriodSeconds": 6}
    return {
        "metadata": {"name": "job", "uid": "job", "annotations": {names.STAGE: stage}},
        "spec": {"suspend": suspend, "template": {"spec": template}},
        "status": status | {"conditions": conditions if condition else []},
    }


def summary(outcome):
    return outcome and (outcome.state, outcome.reason, outcome.exit_code)
