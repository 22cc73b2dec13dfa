"""Keep a private store's jobs going where no daemon does. Tools that speak Slurm submit, and then only look."""

import fcntl
import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from jobtracker.client.connection import Connection
from jobtracker.domain.units import SECOND
from jobtracker.files.home import Home, clock

if TYPE_CHECKING:
    from jobtracker.domain.requests.jobs import Receipt

# A reconciler at work leaves a heartbeat every 5 s.
_SILENCE = 10 * SECOND


def keep_going(connection: Connection, receipt: "Receipt") -> str | None:
    """Call it after a change. Starts `reconcile/unattended.py` if need be, and returns the warning that still holds."""
    return _see_to_reconciler(connection, receipt.get("warning")) if receipt["ids"] else receipt.get("warning")


def _see_to_reconciler(connection: Connection, warning: str | None) -> str | None:
    """`warning` holds if there is nothing to do."""
    home = connection.home
    if connection.shared_daemon or home.daemon_is_listening():
        return warning
    from jobtracker.queries.health import START_ONE, disk_warning
    from jobtracker.store.ownership import other_owner

    if other_owner(home):
        return warning
    # Within a job, it would end with that job.
    if "JOBTRACKER_JOB_ID" in os.environ:
        return disk_warning(home) or (f"No reconciler is at work. {START_ONE}" if _is_silent(home) else None)
    try:
        _start(connection)
    except OSError as error:
        return f"No reconciler could be started: {error.strerror}. Start `jobtracker daemon`."
    problem = home.last_heartbeat().get("problem")
    return disk_warning(home) or (f"The reconciler could not work on cluster jobs: {problem}." if problem else None)


def revive(connection: Connection) -> None:
    """For a command that only looks: if the reconciler of unfinished batch jobs has gone, start another."""
    home = connection.home
    with suppress(OSError), os.scandir(home.environments) as unfinished:
        if any(unfinished) and not home.daemon_is_listening() and _is_silent(home):
            _see_to_reconciler(connection, None)


def _is_silent(home: Home) -> bool:
    return abs(clock() - home.last_heartbeat().get("at", 0)) > _SILENCE


def _start(connection: Connection) -> None:
    """It is handed its lock, so that a burst of submissions starts only one."""
    import subprocess

    home, config = connection.home, connection.config_name or os.environ.get("JOBTRACKER_CONFIG")
    with open(home.root / "unattended.lock", "ab", buffering=0) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        # It leaves this folder, which may be removed or unmounted.
        paths = {"JOBTRACKER_HOME": str(home.root)} | ({"JOBTRACKER_CONFIG": _absolute(config)} if config else {})
        if kubeconfigs := os.environ.get("KUBECONFIG"):
            paths["KUBECONFIG"] = os.pathsep.join(map(_absolute, filter(None, kubeconfigs.split(os.pathsep))))
        with open(home.root / "unattended.log", "wb") as log:
            started = subprocess.Popen(
                [sys.executable, "-P", "-m", "jobtracker.reconcile.unattended", str(lock.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env=os.environ | paths,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        lock.truncate(0)
        lock.write(b"%d\n" % started.pid)


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))
