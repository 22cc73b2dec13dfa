"""`[notify.NAME]` and `[intake]`: where news of jobs is sent, and the queue that jobs come from."""

import os
from typing import Annotated, NamedTuple, Self

from pydantic import Field, WithJsonSchema, model_validator

from jobtracker.domain.errors import TrackerError, UserError
from jobtracker.domain.json import Json
from jobtracker.domain.states import FINAL_STATES, IDLE, State
from jobtracker.domain.templates import check_message_template
from jobtracker.domain.units import SECOND
from jobtracker.formats import values as v
from jobtracker.formats.scalars import as_kubernetes
from jobtracker.formats.text import Decoded, read_text

_MAX_SETTING_BYTES = 2**16


class Setting(NamedTuple):
    """Text that may be a secret: given in place, or read from a file or a variable each time it is needed."""

    text: str = ""
    file: str | None = None
    env: str | None = None

    def reveal(self) -> str:
        """The value as it is now. With a file or a variable, `text` is its prefix."""
        if self.env and self.env not in os.environ:
            raise TrackerError(f"The variable {self.env} is not set", "Set it where the reconciler runs.")
        if self.file:
            return self.text + _read_setting(self.file).text.strip()
        return self.text + (os.environ[self.env].strip() if self.env else "")

    def notes(self) -> tuple[str, ...]:
        """What to tell the user about how its file is read, if it has one."""
        return _read_setting(self.file).notes if self.file else ()

    def __repr__(self) -> str:
        return "Setting(...)"


def _read_setting(path: str) -> Decoded:
    return read_text(os.path.expanduser(path), _MAX_SETTING_BYTES)


def _setting(value: object) -> Setting:
    if not isinstance(value, dict):
        return Setting(v.text(value))
    if set(value) - {"prefix"} not in ({"file"}, {"env"}):
        raise UserError('write it as text, as { file = "PATH" } or as { env = "NAME" }, with an optional prefix.')
    parts = {key: v.line(item) for key, item in value.items()}
    return Setting(parts.get("prefix", ""), parts.get("file"), parts.get("env"))


def _states(value: object) -> frozenset[str]:
    return frozenset(map(v.one_of(*sorted(FINAL_STATES), State.RUNNING, IDLE), v.names(value)))


_SETTING: Json = {"type": ["string", "object"]}
Secret = Annotated[Setting, v.checked_by(_setting), WithJsonSchema(_SETTING)]
Headers = Annotated[
    dict[str, Setting],
    v.checked_by(v.map_of(v.matching("[-A-Za-z0-9_]+", "a header's name"), _setting)),
    WithJsonSchema({"type": "object", "additionalProperties": _SETTING}),
]


class Receiver(v.Section):
    url: Secret
    on: Annotated[frozenset[str], v.checked_by(_states), v.A_LIST] = frozenset(FINAL_STATES)
    method: Annotated[str, v.checked_by(v.one_of("POST", "PUT", "PATCH")), v.A_SCALAR] = "POST"
    headers: Headers = Field(default_factory=dict)
    body: Annotated[
        object, v.checked_by(lambda body: check_message_template(as_kubernetes(body))), WithJsonSchema({})
    ] = None
    queue: v.Line | None = None
    timeout: v.Duration = 10 * SECOND

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        url = self.url.text
        if not (self.url.file or self.url.env or "://" in url):
            raise v.KeyedError("url", "it has no scheme. Start it with https://, amqp:// or one of Apprise's.")
        if url.startswith("amqp") and not self.queue:
            raise v.KeyedError("queue", "an AMQP receiver needs one. Add it.")
        if url.startswith("http"):
            check_message_template(url)
        return self


class Intake(v.Section):
    url: Secret
    queue: v.Line
    dead_letter_queue: v.Line | None = None
    profiles: v.Names
    user: v.Line = "intake"
