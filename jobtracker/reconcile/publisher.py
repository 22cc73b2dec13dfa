"""Pass on what only the reconciler knows: the queue's order and forecast, the nodes, and the cluster's size."""

import time
from dataclasses import replace

from jobtracker.domain.policy import Policy
from jobtracker.domain.queue.capacity import Capacity, Node
from jobtracker.domain.units import MINUTE, SECOND, Millis
from jobtracker.files import queue_files
from jobtracker.reconcile.queues import Conditions, Queues
from jobtracker.store import worklist
from jobtracker.store.writer import Store, Transaction

# A busy daemon spends one part in this many on forecasts, and none is older than this.
_SPACING, _LONGEST_DELAY = 100, 10 * SECOND
_SHORTEST_DELAY = SECOND // 4
_OF_A_NODE = ("name", "allocatable", "labels", "usable", "taken")
_NODES_REWRITTEN_AFTER = 10 * MINUTE


class Publisher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._state = queue_files.read_queue(store.home)
        self._next_at = self._nodes_at = 0
        self._nodes: tuple[Node, ...] | None = None
        self._sized: tuple[Policy, Capacity | None] | None = None

    def publish(self, queues: Queues, now: Millis, *, at_once: bool) -> Millis | None:
        """Returns when to call again, if it is too soon."""
        if not queues.has_news:
            return None
        if not at_once and now < self._next_at <= now + _LONGEST_DELAY:
            return self._next_at
        began, state = time.process_time(), queues.state(now)
        if (state := state if any(state.values()) else {}) != self._state:
            queue_files.write_queue(self._store.home, state)
        took = round((time.process_time() - began) * SECOND)
        self._state, self._next_at = state, now + min(max(_SPACING * took, _SHORTEST_DELAY), _LONGEST_DELAY)
        return None

    def record_capacity(self, transaction: Transaction, conditions: Conditions) -> None:
        """For `report`, which may ask about any time, and for `submit`, which does not wait for the cluster."""
        policy, capacity, now = conditions.policy, conditions.capacity, transaction.now
        if capacity is None:
            return
        if capacity.nodes is not None and (
            capacity.nodes != self._nodes or abs(now - self._nodes_at) > _NODES_REWRITTEN_AFTER
        ):
            self._nodes, self._nodes_at = capacity.nodes, now
            nodes = [{key: getattr(one, key) for key in _OF_A_NODE} for one in capacity.nodes]
            queue_files.write_nodes(self._store.home, nodes, now)
        if self._sized != (policy, capacity):
            self._sized, before = (policy, capacity), worklist.capacity_on_record(self._store)
            # The nodes are not read for jobs that ask for nothing, which is no news of them.
            sizes = {name: size for name in ("gpus", "cpus") if (size := capacity.size(name, policy)) is not None}
            if (after := replace(before, **sizes)) != before:
                transaction.append_to(worklist.CAPACITY_STREAM, after)
