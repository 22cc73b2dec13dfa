"""Commands that wait or follow, while a real daemon is stopped, killed and started again."""

import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from tempfile import TemporaryDirectory

import pytest

from jobtracker import Tracker, TrackerError
from jobtracker.client import patience
from tests.support.lab import PATIENCE, eventually, stop
from tests.support.team import use_tls

pytestmark = pytest.mark.slow
AWAY, BACK = "the daemon is away", "the daemon is back"
# Prints a hundred numbers each time it is let on, and half a line that the next hundred finishes.
COUNTING = """
for step in 0 1 2 3 4; do
    until [ -e go$step ]; do sleep 0.05; done
    seq $((step * 100)) $((step * 100 + 99)); printf half; touch done$step
done
exit 7
"""


class Command:
    """Runs in the background, with output that can be read meanwhile."""

    def __init__(self, lab, *words, env=None):
        self._out, self._err = (lab.folder / f"{words[0]}.{name}" for name in ("out", "err"))
        with open(self._out, "wb") as out, open(self._err, "wb") as err:
            self.process = lab.start(*words, env=env, stdout=out, stderr=err)

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    def until(self, text, times=1):
        def has_said_it():
            has_ended = self.process.poll() is not None
            found = (self.out + self.err).count(text) >= times
            assert found or not has_ended, self.err
            return found

        eventually(has_said_it, lambda: f"{text!r} in {self.out[-500:]}{self.err}")

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)

    @property
    def code(self):
        return self.process.wait(PATIENCE)


def let_on(lab, step):
    (lab.folder / f"go{step}").touch()
    eventually((lab.folder / f"done{step}").exists)


def waiting_for(lab, job, *options, env=None):
    """A `wait` that has had its first answer. Only on a terminal does it show that."""
    launcher = "import sys; from jobtracker.cli import main; sys.stderr.isatty = lambda: True; main()"
    lab.program = (sys.executable, "-c", launcher)
    command = Command(lab, "wait", job, *options, env=env)
    lab.program = None
    command.until("0/1")
    return command


@pytest.mark.parametrize("way", ["socket", pytest.param("tls", marks=pytest.mark.needs("openssl")), "private"])
def test_all_that_follows_outlasts_a_stop_and_a_kill_with_no_line_lost_or_repeated(request, way):
    lab = request.getfixturevalue("lab" if way == "private" else "head_node")
    env = use_tls(lab) if way == "tls" else None
    daemon = lab.daemon()
    run = Command(lab, "run", "--", "sh", "-c", f"cd {lab.folder}; {COUNTING}", env=env)
    let_on(lab, 0)
    logs, events = Command(lab, "logs", "-f", "1", env=env), Command(lab, "events", "-f", "--json", env=env)
    top, wait = Command(lab, "top", "--watch", env=env), waiting_for(lab, "1", env=env)
    for command, text in ((run, "99"), (logs, "99"), (events, "Started"), (top, "RUNNING")):
        command.until(text)
    # The other two read a private store themselves, and need no daemon.
    needing_it = [run, logs, wait] + ([] if way == "private" else [events, top])

    for outage, number in enumerate((signal.SIGTERM, signal.SIGKILL), 1):
        stop(daemon, number)
        for command in needing_it:
            command.until(AWAY, outage)
        let_on(lab, 2 * outage - 1)
        daemon = lab.daemon()
        for command in needing_it:
            command.until(BACK, outage)
        let_on(lab, 2 * outage)

    assert (run.code, logs.code, wait.code) == (7, 0, 3)
    printed = "".join("".join(f"{step * 100 + n}\n" for n in range(100)) + "half" for step in range(5))
    assert run.out == logs.out == printed
    assert [command.err.count(AWAY) for command in needing_it] == [2] * len(needing_it)
    events.until("Reaped")
    assert [json.loads(line)["seq"] for line in events.out.splitlines()] == [one["seq"] for one in lab.event_log()]
    assert top.process.poll() is None and lab.job("1")["attempt_count"] == 1


@pytest.fixture
def orphaned_run(head_node):
    """A `run` whose daemon has been killed, and whose user has then pressed Ctrl-C."""
    daemon = head_node.daemon()
    run = Command(head_node, "run", "--", "sh", "-c", "echo started; sleep 600")
    run.until("started")
    stop(daemon, signal.SIGKILL)
    run.until(AWAY)
    run.interrupt()
    run.until("job 1 will be cancelled if the daemon is back")
    return run


def test_leaving_during_an_outage_says_that_the_job_was_not_cancelled(head_node, orphaned_run):
    orphaned_run.interrupt()
    assert orphaned_run.code == 130
    assert "job 1 was not cancelled, and may still be going on" in orphaned_run.err
    assert "CancelRequested" not in head_node.events("1")


def test_ctrl_c_during_an_outage_cancels_the_job_or_says_that_it_did_not(head_node, orphaned_run):
    head_node.daemon()
    assert orphaned_run.code == 130
    # Which of the two depends on how soon the daemon is back.
    is_cancelled = "CancelRequested" in head_node.events("1")
    assert ("Job 1: CANCELLED" if is_cancelled else "job 1 was not cancelled") in orphaned_run.err


def test_the_apis_wait_outlasts_a_restart_and_keeps_to_its_timeout(head_node, caplog, monkeypatch):
    daemon = head_node.daemon()
    with Tracker(config=head_node.config) as tracker, ThreadPoolExecutor(1) as pool:
        job = tracker.submit(["sh", "-c", f"until [ -e {head_node.folder}/go ]; do sleep 0.05; done; exit 7"])
        stop(daemon, signal.SIGKILL)
        with pytest.raises(TimeoutError, match="how job 1 stands is not known"):
            tracker.wait(job, timeout=0.1)
        with monkeypatch.context() as patch, pytest.raises(TrackerError, match="has not come back"):
            patch.setattr(patience, "PATIENCE_MINUTES", 0)
            tracker.wait(job)
        caplog.clear()
        waiting = pool.submit(tracker.wait, job, PATIENCE)
        eventually(lambda: AWAY in caplog.text)
        (head_node.folder / "go").touch()
        head_node.daemon()
        assert (waiting.result().state, waiting.result().exit_code) == ("FAILED", 7)


@pytest.fixture
def socket_path():
    """A test's own folder may be too long for one."""
    with TemporaryDirectory(dir="/tmp") as folder:
        yield f"{folder}/api.sock"


@pytest.mark.own_nodes
@pytest.mark.parametrize("way", ["shared", "private"])
@pytest.mark.heavy
def test_run_prints_each_line_of_a_cluster_job_once_although_it_prints_throughout_a_restart(cluster, socket_path, way):
    if way == "shared":
        cluster.configure(server={"socket": socket_path})
    shared, daemon = cluster.share(), cluster.daemon()
    script = (
        f"n=0; until [ -e {shared}/enough ]; do n=$((n + 1)); echo $n; sleep 0.02; done; echo $n >{shared}/n; exit 7"
    )
    run = Command(cluster, "run", "--", "sh", "-c", script)

    def until_it_prints_more():
        run.until("\n", (run.out + run.err).count("\n") + 50)

    until_it_prints_more()
    stop(daemon, signal.SIGKILL)
    run.until(AWAY)
    if way == "private":
        until_it_prints_more()
    cluster.daemon()
    run.until(BACK)
    until_it_prints_more()
    (shared / "enough").touch()
    assert run.code == 7
    assert run.out.split() == [str(n + 1) for n in range(int((shared / "n").read_text()))]


@pytest.mark.own_nodes
def test_a_scan_outlasts_a_restart(cluster, socket_path):
    shared = cluster.share()
    check = {"command": ["sh", "-c", f"until [ -e {shared}/go ]; do sleep 0.1; done"]}
    cluster.configure(server={"socket": socket_path}, check={"gated": check})
    daemon = cluster.daemon()
    scan = Command(cluster, "scan", "gated", "--node", "localhost", "--json")
    scan.until("Scan 1")
    stop(daemon, signal.SIGKILL)
    scan.until(AWAY)
    (shared / "go").touch()
    cluster.daemon()
    assert scan.code == 0 and [row["result"] for row in json.loads(scan.out)] == ["pass"]
    assert cluster.events().count("Submitted") == 1
