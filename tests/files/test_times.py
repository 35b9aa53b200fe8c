from datetime import datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tagcast.errors import TagcastError
from tagcast.ingestion.files.times import parse_times
from tests.files.reading import create_time

EVENING = create_time(2024, 3, 13, 21, 5)


def parse_values(*text_values, **options):
    return parse_times(pl.Series(text_values, dtype=pl.String), **options).to_list()


@pytest.mark.parametrize(
    "text_values",
    [
        "2024-03-13T21:05:00Z",
        "2024-03-13T21:05:00.000+00:00",
        "2024-03-13T22:05+01",
        "2024-03-14 02:35:00+0530",
        " 2024-03-13 21:05 ",
        "2024-03-13 21:05:00 UTC",
        "2024-03-13 13:05:00 -0800",
        "2024/3/13 21:05",
        "20240313T210500Z",
        "20240313210500",
        "13/03/2024 21:05",
        "3/13/24 9:05 PM",
        "13.03.2024, 21:05",
        "13-Mar-24 21:05",
        "Wed Mar 13 21:05:00 +0000 2024",
        "Wed, 13 Mar 2024 17:05:00 EDT",
        "Wed Mar 13 2024 22:05:00 GMT+0100 (Central European Time)",
        "March 13th, 2024 at 9:05\u202fp.m.",
        "Mar 13, 2024 · 9:05 PM UTC",
        "9:05 PM - 13 Mar 2024",
        "21:05 Sat 13 Mar 2024",
        "2024年3月13日 21:05",
        "1710363900",
        "1710363900000",
        "1710363900000000000",
        "45364.878472222",
        "45364,878472222",
    ],
)
def test_parse_times_accepts_format(text_values):
    assert parse_values(text_values) == [EVENING]


def test_parse_times_handles_bare_dates_and_noon():
    assert (
        parse_values("2024-03-13", "20240313", "13 March 2024", "2024-03-13 12:00 am")
        == [create_time(2024, 3, 13)] * 4
    )
    assert parse_values("2024-03-13 12pm") == [create_time(2024, 3, 13, 12)]


def test_incomplete_times_become_null():
    invalid = [
        "",
        "soon",
        "March 2024",
        "13 March",
        "21:05",
        "7",
        "2024",
        "2024-02-30",
        "31/31/2024",
    ]
    invalid += ["2024-03-13 25:00", "2024-03-13 21:05 IST", "1e400", "nan", "2024-13-03", None]
    assert parse_values(*invalid) == [None] * len(invalid)


def test_date_order_is_inferred_or_required():
    with pytest.raises(TagcastError, match=r"03/04/2024 could have the day or the month first"):
        parse_values("01/01/2024", "03/04/2024")
    with pytest.raises(TagcastError, match=r"13/04/2024 has the day first, but 04/13/2024"):
        parse_values("13/04/2024", "04/13/2024")
    assert parse_values("03/04/2024", "13/04/2024")[0] == create_time(2024, 4, 3)
    assert parse_values("03/04/2024", "04/13/2024")[0] == create_time(2024, 3, 4)
    assert parse_values("03.04.2024") == [create_time(2024, 4, 3)]
    assert parse_values("03/04/2024", "2024-03-04", "04/13/2024", date_order="day-first") == [
        create_time(2024, 4, 3),
        create_time(2024, 3, 4),
        None,
    ]


def test_timezone_applies_only_to_naive_times():
    text_values = ["2024-03-13 22:05", "2024-03-13T21:05:00Z", "1710363900", "2024-03-31 02:30"]
    expected = [EVENING, EVENING, EVENING, create_time(2024, 3, 31, 1, 30)]
    assert parse_values(*text_values, timezone="Europe/Berlin") == expected
    assert parse_values("2024-03-14 02:35 IST", timezone="Asia/Kolkata") == [EVENING]
    typed = pl.Series([create_time(2024, 3, 13, 22, 5)]).dt.replace_time_zone(None)
    assert parse_times(typed, timezone="Europe/Berlin").to_list() == [EVENING]


@settings(max_examples=25)
@given(
    st.lists(st.datetimes(datetime(2006, 1, 1), datetime(2040, 1, 1)), min_size=1),  # noqa: DTZ001
    st.sampled_from(["%d/%m/%Y %H:%M:%S", "%b %d, %Y %I:%M:%S %p", "%Y-%m-%d %H:%M:%S"]),
)
def test_formatted_times_round_trip(times, variant):
    result = parse_values(*(time.strftime(variant) for time in times), date_order="day-first")
    assert result == [create_time(*time.timetuple()[:6]) for time in times]
