"""The table of routes. The server and the OpenAPI file are both made from it."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from flask import request

from jobtracker.domain.errors import UserError, quote, suggest
from jobtracker.domain.json import Json
from jobtracker.queries.conditions import whole_number
from jobtracker.web.bodies import Body, checked
from jobtracker.web.shapes import ANY_OBJECT

Handler = TypeVar("Handler", bound=Callable[..., object])


class Route(NamedTuple):
    method: str
    path: str
    handler: Callable[..., object]
    answer: Json
    query: Mapping[str, Json]
    body: type[Body] | Json | None
    media_type: str

    def arguments(self) -> Json:
        """A misspelt parameter is refused, since leaving out a filter would silently answer another question."""
        for name in request.args.keys() - self.query.keys():
            raise UserError(f"{quote(name)} is not a parameter of this route. {suggest(name, self.query)}")
        return {"body": checked(self.body, _json_body())} if isinstance(self.body, type) else {}


ROUTES: list[Route] = []


def route(
    line: str,
    answer: Json = ANY_OBJECT,
    *,
    query: Mapping[str, Json] | None = None,
    body: type[Body] | Json | None = None,
    media_type: str = "application/json",
) -> Callable[[Handler], Handler]:
    """The handler's docstring describes the route."""

    def register(handler: Handler) -> Handler:
        method, path = line.split()
        ROUTES.append(Route(method, path, handler, answer, query or {}, body, media_type))
        return handler

    return register


def params() -> dict[str, list[str]]:
    return request.args.to_dict(flat=False)


def number(name: str, least: int, most: int) -> int | None:
    if name not in request.args:
        return None
    if not least <= (value := whole_number(request.args[name], f"a value for {name}")) <= most:
        raise UserError(f"{name} is {value}. Give a number from {least:,} to {most:,}.")
    return value


def flag(name: str) -> bool:
    if (word := request.args.get(name, "false")) not in ("true", "false"):
        raise UserError(f"{name} is {quote(word)}. Write true or false.")
    return word == "true"


def _json_body() -> Any:
    try:
        return json.loads(request.get_data() or b"{}")
    except (ValueError, RecursionError):
        raise UserError("The request's body is not JSON, or is nested too deeply. Send a JSON object.") from None
