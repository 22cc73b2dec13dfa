"""Backing up night after night, restoring, and root's work on the store of the daemon's account."""

import os
import shutil
import signal
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from jobtracker.store import restore
from tests.support.as_account import ACCOUNT
from tests.support.lab import Lab
from tests.support.past import record


def ids(lab, **options):
    return sorted(job["id"] for job in lab.json("history", **options))


def test_a_backup_takes_the_place_of_the_last_nights(lab):
    lab.submit("--hold", "true")
    lab.run("store", "backup", "jobs.db")
    lab.submit("true")
    lab.run("store", "backup", "jobs.db")
    lab.submit("true")
    assert [path.name for path in lab.folder.glob("*jobs.db*")] == ["jobs.db"]
    assert "--force" in lab.run("store", "restore", "jobs.db", code=2).err and ids(lab) == ["1", "2", "3"]
    lab.run("store", "restore", "jobs.db", "--force")
    assert [(job["id"], job["state"]) for job in lab.json("history")] == [("2", "SUSPENDED"), ("1", "SUSPENDED")]
    lab.run("store", "verify")
    lab.run("store", "backup", "jobs.db")


@pytest.mark.slow
def test_a_backup_replaces_no_file_that_has_something_which_the_store_lacks(lab):
    lab.submit("true")
    lab.run("store", "backup", "older.db")
    lab.submit("true")
    lab.run("store", "backup", "newer.db")
    lab.run("store", "restore", "older.db", "--force")
    lab.submit("true")
    lab.run("--home", "other", "submit", "true")
    lab.run("--home", "other", "store", "backup", "others.db")
    (lab.folder / "copy").mkdir()
    lab.run("--home", "copy", "store", "restore", "older.db", "--force")
    lab.write("notes.txt", "mine")
    lab.write("empty", "")
    (lab.folder / "link").symlink_to(lab.home.database)
    for name in ("newer.db", "others.db", "notes.txt", "empty", "link", "copy/jobtracker.db", lab.home.database):
        before = (lab.folder / name).read_bytes()
        assert "not an earlier backup of this store" in lab.run("store", "backup", name, code=2).err
        assert (lab.folder / name).read_bytes() == before


def main():
    """The command line, which is sent the signal $SIGNAL once it has made its copy."""
    from jobtracker import cli

    restore._hold_all = lambda _: signal.raise_signal(int(os.environ["SIGNAL"]))
    cli.main()


@pytest.mark.slow
def test_a_backup_that_is_stopped_leaves_no_copy_and_the_next_removes_that_of_one_that_was_killed(lab):
    def copies():
        return len(list(lab.folder.glob(".backup-*")))

    record(lab, {})
    lab.run("store", "backup", "jobs.db", module=__name__, env={"SIGNAL": str(signal.SIGTERM)}, code=143)
    assert copies() == 0 and not (lab.folder / "jobs.db").exists()
    lab.run("store", "backup", "jobs.db", module=__name__, env={"SIGNAL": str(signal.SIGKILL)}, code=-signal.SIGKILL)
    lab.run("store", "backup", "other.db")
    assert copies() == 1
    lab.run("store", "backup", "jobs.db")
    assert copies() == 0


def test_a_restore_that_is_interrupted_says_so(lab):
    record(lab, {})
    lab.run("store", "backup", "jobs.db")
    options = {"module": __name__, "env": {"SIGNAL": str(signal.SIGINT)}, "code": 130}
    assert "run it again" in lab.run("store", "restore", "jobs.db", "--force", **options).err


@pytest.mark.slow
def test_the_files_of_jobs_that_a_restore_lost_are_named(lab):
    lab.run("wait", lab.sh("echo known; exit 1", "--array", "1-2", "--keep", "1h"), code=3)
    lab.run("store", "backup", "jobs.db")
    assert "does not know" not in lab.run("store", "verify").err
    lab.run("run", "--keep", "1h", "--script", lab.write("job.sh", "echo lost; exit 1"), code=1)
    lost = [path for folder in (lab.home.logs / "0", lab.home.attempts) for path in sorted(folder.glob("2-*"))]
    said = [lab.run("store", "restore", "jobs.db", "--force").err]
    lab.run("run", "echo", "another job 2")
    said += [lab.run("store", "verify").err, lab.run("store", "redact", "2").err]
    named = " ".join(str(path.relative_to(lab.home.root)) for path in lost)
    assert all(f"not needed: {named}\n" in text for text in said) and all(path.exists() for path in lost)


@pytest.mark.slow
def test_logs_that_were_pruned_after_the_backup_can_be_given_up(lab):
    lab.run("run", "echo", "hello")
    lab.run("store", "backup", "jobs.db")
    lab.run("store", "prune", "1")
    lab.run("store", "restore", "jobs.db", "--force")
    assert "`jobtracker store prune 1`" in lab.run("store", "verify", code=1).out
    lab.run("store", "prune", "1")
    lab.run("store", "verify")


def test_a_damaged_store_does_not_replace_a_good_backup(lab):
    record(lab, {}, {})
    lab.run("store", "backup", "jobs.db")
    good = (lab.folder / "jobs.db").read_bytes()
    with closing(sqlite3.connect(lab.home.database)) as db:
        (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'node_attempts'").fetchone()
    with open(lab.home.database, "r+b") as file:
        os.pwrite(file.fileno(), bytes(4096), (page - 1) * 4096)
    assert "left as it is" in lab.run("store", "backup", "jobs.db", code=1).err
    assert (lab.folder / "jobs.db").read_bytes() == good


@pytest.mark.slow
def test_what_is_no_whole_backup_is_not_restored(lab):
    record(lab, {})
    lab.run("store", "backup", "jobs.db")
    whole = (lab.folder / "jobs.db").read_bytes()
    with closing(sqlite3.connect(lab.folder / "foreign.db")) as db:
        db.execute("CREATE TABLE t (a)")
    files = [lab.write(str(n), content) for n, content in enumerate(["", "some text" * 99, whole[: len(whole) // 2]])]
    before = sorted(lab.home.root.iterdir())
    for file in (*files, "foreign.db", "missing.db", lab.folder, lab.home.database):
        refusal = lab.run("store", "restore", file, "--force", code=2).err
        assert str(file) in refusal and ".restoring" not in refusal
    assert ids(lab) == ["1"]
    assert {path.name for path in set(lab.home.root.iterdir()) - set(before)} <= {"reconciler.lock", "redact.lock"}


def test_a_store_is_not_restored_under_a_reconciler(lab):
    record(lab, {})
    lab.run("store", "backup", "jobs.db")
    with lab.home.lock():
        assert "Stop the daemon" in lab.run("store", "restore", "jobs.db", "--force", code=2).err


def test_a_lost_database_is_restored_without_force(lab):
    lab.run("run", "echo", "hello")
    lab.run("store", "backup", "jobs.db")
    lab.home.database.unlink()
    assert "store restore" in lab.run("history", code=1).err
    lab.run("store", "restore", "jobs.db")
    assert lab.log("1") == "hello\n"


@pytest.fixture
def site():
    """A lab whose store is the account's, and has a job. `run` is root's, and `own` the account's."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, closing(Lab(Path(folder))) as lab:
        lab.folder.chmod(0o755)
        lab.own = lambda *words, **options: lab.run(*words, module="tests.support.as_account", **options)
        new_folder(lab)
        lab.own("submit", "--hold", "true")
        yield lab


def new_folder(lab):
    shutil.rmtree(lab.home.root, ignore_errors=True)
    lab.home.root.mkdir(mode=0o700)
    os.chown(lab.home.root, ACCOUNT.pw_uid, ACCOUNT.pw_gid)


def assert_the_account_can_go_on(site):
    assert [path for path in site.home.root.rglob("*") if path.lstat().st_uid != ACCOUNT.pw_uid] == []
    site.own("cancel", site.own("submit", "--hold", "true").out.strip())
    site.own("reconcile")
    site.own("store", "verify")


@pytest.mark.needs("root")
@pytest.mark.parametrize("lost", ["nothing", "the database", "the folder"])
def test_a_store_that_root_restores_is_the_accounts(site, lost):
    site.run("store", "backup", "jobs.db")
    if lost == "the database":
        site.home.database.unlink()
    if lost == "the folder":
        shutil.rmtree(site.home.root)
        assert "install -d" in site.run("store", "restore", "jobs.db", code=2).err
        new_folder(site)
    site.run("store", "restore", "jobs.db", "--force")
    assert_the_account_can_go_on(site)
    assert ids(site) == ["1", "2"]


@pytest.mark.needs("root")
def test_a_backup_that_root_has_copied_into_place_is_refused_with_the_command_that_mends_it(site):
    site.run("store", "backup", "jobs.db")
    site.home.database.unlink()
    shutil.copy(site.folder / "jobs.db", site.home.database)
    for run, command in ((site.own, "daemon"), (site.own, "history"), (site.own, "reconcile"), (site.run, "history")):
        refusal = run(command, code=1).err
        assert "belongs to root" in refusal and f"`chown -R games {site.home.root}`" in refusal
    shutil.chown(site.home.database, "games")
    assert_the_account_can_go_on(site)


@pytest.mark.needs("root")
def test_roots_commands_leave_no_file_that_the_account_cannot_use(site):
    site.run("submit", "true")
    site.run("cancel", "1", "2")
    for words in (["verify"], ["rebuild"], ["prune"], ["redact", "1"], ["backup", "jobs.db"]):
        site.run("store", *words)
    site.run("reconcile", "--dry-run")
    site.run("doctor", code=None)
    assert_the_account_can_go_on(site)


@pytest.mark.needs("root")
def test_root_is_warned_when_it_reconciles_the_accounts_store(site):
    job = site.own("submit", "true").out.strip()
    for words in (["wait", job], ["reconcile"]):
        warning = site.run(*words).err
        assert "sudo -u games" in warning and f"`chown -R games {site.home.root}`" in warning
        subprocess.run(["chown", "-R", "games", site.home.root], check=True)
    assert_the_account_can_go_on(site)


@pytest.mark.needs("root")
def test_root_can_have_a_store_of_its_own_in_anothers_folder(site):
    new_folder(site)
    assert [site.run("run", "id", "-u").out for _ in range(2)] == ["0\n"] * 2
