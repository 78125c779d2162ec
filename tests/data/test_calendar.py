from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from revue_core.common import serialization
from revue_core.common.errors import QueryError, SourceError
from revue_core.data.calendar import Calendar
from revue_core.data.dump import read_calendar, read_listings

FIRST_NIGHT = date(2025, 3, 1)
NIGHT_COUNT = 20
DEFAULT_MIN_NIGHTS = 2


def get_date(offset):
    return FIRST_NIGHT + timedelta(days=int(offset))


def build_listings(listing_ids):
    columns = {"id": listing_ids, "lat": 1, "lng": 2, "min_stay": DEFAULT_MIN_NIGHTS}
    return read_listings(pl.DataFrame(columns)).rows


@pytest.mark.parametrize("ids", [[1, 2, 3, 4], ["007", "7", "a", "b"]])
def test_availability_matches_a_brute_force_check_of_the_rows(tmp_path, ids):
    """The rows are in random order, and some nights have no row or several."""
    rng = np.random.default_rng(0)
    row_count = 150
    rows = pl.DataFrame(
        {
            "listing_id": pl.Series(ids).gather(rng.integers(3, size=row_count)),
            "date": [get_date(offset) for offset in rng.integers(NIGHT_COUNT, size=row_count)],
            "available": rng.choice(["t", "f"], row_count, p=(0.93, 0.07)),
            "minimum_nights": rng.choice([1, 1, 1, 3, None], row_count).tolist(),
            "maximum_nights": rng.choice([4, 2**31 - 1, None], row_count).tolist(),
        }
    )
    rows.with_columns(pl.col("date").dt.strftime("%d/%m/%Y")).write_csv(tmp_path / "calendar.csv")
    serialization.save_artefact(read_calendar(tmp_path, build_listings(ids)), tmp_path / "saved")
    calendar = serialization.load_artefact(Calendar, tmp_path / "saved")
    rows_by_night = rows.rows_by_key(["listing_id", "date"])

    def is_available(listing_id, start, length):
        for offset in range(start, start + length):
            night_rows = rows_by_night.get((listing_id, get_date(offset)), [])
            if {available for available, _, _ in night_rows} != {"t"}:
                return False
        return all(
            (min_nights or DEFAULT_MIN_NIGHTS) <= length <= (max_nights or length)
            for _, min_nights, max_nights in rows_by_night[listing_id, get_date(start)]
        )

    query_ids = pl.Series(ids[::-1])
    available_count = 0
    for start in range(NIGHT_COUNT):
        for length in range(1, NIGHT_COUNT - start + 1):
            actual = calendar.is_available(query_ids, get_date(start), get_date(start + length))
            expected = [is_available(listing_id, start, length) for listing_id in query_ids]
            assert actual.tolist() == expected
            available_count += actual.sum()
    assert available_count > 30


def test_dates_outside_the_calendar_raise():
    dates = [*map(get_date, range(NIGHT_COUNT)), date(2052, 3, 1)]
    rows = pl.DataFrame({"listing_id": 1, "date": dates, "available": True})
    calendar = read_calendar(rows, build_listings([1]))
    assert calendar.is_available(pl.Series([1]), FIRST_NIGHT, get_date(NIGHT_COUNT)).all()
    for start, end in ((-1, 3), (5, NIGHT_COUNT + 1)):
        with pytest.raises(QueryError, match="2025-03-01 to 2025-03-20"):
            calendar.is_available(pl.Series([1]), get_date(start), get_date(end))
    with pytest.raises(QueryError, match="need a calendar"):
        Calendar.create_empty().is_available(pl.Series([1]), FIRST_NIGHT, get_date(1))


def test_calendar_is_run_length_encoded_and_may_be_fully_booked():
    dates = list(map(get_date, range(365)))
    rows = pl.DataFrame({"listing_id": 1, "date": dates, "available": "t"})
    assert len(read_calendar(rows, build_listings([1])).spans) == 1
    fully_booked = read_calendar(rows.with_columns(available=pl.lit("f")), build_listings([1]))
    assert not fully_booked.is_available(pl.Series([1]), FIRST_NIGHT, get_date(2)).any()
    with pytest.raises(SourceError, match="different cities"):
        read_calendar(rows, build_listings([2]))
