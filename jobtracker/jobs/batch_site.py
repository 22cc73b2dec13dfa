"""What the site's config makes of a batch job's partition, features, QOS, cluster and mail.

Only the partition, as a profile, can grant anything. The other keys count as the submitter's own.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

from jobtracker.config.model import Config
from jobtracker.domain.errors import quote
from jobtracker.domain.json import Json
from jobtracker.domain.slurm.options import MAIL_IN_ALL, Options
from jobtracker.domain.slurm.refusals import NO_SUCH_NODES, RefusedError
from jobtracker.domain.slurm.states import DEFAULT_QOS
from jobtracker.formats.terminal import printable
from jobtracker.jobs.resolve import overlay

MAIL_USER = "mail_user"
_BAD_FEATURE = "Invalid feature specification"


class Chosen(NamedTuple):
    keys: Json
    notes: list[str]


def partition_of(options: Options, config: Config) -> tuple[str, list[str]]:
    """Its name, which is a profile's or NO_PROFILE, and notes."""
    default = config.default_partition
    names = [default] if options.partition is None else options.partition.split(",")
    known = {default, *config.profile}
    for name in names:
        if name not in known:
            lines = f"invalid partition specified: {printable(name) or '(null)'}", "Invalid partition name specified"
            raise RefusedError(_unknown("partition", name, known), *lines)
    return names[0], [f"of several partitions, only the first is used: {names[0]}"] if len(set(names)) > 1 else []


def check_cluster(options: Options, config: Config) -> None:
    own = config.slurm.cluster_name
    if options.clusters and not {own.lower(), "all"} & set(options.clusters.lower().split(",")):
        raise RefusedError(
            f"This cluster is called {own}, and knows no other. Name it, or leave out --clusters.",
            f"No cluster {quote(options.clusters)} known by database.",
            "Invalid cluster name",
        )


def keys_of_qos(options: Options, config: Config) -> Json:
    """As in Slurm, `normal` always exists, and is that of a job that names none."""
    name, known = options.qos or DEFAULT_QOS, config.slurm.qos
    if name != DEFAULT_QOS and name not in known:
        raise RefusedError(_unknown("QOS", name, {DEFAULT_QOS, *known}), "Invalid qos specification")
    return known[name].given() if name in known else {}


def keys_of_features(options: Options, site: Json, config: Config) -> Chosen:
    """For `a&b`, `a,b`, `a|b`, and `a&(b|c)` with one such choice."""
    if not (text := options.constraint):
        return Chosen({}, [])
    groups = [re.sub(r"^\((.*)\)$|^\[(.*)\]$", r"\1\2", part).split("|") for part in re.split("[&,]", text)]
    is_unclear = len(groups) > 1 and "|" in re.sub(r"\([^()]*\)|\[[^\[\]]*\]", "", text)
    if is_unclear or any(re.search(r"[][()*]|^$", name) for group in groups for name in group):
        cause = f"--constraint: {quote(text)} is not supported"
        raise RefusedError(f"{cause}. Write it like a&b, a|b or a&(b|c), with no counts.", _BAD_FEATURE)
    known = config.slurm.features
    if unknown := [name for group in groups for name in group if name not in known]:
        raise RefusedError(_unknown("feature", unknown[0], known), _BAD_FEATURE)
    keys, notes = Json(), []
    for group in groups:
        layer, *others = (known[name].given() for name in group)
        # In brackets, all the job's nodes must have the same one.
        if others and "[" not in text and (either := _either([layer, *others], overlay(site, keys))):
            layer = either
        elif others:
            notes.append(f"of the features {'|'.join(group)}, only the first is used")
        for label, value in layer.get("node_selector", {}).items():
            if overlay(site, keys).get("node_selector", {}).get(label, value) != value:
                cause = f"The feature {group[0]} needs nodes with {label}={value}"
                raise RefusedError(
                    f"{cause}, which the partition or another feature rules out. Drop one.", NO_SUCH_NODES
                )
        keys = overlay(keys, layer)
    return Chosen(keys, notes)


def _either(choices: list[Json], so_far: Json) -> Json | None:
    """As a node affinity, if the choices differ only in their nodes and that would replace no other."""
    has_affinity = "nodeAffinity" in (so_far.get("pod", {}).get("affinity") or {})
    if has_affinity or any(one.keys() != {"node_selector"} or not one["node_selector"] for one in choices):
        return None
    terms = [
        {"matchExpressions": [{"key": key, "operator": "In", "values": [value]} for key, value in labels.items()]}
        for labels in (one["node_selector"] for one in choices)
    ]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"pod": {"affinity": {"nodeAffinity": required}}}


def keys_of_mail(options: Options, user: str, site: Json, config: Config) -> Chosen:
    """Keys that are yet to be checked. As in Slurm, mail goes to the submitter's own name by default."""
    mapped, asked = config.slurm.mail, [word for word in options.mail_type if word != "ARRAY_TASKS"]
    receivers = {
        word: [name for one in (MAIL_IN_ALL if word == "ALL" else (word,)) for name in mapped.get(one, ())]
        for word in asked
    }
    notes = []
    if unmapped := [word for word in asked if not receivers[word]]:
        notes.append(f"no mail is sent for {', '.join(unmapped)}, since the config's slurm.mail has no receiver for it")
    if not (names := [name for found in receivers.values() for name in found]):
        return Chosen({}, notes)
    if options.array and "ARRAY_TASKS" not in options.mail_type:
        notes.append("mail is sent for each task of the array, as with ARRAY_TASKS")
    address = options.mail_user or site.get("params", {}).get(MAIL_USER) or user
    if address and "@" not in address and config.slurm.mail_domain:
        address += f"@{config.slurm.mail_domain}"
    return Chosen({"notify": names} | ({"params": {MAIL_USER: address}} if address else {}), notes)


def _unknown(kind: str, name: str, known: Collection[str]) -> str:
    remedy = f"Use one of: {', '.join(sorted(known))}." if known else "The config's [slurm] has none, so leave it out."
    return f"There is no {kind} {quote(name)}. {remedy}"
