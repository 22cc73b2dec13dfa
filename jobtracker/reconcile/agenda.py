"""The jobs that are under way, and which of them need a check.

It follows the event log and the backends' news, so a round costs nothing for a job to which nothing has happened.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from jobtracker.domain.job import Job
from jobtracker.domain.states import JobId, Phase
from jobtracker.domain.units import SECOND, Millis
from jobtracker.reconcile.pacing import LONGEST_INTERVAL, Pace
from jobtracker.store import touched, worklist
from jobtracker.store.writer import Store

# After more new events than this, listing the jobs is quicker than reading the events.
_MOST_EVENTS = 5000
# They are also listed this often, since `store rebuild` can change a row without an event.
_LISTING_INTERVAL = 5 * SECOND
_NEVER = 2**62


class Agenda:
    """A job is under way while it is live, or due for reaping."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.paces: dict[JobId, Pace] = {}
        # In the order in which they became due, each with whether something was recorded that its pace has not seen.
        self._due: dict[JobId, bool] = {}
        self._ids_by_key: dict[str, dict[str, JobId]] = defaultdict(dict)
        self._seq = 0
        self._listed_at: Millis | None = None
        self._last_now: Millis = 0
        # No pace's `check_at` is earlier than the first, and no other job is due in the store before the second.
        self._earliest_check: Millis = _NEVER
        self._next_due: Millis = 0

    def __bool__(self) -> bool:
        """Whether any job is due."""
        return bool(self._due)

    @property
    def next_check_at(self) -> Millis | None:
        """When some job will next need a check even if there is no news of it."""
        at = min(self._earliest_check if self.paces else _NEVER, self._next_due)
        return None if at == _NEVER else max(at, self._last_now)

    def count(self, backend: str) -> int:
        return len(self._ids_by_key[backend])

    def catch_up(self, now: Millis) -> None:
        """Make due the jobs that have changed in the store, and those whose time has come."""
        store, after = self._store, self._seq
        self._seq = store.last_seq()
        listed_lately = self._listed_at is not None and self._listed_at <= now < self._listed_at + _LISTING_INTERVAL
        if not listed_lately or self._seq - after > _MOST_EVENTS:
            self._listed_at, self._next_due = now, 0
            live = worklist.in_phase(store, Phase.LIVE)
            self._note_versions(live)
            for job_id, pace in self.paces.items():
                if job_id not in live and pace.job and pace.job.live:
                    self._due[job_id] = True
        elif self._seq != after:
            for job_id, version, was_admitted in touched.jobs(store.db, after, self._seq):
                if was_admitted or job_id in self.paces:
                    self._note_version(job_id, version)
                else:
                    self._next_due = 0
        if now >= self._next_due:
            self._note_versions(worklist.due(store, now))
            self._next_due = worklist.next_due(store, now) or _NEVER
        if not self._last_now <= now < self._earliest_check:
            self._note_timers(now)
        self._last_now = now

    def take_due(self, most: int) -> Iterator[tuple[JobId, Pace, bool]]:
        """Each with whether its job has changed in the store. The caller must `schedule` or `drop` it."""
        for job_id in list(self._due)[:most]:
            yield job_id, self.paces[job_id], self._due.pop(job_id)

    def take(self, job_id: JobId) -> bool:
        """Whether the job is due. If so, it is taken as by `take_due`."""
        return self._due.pop(job_id, None) is not None

    def make_due(self, job_id: JobId) -> None:
        if job_id in self.paces:
            self._due.setdefault(job_id, False)

    def record_news(self, backend: str, keys: Iterable[str] | None) -> None:
        """The backend says that the jobs with these keys may look different. None stands for all of them."""
        ids = self._ids_by_key[backend]
        for key in ids if keys is None else keys:
            if job_id := ids.get(key):
                self._due.setdefault(job_id, False)
                self.paces[job_id].record_news(is_certain=keys is not None)

    def follow(self, job: Job) -> None:
        """From now on, its backend's news reaches the job."""
        self._ids_by_key[job.spec.backend][job.key] = job.id

    def schedule(self, pace: Pace, at: Millis) -> None:
        pace.check_at, self._earliest_check = at, min(self._earliest_check, at)

    def wake_at(self, at: Millis) -> None:
        """Ask for a pass by then, for no job in particular."""
        self._earliest_check = min(self._earliest_check, at)

    def drop(self, job: Job) -> None:
        """It is no longer under way."""
        del self.paces[job.id]
        self._due.pop(job.id, None)
        self._ids_by_key[job.spec.backend].pop(job.key, None)
        if job.outcome is None or job.reap_at is not None:
            self._next_due = 0

    def check_all(self) -> None:
        """Make every job due, after a round has failed half way."""
        self._listed_at = None
        self._due = dict.fromkeys(self.paces, False) | self._due

    def _note_versions(self, versions: worklist.Versions) -> None:
        for job_id, version in versions.items():
            self._note_version(job_id, version)

    def _note_version(self, job_id: JobId, version: int) -> None:
        if job_id not in self.paces:
            self.paces[job_id], self._due[job_id] = Pace(), False
        elif (job := self.paces[job_id].job) and job.version < version:
            self._due[job_id] = True

    def _note_timers(self, now: Millis) -> None:
        self._earliest_check = _NEVER
        for job_id, pace in self.paces.items():
            # The upper bound allows for a clock that was set back.
            if now < pace.check_at <= now + LONGEST_INTERVAL:
                self._earliest_check = min(self._earliest_check, pace.check_at)
            else:
                self._due.setdefault(job_id, False)
