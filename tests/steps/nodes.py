"""Runs the files of `steps/` as processes: a folder for each node's files and state, and one that they share."""

import os
import shutil
import signal
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from jobtracker.domain import events as ev
from jobtracker.domain.slurm.batch import Batch
from jobtracker.domain.states import JobId
from jobtracker.steps import runtime
from tests.support.jobs import job_after

PATIENCE = 30
AWKWARD = "a 'b' \"c\" $d `e` \\n %j * é\u0081\nsecond line\n"
# The test cluster has fetched one, if the machine has none.
_TOOLS = os.environ.get("TESTCLUSTER_TOOLS", Path.home() / ".cache/jobtracker-testcluster")
BUSYBOX = shutil.which("busybox") or f"{_TOOLS}/debian/bin/busybox"
_TAG = "JOBTRACKER_TEST_NODE"


def eventually(condition):
    give_up = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < give_up, "it never came about"
        time.sleep(0.02)
    return result


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def image(root, shell):
    """The folder that is an image's PATH: its `sh`, a resolver that knows n1 to n9, and perhaps all of busybox."""
    (folder := root / "image").mkdir()
    if shell == "busybox":
        subprocess.run([BUSYBOX, "--install", "-s", folder], check=True)
    else:
        (folder / "sh").symlink_to(shutil.which(shell))
    (folder / "getent").write_text('#!/bin/sh\ncase $2 in n?) echo "127.0.0.${2#n} STREAM $2" ;; *) exit 2 ;; esac\n')
    (folder / "getent").chmod(0o755)
    return folder


class Node:
    """Like a container, it has a log, and its processes can be stopped together."""

    def __init__(self, place, command, folder, env, stdin):
        self.place, self._chunks = place, []
        pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen(
            command, cwd=folder, env=env | {_TAG: place.state}, start_new_session=True, **pipes
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self.process.stdout as output:
            while chunk := output.read1():
                self._chunks.append(chunk)

    @property
    def log(self):
        return b"".join(self._chunks)

    def pids(self):
        """The plumbing has no variables, but has the node's folder in its arguments or among its open files."""
        own, found = os.fsencode(f"{Path(self.place.state).parent}/"), []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                texts = [(process / name).read_bytes() for name in ("environ", "cmdline")]
                if any(own in text for text in texts) or own in os.fsencode(os.readlink(process / "fd/0")):
                    found.append(int(process.name))
        return [pid for pid in found if pid != os.getpid()]

    def signal_all(self, number=signal.SIGTERM):
        for pid in self.pids():
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def finish(self, *, is_stopped=False):
        """What the wrapper does once the command has ended. Nothing may need SIGKILL."""
        code = self.process.wait(PATIENCE)
        if not is_stopped:
            self.signal_all()
        self._reader.join(PATIENCE)
        eventually(lambda: not self.pids())
        return code


class Run:
    """A job whose script has `tasks` on each node, and as many CPUs."""

    def __init__(self, root, image, script, *, nodes=1, tasks=2, folder="work", inherited=None, env=None, **more):
        self.folder = root / folder
        self.folder.mkdir(exist_ok=True)
        hosts = more.pop("hosts", tuple(f"n{number + 1}" for number in range(nodes)))
        variables = {"SLURM_JOB_NUM_NODES": nodes, "SLURM_NTASKS": nodes * tasks, "SLURM_NTASKS_PER_NODE": tasks}
        pattern = f"{str(self.folder).replace('%', '%%')}/out"
        batch = Batch((tasks,) * nodes, tasks, {name: str(value) for name, value in variables.items()}, pattern)
        batch = replace(batch, **more.pop("batch", {}))
        attempts, task = more.pop("attempts", 1), more.pop("task", None)
        tracker, workers = more.pop("tracker", None), more.pop("workers", nodes - 1)
        stdin = more.pop("stdin", subprocess.DEVNULL)
        keys = {"script": script, "workdir": str(self.folder), "nodes": nodes, "batch": batch} | more
        job = job_after(*[ev.AttemptPlanned()] * attempts, number=7, **keys)
        self.job = job if task is None else replace(job, id=JobId(7, task))
        self.nodes = []
        for number in range(workers + 1):
            own = root / f"node {number}'s"
            (own / "state").mkdir(parents=True)
            (own / "files/bin").mkdir(parents=True)
            (own / "script").write_text(script)
            paths = (str(own / name) for name in ("files", "state", "script"))
            place = runtime.Place(*paths, hosts, tracker, str(image / "sh"))
            for name, text in runtime.files(self.job, place, inherited or {}).items():
                (path := own / "files" / name).write_text(text)
                path.chmod(0o555)
            command = runtime.worker_command(place) if number else [*runtime.start_command(place), *job.spec.args]
            pod = {"PATH": f"{image}:/usr/bin:/bin", "JOB_COMPLETION_INDEX": str(max(number - 1, 0))} | (env or {})
            self.nodes.append(Node(place, command, self.folder, pod, stdin))

    def read(self, name="out"):
        return (self.folder / name).read_text() if (self.folder / name).exists() else ""

    def await_output(self, text, times=1):
        eventually(lambda: self.read().count(text) >= times)

    def signal(self, name, to):
        for node in self.nodes:
            subprocess.run(runtime.signal_command(node.place, name, to), env={}, check=True, timeout=PATIENCE)

    def finish(self):
        self.code = self.nodes[0].finish()
        for worker in self.nodes[1:]:
            worker.signal_all()
            worker.finish(is_stopped=True)
        return self

    def stop(self):
        for node in self.nodes:
            node.signal_all()
        self.code, *_ = (node.finish(is_stopped=True) for node in self.nodes)
        return self

    @property
    def lines(self):
        return self.read().splitlines()

    @property
    def log(self):
        return self.nodes[0].log.decode()
