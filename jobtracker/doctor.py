"""Check the set-up, and say how to mend each thing that is wrong."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, NamedTuple

from jobtracker.config.files import read_config
from jobtracker.config.model import Config, check_config
from jobtracker.domain import events as ev
from jobtracker.domain.errors import TrackerError, plural
from jobtracker.domain.spec import KUBERNETES
from jobtracker.domain.units import GIB, MIB, SECOND, format_duration
from jobtracker.home import Home, clock
from jobtracker.reading.health import QUIET_TOO_LONG, START_ONE, reconciler_warning
from jobtracker.reading.source import Source
from jobtracker.store import agenda, replay
from jobtracker.store.connection import explain
from jobtracker.store.filesystem import filesystem_under, nearest_folder, network_warning

if TYPE_CHECKING:
    from jobtracker.backends.kubernetes.api import Api
    from jobtracker.client import Client

OK, WARN, FAIL = "ok", "warn", "fail"
_LOW_DISK, _NO_DISK = GIB, 50 * MIB


class Finding(NamedTuple):
    check: str
    status: str
    detail: str
    remedy: str | None = None


def examine_daemon(daemon: "Client") -> Iterator[Finding]:
    try:
        status = daemon.status()
    except TrackerError as error:
        yield _failure("daemon", error)
        return
    yield Finding("daemon", OK, f"{daemon.address} runs {status['version']} and knows you as {status['user']}")
    if status["warning"]:
        yield Finding(
            "reconciler", FAIL, status["warning"], "Ask an admin to run `jobtracker doctor` as the daemon's account."
        )


def examine(home: Home, config_name: str | None) -> Iterator[Finding]:
    config = Config()
    try:
        file = read_config(config_name)
        config = check_config(file)
        yield Finding("config", OK, file.path or "none; the defaults apply")
    except TrackerError as error:
        yield _failure("config", error)
    yield from _secrets(config)
    yield from _disk(home)
    pin, needs_cluster = None, config.defaults.backend == KUBERNETES or bool(config.cluster.model_fields_set)
    try:
        with closing(Source(home)) as source:
            count = source.value("SELECT max(number) FROM submissions") or 0
            yield Finding("store", OK, f"{home.database}, {plural(count, 'submission')}")
            yield _reconciler(source)
            history = replay.read_stream(source.db, agenda.STORE_STREAM) if source.db else []
            pin = next((one.event.target for one in reversed(history) if isinstance(one.event, ev.ClusterPinned)), None)
            needs_cluster |= bool(pin or source.rows("SELECT 1 FROM jobs WHERE lane LIKE '[\"kubernetes\"%' LIMIT 1"))
    except (TrackerError, sqlite3.Error) as error:
        yield _failure("store", error if isinstance(error, TrackerError) else explain(error, home.database))
    yield from _cluster(config, pin, needed=needs_cluster)


def _failure(check: str, error: TrackerError) -> Finding:
    cause, _, remedy = str(error).rpartition(". ")
    return Finding(check, FAIL, cause or remedy, remedy if cause else None)


def _secrets(config: Config) -> Iterator[Finding]:
    settings = {f"notify.{name}": [one.url, *one.headers.values()] for name, one in config.notify.items()}
    for name, values in (settings | ({"intake": [config.intake.url]} if config.intake else {})).items():
        try:
            for value in values:
                value.reveal()
        except TrackerError as error:
            yield _failure(name, error)


def _disk(home: Home) -> Iterator[Finding]:
    folder, kind = nearest_folder(home.root), filesystem_under(home.root)
    if warning := network_warning(home.root):
        yield _failure("filesystem", TrackerError(warning))
    elif not os.access(folder, os.W_OK):
        yield Finding("filesystem", FAIL, f"you may not write to {folder}", "Name another folder with --home.")
    else:
        yield Finding("filesystem", OK, f"{kind}, which is local")
    free = shutil.disk_usage(folder).free
    status = OK if free >= _LOW_DISK else WARN if free >= _NO_DISK else FAIL
    remedy = None if status == OK else "Make room; `jobtracker store prune` removes old logs."
    yield Finding("disk space", status, f"{free / GIB:.1f} GiB free", remedy)


def _reconciler(source: Source) -> Finding:
    home, now = source.home, clock()
    quiet = now - beat["at"] if (beat := home.last_beat()) else None
    last = (
        "no pass has run"
        if quiet is None
        else f"the last pass was {format_duration(max(quiet, 0) // SECOND * SECOND)} ago"
    )
    if beat.get("problem") and quiet is not None and quiet <= QUIET_TOO_LONG:
        return Finding("reconciler", FAIL, f"it reports: {beat['problem']}", "Mend that where the reconciler runs.")
    if quiet is not None and quiet <= QUIET_TOO_LONG:
        return Finding("reconciler", OK, f"{'a daemon is running; ' * home.daemon_is_listening()}{last}")
    return Finding("reconciler", FAIL if reconciler_warning(source, now) else WARN, last, START_ONE)


def _cluster(config: Config, pin: str | None, *, needed: bool) -> Iterator[Finding]:
    from jobtracker.backends.contract import BlockedError
    from jobtracker.backends.kubernetes.api import Api, ApiError

    try:
        with closing(Api(config.cluster.namespace, config.cluster.context)) as api:
            if pin not in (None, api.target):
                yield _failure("cluster", TrackerError(f"{agenda.pinned_elsewhere(pin, api.target)}."))
                return
            findings = list(_permissions(api, config))
            yield Finding("credentials", OK, f"accepted by {api.target}")
            yield from findings
    except (BlockedError, ApiError) as error:
        unused = not needed and "there is no kubeconfig" in str(error)
        remedy = "Local jobs need none." if unused else "Check that `kubectl get jobs` works with the same KUBECONFIG."
        yield Finding("credentials", WARN if unused else FAIL, str(error), remedy)


def _permissions(api: "Api", config: Config) -> Iterator[Finding]:
    from jobtracker.backends.kubernetes.permissions import NAMESPACE_ROLE, NEEDS, VOLUMES_ROLE, missing_verbs

    has_static = any(volume.persistent_volume is not None for volume in config.volume.values())
    for need in NEEDS:
        check = f"RBAC {need.resource}{'' if need.role == NAMESPACE_ROLE else ' (cluster)'}"
        if not (missing := missing_verbs(api, need)):
            yield Finding(check, OK, need.verbs)
            continue
        status = FAIL if need.only_for is None or (has_static and need.role == VOLUMES_ROLE) else WARN
        detail = f"cannot {', '.join(missing)}" + (f"; needed for {need.only_for}" if need.only_for else "")
        yield Finding(check, status, detail, f"Have systemd/rbac/{need.role} applied.")
