"""The OpenAPI document, from the table of routes."""

import re
from importlib import import_module

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from jobtracker.domain.json import Json
from jobtracker.domain.limits import MAX_REQUEST_BYTES
from jobtracker.formats.keys import JobKeys
from jobtracker.web import shapes
from jobtracker.web.routing import ROUTES, Route

_FAILURES = {
    "400": "Bad input.",
    "401": "On TCP: the token is missing, wrong, expired or revoked.",
    "403": "The caller may not do this.",
    "404": "There is no such thing.",
    "413": f"The body is larger than {MAX_REQUEST_BYTES // 2**20} MiB.",
    "503": "The store or the cluster cannot be used now.",
}


def all_routes() -> list[Route]:
    for module in ("job_routes", "site_routes"):
        import_module(f"jobtracker.web.{module}")
    return ROUTES


def document() -> Json:
    routes, paths = all_routes(), dict[str, Json]()
    for route in routes:
        paths.setdefault(re.sub("<(.+?)>", r"{\1}", route.path), {})[route.method.lower()] = _operation(route)
    models: list[type[BaseModel]] = [JobKeys, *(route.body for route in routes if isinstance(route.body, type))]
    _, bodies = models_json_schema(
        [(model, "validation") for model in models], ref_template="#/components/schemas/{model}"
    )
    error = {"application/json": {"schema": shapes.named("Error")}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "jobtracker", "version": "1", "description": "On the Unix socket no token is needed."},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {status: {"description": text, "content": error} for status, text in _FAILURES.items()},
            "schemas": shapes.COMPONENTS | bodies["$defs"],
        },
    }


def _operation(route: Route) -> Json:
    in_path = [
        {"name": name, "in": "path", "required": True, "schema": shapes.TEXT}
        for name in re.findall("<(.+?)>", route.path)
    ]
    answer = {"description": "Done.", "content": {route.media_type.partition(";")[0]: {"schema": route.answer}}}
    operation: Json = {
        "operationId": route.handler.__name__,
        "description": route.handler.__doc__,
        "parameters": in_path + [{"name": name, "in": "query", "schema": shape} for name, shape in route.query.items()],
        "responses": {"200": answer} | {status: {"$ref": f"#/components/responses/{status}"} for status in _FAILURES},
    }
    if route.body:
        shape = shapes.named(route.body.__name__) if isinstance(route.body, type) else route.body
        operation["requestBody"] = {"required": True, "content": {"application/json": {"schema": shape}}}
    return operation
