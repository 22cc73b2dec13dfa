"""The JSON that routes take."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from jobtracker.domain.errors import UserError, quote, suggest
from jobtracker.domain.json import Json
from jobtracker.domain.limits import MAX_DEPTH, MAX_JOBS_AT_ONCE, depth_of
from jobtracker.formats import values as v
from jobtracker.formats.draft import Draft
from jobtracker.queries.conditions import FILTERS

# A constraint also makes pydantic refuse text that is not Unicode, which SQLite could not take.
Text = Annotated[str, StringConstraints(max_length=4096)]
Texts = Annotated[list[Text], Field(max_length=MAX_JOBS_AT_ONCE)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


B = TypeVar("B", bound=Body)


def checked(kind: type[B], data: Any) -> B:
    if depth_of(data) > MAX_DEPTH:
        raise UserError(f"The request is nested more than {MAX_DEPTH} levels deep. Flatten it.")
    return v.validate(kind, data, lambda location: v.dotted(location) or "the request")


class DraftBody(Body):
    """A job as the command line sends it."""

    keys: Json = Field(default_factory=dict)
    flags: Json = Field(default_factory=dict)
    manifests: list[Json] = Field(default_factory=list)
    origin: str = "the job"
    lines: dict[str, int] = Field(default_factory=dict)
    folder: str | None = None
    environment: dict[str, str] = Field(default_factory=dict)
    begin_at: Annotated[int, Field(ge=0, le=253_402_300_799_000)] | None = None
    default_name: str | None = None

    def draft(self) -> Draft:
        return Draft(**vars(self))


class Drafts(Body):
    drafts: list[DraftBody]
    dry_run: bool = False


class Selection(Body):
    ids: Texts = Field(default_factory=list)
    filters: dict[str, Texts] = Field(default_factory=dict, description="The filters of GET /v1/jobs.")
    force: bool = Field(False, description="For cancel: do not wait to see the work stop.")

    def known_filters(self) -> dict[str, list[str]]:
        for name in self.filters.keys() - set(FILTERS):
            raise UserError(f"{quote(name)} is not a filter. {suggest(name, FILTERS)}")
        return self.filters


class Rerun(Body):
    failed: bool = False


class Update(Body):
    time: Text


class NewSchedule(Body):
    name: Text
    draft: DraftBody
    options: Json = Field(default_factory=dict, description="cron, tz, overlap, missed, missed_within and paused.")
    zone: Text = Field("UTC", description="The time zone, unless the options or a CronJob name one.")
    dry_run: bool = False


class NewToken(Body):
    user: Text | None = None
    note: Text | None = None
    expires: Text | None = None


class Resend(Body):
    receiver: Text
    jobs: Texts = Field(default_factory=list)


class Adopt(Body):
    selector: Text = ""


class Nodes(Body):
    nodes: Texts


class NewScan(Body):
    check: Text
    machine_type: Text | None = None
    nodes: Texts = Field(default_factory=list)
    selector: Text | None = None
    timeout: Text | None = None
    skip_busy: bool = False
    dry_run: bool = False
