"""Check the set-up, and say how to mend each thing that is wrong. Asking a daemon needs none of the libraries."""

from collections.abc import Iterator

from jobtracker.config.files import read_config
from jobtracker.domain.errors import TrackerError
from jobtracker.files.home import Home
from jobtracker.service.context import Context
from jobtracker.service.doctor.finding import WARN, Finding


def examine(home: Home, config_name: str | None) -> Iterator[Finding]:
    """Check this machine's config, brokers, disk, store and reconciler, and then the cluster."""
    from jobtracker.service.doctor.site import examine_site

    return examine_site(home, config_name)


def examine_for_admin(context: Context) -> Iterator[Finding]:
    """In a daemon: `examine`, with the config file that it has loaded, as that file is now."""
    context.require_admin("have the daemon check its set-up")
    loaded = context.config_file
    try:
        has_changed = read_config(loaded.path).text != loaded.text
    except TrackerError:
        has_changed = True
    if has_changed:
        detail = "the daemon still uses an earlier version of the file; what follows is of the file as it is now"
        yield Finding("config", WARN, detail, "Once it passes, send the daemon SIGHUP: `systemctl reload jobtracker`.")
    yield from examine(context.home, loaded.path)
