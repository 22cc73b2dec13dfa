"""A proxy on loopback in front of the real API server, which can refuse, drop, delay or hang requests."""

import http.client
import json
import re
import socket
import ssl
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


@dataclass
class Fault:
    """Applies to requests whose "METHOD path?query" matches, `times` times."""

    pattern: str
    times: float = float("inf")
    # Answer with this Status object instead of asking the server.
    status: int | None = None
    reason: str = ""
    message: str = "injected"
    # Answer 200 with this line, as a watch would.
    line: bytes | None = None
    # Close the connection: before the server is asked, or after, so that only the reply is lost.
    drop: str | None = None
    hang: bool = False
    # Keep the request, to be sent later by `Proxy.send_late`, and close the connection.
    withhold: bool = False
    # Called before the server is asked.
    before: Callable[[], object] | None = None
    # Changes the request's body, as a mutating webhook would.
    rewrite: Callable[[bytes], bytes] | None = None
    # Called with each piece of the reply once it is sent, to slow it down.
    pace: Callable[[bytes], object] | None = None
    hits: int = field(default=0, init=False)


class Proxy(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, upstream: str, authority: str) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.faults: list[Fault] = []
        self.requests: list[str] = []
        self.withheld: list[tuple[str, str, bytes, dict[str, str]]] = []
        self.links: set[socket.socket] = set()
        self.closing = threading.Event()
        self._upstream, self._tls = urlsplit(upstream), ssl.create_default_context(cafile=authority)
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def inject(self, pattern: str, **effect: object) -> Fault:
        self.faults.append(fault := Fault(pattern, **effect))
        return fault

    def cut_off(self) -> None:
        """Break every open connection, and each new one until `heal`."""
        self.inject("", drop="before")
        self.break_connections()

    def break_connections(self) -> None:
        for link in list(self.links):
            with suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)

    def heal(self) -> None:
        self.faults = []

    def send_late(self) -> None:
        for request in self.withheld:
            with closing(self.connect()) as upstream:
                upstream.request(*request)
                upstream.getresponse().read()

    def connect(self) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection(self._upstream.hostname, self._upstream.port, context=self._tls)

    def fault_for(self, request: str) -> Fault:
        with self._lock:
            self.requests.append(request)
            fault = next(
                (one for one in self.faults if one.hits < one.times and re.search(one.pattern, request)), Fault("")
            )
            fault.hits += 1
        return fault

    def handle_error(self, request: object, client_address: object) -> None:
        """Broken connections are what this is for."""

    def close(self) -> None:
        self.closing.set()
        self.shutdown()
        self.break_connections()
        self.server_close()


def _pieces(reply: http.client.HTTPResponse, fault: Fault) -> Iterator[bytes]:
    while piece := reply.read1(65536):
        yield piece
        if fault.pace:
            fault.pace(piece)


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def handle(self) -> None:
        self.server.links.add(self.connection)
        try:
            with closing(self.server.connect()) as self.upstream:
                super().handle()
        finally:
            self.server.links.discard(self.connection)

    def relay(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.fault_for(f"{self.command} {self.path}")
        headers = {key: value for key, value in self.headers.items() if key.lower() not in ("host", "content-length")}
        request = (self.command, self.path, fault.rewrite(body) if fault.rewrite else body, headers)
        self.close_connection = bool(fault.drop or fault.withhold or fault.hang)
        if fault.before:
            fault.before()
        if fault.status:
            status = {"kind": "Status", "reason": fault.reason, "message": fault.message, "code": fault.status}
            self._answer(fault.status, iter([json.dumps(status).encode()]))
        elif fault.line:
            self._answer(200, iter([fault.line]))
        elif fault.hang:
            self._answer(200, iter(lambda: self.server.closing.wait() and b"", b""))
        elif fault.withhold:
            self.server.withheld.append(request)
        elif fault.drop != "before":
            self.upstream.request(*request)
            reply = self.upstream.getresponse()
            if not fault.drop:
                self._answer(reply.status, _pieces(reply, fault))
                reply.close()

    do_GET = do_POST = do_PATCH = do_DELETE = relay

    def _answer(self, status: int, chunks: Iterable[bytes]) -> None:
        self.send_response(status)
        self.send_header(
            "Content-Length" if status == 204 else "Transfer-Encoding", "0" if status == 204 else "chunked"
        )
        self.end_headers()
        if status != 204:
            for chunk in chunks:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_: object) -> None:
        pass
