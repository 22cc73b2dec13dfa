"""Commands that remove the store's files, beside the programs that read, write or remove the same ones.

Each test makes the other program act at the worst moment, so none depends on timing.
"""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress

import pytest

from jobtracker.backends.kubernetes.logs.copier import LogCopier, Reading, Source
from jobtracker.domain.errors import TrackerError, UserError
from jobtracker.domain.states import JobId
from jobtracker.files import archive
from jobtracker.files.home import clock
from jobtracker.store import redact as redacting
from jobtracker.store import restore, spans
from jobtracker.store.prune import prune
from jobtracker.store.verify import verify
from jobtracker.store.writer import Store
from tests.support.lab import PATIENCE

pytestmark = pytest.mark.slow

CAP = 4 * archive.SEGMENT


def redact_job(home):
    with closing(Store(home)) as store:
        redacting.redact(store, [JobId(1)], "ann", clock())


def prune_job(home):
    with closing(Store(home)) as store:
        prune(store, clock() + 1, "ann", clock() + 1, dry_run=False, jobs=[JobId(1)])


def problems(home):
    with closing(Store(home)) as store:
        return verify(store)


@pytest.fixture
def folder(lab):
    """Of the logs of job 1, which has ended and is not reaped."""
    lab.run("run", "--keep", "1h", "--script", lab.write("job.sh", "echo hello; exit 1"), code=1)
    (folder,) = lab.home.logs.glob("*/*")
    return folder


def before(monkeypatch, owner, name, rival):
    """Have `rival` called with the same arguments, just before each call of a function."""
    original = getattr(owner, name)

    def both(*args, **options):
        monkeypatch.setattr(owner, name, original)
        rival(*args, **options)
        monkeypatch.setattr(owner, name, both)
        return original(*args, **options)

    monkeypatch.setattr(owner, name, both)


@pytest.mark.parametrize("remove", [redact_job, prune_job])
@pytest.mark.parametrize("call", ["unlink", "rmdir"])
def test_what_another_program_removes_first_counts_as_removed(lab, folder, monkeypatch, remove, call):
    original = getattr(os, call)

    def rival(path, **options):
        if os.path.basename(path) != "redacting":
            with suppress(FileNotFoundError):
                original(path, **options)

    before(monkeypatch, os, call, rival)
    remove(lab.home)
    assert not folder.exists() and problems(lab.home) == []
    assert bool(list(lab.home.attempts.iterdir())) == (remove is prune_job)


@pytest.mark.parametrize("remove", [redact_job, prune_job])
def test_a_file_that_cannot_be_removed_is_still_an_error(lab, folder, monkeypatch, remove):
    def refuse(path, **_):
        if str(path).endswith(".gz"):
            raise PermissionError(13, "Permission denied", path)

    before(monkeypatch, os, "unlink", refuse)
    with pytest.raises((TrackerError, PermissionError), match="Permission denied"):
        remove(lab.home)


@pytest.mark.parametrize("remove", [redact_job, prune_job])
def test_a_log_that_is_being_copied_late_does_not_come_back(lab, folder, monkeypatch, remove):
    source = Source(archive.Log(lab.home, folder.name, 1, "pod", "main"), "pod", "main", ended=True)
    source.log.path("owed").touch()
    copier, began, may_write = LogCopier(None, CAP), threading.Event(), threading.Event()

    def copy(_):
        began.set()
        assert may_write.wait(PATIENCE)
        writer = archive.LogWriter(source.log, CAP)
        writer.write(b"the rest\n")
        writer.seal()
        return Reading()

    monkeypatch.setattr(copier, "_copy", copy)
    with ThreadPoolExecutor() as pool:
        copying = pool.submit(copier.copy_owed, source)
        assert began.wait(PATIENCE)
        removing = pool.submit(remove, lab.home)
        # Time enough to finish, for a removal that does not wait.
        wait([removing], timeout=1)
        may_write.set()
        assert copying.result() and removing.result() is None
    assert copier.copy_owed(source) and not folder.exists()


@pytest.mark.parametrize("remove", [redact_job, prune_job])
def test_verify_misses_no_log_that_was_removed_on_purpose_meanwhile(lab, folder, monkeypatch, remove):
    compare = spans.compare

    def compare_and_remove(*args):
        found = compare(*args)
        remove(lab.home)
        return found

    monkeypatch.setattr(spans, "compare", compare_and_remove)
    assert problems(lab.home) == [] and not folder.exists()


@pytest.mark.parametrize("step", ["_remove_files", "remove_unfinished_copies"])
def test_verify_does_not_take_a_redaction_under_way_for_one_that_was_cut_off(lab, folder, monkeypatch, step):
    with ThreadPoolExecutor() as pool:
        started = []

        def start_verifying(*_):
            started.append(pool.submit(problems, lab.home))
            # Time enough to finish, if it does not wait.
            wait(started, timeout=1)

        before(monkeypatch, redacting, step, start_verifying)
        redact_job(lab.home)
        assert [verifying.result() for verifying in started] == [[]]


def test_a_backup_does_not_take_the_copy_of_one_under_way_for_a_leftover(lab, folder, monkeypatch):
    file = lab.folder / "nightly.db"
    before(monkeypatch, restore, "Store", lambda _: lab.run("store", "backup", file))
    with closing(Store(lab.home)) as store:
        restore.backup(store, file, clock())
    lab.run("store", "restore", file, "--force")
    assert [job["id"] for job in lab.json("history")] == ["1"]


@pytest.mark.parametrize(
    "read",
    [
        lambda home, folder: list(archive.faults(folder)),
        lambda home, folder: archive.is_owed(home, folder.name),
        lambda home, folder: archive.attempt_size(home, folder.name, 1),
        lambda home, folder: archive.folder_size(folder),
    ],
)
def test_a_folder_that_goes_as_it_is_listed_is_empty(lab, folder, monkeypatch, read):
    for call in ("scandir", "listdir"):
        before(monkeypatch, os, call, lambda _: shutil.rmtree(folder, ignore_errors=True))
    assert not read(lab.home, folder) and not folder.exists()


def test_a_segment_that_is_compressed_after_the_listing_still_counts(lab, folder, monkeypatch):
    writer = archive.LogWriter(archive.Log(lab.home, folder.name, 1, "pod", "main"), CAP)
    writer.write(b"the rest\n")
    listings = [os.listdir(folder)]
    writer.seal()
    monkeypatch.setattr(os, "listdir", lambda _: listings.pop())
    assert archive.attempt_size(lab.home, folder.name, 1) == len("hello\nthe rest\n")


def test_a_copy_that_is_being_made_in_the_stores_folder_is_not_taken_for_a_leftover(lab, folder, monkeypatch):
    file, refusals = lab.home.root / "nightly.db", []

    def rival(home):
        if home.root != lab.home.root:
            try:
                redact_job(lab.home)
            except UserError as error:
                refusals.append(str(error))

    before(monkeypatch, restore, "Store", rival)
    with closing(Store(lab.home)) as store:
        restore.backup(store, file, clock())
    restore.put_back(lab.home, file, clock(), force=True)
    assert [job["id"] for job in lab.json("history")] == ["1"]
    assert ["backup or restore" in refusal for refusal in refusals] == [True, True]
