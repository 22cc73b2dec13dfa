"""A job as its submitter gave it, before any default or check. It is plain JSON, so it can be sent to a daemon."""

from typing import Any, NamedTuple

Json = dict[str, Any]


class Draft(NamedTuple):
    keys: Json
    flags: Json
    # The manifest of the job itself, followed by the objects that came with it.
    manifests: list[Json]
    # For error messages: the file, and the line of each dotted key.
    origin: str
    lines: dict[str, int]
    # For local jobs: the submitter's folder, PATH and locale.
    folder: str | None
    environment: dict[str, str]

    @classmethod
    def of(cls, keys: Json | None = None, origin: str = "the job") -> "Draft":
        return cls(keys or {}, {}, [], origin, {}, None, {})

    @property
    def request(self) -> Json:
        """What was asked for. It is stored beside the resolved spec, and a repeated `key` is compared by it."""
        parts = {"keys": self.keys, "flags": self.flags, "manifests": self.manifests}
        return {name: part for name, part in parts.items() if part}
