"""A real Prometheus, with a past that promtool writes or with an exporter to scrape; and servers that stand in."""

import json
import re
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import urllib3

from tests.support.lab import eventually

PREFIX = "/monitoring/prometheus"
NOTHING = json.dumps({"status": "success", "data": {"resultType": "matrix", "result": []}}).encode()


def line(name, labels, value):
    pairs = ",".join(f"{key}={json.dumps(text)}" for key, text in labels.items())
    return f"{name}{{{pairs}}} {value}"


class RealPrometheus:
    """`past` holds a name, labels and samples for each series. `scrapes` is the address of an exporter."""

    def __init__(self, folder, *, past=(), scrapes=None):
        folder.mkdir(exist_ok=True)
        if past:
            lines = [f"{line(name, own, value)} {at / 1000}\n" for name, own, samples in past for at, value in samples]
            (folder / "past").write_text("".join(lines) + "# EOF\n")
            backfill = "promtool tsdb create-blocks-from openmetrics --max-block-duration=1000h past data"
            subprocess.run(backfill.split(), cwd=folder, check=True, capture_output=True)
        # Two jobs scrape it, as where a kubelet has two Services.
        targets = {"scrape_interval": "500ms", "static_configs": [{"targets": [scrapes]}]}
        jobs = [{"job_name": name} | targets for name in ("kubelet", "again")] if scrapes else []
        (folder / "config.yml").write_text(json.dumps({"scrape_configs": jobs}))
        options = "--config.file=config.yml --storage.tsdb.path=data --storage.tsdb.retention.time=100y"
        options += f" --web.listen-address=127.0.0.1:0 --web.route-prefix={PREFIX}"
        with open(log := folder / "log", "wb") as output:
            self._process = subprocess.Popen(["prometheus", *options.split()], cwd=folder, stderr=output)
        try:
            address = eventually(lambda: re.search(r'"Listening on" address=(\S+)', log.read_text()), log.read_text)[1]
            self.url = f"http://{address}{PREFIX}"
            eventually(lambda: urllib3.request("GET", f"{self.url}/-/ready", retries=False).status == 200)
        except BaseException:
            self.close()
            raise

    def values(self, query):
        found = urllib3.request("GET", f"{self.url}/api/v1/query", fields={"query": query}).json()
        return [float(one["value"][1]) for one in found["data"]["result"]]

    def close(self):
        self._process.kill()
        self._process.wait()


class Server:
    """`answer` is given a request's form, and returns a status and a body. It may wait for `closing` to hang."""

    def __init__(self, answer=lambda _: (200, NOTHING), tls=None):
        self.answer, self.requests, self.closing = answer, [], threading.Event()
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                server.requests.append((self.headers, {key: value for key, (value,) in parse_qs(form).items()}))
                status, body = server.answer(server.requests[-1][1])
                with suppress(OSError):
                    self.send_response(status)
                    self.send_header("Content-Type", "text/plain; version=0.0.4")
                    self.send_header("Location", "/elsewhere")
                    self.end_headers()
                    self.wfile.write(body)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http{'s' if tls else ''}://{self.address}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def hang(self, _):
        self.closing.wait()
        return 200, NOTHING

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()
