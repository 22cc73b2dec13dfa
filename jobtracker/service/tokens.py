"""Tokens for the TCP port. Each is the stream `token/ID`, which holds a digest and never the secret."""

import hashlib
import hmac
import re
import secrets
import sqlite3
from typing import NamedTuple

from jobtracker.domain import events as ev
from jobtracker.domain.errors import DeniedError, NotFoundError, quote
from jobtracker.domain.requests import tokens as r
from jobtracker.domain.times import format_utc
from jobtracker.domain.units import Millis, parse_duration
from jobtracker.formats import values as v
from jobtracker.jobs.access import Caller
from jobtracker.service.context import Service
from jobtracker.store import replay, streams

_FORM = re.compile(r"jt_([0-9a-f]{12})_[0-9a-f]{48}")


class TokenService(Service, r.TokenRequests):
    def list_tokens(self) -> r.Tokens:
        if (db := self.context.view.db) is None:
            return {"tokens": []}
        latest = {
            token_id: streams.read_last(db, f"token/{token_id}") for token_id in streams.stream_names(db, "token")
        }
        tokens: list[r.TokenJson] = [
            {
                "id": token_id,
                "user": last.event.user,
                "note": last.event.note,
                "created_at": format_utc(last.at),
                "expires_at": format_utc(last.event.expires_at) if last.event.expires_at else None,
            }
            for token_id, last in latest.items()
            if last and self._is_callers(last)
        ]
        return {"tokens": sorted(tokens, key=lambda token: token["created_at"])}

    def create_token(self, body: r.NewToken) -> r.CreatedToken:
        if self.context.by_token:
            raise DeniedError("A token cannot create another. Run `jobtracker token create` on the head node.")
        caller, note, expires = self.context.caller, body.get("note"), body.get("expires")
        user = caller.name if body.get("user") is None else v.line(body["user"])
        lifetime = None if expires is None else parse_duration(expires)
        if user != caller.name and self.context.restricted_to_user is not None:
            raise DeniedError("Only the site's admins may create a token for someone else. Leave out --user.")
        if Caller.named(user).is_owner and not caller.is_owner:
            raise DeniedError(f"A token for {user} would act as the daemon's own account. Name another user.")
        token_id = secrets.token_hex(6)
        token = f"jt_{token_id}_{secrets.token_hex(24)}"
        with self.context.transaction() as transaction:
            expires_at = transaction.now + lifetime if lifetime else None
            created = ev.TokenCreated(user, _digest(token, Caller(user).uid), note and v.line(note), expires_at)
            transaction.append_to(f"token/{token_id}", created)
        return {"id": token_id, "token": token}

    def revoke_token(self, token_id: str) -> None:
        with self.context.transaction() as transaction:
            last = streams.read_last(transaction.store.db, f"token/{token_id}")
            if last is None or not self._is_callers(last):
                # A whole token may have been given in place of its id, and must not be printed.
                shown = "with that id" if token_id.startswith("jt_") else quote(token_id)
                raise NotFoundError(f"There is no token {shown}. `jobtracker token list` gives the ids.")
            transaction.append_to(last.stream, ev.TokenRevoked())

    def _is_callers(self, last: replay.Recorded) -> bool:
        """Given a token's last event: whether it is not revoked, and is the caller's to see and revoke."""
        return isinstance(last.event, ev.TokenCreated) and self.context.restricted_to_user in (None, last.event.user)


class Verdict(NamedTuple):
    """Whose a token is, if its secret is right, and why it is refused, if it is."""

    user: str | None
    objection: str | None = None


def judge(db: sqlite3.Connection, token: str, now: Millis) -> Verdict:
    """An objection is for the daemon's log. The caller is told less, since they may be guessing."""
    match = _FORM.fullmatch(token)
    events = replay.read_stream(db, f"token/{match[1]}") if match else []
    if not events or not isinstance(created := events[0].event, ev.TokenCreated):
        return Verdict(None, "the token is unknown" if token else "there is no token")
    uid = Caller(created.user).uid
    if not any(hmac.compare_digest(created.digest, _digest(token, one)) for one in {uid, None}):
        return Verdict(None, "the token is wrong, or its account is gone")
    if len(events) > 1:
        return Verdict(created.user, "the token was revoked")
    if created.expires_at is not None and now >= created.expires_at:
        return Verdict(created.user, f"the token expired at {format_utc(created.expires_at)}")
    # A token of the first release is bound to no uid. If its user made it, they had an account then, and have none now.
    account_is_gone = uid is None and events[0].actor == created.user and not created.user.isdecimal()
    return Verdict(created.user, "the token's account is gone" if account_is_gone else None)


def _digest(token: str, uid: int | None) -> str:
    """With the user's uid, if there is one, so that a token ends with its account even if the name is used again."""
    # The secret is 192 random bits, so a slow hash would add nothing.
    return hashlib.sha256((token if uid is None else f"{token}:{uid}").encode()).hexdigest()
