"""What one client of a shared daemon feels of others: of their idle connections, and of their long requests."""

import json
import resource
import socket
import ssl
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from http.client import HTTPResponse
from pathlib import Path
from statistics import median

from jobtracker.client.http import HttpClient
from jobtracker.domain.requests.history import HistoryRequests
from scripts.benchmarks.measure import Row, timed
from scripts.cluster.control import free_port, write_credentials
from scripts.scratch import PROGRAM, Site, until

_ROUNDS, _RUNS_EACH = 4, 6
_SECONDS_BETWEEN_REQUESTS = 0.05
_HEAD = b"GET /v1/status HTTP/1.1\r\nHost: localhost\r\n"
# The command line, with a daemon that keeps idle clients. It would drop them in ten seconds, halfway through a round.
KEEPING_IDLE_CLIENTS = (
    "from jobtracker import cli; from jobtracker.web import protocol; protocol.IDLE_SECONDS = 3600; cli.main()"
)


@contextmanager
def idle_clients(address: Path | int, count: int, certificate: Path | None = None) -> Iterator[list[socket.socket]]:
    """Connections to a socket, or to a TLS port here. In turn: silent from the first, halfway through a request, and
    kept alive after one. The silent ones begin no handshake.
    """
    tls = certificate and ssl.create_default_context(cafile=certificate)
    with ExitStack() as stack:
        clients = []
        for place in range(count):
            client = stack.enter_context(socket.socket(socket.AF_UNIX if isinstance(address, Path) else socket.AF_INET))
            client.connect(str(address) if isinstance(address, Path) else ("127.0.0.1", address))
            if tls and place % 3:
                client = stack.enter_context(tls.wrap_socket(client, server_hostname="localhost"))
            if place % 3 == 1:
                client.sendall(_HEAD)
            if place % 3 == 2:
                client.sendall(_HEAD + b"\r\n")
                with HTTPResponse(client) as reply:
                    reply.begin()
                    reply.read()
            clients.append(client)
        yield clients


def is_open(client: socket.socket) -> bool:
    client.setblocking(False)
    try:
        return bool(client.recv(1))
    except (BlockingIOError, ssl.SSLWantReadError):
        return True
    except OSError:
        return False


@contextmanager
def _shared_site(scratch: Path) -> Iterator[tuple[Site, int]]:
    """With its port. Job 1 runs, and takes the only CPU."""
    port = free_port()
    write_credentials(scratch, 0, "unused")
    server = {"socket": "api.sock", "tls_certificate": "tls.crt", "tls_key": "tls.key"}
    settings = "".join(f'server.{key} = "{scratch / name}"\n' for key, name in server.items())
    site = Site(scratch / "site", f'local.cpus = 1\nserver.listen = "127.0.0.1:{port}"\n{settings}')
    with (
        open(site.folder / "daemon.log", "ab") as log,
        subprocess.Popen([sys.executable, "-c", KEEPING_IDLE_CLIENTS, "daemon"], env=site.env, stderr=log) as daemon,
    ):
        try:
            until(lambda: "is looking after" in (site.folder / "daemon.log").read_text(), seconds=120)
            site.run("submit", "sleep", "1h")
            until(lambda: site.count("state = 'RUNNING'"))
            yield site, port
        finally:
            site.call("cancel", "1")
            site.call("wait", "1", "--timeout", "1m")
            daemon.terminate()


def idle_connections(scratch: Path, large: Path, count: int = 500) -> Iterator[Row]:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4 * count)), hard))
    with _shared_site(scratch) as (site, port):
        yield _top_beside("socket", site, partial(idle_clients, scratch / "api.sock", count), count)
        site.env |= {
            "JOBTRACKER_TOKEN": site.run("token", "create").strip(),
            "JOBTRACKER_URL": f"https://127.0.0.1:{port}",
            "SSL_CERT_FILE": str(scratch / "tls.crt"),
        }
        yield _top_beside("TLS", site, partial(idle_clients, port, count, scratch / "tls.crt"), count)


def _top_beside(
    where: str, site: Site, crowd: Callable[[], AbstractContextManager[list[socket.socket]]], count: int
) -> Row:
    @timed
    def top() -> None:
        if [job["id"] for job in json.loads(site.run("top", "--json"))["jobs"]] != ["1"]:
            raise RuntimeError("top did not list the job that runs")

    top()
    alone, crowded = [], []
    for _ in range(_ROUNDS):
        alone += [top() for _ in range(_RUNS_EACH)]
        with crowd() as clients:
            crowded += [top() for _ in range(_RUNS_EACH)]
            if (still_open := sum(map(is_open, clients))) != count:
                raise RuntimeError(f"only {still_open} of {count} idle connections were open to the end")
        # By the end of this one, the daemon has closed its side of them.
        top()
    return Row(f"top beside {count} idle, {where}", median(crowded), 1.2, median(alone))


def long_requests(scratch: Path, large: Path, tasks: int = 100_000) -> Iterator[Row]:
    with _shared_site(scratch) as (site, _):
        history = HttpClient(str(scratch / "api.sock")).implementing(HistoryRequests)
        array = site.run("submit", "--array", f"1-{tasks}", "true").strip()
        beside = partial(_longest_beside, site, timed(lambda: history.usage_now({})))

        def lines() -> int:
            return (scratch / "site" / "out").read_bytes().count(b"\n")

        exporting = ["history", "--jobs", array, "--limit", "0", "--format", "jsonl"]
        yield Row("longest top beside an export", beside(exporting, lambda: lines() == tasks), 1)
        cancelled = partial(site.count, "state = 'CANCELLED'")
        yield Row("beside a cancel of them", beside(["cancel", array], lambda: cancelled() == tasks), 1)
        following = ["events", "--after", "0", "--limit", "0", "--format", "jsonl"]
        yield Row("beside reading their events", beside(following, lambda: lines() > tasks), 1)


def _longest_beside(
    site: Site, request: Callable[[], float], words: list[str], has_worked: Callable[[], bool]
) -> float:
    """The requests are made from this process, so that Python's start is not in their time."""
    request()
    seconds = []
    with (
        open(site.folder / "out", "wb") as out,
        subprocess.Popen([PROGRAM, *words], env=site.env, stdout=out, stderr=subprocess.DEVNULL) as work,
    ):
        while work.poll() is None:
            seconds.append(request())
            time.sleep(_SECONDS_BETWEEN_REQUESTS)
    if work.returncode or not has_worked():
        raise RuntimeError(f"jobtracker {' '.join(words)} did not do its work")
    return max(seconds)
