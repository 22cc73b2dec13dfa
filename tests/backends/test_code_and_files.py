"""`--code`, `--collect` and `fetch`, on both backends."""

import hashlib
import random
import signal

import pytest

from tests.support.lab import PATIENCE, eventually, stop
from tests.support.projects import contents, dying_daemon, project

pytestmark = [pytest.mark.own_nodes, pytest.mark.slow]
BLOB = random.Random(1).randbytes(15_000_000)
FOREVER = "while :; do sleep 0.1; done"


def fetched(site, job, *options):
    folder = site.folder / f"fetched-{len(list(site.folder.glob('fetched-*')))}"
    site.run("fetch", job, folder, *options)
    return contents(folder)


def gaps(site, job):
    return site.job(job)["attempts"][-1]["files"]["gaps"]


@pytest.mark.heavy
def test_the_job_runs_in_the_folder_as_it_was_submitted_and_so_do_its_retry_and_rerun(site):
    script = "#!/bin/sh\ncat ../said link 'é x'; ls ..; echo changed >../said; [ $JOBTRACKER_ATTEMPT = 2 ]\n"
    files = {"src/run": script, "said": "first\n", "src/é x": "odd\n", ".gitignore": "*.log\n", "big.log": "no"}
    folder = project(site.folder, files | {f"{'long' * 40}/{'name' * 40}": ""})
    (folder / "src/run").chmod(0o755)
    (folder / "src/link").symlink_to("../said")
    job = site.submit("--code", folder, "--workdir", "src", "--retries", "1", "./run")
    (folder / "said").write_text("second\n")
    again = site.run("rerun", job).out.strip()
    site.settle()
    for one in (job, again):
        assert site.outcome(one) == ("SUCCEEDED", None, 0)
        assert site.log(one, "--all-attempts") == f"first\nfirst\nodd\n{'long' * 40}\nsaid\nsrc\n" * 2
    assert (folder / "said").read_text() == "second\n"
    assert len(list(site.home.code.iterdir())) == 1
    site.assert_clean()


def test_globs_keep_what_a_shell_would_match_and_say_what_they_do_not(site):
    script = (
        "mkdir -p out/deep/er other; echo 1 >out/a; echo 2 >'out/deep/b c.pt'; echo 3 >out/deep/er/.hidden; "
        "echo 4 >other/d.pt; echo 5 >top.pt; echo 6 >-dash; echo 7 >left; : >out/empty; chmod +x out/a; "
        "ln -s a out/latest; ln -s .. out/loop; ln -s nowhere out/broken; mkfifo out/pipe; echo 8 >'out/two\nlines'; "
        "echo 9 >'out/$(x) *'; exit 3"
    )
    globs = [word for glob in ("out/", "**/*.pt", "./-das?", "missing/*") for word in ("--collect", glob)]
    job = site.sh(script, "--code", project(site.folder, {"x": ""}), *globs)
    site.settle()
    assert site.outcome(job) == ("FAILED", "ExitCode", 3)
    kept = {"out/a": 1, "out/latest": 1, "out/deep/b c.pt": 2, "out/deep/er/.hidden": 3, "other/d.pt": 4, "top.pt": 5}
    kept |= {"-dash": 6, "out/$(x) *": 9}
    assert fetched(site, job) == {path: b"%d\n" % number for path, number in kept.items()} | {"out/empty": b""}
    assert [bool((site.folder / "fetched-0" / path).stat().st_mode & 0o100) for path in ("out/a", "top.pt")] == [1, 0]
    said = site.run("fetch", job, "again").err
    for named in ("'out/broken' is no", "'out/loop' is no", "'out/pipe' is no", r"two\nlines' has", "matches 'missing"):
        assert named in said and named in site.run("show", job).out
    assert len(gaps(site, job)) == 5


def test_files_are_kept_without_code_and_an_absolute_path_is_fetched_below_the_folder(site):
    job = site.sh(f"echo a >here; echo b >{site.shared}/there", "--collect", "here", "--collect", f"{site.shared}/th*")
    site.settle()
    assert fetched(site, job) == {"here": b"a\n", f"{str(site.shared)[1:]}/there": b"b\n"}


def test_what_is_over_the_limit_is_named_and_the_rest_is_kept(site):
    site.configure(files={"max_collect": "1M"})
    script = "for f in a b; do head -c 700000 /dev/zero >$f; done; echo small >c"
    job = site.sh(script, "--code", project(site.folder, {".keep": ""}), "--collect", "*")
    site.settle()
    assert site.outcome(job) == ("SUCCEEDED", None, 0)
    assert fetched(site, job) == {"a": bytes(700_000), "c": b"small\n"}
    assert gaps(site, job) == ["'b', of 683.6 KiB, is over the 1.0 MiB of files.max_collect"]
    assert "not collected: 'b'" in site.run("why", job).out


def test_files_are_kept_after_a_time_limit_or_a_cancel_even_if_the_work_has_to_be_killed(site):
    site.daemon()
    options = "--code", project(site.folder, {"x": ""}), "--collect", "saved", "--grace", "2s"
    saves = site.sh(f"trap 'sleep 1; echo late >saved; exit 0' TERM; echo ready; {FOREVER}", *options, "--time", "3s")
    deaf = site.sh(f"trap '' TERM; echo early >saved; echo ready; {FOREVER}", *options)
    site.printed(deaf, "ready")
    site.run("cancel", deaf)
    assert site.outcome(saves) == ("TIMEOUT", "TimeLimit", 0)
    assert site.outcome(deaf) == ("CANCELLED", "Requested", 137)
    assert (fetched(site, saves), fetched(site, deaf)) == ({"saved": b"late\n"}, {"saved": b"early\n"})
    site.assert_clean()


def test_work_that_ended_in_time_is_no_timeout_because_its_files_waited_for_a_reconciler(site):
    daemon = site.daemon()
    go, done = site.shared / "go", site.shared / "done"
    script = f"echo ready; until [ -e {go} ]; do sleep 0.1; done; echo 1 >kept; touch {done}"
    job = site.sh(script, "--code", project(site.folder, {"x": ""}), "--collect", "kept", "--time", "1h")
    site.printed(job, "ready")
    stop(daemon)
    go.touch()
    eventually(done.exists)
    if site.backend != "local":
        pod = site.pod(job)
        eventually(lambda: "jobtracker:files" in site.kubelet_log(pod))
        site.run("update", job, "--time", "1ms")
    site.settle()
    assert site.outcome(job) == ("SUCCEEDED", None, 0)
    assert fetched(site, job) == {"kept": b"1\n"}


@pytest.mark.heavy
def test_a_job_that_continues_starts_with_what_was_last_collected_and_each_attempt_can_be_fetched(site):
    site.daemon()
    script = f"echo $JOBTRACKER_ATTEMPT >>steps; [ $JOBTRACKER_ATTEMPT = 3 ] && exit; trap 'exit 0' TERM; {FOREVER}"
    options = "--code", project(site.folder, {"sub/x": ""}), "--workdir", "sub", "--collect", "steps"
    job = site.sh(script, *options, "--time", "2s", "--continue", "2")
    assert site.outcome(job) == ("SUCCEEDED", None, 0)
    assert fetched(site, job) == {"steps": b"1\n2\n3\n"}
    assert fetched(site, job, "--attempt", "2") == {"steps": b"1\n2\n"}


@pytest.mark.heavy
def test_files_keep_their_times_in_the_next_attempt_and_when_they_are_fetched(site):
    site.daemon()
    save = f"touch -d @1700000002 a.pt; touch -d @1700000003 b.pt; touch -d @1700000001 c.ckpt; {FOREVER}"
    script = f"[ $JOBTRACKER_ATTEMPT = 2 ] && exec ls -t *.*; {save}"
    options = "--code", project(site.folder, {"x": ""}), "--collect", "*.{pt,ckpt}", "--time", "2s", "--continue", "1"
    job = site.sh(script, *options)
    assert (site.outcome(job), site.log(job)) == (("SUCCEEDED", None, 0), "b.pt\na.pt\nc.ckpt\n")
    site.run("fetch", job, "got")
    times = {path.name: path.stat().st_mtime - 1700000000 for path in (site.folder / "got").iterdir()}
    assert times == {"a.pt": 2, "b.pt": 3, "c.ckpt": 1}


@pytest.mark.parametrize("damage", ["missing", "damaged"])
def test_nothing_runs_on_a_snapshot_that_is_not_as_it_was_stored(site, damage):
    job = site.sh(f"touch {site.shared}/ran", "--code", project(site.folder, {"x": "content"}))
    (path,) = site.home.code.iterdir()
    path.unlink() if damage == "missing" else path.write_bytes(path.read_bytes().replace(b"content", b"CONTENT"))
    site.settle()
    assert site.outcome(job) == ("FAILED", "CodeNotSent", None)
    assert damage in site.job(job)["message"] and not (site.shared / "ran").exists()
    site.assert_clean()


def test_a_daemon_that_is_killed_while_it_sends_the_code_starts_nothing_on_half_of_it(site):
    folder = project(site.folder, {"a": BLOB, "z": "last"})
    job = site.sh(f"echo ran >>{site.shared}/runs; cat a z | sha256sum", "--code", folder)
    assert dying_daemon(site, "jobtracker.transfers.code:_checked_pieces").wait(PATIENCE) == -signal.SIGKILL
    assert (site.job(job)["state"], (site.shared / "runs").exists()) == ("PENDING", False)
    site.daemon()
    assert site.outcome(job) == ("SUCCEEDED", None, 0)
    assert site.log(job).split()[0] == hashlib.sha256(BLOB + b"last").hexdigest()
    assert (site.shared / "runs").read_text() == "ran\n"


def test_a_daemon_that_is_killed_while_it_collects_loses_no_file(site):
    job = site.sh("cp a b", "--code", project(site.folder, {"a": BLOB}), "--collect", "?")
    assert dying_daemon(site, "jobtracker.transfers.collection:_Collection._content").wait(PATIENCE) == -signal.SIGKILL
    assert "no files yet" in site.run("fetch", job, code=2).err
    site.daemon()
    assert site.outcome(job) == ("SUCCEEDED", None, 0)
    assert (fetched(site, job), gaps(site, job)) == ({"a": BLOB, "b": BLOB}, [])
    assert site.run("store", "verify").out == "ok\n"
