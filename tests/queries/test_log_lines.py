"""Windows of a log, and searches in it."""

import shutil
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobtracker.domain.errors import DeniedError, NotFoundError, UserError
from jobtracker.domain.facts import ContainerRun
from jobtracker.files.archive import DAMAGED, SEGMENT, Log, LogWriter
from jobtracker.queries import log_lines
from jobtracker.queries.log_lines import lines_after, lines_before, search
from jobtracker.queries.logs import find_run
from jobtracker.queries.view import StoreView
from jobtracker.service.logs import LogService
from tests.support.logs import NO_CAP, ONLY_RUN, ended_pod, print_to, record_run


@pytest.fixture
def log_of(lab):
    def log_of(data, cap=NO_CAP):
        log = Log(lab.home, "1-uid", 1, "pod", "main")
        shutil.rmtree(log.folder, ignore_errors=True)
        with closing(LogWriter(log, cap)) as writer:
            writer.write(data)
        return log

    return log_of


def forwards(log, count=1000, offset=0):
    lines, replaces = [], False
    while True:
        window = lines_after(log, offset, count, ended=True)
        lines[len(lines) - replaces :] = window.lines
        offset, replaces = window.next_offset, window.unfinished
        if not window.more:
            return lines


def backwards(log, count=1000):
    lines = lines_before(log, None, count, ended=True).lines
    while lines and lines[0].offset:
        lines[:0] = (earlier := lines_before(log, lines[0].offset, count, ended=True).lines)
        assert 0 < len(earlier) <= count
    return lines


def texts(lines):
    return [line.text for line in lines]


def found(log, text):
    offsets, matches = [], log_lines.Matches([], 0, True)
    while matches.more:
        offsets += (matches := search(log, text, matches.next_offset, 1000)).offsets
    return offsets


SHOWN = {
    "nothing": (b"", []),
    "empty lines": (b"\n\na\n", ["", "", "a"]),
    "no last newline": (b"a\nb", ["a", "b"]),
    "a progress bar": (b"a\n\r 1%\r99%\r\x1b[K\nb\r\n", ["a", "99%", "b"]),
    "colours, and no other escape": (
        b"\x1b[2K\x1b[1;31mred\x1b[0m\x1b]0;title\x07\x1b(B\0\n",
        ["\x1b[1;31mred\x1b[0m"],
    ),
    "bytes that are not UTF-8": (b"h\xe9\n\xe2\x82", ["h\ufffd", "\ufffd"]),
}


@pytest.mark.parametrize(("data", "shown"), SHOWN.values(), ids=list(SHOWN))
def test_lines_are_what_a_terminal_would_show(log_of, data, shown):
    log = log_of(data)
    assert texts(forwards(log, 1)) == texts(backwards(log, 1)) == shown


def test_windows_join_up_in_either_direction_wherever_a_segment_ends(log_of):
    words = st.sampled_from(["a", "é€😀", "\n", "\n", "\r", "\r\n", "needle"])

    @settings(max_examples=30)
    @given(st.lists(words, max_size=30).map("".join), st.integers(0, 40), st.integers(1, 4))
    def check(text, shift, count):
        text = "old\r".rjust(64) * (SEGMENT // 64 - 1) + "top\n".rjust(64 - shift) + text
        log, lines = log_of(text.encode()), text.removesuffix("\n").split("\n")
        shown = [line.rstrip("\r").rpartition("\r")[2] for line in lines]
        assert texts(read := forwards(log, count)) == shown
        assert backwards(log, count) == read
        assert found(log, "NEEDLE") == [line.offset for line in read if "needle" in line.text]

    check()


def test_a_huge_line_comes_in_parts_that_split_no_character_and_hide_no_match(log_of):
    line = "€" * 2729 + "needle" + "é€😀" * 150_000
    log = log_of(line.encode() + b"\n")
    for lines in (forwards(log), backwards(log)):
        assert "".join(texts(lines)) == line
    assert sum(map(len, texts(lines_before(log, None, 1000, ended=True).lines))) < 80_000
    assert found(log, "needle") == [0]


def test_the_lines_before_megabytes_of_a_progress_bar_are_in_the_tail(log_of):
    log = log_of(b"first\n" + b"\rstep 1 of 2" * 300_000 + b"\rstep 2 of 2\nlast\n")
    assert texts(lines_before(log, None, 10, ended=True).lines) == ["first", "step 2 of 2", "last"]
    assert (found(log, "step 2"), found(log, "step 1")) == ([6], [])


def test_one_call_reads_only_so_much_and_the_next_goes_on(log_of, monkeypatch):
    monkeypatch.setattr(log_lines, "_MOST_READ", SEGMENT)
    log = log_of(b"first\n" + b"\rbar".ljust(100) * 50_000 + b"\rdone\nlast\n")
    assert search(log, "last", 0, 10).more and lines_after(log, 0, 10, ended=True).more
    assert texts(lines_before(log, None, 10, ended=True).lines) == ["done", "last"]
    assert (texts(forwards(log)), found(log, "last")) == (["first", "done", "last"], [log.size() - 5])
    assert backwards(log)[0].text == "first"


def test_an_unfinished_line_is_read_again_from_its_last_frame(lab):
    job = record_run(lab, outcome=None)
    window = lines_before(log := print_to(lab, job, b"a\n\r1%\r2% \xe2\x82"), None, 10, ended=False)
    assert search(log, "2%", 0, 10) == ([2], 2, False)
    assert (texts(window.lines), window.unfinished, window.next_offset) == (["a", "2% "], True, 6)
    window = lines_after(print_to(lab, job, b"\xac\nb\n"), 6, 10, ended=False)
    assert (texts(window.lines), window.unfinished) == (["2% €", "b"], False)


def test_gaps_are_marked_once_in_either_direction(log_of):
    log = log_of(b"".join(b"%999d\n" % number for number in range(7000)), cap=4 * SEGMENT)
    log.path("5.log.gz").write_bytes(b"rubbish")
    log.flag_cut()
    lines = forwards(log)
    assert [line.text for line in lines if line.is_marker] == [
        "[jobtracker: 2,097,152 bytes left out: the log is over its cap]",
        f"[jobtracker: {DAMAGED}]",
        "[jobtracker: the rest of the output was left out: the disk was full]",
    ]
    assert backwards(log) == lines
    assert (found(log, " 6999"), found(log, " 3000")) == ([6_999_000], [])


def test_a_search_is_for_plain_text_in_either_case_across_colours_and_stops_at_many_matches(log_of):
    log = log_of("\x1b[31mÉrror\x1b[0m: a.*b\nerror\naxxb\n".encode() + b"many\n" * 5000)
    assert (found(log, "érror: A"), found(log, ".*"), found(log, "31m")) == ([0], [0], [])
    assert len(search(log, "many", 0, 1000).offsets) < len(set(found(log, "many"))) == 5000


def test_a_log_is_its_owners_and_only_a_run_on_record_is_read(lab):
    job = record_run(lab)
    with closing(StoreView(lab.home, "bob")) as view, pytest.raises(DeniedError, match="belongs to ann"):
        find_run(view, job, ONLY_RUN)
    with lab.context() as context:
        service = LogService(context)
        for wrong in ({"pod": "../pod-0"}, {"container": "other"}, {"run": 1}, {"attempt": 2}):
            with pytest.raises(NotFoundError, match="has no"):
                service.read_log_window(job, ONLY_RUN | wrong)
        for wrong in ({"before": 1, "after": 1}, {"lines": 1001}):
            with pytest.raises(UserError, match="Give"):
                service.read_log_window(job, ONLY_RUN | wrong)
        for text in ("", "a\nb", "a" * 201):
            with pytest.raises(UserError, match="1 to 200 characters on one line"):
                service.search_log(job, ONLY_RUN | {"text": text})


def test_a_log_that_was_pruned_or_redacted_says_so_even_if_its_files_are_back(lab):
    job = record_run(lab)
    with lab.context() as context:
        service = LogService(context)
        assert "were pruned" in service.read_log_window(job, ONLY_RUN)["note"]
        lab.run("store", "redact", job)
        print_to(lab, job, b"secret\n")
        window = service.read_log_window(job, ONLY_RUN)
        assert (window["lines"], window["ended"], "redacted" in window["note"]) == ([], True, True)
        assert service.search_log(job, ONLY_RUN | {"text": "secret"})["offsets"] == []


def test_a_container_is_read_though_an_earlier_pod_of_its_rank_never_started_it(lab):
    job = record_run(lab, ended_pod(0, ContainerRun("setup", init=True), name="evicted"), ended_pod())
    print_to(lab, job, b"worked\n")
    assert lab.log(job, "--container", "main") == "worked\n"
