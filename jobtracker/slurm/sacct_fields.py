"""The fields of `sacct`. One that the tracker does not measure, such as AveDiskRead, is there and is always blank."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from jobtracker.domain.slurm import states
from jobtracker.domain.units import MINUTE, SECOND, Millis
from jobtracker.slurm import jobs
from jobtracker.slurm.notation import (
    format_cpu_time,
    format_memory,
    format_nodes,
    format_span,
    format_time,
    format_used_memory,
)

if TYPE_CHECKING:
    from jobtracker.domain.requests.slurm import SlurmJob, SlurmPodUsage

    Getter = Callable[[SlurmJob], object]

# What happens to a value that is too wide: its end gives way to a plus sign, it is cut off, or it is left whole.
TEXT, DATE, NUMBER = "text", "date", "number"
BATCH = "batch"
# The state says as much, and Slurm gives none of them here.
_PLAIN_REASONS = ("NonZeroExitCode", "TimeLimit", "OutOfMemory")

# In Slurm's order, which decides what an abbreviation means. A negative width is for text that begins at the left.
_WIDTHS = """
    Account:10 AdminComment:15 AllocCPUS:10 AllocNodes:10 AllocTRES:10 AssocID:7 AveCPU:10 AveCPUFreq:10 AveDiskRead:14
    AveDiskWrite:14 AvePages:10 AveRSS:10 AveVMSize:10 BlockID:16 Cluster:10 Comment:14 Constraints:19 ConsumedEnergy:14
    ConsumedEnergyRaw:17 Container:19 CPUTime:10 CPUTimeRAW:10 DBIndex:-10 DerivedExitCode:15 Elapsed:10 ElapsedRaw:10
    Eligible:19 End:19 ExitCode:8 Flags:19 GID:6 Group:9 JobID:-12 JobIDRaw:-12 JobName:10 Layout:9 MaxDiskRead:12
    MaxDiskReadNode:15 MaxDiskReadTask:15 MaxDiskWrite:12 MaxDiskWriteNode:16 MaxDiskWriteTask:16 MaxPages:8
    MaxPagesNode:12 MaxPagesTask:14 MaxRSS:10 MaxRSSNode:10 MaxRSSTask:10 MaxVMSize:10 MaxVMSizeNode:14 MaxVMSizeTask:14
    McsLabel:12 MinCPU:10 MinCPUNode:10 MinCPUTask:10 NCPUS:10 NNodes:8 NodeList:15 NTasks:8 Partition:10 Priority:10
    QOS:10 QOSRAW:6 Reason:22 ReqCPUFreq:10 ReqCPUFreqGov:13 ReqCPUFreqMax:13 ReqCPUFreqMin:13 ReqCPUS:8 ReqMem:10
    ReqNodes:8 ReqTRES:10 Reservation:20 ReservationId:8 Reserved:10 ResvCPU:10 ResvCPURAW:10 Start:19 State:10
    Submit:19 SubmitLine:20 Suspended:10 SystemComment:15 SystemCPU:10 Timelimit:10 TimelimitRaw:10 TotalCPU:10
    TRESUsageInAve:14 TRESUsageInMax:14 TRESUsageInMaxNode:18 TRESUsageInMaxTask:18 TRESUsageInMin:14
    TRESUsageInMinNode:18 TRESUsageInMinTask:18 TRESUsageInTot:14 TRESUsageOutAve:15 TRESUsageOutMax:15
    TRESUsageOutMaxNode:19 TRESUsageOutMaxTask:19 TRESUsageOutMin:15 TRESUsageOutMinNode:19 TRESUsageOutMinTask:19
    TRESUsageOutTot:15 UID:6 User:9 UserCPU:10 WCKey:10 WCKeyID:10 WorkDir:20
"""
WIDTHS = {name: int(width) for name, width in (pair.split(":") for pair in _WIDTHS.split())}
DEFAULT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
BRIEF = "JobID,State,ExitCode"
LONG = (
    "JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,MaxRSSNode,MaxRSSTask,"
    "AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,NTasks,AllocCPUS,Elapsed,"
    "State,ExitCode,AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,ReqMem,ConsumedEnergy,MaxDiskRead,"
    "MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,ReqTRES,"
    "AllocTRES,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,"
    "TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutMax,TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutAve,"
    "TRESUsageOutTot"
)
NEED_SPEC = frozenset("Comment Constraints Partition QOS WCKey WorkDir".split())
NEED_WAITS = frozenset("Eligible Reserved ResvCPU ResvCPURAW".split())
NEED_USAGE = frozenset("MaxRSS MaxRSSNode TotalCPU".split())


def _blank(_: SlurmJob) -> None:
    return None


class Field(NamedTuple):
    """Its value for a job, and for what `batch_step` makes of one. None is blank."""

    of_job: Getter = _blank
    of_step: Getter = _blank
    kind: str = TEXT


def state_of(job: SlurmJob) -> str:
    """Slurm's accounts never say COMPLETING, and some tools fail on that word."""
    if job["state"] == states.COMPLETING:
        return states.PENDING if job["started_at"] is None else states.RUNNING
    return job["state"]


def reason_of(job: SlurmJob) -> str:
    return states.NO_REASON if job["reason"] in _PLAIN_REASONS else job["reason"]


def has_batch_step(job: SlurmJob) -> bool:
    return job["spec"].get("is_batch", False) and job["started_at"] is not None


def batch_step(job: SlurmJob) -> SlurmJob:
    """The job's script alone: on its first node, and in the state that its own exit code gives it."""
    state, status = state_of(job), jobs.exit_status(job)
    if state not in (*states.UNFINISHED, states.OUT_OF_MEMORY):
        if status is None:
            state = state if state in (states.COMPLETED, states.FAILED) else states.CANCELLED
        else:
            state = states.CANCELLED if status[1] else states.FAILED if status[0] else states.COMPLETED
    return {**job, "state": state, "nodes": 1, "node_names": job["node_names"][:1], "total_gpus": job["gpus"]}


def node_list(job: SlurmJob) -> str:
    return format_nodes(job["node_names"]) or "None assigned"


def _state_and_canceller(job: SlurmJob) -> str:
    if (user := job["cancelled_by"]) is None:
        return state_of(job)
    uid = jobs.identity_of(user).uid
    return f"{job['state']} by {user if uid is None else uid}"


def _start(job: SlurmJob) -> str:
    return format_time(job["started_at"], "Unknown" if job["ended_at"] is None else "None")


def _cpu_seconds(job: SlurmJob, span: Millis | None) -> int | None:
    cpus = jobs.total_cpus(job)
    return None if cpus is None or span is None else cpus * (span // SECOND)


def _as_span(seconds: int | None) -> str | None:
    return None if seconds is None else format_span(seconds * SECOND)


def _suspended(job: SlurmJob, now: Millis) -> Millis:
    if job["started_at"] is None or job["state"] in (states.RUNNING, states.COMPLETING):
        return 0
    return max((job["ended_at"] or now) - job["started_at"] - job["elapsed"], 0)


def step_cpu_time(step: SlurmJob) -> Millis | None:
    """That of the job's first node, with all that ran there."""
    return next((pod["cpu_time"] for pod in step.get("usage", ())), None)


def _hungriest(job: SlurmJob) -> SlurmPodUsage | None:
    """Of all its nodes, since `srun`'s steps have no rows and tools take the largest of a job's rows."""
    measured = (pod for pod in job.get("usage", ()) if pod["mem_peak"])
    return max(measured, key=lambda pod: pod["mem_peak"] or 0, default=None)


def _of_steps(get: Getter) -> Field:
    """Slurm has it only for steps. A job that has no row for one has it on its own row."""
    return Field(lambda job: None if has_batch_step(job) else get(job), get)


def _as_cpu_time(span: Millis | None) -> str | None:
    return None if span is None else format_cpu_time(span)


def fields(cluster: str, now: Millis, unit: str | None, *, in_bytes: bool = False) -> dict[str, Field]:
    """`unit` is that of memory, if it is not to be converted. `in_bytes` is for the memory that was used."""

    def max_rss(job: SlurmJob) -> object:
        size = pod["mem_peak"] if (pod := _hungriest(job)) else None
        return format_used_memory(size, unit) if size and not in_bytes else size

    def both(get: Getter, kind: str = TEXT) -> Field:
        return Field(get, get, kind)

    def tres(job: SlurmJob, without: str = "") -> str:
        return jobs.format_tres(sorted(pair for pair in jobs.tres_of(job, unit).items() if pair[0] != without))

    def waited(job: SlurmJob) -> Millis:
        until = job["started_at"] or job["ended_at"] or now
        return max(until - (job["eligible_at"] or until), 0)

    known = {
        "Account": both(lambda job: job["account"]),
        "AllocCPUS": both(jobs.total_cpus, NUMBER),
        "AllocNodes": both(lambda job: 0 if job["started_at"] is None else job["nodes"]),
        "AllocTRES": Field(lambda job: job["started_at"] and tres(job), lambda step: tres(step, without="billing")),
        "Cluster": both(lambda _: cluster),
        "Comment": Field(lambda job: job["spec"].get("comment")),
        "Constraints": Field(lambda job: job["spec"].get("features")),
        "CPUTime": both(lambda job: _as_span(_cpu_seconds(job, job["elapsed"])), NUMBER),
        "CPUTimeRAW": both(lambda job: _cpu_seconds(job, job["elapsed"]), NUMBER),
        "Elapsed": both(lambda job: format_span(job["elapsed"]), NUMBER),
        "ElapsedRaw": both(lambda job: job["elapsed"] // SECOND, NUMBER),
        "Eligible": Field(lambda job: format_time(job["eligible_at"]), _start, DATE),
        "End": both(lambda job: format_time(job["ended_at"]), DATE),
        "ExitCode": Field(
            lambda job: jobs.format_exit(jobs.job_exit_status(job)),
            lambda step: jobs.format_exit(jobs.exit_status(step)),
        ),
        "GID": Field(lambda job: jobs.identity_of(job["user"]).gid, kind=NUMBER),
        "Group": Field(lambda job: jobs.identity_of(job["user"]).group),
        "JobID": Field(jobs.id_text, lambda step: f"{jobs.id_text(step)}.{BATCH}"),
        "JobIDRaw": Field(lambda job: job["raw_id"], lambda step: f"{step['raw_id']}.{BATCH}"),
        "JobName": Field(lambda job: job["name"], lambda _: BATCH),
        "MaxRSS": _of_steps(max_rss),
        "MaxRSSNode": _of_steps(lambda job: pod["node"] if (pod := _hungriest(job)) else None),
        "NCPUS": both(jobs.total_cpus, NUMBER),
        "NNodes": both(lambda job: job["nodes"]),
        "NodeList": both(node_list),
        "NTasks": Field(of_step=lambda _: 1, kind=NUMBER),
        "Partition": Field(lambda job: job["spec"].get("partition")),
        "Priority": Field(jobs.priority_of, kind=NUMBER),
        "QOS": Field(jobs.qos_of),
        "Reason": Field(reason_of),
        "ReqCPUS": both(jobs.total_cpus, NUMBER),
        "ReqMem": Field(lambda job: format_memory(size, unit) if (size := jobs.total_memory(job)) else None),
        "ReqNodes": both(lambda job: job["nodes"]),
        "ReqTRES": Field(tres),
        "Reserved": Field(lambda job: format_span(waited(job)), kind=NUMBER),
        "ResvCPU": Field(lambda job: _as_span(_cpu_seconds(job, waited(job))), kind=NUMBER),
        "ResvCPURAW": Field(lambda job: _cpu_seconds(job, waited(job)), kind=NUMBER),
        "Start": both(_start, DATE),
        "State": Field(_state_and_canceller, lambda step: step["state"]),
        "Submit": Field(lambda job: format_time(job["submitted_at"]), _start, DATE),
        "Suspended": both(lambda job: format_span(_suspended(job, now)), NUMBER),
        "Timelimit": Field(lambda job: format_span(job["time_limit"])),
        "TimelimitRaw": Field(lambda job: limit_minutes(job) or format_span(None)),
        "TotalCPU": Field(lambda job: _as_cpu_time(jobs.cpu_time(job)), lambda step: _as_cpu_time(step_cpu_time(step))),
        "UID": Field(lambda job: jobs.identity_of(job["user"]).uid, kind=NUMBER),
        "User": Field(lambda job: job["user"]),
        "WCKey": Field(lambda job: job["spec"].get("wckey")),
        "WorkDir": Field(lambda job: job["spec"].get("workdir")),
    }
    return {name: known.get(name, Field()) for name in WIDTHS}


def limit_minutes(job: SlurmJob) -> int | None:
    return job["time_limit"] and -(-job["time_limit"] // MINUTE)
