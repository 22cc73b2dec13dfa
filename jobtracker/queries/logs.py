"""Read a job's logs a page at a time. The cursor that a page returns makes the next one neither repeat nor skip."""

from __future__ import annotations

import json
from binascii import b2a_base64
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from jobtracker.domain.errors import NotFoundError, UserError, quote, suggest
from jobtracker.domain.json import Json
from jobtracker.domain.limits import LARGEST_NUMBER
from jobtracker.domain.states import FINAL_STATES, JobId
from jobtracker.files.archive import Log, attempt_size, is_owed, job_folder
from jobtracker.queries.detail import attempts_of
from jobtracker.queries.events import redaction_of
from jobtracker.queries.view import StoreView

if TYPE_CHECKING:
    from jobtracker.domain.requests.history import LogChunk, LogPage, LogQuery
    from jobtracker.domain.requests.logs import RunQuery

_PAGE_BYTES = 4 * 2**20
# A cursor is a JSON object: the offset reached in each log, by its name, and under this key the attempt to start at.
_FIRST_ATTEMPT = "attempt"


class FoundRun(NamedTuple):
    # None once the job has been redacted.
    log: Log | None
    ended: bool
    note: str | None


def read_log(view: StoreView, job_id: JobId, query: LogQuery) -> LogPage:
    """The next page of a job's log. Without an `attempt`, it goes on into the attempts that follow."""
    cursor = _parse_cursor(query.get("cursor") or "{}")
    state, nodes, attempts = _job_to_read(view, job_id)
    _check_choice(job_id, query, attempts, nodes)
    if gone := _redaction_note(view, job_id, state):
        return {"chunks": [], "cursor": json.dumps(cursor), "more": False, "ended": True, "note": gone}
    first = cursor[_FIRST_ATTEMPT] = query.get("attempt") or cursor.get(_FIRST_ATTEMPT) or max(len(attempts), 1)
    key, chosen = key_of(view, job_id), attempts[first - 1 : query.get("attempt")]
    chunks: list[LogChunk] = []
    size = 0
    for attempt in chosen:
        for rank, log in logs_of(view, key, attempt, query, one_pod_at_a_time=nodes == 1):
            for data, offset in log.read(cursor.get(log.name, 0)):
                cursor[log.name] = offset
                text = b2a_base64(data, newline=False).decode()
                chunks.append({"attempt": attempt["attempt"], "rank": rank, "base64": text})
                if (size := size + len(data)) >= _PAGE_BYTES:
                    return {"chunks": chunks, "cursor": json.dumps(cursor), "more": True, "ended": False, "note": None}
    ended = state in FINAL_STATES or (query.get("attempt") or len(attempts)) < len(attempts)
    note = _what_is_missing(view, job_id, key, chosen, ended)
    return {"chunks": chunks, "cursor": json.dumps(cursor), "more": False, "ended": ended, "note": note}


def find_run(view: StoreView, job_id: JobId, query: RunQuery) -> FoundRun:
    """The log of one run of one container."""
    state, nodes, attempts = _job_to_read(view, job_id)
    number, pod, container, run = query["attempt"], query["pod"], query["container"], query.get("run", 0)
    _check_choice(job_id, {"attempt": number}, attempts, nodes)
    if gone := _redaction_note(view, job_id, state):
        return FoundRun(None, True, gone)
    attempt, key = attempts[number - 1], key_of(view, job_id)
    runs = (one for each in attempt["pods"] if each["name"] == pod for one in each.get("containers", ()))
    # The names become a file's, so only those on record are taken.
    if not any((one.get("name", "main"), one.get("run", 0)) == (container, run) for one in runs):
        raise NotFoundError(
            f"Attempt {number} of job {job_id} has no run {run} of a container {quote(container)} in a pod "
            f"{quote(pod)}. `jobtracker show {job_id} --json` lists those that it has."
        )
    ended = state in FINAL_STATES or number < len(attempts)
    note = _what_is_missing(view, job_id, key, [attempt], ended)
    return FoundRun(Log(view.home, key, number, pod, container, run), ended, note)


def _job_to_read(view: StoreView, job_id: JobId) -> tuple[str, int, list[Json]]:
    """Its state, its number of nodes and its attempts, if the viewer may read its logs."""
    view.require_access(job_id)
    # The state is read first: what was archived before a job ended is then sure to be found.
    found = view.rows("SELECT state, nodes FROM jobs WHERE number = ? AND task = ?", job_id)
    if not found:
        first = view.value("SELECT min(task) FROM jobs WHERE number = ?", [job_id.number])
        raise UserError(f"Job {job_id} is an array, and each task has its own log. Name one, such as {job_id}_{first}.")
    state, nodes = found[0]
    return state, nodes, attempts_of(view, job_id)


def _redaction_note(view: StoreView, job_id: JobId, state: str) -> str | None:
    # Its files may be there still, if the redaction was cut off, or again, from a backup.
    if state in FINAL_STATES and (redaction := redaction_of(view, job_id)):
        return f"The logs of job {job_id} were removed when {redaction['by']} redacted it."
    return None


def cursor_at_first_attempt() -> str:
    """For reading every attempt's log in turn. With no cursor, reading starts at the latest."""
    return json.dumps({_FIRST_ATTEMPT: 1})


def _parse_cursor(text: str) -> dict[str, int]:
    try:
        cursor = json.loads(text)
    except (ValueError, RecursionError):
        cursor = None
    if not isinstance(cursor, dict) or not all(type(at) is int and 0 <= at <= LARGEST_NUMBER for at in cursor.values()):
        raise UserError("cursor is not one that this route gave out. Pass it back unchanged, or leave it out.")
    return cursor


def _check_choice(job_id: JobId, query: LogQuery, attempts: list[Json], nodes: int) -> None:
    if "attempt" in query and not 0 < query["attempt"] <= len(attempts):
        raise NotFoundError(f"Job {job_id} has no attempt {query['attempt']}: it has had {len(attempts)}.")
    ranks = max([nodes, *(pod.get("rank", 0) + 1 for attempt in attempts for pod in attempt["pods"])])
    if "rank" in query and not 0 <= query["rank"] < ranks:
        raise NotFoundError(f"Job {job_id} has no rank {query['rank']}. Its ranks go from 0 to {ranks - 1}.")


def _what_is_missing(view: StoreView, job_id: JobId, key: str, attempts: list[Json], ended: bool) -> str | None:
    if any(attempt.get("log_bytes") for attempt in attempts) and not job_folder(view.home, key).exists():
        return f"The logs of job {job_id} were pruned, or were not restored with the store."
    archived = (one for one in attempts if one.get("log_bytes"))
    if any(attempt_size(view.home, key, one["attempt"]) < one["log_bytes"] for one in archived):
        return f"Part of the logs of job {job_id} is damaged or was removed; see `jobtracker store verify`."
    if ended and any(attempt.get("log_gaps") for attempt in attempts) and is_owed(view.home, key):
        return f"The rest of the log of job {job_id} is copied from the cluster once the store's disk has room."
    if not any(attempt["pods"] for attempt in attempts):
        return f"Job {job_id} has no log{'' if ended else ' yet'}; see `jobtracker why {job_id}`."
    return None


def key_of(view: StoreView, job_id: JobId) -> str:
    """The name of the job's folder in the archive."""
    return job_id.key(view.value("SELECT uid FROM submissions WHERE number = ?", [job_id.number]))


def logs_of(
    view: StoreView, key: str, attempt: Json, query: LogQuery, *, one_pod_at_a_time: bool
) -> Iterator[tuple[int, Log]]:
    """The chosen logs of an attempt, each with its rank. Pods that run one at a time are all shown, in turn."""
    container = query.get("container")
    every_rank = query.get("every_rank") or (one_pod_at_a_time and "rank" not in query)
    for pod in attempt["pods"]:
        rank, runs = pod.get("rank", 0), pod.get("containers", ())
        if rank != query.get("rank", 0) and not every_rank:
            continue
        if container and pod["state"] == "ended" and not any(run.get("name", "main") == container for run in runs):
            _require_container(attempt, rank, container)
        for run in runs:
            name = run.get("name", "main")
            wanted = [container] if container else [pod.get("main", "main"), attempt.get("container")]
            if name in wanted:
                yield rank, Log(view.home, key, attempt["attempt"], pod["name"], name, run.get("run", 0))


def _require_container(attempt: Json, rank: int, container: str) -> None:
    """A rank may have had several pods, of which one was replaced before the container could start."""
    pods = (pod for pod in attempt["pods"] if pod.get("rank", 0) == rank)
    names = {run.get("name", "main") for pod in pods for run in pod.get("containers", ())}
    if container not in names:
        raise NotFoundError(f"No container {quote(container)} ran. {suggest(container, names)}")
