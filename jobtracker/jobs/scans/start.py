"""Choose a scan's nodes and its job, refusing what should not start."""

from collections.abc import Sequence
from dataclasses import replace

from jobtracker.backends.kubernetes.connection.api import Api
from jobtracker.backends.kubernetes.nodes import MACHINE_TYPE, Node, list_nodes
from jobtracker.config.model import Config
from jobtracker.domain import events as ev
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import UserError, quote, suggest
from jobtracker.domain.requests.nodes import SKIPPED, UNCHECKED, NodeResult
from jobtracker.domain.spec import KUBERNETES, Spec
from jobtracker.domain.units import Millis
from jobtracker.formats import values as v
from jobtracker.jobs.resolve import ParsedDraft, resolve_parsed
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


def check_spec(name: str, config: Config, now: Millis) -> Spec:
    """The job of the config's `[check.NAME]`."""
    if name not in config.check:
        raise UserError(f"There is no [check.{name[:60]}] in the config. {suggest(name, config.check)}")
    keys = {
        key: value
        for key, value in config.check[name].given().items()
        if key not in ("mode", "patience", "machine_type")
    }
    keys = {"name": f"check-{name}"} | keys | {"backend": KUBERNETES}
    try:
        spec = resolve_parsed(ParsedDraft(keys, {}, None), Draft(), config, now).spec
    except UserError as error:
        raise UserError(f"check.{name}: {error}") from None
    # The site's defaults are for work: they must not keep a check off its node, or run it again until it passes.
    own = {
        "node_selector": keys.get("node_selector", {}),
        "keep": keys.get("keep", 0),
        "notify": keys.get("notify", ()),
    }
    return replace(spec, retry_on=(), array=None, dependency=(), hold=False, begin=None, key=None, **own)


def plan_scan(api: Api, options: ScanOptions, spec: Spec, config: Config, user: str, now: Millis) -> ev.ScanStarted:
    """The event that would start the scan. This lists nodes, and stores nothing."""
    check = config.check[options.check]
    nodes = _matching(api, options, spec)
    if (busy := [node for node in nodes if node.gpus_in_use]) and not options.skip_busy:
        listed = ", ".join(f"{node.name} ({node.gpus_in_use})" for node in busy)
        raise UserError(f"GPUs are in use on {listed}. Wait for that work to end, or add --skip-busy.")
    left_out = {node.name: found for node in nodes if (found := _obstacle(node, spec))}
    return ev.ScanStarted(
        options.check,
        user,
        spec,
        check.mode == "pairs",
        tuple(node.name for node in nodes if node.name not in left_out),
        tuple(left_out.values()),
        check.patience,
        now + options.timeout if options.timeout else None,
    )


def _matching(api: Api, options: ScanOptions, spec: Spec) -> Sequence[Node]:
    terms = [options.selector, options.machine_type and f"{MACHINE_TYPE}={options.machine_type}"]
    selector = ",".join(filter(None, [*terms, *(f"{key}={value}" for key, value in spec.node_selector.items())]))
    nodes = {node.name: node for node in list_nodes(api, selector)}
    among = f" among those with {selector}" if selector else ""
    for name in options.nodes:
        if name not in nodes:
            raise UserError(f"No node matches {quote(name)}{among}. `kubectl get nodes --show-labels` lists them.")
    if not nodes:
        raise UserError(f"No node matches {selector or 'at all'}. `kubectl get nodes --show-labels` lists them.")
    return [nodes[name] for name in sorted(options.nodes or nodes)]


def _obstacle(node: Node, spec: Spec) -> NodeResult | None:
    """Why the node is left out of the scan, if it is."""
    if node.gpus_in_use:
        return node_result(node.name, SKIPPED, f"{node.gpus_in_use} of its GPUs are in use")
    if not node.ready:
        return node_result(node.name, UNCHECKED, "the node is not ready")
    if node.cordoned and not spec.pod.get("tolerations"):
        return node_result(node.name, UNCHECKED, "the node is cordoned")
    if node.gpus < (needed := spec.largest_role.gpus):
        return node_result(node.name, UNCHECKED, f"the check needs {needed} GPUs, and the node offers {node.gpus}")
    return None
