"""Requests about the messages that receivers are sent."""

from typing import NotRequired, Protocol, TypedDict

from jobtracker.domain.requests import ShortText, ShortTexts, Time, route

WAITING, SET_ASIDE = "waiting", "set aside"


class DeliveryJson(TypedDict):
    """`seq` is that of the event that the message tells of. `status` is `waiting` or `set aside`."""

    receiver: str
    seq: int
    job: str
    status: str
    cause: str | None
    set_aside_at: Time | None


class Deliveries(TypedDict):
    deliveries: list[DeliveryJson]


class Resend(TypedDict):
    receiver: ShortText
    jobs: NotRequired[ShortTexts]


class Resent(TypedDict):
    count: int


class DeliveryRequests(Protocol):
    @route("GET /v1/deliveries")
    def list_deliveries(self) -> Deliveries:
        """The messages that receivers have not had: waiting, or set aside."""

    @route("POST /v1/deliveries/resend")
    def resend_deliveries(self, body: Resend) -> Resent:
        """Queue again what was set aside for a receiver: for the given jobs, or for all. For admins."""

    @route("POST /v1/deliveries/drop")
    def drop_deliveries(self, body: Resend) -> Resent:
        """Give up what was set aside for a receiver: for the given jobs, or for all. For admins."""
