"""Slurm's habits and accounting for Kubernetes.

The names in `__all__` are the Python API. Every module under this package is internal.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from jobtracker.api import Job, Tracker
    from jobtracker.domain.errors import TrackerError

__version__ = "0.6.0"
__all__ = ["Job", "Tracker", "TrackerError", "__version__"]

_HOMES = {"Job": "api", "Tracker": "api", "TrackerError": "domain.errors"}


def __getattr__(name: str) -> object:
    # Every command imports this package, so nothing is loaded before it is asked for.
    if name not in _HOMES:
        raise AttributeError(f"module 'jobtracker' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"jobtracker.{_HOMES[name]}"), name)
