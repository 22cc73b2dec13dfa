"""How much GPU time the cluster had to give, by the sizes that the reconciler has recorded."""

from bisect import bisect_right
from itertools import dropwhile

from jobtracker.domain.units import DAY, Millis
from jobtracker.queries.view import StoreView

_RECORDS = """
    SELECT at, json_extract(upcast(type, format, data), '$.gpus') FROM events
    WHERE stream = 'capacity' AND type = 'CapacityChanged' ORDER BY version
"""
_FIRST_END = "SELECT min(ended_at) FROM attempts WHERE ended_at IS NOT NULL"
# An adopted Job may have started before it was on record.
_FIRST_JOB = """
    SELECT min(at) FROM (
        SELECT (SELECT submitted_at FROM jobs WHERE number = first_number LIMIT 1) AS at
        FROM (SELECT first_number FROM daily_submissions ORDER BY day LIMIT 1)
        UNION ALL SELECT (SELECT started_at FROM attempts WHERE ended_at IS NOT NULL ORDER BY ended_at LIMIT 1)
        UNION ALL SELECT min(started_at) FROM attempts WHERE ended_at IS NULL
    )
"""


class Capacity:
    """`configured` stands in wherever no size is on record. Time counts from the store's first job at the earliest.

    `local` GPUs are counted throughout, since their jobs' hours are.
    """

    def __init__(
        self, view: StoreView, configured: float | None, since: Millis | None, now: Millis, local: int = 0
    ) -> None:
        self._local = local
        self._since, self._now = max(view.value(_FIRST_JOB) or now, since or 0), now
        self._starts: list[Millis] = [0]
        self._gpus = [configured]
        for at, gpus in dropwhile(lambda record: record[1] is None, view.rows(_RECORDS)):
            # The clock may have been set back.
            self._starts.append(max(at, self._starts[-1]))
            self._gpus.append(configured if gpus is None else gpus)
        # A new store's first jobs come a little before its first record. An older store's past stays unknown.
        if len(self._starts) > 1 and self._starts[1] < (view.value(_FIRST_END) or now) + DAY:
            self._gpus[0] = self._gpus[1]

    def gpu_time(self, since: Millis, until: Millis) -> float | None:
        """In the part of the period that has passed. None if any of it is unknown."""
        since, until, total = max(since, self._since), min(until, self._now), 0.0
        place = bisect_right(self._starts, since) - 1
        while since < until:
            end = min([until, *self._starts[place + 1 : place + 2]])
            if (gpus := self._gpus[place]) is None and end > since:
                return None
            total += ((gpus or 0) + self._local) * (end - since)
            since, place = end, place + 1
        return total
