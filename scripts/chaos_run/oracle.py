"""Compare what the store says with the marks that the work left, and with the answers that the user got."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from scripts.chaos_run.jobs import Submission
from scripts.chaos_run.user import ACKNOWLEDGED, REFUSED, Request, User
from scripts.cluster.tenant import Json, Tenant
from scripts.scratch import Site

LOST, TWICE, OVERLAP, LATE = "lost", "run twice", "overlapping attempts", "run after the end"
OUTCOME, LOG, REQUEST = "wrong outcomes", "wrong logs", "requests lost"
LEFT, TRACEBACK = "objects left", "tracebacks"
_EVENTS = {"cancel": "CancelRequested", "suspend": "SuspendRequested"}
_STOPPED_BY = {"CANCELLED": "cancel", "SUSPENDED": "suspend"}

Fault = tuple[str, str]


class Mark(NamedTuple):
    attempt: int
    rank: int
    what: str
    second: int


def faults(site: Site, tenant: Tenant, user: User, submissions: list[Submission]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {
        kind: [] for kind in (LOST, TWICE, OVERLAP, LATE, OUTCOME, LOG, REQUEST, LEFT, TRACEBACK)
    }
    marks = defaultdict(list)
    for line in (site.folder / "marks").read_text().splitlines():
        name, task, attempt, rank, what, second = line.split()
        marks[name, task].append(Mark(int(attempt), int(rank), what, int(second)))
    stored = Counter(job["name"] for job in json.loads(site.run("history", "--tasks", "--json")))
    for one in submissions:
        if not one.ids or stored[one.name] < len(one.tasks):
            found[LOST].append(one.name)
        elif len(one.ids) > 1 or stored[one.name] > len(one.tasks):
            found[TWICE].append(f"{one.name} was stored twice")
        else:
            for task in one.tasks:
                asked = [sent for sent in user.requests if sent.name == one.name and sent.only_task in (None, task)]
                for kind, text in _judge_task(site, one, task, marks[one.name, task], asked):
                    found[kind].append(f"job {one.id_of(task)} ({one.name}): {text}")
    site.run("store", "verify")
    found[LEFT] = [*map(str, tenant.leftovers()), *(path.name for path in site.home.attempts.iterdir())]
    daemon_log = (site.folder / "daemon.log").read_text().splitlines()
    found[TRACEBACK] = user.crashes + [before for before, line in pairwise(["", *daemon_log]) if "Traceback" in line]
    return found


def _judge_task(site: Site, one: Submission, task: str, marks: list[Mark], asked: list[Request]) -> Iterator[Fault]:
    job = json.loads(site.run("show", one.id_of(task), "--json"))
    events = json.loads(site.run("events", job["id"], "--json")) if asked else []
    if any(first.attempt > second.attempt for first, second in pairwise(marks)):
        yield OVERLAP, "an attempt left a mark after the next had begun"
    if any(mark.attempt > len(job["attempts"]) for mark in marks):
        yield TWICE, "an attempt ran that is not on record"
    for attempt in job["attempts"]:
        own = [mark for mark in marks if mark.attempt == attempt["attempt"]]
        for kind, text in (*_judge_marks(one, attempt, own), *_judge_logs(site, one, task, attempt, own, events)):
            yield kind, f"attempt {attempt['attempt']} {text}"
    if not _is_explained(one, job, Counter(sent.verb for sent in asked if sent.code != REFUSED)):
        attempts = [(attempt["state"], attempt["reason"], attempt["exit_code"]) for attempt in job["attempts"]]
        yield OUTCOME, f"{job['state']} after {attempts}, asked to {[sent.verb for sent in asked]}"
    if asked:
        yield from _judge_requests(events, asked)


def _judge_marks(one: Submission, attempt: Json, marks: list[Mark]) -> Iterator[Fault]:
    starts = Counter(mark.rank for mark in marks if mark.what == "start")
    if max(starts.values(), default=0) > 1:
        yield TWICE, "started twice"
    if attempt["state"] not in _STOPPED_BY and len(starts) < one.ranks:
        yield LOST, f"is {attempt['state']} and never ran"
    if attempt["state"] == "SUCCEEDED" and not any(mark.what == "end" and not mark.rank for mark in marks):
        yield OUTCOME, "is SUCCEEDED and did not finish"
    if marks and attempt["ended_at"] and (last := max(mark.second for mark in marks)) > _seconds(attempt["ended_at"]):
        yield LATE, f"ran {last - _seconds(attempt['ended_at']):.1f} s after its end"


def _judge_logs(
    site: Site, one: Submission, task: str, attempt: Json, marks: list[Mark], events: list[Json]
) -> Iterator[Fault]:
    """Only work that was stopped before it was seen to start may lack its log, and then a gap must say so."""
    number, stopped = str(attempt["attempt"]), attempt["state"] in _STOPPED_BY
    if attempt["log_gaps"] and not (stopped or _was_deleted_unseen(attempt["attempt"], events)):
        yield LOG, f"has a gap: {attempt['log_gaps'][0]}"
    for rank in {mark.rank for mark in marks if mark.what == "start"}:
        log = site.run("logs", one.id_of(task), "--attempt", number, "--rank", str(rank))
        count = log.splitlines().count(f"{one.name} {task} {number}")
        if count > 1 or (not count and not attempt["log_gaps"]):
            yield LOG, f"rank {rank} has its line {count} times"


def _was_deleted_unseen(attempt: int, events: list[Json]) -> bool:
    """Whether its stop came before its start was known. It keeps its own outcome if it ended before the signal."""
    planned = 0
    for event in events:
        # One that was withdrawn gives its number to the next.
        planned += (event["type"] == "AttemptPlanned") - bool(event["data"].get("outcome", {}).get("withdrawn"))
        if planned == attempt and event["type"] in ("StopRequested", "Started"):
            return bool(event["type"] == "StopRequested")
    return False


def _is_explained(one: Submission, job: Json, asked: Counter[str]) -> bool:
    """Whether each attempt ended as its script does or as was asked, and the job as its attempts did."""
    outcomes, final = one.kind.outcomes, None
    for attempt in job["attempts"]:
        if final:
            return False
        found, position = (attempt["state"], attempt["exit_code"]), min(attempt["attempt"], len(outcomes)) - 1
        if verb := _STOPPED_BY.get(attempt["state"]):
            if not asked[verb]:
                return False
            asked -= Counter({"suspend": verb == "suspend"})
            final = found if verb == "cancel" else None
        elif not outcomes or found != outcomes[position]:
            return False
        elif position == len(outcomes) - 1:
            final = found
    if final and final[0] != "CANCELLED":
        return final == (job["state"], job["exit_code"])
    return job["state"] == "CANCELLED" and asked["cancel"] > 0


def _judge_requests(events: list[Json], asked: list[Request]) -> Iterator[Fault]:
    """An answered request is on record unless the job had ended. A lost `resume` shows as a job that never ends."""
    recorded = Counter(event["type"] for event in events)
    ended_at = min((_seconds(event["at"]) for event in events if event["type"] == "Finished"), default=float("inf"))
    in_time = [sent for sent in asked if sent.answered_at < ended_at]
    for verb, event in _EVENTS.items():
        if recorded[event] < sum(sent.verb == verb and sent.code == ACKNOWLEDGED for sent in in_time):
            yield REQUEST, f"`{verb}` was acknowledged and not stored"
    yield from ((REQUEST, f"`{sent.verb}` was refused") for sent in in_time if sent.code == REFUSED)


def _seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()
