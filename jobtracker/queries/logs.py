"""Read a job's logs a page at a time. The cursor that a page returns makes the next one neither repeat nor skip."""

from collections.abc import Iterator
from typing import NamedTuple

from jobtracker.domain.errors import NotFoundError, UserError, quote, suggest
from jobtracker.domain.json import Json
from jobtracker.domain.states import FINAL_STATES, JobId
from jobtracker.files.archive import Log, attempt_size, job_folder
from jobtracker.queries.detail import attempts_of
from jobtracker.queries.view import StoreView

_PAGE_BYTES = 4 * 2**20
_FIRST_ATTEMPT = "attempt"


class LogChoice(NamedTuple):
    """By default: the latest attempt, the chief, and its main container."""

    attempt: int | None = None
    rank: int | None = None
    container: str | None = None
    every_rank: bool = False


class Chunk(NamedTuple):
    attempt: int
    rank: int
    data: bytes


class LogPage(NamedTuple):
    chunks: list[Chunk]
    cursor: dict[str, int]
    # There is more to read right now; there will never be more.
    more: bool
    ended: bool
    note: str | None = None


def read_logs(view: StoreView, job_id: JobId, choice: LogChoice, cursor: dict[str, int]) -> LogPage:
    view.require_access(job_id)
    # The state is read first: what was archived before a job ended is then sure to be found.
    found = view.rows("SELECT state, nodes FROM jobs WHERE number = ? AND task = ?", job_id)
    if not found:
        first = view.value("SELECT min(task) FROM jobs WHERE number = ?", [job_id.number])
        raise UserError(f"Job {job_id} is an array, and each task has its own log. Name one, such as {job_id}_{first}.")
    (state, nodes), attempts = found[0], attempts_of(view, job_id)
    if choice.attempt is not None and not 0 < choice.attempt <= len(attempts):
        raise NotFoundError(f"Job {job_id} has no attempt {choice.attempt}: it has had {len(attempts)}.")
    ranks = max((pod.get("rank", 0) + 1 for attempt in attempts for pod in attempt["pods"]), default=0)
    if choice.rank is not None and not 0 <= choice.rank < max(nodes, ranks):
        raise NotFoundError(f"Job {job_id} has no rank {choice.rank}. Its ranks go from 0 to {max(nodes, ranks) - 1}.")
    first = choice.attempt or cursor.get(_FIRST_ATTEMPT) or max(len(attempts), 1)
    cursor, key = cursor | {_FIRST_ATTEMPT: first}, key_of(view, job_id)
    chosen = attempts[max(first, 1) - 1 : choice.attempt]
    chunks, size = [], 0
    for attempt in chosen:
        for rank, log in logs_of(view, key, attempt, choice, alone=nodes == 1):
            for data, offset in log.read(cursor.get(log.name, 0)):
                cursor[log.name] = offset
                chunks.append(Chunk(attempt["attempt"], rank, data))
                if (size := size + len(data)) >= _PAGE_BYTES:
                    return LogPage(chunks, cursor, more=True, ended=False)
    ended = state in FINAL_STATES or (choice.attempt or len(attempts)) < len(attempts)
    note = None
    if any(attempt.get("log_bytes") for attempt in chosen) and not job_folder(view.home, key).exists():
        note = f"The logs of job {job_id} were pruned, or were not restored with the store."
    elif any(attempt_size(view.home, key, one["attempt"]) < (one.get("log_bytes") or 0) for one in chosen):
        note = f"Part of the logs of job {job_id} is damaged or was removed; see `jobtracker store verify`."
    elif not any(attempt["pods"] for attempt in chosen):
        note = f"Job {job_id} has no log{'' if ended else ' yet'}; see `jobtracker why {job_id}`."
    return LogPage(chunks, cursor, more=False, ended=ended, note=note)


def key_of(view: StoreView, job_id: JobId) -> str:
    return job_id.key(view.value("SELECT uid FROM submissions WHERE number = ?", [job_id.number]))


def logs_of(view: StoreView, key: str, attempt: Json, choice: LogChoice, *, alone: bool) -> Iterator[tuple[int, Log]]:
    """With `alone`, the job runs one pod at a time, and they are shown one after the other."""
    for pod in attempt["pods"]:
        rank, runs = pod.get("rank", 0), pod.get("containers", ())
        if rank != (choice.rank or 0) and not (choice.every_rank or (alone and choice.rank is None)):
            continue
        names = {run.get("name", "main") for run in runs}
        if choice.container and choice.container not in names and pod["state"] == "ended":
            raise NotFoundError(f"No container {quote(choice.container)} ran. {suggest(choice.container, names)}")
        for run in runs:
            name = run.get("name", "main")
            wanted = [choice.container] if choice.container else [pod.get("main", "main"), attempt.get("container")]
            if name in wanted:
                yield rank, Log(view.home, key, attempt["attempt"], pod["name"], name, run.get("run", 0))
