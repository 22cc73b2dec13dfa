"""Durations, sizes, times and arrays, as people type them."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobtracker.domain.arrays import format_array, parse_array
from jobtracker.domain.errors import UserError
from jobtracker.domain.times import format_utc, parse_time
from jobtracker.domain.units import (
    GIB,
    MAX_DURATION,
    MIB,
    format_duration,
    parse_duration,
    parse_size,
    parse_time_limit,
)

NOW = parse_time("2026-03-10T12:00:00Z", 0)
SECONDS = {"90s": 90, "1h30m": 5400, "2d": 172800, "1:30": 90, "1:30:00": 5400, "1-2": 93600, "1-0:1:1": 86461, "0": 0}
TIMES = {
    "2026-03-01": "2026-02-28T23:00",
    "2026-03-01T09:00": "2026-03-01T08:00",
    "2026-03-01 09:00Z": "2026-03-01T09:00",
    "2026-03-01T09:00-05:00": "2026-03-01T14:00",
    "2026-07-01 09:00 Asia/Tokyo": "2026-07-01T00:00",
    "2026-07-01": "2026-06-30T22:00",
    "Yesterday": "2026-03-08T23:00",
    "09:30": "2026-03-10T08:30",
    "3:00 PM": "2026-03-10T14:00",
    "12:15am": "2026-03-09T23:15",
    "teatime": "2026-03-10T15:00",
    "4pm": "2026-03-10T15:00",
    "yesterday 4 PM": "2026-03-09T15:00",
    "12am UTC": "2026-03-10T00:00",
    "12/25": "2025-12-24T23:00",
    "1225": "2025-12-24T23:00",
    "12.25": "2025-12-24T23:00",
    "1/5": "2026-01-04T23:00",
    "03/31": "2026-03-30T22:00",
    "12/25/24-09:30": "2024-12-25T08:30",
    "12/25 Asia/Tokyo": "2025-12-24T15:00",
    "1970-01-01-00:00:01": "1970-01-01T00:00",
    "2h": "2026-03-10T10:00",
    "now-3days": "2026-03-07T12:00",
}


@pytest.mark.parametrize("text", SECONDS)
def test_durations_are_read_with_units_and_in_slurms_forms(text):
    assert parse_duration(text) == SECONDS[text] * 1000


def test_a_bare_number_is_minutes_only_for_a_time_limit():
    assert parse_time_limit("30") == 30 * 60_000
    with pytest.raises(UserError, match="has no unit"):
        parse_duration("30")


@given(st.integers(0, MAX_DURATION))
def test_a_formatted_duration_reads_back(span):
    assert parse_duration(format_duration(span)) == span


def test_every_suffix_of_a_size_is_binary():
    assert {parse_size(text) for text in ("4G", "4g", "4GB", "4Gi", "4096")} == {4 * GIB}
    assert parse_size("0.5G") == 512 * MIB


@pytest.mark.parametrize("text", TIMES)
def test_a_time_with_no_zone_is_local(text, monkeypatch):
    monkeypatch.setenv("TZ", "Europe/Berlin")
    time.tzset()
    assert format_utc(parse_time(text, NOW))[:16] == TIMES[text]


def test_a_begin_time_looks_ahead():
    assert [format_utc(parse_time(text, NOW, ahead=True))[8:16] for text in ("2h", "09:00")] == ["10T14:00", "11T09:00"]


def test_a_begin_date_with_no_year_is_the_next_one():
    found = [format_utc(parse_time(f"{text} UTC", NOW, ahead=True))[:10] for text in ("12/25", "03/10", "03/09")]
    assert found == ["2026-12-25", "2026-03-10", "2027-03-09"]


@pytest.mark.parametrize("text", ["25/12", "02/30", "01.03.2026", "01/03/2026", "1.5", "2026", "13:00 PM"])
def test_a_date_that_is_wrong_or_could_be_read_two_ways_is_refused(text):
    with pytest.raises(UserError, match="is not a time"):
        parse_time(text, NOW)


def test_an_array_is_read_as_sorted_indexes_and_a_throttle():
    assert parse_array("0-10:5,3,3%2") == ([0, 3, 5, 10], 2)
    assert len(parse_array("0-99999").indexes) == 100_000


@given(st.sets(st.integers(0, 50), min_size=1))
def test_a_formatted_array_reads_back(indexes):
    assert parse_array(format_array(indexes)).indexes == sorted(indexes)


@pytest.mark.parametrize("text", ["5-1", "0-100000", "1%0", "-1", "1,,2", "0-999999999"])
def test_a_malformed_or_huge_array_is_refused(text):
    with pytest.raises(UserError):
        parse_array(text)


@given(st.text("0123456789:-+.% ,smhdGTZ/²٣nowe", max_size=24))
def test_any_text_is_read_or_refused_with_a_remedy(text):
    for parse in (parse_duration, parse_size, parse_array, lambda text: parse_time(text, NOW)):
        try:
            parse(text)
        except UserError as error:
            assert ". " in str(error)
