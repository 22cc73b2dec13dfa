"""The POSIX sh that takes a sample inside a container, and the reading of what it prints."""

from jobtracker.domain.units import Millis
from jobtracker.domain.usage.samples import Sample


def sample_once(gpus: int) -> str:
    """A script for an exec, which prints one sample of a container with that many GPUs."""
    raise NotImplementedError


def read_sample(line: bytes, interval: Millis, offset: Millis) -> tuple[str, Sample] | None:
    """The source and the sample. None if the line is not one."""
    raise NotImplementedError
