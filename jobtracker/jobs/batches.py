"""Record one request for many jobs, in transactions so short that other requests get through.

A small change is one transaction. If a big one is cut short, each job has the whole of its change or none of it, and
the same request finishes the rest.
"""

from collections.abc import Callable, Iterable
from enum import Enum, auto

from jobtracker.domain import events as ev
from jobtracker.domain.decide import plan
from jobtracker.domain.job import Job, apply
from jobtracker.domain.policy import Policy
from jobtracker.domain.states import JobId, Phase
from jobtracker.store import bulk
from jobtracker.store.bulk import Alike
from jobtracker.store.writer import Transaction

# The event to record for a job, or None if it needs none. It raises to refuse. What it gives for one task of an array
# is recorded for all that have the same history.
Request = Callable[[Job], ev.JobEvent | None]


class Order(Enum):
    """Which jobs a big change reaches first. The reconciler goes on between its batches."""

    # Waiting jobs from the back of the queue, then live ones, then held ones. Stopping a job makes room and settles
    # dependencies, so any other order would start the very jobs that are about to be stopped.
    STOPPING = auto()
    # Live jobs, then the others from the front of the queue.
    SOONEST = auto()


def in_batches(groups: Iterable[Alike], order: Order) -> list[list[Alike]]:
    """The batches in this order. Within each, the jobs are in the order of their ids."""
    if order is Order.STOPPING:
        places: dict[str, int] = {Phase.LIVE: 1, Phase.HELD: 2}
        ordered = sorted(groups, key=lambda group: (places.get(group.phase, 0), -group.number, -group.tasks[-1]))
    else:
        ordered = sorted(groups, key=lambda group: (group.phase != Phase.LIVE, group.number, group.tasks[0]))
    return list(map(sorted, bulk.batches(ordered, from_the_end=order is Order.STOPPING)))


def record(transaction: Transaction, batch: Iterable[Alike], request: Request, policy: Policy) -> list[Alike]:
    """Record the request for these jobs as they stand now, which may be later than they were read.

    Returns those that it changed, as they were before.
    """

    def events_for(job: Job) -> list[ev.JobEvent]:
        if (event := request(job)) is None:
            return []
        # What has not been launched needs no reconciler in order to end.
        return [event, *plan(apply(job, event, transaction.now), None, transaction.now, policy)[0]]

    transaction.flush()
    current = [group for earlier in batch for group in bulk.refreshed(transaction.store, earlier)]
    return [group for group in current if bulk.append(transaction, group, events_for)]


def cancel_within(transaction: Transaction, ids: Iterable[JobId], policy: Policy) -> bool:
    """Cancel a batch of the jobs that the tracker itself submitted, for a schedule or a scan. No rights are checked.

    Returns whether that was the last. If not, call it again in another transaction.
    """
    transaction.flush()
    store = transaction.store
    groups = [group for job_id in ids for group in bulk.unfinished(store, job_id) if not group.load(store).cancel]
    first, *others = in_batches(groups, Order.STOPPING) or [[]]
    record(transaction, first, lambda job: ev.CancelRequested(), policy)
    return not others
