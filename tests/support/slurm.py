"""Slurm's commands, as a lab's user has them: linked into a folder on the PATH."""

import os
import signal
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from jobtracker.slurm import COMMANDS
from tests.support.forked import run_forked
from tests.support.lab import PATIENCE, Done, eventually


class Slurm:
    def __init__(self, lab, folder=None):
        self.lab, self.folder, self.links = lab, folder or lab.folder, lab.folder / "bin"
        self.links.mkdir()
        for name in COMMANDS:
            (self.links / name).symlink_to(Path(sys.executable).with_name("jobtracker"))
        lab.env["PATH"] = f"{self.links}:{lab.env['PATH']}"

    def __call__(self, command, *words, code=0, stdin=b"", env=None):
        """In a process of its own, so that it has the lab's environment from its start."""
        return self.run([command, *words], code=code, stdin=stdin, env=env)

    def forked(self, command, *words, code=0, stdin=b"", env=None):
        """Quicker, where it does not matter what the job inherits."""
        words, env = ["slurm", command, *map(str, words)], self.lab.env | (env or {})
        return _checked(*run_forked("jobtracker.__main__", words, self.folder, env, stdin, 3 * PATIENCE), code)

    def run(self, words, code=0, stdin=b"", env=None, timeout=3 * PATIENCE):
        """Any program, such as a tool that speaks Slurm."""
        options = {"input": stdin, "capture_output": True, "cwd": self.folder, "env": self.lab.env | (env or {})}
        done = subprocess.run(list(map(str, words)), timeout=timeout, **options)
        return _checked(done.returncode, done.stdout, done.stderr, code)

    def sbatch(self, script, *options, shell="/bin/sh", **how):
        """Returns the job's id."""
        return self("sbatch", "--parsable", *options, stdin=f"#!{shell}\n{script}\n".encode(), **how).out.strip()

    def read(self, name):
        return (self.folder / name).read_text()

    def awaits(self, name, text=""):
        path = self.folder / name
        eventually(lambda: path.exists() and text in path.read_text(), f"{text!r} in {name}")

    def close(self):
        """End the reconciler that a command has started, if it is still at work."""
        if self.lab.home.root.exists():
            with self.lab.home.lock("unattended") as taken, suppress(ProcessLookupError, ValueError):
                if not taken:
                    os.kill(int((self.lab.home.root / "unattended.lock").read_text()), signal.SIGKILL)


def _checked(found, out, err, code):
    assert b"fault in jobtracker" not in err, err.decode()
    assert code in (None, found), f"exit {found}: {(out[-3000:] + err[-5000:]).decode(errors='replace')}"
    return Done(found, out, err.decode(errors="replace"))


@pytest.fixture
def slurm(lab):
    """With no cluster, and no daemon unless the test starts one."""
    with closing(Slurm(lab)) as slurm:
        yield slurm


@pytest.fixture
def slurm_on_cluster(cluster):
    """Its folder is shared with the real node. Its jobs ask for little, since all tests share that node's CPUs."""
    cluster.configure(defaults={"cpus": 0.1})
    with closing(Slurm(cluster, cluster.share())) as slurm:
        yield slurm
