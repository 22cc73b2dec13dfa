"""Tokens for the TCP port. Each is the stream `token/ID`, which holds a digest and never the secret."""

import hashlib
import hmac
import re
import secrets
import sqlite3

from jobtracker.domain import events as ev
from jobtracker.domain.errors import DeniedError, NotFoundError, quote
from jobtracker.domain.json import Json
from jobtracker.domain.times import format_utc
from jobtracker.domain.units import Millis
from jobtracker.jobs.access import Caller
from jobtracker.store import replay
from jobtracker.store.writer import Transaction

_FORM = re.compile(r"jt_([0-9a-f]{12})_[0-9a-f]{48}")


def create(transaction: Transaction, user: str, note: str | None, lifetime: Millis | None) -> Json:
    token_id = secrets.token_hex(6)
    token = f"jt_{token_id}_{secrets.token_hex(24)}"
    expires_at = transaction.now + lifetime if lifetime else None
    transaction.append_to(
        f"token/{token_id}", ev.TokenCreated(user, _digest(token, Caller(user).uid), note, expires_at)
    )
    return {"id": token_id, "token": token}


def check_may_create(caller: Caller, is_admin: bool, user: str) -> None:
    if user != caller.name and not is_admin:
        raise DeniedError("Only the site's admins may create a token for someone else. Leave out --user.")
    if Caller.named(user).is_owner and not caller.is_owner:
        raise DeniedError(f"A token for {user} would act as the daemon's own account. Name another user.")


def revoke(transaction: Transaction, token_id: str, restricted_to_user: str | None) -> None:
    last = replay.read_last(transaction.store.db, f"token/{token_id}")
    if last is None or not isinstance(last.event, ev.TokenCreated) or restricted_to_user not in (None, last.event.user):
        shown = "with that id" if token_id.startswith("jt_") else quote(token_id)
        raise NotFoundError(f"There is no token {shown}. `jobtracker token list` gives the ids.")
    transaction.append_to(last.stream, ev.TokenRevoked())


def listing(db: sqlite3.Connection, restricted_to_user: str | None) -> list[Json]:
    latest = {token_id: replay.read_last(db, f"token/{token_id}") for token_id in replay.stream_names(db, "token")}
    tokens = [
        {
            "id": token_id,
            "user": last.event.user,
            "note": last.event.note,
            "created_at": format_utc(last.at),
            "expires_at": last.event.expires_at and format_utc(last.event.expires_at),
        }
        for token_id, last in latest.items()
        if last and isinstance(last.event, ev.TokenCreated) and restricted_to_user in (None, last.event.user)
    ]
    return sorted(tokens, key=lambda token: token["created_at"])


def user_of(db: sqlite3.Connection, token: str, now: Millis) -> str | None:
    """None unless the token is known, and neither revoked, expired, nor made for an account that is gone."""
    match = _FORM.fullmatch(token)
    last = replay.read_last(db, f"token/{match[1]}") if match else None
    if last is None or not isinstance(created := last.event, ev.TokenCreated):
        return None
    in_date = created.expires_at is None or now < created.expires_at
    uid = Caller(created.user).uid
    if not in_date or not any(hmac.compare_digest(created.digest, _digest(token, one)) for one in {uid, None}):
        return None
    # Older tokens are bound to no uid. But whoever made one through the socket then had the account that named them.
    made_by = db.execute("SELECT actor FROM events WHERE stream = ? AND version = 1", [last.stream]).fetchone()[0]
    return None if uid is None and made_by == created.user and not made_by.isdecimal() else created.user


def _digest(token: str, uid: int | None) -> str:
    """With the user's uid, if there is one, so that a token ends with its account even if the name is used again."""
    # The secret is 192 random bits, so a slow hash would add nothing.
    return hashlib.sha256((token if uid is None else f"{token}:{uid}").encode()).hexdigest()
