"""Run the command line, and die by SIGKILL at the first step of a pass at which this store has not died yet."""

import os
import signal
from contextlib import contextmanager
from pathlib import Path

from jobtracker import cli
from jobtracker.backends.kubernetes.connection.api import Api
from jobtracker.backends.local.backend import LocalBackend
from jobtracker.files.archive import LogWriter
from jobtracker.store.writer import Store

DIED_AT = Path("died-at")


def die_once(step):
    DIED_AT.touch()
    if step not in DIED_AT.read_text().splitlines():
        with DIED_AT.open("a") as file:
            file.write(f"{step}\n")
        os.kill(os.getpid(), signal.SIGKILL)


def die_around(kind, method, describe=lambda *_: ""):
    original = getattr(kind, method)

    def around(self, *arguments, **options):
        step = describe(*arguments)
        if step is not None:
            die_once(f"before {method} {step}")
        result = original(self, *arguments, **options)
        if step is not None:
            die_once(f"after {method} {step}")
        return result

    setattr(kind, method, around)


def die_around_commits():
    original = Store.transaction

    @contextmanager
    def transaction(store, *arguments):
        with original(store, *arguments) as opened:
            before = store.last_seq()
            yield opened
            opened.flush()
            kinds = {kind for (kind,) in store.db.execute("SELECT type FROM events WHERE seq > ?", [before])}
            for kind in sorted(kinds):
                die_once(f"before committing {kind}")
        for kind in sorted(kinds)[:1]:
            die_once(f"after committing {kind}")

    Store.transaction = transaction


def main():
    die_around(Api, "call", lambda verb, resource, *_: None if verb == "GET" else f"{verb} {resource}")
    die_around(LogWriter, "write", lambda data: "" if data else None)
    die_around(LogWriter, "seal")
    for name in ("create", "release", "read_logs", "reap"):
        die_around(LocalBackend, name)
    die_around_commits()
    cli.main()
