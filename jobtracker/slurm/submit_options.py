"""What becomes of each option of `sbatch` and `srun` here: it is honoured, noted or refused."""

from jobtracker.domain.slurm.option_names import OF_SBATCH, OF_SRUN
from jobtracker.slurm.getopt import NONE, OPTIONAL, REQUIRED, Grammar, Option

# `workdir` is from older releases, and the images are Shifter's and Pyxis's.
SYNONYMS = {
    "cluster": "clusters",
    "tasks-per-node": "ntasks-per-node",
    "ntasks-per-tres": "ntasks-per-gpu",
    "cpu_bind": "cpu-bind",
    "workdir": "chdir",
    "container-image": "image",
}


def _grammar(command: str, table: str) -> Grammar:
    def option(entry: str) -> Option:
        name, _, letter = entry.rstrip("=?").partition(",")
        return Option(name, letter, {"=": REQUIRED, "?": OPTIONAL}.get(entry[-1], NONE))

    return Grammar(command, map(option, table.split()), code=255)


def _each(texts: dict[str, str]) -> dict[str, str]:
    return {name: text for names, text in texts.items() for name in names.split()}


def _variables(prefix: str, plain: str, **others: str) -> dict[str, str]:
    """By variable, its option. That of a plain one has the option's own name. Of two, the later one wins."""
    return {f"{prefix}_{name.upper().replace('-', '_')}": name for name in plain.split()} | {
        variable: name.replace("_", "-") for name, variables in others.items() for variable in variables.split()
    }


SBATCH, SRUN = _grammar("sbatch", OF_SBATCH), _grammar("srun", OF_SRUN)

_IN_BOTH = (
    "account acctg-freq cluster-constraint constraint core-spec cpus-per-gpu delay-boot distribution exclusive "
    "gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags mem-bind mem-per-cpu "
    "mem-per-gpu network no-kill open-mode overcommit partition power profile qos reservation signal spread-job "
    "thread-spec threads-per-core use-min-nodes wait wckey"
)
SBATCH_VARIABLES = _variables(
    "SBATCH",
    f"{_IN_BOTH} batch container error export get-user-env ignore-pbs input job-name no-requeue output requeue "
    "wait-all-nodes",
    array="SBATCH_ARRAY_INX",
    bb="SBATCH_BURST_BUFFER",
    clusters="SBATCH_CLUSTERS SLURM_CLUSTERS",
    cpu_freq="SBATCH_CPU_FREQ_REQ",
    hint="SLURM_HINT SBATCH_HINT",
    mem="SBATCH_MEM_PER_NODE",
    switches="SBATCH_REQ_SWITCH SBATCH_WAIT4SWITCH",
    time="SBATCH_TIMELIMIT",
    verbose="SBATCH_DEBUG",
)
SRUN_VARIABLES = _variables(
    "SLURM",
    f"{_IN_BOTH} bcast bcast-exclude clusters compress cpu-bind dependency disable-status epilog exact hint job-name "
    "ntasks-per-gpu ntasks-per-node overlap prolog resv-ports send-libs task-epilog task-prolog threads",
    bb="SLURM_BURST_BUFFER",
    chdir="SLURM_REMOTE_CWD SLURM_WORKING_DIR",
    container="SRUN_CONTAINER",
    cpu_freq="SLURM_CPU_FREQ_REQ",
    cpus_per_task="SRUN_CPUS_PER_TASK",
    error="SLURM_STDERRMODE",
    export="SLURM_EXPORT_ENV SRUN_EXPORT_ENV",
    input="SLURM_STDINMODE",
    kill_on_bad_exit="SLURM_KILL_BAD_EXIT",
    label="SLURM_LABELIO",
    mem="SLURM_MEM_PER_NODE",
    mpi="SLURM_MPI_TYPE",
    nodes="SLURM_JOB_NUM_NODES",
    ntasks="SLURM_NPROCS SLURM_NTASKS",
    output="SLURM_STDOUTMODE",
    switches="SLURM_REQ_SWITCH SLURM_WAIT4SWITCH",
    time="SLURM_TIMELIMIT",
    unbuffered="SLURM_UNBUFFEREDIO",
    verbose="SLURM_DEBUG",
)

# These ask for what happens anyway.
ALWAYS_SO = frozenset({"use-min-nodes", "ignore-pbs", "requeue", "exact", "whole", "overlap", "quit-on-interrupt"})
# Why each is ignored. The job does the same work without them.
NOTED = _each(
    {
        "hint ntasks-per-core ntasks-per-socket threads-per-core cores-per-socket sockets-per-node extra-node-info "
        "cpu-bind mem-bind gpu-bind accel-bind gres-flags core-spec thread-spec": "tasks are not bound to hardware",
        "distribution": "tasks are spread evenly, in blocks",
        "contiguous switches spread-job prefer batch network": "it does not steer the choice of nodes here",
        "cpu-freq gpu-freq power delay-boot": "nodes are used as they are",
        "acctg-freq profile": "usage is not sampled",
        "oversubscribe": "the job has its CPUs to itself",
        "time-min": "the job waits until it can have its whole --time",
        "tmp": "no local disk is reserved",
        "no-kill": "the loss of a node ends the attempt",
        "propagate": "the job has its node's resource limits",
        "wait-all-nodes": "the script starts once all its nodes are there",
        "kill-on-invalid-dep": "a job whose dependency can never be met is always cancelled",
        "bcast bcast-exclude compress send-libs": "the program is run where it lies",
        "msg-timeout threads slurmd-debug resv-ports preserve-env": "it tunes a part of Slurm that is not here",
        "disable-status": "Ctrl-C cancels the job at once",
    }
)
# The remedy for each. The job would not be what was asked for without them.
REFUSED = _each(
    {
        "deadline": "Use --time, and cancel the job if it has not started in time.",
        "reservation": "There are no reservations. Leave it out, or name a partition.",
        "licenses": "Licences are not counted. Leave it out, and limit an array with %N.",
        "bb bbf": "There are no burst buffers. Use a partition with a volume.",
        "container": "Name an image in a registry with --image.",
        "cluster-constraint": "There is one cluster. Leave it out.",
        "context mcs-label": "Security labels come from the partition. Leave it out.",
        "uid gid": "A job runs as its submitter. Submit it as that user.",
        "reboot": "Nodes are never rebooted. Leave it out.",
        "gpus-per-socket": "Use --gpus-per-node.",
        "het-group pack-group": "There are no heterogeneous jobs. Submit each part as a job.",
        "mpi": "Submit a script that calls mpirun, with sbatch.",
        "jobid": "Use `jobtracker exec ID -- COMMAND` or `jobtracker shell ID`.",
        "immediate": "Leave it out, and press Ctrl-C if the job waits too long.",
        "multi-prog": "Run a script that chooses by $SLURM_PROCID.",
        "prolog epilog task-prolog task-epilog": "Run a script that has those commands.",
        "x11": "Use `jobtracker port`, with a remote desktop in the job.",
        "relative no-allocate interactive debugger-test": "Leave it out.",
    }
)
HETEROGENEOUS = "Heterogeneous jobs (`hetjob`, or `:` between options) are not supported. Submit each part as a job."
