"""`idle_gpu` as users and sites give it, with local jobs and a stand-in for nvidia-smi."""

from contextlib import ExitStack, closing

import pytest

from scripts.cluster.control import free_port
from tests.steps.nodes import is_running
from tests.support.gpus import FakeGpus
from tests.support.lab import eventually
from tests.support.terminal import OnTerminal


@pytest.fixture
def gpus(lab):
    gpus = FakeGpus(lab.folder / "bin")
    lab.env = gpus.env(lab.env)
    lab.configure(local={"gpus": 1}, usage={"interval": "1s"})
    return gpus


def test_the_sites_limit_can_only_be_shortened_and_lowering_it_refuses_no_rerun(lab, gpus):
    lab.configure(limits={"idle_gpu": "2h"})
    jobs = [lab.submit("--gpus", "1", *flags, "--", "true") for flags in ([], ["--idle-gpu", "5m"])]
    assert [lab.job(job)["spec"].get("idle_gpu") for job in jobs] == [None, "5m"]
    lab.run("cancel", *jobs)
    lab.configure(limits={"idle_gpu": "1h"})
    assert lab.run("rerun", *jobs).out.split() == ["3", "4"]
    for longer, remedy in (("2h", "Ask for less"), ("0", "You asked for no limit")):
        assert f"this site allows is 1h. {remedy}" in lab.run("submit", "--idle-gpu", longer, "true", code=2).err


def test_a_limit_that_could_do_nothing_is_noted_or_refused(lab):
    assert "the job has no GPUs" in lab.run("submit", "--idle-gpu", "5m", "true").err
    assert "sampled every 30s" in lab.run("submit", "--idle-gpu", "20s", "true").err
    lab.configure(usage={"interval": 0})
    assert "usage.interval is 0" in lab.run("submit", "--idle-gpu", "5m", "true", code=2).err
    lab.configure(limits={"idle_gpu": "1h"})
    assert "limits.idle_gpu" in lab.run("submit", "true", code=2).err


@pytest.mark.heavy
def test_run_and_receivers_hear_the_warning_and_work_withdraws_it(lab, gpus, portal):
    lab.configure(notify={"owner": {"url": portal.url, "on": ["IDLE"]}})
    lab.daemon()
    with open(told := lab.folder / "told", "wb") as file:
        lab.start("run", "--gpus", "1", "--idle-gpu", "40s", "--notify", "owner", "sleep", "600", stderr=file)
    eventually(lambda: portal.calls and "unless it uses them" in told.read_text())
    assert "unless it uses them" in lab.run("top").err
    gpus.set(50)
    assert portal.calls[0].body["state"] == "RUNNING" and "unless it uses them" in portal.calls[0].body["message"]
    lab.until("1", state="RUNNING", message=None)
    assert lab.events("1")[-2:] == ["IdleWarned", "IdleOver"]


@pytest.mark.heavy
@pytest.mark.parametrize("has_daemon", [True, False])
def test_whoever_sits_at_the_job_hears_the_warning_and_can_work_on(lab, gpus, has_daemon):
    if has_daemon:
        lab.daemon()
    with ExitStack() as exits, open(told := lab.folder / "told", "wb") as file:
        words = ("run", "--pty", "--gpus", "1", "--idle-gpu", "40s", "sh")
        own = exits.enter_context(closing(OnTerminal.of(lab, *words))).ready()
        other = exits.enter_context(closing(OnTerminal.of(lab, "shell", "1"))).ready()
        lab.start("port", "1", free_port(), stderr=file)
        for terminal in (own, other):
            terminal.expect("\r\n\aWarning: job 1: its GPUs have been idle since")
        eventually(lambda: "unless it uses them" in told.read_text())
        gpus.set(50)
        lab.until("1", state="RUNNING", message=None)
        for terminal in (own, other):
            terminal.expect("Note: job 1 is no longer to be ended as idle\r\n")
        assert told.read_text().count("Warning") == 1
        own.ready().type("exit 3\n")
        assert (own.wait(), own.modes) == (3, own.modes_before)


@pytest.mark.heavy
def test_a_shell_says_why_it_was_ended_and_puts_the_screen_back(lab, gpus):
    gpus.set(50)
    lab.daemon()
    lab.until(lab.submit("--gpus", "1", "--idle-gpu", "2s", "sleep", "600"), state="RUNNING")
    with closing(OnTerminal.of(lab, "exec", "1", "--pty", "--", "sh", "-c", r"printf '\033[?1049h'; cat")) as terminal:
        terminal.expect("\x1b[?1049h")
        gpus.set(0)
        terminal.expect("\x1b[?1049l")
        terminal.expect("(Idle)")


@pytest.mark.heavy
def test_a_shells_program_that_ignores_the_hang_up_does_not_keep_the_gpus(lab, gpus):
    gpus.set(50)
    lab.daemon()
    lab.until(lab.submit("--gpus", "1", "--idle-gpu", "2s", "sleep", "600"), state="RUNNING")
    with closing(OnTerminal.of(lab, "shell", "1")) as terminal:
        terminal.ready().type(f"""sh -c 'trap "" HUP TERM; echo $$ >{lab.folder}/pid; exec sleep 600'\n""")
        pid = eventually(lambda: (lab.folder / "pid").exists() and (lab.folder / "pid").read_text().strip())
        gpus.set(0)
        terminal.expect("(Idle)")
    eventually(lambda: not is_running(pid))


@pytest.mark.heavy
def test_in_run_a_message_does_not_join_a_progress_bar(lab, gpus):
    gpus.set(0)
    lab.daemon()
    words = ("run", "--gpus", "1", "--idle-gpu", "2s", "--", "sh", "-c", "printf 50%%; sleep 600")
    with closing(OnTerminal.of(lab, *words)) as terminal:
        assert terminal.wait() != 0
        assert terminal.has_shown("50%\r\n")


@pytest.mark.heavy
def test_a_new_limit_of_the_sites_ends_a_running_job_with_its_grace_and_for_good(lab, gpus):
    script = "trap 'echo saved; exit 0' TERM; while :; do sleep 0.1; done"
    job = lab.sh(script, "--gpus", "1", "--retries", "2")
    lab.until(job, state="RUNNING", passes=True)
    lab.configure(limits={"idle_gpu": "2s"})
    lab.until(job, state="FAILED", reason="Idle", attempt_count=1, passes=True)
    assert "saved" in lab.log(job)
    lab.run("store", "verify")
