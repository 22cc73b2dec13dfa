"""Warning events and nodes, asked about at a bounded rate however many jobs ask."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from jobtracker.backends.contract import BlockedError, NeedsCallError
from jobtracker.backends.kubernetes.connection.api import Api, ApiError
from jobtracker.domain.json import Json

_EVENT_SECONDS, _LONGEST_EVENT_SECONDS = 2, 30
# The server reads every event of the namespace to find the warnings, so a slow listing is repeated less often.
_PAUSE_PER_LISTING_SECOND = 50
_NODE_SECONDS = 15
_URGENT_NODE_SECONDS = 1
_REFUSAL_SECONDS = 300


class CachedLookups:
    """Implements `Lookups`, for any thread. Without the permissions for these, a job still runs and ends."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._listing = threading.Lock()
        self._warnings: dict[str, Json] = {}
        self._warnings_until = 0.0
        # By node: when it was read, and whether it was gone.
        self._nodes: dict[str, tuple[float, bool]] = {}
        self._reading: dict[str, threading.Lock] = {}
        self._nodes_refused_until = 0.0
        # By node: until when the last result stands, and whether labelling it was allowed.
        self._labelled: dict[str, tuple[float, bool]] = {}

    def warning(self, uid: str) -> Json | None:
        with self._listing:
            if not self.known_warning(uid)[1]:
                self._list_warnings()
        return self._warnings.get(uid)

    def known_warning(self, uid: str) -> tuple[Json | None, bool]:
        """The last answer, and whether it still stands."""
        stands = time.monotonic() < self._warnings_until
        return self._warnings.get(uid), stands

    def node_is_gone(self, name: str, *, urgent: bool) -> bool:
        with self._reading.setdefault(name, threading.Lock()):
            gone, stands = self.known_node(name, urgent=urgent)
            if stands:
                return gone
            now = time.monotonic()
            try:
                gone = self._api.get("nodes", name) is None
            except ApiError as error:
                # A node that cannot be read is not known to be gone.
                self._nodes_refused_until = now + (_REFUSAL_SECONDS if error.status == 403 else _URGENT_NODE_SECONDS)
            self._nodes[name] = time.monotonic(), gone
            return gone

    def known_node(self, name: str, *, urgent: bool) -> tuple[bool, bool]:
        """Whether it was gone when last read, and whether that still stands."""
        now = time.monotonic()
        read_at, gone = self._nodes.get(name, (float("-inf"), False))
        fresh = now < read_at + (_URGENT_NODE_SECONDS if urgent or gone else _NODE_SECONDS)
        return gone, fresh or now < self._nodes_refused_until

    def label_node(self, name: str, label: dict[str, str]) -> bool:
        """Returns whether the node has the label now, or is gone and needs none. False without the permission."""
        until, allowed = self._labelled.get(name, (0.0, False))
        if time.monotonic() >= until:
            try:
                allowed = bool(self._api.patch("nodes", name, {"metadata": {"labels": label}}))
            except ApiError as error:
                if error.is_transient:
                    raise
                allowed = error.says_absent(name)
            self._labelled[name] = time.monotonic() + _NODE_SECONDS, allowed
        return allowed

    def _list_warnings(self) -> None:
        began = time.monotonic()
        events: list[Json] = []
        try:
            events, _ = self._api.list_all("events", fieldSelector="type=Warning,reason!=FailedScheduling")
            seconds = (time.monotonic() - began) * _PAUSE_PER_LISTING_SECOND
            seconds = min(max(seconds, _EVENT_SECONDS), _LONGEST_EVENT_SECONDS)
        except (ApiError, BlockedError) as error:
            if not isinstance(error, ApiError) or error.status != 403:
                self._warnings_until = time.monotonic() + _EVENT_SECONDS
                raise
            seconds = _REFUSAL_SECONDS
        events.sort(key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or "")
        self._warnings = {
            event["involvedObject"].get("uid"): event
            for event in events
            if event.get("reason", "").startswith("Failed") and event.get("message")
        }
        self._warnings_until = time.monotonic() + seconds


class InstantLookups:
    """Implements `Lookups` without waiting for the server. Where it would have to, it raises NeedsCallError.

    With `renew`, an old answer that ends nothing is given all the same, and a thread fetches a new one for a later
    check. So a running job's time limit never waits for a request.
    """

    def __init__(self, lookups: CachedLookups, *, renew: bool) -> None:
        self._lookups, self._renew = lookups, renew
        self._lock = threading.Lock()
        # By node, or None for the warnings. A thread is at work for as long as this holds anything.
        self._wanted: dict[str | None, Callable[[], object]] = {}

    def warning(self, uid: str) -> Json | None:
        event, stands = self._lookups.known_warning(uid)
        if not stands:
            self._fetch_later(None, partial(self._lookups.warning, uid))
        return event

    def node_is_gone(self, name: str, *, urgent: bool) -> bool:
        gone, stands = self._lookups.known_node(name, urgent=urgent)
        if not stands:
            if gone or urgent:
                raise NeedsCallError
            self._fetch_later(name, partial(self._lookups.node_is_gone, name, urgent=False))
        return gone

    def _fetch_later(self, what: str | None, fetch: Callable[[], object]) -> None:
        if not self._renew:
            raise NeedsCallError
        with self._lock:
            if not self._wanted:
                threading.Thread(target=self._fetch_all, daemon=True).start()
            self._wanted.setdefault(what, fetch)

    def _fetch_all(self) -> None:
        with self._lock:
            what = next(iter(self._wanted))
        while True:
            # If the trouble is an outage, the watches and other calls report it.
            with suppress(Exception):
                self._wanted[what]()
            with self._lock:
                del self._wanted[what]
                if not self._wanted:
                    return
                what = None if None in self._wanted else next(iter(self._wanted))
