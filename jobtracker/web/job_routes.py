"""Routes that read and change jobs."""

import json
from base64 import b64encode
from collections.abc import Iterator
from itertools import islice

from flask import request

from jobtracker.domain.errors import UserError
from jobtracker.domain.json import Json
from jobtracker.domain.limits import MAX_FILE_BYTES
from jobtracker.formats.jobfile import read_jobs
from jobtracker.formats.text import decode
from jobtracker.queries.conditions import FILTERS
from jobtracker.queries.logs import LogChoice
from jobtracker.web import bodies, shapes
from jobtracker.web.routing import flag, number, params, route
from jobtracker.web.shapes import FLAG, JOB, RECEIPT, TEXT, WHOLE, many, maybe, record
from jobtracker.web.site import Visit

PAGE, LARGEST_PAGE = 100, 10_000
_LARGEST = 10**15 - 1
_FILTERS = dict.fromkeys(FILTERS, many(TEXT)) | {"since": TEXT, "until": TEXT}
_LISTING = _FILTERS | {"as_of": TEXT, "sort": TEXT, "after": TEXT, "limit": WHOLE | {"minimum": 0}}
_PAGE_SIZE = WHOLE | {"minimum": 1, "maximum": LARGEST_PAGE, "default": PAGE}


@route(
    "GET /v1/jobs",
    record(jobs=many(JOB), next=maybe(TEXT)),
    query=_FILTERS | {"as_of": TEXT, "after": TEXT, "limit": _PAGE_SIZE},
)
def list_jobs(visit: Visit) -> Json:
    """A page of jobs, newest first, with the filters of `history`. Pass `next` as `after` for the next page."""
    size = number("limit", 1, LARGEST_PAGE) or PAGE
    jobs = list(map(json.loads, visit.reader.job_lines(params() | {"limit": [str(size + 1)]})))
    return {"jobs": jobs[:size], "next": jobs[size - 1]["id"] if len(jobs) > size else None}


@route("GET /v1/export", TEXT, query=_LISTING, media_type="application/x-ndjson")
def export_jobs(visit: Visit) -> Iterator[bytes]:
    """Every job that matches, one JSON object to a line, streamed."""
    lines = visit.reader.job_lines(params())
    batches = iter(lambda: list(islice(lines, 1000)), [])
    return ("\n".join([*batch, ""]).encode() for batch in batches)


@route("GET /v1/summaries", record(jobs=many(JOB)), query=_LISTING)
def summarize_jobs(visit: Visit) -> Json:
    """The rows of the `history` table, in which an array is one entry with `task_counts`."""
    return {"jobs": visit.reader.summaries(params())}


@route("GET /v1/counts", {"type": "object", "additionalProperties": WHOLE}, query=_FILTERS)
def count_jobs(visit: Visit) -> Json:
    """How many of the jobs that match are in each state."""
    return visit.reader.counts(params())


@route("POST /v1/jobs", RECEIPT, query={"dry_run": FLAG}, body=shapes.named("JobKeys"))
def submit_jobs(visit: Visit) -> Json:
    """Submit a job file, in JSON or YAML: job keys, a list of them, or manifests. All are stored, or none."""
    drafts, notes = read_jobs(decode(request.get_data(), "the request", MAX_FILE_BYTES), "the request")
    receipt = visit.writer.submit(drafts, dry_run=flag("dry_run"))
    return receipt | {"notes": notes + receipt["notes"]}


@route("POST /v1/drafts", RECEIPT, body=bodies.Drafts)
def submit_drafts(visit: Visit, body: bodies.Drafts) -> Json:
    """Submit as the command line does, with flags apart from the file's keys. Other programs want POST /v1/jobs."""
    return visit.writer.submit([one.draft() for one in body.drafts], dry_run=body.dry_run)


@route("GET /v1/jobs/<id>", shapes.JOB_IN_FULL)
def show_job(visit: Visit, id: str) -> Json:
    """One job with its spec and attempts, or the summary of an array."""
    return visit.reader.job(id)


@route("GET /v1/jobs/<id>/why", shapes.WHY)
def explain_job(visit: Visit, id: str) -> Json:
    """What happened, the evidence, and what to do next."""
    return visit.reader.why(id)


@route(
    "GET /v1/jobs/<id>/logs",
    shapes.LOG_PAGE,
    query={"attempt": WHOLE, "rank": WHOLE, "container": TEXT, "every_rank": FLAG, "cursor": TEXT},
)
def read_log(visit: Visit, id: str) -> Json:
    """About 4 MiB of a job's log at most. Pass `cursor` back for what follows, until `ended`."""
    attempt, rank = (number(name, 0, _LARGEST) for name in ("attempt", "rank"))
    page = visit.reader.logs(id, LogChoice(attempt, rank, request.args.get("container"), flag("every_rank")), _cursor())
    chunks = [{"attempt": one.attempt, "rank": one.rank, "base64": b64encode(one.data).decode()} for one in page.chunks]
    return page._asdict() | {"chunks": chunks, "cursor": json.dumps(page.cursor)}


def _cursor() -> dict[str, int]:
    try:
        cursor = json.loads(request.args.get("cursor") or "{}")
    except (ValueError, RecursionError):
        cursor = None
    if not isinstance(cursor, dict) or not all(type(at) is int and 0 <= at <= _LARGEST for at in cursor.values()):
        raise UserError("cursor is not one that this route gave out. Pass it back unchanged, or leave it out.")
    return cursor


@route("POST /v1/jobs/<id>/rerun", RECEIPT, body=bodies.Rerun)
def rerun_job(visit: Visit, id: str, body: bodies.Rerun) -> Json:
    """Submit a job again, or with `failed` those of an array's tasks that did not succeed."""
    return visit.writer.rerun(id, failed_only=body.failed)


@route("POST /v1/jobs/<id>/update", RECEIPT, body=bodies.Update)
def update_job(visit: Visit, id: str, body: bodies.Update) -> Json:
    """Change a job's time limit."""
    return visit.writer.update(id, body.time)


@route("POST /v1/cancel", RECEIPT, body=bodies.Selection)
def cancel_jobs(visit: Visit, body: bodies.Selection) -> Json:
    """Cancel jobs, by id or by filter."""
    return visit.writer.change("cancel", body.ids, body.known_filters(), force=body.force)


@route("POST /v1/suspend", RECEIPT, body=bodies.Selection)
def suspend_jobs(visit: Visit, body: bodies.Selection) -> Json:
    """Stop jobs' work and hold them, keeping their volumes."""
    return visit.writer.change("suspend", body.ids, body.known_filters())


@route("POST /v1/resume", RECEIPT, body=bodies.Selection)
def resume_jobs(visit: Visit, body: bodies.Selection) -> Json:
    """Let suspended jobs start a new attempt."""
    return visit.writer.change("resume", body.ids, body.known_filters())


@route(
    "GET /v1/events",
    record(events=many(shapes.named("Event"))),
    query={"after": WHOLE, "job": TEXT, "limit": _PAGE_SIZE},
)
def list_events(visit: Visit) -> Json:
    """The events whose `seq` is above `after`, oldest first. A negative `after` gives that many of the newest."""
    after, size = number("after", -LARGEST_PAGE, _LARGEST) or 0, number("limit", 1, LARGEST_PAGE) or PAGE
    return {"events": visit.reader.events(request.args.get("job"), after, size)}


@route("GET /v1/report", record(rows=many(shapes.REPORT_ROW)), query=_FILTERS | {"by": TEXT})
def report_usage(visit: Visit) -> Json:
    """Usage between `since` and `until`, by user, account, name, node, image, day or label:KEY."""
    return {"rows": visit.reader.report(request.args.get("by", "user"), params())}


@route("GET /v1/top", record(jobs=many(shapes.ANY_OBJECT), users=many(shapes.ANY_OBJECT)))
def usage_now(visit: Visit) -> Json:
    """What runs and waits now, by job and by user."""
    return visit.reader.top()
