"""The reserve, the ballast, and logs that give way. `daemon/test_full_disk.py` has whole jobs on a full disk."""

import errno
import os
import random
import re
import sqlite3
from contextlib import closing

import pytest

from jobtracker.domain import events as ev
from jobtracker.domain.units import GIB, MIB
from jobtracker.files import disk
from jobtracker.files.archive import Log
from jobtracker.files.home import Home
from jobtracker.files.rationed_log import RationedLog
from jobtracker.reconcile.disk_guard import DiskGuard
from jobtracker.store.replay import STORE_STREAM
from jobtracker.store.writer import Store
from tests.support.small_disk import RESERVE, small_disk

needs_root = pytest.mark.needs("root", "mount")


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "home")


@pytest.fixture
def small(home):
    with small_disk(home.root) as small:
        home.logs.mkdir()
        assert DiskGuard(home).check(None) is None
        yield small


def rationed(home):
    log = Log(home, "1-key", 1, "pod", "main")
    return RationedLog(home, log, GIB), lambda: b"".join(data for data, _ in log.read())


@pytest.mark.parametrize(("total", "reserve"), [(16, 4), (200, 32), (2000, 100), (14_000, 256), (10**7, 256)])
def test_the_default_reserve_is_small_on_any_disk(total, reserve):
    assert disk.default_reserve(total * MIB) == reserve * MIB


@needs_root
def test_launches_stop_first_then_logs_then_submissions(home, small):
    allowed = []
    for share in (1.1, 0.9, 0.6, 0.4):
        small.fill(int(RESERVE * share))
        allowed.append((not disk.shortage(home), disk.logs_have_room(home), disk.can_spare(home, 0)))
    assert allowed == [(True, True, True), (False, True, True), (False, False, True), (False, False, False)]


@needs_root
@pytest.mark.parametrize("seed", range(4))
def test_every_byte_is_in_the_log_or_counted_as_left_out(home, small, seed):
    choose, (log, read), printed = random.Random(seed), rationed(home), b""
    for _ in range(12):
        small.clear()
        small.fill(choose.choice([2 * RESERVE, RESERVE * 5 // 8, MIB]))
        log.write()
        for _ in range(choose.randrange(8)):
            data = choose.randbytes(choose.randrange(1, 30_000)).hex().encode() + b"\n"
            printed += data
            log.write(data)
    log.finish()
    # Text, and between each two texts a mark, with its count if it has one.
    parts = re.split(rb"\[jobtracker: (?:([\d,]+) bytes left out)?.*\n", read())
    counts = [int((count or b"0").replace(b",", b"")) for count in parts[1::2]]
    position = 0
    for text, count in zip(parts[::2], [*counts, 0], strict=True):
        assert printed.startswith(text, position)
        position += len(text) + count
    assert position == len(printed) and not log.end_cut
    assert log.gap == (f"{sum(counts):,} bytes were left out: the disk was nearly full" if counts else None)


@needs_root
def test_an_end_for_which_there_is_no_room_at_all_is_shown_as_missing(home, small):
    log, read = rationed(home)
    log.write(b"x" * 4095 + b"\n")
    disk.cut_ballast(home, GIB, is_vital=True)
    small.fill()
    log.write(b"lost\n")
    log.finish()
    assert log.end_cut and log.gap.startswith("5 bytes were left out")
    assert read().endswith(b"x\n\n[jobtracker: the rest of the output was left out: the disk was full]\n")


@needs_root
def test_commits_go_on_while_another_program_takes_all_that_is_left_between_them(home, small):
    with closing(Store(home)) as store:
        before = store.last_seq()
        for now in range(300):
            small.fill()
            with store.transaction("test", now) as transaction:
                transaction.append_to(STORE_STREAM, ev.LogsPruned(now))
    # Their pages would have used it up, were the WAL's room not used again.
    assert home.ballast.stat().st_size > RESERVE // 8
    small.clear()
    with closing(Store(home)) as store:
        assert store.last_seq() == before + 300


@needs_root
def test_a_store_opens_on_a_full_disk_even_after_a_try_that_failed(home, small):
    Store(home).close()
    small.fill()
    with closing(sqlite3.connect(home.database)) as db, pytest.raises(sqlite3.OperationalError):
        db.execute("SELECT * FROM events")
    Store(home).close()


@needs_root
def test_the_heartbeat_is_written_on_a_full_disk(home, small):
    home.write_heartbeat(1000, "a long account of a problem")
    small.fill()
    home.write_heartbeat(2000, None)
    assert home.last_heartbeat()["at"] == 2000


def test_a_quota_counts_as_a_shortage_from_the_first_failed_write_until_there_is_room(home, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))

    home.logs.mkdir(parents=True)
    guard, (log, read) = DiskGuard(home), rationed(home)
    assert guard.check(4 * MIB) is None
    # No quota binds root, and no filesystem with quotas can be made without it.
    with monkeypatch.context() as quota:
        quota.setattr(os, "write", refuse)
        quota.setattr(os, "posix_fallocate", refuse)
        log.write(b"held\n")
        assert "quota" in guard.check(4 * MIB).message and not disk.logs_have_room(home)
        assert home.ballast.stat().st_size == MIB // 2
    log.write()
    assert read() == b"held\n" and guard.check(4 * MIB) is None and home.ballast.stat().st_size == MIB


def test_with_room_a_pass_writes_nothing_and_a_silent_job_looks_at_nothing(home, monkeypatch):
    home.logs.mkdir(parents=True)
    guard, looks, statvfs = DiskGuard(home), [], os.statvfs
    guard.check(MIB)
    before = home.ballast.stat().st_ctime_ns
    monkeypatch.setattr(os, "statvfs", lambda path: looks.append(path) or statvfs(path))
    log, _ = rationed(home)
    log.write()
    log.finish()
    assert not looks
    assert guard.check(MIB) is None and looks == [home.root, home.logs] and home.ballast.stat().st_ctime_ns == before
