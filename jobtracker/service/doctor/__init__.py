"""Check the set-up, and say how to mend each thing that is wrong. Asking a daemon needs none of the libraries."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing

from jobtracker.config.files import read_config
from jobtracker.config.model import Config, check_config
from jobtracker.config.pipeline import Receiver
from jobtracker.domain.errors import TrackerError, plural
from jobtracker.domain.requests.history import HistoryRequests
from jobtracker.domain.spec import KUBERNETES
from jobtracker.domain.units import GIB, MIB, SECOND, format_duration
from jobtracker.files import disk
from jobtracker.files.home import Home, clock
from jobtracker.queries.health import (
    QUIET_TOO_LONG,
    START_ONE,
    disk_warning,
    has_queued_cluster_jobs,
    idle_warning,
    pruning_advice,
)
from jobtracker.queries.view import StoreView
from jobtracker.service.doctor.finding import FAIL, OK, WARN, Finding, failure
from jobtracker.store import lookups, replay
from jobtracker.store.connection import explain
from jobtracker.store.filesystem import filesystem_under, nearest_folder, network_warning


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
