"""Measured figures, as `usage`, `history`, `show` and `top` write them. A dash is not measured."""

from jobtracker.domain.units import approximate_size


def size(size: float | None) -> str:
    return "-" if size is None else approximate_size(round(size))


def percent(percent: float | None) -> str:
    return "-" if percent is None else f"{percent:.0f}%"


def share(share: float | None) -> str:
    return percent(share and 100 * share)


def cpus(cpus: float | None) -> str:
    return "-" if cpus is None else f"{cpus:.2f}"
