"""Keep a private store's jobs going where no daemon does. Tools that speak Slurm submit, and then only look."""

import fcntl
import os
import subprocess
import sys

from jobtracker.client.connection import Connection
from jobtracker.domain.requests.jobs import Receipt


def keep_going(connection: Connection, receipt: Receipt) -> str | None:
    """Call it after a change. Starts `reconcile/unattended.py` if need be, and returns the warning that still holds."""
    home = connection.home
    if not receipt["ids"] or connection.shared_daemon or home.daemon_is_listening():
        return receipt.get("warning")
    from jobtracker.queries.health import disk_warning
    from jobtracker.store.ownership import other_owner

    # Within a local job it would end with that job, whose own reconciler is at work anyway.
    if os.environ.get("JOBTRACKER_RESULT", "").startswith(f"{home.attempts}/"):
        return disk_warning(home)
    if other_owner(home):
        return receipt.get("warning")
    try:
        _start(connection)
    except OSError as error:
        return f"No reconciler could be started: {error.strerror}. Start `jobtracker daemon`."
    problem = home.last_heartbeat().get("problem")
    return disk_warning(home) or (f"The reconciler could not work on cluster jobs: {problem}." if problem else None)


def _start(connection: Connection) -> None:
    """It is handed its lock, so that a burst of submissions starts only one."""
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
