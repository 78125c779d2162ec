from datetime import datetime

import polars as pl
import pytest

from revue_core.data.dump import read_events, read_reviews
from revue_core.ingest.dates import parse_dates
from revue_core.ingest.timestamps import parse_timestamps

INSTANT = datetime(2024, 3, 14, 15, 9, 26)
LISTINGS = pl.DataFrame({"listing_id": [1, 2], "price": 80.0, "last_scraped": INSTANT.date()})


def parse_values(*values):
    column = pl.Series("time", values, pl.String)
    return parse_timestamps(column, parse_dates(column, "events")).to_list()


def test_common_time_formats_give_the_same_instant():
    values = [
        "2024-03-14 15:09:26",
        "2024-03-14T15:09:26Z",
        "2024-03-14 15:09:26.000000+00:00",
        "2024-03-14 15:09:26 UTC",
        "2024-03-14T16:09:26+01:00",
        "2024-03-14 07:09:26 -0800",
        "2024-03-15 00:39:26+09:30",
        "2024-03-14 17:09:26+02",
        "14/03/2024 15:09:26",
        "March 14, 2024 at 3:09:26 p.m.",
        "Thu Mar 14 2024 16:09:26 GMT+0100 (Central European Time)",
        "Thu Mar 14 15:09:26 2024",
        "1710428966",
        "1710428966000",
        "1710428966000000",
        "1710428966.0",
        "45365.6315509259",
    ]
    assert dict(zip(values, parse_values(*values), strict=True)) == dict.fromkeys(values, INSTANT)


def test_fractions_of_a_second_and_twelve_hour_clocks_are_kept():
    assert parse_values("1710428966250", "2024-03-14 15:09:26,25", "2024-03-14 12:30 AM") == [
        INSTANT.replace(microsecond=250_000),
        INSTANT.replace(microsecond=250_000),
        datetime(2024, 3, 14, 0, 30),
    ]


def test_a_date_or_an_invalid_time_has_no_timestamp():
    values = "2024-03-14 15:09:26", "2024-03-14", "2024-03-14+01:00", "2024-03-14 25:61", None
    assert parse_values(*values) == [INSTANT, None, None, None, None]
    assert parse_values("2024-03-14 00:00:00", "2024-03-15T00:00:00+01:00") == [None, None]


@pytest.mark.parametrize(
    "time_columns",
    [
        {"timestamp": ["2024-03-14 15:09:26", "2024-03-14 09:00:00"]},
        {"date": ["2024-03-14"] * 2, "event_time": ["2024-03-14 15:09:26", "2024-03-14 09:00"]},
        {"date": ["2024-03-14"] * 2, "time": ["15:09:26", "09:00"]},
    ],
)
def test_events_are_read_in_the_order_of_their_times(time_columns):
    source = pl.DataFrame({"listing_id": [1, 2], "guest_id": 7, "kind": "view", **time_columns})
    events = read_events(source, LISTINGS).rows
    assert events.select("listing_id", "timestamp").rows() == [
        (2, datetime(2024, 3, 14, 9)),
        (1, INSTANT),
    ]


def test_only_a_booking_time_becomes_the_timestamp_of_a_stay():
    source = pl.DataFrame({"listing_id": [1], "guest_id": [7], "check_in": ["2024-05-01 15:00"]})
    assert "timestamp" not in read_reviews(source, LISTINGS).rows.columns
    source = source.with_columns(booked_at=INSTANT)
    assert read_reviews(source, LISTINGS).rows["timestamp"].to_list() == [INSTANT]
