from datetime import date, timedelta

import polars as pl
import pytest

from revue_core.ingest.dates import AmbiguousDatesError, parse_dates


def test_every_format_parses_to_the_same_date():
    raw_dates = [
        *("1710000000", "1710000000.0", "1710000000000", "45360", "20240309"),
        *("Sat, 09 Mar 2024 16:00:00 GMT", "Saturday, March 9th, 2024", "Sa., 2024-03-09"),
        *("Sat Mar 9 16:00:00 UTC 2024", "Sat Mar 09 2024 23:00:00 GMT-0500 (Eastern Time)"),
        *("2024-03-09T23:30:00-05:00", "2024-03-09 00:30:00.123 +0100", "2024-03-09 11:30 PM EST"),
        *("2024-03-09Z", "2024-03-09+02:00", "2024-03-09 UTC", "2024/03/09 (Sat)", "9 March 2024"),
    ]
    parsed = parse_dates(pl.Series(raw_dates), "file")
    assert dict(zip(raw_dates, parsed, strict=True)) == dict.fromkeys(raw_dates, date(2024, 3, 9))


@pytest.mark.parametrize("date_format", ["%y/%m/%d", "%d/%m/%y", "%m/%d/%y"])
def test_year_position_is_inferred_from_many_rows(date_format):
    dates = [date(2019, 1, 1) + timedelta(days=47 * step) for step in range(40)]
    assert (
        parse_dates(pl.Series([day.strftime(date_format) for day in dates]), "file").to_list()
        == dates
    )


def test_ambiguous_year_position_raises():
    with pytest.raises(AmbiguousDatesError, match=r"year from day.*24/03/14"):
        parse_dates(pl.Series(["24/03/14", "24/09/02"]), "file")
    assert parse_dates(pl.Series(["24/03/14", "99/09/02"]), "file")[0] == date(2024, 3, 14)
