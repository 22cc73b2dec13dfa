"""Which refusals fail a job, and which only make it wait."""

import pytest

from jobtracker.backends.kubernetes.observing import rules
from jobtracker.domain.facts import Outlook

OPEN, MENDABLE, HOPELESS = Outlook.OPEN, Outlook.MENDABLE, Outlook.HOPELESS
DENIED = 'admission webhook "policy.example" denied the request: no'

CALLS = {
    "an invalid field": (422, 'Job.batch "x" is invalid: spec.template', "Rejected", HOPELESS),
    "an unknown field": (400, 'strict decoding error: unknown field "spec.x"', "Rejected", HOPELESS),
    "too large": (413, "Request entity too large", "Rejected", HOPELESS),
    "a webhook's denial": (403, DENIED, "Rejected", HOPELESS),
    "a webhook's denial with a status of its own": (500, DENIED, "Rejected", HOPELESS),
    "a webhook that is down": (500, "failed calling webhook: certificate is invalid", "ClusterUnreachable", OPEN),
    "a full quota": (403, 'jobs.batch "x" is forbidden: exceeded quota: all', "Quota", OPEN),
    "a race for a quota": (409, 'Operation cannot be fulfilled on resourcequotas "all"', "Quota", OPEN),
    "a missing permission": (403, 'jobs.batch is forbidden: User "a" cannot create resource "jobs"', "Forbidden", OPEN),
    "an unknown plugin's refusal": (403, 'jobs.batch "x" is forbidden: not today', "Rejected", MENDABLE),
    "any other 403": (403, "no", "Forbidden", OPEN),
    "a server that is starting": (
        403,
        "jobs is forbidden: not yet ready to handle request",
        "ClusterUnreachable",
        OPEN,
    ),
    "a namespace that is going": (403, "x is forbidden: it is being terminated", "ClusterUnreachable", OPEN),
    "no namespace": (404, 'namespaces "lab" not found', "ClusterUnreachable", OPEN),
    "throttling": (429, "Too many requests", "ClusterUnreachable", OPEN),
    "an overloaded server": (503, "etcdserver: request timed out", "ClusterUnreachable", OPEN),
    "a conflict": (409, "the object has been modified", "Starting", OPEN),
}


@pytest.mark.parametrize(("status", "message", "reason", "outlook"), CALLS.values(), ids=list(CALLS))
def test_a_refused_call(status, message, reason, outlook):
    wait = rules.wait_after_refusal(status, message)
    assert (wait.reason, wait.outlook, wait.message) == (reason, outlook, message)


PODS = {
    "a full quota": ("exceeded quota: all, requested: pods=1", "Quota", OPEN),
    "a quota that is not yet counted": ("status unknown for quota: all", "Quota", OPEN),
    "a quota that demands requests": ("failed quota: all: must specify requests.cpu for: main", "Rejected", HOPELESS),
    "a limit range": ("maximum cpu usage per Container is 2, but limit is 4", "Rejected", HOPELESS),
    "pod security": ('violates PodSecurity "restricted:latest"', "Rejected", HOPELESS),
    "a webhook's denial": (DENIED, "Rejected", HOPELESS),
    "no service account": ('serviceaccount "x" not found', "ContainerConfig", MENDABLE),
    "no priority class": ("no PriorityClass with name high was found", "ContainerConfig", MENDABLE),
    "a server that is starting": ("not yet ready to handle request", "Starting", OPEN),
    "an unknown plugin's refusal": ("not today", "Rejected", MENDABLE),
}


@pytest.mark.parametrize(("words", "reason", "outlook"), PODS.values(), ids=list(PODS))
def test_a_refused_pod(words, reason, outlook):
    message = f'Error creating: pods "x-0" is forbidden: {words}'
    wait = rules.wait_by(rules.POD_REFUSED, message, message)
    assert (wait.reason, wait.outlook) == (reason, outlook)
