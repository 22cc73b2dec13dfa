"""The fields of `sinfo`, and the lines that they put nodes into."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from jobtracker.slurm import site as s
from jobtracker.slurm.notation import format_nodes, format_short_span, format_time

if TYPE_CHECKING:
    from jobtracker.domain.requests.partitions import Partition, Site, SiteNode


class Line(NamedTuple):
    """Nodes that are alike in all the fields shown. None if the partition's are not known."""

    site: Site
    partition: Partition
    nodes: list[SiteNode] | None


class Field(NamedTuple):
    header: str
    text: Callable[[Line], str]
    # What it is sorted by, if not its text.
    key: Callable[[Line], Any] | None = None
    # Whether nodes that differ in it get lines of their own, always or with --exact.
    splits: bool = True
    splits_if_exact: bool = False


def in_natural_order(name: str) -> tuple[str, int, str]:
    """So that n9 comes before n10."""
    prefix = name.rstrip("0123456789")
    return prefix, len(name), name


def _fixed(header: str, text: str) -> Field:
    return Field(header, lambda _: text)


def _of_node(header: str, value: Callable[[SiteNode], object], absent: str = "(null)") -> Field:
    def text(line: Line) -> str:
        if line.nodes is None:
            return s.UNKNOWN
        return str(value(line.nodes[0]) or absent) if line.nodes else absent

    return Field(header, text)


def _size(header: str, value: Callable[[SiteNode], int | None], *, splits: bool = False) -> Field:
    """The least of the nodes', with `+` if some have more."""

    def amounts(line: Line) -> list[int]:
        return sorted(amount for amount in map(value, line.nodes or ()) if amount is not None)

    def text(line: Line) -> str:
        if not (found := amounts(line)):
            return "0" if line.nodes == [] else s.UNKNOWN
        return f"{found[0]}{'+' if found[-1] > found[0] else ''}"

    return Field(header, text, amounts, splits=splits, splits_if_exact=True)


def _counts(header: str, count: Callable[[list[SiteNode]], Iterable[int]]) -> Field:
    return Field(
        header,
        lambda line: s.UNKNOWN if line.nodes is None else "/".join(map(str, count(line.nodes))),
        lambda line: list(count(line.nodes or [])),
        splits=False,
    )


def _state(header: str, name: Callable[[s.NodeState], str]) -> Field:
    def state(line: Line) -> s.NodeState:
        return s.state_of(line.nodes[0]) if line.nodes else s.UNSEEN

    return Field(header, lambda line: "n/a" if line.nodes == [] else name(state(line)), state)


def _nodes_by_state(nodes: list[SiteNode]) -> tuple[int, ...]:
    states = list(map(s.state_of, nodes))
    busy, idle = sum(state in (s.ALLOCATED, s.MIXED, s.DRAINING) for state in states), states.count(s.IDLE)
    return busy, idle, len(nodes) - busy - idle, len(nodes)


def _cpus_by_state(nodes: list[SiteNode]) -> tuple[int, ...]:
    in_service = [node for node in nodes if s.state_of(node) in (s.IDLE, s.MIXED, s.ALLOCATED)]
    total, used = sum(map(s.cpus_of, nodes)), sum(map(s.cpus_in_use, nodes))
    idle = sum(s.cpus_of(node) - s.cpus_in_use(node) for node in in_service)
    return used, idle, total - used - idle, total


def _names(line: Line) -> list[str]:
    return sorted((node["name"] for node in line.nodes or ()), key=in_natural_order)


def _names_field(header: str, *, splits: bool) -> Field:
    return Field(
        header,
        lambda line: s.UNKNOWN if line.nodes is None else format_nodes(_names(line)),
        lambda line: list(map(in_natural_order, _names(line))),
        splits=splits,
    )


def _limit(header: str, value: Callable[[Partition], int | None], absent: str) -> Field:
    return Field(
        header,
        lambda line: absent if (span := value(line.partition)) is None else format_short_span(span),
        lambda line: value(line.partition) or float("inf"),
    )


PARTITION = Field(
    "PARTITION",
    lambda line: line.partition["name"] + "*" * line.partition["is_default"],
    lambda line: line.partition["name"],
)
PARTITION_NAME = Field("PARTITION", lambda line: line.partition["name"])
MEMORY = _size("MEMORY", lambda node: s.megabytes(node["total"]["mem"]))
# Each with its letter, in the order of `%all`, and its name. What Kubernetes does not say is N/A.
_FIELDS: list[tuple[str, str, Field]] = [
    ("a", "available", Field("AVAIL", lambda line: "down" if line.site["is_paused"] else "up")),
    ("b", "features_act", _of_node("ACTIVE_FEATURES", lambda node: ",".join(node["features"]))),
    ("c", "cpus", _size("CPUS", s.cpus_of)),
    ("d", "disk", _size("TMP_DISK", lambda node: node["disk"] and s.megabytes(node["disk"]))),
    ("e", "freemem", _fixed("FREE_MEM", s.UNKNOWN)),
    ("f", "features", _of_node("AVAIL_FEATURES", lambda node: ",".join(node["features"]))),
    ("g", "groups", Field("GROUPS", lambda line: s.groups_of(line.partition) or "all")),
    ("h", "oversubscribe", _fixed("OVERSUBSCRIBE", "NO")),
    ("l", "time", _limit("TIMELIMIT", lambda partition: partition["max_time"], "infinite")),
    ("m", "memory", MEMORY),
    ("n", "nodehost", _names_field("HOSTNAMES", splits=True)),
    ("o", "nodeaddr", _names_field("NODE_ADDR", splits=True)),
    ("p", "prioritytier", _fixed("PRIO_TIER", "1")),
    ("r", "root", _fixed("ROOT", "no")),
    ("s", "size", _fixed("JOB_SIZE", "1-infinite")),
    ("t", "statecompact", _state("STATE", lambda state: state.short)),
    ("u", "user", _fixed("USER", "Unknown")),
    ("v", "version", _fixed("VERSION", s.UNKNOWN)),
    ("w", "weight", _fixed("WEIGHT", "1")),
    ("z", "socketcorethread", _fixed("S:C:T", s.UNKNOWN)),
    ("A", "nodeai", _counts("NODES(A/I)", lambda nodes: _nodes_by_state(nodes)[:2])),
    ("B", "maxcpuspernode", _fixed("MAX_CPUS_PER_NODE", "UNLIMITED")),
    ("C", "cpusstate", _counts("CPUS(A/I/O/T)", _cpus_by_state)),
    ("D", "nodes", _counts("NODES", lambda nodes: [len(nodes)])),
    ("E", "reason", _of_node("REASON", s.reason_of, "none")),
    ("F", "nodeaiot", _counts("NODES(A/I/O/T)", _nodes_by_state)),
    ("G", "gres", _of_node("GRES", lambda node: s.gres_of(node, node["total"]["gpus"]))),
    ("H", "timestamp", _of_node("TIMESTAMP", lambda node: format_time(node["failed_at"]), "Unknown")),
    ("I", "priorityjobfactor", _fixed("PRIO_JOB_FACTOR", "1")),
    ("L", "defaulttime", _limit("DEFAULTTIME", lambda partition: partition["default_time"], "n/a")),
    ("M", "preemptmode", _fixed("PREEMPT_MODE", "OFF")),
    ("N", "nodelist", _names_field("NODELIST", splits=False)),
    ("O", "cpusload", _fixed("CPU_LOAD", s.UNKNOWN)),
    ("P", "partition", PARTITION),
    ("R", "partitionname", PARTITION_NAME),
    ("S", "allocnodes", _fixed("ALLOCNODES", "all")),
    ("T", "statelong", _state("STATE", lambda state: state.long)),
    ("U", "userlong", _fixed("USER", "Unknown")),
    ("V", "cluster", _fixed("CLUSTER", s.UNKNOWN)),
    ("X", "sockets", _fixed("SOCKETS", s.UNKNOWN)),
    ("Y", "cores", _fixed("CORES", s.UNKNOWN)),
    ("Z", "threads", _fixed("THREADS", s.UNKNOWN)),
    ("", "allocmem", _size("ALLOCMEM", lambda node: s.megabytes(node["used"]["mem"]), splits=True)),
    ("", "comment", _fixed("COMMENT", "(null)")),
    ("", "extra", _fixed("EXTRA", "(null)")),
    ("", "gresused", _of_node("GRES_USED", lambda node: s.gres_of(node, node["used"]["gpus"]))),
    ("", "port", _fixed("PORT", s.UNKNOWN)),
    ("", "statecomplete", _state("STATECOMPLETE", lambda state: state.with_flags)),
]
BY_LETTER = {letter: field for letter, _, field in _FIELDS if letter}
BY_NAME = {name: field for _, name, field in _FIELDS}


def lines_of(site: Site, members: Iterable[Line], fields: list[Field], *, is_exact: bool) -> list[Line]:
    """`members` each have one node at the most. A node that is in several partitions counts once in a line."""
    splitting = [field for field in fields if field.splits or (is_exact and field.splits_if_exact)]
    groups: dict[tuple[object, ...], tuple[Line, dict[str, SiteNode]]] = {}
    for member in members:
        key = (member.nodes is None, *(field.text(member) for field in splitting))
        groups.setdefault(key, (member, {}))[1].update({node["name"]: node for node in member.nodes or ()})
    return [
        Line(site, first.partition, None if first.nodes is None else list(nodes.values()))
        for first, nodes in groups.values()
    ]
