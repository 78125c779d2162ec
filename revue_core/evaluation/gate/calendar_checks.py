"""The gate's check that the calendar is as complete as the live release's.

A night without a row counts as unavailable, so a truncated file has fewer free nights.
"""

from datetime import date, timedelta

import numpy as np
import polars as pl

from revue_core.data.calendar import NIGHTS, Calendar
from revue_core.data.columns import BOOKABLE, DATE, LAST_SCRAPED, LISTING_ID
from revue_core.data.quality_checks import CheckResult
from revue_core.evaluation.gate.live_release import select_listing_rows
from revue_core.evaluation.gate.seasons import predict_closed_nights
from revue_core.evaluation.settings import GateSettings
from revue_core.model.model import Model

CALENDAR_CHECK = "calendar_complete"
DAY = timedelta(days=1)
# The shortest plausible half-life of the free nights under ordinary bookings.
BOOKING_HALF_LIFE_DAYS = 60
# A host can block a whole listing, which is a large fraction of a small market.
MAX_BLOCKED_LISTINGS = 2
# The maximum fraction of listings without a calendar row.
MAX_UNCOVERED_FRACTION = 0.1
# The minimum sample size for comparing free nights.
MIN_FREE_NIGHT_COUNT = 100
# In a shorter calendar, many listings can be fully booked.
MIN_OPEN_NIGHT_COUNT = 90
MIN_LENGTH_FRACTION = 0.5
# Different nights are in different seasons, so their availability is compared loosely.
MIN_AVAILABILITY_FRACTION = 0.25


def check_calendar(
    model: Model, live_model: Model, shared_listings: pl.DataFrame, settings: GateSettings
) -> CheckResult:
    """Apply `compare_calendars` to the calendars of two models."""
    date_columns = [model.stays[DATE], model.events[DATE], model.features.catalogue[LAST_SCRAPED]]
    as_of_day = pl.concat(date_columns).to_frame().max().item()
    return compare_calendars(
        model.calendar, live_model.calendar, model.stays, as_of_day, shared_listings, settings
    )


def compare_calendars(
    calendar: Calendar,
    live_calendar: Calendar,
    stays: pl.DataFrame,
    as_of_day: date,
    shared_listings: pl.DataFrame,
    settings: GateSettings,
) -> CheckResult:
    """Compare the free nights of the bookable `shared_listings`, excluding seasonal closures."""
    if live_calendar.is_empty or settings.min_kept_free_nights == 0:
        return CheckResult(
            CALENDAR_CHECK, True, "The live release has no calendar, or it is not compared."
        )
    if calendar.is_empty:
        message = (
            "The source has no calendar, and the live release has one, so every query with dates "
            "would fail. Restore the calendar file."
        )
        return CheckResult(CALENDAR_CHECK, False, message)

    closed_nights = predict_closed_nights(stays)
    listings = shared_listings.filter(BOOKABLE).select(pl.col(LISTING_ID).cast(pl.String))
    nights, live_nights = _list_nights(calendar), _list_nights(live_calendar)
    first_night = _get_first_expected_night(as_of_day, nights, live_nights)
    compared_nights = _exclude_nights(live_nights.filter(live_nights >= first_night), closed_nights)
    elapsed_days = max((first_night - live_nights[0]).days, 0)
    results = [
        _check_length(nights, live_nights, closed_nights),
        _check_overlapping_nights(
            _count_free_nights(calendar, listings, compared_nights),
            _count_free_nights(live_calendar, listings, compared_nights),
            settings.min_kept_free_nights,
            elapsed_days,
        ),
    ]
    open_nights = _exclude_nights(nights, closed_nights)
    if len(open_nights) >= MIN_OPEN_NIGHT_COUNT:
        results.append(_check_blocked_listings(calendar, live_calendar, listings, settings))
    new_nights = _exclude_nights(nights.filter(nights > live_nights[-1]), closed_nights)
    if len(new_nights) > len(nights) / 2:
        results.append(_check_new_nights(calendar, live_calendar, listings, new_nights))
    if errors := [result.message for result in results if not result.passed]:
        advice = "The calendar file may be truncated, or have wrong `available` values: re-export."
        return CheckResult(CALENDAR_CHECK, False, " ".join([*errors, advice]))
    return CheckResult(CALENDAR_CHECK, True, " ".join(result.message for result in results))


def is_closed_for_season(model: Model) -> bool:
    """Return whether the calendar has no free night, and most of its nights are out of season."""
    if model.calendar.is_empty or len(model.calendar.spans):
        return False
    nights = _list_nights(model.calendar)
    return len(_exclude_nights(nights, predict_closed_nights(model.stays))) < len(nights) / 2


def _list_nights(calendar: Calendar) -> pl.Series:
    assert calendar.first_night and calendar.last_night
    return pl.date_range(calendar.first_night, calendar.last_night, eager=True)


def _exclude_nights(nights: pl.Series, excluded: pl.Series) -> pl.Series:
    return nights.filter(~nights.is_in(excluded.implode()))


def _get_first_expected_night(as_of_day: date, nights: pl.Series, live_nights: pl.Series) -> date:
    """Return the first night to compare. A shorter calendar may drop only past nights."""
    if len(nights) >= len(live_nights):
        return nights[0]
    return min(nights[0], max(as_of_day + DAY, live_nights[0]))


def _count_free_nights(calendar: Calendar, listings: pl.DataFrame, nights: pl.Series) -> np.ndarray:
    """Count, for each of `listings`, the free nights among the sorted `nights`."""
    spans = select_listing_rows(calendar.spans, listings)
    days = nights.to_physical().to_numpy()
    start_days = spans[DATE].to_physical().to_numpy()
    end_days = start_days + spans[NIGHTS].to_numpy()
    counts = days.searchsorted(end_days) - days.searchsorted(start_days)
    totals = spans.select(LISTING_ID, count=counts).group_by(LISTING_ID).sum()
    totals = listings.join(totals, on=LISTING_ID, how="left", maintain_order="left")
    return totals["count"].fill_null(0).to_numpy()


def _check_length(
    nights: pl.Series, live_nights: pl.Series, closed_nights: pl.Series
) -> CheckResult:
    """Fail if the calendar shrank, unless its end date is fixed or it omits a seasonal closure."""
    passed = (
        len(nights) >= MIN_LENGTH_FRACTION * len(live_nights)
        or nights[-1] == live_nights[-1]
        or nights[0] - DAY in closed_nights
        or nights[-1] + DAY in closed_nights
    )
    message = (
        f"The calendar covers {nights[0]} to {nights[-1]}, and the live release's "
        f"{live_nights[0]} to {live_nights[-1]}."
    )
    return CheckResult(CALENDAR_CHECK, passed, message)


def _check_overlapping_nights(
    counts: np.ndarray, live_counts: np.ndarray, min_kept_fraction: float, elapsed_days: int
) -> CheckResult:
    ignored_count = min(MAX_BLOCKED_LISTINGS, len(counts) // 3)
    # Ignore the listings that lost the most nights, since their hosts may have blocked them.
    compared_indices = np.argsort(counts - live_counts)[ignored_count:]
    counts, live_counts = counts[compared_indices], live_counts[compared_indices]
    if live_counts.sum() < MIN_FREE_NIGHT_COUNT:
        return CheckResult(
            CALENDAR_CHECK, True, "Too few of the live release's free nights remain to compare."
        )
    kept_fraction = np.minimum(counts, live_counts).sum() / live_counts.sum()
    required_fraction = min_kept_fraction * 0.5 ** (elapsed_days / BOOKING_HALF_LIFE_DAYS)
    message = (
        f"The listings keep {kept_fraction:.0%} of the live release's {live_counts.sum():,} "
        f"remaining free nights, and gate.min_kept_free_nights requires {required_fraction:.0%}."
    )
    return CheckResult(CALENDAR_CHECK, bool(kept_fraction >= required_fraction), message)


def _check_blocked_listings(
    calendar: Calendar, live_calendar: Calendar, listings: pl.DataFrame, settings: GateSettings
) -> CheckResult:
    """Fail if many listings lost all free nights, which ordinary bookings rarely cause."""
    listings = select_listing_rows(listings, live_calendar.spans)
    blocked_count = len(listings) - len(select_listing_rows(listings, calendar.spans))
    uncovered_count = int(listings[LISTING_ID].is_in(list(calendar.uncovered_ids or ())).sum())
    max_blocked_fraction = 1 - settings.min_kept_free_nights
    max_blocked_count = max(int(max_blocked_fraction * len(listings)), MAX_BLOCKED_LISTINGS)
    max_uncovered_count = max(int(MAX_UNCOVERED_FRACTION * len(listings)), MAX_BLOCKED_LISTINGS)
    message = (
        f"Of {len(listings):,} bookable listings that had a free night, {blocked_count:,} have "
        f"none and {uncovered_count:,} have no row. The limits are {max_blocked_count:,} and "
        f"{max_uncovered_count:,}."
    )
    passed = blocked_count <= max_blocked_count and uncovered_count <= max_uncovered_count
    return CheckResult(CALENDAR_CHECK, passed, message)


def _check_new_nights(
    calendar: Calendar, live_calendar: Calendar, listings: pl.DataFrame, new_nights: pl.Series
) -> CheckResult:
    """Compare availability rates, for a calendar that barely overlaps the live release's."""
    live_nights = _list_nights(live_calendar)
    free_count = int(_count_free_nights(calendar, listings, new_nights).sum())
    live_count = int(_count_free_nights(live_calendar, listings, live_nights).sum())
    expected_count = live_count * len(new_nights) // len(live_nights)
    required_count = int(MIN_AVAILABILITY_FRACTION * expected_count)
    message = (
        f"From {new_nights[0]} the listings have {free_count:,} free nights. The live release's "
        f"availability would give {expected_count:,}, and {required_count:,} are required."
    )
    passed = free_count >= required_count or expected_count < MIN_FREE_NIGHT_COUNT
    return CheckResult(CALENDAR_CHECK, passed, message)
