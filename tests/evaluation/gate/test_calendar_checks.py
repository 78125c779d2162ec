from datetime import date, timedelta

import polars as pl
import pytest

from revue_core.data.calendar import Calendar
from revue_core.data.events import create_empty_events
from tests.evaluation.gate.gate_helpers import (
    DATE,
    ROW_INDEX,
    advance_stays,
    get_failures,
    publish_model,
    replace_calendar,
    replace_unchecked,
    select_days,
)

IS_WINTER = DATE.dt.month().is_in([11, 12, 1, 2, 3, 4])

CALENDAR_ERRORS = {
    "first fifth of the rows": lambda rows: rows.head(len(rows) // 5),
    "first half of the rows": lambda rows: rows.head(len(rows) // 2),
    "without the last listings": lambda rows: rows.head(len(rows) * 17 // 20),
    "random fifth of the rows": lambda rows: rows.sample(fraction=0.2, seed=0),
    "first fifth of the dates": lambda rows: rows.sort("date").head(len(rows) // 5),
    "last fifth of the dates": lambda rows: rows.sort("date").tail(len(rows) // 5),
    "all unavailable": lambda rows: rows.with_columns(available=False),
    "inverted": lambda rows: rows.with_columns(~pl.col("available")),
}


@pytest.mark.parametrize("error", CALENDAR_ERRORS)
def test_incomplete_calendar_is_rejected(lake, live_model, all_nights, error):
    rows = CALENDAR_ERRORS[error](select_days(all_nights, 2, 181))
    failures = get_failures(lake, replace_calendar(live_model, rows))
    assert ("something_bookable" in failures) == (error == "all unavailable")
    assert "calendar file" in failures["calendar_complete"]


def test_missing_calendar_is_rejected(lake, live_model):
    candidate = replace_unchecked(live_model, calendar=Calendar.create_empty())
    assert list(get_failures(lake, candidate)) == ["calendar_complete"]
    assert not get_failures(lake, candidate, min_kept_free_nights=0)


@pytest.mark.parametrize("error", [name for name in CALENDAR_ERRORS if "fifth" in name])
def test_truncated_calendar_is_rejected_without_overlapping_nights(
    lake, live_model, all_nights, error
):
    events = live_model.events.with_columns(DATE + timedelta(200))
    model = advance_stays(live_model, 200)
    model = replace_unchecked(model, events=pl.concat([live_model.events, events]))
    rows = select_days(all_nights, 201, 380)
    assert not get_failures(lake, replace_calendar(model, rows))
    truncated_model = replace_calendar(model, CALENDAR_ERRORS[error](rows))
    assert list(get_failures(lake, truncated_model)) == ["calendar_complete"]


def test_new_bookings_blocked_listings_and_a_fixed_end_date_pass(lake, live_model, all_nights):
    is_booked = (ROW_INDEX % 3 == 0) | (pl.col("listing_id").rank("dense") <= 2)
    rows = select_days(all_nights, 31, 180).with_columns(pl.col("available") & ~is_booked)
    assert not get_failures(lake, replace_calendar(advance_stays(live_model, 30), rows))


def test_seasonal_market_may_close_its_calendar_for_the_winter(demo_model, all_nights, tmp_path):
    model = advance_stays(demo_model, 120)
    model = replace_unchecked(model, stays=model.stays.filter(~IS_WINTER))
    rows = select_days(all_nights, 121, 300)
    publish_model(tmp_path, replace_calendar(model, rows))
    closed_rows = rows.with_columns(pl.col("available") & ~IS_WINTER)
    assert not get_failures(tmp_path, replace_calendar(model, closed_rows))
    assert not get_failures(
        tmp_path, replace_calendar(model, closed_rows.filter(date(2026, 1, 1) < DATE))
    )


def test_calendar_truncated_in_listing_order_is_rejected_months_later(
    live_model, all_nights, tmp_path
):
    model = replace_unchecked(live_model, events=create_empty_events())
    publish_model(tmp_path, model)
    rows = select_days(all_nights, 91, 270)
    candidate = replace_calendar(advance_stays(model, 90), rows.head(len(rows) // 2))
    assert list(get_failures(tmp_path, candidate)) == ["calendar_complete"]


def test_first_calendar_without_free_nights_passes_only_out_of_season(
    demo_model, all_nights, tmp_path
):
    rows = select_days(all_nights, 125, 290).with_columns(available=False)
    model = replace_calendar(advance_stays(demo_model, 120), rows)
    assert list(get_failures(tmp_path, model)) == ["something_bookable"]
    assert not get_failures(
        tmp_path, replace_unchecked(model, stays=model.stays.filter(~IS_WINTER))
    )
