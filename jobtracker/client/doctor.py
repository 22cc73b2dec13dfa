"""Decide who makes `doctor`'s checks.

A daemon has the store, variables, kubeconfig and sandbox of its unit, none of which a shell has. So where there is one,
it is asked to check itself, and what could not be checked is said.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from jobtracker.client.connection import Connection
from jobtracker.client.http import HttpClient
from jobtracker.config.files import find_config
from jobtracker.domain.errors import DeniedError, TrackerError
from jobtracker.domain.requests import Route
from jobtracker.files.home import Home
from jobtracker.service.doctor import examine
from jobtracker.service.doctor.finding import FAIL, OK, WARN, Finding, failure

_DOCTOR, _HEALTH = Route("POST", "/v1/doctor", streams=False), Route("GET", "/v1/health", streams=False)
_UNCHECKED = "the daemon's config, store, brokers and cluster credentials"
_AS_THE_UNIT = (
    "As the unit's account, run `jobtracker doctor` with the variables that `systemctl show -p Environment jobtracker` "
    "lists: JOBTRACKER_HOME, JOBTRACKER_CONFIG, KUBECONFIG and HOME."
)


def findings_for(connection: Connection) -> Iterator[Finding]:
    home = connection.home
    try:
        shared = connection.shared_daemon
    except TrackerError as error:
        shared = None
        # Otherwise it is the config that cannot be read, which `examine` reports.
        if os.environ.get("JOBTRACKER_URL"):
            yield failure("daemon", error)
            return
    if shared:
        yield from _beside_shared_daemon(connection, shared)
    elif (private := HttpClient(str(home.private_socket))).is_up() and (found := _own_findings(private, connection)):
        detail = "it made the checks below, with its own config and variables; with --config, this shell makes them"
        yield Finding("daemon", OK, detail)
        yield from found
    else:
        yield from examine(home, connection.config_name)
        if _may_miss_a_unit(connection):
            detail = f"any store but {home.root}, which is empty; a systemd unit has another, and its own kubeconfig"
            yield Finding("not checked", WARN, detail, f"If there is a unit: {_AS_THE_UNIT}")


def _beside_shared_daemon(connection: Connection, daemon: HttpClient) -> Iterator[Finding]:
    # One who is refused is no admin. Of a daemon that does not answer, it may be its own account that asks.
    try:
        status = connection.history.status()
        may_be_admin = status["admin"]
    except TrackerError as error:
        status, may_be_admin = None, not isinstance(error, DeniedError)
        yield failure("daemon", error)
    if status:
        yield Finding("daemon", OK, f"{daemon.address} runs {status['version']} and knows you as {status['user']}")
        if status["admin"] and (found := _own_findings(daemon, connection)):
            yield from found
            if connection.config_name and (named := find_config(connection.config_name)) not in _configs_in(found):
                yield Finding("not checked", WARN, f"{named}, which is not the daemon's config", _AS_THE_UNIT)
            return
        # For the daemon's own store, `examine` reports the same.
        if not connection.home.daemon_is_listening() and (problem := status["warning"] or _ill_health(daemon)):
            yield Finding("reconciler", FAIL, problem, "Ask an admin to run `jobtracker doctor`.")
    if _has_store(connection.home):
        yield from examine(connection.home, connection.config_name)
    if not may_be_admin:
        yield Finding("not checked", WARN, _UNCHECKED, "An admin's `jobtracker doctor` checks those.")
    elif not _has_store(connection.home):
        detail = f"{_UNCHECKED}: it could not be asked, and there is no store in {connection.home.root}"
        yield Finding("not checked", WARN if status else FAIL, detail, _AS_THE_UNIT)


def _own_findings(daemon: HttpClient, connection: Connection) -> list[Finding]:
    """What the daemon finds itself. Empty if it cannot say, or if --config asks about a file for a store at hand."""
    if connection.config_name and _has_store(connection.home):
        return []
    try:
        answer = daemon.call(_DOCTOR, {})
    except TrackerError:
        return []
    return [Finding(one["check"], one["status"], one["detail"], one["remedy"]) for one in answer["findings"]]


def _configs_in(findings: list[Finding]) -> list[str]:
    return [finding.detail for finding in findings if finding.check == "config"]


def _ill_health(daemon: HttpClient) -> str | None:
    try:
        problem = daemon.call(_HEALTH, {})["cluster_problem"]
    except TrackerError as error:
        return str(error)
    return f"The cluster cannot be used: {problem}" if problem else None


def _may_miss_a_unit(connection: Connection) -> bool:
    """Whether this shell has a site's config, and for want of a unit's variables a store that was never used."""
    home, config = connection.home, find_config(connection.config_name)
    is_default = not os.environ.get("JOBTRACKER_HOME") and home.root == Home().root
    is_sites = config is not None and not Path(config).is_relative_to(os.path.expanduser("~"))
    return is_default and is_sites and not _has_store(home)


def _has_store(home: Home) -> bool:
    return any(map(os.path.exists, (home.database, home.high_water)))
