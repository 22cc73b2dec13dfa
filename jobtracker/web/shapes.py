"""JSON Schemas of what routes answer. Objects may gain keys."""

from jobtracker.domain.json import Json
from jobtracker.domain.states import State

TEXT: Json = {"type": "string"}
WHOLE: Json = {"type": "integer"}
NUMBER: Json = {"type": "number"}
FLAG: Json = {"type": "boolean"}
ANY_OBJECT: Json = {"type": "object"}
TIME = TEXT | {"format": "date-time"}


def record(**fields: Json) -> Json:
    return {"type": "object", "properties": fields, "required": list(fields)}


def many(item: Json) -> Json:
    return {"type": "array", "items": item}


def maybe(shape: Json) -> Json:
    return shape | {"type": [shape["type"], "null"]}


def named(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


_ENDING = {"reason": maybe(TEXT), "message": maybe(TEXT), "exit_code": maybe(WHOLE)}
_SPAN = {"started_at": maybe(TIME), "ended_at": maybe(TIME), "elapsed_seconds": NUMBER, "node_names": many(TEXT)}
_STATE = TEXT | {"enum": list(map(str, State))}

COMPONENTS = {
    "Job": record(
        **dict.fromkeys(("id", "name", "user", "backend"), TEXT),
        account=maybe(TEXT),
        labels=ANY_OBJECT | {"additionalProperties": TEXT},
        state=_STATE,
        **_ENDING,
        result=maybe(ANY_OBJECT),
        submitted_at=TIME,
        **_SPAN,
        **dict.fromkeys(("attempt_count", "nodes", "gpus"), WHOLE),
        cpus=maybe(NUMBER),
    ),
    "Attempt": record(
        attempt=WHOLE,
        state=_STATE,
        **_ENDING,
        **_SPAN,
        gpus_requested=WHOLE,
        gpus_allocated=WHOLE,
        log_gaps=many(TEXT),
        pods=many(
            record(name=TEXT, role=TEXT, rank=WHOLE, chief=FLAG, state=TEXT, node=maybe(TEXT), host_ip=maybe(TEXT))
        ),
    ),
    "Event": record(seq=WHOLE, stream=TEXT, version=WHOLE, at=TIME, type=TEXT, actor=TEXT, data=ANY_OBJECT),
    "Receipt": record(ids=many(TEXT), notes=many(TEXT)),
    "Error": record(error=TEXT),
}

JOB, RECEIPT = named("Job"), named("Receipt")
JOB_IN_FULL: Json = {"allOf": [JOB, record(spec=ANY_OBJECT, attempts=many(named("Attempt")))]}
WHY = record(id=TEXT, state=_STATE, reason=maybe(TEXT), summary=TEXT, evidence=many(TEXT), log=many(TEXT), remedy=TEXT)
LOG_PAGE = record(
    chunks=many(record(attempt=WHOLE, rank=WHOLE, base64=TEXT)), cursor=TEXT, more=FLAG, ended=FLAG, note=maybe(TEXT)
)
REPORT_ROW = record(
    **dict.fromkeys(("jobs", "succeeded", "failed"), WHOLE),
    **dict.fromkeys(("cpu_hours", "memory_gib_hours", "gpu_hours", "run_hours", "failed_hours"), NUMBER),
    **dict.fromkeys(("success_rate", "median_wait_seconds", "p95_wait_seconds", "cost"), maybe(NUMBER)),
)
SCAN_RESULT = record(node=TEXT, result=TEXT | {"enum": ["pass", "fail", "skipped", "unchecked"]}, job=maybe(TEXT))
