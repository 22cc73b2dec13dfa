"""`seff`: how much of its CPUs and memory a job has used, in the lines and by the arithmetic of Slurm's own."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING

from jobtracker.client.connection import Connection
from jobtracker.domain.slurm import states
from jobtracker.domain.states import NO_TASK
from jobtracker.domain.units import MIB, SECOND, Millis
from jobtracker.formats.terminal import printable
from jobtracker.slurm import jobs
from jobtracker.slurm.errors import SlurmError, error
from jobtracker.slurm.getopt import Grammar, Option
from jobtracker.slurm.notation import UNITS, format_span, whole_mib
from jobtracker.slurm.sacct_fields import state_of

if TYPE_CHECKING:
    from jobtracker.domain.requests.slurm import SlurmJob, SlurmQuery

GRAMMAR = Grammar("seff", [Option("help", "h"), Option("version", "v"), Option("debug", "d")])
_HELP = "Usage: seff [Options] <Jobid>\n       Options:\n       -h    Help menu\n       -v    Version"
_NOT_MEASURED = "not measured"


def main(connection: Connection, words: list[str]) -> int:
    given, arguments = GRAMMAR.parse(words)
    options = {name for name, _ in given}
    if "debug" in options:
        raise error("seff", "-d is not supported: `jobtracker usage ID --json` has the raw figures.")
    # Slurm's exits with 1 after either.
    if options or len(arguments) != 1:
        print("seff Version 2.1 (jobtracker)" if "version" in options else _HELP)
        return 1
    for line in _lines(_find(connection, arguments[0]), jobs.cluster_name(connection)):
        print(printable(line))
    return 0


def _find(connection: Connection, text: str) -> SlurmJob:
    """As in Slurm, an array's own number is that of its last task."""
    named = jobs.parse_ids(text)
    if len(named) != 1 or named[0].step:
        raise error("seff", "Name one job or task, as in 12 or 12_3. `jobtracker usage 12` sums up an array.")
    query: SlurmQuery = {"with_spec": True, "with_usage": True, "every_task": named[0].id.task != NO_TASK}
    if not (found := deque(jobs.list_jobs(connection, query, [named[0].id]), maxlen=1)):
        raise SlurmError("Job not found.", code=2)
    return found[0]


def _lines(job: SlurmJob, cluster: str) -> Iterator[str]:
    state, status, cpus = state_of(job), jobs.job_exit_status(job), jobs.total_cpus(job) or job["nodes"]
    yield f"Job ID: {job['raw_id']}"
    if job["task"] is not None:
        yield f"Array Job ID: {_task_id(job) if (job['tasks'] or '0').isdecimal() else jobs.id_text(job)}"
    yield f"Cluster: {cluster}"
    yield f"User/Group: {job['user']}/{jobs.identity_of(job['user']).group or ''}"
    has_exit = status and state not in (states.PENDING, states.RUNNING)
    yield f"State: {state}" + (f" (exit code {status[0]})" if status and has_exit else "")
    yield from ["Cores: 1"] if cpus == 1 else [f"Nodes: {job['nodes']}", f"Cores per node: {cpus // job['nodes']}"]
    if state == states.PENDING:
        yield "Efficiency not available for jobs in the PENDING state."
        return
    seconds, pods = job["elapsed"] // SECOND, job.get("usage", [])
    mains = [pod["main"] for pod in pods if "main" in pod]
    had = [(main["cpus"] or 1, main["elapsed"]) for main in mains]
    had = had or [((job["cpus"] or 1) * job["nodes"], seconds * SECOND)]
    cpu_time, core_time = jobs.cpu_time(job), round(sum(cores * span for cores, span in had))
    used = None if cpu_time is None else _in_whole_seconds(cpu_time)
    # Slurm has only whole cores and seconds. With a fraction of a core, rounding would distort the efficiency.
    efficiency = _efficiency(cpu_time if any(cores % 1 for cores, _ in had) else used, core_time)
    yield f"CPU Utilized: {_NOT_MEASURED if used is None else format_span(used)}"
    yield f"CPU Efficiency: {efficiency} of {format_span(_in_whole_seconds(core_time))} core-walltime"
    yield f"Job Wall-clock time: {format_span(seconds * SECOND)}"
    peaks = [pod["mem_peak"] for pod in pods if pod["mem_peak"] is not None]
    # A manifest's Job can have more pods than run at once.
    peak = sum(sorted(peaks)[-job["nodes"] :]) if peaks and len(peaks) == len(pods) else None
    yield f"Memory Utilized: {_NOT_MEASURED if peak is None else _size(peak)}"
    sizes = [whole_mib(size or 0) * MIB for size in [main["mem"] for main in mains] or [job["mem"]] * job["nodes"]]
    sizes = sizes[: job["nodes"]]
    if all(sizes):
        asked = sum(sizes)
        each = f"{_size(asked / cpus)}/core" if "mem_per_cpu" in job["spec"] else f"{_size(asked / len(sizes))}/node"
        yield f"Memory Efficiency: {_efficiency(peak, asked)} of {_size(asked)} ({each})"
    else:
        yield "Memory Efficiency: unknown, as it asked for no amount"
    if mains and [(main["cpus"], main["mem"]) for main in mains] != [(job["cpus"], job["mem"])] * job["nodes"]:
        whose = f"the main containers of its {len(mains):,} pods" if len(mains) > 1 else "its main container"
        yield f"NOTE: Use and requests are those of {whose}."
    if job["restarts"]:
        yield f"NOTE: This is its last attempt. `jobtracker usage {_task_id(job)}` has them all."
    if used is None or peak is None:
        yield f"NOTE: `jobtracker usage {_task_id(job)}` says why it was not measured."
    if state == states.RUNNING:
        yield "WARNING: Efficiency statistics may be misleading for RUNNING jobs."


def _task_id(job: SlurmJob) -> str:
    return str(job["number"]) if job["task"] is None else f"{job['number']}_{job['task']}"


def _in_whole_seconds(span: Millis) -> Millis:
    return (span + SECOND // 2) // SECOND * SECOND


def _efficiency(used: int | None, had: int) -> str:
    return "unknown" if used is None or not had else f"{100 * used / had:.2f}%"


def _size(size: float) -> str:
    place = min(max((int(size).bit_length() - 1) // 10, 1), len(UNITS))
    return f"{size / 1024**place:.2f} {UNITS[place - 1]}B"
