"""The Python API. It is exported from `jobtracker`, and described in docs/api.md."""

import json
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack, cast

from jobtracker.client.code import with_snapshots
from jobtracker.client.connection import Connection
from jobtracker.client.fetch import fetch, raise_if_incomplete
from jobtracker.client.submitter import begin_in_utc, folder_of, from_here
from jobtracker.client.transfer import Watcher
from jobtracker.client.waiting import LogReader, Waiter
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import UserError, quote, suggest
from jobtracker.domain.filters import FILTERS, whole_number
from jobtracker.domain.options import UPDATABLE, Duration, JobOptions, OneOrMore, Size, TextOrPath
from jobtracker.domain.requests.files import FileQuery
from jobtracker.domain.requests.history import Listing, LogQuery
from jobtracker.domain.requests.jobs import Rerun, Update
from jobtracker.domain.requests.report import ReportQuery
from jobtracker.domain.requests.usage import UsageQuery
from jobtracker.domain.states import JobId

_log = logging.getLogger("jobtracker")


class Filters(TypedDict, total=False):
    """The filters of `jobtracker history`."""

    id: OneOrMore
    user: OneOrMore
    state: OneOrMore
    reason: OneOrMore
    account: OneOrMore
    name: OneOrMore
    label: OneOrMore
    node: OneOrMore
    image: OneOrMore
    exit_code: int
    since: str | datetime
    until: str | datetime
    limit: int


class Changes(TypedDict, total=False):
    """The options of `jobtracker update`."""

    time: Duration
    priority: int
    account: str
    begin: str | datetime
    dependency: OneOrMore
    cpus: float
    mem: Size
    gpus: int | str
    shm: Size
    nodes: int


@dataclass(frozen=True)
class Job:
    """A job as `history --json` gives it, with its times parsed."""

    id: str
    name: str
    user: str
    account: str | None
    backend: str
    labels: dict[str, str]
    state: str
    reason: str | None
    message: str | None
    exit_code: int | None
    result: dict[str, Any] | None
    submitted_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    elapsed_seconds: float
    attempt_count: int
    nodes: int
    cpus: float | None
    gpus: int
    node_names: list[str]
    total_gpus: int = 0


class Tracker:
    """With no arguments it finds the store or the daemon as the command line does. For one thread at a time."""

    def __init__(
        self,
        home: TextOrPath | None = None,
        *,
        config: TextOrPath | None = None,
        socket: TextOrPath | None = None,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        self._connection = Connection(_plain(home), _plain(config), _plain(socket) if url is None else url, token)

    def submit(self, command: Sequence[TextOrPath] = (), **options: Unpack[JobOptions]) -> str:
        """Returns the job's id, once it is durable."""
        draft = self._draft(command, options)
        return self._connection.jobs.submit_drafts({"drafts": [draft]})["ids"][0]

    def rerun(
        self,
        job_id: str,
        command: Sequence[TextOrPath] = (),
        *,
        failed: bool = False,
        with_dependents: bool = False,
        **options: Unpack[JobOptions],
    ) -> str:
        """Submit a job again, with any keys changed. Returns the new job's id."""
        body: Rerun = {"failed": failed, "with_dependents": with_dependents, "options": self._draft(command, options)}
        receipt = self._connection.jobs.rerun_job(JobId.parse(str(job_id)), body)
        for text in receipt["notes"]:
            _log.info(text)
        return receipt["ids"][0]

    def update(self, job_id: str, **changes: Unpack[Changes]) -> None:
        """Change a waiting job, or the `time` of one that runs."""
        if unknown := [name for name in changes if name not in UPDATABLE]:
            raise UserError(f"{quote(unknown[0])} cannot be updated. {suggest(unknown[0], UPDATABLE)}")
        given = {name: value for name, value in _plain(changes).items() if value is not None}
        given |= {"time": str(given["time"])} if "time" in given else {}
        given |= {"begin": begin_in_utc(str(given["begin"]))} if "begin" in given else {}
        self._connection.jobs.update_job(JobId.parse(str(job_id)), cast(Update, given))

    def wait(self, job_id: str, timeout: float | timedelta | None = None) -> Job:
        """The job once it has ended, however it did. Raises TimeoutError after `timeout` seconds."""
        return self.wait_all([job_id], timeout)[0]

    def wait_all(self, job_ids: Iterable[str], timeout: float | timedelta | None = None) -> list[Job]:
        """As `wait`, for several jobs, in the order given. The timeout is for all together."""
        ids = [JobId.parse(str(job_id)) for job_id in ([job_ids] if isinstance(job_ids, str) else job_ids)]
        # A wrong id is refused before any time is spent on the others.
        for job_id in ids[1:]:
            self._connection.history.show_job(job_id)
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        with self._waiter() as waiter:
            return [_job(waiter.ended_job(job_id, None if place else seconds)) for place, job_id in enumerate(ids)]

    def why(self, job_id: str) -> dict[str, Any]:
        """As `why --json`."""
        return dict(self._connection.history.explain_job(JobId.parse(str(job_id))))

    def usage(self, job_id: str, *, attempt: int | None = None, series: bool = False) -> dict[str, Any]:
        """As `usage --json`."""
        query = cast("UsageQuery", _chosen(attempt, None) | {"series": series})
        return dict(self._connection.usage.measured_usage(JobId.parse(str(job_id)), query))

    def report(self, by: OneOrMore = "user", **filters: Unpack[Filters]) -> list[dict[str, Any]]:
        """The rows of `report --json`."""
        if (given := _filters(filters, FILTERS)) is None:
            return []
        query = cast("ReportQuery", given | {"by": by if isinstance(by, str) else ",".join(by)})
        return [dict(row) for row in self._connection.history.report_usage(query)["rows"]]

    def fetch(
        self, job_id: str, folder: TextOrPath = ".", *, attempt: int | None = None, rank: int | None = None
    ) -> list[Path]:
        """Write its collected files into the folder, and return their paths. What was not kept is logged."""
        query = cast(FileQuery, _chosen(attempt, rank))
        fetched = fetch(
            self._connection, JobId.parse(str(job_id)), Path(folder).expanduser(), query, Watcher(_log.warning)
        )
        for gap in fetched.gaps:
            _log.warning("not kept: %s", gap)
        raise_if_incomplete(fetched)
        return fetched.paths

    def job(self, job_id: str) -> Job:
        """For an array's id, the summary of its tasks."""
        return _job(self._connection.history.show_job(JobId.parse(str(job_id))))

    def history(self, **filters: Unpack[Filters]) -> list[Job]:
        """Newest first, with each task of an array by itself. A filter that is an empty list matches no job."""
        if (given := _filters(filters, (*FILTERS, "limit"))) is None:
            return []
        limit = whole_number(given.pop("limit", ["0"])[0], "a limit")
        if limit < 0:
            raise UserError(f"The limit is {limit}. Give the most jobs to list, or 0 for all.")
        query = cast(Listing, given | {"limit": limit})
        return [_job(json.loads(line)) for line in self._connection.history.export_jobs(query)]

    def logs(self, job_id: str, *, attempt: int | None = None, rank: int | None = None) -> bytes:
        """The log so far, as the program wrote it."""
        reader = LogReader(self._connection.history, JobId.parse(str(job_id)), cast(LogQuery, _chosen(attempt, rank)))
        return b"".join(chunk.data for chunk in reader.new_chunks())

    def follow(self, job_id: str, *, attempt: int | None = None, rank: int | None = None) -> Iterator[bytes]:
        """The log in pieces as it is written, through any retries, until the job has ended."""
        reader = LogReader(self._connection.history, JobId.parse(str(job_id)), cast(LogQuery, _chosen(attempt, rank)))
        with self._waiter() as waiter:
            yield from (chunk.data for chunk in waiter.log_chunks(reader))

    def cancel(self, *job_ids: str) -> None:
        """Returns once the request is durable, which is before the jobs' work has stopped."""
        self._connection.jobs.cancel_jobs({"ids": list(map(str, job_ids))})

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _draft(self, command: Sequence[TextOrPath], options: JobOptions) -> Draft:
        draft = from_here(Draft(_plain({"command": command, **options} if command else options)))
        if not folder_of(draft):
            return draft
        return with_snapshots(self._connection, [draft], Watcher(_log.warning), send=True)[0]

    @contextmanager
    def _waiter(self) -> Iterator[Waiter]:
        with Waiter(self._connection) as waiter:
            waiter.patience.on_note = _log.warning
            try:
                yield waiter
            finally:
                waiter.finish()


def _chosen(attempt: int | None, rank: int | None) -> dict[str, int]:
    return {name: number for name, number in (("attempt", attempt), ("rank", rank)) if number is not None}


def _filters(filters: Filters, known: Sequence[str]) -> dict[str, list[str]] | None:
    """Each as texts. None if one is an empty list, which no job matches."""
    if unknown := [name for name in filters if name not in known]:
        raise UserError(f"{quote(unknown[0])} is not a filter. {suggest(unknown[0], FILTERS)}")
    given = {
        name: list(map(str, value if isinstance(value, list) else [value]))
        for name, value in _plain(filters).items()
        if value is not None
    }
    return None if [] in given.values() else given


def _job(data: Mapping[str, Any]) -> Job:
    # An earlier daemon does not give the total.
    data = {"total_gpus": data["gpus"] * data["nodes"], **data}
    values = {field.name: data[field.name] for field in fields(Job)}
    values.update({name: datetime.fromisoformat(at) for name, at in values.items() if name.endswith("_at") and at})
    return Job(**values)


def _plain(value: Any) -> Any:
    """With paths, durations and times as the text that a job file would have."""
    match value:
        case os.PathLike():
            return os.fspath(value)
        case timedelta():
            return f"{value.total_seconds():.3f}s"
        case datetime():
            return value.astimezone().isoformat()
        case Mapping():
            return {key: _plain(item) for key, item in value.items()}
        case Iterable() if not isinstance(value, str | bytes):
            return list(map(_plain, value))
    return value
