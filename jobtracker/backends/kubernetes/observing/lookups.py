"""Warning events and nodes, asked about at a bounded rate however many jobs ask."""

import time

from jobtracker.backends.kubernetes.connection.api import Api, ApiError
from jobtracker.domain.json import Json

_EVENT_SECONDS, _LONGEST_EVENT_SECONDS = 2, 30
# The server reads every event of the namespace to find the warnings, so a slow listing is repeated less often.
_PAUSE_PER_LISTING_SECOND = 50
_NODE_SECONDS = 15
_URGENT_NODE_SECONDS = 1
_REFUSAL_SECONDS = 300


class CachedLookups:
    """Implements `Lookups`. All of it is optional: without the permissions, a job still runs and ends."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._warnings: dict[str, Json] = {}
        self._warnings_until = 0.0
        # By node: when it was read, and whether it was gone.
        self._nodes: dict[str, tuple[float, bool]] = {}
        self._nodes_refused_until = 0.0
        # By node: until when the last result stands, and whether labelling it was allowed.
        self._labelled: dict[str, tuple[float, bool]] = {}

    def warning(self, uid: str) -> Json | None:
        if time.monotonic() >= self._warnings_until:
            events = sorted(self._list_warnings(), key=lambda e: e.get("lastTimestamp") or e.get("eventTime") or "")
            self._warnings = {
                event["involvedObject"].get("uid"): event
                for event in events
                if event.get("reason", "").startswith("Failed") and event.get("message")
            }
        return self._warnings.get(uid)

    def node_is_gone(self, name: str, *, urgent: bool) -> bool:
        now = time.monotonic()
        read_at, gone = self._nodes.get(name, (float("-inf"), False))
        fresh = now < read_at + (_URGENT_NODE_SECONDS if urgent or gone else _NODE_SECONDS)
        if fresh or now < self._nodes_refused_until:
            return gone
        try:
            gone = self._api.get("nodes", name) is None
        except ApiError as error:
            # A node that cannot be read is not known to be gone.
            self._nodes_refused_until = now + (_REFUSAL_SECONDS if error.status == 403 else _URGENT_NODE_SECONDS)
        self._nodes[name] = now, gone
        return gone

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

    def _list_warnings(self) -> list[Json]:
        began = time.monotonic()
        self._warnings_until = began + _EVENT_SECONDS
        try:
            events, _ = self._api.list_all("events", fieldSelector="type=Warning,reason!=FailedScheduling")
        except ApiError as error:
            if error.status != 403:
                raise
            self._warnings_until = began + _REFUSAL_SECONDS
            return []
        now = time.monotonic()
        pause = (now - began) * _PAUSE_PER_LISTING_SECOND
        self._warnings_until = now + min(max(pause, _EVENT_SECONDS), _LONGEST_EVENT_SECONDS)
        return events
