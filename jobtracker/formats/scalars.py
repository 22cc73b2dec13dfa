"""Unquoted values stay as they were typed until it is known what they are for."""

import re
from typing import Any

_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {
    form: value
    for value, words in ((True, ("true", "yes", "y", "on")), (False, ("false", "no", "n", "off")))
    for word in words
    for form in (word, word.title(), word.upper())
}
# PodSpec fields that hold only text, at any depth.
_TEXT_FIELDS = frozenset(
    "annotations args claimName command image key labels matchLabels mountPath name nodeName nodeSelector path "
    "priorityClassName secretName serviceAccountName storageClassName subPath value values volumeAttributes "
    "mountOptions workingDir".split()
)


class Plain(str):
    """A value that was written without quotes."""

    __slots__ = ()


class Map(dict[str, Any]):
    """A map that remembers the line of each key."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: dict[str, int] = {}


def is_null(value: object) -> bool:
    """Whether it is JSON's null, or one of YAML's unquoted spellings of it."""
    return value is None or (isinstance(value, Plain) and value in _NULLS)


def as_text(value: Any) -> Any:
    """Plain lists and maps, with every scalar as it was typed."""
    if isinstance(value, dict):
        return {key: as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(as_text, value))
    return str(value) if isinstance(value, Plain) else value


def as_kubernetes(value: Any, *, lenient: bool = False) -> Any:
    """Scalars as kubectl reads them. If `lenient`, a field that can only be text stays as it was typed."""
    if isinstance(value, dict):
        return {
            key: _text_field(item) if lenient and key in _TEXT_FIELDS else as_kubernetes(item, lenient=lenient)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [as_kubernetes(item, lenient=lenient) for item in value]
    return _resolved(value) if isinstance(value, Plain) else value


def _text_field(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _text_field(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_text_field, value))
    return None if is_null(value) else str(value).lower() if isinstance(value, bool) else str(value)


def _resolved(text: str) -> object:
    """An unquoted value by the rules of YAML 1.1, which kubectl follows."""
    if text in _NULLS:
        return None
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    digits = text.replace("_", "") if text[0] != "_" else text
    if re.fullmatch("[-+]?0[0-7]{1,20}", digits):
        return int(digits, 8)
    if re.fullmatch("[-+]?(0|[1-9][0-9]{0,18}|0x[0-9a-fA-F]{1,15}|0o[0-7]{1,20})", digits):
        return int(digits, 0)
    if re.fullmatch(r"[-+]?(\.[0-9]{1,20}|[0-9]{1,20}(\.[0-9]{0,20})?)([eE][-+]?[0-9]{1,2})?", digits):
        return float(digits)
    return str(text)
