"""The reconciler that Slurm's commands start where there is no daemon. It ends when no job needs it, or a daemon comes.

A command that has stored a change starts one unless `unattended.lock` is held. So before it ends, it lets go of that
lock and looks once more: a change that came too late to be seen has then found the lock free.
"""

import fcntl
import os
import sys
import time

from jobtracker.config.files import read_config
from jobtracker.config.model import load_config
from jobtracker.domain.errors import TrackerError, UserError
from jobtracker.files.home import Home
from jobtracker.reconcile.command_passes import CommandPasses

# Receivers hear of jobs between shifts.
_SHIFT_SECONDS = 30


def look_after(home: Home, lock: int) -> None:
    """`lock` is the descriptor that holds the lock."""
    config = load_config(None)
    while not home.daemon_is_listening():
        passes = CommandPasses(home, config)
        try:
            if _work_a_shift(home, passes):
                fcntl.flock(lock, fcntl.LOCK_UN)
                if passes.is_done() or not _take(lock):
                    return
        finally:
            passes.finish()
        try:
            config = load_config(None)
        except UserError as error:
            print(f"The earlier config stays in force: {error}", file=sys.stderr)


def _work_a_shift(home: Home, passes: CommandPasses) -> bool:
    """Returns whether all is done. It ends early if the config changes."""
    until, began_with = time.monotonic() + _SHIFT_SECONDS, _config_fingerprint()
    while time.monotonic() < until and not home.daemon_is_listening() and _config_fingerprint() == began_with:
        passes.try_pass()
        if passes.is_done():
            return True
        passes.sleep_until_next_pass()
    return False


def _config_fingerprint() -> str | None:
    try:
        return read_config(None).fingerprint
    except UserError:
        return None


def _take(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


if __name__ == "__main__":
    os.set_inheritable(descriptor := int(sys.argv[1]), False)
    store_folder = Home()
    store_folder.expects_store = True
    try:
        look_after(store_folder, descriptor)
    except TrackerError as failure:
        sys.exit(f"Error: {failure}")
