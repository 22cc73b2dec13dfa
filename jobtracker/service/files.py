"""The requests that send code and fetch collected files."""

from collections.abc import Iterator
from contextlib import contextmanager

from jobtracker.domain.errors import TrackerError, UserError
from jobtracker.domain.limits import MAX_CODE_FILES, PIECE_BYTES
from jobtracker.domain.requests import files as r
from jobtracker.domain.states import JobId
from jobtracker.domain.units import format_size
from jobtracker.files import disk, snapshots
from jobtracker.queries import files
from jobtracker.service.context import Service
from jobtracker.store import ownership

# The most that tar adds to a file of an ordinary name: its headers and its padding.
_TAR_BYTES_PER_FILE = 2048


class FileService(Service, r.FileRequests):
    def find_code(self, query: r.CodeQuery) -> r.CodeAnswer:
        is_stored = "digest" in query and snapshots.renew(self.context.home, query["digest"])
        return {"max_bytes": self.context.config.files.max_code, "stored": is_stored}

    def send_code_piece(self, query: r.Piece, body: bytes) -> None:
        home, most = self.context.home, self.context.config.files.max_code
        if len(body) > PIECE_BYTES:
            raise UserError(f"The piece is larger than {format_size(PIECE_BYTES)}. Split it.")
        if query["offset"] + len(body) > most + min(max(most, 2**20), MAX_CODE_FILES * _TAR_BYTES_PER_FILE):
            raise UserError(
                f"code: packed, it is far over the {format_size(most)} of files.max_code. Send fewer files."
            )
        with self._writing():
            if not disk.logs_have_room(home, len(body)):
                raise _no_room()
            snapshots.write_piece(home, query["upload"], query["offset"], body)

    def finish_code(self, body: r.Upload) -> None:
        with self._writing():
            snapshots.finish(self.context.home, body["upload"], body["digest"])

    def list_files(self, id: JobId, query: r.FileQuery) -> r.FileList:
        return files.list_files(self.context.view, id, query)

    def read_files(self, id: JobId, query: r.DataQuery) -> bytes:
        return files.read_files(self.context.view, id, query)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if disk.is_no_room(error):
                raise _no_room() from None
            raise
        finally:
            if owner := ownership.other_owner(self.context.home):
                ownership.hand_over(self.context.home, owner, snapshots_too=True)


def _no_room() -> TrackerError:
    return TrackerError("The store's disk has too little room for this code, so nothing was submitted", disk.REMEDY)
