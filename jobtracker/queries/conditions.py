"""A `JobFilter` as SQL over the table `jobs j`. Users' text only ever travels as bound values."""

import json
from collections.abc import Iterable, Sequence

from jobtracker.domain.filters import JobFilter
from jobtracker.domain.states import NO_TASK, JobId
from jobtracker.domain.units import Millis

_MOST_BOUND = 20


class Conditions:
    """`where` is the condition, and `values` has what it binds. `bind` adds to them, for the rest of a query."""

    def __init__(self, wanted: JobFilter, now: Millis) -> None:
        self.values: dict[str, object] = {"now": now}
        # A unary plus keeps SQLite from using that column's index, which would mean sorting the result by id.
        parts = [
            self._ids(wanted.ids),
            self._among("user" if len(wanted.users) == 1 else "+user", wanted.users),
            _any_of(self._state(state, reason) for state, reason in wanted.states),
            self._among("reason", wanted.reasons),
            self._among("account", wanted.accounts),
            self._among("exit_code", wanted.exit_codes),
            _any_of(self._matches("name", pattern) for pattern in wanted.name_patterns),
            _any_of(map(self._image, wanted.image_patterns)),
            _any_of(map(self._node, wanted.node_patterns)),
            *(self._label(key, value) for key, value in wanted.labels),
            "" if wanted.since is None else f"(+ended_at IS NULL OR +ended_at >= {self.bind(wanted.since)})",
            "" if wanted.until is None else f"submitted_at <= {self.bind(wanted.until)}",
        ]
        self.match_all = not any(parts)
        self.where = " AND ".join(filter(None, parts)) or "1"

    def bind(self, value: object) -> str:
        """The placeholder for a new bound value."""
        name = f"v{len(self.values)}"
        self.values[name] = value.encode(errors="replace").decode() if isinstance(value, str) else value
        return f":{name}"

    def attempts_on_nodes(self, patterns: Sequence[str]) -> str:
        """A query for the `number` of each attempt that ended on one of these nodes, or has not ended."""
        selects = [
            f"SELECT number FROM node_attempts WHERE node {operator} {self.bind(pattern)}"
            for pattern in patterns
            for operator in ("=", "GLOB")[: 2 if set(pattern) & set("*?[") else 1]
        ]
        return " UNION ALL ".join([*selects, "SELECT number FROM attempts WHERE ended_at IS NULL"])

    def _among(self, column: str, values: Sequence[object]) -> str:
        # SQLite before 3.32 takes only 999 bound values in a statement.
        if len(values) > _MOST_BOUND:
            return f"{column} IN (SELECT value FROM json_each({self.bind(json.dumps(values, ensure_ascii=False))}))"
        return f"{column} IN ({', '.join(map(self.bind, values))})" if values else ""

    def _ids(self, ids: Sequence[JobId]) -> str:
        numbers = self._among("number", sorted({job_id.number for job_id in ids}))
        if all(job_id.task == NO_TASK for job_id in ids):
            return numbers
        named = ", ".join(f"'{job_id}'" for job_id in ids)
        return f"{numbers} AND (number || '' IN ({named}) OR number || '_' || task IN ({named}))"

    def _state(self, state: str, reason: str | None) -> str:
        return f"(state = {self.bind(state)}{f' AND reason = {self.bind(reason)}' if reason else ''})"

    def _matches(self, column: str, pattern: str) -> str:
        bound = self.bind(pattern)
        return f"({column} = {bound} OR {column} GLOB {bound})"

    def _image(self, pattern: str) -> str:
        return f"{self._matches('image', pattern)} OR image GLOB {self.bind(pattern + '[:@]*')}"

    def _node(self, pattern: str) -> str:
        node = self._matches("json_extract(pod.value, '$.node')", pattern)
        # This test changes no result. It only saves parsing the JSON of most attempts.
        mentioned = f"a.detail GLOB {self.bind(f'*{pattern}*')}"
        return (
            "EXISTS (SELECT 1 FROM attempts a, json_each(a.detail, '$.pods') pod WHERE a.number = j.number AND "
            f"a.task = j.task AND a.attempt <= j.attempt_count AND {mentioned} AND {node})"
        )

    def _label(self, key: str, value: str | None) -> str:
        value_test = "" if value is None else f" AND value = {self.bind(value)}"
        return f"EXISTS (SELECT 1 FROM json_each(labels) WHERE key = {self.bind(key)}{value_test})"


def _any_of(conditions: Iterable[str]) -> str:
    joined = " OR ".join(conditions)
    return f"({joined})" if joined else ""
