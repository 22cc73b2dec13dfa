"""The requests about nodes, and the scans that check them."""

import re

from jobtracker.backends.kubernetes.nodes import label_node, list_nodes
from jobtracker.domain import events as ev
from jobtracker.domain.errors import NotFoundError, TrackerError, quote
from jobtracker.domain.filters import refuse_empty
from jobtracker.domain.hostlists import expand_hosts
from jobtracker.domain.requests import nodes as r
from jobtracker.domain.times import format_utc
from jobtracker.files.home import clock
from jobtracker.formats import values as v
from jobtracker.jobs.scans import progress
from jobtracker.jobs.scans.checks import CheckJobs
from jobtracker.jobs.scans.start import ScanOptions, plan_scan
from jobtracker.jobs.scans.strategy import next_trials_of
from jobtracker.service.cluster import cluster_api
from jobtracker.service.context import Service
from jobtracker.store import worklist

_MOST_NODES = 10_000


class NodeService(Service, r.NodeRequests):
    def list_nodes(self) -> r.NodeList:
        try:
            with cluster_api(self.context) as api:
                nodes = list_nodes(api, named_gpus=self.context.config.named_gpus)
        except TrackerError:
            return {"nodes": None}
        avoided = {found["node"] for found in self.list_avoided_nodes()["nodes"]}
        usage: list[r.NodeUsage] = [
            {
                "node": node.name,
                "ready": node.ready,
                "cordoned": node.cordoned,
                "avoided": node.name in avoided,
                "gpus": node.gpus,
                "gpus_allocated": node.gpus_in_use,
            }
            for node in nodes
        ]
        return {"nodes": usage}

    def list_avoided_nodes(self) -> r.AvoidedNodes:
        with self.context.lend_store() as store:
            failed = worklist.failed_checks(store)
        avoided: list[r.AvoidedNode] = [
            {"node": node, "check": last.event.check, "job": last.event.job, "failed_at": format_utc(last.at)}
            for node, last in failed.items()
        ]
        return {"nodes": avoided}

    def clear_nodes(self, body: r.Nodes) -> None:
        self.context.require_admin("clear a node")
        with self.context.transaction() as transaction:
            failed = worklist.failed_checks(transaction.store)
            for node in dict.fromkeys(body["nodes"]):
                if node not in failed:
                    raise NotFoundError(
                        f"The node {quote(node)} is not avoided. `jobtracker nodes list` shows those that are."
                    )
                transaction.append_to(f"node/{node}", ev.NodeCleared())

    def start_scan(self, body: r.NewScan) -> r.ScanPlan:
        context = self.context
        context.require_admin("scan nodes")
        refuse_empty("--node", body.get("nodes", ()))
        body = {**body, "nodes": expand_hosts(body.get("nodes", ()), _MOST_NODES)}
        options = v.validate(ScanOptions, body, lambda location: f"--{v.dotted(location).replace('_', '-')}")
        jobs = CheckJobs(options.check, context.config, context.caller, clock())
        with cluster_api(context) as api:
            started, notes = plan_scan(api, options, jobs, clock())
        plan: r.ScanPlan = {
            "id": None,
            "nodes": list(started.nodes),
            "first_jobs": [list(trial.nodes) for trial, _ in next_trials_of(started, [])],
            "left_out": list(started.left_out),
            "notes": notes,
        }
        if not options.dry_run:
            with context.transaction() as transaction:
                plan["id"] = str(progress.begin(transaction, started))
        return plan

    def show_scan(self, number: int) -> r.ScanStatus:
        self.context.require_admin("read a scan")
        with self.context.lend_store() as store:
            return progress.load(store, number).status()

    def cancel_scan(self, number: int) -> None:
        self.context.require_admin("cancel a scan")
        with self.context.transaction() as transaction:
            progress.cancel(transaction, number)

    def label_nodes(self, number: int) -> None:
        scan = self.show_scan(number)
        label = f"jobtracker/check-{re.sub('[^A-Za-z0-9]+', '-', scan['check'])[:50]}".rstrip("-")
        with cluster_api(self.context) as api:
            for found in scan["results"] or ():
                if found["result"] in (r.PASS, r.FAIL):
                    label_node(api, found["node"], {label: found["result"]})
