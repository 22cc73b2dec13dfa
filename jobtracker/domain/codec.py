"""Frozen dataclasses to and from JSON values, leaving out the fields that have their default or are caches."""

from collections.abc import Callable
from copy import copy
from dataclasses import MISSING, fields, is_dataclass, make_dataclass
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, NamedTuple, TypeVar, cast, get_args, get_origin

T = TypeVar("T")
Convert = Callable[[Any], Any]


class _Field(NamedTuple):
    name: str
    default: object
    encode: Convert | None
    decode: Convert | None


def encode(value: object) -> dict[str, Any]:
    data, kind = {}, cast(type, type(value))
    for name, default, convert, _ in _fields_of(kind):
        item = getattr(value, name)
        if item != default:
            data[name] = convert(item) if convert and item is not None else item
    return data


def decode(kind: type[T], data: dict[str, Any]) -> T:
    value: T = _decoder_of(cast(type, kind))(data)
    return value


@cache
def _fields_of(kind: type) -> list[_Field]:
    return [
        _Field(f.name, f.default if f.default_factory is MISSING else f.default_factory(), *_converters(f.type))
        for f in fields(kind)
        if f.init
    ]


@cache
def _decoder_of(kind: type) -> Convert:
    """A frozen dataclass sets each field through a call, which is most of the cost of reading an event.

    So a value is made as an instance of a twin class that is not frozen, and is then given its own class.
    """
    assert not hasattr(kind, "__post_init__"), f"{kind.__name__}.__post_init__ would not run"
    twin = make_dataclass(
        kind.__name__,
        [(f.name, f.type, copy(f)) for f in fields(kind)],
        namespace={"__doc__": "Not frozen."},
        repr=False,
        eq=False,
        slots="__slots__" in vars(kind),
    )
    converters = [(f.name, f.decode) for f in _fields_of(kind) if f.decode]

    def decoder(data: dict[str, Any]) -> Any:
        value = twin(**data)
        for name, convert in converters:
            if (item := data.get(name)) is not None:
                setattr(value, name, convert(item))
        value.__class__ = kind
        return value

    return decoder


def _converters(kind: Any) -> tuple[Convert | None, Convert | None]:
    if isinstance(kind, UnionType):
        (present,) = (option for option in get_args(kind) if option is not NoneType)
        return _converters(present)
    if get_origin(kind) is tuple:
        encode_item, decode_item = _converters(get_args(kind)[0])
        if encode_item is None or decode_item is None:
            return list, tuple
        return (lambda items: list(map(encode_item, items))), (lambda items: tuple(map(decode_item, items)))
    if isinstance(kind, type) and is_dataclass(kind):
        return encode, lambda data: _decoder_of(kind)(data)
    if isinstance(kind, type) and issubclass(kind, Enum):
        members = {member.value: member for member in kind}
        return str, lambda value: members.get(value) or kind(value)
    return None, None
