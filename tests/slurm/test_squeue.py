"""`squeue`. With the fixture `recorded`, what is expected is real Slurm's output, up to any line of remedy."""

import subprocess
import sys
import time
from dataclasses import replace

import pytest

from jobtracker.domain import events as ev
from jobtracker.domain.errors import UserError
from jobtracker.domain.facts import CANCELLATION, Outcome, Wait
from jobtracker.domain.spec import Dependency
from jobtracker.domain.states import Reason, State
from jobtracker.domain.units import SECOND
from tests.slurm.listed import BATCH, NOW, T0

HEADER = "             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)\n"
EVERY_STATE = """\
                 7     debug       ok    user1 CD       0:00      1 n1
                 9      main     canc    user1 CA       0:00      1\x20
                 5      main     fail    user1  F       0:00      1 (NonZeroExitCode)
                 3      main      dep    user1 PD       0:00      1 (Dependency)
         4_[2-9%2]      main      arr    user1 PD       0:00      1 (JobArrayTaskLimit)
                 8      main    begin    user1 PD       0:00      1 (BeginTime)
                 2      main     held    user1 PD       0:00      1 (JobHeldUser)
                 1      main      run    user1  R       2:43      2 n[1-2]
               4_0      main      arr    user1  R       2:43      1 n1
               4_1      main      arr    user1  R       2:43      1 n1
"""
OUTPUTS = {
    "-t all -j 1,2,3,4,5,7,8,9": HEADER + EVERY_STATE,
    "": HEADER + EVERY_STATE.split("\n", 3)[3],
    "-j 5": HEADER,
    "-j 99998,99999": HEADER,
    "-j1 -lh": "                 1      main      run    user1  RUNNING       2:43   1:40:00      2 n[1-2]\n",
    "--start -j 8": "             JOBID PARTITION     NAME     USER ST          START_TIME  NODES SCHEDNODES           "
    "NODELIST(REASON)\n"
    "                 8      main    begin    user1 PD 2027-01-02T09:14:46      1 (null)               (BeginTime)\n",
    "-s -j 1": "         STEPID     NAME PARTITION     USER      TIME NODELIST\n"
    "        1.batch    batch      main    user1      2:43 n1\n",
    "-j1 -M all -o %i": "CLUSTER: oracle\nJOBID\n1\n",
    "-j 1,8 -o '%.2l|%2l|%.2M|%.2N|%.2R'": "TI|TI|TI|NODELIST|NODELIST(REASON)\n"
    "2-00:00:00|2-|0:00|  |(B\n1:40:00|1:|2:43|n[1-2]|n[1-2]\n",
    "-j1 -o abc": "abc\nabc\n",
    "-j1 -o 'a%5i|%.5j|%.u|%2P|%.2P x%%y %'": "aJOBID| NAME|USER|PA|PA xNICE \na1    |  run|user1|ma|ma x0 \n",
    "-j1 -O 'jobid,name:|,state:2'": "JOBID               NAME|ST\n1                   run|RU\n",
    "-j1 -O 'JobID:5|,name:.5x,state:,partition:.'": "JOBID| NAMExSTATEPARTITION\n1    |  runxRUNNINGmain\n",
    "--noheader '--format=%i %t' --job 1,5,2": "2 PD\n1 R\n",
    "'--format=%i|%T' --states=all --noheader --name ARR": "4_[2-9%2]|PENDING\n4_0|RUNNING\n4_1|RUNNING\n",
    "-h -o '%i %K %F %t' -j 4_3": "4_3 3 4 PD\n",
    "-h -o '%i %A %K %F %t' -j 4_3,4_4": "4_[3-4] 4 3-4 4 PD\n",
    "-h -o %i -j 4_99": "",
    "-h -o %i -j 1_3": "",
    "-h -o %i -j 1.batch": "1\n",
    "-h -o %i -j 1,1": "1\n",
    "-h -o '%i|%K|%E' -t pd": "3|N/A|afterok:1(unfulfilled)\n4_[2-9%2]|2-9%2|(null)\n8|N/A|(null)\n2|N/A|(null)\n",
    "-h -o %j -S j,-i -t R,cd": "arr\narr\nok\nrun\n",
    "-h -o %i -A LAB -w n2 -q normal -p main -u 4242": "1\n",
    "-h -o %i --me -t f": "5\n6\n",
    "-h -o %m -j 1,8 --noconvert": "1024M\n1536M\n",
    "-h -j 1 -O tres-alloc:0": "cpu=4,mem=3G,node=2,billing=4,gres/gpu=2\n",
    "-h -j 1 -O 'stdout: ,stderr: ,stdin:0'": "/w/slurm-1.out /w/slurm-1.out /dev/null\n",
    "-h -j 1 -O 'NumTasks: ,NTPerNode: ,Cluster:0'": "4 2 oracle\n",
    "-h -j 5 -t all -O exit_code:0": "768\n",
    "-h -j 1,2 -O 'EligibleTime: ,PendingTime:0'": "N/A 163\n2027-01-02T08:14:46 0\n",
    **dict.fromkeys(("-u ''", "-t ''", "-p nope", "-q nope", "-R x", "-L x"), HEADER),
}
ERRORS = {
    "--bogus": "squeue: unrecognized option '--bogus'",
    "--j=1": "squeue: option '--j=1' is ambiguous; possibilities: '--jobs' '--json'",
    "-j 99999": "slurm_load_jobs error: Invalid job id specified",
    "-j 9999_1": "slurm_load_jobs error: Invalid job id specified",
    "-j abc": "squeue: error: Invalid job id: abc",
    "-j 0": "squeue: error: Invalid job id: 0",
    "-j 1 2": "squeue: error: Unrecognized option: 2",
    "-t bogus": "squeue: error: Invalid job state specified: bogus",
    "-i 0": "squeue: error: --iterate=0",
    "-M nope": "squeue: error: No cluster 'nope' known by database.",
    "-S '?'": "squeue: error: Invalid sort specification: ?",
    "-o %i -O name": "squeue: error: -O (--Format) is incompatible with -o (--format)",
    "-l -o %i": "squeue: fatal: Options -o(--format) and -l(--long) are mutually exclusive. Please remove one and "
    "retry.",
}


@pytest.mark.parametrize("words", OUTPUTS)
def test_it_prints_what_slurm_does(recorded, words):
    assert (recorded(f"squeue {words}"), recorded.err) == (OUTPUTS[words], "")


@pytest.mark.parametrize("words", ERRORS)
def test_it_fails_as_slurm_does(recorded, words):
    assert (recorded(f"squeue {words}", code=1), recorded.err.splitlines()[0]) == ("", ERRORS[words])


def test_every_letter_has_slurms_header_and_value(recorded):
    header, row = (line.split("|") for line in recorded.rows("squeue -j 1 -o %all"))
    assert "|".join(header) == (
        "ACCOUNT|TRES_PER_NODE|MIN_CPUS|MIN_TMP_DISK|END_TIME|FEATURES|GROUP|OVER_SUBSCRIBE|JOBID|NAME|COMMENT|"
        "TIME_LIMIT|MIN_MEMORY|REQ_NODES|COMMAND|PRIORITY|QOS|REASON||ST|USER|RESERVATION|WCKEY|EXC_NODES|NICE|S:C:T|"
        "JOBID|EXEC_HOST|CPUS|NODES|DEPENDENCY|ARRAY_JOB_ID|GROUP|SOCKETS_PER_NODE|CORES_PER_SOCKET|THREADS_PER_CORE|"
        "ARRAY_TASK_ID|TIME_LEFT|TIME|NODELIST|CONTIGUOUS|PARTITION|PRIORITY|NODELIST(REASON)|START_TIME|STATE|UID|"
        "SUBMIT_TIME|LICENSES|CORE_SPEC|SCHEDNODES|WORK_DIR"
    )
    assert "|".join(value for name, value in zip(header, row, strict=True) if name != "PRIORITY") == (
        "lab|gres:gpu:1|2|0|2027-01-02T09:54:46|(null)|user1|OK|1|run|a note|1:40:00|1.50G||/w/s.sh a b|normal|None||R|"
        "user1|(null)|wk||0|*:*:*|1|n1|4|2|(null)|1|4242|*|*|*|N/A|1:37:17|2:43|n[1-2]|0|main|n[1-2]|"
        "2027-01-02T08:14:46|RUNNING|4242|2027-01-02T08:14:46|(null)|N/A|(null)|/w"
    )


def test_an_unknown_field_or_user_is_reported_and_the_rest_is_printed(recorded):
    assert recorded("squeue -j1 -o '%i %-5u'") == "JOBID %-5u\n1 %-5u\n"
    assert recorded.err == "squeue: error: Invalid job format specification: -\n"
    assert recorded("squeue -hj1 -O user,name:0") == "run\n"
    assert recorded.err == "squeue: error: Invalid job format specification: user\n"
    assert (recorded("squeue -u nope"), recorded.err) == (HEADER, "squeue: error: Invalid user: nope\n\n")


def test_variables_stand_in_for_options_that_are_not_given(recorded, monkeypatch):
    for name, value in {"FORMAT2": "name:0", "STATES": "F,CD", "SORT": "-i", "USERS": "nobody"}.items():
        monkeypatch.setenv(f"SQUEUE_{name}", value)
    assert recorded("squeue -h --me") == "ok\nsig\nfail\n"
    monkeypatch.setenv("SQUEUE_FORMAT", "%V")
    monkeypatch.setenv("SLURM_TIME_FORMAT", "%a %H:%M")
    assert recorded("squeue -h --me -t CA") == "Sat 08:14\n"


def test_options_that_slurm_22_lacks_or_that_do_not_apply(recorded):
    assert recorded("squeue --noheader -o '%i %t' -t all --only-job-state -j 7,1") == "1 R\n7 CD\n"
    assert (recorded("squeue -hvj1 -o %i"), recorded.err) == ("1\n", "squeue: note: --verbose changes nothing here\n")
    recorded("squeue --json", code=1)
    assert recorded.err.startswith("squeue: error: --json is not supported: use")
    assert "  -o, --format=VALUE\n" in recorded("squeue --help")
    with pytest.raises(UserError, match="wider than the limit"):
        recorded(f"squeue -o %{'9' * 5000}i")


def test_it_lists_again_at_each_interval(recorded, monkeypatch, capsys):
    pauses = []

    def sleep(seconds):
        if len(pauses) == 2:
            raise KeyboardInterrupt
        pauses.append(seconds)

    monkeypatch.setattr(time, "sleep", sleep)
    with pytest.raises(KeyboardInterrupt):
        recorded("squeue -hi7 -j1 -o %i")
    assert (capsys.readouterr().out, pauses) == ("1\n\n" * 3, [7, 7])


def test_only_a_person_is_told_that_nothing_will_start_the_jobs(recorded, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    recorded("squeue")
    assert recorded.err.startswith("squeue: note: Jobs wait, and no reconciler has run yet.")


def test_a_job_is_known_for_five_minutes_after_its_end(ask, past):
    for age in (300, 301):
        past.run(start=NOW - 400 * SECOND, end=NOW - age * SECOND)
    assert ask("squeue -h -t all -o %i") == ask("squeue -h -t all -o %i -j 1,2") == "1\n"
    ask("squeue -t all -j 2", code=1)


def test_a_job_is_listed_at_every_step_of_its_life(ask, past):
    requeued = Outcome(State.SUSPENDED, Reason.REQUEUED)
    steps = [
        (lambda: past.submit(), "PD Resources 0"),
        (lambda: past.add(1, ev.AttemptPlanned(), ev.Waiting(Wait(Reason.IMAGE_PULL, "no"))), "PD ImagePull 0"),
        (lambda: past.add(1, ev.Started(T0)), "R None 0"),
        (lambda: past.add(1, ev.Waiting(Wait(Reason.CLUSTER_UNREACHABLE, "away"))), "R None 0"),
        (lambda: past.add(1, ev.StopRequested(requeued)), "CG None 0"),
        (lambda: past.end(1, requeued, for_good=False), "PD Resources 1"),
        (lambda: past.add(1, ev.SuspendRequested()), "PD JobHeldUser 1"),
        (lambda: past.add(1, ev.Resumed()) or past.start(1), "R None 1"),
        (lambda: past.add(1, ev.Waiting(Wait(Reason.CLUSTER_UNREACHABLE, "away"))), "R None 1"),
        (lambda: past.add(1, ev.SuspendedInCluster(T0)), "S None 1"),
        (lambda: past.add(1, ev.ResumedInCluster(T0), ev.CancelRequested()), "CG None 1"),
        (lambda: past.add(1, ev.WorkEnded(T0, CANCELLATION)), "CG None 1"),
    ]
    for step, shown in steps:
        step()
        assert ask("squeue -h -O 'statecompact: ,reason: ,restartcnt:0'") == f"{shown}\n"


def test_waiting_tasks_share_a_line_unless_they_have_run_or_wait_for_something_else(ask, past):
    past.submit(array="0-9")
    past.start("1_0")
    past.start("1_4")
    past.end("1_4", Outcome(State.FAILED, Reason.EVICTED), for_good=False)
    past.add("1_9", ev.SuspendRequested())
    past.cancel("1_6")
    past.cancel("1_7")
    assert ask.rows("squeue -h -t all -S i -o '%i %A %t %r'") == [
        "1_0 1000000000 R None",
        "1_[1-3,5,8] 1 PD Resources",
        "1_4 1000000004 PD Priority",
        "1_[6-7] 1 CA None",
        "1_[9] 1 PD JobHeldUser",
    ]
    assert ask.rows("squeue -hr -S i -o %i") == [f"1_{task}" for task in (0, 1, 2, 3, 4, 5, 8, 9)]
    assert ask.rows("squeue -h -S i -o %i -j '1000000004,1_[0-2]'") == ["1_0", "1_[1-2]", "1_4"]


def test_a_list_of_tasks_is_whole_unless_a_length_is_set(ask, past, monkeypatch):
    past.submit(array="1-199:2")
    assert ask("squeue -h -o %i") == "1_[1-199:2]\n"
    past.cancel("1_3")
    assert ask("squeue -h -o %K") == ",".join(map(str, (1, *range(5, 200, 2)))) + "\n"
    monkeypatch.setenv("SLURM_BITSTR_LEN", "64")
    assert ask("squeue -h -o %K") == "1,5,7,9,11,13,15,17,19,21,23,25,27,29,31,33,35,37,39,41,43,4...\n"


def test_only_unmet_dependencies_are_shown_as_they_are_now(ask, past):
    past.run()
    past.submit(array="1-2")
    past.submit(dependency=(Dependency("afterok", "1"), Dependency("afterany", "2"), Dependency("singleton")))
    assert ask("squeue -hj3 -o %E") == "afterany:2_*(unfulfilled),singleton(unfulfilled)\n"
    past.add(3, ev.Updated({}, dependency=(Dependency("afterok", "2_1"),)), ev.Updated({}, priority=5))
    assert ask("squeue -hj3 -o '%E %y'") == "afterok:2_1(unfulfilled) -5\n"


def test_jobs_from_submit_are_listed_under_their_profile(ask, past):
    past.submit(batch=None, profile="gpu", command=("python", "a.py"), cpus=0.5, mem=None, time=None)
    past.submit(batch=None, cpus=None, account=None)
    assert ask.rows("squeue -h -o '%i %P %C %m %l %L %a %o'") == [
        "2 default N/A 500M 2-00:00:00 2-00:00:00 (null) (null)",
        "1 gpu 1 0 UNLIMITED UNLIMITED lab python a.py",
    ]


def test_users_text_cannot_forge_a_line_or_change_the_query(ask, past):
    past.submit("a'\"%*", batch=replace(BATCH, comment="x\n2 R\x1b[2J"))
    assert ask('squeue -h -o %k -n "a\'\\"%*"') == "x\\n2 R\\x1b[2J\n"
    assert ask("squeue -h -n 'a*'") == ""


@pytest.mark.slow
def test_listing_makes_no_store_and_loads_no_slow_library(lab):
    def imports(words):
        command = [sys.executable, "-X", "importtime", "-m", "jobtracker", "slurm", *words.split()]
        done = subprocess.run(command, env=lab.env, capture_output=True, text=True, check=True)
        return done.stdout, {line.rpartition("| ")[2].strip() for line in done.stderr.splitlines()}

    assert (imports("squeue")[0], imports("sacct -n")[0], lab.home.root.exists()) == (HEADER, "", False)
    lab.submit("--array", "1-2", "true")
    for words in ("squeue -o %all", "sacct -D -o ALL"):
        listed, loaded = imports(words)
        assert "1_[1-2]" in listed
        assert not loaded & {"click", "sqlalchemy", "pydantic", "kubernetes", "yaml", "dataclasses"}, words
