"""Which of the submitter's variables a job inherits. They may be secret, so a message only ever has their names."""

import os
import pwd
import re
from contextlib import suppress

from jobtracker.client.connection import Connection
from jobtracker.domain.errors import some_of
from jobtracker.domain.slurm.environment import MAX_ENVIRONMENT_BYTES, check_environment, is_text
from jobtracker.slurm.errors import error

# These describe the submitter's own shell, or the job that it is in.
_STALE = re.compile(
    r"HOSTNAME|PWD|OLDPWD|(CUDA|NVIDIA|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|SLURMD_\w+|"
    r"JOBTRACKER_(JOB_ID|ATTEMPT|ARRAY_INDEX|RESULT|DEADLINE|RANK|NODES|CHIEF|PARAM_\w*|SLURM\w*)|"
    r"SLURM_((JOB|STEP|ARRAY|HET|SUBMIT|SRUN|TOPOLOGY|NTASKS|GPUS|CPUS|MEM_PER|LAUNCH|PTY)(_\w+)?|JOBID|STEPID|NNODES|"
    r"NODELIST|NODEID|NODE_ALIASES|NPROCS|PROCID|LOCALID|GTIDS|TASK_PID|TASKS_PER_NODE|RESTART_COUNT|CLUSTER_NAME|"
    r"PRIO_PROCESS|WORKING_CLUSTER)"
)
# A user may set these for srun, but within a job they come from that job's own options.
_STALE_IN_A_JOB = re.compile(
    "SLURM_(EXPORT_ENV|GET_USER_ENV|OPEN_MODE|OVERCOMMIT|DISTRIBUTION|THREADS_PER_CORE|GPU_BIND|UMASK)"
)
# Commas within quotes do not separate. As in Slurm, the quotes stay in the value.
_ITEM = re.compile(r"""(?:"[^"]*"|'[^']*'|[^,])+""")


def own_environment() -> dict[str, str]:
    """As this process was given it: in the C locale, Python sets LC_CTYPE as it starts."""
    variables = dict(os.environ)
    if variables.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8"):
        with suppress(OSError), open("/proc/self/environ", "rb") as file:
            first = _entries(file.read().split(b"\0"))
            del variables["LC_CTYPE"]
            variables |= {name: first[name] for name in first.keys() & {"LC_CTYPE"}}
    return variables


def inherited_by(
    command: str, options: dict[str, str], own: dict[str, str], connection: Connection
) -> tuple[dict[str, str], list[str]]:
    """The variables, and notes."""
    export = options.get("export", "ALL")
    items = _ITEM.findall(export)
    is_in_job = "SLURM_JOB_ID" in own
    fresh = {
        name: value
        for name, value in own.items()
        if not (_STALE.fullmatch(name) or (is_in_job and _STALE_IN_A_JOB.fullmatch(name)))
    }
    if "export-file" in options:
        variables = _read_file(command, options["export-file"])
    elif any(item.upper() == "ALL" for item in items):
        variables = (_of_a_login() if "get-user-env" in options else {}) | fresh
    else:
        variables = {} if export.upper() == "NIL" else _of_a_login()
        variables |= {name: value for name, value in fresh.items() if name.startswith("SLURM_")}
    for name, has_value, value in (item.partition("=") for item in items):
        if has_value or name in own:
            variables[name] = value if has_value else own[name]
    if command == "sbatch" and export.upper() != "ALL":
        variables |= {"SLURM_EXPORT_ENV": export, "SLURM_GET_USER_ENV": "1"}
    variables |= _store_of(connection)
    unfit = sorted(name for name, value in variables.items() if not is_text(name + value))
    variables = {name: value for name, value in variables.items() if name not in unfit}
    check_environment(variables)
    return variables, [f"not passed on, as they are not UTF-8: {some_of(unfit)}"] if unfit else []


def _entries(entries: list[bytes]) -> dict[str, str]:
    pairs = (os.fsdecode(entry).partition("=") for entry in entries)
    return {name: value for name, has_value, value in pairs if name and has_value}


def _read_file(command: str, name: str) -> dict[str, str]:
    """A path, or the number of an open file. NULs separate its entries."""
    try:
        with open(int(name) if re.fullmatch("[0-9]{1,9}", name) else name, "rb") as file:
            data = file.read(MAX_ENVIRONMENT_BYTES + 1)
    except OSError as failure:
        cause = f"{failure.strerror}. Name a file that you can read."
        raise error(command, f"Could not open user environment file {name}", cause) from None
    if len(data) > MAX_ENVIRONMENT_BYTES:
        raise error(command, f"{name} is larger than the limit of {MAX_ENVIRONMENT_BYTES // 1024} KiB. Shorten it.")
    return _entries(data.split(b"\0"))


def _of_a_login() -> dict[str, str]:
    """Where Slurm would run the user's login shell, only what `login` itself sets."""
    with suppress(KeyError):
        user = pwd.getpwuid(os.geteuid())
        return {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name, "SHELL": user.pw_shell}
    return {}


def _store_of(connection: Connection) -> dict[str, str]:
    """So that commands within a local job reach this store, from any folder and whatever --export says."""
    config = connection.config_file.path
    home = {} if connection.shared_daemon else {"JOBTRACKER_HOME": str(connection.home.root)}
    return home | ({"JOBTRACKER_CONFIG": config} if config else {})
