"""A fake kubelet that serves one container's log, with rotations at the moments that a test chooses."""

import threading
import time
from datetime import UTC, datetime

from urllib3.exceptions import ProtocolError

EPOCH = 1_767_225_600


class PlayedKubelet:
    """Stands in for `Api`. A record is a time and a text, which without a newline is part of a line."""

    def __init__(self):
        self.files, self.followed, self.requests = [[]], [], []
        self.now, self.running = float(EPOCH), True

    def print(self, *texts):
        self.files[-1] += [(self.now + index / 1e5, text) for index, text in enumerate(texts, 1)]
        self.now += (len(texts) + 1) / 1e5

    def rotate(self):
        self.files.append([])

    def stream(self, resource, name, query, silence):
        self.requests.append(query)
        reply = _Reply(self, query)
        if "follow" in query:
            self.followed.append(reply)
        return reply


class _Reply:
    def __init__(self, kubelet, query):
        self._kubelet, self._query, self._file = kubelet, query, kubelet.files[-1]
        self._closed = threading.Event()
        # It delivers nothing while `paused`. At the end of a rotated file, it goes on in the newest only if `moves_on`.
        self.paused, self.moves_on = False, True

    def stream(self, _):
        since = datetime.fromisoformat(self._query.get("sinceTime", "2000-01-01T00:00:00Z")).timestamp()
        position, new_line = max(len(self._file) - 1, 0) if "tailLines" in self._query else 0, True
        while True:
            if self._closed.is_set():
                raise ProtocolError
            running, newest = self._kubelet.running, self._kubelet.files[-1]
            if self.paused:
                time.sleep(0.005)
            elif records := self._file[position : position + 20]:
                position, chunk = position + len(records), b""
                for at, text in records:
                    stamp = datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z ").encode()
                    if at >= since:
                        chunk += stamp + text if new_line else text
                    new_line = text.endswith(b"\n")
                if "limitBytes" in self._query:
                    yield chunk[: int(self._query["limitBytes"])]
                    return
                yield chunk
            elif "follow" not in self._query or not running:
                return
            elif self.moves_on and self._file is not newest:
                self._file, position = newest, 0
            else:
                time.sleep(0.005)

    def close(self):
        self._closed.set()

    shutdown = release_conn = close
