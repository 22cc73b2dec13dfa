"""What a snapshot takes of a folder, where `fetch` writes, and what becomes of both when the daemon dies."""

import json
import os
import random
import signal
import subprocess
import sys
import tarfile
from contextlib import closing

import pytest

from tests.support.lab import PATIENCE
from tests.support.projects import contents, dying_daemon, project
from tests.support.terminal import OnTerminal

BLOB = random.Random(3).randbytes(20_000_000)
FILES = {
    ".gitignore": "*.log\r\n!keep.log\n/top\nbuild/\n# comment\ndata/*\n!data/small\n**/cache/**\n",
    **dict.fromkeys("a.log keep.log top sub/top sub/b.log build/x sub/build/y data/big data/small/z".split(), ""),
    **dict.fromkeys("sub/cache/c sub/own.txt other/own.txt sub/deep/again.log other/build".split(), ""),
    "sub/.gitignore": "own.txt\n!again.log\n",
}
KEPT = ".gitignore data/small/z keep.log other/build other/own.txt sub/.gitignore sub/deep/again.log sub/top".split()


def git(folder, *words):
    identity = "-c", "user.name=n", "-c", "user.email=n@example.org"
    return subprocess.check_output(["git", *identity, *words], cwd=folder, text=True, stderr=subprocess.DEVNULL).strip()


def snapshot(lab, folder):
    job = lab.submit("--code", folder, "--hold", "true")
    code = lab.job(job)["spec"]["code"]
    with tarfile.open(lab.home.code / f"{code['digest']}.tar") as tar:
        return code, sorted(member.name for member in tar if not member.isdir())


@pytest.mark.needs("git")
def test_ignore_files_mean_the_same_with_and_without_a_repository(lab):
    folder = project(lab.folder, FILES)
    code, names = snapshot(lab, folder)
    assert (names, code["commit"], code["dirty"]) == (KEPT, None, None)
    git(folder, "init")
    assert snapshot(lab, folder)[1] == KEPT == sorted(git(folder, "ls-files", "-o", "--exclude-standard").split())


@pytest.mark.needs("git")
def test_git_gives_the_commit_the_dirt_and_the_rules_from_above(lab):
    folder = project(lab.folder, {".gitignore": "*.log\n", "sub/forced.log": "", "sub/a.log": "", "sub/run": "1"})
    (
        git(folder, "init"),
        git(folder, "add", "."),
        git(folder, "add", "-f", "sub/forced.log"),
        git(folder, "commit", "-m."),
    )
    code, names = snapshot(lab, folder / "sub")
    assert (names, code["commit"], code["dirty"]) == (["forced.log", "run"], git(folder, "rev-parse", "HEAD"), False)
    nested = project(folder / "sub", {".gitignore": "own\n", "own": "", "theirs.log": ""}, "nested")
    git(nested, "init")
    assert snapshot(lab, folder / "sub")[1] == ["forced.log", "nested/.gitignore", "nested/theirs.log", "run"]
    assert f"git commit {code['commit']}, clean" in lab.run("show", "1").out and ", dirty" in lab.run("show", "2").out
    # A folder that the repository ignores is sent all the same when it is named.
    code, names = snapshot(lab, project(folder, {"x": ""}, "scratch.log"))
    assert (names, code["commit"]) == (["x"], None)


@pytest.mark.needs("git")
def test_what_git_keeps_out_of_a_snapshot_is_said(lab):
    folder = project(lab.folder, {".gitignore": "scratch\n", "scratch/x": ""})
    (folder / "lib").mkdir(), (folder / "empty").mkdir()
    git(folder, "init"), git(folder, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib")
    assert "--init`: 'lib'\n" in lab.run("submit", "--code", folder, "--hold", "true").err
    assert "'scratch' is ignored" in lab.run("submit", "--code", folder, "--workdir", "scratch", "true", code=2).err
    (folder / ".git/config").write_text("[core]\nrepositoryformatversion = 99\n")
    assert "git gives no answer" in lab.run("submit", "--code", folder, "--hold", "true").err


def test_an_ignored_name_matches_in_any_locale(lab):
    folder = project(lab.folder, {".gitignore": "é.tmp\n", "é.tmp": ""})
    lab.program = sys.executable, "-m", "jobtracker"
    lab.env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert snapshot(lab, folder)[1] == [".gitignore"]


def test_the_same_content_is_stored_once_and_what_cannot_be_sent_is_noted(lab):
    first, second = (project(lab.folder, {"a/b": "same"}, name) for name in ("first", "second"))
    os.utime(second / "a/b", (5, 5))
    os.mkfifo(second / "pipe")
    assert snapshot(lab, first) == snapshot(lab, second) and len(list(lab.home.code.iterdir())) == 1
    (second / "data").symlink_to("/mnt/data")
    said = lab.run("submit", "--code", second, "--key", "k", "true").err
    assert "no plain files: 'pipe'" in said and "lead out of the code" in said and "'data'" in said
    (second / "a/b").write_text("other")
    assert "whose code was different" in lab.run("submit", "--code", second, "--key", "k", "true", code=2).err
    assert not [name for name in snapshot(lab, lab.folder)[1] if name.startswith("home")]


def test_a_folder_over_the_limit_is_refused_by_its_largest_files_without_being_read(lab):
    folder = project(
        lab.folder, {"small": "x", "data/huge": "", "data/large": "", "ignored": "", ".gitignore": "ignored"}
    )
    for name, size in (("data/huge", 2**40), ("data/large", 2**30), ("ignored", 2**41)):
        os.truncate(folder / name, size)
    said = lab.run("submit", "--code", folder, "true", code=2).err
    assert "256Mi" in said and "'data/huge' (1.0 TiB), 'data/large' (1.0 GiB)" in said and "'ignored'" not in said
    assert not lab.home.root.exists()


def collected(lab, script):
    job = lab.sh(script, "--code", project(lab.folder, {".keep": ""}), "--collect", "*")
    lab.settle()
    return job, next(lab.home.logs.glob(f"0/{job}-*/1.0.files"))


def test_fetch_writes_nothing_outside_its_folder_and_says_what_it_left(lab):
    job, index = collected(lab, "mkdir out; echo 1 >out/a; echo 2 >b; echo 3 >c; echo 4 >d")
    outside, target = project(lab.folder, {"b": "mine"}, "outside"), lab.folder / "target"
    target.mkdir()
    (target / "out").symlink_to(outside), (target / "b").symlink_to(outside / "b")
    listed = json.loads(index.read_text())
    listed["files"][1]["path"], listed["files"][2]["path"] = "../escaped", str(outside / "absolute")
    index.write_text(json.dumps(listed))
    assert lab.run("fetch", job, target, code=1).err.count("would be outside") == 3
    assert (contents(outside), (target / "b").read_text()) == ({"b": b"mine"}, "2\n")
    assert not (lab.folder / "escaped").exists()


def test_fetch_does_not_undo_an_edit_with_a_file_that_the_job_never_changed(lab):
    folder = project(lab.folder, {"config.json": "old", "state.json": "old"})
    options = "--code", folder, "--collect", "*.json", "--collect", "absent"
    assert "not kept: nothing matches 'absent'" in lab.run("run", *options, "sh", "-c", "printf new >state.json").err
    (folder / "config.json").write_text("edited")
    assert "unchanged from its code: 'config.json'" in lab.run("fetch", "1", folder).err
    assert contents(folder) == {"config.json": b"edited", "state.json": b"new"}
    lab.run("run", *options, "true")
    for job, config in (("1", "old"), ("2", "edited")):
        lab.run("fetch", job, "results")
        assert (lab.folder / "results/config.json").read_text() == config


def test_a_damaged_file_is_not_written_and_the_others_are(lab):
    job, index = collected(lab, "echo first >a; echo second >b")
    tar = index.with_suffix(".files.tar")
    with tarfile.open(tar) as ordinary:
        assert ordinary.extractfile("b").read() == b"second\n"
    tar.write_bytes(tar.read_bytes().replace(b"first", b"FIRST"))
    assert "a: the store's copy is damaged" in lab.run("fetch", job, "got", code=1).err
    assert contents(lab.folder / "got") == {"b": b"second\n"}
    assert "has lost files" in lab.run("store", "verify", code=1).out


@pytest.mark.slow
def test_both_transfers_outlast_a_daemon_that_is_killed_in_the_middle(head_node):
    lab, folder = head_node, project(head_node.folder, {"blob": BLOB})
    dying = dying_daemon(lab, "jobtracker.files.snapshots:write_piece")
    client = lab.start("submit", "--code", folder, "--collect", "blob", "true")
    assert dying.wait(PATIENCE) == -signal.SIGKILL
    assert [path.suffix for path in lab.home.code.iterdir()] == [".part"] and lab.events() == []
    dying = dying_daemon(lab, "jobtracker.queries.files:read_files")
    assert client.communicate(timeout=PATIENCE)[0] == b"1\n" and lab.outcome("1")[0] == "SUCCEEDED"
    client = lab.start("fetch", "1", "got")
    assert dying.wait(PATIENCE) == -signal.SIGKILL and not (lab.folder / "got/blob").exists()
    lab.daemon()
    assert (client.wait(PATIENCE), contents(lab.folder / "got")) == (0, {"blob": BLOB})


@pytest.mark.slow
def test_a_terminal_is_shown_the_progress(lab):
    folder = project(lab.folder, {"blob": BLOB})
    for words, shown in (
        (("run", "--code", folder, "--collect", "blob", "true"), "19/19 MiB, sending the code"),
        (("fetch", "1", "got"), "/19 MiB, fetching"),
    ):
        with closing(OnTerminal.of(lab, *words)) as terminal:
            terminal.expect(shown)
            assert terminal.wait() == 0
