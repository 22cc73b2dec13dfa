"""Turn a request into the spec to store, under the caller's rights and the site's limits. Nothing here writes."""

import math
from dataclasses import replace

from jobtracker.config.model import Config
from jobtracker.domain import events as ev
from jobtracker.domain.admit import plan_attempt
from jobtracker.domain.arrays import parse_array
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import DeniedError, UserError
from jobtracker.domain.job import Job, apply, begin
from jobtracker.domain.json import Json
from jobtracker.domain.limits import MAX_GRACE_UNDER_MAX_TIME
from jobtracker.domain.slurm.refusals import BAD_ACCOUNT, BAD_TIME, OVER_LIMIT, RefusedError, refused_as
from jobtracker.domain.spec import Spec
from jobtracker.domain.states import NO_TASK, JobId
from jobtracker.domain.units import SECOND, Millis, format_duration
from jobtracker.formats.terminal import printable
from jobtracker.jobs import recheck
from jobtracker.jobs.access import Caller, authorize
from jobtracker.jobs.allowances import check_account, check_size, with_known_account
from jobtracker.jobs.batch import resolve_any
from jobtracker.jobs.batch_checks import notes_on_files, with_user_variables
from jobtracker.jobs.local_gpus import check_local_gpus
from jobtracker.jobs.pod_security import containers_of, walk
from jobtracker.jobs.resolve import Resolved, site_keys
from jobtracker.store.writer import Store


def prepare(draft: Draft, config: Config, caller: Caller, now: Millis) -> Resolved:
    """Resolve a draft against the site's settings. Raises if the caller may not run it, or it is over a limit."""
    try:
        resolved = with_known_account(resolve_any(draft, config, now), config)
        spec = _within_limits(authorize(caller, resolved.asked, resolved.spec, config), caller, config)
    except RefusedError as refusal:
        # Only a message reaches a daemon's client, so Slurm's own lines go before the tracker's.
        slurm_lines = () if draft.batch is None else map(printable, refusal.slurm_lines)
        raise UserError("\n".join((*slurm_lines, str(refusal)))) from None
    notes = [*resolved.notes, *notes_on_files(spec)]
    if spec.idle_gpu and spec.idle_gpu < 2 * config.usage.interval:
        notes.append(f"idle_gpu may be kept late, as GPUs are sampled every {format_duration(config.usage.interval)}")
    return resolved._replace(spec=with_user_variables(spec), notes=notes)


def reauthorize(spec: Spec, request: Json, config: Config, caller: Caller) -> Spec:
    """A stored spec that is to run again must pass today's rules."""
    return _within_limits(recheck.with_todays_pod(spec, request, config, caller), caller, config)


def objection_to_start(store: Store, job: Job, config: Config) -> str | None:
    """Why today's rules forbid a waiting job to start, if they do."""
    try:
        submitted = store.submission(job.id.number).submitted
        # `update` may have changed its account.
        recheck.check_may_start(replace(submitted, spec=replace(submitted.spec, account=job.spec.account)), config)
        check_local_gpus(job.spec, config)
    except (UserError, DeniedError) as error:
        return str(error)
    return None


def first_attempt(spec: Spec, caller: Caller, config: Config) -> Job:
    """For a dry run: the job as it would be when launched. Of an array, it is the task that is written first."""
    task = parse_array(spec.array.partition(",")[0]).indexes[0] if spec.array else NO_TASK
    job = begin(JobId(0, task), ev.Submitted("dryrun", caller.name, spec), 0)
    return apply(job, plan_attempt(job, None, (), config.policy), 0)


def _within_limits(spec: Spec, caller: Caller, config: Config) -> Spec:
    longest = config.limits.max_time
    with refused_as(BAD_TIME):
        check_time_limit(spec.time or longest, longest)
    _check_grace(spec, config)
    _check_idle_limit(spec, config)
    check_local_gpus(spec, config)
    spec = replace(spec, time=spec.time or longest or None, idle_gpu=spec.idle_gpu or None)
    with refused_as(BAD_ACCOUNT):
        check_account(spec, caller, config)
    with refused_as(OVER_LIMIT):
        check_size(spec, caller.name, config.policy)
    return spec


def check_time_limit(limit: Millis, longest: Millis) -> None:
    """Raises if a time limit is over the site's longest. For both, 0 means no limit."""
    if longest and not 0 < limit <= longest:
        raise _over_limit("time", limit, longest)


def _over_limit(key: str, asked: Millis, longest: Millis) -> UserError:
    remedy = "Ask for less." if asked else "You asked for no limit; give one."
    return UserError(f"{key}: the most that this site allows is {format_duration(longest)}. {remedy}")


def _check_idle_limit(spec: Spec, config: Config) -> None:
    """The site's own is not stored, so that it always holds as it stands."""
    longest = config.limits.idle_gpu
    if longest and spec.idle_gpu is not None and not 0 < spec.idle_gpu <= longest:
        raise _over_limit("idle_gpu", spec.idle_gpu, longest)
    if spec.idle_gpu and not config.usage.interval:
        raise UserError("idle_gpu: this site measures nothing, as its usage.interval is 0. Leave it out, or give 0.")


def _check_grace(spec: Spec, config: Config) -> None:
    most = config.limits.max_grace
    if most is None and not config.limits.max_time:
        return
    if most is None:
        most = max(MAX_GRACE_UNDER_MAX_TIME, site_keys(spec.profile, config).get("grace", 0))
    # Each role's pod can state a grace period, and so can each probe in it.
    pods = [role.template["spec"] for role in spec.manifest.roles] if spec.manifest else containers_of(spec.pod)
    stated = [value for key, value in walk(pods) if key == "terminationGracePeriodSeconds" and isinstance(value, int)]
    if (spec.grace > most and not spec.manifest) or max(stated, default=0) > math.ceil(most / SECOND):
        raise UserError(f"grace: the most that this site allows is {format_duration(most)}. Ask for less.")
