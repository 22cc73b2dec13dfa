"""What `prune`, `verify`, `redact` and a restore do with snapshots and collected files."""

import os
import re
import shutil

import pytest

from tests.support.projects import contents, project

MARK = "hunter2-in-a-file"


@pytest.fixture
def submit(lab):
    folder = project(lab.folder, {"settings": MARK})
    return lambda *options: lab.submit("--code", folder, "--collect", "settings", *options, "true")


def holders(lab):
    return sorted(name.split("/")[0] for name, data in contents(lab.home.root).items() if MARK.encode() in data)


def test_a_snapshot_is_pruned_with_the_last_job_that_uses_it(lab, submit):
    first, second, held = submit(), submit(), submit("--hold")
    lab.settle()
    lab.run("store", "prune", first, second)
    assert holders(lab) == ["code"] and "were pruned" in lab.run("fetch", first, code=2).err
    lab.run("cancel", held)
    assert "and 1 snapshot" in lab.run("store", "prune", held, "--dry-run").out and holders(lab) == ["code"]
    lab.run("store", "prune", held)
    assert (holders(lab), lab.run("store", "verify").out) == ([], "ok\n")
    assert "--code DIR" in lab.run("rerun", first, code=2).err
    lab.run("wait", lab.run("rerun", first, "--code", "project").out.strip())


def test_a_schedule_keeps_its_snapshot_and_one_that_nothing_uses_goes_once_it_is_old(lab, submit):
    lab.run("schedule", "add", "yearly", "--cron", "@yearly", "--code", "project", "--", "true")
    lab.run("submit", "--code", project(lab.folder, {"x": ""}, "refused"), "--mem", "lots", "true", code=2)
    (lab.home.code / f"{'0' * 32}.part").touch()
    lab.run("store", "prune")
    assert len(list(lab.home.code.iterdir())) == 3
    for path in lab.home.code.iterdir():
        os.utime(path, (0, 0))
    lab.run("store", "prune")
    assert (len(list(lab.home.code.iterdir())), holders(lab)) == (1, ["code"])
    lab.run("schedule", "remove", "yearly")
    lab.run("store", "prune")
    assert holders(lab) == []


def test_redaction_removes_files_and_code_and_names_who_shares_the_code(lab, submit):
    first, second = submit("--keep", "1h", "--grid", f"word={MARK}"), submit()
    lab.settle()
    assert {"code", "local", "logs"} <= set(holders(lab))
    assert f"stays for job {second}" in lab.run("store", "redact", first).err
    assert holders(lab) == ["code", "logs"] and "was redacted" in lab.run("fetch", f"{first}_0", code=2).err
    lab.run("store", "redact", second)
    assert (holders(lab), lab.run("store", "verify").out) == ([], "ok\n")


def test_verify_finds_a_lost_snapshot_and_sending_it_again_mends_it(lab, submit):
    submit("--hold")
    (path,) = lab.home.code.iterdir()
    for damage, word in ((path.unlink, "missing"), (lambda: path.write_text("x"), "damaged")):
        damage()
        assert re.search(f"The code of job 1.* is {word}", lab.run("store", "verify", code=1).out)
        submit("--hold")
        assert lab.run("store", "verify").out == "ok\n"


def test_the_documented_backup_brings_both_back(lab, submit):
    job, backups = submit(), lab.folder / "backups"
    lab.settle()
    for name in ("logs", "code"):
        shutil.copytree(lab.home.root / name, backups / name)
    lab.run("store", "backup", backups / "nightly.db")
    shutil.rmtree(lab.home.root)
    for name in ("logs", "code"):
        shutil.copytree(backups / name, lab.home.root / name)
    lab.run("store", "restore", backups / "nightly.db")
    lab.run("wait", lab.run("rerun", job).out.strip())
    lab.run("fetch", job, "got")
    assert (contents(lab.folder / "got"), lab.run("store", "verify").out) == ({"settings": MARK.encode()}, "ok\n")
