"""The Python API. It is exported from `jobtracker`, and described in docs/api.md."""

import json
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from typing import Any, Self, TypedDict, Unpack, cast

from jobtracker.client.connection import Connection
from jobtracker.client.submitter import from_here
from jobtracker.client.waiting import LogReader, Waiter
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import UserError, quote, suggest
from jobtracker.domain.filters import FILTERS, whole_number
from jobtracker.domain.options import JobOptions, OneOrMore, TextOrPath
from jobtracker.domain.requests.history import Listing, LogQuery
from jobtracker.domain.states import JobId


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
        keys = _plain({"command": command, **options} if command else options)
        return self._connection.jobs.submit_drafts({"drafts": [from_here(Draft(keys))]})["ids"][0]

    def wait(self, job_id: str, timeout: float | None = None) -> Job:
        """The job once it has ended, however it did. Raises TimeoutError after `timeout` seconds."""
        with Waiter(self._connection) as waiter:
            waiter.patience.on_note = logging.getLogger("jobtracker").warning
            try:
                return _job(waiter.ended_job(JobId.parse(str(job_id)), timeout))
            finally:
                waiter.finish()

    def job(self, job_id: str) -> Job:
        """For an array's id, the summary of its tasks."""
        return _job(self._connection.history.show_job(JobId.parse(str(job_id))))

    def history(self, **filters: Unpack[Filters]) -> list[Job]:
        """Newest first, with each task of an array by itself. A filter that is an empty list matches no job."""
        if unknown := [name for name in filters if name not in (*FILTERS, "limit")]:
            raise UserError(f"{quote(unknown[0])} is not a filter. {suggest(unknown[0], FILTERS)}")
        given = {
            name: value if isinstance(value, list) else [value]
            for name, value in _plain(filters).items()
            if value is not None
        }
        if [] in given.values():
            return []
        limit = whole_number(str(given.pop("limit", [0])[0]), "a limit")
        if limit < 0:
            raise UserError(f"The limit is {limit}. Give the most jobs to list, or 0 for all.")
        query = cast(Listing, {name: list(map(str, values)) for name, values in given.items()} | {"limit": limit})
        return [_job(json.loads(line)) for line in self._connection.history.export_jobs(query)]

    def logs(self, job_id: str, *, attempt: int | None = None, rank: int | None = None) -> bytes:
        """The log so far, as the program wrote it."""
        query = cast(LogQuery, {name: n for name, n in (("attempt", attempt), ("rank", rank)) if n is not None})
        reader = LogReader(self._connection.history, JobId.parse(str(job_id)), query)
        return b"".join(chunk.data for chunk in reader.new_chunks())

    def cancel(self, *job_ids: str) -> None:
        """Returns once the request is durable, which is before the jobs' work has stopped."""
        self._connection.jobs.cancel_jobs({"ids": list(map(str, job_ids))})

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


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
