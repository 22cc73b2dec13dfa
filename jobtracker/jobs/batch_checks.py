"""What a batch job needs once it is known whose it is: its folder on a shared volume, and its user's variables."""

import os
import posixpath
from dataclasses import replace

from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.json import Json
from jobtracker.domain.podspec import container_named
from jobtracker.domain.slurm.variables import prefixed
from jobtracker.domain.spec import LOCAL, MAIN, Spec, Volume

# These kinds of volume are made for one pod.
_NOT_SHARED = frozenset({"emptyDir", "ephemeral", "configMap", "secret", "downwardAPI", "projected", "image"})


def identity_in(spec: Spec) -> Json:
    """The security context of the job's own container, with what it has from its pod."""
    return {**(spec.pod.get("securityContext") or {}), **(container_named(spec.pod, MAIN).get("securityContext") or {})}


def check_folder(spec: Spec) -> None:
    """Its volumes must have `{user}` filled in. That the head node has the same files there is the site's word."""
    if not spec.batch or spec.backend == LOCAL or _is_writable(_volume_at(spec.workdir or "/", spec)):
        return
    mounts = sorted(volume.mount for volume in spec.volumes if _is_writable(volume))
    remedy = (
        f"Submit it from a folder under {' or '.join(mounts)}, or name one with --chdir."
        if mounts
        else "The partition has none: its profile needs `volumes` with one that is mounted at the same path as here."
    )
    raise UserError(f"The job would run in {quote(spec.workdir)}, which is on no shared, writable volume. {remedy}")


def notes_on_files(spec: Spec) -> list[str]:
    if not spec.batch or spec.backend == LOCAL:
        return []
    files = {"--output": spec.batch.output, "--error": spec.batch.error, "--input": spec.batch.input}
    return [
        f"{option}: {path} is on no shared volume, so it is a file of the pod's own, which ends with it"
        for option, path in files.items()
        if path and not path.startswith("/dev/") and not _is_shared(_volume_at(path.replace("%%", "%"), spec))
    ]


def with_user_variables(spec: Spec) -> Spec:
    if not spec.batch:
        return spec
    context = {"runAsUser": os.getuid(), "runAsGroup": os.getgid()} if spec.backend == LOCAL else identity_in(spec)
    own = {"JOB_UID": context.get("runAsUser"), "JOB_GID": context.get("runAsGroup")}
    return replace(spec, batch=replace(spec.batch, variables=spec.batch.variables | prefixed(own)))


def _volume_at(path: str, spec: Spec) -> Volume | None:
    """Of nested mounts, the deepest."""
    path = _as_folder(path)
    above = [volume for volume in spec.volumes if path.startswith(_as_folder(volume.mount))]
    return max(above, key=lambda volume: len(_as_folder(volume.mount)), default=None)


def _as_folder(path: str) -> str:
    return posixpath.join("/", posixpath.normpath(path).lstrip("/"), "")


def _is_shared(volume: Volume | None) -> bool:
    return volume is not None and volume.claim is None and not _NOT_SHARED & (volume.source or {}).keys()


def _is_writable(volume: Volume | None) -> bool:
    if volume is None or volume.read_only or not _is_shared(volume):
        return False
    sources = (volume.source or volume.persistent_volume or {}).values()
    return not any(isinstance(source, dict) and source.get("readOnly") for source in sources)
