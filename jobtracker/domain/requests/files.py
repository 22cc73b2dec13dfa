"""Requests that send a job's code and fetch its collected files. Both go in pieces, and each is safe to repeat."""

from typing import Annotated, Protocol, Required, TypedDict

from jobtracker.domain.requests import Schema, ShortText, route
from jobtracker.domain.requests.history import WholeNumber
from jobtracker.domain.states import JobId


class CodeQuery(TypedDict, total=False):
    digest: ShortText


class CodeAnswer(TypedDict):
    max_bytes: int
    stored: bool


class Piece(TypedDict):
    upload: Annotated[ShortText, Schema(description="32 random hexadecimal digits, the same for all the pieces.")]
    offset: WholeNumber


class Upload(TypedDict):
    upload: ShortText
    digest: Annotated[ShortText, Schema(description="The SHA-256 of the whole tar file.")]


class FileQuery(TypedDict, total=False):
    """By default: the latest attempt that has ended, and its lowest rank that has files."""

    attempt: WholeNumber
    rank: WholeNumber


class FileJson(TypedDict):
    path: str
    size: int
    executable: bool
    mtime: Annotated[int, Schema(description="When it was last changed, in Unix seconds.")]
    offset: Annotated[int, Schema(description="Where in the rank's tar file its content begins.")]
    crc32: int


class FileList(TypedDict):
    """One rank's files. `ranks` are all those that have any, and `gaps` say what the attempt could not keep."""

    attempt: int
    rank: int
    ranks: list[int]
    files: list[FileJson]
    gaps: list[str]
    note: str | None


class DataQuery(TypedDict, total=False):
    attempt: Required[WholeNumber]
    rank: Required[WholeNumber]
    offset: WholeNumber


class FileRequests(Protocol):
    @route("GET /v1/code")
    def find_code(self, query: CodeQuery) -> CodeAnswer:
        """How large a snapshot may be, and whether the store has the one with this digest."""

    @route("POST /v1/code/pieces")
    def send_code_piece(self, query: Piece, body: bytes) -> None:
        """Up to 4 MiB of a snapshot, which is a tar file. The pieces go in order."""

    @route("POST /v1/code")
    def finish_code(self, body: Upload) -> None:
        """Check a snapshot that has been sent, and keep it for a draft to name."""

    @route("GET /v1/jobs/{id}/files")
    def list_files(self, id: JobId, query: FileQuery) -> FileList:
        """The files that were collected from one attempt and rank."""

    @route("GET /v1/jobs/{id}/files/data")
    def read_files(self, id: JobId, query: DataQuery) -> bytes:
        """Up to 4 MiB of the tar file that holds them, from `offset`. It is empty at the end."""
