"""Make a pass whenever there is news or something falls due, until told to stop."""

import logging
import math
import os
import signal
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

from jobtracker import __version__
from jobtracker.config.files import ConfigFile, read_config
from jobtracker.config.model import Config, check_config
from jobtracker.daemon.own_log import StateLog
from jobtracker.daemon.restarting import restart_on_error, traceback_if_bug
from jobtracker.daemon.system import WakePipe, allow_many_files, share_one_heap, tell_systemd
from jobtracker.daemon.timers import Timers
from jobtracker.daemon.workers import Workers
from jobtracker.domain.errors import TrackerError
from jobtracker.domain.units import SECOND
from jobtracker.files.home import Home, clock, replace_file, uptime
from jobtracker.reconcile.passes import Passes, PassResult
from jobtracker.store.filesystem import network_warning
from jobtracker.web.server import serve_socket, serve_tcp
from jobtracker.web.state import Listener, ServerState

log = logging.getLogger(__name__)

_PASS_SECONDS, _METRICS_SECONDS = 5, 15
# The timers stop firing when the clock is set back, so the loop does not rely on them alone.
_SHORTEST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.005, _PASS_SECONDS + 1
_SECONDS_AFTER_FAILED_PASS = 2
# The daemon may be cut off at any point, so nothing that hangs is waited for.
_STOP_SECONDS = 4
_LONGEST_SOCKET_PATH = 107


class Daemon:
    def __init__(self, home: Home, config_name: str | None) -> None:
        self._home, self._config_name = home, config_name
        self._file, self._config = _load_config(config_name)
        self._stopping = self._reload_wanted = False
        self._logged_error: str | None = None
        self._watchdog_fed_at = 0

    def run(self) -> None:
        """Wait for the store's lock, then serve until SIGTERM or SIGINT. SIGHUP reloads the config."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_stop)
        signal.signal(signal.SIGHUP, self._on_reload)
        allow_many_files()
        share_one_heap()
        began, logged = time.monotonic(), False
        while not self._stopping:
            with self._home.lock() as taken:
                if taken:
                    self._serve()
                    return
            if not logged and time.monotonic() > began + 1:
                logged = True
                log.info("waiting for the reconciler that holds the lock on %s", self._home.root)
            time.sleep(0.02)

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
            # Commands take the wake pipe to mean that a daemon has the store open. So the store is opened before the
            # pipe is made, and closed after it is removed.
            self._passes = stack.enter_context(closing(Passes(home, self._config, lambda: self._wake_pipe.wake())))
            home.expects_store = True
            self._wake_pipe: WakePipe = WakePipe(home.wake_pipe)
            stack.callback(self._wake_pipe.remove)
            signal.set_wakeup_fd(self._wake_pipe.descriptor, warn_on_full_buffer=False)
            self._state_log = StateLog(self._passes.store)
            self._server_state = stack.enter_context(
                closing(ServerState(home, self._file, self._config, self._passes.metrics))
            )
            self._listen(stack)
            workers = Workers(home, self._config, self._server_state.refusals, self._wake_pipe.wake)
            self._workers = stack.enter_context(closing(workers))
            intervals = {self._wake_pipe.wake: _PASS_SECONDS, self._passes.write_metrics_file: _METRICS_SECONDS}
            self._timers = stack.enter_context(closing(Timers(intervals)))
            log.info("jobtracker %s is looking after %s", __version__, home.root)
            if warning := network_warning(home.root):
                log.warning("%s", warning)
            tell_systemd("READY=1")
            self._threads_woken_at = uptime()
            restart_on_error(
                self._reconcile_until_stopped,
                pause_seconds=_SECONDS_AFTER_FAILED_PASS,
                report=self._report_failed_pass,
                sleep=self._sleep_unless_stopped,
            )
            tell_systemd("STOPPING=1")
            log.info("stopping; jobs go on running")

    def _listen(self, stack: ExitStack) -> None:
        server, private = self._config.server, self._home.private_socket
        if server.socket:
            stack.enter_context(
                serve_socket(self._server_state, Path(server.socket).expanduser(), Listener.SHARED_SOCKET)
            )
            log.info("serving %s", server.socket)
        elif len(os.fsencode(private)) <= _LONGEST_SOCKET_PATH:
            stack.enter_context(serve_socket(self._server_state, private, Listener.PRIVATE_SOCKET))
            stack.callback(self._home.daemon_fingerprint.unlink, missing_ok=True)
            replace_file(self._home.daemon_fingerprint, self._file.fingerprint.encode())
        if server.listen:
            log.info(
                "serving %s", stack.enter_context(serve_tcp(self._server_state, server.listen, server, Listener.TCP))
            )

    def _reconcile_until_stopped(self) -> None:
        while not self._stopping:
            if self._reload_wanted:
                self._reload()
            self._wake_threads_now_and_then()
            self._wait_after(self._run_pass())

    def _wake_threads_now_and_then(self) -> None:
        # A thread's timed wait goes by the wall clock before glibc 2.30, and never ends under libfaketime.
        if uptime() >= self._threads_woken_at + _PASS_SECONDS * SECOND:
            self._threads_woken_at = uptime()
            self._timers.follow_clock()
            self._workers.wake()

    def _run_pass(self) -> PassResult:
        try:
            self._passes.other_parts = self._workers.standing
            result = self._passes.run_pass()
            if self._state_log.catch_up():
                self._workers.wake()
        finally:
            # Even after a failed pass: systemd should restart only a daemon that hangs.
            if not self._watchdog_fed_at <= (now := clock()) < self._watchdog_fed_at + SECOND:
                self._watchdog_fed_at = now
                tell_systemd("WATCHDOG=1")
        self._logged_error = None
        return result._replace(again=True) if self._state_log.is_behind else result

    def _wait_after(self, result: PassResult) -> None:
        if result.again:
            seconds = 0.0
        else:
            until_due = math.inf if result.due_at is None else (result.due_at - clock()) / SECOND
            seconds = min(max(until_due, _SHORTEST_WAIT_SECONDS, result.pause / SECOND), _LONGEST_WAIT_SECONDS)
        self._wake_pipe.wait(seconds, result.pause / SECOND)

    def _report_failed_pass(self, error: BaseException) -> None:
        """A failure that lasts is logged once."""
        if str(error) != self._logged_error:
            self._logged_error = str(error)
            log.error("a pass failed, and will be tried again: %s", error, exc_info=traceback_if_bug(error))

    def _sleep_unless_stopped(self, seconds: float) -> None:
        """A signal to stop ends the sleep, and news does not."""
        until = uptime() + seconds * SECOND
        while not self._stopping and (left := until - uptime()) > 0:
            self._wake_pipe.wait(left / SECOND)

    def _reload(self) -> None:
        self._reload_wanted = False
        try:
            file, config = _load_config(self._config_name)
        except TrackerError as error:
            log.error("the config was not reloaded, and the old one stays: %s", error)
            return
        old, new = self._config.server, config.server
        if any(getattr(old, key) != getattr(new, key) for key in ("socket", "listen", "tls_certificate", "tls_key")):
            log.warning("a change of server.socket, listen or the TLS files needs a restart")
        self._file, self._config = self._server_state.settings = file, config
        self._passes.reconfigure(config)
        self._workers.configure(config)
        if self._home.daemon_fingerprint.exists():
            replace_file(self._home.daemon_fingerprint, file.fingerprint.encode())
        log.info("reloaded %s", file.path or "the default config")


def _load_config(name: str | None) -> tuple[ConfigFile, Config]:
    file = read_config(name)
    config = check_config(file)
    for note in file.notes:
        log.warning("%s", note)
    return file, config
