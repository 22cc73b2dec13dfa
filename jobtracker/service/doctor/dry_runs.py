"""Try a job of `[defaults]` and of each profile in a server-side dry run, which stores nothing."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from jobtracker.backends.contract import BlockedError
from jobtracker.backends.kubernetes.connection.api import Api, ApiError
from jobtracker.backends.kubernetes.connection.permissions import NAMESPACE_ROLE, Permission, missing_verbs
from jobtracker.backends.kubernetes.rendering import render
from jobtracker.config.model import Config
from jobtracker.config.volumes import VolumeSection
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import UserError
from jobtracker.domain.json import Json
from jobtracker.domain.podspec import container_named
from jobtracker.domain.spec import LOCAL, MAIN
from jobtracker.files.home import clock, user_name
from jobtracker.formats.keys import Metadata
from jobtracker.jobs.access import Caller
from jobtracker.jobs.preparation import first_attempt
from jobtracker.jobs.resolve import overlay, resolve
from jobtracker.service.doctor.finding import FAIL, OK, WARN, Finding

UPGRADE = "Use Kubernetes 1.29 or newer, with the feature JobBackoffLimitPerIndex left on."
_ANY_IMAGE = "busybox"
# The tracker never needs this permission. If it has it anyway, the Job's pod can be tried too.
_CREATE_PODS = Permission(NAMESPACE_ROLE, "pods", "create")
# The server refuses both with a plain 403, so only its message tells them apart.
_POD_SECURITY, _QUOTA_IS_FULL = re.compile("violates? PodSecurity"), re.compile("exceeded quota")


class _Trial(NamedTuple):
    """The job that stands for one section of the config."""

    section: str
    profile: str | None
    # The site's keys for such a job.
    keys: Json

    @property
    def has_image(self) -> bool:
        return bool(self.keys.get("image") or container_named(self.keys.get("pod", {}), MAIN).get("image"))

    def finding(self, status: str, detail: str, remedy: str | None = None) -> Finding:
        return Finding(f"dry run of {self.section}", status, detail, remedy)


def try_jobs(api: Api, config: Config) -> Iterator[Finding]:
    """One finding for each section whose jobs go to the cluster."""
    trials = [_trial_of("[defaults]", config.defaults.profile, config)]
    trials += [_trial_of(f"[profile.{name}]", name, config) for name in config.profile]
    trials = [trial for trial in trials if trial.keys.get("backend") != LOCAL]
    with_pod, some_have_images = not missing_verbs(api, _CREATE_PODS), any(trial.has_image for trial in trials)
    for trial in trials:
        # If other sections name an image, one that does not may never be used for a cluster job.
        severity = FAIL if trial.has_image or not some_have_images else WARN
        try:
            yield _try(api, trial, _job_object(trial, config, api.namespace), severity, with_pod=with_pod)
        except ApiError as error:
            yield _refusal(trial, error, severity)
        except (UserError, BlockedError) as error:
            yield trial.finding(WARN, f"not tried: {error}", "Submit a small job of this kind to try it.")


def stand_in(profile: str, config: Config) -> tuple[Draft, Config]:
    """The least job that names a profile, and a config under which its volumes need no parameters."""
    trial = _trial_of(f"[profile.{profile}]", profile, config)
    # Such a volume keeps its name, since access to it goes by that.
    volumes = {
        name: VolumeSection(mount=f"/{name}", source={"emptyDir": {}}) if "{params." in str(volume) else volume
        for name, volume in config.volume.items()
    }
    keys = {"command": ["true"], "profile": profile} | ({} if trial.has_image else {"image": _ANY_IMAGE})
    return Draft(keys), config.model_copy(update={"volume": volumes})


def _trial_of(section: str, profile: str | None, config: Config) -> _Trial:
    keys = overlay(config.defaults.given(), config.profile[profile].given() if profile else {})
    return _Trial(section, profile, keys)


def _job_object(trial: _Trial, config: Config, namespace: str) -> Json:
    # A job's parameters are unknown, so the volumes that need some are left out.
    plain = [name for name in trial.keys.get("volumes", ()) if _resolves(config, name, trial.keys.get("params", {}))]
    metadata = Metadata.model_validate(trial.keys.get("metadata", {}))
    layer = config.defaults.model_copy(
        update=trial.keys | {"volumes": tuple(plain), "profile": None, "metadata": metadata}
    )
    keys = {"command": ["true"]} | ({} if trial.has_image else {"image": _ANY_IMAGE})
    spec = resolve(Draft(keys), config.model_copy(update={"defaults": layer}), clock()).spec
    job = first_attempt(spec, Caller.named(user_name()), config)
    return render.job_object(job, spec.roles[0], namespace, config.pod_settings)


def _resolves(config: Config, volume: str, params: Json) -> bool:
    try:
        config.volume[volume].resolve(volume, params)
    except UserError:
        return False
    return True


def _try(api: Api, trial: _Trial, wanted: Json, severity: str, *, with_pod: bool) -> Finding:
    admitted, warnings = api.try_create("jobs", wanted)
    if "backoffLimitPerIndex" not in admitted["spec"]:
        return trial.finding(FAIL, "the cluster drops backoffLimitPerIndex, so a failed pod would run again", UPGRADE)
    if with_pod:
        template = admitted["spec"]["template"]
        metadata = template["metadata"] | {"generateName": f"{admitted['metadata']['name']}-"}
        warnings += api.try_create("pods", {"metadata": metadata, "spec": template["spec"]})[1]
    elif violation := next(filter(_POD_SECURITY.search, warnings), None):
        # A Job gets only a warning, and the same one whether the namespace enforces the level or only warns of it.
        detail = f"its pod will be refused, unless the namespace only warns of this: {violation}"
        return trial.finding(severity, detail, _pod_security_remedy(trial))
    if warnings:
        detail = f"accepted, with a warning: {'; '.join(dict.fromkeys(warnings))}"
        return trial.finding(WARN, detail, f"Jobs still run. To heed it, change {trial.section}.")
    return trial.finding(OK, "the cluster accepts its Job and its pod" if with_pod else "the cluster accepts its Job")


def _refusal(trial: _Trial, error: ApiError, severity: str) -> Finding:
    if _POD_SECURITY.search(error.message):
        return trial.finding(severity, error.message, _pod_security_remedy(trial))
    if error.is_transient or _QUOTA_IS_FULL.search(error.message):
        return trial.finding(WARN, f"not accepted just now: {error}", "Jobs wait meanwhile. Try again later.")
    remedy = f"Set what the cluster asks for in {trial.section}, or ask its administrator."
    if trial.has_image:
        return trial.finding(FAIL, error.message, remedy)
    # The cluster may object only to the placeholder image.
    return trial.finding(WARN, f"with the image {_ANY_IMAGE}: {error}", remedy)


def _pod_security_remedy(trial: _Trial) -> str:
    return f'Set those fields with `pod` in {trial.section}: see "Pod Security" in docs/head-node.md.'
