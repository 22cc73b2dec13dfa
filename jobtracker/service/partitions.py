"""The request that describes the site in Slurm's terms. Nothing here asks the cluster."""

import os
import socket
from typing import cast

from jobtracker.config.team import AllowanceSection
from jobtracker.domain.json import Json
from jobtracker.domain.limits import DEFAULT_GRACE
from jobtracker.domain.merge import merge
from jobtracker.domain.podspec import gpus_among
from jobtracker.domain.queue.capacity import Node, is_selected
from jobtracker.domain.requests import partitions as r
from jobtracker.domain.spec import LOCAL
from jobtracker.domain.units import HOUR
from jobtracker.files.home import clock
from jobtracker.files.queue_files import read_nodes
from jobtracker.formats.keys import TypedGpus
from jobtracker.jobs.access import Caller
from jobtracker.jobs.allowances import known_accounts
from jobtracker.jobs.resolve import cluster_keys, site_keys
from jobtracker.queries.pause import pause_of
from jobtracker.queries.site import accounts_in_use, held_on_nodes, submitters
from jobtracker.service.context import Service
from jobtracker.store import worklist

_NOTHING = r.Resources(cpus=0, mem=0, gpus=0)


class PartitionService(Service, r.PartitionRequests):
    def describe_site(self, query: r.SiteQuery) -> r.Site:
        context, config, now = self.context, self.context.config, clock()
        seen = read_nodes(context.home, now - HOUR)
        on_cluster = None if seen is None else [Node(**node) for node in seen]
        default = config.default_partition
        names = list(config.profile) if default in config.profile else [default, *config.profile]
        partitions = [self._partition(name, name == default, on_cluster) for name in names]
        pause, keys = pause_of(context.view), site_keys(default, config)
        accounts = self._accounts() if query.get("accounts") else []
        return {
            "cluster": config.slurm.cluster_name,
            "user": context.caller_name,
            "partitions": partitions,
            "nodes": self._nodes(partitions, seen or []),
            "features": list(config.slurm.features),
            "qos": [{"name": name, "priority": qos.priority} for name, qos in config.slurm.qos.items()],
            "is_paused": pause is not None and pause.at <= now,
            "max_time": config.limits.max_time or None,
            "grace": keys.get("grace", DEFAULT_GRACE),
            "default_account": keys.get("account"),
            "any_account": not config.access.only_known_accounts,
            "users": self._users(accounts) if query.get("accounts") else [],
            "accounts": [
                {"name": name, "limits": _limits(config.limits.per_account, config.limits.account.get(name))}
                for name in accounts
            ],
        }

    def _partition(self, name: str, is_default: bool, on_cluster: list[Node] | None) -> r.Partition:
        config, caller = self.context.config, self.context.caller
        keys, allowed = site_keys(name, config), config.access.profiles.get(name)
        own = config.profile[name].given() if name in config.profile else {}
        needs_cluster = keys.get("image") or cluster_keys(own, config)
        is_local = keys["backend"] == LOCAL if "backend" in keys else not needs_cluster
        nodes = None if on_cluster is None else [node.name for node in on_cluster if self._selects(keys, node)]
        return {
            "name": name,
            "is_default": is_default,
            "may_use": caller.is_owner or (not is_local and (allowed is None or caller.is_among(allowed))),
            "allowed": None if allowed is None or "*" in allowed else list(allowed),
            "is_local": is_local,
            "max_time": config.limits.max_time or None,
            "default_time": keys.get("time") or None,
            "default_mem": keys.get("mem"),
            "nodes": [socket.gethostname()] if is_local else nodes,
        }

    def _selects(self, keys: Json, node: Node) -> bool:
        selector = keys.get("node_selector", {})
        if isinstance(gpus := keys.get("gpus"), TypedGpus):
            selector = selector | self.context.config.gpu[gpus.type].node_selector
        return is_selected(node, merge(keys.get("pod", {}), {"nodeSelector": selector}))

    def _nodes(self, partitions: list[r.Partition], seen: list[Json]) -> list[r.SiteNode]:
        held, failed = held_on_nodes(self.context.view), {}
        if seen and self.context.view.db:
            with self.context.lend_store() as store:
                failed = worklist.failed_checks(store)
        nodes = {raw["name"]: self._cluster_node(raw, held.get((False, raw["name"]))) for raw in seen}
        for name in failed.keys() & nodes.keys():
            nodes[name]["failed_check"], nodes[name]["failed_at"] = failed[name].event.check, failed[name].at
        if any(one["is_local"] for one in partitions):
            name = socket.gethostname()
            nodes.setdefault(name, self._this_machine(name, held.get((True, name))))
        return list(nodes.values())

    def _cluster_node(self, raw: Json, held: r.Resources | None) -> r.SiteNode:
        config, node, own = self.context.config, Node(**raw), held or _NOTHING

        def resources(amounts: dict[str, float], more: r.Resources = _NOTHING) -> r.Resources:
            return {
                "cpus": amounts.get("cpu", 0) + more["cpus"],
                "mem": int(amounts.get("memory", 0) + more["mem"]),
                "gpus": gpus_among(amounts, config.named_gpus) + more["gpus"],
            }

        types = [
            name
            for name, kind in config.gpu.items()
            if node.allocatable.get(kind.resource) and kind.node_selector.items() <= node.labels.items()
        ]
        disk = node.allocatable.get("ephemeral-storage")
        return {
            "name": node.name,
            "total": resources(node.allocatable),
            "used": resources(node.taken, own),
            "usable": raw.get("usable"),
            "busy": held is not None,
            "failed_check": None,
            "failed_at": None,
            "features": [name for name, keys in config.slurm.features.items() if self._selects(keys.given(), node)],
            "gpu_type": max(types, key=lambda name: len(config.gpu[name].node_selector), default=None),
            "disk": None if disk is None else int(disk),
        }

    def _this_machine(self, name: str, held: r.Resources | None) -> r.SiteNode:
        config = self.context.config
        mem = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return {
            "name": name,
            "total": {"cpus": config.policy.local_cpus, "mem": mem, "gpus": config.policy.local_gpus},
            "used": held or _NOTHING,
            "usable": True,
            "busy": held is not None,
            "failed_check": None,
            "failed_at": None,
            "features": [
                name for name, keys in config.slurm.features.items() if not cluster_keys(keys.given(), config)
            ],
            "gpu_type": None,
            "disk": None,
        }

    def _accounts(self) -> list[str]:
        """Where any name is accepted, those that the config or a job has had stand for them all."""
        config = self.context.config
        names = set(known_accounts(config))
        if not config.access.only_known_accounts:
            layers = (config.defaults, *config.profile.values(), *config.slurm.qos.values())
            names |= {keys.account for keys in layers if keys.account} | accounts_in_use(self.context.view)
        return sorted(names)

    def _users(self, accounts: list[str]) -> list[r.SiteUser]:
        config, asking = self.context.config, self.context.caller
        listed = (name for names in config.access.accounts.values() for name in names if name[:1] not in "@*")
        names = {asking.name, *config.limits.user, *listed, *submitters(self.context.view)}
        callers = [asking if name == asking.name else Caller.named(name) for name in sorted(names)]
        rules = config.access.accounts
        return [
            {
                "name": one.name,
                "is_admin": one.is_admin(config),
                "accounts": [name for name in accounts if one.is_owner or one.is_among(rules.get(name, ["*"]))],
                "limits": _limits(config.limits.per_user, config.limits.user.get(one.name)),
            }
            for one in callers
        ]


def _limits(*layers: AllowanceSection | None) -> r.Allowance:
    return cast(r.Allowance, {key: value for layer in layers if layer for key, value in layer.given().items()})
