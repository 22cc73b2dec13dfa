"""The OpenAPI document: FastAPI's, with this API's own failures and token."""

from fastapi.openapi.utils import get_openapi

from jobtracker.domain.json import Json
from jobtracker.domain.limits import MAX_REQUEST_BYTES
from jobtracker.formats.keys import JobKeys
from jobtracker.web.routes import api_router

_FAILURES = {
    "400": "Bad input.",
    "401": "On TCP: the token is missing, wrong, expired or revoked.",
    "403": "The caller may not do this.",
    "404": "There is no such thing.",
    "413": f"The body is larger than {MAX_REQUEST_BYTES // 2**20} MiB.",
    "503": "The store or the cluster cannot be used now.",
}
_ERROR = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}


def document() -> Json:
    routes = api_router(describe_answers=True).routes
    api = get_openapi(
        title="jobtracker", version="1", description="On the Unix socket no token is needed.", routes=routes
    )
    # Bad input is a 400 here, in the shape of every other failure.
    for operation in (operation for path in api["paths"].values() for operation in path.values()):
        failures = {status: {"$ref": f"#/components/responses/{status}"} for status in _FAILURES}
        operation["responses"] = {"200": operation["responses"]["200"]} | failures
        # They are lists, like every filter, but only their first value counts.
        for parameter in operation.get("parameters", ()):
            if parameter["name"] in ("since", "until"):
                parameter["schema"] = {"type": "string"}
    schemas = {name: schema for name, schema in api["components"]["schemas"].items() if "ValidationError" not in name}
    job_keys = JobKeys.model_json_schema(ref_template="#/components/schemas/{model}")
    error = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}
    components = {
        "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        "responses": {status: {"description": text, "content": error} for status, text in _FAILURES.items()},
        "schemas": schemas | job_keys.pop("$defs") | {"JobKeys": job_keys, "Error": _ERROR},
    }
    return api | {"security": [{"token": []}], "components": components}
