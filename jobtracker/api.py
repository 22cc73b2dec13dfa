"""The Python API. It is exported from `jobtracker`, and described in docs/api.md."""

import json
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from typing import Any, Self, TypedDict, Unpack

from jobtracker.client.connection import Connection
from jobtracker.domain.errors import UserError, quote, suggest
from jobtracker.domain.states import FINAL_STATES
from jobtracker.formats.draft import Draft
from jobtracker.queries.conditions import FILTERS
from jobtracker.queries.logs import LogChoice

Duration = str | timedelta
Text = str | os.PathLike[str]
OneOrMore = str | Sequence[str]


class JobOptions(TypedDict, total=False):
    """The job keys, with the values that a job file takes."""

    name: str
    account: str
    profile: str
    labels: Mapping[str, str]
    params: Mapping[str, Text]
    key: str
    backend: str
    args: Sequence[Text]
    script: str
    env: Mapping[str, Text]
    workdir: Text
    cpus: float
    mem: str | int
    time: Duration
    grace: Duration
    stall: Duration
    keep: Duration
    begin: str | datetime
    retries: int
    retry_on: OneOrMore
    array: str
    dependency: OneOrMore
    priority: int
    hold: bool
    result: str
    notify: OneOrMore
    image: str
    gpus: int
    shm: str | int
    nodes: int
    launcher: str
    procs_per_node: int
    volumes: OneOrMore
    secret_env: Mapping[str, str]
    node_selector: Mapping[str, str]
    metadata: Mapping[str, Mapping[str, str]]
    pod: Mapping[str, Any]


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


class Tracker:
    """With no arguments it finds the store or the daemon as the command line does. For one thread at a time."""

    def __init__(
        self,
        home: Text | None = None,
        *,
        config: Text | None = None,
        socket: Text | None = None,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        self._connection = Connection(_plain(home), _plain(config), _plain(socket) if url is None else url, token)

    def submit(self, command: Sequence[Text] = (), **options: Unpack[JobOptions]) -> str:
        """Returns the job's id, once it is durable."""
        keys = _plain({"command": command, **options} if command else options)
        return str(self._connection.writer.submit([Draft.of(keys).from_here()])["ids"][0])

    def wait(self, job_id: str, timeout: float | None = None) -> Job:
        """The job once it has ended, however it did. Raises TimeoutError after `timeout` seconds."""
        deadline = None if timeout is None else time.monotonic() + timeout
        try:
            while (job := self.job(job_id)).state not in FINAL_STATES:
                if deadline is not None and time.monotonic() >= deadline:
                    raise TimeoutError(f"Job {job_id} is still {job.state}.")
                self._connection.wait_or_reconcile()
        finally:
            self._connection.done_waiting()
        return job

    def job(self, job_id: str) -> Job:
        """For an array's id, the summary of its tasks."""
        return _job(self._connection.reader.job(str(job_id)))

    def history(self, **filters: Unpack[Filters]) -> list[Job]:
        """Newest first, with each task of an array by itself. A filter that is an empty list matches no job."""
        for name in filters.keys() - {*FILTERS, "limit"}:
            raise UserError(f"{quote(name)} is not a filter. {suggest(name, FILTERS)}")
        given = {
            name: value if isinstance(value, list) else [value]
            for name, value in _plain(filters).items()
            if value is not None
        }
        if [] in given.values():
            return []
        params = {name: list(map(str, values)) for name, values in given.items()}
        return [_job(json.loads(line)) for line in self._connection.reader.job_lines(params)]

    def logs(self, job_id: str, *, attempt: int | None = None, rank: int | None = None) -> bytes:
        """The log so far, as the program wrote it."""
        cursor, parts, more = dict[str, int](), list[bytes](), True
        while more:
            chunks, cursor, more, *_ = self._connection.reader.logs(str(job_id), LogChoice(attempt, rank), cursor)
            parts += [chunk.data for chunk in chunks]
        return b"".join(parts)

    def cancel(self, *job_ids: str) -> None:
        self._connection.writer.change("cancel", list(map(str, job_ids)), {})

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _job(data: Mapping[str, Any]) -> Job:
    values = {field.name: data[field.name] for field in fields(Job)}
    values.update({name: datetime.fromisoformat(at) for name, at in values.items() if name.endswith("_at") and at})
    return Job(**values)


def _plain(value: Any) -> Any:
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
