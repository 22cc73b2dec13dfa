"""A followed log is whole, or its gap is marked, whatever the kubelet does at a rotation."""

import itertools
import time
from contextlib import closing

import pytest

from jobtracker.backends.kubernetes.logs import follower, rotation
from jobtracker.backends.kubernetes.logs.copier import LogCopier, Reading, Source
from jobtracker.backends.kubernetes.logs.transcript import ROTATED
from jobtracker.files.archive import Log, marker
from jobtracker.files.home import Home
from tests.support.lab import eventually
from tests.support.played_kubelet import PlayedKubelet

GAP = marker(ROTATED)


class Run:
    def __init__(self):
        self.kubelet, self.numbers = PlayedKubelet(), itertools.count()
        self.copier = LogCopier(self.kubelet, 2**30)
        self.source = Source(Log(Home(), "1-abc", 1, "pod", "main"), "pod", "main", ended=False)
        self.close = self.copier.close

    @property
    def printed(self):
        return b"".join(text for file in self.kubelet.files for _, text in file)

    @property
    def archived(self):
        return b"".join(data for data, _ in self.source.log.read())

    def follow(self):
        self.copier.keep_up(self.source, follow=True)
        return eventually(lambda: self.kubelet.followed)[0]

    def print(self, lines=50):
        self.kubelet.print(*(b"line %d\n" % next(self.numbers) for _ in range(lines)))

    def fall_behind(self):
        """Returns the stream, paused, with lines that it has yet to deliver."""
        self.print(2000)
        stream = self.follow()
        eventually(lambda: self.archived == self.printed)
        stream.paused = True
        self.kubelet.now += 5
        self.print()
        self.await_probe()
        return stream

    def await_probe(self):
        before = len(self.kubelet.requests)
        eventually(lambda: len(self.kubelet.requests) >= before + 4)

    def rotate(self, *, split=False, lines=50):
        """With `split`, in the middle of a line. The new file's lines span some seconds."""
        before = len(self.kubelet.followed)
        if split:
            self.kubelet.print(b"head %d, " % before)
        self.kubelet.rotate()
        if split:
            self.kubelet.print(b"tail %d\n" % before)
        self.print(lines)
        eventually(lambda: len(self.kubelet.followed) > before)
        self.kubelet.now += 10
        self.print(lines)

    def end(self):
        self.kubelet.running = False

        def read():
            reading = self.copier.read(self.source._replace(ended=True))
            return not reading.unreadable and reading

        return eventually(read)


@pytest.fixture
def run(monkeypatch):
    """The log counts as busy at every probe. No stream is silent, and no probe late, unless a test says so."""
    for name, value in {"BUSY_BYTES": 0, "_PROBE_SECONDS": 0.05, "_SILENCE_SECONDS": 1e6}.items():
        monkeypatch.setattr(rotation, name, value)
    monkeypatch.setattr(rotation, "_ROTATION_SECONDS", 1e6)
    monkeypatch.setattr(follower, "BUSY_BYTES", 0)
    monkeypatch.setattr(follower, "_FOLLOW_AFTER_SECONDS", 0)
    with closing(Run()) as run:
        yield run


@pytest.fixture
def give_up_on_silence(monkeypatch):
    return lambda: monkeypatch.setattr(rotation, "_SILENCE_SECONDS", 0.5)


@pytest.mark.parametrize("split", [False, True], ids=["between lines", "within a line"])
@pytest.mark.parametrize("rotations", [1, 3])
@pytest.mark.parametrize("then", ["goes on in the newest file", "stays in its file", "ends with the container"])
def test_a_stream_that_is_behind_at_a_rotation_loses_nothing(run, give_up_on_silence, then, rotations, split):
    stream = run.fall_behind()
    for _ in range(rotations):
        run.rotate(split=split)
    stream.moves_on, run.kubelet.running = then == "goes on in the newest file", then != "ends with the container"
    stream.paused = False
    eventually(lambda: b"line 2048\n" in run.archived)
    if then == "stays in its file":
        give_up_on_silence()
    eventually(lambda: b"line %d\n" % (2049 + 100 * rotations) in run.archived)
    assert (run.end(), run.archived) == (Reading(), run.printed)


def test_a_hung_stream_is_replaced_before_anything_is_lost(run, give_up_on_silence):
    run.fall_behind()
    give_up_on_silence()
    eventually(lambda: run.archived == run.printed)
    assert (run.end(), run.archived) == (Reading(), run.printed)


@pytest.mark.parametrize("fault", ["hangs", "breaks"])
def test_what_a_failed_stream_leaves_in_a_rotated_file_is_marked_in_its_place(run, give_up_on_silence, fault):
    stream = run.fall_behind()
    before = run.archived
    run.rotate()
    if fault == "hangs":
        give_up_on_silence()
    else:
        stream.close()
    assert run.end() == Reading(lost=ROTATED)
    assert run.archived == before + GAP + b"".join(text for _, text in run.kubelet.files[1])


def test_an_empty_new_file_is_a_gap_if_the_stream_had_not_finished_the_old_one(run, monkeypatch):
    monkeypatch.setattr(follower, "_END_SECONDS", 0.2)
    run.fall_behind()
    run.kubelet.rotate()
    assert run.end() == Reading(lost=ROTATED, cut=True)
    assert run.archived.endswith(b"line 1999\n" + GAP)


def test_a_rotation_after_the_last_line_is_no_gap(run):
    stream = run.fall_behind()
    run.rotate(lines=0)
    stream.paused = False
    assert (run.end(), run.archived) == (Reading(), run.printed)


def test_a_stream_that_was_opened_after_a_rotation_does_not_hide_the_gap(run):
    run.print()
    run.copier.read(run.source)
    run.print()
    run.kubelet.rotate()
    run.follow()
    assert run.end() == Reading(lost=ROTATED, cut=True)


def test_a_file_that_may_have_passed_between_two_probes_is_marked(run, monkeypatch):
    stream = run.fall_behind()
    monkeypatch.setattr(rotation, "_ROTATION_SECONDS", 0)
    before = run.printed
    run.rotate()
    stream.paused = False
    assert run.end() == Reading(lost=ROTATED)
    assert run.archived == before + GAP + run.printed.removeprefix(before)


def test_a_log_that_is_given_up_before_its_end_says_so(run):
    run.fall_behind()
    run.copier.forget("1-abc")
    assert b"line 1999\n[jobtracker: the log may end early" in run.archived


def test_a_quiet_log_costs_one_request(run, monkeypatch):
    monkeypatch.setattr(rotation, "BUSY_BYTES", 2**18)
    run.print()
    run.follow()
    eventually(lambda: run.archived == run.printed)
    time.sleep(0.3)
    assert len(run.kubelet.requests) == 1


def test_a_read_that_begins_within_a_long_line_goes_on(run):
    run.kubelet.print(b"slow ")
    run.kubelet.now += 60
    run.kubelet.print(b"line\n", b"anchor\n")
    run.copier.read(run.source)
    run.print()
    assert (run.end(), run.archived) == (Reading(), run.printed)
