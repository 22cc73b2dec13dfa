"""`[usage]`: how what jobs use is measured."""

from typing import Self

from pydantic import model_validator

from jobtracker.domain.policy import PodSettings
from jobtracker.domain.units import HOUR, SECOND
from jobtracker.formats import values as v


class Usage(v.Section):
    # 0 turns measuring off.
    interval: v.Duration = PodSettings().usage_interval
    prometheus: v.Line | None = None

    @model_validator(mode="after")
    def _has_usable_interval(self) -> Self:
        if self.interval % SECOND or self.interval > HOUR:
            raise v.KeyedError("interval", "give whole seconds from 1s to 1h, or 0 to measure nothing.")
        return self
