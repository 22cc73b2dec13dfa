"""A job's JSON. It is apart from the other answers because `history` reads its keys, and loads none of those."""

from typing import Annotated, TypedDict

from jobtracker.domain.json import Json
from jobtracker.domain.requests import Schema, Time
from jobtracker.domain.states import State

StateName = Annotated[str, Schema(json_schema_extra={"enum": list(map(str, State))})]


class JobJson(TypedDict):
    """A job, in `history --json` and wherever else one is listed or sent."""

    id: str
    name: str
    user: str
    account: str | None
    backend: str
    labels: dict[str, str]
    state: StateName
    reason: str | None
    message: str | None
    exit_code: int | None
    result: Json | None
    submitted_at: Time
    started_at: Time | None
    ended_at: Time | None
    elapsed_seconds: float
    attempt_count: int
    nodes: int
    cpus: float | None
    gpus: int
    node_names: list[str]
    total_gpus: Annotated[int, Schema(description="What all its pods ask for together. `gpus` is for one pod.")]
