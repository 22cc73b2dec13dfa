"""The variables of a batch job that follow from its id, its attempt and its nodes."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from jobtracker.domain.arrays import parse_array
from jobtracker.domain.job import Job
from jobtracker.domain.local_gpus import gpu_variables, gpus_of
from jobtracker.domain.slurm.ids import raw_id
from jobtracker.domain.states import NO_TASK

# With SLURM_* set, each MPI would count on more of Slurm than is here. These keep it to the hostfile, and to a program
# that works as ssh does, which the second group of variables names.
_MPI_WITHOUT_SLURM = {
    "OMPI_MCA_plm": "^slurm",
    "OMPI_MCA_ras": "^slurm",
    "PRTE_MCA_plm": "^slurm",
    "PRTE_MCA_ras": "^slurm",
    "HYDRA_BOOTSTRAP": "ssh",
    "HYDRA_LAUNCHER": "ssh",
    "HYDRA_RMK": "user",
    "I_MPI_HYDRA_BOOTSTRAP": "ssh",
}
_NAMING_SSH = (
    "OMPI_MCA_plm_rsh_agent PRTE_MCA_plm_ssh_agent HYDRA_LAUNCHER_EXEC HYDRA_BOOTSTRAP_EXEC I_MPI_HYDRA_BOOTSTRAP_EXEC"
).split()
_OF_MPI = re.compile("(OMPI|PRTE|HYDRA|I_MPI)_")
_OF_A_JOB = re.compile("JOBTRACKER_(JOB_ID|ATTEMPT|ARRAY_INDEX|RESULT|DEADLINE|RANK|NODES|CHIEF|PARAM_.*)$")


class _Span(NamedTuple):
    first: int
    last: int
    tasks: int
    step: int


@lru_cache(maxsize=16)
def _span(array: str) -> _Span:
    """It is kept, since every task of an array asks. As in Slurm, only a single range has a step."""
    indexes = parse_array(array).indexes
    step = re.fullmatch("[0-9]+-[0-9]+:([0-9]+)(%.*)?", array)
    return _Span(indexes[0], indexes[-1], len(indexes), int(step[1]) if step else 1)


def numeric_id(job: Job) -> int:
    return raw_id(job.id, _span(job.spec.array).last if job.spec.array else NO_TASK)


def identity(job: Job, hosts: tuple[str, ...], folder: str) -> dict[str, str]:
    """Those that a task has, whatever its script has unset."""
    number, nodes = str(numeric_id(job)), ",".join(hosts)
    return {
        "JOBTRACKER_SLURM": folder,
        "SLURM_JOB_ID": number,
        "SLURM_JOBID": number,
        "SLURM_JOB_USER": job.user,
        "SLURM_JOB_NODELIST": nodes,
        "SLURM_NODELIST": nodes,
        "SLURM_PRIO_PROCESS": "0",
        "SLURM_TOPOLOGY_ADDR_PATTERN": "node",
    }


def of_the_script(job: Job) -> dict[str, str]:
    """The others that Slurm gives a batch shell, but for those that only the node knows."""
    spec = job.spec
    assert spec.batch
    own: dict[str, object] = {"PROCID": 0, "LOCALID": 0, "NODEID": 0, "GTIDS": 0, "NODE_ALIASES": "(null)"}
    if spec.array:
        span = _span(spec.array)
        own |= {"ARRAY_JOB_ID": job.id.number, "ARRAY_TASK_ID": job.id.task, "ARRAY_TASK_COUNT": span.tasks}
        own |= {"ARRAY_TASK_MIN": span.first, "ARRAY_TASK_MAX": span.last, "ARRAY_TASK_STEP": span.step}
    if restarts := restarts_of(job):
        own["RESTART_COUNT"] = restarts
    if spec.account:
        # `update` may have changed it.
        own["JOB_ACCOUNT"] = spec.account
    if spec.gpus:
        own["JOB_GPUS"] = _gpu_numbers(job)
    batch_only = {"ENVIRONMENT": "BATCH"} if spec.batch.output else {}
    return spec.batch.variables | {f"SLURM_{name}": str(value) for name, value in own.items()} | batch_only


def restarts_of(job: Job) -> int:
    return max(len(job.attempts) - 1, 0)


def _gpu_numbers(job: Job) -> str:
    """A pod sees only its own GPUs, so they count from 0. A local job has some of the machine's."""
    return ",".join(gpus_of(job) or map(str, range(job.spec.gpus)))


def split_inherited(job: Job, inherited: Mapping[str, str], rsh: str) -> tuple[dict[str, str], dict[str, str]]:
    """The variables that replace the pod's, and those that are set only where it has none. PATH is in neither."""
    is_mpi = job.spec.launcher == "mpi"
    given = {name: value for name, value in inherited.items() if name != "PATH" and not _OF_A_JOB.match(name)}
    given |= gpu_variables(job)
    defaults = {name: given.pop(name) for name in list(given) if is_mpi and _OF_MPI.match(name)}
    # A login's own choice of launcher was made for a real Slurm.
    defaults |= _MPI_WITHOUT_SLURM | dict.fromkeys(_NAMING_SSH, rsh) if is_mpi else {}
    return given, defaults | ({"CUDA_VISIBLE_DEVICES": _gpu_numbers(job)} if job.spec.gpus else {})
