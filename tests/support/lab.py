"""A user's set-up in a folder of its own: a store, a config and a kubeconfig, driven through the real command."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from jobtracker.backends.local import orphans, processes
from jobtracker.backends.local.ledger import Ledger
from jobtracker.domain.merge import merge
from jobtracker.domain.states import JobId
from jobtracker.files.home import Home
from jobtracker.service.context import Context
from jobtracker.service.history import HistoryService
from tests.support.forked import run_forked

PROJECT = Path(__file__).resolve().parents[2]
# Only ever reached by a test that is about to fail.
PATIENCE = 120
PROGRAM = (sys.executable, "-m", "jobtracker")


class Done(NamedTuple):
    code: int
    raw: bytes
    err: str

    @property
    def out(self):
        return self.raw.decode()


def eventually(probe, what="the condition", patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (found := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what() if callable(what) else what}"
        time.sleep(0.1)
    return found


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(toml, value))}]"
    return json.dumps(str(value) if isinstance(value, Path) else value)


class Lab:
    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.folder, self.home = folder, Home(folder / "home")
        self.config, self.kubeconfig = folder / "config.toml", folder / "kubeconfig"
        # The command to start, where a fork would not do.
        self.program = None
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "TZ": "UTC",
            "KUBECONFIG": str(self.kubeconfig),
            "JOBTRACKER_HOME": str(self.home.root),
            "JOBTRACKER_CONFIG": str(self.config),
        }
        # The tests are also run with an old SQLite loaded this way.
        self.env |= {name: os.environ[name] for name in os.environ.keys() & {"LD_PRELOAD"}}
        self._settings, self._started = {}, []
        self.configure(local={"cpus": 8}, retry={"delay": "100ms"})

    def configure(self, **sections):
        """Merge sections into the config."""
        self._settings = merge(self._settings, sections)
        self.config.write_text("".join(f"{name} = {toml(value)}\n" for name, value in self._settings.items()))

    def write(self, name, content):
        path = self.folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def run(self, *words, code=0, stdin=b"", env=None, module="jobtracker.cli"):
        """`code` is the exit code to insist on, or None for any."""
        words, env = list(map(str, words)), self.env | (env or {})
        if self.program:
            options = {"input": stdin, "capture_output": True, "cwd": self.folder, "env": env}
            done = subprocess.run([*self.program, *words], timeout=3 * PATIENCE, **options)
            found, out, err = done.returncode, done.stdout, done.stderr
        else:
            found, out, err = run_forked(module, words, self.folder, env, stdin, 3 * PATIENCE)
        assert b"Traceback" not in err and b"fault in jobtracker" not in err, err.decode()
        assert code in (None, found), f"exit {found}: {(out[-2000:] + err).decode(errors='replace')}"
        return Done(found, out, err.decode())

    def json(self, *words, **options):
        return json.loads(self.run(*words, "--json", **options).out)

    def submit(self, *words, **options):
        return self.run("submit", *words, **options).out.strip()

    def sh(self, script, *options):
        return self.submit(*options, "--", "sh", "-c", script)

    def submit_keys(self, *jobs):
        return self.submit("-f", "-", stdin=json.dumps(jobs).encode()).split()

    def start(self, *words, env=None, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        command = [*(self.program or PROGRAM), *map(str, words)]
        self._started.append(subprocess.Popen(command, cwd=self.folder, env=self.env | (env or {}), **options))
        return self._started[-1]

    def daemon(self, *words, env=None):
        before = self.daemon_log.count("is looking after")
        with open(self.folder / "daemon.log", "ab") as log:
            daemon = self.start("daemon", *words, env=env, stdout=log, stderr=log)
        eventually(lambda: self.daemon_log.count("is looking after") > before or daemon.poll() is not None)
        assert daemon.poll() is None, self.daemon_log
        return daemon

    @property
    def daemon_log(self):
        path = self.folder / "daemon.log"
        return path.read_text() if path.exists() else ""

    def settle(self):
        return self.run("reconcile", "--until-idle")

    def context(self):
        """For polling, where starting a process each time would be slow."""
        return closing(Context(self.home))

    def job(self, job_id):
        with self.context() as context:
            return HistoryService(context).show_job(JobId.parse(job_id))

    def event_log(self, job_id=None):
        with self.context() as context:
            return HistoryService(context).list_events({"limit": 100_000} | ({"job": job_id} if job_id else {}))[
                "events"
            ]

    def events(self, job_id=None):
        return [event["type"] for event in self.event_log(job_id)]

    def log(self, job_id, *options):
        return self.run("logs", job_id, *options).out

    def until(self, job_id, *, passes=False, **wanted):
        """The job, once it has these values. With `passes`, cron's part is played meanwhile."""

        def probe():
            if passes:
                self.run("reconcile", code=None)
            job = self.job(job_id)
            matches = all(job[key] == value for key, value in wanted.items())
            assert matches or not job["ended_at"], f"job {job_id} ended without {wanted}: {job}"
            return matches and job

        return eventually(probe, lambda: f"{wanted} in {self.job(job_id)}\n{self.daemon_log}")

    def ended(self, job_id):
        eventually(lambda: self.job(job_id)["ended_at"], lambda: f"the end of {self.job(job_id)}\n{self.daemon_log}")
        return self.job(job_id)

    def outcome(self, job_id):
        job = self.ended(job_id)
        return job["state"], job["reason"], job["exit_code"]

    def printed(self, job_id, text):
        eventually(lambda: text in self.log(job_id), f"{text!r} in the log")

    def close(self):
        for process in self._started:
            process.kill()
            process.communicate()
        for path in self.home.attempts.glob("*.ledger"):
            key, attempt = path.stem.split(".")
            with suppress(OSError):
                ledger = Ledger(self.home, key, int(attempt))
                processes.signal_all(orphans.find(ledger, ledger.read()[0]), signal.SIGKILL)
        # pytest keeps the folders of its last runs.
        with suppress(OSError):
            self.home.ballast.unlink()
        assert "Traceback" not in self.daemon_log, self.daemon_log


def stop(process, number=signal.SIGTERM):
    process.send_signal(number)
    return process.wait(PATIENCE)
