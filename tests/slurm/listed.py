"""Stores with jobs at chosen times, and `squeue` and `sacct` run on them in this process, with the clock stopped."""

import grp
import pwd
import shlex
import time
from contextlib import closing
from dataclasses import replace
from importlib import import_module

import pytest

from jobtracker.client.connection import Connection
from jobtracker.domain import events as ev
from jobtracker.domain.facts import CANCELLATION, SUCCESS, Outcome, Pod, PodState
from jobtracker.domain.slurm.batch import Batch
from jobtracker.domain.spec import KUBERNETES, Dependency, Spec
from jobtracker.domain.states import JobId, Reason, State
from jobtracker.domain.units import DAY, GIB, HOUR, MIB, MINUTE, SECOND
from jobtracker.files.home import Home
from jobtracker.slurm import jobs
from jobtracker.slurm.errors import SlurmError, say
from jobtracker.store.writer import Store

# 2027-01-02T08:14:46 UTC, and the time at which the listings are made.
T0 = 1_798_877_686 * SECOND
NOW = T0 + 163 * SECOND
BATCH = Batch(output="/w/slurm-%j.out", partition="main")
_ACCOUNT = pwd.struct_passwd(("user1", "x", 4242, 4242, "", "/w", "/bin/sh"))


def exited(code):
    return Outcome(State.FAILED, Reason.EXIT_CODE, exit_code=code)


class Past:
    """Writes through the store's own append path."""

    def __init__(self, home):
        self.store = Store(home)
        self.store.db.execute("PRAGMA synchronous = OFF")

    def submit(self, name="job", at=T0, user="user1", **keys):
        usual = {"account": "lab", "cpus": 1, "mem": 500 * MIB, "time": 2 * DAY, "workdir": "/w", "batch": BATCH}
        with self.store.transaction(user, at) as transaction:
            spec = Spec(name, KUBERNETES, **usual | keys)
            submission = transaction.submit(ev.Submitted("uid", user, spec))
        return submission.job(submission.tasks[0]).id.number

    def add(self, job_id, *events, at=T0, actor="reconciler"):
        with self.store.transaction(actor, at) as transaction:
            transaction.append(self.store.load(JobId.parse(str(job_id))), list(events))

    def start(self, job_id, at=T0, nodes=("n1",)):
        pods = tuple(Pod(f"pod{rank}", PodState.RUNNING, rank=rank, node=node) for rank, node in enumerate(nodes))
        self.add(job_id, ev.AttemptPlanned(), ev.AttemptCreated({}), ev.PodsChanged(pods), ev.Started(at), at=at)

    def end(self, job_id, outcome=SUCCESS, at=T0, *, for_good=True):
        ending = ev.Finished(at, outcome) if for_good else ev.Requeued()
        self.add(job_id, ev.WorkEnded(at, outcome), ev.LogsArchived(), ending, ev.Reaped(for_good), at=at)

    def run(self, outcome=SUCCESS, start=T0, end=T0, **keys):
        self.start(number := self.submit(at=start, **keys), start)
        self.end(number, outcome, end)
        return number

    def cancel(self, job_id, at=NOW):
        self.add(job_id, ev.CancelRequested(), ev.Finished(at, CANCELLATION), at=at, actor="user1")

    def close(self):
        self.store.close()


def _as_given_to_real_slurm(past):
    """The expected outputs for these jobs are what Slurm 22.05.8 printed for the same ones."""
    variables = {"SLURM_NTASKS_PER_NODE": "2", "SLURM_CPUS_PER_TASK": "1"}
    batch = replace(BATCH, tasks=(2, 2), variables=variables, script_path="/w/s.sh", comment="a note", wckey="wk")
    past.submit("run", nodes=2, cpus=2, mem=1536 * MIB, gpus=1, time=100 * MINUTE, args=("a", "b"), batch=batch)
    past.start(1, nodes=("n1", "n2"))
    past.submit("held", hold=True)
    past.submit("dep", dependency=(Dependency("afterok", "1"),))
    past.submit("arr", array="0-9%2")
    past.start("4_0")
    past.start("4_1")
    past.run(exited(3), name="fail")
    past.run(exited(137), name="sig")
    past.run(name="ok", mem=2 * GIB, batch=replace(BATCH, partition="debug"))
    batch = replace(BATCH, tasks=(3,), variables={"SLURM_MEM_PER_CPU": "1024"})
    past.submit("begin", begin=T0 + HOUR, cpus=3, mem=3 * GIB, batch=batch)
    past.cancel(past.submit("canc", hold=True))


class Commands:
    def __init__(self, home, config, capsys):
        self.home, self.config, self._capsys, self.err = home, config, capsys, ""

    def __call__(self, line, code=0):
        """Its standard output. `err` then has its standard error."""
        command, *words = shlex.split(line)
        with closing(Connection(str(self.home.root), str(self.config))) as connection:
            try:
                found = import_module(f"jobtracker.slurm.{command}").main(connection, words)
            except SlurmError as failure:
                say(*failure.lines)
                found = failure.code
        out, self.err = self._capsys.readouterr()
        assert found == code, self.err
        return out

    def rows(self, line):
        return self(line).splitlines()


@pytest.fixture
def ask(tmp_path, monkeypatch, capsys):
    """As user1, on a store that is empty."""
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        patch.setattr(time, "time_ns", lambda: NOW * 10**6)
        patch.setattr("os.geteuid", lambda: 4242)
        patch.setattr(pwd, "getpwnam", {"user1": _ACCOUNT}.__getitem__)
        patch.setattr(pwd, "getpwuid", {4242: _ACCOUNT}.__getitem__)
        patch.setattr(grp, "getgrgid", {4242: grp.struct_group(("user1", "x", 4242, []))}.__getitem__)
        jobs.identity_of.cache_clear()
        (config := tmp_path / "config.toml").write_text('slurm.cluster_name = "oracle"')
        yield Commands(Home(tmp_path / "home"), config, capsys)
    jobs.identity_of.cache_clear()
    time.tzset()


@pytest.fixture
def past(ask):
    with closing(Past(ask.home)) as past:
        yield past


@pytest.fixture(scope="module")
def _recorded_home(tmp_path_factory):
    with closing(Past(home := Home(tmp_path_factory.mktemp("recorded") / "home"))) as past:
        _as_given_to_real_slurm(past)
    return home


@pytest.fixture
def recorded(_recorded_home, ask):
    """`ask`, on the jobs that real Slurm was also given."""
    ask.home = _recorded_home
    return ask
