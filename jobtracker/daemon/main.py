"""Make a pass whenever there is news or something falls due, until told to stop."""

import logging
import os
import signal
import sqlite3
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

from jobtracker import __version__
from jobtracker.config.files import read_config
from jobtracker.config.model import check_config
from jobtracker.daemon.own_log import StateLog
from jobtracker.daemon.system import WakePipe, allow_many_files, share_one_heap, tell_systemd
from jobtracker.daemon.timers import Timers
from jobtracker.daemon.workers import Workers
from jobtracker.domain.errors import TrackerError
from jobtracker.domain.units import SECOND
from jobtracker.files.home import Home, clock, replace_file, uptime
from jobtracker.reconcile.passes import Passes
from jobtracker.store.filesystem import network_warning
from jobtracker.web.server import serve_socket, serve_tcp
from jobtracker.web.site import Listener, Site

log = logging.getLogger(__name__)

_PASS_SECONDS, _METRICS_SECONDS = 5, 15
# The timers fall silent when the clock is set back, so the loop does not wait for them alone.
_LONGEST_WAIT_SECONDS = _PASS_SECONDS + 1
_TROUBLE_PAUSE_SECONDS = 2
# A pass may be cut off at any point, so one that hangs on the network is not waited for.
_STOP_SECONDS = 4
_LONGEST_SOCKET_PATH = 107


class Daemon:
    def __init__(self, home: Home, config_name: str | None) -> None:
        self._home, self._config_name = home, config_name
        self._file = read_config(config_name)
        self._config = check_config(self._file)
        self._stopping = self._reload_wanted = False
        self._complaint = ""

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_stop)
        signal.signal(signal.SIGHUP, self._on_reload)
        allow_many_files()
        share_one_heap()
        began, told = time.monotonic(), False
        while not self._stopping:
            with self._home.lock() as taken:
                if taken:
                    return self._serve()
            if not told and time.monotonic() > began + 1:
                told = True
                log.info("waiting for the reconciler that holds the lock on %s", self._home.root)
            time.sleep(0.02)
        return None

    def _on_stop(self, *_: object) -> None:
        self._stopping = True
        deadline = threading.Timer(_STOP_SECONDS, os._exit, [0])
        deadline.daemon = True
        deadline.start()

    def _on_reload(self, *_: object) -> None:
        self._reload_wanted = True

    def _serve(self) -> None:
        home = self._home
        with ExitStack() as stack:
            # The store is open for as long as the bell is there, by which commands tell that its files must not change.
            self._runner = stack.enter_context(closing(Passes(home, self._config, lambda: bell.ring())))
            home.expects_store = True
            bell: WakePipe = WakePipe(home.wake_pipe)
            stack.callback(bell.remove)
            signal.set_wakeup_fd(bell.descriptor, warn_on_full_buffer=False)
            self._journal = StateLog(self._runner.store)
            self._site = Site(home, self._file, self._config, self._runner.metrics)
            self._listen(stack)
            self._workers = stack.enter_context(closing(Workers(home, self._config)))
            intervals = {bell.ring: _PASS_SECONDS, self._runner.write_metrics_file: _METRICS_SECONDS}
            timers = stack.enter_context(closing(Timers(intervals)))
            log.info("jobtracker %s is looking after %s", __version__, home.root)
            if warning := network_warning(home.root):
                log.warning("%s", warning)
            tell_systemd("READY=1")
            woken_at = uptime()
            while not self._stopping:
                if self._reload_wanted:
                    self._reload()
                # A thread's timed wait goes by the wall clock before glibc 2.30, and never ends under libfaketime.
                if uptime() >= woken_at + _PASS_SECONDS * SECOND:
                    woken_at = uptime()
                    timers.follow_clock()
                    self._workers.announce()
                bell.wait(min(self._work(), _LONGEST_WAIT_SECONDS))
            tell_systemd("STOPPING=1")
            log.info("stopping; jobs go on running")

    def _listen(self, stack: ExitStack) -> None:
        server, private = self._config.server, self._home.private_socket
        if server.socket:
            stack.enter_context(serve_socket(self._site, Path(server.socket).expanduser(), Listener.SHARED_SOCKET))
            log.info("serving %s", server.socket)
        elif len(os.fsencode(private)) <= _LONGEST_SOCKET_PATH:
            stack.enter_context(serve_socket(self._site, private, Listener.PRIVATE_SOCKET))
            stack.callback(self._home.serving.unlink, missing_ok=True)
            replace_file(self._home.serving, self._file.fingerprint.encode())
        if server.listen:
            log.info("serving %s", stack.enter_context(serve_tcp(self._site, server.listen, server, Listener.TCP)))

    def _work(self) -> float:
        """One pass. Returns how long to wait for news before the next."""
        try:
            busy = self._runner.one_pass()
            if self._journal.catch_up():
                self._workers.announce()
            due_at = self._runner.next_due_at()
        except Exception as error:
            if str(error) != self._complaint:
                expected = isinstance(error, TrackerError | OSError | sqlite3.Error)
                log.error("a pass failed, and will be tried again: %s", error, exc_info=not expected)
            self._complaint = str(error)
            time.sleep(_TROUBLE_PAUSE_SECONDS)
            return 0
        finally:
            tell_systemd("WATCHDOG=1")
        self._complaint = ""
        if busy:
            return 0
        if breather := self._runner.breather():
            time.sleep(breather)
        return _LONGEST_WAIT_SECONDS if due_at is None else max(due_at - clock(), 5) / SECOND

    def _reload(self) -> None:
        self._reload_wanted = False
        try:
            file = read_config(self._config_name)
            config = check_config(file)
        except TrackerError as error:
            log.error("the config was not reloaded, and the old one stays: %s", error)
            return
        old, new = self._config.server, config.server
        if any(getattr(old, key) != getattr(new, key) for key in ("socket", "listen", "tls_certificate", "tls_key")):
            log.warning("a change of server.socket, listen or the TLS files needs a restart")
        self._file, self._config = self._site.settings = file, config
        self._runner.reconfigure(config)
        self._workers.configure(config)
        if self._home.serving.exists():
            replace_file(self._home.serving, file.fingerprint.encode())
        log.info("reloaded %s", file.path or "the default config")
