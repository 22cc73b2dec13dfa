"""scontrol within a job, and the commands that only the tracker can answer."""

import pytest

from jobtracker.backends.kubernetes.logs import notes
from jobtracker.backends.kubernetes.rendering.scripts import NOTE
from jobtracker.steps import runtime

# As Slurm 22.05 answers.
HOST_LISTS = {
    "show hostnames": "n1",
    "show hostname 'a[01-03,7]b[1-2],c'": "a01b1 a01b2 a02b1 a02b2 a03b1 a03b2 a7b1 a7b2 c",
    "SHOW HOSTNAMES 'a[08-10],a[08-10]'": "a08 a09 a10 a08 a09 a10",
    "show hostlist a1,a2,a3,b,a05,a06,a9,a10,a7": "a[1-3],b,a[05-06,9-10,7]",
    "show hostlistsorted a3,a10,a1,a2": "a[1-3,10]",
}


def test_host_lists_are_expanded_and_compressed(run):
    done = run("".join(f"echo $(scontrol {words})\n" for words in HOST_LISTS))
    assert done.lines == list(HOST_LISTS.values())


@pytest.mark.parametrize("text", ["a[3-1]", "a[1", "a[x]", "a[0-999999999]"])
def test_a_bad_host_list_is_refused(run, text):
    done = run('scontrol show hostnames "$1"', args=(text,))
    assert (done.code, done.lines[0]) == (1, f"Invalid hostlist: {text}")


def test_a_pod_shows_what_it_knows(run):
    done = run("scontrol show job 7 -o; scontrol show config", attempts=2)
    assert {"JobId=7", "JobState=RUNNING", "Restarts=1", "NodeList=n1", "NumTasks=2"} <= set(done.lines[0].split())
    assert "MpiDefault              = none" in done.lines


def test_a_pod_has_no_way_to_the_tracker(run):
    commands = ("scontrol hold 7", "scontrol requeue 8", "scontrol show job 8", "sbatch x", "squeue", "sacct", "sinfo")
    done = run("".join(f"{command} && exit\n" for command in commands))
    assert ["no way to the tracker" in line for line in done.lines] == [True] * len(commands)
    assert done.code == 1 and done.log == done.read()


def test_a_job_that_may_not_be_requeued_is_not(run):
    done = run("scontrol requeue 7", batch={"may_requeue": False})
    assert (done.code, done.log) == (1, "Requested operation is presently disabled for job 7\n")


def test_a_local_job_asks_the_tracker(run):
    tracker = ("sh", "-c", 'printf "[%s]" "$KEPT" "$@"; echo', "tracker")
    script = "scontrol -o requeue 7; sbatch 'a b'; scontrol show hostnames"
    done = run(script, tracker=tracker, inherited={"KEPT": "k"})
    assert done.lines == ["[k][scontrol][-o][requeue][7]", "[k][sbatch][a b]", "n1"]


def test_the_requeue_note_is_one_that_the_tracker_reads():
    assert runtime.REQUEUE_NOTE == NOTE + notes.REQUEUE + b"\n"
