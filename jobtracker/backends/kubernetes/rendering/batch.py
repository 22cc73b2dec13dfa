"""What the pods of a job from `sbatch` get: the files of `steps/`, with its submitter's variables, in a Secret."""

from collections.abc import Mapping

from jobtracker.backends.kubernetes.rendering import names
from jobtracker.backends.kubernetes.rendering.scripts import SLURM_STATE
from jobtracker.domain.job import Job
from jobtracker.domain.json import Json
from jobtracker.domain.merge import merge
from jobtracker.domain.podspec import SCRIPT_PATH, container_named, literal
from jobtracker.domain.slurm.placement import on_chosen_nodes
from jobtracker.domain.spec import Role
from jobtracker.steps import runtime

_FOLDER = "/jobtracker/slurm"
# A login shell, or `module purge`, sets PATH anew. These are then found here.
_USUAL_FOLDER, _ALSO_THERE = "/usr/local/bin", ("srun", "scontrol")


def place_of(job: Job) -> runtime.Place:
    hosts = (names.host_name(job, role, index) for role in job.spec.roles for index in range(role.count))
    return runtime.Place(_FOLDER, SLURM_STATE, SCRIPT_PATH, tuple(hosts), None)


def secret_files(job: Job, inherited: Mapping[str, str]) -> dict[str, str]:
    return {_key(path): text for path, text in runtime.files(job, place_of(job), inherited).items()}


def with_runtime(job: Job, role: Role, pod: Json) -> Json:
    """The first pod runs the script, and the others wait for tasks."""
    place, main = place_of(job), container_named(pod, role.container)
    command = runtime.start_command(place) if role.decides else runtime.worker_command(place)
    items = [{"key": _key(path), "path": path} for path in runtime.files(job, place, {})]
    files, state = {"name": "jobtracker-slurm"}, {"name": "jobtracker-slurm-state"}
    mounts = [files | {"mountPath": _FOLDER, "readOnly": True}, state | {"mountPath": SLURM_STATE}]
    # Within a volume, a mount point would be a file on that volume.
    taken = (f"{mount['mountPath'].rstrip('/')}/" for mount in main.get("volumeMounts") or ())
    if not f"{_USUAL_FOLDER}/".startswith(tuple(taken)):
        mounts += [
            files | {"mountPath": f"{_USUAL_FOLDER}/{name}", "subPath": f"bin/{name}", "readOnly": True}
            for name in _ALSO_THERE
        ]
    # The scripts enter the job's folder themselves, as its user.
    container: Json = {"name": role.container, "command": list(map(literal, command)), "workingDir": "/"}
    container |= {"volumeMounts": mounts}
    volumes = [
        files | {"secret": {"secretName": names.attempt_name(job), "defaultMode": 0o555, "items": items}},
        state | {"emptyDir": {}},
    ]
    pod = merge(pod, {"containers": [container | ({} if role.decides else {"args": None})], "volumes": volumes})
    return on_chosen_nodes(pod, job.spec.batch)


def _key(path: str) -> str:
    return f"slurm.{path.replace('/', '.')}"
