"""A `JobFilter` as SQL over the table `jobs j`. Users' text only ever travels as bound values."""

import json
import pwd
from collections.abc import Iterable, Sequence

from jobtracker.domain.filters import JobFilter
from jobtracker.domain.hostlists import is_pattern
from jobtracker.domain.states import FINAL_STATES, NO_TASK, JobId, State
from jobtracker.domain.units import Millis
from jobtracker.queries.view import CURRENT_DATA

_MOST_BOUND = 20
_END_OF_TIME = 2**53
_EVENTS = """events e WHERE e.stream = 'job/' || j.number || CASE WHEN j.task < 0 THEN '' ELSE '_' || j.task END
    AND e.version <= j.version"""
# Any other job has waited, run and ended at most once, at the times in its row.
_WAS_EVER_PUT_BACK = f"""EXISTS (
    SELECT 1 FROM {_EVENTS} AND e.type IN ('Requeued', 'SuspendRequested', 'Resumed', 'SuspendedInCluster')
)"""
_HELD_AT_FIRST = f"""(
    SELECT json_extract({CURRENT_DATA}, '$.spec.hold')
    FROM events e WHERE e.stream = 'job/' || j.number AND e.version = 1
)"""
_LATER_EVENTS = f"""(
    SELECT json_group_array(json_array(e.version, e.at, e.type, e.format, e.data)) FROM {_EVENTS}
    AND e.type != 'Submitted'
)"""


class Conditions:
    """`where` is the condition, and `values` has what it binds. `bind` adds to them, for the rest of a query.

    With states and a period, a job must have been in one of them during it. Unless `looks_back`, it must also be in one
    now, so that a command that changes jobs never takes one that has moved on.
    """

    def __init__(self, wanted: JobFilter, now: Millis, *, looks_back: bool = False) -> None:
        self.values: dict[str, object] = {"now": now}
        self._names: dict[tuple[type, object], str] = {}
        self.in_states_now = _any_of(self._state(state, reason) for state, reason in wanted.states)
        in_period = _any_of(self._state_in_period(wanted, *state) for state in wanted.states if wanted.has_period)
        # A unary plus keeps SQLite from using that column's index, which would mean sorting the result by id.
        parts = [
            self._ids(wanted.ids),
            self._users(wanted.users),
            "" if looks_back and in_period else self.in_states_now,
            self._among("reason", wanted.reasons),
            self._among("account", wanted.accounts),
            self._among("exit_code", wanted.exit_codes),
            _any_of(self._matches("name", pattern) for pattern in wanted.name_patterns),
            _any_of(map(self._image, wanted.image_patterns)),
            self._nodes(wanted.node_patterns),
            *(self._label(key, value) for key, value in wanted.labels),
            "" if wanted.since is None else f"(+ended_at IS NULL OR +ended_at >= {self.bind(wanted.since)})",
            "" if wanted.until is None else f"submitted_at <= {self.bind(wanted.until)}",
            in_period,
        ]
        self.match_all = not any(parts)
        self.where = " AND ".join(filter(None, parts)) or "1"

    def bind(self, value: object) -> str:
        """The placeholder for a bound value."""
        name = self._names.setdefault((type(value), value), f"v{len(self._names)}")
        self.values[name] = value.encode(errors="replace").decode() if isinstance(value, str) else value
        return f":{name}"

    def attempts_on_nodes(self, patterns: Sequence[str]) -> str:
        """A query for the `number` of each attempt that ended on one of these nodes, or has not ended."""
        tests = [self._among("node", patterns), *(f"node GLOB {self.bind(one)}" for one in patterns if is_pattern(one))]
        selects = [f"SELECT number FROM node_attempts WHERE {test}" for test in tests]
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

    def _users(self, users: Sequence[str]) -> str:
        """A number is a uid, unless jobs were submitted under that very name."""
        names = {user: _name_of_uid(user) or user for user in users}
        if all(user == name for user, name in names.items()):
            return self._among("user" if len(users) == 1 else "+user", users)
        meant = (
            "SELECT coalesce((SELECT own.user FROM jobs own WHERE own.user = given.key LIMIT 1), given.value) "
            f"FROM json_each({self.bind(json.dumps(names, ensure_ascii=False))}) given"
        )
        return f"user = ({meant})" if len(users) == 1 else f"+user IN ({meant})"

    def _state_in_period(self, wanted: JobFilter, state: State, reason: str | None) -> str:
        since, until = self.bind(wanted.since or 0), self.bind(_END_OF_TIME if wanted.until is None else wanted.until)
        if state in FINAL_STATES:
            return f"({self._state(state, reason)} AND +ended_at <= {until})"
        name, end = self.bind(state), f"coalesce(+ended_at, :now) >= {since}"
        plain = {
            State.PENDING: f"coalesce(started_at > {since}, {end})",
            State.RUNNING: f"started_at <= {until} AND {end}",
            State.SUSPENDED: "0",
        }
        return f"""CASE
            WHEN ended_at IS NULL AND (version = 0 OR changed_at < {since}) THEN state = {name} AND {end}
            WHEN {_WAS_EVER_PUT_BACK} OR (attempt_count = 0 AND {_HELD_AT_FIRST})
            THEN was_in_state({name}, {since}, {until}, :now, submitted_at, {_HELD_AT_FIRST}, {_LATER_EVENTS})
            ELSE {plain[state]} END"""

    def _state(self, state: str, reason: str | None) -> str:
        return f"(state = {self.bind(state)}{f' AND reason = {self.bind(reason)}' if reason else ''})"

    def _matches(self, column: str, pattern: str) -> str:
        bound = self.bind(pattern)
        return f"({column} = {bound} OR {column} GLOB {bound})"

    def _image(self, pattern: str) -> str:
        return f"{self._matches('image', pattern)} OR image GLOB {self.bind(pattern + '[:@]*')}"

    def _nodes(self, patterns: Sequence[str]) -> str:
        if not patterns:
            return ""
        name = "json_extract(pod.value, '$.node')"
        wild = (f"{name} GLOB {self.bind(pattern)}" for pattern in patterns if is_pattern(pattern))
        node = _any_of([self._among(name, patterns), *wild])
        # This test changes no result. It only saves parsing the JSON of most attempts.
        hints = patterns if len(patterns) <= _MOST_BOUND else [""]
        mentioned = _any_of(f"a.detail GLOB {self.bind(f'*{pattern}*')}" for pattern in hints)
        return (
            "EXISTS (SELECT 1 FROM attempts a, json_each(a.detail, '$.pods') pod WHERE a.number = j.number AND "
            f"a.task = j.task AND a.attempt <= j.attempt_count AND {mentioned} AND {node})"
        )

    def _label(self, key: str, value: str | None) -> str:
        value_test = "" if value is None else f" AND value = {self.bind(value)}"
        return f"EXISTS (SELECT 1 FROM json_each(labels) WHERE key = {self.bind(key)}{value_test})"


def _name_of_uid(text: str) -> str | None:
    if not (text.isascii() and text.isdecimal()):
        return None
    try:
        return pwd.getpwuid(int(text)).pw_name
    except (KeyError, OverflowError):
        return None


def _any_of(conditions: Iterable[str]) -> str:
    joined = " OR ".join(conditions)
    return f"({joined})" if joined else ""
