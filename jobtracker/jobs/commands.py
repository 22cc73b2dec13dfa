"""Requests about jobs. Each is one transaction, unless it changes so many jobs that it is made in batches."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from jobtracker.backends.time_limit import time_limit_changed
from jobtracker.config.model import Config
from jobtracker.domain import events as ev
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import DeniedError, TrackerError, UserError, no_such_job, plural, quote, some_of
from jobtracker.domain.job import Job
from jobtracker.domain.json import Json
from jobtracker.domain.requests.jobs import Receipt
from jobtracker.domain.slurm.batch import ALL
from jobtracker.domain.spec import TERMINAL
from jobtracker.domain.states import NO_TASK, JobId, Phase, Reason, State
from jobtracker.domain.units import MAX_DURATION, Millis, format_duration, parse_limit_change
from jobtracker.files import environments
from jobtracker.files.home import clock as wall_clock
from jobtracker.jobs import recheck
from jobtracker.jobs.access import Caller
from jobtracker.jobs.batches import Order, Request, in_batches, record
from jobtracker.jobs.budgets import check_new_limits
from jobtracker.jobs.pipelines import Pipeline
from jobtracker.jobs.preparation import check_time_limit, objection_to_start
from jobtracker.jobs.reruns import Choice, Reruns
from jobtracker.jobs.resolve import Resolved
from jobtracker.jobs.submission import add_submission, new_uid
from jobtracker.jobs.updates import Change
from jobtracker.store import bulk, lookups, replay, streams
from jobtracker.store.bulk import Alike
from jobtracker.store.environments import remove_if_ended
from jobtracker.store.restore import hold_if_restored
from jobtracker.store.writer import Store


def admin_who_last_recorded(store: Store, stream: str, kind: type[ev.Event], user: str, config: Config) -> str | None:
    """Who caused the stream's latest event of this kind, if that is an admin other than `user`."""
    actor = streams.last_actor(store.db, stream, kind)
    return actor if actor is not None and actor != user and Caller.named(actor).is_admin(config) else None


class Commands:
    """One caller's requests. In each, the id of an array stands for all its tasks."""

    def __init__(self, store: Store, config: Config, caller: Caller, clock: Callable[[], Millis] = wall_clock) -> None:
        self.store, self.config, self.caller, self.clock = store, config, caller, clock
        hold_if_restored(store, clock())

    def submit(self, drafts: Sequence[Draft], prepared: Sequence[Resolved]) -> Receipt:
        """Store the drafts. `prepared` has what `prepare` made of each."""
        user, signature = self.caller.name, recheck.with_uid({}, self.caller)
        events = [
            ev.Submitted(new_uid(), user, resolved.spec, draft.request | signature)
            for draft, resolved in zip(drafts, prepared, strict=True)
        ]
        pipeline, numbers = Pipeline([resolved.spec for resolved in prepared]), dict[int, int]()
        with self.store.transaction(user, self.clock()) as transaction:
            for submitted in events:
                self._refuse_key_of_redacted_job(submitted)
            for place in pipeline.order:
                submitted = replace(events[place], spec=pipeline.with_ids(events[place].spec, numbers))
                numbers[place] = add_submission(transaction, submitted, self.config.policy.shares)
                if submitted.spec.batch and submitted.spec.batch.inherits:
                    environments.save(self.store.home, numbers[place], submitted.uid, drafts[place].inherited)
        notes = [note for resolved in prepared for note in resolved.notes]
        return self._receipt([numbers[place] for place in sorted(numbers)], notes)

    def rerun(self, job_id: JobId, *, failed_only: bool = False) -> Receipt:
        """Submit a job's stored spec again, without its key, begin time, hold or dependencies on other jobs."""
        return self.submit_reruns(self.plan_reruns([job_id], failed_only=failed_only))

    def plan_reruns(self, ids: Sequence[JobId], options: Draft | None = None, *, failed_only: bool = False) -> Reruns:
        """One new job for each submission that the ids name tasks of. Nothing is stored."""
        named: dict[int, list[JobId]] = {}
        for job_id in dict.fromkeys(ids):
            named.setdefault(job_id.number, []).append(job_id)
        reruns = Reruns(self.store, self.config, self.caller, self.clock())
        chosen = lookups.unsuccessful_tasks if failed_only else lookups.tasks
        for number, job_ids in named.items():
            for job_id in job_ids:
                self._check_owner(job_id)
            if tasks := sorted({one.task for job_id in job_ids for one in chosen(self.store.db, job_id)}):
                reruns.add(Choice(job_ids[0] if len(job_ids) == 1 else JobId(number), tasks), options)
        if not reruns.specs:
            jobs = some_of(list(map(str, ids)))
            raise UserError(f"Nothing of job {jobs} has failed, timed out or been cancelled. Leave out --failed.")
        return reruns

    def submit_reruns(self, reruns: Reruns) -> Receipt:
        with self.store.transaction(self.caller.name, self.clock()) as transaction:
            numbers = reruns.store_in(transaction)
        return self._receipt(numbers, reruns.notes)

    def signal(self, ids: Sequence[JobId], name: str, to: str = ALL, *, idle_is_error: bool) -> Receipt:
        """Have a signal sent to those of the jobs that run. With `idle_is_error`, each id must name one.

        `to` is for jobs from `sbatch`.
        """

        def request(job: Job) -> ev.JobEvent | None:
            if _managed(job).state is not State.RUNNING or job.attempt.ends_as:
                return None
            if job.spec.attached == TERMINAL:
                raise UserError(f"Job {job.id} is interactive, and is sent no signals. Use `jobtracker exec` and kill.")
            return ev.SignalRequested(name, to=to if job.spec.batch else None)

        for job_id in ids if idle_is_error else ():
            self._check_owner(job_id)
            if State.RUNNING not in lookups.states(self.store.db, job_id):
                raise UserError(f"Job {job_id} is not running, so no signal was sent. See `jobtracker why {job_id}`.")
        return self._change(ids, request, Order.SOONEST, ended_is_error=False, at_once=True)

    def cancel(self, ids: Sequence[JobId], *, force: bool = False) -> Receipt:
        """With `force`, a job ends even if its work cannot be seen to stop. One that has ended only gets a note."""

        def request(job: Job) -> ev.JobEvent | None:
            if not job.spec.managed and not force:
                raise UserError(f"Job {job.id} was adopted, and is never changed. `cancel --force` stops following it.")
            return None if job.cancel and (job.cancel.force or not force) else ev.CancelRequested(force)

        receipt = self._change(ids, request, Order.STOPPING, ended_is_error=False)
        remove_if_ended(self.store, {job_id.number for job_id in ids})
        return receipt

    def suspend(self, ids: Sequence[JobId], *, ended_is_error: bool = True, spare_running: bool = False) -> Receipt:
        """`spare_running` is for jobs that were chosen as waiting, and may have started since."""
        starting = set[int]()

        def request(job: Job) -> ev.JobEvent | None:
            runs_once = bool(job.spec.batch and not job.spec.batch.may_requeue)
            if spare_running and job.state is State.RUNNING:
                return None
            if job.state is State.RUNNING and runs_once:
                raise UserError(f"Job {job.id} may not be requeued, and would run again. Cancel it, or leave it out.")
            spares = job.is_launched and (spare_running or runs_once)
            stops_spared_work = job.is_launched and job.attempt.spared and not spares
            is_repeat = _managed(job).held and not stops_spared_work
            # An admin takes over a hold that the job's user could otherwise lift.
            if is_repeat and (job.user == self.caller.name or self._held_by_admin(job)):
                return None
            if spares and job.status[0] == Reason.STARTING:
                starting.add(job.id.number)
            return ev.SuspendRequested(job.hold_note, spares)

        receipt = self._change(ids, request, Order.STOPPING, ended_is_error=ended_is_error)
        if starting:
            jobs = some_of(list(map(str, sorted(starting))))
            receipt["notes"].append(f"what is already starting of job {jobs} may go on")
        return receipt

    def resume(self, ids: Sequence[JobId], *, ended_is_error: bool = True) -> Receipt:
        """Lift holds. Only an admin lifts an admin's, and today's rules must allow the job."""
        is_admin, checked = self.caller.is_admin(self.config), set[int]()

        def request(job: Job) -> ev.JobEvent | None:
            if not _managed(job).held:
                return None
            if not is_admin and (admin := self._held_by_admin(job)):
                raise DeniedError(f"Job {job.id} was suspended by {admin}. Only the site's admins may resume it.")
            if job.id.number not in checked and (objection := objection_to_start(self.store, job, self.config)):
                raise DeniedError(f"Job {job.id} may not start. {objection}")
            checked.add(job.id.number)
            return ev.Resumed()

        return self._change(ids, request, Order.SOONEST, ended_is_error=ended_is_error)

    def requeue(self, ids: Sequence[JobId]) -> Receipt:
        """Stop those of the jobs that run, and queue each for a new attempt. One that waits is left as it is."""

        def request(job: Job) -> ev.JobEvent | None:
            if not _managed(job).spec.may_requeue:
                cause = "is attached to the command that started it" if job.spec.attached else "has --no-requeue"
                raise UserError(f"Job {job.id} {cause}, so it cannot be requeued. Cancel it, and submit it again.")
            is_due = job.live and job.attempt.started_at is not None and not job.attempt.requeue
            return ev.RequeueRequested() if is_due else None

        return self._change(ids, request, Order.STOPPING, ended_is_error=True)

    def update(self, job_id: JobId, time: str | None = None, flags: Json | None = None) -> Receipt:
        """Change the time limit, the keys in `flags`, or both."""
        self._check_owner(job_id)
        change = Change(self.store, job_id, flags, self.config, self.caller, self.clock()) if flags else None
        if change is None and time is None:
            raise UserError("There is nothing to change. Give --time, --priority, --mem or another option.")
        receipt = self._receipt([], []) if time is None else self._update_time(job_id, time)
        if change:
            receipt = self._change([job_id], change.event_for, Order.SOONEST, ended_is_error=True, at_once=True)
            receipt["notes"] += dict.fromkeys(change.notes)
        return receipt

    def _update_time(self, job_id: JobId, time: str) -> Receipt:
        sign, amount = parse_limit_change(time)

        def limit_of(job: Job) -> Millis:
            if sign and not job.time_limit:
                raise UserError(f"--time: job {job.id} has no limit to add to. Give the whole limit.")
            limit = (job.time_limit or 0) + sign * amount if sign else amount
            if sign and not 0 < limit <= MAX_DURATION:
                raise UserError(f"--time: that would leave job {job.id} no time, or too much. Give the whole limit.")
            if job.spec.signal and 0 < limit <= job.spec.signal.before:
                lead = format_duration(job.spec.signal.before)
                raise UserError(f"--time: job {job.id} is warned {lead} before its limit. Give more than that.")
            check_time_limit(limit, self.config.limits.max_time)
            return limit

        with self.store.snapshot():
            jobs = [group.load(self.store) for group in bulk.unfinished(self.store, job_id)]
        check_new_limits(self.store, jobs, limit_of, self.config.policy.shares, self.clock())

        def request(job: Job) -> ev.JobEvent:
            limit = limit_of(job)
            attempt = job.attempt if _managed(job).live else None
            if attempt and attempt.ends_as in (State.PENDING, State.SUSPENDED):
                # The new limit is for the next attempt.
                attempt = None
            if attempt and attempt.ends_as:
                raise UserError(f"Job {job.id} is already ending. Rerun it with a longer --time.")
            if attempt and attempt.ceiling is not None and not 0 < limit <= attempt.ceiling:
                raise UserError(
                    f"--time: job {job.id} can be given at most {format_duration(attempt.ceiling)}, as its pod's "
                    "deadline is fixed (cluster.max_extension). Ask for that, or suspend it first."
                )
            return ev.TimeLimitChanged(limit or None)

        # The file that tells a local job would be root's, so in another account's store it is left to the next pass.
        tell_live = None if self.store.other_owner else partial(time_limit_changed, self.store.home)
        return self._change(
            [job_id], request, Order.SOONEST, ended_is_error=True, tell_live=tell_live, at_once=bool(sign)
        )

    def _change(
        self,
        ids: Sequence[JobId],
        request: Request,
        order: Order,
        *,
        ended_is_error: bool,
        tell_live: Callable[[Job], None] | None = None,
        at_once: bool = False,
    ) -> Receipt:
        """Append to each unfinished job the event that `request` returns for it, if it returns one.

        `tell_live` is called for each live job that is changed, once that is durable. A change that is not safe to
        repeat is made `at_once`: in one transaction, however big it is.
        """
        groups, notes = self._select(ids, request, ended_is_error=ended_is_error)
        changed: dict[int, set[int]] = {}
        with _saying_how_far(changed):
            for place, batch in enumerate([groups] if at_once else in_batches(groups, order)):
                if place:
                    self.store.home.wake_daemon()
                    self.store.give_way()
                with self.store.transaction(self.caller.name, self.clock()) as transaction:
                    done = record(transaction, batch, request, self.config.policy)
                for group in done:
                    changed.setdefault(group.number, set()).update(group.tasks)
                for group in done:
                    if tell_live and group.phase == Phase.LIVE:
                        tell_live(self.store.load(JobId(group.number, group.tasks[0])))
        if groups and not changed:
            # They may have ended since they were read.
            _, notes = self._select(ids, request, ended_is_error=ended_is_error)
        if not changed and not notes:
            notes.append("nothing needed changing")
        return self._receipt(_names(ids, changed), notes)

    def _select(self, ids: Sequence[JobId], request: Request, *, ended_is_error: bool) -> tuple[list[Alike], list[str]]:
        """The jobs that need changing, and notes on the ids that have ended. It refuses before anything is stored."""
        wanted: dict[int, list[int]] = {}
        for number, task in dict.fromkeys(ids):
            wanted.setdefault(number, []).append(task)
        groups, notes = [], []
        with self.store.snapshot():
            for number, tasks in wanted.items():
                self._check_owner(JobId(number, tasks[0]))
                is_whole = NO_TASK in tasks
                found = (
                    bulk.unfinished(self.store, JobId(number)) if is_whole else bulk.among(self.store, number, tasks)
                )
                unfinished = {NO_TASK}.union(*(group.tasks for group in found)) if found else set()
                for job_id in (JobId(number, task) for task in tasks if task not in unfinished):
                    if not lookups.exists(self.store.db, job_id):
                        raise no_such_job(job_id)
                    if ended_is_error:
                        raise UserError(
                            f"Job {job_id} has already ended. `jobtracker rerun {job_id}` submits it again."
                        )
                    notes.append(f"job {job_id} has already ended")
                groups += [group for group in found if request(group.load(self.store))]
        return groups, notes

    def _refuse_key_of_redacted_job(self, submitted: ev.Submitted) -> None:
        """Nothing is left to tell a repeat from a new request by, and either guess could be wrong."""
        key = submitted.spec.key
        number = key and lookups.number_with_key(self.store.db, submitted.user, key)
        if number and replay.read_submission(self.store.db, number).submitted.redacted:
            raise UserError(f"key: {quote(key)} already stands for job {number}, which was redacted. Use a new key.")

    def _held_by_admin(self, job: Job) -> str | None:
        return admin_who_last_recorded(self.store, job.id.stream, ev.SuspendRequested, job.user, self.config)

    def _check_owner(self, job_id: JobId) -> None:
        if not lookups.exists(self.store.db, job_id):
            raise no_such_job(job_id)
        owner = self.store.submission(job_id.number).submitted.user
        if owner != self.caller.name and not self.caller.is_admin(self.config):
            raise DeniedError(f"Job {job_id} belongs to {owner}. Only its owner and the site's admins may change it.")

    def _receipt(self, ids: Sequence[object], notes: list[str]) -> Receipt:
        self.store.home.wake_daemon()
        return {"ids": list(map(str, ids)), "notes": list(dict.fromkeys(notes))}


def _managed(job: Job) -> Job:
    if not job.spec.managed:
        raise UserError(f"Job {job.id} was adopted, and is never changed. Use kubectl.")
    return job


@contextmanager
def _saying_how_far(changed: dict[int, set[int]]) -> Iterator[None]:
    """An error must not pass for a refusal of the whole request once some jobs have been changed."""
    try:
        yield
    except (TrackerError, sqlite3.Error, OSError) as error:
        if not (count := sum(map(len, changed.values()))):
            raise
        raise TrackerError(
            f"Stopped after changing {plural(count, 'job')}; the same command goes on with the rest. {error}"
        ) from error


def _names(ids: Sequence[JobId], changed: dict[int, set[int]]) -> list[str]:
    """The changed jobs, in the order in which `ids` names them."""
    names: list[str] = []
    for job_id in ids:
        tasks = changed.get(job_id.number, set())
        if job_id.task in tasks:
            names.append(str(job_id))
        elif job_id.task == NO_TASK:
            names += (f"{job_id.number}_{task}" for task in sorted(tasks))
    return list(dict.fromkeys(names))
