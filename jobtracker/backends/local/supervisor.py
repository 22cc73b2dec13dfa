"""Runs one local attempt, detached from the tracker: claims it, archives its output and enforces its limit."""

import os
import select
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from jobtracker.backends.local import processes
from jobtracker.backends.local.ledger import LOOK_AGAIN, POD, Ledger, append
from jobtracker.files.archive import Log, LogWriter
from jobtracker.files.home import Home, uptime

_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
_ANNOUNCE_AFTER_SECONDS = 0.01


class Supervisor:
    def __init__(self, plan: dict[str, Any]) -> None:
        self.plan = plan
        self.home = Home(plan["home"])
        self.ledger = Ledger(self.home, plan["key"], plan["attempt"])
        self.log = LogWriter(Log(self.home, plan["key"], plan["attempt"], POD, "main"), plan["log_cap"])
        self.ending: dict[str, object] = {}
        self.stop_cause: str | None = None
        self.gap: str | None = None
        self._boot_ns = 0
        self._output_time: int | None = None

    def run(self) -> None:
        with self._catching_signals() as signalled:
            pid = os.getpid()
            ledger = self.ledger.claim(
                wait=True, supervisor=pid, since=processes.start_of(pid), tag=processes.tag_children()
            )
            if ledger is None:
                return
            if work := self._start(ledger):
                with work:
                    self._watch(work, signalled)
            self._record_end(ledger)

    def _now(self) -> int:
        """By the attempt's own clock."""
        return (self._boot_ns + time.clock_gettime_ns(time.CLOCK_BOOTTIME)) // 1_000_000

    @contextmanager
    def _catching_signals(self) -> Iterator[int]:
        """Yields a descriptor that each signal makes readable."""

        def note(number: int, _: object) -> None:
            if number in _ENDING_SIGNALS:
                self.stop_cause = self.stop_cause or "signal"

        signalled, signalling = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(signalling, warn_on_full_buffer=False)
        caught = (*_ENDING_SIGNALS, LOOK_AGAIN, signal.SIGCHLD)
        for number in caught:
            signal.signal(number, note)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, caught)
        yield signalled
        signal.set_wakeup_fd(-1)
        os.close(signalled)
        os.close(signalling)

    def _start(self, ledger: int) -> "subprocess.Popen[bytes] | None":
        self._boot_ns = -time.clock_gettime_ns(time.CLOCK_BOOTTIME) + time.time_ns()
        plan, start = self.plan, {"started_at": self._now(), "uptime": uptime()}
        try:
            work = subprocess.Popen(
                plan["argv"],
                cwd=plan["folder"],
                env=plan["env"],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            code = 127 if isinstance(error, FileNotFoundError) else 126
            problem = f"{error.filename or plan['argv'][0]}: {error.strerror}"
            self.ending = {"ended_at": self._now(), "exit_code": code, "start_error": problem}
            return None
        assert work.stdout
        with suppress(OSError):
            output = os.fstat(work.stdout.fileno()).st_ino
            append(ledger, **start, leader=work.pid, leader_since=processes.start_of(work.pid), output=output)
        return work

    def _watch(self, work: "subprocess.Popen[bytes]", signalled: int) -> None:
        assert work.stdout
        output = work.stdout.fileno()
        os.set_blocking(output, False)
        began = time.monotonic()
        sources, limit, kill_at, next_look = [output, signalled], self.plan["limit"], None, 0.0
        # Work that ends at once is announced only at its end, which saves the daemon a pass.
        if not select.select([signalled], [], [], _ANNOUNCE_AFTER_SECONDS)[0] or self._collect_children(work.pid):
            self.home.wake_daemon()
        while self._collect_children(work.pid):
            now = time.monotonic()
            if now >= next_look:
                if self.ledger.stop_sent.exists():
                    self.stop_cause = self.stop_cause or "request"
                limit = self.ledger.changed_limit(limit)
                expiry = began + limit / 1000 if limit else now + 1
                if now >= expiry:
                    self.stop_cause = self.stop_cause or "limit"
                next_look = min(expiry, now + 1) if expiry > now else now + 1
            if kill_at is None and (self.stop_cause or self.ending):
                self.ending.setdefault("stopped_by", self.stop_cause)
                kill_at = now + self.plan["grace"] / 1000
                processes.terminate(processes.descendants())
            if kill_at is not None and now >= kill_at:
                processes.signal_all(processes.descendants(), signal.SIGKILL)
                kill_at = now + 0.1
            for ready in select.select(sources, [], [], max(min(next_look, kill_at or next_look) - now, 0))[0]:
                if ready == signalled:
                    next_look = 0 if LOOK_AGAIN in os.read(signalled, 4096) else next_look
                elif not self._copy(output):
                    sources.remove(output)
        with suppress(BlockingIOError):
            while self._copy(output):
                pass

    def _collect_children(self, leader: int) -> bool:
        """Returns whether any is still running."""
        try:
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                if found[0] == leader:
                    code = os.waitstatus_to_exitcode(found[1])
                    self.ending.setdefault("stopped_by", None)
                    self.ending |= {"ended_at": self._now(), "exit_code": code if code >= 0 else 128 - code}
        except ChildProcessError:
            return False
        return True

    def _copy(self, output: int) -> bool:
        data = os.read(output, 2**16)
        try:
            self.log.write(data)
        except OSError as error:
            # The work is worth more than its log, so it is not held up.
            self.gap = f"some output could not be written: {error.strerror}"
        if data:
            self._note_output()
        return bool(data)

    def _note_output(self) -> None:
        """The log file's own time is by the wall clock, which can jump."""
        with suppress(OSError):
            if self._output_time is None:
                self._output_time = os.open(self.ledger.output_time, os.O_WRONLY | os.O_CREAT, 0o600)
            os.pwrite(self._output_time, self._now().to_bytes(8), 0)

    def _record_end(self, ledger: int) -> None:
        if self._output_time is not None:
            os.close(self._output_time)
        while self.ledger.path.exists():
            try:
                if self.gap:
                    self.log.mark(self.gap)
                self.log.seal()
                append(ledger, **self.ending, gap=self.gap, log_size=self.log.size)
                self.home.wake_daemon()
                os.fdatasync(ledger)
                break
            except OSError:
                time.sleep(1)
        os.close(ledger)
