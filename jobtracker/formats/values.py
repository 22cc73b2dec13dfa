"""The kinds of value in job files and config, and how a bad one is reported."""

import datetime
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, PlainValidator, ValidationError, WithJsonSchema, model_validator

from jobtracker.domain.errors import UserError, quote, suggest
from jobtracker.domain.json import Json
from jobtracker.domain.limits import MAX_TEXT_BYTES
from jobtracker.domain.units import parse_cpus, parse_duration, parse_size, parse_time_limit
from jobtracker.formats.scalars import as_kubernetes

Location = tuple[str | int, ...]
M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")

SCALAR: Json = {"type": ["string", "number", "boolean"]}
_SCALARS: Json = {"type": "array", "items": SCALAR}


class KeyedError(UserError):
    """A fault in one key of the map that is being checked."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class Section(BaseModel):
    """A map in a job file or the config. An unknown key is refused with a suggestion, and a null counts as unset."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, populate_by_name=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise UserError(f"{quote(data)} is not a map. Write keys and values here.")
        for key in data:
            # A key that is a word of Python's has a field with a trailing underscore.
            if key not in cls.model_fields and f"{key}_" not in cls.model_fields:
                known = (name.rstrip("_") for name in cls.model_fields)
                raise KeyedError(key, f"unknown key. {suggest(str(key), known)}")
        return {key: value for key, value in data.items() if value is not None}

    def given(self) -> Json:
        """The keys that were set, with their parsed values. Defaults are left out."""
        return {key: getattr(self, key) for key in self.model_fields_set}


def validate(model: type[M], data: object, place: Callable[[Location], str]) -> M:
    """Raises the first fault as a UserError. `place` turns a key's location into a file and line, or a flag."""
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        location, problem = describe(invalid.errors(include_url=False)[0])
        raise UserError(f"{place(location)}: {problem}") from None


def describe(error: Mapping[str, Any]) -> tuple[Location, str]:
    """Where one of pydantic's errors is, and what is wrong there."""
    location, cause = error["loc"], error.get("ctx", {}).get("error")
    if isinstance(cause, KeyedError):
        location = (*location, cause.key)
    return location, "it is missing. Add it." if error["type"] == "missing" else str(cause or f"{error['msg']}.")


def dotted(location: Location) -> str:
    return ".".join(str(part)[:60] for part in location)


def text(value: object) -> str:
    """Any scalar, as it was typed."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float | datetime.date | datetime.time):
        raise UserError(f"{quote(value)} is not a single value. If it is text, put it in quotes.")
    typed = str(value)
    if re.search("[\0\ud800-\udfff]", typed):
        raise UserError(f"{quote(typed)} holds a NUL or bytes that are not UTF-8. Remove them.")
    if len(typed.encode()) > MAX_TEXT_BYTES:
        raise UserError("it is longer than 128 KiB. Keep it in a file on a volume.")
    return typed


def line(value: object) -> str:
    """Short text that is not blank, such as a name."""
    typed = text(value)
    if not typed.strip() or len(typed) > 1000:
        raise UserError(f"{quote(typed)} is empty or too long. Give 1 to 1,000 characters.")
    return typed


def matching(pattern: str, wanted: str) -> Callable[[object], str]:
    """A check that the whole text matches. `wanted` describes the pattern in the error."""

    def check(value: object) -> str:
        if not re.fullmatch(pattern, typed := text(value)):
            raise UserError(f"{quote(typed)} is not allowed. Use {wanted}.")
        return typed

    return check


def one_of(*choices: str) -> Callable[[object], str]:
    """A check that ignores case, and returns the choice as it is spelt here."""
    by_lower = {choice.lower(): choice for choice in choices}

    def check(value: object) -> str:
        if (typed := text(value)).strip().lower() not in by_lower:
            raise UserError(f"{quote(typed)} is not a choice. {suggest(typed, choices)}")
        return by_lower[typed.strip().lower()]

    return check


def whole(least: int, most: int) -> Callable[[object], int]:
    """A check for a whole number in this range, ends included."""

    def check(value: object) -> int:
        match = re.fullmatch(r"\s*([-+]?[0-9]{1,12})(\.0*)?\s*", text(value))
        if not match or not least <= int(match[1]) <= most:
            raise UserError(f"{quote(value)} is not allowed. Give a whole number from {least:,} to {most:,}.")
        return int(match[1])

    return check


def amount(value: object) -> float:
    """A number, 0 or more."""
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]{1,12})?", text(value)):
        raise UserError(f"{quote(value)} is not allowed. Give a number, 0 or more.")
    return float(text(value))


def switch(value: object) -> bool:
    words = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
    if (word := text(value).strip().lower()) not in words:
        raise UserError(f"{quote(value)} is not allowed. Write true or false.")
    return words[word]


def words(value: object) -> tuple[str, ...]:
    """A list of texts, such as a command's. A single text is refused rather than split."""
    if not isinstance(value, list | tuple):
        raise UserError(
            f"{quote(value)} is not a list. Write it like [python, fit.py], or use `script` for shell text."
        )
    return tuple(map(text, value))


def names(value: object) -> tuple[str, ...]:
    """A list, or names joined by commas."""
    items = value if isinstance(value, list | tuple) else [value]
    return tuple(dict.fromkeys(name.strip() for item in items for name in text(item).split(",") if name.strip()))


def map_of(check_key: Callable[[object], str], check: Callable[[object], T]) -> Callable[[object], dict[str, T]]:
    """A check for a map, from those for its keys and its values. A null value is taken as empty text."""

    def check_map(value: object) -> dict[str, T]:
        if not isinstance(value, dict):
            raise UserError(f"{quote(value)} is not a map. Write each entry as NAME: VALUE.")
        checked = {}
        for key, item in value.items():
            try:
                checked[check_key(key)] = check("" if item is None else item)
            except UserError as error:
                raise KeyedError(str(key), str(error)) from None
        return checked

    return check_map


def passed_through(value: object) -> Json:
    """Fields in Kubernetes's own terms."""
    if not isinstance(value, dict):
        raise UserError(f"{quote(value)} is not a map. Write Kubernetes's own fields here.")
    fields: Json = as_kubernetes(value, lenient=True)
    return fields


def checked_by(check: Callable[[Any], object]) -> PlainValidator:
    """A field's validator, from a check that takes any value."""
    return PlainValidator(lambda value: check(value))


def parsed_by(parse: Callable[[str], object]) -> PlainValidator:
    """A field's validator, from a parser that takes text."""
    return PlainValidator(lambda value: parse(text(value)))


# What the JSON Schemas say of a field, since pydantic cannot tell from a PlainValidator.
A_SCALAR = WithJsonSchema(SCALAR)
A_MAP = WithJsonSchema({"type": "object", "additionalProperties": SCALAR})
A_LIST = WithJsonSchema({"anyOf": [SCALAR, _SCALARS]})
AN_OBJECT = WithJsonSchema({"type": "object"})

Text = Annotated[str, checked_by(text), A_SCALAR]
Line = Annotated[str, checked_by(line), A_SCALAR]
Image = Annotated[str, checked_by(matching(r"\S{1,1000}", "an image's name")), A_SCALAR]
Switch = Annotated[bool, checked_by(switch), A_SCALAR]
Count = Annotated[int, checked_by(whole(0, 1_000_000)), A_SCALAR]
Positive = Annotated[int, checked_by(whole(1, 100_000)), A_SCALAR]
Amount = Annotated[float, checked_by(amount), A_SCALAR]
Duration = Annotated[int, parsed_by(parse_duration), A_SCALAR]
TimeLimit = Annotated[int, parsed_by(parse_time_limit), A_SCALAR]
Size = Annotated[int, parsed_by(parse_size), A_SCALAR]
Cpus = Annotated[float, parsed_by(parse_cpus), A_SCALAR]
Words = Annotated[tuple[str, ...], checked_by(words), WithJsonSchema(_SCALARS)]
Names = Annotated[tuple[str, ...], checked_by(names), A_LIST]
TextMap = Annotated[dict[str, str], checked_by(map_of(line, text)), A_MAP]
Fields = Annotated[Json, checked_by(passed_through), AN_OBJECT]
