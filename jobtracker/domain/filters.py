"""The filters of `history`, which `report`, `cancel`, `suspend` and `resume` share: as typed, and as parsed."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypedDict, cast

from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.hostlists import expand_hosts, is_pattern
from jobtracker.domain.states import JobId, State, parse_reason, parse_state
from jobtracker.domain.times import parse_time
from jobtracker.domain.units import Millis

_MOST_VALUES = 10_000
_MOST_PATTERNS = 100
_LONGEST_VALUE = 2000


class FilterTexts(TypedDict, total=False):
    """Each filter's values, as they are typed or appear in a URL. Of `since` and `until`, only the first counts."""

    id: list[str]
    user: list[str]
    state: list[str]
    reason: list[str]
    account: list[str]
    name: list[str]
    label: list[str]
    node: list[str]
    image: list[str]
    exit_code: list[str]
    since: list[str]
    until: list[str]


FILTERS = tuple(FilterTexts.__annotations__)


class JobFilter(NamedTuple):
    """A job must match every field that is set: any one of its values, or for `labels`, all of them."""

    ids: Sequence[JobId] = ()
    users: Sequence[str] = ()
    # Each with a reason, for one of Slurm's names such as OUT_OF_MEMORY.
    states: Sequence[tuple[State, str | None]] = ()
    reasons: Sequence[str] = ()
    accounts: Sequence[str] = ()
    exit_codes: Sequence[int] = ()
    name_patterns: Sequence[str] = ()
    image_patterns: Sequence[str] = ()
    node_patterns: Sequence[str] = ()
    # A value of None matches any.
    labels: Sequence[tuple[str, str | None]] = ()
    since: Millis | None = None
    until: Millis | None = None

    @property
    def has_period(self) -> bool:
        return self.since is not None or self.until is not None


def parse_filters(texts: FilterTexts, now: Millis) -> JobFilter:
    """Keys that are no filter, such as a listing's `limit`, are passed over."""
    given = {name: cast(Mapping[str, list[str]], texts).get(name, []) for name in FILTERS}
    everything = [text for values in given.values() for text in values]
    if len(everything) > _MOST_VALUES or any(len(text) > _LONGEST_VALUE for text in everything):
        raise UserError(f"The filters have more than {_MOST_VALUES:,} values, or a very long one. Use fewer.")
    for name, values in given.items():
        refuse_empty(f"The filter {name}", values)
    since, until = (parse_time(given[name][0], now) if given[name] else None for name in ("since", "until"))
    if since is not None and until is not None and since > until:
        raise UserError("--since is later than --until. Swap them.")
    found = JobFilter(
        ids=[JobId.parse(text) for text in split_commas(given["id"])],
        users=split_commas(given["user"]),
        states=list(dict.fromkeys(map(parse_state, split_commas(given["state"])))),
        reasons=[parse_reason(text) for text in split_commas(given["reason"])],
        accounts=split_commas(given["account"]),
        exit_codes=[whole_number(text, "an exit code") for text in split_commas(given["exit_code"])],
        name_patterns=given["name"],
        image_patterns=given["image"],
        node_patterns=expand_hosts(given["node"], _MOST_VALUES),
        labels=list(map(_parse_label, given["label"])),
        since=since,
        until=until,
    )
    wild_nodes = list(filter(is_pattern, found.node_patterns))
    patterns = (found.states, found.name_patterns, found.image_patterns, wild_nodes, found.labels)
    if max(map(len, patterns)) > _MOST_PATTERNS:
        raise UserError(f"A filter has more than {_MOST_PATTERNS} patterns. Use fewer.")
    return found


def with_ids(filters: FilterTexts, ids: Sequence[str]) -> FilterTexts:
    """The filters, narrowed to ids that were given apart from them. Those must hold beside the filter `id`."""
    refuse_empty("A job id", ids)
    refuse_empty("The filter id", filters.get("id", ()))
    if not ids:
        return filters
    if not filters.get("id"):
        return {**filters, "id": list(ids)}
    one, other = (set(map(JobId.parse, split_commas(texts))) for texts in (ids, filters["id"]))
    both = _covered_by(one, other) | _covered_by(other, one)
    if not both:
        raise UserError("No job is among both the ids and --jobs, and both must hold. Give the ids in one of the two.")
    return {**filters, "id": list(map(str, sorted(both)))}


def refuse_empty(name: str, values: Iterable[str]) -> None:
    """Raise if a value is empty. An unset shell variable must not turn a choice of a few jobs into a choice of all."""
    if any(not text.replace(",", "").strip() for text in values):
        raise UserError(f"{name} is empty. Give it a value, or leave it out.")


def whole_number(text: str, what: str) -> int:
    """`what` completes the error, as in "'x' is not a rank"."""
    if not re.fullmatch("-?[0-9]{1,15}", text.strip()):
        raise UserError(f"{quote(text)} is not {what}. Give a whole number.")
    return int(text)


def split_commas(texts: Iterable[str]) -> list[str]:
    """The items of all the texts, without blank ones."""
    return [item.strip() for text in texts for item in text.split(",") if item.strip()]


def _parse_label(text: str) -> tuple[str, str | None]:
    key, equals, value = text.partition("=")
    return key, value if equals else None


def _covered_by(ids: set[JobId], others: set[JobId]) -> set[JobId]:
    return {job_id for job_id in ids if job_id in others or JobId(job_id.number) in others}
