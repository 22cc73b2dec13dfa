"""The `jobtracker` program."""

import gc
from typing import NoReturn

_ALLOCATIONS_PER_COLLECTION = 100_000


def main() -> NoReturn:
    # Most of a command's time goes to imports, which make no garbage to collect.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    from jobtracker import cli

    cli.main()


if __name__ == "__main__":
    main()
