"""`sinfo`: the partitions, and their nodes as the reconciler last saw them."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from jobtracker.client.connection import Connection
from jobtracker.slurm import listing
from jobtracker.slurm import sinfo_format as formats
from jobtracker.slurm import site as s
from jobtracker.slurm.errors import SlurmError, error, note
from jobtracker.slurm.getopt import REQUIRED, Grammar, Option
from jobtracker.slurm.sinfo_fields import MEMORY, PARTITION, PARTITION_NAME, Line, lines_of

if TYPE_CHECKING:
    from jobtracker.domain.requests.partitions import Site, SiteNode

Options = dict[str, str]
GRAMMAR = Grammar(
    "sinfo",
    [
        Option("all", "a"),
        Option("dead", "d"),
        Option("exact", "e"),
        Option("federation"),
        Option("help"),
        Option("hide"),
        Option("iterate", "i", REQUIRED),
        Option("local"),
        Option("long", "l"),
        Option("cluster", "M", REQUIRED, ("clusters",)),
        Option("nodes", "n", REQUIRED),
        Option("noconvert"),
        Option("noheader", "h"),
        Option("Node", "N"),
        Option("format", "o", REQUIRED),
        Option("Format", "O", REQUIRED),
        Option("partition", "p", REQUIRED),
        Option("responding", "r"),
        Option("list-reasons", "R"),
        Option("summarize", "s"),
        Option("sort", "S", REQUIRED),
        Option("states", "t", REQUIRED),
        Option("reservation", "T"),
        Option("usage"),
        Option("verbose", "v"),
        Option("version", "V"),
        Option("json"),
        Option("yaml"),
    ],
)
# There is one cluster, and sizes are always in megabytes. So --federation, --local and --noconvert get what they ask
# for as it is.
_REFUSED = dict.fromkeys(("json", "yaml"), "use --format, or `jobtracker top --json`.")
_VARIABLES = {"SINFO_ALL": "all", "SINFO_PARTITION": "partition", "SINFO_SORT": "sort", "SLURM_CLUSTERS": "cluster"}
_NARROWEST_NAME = 9
_LONGEST_PAUSE = 86400
_OUT_OF_SERVICE = (s.DRAINED, s.DRAINING)
# The states that each word stands for. No node here is ever in those of the last line.
_STATES: dict[str, tuple[s.NodeState, ...]] = {
    **dict.fromkeys(("unk", "unknown"), (s.UNSEEN,)),
    **dict.fromkeys(("alloc", "allocated"), (s.ALLOCATED, s.MIXED, s.DRAINING)),
    **dict.fromkeys(("mix", "mixed"), (s.MIXED,)),
    **dict.fromkeys(("drng", "draining"), (s.DRAINING,)),
    "idle": (s.IDLE, s.DRAINED),
    "drain": _OUT_OF_SERVICE,
    "drained": (s.DRAINED,),
    **dict.fromkeys(
        "down cloud comp completing fail future futr maint no_respond npc perfctrs planned plnd power_down "
        "powering_down powered_down powering_up reboot reboot_issued reboot_requested resv reserved".split(),
        (),
    ),
}


def main(connection: Connection, words: list[str]) -> int:
    typed, arguments = GRAMMAR.parse(words)
    options = {name: os.environ[variable] for variable, name in _VARIABLES.items() if variable in os.environ}
    for name, text in typed:
        options.pop({"hide": "all", "dead": "responding", "responding": "dead"}.get(name, ""), None)
        options[name] = text or ""
    if listing.answer_about_itself(GRAMMAR, options, _REFUSED, "A partition is one of the config's profiles."):
        return 0
    listing.refuse(GRAMMAR, options, _REFUSED)
    _refuse_two_formats(options)
    s.check_clusters(connection, "sinfo", options.get("cluster", ""))
    pause, is_wanted = _pause(options), _node_filter(options)
    keys = formats.sort_keys(options.get("sort") or ("N" if "Node" in options else "#P,-t"))
    if arguments:
        note("sinfo", f"{arguments[0]} is ignored: name partitions with -p, and nodes with -n")
    if "verbose" in options:
        note("sinfo", "--verbose is ignored: there is no more to tell")
    listing.warn_of_time_format("sinfo")
    while True:
        site = connection.partitions.describe_site({})
        columns = _columns(options, site)
        lines = _lines(options, site, columns, is_wanted)
        formats.sort(lines, keys)
        _print(options, site, columns, lines)
        if not pause:
            return 0
        print(flush=True)
        time.sleep(pause)


def _refuse_two_formats(options: Options) -> None:
    spelt = {"format": "-o(--format)", "Format": "-O(--Format)", "long": "-l(--long)"}
    if len(given := [text for name, text in spelt.items() if name in options]) > 1:
        remedy = "Please remove one and retry."
        raise SlurmError(f"sinfo: fatal: Options {given[0]} and {given[1]} are mutually exclusive. {remedy}")


def _pause(options: Options) -> int:
    if (text := options.get("iterate")) is None:
        return 0
    if not (text.isascii() and text.isdecimal() and len(text) < 10 and 0 < int(text) <= _LONGEST_PAUSE):
        raise error("sinfo", f"Error: invalid entry for --iterate={text}", f"Give 1 to {_LONGEST_PAUSE} seconds.")
    return int(text)


def _node_filter(options: Options) -> Callable[[SiteNode], bool]:
    names = set(listing.nodes_of([options["nodes"]])) if "nodes" in options else None
    text = options.get("states", "")
    wanted = []
    for word in listing.words_of(text.replace("&", ",")):
        if word.lower() not in (*_STATES, "all"):
            raise error("sinfo", f'Bad state string: "{word}"', f"valid states: {','.join(_STATES)}")
        wanted.append(_STATES.get(word.lower(), (s.UNSEEN, s.IDLE, s.ALLOCATED, s.MIXED, *_OUT_OF_SERVICE)))
    if "list-reasons" in options and not wanted:
        wanted.append(_OUT_OF_SERVICE)

    def is_wanted(node: SiteNode) -> bool:
        if names is not None and node["name"] not in names:
            return False
        if ("dead" in options and node["usable"] is not False) or ("responding" in options and node["usable"] is False):
            return False
        return not wanted or (all if "&" in text else any)(s.state_of(node) in states for states in wanted)

    return is_wanted


def _columns(options: Options, site: Site) -> list[formats.Column]:
    if "Format" in options:
        return formats.columns_by_name(options["Format"])
    if "format" in options:
        return formats.columns_by_letter(options["format"])
    if not options.keys() & {"summarize", "Node", "list-reasons"} and (text := os.environ.get("SINFO_FORMAT")):
        return formats.columns_by_letter(text)
    partition = max(_NARROWEST_NAME, *(len(one["name"]) + one["is_default"] for one in site["partitions"]))
    is_long = "long" in options
    if "summarize" in options:
        text = f"%{partition}P %.5a %.10l %.16F %N"
    elif "Node" in options:
        node = max([_NARROWEST_NAME, *(len(one["name"]) for one in site["nodes"])])
        text = f"%{node}N %.6D %.{partition}P " + ("%.11T %4c %.8z %.6m %.8d %.6w %.8f %20E" if is_long else "%6t")
    elif "list-reasons" in options:
        text = "%20E %12U %19H %6t %N" if is_long else "%20E %9u %19H %N"
    else:
        text = f"%{partition}P %.5a %.10l " + ("%.10s %.4r %.8h %.10g %.6D %.11T %N" if is_long else "%.6D %.6t %N")
    return formats.columns_by_letter(text)


def _lines(
    options: Options, site: Site, columns: list[formats.Column], is_wanted: Callable[[SiteNode], bool]
) -> list[Line]:
    fields = [column.field for column in columns]
    lists_partitions = "Node" not in options and (PARTITION in fields or PARTITION_NAME in fields)
    members = list(_members(options, site, is_wanted))
    shows_more = any(field.header and field not in (PARTITION, PARTITION_NAME) for field in fields)
    if shows_more and any(member.nodes is None for member in members):
        note("sinfo", s.NODES_UNKNOWN)
    # Tools read the memory as a number, and get on without a line better than with N/A.
    keeps_unknown = "Node" not in options and "list-reasons" not in options and MEMORY not in fields
    members = [one for one in members if one.nodes or (keeps_unknown if one.nodes is None else lists_partitions)]
    return members if "Node" in options else lines_of(site, members, fields, is_exact="exact" in options)


def _members(options: Options, site: Site, is_wanted: Callable[[SiteNode], bool]) -> Iterator[Line]:
    """A line for each node of each partition, and one for a partition that has none."""
    named, nodes = listing.words_of(options.get("partition", "")), {node["name"]: node for node in site["nodes"]}
    for partition in s.shown_partitions(site, hidden_too="all" in options or bool(named)):
        if named and partition["name"] not in named:
            continue
        if partition["nodes"] is None:
            yield Line(site, partition, None)
            continue
        found = [nodes[name] for name in partition["nodes"] if is_wanted(nodes[name])]
        yield from (Line(site, partition, some) for some in [[node] for node in found] or [[]])


def _print(options: Options, site: Site, columns: list[formats.Column], lines: list[Line]) -> None:
    if "noheader" not in options:
        if options.keys() & {"iterate", "long", "verbose"}:
            print(time.strftime("%a %b %d %H:%M:%S %Y"))
        if options.get("cluster"):
            print(f"CLUSTER: {site['cluster']}")
    if "reservation" in options:
        print("No reservations in the system")
        return
    for line in lines if "noheader" in options else [None, *lines]:
        print("".join(column.cell(line) for column in columns))
