"""The requests that submit and change jobs."""

import sqlite3
from collections.abc import Callable, Sequence
from functools import partial

from jobtracker.domain import codec
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import DeniedError, TrackerError, UserError, quote, suggest
from jobtracker.domain.filters import FilterTexts, with_ids
from jobtracker.domain.json import Json
from jobtracker.domain.limits import MAX_JOBS_AT_ONCE
from jobtracker.domain.requests import jobs as r
from jobtracker.domain.signals import parse_signal
from jobtracker.domain.slurm.batch import ALL, SHELL, STEPS
from jobtracker.domain.spec import LOCAL, Spec
from jobtracker.domain.states import JobId, State
from jobtracker.files.home import clock
from jobtracker.jobs.commands import Commands
from jobtracker.jobs.pipelines import Pipeline
from jobtracker.jobs.preparation import first_attempt, prepare
from jobtracker.jobs.reruns import Reruns
from jobtracker.jobs.resolve import Resolved
from jobtracker.queries.health import reconciler_warning
from jobtracker.queries.history import History
from jobtracker.service.context import Context, Service
from jobtracker.service.queue_notes import queue_notes
from jobtracker.store.filesystem import network_warning


class JobService(Service, r.JobRequests):
    def submit_drafts(self, body: r.Drafts) -> r.Receipt:
        drafts = body["drafts"]
        if not 0 < len(drafts) <= MAX_JOBS_AT_ONCE:
            raise UserError(f"There are {len(drafts):,} jobs. Submit from 1 to {MAX_JOBS_AT_ONCE:,} at once.")
        prepared = [self._prepare(draft, place, len(drafts)) for place, draft in enumerate(drafts, 1)]
        on_queue = queue_notes(self.context.view, [resolved.spec for resolved in prepared], clock())
        if not body.get("dry_run"):
            return self._run(lambda commands: commands.submit(drafts, prepared), on_queue)
        Pipeline([resolved.spec for resolved in prepared])
        notes = [note for resolved in prepared for note in resolved.notes]
        return self._dry_run([resolved.spec for resolved in prepared], [*notes, *on_queue])

    def rerun_job(self, id: JobId, body: r.Rerun) -> r.Receipt:
        return self._rerun([id], body)

    def rerun_jobs(self, body: r.RerunSelection) -> r.Receipt:
        ids, filters = body.get("ids", []), body.get("filters", {})
        if not ids and not filters:
            raise UserError("Say what to rerun: give job ids, or filters such as --state FAILED --since today.")
        if not filters:
            return self._rerun(list(map(JobId.parse, ids)), body)
        is_own = self.context.restricted_to_user is not None or not (ids or filters.get("id"))
        chosen = self._matching(ids, filters, self.context.caller_name if is_own else None).ended_ids()
        if not chosen:
            return {"ids": [], "notes": ["no job that has ended matches"]}
        if len({job_id.number for job_id in chosen}) > MAX_JOBS_AT_ONCE:
            raise UserError(f"More than {MAX_JOBS_AT_ONCE:,} jobs match. Narrow the filters.")
        return self._rerun(chosen, body)

    def update_job(self, id: JobId, body: r.Update) -> r.Receipt:
        flags = {key: value for key, value in body.items() if key != "time"}
        return self._run(lambda commands: commands.update(id, body.get("time"), flags))

    def cancel_jobs(self, body: r.Selection) -> r.Receipt:
        if "signal" not in body:
            return self._change("cancel", body, partial(Commands.cancel, force=body.get("force", False)))
        if body.get("force"):
            raise UserError("--signal only sends a signal, and --force ends the job. Give one of them.")
        name, to = parse_signal(body["signal"]), body.get("signal_to", ALL)
        if to not in (SHELL, STEPS, ALL):
            raise UserError(f"signal_to: {quote(to)} is not known. {suggest(to, (SHELL, STEPS, ALL))}")
        send = partial(Commands.signal, name=name, to=to, idle_is_error=_names_its_jobs(body))
        return self._change("signal", body, send)

    def suspend_jobs(self, body: r.Selection) -> r.Receipt:
        states = self.context.filters(body.get("filters", {}), clock()).states
        spare_running = bool(states) and all(state is not State.RUNNING for state, _ in states)
        suspend = partial(Commands.suspend, ended_is_error=_names_its_jobs(body), spare_running=spare_running)
        return self._change("suspend", body, suspend)

    def resume_jobs(self, body: r.Selection) -> r.Receipt:
        return self._change("resume", body, partial(Commands.resume, ended_is_error=_names_its_jobs(body)))

    def requeue_jobs(self, body: r.Selection) -> r.Receipt:
        return self._change("requeue", body, Commands.requeue)

    def _prepare(self, draft: Draft, place: int, count: int) -> Resolved:
        try:
            return prepare(draft, self.context.config, self.context.caller, clock())
        except (UserError, DeniedError) as error:
            raise type(error)(f"job {place} of {count}: {error}" if count > 1 else str(error)) from None

    def _change(self, verb: str, body: r.Selection, change: Callable[[Commands, list[JobId]], r.Receipt]) -> r.Receipt:
        if "signal" in body and verb != "signal":
            raise UserError(f"signal: only cancel takes it. Leave it out to {verb}.")
        if "signal_to" in body and verb != "signal":
            raise UserError("signal_to: it needs a signal. Give one, or leave it out.")
        if not body.get("ids") and not body.get("filters"):
            raise UserError(f"Say what to {verb}: give job ids, or filters such as --state PENDING or --user NAME.")
        if ids := self._selected(body):
            return self._run(lambda commands: change(commands, ids))
        return {"ids": [], "notes": ["no job that has not ended matches"]}

    def _selected(self, body: r.Selection) -> list[JobId]:
        """Ids alone are taken as given. Filters choose among unfinished jobs: by default, a user's own."""
        ids, filters = body.get("ids", []), body.get("filters", {})
        if not filters:
            return list(map(JobId.parse, ids))
        return self._matching(ids, filters, self.context.restricted_to_user).unfinished_ids()

    def _matching(self, ids: Sequence[str], filters: FilterTexts, default_user: str | None) -> History:
        if empty := [name for name, values in filters.items() if not values]:
            raise UserError(f"The filter {empty[0]} is empty. Give it a value, or leave it out.")
        now = clock()
        wanted = self.context.filters(with_ids(filters, ids), now)
        if default_user is not None and not wanted.users:
            wanted = wanted._replace(users=[default_user])
        for job_id in wanted.ids:
            self.context.view.require_job(job_id)
        return History(self.context.view, wanted, now)

    def _rerun(self, ids: Sequence[JobId], body: r.Rerun) -> r.Receipt:
        def planned(commands: Commands) -> Reruns:
            reruns = commands.plan_reruns(ids, body.get("options"), failed_only=body.get("failed", False))
            if body.get("with_dependents"):
                reruns.add_dependents()
            reruns.notes += queue_notes(self.context.view, reruns.specs if "options" in body else [], clock())
            return reruns

        if not body.get("dry_run"):
            return self._run(lambda commands: commands.submit_reruns(planned(commands)))
        with self.context.lend_store() as store:
            reruns = planned(Commands(store, self.context.config, self.context.caller))
        return self._dry_run(reruns.specs, reruns.notes)

    def _dry_run(self, specs: Sequence[Spec], notes: Sequence[str]) -> r.Receipt:
        objects = [item for spec in specs for item in dry_run_objects(spec, self.context)]
        return {"ids": [], "notes": list(dict.fromkeys(notes)), "objects": objects}

    def _run(self, command: Callable[[Commands], r.Receipt], notes: Sequence[str] = ()) -> r.Receipt:
        context, config = self.context, self.context.config
        with context.lend_store() as store:
            receipt = command(Commands(store, config, context.caller))
        try:
            # Warn of a network disk at job 1 only, while the store is still easy to move.
            on_network = network_warning(context.home.root) if "1" in receipt["ids"] else None
            warning = str(on_network) if on_network else reconciler_warning(context.view, clock())
        except (TrackerError, sqlite3.Error, OSError) as error:
            # Raised, it would pass for a refusal of what has just been stored.
            warning = f"The request is stored, but whether jobs are being looked after is not known: {error}"
        return {**receipt, "notes": [*receipt["notes"], *notes], "warning": warning}


def _names_its_jobs(body: r.Selection) -> bool:
    """A job that a filter matched may end before it is changed, which is no fault of the request."""
    return not body.get("filters")


def dry_run_objects(spec: Spec, context: Context) -> list[Json]:
    """What `--dry-run` prints: a cluster job's Kubernetes objects, or a local job's spec."""
    from jobtracker.backends.kubernetes.preview import preview_objects
    from jobtracker.queries.detail import present_spec

    if spec.backend == LOCAL:
        return [present_spec(codec.encode(spec))]
    return preview_objects(first_attempt(spec, context.caller, context.config), context.config)
