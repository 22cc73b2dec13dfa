"""`doctor`."""

import sys

import click

from jobtracker.cli.options import as_json, connected
from jobtracker.cli.output import paint, print_json
from jobtracker.client.connection import Connection
from jobtracker.formats.terminal import printable


@click.command()
@as_json
@connected
def doctor(connection: Connection, as_json: bool) -> None:
    """Check the config, the store, the reconciler, brokers, credentials, each permission, and a job in a dry run.

    A running daemon makes the checks itself, for its own account and admins. Exits 1 if something fails.
    """
    from jobtracker.client.doctor import findings_for
    from jobtracker.service.doctor.finding import FAIL

    findings = list(findings_for(connection))
    if as_json:
        print_json([finding._asdict() for finding in findings])
    else:
        for check, status, detail, remedy in findings:
            print(f"{paint(f'{status:4}', status)}  {check}: {printable(detail)}")
            if remedy:
                print(f"      {printable(remedy)}")
    sys.exit(int(any(finding.status == FAIL for finding in findings)))
