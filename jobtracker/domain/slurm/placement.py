"""`--nodelist` and `--exclude`, as a pod's node affinity."""

from jobtracker.domain.json import Json
from jobtracker.domain.merge import merge
from jobtracker.domain.podspec import node_name_test
from jobtracker.domain.slurm.batch import Batch

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def on_chosen_nodes(pod: Json, batch: Batch | None) -> Json:
    """It only narrows what the site's own affinity allows."""
    if batch is None or not (batch.required_nodes or batch.excluded_nodes):
        return pod
    given = ((pod.get("affinity") or {}).get("nodeAffinity") or {}).get(_REQUIRED) or {}
    # Terms are alternatives, and a test of a field takes one value.
    choices = [[node_name_test("In", node)] for node in batch.required_nodes] or [[]]
    exclusions = [node_name_test("NotIn", node) for node in batch.excluded_nodes]
    terms = [
        term | {"matchFields": [*(term.get("matchFields") or ()), *choice, *exclusions]}
        for term in given.get("nodeSelectorTerms") or [{}]
        for choice in choices
    ]
    return merge(pod, {"affinity": {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": terms}}}})
