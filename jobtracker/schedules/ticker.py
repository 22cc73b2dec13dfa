"""Turn ticks into jobs. A tick and its job are one transaction, so each tick submits exactly once."""

import logging

from jobtracker.config.model import Config
from jobtracker.domain import events as ev
from jobtracker.domain.errors import DeniedError, UserError
from jobtracker.domain.states import JobId
from jobtracker.domain.units import MINUTE, Millis
from jobtracker.jobs.access import Caller
from jobtracker.jobs.batches import cancel_within
from jobtracker.jobs.preparation import reauthorize
from jobtracker.jobs.queue_length import claim_places
from jobtracker.jobs.submission import new_uid
from jobtracker.schedules import registry
from jobtracker.schedules.registry import Schedule
from jobtracker.store import lookups, streams
from jobtracker.store.writer import Store, Transaction

log = logging.getLogger(__name__)

MOST_CAUGHT_UP = 100
# With `--missed skip`, a tick is on time for this long, which leaves room for passes from cron.
ON_TIME = 5 * MINUTE


class Ticker:
    """`next_at` is the earliest tick to come of any schedule, as of the last `run`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._events_seen = -1
        self.next_at: Millis | None = None

    def run(self, config: Config, now: Millis) -> None:
        """Submit a job for each tick that is due. The schedules are read only if one is due, or has changed."""
        db = self._store.db
        count = streams.count_events(db, "schedule")
        if count == self._events_seen and (self.next_at is None or now < self.next_at):
            return
        upcoming = []
        for schedule in registry.load_all(db):
            next_at = None if schedule.paused else _next_tick(schedule)
            if next_at is not None and next_at <= now:
                self._tick(schedule, config, now)
                next_at = schedule.cron.next_after(now)
            upcoming.append(next_at)
        self._events_seen, self.next_at = count, min(filter(None, upcoming), default=None)

    def _tick(self, schedule: Schedule, config: Config, now: Millis) -> None:
        """One transaction, unless the job that is to be replaced is too big to cancel in one."""
        store, name = self._store, schedule.name
        expected: Schedule | None = schedule
        while expected:
            with store.transaction("schedule", now) as transaction:
                # It may have been paused or removed a moment ago.
                if registry.load(store.db, name) != expected or _catch_up(transaction, expected, config):
                    return
                expected = registry.load(store.db, name)
            store.give_way()


def _next_tick(schedule: Schedule) -> Millis | None:
    try:
        return schedule.cron.next_after(schedule.settled_until)
    except UserError as error:
        log.error("schedule %s is set aside: %s", schedule.name, error)
        return None


def _catch_up(transaction: Transaction, schedule: Schedule, config: Config) -> bool:
    """Returns whether every tick that is due has been dealt with."""
    added, now = schedule.added, transaction.now
    ticks = schedule.cron.latest_between(schedule.settled_until, now, MOST_CAUGHT_UP if added.missed == "all" else 1)
    latest_allowed = ON_TIME if added.missed_within is None and added.missed == "skip" else added.missed_within
    job = schedule.last_tick.job if schedule.last_tick else None
    for tick in ticks:
        if latest_allowed is not None and now - tick > latest_allowed:
            skipped: str | None = "no reconciler ran in time"
        elif settled := _submit(transaction, schedule, job, config):
            job, skipped = settled
        else:
            return False
        if skipped:
            log.warning("schedule %s skipped a tick: %s", schedule.name, skipped)
        transaction.append_to(f"tick/{schedule.name}", ev.ScheduleTicked(tick, job, skipped))
    return True


def _submit(
    transaction: Transaction, schedule: Schedule, previous: int | None, config: Config
) -> tuple[int | None, str | None] | None:
    """Returns the new job's number and None. If the tick is skipped, returns the previous job's, and why.

    Returns None while there is more of the previous job to cancel.
    """
    added = schedule.added
    db = transaction.store.db
    last = JobId(previous) if previous and added.overlap != "allow" else None
    running = [last] if last and lookups.is_unfinished(db, last) else []
    if running and added.overlap == "skip":
        return previous, f"job {previous} had not ended"
    try:
        spec = reauthorize(added.spec, added.request, config, Caller.named(added.user))
        # A job that replaces another makes the queue no longer.
        if not running:
            claim_places(transaction, added.user, spec, config.policy.shares)
    except (UserError, DeniedError) as error:
        return previous, str(error)
    if not cancel_within(transaction, running, config.policy):
        return None
    submission = transaction.submit(ev.Submitted(new_uid(), added.user, spec, added.request, schedule=schedule.name))
    return submission.number, None
