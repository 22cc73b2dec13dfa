"""Which jobs `scancel` reaches, and with what. The table has its messages."""

import io
from dataclasses import replace

import pytest

from jobtracker.domain import events as ev
from jobtracker.domain.facts import Outcome
from jobtracker.domain.states import Reason, State
from tests.slurm.controlled import become, job, kept_going  # noqa: F401
from tests.slurm.listed import BATCH

ALL = ["1", "2", "3", "4_0", "4_1", "4_2", "4_3"]


@pytest.fixture
def jobs(past):
    past.start(past.submit("one"))
    past.submit("two", hold=True, account="other", batch=replace(BATCH, partition="debug", qos="high", wckey="key"))
    past.submit("One", user="ann")
    past.submit("array", array="0-3")
    past.start("4_0", nodes=("n2",))
    return past


def cancelled(past):
    return [one for one in ALL if job(past, one).cancel]


@pytest.mark.parametrize(
    ("words", "ids"),
    [
        ("1,2 4_3", ["1", "2", "4_3"]),
        ("4", ALL[3:]),
        ("4_*", ALL[3:]),
        ("4_[1-2,7]", ["4_1", "4_2"]),
        ("4000000001", ["4_1"]),
        ("99 1.batch", ["1"]),
        ("--signal=KILL 1 2", ["1", "2"]),
        ("-n one", ["1"]),
        ("-u ann", ["3"]),
        ("--me -t PD", ["2", "4_1", "4_2", "4_3"]),
        ("-t running 4 2", ["4_0"]),
        ("-t completed", []),
        ("-A other", ["2"]),
        ("-p debug -q high --wckey key", ["2"]),
        ("-p debug 1", []),
        ("-w n[2-3]", ["4_0"]),
        ("-w n2 4_1", []),
    ],
)
def test_it_cancels_exactly_the_jobs_that_are_named(ask, jobs, kept_going, words, ids):  # noqa: F811
    ask(f"scancel {words}")
    assert cancelled(jobs) == ids
    assert bool(kept_going) == bool(ids)


@pytest.mark.parametrize(
    "words", ["", "''", "1 x", "1.0", "-n ''", "-u ''", "-w ,", "-p ''", "-R night", "--sibling=b 1", "-M other 1"]
)
def test_bad_input_cancels_nothing(ask, jobs, words):
    ask(f"scancel {words}", code=1)
    assert "scancel: error: " in ask.err
    assert cancelled(jobs) == []


@pytest.mark.parametrize(
    ("words", "to"), [("1", "steps"), ("-b 1", "shell"), ("1.batch", "shell"), ("-b -f 1", "all"), ("-n one", "steps")]
)
def test_a_signal_goes_to_the_steps_the_shell_or_all(ask, jobs, words, to):
    ask(f"scancel {words} --signal SIGUSR2")
    assert [(one.name, one.to) for one in job(jobs, 1).attempt.signals] == [("USR2", to)]
    assert cancelled(jobs) == []


def test_a_job_that_waits_gets_no_signal_and_the_others_do(ask, jobs):
    ask("scancel -s USR1 2 4", code=228)
    assert "job id 2: Job can not be altered now" in ask.err
    assert len(job(jobs, "4_0").attempt.signals) == 1


def test_a_state_holds_for_each_task_of_an_array(ask, jobs):
    ask("scancel -t PD -s USR1 4", code=228)
    assert not job(jobs, "4_0").attempt.signals
    jobs.add("4_0", ev.StopRequested(Outcome(State.TIMEOUT, Reason.TIME_LIMIT)))
    assert ask("squeue -h -t CG -o %i") == "4_0\n"
    ask("scancel -t CG")
    assert cancelled(jobs) == ["4_0"]


@pytest.mark.parametrize("words", ["1 3", "-t PD -A lab 3 4"])
def test_anothers_job_is_refused_and_ones_own_still_cancelled(ask, jobs, monkeypatch, words):
    become(monkeypatch, "ann")
    ask(f"scancel {words}", code=210)
    assert "Access/permission denied" in ask.err
    assert cancelled(jobs) == ["3"]


def test_interactive_cancels_only_what_is_confirmed(ask, jobs, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("what\nn\ny\n"))
    assert ask("scancel -i 1 2 3").count("[y/n]? ") == 4
    assert cancelled(jobs) == ["2"]


def test_more_tasks_than_fit_one_request_are_cancelled(ask, past, monkeypatch):
    monkeypatch.setattr("jobtracker.slurm.changes._IDS_AT_ONCE", 3)
    past.submit(array="0-9")
    ask("scancel 1_[0-7]")
    assert ask("squeue -h -o %i") == "1_[8-9]\n"
