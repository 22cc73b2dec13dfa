"""A store, a config and a daemon in a scratch folder, for the benchmarks and the chaos run."""

import json
import os
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from jobtracker.files.home import Home

PROGRAM = str(Path(sys.executable).with_name("jobtracker"))


class Site:
    def __init__(self, folder: Path, config: str = "", home: Path | None = None) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.home, self.kubeconfig = folder, Home(home or folder / "home"), folder / "kubeconfig"
        (folder / "config.toml").write_text(config)
        self.env = {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "KUBECONFIG": str(self.kubeconfig),
            "JOBTRACKER_HOME": str(self.home.root),
            "JOBTRACKER_CONFIG": str(folder / "config.toml"),
        }

    def call(self, *words: str, stdin: str = "") -> "subprocess.CompletedProcess[str]":
        return subprocess.run([PROGRAM, *words], input=stdin, env=self.env, capture_output=True, text=True)

    def run(self, *words: str, stdin: str = "") -> str:
        done = self.call(*words, stdin=stdin)
        if done.returncode:
            raise RuntimeError(f"jobtracker {' '.join(words)}: {done.stdout[-1000:]}{done.stderr}")
        return done.stdout

    def submit(self, jobs: list[dict[str, Any]]) -> list[str]:
        return self.run("submit", "-f", "-", stdin=json.dumps(jobs)).split()

    def start_daemon(self) -> "subprocess.Popen[bytes]":
        self.home.daemon_fingerprint.unlink(missing_ok=True)
        with open(self.folder / "daemon.log", "ab") as log:
            daemon = subprocess.Popen([PROGRAM, "daemon"], env=self.env, stderr=log)
        until(lambda: self.home.daemon_fingerprint.exists() or daemon.poll() is not None)
        return daemon

    @contextmanager
    def daemon(self) -> Iterator[int]:
        """Yields its process id."""
        with self.start_daemon() as daemon:
            try:
                yield daemon.pid
            finally:
                daemon.terminate()

    def count(self, where: str) -> int:
        with closing(sqlite3.connect(self.home.database)) as db:
            return db.execute(f"SELECT count(*) FROM jobs WHERE {where}").fetchone()[0]

    def is_done(self) -> bool:
        """Whether every job has ended and been reaped."""
        return not self.count("phase IS NOT NULL") and not self.count("due_at IS NOT NULL")


def until(probe: Callable[[], object], every: float = 0.02, seconds: float = 1200) -> None:
    deadline = time.monotonic() + seconds
    while not probe():
        if time.monotonic() > deadline:
            raise TimeoutError(f"nothing came of waiting for {seconds} s")
        time.sleep(every)
