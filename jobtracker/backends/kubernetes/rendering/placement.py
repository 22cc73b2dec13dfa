"""Keep pods on some nodes, or off them.

Karpenter starts no node for a pod whose affinity has `matchFields` or the host name's label, even to exclude a node.
So a node that is to be avoided is first given a label of the tracker's own, which only repeats its name.
"""

import hashlib
from collections.abc import Sequence

from jobtracker.backends.kubernetes.rendering import names
from jobtracker.domain.job import Job
from jobtracker.domain.json import Json
from jobtracker.domain.merge import merge
from jobtracker.domain.podspec import node_name_test
from jobtracker.domain.retries import lost_nodes

_LABEL = "jobtracker/node"
_LONGEST_VALUE = 63
_REQUIRED, _PREFERRED = (f"{kind}DuringSchedulingIgnoredDuringExecution" for kind in ("required", "preferred"))


def avoided_nodes(job: Job) -> list[str]:
    """The nodes that have failed a check, or that earlier attempts lost."""
    return [] if job.spec.pinned_nodes else [*job.attempt.avoid, *lost_nodes(job)]


def label_of(node: str) -> dict[str, str]:
    """The label by which pods avoid this node."""
    return {_LABEL: node if len(node) <= _LONGEST_VALUE else hashlib.sha224(node.encode()).hexdigest()}


def with_affinity(job: Job, pod: Json, *, labelled: bool) -> Json:
    """The pod, kept on the job's pinned nodes or off its avoided ones. `labelled`: all of those have `label_of`.

    A node that failed a check is ruled out. One that was lost may be the only one, so others are only preferred.
    So are the nodes that admission has chosen, since it does not know all of the scheduler's rules.
    """
    if job.spec.pinned_nodes:
        return _pinned(job, pod)
    given, affinity = (pod.get("affinity") or {}).get("nodeAffinity") or {}, Json()
    # Fenced nodes get no label, since they may be many and Karpenter's clusters have no fence.
    for nodes, by_label in ((job.attempt.avoid, labelled), (job.attempt.fence, False)):
        if nodes:
            field, tests = _other_than(nodes, by_label)
            # Terms are alternatives, so each of them must exclude the nodes.
            terms = (affinity.get(_REQUIRED) or given.get(_REQUIRED) or {}).get("nodeSelectorTerms") or [{}]
            affinity[_REQUIRED] = {
                "nodeSelectorTerms": [term | {field: [*(term.get(field) or ()), *tests]} for term in terms]
            }
    if lost := lost_nodes(job):
        field, tests = _other_than(lost, labelled)
        affinity[_PREFERRED] = [*(given.get(_PREFERRED) or ()), {"weight": 100, "preference": {field: tests}}]
    if job.attempt.nodes:
        # The scheduler weighs preferences against each other alone, so the least weight does unless there are others.
        planned = [
            {"weight": 1, "preference": {"matchFields": [node_name_test("In", node)]}}
            for node in dict.fromkeys(job.attempt.nodes)
        ]
        affinity[_PREFERRED] = [*(affinity.get(_PREFERRED) or given.get(_PREFERRED) or ()), *planned]
    return merge(pod, {"affinity": {"nodeAffinity": affinity}}) if affinity else pod


def _other_than(nodes: Sequence[str], labelled: bool) -> tuple[str, list[Json]]:
    if not labelled:
        return "matchFields", [node_name_test("NotIn", node) for node in nodes]
    values = [label_of(node)[_LABEL] for node in nodes]
    return "matchExpressions", [{"key": _LABEL, "operator": "NotIn", "values": values}]


def _pinned(job: Job, pod: Json) -> Json:
    terms = [{"matchFields": [node_name_test("In", node)]} for node in job.spec.pinned_nodes]
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": names.attempt_labels(job)}}
    affinity = {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": terms}}, "podAntiAffinity": {_REQUIRED: [apart]}}
    return pod | {"affinity": affinity}
