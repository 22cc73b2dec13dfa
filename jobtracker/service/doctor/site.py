"""The checks that are made where the store is, with this process's environment and credentials."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing

from jobtracker.config.files import read_config
from jobtracker.config.model import Config, check_config
from jobtracker.config.pipeline import Receiver
from jobtracker.domain.errors import TrackerError, plural
from jobtracker.domain.units import GIB, MIB, SECOND, format_duration
from jobtracker.files import disk
from jobtracker.files.home import Home, clock
from jobtracker.queries.health import (
    QUIET_TOO_LONG,
    START_ONE,
    has_queued_cluster_jobs,
    pruning_advice,
    standing_faults,
    unattended_warning,
)
from jobtracker.queries.view import StoreView
from jobtracker.reconcile.cluster_health import needs_cluster
from jobtracker.service.doctor.brokers import examine_brokers
from jobtracker.service.doctor.cluster import examine_cluster
from jobtracker.service.doctor.finding import FAIL, OK, WARN, Finding, failure
from jobtracker.service.doctor.queue import examine_pause
from jobtracker.service.doctor.settings import examine_settings
from jobtracker.service.doctor.usage import examine_prometheus
from jobtracker.store import lookups, replay
from jobtracker.store.connection import explain
from jobtracker.store.filesystem import filesystem_under, nearest_folder, network_warning

_PLAIN_HEADERS = ("accept", "content-type", "user-agent")


def examine_site(home: Home, config_name: str | None) -> Iterator[Finding]:
    config = Config()
    try:
        file = read_config(config_name)
        config = check_config(file)
        yield Finding("config", OK, file.path or "none; the defaults apply")
        yield from (Finding("config", WARN, text) for text in file.notes)
    except TrackerError as error:
        yield failure("config", error)
    yield from examine_settings(config)
    yield from _secrets(config)
    yield from _open_receivers(config)
    yield from examine_brokers(config, home)
    yield from examine_prometheus(config.usage)
    yield from _filesystem(home)
    yield _disk_space(home, config.store.reserve or 0)
    pin, is_needed = None, needs_cluster(config) or bool(config.intake)
    try:
        with closing(StoreView(home)) as view:
            count = lookups.last_number(view.db) if view.db else 0
            yield Finding("store", OK, f"{home.database}, {plural(count, 'submission')}")
            yield _reconciler(view)
            yield from examine_pause(view, clock())
            pin = replay.pinned_cluster(view.db) if view.db else None
            is_needed |= bool(pin) or has_queued_cluster_jobs(view)
    except (TrackerError, sqlite3.Error) as error:
        yield failure("store", error if isinstance(error, TrackerError) else explain(error, home.database))
    yield from examine_cluster(config, pin, needed=is_needed)


def _secrets(config: Config) -> Iterator[Finding]:
    settings = {f"notify.{name}": [one.url, *one.headers.values()] for name, one in config.notify.items()}
    if config.usage.prometheus:
        settings["usage.prometheus"] = [config.usage.prometheus, *config.usage.prometheus_headers.values()]
    for name, values in (settings | ({"intake": [config.intake.url]} if config.intake else {})).items():
        try:
            for value in values:
                value.reveal()
                yield from (Finding(name, WARN, text) for text in value.notes())
        except TrackerError as error:
            yield failure(name, error)


def _open_receivers(config: Config) -> Iterator[Finding]:
    if not (config.server.socket or config.server.listen):
        return
    for name, receiver in config.notify.items():
        if name not in config.access.receivers and _holds_secret(receiver):
            yield Finding(
                f"notify.{name}",
                WARN,
                "it holds a secret, and every user of the daemon may send to it",
                f'List who may, as access.receivers.{name}; ["*"] says that everyone is meant.',
            )


def _holds_secret(receiver: Receiver) -> bool:
    """Nothing marks a secret, so only a bare HTTP address with well-known headers counts as having none."""
    url = receiver.url
    if url.file or url.env or not re.fullmatch("https?://[^@?]*", url.text):
        return True
    return any(name.lower() not in _PLAIN_HEADERS for name in receiver.headers)


def _filesystem(home: Home) -> Iterator[Finding]:
    folder, kind = nearest_folder(home.root), filesystem_under(home.root)
    if warning := network_warning(home.root):
        yield failure("filesystem", warning)
    elif not os.access(folder, os.W_OK):
        yield Finding("filesystem", FAIL, f"you may not write to {folder}", "Name another folder with --home.")
    else:
        yield Finding("filesystem", OK, f"{kind}, which is local")


def _disk_space(home: Home, reserve: int) -> Finding:
    spaces = [disk.space_at(nearest_folder(folder), reserve) for folder in (home.root, home.logs)]
    space = min(spaces, key=lambda space: space.free - space.reserve)
    figures = f"{_size(space.free)} free, of which {_size(space.reserve)} is the reserve"
    cause = disk.shortage(home, reserve)
    if not cause and not any(space.lack(2) for space in spaces):
        return Finding("disk space", OK, figures)
    remedy = f"Make room, or lower store.reserve. {pruning_advice(home)}".strip()
    if cause:
        return Finding("disk space", FAIL, f"no job starts and logs may be cut short: {cause}; {figures}", remedy)
    return Finding("disk space", WARN, figures, remedy)


def _size(size: int) -> str:
    if size < MIB:
        return f"{size / 1024:.0f} KiB"
    return f"{size / GIB:.1f} GiB" if size >= GIB else f"{size / MIB:.1f} MiB"


def _reconciler(view: StoreView) -> Finding:
    home, now = view.home, clock()
    quiet = now - beat["at"] if (beat := home.last_heartbeat()) else None
    last = (
        "no pass has run"
        if quiet is None
        else f"the last pass was {format_duration(max(quiet, 0) // SECOND * SECOND)} ago"
    )
    problems = " ".join(standing_faults(beat)) or beat.get("problem")
    if problems and quiet is not None and quiet <= QUIET_TOO_LONG:
        return Finding("reconciler", FAIL, f"it reports: {problems}", "Mend that where the reconciler runs.")
    if quiet is not None and quiet <= QUIET_TOO_LONG:
        return Finding("reconciler", OK, f"a daemon is running; {last}" if home.daemon_is_listening() else last)
    return Finding("reconciler", FAIL if unattended_warning(view, now) else WARN, last, START_ONE)
