"""Requests about jobs. Each is one transaction: all of it is stored, durably, or none."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from jobtracker.backends.local.ledger import Ledger
from jobtracker.config.model import Config
from jobtracker.domain import events as ev
from jobtracker.domain.admit import Lane, limits_of, plan_attempt
from jobtracker.domain.arrays import format_array, throttle_of
from jobtracker.domain.decide import plan
from jobtracker.domain.errors import DeniedError, UserError, no_such_job, quote
from jobtracker.domain.job import Job, apply, begin
from jobtracker.domain.json import Json
from jobtracker.domain.limits import MAX_GRACE_UNDER_MAX_TIME
from jobtracker.domain.policy import Policy
from jobtracker.domain.spec import LOCAL, Spec
from jobtracker.domain.states import NO_TASK, JobId
from jobtracker.domain.units import SECOND, Millis, format_duration, parse_time_limit
from jobtracker.files.home import clock as wall_clock
from jobtracker.formats.draft import Draft
from jobtracker.jobs import recheck
from jobtracker.jobs.access import Caller, authorize
from jobtracker.jobs.confinement import containers_of, walk
from jobtracker.jobs.resolve import Resolved, resolve, site_keys
from jobtracker.store.restore import hold_if_restored
from jobtracker.store.writer import Store, Transaction

_UID_LETTERS = "bcdfghjklmnpqrstvwxz23456789"
_MOST_TASKS_AT_ONCE = 1_000_000


class Receipt(NamedTuple):
    ids: list[str]
    notes: list[str]


def new_uid() -> str:
    return "".join(secrets.choice(_UID_LETTERS) for _ in range(10))


def prepare(draft: Draft, config: Config, caller: Caller, now: Millis) -> Resolved:
    resolved = resolve(draft, config, now)
    return resolved._replace(
        spec=_within_limits(authorize(caller, resolved.asked, resolved.spec, config), caller, config)
    )


def reauthorize(spec: Spec, request: Json, config: Config, caller: Caller) -> Spec:
    """A stored spec that is to run again must pass today's rules."""
    return _within_limits(recheck.renewed(spec, request, config, caller), caller, config)


def objection_to_start(store: Store, job: Job, config: Config) -> str | None:
    """Why today's rules forbid a waiting job to start, if they do."""
    try:
        recheck.check_may_start(store.submission(job.id.number).submitted, config)
    except (UserError, DeniedError) as error:
        return str(error)
    return None


def admin_behind(store: Store, stream: str, kind: type[ev.Event], user: str, config: Config) -> str | None:
    """Who caused the stream's latest event of this kind, if that is an admin other than `user`."""
    query = "SELECT actor FROM events WHERE stream = ? AND type = ? ORDER BY version DESC LIMIT 1"
    actors = store.db.execute(query, [stream, kind.__name__]).fetchall()
    return next((actor for (actor,) in actors if actor != user and Caller.named(actor).is_admin(config)), None)


def first_attempt(spec: Spec, caller: Caller, config: Config) -> Job:
    """A job that is not stored, as it would be when launched."""
    task = int(spec.array.replace("-", ",").replace("%", ",").partition(",")[0]) if spec.array else NO_TASK
    job = begin(JobId(0, task), ev.Submitted("dryrun", caller.name, spec), 0)
    return apply(job, plan_attempt(job, None, (), config.policy), 0)


def unfinished_tasks(store: Store, job_id: JobId) -> list[JobId]:
    return _select(store, job_id, " AND +phase IS NOT NULL")


def cancel_within(transaction: Transaction, ids: Iterable[JobId], policy: Policy) -> None:
    """For the tracker's own jobs, such as a schedule's or a scan's."""
    for job in map(transaction.store.load, ids):
        if not job.cancel:
            _request(transaction, job, ev.CancelRequested(), policy)


def _request(transaction: Transaction, job: Job, event: ev.JobEvent, policy: Policy) -> None:
    job = transaction.append(job, [event])
    # What has not been launched needs no reconciler in order to end.
    transaction.append(job, plan(job, None, transaction.now, policy)[0])


def _select(store: Store, job_id: JobId, more: str) -> list[JobId]:
    exact = "" if job_id.task == NO_TASK else " AND task = :task"
    query = f"SELECT number, task FROM jobs WHERE number = :number{exact}{more}"
    return [JobId(*row) for row in store.db.execute(query, job_id._asdict()).fetchall()]


def _difference(first: ev.Submitted, repeat: ev.Submitted) -> str | None:
    """What keeps a submission from being a repeat of another. The site's settings may change between the two."""
    if recheck.unsigned(first.request) != recheck.unsigned(repeat.request):
        return "a different request"
    if first.spec.backend == repeat.spec.backend == LOCAL and first.spec.workdir != repeat.spec.workdir:
        return f"which was submitted to run in {first.spec.workdir}"
    return None


def _within_limits(spec: Spec, caller: Caller, config: Config) -> Spec:
    for limit in limits_of(Lane(spec.backend, caller.name, spec.account), config.policy):
        if not limit.is_capacity and limit.resource != "jobs" and limit.taken_by(spec.demand) > limit.most:
            raise UserError(f"{limit.resource}: this job could never start, since {limit}. Ask for less.")
    longest = config.limits.max_time
    _check_time(spec.time or longest, longest)
    _check_grace(spec, config)
    return replace(spec, time=spec.time or longest or None)


def _check_time(limit: Millis, longest: Millis) -> None:
    if longest and not 0 < limit <= longest:
        raise UserError(f"time: the most that this site allows is {format_duration(longest)}. Ask for less.")


def _check_grace(spec: Spec, config: Config) -> None:
    most = config.limits.max_grace
    if most is None and not config.limits.max_time:
        return
    if most is None:
        most = max(MAX_GRACE_UNDER_MAX_TIME, site_keys(spec.profile, config).get("grace", 0))
    # Each role has its own, and so can a probe.
    pods = [role.template["spec"] for role in spec.manifest.roles] if spec.manifest else containers_of(spec.pod)
    stated = [value for key, value in walk(pods) if key == "terminationGracePeriodSeconds" and isinstance(value, int)]
    if (spec.grace > most and not spec.manifest) or max(stated, default=0) > -(-most // SECOND):
        raise UserError(f"grace: the most that this site allows is {format_duration(most)}. Ask for less.")


class Commands:
    def __init__(self, store: Store, config: Config, caller: Caller, clock: Callable[[], Millis] = wall_clock) -> None:
        self.store, self.config, self.caller, self.clock = store, config, caller, clock
        hold_if_restored(store, clock())

    def submit(self, drafts: Sequence[Draft], prepared: Sequence[Resolved]) -> Receipt:
        user, signature = self.caller.name, recheck.signed({}, self.caller)
        with self.store.transaction(user, self.clock()) as transaction:
            numbers = [
                self._submit(transaction, ev.Submitted(new_uid(), user, resolved.spec, draft.request | signature))
                for draft, resolved in zip(drafts, prepared, strict=True)
            ]
        return self._receipt(numbers, [note for resolved in prepared for note in resolved.notes])

    def rerun(self, job_id: JobId, *, failed_only: bool = False) -> Receipt:
        with self.store.transaction(self.caller.name, self.clock()) as transaction:
            self._check_owner(job_id)
            original = self.store.submission(job_id.number).submitted
            if not original.spec.managed:
                raise UserError(f"Job {job_id} was adopted, so its spec is not on record. Submit its manifest with -f.")
            where = " AND state IN ('FAILED', 'TIMEOUT', 'CANCELLED')" if failed_only else ""
            tasks = [task for _, task in _select(self.store, job_id, where)]
            if not tasks:
                raise UserError(f"Nothing of job {job_id} has failed, timed out or been cancelled. Leave out --failed.")
            array = original.spec.array and format_array(tasks, throttle_of(original.spec.array))
            singleton = tuple(item for item in original.spec.dependency if item.on is None)
            spec = replace(original.spec, array=array, key=None, begin=None, hold=False, dependency=singleton)
            # A user's program never gets an admin's rights, nor does an admin get the owner's.
            user, request = recheck.submitter_of(original, self.config), original.request
            if user.is_owner or user.name == self.caller.name:
                user, request = self.caller, recheck.signed(request, self.caller)
            renewed = reauthorize(spec, request, self.config, user)
            number = self._submit(transaction, ev.Submitted(new_uid(), user.name, renewed, request, str(job_id)))
        dropped = ",".join(str(item) for item in original.spec.dependency if item.on)
        notes = [f"the dependency {dropped} is dropped, so the new job does not wait for it"] if dropped else []
        notes += [f"the new job belongs to {user.name}, like the old one"] if user != self.caller else []
        if replace(renewed, time=spec.time) != spec:
            notes.append("its pod and volumes follow the site's settings as they are now")
        return self._receipt([number], notes)

    def cancel(self, ids: Iterable[JobId], *, force: bool = False) -> Receipt:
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
        is_admin, judged = self.caller.is_admin(self.config), set[int]()

        def request(job: Job) -> ev.JobEvent | None:
            if not _managed(job).held:
                return None
            if not is_admin and (admin := self._held_by_admin(job)):
                raise DeniedError(f"Job {job.id} was suspended by {admin}. Only the site's admins may resume it.")
            if job.id.number not in judged and (objection := objection_to_start(self.store, job, self.config)):
                raise DeniedError(f"Job {job.id} may not start. {objection}")
            judged.add(job.id.number)
            return ev.Resumed()

        return self._change(ids, request)

    def update(self, job_id: JobId, time: str) -> Receipt:
        limit = parse_time_limit(time)
        _check_time(limit, self.config.limits.max_time)
        running_here: list[Job] = []

        def request(job: Job) -> ev.JobEvent:
            attempt = job.attempt if _managed(job).live else None
            if attempt and (attempt.stop or attempt.outcome):
                raise UserError(f"Job {job.id} is already ending. Submit it again with a longer --time.")
            if attempt and attempt.ceiling is not None and not 0 < limit <= attempt.ceiling:
                raise UserError(
                    f"--time: job {job.id} can be given at most {format_duration(attempt.ceiling)}, as its pod's "
                    "deadline is fixed (cluster.max_extension). Ask for that, or suspend it first."
                )
            running_here.extend([job] if attempt and job.spec.backend == LOCAL else [])
            return ev.TimeLimitChanged(limit or None)

        receipt = self._change([job_id], request)
        # A supervisor enforces the limit even when no reconciler runs, so it is told at once.
        for job in running_here:
            Ledger(self.store.home, job.key, job.attempt.number).set_limit(limit or None, job.version + 1)
        return receipt

    def _submit(self, transaction: Transaction, submitted: ev.Submitted) -> int:
        spec = submitted.spec
        if spec.key is not None or spec.dependency:
            transaction.flush()
        query = "SELECT number FROM submissions WHERE user = ? AND key = ?"
        for (number,) in self.store.db.execute(query, [submitted.user, spec.key]).fetchall() if spec.key else ():
            if difference := _difference(self.store.submission(number).submitted, submitted):
                raise UserError(f"key: {quote(spec.key)} already stands for job {number}, {difference}. Use a new key.")
            return int(number)
        for target in (JobId.parse(item.on) for item in spec.dependency if item.on):
            if not _select(self.store, target, " LIMIT 1"):
                raise UserError(f"dependency: there is no job {target}. `jobtracker history` lists the jobs.")
        submission = transaction.submit(submitted)
        if transaction.jobs_added > _MOST_TASKS_AT_ONCE:
            raise UserError(
                f"These arrays have more than {_MOST_TASKS_AT_ONCE:,} tasks together. Submit fewer at once."
            )
        return submission.number

    def _change(
        self, ids: Iterable[JobId], request: Callable[[Job], ev.JobEvent | None], *, ended_is_error: bool = True
    ) -> Receipt:
        changed, notes = [], []
        with self.store.transaction(self.caller.name, self.clock()) as transaction:
            unfinished: dict[JobId, None] = {}
            for job_id in ids:
                self._check_owner(job_id)
                found = unfinished_tasks(self.store, job_id)
                if not found and ended_is_error:
                    raise UserError(f"Job {job_id} has already ended. `jobtracker rerun {job_id}` submits it again.")
                notes += [] if found else [f"job {job_id} has already ended"]
                unfinished |= dict.fromkeys(found)
            for job in map(self.store.load, unfinished):
                if event := request(job):
                    _request(transaction, job, event, self.config.policy)
                    changed.append(job.id)
        return self._receipt(changed, notes or ([] if changed else ["nothing needed changing"]))

    def _held_by_admin(self, job: Job) -> str | None:
        return admin_behind(self.store, job.id.stream, ev.SuspendRequested, job.user, self.config)

    def _check_owner(self, job_id: JobId) -> None:
        if not _select(self.store, job_id, " LIMIT 1"):
            raise no_such_job(job_id)
        owner = self.store.submission(job_id.number).submitted.user
        if owner != self.caller.name and not self.caller.is_admin(self.config):
            raise DeniedError(f"Job {job_id} belongs to {owner}. Only its owner and the site's admins may change it.")

    def _receipt(self, ids: Sequence[object], notes: list[str]) -> Receipt:
        self.store.home.wake_daemon()
        return Receipt(list(map(str, ids)), list(dict.fromkeys(notes)))


def _managed(job: Job) -> Job:
    if not job.spec.managed:
        raise UserError(f"Job {job.id} was adopted, and is never changed. Use kubectl.")
    return job
