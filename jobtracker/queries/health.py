"""Whether anything is looking after the jobs, and has the room to."""

from jobtracker.domain.units import MIB, MINUTE, Millis, format_duration
from jobtracker.files import disk
from jobtracker.files.archive import largest_logs
from jobtracker.files.home import Heartbeat, Home
from jobtracker.queries.view import StoreView

QUIET_TOO_LONG = 5 * MINUTE
START_ONE = "Start `jobtracker daemon`, or run `jobtracker reconcile` from cron."


def disk_warning(home: Home) -> str | None:
    """What is wrong, if the disk is down to its reserve."""
    cause = disk.shortage(home)
    return cause and f"No job starts and logs may be cut short: {cause}. {disk.REMEDY}"


def pruning_advice(home: Home) -> str:
    """Which logs to remove for the most room. Empty if none is worth it."""
    if not (largest := [(size, job) for size, job in largest_logs(home, 3) if size >= MIB]):
        return ""
    sizes = ", ".join(f"job {job} ({size / MIB:,.1f} MiB)" for size, job in largest)
    return (
        f"The largest recent logs: {sizes}. `jobtracker store prune {largest[0][1]}` removes one whose job has ended."
    )


def reconciler_warning(view: StoreView, now: Millis) -> str | None:
    """What is wrong, if the disk is short, or if jobs wait and nothing is likely to move them."""
    return disk_warning(view.home) or unattended_warning(view, now)


def unattended_warning(view: StoreView, now: Millis) -> str | None:
    """What is wrong, if jobs wait and no reconciler is at work on them."""
    beat = view.home.last_heartbeat()
    if beat and not beat["problem"] and now - beat["at"] <= QUIET_TOO_LONG:
        return None
    if not _has_work(view):
        return None
    if not beat:
        return None if view.home.daemon_is_listening() else f"Jobs wait, and no reconciler has run yet. {START_ONE}"
    quiet = now - beat["at"]
    if quiet > QUIET_TOO_LONG:
        return f"Jobs wait, and no reconciler has run for {format_duration(quiet // MINUTE * MINUTE)}. {START_ONE}"
    return f"The reconciler cannot work on cluster jobs: {beat['problem']}."


def stopped_daemon_warning(view: StoreView) -> str | None:
    """For a live view, which should not take minutes to notice. A pass from cron or a command clears it."""
    if view.home.last_heartbeat().get("by_daemon") and not view.home.daemon_is_listening() and _has_work(view):
        return f"The daemon has stopped, so no job starts and none is seen to end. {START_ONE}"
    return None


def _has_work(view: StoreView) -> bool:
    phases = "'queued', 'live', 'blocked', 'delayed', 'clearing'"
    return bool(view.rows(f"SELECT 1 FROM jobs WHERE phase IN ({phases}) LIMIT 1"))


def standing_faults(beat: Heartbeat) -> list[str]:
    """A sentence for each fault that makes the daemon unhealthy. Jobs sit out a cluster that is merely out of reach."""
    parts, faults = beat.get("parts", {}), []
    if (cluster := parts.get("cluster")) and cluster["refused"]:
        faults.append(f"The cluster's credentials do not work: {cluster['message'].rstrip('.')}.")
    if intake := parts.get("intake"):
        faults.append(f"The intake takes no jobs: {intake['message'].rstrip('.')}.")
    return faults


def has_queued_cluster_jobs(view: StoreView) -> bool:
    return bool(view.rows("SELECT 1 FROM jobs WHERE lane LIKE '[\"kubernetes\"%' LIMIT 1"))
