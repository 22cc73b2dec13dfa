"""Parse YAML or JSON with bounded size and nesting, keeping line numbers and refusing repeated keys.

PyYAML's own loaders would read `no` as false and `1:30:00` as 5400, keep the last of two keys, and expand aliases
without bound. So this builds values from the parser's events.
"""

import json
import re
from typing import Any

import yaml

from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.limits import MAX_DEPTH, MAX_VALUES, depth_of
from jobtracker.formats.scalars import Map, Plain, is_null
from jobtracker.formats.text import paste_advice

_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STANDARD_TAG = re.compile(r"!|tag:yaml\.org,2002:(str|int|float|bool|null|map|seq)")
# A JSON string, and the colon after it if it is a key.
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"(\s*+:)?')
_NOT_SPACE = re.compile(r"\S")
_YAML_ADVICE = "Indent with spaces, not tabs, and put quotes around text that holds ': ' or starts with a sign."
# A long text counts as several values, so that aliases cannot multiply it without bound.
_BYTES_PER_VALUE = 64


def parse_documents(text: str, name: str) -> list[Any]:
    """Maps come back as `Map`s, and unquoted values as `Plain` text. `name` is what messages call the file."""
    json_error = None
    if text.lstrip()[:1] in ("{", "[") or name.lower().endswith(".json"):
        try:
            return _JsonReader(text, name).documents()
        except json.JSONDecodeError as error:
            advice = paste_advice(text) or "Correct that line; JSON has no comments or trailing commas."
            json_error = UserError(f"{name}, line {error.lineno}: not valid JSON: {error.msg}. {advice}")
    try:
        return _YamlReader(text, name).documents()
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or str(error)
        place = f"{name}, line {mark.line + 1}" if mark else name
        advice = paste_advice(text) or _YAML_ADVICE
        raise json_error or UserError(f"{place}: not valid YAML: {problem.splitlines()[0]}. {advice}") from None


class _Reader:
    """What both formats share: the current line, the limits, and the check for repeated keys."""

    def __init__(self, text: str, name: str) -> None:
        self.text = text
        self.name = name
        self.line = 1
        self.values = 0

    def refuse(self, problem: str) -> UserError:
        return UserError(f"{self.name}, line {self.line}: {problem}")

    def count(self, values: int, depth: int) -> None:
        self.values += values
        if self.values > MAX_VALUES:
            raise self.refuse(f"more than {MAX_VALUES:,} values, counting what aliases repeat. Split the file.")
        if depth > MAX_DEPTH:
            raise self.refuse(f"nested more than {MAX_DEPTH} levels deep. Flatten it.")

    def add_key(self, mapping: Map, key: str) -> None:
        if key in mapping.lines:
            raise self.refuse(f"the key {quote(key)} is already on line {mapping.lines[key]}. Keep one of them.")
        mapping.lines[key] = self.line


class _JsonReader(_Reader):
    """One value, or several in a row as in JSON lines."""

    position = 0

    def documents(self) -> list[Any]:
        decoder = json.JSONDecoder(object_pairs_hook=tuple, parse_int=Plain, parse_float=Plain, parse_constant=Plain)
        found, end = [], 0
        # Counting commas refuses a huge list sooner than parsing it would.
        if self.text.count(",") > MAX_VALUES and (commas := _JSON_STRING.sub("", self.text).count(",")) > MAX_VALUES:
            self.count(commas, 0)
        while start := _NOT_SPACE.search(self.text, end):
            try:
                value, end = decoder.raw_decode(self.text, start.start())
            except RecursionError:
                self.count(0, MAX_DEPTH + 1)
                raise
            found.append(self._value(value, 1))
        return found

    def _value(self, value: Any, depth: int) -> Any:
        self.count(1, depth)
        if isinstance(value, list):
            return [self._value(item, depth + 1) for item in value]
        if not isinstance(value, tuple):
            return value
        mapping = Map()
        for key, item in value:
            self._advance_to_next_key()
            self.add_key(mapping, key)
            mapping[key] = self._value(item, depth + 1)
        return mapping

    def _advance_to_next_key(self) -> None:
        """Keeps `line` up to date. The decoder gives no positions, but keys come in the order of the text."""
        for match in _JSON_STRING.finditer(self.text, self.position):
            if match[1]:
                self.line += self.text.count("\n", self.position, match.end())
                self.position = match.end()
                return


class _YamlReader(_Reader):
    def documents(self) -> list[Any]:
        self._events = yaml.parse(self.text, _Parser)
        self._anchors: dict[str, tuple[Any, int]] = {}
        found = [self._value(self._next(), 1) for event in self._events if isinstance(event, yaml.DocumentStartEvent)]
        return [document for document in found if not is_null(document)]

    def _next(self) -> Any:
        event: Any = next(self._events)
        self.line = event.start_mark.line + 1
        return event

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self.refuse(
                    f"*{event.anchor} is an alias for nothing before it. If it is text, put it in quotes."
                )
            value, size = self._anchors[event.anchor]
            self.count(size, depth)
            self.count(0, depth + depth_of(value) - 1)
            return value
        if event.tag and not _STANDARD_TAG.fullmatch(event.tag):
            raise self.refuse(f"the tag {quote(event.tag)} is not supported. If it is text, put it in quotes.")
        before = self.values
        self.count(1 + len(getattr(event, "value", "")) // _BYTES_PER_VALUE, depth)
        if isinstance(event, yaml.ScalarEvent):
            quoted = event.style or (event.tag or "").endswith(":str")
            value = event.value if quoted else Plain(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := self._next(), yaml.SequenceEndEvent):
                value.append(self._value(item, depth + 1))
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self.values - before
        return value

    def _mapping(self, depth: int) -> Map:
        mapping, inherited = Map(), []
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            key = self._value(event, depth)
            if not isinstance(key, str):
                raise self.refuse("a key must be text. Put quotes around a value that starts with a brace.")
            if key == "<<" and isinstance(key, Plain):
                value = self._value(self._next(), depth)
                inherited += value if isinstance(value, list) else [value]
            else:
                self.add_key(mapping, str(key))
                mapping[str(key)] = self._value(self._next(), depth)
        for parent in inherited:
            if not isinstance(parent, Map):
                raise self.refuse("`<<` takes a map or a list of maps. Give it an alias of one.")
            mapping.update({key: value for key, value in parent.items() if key not in mapping})
            mapping.lines = parent.lines | mapping.lines
        return mapping
