"""What a user other than the store's owner may ask for.

The check is on the resolved job, and whatever the site's defaults or the job's profile put there is allowed. So a
profile can grant what a user may not ask for, and a user cannot remove a restriction that a profile sets.
"""

import grp
import os
import pwd
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, product
from typing import NamedTuple

from jobtracker.config.model import Config
from jobtracker.domain.errors import DeniedError, UserError, quote
from jobtracker.domain.grid_axes import values_of
from jobtracker.domain.json import Json
from jobtracker.domain.merge import merge
from jobtracker.domain.spec import LOCAL, MAIN, Spec, param_variable
from jobtracker.files.home import user_name
from jobtracker.jobs import pod_security
from jobtracker.jobs.batch_checks import check_folder, identity_in
from jobtracker.jobs.placeholders import refuse_missing_params, with_params
from jobtracker.jobs.pod_security import secrets_in, site_template, template_of
from jobtracker.jobs.resolve import ParsedDraft, resolve_volumes, site_keys


class Caller(NamedTuple):
    """Who makes a request. Nothing is refused to the store's owner, who could edit the store's files anyway."""

    name: str
    is_owner: bool = False

    @classmethod
    def named(cls, name: str) -> "Caller":
        """The owner, if this process runs under that name."""
        return cls(name, name == user_name())

    def is_among(self, names: Iterable[str]) -> bool:
        """`names` are users, `@group`s, or `*` for everyone."""
        names = set(names)
        if self.name in names or "*" in names:
            return True
        groups = (name[1:] for name in names if name.startswith("@"))
        return any(_group_id(group) in self.group_ids() for group in groups)

    def is_admin(self, config: Config) -> bool:
        return self.is_owner or self.is_among(config.access.admins)

    @property
    def uid(self) -> int | None:
        """None for a user with no Unix account, such as the intake's or a portal's."""
        with suppress(KeyError, ValueError):
            return pwd.getpwnam(self.name).pw_uid
        return None

    def group_ids(self) -> list[int]:
        """The primary one first."""
        with suppress(KeyError, ValueError):
            return os.getgrouplist(self.name, pwd.getpwnam(self.name).pw_gid)
        return []


def _group_id(name: str) -> int | None:
    with suppress(KeyError):
        return grp.getgrnam(name).gr_gid
    return None


def authorize(caller: Caller, asked: ParsedDraft, spec: Spec, config: Config) -> Spec:
    """Refuses what the caller may not have. Otherwise returns the spec with the site's hardening and identity added."""
    authorized = apply_rules(caller, asked, spec, config)
    refuse_missing_params(spec, site_keys(spec.profile, config))
    return authorized


def apply_rules(caller: Caller, asked: ParsedDraft, spec: Spec, config: Config) -> Spec:
    """As `authorize`, but the site's variables and annotations may lack their params."""
    spec = with_own_volumes(caller, spec, config) if caller.is_owner else _for_user(caller, asked, spec, config)
    check_folder(spec)
    # A batch job writes in its submitter's folder.
    if spec.batch and spec.backend != LOCAL and identity_in(spec).get("runAsUser") is None:
        return _as_submitter(caller, spec)
    return spec


def _for_user(caller: Caller, asked: ParsedDraft, spec: Spec, config: Config) -> Spec:
    check_names(caller, spec, config)
    most = config.limits.max_priority
    if most is not None and spec.batch:
        # --nice counts down from the partition's own priority.
        most = max(most, site_keys(spec.profile, config).get("priority", 0))
    if most is not None and asked.keys.get("priority", 0) > most and not caller.is_admin(config):
        raise DeniedError(f"priority: the most that you may ask for is {most}.")
    site = with_params(site_keys(spec.profile, config), spec.params)
    _check_params(spec.params, site.get("params", {}), config)
    for name, axis in spec.grid.items() if config.access.params else ():
        for value in values_of(axis):
            _check_params({name: value}, site.get("params", {}), config)
    # Secrets are looked for in the request, not in the spec. There, a Secret that the site uses for a sidecar or for
    # pulling images would pass as granted, and the user could then read it.
    pods = [
        asked.keys.get("pod", {}),
        *(role.template["spec"] for role in (asked.imported.roles if asked.imported else ())),
    ]
    named = (source.partition("/")[0] for source in asked.keys.get("secret_env", {}).values())
    check_secrets(caller, chain(named, *map(secrets_in, pods)), config)
    spec = pod_security.hardened(with_own_volumes(caller, spec, config), site)
    _check_pods(spec, site, config)
    return _as_submitter(caller, spec) if config.access.run_as_submitter else spec


def with_own_volumes(caller: Caller, spec: Spec, config: Config) -> Spec:
    """The spec with `{user}` and `{uid}` filled in."""
    if not spec.volumes:
        return spec
    # They are resolved afresh, so that such text in a param stays text.
    names = (volume.name for volume in spec.volumes)
    return replace(spec, volumes=resolve_volumes(names, spec.params, config, partial(_identity, caller)))


def _identity(caller: Caller, placeholder: str) -> str:
    cause, name = f"volumes: one of this job's depends on its submitter's {{{placeholder}}}", caller.name
    if (uid := caller.uid) is None:
        raise UserError(f"{cause}, and {quote(name)} has no Unix account. Leave that volume out, or ask an admin.")
    if placeholder == "uid":
        return str(uid)
    if not name.strip(". ") or not name.isprintable() or "/" in name or "\\" in name:
        raise UserError(f"{cause}, and {quote(name)} could lead out of a path. Ask an admin to use {{uid}} there.")
    return name


def check_names(caller: Caller, spec: Spec, config: Config) -> None:
    """Refuses a backend, profile, account, volume or receiver that the caller may not use."""
    if spec.backend == LOCAL:
        remedy = "Name another partition, or add --image," if spec.batch else "Add --image"
        raise DeniedError(f"A local job would run as the daemon's own account. {remedy} to run it on the cluster.")
    access = config.access
    for kind, names, rules in (
        ("profile", [spec.profile], access.profiles),
        ("account", [spec.account], access.accounts),
        ("volume", [volume.name for volume in spec.volumes], access.volumes),
        ("receiver", spec.notify, access.receivers),
    ):
        for name in names:
            if name in rules and not caller.is_among(rules[name]):
                raise DeniedError(
                    f"The {kind} {name} is limited to {', '.join(rules[name]) or 'nobody'}. Ask an admin."
                )


def check_secrets(caller: Caller, secrets: Iterable[str], config: Config) -> None:
    """Unlike a profile or a volume, a Secret that `[access]` does not list is open to nobody."""
    for secret in secrets:
        if not caller.is_among(config.access.secrets.get(secret, ())):
            raise DeniedError(f"You may not use the Secret {secret}. Use a profile that has it, or ask an admin.")


def closed_field(fields: Iterable[str], config: Config) -> str | None:
    """The first of these pod fields that `access.pod_fields` does not open to users."""
    return next((field for field in fields if field not in config.access.pod_fields), None)


def _check_params(params: dict[str, str], site: dict[str, str], config: Config) -> None:
    # A rule also holds for other spellings of its name, since the job would get their value in the same variable.
    for name, (ruled, rule) in product(params, config.access.params.items()):
        if param_variable(name) != param_variable(ruled) or params[name] == site.get(name):
            continue
        if rule.locked:
            raise DeniedError(f"params: only the site's profiles may set {name}. Leave it out, or ask an admin.")
        if rule.pattern is not None and not re.fullmatch(rule.pattern, params[name]):
            raise UserError(f"params: {name} is {quote(params[name])}. Give a value that matches {rule.pattern}.")


def _check_pods(spec: Spec, site: Json, config: Config) -> None:
    volumes = {volume.name for volume in spec.volumes}
    may_choose_uid = not config.access.run_as_submitter
    # The objects that come with a manifest are applied by name, and so could replace another user's.
    added = [companion["kind"] for companion in (spec.manifest.companions if spec.manifest else ())]
    added += pod_security.added_annotations(spec.metadata, site.get("metadata", {}))
    removed: list[str] = []
    for role in spec.roles:
        own, given = template_of(spec, role), site_template(site, role.container)
        added += pod_security.added_privileges(own, given, volumes, may_choose_uid=may_choose_uid)
        removed += pod_security.removed_settings(own, given, from_manifest=spec.manifest is not None)
        # A manifest's main container that is named like one of the site's sidecars would get that sidecar's privileges.
        removed += ["containers" for item in site_template(site, MAIN).sidecars if item["name"] == role.container]
    if field := closed_field(added + removed, config):
        raise DeniedError(
            f"{field} may be set or changed only through a profile or the site's access.pod_fields. "
            "Leave it as the site has it, or ask an admin."
        )


def _as_submitter(caller: Caller, spec: Spec) -> Spec:
    try:
        account = pwd.getpwnam(caller.name)
    except KeyError:
        pods = "Batch jobs" if spec.batch else "Pods here"
        raise UserError(
            f"{pods} run as their submitter, and {caller.name} has no Unix account. Ask an admin."
        ) from None
    identity = {"runAsUser": account.pw_uid, "runAsGroup": account.pw_gid, "supplementalGroups": caller.group_ids()}
    if spec.manifest is None:
        return replace(spec, pod=merge(spec.pod, {"securityContext": identity}))
    patch = {"spec": {"securityContext": identity}}
    roles = tuple(replace(role, template=merge(role.template, patch)) for role in spec.manifest.roles)
    return replace(spec, manifest=replace(spec.manifest, roles=roles))
