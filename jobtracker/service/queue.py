"""The requests that pause and resume the queue."""

from jobtracker.domain import events as ev
from jobtracker.domain.errors import UserError, quote, some_of
from jobtracker.domain.filters import refuse_empty
from jobtracker.domain.requests import queue as r
from jobtracker.domain.times import format_utc, parse_time
from jobtracker.domain.units import MINUTE
from jobtracker.files.home import clock
from jobtracker.formats import values as v
from jobtracker.queries.pause import jobs_running_past, pause_of
from jobtracker.service.context import Service
from jobtracker.store import worklist


class QueueService(Service, r.QueueRequests):
    def pause_queue(self, body: r.NewPause) -> r.QueueChange:
        context, now = self.context, clock()
        context.require_admin("pause the queue")
        refuse_empty("--reason", [body["reason"]] if "reason" in body else [])
        reason = v.line(body["reason"]) if "reason" in body else None
        at = parse_time(body["at"], now, ahead=True) if "at" in body else now
        if at < now - MINUTE:
            raise UserError(f"--at: {quote(body['at'])} has passed. Give a later time, or leave it out to pause now.")
        with context.transaction() as transaction:
            before = worklist.pause(transaction.store)
            if before and before.at <= now < at:
                raise UserError("The queue is paused already. `jobtracker queue resume` ends that; then plan the next.")
            transaction.append_to(worklist.QUEUE_STREAM, ev.QueuePaused(at, reason))
        notes = [f"this replaces the pause from {format_utc(before.at)}"] if before else []
        if running := jobs_running_past(context.view, at):
            notes.append(f"running jobs go on, and these may run into the pause: {some_of(running)}")
        return {"pause": {"at": format_utc(at), "reason": reason, "by": context.caller_name}, "notes": notes}

    def resume_queue(self) -> r.QueueChange:
        self.context.require_admin("resume the queue")
        if pause_of(self.context.view) is None:
            return {"pause": None, "notes": ["the queue was not paused"]}
        with self.context.transaction() as transaction:
            transaction.append_to(worklist.QUEUE_STREAM, ev.QueueResumed())
        return {"pause": None, "notes": []}
