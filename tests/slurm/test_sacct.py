"""`sacct`. With the fixture `recorded`, what is expected is real Slurm's output, up to any line of remedy."""

import json
from dataclasses import replace

import pytest

from jobtracker.domain import events as ev
from jobtracker.domain.facts import CANCELLATION, SUCCESS, Outcome
from jobtracker.domain.states import Reason, State
from jobtracker.domain.units import DAY, HOUR, MINUTE
from tests.slurm.listed import BATCH, NOW, T0, exited

HEADER = (
    "JobID           JobName  Partition    Account  AllocCPUS      State ExitCode \n"
    "------------ ---------- ---------- ---------- ---------- ---------- -------- \n"
)
OUTPUTS = {
    "-j 1,6,9": HEADER + "1                   run       main        lab          4    RUNNING      0:0 \n"
    "1.batch           batch                   lab          2    RUNNING      0:0 \n"
    "6                   sig       main        lab          1     FAILED      0:9 \n"
    "6.batch           batch                   lab          1  CANCELLED      0:9 \n"
    "9                  canc       main        lab          1 CANCELLED+      0:0 \n",
    "-Xnj1 -o jobid,jobid%4": "   1    1 \n",
    "-j 99999": HEADER,
    "-o JobID,State,NodeList --parsable2 -j 4 -j 99": "JobID|State|NodeList\n4_0|RUNNING|n1\n4_0.batch|RUNNING|n1\n"
    "4_1|RUNNING|n1\n4_1.batch|RUNNING|n1\n4_[2-9%2]|PENDING|None assigned\n",
    "-X --noheader --format=jobid,state%20 --job 1,2": "1                         RUNNING \n"
    "2                         PENDING \n",
    "-X --parsable2 --clusters all --noheader --format=JobIdRaw,State --starttime 2026-12-23T14:00 --endtime now "
    "--name FAIL": "5|FAILED\n",
    "-nP -o JobIdRaw,State -j 9": "9|CANCELLED by 4242\n",
    "-j 1 -n -X -o nodelist%-10": "n[1-2]     \n",
    "-j 5.5 --format=Reason --noheader": "",
    "-n -j 1.batch,5,4_0.0 -b": "1.batch         RUNNING      0:0 \n5                FAILED      3:0 \n"
    "5.batch          FAILED      3:0 \n",
    "-X -j1 -p --delimiter=, -b": "JobID,State,ExitCode,\n1,RUNNING,0:0,\n",
    "-XP -j1 -o jobid -b -o 'st, e'": "JobID|Start|Elapsed|JobID|State|ExitCode\n"
    "1|2027-01-02T08:14:46|00:02:43|1|RUNNING|0:0\n",
    "-XP -j1 -o j,jobidr,n,no,nn,p,u,us,c,t,maxr,r,ex,w,q,g%2": "JobID|JobIDRaw|NCPUS|NodeList|NNodes|Partition|UID|"
    "User|Cluster|Timelimit|MaxRSS|Reason|ExitCode|WCKey|QOS|GID\n"
    "1|1|4|n[1-2]|2|main|4242|user1|oracle|01:40:00||None|0:0|wk|normal|4242\n",
    "-Xj1 -o jobid%3,jobname%1,user%-8,uid%2,exitcode%2,elapsed%3,submit%5": "Job J User     UI Ex Ela Submi \n"
    "--- - -------- -- -- --- ----- \n  1 + user1    4242 0+ 00:02:43 2027- \n",
    "-nP -j 1,8 -o reqmem,reqtres,alloctres": "3G|billing=4,cpu=4,gres/gpu=2,mem=3G,node=2|"
    "billing=4,cpu=4,gres/gpu=2,mem=3G,node=2\n||cpu=2,gres/gpu=1,mem=1.50G,node=1\n3G|billing=3,cpu=3,mem=3G,node=1|\n",
    "-XnP -j 1 -o reqmem --noconvert": "3072M\n",
    "-XnP -j 1,5 -o reqmem --noconvert --units=G": "3G\n0.49G\n",
    "-XnP -j 2,3,5,8,9 -o start,end,eligible,allocnodes": "Unknown|Unknown|Unknown|0\nUnknown|Unknown|Unknown|0\n"
    "2027-01-02T08:14:46|2027-01-02T08:14:46|2027-01-02T08:14:46|1\nUnknown|Unknown|2027-01-02T09:14:46|0\n"
    "None|2027-01-02T08:17:29|Unknown|0\n",
    "-Xn -j1 -T -S now-60 -E now-30 -o elapsed,state": "  00:00:30    RUNNING \n",
}
# The ids that each lists.
FILTERS = {
    "-s cd": "",
    "-s cd -j 7": "7",
    "-s cd -S today": "",
    "-s cd -S today -E now": "7",
    "-s r": "1 4_0 4_1",
    "-s r -S today -E now": "1 4_0 4_1 5 6 7",
    "-s f,CANCELLED -S today -E now": "5 6 9",
    "-j 5 -S now-60": "",
    "-j 2,8 -S now-60": "2 8",
    "-i 2": "1",
    "-k 100": "1",
    "-k 1:00:00 -K 2:00:00": "1",
    "-r debug -u 4242 -A lab -q normal -g 4242": "7",
    "-N 'n[2-3]' -W wk": "1",
    "-M nope": "",
}
ERRORS = {
    "--bogus": "sacct: unrecognized option '--bogus'",
    "-nu user1 -o Account%256 '|' tail -1": "sacct: invalid option -- '1'",
    "-o Bogus": 'sacct: error: Invalid field requested: "Bogus"',
    "-o AllocGRES": "sacct: fatal: AllocGRES has been removed, please use AllocTRES",
    "-j abc": "sacct: fatal: Bad job/step specified: abc",
    "-j 1.foo": "sacct: fatal: Bad step specified: 1",
    "-s bogus": "sacct: fatal: unrecognized job state value 'bogus'",
    "-S bogus": "Invalid time specification (pos=0): bogus",
    "-S now+1day": "sacct: error: Start time (2027-01-03T08:17:29) requested is after end time (2027-01-02T08:17:29).",
    "-u nope": "sacct: error: Invalid user id: nope",
    "-g nope": "sacct: error: Invalid group id: nope",
    "-i x": 'sacct: error: Invalid numeric value "x" for requested node range.',
    "--units=X": "sacct: error: Invalid unit type 'X'. Possible options are 'KMGTP'",
    "-j1 foo": "sacct: error: Unknown arguments:",
    "-l -o state": "sacct: fatal: Options -o(--format) and -l(--long) are mutually exclusive. Please remove one and "
    "retry.",
}
ENDINGS = {
    SUCCESS: "COMPLETED|0:0|None COMPLETED|0:0|",
    Outcome(State.TIMEOUT, Reason.TIME_LIMIT, exit_code=143): "TIMEOUT|0:0|None CANCELLED|0:15|",
    Outcome(State.TIMEOUT, Reason.TIME_LIMIT, exit_code=9): "TIMEOUT|0:0|None FAILED|9:0|",
    Outcome(State.FAILED, Reason.OUT_OF_MEMORY, exit_code=137): "OUT_OF_MEMORY|0:9|None OUT_OF_MEMORY|0:9|",
    Outcome(State.FAILED, Reason.NODE_LOST): "NODE_FAIL||NodeDown CANCELLED||",
    Outcome(State.FAILED, Reason.LOST): "FAILED||Lost FAILED||",
    # A tool would wait for ever for a job that is PREEMPTED.
    Outcome(State.FAILED, Reason.EVICTED, exit_code=143): "FAILED|0:15|Evicted CANCELLED|0:15|",
    Outcome(State.FAILED, "FromALaterRelease", exit_code=1): "FAILED|1:0|FromALaterRelease FAILED|1:0|",
}


@pytest.mark.parametrize("words", OUTPUTS)
def test_it_prints_what_slurm_does(recorded, words):
    assert (recorded(f"sacct {words}"), recorded.err) == (OUTPUTS[words], "")


@pytest.mark.parametrize("words", FILTERS)
def test_it_chooses_the_jobs_that_slurm_does(recorded, words):
    assert " ".join(recorded.rows(f"sacct -XnP -o jobid {words}")) == FILTERS[words]


@pytest.mark.parametrize("words", ERRORS)
def test_it_fails_as_slurm_does(recorded, words):
    assert (recorded(f"sacct {words}", code=1), recorded.err.splitlines()[0]) == ("", ERRORS[words])


def test_it_chooses_by_cpus_and_by_reason(recorded):
    assert (recorded("sacct -XnP -o jobid -I 3-4"), recorded("sacct -XnP -o jobid -R jobhelduser")) == ("1\n8\n", "2\n")


def test_it_has_every_field_and_leaves_blank_those_that_are_not_measured(recorded, monkeypatch):
    names = recorded("sacct -e")
    assert names.startswith(
        "Account             AdminComment        AllocCPUS           AllocNodes         \nAllocTRES "
    )
    header, *rows = (line.split("|") for line in recorded.rows("sacct -P -j 5 -o ALL"))
    assert (header, len(header)) == (names.split(), 109)
    for row in (dict(zip(header, row, strict=True)) for row in rows):
        assert (row["ElapsedRaw"], row["TotalCPU"], row["MaxRSS"], row["ConsumedEnergy"]) == ("0", "", "", "")
    assert recorded.rows("sacct -lP")[0].startswith("JobID|JobIDRaw|JobName|Partition|MaxVMSize|MaxVMSizeNode|")
    monkeypatch.setenv("SACCT_FORMAT", "comment")
    assert (recorded("sacct -XnPj1"), recorded("sacct -XnPj1 -o state")) == ("a note\n", "RUNNING\n")


@pytest.mark.parametrize("option", ["-B", "--env-vars", "-c", "-f x", "-F x", "-x 1", "--yaml"])
def test_what_is_not_supported_is_refused_by_name(recorded, option):
    assert recorded(f"sacct {option}", code=1) == ""
    assert recorded.err.startswith("sacct: error: --") and " is not supported: " in recorded.err


def test_json_has_slurms_shape(recorded):
    found = json.loads(recorded("sacct --json -S1970-01-01-00:00:01"))
    jobs = {job["job_id"]: job for job in found["jobs"]}
    assert (found["meta"]["Slurm"]["release"], found["errors"], len(jobs)) == ("22.05.8", [], 11)
    assert [
        jobs[number]["state"]["current"] for number in (1, 4, 7, 9)
    ] == "RUNNING PENDING COMPLETED CANCELLED".split()
    killed = {"status": "SIGNALED", "return_code": None, "signal": {"signal_id": 9, "name": "Killed"}}
    assert jobs[6]["exit_code"] == jobs[6]["steps"][0]["exit_code"] == killed
    assert (jobs[1]["required"], jobs[1]["nodes"]) == ({"CPUs": 4, "memory": 1536}, "n[1-2]")
    assert json.loads(recorded("sacct --json -j 99"))["jobs"] == []


def test_each_ending_has_a_state_and_none_that_is_unknown_looks_like_success(ask, past):
    for outcome, shown in ENDINGS.items():
        assert " ".join(ask.rows(f"sacct -nP -o state,exitcode,reason -j {past.run(outcome)}")) == shown


def test_a_job_is_shown_as_of_its_latest_attempt_and_with_duplicates_as_of_each(ask, past):
    past.submit()
    endings = (Outcome(State.SUSPENDED, Reason.REQUEUED, exit_code=0), Outcome(State.FAILED, Reason.EVICTED), exited(2))
    for place, outcome in enumerate(endings):
        past.start(1, T0 + place * MINUTE, nodes=[f"n{place}"])
        past.end(1, outcome, T0 + place * MINUTE + 5000, for_good=False)
    earlier = ["REQUEUED|0:0|00:00:05|n0", "PREEMPTED|0:0|00:00:05|n1", "FAILED|2:0|00:00:05|n2"]
    words = "sacct -XnP -j1 -o state,exitcode,elapsed,nodelist"
    for step, latest in (
        (lambda: None, "PENDING|0:0|00:00:00|None assigned"),
        (lambda: past.start(1, NOW - 9000, nodes=["n9"]), "RUNNING|0:0|00:00:09|n9"),
        # TorchX fails on COMPLETING.
        (lambda: past.add(1, ev.WorkEnded(NOW, exited(1))), "RUNNING|0:0|00:00:09|n9"),
    ):
        step()
        assert (ask.rows(words), ask.rows(f"{words} -D")) == ([latest], [*earlier, latest])
    past.add(1, ev.Requeued())
    past.cancel(1)
    assert ask.rows(f"{words} -D")[3:] == ["FAILED|1:0|00:00:09|n9", "CANCELLED by 4242|0:0|00:00:00|None assigned"]


def test_by_default_it_lists_the_callers_jobs_of_today_and_all_that_wait(ask, past):
    past.run(start=T0 - 2 * DAY, end=T0 - DAY)
    past.run(start=T0 - DAY, end=T0 - HOUR)
    past.submit(at=T0 - 9 * DAY, hold=True)
    past.run(user="portal")
    for words, ids in {
        "": "2 3",
        "-a": "2 3 4",
        "-u portal": "4",
        "-j 1,4": "1 4",
        "-S now-3days": "1 2 3",
        "-S now-3days -E now-36hours": "1 3",
        "-s pd": "3",
    }.items():
        assert " ".join(ask.rows(f"sacct -XnP -o jobid {words}")) == ids, words


def test_no_task_is_missing_and_those_that_never_started_share_a_line(ask, past):
    past.submit(array="0-5")
    past.start("1_0")
    past.add("1_0", ev.CancelRequested(), actor="portal")
    past.end("1_0", replace(CANCELLATION, exit_code=143))
    for task in (2, 3, 5):
        past.cancel(f"1_{task}")
    assert ask.rows("sacct -nP -o jobid,jobidraw,state,exitcode") == [
        "1_0|1000000000|CANCELLED by portal|0:0",
        "1_0.batch|1000000000.batch|CANCELLED|0:15",
        "1_[1,4]|1|PENDING|0:0",
        "1_[2-3,5]|1|CANCELLED by 4242|0:0",
    ]
    assert ask.rows("sacct -XnP -o jobid -j 1_4,1000000002") == ["1_2", "1_4"]


def test_only_a_script_from_sbatch_has_a_batch_step(ask, past):
    past.run(batch=None)
    past.run(batch=replace(BATCH, output=None))
    past.run(batch=replace(BATCH, features="a100&ib"))
    assert ask.rows("sacct -nP -o jobid,partition") == ["1|default", "2|main", "3|main", "3.batch|"]
    assert ask.rows("sacct -XnP -o jobid,constraints -C ib") == ["3|a100&ib"]
