"""The requests that change a store or reach the cluster, made by one caller under the site's rules."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace

from jobtracker.config.model import Config
from jobtracker.domain import codec
from jobtracker.domain import events as ev
from jobtracker.domain.errors import DeniedError, UserError
from jobtracker.domain.json import Json
from jobtracker.domain.limits import MAX_JOBS_AT_ONCE
from jobtracker.domain.spec import LOCAL
from jobtracker.domain.states import JobId
from jobtracker.domain.units import parse_duration
from jobtracker.files.home import Home, clock
from jobtracker.formats import values as v
from jobtracker.formats.draft import Draft
from jobtracker.jobs.access import Caller
from jobtracker.jobs.commands import Commands, Receipt, admin_behind, first_attempt, prepare
from jobtracker.jobs.recheck import signed
from jobtracker.jobs.resolve import Resolved
from jobtracker.queries.conditions import JobQuery, Params, with_ids
from jobtracker.queries.health import reconciler_warning
from jobtracker.queries.history import History
from jobtracker.queries.view import StoreView
from jobtracker.service import tokens
from jobtracker.store.filesystem import network_warning
from jobtracker.store.writer import Store, Transaction

# Lends a store for as long as one request needs it.
OpenStore = Callable[[], AbstractContextManager[Store]]


class Service:
    def __init__(self, home: Home, open_store: OpenStore, config: Config, caller: Caller) -> None:
        self.home, self.config, self.caller = home, config, caller
        self._open_store = open_store

    @property
    def restricted_to_user(self) -> str | None:
        """The user whose things alone this caller may change, or None for an admin."""
        return None if self.caller.is_admin(self.config) else self.caller.name

    def require_admin(self, action: str) -> None:
        if self.restricted_to_user is not None:
            raise DeniedError(f"Only the site's admins may {action}. Ask one of them.")

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        with self._open_store() as store, store.transaction(self.caller.name, clock()) as transaction:
            yield transaction
        self.home.wake_daemon()


class Writer(Service):
    def submit(self, drafts: Sequence[Draft], *, dry_run: bool = False) -> Json:
        if not 0 < len(drafts) <= MAX_JOBS_AT_ONCE:
            raise UserError(f"There are {len(drafts):,} jobs. Submit from 1 to {MAX_JOBS_AT_ONCE:,} at once.")
        prepared = [
            self._prepare(draft, f"job {place} of {len(drafts)}: " * (len(drafts) > 1))
            for place, draft in enumerate(drafts, 1)
        ]
        if dry_run:
            notes = [note for resolved in prepared for note in resolved.notes]
            return {"ids": [], "notes": list(dict.fromkeys(notes)), "objects": self._objects(prepared)}
        with self._commands() as commands:
            return self._answer(commands.submit(drafts, prepared))

    def rerun(self, job_id: str, *, failed_only: bool) -> Json:
        with self._commands() as commands:
            return self._answer(commands.rerun(JobId.parse(job_id), failed_only=failed_only))

    def update(self, job_id: str, time: str) -> Json:
        with self._commands() as commands:
            return self._answer(commands.update(JobId.parse(job_id), time))

    def change(self, verb: str, ids: Sequence[str], filters: Params, *, force: bool = False) -> Json:
        """`verb` is cancel, suspend or resume. Ids and filters must both hold where both are given."""
        for name in (name for name, values in filters.items() if not values):
            raise UserError(f"The filter {name} is empty. Give it a value, or leave it out.")
        if not ids and not filters:
            raise UserError(f"Say what to {verb}: give job ids, or filters such as --state PENDING or --user NAME.")
        chosen = self._matching(with_ids(filters, ids)) if filters else list(map(JobId.parse, ids))
        if not chosen:
            return {"ids": [], "notes": ["no job that has not ended matches"]}
        with self._commands() as commands:
            if verb == "cancel":
                return self._answer(commands.cancel(chosen, force=force))
            return self._answer((commands.suspend if verb == "suspend" else commands.resume)(chosen))

    def add_schedule(self, name: str, options: Json, zone: str, draft: Draft, *, dry_run: bool = False) -> Json:
        from jobtracker.schedules import registry

        resolved = self._prepare(draft)
        added, paused = registry.define(name, options, zone, draft, resolved, self.caller.name, clock())
        if dry_run:
            return {"notes": resolved.notes, "objects": self._objects([resolved._replace(spec=added.spec)])}
        with self.transaction() as transaction:
            registry.add(transaction, name, replace(added, request=signed(added.request, self.caller)), paused)
        return {"notes": resolved.notes}

    def change_schedule(self, name: str, verb: str) -> None:
        from jobtracker.schedules import registry

        with self.transaction() as transaction:
            store, stream = transaction.store, f"schedule/{name}"
            if (schedule := registry.load(store.db, name)) and schedule.paused:
                admin = admin_behind(store, stream, ev.SchedulePaused, schedule.added.user, self.config)
                if admin and verb == "resume" and self.restricted_to_user is not None:
                    raise DeniedError(
                        f"The schedule {name} was paused by {admin}. Only the site's admins may resume it."
                    )
                # An admin takes over a pause that the schedule's user could otherwise lift.
                if (
                    not admin
                    and verb == "pause"
                    and self.restricted_to_user is None
                    and schedule.added.user != self.caller.name
                ):
                    transaction.append_to(stream, ev.SchedulePaused())
            registry.change(transaction, name, verb, self.restricted_to_user)

    def schedules(self) -> list[Json]:
        from jobtracker.schedules import registry

        with closing(StoreView(self.home)) as view:
            return (
                [registry.describe(schedule, self.restricted_to_user) for schedule in registry.load_all(view.db)]
                if view.db
                else []
            )

    def create_token(self, user: str | None, note: str | None, expires: str | None) -> Json:
        user, lifetime = (
            self.caller.name if user is None else v.line(user),
            None if expires is None else parse_duration(expires),
        )
        tokens.check_may_create(self.caller, self.restricted_to_user is None, user)
        with self.transaction() as transaction:
            return tokens.create(transaction, user, note and v.line(note), lifetime)

    def revoke_token(self, token_id: str) -> None:
        with self.transaction() as transaction:
            tokens.revoke(transaction, token_id, self.restricted_to_user)

    def tokens(self) -> list[Json]:
        with closing(StoreView(self.home)) as view:
            return tokens.listing(view.db, self.restricted_to_user) if view.db else []

    def deliveries(self) -> list[Json]:
        from jobtracker.notify.backlog import Backlog

        with closing(StoreView(self.home)) as view:
            if not (db := view.db):
                return []
            return [
                one
                for name, receiver in self.config.notify.items()
                for one in Backlog(db, name).undelivered(receiver.on)
            ]

    def resend(self, receiver: str, jobs: Sequence[str]) -> int:
        from jobtracker.notify.backlog import resend

        self.require_admin("send deliveries again")
        with self.transaction() as transaction:
            return resend(transaction, receiver, [str(JobId.parse(job)) for job in jobs])

    @contextmanager
    def _commands(self) -> Iterator[Commands]:
        with self._open_store() as store:
            yield Commands(store, self.config, self.caller)

    def _answer(self, receipt: Receipt) -> Json:
        with closing(StoreView(self.home)) as view:
            warning = reconciler_warning(view, clock())
        is_new_store = "1" in receipt.ids
        return receipt._asdict() | {"warning": (is_new_store and network_warning(self.home.root)) or warning}

    def _prepare(self, draft: Draft, place: str = "") -> Resolved:
        try:
            return prepare(draft, self.config, self.caller, clock())
        except (UserError, DeniedError) as error:
            raise type(error)(f"{place}{error}") from None

    def _matching(self, params: Params) -> list[JobId]:
        query = JobQuery(params, clock())
        query.conditions.append("phase IS NOT NULL")
        if self.restricted_to_user is not None and not query.users:
            query.conditions.append(f"user = {query.bind(self.restricted_to_user)}")
        with closing(StoreView(self.home)) as view:
            for job_id in query.ids:
                view.owner_of(job_id)
            return History(view, query).ids()

    def _objects(self, prepared: Sequence[Resolved]) -> list[Json]:
        from jobtracker.backends.kubernetes.rendering.render import all_objects
        from jobtracker.queries.detail import present_spec

        cluster, objects = self.config.cluster, []
        for spec in (resolved.spec for resolved in prepared):
            if spec.backend == LOCAL:
                objects.append(present_spec(codec.encode(spec)))
            else:
                job = first_attempt(spec, self.caller, self.config)
                objects += all_objects(
                    job, cluster.namespace or _kubeconfig_namespace(cluster.context), self.config.pod_settings
                )
        return objects


def _kubeconfig_namespace(context: str | None) -> str:
    from jobtracker.backends.kubernetes.connection.api import configured_namespace

    return configured_namespace(context)
