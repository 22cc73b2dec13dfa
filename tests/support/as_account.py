"""Run the command line as the account `games`. All is imported first, since only root may be able to read it."""

import os
import pkgutil
import pwd
from importlib import import_module

from jobtracker import cli, reconcile, service, store

ACCOUNT = pwd.getpwnam("games")


def main():
    for package in (cli, reconcile, service, store):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    for name in ("shlex", "tomllib"):
        import_module(name)
    os.setgroups([])
    os.setgid(ACCOUNT.pw_gid)
    os.setuid(ACCOUNT.pw_uid)
    cli.main()
