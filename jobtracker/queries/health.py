"""Whether anything is looking after the jobs."""

from jobtracker.domain.units import MINUTE, Millis, format_duration
from jobtracker.queries.view import StoreView

QUIET_TOO_LONG = 5 * MINUTE
START_ONE = "Start `jobtracker daemon`, or run `jobtracker reconcile` from cron."


def reconciler_warning(view: StoreView, now: Millis) -> str | None:
    """What is wrong, if jobs wait and nothing is likely to move them."""
    beat = view.home.last_heartbeat()
    if beat and not beat["problem"] and now - beat["at"] <= QUIET_TOO_LONG:
        return None
    if not view.rows("SELECT 1 FROM jobs WHERE phase IN ('queued', 'live', 'blocked', 'delayed', 'clearing') LIMIT 1"):
        return None
    if not beat:
        return None if view.home.daemon_is_listening() else f"Jobs wait, and no reconciler has run yet. {START_ONE}"
    quiet = now - beat["at"]
    if quiet > QUIET_TOO_LONG:
        return f"Jobs wait, and no reconciler has run for {format_duration(quiet // MINUTE * MINUTE)}. {START_ONE}"
    return f"The reconciler cannot work on cluster jobs: {beat['problem']}."


def has_queued_cluster_jobs(view: StoreView) -> bool:
    return bool(view.rows("SELECT 1 FROM jobs WHERE lane LIKE '[\"kubernetes\"%' LIMIT 1"))
