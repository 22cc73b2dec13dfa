"""`[volume.NAME]`: the three kinds of volume, and the placeholders in them."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self

from pydantic import model_validator

from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.spec import Volume
from jobtracker.formats import values as v
from jobtracker.formats.keys import climbs_out

_ACCESS_MODES = ("ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod")
# `${user}` is left to the storage driver.
_PLACEHOLDER = re.compile(r"\{params\.(?P<parameter>[^{}]+)\}|(?<!\$)\{(?P<identity>user|uid)\}")


class VolumeSection(v.Section):
    mount: Annotated[str, v.checked_by(v.matching("/.*", "an absolute path")), v.A_SCALAR]
    read_only: v.Switch = False
    size: v.Size | None = None
    access_mode: Annotated[str, v.checked_by(v.one_of(*_ACCESS_MODES)), v.A_SCALAR] = "ReadWriteOnce"
    source: v.Fields | None = None
    claim: v.Fields | None = None
    persistent_volume: v.Fields | None = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if [self.source, self.claim, self.persistent_volume].count(None) != 2:
            raise UserError("give exactly one of source, claim and persistent_volume.")
        if self.claim is not None and self.size is None:
            raise v.KeyedError("size", 'a claim needs one. Add, for example, size = "10Gi".')
        if (self.persistent_volume or {}).get("persistentVolumeReclaimPolicy", "Retain") != "Retain":
            raise v.KeyedError("persistent_volume", "its reclaim policy is always Retain. Remove that field.")
        return self

    def resolve(self, name: str, params: Mapping[str, str], identity: Callable[[str], str] | None = None) -> Volume:
        """With each `{params.NAME}` filled in. A value that would widen a path is refused.

        `identity` gives the text for `user` or `uid`. Without it, those placeholders stay.
        """

        def lookup(match: re.Match[str]) -> str:
            if match["identity"]:
                return identity(match["identity"]) if identity else match[0]
            if match[1] not in params:
                raise UserError(f"The volume {name} needs the parameter {match[1]}. Add --param {match[1]}=VALUE.")
            return params[match[1]]

        def filled(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: filled(item) for key, item in value.items()}
            if isinstance(value, list):
                return list(map(filled, value))
            text = _PLACEHOLDER.sub(lookup, value) if isinstance(value, str) else value
            # Each value was checked for `..`, but two dots from adjacent parameters can still make one.
            if text != value and climbs_out(text):
                raise UserError(f"The params turn a path of the volume {name} into {quote(text)}. Remove the '..'.")
            for parameter, _ in _PLACEHOLDER.findall(value) if isinstance(value, str) else ():
                if parameter and set(re.split(r"[/\\]", params[parameter].strip())) <= {"", "."}:
                    raise UserError(
                        f"The parameter {parameter} is {quote(params[parameter])}, which would give the volume {name} "
                        "the folder above its own. Give a folder's name."
                    )
            return text

        return Volume(name=name, **filled(dict(self)))
