"""What each reason means and what to do about it, and how to read a program's last words."""

import re
import signal
from typing import NamedTuple

from jobtracker.domain.states import Reason


class Explanation(NamedTuple):
    meaning: str
    remedy: str


# `{id}` stands for the job's id.
EXPLANATIONS: dict[str, Explanation] = {
    Reason.QUEUED: Explanation("it is waiting for its turn", "Wait. It starts when a reconciler has room for it."),
    Reason.DEPENDENCY: Explanation("it depends on jobs that have not ended", "Wait, or see how those jobs are doing."),
    Reason.BEGIN_TIME: Explanation("its begin time has not come", "Wait, or cancel it and submit it without --begin."),
    Reason.LIMIT: Explanation("a limit holds it back", "Wait. It starts when one of the jobs ahead of it ends."),
    Reason.RETRY_DELAY: Explanation(
        "it will be tried again shortly", "Wait, or stop it with `jobtracker cancel {id}`."
    ),
    Reason.QUOTA: Explanation(
        "the namespace's quota does not admit it",
        "Wait for other jobs to end, ask for what the quota requires, or have the quota raised.",
    ),
    Reason.UNSCHEDULABLE: Explanation(
        "no node has room for it", "Wait, or check that some node can satisfy its resources and node selector."
    ),
    Reason.IMAGE_PULL: Explanation(
        "its image cannot be pulled", "Check the image's name and tag, and the pull secret."
    ),
    Reason.VOLUME: Explanation(
        "a volume cannot be mounted", "Create the missing claim or Secret, or correct the volume."
    ),
    Reason.CONTAINER_CONFIG: Explanation(
        "its container cannot be set up", "Create the missing Secret, key or service account, or correct its name."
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
    Reason.EXIT_CODE: Explanation("the program failed", "Read `jobtracker logs {id}`, then `jobtracker rerun {id}`."),
    Reason.OUT_OF_MEMORY: Explanation("it ran out of memory", "Submit it with a larger --mem; /dev/shm counts too."),
    Reason.STALLED: Explanation("it stopped printing", "Look for a hang in `jobtracker logs {id}`, or raise --stall."),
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
    Reason.TIME_LIMIT: Explanation(
        "it ran out of time", "Submit it with a longer --time; `jobtracker update` extends a job that still runs."
    ),
    Reason.REQUESTED: Explanation("it was cancelled on request", "`jobtracker rerun {id}` submits it again."),
    Reason.DEPENDENCY_FAILED: Explanation(
        "its dependency can never be met", "Mend the job that it needs, then `jobtracker rerun {id}`."
    ),
}

_EXIT_HINTS = {126: "command not executable", 127: "command not found"}
_TRACEBACK = "Traceback (most recent call last):"
_MAX_WORDS = 300


def describe_exit(code: int) -> str:
    if code - 128 in list(signal.Signals):
        return f"exit code {code} (signal {signal.Signals(code - 128).name})"
    return f"exit code {code}" + (f" ({_EXIT_HINTS[code]})" if code in _EXIT_HINTS else "")


def log_lines(tail: bytes) -> list[str]:
    """The lines that a terminal would be left showing, without colours or blanks."""
    text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", tail.decode(errors="replace"))
    lines = (line.rstrip().rpartition("\r")[2] for line in text.split("\n"))
    return [line[:_MAX_WORDS] for line in lines if line.strip()]


def last_traceback(lines: list[str]) -> list[str]:
    """The last Python traceback, up to the line that names the exception; empty if there is none."""
    for start in reversed([index for index, line in enumerate(lines) if line.endswith(_TRACEBACK)]):
        prefix = lines[start].removesuffix(_TRACEBACK)  # such as torch's "[rank1]: "
        body = [line.removeprefix(prefix) for line in lines[start + 1 :]]
        end = next((index for index, line in enumerate(body) if not line.startswith(" ")), None)
        # torchrun adds a traceback of its own, which only says that a rank failed.
        if end is not None and "ChildFailedError" not in body[end]:
            return [_TRACEBACK, *body[: end + 1]]
    return []


def last_words(tail: bytes) -> str | None:
    lines = [line for line in log_lines(tail) if not line.startswith("[jobtracker: ")]
    telling = last_traceback(lines) or [line for line in lines if re.search(r"\w", line)]
    return telling[-1].strip() if telling else None
