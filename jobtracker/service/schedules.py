"""The requests about schedules."""

from dataclasses import replace

from jobtracker.domain import events as ev
from jobtracker.domain.errors import DeniedError, NotFoundError, quote
from jobtracker.domain.requests import schedules as r
from jobtracker.files.home import clock
from jobtracker.jobs.commands import admin_who_last_recorded
from jobtracker.jobs.preparation import prepare
from jobtracker.jobs.recheck import with_uid
from jobtracker.jobs.submission import require_code
from jobtracker.schedules import registry
from jobtracker.service.context import Service
from jobtracker.service.jobs import dry_run_objects


class ScheduleService(Service, r.ScheduleRequests):
    def list_schedules(self) -> r.Schedules:
        db, user = self.context.view.db, self.context.restricted_to_user
        return {"schedules": [registry.describe(schedule, user) for schedule in registry.load_all(db)] if db else []}

    def add_schedule(self, body: r.NewSchedule) -> r.ScheduleReceipt:
        name, draft, caller = body["name"], body["draft"], self.context.caller
        resolved = prepare(draft, self.context.config, caller, clock())
        options, zone = body.get("options", {}), body.get("zone", "UTC")
        added, paused = registry.define(name, options, zone, draft, resolved, caller.name, clock())
        if body.get("dry_run"):
            return {"notes": resolved.notes, "objects": dry_run_objects(added.spec, self.context)}
        with self.context.transaction() as transaction:
            require_code(self.context.home, added.spec)
            registry.add(transaction, name, replace(added, request=with_uid(added.request, caller)), paused)
        return {"notes": resolved.notes}

    def change_schedule(self, name: str, verb: str) -> None:
        if verb not in registry.CHANGES:
            raise NotFoundError(
                f"{quote(verb)} cannot be done to a schedule. Use one of: {', '.join(registry.CHANGES)}."
            )
        context, is_admin = self.context, self.context.restricted_to_user is None
        with context.transaction() as transaction:
            store, stream = transaction.store, f"schedule/{name}"
            if (schedule := registry.load(store.db, name)) and schedule.paused:
                admin = admin_who_last_recorded(store, stream, ev.SchedulePaused, schedule.added.user, context.config)
                if admin and verb == "resume" and not is_admin:
                    raise DeniedError(
                        f"The schedule {name} was paused by {admin}. Only the site's admins may resume it."
                    )
                # The pause is recorded again in the admin's name, so that the schedule's user cannot lift it.
                if not admin and verb == "pause" and is_admin and schedule.added.user != context.caller.name:
                    transaction.append_to(stream, ev.SchedulePaused())
            registry.change(transaction, name, verb, context.restricted_to_user)
