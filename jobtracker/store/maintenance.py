"""The former home of `verify`."""

from jobtracker.store.verify import verify

__all__ = ["verify"]
