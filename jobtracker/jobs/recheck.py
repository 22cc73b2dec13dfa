"""A stored job under today's rules: its user's account, the site's grants and the site's hardening can all change.

A rerun or a schedule's tick is a new job, and takes its pod from today's settings. A job that waits keeps the pod
that it was stored with, so it may start only if that pod has no privilege that today's would lack.
"""

from dataclasses import replace

from jobtracker.config.model import Config
from jobtracker.domain import events as ev
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import DeniedError
from jobtracker.domain.json import Json
from jobtracker.domain.options import CLUSTER_ONLY
from jobtracker.domain.spec import KUBERNETES, LOCAL, Spec, Volume
from jobtracker.files.home import clock
from jobtracker.jobs import access
from jobtracker.jobs.access import Caller
from jobtracker.jobs.batch import resolve_any
from jobtracker.jobs.gpu_types import with_gpus_identified
from jobtracker.jobs.pod_security import added_privileges, secrets_in, template_of

# Kept in a stored request, to tell a user whose account was removed from one who never had any.
_UID = "uid"
# The cluster keys that say which program runs, and at what size. Any other may carry a right that the site has since
# withdrawn, and so is resolved again.
_AS_STORED = ("image", "gpus", "shm", "nodes", "launcher", "procs_per_node")
_GPU_KIND = ("gpu_type", "gpu_resource", "named_gpus")
_FROM_TODAY = ("profile", "params", *_GPU_KIND, *(key for key in CLUSTER_ONLY if key not in _AS_STORED))
_FROM_TODAYS_MANIFEST = ("manifest", "image", "nodes", "cpus", "mem", "gpus", "grace")


def with_uid(request: Json, caller: Caller) -> Json:
    """The request to store, with the caller's Unix uid. The store's owner, and a user with no account, get none."""
    uid = None if caller.is_owner else caller.uid
    return without_uid(request) | ({} if uid is None else {_UID: uid})


def without_uid(request: Json) -> Json:
    """A stored request without its submitter's uid."""
    return {key: value for key, value in request.items() if key != _UID}


def submitter_of(submitted: ev.Submitted, config: Config) -> Caller:
    """The caller whose rights apply to a stored job."""
    server = config.server
    is_shared = server.socket or server.listen or config.intake or config.access.model_fields_set
    if is_shared and submitted.spec.backend != LOCAL:
        return Caller.named(submitted.user)
    # Only the owner can submit a local job, or submit to a private store, even if its account then had another name.
    return Caller(submitted.user, is_owner=True)


def with_todays_pod(spec: Spec, request: Json, config: Config, caller: Caller, *, to_run: bool = True) -> Spec:
    """The stored spec with its pod and volumes resolved again from `request`, if today's rules allow the job.

    Unless it is `to_run`, it is only for comparison, and need not have the params that the site's variables now take.
    """
    if caller.is_owner:
        return spec
    if request.get(_UID) not in (None, caller.uid):
        raise DeniedError(f"The Unix account of {caller.name} has been removed. Submit the job as another user.")
    if spec.pinned_nodes:
        if not caller.is_admin(config):
            raise DeniedError("Only the site's admins may check nodes. Ask one of them.")
        return spec
    access.check_names(caller, spec, config)
    stored = {"backend": KUBERNETES} | ({} if spec.manifest else {"image": spec.image})
    draft = Draft.of_request(request | {"flags": request.get("flags", {}) | stored})
    resolved = resolve_any(draft, config, clock())
    today = (access.authorize if to_run else access.apply_rules)(caller, resolved.asked, resolved.spec, config)
    fields = _FROM_TODAY + (_FROM_TODAYS_MANIFEST if spec.manifest else ())
    return with_gpus_identified(replace(spec, **{field: getattr(today, field) for field in fields}), config)


def check_may_start(submitted: ev.Submitted, config: Config) -> None:
    """Refuses a waiting job that relies on a right which its user has lost since it was stored."""
    caller, spec = submitter_of(submitted, config), submitted.spec
    today = with_todays_pod(spec, submitted.request, config, caller, to_run=False)
    if today is spec or today == spec:
        return
    how = "submit it again with sbatch" if spec.batch else "`jobtracker rerun` it"
    again = f"Cancel the job and {how}, to run it with the site's settings as they are now."
    for volume in spec.volumes:
        if not any(_covers(granted, volume) for granted in today.volumes):
            raise DeniedError(f"The site has changed or withdrawn the volume {volume.name}. {again}")
    roles = {role.name: role for role in today.roles}
    for role in spec.roles:
        own, given = template_of(spec, role), template_of(today, roles.get(role.name, today.roles[0]))
        access.check_secrets(caller, set(secrets_in(own.pod)) - set(secrets_in(given.pod)), config)
        fields = added_privileges(own, given, set(), may_choose_uid=not config.access.run_as_submitter)
        if field := access.closed_field(fields, config):
            raise DeniedError(f"The site has changed what it allows for {field}. {again}")


def _covers(granted: Volume, volume: Volume) -> bool:
    """Whether `granted` has the same data as `volume`, and is writable if `volume` is."""

    def data(one: Volume) -> object:
        return one.name, one.source, one.persistent_volume

    return data(granted) == data(volume) and (volume.read_only or not granted.read_only)
