"""`[usage]`: how what jobs use is measured."""

import re
from typing import Annotated, Self

from pydantic import Field, model_validator

from jobtracker.config.pipeline import Headers, Secret
from jobtracker.domain.policy import PodSettings
from jobtracker.domain.units import HOUR, SECOND
from jobtracker.formats import values as v

_label = v.matching("(?!__)[A-Za-z_][A-Za-z0-9_]*", "a label's name, such as cluster")


def is_prometheus_url(text: str) -> bool:
    return bool(re.fullmatch(r"(?i)https?://[^\s/?#]+[^\s?#]*", text))


class Usage(v.Section):
    # 0 turns measuring off.
    interval: v.Duration = PodSettings().usage_interval
    # Its URL, which may hold a password.
    prometheus: Secret | None = None
    prometheus_headers: Headers = Field(default_factory=dict)
    # A file of the certificates to trust instead of the system's.
    prometheus_ca: v.Line | None = None
    # Those that pick this cluster's series, where it has several clusters'.
    prometheus_labels: Annotated[dict[str, str], v.checked_by(v.map_of(_label, v.line)), v.A_MAP] = Field(
        default_factory=dict
    )

    @model_validator(mode="after")
    def _has_usable_interval(self) -> Self:
        if self.interval % SECOND or self.interval > HOUR:
            raise v.KeyedError("interval", "give whole seconds from 1s to 1h, or 0 to measure nothing.")
        return self

    @model_validator(mode="after")
    def _names_a_prometheus(self) -> Self:
        if (url := self.prometheus) is None:
            for key in ("prometheus_headers", "prometheus_ca", "prometheus_labels"):
                if getattr(self, key):
                    raise v.KeyedError(key, "it has no effect without usage.prometheus. Set that, or remove this.")
        elif not (url.file or url.env or is_prometheus_url(url.text)):
            raise v.KeyedError("prometheus", "give a URL with no query, such as http://prometheus.example:9090.")
        return self
