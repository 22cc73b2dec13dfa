"""Which requests may be worked on at once. A request only ever queues behind its own user's requests of its own kind.

One queue for all would let a few dozen slow requests hold up every other. No queue at all would give each a thread, and
busy threads slow each other down, since they share one interpreter.
"""

import asyncio
from collections import Counter
from weakref import WeakValueDictionary

# For each user and route.
_AT_ONCE = 4
# These spend their time waiting for the cluster, which costs the others nothing.
_CLUSTER_ROUTES, _CLUSTER_AT_ONCE = {"list_nodes", "adopt_jobs", "start_scan", "label_nodes"}, 64
LARGE_BODY_BYTES = 64 * 1024
_IDENTIFYING_AT_ONCE = 16


class Turns:
    """The queues of one listener. One that no request is in is forgotten."""

    def __init__(self) -> None:
        self.to_identify = asyncio.Semaphore(_IDENTIFYING_AT_ONCE)
        # How many sessions each user has open.
        self.sessions: Counter[str] = Counter()
        self._queues = WeakValueDictionary[tuple[str, str, bool], asyncio.Semaphore]()

    def to_answer(self, user: str, route_name: str, body: bytes) -> asyncio.Semaphore:
        """Large submissions go one at a time and apart, so that a small one gets the write lock between two of them."""
        # The body has not been parsed yet. A wrong guess only puts the request in the slower queue.
        may_be_large = len(body) > LARGE_BODY_BYTES or b"array" in body
        at_once = 1 if may_be_large else _CLUSTER_AT_ONCE if route_name in _CLUSTER_ROUTES else _AT_ONCE
        return self._queues.setdefault((user, route_name, may_be_large), asyncio.Semaphore(at_once))
