"""`exec`, `shell`, `port`, `run --pty` and input that is piped to `run`, on both backends."""

import json
import os
import random
import signal
import subprocess
import sys
import urllib.request
from contextlib import closing

import pytest

from jobtracker.client.http import HttpClient
from jobtracker.client.sessions import RemoteSessions
from jobtracker.domain.channel import STDIN
from jobtracker.domain.states import JobId
from scripts.cluster.control import free_port
from tests.support.lab import PATIENCE, eventually, stop
from tests.support.projects import project
from tests.support.terminal import OnTerminal

pytestmark = [pytest.mark.own_nodes, pytest.mark.slow]
DATA = random.Random(2).randbytes(3_000_000)


@pytest.fixture(params=["daemon", pytest.param("no daemon", marks=pytest.mark.heavy)])
def reconciled(request, site):
    site.passes = request.param != "daemon"
    if not site.passes:
        site.daemon()
    return site


def running(site, *options, script="exec sleep 600"):
    job = site.sh(script, "--code", project(site.folder, {"index.html": "hello"}), "--env", "WHO=me", *options)
    site.until(job, state="RUNNING", passes=getattr(site, "passes", False))
    return job


def sessions(site, job):
    return [event["data"] for event in site.event_log(job) if event["type"] == "SessionOpened"]


def is_running(site, job, marker):
    found = site.run("exec", job, "--", "sh", "-c", "cat /proc/[0-9]*/cmdline 2>/dev/null; :").raw
    return f"sleep\0{marker}\0".encode() in found


def test_exec_passes_input_output_and_the_exit_code_and_records_no_content(reconciled):
    site, job = reconciled, running(reconciled)
    script = "cat index.html; echo $WHO secret-word >&2; cat; exit 7"
    done = site.run("exec", job, "--", "sh", "-c", script, stdin=DATA, code=7)
    assert (done.raw, done.err) == (b"hello" + DATA, "me secret-word\n")
    assert site.run("exec", job, "--", "printf", "%s|", "$HOME", "a b", "", "-é").out == "$HOME|a b||-é|"
    site.run("exec", job, "--", "sh", "-c", f"exec cat >{site.shared}/copy", stdin=DATA)
    assert (site.shared / "copy").read_bytes() == DATA
    assert "no-such-program" in site.run("exec", job, "--", "no-such-program", code=127).err
    assert site.run("shell", job, stdin=b"echo $WHO; exit 4\n", code=4).out == "me\n"
    assert [one["kind"] for one in sessions(site, job)] == [*["exec"] * 4, "shell"]
    assert "secret-word" not in json.dumps(site.event_log()) + site.daemon_log + site.log(job)
    assert site.job(job)["state"] == "RUNNING"


def test_a_job_that_does_not_run_says_so(site):
    held, array = site.sh("true", "--hold"), site.sh("true", "--hold", "--array", "3-4")
    for words in (("exec", held, "true"), ("shell", held), ("port", held, "80")):
        assert "is SUSPENDED, not running" in site.run(*words, code=2).err
    assert f"such as {array}_3" in site.run("shell", array, code=2).err
    assert "has no rank 1" in site.run("shell", held, "--rank", "1", code=2).err
    assert "nothing to run" in site.run("exec", held, code=2).err
    assert "needs a terminal" in site.run("run", "--pty", "sh", code=2).err
    assert sessions(site, held) == []


def test_a_command_ends_when_its_client_or_its_job_does(site):
    site.daemon()
    job = running(site)
    for marker, number in ((f"7{os.getpid()}1", signal.SIGINT), (f"7{os.getpid()}2", signal.SIGKILL)):
        client = site.start("exec", job, "--", "sh", "-c", f"echo; sleep {marker}; :")
        client.stdout.readline()
        eventually(lambda: is_running(site, job, marker))  # noqa: B023
        stop(client, number)
        eventually(lambda: not is_running(site, job, marker))  # noqa: B023
    client = site.start("exec", job, "--", "sh", "-c", "echo; exec sleep 600")
    client.stdout.readline()
    site.run("cancel", job)
    assert client.wait(PATIENCE) != 0


@pytest.mark.parametrize(
    "terminal", [{}, {"terminal": {"name": "xterm", "rows": 24, "columns": 80}}], ids=["pipe", "pty"]
)
def test_a_command_ends_when_its_client_types_and_leaves_before_any_output(site, terminal):
    site.daemon()
    job, marker = running(site), f"7{os.getpid()}3"
    request = {"kind": "exec", "command": ["sleep", marker], **terminal}
    daemon = RemoteSessions(HttpClient(str(site.home.private_socket)))
    with closing(daemon.open_session(JobId.parse(job), request)) as session:
        session.send(STDIN, b"1\n")
    # One that was not hung up on would be running by the time that another has come and gone.
    site.run("exec", job, "true")
    eventually(lambda: not is_running(site, job, marker))
    assert site.job(job)["state"] == "RUNNING"


def test_a_shell_is_a_real_terminal(reconciled):
    site, job = reconciled, running(reconciled)
    with closing(OnTerminal.of(site, "shell", job)) as terminal:
        terminal.ready().type("stty size; echo $TERM-$WHO\n")
        terminal.expect("30 100\r\nxterm-me")
        terminal.resize(41, 132)
        terminal.type("until stty size | grep 41; do sleep 0.1; done\n")
        terminal.expect("41 132\r\n")
        terminal.type("sh -c 'echo star''ted; exec sleep 600'\n")
        terminal.expect("started")
        terminal.type("\x03")
        eventually(lambda: terminal.type("echo inter''rupted\n") or terminal.has_shown("interrupted"))
        # What a full-screen program does: single keys with no echo, and escapes that arrive as they are.
        terminal.type(r"stty raw -echo; printf '\033[?1049h\033[2J'; head -c 2 | od -An -tx1; stty sane" + "\n")
        terminal.expect("\x1b[?1049h\x1b[2J")
        terminal.type("\x03\x1b")
        terminal.expect("03 1b")
        terminal.type("exit 5\n")
        assert (terminal.wait(), terminal.modes) == (5, terminal.modes_before)
    assert site.job(job)["state"] == "RUNNING"


@pytest.mark.heavy
def test_a_port_is_forwarded_through_a_retry_until_the_job_ends(site):
    site.daemon()
    port = free_port()
    server = (
        f"{sys.executable} -m http.server -b 127.0.0.1 {port}" if site.backend == "local" else f"httpd -f -p {port}"
    )
    (site.folder / "project").mkdir()
    (site.folder / "project/data").write_bytes(DATA)
    job = running(site, "--retries", "1", script=f"echo $JOBTRACKER_ATTEMPT >attempt; exec {server}")
    forwarder, other = site.start("port", job, port), site.start("port", job, port + 1)
    url, other_url = (one.stdout.readline().decode().strip() for one in (forwarder, other))
    assert url.startswith("http://127.0.0.1:")

    def get(url):
        try:
            return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=PATIENCE).read()
        except OSError:
            return None

    eventually(lambda: get(f"{url}/attempt") == b"1\n")
    assert [get(f"{url}/data") == DATA for _ in range(3)] == [True] * 3
    assert get(other_url) is None and b"Nothing in the job listens" in other.stderr.readline()
    assert sorted(one["port"] for one in sessions(site, job)) == [port, port + 1]
    site.run("cancel", "--signal", "KILL", job)
    eventually(lambda: get(f"{url}/attempt") == b"2\n")
    site.run("cancel", job)
    assert forwarder.wait(PATIENCE) == 0


def test_an_interactive_job_ends_when_you_leave_with_its_shells_code(reconciled):
    site = reconciled
    with closing(OnTerminal.of(site, "run", "--pty", "--env", "WHO=me", "--", "sh")) as terminal:
        terminal.ready().type("stty size; echo $WHO-$JOBTRACKER_JOB_ID; exit 6\n")
        terminal.expect("30 100\r\nme-1")
        assert (terminal.wait(), terminal.modes) == (6, terminal.modes_before)
    assert (site.outcome("1"), site.log("1")) == (("FAILED", "ExitCode", 6), "")
    assert [one["kind"] for one in sessions(site, "1")] == ["terminal"]
    assert "was interactive" in site.run("rerun", "1", code=2).err


@pytest.mark.parametrize("how", ["hang up", "kill", "time limit"])
def test_an_interactive_job_does_not_outlive_its_terminal_or_its_limit(site, how):
    site.daemon()
    with closing(OnTerminal.of(site, "run", "--pty", "--time", "1h", "--grace", "10m", "--", "sh")) as terminal:
        terminal.ready()
        if how == "time limit":
            site.run("update", "1", "--time", "1s")
            assert terminal.wait() == 124
        else:
            terminal.hang_up() if how == "hang up" else terminal.process.kill()
        assert site.outcome("1")[0] in {"hang up": ("CANCELLED", "FAILED"), "kill": ("FAILED",)}.get(how, ("TIMEOUT",))
    site.assert_clean()


@pytest.mark.heavy
def test_piped_input_reaches_the_job_and_its_retry(reconciled):
    site = reconciled
    script = f"cat >{site.shared}/got$JOBTRACKER_ATTEMPT; [ $JOBTRACKER_ATTEMPT = 2 ]"
    site.run("run", "--retries", "1", "sh", "-c", script, stdin=DATA)
    assert [(site.shared / f"got{attempt}").read_bytes() == DATA for attempt in (1, 2)] == [True, True]
    assert site.run("run", "echo", "unread", stdin=DATA).out == "unread\n"
    assert site.run("run", "--no-input", "wc", "-c", stdin=b"left").out.strip() == "0"
    assert "cannot reach this job" in site.run("run", "--array", "0-1", "cat", stdin=b"x", code=2).err


def test_input_is_streamed_as_it_comes_and_a_pipe_that_stays_silent_holds_nothing_up(site):
    site.daemon()
    silent = site.start("run", "echo", "done", stdin=subprocess.PIPE)
    assert (silent.stdout.readline(), silent.wait(PATIENCE), sessions(site, "1")) == (b"done\n", 0, [])
    late = site.start("run", "sh", "-c", "echo ready; cat; echo end", stdin=subprocess.PIPE)
    assert late.stdout.readline() == b"ready\n"
    os.write(late.stdin.fileno(), b"one\n")
    assert late.stdout.readline() == b"one\n"
    assert (late.communicate(b"two\n", PATIENCE)[0], late.returncode) == (b"two\nend\n", 0)


@pytest.mark.heavy
def test_input_that_is_cut_off_never_passes_for_the_whole(site):
    daemon = site.daemon()
    client = site.start("run", "sh", "-c", "cat; echo end", stdin=subprocess.PIPE)
    os.write(client.stdin.fileno(), b"half\n")
    assert client.stdout.readline() == b"half\n"
    stop(daemon, signal.SIGKILL)
    site.daemon()
    assert client.wait(PATIENCE) == 1 and b"input was cut off" in client.stderr.read()
    assert site.outcome("1")[0] == "CANCELLED"
