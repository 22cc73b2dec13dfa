"""A long change lets waiting writers in between its transactions."""

import fcntl
import os
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest

from jobtracker.domain import events as ev
from jobtracker.files.home import Home
from jobtracker.store import turns
from jobtracker.store.writer import Store

_WRITE = """
import sys
from tests.store.test_turns import Home, write
write(Home(sys.argv[1]), "short")
"""


def write(home, actor):
    with closing(Store(home)) as store, store.transaction(actor, 0) as transaction:
        transaction.append_to("store", ev.LogsPruned(0))


def someone_waits(home):
    descriptor = os.open(home.root, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def in_thread(home):
    thread = threading.Thread(target=write, args=(home, "short"))
    thread.start()
    return thread.join


def in_process(home):
    return subprocess.Popen([sys.executable, "-c", _WRITE, str(home.root)]).wait


@pytest.mark.parametrize("start", [in_thread, pytest.param(in_process, marks=pytest.mark.slow)])
def test_a_waiting_writer_goes_before_the_next_batch(tmp_path, monkeypatch, start):
    monkeypatch.setattr(turns, "_PATIENCE_SECONDS", 60)
    with closing(Store(home := Home(tmp_path))) as store:
        with store.transaction("long", 0) as transaction:
            transaction.append_to("store", ev.LogsPruned(0))
            finish = start(home)
            while not someone_waits(home):
                time.sleep(0.01)
        store.give_way()
        with store.transaction("long", 0) as transaction:
            transaction.append_to("store", ev.LogsPruned(0))
        finish()
        assert store.db.execute("SELECT actor FROM events").fetchall() == [("long",), ("short",), ("long",)]
        assert not someone_waits(home)


def test_a_waiter_that_never_comes_does_not_stop_a_long_change(tmp_path, monkeypatch):
    monkeypatch.setattr(turns, "_PATIENCE_SECONDS", 0.01)
    with closing(Store(home := Home(tmp_path))) as store, closing(turns.Turns(home.root)) as stopped:
        stopped.start_waiting()
        store.give_way()
        write(home, "long")
        assert store.last_seq() == 1
