"""`store redact`, judged by a search of every byte in the store's folder."""

import gzip
import json
import os
import signal
import sqlite3
from contextlib import closing, suppress
from dataclasses import fields

import pytest

from jobtracker.domain import events as ev
from jobtracker.domain.errors import TrackerError
from jobtracker.domain.facts import CANCELLATION
from jobtracker.domain.redaction import redact_spec
from jobtracker.domain.slurm.batch import Batch
from jobtracker.domain.spec import KUBERNETES, Spec
from jobtracker.domain.states import JobId
from jobtracker.files import disk
from jobtracker.files.home import clock
from jobtracker.store import recount, scrub
from jobtracker.store import redact as redacting
from jobtracker.store.verify import verify
from jobtracker.store.writer import Store
from tests.support.busy_site import START, BusySite
from tests.support.earlier_release import open_released
from tests.support.lab import eventually
from tests.support.past import record

MARK = "hunter2-c4n4ry"
# It spills the mark into its log, its last words and its result.
LEAKY = f"""echo {MARK}; echo '{{"status": "failed", "status_message": "{MARK}"}}' > $JOBTRACKER_RESULT"""
REMOVED = {"message": None, "result": None}


def holders(lab):
    """The names of the store's files that hold the mark, plainly or compressed."""
    found = []
    for path in sorted(path for path in lab.home.root.rglob("*") if path.is_file()):
        # A daemon's files come and go.
        with suppress(FileNotFoundError):
            data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            found += [path.name] * (MARK.encode() in data or MARK in str(path))
    return found


def accounting(lab):
    reports = [lab.json("report", "--by", group) for group in ("name", "node")]
    return reports, [job | REMOVED for job in lab.json("history", "--tasks")]


def assert_redacts(lab, *ids):
    """Returns what the command said on stderr."""
    before = accounting(lab)
    assert holders(lab)
    said = lab.run("store", "redact", *ids).err
    assert holders(lab) == [] and accounting(lab) == before
    assert lab.run("store", "verify").out == "ok\n"
    assert "Nothing differed" in lab.run("store", "rebuild").err
    return said


@pytest.mark.slow
def test_all_that_a_job_ran_and_wrote_goes_and_other_jobs_keep_theirs(lab):
    lab.run("run", "echo", "before")
    script = lab.write("job.sh", f"# {MARK * 2000}\nseq -f {MARK}%g 100000\n{LEAKY}\n")
    (folder := lab.folder / MARK).mkdir()
    options = ("--env", f"A={MARK}", "--param", f"p={MARK}", "--arg", MARK, "--workdir", folder, "--account", "x")
    lab.run("run", "--script", script, *options, "--label", "kept=yes", code=1)
    lab.run("run", "echo", "after")
    assert lab.job("2")["message"] == MARK
    assert_redacts(lab, "2")
    job = lab.json("show", "2")
    assert (job["state"], job["reason"], job["labels"], job["account"]) == ("FAILED", "Reported", {"kept": "yes"}, "x")
    assert job.items() >= REMOVED.items() and job["attempts"][0]["state"] == "FAILED"
    assert [lab.log(job) for job in "123"] == ["before\n", "", "after\n"]
    assert lab.json("show", "3")["spec"]["command"] == ["echo", "after"]


@pytest.mark.slow
def test_every_command_says_who_redacted_it_and_none_runs_it_again(lab):
    words = ("--key", "once", "--", "sh", "-c", LEAKY)
    lab.run("run", *words, code=1)
    lab.run("store", "redact", "1")
    event = lab.event_log("1")[-1]
    who = event["actor"]
    assert event["type"] == "Redacted" and who.endswith(lab.job("1")["user"])
    assert lab.json("show", "1")["spec"]["redacted"] == {"by": who, "at": event["at"]}
    assert f"by {who}" in lab.run("show", "1").out and f"{who} redacted" in lab.run("logs", "-f", "1").err
    why = lab.run("why", "1").out
    assert f"redacted by {who}" in why and "rerun" not in why
    assert "was redacted" in lab.run("rerun", "1", code=2).err
    assert "Use a new key" in lab.run("submit", *words, code=2).err
    lab.run("store", "redact", "1")
    assert lab.events().count("Redacted") == 1 and holders(lab) == []


def test_the_log_is_guarded_again_afterwards(lab):
    record(lab, {})
    lab.run("store", "redact", "1")
    with closing(sqlite3.connect(lab.home.database)) as db, pytest.raises(sqlite3.IntegrityError):
        db.execute("UPDATE events SET actor = 'nobody'")


@pytest.mark.slow
def test_an_array_loses_every_attempt_of_every_task(lab):
    array = lab.sh(f"echo {MARK} >&2; exit $JOBTRACKER_ARRAY_INDEX", "--array", "0-2", "--retries", "1")
    lab.run("wait", array, code=3)
    assert lab.job("1_2")["attempt_count"] == 2
    assert "whole array" in lab.run("store", "redact", "1_2", code=2).err
    assert_redacts(lab, array)
    assert lab.events().count("Redacted") == 3 and "redacted" in lab.json("show", "1_2")["spec"]


@pytest.mark.slow
def test_the_past_is_as_it_was_but_for_its_messages(lab):
    lab.run("run", "--retries", "1", "--", "sh", "-c", f"{LEAKY}; exit 3", code=3)
    times = sorted({event["at"] for event in lab.event_log()})
    before = [lab.json("history", "--as-of", at)[0] | REMOVED for at in times]
    assert_redacts(lab, "1")
    assert [lab.json("history", "--as-of", at)[0] | REMOVED for at in times] == before


@pytest.mark.slow
def test_a_word_that_was_no_program_does_not_live_on_as_the_jobs_name(lab):
    lab.run("run", MARK, code=127)
    lab.run("run", "--name", "mine", MARK, code=127)
    lab.run("run", "printf", MARK)
    assert "The name of job 1 came" in lab.run("store", "redact", "1", "2", "3").err
    assert [job["name"] for job in lab.json("history")] == ["printf", "mine", "redacted"] and holders(lab) == []
    lab.run("store", "verify")


@pytest.mark.slow
def test_a_job_that_is_kept_loses_its_files_at_once_and_is_then_reaped(lab):
    lab.run("run", "--keep", "7d", "--script", lab.write("job.sh", LEAKY), code=1)
    assert {name.rpartition(".")[2] for name in holders(lab)} >= {"script", "result"}
    assert_redacts(lab, "1")
    lab.run("reconcile")
    assert lab.events("1")[-2:] == ["Redacted", "Reaped"] and holders(lab) == []


def test_nothing_changes_unless_every_job_that_is_named_can_be_redacted(lab):
    record(lab, {"command": (MARK,)})
    lab.submit("--hold", "--array", "1-2", "--", "echo", MARK)
    lab.run("cancel", "2_1")
    before = lab.event_log()
    for job_id, cause in (("2", "has not ended"), ("9", "no job 9"), ("x", "x")):
        assert cause in lab.run("store", "redact", "1", job_id, code=2).err
    assert lab.event_log() == before
    lab.run("cancel", "2")
    assert_redacts(lab, "1", "2", "1")


def test_work_that_was_only_given_up_for_dead_must_be_gone_first(lab):
    with closing(Store(lab.home)) as store, store.transaction("ann", clock()) as transaction:
        job = transaction.submit(ev.Submitted("uid", "ann", Spec("job", KUBERNETES))).job(JobId(1).task)
        ends = [ev.WorkEnded(1, CANCELLATION, unconfirmed=True), ev.LogsArchived(), ev.Finished(1, CANCELLATION)]
        transaction.append(job, [ev.AttemptPlanned(), *ends])
    assert "not been seen to stop" in lab.run("store", "redact", "1", code=2).err


@pytest.mark.slow
def test_reruns_that_hold_the_same_program_are_named(lab):
    lab.run("run", "echo", MARK)
    lab.run("rerun", "1")
    lab.run("rerun", "2")
    lab.submit("true")
    lab.settle()
    assert "`jobtracker store redact 1 3`" in lab.run("store", "redact", "2").err
    assert lab.log("3") == f"{MARK}\n"
    assert "still" not in assert_redacts(lab, "1", "3")


@pytest.mark.slow
def test_a_schedule_is_named_and_loses_its_copy_once_it_is_removed(lab):
    lab.run("schedule", "add", "tick", "--cron", "@every 1s", "--", "echo", MARK)
    eventually(lambda: lab.settle() and lab.json("history"))
    lab.run("schedule", "pause", "tick")
    ids = [job["id"] for job in lab.json("history")]
    assert "`jobtracker schedule remove tick`" in lab.run("store", "redact", *ids).err
    lab.run("schedule", "remove", "tick")
    lab.run("schedule", "add", "tick", "--cron", "@yearly", "--", "echo", "another")
    assert "still" not in assert_redacts(lab, *ids)
    assert "another" in json.dumps(lab.event_log())


@pytest.mark.slow
def test_a_receiver_that_is_told_later_hears_that_it_was_redacted(lab, portal):
    lab.configure(notify={"plain": {"url": portal.url}, "by_param": {"url": portal.url + "/{params.run}"}})
    portal.answer = lambda _: 400
    lab.run("run", "--notify", "plain,by_param", "--param", f"run={MARK}", "--", "sh", "-c", LEAKY, code=1)
    assert_redacts(lab, "1")
    portal.calls.clear()
    portal.answer = lambda _: 200
    for name in ("plain", "by_param"):
        lab.run("deliveries", "resend", name)
    lab.run("reconcile")
    (call,) = portal.calls
    assert call.body["redacted"] and call.body["state"] == "FAILED" and MARK not in json.dumps(call.body)
    assert "was redacted" in lab.run("deliveries", "list", "--json").out
    lab.run("deliveries", "drop", "by_param")
    lab.run("reconcile")
    assert lab.json("deliveries", "list") == [] and len(portal.calls) == 1
    lab.run("store", "verify")


@pytest.mark.slow
def test_a_running_daemon_goes_on_and_writes_nothing_back(lab):
    daemon = lab.daemon()
    lab.run("run", "--keep", "1h", "--", "sh", "-c", LEAKY, code=1)
    running = lab.sh("until test -e go; do sleep 0.1; done")
    lab.until(running, state="RUNNING")
    lab.run("store", "redact", "1")
    eventually(lambda: "Reaped" in lab.events("1"))
    assert "was redacted" in lab.run("rerun", "1", code=2).err
    lab.write("go", "")
    assert lab.outcome(running)[0] == "SUCCEEDED"
    assert holders(lab) == [] and daemon.poll() is None
    lab.run("store", "verify")


def test_text_that_lies_in_free_pages_goes_too(lab):
    record(lab, {"command": (MARK,)})
    with closing(sqlite3.connect(lab.home.database)) as db:
        db.executescript(
            "PRAGMA secure_delete = OFF; CREATE TABLE old AS SELECT a.data FROM events a, events, events;DROP TABLE old"
        )
    assert_redacts(lab, "1")


def test_a_plain_file_that_has_the_jobs_key_goes_with_its_logs(lab):
    lab.run("run", "echo", MARK)
    (folder,) = lab.home.logs.glob("*/*")
    folder.with_suffix(".tar").write_text(MARK)
    assert_redacts(lab, "1")


def test_copies_that_a_killed_backup_or_restore_left_go_too(lab):
    record(lab, {"command": (MARK,)})
    for name in (".backup-x1", ".restoring"):
        (lab.home.root / name).mkdir()
        (lab.home.root / name / "jobtracker.db").write_text(MARK)
    assert_redacts(lab, "1")


@pytest.mark.slow
def test_logs_that_come_back_from_a_backup_are_not_shown_and_verify_finds_them(lab):
    lab.run("run", "echo", MARK)
    (log,) = lab.home.logs.rglob("*.gz")
    kept = log.read_bytes()
    lab.run("store", "redact", "1")
    log.parent.mkdir()
    log.write_bytes(kept)
    assert lab.log("1") == "" and "store redact 1" in lab.run("store", "verify", code=1).out
    assert_redacts(lab, "1")


STEPS = ("_redact_deliveries", "record_high_water", "_remove_files", "remove_unfinished_copies")


def main():
    """The command line, which is killed as it comes to the step that $DIE_AT names."""
    from jobtracker import cli

    step = os.environ["DIE_AT"]
    setattr(redacting if step in STEPS else scrub, step, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    cli.main()


@pytest.mark.slow
@pytest.mark.parametrize("step", [*STEPS, "_empty_wal"])
def test_a_redaction_that_is_killed_changes_nothing_or_is_noticed_and_finished(lab, step):
    lab.run("run", "--", "sh", "-c", LEAKY, code=1)
    record(lab, {})
    before = lab.event_log()
    lab.run("store", "redact", "1", module=__name__, env={"DIE_AT": step}, code=-signal.SIGKILL)
    if step == STEPS[0]:
        assert lab.event_log() == before and lab.log("1") == f"{MARK}\n"
        lab.run("store", "verify")
        assert_redacts(lab, "1")
        return
    assert MARK not in json.dumps([lab.event_log(), lab.job("1"), lab.log("1"), lab.json("why", "1")])
    assert "Job 1 is only partly redacted" in lab.run("store", "verify", code=1).out
    lab.run("store", "redact", "2")
    assert holders(lab) == []
    lab.run("store", "verify")


def test_a_reader_that_holds_the_old_pages_is_an_error_and_no_success(lab, monkeypatch):
    record(lab, {"command": (MARK,)})
    monkeypatch.setattr(scrub, "PATIENCE_SECONDS", 0)
    with closing(Store(lab.home)) as store, closing(Store(lab.home)) as reader:
        with reader.snapshot(), pytest.raises(TrackerError, match=r"files still hold it.*has been reading"):
            reader.last_seq()
            redacting.redact(store, [JobId(1)], "ann", clock())
        assert verify(store) == ["Job 1 is only partly redacted. Run `jobtracker store redact 1`."]
    lab.run("store", "redact", "1")
    assert holders(lab) == []


def test_it_does_not_begin_without_room_to_finish(lab, monkeypatch):
    record(lab, {})
    space = disk.space_at(lab.home.root)._replace(free=lab.home.database.stat().st_size)
    with closing(Store(lab.home)) as store, pytest.raises(TrackerError, match="Make room"):
        monkeypatch.setattr(disk, "space_at", lambda *_: space)
        redacting.redact(store, [JobId(1)], "ann", clock())
    assert "Redacted" not in lab.events()


def test_one_redaction_runs_at_a_time(lab):
    record(lab, {})
    with lab.home.lock("redact"):
        assert "Another `store redact`" in lab.run("store", "redact", "1", code=2).err


def ended_numbers(store):
    query = "SELECT number FROM jobs GROUP BY number HAVING count(ended_at) = count(*)"
    return [JobId(number) for (number,) in store.db.execute(query).fetchall()]


def counted(store):
    """Every table that reports read, but for the columns that hold a job's own text, or count its events."""
    tables = {}
    for name in ("jobs", "attempts", *recount.BY_NAME):
        columns = {row[1] for row in store.db.execute(f"PRAGMA table_info({name})")}
        columns = sorted(columns - {"message", "result", "detail", "version", "changed_at"})
        tables[name] = store.db.execute(f"SELECT {', '.join(columns)} FROM {name}").fetchall()
    return tables


@pytest.mark.parametrize("seed", range(3))
def test_no_figure_changes_whatever_befell_the_jobs(lab, seed):
    with closing(Store(lab.home)) as store:
        BusySite(seed, uneven=True).work(store, 1500)
        before, ended = counted(store), ended_numbers(store)
        redacting.redact(store, ended, "ann", START)
        assert len(ended) > 20 and counted(store) == before
        assert [problem for problem in verify(store) if "logs of job" not in problem] == []


@pytest.mark.parametrize("number", [1, 2, 3, 4])
def test_jobs_that_earlier_releases_recorded_can_be_redacted(lab, number):
    open_released(lab.home, number).close()
    with closing(Store(lab.home)) as store:
        before, ended = counted(store), ended_numbers(store)
        redacting.redact(store, ended, "ann", clock())
        assert ended and counted(store) == before
        assert [problem for problem in verify(store) if "logs of job" not in problem] == []


def test_of_a_batch_job_only_its_shape_stays():
    batch = Batch(**{field.name: MARK for field in fields(Batch)})
    left = redact_spec(Spec("fit", "local", batch=batch)).batch
    assert left == Batch(tasks=MARK, cpus_on_node=MARK, partition=MARK, qos=MARK)


def test_these_are_the_fields_of_a_spec_that_go():
    nested = {"pod": {}, "volumes": (), "manifest": None, "batch": None}
    everything = Spec(**{field.name: MARK for field in fields(Spec) if field.init} | nested)
    left = redact_spec(everything)
    gone = [field.name for field in fields(Spec) if getattr(everything, field.name) != getattr(left, field.name)]
    assert gone == [
        "params",
        "command",
        "args",
        "script",
        "env",
        "workdir",
        "code",
        "collect",
        "keep",
        "grid",
        "secret_env",
        "metadata",
    ]


def test_only_the_account_that_holds_a_shared_store_can_redact(head_node, users):
    owner, other, admin = users
    head_node.daemon()
    job = owner.submit("--image", "any", "--hold", "--", "echo", MARK)
    owner.run("cancel", job)
    for user in (owner, other, admin):
        assert "daemon's account" in user.run("store", "redact", job, code=2).err
        user.run("--home", str(head_node.home.root), "store", "redact", job, code=1)
    assert_redacts(head_node, job)
    assert all("redacted" in user.run("why", job).out for user in users)
    assert "was redacted" in owner.run("rerun", job, code=2).err


def test_a_kept_cluster_job_is_reaped_with_its_claim_and_service(cluster):
    claim = {"mount": "/scratch", "size": "1Mi", "claim": {"selector": {"matchLabels": {"run": "{params.run}"}}}}
    cluster.configure(volume={"scratch": claim})
    pod = {"initContainers": [{"name": "first", "image": cluster.image, "command": ["echo", MARK]}]}
    keys = {"command": ["sh", "-c", LEAKY], "keep": "7d", "params": {"run": MARK}}
    ran, stuck = cluster.submit_keys(
        keys | {"nodes": 2, "pod": pod, "metadata": {"annotations": {"a": MARK}}}, keys | {"volumes": ["scratch"]}
    )
    cluster.run("wait", ran, code=3)
    eventually(lambda: cluster.run("reconcile") and cluster.pods(stuck))
    cluster.run("cancel", stuck)
    cluster.run("wait", stuck, code=3)
    assert cluster.tenant.items("persistentvolumeclaims") and cluster.tenant.items("services")
    log = next(cluster.home.logs.rglob("*.gz"))
    assert "pods of jobs 1, 2" in assert_redacts(cluster, ran, stuck)
    # As a follower does that has outlived its job.
    log.parent.mkdir()
    log.with_suffix("").write_text(MARK)
    cluster.settle()
    cluster.assert_clean()
    assert holders(cluster) == []


def test_a_manifest_and_an_adopted_job_lose_their_pods_and_companions(cluster):
    settings = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"a": MARK}}
    manifest = cluster.plain_job("mine", f"echo {MARK}", completions=2)
    manifest["metadata"]["annotations"] = {"note": MARK}
    container = manifest["spec"]["template"]["spec"]["containers"][0]
    container |= {"envFrom": [{"configMapRef": {"name": "settings"}}], "resources": {"requests": {"cpu": "50m"}}}
    cluster.submit("-f", cluster.write("job.yaml", f"{json.dumps(settings)}\n---\n{json.dumps(manifest)}"))
    cluster.tenant.create("jobs", cluster.plain_job("theirs", f"echo {MARK}", {"team": "x"}))
    cluster.run("adopt", "-l", "team=x")
    cluster.run("wait", "1", "2")
    assert "adopted job 2" in assert_redacts(cluster, "1", "2")
    cluster.run("adopt", "-l", "team=x")
    cluster.settle()
    assert len(cluster.json("history")) == 2 and holders(cluster) == []


@pytest.mark.own_nodes
def test_a_scan_loses_the_check_and_what_it_said(cluster):
    cluster.configure(check={"leaky": {"command": ["sh", "-c", f"echo {MARK}; exit 1"]}})
    assert MARK in cluster.run("scan", "leaky", "--node", "localhost", code=1).out
    assert_redacts(cluster, "1")
    assert [row["node"] for row in cluster.json("nodes", "list")] == ["localhost"]
