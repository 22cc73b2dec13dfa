"""The files that a job from `sbatch` runs, and the commands that start them.

The `.sh` files of this package are the same for every job. This adds `job.sh` with its settings, `variables.sh` with
its environment, and the entry points, each of which reads the files that it needs. No file but `variables.sh` has an
inherited value, and no name of a file depends on one.
"""

import posixpath
import re
from collections.abc import Mapping
from functools import cache
from importlib import resources
from shlex import join, quote
from typing import NamedTuple

from jobtracker.domain.job import Job
from jobtracker.domain.limits import time_to_drain
from jobtracker.domain.local_gpus import gpus_of
from jobtracker.domain.slurm import VERSION
from jobtracker.domain.slurm.batch import Batch
from jobtracker.domain.slurm.ids import NO_ARRAY_TASK
from jobtracker.domain.slurm.option_names import OF_SRUN
from jobtracker.domain.spec import script_command
from jobtracker.domain.states import NO_TASK
from jobtracker.domain.units import MIB, SECOND
from jobtracker.steps import variables

# What `scontrol requeue` writes to the first pod's log.
REQUEUE_NOTE = b"\x1ejobtracker:requeue\n"
# A file in the first node's state, if another node was told to stop before the script had ended.
WORKER_STOPPED = "worker-stopped"
# How long the script waits for its other pods, and then for their names.
WORKER_PATIENCE_SECONDS, NAME_PATIENCE_SECONDS = 1800, 120
_SHELLS = ("sh", "ash", "dash", "bash", "ksh", "mksh", "zsh")
# `start.sh` has put the job's own BASH_ENV aside.
_OWN_BASH_ENV = """\
{ unset BASH_ENV; [ -z "${JOBTRACKER_BASH_ENV-}" ] || export BASH_ENV=$JOBTRACKER_BASH_ENV; unset JOBTRACKER_BASH_ENV
[ ! -r "${BASH_ENV-}" ] || . "$BASH_ENV"; } 2>/dev/null
"""
_FOR_THE_TRACKER = ("sbatch", "squeue", "sacct", "seff", "scancel", "sinfo", "sacctmgr")
# By entry point, what it reads after `environment.sh`, `job.sh`, `common.sh` and `processes.sh`.
ENTRY_POINTS = {
    "start": ("mailbox", "node", "start"),
    "keep": ("mailbox", "node", "tasks", "leftovers", "keeper"),
    "within": ("node", "within"),
    "rsh": ("rsh",),
    "signal": ("signal",),
    "bin/srun": (
        "mailbox",
        "hostlists",
        "tasks",
        "leftovers",
        "srun_grammar",
        "srun_options",
        "srun_layout",
        "srun_streams",
        "srun",
    ),
    "bin/scontrol": ("mailbox", "hostlists", "scontrol"),
}


class Place(NamedTuple):
    # Where the files are, as the job sees it. It is the same on every node.
    folder: str
    # An existing, private folder of this node and attempt.
    state: str
    # The batch script, which need not be executable.
    script: str
    # The nodes' names. The first runs the script.
    hosts: tuple[str, ...]
    # For a local job, the command that runs `jobtracker slurm` on its store.
    jobtracker: tuple[str, ...] | None
    shell: str = "/bin/sh"


class _Launch(NamedTuple):
    command: list[str]
    # The shell's own text that must come first, if bash is to read it through BASH_ENV.
    for_bash: str = ""


def start_command(place: Place) -> list[str]:
    """The script's arguments follow it."""
    return [place.shell, f"{place.folder}/start"]


def worker_command(place: Place) -> list[str]:
    return [place.shell, f"{place.folder}/keep", "worker"]


def within_command(place: Place) -> list[str]:
    """It runs the command that follows it in the job's folder, with the job's variables."""
    return [place.shell, f"{place.folder}/within"]


def signal_command(place: Place, name: str, to: str) -> list[str]:
    """It reaches only the node on which it runs. `to` is SHELL, STEPS or ALL."""
    return [place.shell, f"{place.folder}/signal", name, to]


def files(job: Job, place: Place, inherited: Mapping[str, str]) -> dict[str, str]:
    """By path within `place.folder`, the text of each. All must be executable."""
    batch = job.spec.batch
    assert batch
    launch = _launch(job.spec.script or "", batch, place)
    return {
        **_package_files(),
        **{path: _entry_point(place, path, parts) for path, parts in ENTRY_POINTS.items()},
        **{f"bin/{name}": _for_the_tracker(place, name) for name in _FOR_THE_TRACKER},
        "job.sh": _settings(job, batch, place, launch),
        "before.sh": launch.for_bash,
        "variables.sh": _variables(job, place, inherited),
        "prologue.sh": f"{batch.prologue or ''}\n",
    }


@cache
def _package_files() -> dict[str, str]:
    found = (path for path in resources.files(__package__).iterdir() if path.name.endswith(".sh"))
    return dict(sorted((path.name, path.read_text(encoding="utf-8")) for path in found))


def _entry_point(place: Place, path: str, parts: tuple[str, ...]) -> str:
    first, *rest = (
        f". {quote(f'{place.folder}/{part}.sh')}" for part in ("environment", "job", "common", "processes", *parts)
    )
    program = path.removeprefix("bin/") if path.startswith("bin/") else "jobtracker"
    return "\n".join((f"#!{place.shell}", first, f"program={program}", *rest, ""))


def _for_the_tracker(place: Place, name: str) -> str:
    if place.jobtracker:
        return f'#!{place.shell}\nexec {join((*place.jobtracker, name))} "$@"\n'
    refusal = (
        f"{name}: error: A pod has no way to the tracker, so {name} does not work in one. Run it on the head node."
    )
    return f"#!{place.shell}\necho {quote(refusal)} >&2\nexit 1\n"


def _puts(function: str, values: Mapping[str, str]) -> str:
    return "".join(f"{function} {quote(f'{name}={value}')}\n" for name, value in values.items())


def _variables(job: Job, place: Place, inherited: Mapping[str, str]) -> str:
    given, defaults = variables.split_inherited(job, inherited, f"{place.folder}/rsh")
    # In the form of `environment.sh`, since the shell would be slow to bring a large one into it.
    lines = (quote(f"{name}={value}").replace("\n", "'\"$_jt_mark\"'") for name, value in given.items())
    return (
        f"inherited_path={quote(inherited.get('PATH', ''))}\n"
        + _puts("put_if_unset", defaults)
        + "environment=$environment"
        + "".join(f"'\n'{line}" for line in lines)
        + f"\n{_puts('put', variables.of_the_script(job))}put_job_identity\n"
    )


def _settings(job: Job, batch: Batch, place: Place, launch: _Launch) -> str:
    spec, number = job.spec, variables.numeric_id(job)
    settings = {
        "folder": place.folder,
        "state": place.state,
        "shell": place.shell,
        "job_folder": spec.workdir or "/",
        "tracker": join(place.jobtracker or ()),
        "slurm_version": VERSION,
        "OPTIONS": OF_SRUN,
        "job_id": number,
        "own_ids": f"{number} {job.id}",
        "array_id": job.id.number,
        "array_task": NO_ARRAY_TASK if job.id.task == NO_TASK else job.id.task,
        "job_name": _name(job, batch),
        "user": job.user,
        "hosts": " ".join(place.hosts),
        "node_count": len(place.hosts),
        # Tasks may share a CPU, and the job's own must always fit.
        "cpus_on_node": batch.cpus_on_node
        if "SLURM_OVERCOMMIT" in batch.variables
        else max(batch.cpus_on_node, *batch.tasks),
        "gpus_on_node": spec.gpus,
        "gpu_names": " ".join(gpus_of(job) or ()),
        "mem_on_node": -(-spec.mem // MIB) if spec.mem else "",
        "grace": spec.grace // SECOND,
        "drain": time_to_drain(spec.grace) // SECOND,
        "mailbox_name": f".jobtracker-{job.key}-{len(job.attempts)}",
        "worker_patience": WORKER_PATIENCE_SECONDS,
        "name_patience": NAME_PATIENCE_SECONDS,
        "job_umask": f"{batch.umask:04o}",
        "has_output_file": "1" if batch.output else "",
        "output": _pattern(batch.output, spec.workdir),
        "error": _pattern(batch.error, spec.workdir),
        "input": _pattern(batch.input, spec.workdir),
        "append": "1" if batch.append else "",
        "script_command": join(launch.command),
        "uses_bash_env": "1" if launch.for_bash else "",
        "may_requeue": "1" if spec.may_requeue else "",
        "requeue_note": REQUEUE_NOTE.decode(),
        "job_description": _describe_job(job, batch, place),
        "config_description": _describe_config(batch),
    }
    identity = _puts("  put", variables.identity(job, place.hosts, place.folder))
    lines = "".join(f"{name}={quote(str(value))}\n" for name, value in settings.items())
    return f"{lines}put_job_identity() {{\n{identity}}}\n"


def _name(job: Job, batch: Batch) -> str:
    return batch.variables.get("SLURM_JOB_NAME", job.spec.name)


def _pattern(pattern: str | None, workdir: str | None) -> str:
    """Relative to the job's folder where it can be, so that a backslash in that folder's name is not an escape."""
    prefix = f"{(workdir or '').replace('%', '%%').rstrip('/')}/"
    rest = (pattern or "").removeprefix(prefix)
    return rest if workdir and rest and not rest.startswith("/") else pattern or ""


def _launch(script: str, batch: Batch, place: Place) -> _Launch:
    """A shell reads the prologue and then the script, so that the script has the prologue's functions."""
    *interpreter, path = command = script_command(script, place.script)
    words = [interpreter[0], *"".join(interpreter[1:]).split()]
    if posixpath.basename(words[0]) == "env":
        words = [word for word in words[1:] if word != "-S"] or words
    flags = [word for word in words[1:] if word not in ("-", "--")]
    is_shell = posixpath.basename(words[0]) in _SHELLS
    is_login = is_shell and any(re.fullmatch("--login|-[a-zA-Z]*l[a-zA-Z]*", flag) for flag in flags)
    if not batch.prologue and not is_login:
        return _Launch(command)
    commands = quote(f"{place.folder}/bin")
    failure = (
        'echo "jobtracker: error: The partition\'s prologue failed with exit code $1, so the script was not run." >&2'
    )
    before = (
        f'. {quote(f"{place.folder}/prologue.sh")} || {{ set -- $?; {failure}; exit "$1"; }}\n'
        # A login shell sets PATH anew.
        f"case :$PATH: in *:{commands}:*) ;; *) PATH={commands}:$PATH ;; esac\n"
    )
    if not is_shell:
        return _Launch([place.shell, "-c", f'{before}exec "$@"', "sh", *command])
    # The script's own -e, -u and -x are not for the prologue.
    restore = "".join(f"case $_jt_flags in *{flag}*) set -{flag} ;; *) set +{flag} ;; esac; " for flag in "eux")
    before = f"{{ _jt_flags=$-; set +eux; }} 2>/dev/null\n{before}{{ {restore}unset _jt_flags; }} 2>/dev/null"
    if posixpath.basename(words[0]) == "bash" and not any(
        re.fullmatch("--posix|-[a-zA-Z]*[ip].*", one) for one in flags
    ):
        # A bash script can tell that it is sourced, and many then do nothing.
        return _Launch(command, f"{_OWN_BASH_ENV}{before}\n")
    return _Launch([words[0], *flags, "-c", f'{before}; . "$0"', path])


def _describe_job(job: Job, batch: Batch, place: Place) -> str:
    """The fields of `scontrol show job` that cannot change while the attempt runs."""
    array = f" ArrayJobId={job.id.number} ArrayTaskId={job.id.task}" if job.spec.array else ""
    nodes = len(place.hosts)
    lines = (
        f"JobId={variables.numeric_id(job)}{array} JobName={_name(job, batch)}",
        "JobState=RUNNING Reason=None",
        f"Requeue={batch.may_requeue:d} Restarts={variables.restarts_of(job)} BatchFlag={bool(batch.output):d}",
        f"Partition={batch.partition}",
        f"NodeList={','.join(place.hosts)}",
        f"BatchHost={place.hosts[0]}",
        f"NumNodes={nodes} NumCPUs={nodes * batch.cpus_on_node} NumTasks={sum(batch.tasks)}",
        f"Command={batch.script_path or '(null)'}",
        *([f"WorkDir={job.spec.workdir}"] if job.spec.workdir else []),
    )
    return "\n   ".join(lines)


def _describe_config(batch: Batch) -> str:
    fields = {"ClusterName": batch.variables.get("SLURM_CLUSTER_NAME"), "MpiDefault": "none", "SLURM_VERSION": VERSION}
    return "\n".join(f"{name:<23} = {value}" for name, value in fields.items() if value)
