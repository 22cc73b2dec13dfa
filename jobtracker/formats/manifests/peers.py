"""Find where a manifest relies on the names and labels that an operator gives to its pods."""

import json
import re

from jobtracker.formats.manifests.reading import Import

_OPERATOR_LABELS = r"(training\.kubeflow\.org|jobset\.sigs\.k8s\.io)/(replica|job-|operator|jobset-name)[-a-z]*"


def read_peers(result: Import) -> None:
    """Keeps `result.peer_names` only if the job uses them: each becomes a Service, which one job can have at a time."""
    pods = [role.template["spec"] for role in result.roles]
    if label := re.search(_OPERATOR_LABELS, json.dumps([pods, [one.get("spec") for one in result.companions]])):
        result.notes.append(f"not honoured: the pods lack the operator's labels, such as {label[0]}")
    containers = [one for pod in pods for key in ("containers", "initContainers") for one in pod.get(key) or ()]
    words = [one.get(key) for one in containers for key in ("command", "args", "env")]
    text = json.dumps([words, [one.get("data") for one in result.companions]])
    name = re.escape(result.job_name or "")
    if re.search(rf"-(master|worker|node-0)-[0-9$%{{]|\b{name}-(\$|launcher)", text) is None:
        result.peer_names = ()
    elif result.peer_names and all(re.fullmatch("[a-z][-a-z0-9]{0,62}", peer) for peer in result.peer_names):
        result.notes.append(f"{result.peer_names[0]} and the like are Services; it waits while another job has them")
    else:
        result.peer_names = ()
        found_in = "/etc/mpi/hostfile" if result.keys.get("launcher") == "mpi" else "$JOBTRACKER_CHIEF"
        result.notes.append(f"not honoured: the operator's host names do not resolve here; use {found_in}")
