"""`doctor`."""

import os
import sys
from contextlib import suppress

import click

from jobtracker.cli.options import as_json, connected
from jobtracker.cli.output import paint, print_json
from jobtracker.client.connection import Connection
from jobtracker.domain.errors import TrackerError
from jobtracker.formats.terminal import printable


@click.command()
@as_json
@connected
def doctor(connection: Connection, as_json: bool) -> None:
    """Check the config, the store, the reconciler, the credentials, each permission, and a job in a dry run.

    Exits 1 if something fails.
    """
    from jobtracker.service.doctor import examine, examine_daemon
    from jobtracker.service.doctor.finding import FAIL

    daemon = None
    # A config that cannot be read is reported below.
    with suppress(TrackerError):
        daemon = connection.shared_daemon
    findings = list(examine_daemon(connection.history, daemon.address, connection.home)) if daemon else []
    if not daemon or any(map(os.path.exists, (connection.home.database, connection.home.high_water))):
        findings += examine(connection.home, connection.config_name)
    if as_json:
        print_json([finding._asdict() for finding in findings])
    else:
        for check, status, detail, remedy in findings:
            print(f"{paint(f'{status:4}', status)}  {check}: {printable(detail)}")
            if remedy:
                print(f"      {printable(remedy)}")
    sys.exit(int(any(finding.status == FAIL for finding in findings)))
