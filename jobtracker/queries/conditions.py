"""The filters of `history`, from text to SQL. Users' text only ever travels as bound values."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from jobtracker.domain.errors import UserError, quote, suggest
from jobtracker.domain.states import FINAL_STATES, NO_TASK, JobId, parse_reason, parse_state
from jobtracker.domain.times import parse_time
from jobtracker.domain.units import Millis

T = TypeVar("T")

# Each filter's values, as they are typed or appear in a URL.
Params = Mapping[str, Sequence[str]]

FILTERS = ("id", "user", "state", "reason", "account", "name", "label", "node", "image", "exit_code", "since", "until")
ELAPSED = "(elapsed + coalesce(max(:now - running_since, 0), 0))"
SORTS = {
    "id": "number",
    **{name: name for name in ("name", "user", "account", "backend", "state", "reason", "exit_code")},
    **{name: name for name in ("submitted_at", "started_at", "ended_at", "attempt_count", "nodes", "cpus", "gpus")},
    "elapsed_seconds": ELAPSED,
}
# The short names of the table's headings, and sacct's.
ALIASES = {
    **dict.fromkeys(("jobid", "job"), "id"),
    "jobname": "name",
    **dict.fromkeys(("exit", "exitcode"), "exit_code"),
    **dict.fromkeys(("submit", "submitted"), "submitted_at"),
    **dict.fromkeys(("start", "started"), "started_at"),
    **dict.fromkeys(("end", "ended"), "ended_at"),
    "elapsed": "elapsed_seconds",
    "attempts": "attempt_count",
    "nnodes": "nodes",
    **dict.fromkeys(("ncpus", "reqcpus", "alloccpus"), "cpus"),
    **dict.fromkeys(("node", "nodelist"), "node_names"),
}
_MOST_VALUES = 10_000
_MOST_PATTERNS = 100
_MOST_BOUND = 20


def column_named(text: str, known: Sequence[str]) -> str:
    name = text.strip().lower().partition("%")[0]
    name = name if name in known else ALIASES.get(name, name)
    if name not in known:
        raise UserError(f"{quote(text)} is not a column here. {suggest(name, known)}")
    return name


def whole_number(text: str, what: str) -> int:
    if not re.fullmatch("-?[0-9]{1,15}", text.strip()):
        raise UserError(f"{quote(text)} is not {what}. Give a whole number.")
    return int(text)


def refuse_empty(name: str, values: Iterable[str]) -> None:
    """An unset shell variable must not turn a choice of a few into a choice of all."""
    if any(not text.replace(",", "").strip() for text in values):
        raise UserError(f"{name} is empty. Give it a value, or leave it out.")


def with_ids(filters: Params, ids: Sequence[str]) -> dict[str, list[str]]:
    """Ids that are given apart from the filters are one more condition, even beside the filter `id`."""
    refuse_empty("A job id", ids)
    refuse_empty("The filter id", filters.get("id", ()))
    params = {"id": list(ids)} | {name: list(values) for name, values in filters.items() if values}
    if not ids or not filters.get("id"):
        return params
    one, other = (set(map(JobId.parse, _items(texts))) for texts in (ids, filters["id"]))
    both = {
        job_id
        for these, those in ((one, other), (other, one))
        for job_id in these
        if job_id in those or JobId(job_id.number) in those
    }
    if not both:
        raise UserError("No job is among both the ids and --jobs, and both must hold. Give the ids in one of the two.")
    return params | {"id": list(map(str, sorted(both)))}


def _items(texts: Iterable[str]) -> list[str]:
    return [item.strip() for text in texts for item in text.split(",") if item.strip()]


class JobQuery:
    """Values of one filter are alternatives, but for labels; different filters must all hold."""

    def __init__(self, params: Params, now: Millis) -> None:
        self._params = params
        if sum(map(len, params.values())) > _MOST_VALUES or any(len(v) > 2000 for vs in params.values() for v in vs):
            raise UserError(f"The filters have more than {_MOST_VALUES:,} values, or a very long one. Use fewer.")
        for name in FILTERS:
            refuse_empty(f"The filter {name}", params.get(name, ()))
        self.as_of, self.since, self.until = (self._time(name, now) for name in ("as_of", "since", "until"))
        if self.since is not None and self.until is not None and self.since > self.until:
            raise UserError("--since is later than --until. Swap them.")
        self.now = now if self.as_of is None else min(now, self.as_of)
        self.values: dict[str, object] = {"now": self.now}
        self.ids = [JobId.parse(text) for text in self._listed("id")]
        self.users = self._listed("user")
        self.states = [parse_state(text) for text in self._listed("state")]
        self.limit = next((whole_number(text, "a limit") for text in params.get("limit", ())), 0)
        if self.limit < 0:
            raise UserError(f"The limit is {self.limit}. Give the most jobs to list, or 0 for all.")
        self.sort = [
            (text.startswith("-"), SORTS[column_named(text.lstrip("-+"), list(SORTS))]) for text in self._listed("sort")
        ]
        self.conditions = [condition for condition in self._conditions() if condition]

    @property
    def only_unfinished(self) -> bool:
        return bool(self.states) and not any(state in FINAL_STATES for state, _ in self.states)

    @property
    def where(self) -> str:
        return " AND ".join(self.conditions) or "1"

    def bind(self, value: object) -> str:
        name = f"v{len(self.values)}"
        self.values[name] = value.encode(errors="replace").decode() if isinstance(value, str) else value
        return f":{name}"

    def _listed(self, name: str) -> list[str]:
        return _items(self._params.get(name, ()))

    def _time(self, name: str, now: Millis) -> Millis | None:
        return next((parse_time(text, now) for text in self._params.get(name, ())), None)

    def _conditions(self) -> list[str]:
        # The unary plus keeps SQLite from leaving the order of ids for another index, which would mean a sort.
        return [
            self._id_condition(),
            self._among("user", self.users),
            self._any(
                list(dict.fromkeys(self.states)),
                lambda pair: (
                    f"(state = {self.bind(pair[0])}{f' AND reason = {self.bind(pair[1])}' if pair[1] else ''})"
                ),
            ),
            self._among("reason", [parse_reason(text) for text in self._listed("reason")]),
            self._among("account", self._listed("account")),
            self._among("exit_code", [whole_number(text, "an exit code") for text in self._listed("exit_code")]),
            self._any(self._params.get("name", ()), lambda text: self._matches("name", text)),
            self._any(self._params.get("image", ()), self._image_condition),
            self._any(self._listed("node"), self._node_condition),
            self._any(self._params.get("label", ()), self._label_condition, " AND "),
            "" if self.since is None else f"(+ended_at IS NULL OR +ended_at >= {self.bind(self.since)})",
            "" if self.until is None else f"submitted_at <= {self.bind(self.until)}",
            *(f"(number, task) < ({self.bind(last.number)}, {self.bind(last.task)})" for last in self._after()),
        ]

    def _after(self) -> list[JobId]:
        """A page goes on below the last id of the page before."""
        return [JobId.parse(text) for text in self._params.get("after", ())[:1]]

    def _among(self, column: str, values: Sequence[object]) -> str:
        # SQLite before 3.32 takes only 999 bound values in a statement.
        if len(values) > _MOST_BOUND:
            return f"{column} IN (SELECT value FROM json_each({self.bind(json.dumps(values, ensure_ascii=False))}))"
        return f"{column} IN ({', '.join(map(self.bind, values))})" if values else ""

    def _any(self, items: Sequence[T], condition: Callable[[T], str], joint: str = " OR ") -> str:
        if len(items) > _MOST_PATTERNS:
            raise UserError(f"A filter has more than {_MOST_PATTERNS} patterns. Use fewer.")
        return f"({joint.join(map(condition, items))})" if items else ""

    def _id_condition(self) -> str:
        numbers = self._among("number", sorted({job_id.number for job_id in self.ids}))
        if all(job_id.task == NO_TASK for job_id in self.ids):
            return numbers
        named = ", ".join(f"'{job_id}'" for job_id in self.ids)
        return f"{numbers} AND (number || '' IN ({named}) OR number || '_' || task IN ({named}))"

    def _matches(self, column: str, pattern: str) -> str:
        bound = self.bind(pattern)
        return f"({column} = {bound} OR {column} GLOB {bound})"

    def _image_condition(self, pattern: str) -> str:
        return f"{self._matches('image', pattern)} OR image GLOB {self.bind(pattern + '[:@]*')}"

    def _node_condition(self, pattern: str) -> str:
        node = self._matches("json_extract(pod.value, '$.node')", pattern)
        # This only saves parsing the JSON of most attempts.
        mentioned = f"a.detail GLOB {self.bind(f'*{pattern}*')}"
        return (
            "EXISTS (SELECT 1 FROM attempts a, json_each(a.detail, '$.pods') pod WHERE a.number = j.number AND "
            f"a.task = j.task AND a.attempt <= j.attempt_count AND {mentioned} AND {node})"
        )

    def _label_condition(self, text: str) -> str:
        key, has_value, value = text.partition("=")
        value_test = f" AND value = {self.bind(value)}" if has_value else ""
        return f"EXISTS (SELECT 1 FROM json_each(labels) WHERE key = {self.bind(key)}{value_test})"
