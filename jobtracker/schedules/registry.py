"""Add, list and change schedules."""

import re
import sqlite3
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, NamedTuple

from jobtracker.domain import events as ev
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import DeniedError, NotFoundError, UserError, quote, suggest
from jobtracker.domain.json import Json
from jobtracker.domain.requests.schedules import ScheduleJson
from jobtracker.domain.times import format_utc
from jobtracker.domain.units import Millis
from jobtracker.formats import values as v
from jobtracker.jobs.resolve import Resolved
from jobtracker.schedules.cron import Cron, from_kubernetes
from jobtracker.store import replay, streams
from jobtracker.store.writer import Transaction

CHANGES: dict[str, ev.ScheduleEvent] = {
    "pause": ev.SchedulePaused(),
    "resume": ev.ScheduleResumed(),
    "remove": ev.ScheduleRemoved(),
}


class Timing(v.Section):
    """The options of `schedule add` that say when its jobs are submitted."""

    cron: v.Line
    tz: v.Line
    overlap: Annotated[str, v.checked_by(v.one_of("skip", "allow", "replace"))] = "skip"
    missed: Annotated[str, v.checked_by(v.one_of("latest", "all", "skip"))] = "latest"
    missed_within: v.Duration | None = None
    paused: v.Switch = False


class Schedule(NamedTuple):
    """A schedule as it stands, from its streams `schedule/NAME` and `tick/NAME`."""

    name: str
    added: ev.ScheduleAdded
    paused: bool
    # Ticks up to here are dealt with, or came while it was paused.
    settled_until: Millis
    last_tick: ev.ScheduleTicked | None
    added_at: Millis

    @property
    def cron(self) -> Cron:
        return Cron(self.added.cron, self.added.zone, self.added_at)


def load(db: sqlite3.Connection, name: str) -> Schedule | None:
    """None if there is no such schedule, or it has been removed."""
    records = replay.read_stream(db, f"schedule/{name}")
    if not records or isinstance(records[-1].event, ev.ScheduleRemoved):
        return None
    added = next(record for record in reversed(records) if isinstance(record.event, ev.ScheduleAdded))
    ticked = streams.read_last(db, f"tick/{name}")
    # An earlier tick belongs to a removed schedule of the same name.
    tick = ticked.event if ticked and ticked.at >= added.at else None
    settled_until = max(records[-1].at, tick.tick if tick else 0)
    paused = isinstance(records[-1].event, ev.SchedulePaused)
    return Schedule(name, added.event, paused, settled_until, tick, added.at)


def load_all(db: sqlite3.Connection) -> list[Schedule]:
    return [schedule for name in streams.stream_names(db, "schedule") if (schedule := load(db, name))]


def define(
    name: str, options: Json, local_zone: str, draft: Draft, resolved: Resolved, user: str, now: Millis
) -> tuple[ev.ScheduleAdded, bool]:
    """Check a new schedule. Returns the event that adds it, and whether it starts paused.

    `options` override what a CronJob says. Where the result differs from that CronJob, `resolved` gets a note.
    """
    if not re.fullmatch(r"\w[-\w.]{0,62}", name):
        raise UserError(f"{quote(name)} is not a schedule's name. Use up to 63 letters, digits, '-', '_' or '.'.")
    if resolved.spec.batch:
        raise UserError("A job from sbatch cannot be scheduled, as its environment is not kept. Use `--script`.")
    cron_job = resolved.asked.imported.schedule if resolved.asked.imported else {}
    given = {"tz": "UTC" if cron_job else local_zone} | cron_job | options
    if "cron" in cron_job and "cron" not in options:
        given["cron"] = from_kubernetes(cron_job["cron"])
    given.pop("name", None)
    timing = v.validate(Timing, given, lambda location: f"--{v.dotted(location).replace('_', '-')}")
    if Cron(timing.cron, timing.tz).next_after(now) is None:
        raise UserError(f"--cron: {quote(timing.cron)} never comes round. Check its day and month.")
    if cron_job:
        resolved.notes.extend(_differences(cron_job, options, timing, now))
    spec = resolved.spec
    if spec.key is not None or "begin" in resolved.asked.keys or any(item.on for item in spec.dependency):
        raise UserError("A scheduled job cannot have a key, a begin time or a dependency on a job id. Remove that.")
    spec = replace(
        spec, name=resolved.asked.keys.get("name", name), labels=spec.labels | {"schedule": name}, begin=None
    )
    added = ev.ScheduleAdded(
        user, timing.cron, timing.tz, timing.overlap, timing.missed, spec, draft.request, timing.missed_within
    )
    return added, timing.paused


def _differences(cron_job: Json, options: Json, timing: Timing, now: Millis) -> Iterator[str]:
    """Where a CronJob's schedule is not, or may not be, what Kubernetes makes of it."""
    if "cron" not in options and timing.cron.split() != cron_job["cron"].replace("?", "*").split():
        yield f"its schedule becomes {quote(timing.cron)}, which gives the same days as under Kubernetes"
    if "tz" not in cron_job | options:
        yield "it has no timeZone, so it runs in UTC, as in most clusters; --tz names another"
    if Cron(timing.cron, timing.tz).meets_clock_changes(now):
        yield "a tick in the hour that a clock change skips or repeats runs once; Kubernetes runs it never or twice"
    if timing.overlap == "skip" and "overlap" not in options:
        yield "Forbid skips a tick while the last job runs; Kubernetes would start it late, once that job has ended"
    if timing.paused:
        yield "suspend pauses it, and `jobtracker schedule resume` goes on from the next tick, not the last one missed"


def add(transaction: Transaction, name: str, added: ev.ScheduleAdded, paused: bool) -> None:
    if load(transaction.store.db, name):
        raise UserError(f"There is already a schedule {name}. Choose another name, or `jobtracker schedule remove` it.")
    transaction.append_to(f"schedule/{name}", added)
    if paused:
        transaction.append_to(f"schedule/{name}", ev.SchedulePaused())


def change(transaction: Transaction, name: str, verb: str, restricted_to_user: str | None) -> None:
    """`verb` is a key of `CHANGES`. Pausing a paused schedule, or resuming one that is not paused, does nothing."""
    db = transaction.store.db
    schedule = load(db, name)
    if schedule is None:
        raise NotFoundError(f"There is no schedule {quote(name)}. {suggest(name, [one.name for one in load_all(db)])}")
    if restricted_to_user not in (None, schedule.added.user):
        raise DeniedError(f"The schedule {name} belongs to {schedule.added.user}. Only they and admins may change it.")
    already_done = verb == ("pause" if schedule.paused else "resume")
    if not already_done:
        transaction.append_to(f"schedule/{name}", CHANGES[verb])


def describe(schedule: Schedule, viewer: str | None) -> ScheduleJson:
    """A row of `schedule list`. `viewer` sees why a tick was skipped only if the schedule is theirs; None sees all."""
    added, tick = schedule.added, schedule.last_tick
    next_at = None if schedule.paused else schedule.cron.next_after(schedule.settled_until)
    return {
        "name": schedule.name,
        "user": added.user,
        "cron": added.cron,
        "tz": added.zone,
        "overlap": added.overlap,
        "missed": added.missed,
        "paused": schedule.paused,
        "next_at": format_utc(next_at) if next_at else None,
        "last_tick_at": format_utc(tick.tick) if tick else None,
        "last_job": str(tick.job) if tick and tick.job else None,
        "skipped": tick.skipped if tick and viewer in (None, added.user) else None,
    }
