"""Requests about the tokens that the TCP port takes."""

from typing import Protocol, TypedDict

from jobtracker.domain.requests import ShortText, Time, route


class NewToken(TypedDict, total=False):
    user: ShortText | None
    note: ShortText | None
    expires: ShortText | None


class CreatedToken(TypedDict):
    """The only answer that holds the token's secret."""

    id: str
    token: str


class TokenJson(TypedDict):
    id: str
    user: str
    note: str | None
    created_at: Time
    expires_at: Time | None


class Tokens(TypedDict):
    tokens: list[TokenJson]


class TokenRequests(Protocol):
    @route("GET /v1/tokens")
    def list_tokens(self) -> Tokens:
        """The caller's tokens, or for an admin everyone's, without their secrets."""

    @route("POST /v1/tokens")
    def create_token(self, body: NewToken) -> CreatedToken:
        """Create a token. Only through the socket, so that a token cannot outlive its own expiry or revocation."""

    @route("POST /v1/tokens/{token_id}/revoke")
    def revoke_token(self, token_id: str) -> None:
        """Revoke a token."""
