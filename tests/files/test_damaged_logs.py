"""Damage to a file of the archive is a marked gap, and nothing worse."""

import json

import pytest

from jobtracker.backends.kubernetes.logs.copier import LogCopier, Reading, Source
from jobtracker.files.archive import DAMAGED, SEGMENT, Log, LogWriter, marker
from jobtracker.files.home import Home
from tests.support.played_kubelet import PlayedKubelet

GAP = b"\n" + marker(DAMAGED)
HARMS = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "emptied": lambda path: path.write_bytes(b""),
    "deleted": lambda path: path.unlink(),
    "garbled": lambda path: path.write_bytes(path.read_bytes()[:11] + b"\xff\0" + path.read_bytes()[13:]),
}
each_harm = pytest.mark.parametrize("harm", HARMS.values(), ids=list(HARMS))


@pytest.fixture
def log():
    return Log(Home(), "1-abc", 1, "pod", "main")


def text_of(log):
    return b"".join(data for data, _ in log.read())


@each_harm
def test_a_damaged_sealed_segment_is_a_gap_between_the_others(log, harm):
    writer = LogWriter(log, 2**30)
    writer.write(b"a" * SEGMENT + b"b" * SEGMENT + b"c\n")
    writer.seal()
    assert not log.is_damaged()
    harm(log.path("1.log.gz"))
    assert log.is_damaged() and text_of(log).replace(b"b", b"") == b"a" * SEGMENT + GAP.replace(b"b", b"") + b"c\n"


def test_the_middle_of_a_log_over_its_cap_is_no_damage(log):
    writer = LogWriter(log, 2 * SEGMENT)
    writer.write(b"a" * 4 * SEGMENT)
    assert not log.is_damaged() and b"over its cap" in text_of(log)


def test_a_logs_end_is_damaged_by_its_files_and_not_by_what_the_program_printed(log):
    writer = LogWriter(log, 2**30)
    writer.write(b"a line" + GAP)
    writer.seal()
    assert log.end(1000) == (b"a line" + GAP, False)
    HARMS["truncated"](log.path("0.log.gz"))
    assert log.end(1000).is_damaged


@each_harm
@pytest.mark.parametrize("later", [b"", b"later\n"], ids=["the end", "more output"])
def test_a_writer_notices_that_its_open_segment_was_changed(log, harm, later):
    writer = LogWriter(log, 2**30)
    writer.write(b"a line of some length\n")
    harm(log.path("0.log"))
    writer.write(later)
    writer.seal()
    assert log.is_damaged() and text_of(log).count(GAP) == 1 and later in text_of(log)
    *_, (_, end) = log.read()
    assert list(log.read(end)) == []


def read_twice(log, between):
    kubelet = PlayedKubelet()
    copier, source = LogCopier(kubelet, 2**30), Source(log, "pod", "main", ended=False)
    kubelet.print(b"the first line\n", b"the second line\n")
    copier.read(source)
    between(kubelet)
    kubelet.print(b"last\n")
    return copier.read(source._replace(ended=True))


@each_harm
def test_damage_between_two_reads_is_marked_and_the_log_goes_on(log, harm):
    read_twice(log, lambda _: harm(log.path("0.log")))
    assert log.is_damaged() and text_of(log).endswith(GAP + b"the second line\nlast\n")


@each_harm
def test_a_damaged_cursor_loses_nothing_that_the_kubelet_still_has(log, harm):
    assert read_twice(log, lambda _: harm(log.path("cursor"))) == Reading()
    assert text_of(log) == b"the first line\nthe second line\nlast\n"


def test_a_lost_cursor_and_a_rotation_are_a_marked_gap(log):
    reading = read_twice(log, lambda kubelet: (log.path("cursor").unlink(), kubelet.rotate()))
    assert text_of(log) == b"the first line\nthe second line\n" + marker(reading.lost) + b"last\n"


def test_a_cursor_with_only_its_first_five_fields_resumes(log):
    def shorten(_):
        log.path("cursor").write_text(json.dumps(json.loads(log.path("cursor").read_text())[:5]))

    assert read_twice(log, shorten) == Reading()
    assert text_of(log) == b"the first line\nthe second line\nlast\n"


def test_a_garbled_done_mark_is_a_possible_gap(log):
    read_twice(log, lambda _: None)
    log.path("done").write_bytes(b"\xff[")
    reading = LogCopier(None, 2**30).read(Source(log, "pod", "main", ended=True))
    assert reading.lost and not reading.cut


@pytest.mark.slow
def test_a_job_whose_log_is_damaged_keeps_its_outcome_and_can_be_read(lab):
    job = lab.sh("seq 200000; until [ -e go ]; do sleep 0.1; done; echo last; exit 3")
    lab.daemon()
    lab.printed(job, "200000")
    for path in lab.home.logs.rglob("*.log*"):
        HARMS["truncated"](path)
    assert DAMAGED in lab.log(job) and "is damaged" in lab.run("store", "verify", code=1).out
    lab.run("why", job)
    lab.write("go", "")
    assert lab.outcome(job) == ("FAILED", "ExitCode", 3)
    assert lab.log(job).endswith(GAP.decode() + "last\n") and DAMAGED in lab.run("show", job).out
