"""The desk's requests, made of a daemon over HTTP. Commands must start fast, so this uses only the standard library."""

import http.client
import json
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode, urlsplit

from jobtracker.domain.errors import DeniedError, NotFoundError, TrackerError, UserError, no_such_job
from jobtracker.domain.json import Json
from jobtracker.domain.limits import MAX_REQUEST_BYTES
from jobtracker.domain.states import JobId
from jobtracker.formats.draft import Draft

if TYPE_CHECKING:
    from jobtracker.queries.logs import LogChoice, LogPage

Params = Mapping[str, Sequence[str]]

_TIMEOUT_SECONDS = 300
_ERRORS = {400: UserError, 401: DeniedError, 403: DeniedError, 404: NotFoundError, 413: UserError, 414: UserError}


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, path: str) -> None:
        super().__init__("localhost")
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        # With a timeout already set, a full queue of connections would be an error instead of a wait.
        self.sock.connect(self._path)
        self.sock.settimeout(_TIMEOUT_SECONDS)


class Client:
    """`address` is a socket's path or an http(s) URL."""

    def __init__(self, address: str, token: str | None = None) -> None:
        self.address = address
        self._headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})

    def job_lines(self, params: Params) -> Iterator[str]:
        import shutil
        import tempfile

        # Taken whole, so that a pager at the end of the pipe does not tie up the daemon.
        with tempfile.SpooledTemporaryFile(2**23) as spool:
            with self._request("GET", "export", params) as reply:
                shutil.copyfileobj(reply, spool)
            spool.seek(0)
            yield from (line[:-1].decode() for line in spool)

    def summaries(self, params: Params) -> list[Json]:
        return list(self._get("summaries", params)["jobs"])

    def counts(self, params: Params) -> dict[str, int]:
        return self._get("counts", params)

    def require(self, job_ids: Sequence[str]) -> None:
        for job_id in job_ids:
            if not self.counts({"id": [job_id]}):
                raise no_such_job(job_id)

    def job(self, job_id: str) -> Json:
        return self._get(f"jobs/{JobId.parse(job_id)}")

    def why(self, job_id: str) -> Json:
        return self._get(f"jobs/{JobId.parse(job_id)}/why")

    def logs(self, job_id: str, choice: "LogChoice", cursor: dict[str, int]) -> "LogPage":
        from base64 import b64decode

        from jobtracker.queries.logs import Chunk, LogPage

        query = {
            name: str(value).lower() if value is True else value
            for name, value in choice._asdict().items()
            if value is not False
        }
        page = self._get(f"jobs/{JobId.parse(job_id)}/logs", query | {"cursor": json.dumps(cursor)})
        chunks = [Chunk(chunk["attempt"], chunk["rank"], b64decode(chunk["base64"])) for chunk in page["chunks"]]
        return LogPage(chunks, json.loads(page["cursor"]), page["more"], page["ended"], page["note"])

    def events(self, job_id: str | None, after: int, limit: int) -> list[Json]:
        return list(self._get("events", {"job": job_id, "after": after, "limit": limit})["events"])

    def report(self, by: str, params: Params) -> list[Json]:
        return list(self._get("report", {**params, "by": by})["rows"])

    def top(self) -> Json:
        return self._get("top")

    def status(self) -> Json:
        return self._get("status")

    def submit(self, drafts: Sequence[Draft], *, dry_run: bool = False) -> Json:
        return self._post("drafts", {"drafts": [draft._asdict() for draft in drafts], "dry_run": dry_run})

    def rerun(self, job_id: str, *, failed_only: bool) -> Json:
        return self._post(f"jobs/{JobId.parse(job_id)}/rerun", {"failed": failed_only})

    def update(self, job_id: str, time: str) -> Json:
        return self._post(f"jobs/{JobId.parse(job_id)}/update", {"time": time})

    def change(self, verb: str, ids: Sequence[str], filters: Params, *, force: bool = False) -> Json:
        return self._post(verb, {"ids": ids, "filters": filters, "force": force})

    def add_schedule(self, name: str, options: Json, zone: str, draft: Draft, *, dry_run: bool = False) -> Json:
        return self._post(
            "schedules", {"name": name, "options": options, "zone": zone, "draft": draft._asdict(), "dry_run": dry_run}
        )

    def change_schedule(self, name: str, verb: str) -> None:
        self._post(f"schedules/{_segment(name)}/{verb}")

    def schedules(self) -> list[Json]:
        return list(self._get("schedules")["schedules"])

    def create_token(self, user: str | None, note: str | None, expires: str | None) -> Json:
        return self._post("tokens", {"user": user, "note": note, "expires": expires})

    def revoke_token(self, token_id: str) -> None:
        self._post(f"tokens/{_segment(token_id)}/revoke")

    def tokens(self) -> list[Json]:
        return list(self._get("tokens")["tokens"])

    def deliveries(self) -> list[Json]:
        return list(self._get("deliveries")["deliveries"])

    def resend(self, receiver: str, jobs: Sequence[str]) -> int:
        return int(self._post("deliveries/resend", {"receiver": receiver, "jobs": jobs})["count"])

    def adopt(self, selector: str) -> list[str]:
        return list(self._post("adopt", {"selector": selector})["ids"])

    def node_usage(self) -> list[Json] | None:
        nodes: list[Json] | None = self._get("nodes")["nodes"]
        return nodes

    def avoided_nodes(self) -> list[Json]:
        return list(self._get("nodes/avoided")["nodes"])

    def clear_nodes(self, nodes: Sequence[str]) -> None:
        self._post("nodes/clear", {"nodes": nodes})

    def start_scan(self, options: Json) -> Json:
        return self._post("scans", options)

    def scan(self, number: int) -> Json:
        return self._get(f"scans/{number}")

    def cancel_scan(self, number: int) -> None:
        self._post(f"scans/{number}/cancel")

    def label_nodes(self, number: int) -> None:
        self._post(f"scans/{number}/label-nodes")

    def is_up(self) -> bool:
        try:
            self._connect().close()
        except TrackerError:
            return False
        return True

    def _get(self, route: str, query: Mapping[str, Any] | None = None) -> Json:
        with self._request("GET", route, query) as reply:
            return dict(json.load(reply))

    def _post(self, route: str, body: Json | None = None) -> Json:
        data = json.dumps(body or {}).encode()
        if len(data) > MAX_REQUEST_BYTES:
            raise UserError(f"The request is larger than the limit of {MAX_REQUEST_BYTES // 2**20} MiB. Split it.")
        with self._request("POST", route, body=data) as reply:
            return dict(json.load(reply))

    def _connect(self) -> http.client.HTTPConnection:
        try:
            if "://" in self.address:
                url = urlsplit(self.address)
                kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
                connection = kind(url.hostname or "", url.port, timeout=_TIMEOUT_SECONDS)
            else:
                connection = _UnixConnection(self.address)
            connection.connect()
        except (OSError, ValueError, http.client.InvalidURL) as error:
            raise TrackerError(
                f"Cannot reach the jobtracker daemon at {self.address}: {getattr(error, 'strerror', None) or error}. "
                "Nothing was done. Check the address, or ask an admin to start the daemon."
            ) from None
        return connection

    @contextmanager
    def _request(
        self, method: str, route: str, query: Mapping[str, Any] | None = None, body: bytes | None = None
    ) -> Iterator[http.client.HTTPResponse]:
        given = urlencode(
            {name: value for name, value in (query or {}).items() if value is not None}, True, errors="replace"
        )
        prefix = urlsplit(self.address).path.rstrip("/") if "://" in self.address else ""
        connection = self._connect()
        try:
            connection.request(method, f"{prefix}/v1/{route}{'?' if given else ''}{given}", body, self._headers)
            reply = connection.getresponse()
            if reply.status >= 300:
                raise _ERRORS.get(reply.status, TrackerError)(self._complaint(reply))
            yield reply
        except (OSError, http.client.HTTPException, json.JSONDecodeError) as error:
            then = "Try again." if method == "GET" else "See `jobtracker history` for whether the request was stored."
            raise TrackerError(f"The daemon at {self.address} broke off ({type(error).__name__}). {then}") from None
        finally:
            connection.close()

    def _complaint(self, reply: http.client.HTTPResponse) -> str:
        try:
            return str(json.load(reply)["error"])
        except (ValueError, KeyError, TypeError):
            return f"{self.address} answered with HTTP status {reply.status}. Check the address, or send less at once."


def _segment(text: str) -> str:
    return quote(text, safe="", errors="replace")
