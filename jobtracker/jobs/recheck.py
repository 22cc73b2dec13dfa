"""A stored job under today's rules: its user's account, the site's grants and the site's hardening can all change.

A rerun or a schedule's tick is a new job, and takes its pod from today's settings. A job that waits keeps the pod
that it was stored with, so it may start only if that reaches no more than today's would.
"""

from dataclasses import replace

from jobtracker.config.model import Config
from jobtracker.domain import events as ev
from jobtracker.domain.errors import DeniedError
from jobtracker.domain.json import Json
from jobtracker.domain.options import CLUSTER_ONLY
from jobtracker.domain.spec import KUBERNETES, LOCAL, Spec, Volume
from jobtracker.files.home import clock
from jobtracker.formats.draft import Draft
from jobtracker.jobs import access
from jobtracker.jobs.access import Caller
from jobtracker.jobs.confinement import privileges, secrets_in, template_of
from jobtracker.jobs.resolve import resolve

# Kept in a stored request, to tell a user whose account was removed from one who never had any.
_UID = "uid"
# The cluster keys that say which program runs, and at what size. Any other may carry a right that the site has since
# withdrawn, and so is resolved again.
_AS_STORED = ("image", "gpus", "shm", "nodes", "launcher", "procs_per_node")
_FROM_TODAY = ("profile", "params", *(key for key in CLUSTER_ONLY if key not in _AS_STORED))
_FROM_TODAYS_MANIFEST = ("manifest", "image", "nodes", "cpus", "mem", "gpus", "grace")


def signed(request: Json, caller: Caller) -> Json:
    uid = None if caller.is_owner else caller.uid
    return unsigned(request) | ({} if uid is None else {_UID: uid})


def unsigned(request: Json) -> Json:
    return {key: value for key, value in request.items() if key != _UID}


def submitter_of(submitted: ev.Submitted, config: Config) -> Caller:
    """Only a store's owner can have submitted a local job, or to a private store, whatever that account was called."""
    server = config.server
    is_shared = server.socket or server.listen or config.intake or config.access.model_fields_set
    return (
        Caller.named(submitted.user) if is_shared and submitted.spec.backend != LOCAL else Caller(submitted.user, True)
    )


def renewed(spec: Spec, request: Json, config: Config, caller: Caller) -> Spec:
    """The stored program, in the pod that its request gives today."""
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
    draft = Draft.of(request.get("keys"))._replace(
        flags=request.get("flags", {}) | stored, manifests=request.get("manifests", [])
    )
    resolved = resolve(draft, config, clock())
    today = access.authorize(caller, resolved.asked, resolved.spec, config)
    fields = _FROM_TODAY + (_FROM_TODAYS_MANIFEST if spec.manifest else ())
    return replace(spec, **{field: getattr(today, field) for field in fields})


def check_may_start(submitted: ev.Submitted, config: Config) -> None:
    caller, spec = submitter_of(submitted, config), submitted.spec
    today = renewed(spec, submitted.request, config, caller)
    if today is spec or today == spec:
        return
    again = "Cancel the job and `jobtracker rerun` it, to run it with the site's settings as they are now."
    for volume in spec.volumes:
        if not any(_covers(granted, volume) for granted in today.volumes):
            raise DeniedError(f"The site has changed or withdrawn the volume {volume.name}. {again}")
    roles = {role.name: role for role in today.roles}
    for role in spec.roles:
        own, given = template_of(spec, role), template_of(today, roles.get(role.name, today.roles[0]))
        access.check_secrets(caller, set(secrets_in(own.pod)) - set(secrets_in(given.pod)), config)
        faults = privileges(own, given, set(), may_choose_uid=not config.access.run_as_submitter)
        if field := access.closed_field(faults, config):
            raise DeniedError(f"The site has changed what it allows for {field}. {again}")


def _covers(granted: Volume, volume: Volume) -> bool:
    def data(one: Volume) -> object:
        return one.name, one.source, one.persistent_volume

    return data(granted) == data(volume) and granted.read_only <= volume.read_only
