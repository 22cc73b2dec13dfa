"""What is done to a local attempt besides running it: its code is put in place, it is signalled, its files are kept."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from jobtracker.backends.contract import code_not_sent
from jobtracker.backends.local.inside import LocalEntrance
from jobtracker.domain.channel import ChannelError
from jobtracker.domain.facts import Collected
from jobtracker.domain.job import Job
from jobtracker.files import disk, removal
from jobtracker.files.home import Home
from jobtracker.transfers.code import DamagedError, send_code
from jobtracker.transfers.collection import collect, describe_collection
from jobtracker.transfers.script import ScriptError


def unpack_code(home: Home, job: Job) -> None:
    entrance = LocalEntrance(home, job)
    assert job.spec.code
    if not disk.can_spare(home, job.spec.code.size):
        raise code_not_sent("the store's disk has no room to unpack it")
    try:
        send_code(partial(entrance.transfer, in_folder=False), entrance.work, home, job, 0)
    except DamagedError as error:
        raise code_not_sent(str(error), for_good=True) from None
    except (ScriptError, ChannelError) as error:
        raise code_not_sent(str(error)) from None


def keep_files(home: Home, job: Job, limit: int) -> Collected | None:
    """For an attempt whose work has ended."""
    why_not = ""
    if job.spec.collect and job.attempt.started_at is not None:
        try:
            collect(LocalEntrance(home, job).transfer, home, job, 0, limit)
        except (OSError, ChannelError) as error:
            why_not = f"its folder could not be read: {getattr(error, 'strerror', None) or error}"
    return describe_collection(home, job, why_not)


def remove_work(work: Path) -> None:
    """The job may have made folders that nobody may write to, as Go's cache is."""
    try:
        removal.remove(work)
    except PermissionError:
        for parent, folders, _ in os.walk(work):
            for folder in (Path(parent, name) for name in folders):
                with suppress(OSError):
                    folder.chmod(0o700) if not folder.is_symlink() else None
        removal.remove(work)
