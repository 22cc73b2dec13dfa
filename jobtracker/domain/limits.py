"""The limits on size, nesting and grace. docs/reference.md states them."""

from jobtracker.domain.units import MINUTE, SECOND, Millis

KIB = 1024

MAX_FILE_BYTES = 8 * KIB * KIB
MAX_REQUEST_BYTES = 16 * KIB * KIB
REQUEST_TOO_LARGE = f"The request is larger than the limit of {MAX_REQUEST_BYTES // 2**20} MiB. Split it."
MAX_CONFIG_BYTES = KIB * KIB
MAX_JOB_BYTES = 512 * KIB
# Linux refuses to start a program with a longer argument or variable.
MAX_TEXT_BYTES = 128 * KIB - 1
MAX_RESULT_BYTES = 256 * KIB
MAX_VALUES = 250_000
MAX_DEPTH = 40
MAX_JOBS_AT_ONCE = 10_000
DEFAULT_MAX_COLLECT = KIB**3
MAX_CODE_FILES, MAX_COLLECTED_FILES = 100_000, 10_000
# What one request carries of a snapshot, or of collected files.
PIECE_BYTES = 4 * KIB * KIB
DEFAULT_PAGE, LARGEST_PAGE = 100, 10_000
LARGEST_NUMBER = 10**15 - 1

DEFAULT_GRACE = 30 * SECOND
# A job runs on through its grace, so a site that limits time also limits that.
MAX_GRACE_UNDER_MAX_TIME = 10 * MINUTE


def depth_of(value: object) -> int:
    """How deeply lists and maps are nested, counted no further than just past the limit."""
    level, depth = [value], 0
    while depth <= MAX_DEPTH and (nested := [item for item in level if isinstance(item, dict | list)]):
        level = [child for item in nested for child in (item.values() if isinstance(item, dict) else item)]
        depth += 1
    return depth


def time_to_drain(grace: Millis) -> Millis:
    """How long the reader of a pipe is spared SIGTERM when its command has ended, as in `exec > >(tee log)`.

    It ends by itself once it has passed on what was written. This time is a part of the grace.
    """
    return min(grace // 2, 10 * SECOND)
