"""Lists of jobs and of an array's tasks, as Slurm writes them."""

import re
from collections.abc import Iterable, Sequence

from jobtracker.domain.arrays import MAX_TASKS, format_array, parse_array
from jobtracker.domain.errors import UserError
from jobtracker.domain.hostlists import split_list
from jobtracker.domain.states import JobId

MOST_IDS = 2 * MAX_TASKS


def expand_ids(texts: Iterable[str]) -> list[JobId]:
    """Each text has ids like `12`, `12_3` and `12_[1-4]`, with commas between them."""
    ids: list[JobId] = []
    for item in (item for text in texts for item in split_list(text)):
        if match := re.fullmatch(r"([0-9]{1,15})_\[(.*)\]", item):
            number = int(match[1])
            ids += (JobId(number, task) for task in parse_array(match[2]).indexes)
        else:
            ids.append(JobId.parse(item))
        if len(ids) > MOST_IDS:
            raise UserError(f"The list has more than {MOST_IDS:,} ids. Name whole arrays, or ask in several parts.")
    return ids


def format_tasks(tasks: Sequence[int]) -> str:
    """`tasks` are in order. As in Slurm, only a long list of even steps is written with its step."""
    first, last, count = tasks[0], tasks[-1], len(tasks)
    if count == last - first + 1:
        return str(first) if count == 1 else f"{first}-{last}"
    step = tasks[1] - first
    if count > 5 and last - first > 10 and list(tasks) == list(range(first, last + 1, step)[: count + 1]):
        return f"{first}-{last}:{step}"
    return format_array(tasks)
