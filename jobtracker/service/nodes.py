"""The requests that ask the cluster something themselves: adopting Jobs, and looking at or checking nodes."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from jobtracker.backends.contract import BlockedError
from jobtracker.backends.kubernetes.connection.api import Api, ApiError
from jobtracker.backends.kubernetes.nodes import list_nodes
from jobtracker.domain import events as ev
from jobtracker.domain.errors import NotFoundError, TrackerError, UserError, quote
from jobtracker.domain.json import Json
from jobtracker.domain.states import Phase
from jobtracker.domain.times import format_utc
from jobtracker.files.home import clock
from jobtracker.formats import values as v
from jobtracker.jobs.adopt import adopt
from jobtracker.jobs.scans import progress
from jobtracker.jobs.scans.start import ScanRequest, check_spec, plan_scan
from jobtracker.jobs.scans.strategy import FAIL, PASS, next_trials
from jobtracker.queries.conditions import refuse_empty
from jobtracker.service.jobs import Service
from jobtracker.store import worklist


class ClusterDesk(Service):
    def adopt(self, selector: str) -> list[str]:
        self.require_admin("adopt Jobs")
        refuse_empty("The selector", [selector] if selector else [])
        with self._api() as api:
            cluster_jobs, target = api.list_all("jobs", labelSelector=selector)[0], api.target
        with self.transaction() as transaction:
            return list(map(str, adopt(transaction, cluster_jobs, target)))

    def node_usage(self) -> list[Json] | None:
        """None if the nodes cannot be listed."""
        try:
            with self._api() as api:
                nodes = list_nodes(api)
        except TrackerError:
            return None
        avoided = {found["node"] for found in self.avoided_nodes()}
        return [
            {"node": node.name, "ready": node.ready, "cordoned": node.cordoned, "avoided": node.name in avoided}
            | {"gpus": node.gpus, "gpus_allocated": node.gpus_in_use}
            for node in nodes
        ]

    def avoided_nodes(self) -> list[Json]:
        with self._open_store() as store:
            failed = worklist.failed_checks(store)
        return [
            {"node": node, "check": last.event.check, "job": last.event.job, "failed_at": format_utc(last.at)}
            for node, last in failed.items()
        ]

    def clear_nodes(self, nodes: Sequence[str]) -> None:
        self.require_admin("clear a node")
        with self.transaction() as transaction:
            failed = worklist.failed_checks(transaction.store)
            for node in dict.fromkeys(nodes):
                if node not in failed:
                    raise NotFoundError(
                        f"The node {quote(node)} is not avoided. `jobtracker nodes list` shows those that are."
                    )
                transaction.append_to(f"node/{node}", ev.NodeCleared())

    def start_scan(self, options: Json) -> Json:
        self.require_admin("scan nodes")
        refuse_empty("--node", options.get("nodes", ()))
        request = v.validate(ScanRequest, options, lambda location: f"--{v.dotted(location).replace('_', '-')}")
        spec = check_spec(request.check, self.config, clock())
        with self._api() as api:
            started = plan_scan(api, request, spec, self.config, self.caller.name, clock())
        first = [list(trial.nodes) for trial in next_trials(started.nodes, [], in_pairs=started.in_pairs)]
        plan = {"id": None, "nodes": list(started.nodes), "first_jobs": first, "left_out": list(started.left_out)}
        if request.dry_run:
            return plan
        with self.transaction() as transaction:
            return plan | {"id": str(progress.begin(transaction, started))}

    def scan(self, number: int) -> Json:
        self.require_admin("read a scan")
        with self._open_store() as store:
            return progress.load(store, number).status()

    def cancel_scan(self, number: int) -> None:
        self.require_admin("cancel a scan")
        with self.transaction() as transaction:
            progress.cancel(transaction, number)

    def label_nodes(self, number: int) -> None:
        scan = self.scan(number)
        label = f"jobtracker/check-{re.sub('[^A-Za-z0-9]+', '-', scan['check'])[:50]}".rstrip("-")
        with self._api() as api:
            for found in scan["results"] or ():
                if found["result"] in (PASS, FAIL):
                    api.patch("nodes", found["node"], {"metadata": {"labels": {label: found["result"]}}})

    def retarget(self, *, force: bool) -> str:
        """Returns the new target. Only the store's owner comes here; the HTTP API has no route to it."""
        with self._api(pinned=False) as api:
            target = api.target
        with self.transaction() as transaction:
            store = transaction.store
            if worklist.pinned_cluster(store) != target:
                live = [store.load(job_id, version) for job_id, version in worklist.in_phase(store, Phase.LIVE).items()]
                if not force and (there := [str(job.id) for job in live if job.attempt.target not in (None, target)]):
                    raise UserError(
                        f"Jobs are under way where the store points now: {', '.join(there[:10])}. Let them end first, "
                        "or add --force if that is the same cluster under a new address, or is gone for good."
                    )
                transaction.append_to(worklist.STORE_STREAM, ev.ClusterPinned(target))
        return target

    @contextmanager
    def _api(self, *, pinned: bool = True) -> Iterator[Api]:
        with self._open_store() as store:
            pin = worklist.pinned_cluster(store) if pinned else None
        try:
            with closing(Api(self.config.cluster.namespace, self.config.cluster.context)) as api:
                if pin not in (None, api.target):
                    raise TrackerError(worklist.pinned_elsewhere(pin, api.target) + ".")
                yield api
        except BlockedError as error:
            raise TrackerError(f"Cannot use the cluster: {error}. `jobtracker doctor` checks the set-up.") from None
        except ApiError as error:
            if error.status == 400:
                raise UserError(f"The cluster cannot read the selector: {error}. Write it like team=vision.") from None
            raise TrackerError(
                f"The cluster refused: {error}. `jobtracker doctor` lists missing permissions."
            ) from None
