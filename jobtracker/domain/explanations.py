"""What each reason and exit code means, and what to do about it."""

from typing import NamedTuple

from jobtracker.domain.states import Reason


class Explanation(NamedTuple):
    meaning: str
    remedy: str


# `{id}` stands for the job's id, `{logs}` for the command that prints its log, and `{more_mem}` for a larger size.
EXPLANATIONS: dict[str, Explanation] = {
    Reason.QUEUED: Explanation("it is waiting for its turn", "Wait. It starts when a reconciler has room for it."),
    Reason.DEPENDENCY: Explanation("it depends on jobs that have not ended", "Wait, or see how those jobs are doing."),
    Reason.BEGIN_TIME: Explanation("its begin time has not come", "Wait, or `jobtracker update {id} --begin now`."),
    Reason.LIMIT: Explanation("a limit holds it back", "Wait for other jobs under that limit to end."),
    Reason.BUDGET: Explanation(
        "a monthly budget of GPU-hours holds it back",
        "Wait for running jobs to end early or for the next month, shorten it with `jobtracker update {id} --time`, "
        "or ask an admin for more. "
        "`jobtracker report --by month` with -u or -A shows what has been used.",
    ),
    Reason.PAUSED: Explanation(
        "the queue is paused, or will be before it could end",
        "Wait for an admin's `jobtracker queue resume`. Before a pause, a shorter --time may let it start.",
    ),
    Reason.RETRY_DELAY: Explanation(
        "it will be tried again shortly", "Wait, or stop it with `jobtracker cancel {id}`."
    ),
    Reason.REQUEUED: Explanation(
        "`scontrol requeue` has ended its attempt", "Wait for the next, or stop it with `jobtracker cancel {id}`."
    ),
    Reason.DISK_FULL: Explanation(
        "the tracker is short of disk space",
        "Wait. It starts once room is made; `jobtracker doctor`, run where the reconciler runs, says how.",
    ),
    Reason.QUOTA: Explanation(
        "the namespace's quota does not admit it",
        "If it alone is over the quota, or lacks a request that the quota wants, change it or have the quota raised. "
        "Otherwise wait for other jobs to end.",
    ),
    Reason.UNSCHEDULABLE: Explanation(
        "no node has room for it", "Wait. If no node could ever take it, ask for less with `jobtracker update {id}`."
    ),
    Reason.IMAGE_PULL: Explanation(
        "its image cannot be pulled", "Check the image's name and tag, and the pull secret."
    ),
    Reason.VOLUME: Explanation(
        "a volume cannot be mounted", "Create the missing claim or Secret, or correct the volume."
    ),
    Reason.CONTAINER_CONFIG: Explanation(
        "its container cannot be set up",
        "Create the missing Secret, key or service account, or correct its name. An image with no command needs one.",
    ),
    Reason.NAME_IN_USE: Explanation(
        "another Job has its name", "Wait for that Job to go, delete it, or rename this one."
    ),
    Reason.CLUSTER_UNREACHABLE: Explanation(
        "the cluster cannot be used", "Run `jobtracker doctor` where the reconciler runs."
    ),
    Reason.FORBIDDEN: Explanation(
        "the tracker lacks a permission", "Grant it; `jobtracker doctor` lists all that are missing."
    ),
    Reason.INTERNAL_ERROR: Explanation(
        "the tracker could not handle it and has set it aside",
        "See the reconciler's log. It is tried again from time to time; `jobtracker cancel {id}` ends that.",
    ),
    Reason.STARTING: Explanation("it is starting", "Wait. A large image can take minutes to pull."),
    Reason.EXIT_CODE: Explanation("the program failed", "Read `{logs}`, then `jobtracker rerun {id}`."),
    Reason.OUT_OF_MEMORY: Explanation(
        "it ran out of memory",
        "Run `jobtracker rerun {id} --mem {more_mem}`; /dev/shm counts too. --retry-mem 2x does that by itself.",
    ),
    Reason.STALLED: Explanation("it stopped printing", "Look for a hang in `{logs}`, or raise --stall."),
    Reason.IDLE: Explanation(
        "it left its GPUs idle",
        "See `jobtracker usage {id}`. Do the work that needs no GPU in a job without one, "
        "or raise --idle-gpu if the site's own limit allows.",
    ),
    Reason.REPORTED: Explanation("the program reported a failure", "Read its result in `jobtracker show {id}`."),
    Reason.START_ERROR: Explanation(
        "its command could not be started", "Check the command's name and the working folder."
    ),
    Reason.REJECTED: Explanation("the cluster refused it", "Correct what the message names, and submit it again."),
    Reason.EVICTED: Explanation(
        "the cluster evicted it", "Run `jobtracker rerun {id}`; if it ran out of disk, ask for more."
    ),
    Reason.NODE_LOST: Explanation("its node was lost", "Run `jobtracker rerun {id}`, and have the node checked."),
    Reason.LOST: Explanation(
        "it was removed by something other than the tracker",
        "It may have done some or all of its work. Check its output before `jobtracker rerun {id}`.",
    ),
    Reason.NOT_STARTED: Explanation(
        "its node has not started it",
        "Have the node checked. If its image is just slow to pull, raise cluster.start_patience.",
    ),
    Reason.RESULT_UNREADABLE: Explanation(
        "its result did not arrive whole, so it is not known to have succeeded",
        "Check its output before `jobtracker rerun {id}`. Keep a result small, and write it to $JOBTRACKER_RESULT.",
    ),
    Reason.CODE_NOT_SENT: Explanation(
        "its code could not be put in place", "Correct what the message names, then `jobtracker rerun {id}`."
    ),
    Reason.TIME_LIMIT: Explanation(
        "it ran out of time",
        "Run `jobtracker rerun {id}` with a longer --time, or if it saves checkpoints, with a higher --continue.",
    ),
    Reason.REQUESTED: Explanation("it was cancelled on request", "`jobtracker rerun {id}` submits it again."),
    Reason.DEPENDENCY_FAILED: Explanation(
        "its dependency can never be met",
        "Mend the job that it needs, and `jobtracker rerun` that one --with-dependents.",
    ),
}

_EXIT_HINTS = {126: "command not executable", 127: "command not found"}

# The remedies for a job from `sbatch`, which can be neither rerun nor resized.
FOR_BATCH_JOBS: dict[str | None, str] = {
    Reason.UNSCHEDULABLE: "Wait. If no node could ever take it, `scancel {id}`, and submit it again with less.",
    Reason.EXIT_CODE: "Read `{logs}`, then submit it again.",
    Reason.OUT_OF_MEMORY: "Submit it again with --mem={more_mem}; /dev/shm counts too.",
    Reason.START_ERROR: "Correct what the message names, and submit it again. Its image must have /bin/sh of its own.",
    Reason.EVICTED: "Submit it again; if it ran out of disk, ask for more.",
    Reason.NODE_LOST: "Submit it again, and have the node checked.",
    Reason.LOST: "It may have done some or all of its work. Check its output before you submit it again.",
    Reason.RESULT_UNREADABLE: "Check its output before you submit it again. Keep a result small.",
    Reason.TIME_LIMIT: "Submit it again with a longer --time, or have it save its work and run `scontrol requeue`.",
    Reason.REQUESTED: "Nothing. `sbatch` submits it again.",
    Reason.DEPENDENCY_FAILED: "Mend the job that it needs, and submit both again.",
}


def describe_exit(code: int) -> str:
    if code > 128:
        # Imported only here, since it would slow every `why`.
        from signal import Signals

        if code - 128 in list(Signals):
            return f"exit code {code} (signal {Signals(code - 128).name})"
    return f"exit code {code} ({_EXIT_HINTS[code]})" if code in _EXIT_HINTS else f"exit code {code}"
