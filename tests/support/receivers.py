"""An HTTP receiver and a RabbitMQ broker on loopback, which a test can stop and start again."""

import json
import os
import signal
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pika

from jobtracker.notify.senders import amqp_channel
from scripts.cluster.control import free_port
from tests.support.lab import eventually

RABBITMQ = "/usr/lib/rabbitmq/bin/rabbitmq-server"


class Call(NamedTuple):
    method: str
    path: str
    headers: dict
    body: object
    status: int


class Portal:
    def __init__(self):
        self.port, self.calls = free_port(), []
        self.url = f"http://127.0.0.1:{self.port}"
        self.answer = lambda body: 200
        self.start()

    def start(self):
        portal = self

        class Handler(BaseHTTPRequestHandler):
            def record(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status = portal.answer(body)
                portal.calls.append(Call(self.command, self.path, dict(self.headers), body, status))
                self.send_response(status)
                self.send_header("Content-Length", "0")
                self.end_headers()

            do_POST = do_PATCH = record

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def accepted(self):
        return [call.body for call in self.calls if call.status == 200]


class Broker:
    def __init__(self, folder):
        port, self._mapper_port = free_port(), free_port()
        self.url = f"amqp://guest:guest@127.0.0.1:{port}/"
        (folder / "plugins").write_text("[].")
        self._folder = folder
        self._env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "ERL_EPMD_PORT": str(self._mapper_port),
            "RABBITMQ_NODENAME": "test@localhost",
            "RABBITMQ_NODE_IP_ADDRESS": "127.0.0.1",
            "RABBITMQ_NODE_PORT": str(port),
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
        }
        paths = {"MNESIA_BASE": "data", "LOG_BASE": "log", "ENABLED_PLUGINS_FILE": "plugins", "CONFIG_FILE": "none"}
        self._env |= {f"RABBITMQ_{name}": str(folder / path) for name, path in paths.items()}
        self._mapper = self._spawn("epmd", "-address", "127.0.0.1", "-port", str(self._mapper_port))
        self.start()

    def _spawn(self, *command):
        with open(self._folder / "broker.log", "ab") as log:
            return subprocess.Popen(command, env=self._env, stdout=log, stderr=log, start_new_session=True)

    def start(self):
        def answers():
            with suppress(pika.exceptions.AMQPError), amqp_channel(self.url, 5):
                return True

        self._server = self._spawn(RABBITMQ)
        eventually(answers, (self._folder / "broker.log").read_text)

    def kill(self):
        os.killpg(self._server.pid, signal.SIGKILL)
        self._server.wait()

    def close(self):
        self.kill()
        self._mapper.kill()
        self._mapper.wait()

    def publish(self, queue, messages):
        """`messages` are pairs of a message id and a body."""
        with amqp_channel(self.url, 30, queue) as channel:
            for message_id, body in messages:
                channel.basic_publish("", queue, body, pika.BasicProperties(delivery_mode=2, message_id=message_id))

    def peek(self, queue):
        """The properties and body of each message, all of which stay in the queue."""
        with amqp_channel(self.url, 30, queue) as channel:
            return [found[1:] for found in iter(lambda: channel.basic_get(queue), (None, None, None))]
