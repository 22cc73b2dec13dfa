"""The files that were collected from a job."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jobtracker.domain.errors import NotFoundError, TrackerError, UserError
from jobtracker.domain.json import Json
from jobtracker.domain.limits import PIECE_BYTES
from jobtracker.domain.states import JobId
from jobtracker.files.collected import PodFiles
from jobtracker.queries.detail import attempts_of
from jobtracker.queries.events import stored_spec
from jobtracker.queries.logs import key_of
from jobtracker.queries.view import StoreView

if TYPE_CHECKING:
    from jobtracker.domain.requests.files import DataQuery, FileList, FileQuery


def list_files(view: StoreView, job_id: JobId, query: FileQuery) -> FileList:
    attempts = _attempts(view, job_id)
    attempt = _chosen(view, job_id, attempts, query.get("attempt"))
    number, kept = attempt["attempt"], attempt["files"]
    if not (ranks := kept.get("ranks")):
        earlier = [one["attempt"] for one in attempts if one.get("files", {}).get("ranks")]
        remedy = (
            f"Attempt {earlier[-1]} has some: add --attempt {earlier[-1]}." if earlier else "Mend that, and rerun it."
        )
        raise NotFoundError(f"Attempt {number} of job {job_id} has no files: {'; '.join(kept['gaps'])}", remedy)
    if (rank := query.get("rank", ranks[0])) not in ranks:
        raise NotFoundError(f"Rank {rank} of job {job_id} has no files. These do: {', '.join(map(str, ranks[:20]))}.")
    if (index := PodFiles(view.home, key_of(view, job_id), number, rank).index()) is None:
        raise _gone(job_id)
    is_behind = "attempt" not in query and number < len(attempts)
    note = f"these are the files of attempt {number}; job {job_id} has had {len(attempts)}" if is_behind else None
    gaps = kept.get("gaps", [])
    return {"attempt": number, "rank": rank, "ranks": ranks, "files": index["files"], "gaps": gaps, "note": note}


def read_files(view: StoreView, job_id: JobId, query: DataQuery) -> bytes:
    attempt = _chosen(view, job_id, _attempts(view, job_id), query["attempt"])
    try:
        with open(PodFiles(view.home, key_of(view, job_id), attempt["attempt"], query["rank"]).tar, "rb") as tar:
            tar.seek(query.get("offset", 0))
            return tar.read(PIECE_BYTES)
    except FileNotFoundError:
        raise _gone(job_id) from None


def _attempts(view: StoreView, job_id: JobId) -> list[Json]:
    view.require_access(job_id)
    spec = stored_spec(view, job_id.number)
    if "redacted" in spec:
        raise NotFoundError(f"Job {job_id} was redacted, and its files were removed. Submit it afresh.")
    if "collect" not in spec:
        raise NotFoundError(f"Job {job_id} collects no files. `jobtracker rerun {job_id} --collect GLOB` would.")
    if not view.value("SELECT 1 FROM jobs WHERE number = ? AND task = ?", job_id):
        raise UserError(f"Job {job_id} is an array, and each task has its own files. Name one.")
    return attempts_of(view, job_id)


def _chosen(view: StoreView, job_id: JobId, attempts: list[Json], number: int | None) -> Json:
    if number is not None and not 0 < number <= len(attempts):
        raise NotFoundError(f"Job {job_id} has no attempt {number}: it has had {len(attempts)}.")
    if found := [one for one in attempts if "files" in one and number in (None, one["attempt"])]:
        return found[-1]
    if view.value("SELECT ended_at FROM jobs WHERE number = ? AND task = ?", job_id) or (number or 2**62) < len(
        attempts
    ):
        raise NotFoundError(f"Job {job_id} has no files, as its program did not run. See `jobtracker why {job_id}`.")
    raise NotFoundError(f"Job {job_id} has no files yet: they are kept when an attempt ends. Wait for that.")


def _gone(job_id: JobId) -> TrackerError:
    return NotFoundError(f"The files of job {job_id} were pruned, damaged or not restored. See `store verify`.")
