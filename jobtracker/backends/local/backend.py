"""The reconciler's side of local jobs."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import jobtracker
from jobtracker.backends.contract import BlockedError, IsOver, describe_logs, inherited_by
from jobtracker.backends.local import attempt_work, batch, gpu_claims, orphans, processes
from jobtracker.backends.local.inside import LocalEntrance
from jobtracker.backends.local.ledger import CHECK_FILES, POD, READY, Entries, Instructions, Ledger, attempt_time
from jobtracker.backends.local.ledger_watch import LedgerWatch
from jobtracker.domain import local_gpus
from jobtracker.domain.decide import timeout
from jobtracker.domain.explanations import describe_exit
from jobtracker.domain.facts import (
    SUCCESS,
    ContainerRun,
    LogReport,
    Observed,
    Outcome,
    Pod,
    PodState,
    Signalled,
    Wait,
    failure,
)
from jobtracker.domain.job import Attempt, Job
from jobtracker.domain.limits import DEFAULT_MAX_COLLECT, MAX_RESULT_BYTES
from jobtracker.domain.podspec import CODE
from jobtracker.domain.queue.capacity import Capacity
from jobtracker.domain.spec import INPUT, MAIN, TERMINAL
from jobtracker.domain.states import Reason, State
from jobtracker.domain.units import Millis
from jobtracker.domain.usage.samples import NVIDIA_SMI
from jobtracker.files import disk
from jobtracker.files.archive import SEGMENT, Log, LogWriter
from jobtracker.files.home import Home, clock, replace_file, sync_folder
from jobtracker.transfers.attachment import AWAIT_TERMINAL

_SERVE = "import sys; sys.path.append(sys.argv[1]); from jobtracker.backends.local.dispatcher import serve; serve()"


class LocalBackend:
    """Each attempt is run by a supervisor process that outlives the reconciler. See `ledger.py` for how they talk."""

    def __init__(
        self,
        home: Home,
        log_cap: int,
        *,
        watch: bool = False,
        most_collected: int = DEFAULT_MAX_COLLECT,
        usage_interval: Millis = 0,
        gpus: Sequence[str] = (),
    ) -> None:
        self._home, self._usage_interval, self._gpus = home, usage_interval, gpus
        self._log_cap, self._most_collected = log_cap, most_collected
        # By job, its attempt and the last signal.
        self._signalled: dict[str, tuple[int, Signalled]] = {}
        self._node = socket.gethostname()
        self._dispatcher: subprocess.Popen[bytes] | None = None
        self._watch = LedgerWatch() if watch else None
        self._check_all = True

    def target(self) -> None:
        return None

    def refresh(self) -> None:
        self._check_all = True

    def has_lost_track(self) -> bool:
        return not (self._watch and self._watch.is_complete)

    def changed(self) -> set[str] | None:
        changed = self._watch.take_changes() if self._watch else set()
        check_all, self._check_all = self._check_all, False
        return None if check_all else changed

    def survey(self, *, with_nodes: bool) -> Capacity:
        return Capacity()

    def withdraw(self, job: Job) -> None:
        """A local attempt never waits for a node."""

    def failed_calls(self) -> int:
        return 0

    def created_late(self, is_over: IsOver) -> list[str]:
        return []

    def delete_late(self, late: list[str]) -> None:
        """Creating a file cannot arrive late."""

    def observe(self, job: Job, *, at_once: bool = False) -> Observed:
        ledger = self._ledger(job)
        if self._watch:
            self._watch.add(ledger.path, job.key)
        try:
            entries, supervised = ledger.read()
        except FileNotFoundError:
            return Observed(outcome=failure(Reason.LOST, "its files were removed"), stopped=True, interrupted=True)
        if not entries:
            lacks_code = job.spec.code and not os.path.exists(f"{ledger.work}/{CODE}")
            return Observed(awaiting_code=(POD,)) if lacks_code else Observed(needs_release=not supervised)
        attempt, signalled = self._signalled.get(job.key, (0, None))
        ended = "ended_at" in entries
        running = not ended and (supervised or bool(orphans.find(ledger, entries)))
        orphaned = "orphaned" in entries
        run = ContainerRun(
            started_at=entries.get("started_at"), ended_at=entries.get("ended_at"), exit_code=entries.get("exit_code")
        )
        state = PodState.RUNNING if running else PodState.ENDED
        now = run.ended_at or attempt_time(entries)
        last_output_at = self._last_output_at(job, entries, now) if job.spec.stall or not (ended or running) else None
        outcome = None
        if ended:
            outcome = _outcome(job, entries)
        elif orphaned or not supervised:
            outcome = _SUPERVISOR_LOST
        # Nobody saw a lost attempt end, so its time is counted up to its last sign of life.
        last_sign_at = entries.get("stopped_at") or (now if job.attempt.stop else None) or last_output_at
        pod = Pod(POD, state, node=self._node, gpus=job.spec.gpus, containers=(run,))
        return Observed(
            pods=(pod,) if run.started_at or run.exit_code else (),
            started_at=run.started_at,
            ended_at=run.ended_at or last_sign_at or run.started_at,
            outcome=outcome,
            stopped=not running,
            stop_sent=supervised and (orphaned or ledger.stop_sent.exists()),
            interrupted=not ended or bool(entries.get("stopped_by")),
            last_output_at=last_output_at,
            now=now,
            signalled=signalled if attempt == job.attempt.number else None,
        )

    def create(self, job: Job) -> dict[str, str]:
        ledger = self._ledger(job)
        # Only here can the attempt be failed for their lack.
        inherited_by(self._home, job)
        self._home.attempts.mkdir(mode=0o700, exist_ok=True)
        gpus = gpu_claims.claim(self._home, job, self._gpus) if job.spec.gpus else []
        if job.spec.script is not None:
            replace_file(ledger.script, job.spec.script.encode(), durable=True)
        if job.spec.code or job.spec.attached or job.spec.batch:
            os.makedirs(ledger.work, 0o700, exist_ok=True)
        ledger.path.touch(0o600)
        sync_folder(self._home.attempts)
        return {MAIN: ledger.path.name} | ({local_gpus.HANDLE: ",".join(gpus)} if gpus or self._gpus else {})

    def release(self, job: Job) -> None:
        if self._watch:
            self._watch.add(self._ledger(job).path, job.key)
        if job.spec.batch:
            # They are not synced to the disk, so they are written afresh for each try.
            batch.write_runtime(self._home, job)
        self._dispatch(self._instructions(job))

    def send_code(self, job: Job, pods: Sequence[str]) -> None:
        attempt_work.unpack_code(self._home, job)

    def collect(self, job: Job, pods: Sequence[str]) -> None:
        """Nothing waits for this: the files are still there when `read_logs` keeps them."""

    def signal(self, job: Job, number: int) -> None:
        """The supervisor sends a warning itself, so that it is on time with no reconciler."""
        request = job.attempt.signals[number - 1]
        is_sent = request.warns_of is not None or LocalEntrance(self._home, job).signal(request.name, request.to)
        problem = None if is_sent else f"{request.name}: its processes had ended"
        self._signalled[job.key] = job.attempt.number, Signalled(number, problem)

    def stop(self, job: Job) -> None:
        ledger = self._ledger(job)
        disk.make_room(self._home)
        # If no supervisor has claimed the attempt yet, claiming it here means that it never starts.
        if (claimed := ledger.claim(wait=False, ended_at=clock(), stopped_by="request")) is not None:
            os.close(claimed)
            return
        with suppress(FileNotFoundError):
            entries, supervised = ledger.read()
            if not supervised:
                if entries and "ended_at" not in entries:
                    self._dispatch(self._instructions(job) | {"orphaned": True})
            elif "supervisor" in entries and processes.start_of(entries["supervisor"]) == entries["since"]:
                ledger.stop_sent.touch()
                processes.signal_all([entries["supervisor"]], CHECK_FILES)

    def sync_running(self, job: Job) -> None:
        """The supervisor writes the log. This only passes on a time limit whose change did not reach the ledger."""
        ledger = self._ledger(job)
        if ledger.changed_limit(job.spec.time) != job.time_limit:
            ledger.set_limit(job.time_limit, job.version)

    def logs_are_ready(self, job: Job) -> bool:
        """The supervisor has written them, but each is checked for damage."""
        if job.spec.collect:
            return False
        with suppress(FileNotFoundError):
            return bool(self._ledger(job).read()[0].get("log_size", 0) <= SEGMENT)
        return True

    def read_logs(self, job: Job) -> LogReport:
        if job.attempt.outcome is None:
            return LogReport()
        ledger = self._ledger(job)
        entries: Entries = {}
        result = b""
        with suppress(FileNotFoundError):
            entries = ledger.read()[0]
        if "ended_at" not in entries:
            LogWriter(self._log(job), self._log_cap).seal()
            entries["gap"] = "output may have been lost when the supervisor ended"
        if (result_path := ledger.result).is_file():
            with suppress(OSError), open(result_path, "rb") as file:
                result = file.read(MAX_RESULT_BYTES + 1)
        lost = (entries["gap"],) if entries.get("gap") else ()
        self._log(job).check_end(entries.get("log_size", 0))
        report = describe_logs(self._home, job)
        end_cut = report.end_cut or entries.get("end_cut", bool(lost))
        report = replace(report, result_file=result, result_cut=entries.get("result_cut"))
        files = attempt_work.keep_files(self._home, job, self._most_collected)
        return replace(report, lost=(*report.lost, *lost), end_cut=end_cut, files=files)

    def reap(self, job: Job, volumes: bool) -> bool:
        # The files are how the work is told to stop and how it is found, so they stay for as long as it runs.
        if job.attempt.unconfirmed and not self.observe(job).stopped:
            self.stop(job)
            return False
        if job.spec.attached == TERMINAL and (left := LocalEntrance(self._home, job).in_sessions()):
            if clock() < job.attempt.end_noticed_at + job.spec.grace:
                processes.terminate(left)
            else:
                processes.signal_all(left, signal.SIGKILL)
            return False
        ledger = self._ledger(job)
        if os.path.exists(ledger.work):
            attempt_work.remove_work(Path(ledger.work))
        ledger.remove()
        self._signalled.pop(job.key, None)
        if job.spec.script is not None or job.time_limit != job.spec.time or job.spec.gpus:
            # A process that was killed while it wrote the script, the limit or the GPUs leaves a temporary file.
            for temporary in self._home.attempts.glob(f".{ledger.path.stem}.*"):
                temporary.unlink(missing_ok=True)
        return True

    def awaits_deletion(self, job: Job) -> bool:
        return False

    def stop_strays(self, job: Job) -> bool:
        numbers = (int(path.stem.rpartition(".")[2]) for path in self._home.attempts.glob(f"{job.key}.*.ledger"))
        strays = [Attempt(n, queued_at=0, planned_at=0, unconfirmed=True) for n in numbers if job.is_stray(n)]
        gone = [self.reap(replace(job, attempts=(stray,)), volumes=False) for stray in strays]
        return all(gone)

    def close(self) -> None:
        if self._watch:
            self._watch.close()
        if self._dispatcher:
            self._dispatcher.communicate()
            self._dispatcher = None

    def _dispatch(self, instructions: Instructions) -> None:
        if self._dispatcher is None or self._dispatcher.poll() is not None:
            self._dispatcher = _start_dispatcher()
        assert self._dispatcher.stdin
        self._dispatcher.stdin.write(json.dumps(instructions).encode() + b"\n")
        self._dispatcher.stdin.flush()

    def _last_output_at(self, job: Job, entries: Entries, now: int | None) -> int | None:
        if "uptime" in entries:
            return self._ledger(job).last_output_at()
        # Older supervisors leave only the log file's time, by the wall clock. If that has jumped, it is unknown whether
        # before or after the write, so take the later of the two readings.
        written_at = self._log(job).last_written_at()
        if written_at is None or now is None:
            return written_at
        return min(max(written_at, written_at + now - clock()), now)

    def _ledger(self, job: Job) -> Ledger:
        return Ledger(self._home, job.key, job.attempt.number)

    def _log(self, job: Job) -> Log:
        return Log(self._home, job.key, job.attempt.number, POD, MAIN)

    def _instructions(self, job: Job) -> Instructions:
        spec, entrance = job.spec, LocalEntrance(self._home, job)
        waiter = ["/bin/sh", "-c", AWAIT_TERMINAL, "sh", entrance.work]
        return {
            "home": str(self._home.root),
            "key": job.key,
            "attempt": job.attempt.number,
            "argv": waiter if spec.attached == TERMINAL else list(entrance.program),
            "folder": entrance.folder,
            "env": entrance.env,
            "takes_input": spec.attached == INPUT,
            "warning": (f"SIG{spec.signal.name}", spec.signal.before) if spec.signal else None,
            "warn_with": entrance.signal_command(spec.signal.name, spec.signal.to) if spec.signal else None,
            # Without `retry_mem`, nothing has asked for the limit to be enforced.
            "mem": spec.mem if spec.retry_mem else None,
            "limit": job.time_limit,
            "grace": spec.grace,
            "log_cap": self._log_cap,
            "may_stall": job.spec.stall is not None,
            "usage_interval": self._usage_interval,
            "in_session": spec.attached == TERMINAL,
            "gpus": local_gpus.gpus_of(job) or [],
            "nvidia_smi": _find_nvidia_smi() if spec.gpus else None,
        }


_SUPERVISOR_LOST = failure(Reason.LOST, "its supervisor was killed, or the machine restarted")


def _outcome(job: Job, entries: Entries) -> Outcome:
    code = entries.get("exit_code")
    if "start_error" in entries:
        return Outcome(State.FAILED, Reason.START_ERROR, entries["start_error"], code)
    if entries.get("stopped_by") == "limit":
        return replace(timeout(job), exit_code=code)
    if entries.get("stopped_by") == "memory":
        return Outcome(State.FAILED, Reason.OUT_OF_MEMORY, "killed for using more memory than it may", code)
    if entries.get("stopped_by") or code is None:
        return Outcome(State.FAILED, Reason.LOST, "its supervisor was told to stop by another program", code)
    return Outcome(State.FAILED, Reason.EXIT_CODE, describe_exit(code), code) if code else SUCCESS


def _find_nvidia_smi() -> str | None:
    """The job's own PATH has no say, and cron's is short."""
    found = shutil.which(NVIDIA_SMI[0]) or shutil.which(NVIDIA_SMI[0], path=os.defpath)
    return found and os.path.abspath(found)


def _start_dispatcher() -> "subprocess.Popen[bytes]":
    dispatcher = subprocess.Popen(
        [sys.executable, "-I", "-S", "-X", "utf8", "-c", _SERVE, Path(jobtracker.__file__).parent.parent],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
        start_new_session=True,
    )
    if not dispatcher.stdout or dispatcher.stdout.readline() != READY:
        dispatcher.communicate()
        raise BlockedError(Wait(Reason.INTERNAL_ERROR, f"{sys.executable} could not start a supervisor"))
    return dispatcher
