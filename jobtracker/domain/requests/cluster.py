"""Requests about the cluster as a whole."""

from typing import Protocol, TypedDict

from jobtracker.domain.requests import ShortText, route


class Adopt(TypedDict, total=False):
    selector: ShortText


class Adopted(TypedDict):
    ids: list[str]


class ClusterRequests(Protocol):
    @route("POST /v1/adopt")
    def adopt_jobs(self, body: Adopt) -> Adopted:
        """Follow Jobs that others made. For admins."""
