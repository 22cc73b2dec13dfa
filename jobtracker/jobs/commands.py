"""Requests about jobs. Each is one transaction: all of it is stored, durably, or none."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from jobtracker.backends.time_limit import time_limit_changed
from jobtracker.config.model import Config
from jobtracker.domain import events as ev
from jobtracker.domain.arrays import format_array, throttle_of
from jobtracker.domain.decide import plan
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import DeniedError, UserError, no_such_job
from jobtracker.domain.job import Job
from jobtracker.domain.policy import Policy
from jobtracker.domain.requests.jobs import Receipt
from jobtracker.domain.states import JobId
from jobtracker.domain.units import Millis, format_duration, parse_time_limit
from jobtracker.files.home import clock as wall_clock
from jobtracker.jobs import recheck
from jobtracker.jobs.access import Caller
from jobtracker.jobs.preparation import check_time_limit, objection_to_start, reauthorize
from jobtracker.jobs.resolve import Resolved
from jobtracker.jobs.submission import add_submission, new_uid
from jobtracker.store import lookups, streams
from jobtracker.store.restore import hold_if_restored
from jobtracker.store.writer import Store, Transaction


def admin_who_last_recorded(store: Store, stream: str, kind: type[ev.Event], user: str, config: Config) -> str | None:
    """Who caused the stream's latest event of this kind, if that is an admin other than `user`."""
    actor = streams.last_actor(store.db, stream, kind)
    return actor if actor is not None and actor != user and Caller.named(actor).is_admin(config) else None


def cancel_within(transaction: Transaction, ids: Iterable[JobId], policy: Policy) -> None:
    """Cancel jobs that the tracker itself submitted, for a schedule or a scan. Nobody's rights are checked."""
    for job in map(transaction.store.load, ids):
        if not job.cancel:
            _request(transaction, job, ev.CancelRequested(), policy)


def _request(transaction: Transaction, job: Job, event: ev.JobEvent, policy: Policy) -> None:
    job = transaction.append(job, [event])
    # What has not been launched needs no reconciler in order to end.
    transaction.append(job, plan(job, None, transaction.now, policy)[0])


class Commands:
    """One caller's requests. In each, the id of an array stands for all its tasks."""

    def __init__(self, store: Store, config: Config, caller: Caller, clock: Callable[[], Millis] = wall_clock) -> None:
        self.store, self.config, self.caller, self.clock = store, config, caller, clock
        hold_if_restored(store, clock())

    def submit(self, drafts: Sequence[Draft], prepared: Sequence[Resolved]) -> Receipt:
        """Store the drafts. `prepared` has what `prepare` made of each."""
        user, signature = self.caller.name, recheck.with_uid({}, self.caller)
        with self.store.transaction(user, self.clock()) as transaction:
            numbers = [
                add_submission(transaction, ev.Submitted(new_uid(), user, resolved.spec, draft.request | signature))
                for draft, resolved in zip(drafts, prepared, strict=True)
            ]
        return self._receipt(numbers, [note for resolved in prepared for note in resolved.notes])

    def rerun(self, job_id: JobId, *, failed_only: bool = False) -> Receipt:
        """Submit a job's stored spec again, without its key, begin time, hold or dependencies on other jobs."""
        with self.store.transaction(self.caller.name, self.clock()) as transaction:
            self._check_owner(job_id)
            original = self.store.submission(job_id.number).submitted
            if not original.spec.managed:
                raise UserError(f"Job {job_id} was adopted, so its spec is not on record. Submit its manifest with -f.")
            chosen = lookups.unsuccessful_tasks if failed_only else lookups.tasks
            tasks = [one.task for one in chosen(self.store.db, job_id)]
            if not tasks:
                raise UserError(f"Nothing of job {job_id} has failed, timed out or been cancelled. Leave out --failed.")
            array = original.spec.array and format_array(tasks, throttle_of(original.spec.array))
            singleton = tuple(item for item in original.spec.dependency if item.on is None)
            spec = replace(original.spec, array=array, key=None, begin=None, hold=False, dependency=singleton)
            # The new job stays its submitter's, so that a user's program does not run with an admin's rights. But a job
            # of the store's owner becomes the caller's, so that an admin does not gain the owner's rights.
            user, request = recheck.submitter_of(original, self.config), original.request
            if user.is_owner or user.name == self.caller.name:
                user, request = self.caller, recheck.with_uid(request, self.caller)
            renewed = reauthorize(spec, request, self.config, user)
            number = add_submission(transaction, ev.Submitted(new_uid(), user.name, renewed, request, str(job_id)))
        dropped = ",".join(str(item) for item in original.spec.dependency if item.on)
        notes = [f"the dependency {dropped} is dropped, so the new job does not wait for it"] if dropped else []
        if user != self.caller:
            notes.append(f"the new job belongs to {user.name}, like the old one")
        if replace(renewed, time=spec.time) != spec:
            notes.append("its pod and volumes follow the site's settings as they are now")
        return self._receipt([number], notes)

    def cancel(self, ids: Iterable[JobId], *, force: bool = False) -> Receipt:
        """With `force`, a job ends even if its work cannot be seen to stop. One that has ended only gets a note."""

        def request(job: Job) -> ev.JobEvent | None:
            if not job.spec.managed and not force:
                raise UserError(f"Job {job.id} was adopted, and is never changed. `cancel --force` stops following it.")
            return None if job.cancel and (job.cancel.force or not force) else ev.CancelRequested(force)

        return self._change(ids, request, ended_is_error=False)

    def suspend(self, ids: Iterable[JobId]) -> Receipt:
        def request(job: Job) -> ev.JobEvent | None:
            # An admin takes over a hold that the job's user could otherwise lift.
            if _managed(job).held and (job.user == self.caller.name or self._held_by_admin(job)):
                return None
            return ev.SuspendRequested(job.hold_note)

        return self._change(ids, request)

    def resume(self, ids: Iterable[JobId]) -> Receipt:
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

        return self._change(ids, request)

    def update(self, job_id: JobId, time: str) -> Receipt:
        """Change the time limit."""
        limit = parse_time_limit(time)
        check_time_limit(limit, self.config.limits.max_time)
        live: list[JobId] = []

        def request(job: Job) -> ev.JobEvent:
            attempt = job.attempt if _managed(job).live else None
            if attempt and (attempt.stop or attempt.outcome):
                raise UserError(f"Job {job.id} is already ending. Submit it again with a longer --time.")
            if attempt and attempt.ceiling is not None and not 0 < limit <= attempt.ceiling:
                raise UserError(
                    f"--time: job {job.id} can be given at most {format_duration(attempt.ceiling)}, as its pod's "
                    "deadline is fixed (cluster.max_extension). Ask for that, or suspend it first."
                )
            if attempt:
                live.append(job.id)
            return ev.TimeLimitChanged(limit or None)

        receipt = self._change([job_id], request)
        for job in map(self.store.load, live):
            time_limit_changed(self.store.home, job)
        return receipt

    def _change(
        self, ids: Iterable[JobId], request: Callable[[Job], ev.JobEvent | None], *, ended_is_error: bool = True
    ) -> Receipt:
        """Append to each unfinished job the event that `request` returns for it, if it returns one."""
        changed, notes = [], []
        with self.store.transaction(self.caller.name, self.clock()) as transaction:
            unfinished: dict[JobId, None] = {}
            for job_id in ids:
                self._check_owner(job_id)
                found = lookups.unfinished_tasks(self.store.db, job_id)
                if not found and ended_is_error:
                    raise UserError(f"Job {job_id} has already ended. `jobtracker rerun {job_id}` submits it again.")
                if not found:
                    notes.append(f"job {job_id} has already ended")
                unfinished |= dict.fromkeys(found)
            for job in map(self.store.load, unfinished):
                if event := request(job):
                    _request(transaction, job, event, self.config.policy)
                    changed.append(job.id)
        if not changed and not notes:
            notes.append("nothing needed changing")
        return self._receipt(changed, notes)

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
