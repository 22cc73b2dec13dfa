"""However a log's reads overlap, break or crash, the archive has each line once, or a mark where some are missing."""

import errno
import itertools
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobtracker.backends.kubernetes.logs import transcript as transcript_module
from jobtracker.backends.kubernetes.logs.transcript import ROTATED, Transcript, UnstampedError
from jobtracker.backends.kubernetes.rendering.scripts import NOTE
from jobtracker.files.archive import DAMAGED, Log, marker
from jobtracker.files.home import Home

GAP = marker(ROTATED)
LONG = b"x" * 5000
_numbers = itertools.count(1)


def new_log():
    return Log(Home(), f"{next(_numbers)}-abc", 1, "pod", "main")


def at(second, text):
    """A line as the kubelet serves it, printed this long after midnight."""
    return b"2026-01-01T00:00:%012.9fZ %s" % (second, text)


A, B, C, D = (at(10 + index, b"%c\n" % letter) for index, letter in enumerate(b"abcd"))


def complete(log, *chunks, final=False):
    """A read whose reply comes to its proper end."""
    transcript = Transcript(log, 2**30)
    with closing(transcript.writer):
        for chunk in chunks:
            transcript.feed(chunk)
        transcript.finish(final=final)
        transcript.save()
    return transcript


def broken(log, *chunks):
    """A read whose connection breaks after these chunks."""
    transcript = Transcript(log, 2**30)
    with closing(transcript.writer):
        for chunk in chunks:
            transcript.feed(chunk)
        transcript.save()


def crashed(log, *chunks):
    """A read that wrote to the archive, and died before it could save its cursor."""
    cursor = log.path("cursor")
    before = cursor.read_bytes() if cursor.exists() else None
    broken(log, *chunks)
    if before is None:
        cursor.unlink(missing_ok=True)
    else:
        cursor.write_bytes(before)


def archived(log):
    return b"".join(data for data, _ in log.read())


# The earlier reads, each with its reply; the reply to the read after the container's end; and the archive then.
CASES = {
    "one read": ([], A + B, b"a\nb\n"),
    "an empty log": ([(complete, b"")], b"", b""),
    "bytes pass unchanged": ([], at(1, b"\xff\0 a\rb\n") + at(2, b"\n"), b"\xff\0 a\rb\n\n"),
    "a stamp that the job prints is text": ([(complete, at(9, A))], at(9, A) + at(9.5, B) + C, A + B + b"c\n"),
    "a read from the start resumes": ([(complete, A + B)], A + B + C, b"a\nb\nc\n"),
    "a read that begins at the anchor resumes": ([(complete, A + B)], B + C, b"a\nb\nc\n"),
    "a read with nothing new": ([(complete, A + B), (complete, A + B)], B, b"a\nb\n"),
    "equal lines are all kept": ([(complete, at(1, b"a\n"))], at(1, b"a\n") + at(2, b"a\n"), b"a\na\n"),
    "lines that share a stamp": (
        [(complete, at(1, b"a\n") + at(1, b"b\n"))],
        at(1, b"a\n") + at(1, b"b\n") + at(1, b"c\n"),
        b"a\nb\nc\n",
    ),
    "many lines that share a stamp, over three reads": (
        [(complete, A + B * 3), (complete, A + B * 5)],
        B * 6 + C,
        b"a\n" + b"b\n" * 6 + b"c\n",
    ),
    "a new line with an older stamp": ([(complete, A + C)], A + C + B + D, b"a\nc\nb\nd\n"),
    "an anchor that is older than the line before it": ([(complete, A + C + B)], A + C + B + D, b"a\nc\nb\nd\n"),
    "a stamp in another zone, or with fewer digits": (
        [(complete, b"2026-01-01T01:00:10.5+01:00 a\n")],
        at(10.5, b"a\n") + B,
        b"a\nb\n",
    ),
    "a last line with no newline": ([(complete, A)], A + at(11, b"b"), b"a\nb"),
    "a read that broke within a line": ([(broken, A + at(11, b"ha"))], A + at(11, b"half\n"), b"a\nhalf\n"),
    "a read that broke within a stamp": ([(broken, A + B[:12])], A + B, b"a\nb\n"),
    "a read that broke before its anchor": ([(complete, A + B + C), (broken, A)], A + B + C + D, b"a\nb\nc\nd\n"),
    "a long line that grows": ([(complete, at(1, LONG))], at(1, LONG + b"y\n") + A, LONG + b"y\na\n"),
    "a reply that begins within a long line": ([(complete, A + B)], b"its rest\n" + B + C, b"a\nb\nc\n"),
    "a crash before the first cursor": ([(crashed, A + B)], A + B + C, b"a\nb\nc\n"),
    "a crash with lines past the cursor": ([(complete, A), (crashed, A + B + C)], A + B + C + D, b"a\nb\nc\nd\n"),
    "two crashes in a row": ([(crashed, A), (crashed, A + B)], A + B, b"a\nb\n"),
    "a crash within a long line": (
        [(complete, A), (crashed, A + at(11, LONG))],
        A + at(11, LONG * 2),
        b"a\n" + LONG * 2,
    ),
    "a rotation takes the anchor": ([(complete, A)], C + D, b"a\n" + GAP + b"c\nd\n"),
    "a rotation leaves an empty file": ([(complete, A)], b"", b"a\n" + GAP),
    "a gap is marked once": ([(complete, A), (complete, b""), (complete, C)], C + D, b"a\n" + GAP + b"c\nd\n"),
    "a gap's mark has a line of its own": ([(complete, at(1, LONG))], C, LONG + b"\n" + GAP + b"c\n"),
    "a crash and then a rotation": ([(complete, A), (crashed, A + B)], D, b"a\nb\n" + GAP + b"d\n"),
    "a rotation with no cursor to tell of it": ([(crashed, A + B)], C + D, b"a\nb\n" + GAP + b"c\nd\n"),
    "a log that is shorter than the archive": ([(crashed, A + B)], A, b"a\nb\n" + GAP),
}


@pytest.mark.parametrize("size", [1, 7, 2**16], ids=["byte by byte", "in short chunks", "at once"])
@pytest.mark.parametrize(("earlier", "last", "expected"), CASES.values(), ids=list(CASES))
def test_the_archive_after_some_reads(earlier, last, expected, size):
    log = new_log()
    for read, reply in earlier:
        read(log, reply)
    transcript = complete(log, *(last[start : start + size] for start in range(0, len(last), size)), final=True)
    assert archived(log) == expected
    assert (transcript.cursor.has_gap, transcript.ends_in_gap) == (GAP in expected, expected.endswith(GAP))


def test_a_read_starts_two_whole_seconds_before_the_anchor():
    log = new_log()
    assert complete(log).since is None
    assert complete(log, at(20, b"a\n") + at(10.9, b"b\n")).since == "2026-01-01T00:00:08Z"


@pytest.mark.parametrize("read", [complete, broken])
def test_a_short_unfinished_line_waits_for_its_end_but_a_long_one_shows(read):
    short, long = new_log(), new_log()
    read(short, A + at(11, b"50%"))
    read(long, A + at(11, LONG))
    assert (archived(short), archived(long)) == (b"a\n", b"a\n" + LONG)


@pytest.mark.parametrize("before", [b"", A], ids=["first read", "later read"])
def test_the_kubelets_error_message_is_never_archived(before):
    log = new_log()
    complete(log, before)
    kept = archived(log)
    with pytest.raises(UnstampedError, match="unable to retrieve"):
        complete(log, b"unable to retrieve container logs for containerd://7fbd9b97")
    assert archived(log) == kept


@pytest.mark.parametrize(("followed_to_end", "expected"), [(True, b"a\n"), (False, b"a\n" + GAP)])
def test_an_empty_last_file_is_no_gap_if_a_follower_had_the_end(followed_to_end, expected):
    log = new_log()
    complete(log, A)
    transcript = Transcript(log, 2**30)
    with closing(transcript.writer):
        transcript.finish(final=True, followed_to_end=followed_to_end)
    assert archived(log) == expected


@pytest.mark.parametrize(("whole", "expected"), [(True, b"a\nfirst, second\n"), (False, b"a\n" + GAP + b"second\n")])
def test_a_line_that_a_rotation_splits_is_joined_only_if_nothing_came_between(whole, expected):
    log = new_log()
    transcript = Transcript(log, 2**30)
    with closing(transcript.writer):
        transcript.feed(A + at(11, b"first, "))
        transcript.end_file(whole=whole)
        transcript.feed(at(12, b"second\n"))
    assert archived(log) == expected


def test_a_note_among_many_lines_of_one_chunk_is_taken_out():
    log = new_log()
    complete(log, A, B + at(11.5, NOTE + b"exited\n") + C + D)
    assert archived(log) == b"a\nb\nc\nd\n" and log.path("exited").exists()


def test_an_error_message_among_many_lines_of_one_chunk_is_not_archived():
    log = new_log()
    with pytest.raises(UnstampedError):
        complete(log, A, B + b"/var/log/pods: failed to read\n" + C + D)
    assert archived(log) == b"a\nb\n"


def test_a_long_read_saves_its_cursor_as_it_goes(monkeypatch):
    monkeypatch.setattr(transcript_module, "_SAVE_SECONDS", -1)
    log = new_log()
    with closing((transcript := Transcript(log, 2**30)).writer):
        transcript.feed(A + B)
    complete(log, B + C, final=True)
    assert archived(log) == b"a\nb\nc\n"


def test_a_crash_after_a_gap_repeats_neither_its_mark_nor_the_lines_after_it():
    log = new_log()
    complete(log, A)
    with closing((transcript := Transcript(log, 2**30)).writer):
        transcript.feed(C + D)
    complete(log, C + D, final=True)
    assert archived(log) == b"a\n" + GAP + b"c\nd\n"


def test_the_lines_of_a_write_that_failed_are_read_again():
    def disk_is_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    log = new_log()
    complete(log, A)
    with closing((transcript := Transcript(log, 2**30)).writer), pytest.raises(OSError, match="No space"):
        transcript.writer.write = disk_is_full
        transcript.feed(A + B + C)
    transcript.save()
    complete(log, A + B + C + D, final=True)
    assert archived(log) == b"a\nb\nc\nd\n"


def test_an_archive_that_has_changed_is_marked_and_goes_on_from_the_anchor():
    log = new_log()
    complete(log, A + B)
    log.path("0.log").write_bytes(b"a\n?\n")
    complete(log, A + B + C, final=True)
    assert archived(log) == b"a\n?\n\n" + marker(DAMAGED) + b"b\nc\n"


def test_a_read_has_resumed_only_once_it_is_past_all_that_is_archived():
    log = new_log()
    complete(log, A)
    crashed(log, A + B)
    transcript, resumed = Transcript(log, 2**30), []
    for line in (b"", A, B):
        transcript.feed(line)
        resumed.append(transcript.has_resumed)
    assert resumed == [False, False, True]


@settings(max_examples=60)
@given(st.data())
def test_any_series_of_reads_gives_each_line_once(data):
    """Each stamp may come several times in a row, and may be up to a second before an earlier one."""
    steps = data.draw(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 3)), max_size=12))
    seconds = [5 + index * 0.501 + jitter / 10 for index, (jitter, repeats) in enumerate(steps) for _ in range(repeats)]
    lines = [(second, b"line %d\n" % number) for number, second in enumerate(seconds)]
    log = new_log()

    def reply(count):
        since = Transcript(log, 2**30).since
        return b"".join(at(*line) for line in lines[:count] if since is None or line[0] >= int(since[-3:-1]))

    for count in sorted(data.draw(st.lists(st.integers(0, len(lines)), max_size=5))):
        read, text = data.draw(st.sampled_from([complete, broken, crashed])), reply(count)
        read(log, text if read is complete else text[: data.draw(st.integers(0, len(text)))])
    complete(log, reply(len(lines)), final=True)
    assert archived(log) == b"".join(text for _, text in lines)
