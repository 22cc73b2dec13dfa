"""Check the set-up, and say how to mend each thing that is wrong. Asking a daemon needs none of the libraries."""

from collections.abc import Iterator

from jobtracker.domain.errors import TrackerError
from jobtracker.domain.requests.history import HistoryRequests
from jobtracker.files.home import Home
from jobtracker.queries.health import disk_warning
from jobtracker.service.doctor.finding import FAIL, OK, Finding, failure


def examine_daemon(daemon: HistoryRequests, address: str, home: Home) -> Iterator[Finding]:
    """Check a shared daemon, as far as one of its users can."""
    try:
        status = daemon.status()
    except TrackerError as error:
        yield failure("daemon", error)
        return
    yield Finding("daemon", OK, f"{address} runs {status['version']} and knows you as {status['user']}")
    # For the daemon's own account, `examine` reports a full disk.
    if status["warning"] and not (home.daemon_is_listening() and status["warning"] == disk_warning(home)):
        yield Finding(
            "reconciler", FAIL, status["warning"], "Ask an admin to run `jobtracker doctor` as the daemon's account."
        )


def examine(home: Home, config_name: str | None) -> Iterator[Finding]:
    """Check this machine's config, disk, store and reconciler, and then the cluster."""
    from jobtracker.service.doctor.site import examine_site

    return examine_site(home, config_name)
