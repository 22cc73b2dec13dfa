"""Names some of a job's pods."""

from collections.abc import Collection

from jobtracker.domain.arrays import format_array


def name_ranks(ranks: Collection[int]) -> str:
    return f"{'ranks' if len(ranks) > 1 else 'rank'} {format_array(ranks)}"
