"""`daemon`, `reconcile` and `web`."""

import click

from jobtracker.cli.options import connected, parsed
from jobtracker.cli.output import note, warn
from jobtracker.client.connection import Connection
from jobtracker.domain.errors import TrackerError, UserError


@click.command()
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text", help="Of its own log, on stderr.")
@click.option("--json", "as_json", is_flag=True, help="The same as --log-format json.")
@connected
def daemon(connection: Connection, log_format: str, as_json: bool) -> None:
    """Reconcile for ever. SIGHUP reloads the config; stopping it stops no job."""
    from jobtracker.store.ownership import check_owners, warning_to_root

    warn(warning_to_root(connection.home))
    check_owners(connection.home, for_writing=True)
    from jobtracker.daemon.log_format import log_to_stderr
    from jobtracker.daemon.main import Daemon

    log_to_stderr(as_json=as_json or log_format == "json")
    Daemon(connection.home, connection.config_name).run()


@click.command()
@click.option("--dry-run", is_flag=True, help="Say what a pass would do next, and do nothing.")
@click.option("--until-idle", is_flag=True, help="Go on until no job is running or able to start, and all is reaped.")
@connected
def reconcile(connection: Connection, dry_run: bool, until_idle: bool) -> None:
    """Make one pass, as from cron. If another reconciler is at work, do nothing."""
    if dry_run and until_idle:
        raise UserError("--dry-run changes nothing, so it would never become idle. Give one of the two.")
    from jobtracker.store.damage import refuse_if_damaged
    from jobtracker.store.ownership import warning_to_root

    config = connection.checked_config()
    refuse_if_damaged(connection.home)
    connection.require_own_store()
    if not dry_run:
        warn(warning_to_root(connection.home))
    if not (dry_run or until_idle):
        # Looked at first, because loading what a pass needs takes a moment.
        with connection.home.lock() as taken:
            if not taken:
                return
    import logging

    from jobtracker.daemon.log_format import log_to_stderr
    from jobtracker.reconcile import preview
    from jobtracker.reconcile.command_passes import CommandPasses

    log_to_stderr(as_json=False)
    # Its warning would only repeat the error below.
    logging.getLogger("jobtracker.reconcile.cluster_health").disabled = True
    if dry_run:
        steps, problem = preview.dry_run(connection.home, config)
        print("\n".join(steps) or "nothing to do")
    else:
        passes = CommandPasses(connection.home, config)
        try:
            if until_idle:
                passes.until_idle()
            elif passes.try_pass():
                passes.settle()
        finally:
            passes.finish()
        problem = passes.problem
    if problem:
        raise TrackerError(f"Cluster jobs are on hold: {problem}. `jobtracker doctor` checks the set-up.")


@click.command()
@click.option("--listen", metavar="HOST:PORT", default="127.0.0.1:8750", show_default=True, help="Where to serve it.")
@click.option("--allow-changes", is_flag=True, help="Let a token change and submit jobs, as on a daemon's port.")
@connected
def web(connection: Connection, listen: str, allow_changes: bool) -> None:
    """Serve the web page for a private store. It asks for a token, and by default only reads."""
    import signal
    from contextlib import closing

    from jobtracker.config.team import check_address
    from jobtracker.daemon.log_format import log_to_stderr
    from jobtracker.reconcile.metrics import Metrics
    from jobtracker.web.server import serve_tcp
    from jobtracker.web.state import Listener, ServerState

    parsed("--listen", check_address, listen)
    config = connection.checked_config()
    connection.require_own_store()
    log_to_stderr(as_json=False)
    stops = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    server_state = ServerState(connection.home, connection.config_file, config, Metrics(connection.home))
    listener = Listener.TCP if allow_changes else Listener.TCP_READ_ONLY
    with closing(server_state), serve_tcp(server_state, listen, config.server, listener) as url:
        print(url, flush=True)
        note("sign in with a token from `jobtracker token create`")
        signal.sigwait(stops)
