"""Runs one local attempt, detached from the tracker: claims it, logs it, measures it and enforces its limit."""

import math
import os
import select
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from jobtracker.backends.local import processes
from jobtracker.backends.local.ledger import CHECK_FILES, CONTAINER, POD, Instructions, Ledger, append
from jobtracker.backends.local.sampler import Sampler
from jobtracker.domain.limits import time_to_drain
from jobtracker.files import disk
from jobtracker.files.archive import Log
from jobtracker.files.home import Home, uptime
from jobtracker.files.rationed_log import RationedLog
from jobtracker.transfers.attachment import HOLDER, PIPE

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
_WAKE_DAEMON_AFTER_SECONDS = 0.01
_SMALLEST_BLOCK = 1024
_MEMORY_CHECK_SECONDS = 0.25


class Supervisor:
    """It must have a process to itself while it runs, since it takes over the signals and waits for every child."""

    def __init__(self, instructions: Instructions) -> None:
        self.instructions = instructions
        self.home = Home(instructions["home"])
        key, attempt = instructions["key"], instructions["attempt"]
        self.ledger = Ledger(self.home, key, attempt)
        log = Log(self.home, key, attempt, POD, CONTAINER)
        self.log = RationedLog(self.home, log, instructions["log_cap"])
        self._sampler = Sampler(instructions, log)
        # The entries of the ledger's last line, as far as they are known.
        self.end_entries: dict[str, object] = {}
        # What first asked for a stop. It is recorded only if the command was still running then.
        self.stopped_by: str | None = None
        self._boot_ns = 0
        self._output_time: int | None = None
        # The process that keeps the job's input open, and the time limit of which the job has been warned.
        self._holder: subprocess.Popen[bytes] | None = None
        self._warned_of: int | None = None

    def run(self) -> None:
        """Returns once all the work has ended and that is on disk, or at once if the attempt was claimed before."""
        with self._catching_signals() as signalled:
            pid = os.getpid()
            ledger = self.ledger.claim(
                wait=True, supervisor=pid, since=processes.start_of(pid), tag=processes.tag_children()
            )
            if ledger is None:
                return
            self._sampler.prepare()
            if work := self._start(ledger):
                with work:
                    self._watch(work, signalled)
            self._sampler.finish(has_run=work is not None)
            self._record_end(ledger)

    def _now(self) -> int:
        """By the attempt's own clock."""
        return (self._boot_ns + time.clock_gettime_ns(time.CLOCK_BOOTTIME)) // 1_000_000

    @contextmanager
    def _catching_signals(self) -> Iterator[int]:
        """Yields a descriptor that each signal makes readable."""

        def note(number: int, _: object) -> None:
            if number in _STOP_SIGNALS:
                self.stopped_by = self.stopped_by or "signal"

        signalled, signalling = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(signalling, warn_on_full_buffer=False)
        caught = (*_STOP_SIGNALS, CHECK_FILES, signal.SIGCHLD)
        for number in caught:
            signal.signal(number, note)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, caught)
        yield signalled
        signal.set_wakeup_fd(-1)
        os.close(signalled)
        os.close(signalling)

    def _start(self, ledger: int) -> "subprocess.Popen[bytes] | None":
        self._boot_ns = -time.clock_gettime_ns(time.CLOCK_BOOTTIME) + time.time_ns()
        start = {"started_at": self._now(), "uptime": uptime()}
        if self.instructions.get("may_stall"):
            # Its file is made now, as the disk may be full by the first output.
            self._note_output()
        argv, env, stdin = self.instructions["argv"], self.instructions["env"], None
        if limit := self.instructions["limit"]:
            env = env | {"JOBTRACKER_DEADLINE": str((start["started_at"] + limit) // 1000)}
        try:
            stdin = self._open_input() if self.instructions.get("takes_input") else None
            work = subprocess.Popen(
                argv,
                cwd=self.instructions["folder"],
                env=env,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            code = 127 if isinstance(error, FileNotFoundError) else 126
            problem = f"{error.filename or argv[0]}: {error.strerror}"
            self.end_entries = {"ended_at": self._now(), "exit_code": code, "start_error": problem}
            if self._holder:
                self._holder.kill()
                self._holder.wait()
            return None
        finally:
            if stdin is not None:
                os.close(stdin)
        assert work.stdout
        with suppress(OSError):
            output = os.fstat(work.stdout.fileno()).st_ino
            append(ledger, **start, leader=work.pid, leader_since=processes.start_of(work.pid), output=output)
        return work

    def _open_input(self) -> int:
        """The end of the named pipe that the job reads. See `transfers/attachment.py`."""
        os.mkfifo(pipe := f"{self.ledger.work}/{PIPE}", 0o600)
        with open(pipe, "r+b", buffering=0) as held, open(f"{self.ledger.work}/{HOLDER}", "w") as note:
            self._holder = subprocess.Popen(["sleep", str(2**31 - 1)], stdout=held, env={"PATH": os.defpath})
            print(self._holder.pid, file=note)
            return os.open(pipe, os.O_RDONLY)

    def _warn_when_due(self, limit: int | None, left: float) -> float:
        """`left` is the seconds until the limit. Returns those until the warning, if that is still to come."""
        if not (warning := self.instructions.get("warning")) or not limit or limit == self._warned_of:
            return math.inf
        if (until := left - warning[1] / 1000) > 0:
            return until
        self._warned_of, holder = limit, self._holder.pid if self._holder else None
        if command := self.instructions.get("warn_with"):
            # `_collect_children` waits for it.
            with suppress(OSError):
                os.posix_spawnp(command[0], command, {"PATH": os.defpath})
        else:
            processes.notify([pid for pid in processes.descendants() if pid != holder], signal.Signals[warning[0]])
        return math.inf

    def _enforce_memory(self) -> float:
        """Returns the seconds until the next look."""
        if not (most := self.instructions.get("mem")):
            return math.inf
        if processes.memory_of(pids := processes.descendants()) > most:
            self.stopped_by = self.end_entries["stopped_by"] = "memory"
            processes.signal_all(pids, signal.SIGKILL)
        return _MEMORY_CHECK_SECONDS

    def _watch(self, work: "subprocess.Popen[bytes]", signalled: int) -> None:
        """Copy the output until every process has ended. Stop them all when told to, or when the command has ended."""
        assert work.stdout
        output = work.stdout.fileno()
        os.set_blocking(output, False)
        began = time.monotonic()
        sources = [output, signalled]
        limit = self.instructions["limit"]
        # When to read the stop and limit files next; and, once SIGTERM has been sent, when to send SIGKILL.
        check_at = 0.0
        kill_at = None
        # The readers of pipes that have not had SIGTERM yet, and when they get it.
        draining, drained_at = set[int](), math.inf
        # The daemon is not woken for the start of work that ends at once, which saves it a pass.
        if not select.select([signalled], [], [], _WAKE_DAEMON_AFTER_SECONDS)[0] or self._collect_children(work.pid):
            self.home.wake_daemon()
            self._sampler.start()
        while self._collect_children(work.pid):
            now = time.monotonic()
            if now >= check_at:
                self.log.write()
                if self.ledger.stop_sent.exists():
                    self.stopped_by = self.stopped_by or "request"
                limit = self.ledger.changed_limit(limit)
                expiry = began + limit / 1000 if limit else now + 1
                if now >= expiry:
                    self.stopped_by = self.stopped_by or "limit"
                check_at = min(expiry, now + 1) if expiry > now else now + 1
                if not (self.stopped_by or self.end_entries):
                    check_at = min(
                        check_at, now + self._warn_when_due(limit, expiry - now), now + self._enforce_memory()
                    )
            if kill_at is None and (self.stopped_by or self.end_entries):
                self.end_entries.setdefault("stopped_by", self.stopped_by)
                kill_at = now + self.instructions["grace"] / 1000
                drained_at = now + time_to_drain(self.instructions["grace"]) / 1000
                left = processes.descendants()
                draining = set() if self.stopped_by else processes.pipe_readers(left)
                processes.terminate([pid for pid in left if pid not in draining])
            if draining and (self.stopped_by or now >= drained_at):
                processes.terminate([pid for pid in processes.descendants() if pid in draining])
                draining.clear()
            if kill_at is not None and now >= kill_at:
                processes.signal_all(processes.descendants(), signal.SIGKILL)
                kill_at = now + 0.1
            wake_at = check_at if kill_at is None else min(check_at, kill_at, drained_at if draining else math.inf)
            for ready in select.select(sources, [], [], max(wake_at - now, 0))[0]:
                if ready == signalled:
                    if CHECK_FILES in os.read(signalled, 4096):
                        check_at = 0
                elif not self._copy(output):
                    sources.remove(output)
        with suppress(BlockingIOError):
            while self._copy(output):
                pass

    def _collect_children(self, leader: int) -> bool:
        """Wait for the children that have ended, noting the command's exit code. Returns whether any still runs."""
        try:
            while True:
                pid, status, used = os.wait4(-1, os.WNOHANG)
                if not pid:
                    return True
                self._sampler.note_ended(pid, used)
                if pid == leader:
                    code = os.waitstatus_to_exitcode(status)
                    self.end_entries.setdefault("stopped_by", None)
                    self.end_entries |= {"ended_at": self._now(), "exit_code": code if code >= 0 else 128 - code}
        except ChildProcessError:
            return False

    def _copy(self, output: int) -> bool:
        """Archive one read of the output. Returns False at its end."""
        data = os.read(output, 2**16)
        self.log.write(data)
        if data:
            self._note_output()
        return bool(data)

    def _note_output(self) -> None:
        """Record the time, for `--stall`. The log file's own time will not do: the wall clock can jump."""
        with suppress(OSError):
            if self._output_time is None:
                self._output_time = os.open(self.ledger.output_time, os.O_WRONLY | os.O_CREAT, 0o600)
            os.pwrite(self._output_time, self._now().to_bytes(8), 0)

    def _result_ran_out_of_room(self) -> bool:
        """A write that finds the disk full leaves a whole number of blocks, and the work may not have noticed."""
        try:
            size = os.stat(self.ledger.result).st_size
        except OSError:
            return False
        return size % _SMALLEST_BLOCK == 0 and not disk.can_spare(self.home, 0)

    def _record_end(self, ledger: int) -> None:
        """While the disk is full, this tries again every second, until the attempt is reaped."""
        if self._output_time is not None:
            os.close(self._output_time)
        if self._result_ran_out_of_room():
            self.end_entries["result_cut"] = "the disk was full when the result file was written"
        while self.ledger.path.exists():
            try:
                self.log.finish()
                self._sampler.save()
                append(ledger, **self.end_entries, gap=self.log.gap, end_cut=self.log.end_cut, log_size=self.log.size)
                self.home.wake_daemon()
                os.fdatasync(ledger)
                break
            except OSError:
                time.sleep(1)
        os.close(ledger)
