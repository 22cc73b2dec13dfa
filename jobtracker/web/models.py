"""Pydantic models of the types in `domain/requests/`, by which FastAPI checks requests and describes answers.

Before Python 3.12, pydantic takes no TypedDict from `typing`, and the one that it does take is slow to import.
"""

import operator
from functools import cache, partial, reduce
from types import UnionType
from typing import Annotated, Any, ClassVar, Union, get_args, get_origin, get_type_hints, is_typeddict

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, create_model, model_validator

from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import UserError, quote, suggest
from jobtracker.domain.json import Json
from jobtracker.domain.requests import Schema


class Answer(BaseModel):
    """It may gain keys."""


class _Checked(BaseModel):
    model_config = ConfigDict(extra="forbid")
    key_noun: ClassVar[str]

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, given: Any) -> Any:
        # Leaving out a misspelt filter would silently answer another question.
        if isinstance(given, dict) and (unknown := [name for name in given if name not in cls.model_fields]):
            remedy = suggest(unknown[0], cls.model_fields) if cls.model_fields else "Leave it out."
            raise UserError(f"{quote(unknown[0])} is not {cls.key_noun}. {remedy}")
        return given


class QueryString(_Checked):
    key_noun = "a parameter of this route"


class JsonBody(_Checked):
    model_config = ConfigDict(strict=True)
    key_noun = "a key here"


@cache
def model_of(kind: type, base: type[BaseModel]) -> type[BaseModel]:
    """For a TypedDict, or for `Draft`."""
    required = getattr(kind, "__required_keys__", ())
    fields: Json = {
        # A key that is left out stays out, so this default is never seen: see `given`.
        name: (annotation_of(hint, base), ... if name in required else Field(default_factory=lambda: None))
        for name, hint in get_type_hints(kind, include_extras=True).items()
    }
    name = "DraftBody" if kind is Draft else kind.__name__.removesuffix("Json")
    return create_model(name, __base__=base, __doc__=kind.__doc__ or "", **fields)


def annotation_of(hint: Any, base: type[BaseModel]) -> Any:
    """`hint`, with models in place of its TypedDicts. Validating by it gives values of the type `hint` again."""
    if is_typeddict(hint):
        return Annotated[model_of(hint, base), AfterValidator(given)]
    if hint is Draft:
        return Annotated[model_of(hint, base), AfterValidator(lambda model: Draft(**given(model)))]
    origin, arguments, convert = get_origin(hint), get_args(hint), partial(annotation_of, base=base)
    if origin is Annotated:
        constraints = (Field(**extra.arguments) for extra in arguments[1:] if isinstance(extra, Schema))
        return Annotated[convert(arguments[0]), *constraints]
    if origin in (Union, UnionType):
        return reduce(operator.or_, map(convert, arguments))
    if origin in (list, dict):
        return origin[*map(convert, arguments)]
    # What is left with arguments is Required or NotRequired.
    return convert(arguments[0]) if arguments else hint


def given(model: BaseModel) -> Json:
    """The keys that the request had."""
    return {name: value for name, value in model if name in model.model_fields_set}
