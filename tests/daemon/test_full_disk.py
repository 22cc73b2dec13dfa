"""The store's disk fills up: with a job's log, or with the files of another program."""

import re
import signal
from contextlib import nullcontext

import pytest
import urllib3

from jobtracker.domain.units import MIB
from tests.support.lab import eventually, stop
from tests.support.small_disk import RESERVE, small_disk

pytestmark = [pytest.mark.needs("root", "mount"), pytest.mark.slow]

CANCELLED, TIMED_OUT = ("CANCELLED", "Requested"), ("TIMEOUT", "TimeLimit")
FAILURE = """'{"status": "failed", "status_message": "diverged"}'"""


@pytest.fixture
def disk(tmp_path):
    """Name it before `lab` or `cluster`, so that it is there for as long as they are."""
    with small_disk(tmp_path / "home") as disk:
        yield disk


def after(gate):
    return f"until [ -e {gate} ]; do sleep 0.1; done"


def gaps(lab, job):
    return lab.job(job)["attempts"][0]["log_gaps"]


def running(lab, *jobs, passes=False):
    for job in jobs:
        lab.until(job, state="RUNNING", passes=passes)
    return jobs


def test_a_log_that_fills_the_disk_gives_way_and_everything_says_so(disk, lab):
    lab.configure(server={"listen": "127.0.0.1:0"})
    lab.daemon()
    url, token = re.search(r"serving (http\S+)", lab.daemon_log)[1], lab.run("token", "create").out.strip()

    def get(route):
        return urllib3.request("GET", url.rstrip("/") + route, headers={"Authorization": f"Bearer {token}"})

    assert get("/v1/health").status == 200 and b"\njobtracker_disk_full 0.0" in get("/metrics").data
    flood = lab.sh("head -c 60M /dev/urandom; echo; echo last words; touch printed; sleep 600")
    eventually((lab.folder / "printed").exists)
    assert RESERVE / 2 < disk.free < RESERVE

    waiting = lab.sh("echo ran")
    assert not lab.until(waiting, reason="DiskFull")["attempts"]
    for job in (flood, waiting):
        assert lab.run("why", job).out.count("down to its reserve of 12M") == 1
    health = get("/v1/health")
    assert health.status == 503 and b"down to its reserve" in health.data
    assert b"\njobtracker_disk_full 1.0" in get("/metrics").data
    assert f"jobtracker store prune {flood}" in lab.run("doctor", code=1).out
    assert "has not ended" in lab.run("store", "prune", flood, code=2).err

    lab.run("cancel", flood)
    assert lab.outcome(flood)[:2] == CANCELLED
    log = lab.run("logs", flood).raw
    [left_out] = re.findall(rb"\[jobtracker: ([\d,]+) bytes left out", log)
    assert gaps(lab, flood) == [f"{left_out.decode()} bytes were left out: the disk was nearly full"]
    assert log.endswith(b"\nlast words\n")

    assert f"jobtracker store prune {flood}" in lab.run("store", "prune").err
    lab.run("store", "prune", flood)
    assert lab.outcome(waiting)[0] == "SUCCEEDED" and lab.log(waiting) == "ran\n" and not gaps(lab, waiting)
    assert get("/v1/health").status == 200
    lab.run("store", "verify")


@pytest.mark.parametrize("how", ["bytes", "inodes", "again and again", "restart", "no daemon"])
def test_jobs_are_stopped_and_end_on_a_disk_that_another_program_has_filled(disk, lab, how):
    passes = how == "no daemon"
    daemon = None if passes else lab.daemon()
    cancelled, limited, extended, failing = running(
        lab,
        lab.sh("sleep 600"),
        lab.sh("sleep 600", "--time", "1h"),
        lab.sh(f"{after('again')}; echo on", "--time", "1h"),
        lab.sh(f"{after('end')}; echo {FAILURE}", "--result", "last-line"),
        passes=passes,
    )
    waiting = lab.sh("true", "--dependency", f"afterany:{cancelled}")
    (disk.use_up_inodes if how == "inodes" else disk.fill)()
    if how == "restart":
        stop(daemon, signal.SIGKILL)
        lab.daemon()
    with disk.kept_full() if how == "again and again" else nullcontext():
        assert "nothing was submitted" in lab.run("submit", "true", code=1).err
        lab.run("cancel", cancelled)
        lab.until(cancelled, state="CANCELLED", passes=passes)
        # The supervisor is told through a file, whose room may be taken first. The reconciler enforces it anyway.
        lab.run("update", limited, "--time", "1s", code=None if how == "again and again" else 0)
        lab.until(limited, state="TIMEOUT", passes=passes)
        (lab.folder / "end").touch()
        # Its report is either read, or known to be missing.
        reason = lab.until(failing, state="FAILED", passes=passes)["reason"]
        assert reason == "Reported" or (how == "again and again" and gaps(lab, failing))
        lab.until(waiting, reason="DiskFull", passes=passes)
        assert "down to its reserve" in lab.run("doctor", code=1).out

    disk.clear()
    (lab.folder / "again").touch()
    for job in (waiting, extended):
        lab.until(job, state="SUCCEEDED", passes=passes)
    assert lab.log(extended) == "on\n" and lab.home.ballast.stat().st_size == RESERVE // 4
    lab.run("store", "verify")


def test_a_result_file_that_found_no_room_is_no_success(disk, lab):
    [job] = running(lab, lab.sh(f"{after('end')}; echo {FAILURE} >$JOBTRACKER_RESULT 2>&-; touch done"), passes=True)
    disk.fill()
    (lab.folder / "end").touch()
    eventually((lab.folder / "done").exists)
    lab.until(job, state="FAILED", reason="ResultUnreadable", passes=True)


def test_doctor_tells_the_account_of_a_shared_daemon_once(disk, lab, tmp_path):
    lab.configure(store={"reserve": "1G"}, server={"socket": str(tmp_path / "s")})
    lab.daemon()
    lab.until(lab.sh("true"), reason="DiskFull")
    report = lab.run("doctor", code=1).out
    assert "ok    daemon" in report and report.count("its reserve of 1G") == 1


def test_a_backup_that_does_not_fit_names_itself_and_leaves_nothing(lab, tmp_path):
    lab.run("run", "true")
    with small_disk(tmp_path / "backups") as backups:
        for room in (0, 2**15, lab.home.database.stat().st_size + 2**13):
            backups.clear()
            backups.fill(leaving=room)
            refusal = lab.run("store", "backup", str(backups.folder / "copy.db"), code=1).err
            assert f"Cannot write the backup {backups.folder}/copy.db" in refusal and "prune" not in refusal
            assert [path.name for path in backups.folder.iterdir()] == ["others"]


def test_a_store_with_no_ballast_that_cannot_be_opened_does_not_advise_a_command(disk, lab):
    lab.sh("true")
    assert not lab.home.ballast.exists()
    disk.fill()
    for words in (["cancel", "1"], ["store", "prune"], ["history"]):
        assert "remove some other file" in lab.run(*words, code=1).err


def test_the_reserve_can_be_set(disk, lab):
    lab.configure(store={"reserve": "1G"})
    first = lab.sh("true")
    lab.until(first, reason="DiskFull", passes=True)
    warning = lab.run("submit", "true").err
    assert "smaller than its reserve of 1G" in warning and "lower store.reserve" in warning
    assert "smaller than its reserve" in lab.run("doctor", code=1).out
    lab.configure(store={"reserve": "2M"})
    disk.fill(leaving=4 * MIB)
    lab.until(first, state="SUCCEEDED", passes=True)
    assert lab.run("run", "echo", "hello").out == "hello\n"


@pytest.mark.heavy
@pytest.mark.own_nodes
@pytest.mark.parametrize(("leaving", "daemon"), [(0, True), (RESERVE * 5 // 8, False)], ids=["full", "no daemon"])
def test_cluster_jobs_end_rightly_and_their_logs_are_copied_once_there_is_room(disk, cluster, leaving, daemon):
    lab, shared = cluster, cluster.share()
    if daemon:
        lab.daemon()
    else:
        lab.start("wait", lab.sh("true", "--begin", "now+1d"))
    lines = "".join(f"{number}\n" for number in range(1, 40_001))
    cancelled, limited, failing, going_on = jobs = running(
        lab,
        lab.sh("echo up; sleep 600"),
        lab.sh("echo up; sleep 600", "--time", "1h"),
        lab.sh(f"echo up; {after(shared / 'print')}; seq 40000; echo {FAILURE}", "--result", "last-line"),
        lab.sh(f"echo up; {after(shared / 'print')}; seq 40000; {after(shared / 'end')}"),
    )
    waiting = lab.sh("true", "--dependency", f"afterany:{cancelled}")
    for job in jobs:
        lab.printed(job, "up")
    disk.fill(leaving)

    (shared / "print").touch()
    lab.run("cancel", cancelled)
    lab.run("update", limited, "--time", "1s")
    assert (lab.outcome(cancelled)[:2], lab.outcome(limited)[:2]) == (CANCELLED, TIMED_OUT)
    assert lab.outcome(failing)[:2] == ("FAILED", "Reported") and "the disk was nearly full" in gaps(lab, failing)[0]
    assert "once the store's disk has room" in lab.run("logs", failing).err
    lab.until(waiting, reason="DiskFull")
    assert not lab.pods(waiting) and lab.log(going_on) == "up\n"

    disk.clear()
    lab.printed(going_on, "40000")
    (shared / "end").touch()
    assert lab.outcome(going_on)[0] == lab.outcome(waiting)[0] == "SUCCEEDED"
    assert lab.log(going_on) == f"up\n{lines}" and not gaps(lab, going_on)
    lab.assert_clean()
    assert lab.log(failing) == f"up\n{lines}{FAILURE[1:-1]}\n"
    lab.run("store", "verify")


@pytest.mark.own_nodes
@pytest.mark.heavy
def test_a_cluster_log_that_fills_the_disk_can_be_cancelled_and_pruned(disk, cluster):
    disk.fill(leaving=2 * RESERVE)
    cluster.daemon()
    flood = cluster.sh("for _ in $(seq 300); do head -c 1000000 /dev/urandom | base64; sleep 0.2; done; sleep 600")
    eventually(lambda: disk.free < RESERVE * 3 // 4)
    waiting = cluster.sh("echo ran")
    cluster.until(waiting, reason="DiskFull")
    cluster.run("cancel", flood)
    assert cluster.outcome(flood)[:2] == CANCELLED and "the disk was nearly full" in gaps(cluster, flood)[-1]
    assert disk.free > RESERVE / 2
    cluster.run("store", "prune", flood)
    assert cluster.outcome(waiting)[0] == "SUCCEEDED" and cluster.log(waiting) == "ran\n"
    cluster.assert_clean()
