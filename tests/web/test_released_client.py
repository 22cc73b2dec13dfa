"""A laptop or a portal may still have a released version, so its commands and Python API must work with this daemon."""

import json
import subprocess
import sys

import pytest

from tests.support.lab import PATIENCE, PROJECT, eventually

pytestmark = [pytest.mark.needs("git"), pytest.mark.slow]

RELEASES = ["6c5b78e"]
READING = [
    "history",
    "history --format csv -s FAILED,CANCELLED --sort id --since 1h",
    "history --as-of 2020-01-01 --json",
    "show 1",
    "show 2 --json",
    "why 1",
    "logs 1 --all",
    "events 1 --format jsonl",
    "report --by name -s FAILED --json",
    "report --format csv",
    "schedule list --json",
    "token list",
    "deliveries list",
    "nodes list",
]
PROGRAM = """
import jobtracker, sys
with jobtracker.Tracker() as tracker:
    job = tracker.wait(tracker.submit(["sh", "-c", "echo hi"], name="from-python"))
    tracker.cancel(held := tracker.submit(["true"], hold=True))
    print(job.state, tracker.logs(job.id), tracker.job(held).state, tracker.history(name="from-python") == [job])
    print(jobtracker.__file__)
"""


@pytest.fixture(params=RELEASES)
def release(request, tmp_path):
    archive = subprocess.run(["git", "archive", request.param, "jobtracker"], cwd=PROJECT, capture_output=True)
    if archive.returncode:
        pytest.xfail(f"this copy of the project lacks the commit {request.param}; `git fetch --unshallow` gets it")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    return tmp_path


@pytest.mark.parametrize("way", ["socket", "url"])
def test_a_released_client_works_with_this_daemon(head_node, release, way):
    head_node.daemon()
    token = head_node.run("token", "create").out.strip()
    env = {"JOBTRACKER_HOME": str(head_node.folder / "elsewhere")}
    env |= {"JOBTRACKER_URL": head_node.url, "JOBTRACKER_TOKEN": token} if way == "url" else {}

    def python(*words, code=0):
        options = {"cwd": head_node.folder, "env": head_node.env | env | {"PYTHONPATH": str(release)}}
        done = subprocess.run([sys.executable, *words], capture_output=True, timeout=PATIENCE, **options)
        assert done.returncode == code, (words, done.stderr)
        return done.stdout.decode() if code == 0 else done.stdout.decode() + done.stderr.decode()

    def old(line, *words, code=0):
        return python("-m", "jobtracker", *line.split(), *words, code=code)

    assert old("run -- sh -c", "echo hello; exit 7", code=7).startswith("hello\n")
    assert old("submit --hold --array 0-2 --label a=b true") == "2\n"
    assert "kind: Job" in old("submit --dry-run --image busybox true")
    for line in (
        "update 2 --time 1h",
        "cancel 2_0",
        "resume --label a=b",
        "wait 2_1,2_2",
        "rerun 2 --failed",
        "wait 3",
        "report --by name",
    ):
        old(line)
    for line in ("add nightly --cron @yearly true", "pause nightly", "resume nightly"):
        old(f"schedule {line}")
    if way == "socket":
        old("token revoke", old("token create").strip())
    assert "There is no job 99" in old("suspend 99", code=2)
    assert "Did you mean 'FAILED'" in old("history -s FAILD", code=2)
    assert "knows you as" in old("doctor")
    assert json.loads(old("top --json"))["jobs"] == []
    eventually(lambda: head_node.events("1")[-1] == "Reaped")
    for line in READING:
        theirs, ours = old(line), head_node.run(*line.split(), env=env).out
        if "--format csv" in line:
            # Today's may have more columns, after the released ones.
            rows = zip(theirs.splitlines(), ours.splitlines(), strict=True)
            assert all(f"{row},".startswith(f"{released},") for released, row in rows), line
        else:
            # Today's `show` has a line more, for what was measured.
            assert theirs == "".join(row for row in ours.splitlines(True) if not row.startswith("  used ")), line
    assert python("-c", PROGRAM) == f"SUCCEEDED b'hi\\n' CANCELLED True\n{release}/jobtracker/__init__.py\n"
