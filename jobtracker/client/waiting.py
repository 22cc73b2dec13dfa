"""Wait for jobs and scans, and follow logs and events. Each loop yields what it sees, for its caller to show."""

import json
import time
from binascii import a2b_base64
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, NamedTuple, Self, cast

from jobtracker.client.connection import Connection
from jobtracker.client.patience import Answer
from jobtracker.domain.errors import DaemonAwayError, NotFoundError, UserError, no_such_job
from jobtracker.domain.filters import FilterTexts, split_commas, with_ids
from jobtracker.domain.requests.events import EventJson
from jobtracker.domain.requests.history import EventQuery, HistoryRequests, JobDetail, JobSummary, Listing, LogQuery
from jobtracker.domain.states import FINAL_STATES, JobId, parse_state

if TYPE_CHECKING:
    from jobtracker.domain.requests.nodes import ScanStatus
    from jobtracker.reconcile.command_passes import CommandPasses

_SHORTEST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.01, 0.5
_EVENT_PAGE, _EVENT_POLL_SECONDS = 5000, 0.25
# They must fit in a URL.
_IDS_AT_ONCE = 5000


def chosen_jobs(history: HistoryRequests, ids: Sequence[str], filters: FilterTexts) -> list[JobId]:
    """The jobs to wait for. Without ids or a user, filters choose among the caller's own.

    That none matches is an error, which may be a misspelling, unless only jobs that have not ended were asked for.
    """
    if not ids and not filters:
        raise UserError("Say what to wait for: give job ids, or filters such as --name NAME --since today.")
    if not filters:
        return list(map(JobId.parse, ids))
    if not (filters := with_ids(filters, ids)).keys() & {"id", "user"}:
        filters = {**filters, "user": [history.status()["user"]]}
    tasks: dict[int, list[JobId]] = {}
    for line in history.export_jobs(cast(Listing, filters)):
        job_id = JobId.parse(json.loads(line)["id"])
        tasks.setdefault(job_id.number, []).append(job_id)
    states = {parse_state(text)[0] for text in split_commas(filters.get("state", ()))}
    if not tasks and (not states or states & FINAL_STATES):
        raise NotFoundError("No job matches the filters. `jobtracker history` takes the same ones, and lists the jobs.")
    chosen: list[JobId] = []
    for number, some in tasks.items():
        is_whole = len(some) > 1 and sum(history.count_jobs({"id": [str(number)]}).values()) == len(some)
        chosen += [JobId(number)] if is_whole else some
    return chosen


class Waiter:
    """Polls, and reconciles between polls if no daemon does. Call `finish` once what was awaited has happened.

    Inside its `with` block, every read of the connection outlasts a restart of the daemon.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._passes: CommandPasses | None = None
        self._waiting_since: float | None = None
        self._has_seen_private_daemon = False
        self._exits = ExitStack()
        self.patience = self._exits.enter_context(connection.outlasting_restarts())

    @property
    def is_out_of_time(self) -> bool:
        return time.monotonic() >= self.patience.deadline

    def insist(self, write: Callable[[], Answer]) -> Answer:
        """Make a write that is safe to repeat, until it is answered. `write` must get its service anew."""
        if self._connection.shared_daemon:
            return self.patience.outlast(write)
        try:
            return write()
        except DaemonAwayError:
            # A private daemon has just stopped, so the next try goes to the store, or to the daemon that follows it.
            self.patience.was_needed = True
            return self.patience.outlast(write)

    def state_counts(self, ids: Sequence[JobId], timeout: float | None) -> Iterator[dict[str, int]]:
        """How many of the jobs are in each state, until all have ended or the timeout has passed."""
        self._limit_to(timeout)
        history, most = self._connection.history, None
        while True:
            counts = Counter[str]()
            for start in range(0, len(ids), _IDS_AT_ONCE):
                counts.update(history.count_jobs({"id": list(map(str, ids[start : start + _IDS_AT_ONCE]))}))
            # Jobs can also vanish, if the daemon comes back with a store that was restored from a backup.
            if sum(counts.values()) != most:
                self._require(ids)
                most = sum(counts.values())
            yield counts
            # Even with no time at all, jobs get the chance of one pass.
            if counts.keys() <= FINAL_STATES or (self._waiting_since and self.is_out_of_time):
                return
            self.wait_or_reconcile()

    def ended_job(self, job_id: JobId, timeout: float | None) -> JobDetail:
        """The job once it has ended. Raises TimeoutError after `timeout` seconds."""
        self._limit_to(timeout)
        history = self._connection.history
        try:
            while (job := history.show_job(job_id))["state"] not in FINAL_STATES:
                if self.is_out_of_time:
                    raise TimeoutError(f"Job {job_id} is still {job['state']}.")
                self.wait_or_reconcile()
        except DaemonAwayError as error:
            if self.is_out_of_time and self.patience.was_needed:
                raise TimeoutError(f"The daemon is away, so how job {job_id} stands is not known.") from error
            raise
        return job

    def job_summaries(self, job_id: JobId) -> Iterator[JobSummary]:
        """The job, or the array as a whole, at each poll. The last one has ended."""
        history = self._connection.history
        while True:
            if not (found := history.summarize_jobs({"id": [str(job_id)]})["jobs"]):
                raise no_such_job(job_id)
            yield (job := found[0])
            if job["ended_at"]:
                return
            self.wait_or_reconcile()

    def scan_statuses(self, number: int) -> Iterator["ScanStatus"]:
        """The scan at each poll. The last one has its results."""
        nodes = self._connection.nodes
        while True:
            yield (status := nodes.show_scan(number))
            if status["results"] is not None:
                return
            self.wait_or_reconcile()

    def log_chunks(self, reader: "LogReader") -> Iterator["Chunk"]:
        """The log as it is written, to its end."""
        yield from reader.new_chunks()
        while not reader.ended:
            self.wait_or_reconcile()
            yield from reader.new_chunks()

    def wait_or_reconcile(self) -> None:
        """Let some time go by, and make a pass unless a daemon is there to."""
        self._waiting_since = self._waiting_since or time.monotonic()
        if self._connection.shared_daemon or self._private_daemon_is_there():
            waited = time.monotonic() - self._waiting_since
            time.sleep(min(max(waited / 10, _SHORTEST_POLL_SECONDS), _LONGEST_POLL_SECONDS))
            return
        from jobtracker.reconcile.command_passes import CommandPasses
        from jobtracker.store.ownership import warning_to_root

        if not self._passes and (warning := warning_to_root(self._connection.home)):
            self.patience.on_note(warning)
        self._passes = self._passes or CommandPasses(self._connection.home, self._connection.checked_config())
        self._passes.work_for_a_moment()

    def finish(self) -> None:
        """If this process has reconciled: reap what has just ended, and send its messages."""
        passes, self._passes = self._passes, None
        if passes:
            try:
                passes.settle()
            finally:
                passes.finish()

    def _limit_to(self, timeout: float | None) -> None:
        if timeout is not None:
            self.patience.deadline = time.monotonic() + timeout

    def _require(self, ids: Sequence[JobId]) -> None:
        # Beyond a few, asking for each would take too long. Then only the newest can be gone, after a restore.
        for job_id in ids if len(ids) <= _IDS_AT_ONCE // 5 else [max(ids)]:
            if not self._connection.history.count_jobs({"id": [str(job_id)]}):
                raise no_such_job(job_id)

    def _private_daemon_is_there(self) -> bool:
        """Also says when one stops and comes back, and then hands the reconciling back to it."""
        if not self._connection.home.daemon_is_listening():
            if self._has_seen_private_daemon and not self._passes:
                self.patience.on_note("the daemon is away; this command looks after the jobs meanwhile")
            return False
        if passes := self._passes:
            self._passes = None
            passes.close()
            if self._has_seen_private_daemon:
                self.patience.on_note("the daemon is back")
        self._has_seen_private_daemon = True
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()
        if self._passes:
            self._passes.close()


class Chunk(NamedTuple):
    attempt: int
    rank: int
    data: bytes


class LogReader:
    """Reads a job's log from where it last stopped. `ended` and `note` are those of the last page."""

    def __init__(self, history: HistoryRequests, job_id: JobId, query: LogQuery) -> None:
        self._history, self._job_id, self._query = history, job_id, query
        self.ended = False
        self.note: str | None = None

    def new_chunks(self) -> Iterator[Chunk]:
        """All that can be read now."""
        while True:
            page = self._history.read_log(self._job_id, self._query)
            self._query = {**self._query, "cursor": page["cursor"]}
            self.ended, self.note = page["ended"], page["note"]
            yield from (Chunk(one["attempt"], one["rank"], a2b_base64(one["base64"])) for one in page["chunks"])
            if not page["more"]:
                return


def event_pages(history: HistoryRequests, job: str | None, after: int, *, follow: bool) -> Iterator[list[EventJson]]:
    """Pages of the events after a seq, none of them empty. With `follow`, they never end."""
    query: EventQuery = {"limit": _EVENT_PAGE} if job is None else {"limit": _EVENT_PAGE, "job": job}
    while True:
        page = history.list_events({**query, "after": after})["events"]
        after = page[-1]["seq"] if page else max(after, 0)
        if page:
            yield page
        if len(page) < _EVENT_PAGE:
            if not follow:
                return
            time.sleep(_EVENT_POLL_SECONDS)
