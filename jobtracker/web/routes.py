"""The routes: one for each request that `domain/requests/` declares, and the few that exist only over HTTP."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, closing
from inspect import Parameter, Signature, signature
from itertools import islice
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool
from starlette.types import Receive, Scope, Send

from jobtracker.domain.json import Json
from jobtracker.domain.requests import Route, routes_of
from jobtracker.domain.requests.cluster import ClusterRequests
from jobtracker.domain.requests.deliveries import DeliveryRequests
from jobtracker.domain.requests.files import FileRequests
from jobtracker.domain.requests.history import HistoryRequests
from jobtracker.domain.requests.jobs import JobRequests, Receipt
from jobtracker.domain.requests.logs import LogRequests
from jobtracker.domain.requests.nodes import NodeRequests
from jobtracker.domain.requests.page import PageRequests
from jobtracker.domain.requests.partitions import PartitionRequests
from jobtracker.domain.requests.queue import QueueRequests
from jobtracker.domain.requests.schedules import ScheduleRequests
from jobtracker.domain.requests.slurm import SlurmRequests
from jobtracker.domain.requests.tokens import TokenRequests
from jobtracker.domain.requests.usage import UsageRequests
from jobtracker.domain.states import JobId
from jobtracker.formats.jobfile import read_job_file
from jobtracker.reconcile import metrics
from jobtracker.service.context import Context
from jobtracker.service.deliveries import DeliveryService
from jobtracker.service.files import FileService
from jobtracker.service.history import HistoryService
from jobtracker.service.jobs import JobService
from jobtracker.service.logs import LogService
from jobtracker.service.page import PageService
from jobtracker.service.partitions import PartitionService
from jobtracker.service.queue import QueueService
from jobtracker.service.schedules import ScheduleService
from jobtracker.service.slurm import SlurmService
from jobtracker.service.tokens import TokenService
from jobtracker.service.usage import UsageService
from jobtracker.web.handling import AuthenticatedRoute, json_response
from jobtracker.web.models import Answer, JsonBody, QueryString, annotation_of, given, model_of
from jobtracker.web.monitoring import Findings, Health, health, prometheus_metrics, run_doctor

_LINES_PER_CHUNK = 1000


# These two load the cluster's library, which a daemon that runs only local jobs never needs.
def _cluster_service(context: Context) -> ClusterRequests:
    from jobtracker.service.cluster import ClusterService

    return ClusterService(context)


def _node_service(context: Context) -> NodeRequests:
    from jobtracker.service.nodes import NodeService

    return NodeService(context)


SERVICES: dict[type, Callable[[Context], object]] = {
    HistoryRequests: HistoryService,
    UsageRequests: UsageService,
    JobRequests: JobService,
    FileRequests: FileService,
    LogRequests: LogService,
    ScheduleRequests: ScheduleService,
    QueueRequests: QueueService,
    TokenRequests: TokenService,
    DeliveryRequests: DeliveryService,
    SlurmRequests: SlurmService,
    PartitionRequests: PartitionService,
    PageRequests: PageService,
    ClusterRequests: _cluster_service,
    NodeRequests: _node_service,
}


class SubmitQuery(QueryString):
    dry_run: bool = False


class _JsonLines(StreamingResponse):
    """Closes the context however the answer ends. A cursor that stayed open would keep the WAL from being reset."""

    media_type = "application/x-ndjson"

    def __init__(self, lines: Iterator[str], request: Request, status_code: int = 200) -> None:
        super().__init__(self._chunks(lines, request.state.turn), status_code)
        self._context: Context = request.state.context

    @staticmethod
    async def _chunks(lines: Iterator[str], turn: asyncio.Semaphore) -> AsyncIterator[bytes]:
        """Each takes a turn of its own, so that a client that does not read takes up none."""
        while True:
            async with turn:
                chunk = await run_in_threadpool(lambda: "\n".join([*islice(lines, _LINES_PER_CHUNK), ""]).encode())
            if not chunk:
                return
            yield chunk

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with closing(self._context):
            await super().__call__(scope, receive, send)


class _Bytes(Response):
    media_type = "application/octet-stream"


_BYTES = {_Bytes.media_type: {"schema": {"type": "string", "format": "binary"}}}


class _Exposition(Response):
    media_type = metrics.CONTENT_TYPE.partition(";")[0]


def api_router(*, describe_answers: bool) -> APIRouter:
    """Only the OpenAPI file needs the answers described, which takes time and memory."""
    router = APIRouter(route_class=AuthenticatedRoute, strict_content_type=False)

    def add(method: str, path: str, endpoint: Callable[..., object], answer: Any, **options: Any) -> None:
        model = annotation_of(answer or Json, Answer) if describe_answers else None
        name = endpoint.__name__
        router.add_api_route(
            path, endpoint, methods=[method], operation_id=name, responses={200: {"model": model}}, **options
        )

    for protocol, service in SERVICES.items():
        for declared, route in routes_of(protocol):
            endpoint, path = _endpoint(declared, route, service), _allow_slashes_in_names(route.path, declared)
            hints = declared.__annotations__
            if route.streams:
                add(route.method, path, endpoint, str, response_class=_JsonLines)
            elif hints["return"] is bytes:
                add(route.method, path, endpoint, str, response_class=_Bytes)
            else:
                body = {"requestBody": {"content": _BYTES, "required": True}} if hints.get("body") is bytes else None
                add(route.method, path, endpoint, hints["return"], openapi_extra=body)
    job_file = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/JobKeys"}}}, "required": True}
    add("POST", "/v1/jobs", submit_jobs, Receipt, openapi_extra={"requestBody": job_file})
    add("GET", "/v1/health", health, Health)
    add("POST", "/v1/doctor", run_doctor, Findings)
    add("GET", "/metrics", prometheus_metrics, str, response_class=_Exposition)
    return router


async def submit_jobs(request: Request, query: Annotated[SubmitQuery, Query()]) -> Response:
    """Submit a job file, in JSON or YAML: job keys, a list of them, or manifests. All are stored, or none."""

    def submit(file: bytes) -> Response:
        drafts, notes = read_job_file(file, "the request")
        with closing(request.state.context) as context:
            receipt = JobService(context).submit_drafts({"drafts": drafts, "dry_run": query.dry_run})
        return json_response({**receipt, "notes": notes + receipt["notes"]})

    return await run_in_threadpool(submit, await request.body())


def _endpoint(
    declared: Callable[..., object], route: Route, service: Callable[[Context], object]
) -> Callable[..., Response]:
    """A function for FastAPI, with the parameters of a Protocol's method, that calls that method of the service."""
    hints = {name: one.annotation for name, one in signature(declared).parameters.items() if name != "self"}

    def endpoint(request: Request, **values: Any) -> Response:
        values = {"body": request.state.body} | values | {"query": given(values["query"])}
        arguments = {name: JobId.parse(values[name]) if hint is JobId else values[name] for name, hint in hints.items()}
        context: Context = request.state.context
        answer_to = getattr(service(context), declared.__name__)
        with ExitStack() as cleanup:
            cleanup.callback(context.close)
            answer = answer_to(**arguments)
            if not route.streams:
                return _Bytes(answer) if isinstance(answer, bytes) else json_response(answer or {})
            cleanup.pop_all()
            return _JsonLines(answer, request)

    annotations: Json = {"request": Request} | {name: str if hint is JobId else hint for name, hint in hints.items()}
    query = model_of(hints["query"], QueryString) if "query" in hints else QueryString
    annotations["query"] = Annotated[query, Query()]
    if hints.get("body") is bytes:
        del annotations["body"]
    elif "body" in hints:
        annotations["body"] = annotation_of(hints["body"], JsonBody)
    parameters = [Parameter(name, Parameter.KEYWORD_ONLY, annotation=hint) for name, hint in annotations.items()]
    vars(endpoint)["__signature__"] = Signature(parameters)
    endpoint.__name__, endpoint.__doc__ = declared.__name__, declared.__doc__
    return endpoint


def _allow_slashes_in_names(path: str, declared: Callable[..., object]) -> str:
    """Let a name in the path be empty or hold a slash, so that the service is the one to say what is wrong with it."""
    for name, parameter in signature(declared).parameters.items():
        if parameter.annotation is str:
            path = path.replace(f"{{{name}}}", f"{{{name}:path}}")
    return path
