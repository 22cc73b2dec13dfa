"""The wrapper's notes never reach the archive, and say where a log is not whole."""

from types import SimpleNamespace

import pytest

from jobtracker.backends.kubernetes.logs.copier import LogCopier, Reading, Source
from jobtracker.backends.kubernetes.logs.transcript import ROTATED
from jobtracker.backends.kubernetes.rendering.scripts import NOTE
from jobtracker.files.archive import Log, marker
from jobtracker.files.home import Home

STARTED_AT = 1_767_225_600_000
START, TICK, END = (NOTE + kind + b"\n" for kind in (b"start", b"tick", b"end"))


def stamped(lines, second=0):
    return b"".join(b"2026-01-01T00:00:%02d.%09dZ %s" % (second, index, line) for index, line in enumerate(lines))


def read(log, *chunks, ended=True, **facts):
    reply = SimpleNamespace(stream=lambda _: chunks, release_conn=lambda: None, close=lambda: None)
    source = Source(log, "pod", "main", ended, started_at=STARTED_AT, wrapped=True, closed_by_wrapper=ended)
    return LogCopier(SimpleNamespace(stream=lambda *_: reply), 2**30).read(source._replace(**facts))


def text_of(log):
    return b"".join(data for data, _ in log.read())


@pytest.fixture
def log():
    return Log(Home(), "1-abc", 1, "pod", "main")


def test_notes_are_removed_wherever_a_read_is_cut_or_resumed():
    lines = [START, START, b"a\x1ejob\n", b"5%\r" + TICK, TICK, b"9%\n", NOTE + b"result {} x\n", b"\x1e" + END]
    whole = stamped(lines, second=3)
    for cut in range(len(whole)):
        log = Log(Home(), f"{cut}-abc", 1, "pod", "main")
        read(log, whole[:cut], ended=False)
        assert read(log, whole[:cut], whole[cut:]) == Reading()
        assert (text_of(log), log.path("result").read_bytes()) == (b"a\x1ejob\n5%\r9%\n\x1e", b"{} x")


def test_a_note_alone_is_not_output(log):
    read(log, stamped([START, TICK]), ended=False)
    assert log.last_written_at() is None


def test_only_a_complete_result_is_kept_and_a_huge_one_is_cut_short(log):
    read(log, stamped([START, NOTE + b"result {"]), ended=False)
    assert not log.path("result").exists()
    read(log, stamped([START, NOTE + b"result {"]), *[b"x" * 2**16] * 20, b"\n", ended=False)
    assert 257 * 1024 < log.path("result").stat().st_size < 300 * 1024
    assert text_of(log) == b""


GAP = marker(ROTATED)
CASES = {
    "rotated before the first read": (stamped([b"late\n", END], second=9), GAP + b"late\n", False),
    "rotated, and nothing since": (b"", GAP, True),
    "rotated, and only a note since": (stamped([END], second=9), GAP, True),
    "the end dropped": (stamped([START, b"a\n"]), b"a\n[jobtracker: the log may end early", True),
}


@pytest.mark.parametrize(("served", "beginning", "cut"), CASES.values(), ids=list(CASES))
def test_a_missing_note_marks_a_gap(log, served, beginning, cut):
    reading = read(log, served)
    assert reading.lost and reading.cut == cut and text_of(log).startswith(beginning)
    assert read(log) == reading


def test_a_log_with_no_notes_from_its_first_second_on_is_not_marked(log):
    assert (read(log, stamped([b"a\n", b"b\x1e"])), text_of(log)) == (Reading(), b"a\nb\x1e")
