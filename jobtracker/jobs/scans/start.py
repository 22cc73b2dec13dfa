"""Choose a scan's nodes and their jobs, refusing what should not start."""

from collections.abc import Sequence

from jobtracker.backends.kubernetes.connection.api import Api
from jobtracker.backends.kubernetes.nodes import MACHINE_TYPE, Node, list_nodes
from jobtracker.domain import events as ev
from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.podspec import is_gpu
from jobtracker.domain.requests.nodes import SKIPPED, UNCHECKED, NodeResult
from jobtracker.domain.spec import Spec
from jobtracker.domain.units import Millis
from jobtracker.formats import values as v
from jobtracker.jobs.scans.checks import CheckJobs
from jobtracker.jobs.scans.strategy import node_result


class ScanOptions(v.Section):
    """A `NewScan`, checked, and with its values parsed."""

    check: v.Line
    machine_type: v.Line | None = None
    nodes: v.Names = ()
    selector: v.Line | None = None
    timeout: v.Duration | None = None
    skip_busy: v.Switch = False
    dry_run: v.Switch = False


def plan_scan(api: Api, options: ScanOptions, jobs: CheckJobs, now: Millis) -> tuple[ev.ScanStarted, list[str]]:
    """The event that would start the scan, and notes on it. This lists nodes, and stores nothing."""
    check, nodes = jobs.check, _matching(api, options, jobs)
    if (busy := [node for node in nodes if node.gpus_in_use]) and not options.skip_busy:
        listed = ", ".join(f"{node.name} ({node.gpus_in_use})" for node in busy)
        raise UserError(f"GPUs are in use on {listed}. Wait for that work to end, or add --skip-busy.")
    left_out = {node.name: found for node in nodes if (found := _obstacle(node, jobs.spec_for(_type_of(node))))}
    checked = [node for node in nodes if node.name not in left_out]
    groups: dict[str | None, list[str]] = {}
    for node in checked if check.machine_type else ():
        groups.setdefault(_type_of(node), []).append(node.name)
    started = ev.ScanStarted(
        options.check,
        jobs.caller.name,
        jobs.spec_for(_type_of(nodes[0])),
        check.mode == "pairs",
        tuple(node.name for node in checked),
        tuple(left_out.values()),
        check.patience,
        now + options.timeout if options.timeout else None,
        groups=tuple(map(tuple, groups.values())),
        group_specs=tuple(map(jobs.spec_for, groups)),
    )
    # This is how a mistyped machine type shows.
    others = ", ".join(kind or "nodes with no type" for kind in groups if kind not in check.machine_type)
    return started, [f"the check has no machine_type for {others}, so its own keys are used there"] if others else []


def _type_of(node: Node) -> str | None:
    return node.labels.get(MACHINE_TYPE)


def _matching(api: Api, options: ScanOptions, jobs: CheckJobs) -> Sequence[Node]:
    """The nodes that the options choose, of those that their own job's node selector allows."""
    terms = [options.selector, options.machine_type and f"{MACHINE_TYPE}={options.machine_type}"]
    listed = list_nodes(api, ",".join(filter(None, terms)), jobs.config.named_gpus)
    named = [node for node in listed if not options.nodes or node.name in options.nodes]
    required = {node.name: jobs.spec_for(_type_of(node)).node_selector for node in named}
    nodes = {node.name: node for node in named if required[node.name].items() <= node.labels.items()}

    def selector(name: str) -> str:
        return ",".join(filter(None, [*terms, *(f"{key}={value}" for key, value in required.get(name, {}).items())]))

    for name in options.nodes:
        if name not in nodes:
            among = f" among those with {selector(name)}" if selector(name) else ""
            raise UserError(f"No node matches {quote(name)}{among}. `kubectl get nodes --show-labels` lists them.")
    if not nodes:
        wanted = selector(next(iter(required), "")) or "at all"
        raise UserError(f"No node matches {wanted}. `kubectl get nodes --show-labels` lists them.")
    return [nodes[name] for name in sorted(nodes)]


def _obstacle(node: Node, spec: Spec) -> NodeResult | None:
    """Why the node is left out of the scan, if it is."""
    if node.gpus_in_use:
        return node_result(node.name, SKIPPED, f"{node.gpus_in_use} of its GPUs are in use")
    if not node.ready:
        return node_result(node.name, UNCHECKED, "the node is not ready")
    if node.cordoned and not spec.pod.get("tolerations"):
        return node_result(node.name, UNCHECKED, "the node is cordoned")
    for resource, needed in spec.requests_of(spec.largest_role).items():
        if is_gpu(resource, spec.named_gpus) and (offered := node.allocatable.get(resource, 0)) < needed:
            message = f"the check needs {needed:g} GPUs as {resource}, and the node offers {offered:g}"
            return node_result(node.name, UNCHECKED, message)
    return None
