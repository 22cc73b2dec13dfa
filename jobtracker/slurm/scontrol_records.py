"""A job, a partition and a node, as the lines that `scontrol show` prints. What is not known is N/A."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jobtracker.slurm import jobs
from jobtracker.slurm import site as s
from jobtracker.slurm.notation import format_memory, format_nodes, format_span, format_time
from jobtracker.slurm.sinfo_fields import in_natural_order

if TYPE_CHECKING:
    from jobtracker.domain.requests.partitions import Partition, Site, SiteNode
    from jobtracker.domain.requests.slurm import SlurmJob

_NULL = "(null)"


def of_job(job: SlurmJob, *, with_details: bool) -> list[str]:
    spec, identity, tasks = job["spec"], jobs.identity_of(job["user"]), jobs.tasks_text(job)
    array = "" if tasks is None else f"ArrayJobId={job['number']} ArrayTaskId={tasks} "
    array += f"ArrayTaskThrottle={job['throttle']} " if array and job["throttle"] else ""
    status, cpus = jobs.format_exit(jobs.job_exit_status(job)) or s.UNKNOWN, jobs.total_cpus(job)
    required, excluded = format_nodes(spec.get("required_nodes", ())), format_nodes(spec.get("excluded_nodes", ()))
    memory = f"MinMemoryNode={format_memory(job['mem']) if job['mem'] else 0}"
    if "mem_per_cpu" in spec:
        memory = f"MinMemoryCPU={format_memory(spec['mem_per_cpu'])}"
    per_task, per_node = spec.get("cpus_per_task", 1), spec.get("tasks_per_node", 0)
    return [
        f"JobId={job['raw_id']} {array}JobName={job['name']}",
        f"UserId={job['user']}({_known(identity.uid)}) GroupId={_known(identity.group)}({_known(identity.gid)}) "
        "MCS_label=N/A",
        f"Priority={jobs.priority_of(job)} Nice={-job['priority']} Account={job['account'] or _NULL} "
        f"QOS={jobs.qos_of(job)}",
        f"JobState={job['state']} Reason={job['reason']} Dependency={jobs.dependency_text(job) or _NULL}",
        f"Requeue={spec.get('may_requeue', True):d} Restarts={job['restarts']} "
        f"BatchFlag={spec.get('is_batch', False):d} Reboot=0 ExitCode={status}",
        *([f"DerivedExitCode={s.UNKNOWN}"] if with_details else []),
        f"RunTime={format_span(job['elapsed'])} TimeLimit={format_span(job['time_limit'])} TimeMin=N/A",
        f"SubmitTime={format_time(job['submitted_at'])} EligibleTime={format_time(job['eligible_at'])}",
        f"AccrueTime={format_time(job['eligible_at'])}",
        f"StartTime={format_time(jobs.start_of(job))} EndTime={format_time(jobs.end_of(job))} Deadline=N/A",
        "SuspendTime=None SecsPreSuspend=0",
        f"Partition={spec.get('partition')}",
        f"ReqNodeList={required or _NULL} ExcNodeList={excluded or _NULL}",
        f"NodeList={format_nodes(job['node_names'])}",
        *(f"BatchHost={name}" for name in job["node_names"][:1]),
        f"NumNodes={job['nodes']} NumCPUs={_known(cpus)} NumTasks={spec.get('tasks', job['nodes'])} "
        f"CPUs/Task={per_task} ReqB:S:C:T=0:0:*:*",
        f"TRES={jobs.format_tres(jobs.tres_of(job).items())}",
        f"Socks/Node=* NtasksPerN:B:S:C={per_node}:0:*:* CoreSpec=*",
        f"MinCPUsNode={per_task * (per_node or 1)} {memory} MinTmpDiskNode=0",
        f"Features={spec.get('features', _NULL)} DelayBoot=00:00:00",
        "OverSubscribe=OK Contiguous=0 Licenses=(null) Network=(null)",
        f"Command={spec.get('command', _NULL)}",
        f"WorkDir={spec.get('workdir', _NULL)}",
        *([f"Comment={spec['comment']} "] if "comment" in spec else []),
        *_streams(job),
        "Power=",
        *([f"TresPerNode=gres:gpu:{job['gpus']}"] if job["gpus"] else []),
        "",
    ]


def _streams(job: SlurmJob) -> list[str]:
    if not (output := (spec := job["spec"]).get("output")):
        return []
    patterns = {"StdErr": spec.get("error", output), "StdIn": spec.get("input", "/dev/null"), "StdOut": output}
    return [f"{name}={jobs.path_of(job, pattern)}" for name, pattern in patterns.items()]


def _known(value: object) -> str:
    return s.UNKNOWN if value is None else str(value)


def of_partition(site: Site, partition: Partition) -> list[str]:
    names = partition["nodes"]
    members = set(names or ())
    nodes = [node for node in site["nodes"] if node["name"] in members]
    cpus = sum(map(s.cpus_of, nodes))
    memory, gpus = (sum(node["total"][name] for node in nodes) for name in ("mem", "gpus"))
    default_time, default_mem = partition["default_time"], partition["default_mem"]
    if names is None:
        listed = total_cpus = count = tres = s.UNKNOWN
    else:
        listed = format_nodes(sorted(names, key=in_natural_order)) or _NULL
        total_cpus, count, tres = str(cpus), str(len(nodes)), _tres(cpus, memory, gpus, len(nodes)) or _NULL
    return [
        f"PartitionName={partition['name']}",
        f"AllowGroups={s.groups_of(partition) or 'ALL'} AllowAccounts=ALL AllowQos=ALL",
        f"AllocNodes=ALL Default={'YES' if partition['is_default'] else 'NO'} QoS=N/A",
        f"DefaultTime={format_span(default_time) if default_time else 'NONE'} DisableRootJobs=NO ExclusiveUser=NO "
        "GraceTime=0 Hidden=NO",
        f"MaxNodes={1 if partition['is_local'] else 'UNLIMITED'} MaxTime={format_span(partition['max_time'])} "
        "MinNodes=0 LLN=NO MaxCPUsPerNode=UNLIMITED",
        f"Nodes={listed}",
        "PriorityJobFactor=1 PriorityTier=1 RootOnly=NO ReqResv=NO OverSubscribe=NO",
        "OverTimeLimit=NONE PreemptMode=OFF",
        f"State={'DOWN' if site['is_paused'] else 'UP'} TotalCPUs={total_cpus} TotalNodes={count} "
        "SelectTypeParameters=NONE",
        "JobDefaults=(null)",
        f"DefMemPerNode={s.megabytes(default_mem) if default_mem else 'UNLIMITED'} MaxMemPerNode=UNLIMITED",
        f"TRES={tres}",
    ]


def _tres(cpus: int, memory: int, gpus: int, nodes: int = 0, *, is_billed: bool = True) -> str:
    size = memory and format_memory(memory - memory % 2**20)
    amounts = {"cpu": cpus, "mem": size, "node": nodes, "billing": is_billed and cpus, "gres/gpu": gpus}
    return ",".join(f"{name}={amount}" for name, amount in amounts.items() if amount)


def of_node(site: Site, node: SiteNode) -> list[str]:
    total, used, cpus = node["total"], node["used"], s.cpus_of(node)
    features, disk, reason = ",".join(node["features"]) or _NULL, node["disk"], s.reason_of(node)
    partitions = ",".join(one["name"] for one in site["partitions"] if node["name"] in (one["nodes"] or ()))
    return [
        f"NodeName={node['name']}",
        f"CPUAlloc={s.cpus_in_use(node)} CPUEfctv={cpus} CPUTot={cpus} CPULoad=N/A",
        f"AvailableFeatures={features}",
        f"ActiveFeatures={features}",
        f"Gres={s.gres_of(node, total['gpus']) or _NULL}",
        f"NodeAddr={node['name']} NodeHostName={node['name']}",
        f"RealMemory={s.megabytes(total['mem'])} AllocMem={s.megabytes(used['mem'])} FreeMem=N/A",
        f"State={s.state_of(node).with_flags.upper()} TmpDisk={_known(disk and s.megabytes(disk))} Weight=1 Owner=N/A "
        "MCS_label=N/A",
        *([f"Partitions={partitions} "] if partitions else []),
        f"CfgTRES={_tres(cpus, total['mem'], total['gpus'])}",
        f"AllocTRES={_tres(s.cpus_in_use(node), used['mem'], used['gpus'], is_billed=False)}",
        *([f"Reason={reason}"] if reason else []),
    ]
