"""What to log of a part that keeps failing. One that fails, works and fails again has had one outage, not two."""

from jobtracker.domain.units import SECOND, Millis

# Longer than a call takes to time out and be tried again.
_SETTLED_AFTER = 30 * SECOND
# A cause can differ each time, as when it names a port or a request.
_MOST_CAUSES = 5


class Outage:
    """Tell it how each use of the part went. Times are by a clock that does not jump."""

    def __init__(self) -> None:
        self._causes: set[str] = set()
        self._began_at: Millis = 0
        self._works_since: Millis | None = None

    def failed(self, cause: str, now: Millis) -> bool:
        """Whether this is news: the outage's beginning, or a cause that it has not had."""
        if not self._causes or self._has_settled(now):
            self._causes, self._began_at = set(), now
        self._works_since = None
        if is_news := cause not in self._causes and len(self._causes) < _MOST_CAUSES:
            self._causes.add(cause)
        return is_news

    def worked(self, now: Millis) -> Millis | None:
        """How long the outage lasted, in whole seconds, at the one time that it is found to be over."""
        if self._works_since is None:
            self._works_since = now
        if not (self._causes and self._has_settled(now)):
            return None
        self._causes.clear()
        return max((self._works_since - self._began_at) // SECOND, 1) * SECOND

    def _has_settled(self, now: Millis) -> bool:
        return self._works_since is not None and now >= self._works_since + _SETTLED_AFTER
