"""Every request that can be made of a store, with its answer: one module, and one Protocol, for each noun.

`service/` implements the Protocols. `web/` serves each method at its `route`, and `client/` calls it there, so neither
has code for any one request. A method's parameters say what travels where:

- one that the route names, such as `id`, is part of the path;
- `query` is the query string;
- `body` is the JSON body.

A body or an answer of the type `bytes` travels as it is. A session is the one request without a `route`.

A method's name is its operation id in the OpenAPI file, and its docstring is the description. Answers may gain keys.
Types and `Schema` limits are enforced only over HTTP, so the service checks values and rights itself.
"""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, NamedTuple, TypeVar

from jobtracker.domain.limits import MAX_JOBS_AT_ONCE

Method = TypeVar("Method", bound=Callable[..., object])


class Route(NamedTuple):
    method: str
    path: str
    # The answer is an iterator of JSON lines, sent as they are made.
    streams: bool


def route(line: str, *, streams: bool = False) -> Callable[[Method], Method]:
    """Give a Protocol's method its HTTP method and path, as in `GET /v1/jobs/{id}`."""

    def mark(method: Method) -> Method:
        verb, path = line.split()
        vars(method)["route"] = Route(verb, path, streams)
        return method

    return mark


def routes_of(protocol: type) -> Iterator[tuple[Callable[..., object], Route]]:
    """Each of a Protocol's methods, with its route."""
    return ((method, method.route) for method in vars(protocol).values() if hasattr(method, "route"))


class Schema:
    """In `Annotated`, the arguments of a pydantic `Field`. Commands that only read cannot afford to import pydantic."""

    def __init__(self, **arguments: Any) -> None:
        self.arguments = arguments


# A length also makes pydantic refuse text that is not Unicode, which SQLite could not take.
ShortText = Annotated[str, Schema(max_length=4096)]
ShortTexts = Annotated[list[ShortText], Schema(max_length=MAX_JOBS_AT_ONCE)]
Time = Annotated[str, Schema(json_schema_extra={"format": "date-time"})]
Switch = Annotated[bool, Schema(json_schema_extra={"default": False})]
