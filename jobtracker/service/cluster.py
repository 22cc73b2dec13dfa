"""The requests about the cluster as a whole: adopting its Jobs, and tying the store to it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from jobtracker.backends.contract import BlockedError
from jobtracker.backends.kubernetes.connection.api import Api, ApiError, BadSelectorError
from jobtracker.backends.kubernetes.connection.cluster import open_cluster
from jobtracker.backends.kubernetes.connection.pinning import WrongClusterError
from jobtracker.backends.kubernetes.objects import list_jobs
from jobtracker.domain import events as ev
from jobtracker.domain.errors import TrackerError, UserError
from jobtracker.domain.filters import refuse_empty
from jobtracker.domain.requests import cluster as r
from jobtracker.domain.states import Phase
from jobtracker.jobs.adopt import adopt
from jobtracker.service.context import Context, Service
from jobtracker.store import worklist


class ClusterService(Service, r.ClusterRequests):
    def adopt_jobs(self, body: r.Adopt) -> r.Adopted:
        self.context.require_admin("adopt Jobs")
        selector = body.get("selector", "")
        refuse_empty("The selector", [selector] if selector else [])
        with cluster_api(self.context) as api:
            cluster_jobs, target = list_jobs(api, selector), api.target
        with self.context.transaction() as transaction:
            return {"ids": list(map(str, adopt(transaction, cluster_jobs, target, self.context.config)))}

    def retarget(self, *, force: bool) -> str:
        """Tie the store to the configured cluster, and return its name. It has no route: only the owner may do it."""
        with cluster_api(self.context, any_cluster=True) as api:
            target = api.target
        with self.context.transaction() as transaction:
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
def cluster_api(context: Context, *, any_cluster: bool = False) -> Iterator[Api]:
    """The store's cluster, for one request. Its failures inside the block become errors for the user."""
    settings = context.config.cluster
    with context.lend_store() as store:
        pinned = None if any_cluster else worklist.pinned_cluster(store)
    try:
        with closing(open_cluster(settings, pinned)) as api:
            yield api
    except WrongClusterError as error:
        raise TrackerError(f"{error}.") from None
    except BlockedError as error:
        raise TrackerError(f"Cannot use the cluster: {error}. `jobtracker doctor` checks the set-up.") from None
    except BadSelectorError as error:
        raise UserError(f"The cluster cannot read the selector: {error}. Write it like team=vision.") from None
    except ApiError as error:
        raise TrackerError(f"The cluster refused: {error}. `jobtracker doctor` lists missing permissions.") from None
