"""Which attempt has which of the machine's GPUs.

Admission only counts them, and may give up on work that still runs, as after a forced cancel. So each claim is a file
beside the attempt's ledger, and stands for as long as any of its processes may run. Only the reconciler writes them.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from jobtracker.backends.contract import BlockedError
from jobtracker.backends.local import orphans, processes
from jobtracker.backends.local.ledger import Ledger
from jobtracker.domain.errors import plural
from jobtracker.domain.facts import Outlook, Wait
from jobtracker.domain.job import Job
from jobtracker.domain.local_gpus import notation_of
from jobtracker.domain.states import Reason
from jobtracker.files.archive import files_in
from jobtracker.files.home import Home, replace_file


def claim(home: Home, job: Job, offered: Sequence[str]) -> list[str]:
    """The first of the `offered` GPUs that are free. Raises BlockedError if there are too few."""
    ledger, wanted = Ledger(home, job.key, job.attempt.number), job.spec.gpus
    with suppress(FileNotFoundError):
        if ledger.read()[0]:
            # A restored store is taking over an attempt that has begun.
            return ledger.gpus.read_text().split()
    if wanted > len(offered):
        cause = f"it asks for {plural(wanted, 'GPU')}, and `[local] gpus` now has {len(offered)}"
        raise BlockedError(Wait(Reason.CONTAINER_CONFIG, cause, Outlook.HOPELESS))
    held = dict(_held_by_others(home, ledger))
    free = [gpu for gpu in offered if not any(_may_be_the_same(gpu, other) for other in held)]
    if len(free) < wanted:
        holders = ", ".join(sorted(set(held.values())))
        raise BlockedError(Wait(Reason.STARTING, f"waiting for GPUs that are still held by job {holders}"))
    replace_file(ledger.gpus, "\n".join(free[:wanted]).encode(), durable=True)
    return free[:wanted]


def _held_by_others(home: Home, own: Ledger) -> Iterator[tuple[str, str]]:
    """Each GPU, with its job's id."""
    for path in files_in(home.attempts, ".gpus"):
        key, _, attempt = path.stem.rpartition(".")
        with suppress(FileNotFoundError):
            if path != own.gpus and _may_run(Ledger(home, key, int(attempt))):
                yield from ((gpu, key.rpartition("-")[0].replace("-", "_")) for gpu in path.read_text().split())


def _may_run(ledger: Ledger) -> bool:
    if not ledger.path.exists():
        # Its creation was cut off, and will claim afresh.
        return False
    entries, supervised = ledger.read()
    if "ended_at" not in entries and (supervised or not entries or orphans.find(ledger, entries)):
        return True
    # What an interactive job has left behind is stopped only as the attempt is reaped.
    return os.path.exists(ledger.work) and bool(processes.with_variable(f"JOBTRACKER_RESULT={ledger.result}"))


def _may_be_the_same(one: str, other: str) -> bool:
    """The config may have gone from indexes to UUIDs, or back, and neither tells which GPU the other names."""
    return one == other or notation_of(one) != notation_of(other)
