"""Take the snapshots that drafts ask for, and send the store those that it lacks."""

import hashlib
import os
import stat
import tarfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from jobtracker.client.code_folder import Member, git_state, list_folder
from jobtracker.client.connection import Connection
from jobtracker.client.submitter import folder_of
from jobtracker.client.transfer import Watcher
from jobtracker.client.waiting import Waiter
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.json import Json
from jobtracker.domain.limits import PIECE_BYTES
from jobtracker.domain.requests.files import CodeQuery

# Every file gets this time, the start of 2000, so that the same content is the same snapshot. zip takes none of 1970.
SNAPSHOT_TIME = 946_684_800


def with_snapshots(connection: Connection, drafts: Sequence[Draft], watcher: Watcher, *, send: bool) -> list[Draft]:
    """A folder that several drafts name is packed once."""
    taken: dict[Path, Json] = {}
    folders = [_folder(draft) for draft in drafts]
    with Waiter(connection) as waiter:
        waiter.patience.on_note = watcher.on_note
        for folder in dict.fromkeys(filter(None, folders)):
            own = [draft for draft, named in zip(drafts, folders, strict=True) if named == folder]
            taken[folder] = _take(connection, waiter, folder, own, watcher, send=send)
    return [
        draft._replace(snapshot=taken[folder] if folder else None)
        for draft, folder in zip(drafts, folders, strict=True)
    ]


def _folder(draft: Draft) -> Path | None:
    if (name := folder_of(draft)) is None:
        return None
    if "\0" in name or not os.path.isdir(path := os.path.expanduser(name)):
        raise UserError(f"code: {quote(name)} is not a folder. Name the one that holds the program, such as `.`.")
    return Path(os.path.realpath(path))


def _check_workdir(draft: Draft, folder: Path, members: list[Member]) -> None:
    workdir = (draft.keys | draft.flags).get("workdir")
    if not isinstance(workdir, str) or os.path.isabs(workdir) or "\0" in workdir:
        return
    if not os.path.isdir(path := os.path.realpath(folder / workdir)):
        raise UserError(f"workdir: there is no folder {quote(workdir)} in {folder}. Name one within the code.")
    name = os.path.relpath(path, folder)
    if name != "." and all(member.name != name for member in members):
        raise UserError(f"workdir: {quote(workdir)} is ignored, or outside the code. Name a folder that is sent.")


def _take(
    connection: Connection, waiter: Waiter, folder: Path, drafts: list[Draft], watcher: Watcher, *, send: bool
) -> Json:
    """The folder is read once for its digest, and again only if the store lacks that."""
    most_bytes = connection.files.find_code({})["max_bytes"]
    commit, dirty = git_state(folder)
    try:
        members, notes = list_folder(folder, most_bytes, connection.home.root)
        for draft in drafts:
            _check_workdir(draft, folder, members)
        for text in notes:
            watcher.on_note(text)
        digest = hashlib.sha256()
        for piece in _tar(folder, members, watcher, "reading the code"):
            digest.update(piece)
        query: CodeQuery = {"digest": digest.hexdigest()}
        if send and not waiter.insist(lambda: connection.files.find_code(query))["stored"]:
            _send(connection, waiter, _tar(folder, members, watcher, "sending the code"), query["digest"])
    except OSError as error:
        if error.filename is None or not Path(error.filename).is_relative_to(folder):
            raise
        raise UserError(f"code: cannot read {error.filename}: {error.strerror}. Name it in .gitignore.") from None
    return {**query, "size": sum(member.size for member in members), "commit": commit, "dirty": dirty}


def _tar(folder: Path, members: list[Member], watcher: Watcher, doing: str) -> Iterator[bytes]:
    """In pieces that fill a request."""
    total, done, held = sum(member.size for member in members), 0, bytearray()
    for part in _parts(folder, members):
        if len(held) + len(part) > PIECE_BYTES:
            yield bytes(held)
            watcher.on_progress(min(done := done + len(held), total), total, doing)
            held.clear()
        held += part
    yield bytes(held)
    watcher.on_progress(total, total, doing)


def _parts(folder: Path, members: list[Member]) -> Iterator[bytes]:
    for member in members:
        header = tarfile.TarInfo(member.name)
        header.size, header.mtime = member.size, SNAPSHOT_TIME
        header.mode = 0o755 if member.mode & stat.S_IXUSR or stat.S_ISDIR(member.mode) else 0o644
        if stat.S_ISDIR(member.mode):
            header.type = tarfile.DIRTYPE
        elif stat.S_ISLNK(member.mode):
            header.type, header.linkname = tarfile.SYMTYPE, os.readlink(folder / member.name)
        yield header.tobuf(tarfile.GNU_FORMAT)
        if stat.S_ISREG(member.mode):
            yield from _content(folder / member.name, member.size)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _content(path: Path, size: int) -> Iterator[bytes]:
    """Of a file that is growing, such as a log, it is what was there when the folder was listed."""
    with open(path, "rb") as file:
        left = size
        while left and (piece := file.read(min(left, PIECE_BYTES))):
            left -= len(piece)
            yield piece
    if left:
        raise UserError(f"code: {path} changed while it was read. Try again, or name it in .gitignore.")
    yield bytes(-size % tarfile.BLOCKSIZE)


def _send(connection: Connection, waiter: Waiter, pieces: Iterator[bytes], digest: str) -> None:
    upload, offset = os.urandom(16).hex(), 0

    def send_piece(offset: int, piece: bytes) -> None:
        connection.files.send_code_piece({"upload": upload, "offset": offset}, piece)

    for piece in pieces:
        waiter.insist(partial(send_piece, offset, piece))
        offset += len(piece)
    waiter.insist(lambda: connection.files.finish_code({"upload": upload, "digest": digest}))
