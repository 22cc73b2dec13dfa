"""The `jobtracker` program, and Slurm's commands when it is run by a link of their name."""

import gc
import os
import sys
from typing import NoReturn

from jobtracker.slurm import COMMANDS

_ALLOCATIONS_PER_COLLECTION = 100_000


def main() -> NoReturn:
    # Most of a command's time goes to imports, which make no garbage to collect.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    if (called := os.path.basename(sys.argv[0])) in COMMANDS:
        sys.argv[1:1] = ["slurm", called]
    match sys.argv[1:]:
        # These need no click, and tools poll them. `srun` follows its job as `run` does.
        case ["slurm", command, *words] if command in COMMANDS and command != "srun":
            from jobtracker.slurm.running import run

            run(command, words)
    from jobtracker import cli

    cli.main()


if __name__ == "__main__":
    main()
