"""Point-in-time seasonality: the months that each listing is stayed in, and when they are booked.

A listing's *lift* for a month is its share of that month's check-ins, divided by its share of all
check-ins. It is estimated by empirical Bayes, so it is close to 1 in a market without seasons.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from revue_core.data.columns import NEIGHBOURHOOD, PROPERTY_TYPE, ROOM_TYPE
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.requested_trips import get_check_in_days

MONTH_COUNT = 12
DAYS_PER_YEAR = 365.2425
# A table is built from the stays before a multiple of this many days, and serves until the next.
TABLE_PERIOD_DAYS = 30
# Booking days are binned by their position in the year.
BIN_COUNT = 73
DAYS_PER_BIN = DAYS_PER_YEAR / BIN_COUNT
BINS_AHEAD = (np.arange(BIN_COUNT) - np.arange(BIN_COUNT)[:, None]) % BIN_COUNT
"""`BINS_AHEAD[a, b]` is the number of bins from bin `a` forward to bin `b`."""
MIN_LIFT = 0.01
# Groups that expect more check-ins than this in a month count equally in a variance estimate.
VARIANCE_PSEUDO_COUNT = 10
# The side of an area's grid cell, as a fraction of the market's `long_distance_km`.
CELL_SIZE_FRACTION = 0.25
# The decay of future bookings: those of a visitor on the site, and a past guest's next.
COMING_HALF_LIFE_DAYS = 30
LATER_HALF_LIFE_DAYS = 90
# The decay of past bookings, as in the feature `demand_90d`.
RECENT_HALF_LIFE_DAYS = 90

_IDENTITY = np.eye(MONTH_COUNT, dtype=np.float32)
MONTH_KERNEL = (2 * _IDENTITY + np.roll(_IDENTITY, 1, 0) + np.roll(_IDENTITY, -1, 0)) / 4
"""Row `m` spreads a check-in of month `m` over that month and its two neighbours."""


@dataclass(frozen=True, repr=False)
class SeasonTable:
    """A market's seasons. The last axis of each array is the month of check-in."""

    lifts: np.ndarray
    """Per listing: its lifts."""
    month_fractions: np.ndarray
    """The distribution of all check-ins."""
    booking_fractions: np.ndarray
    """Per bin: the fraction of each month's check-ins that is booked in it. Columns sum to 1."""
    coming_months: np.ndarray
    """Per bin: the distribution of the bookings of the next weeks, which is the coming season."""
    later_months: np.ndarray
    """Per bin: the distribution of the bookings of the next months."""
    recent_months: np.ndarray
    """Per bin: the distribution of the bookings that decayed popularity counts."""


def to_months(days: np.ndarray) -> np.ndarray:
    """Convert day numbers to months, of which January is 0."""
    return _count_months(days) % MONTH_COUNT


def to_year_bins(days: np.ndarray) -> np.ndarray:
    """Convert day numbers to their position in the year, from 0 to `BIN_COUNT - 1`."""
    return (days / DAYS_PER_BIN).astype(np.int64) % BIN_COUNT


def iter_table_periods(
    dataset: InteractionDataset, as_of_days: np.ndarray
) -> Iterator[tuple[int, np.ndarray | slice]]:
    """Yield each distinct period of `as_of_days`, with a selection of the queries in it."""
    periods = np.minimum(as_of_days, dataset.as_of_day) // TABLE_PERIOD_DAYS
    distinct_periods = set(periods.tolist())
    for period in distinct_periods:
        yield period, slice(None) if len(distinct_periods) == 1 else periods == period


def get_serving_table(dataset: InteractionDataset) -> SeasonTable:
    """Return the table as of `dataset.as_of_day`."""
    return dataset.derived(build_season_table, dataset.as_of_day // TABLE_PERIOD_DAYS)


def build_season_table(dataset: InteractionDataset, period: int) -> SeasonTable:
    """Build the table of the dated stays that were booked before the start of `period`."""
    stays = dataset.derived(_index_stays)
    stay_count = int(stays.booking_days.searchsorted(period * TABLE_PERIOD_DAYS))
    bookings = _count_bookings_per_bin(stays, stay_count, period * TABLE_PERIOD_DAYS)
    month_fractions = _normalise(bookings.sum(axis=0))

    def average_months(bin_offsets: np.ndarray, half_life_days: float) -> np.ndarray:
        return _normalise(np.exp2(bin_offsets * -DAYS_PER_BIN / half_life_days) @ bookings)

    lifts = _estimate_lifts(dataset, stays, stay_count, period)
    return SeasonTable(
        lifts=np.maximum(lifts / (lifts @ month_fractions)[:, None], MIN_LIFT),
        month_fractions=month_fractions,
        booking_fractions=_normalise(bookings.T).T,
        coming_months=average_months(BINS_AHEAD, COMING_HALF_LIFE_DAYS),
        later_months=average_months(BINS_AHEAD, LATER_HALF_LIFE_DAYS),
        recent_months=average_months(BINS_AHEAD.T, RECENT_HALF_LIFE_DAYS),
    )


@dataclass(frozen=True, repr=False)
class _IndexedStays:
    """The dated stays, in the order of their booking days."""

    booking_days: np.ndarray
    lead_days: np.ndarray
    slots: np.ndarray
    """The month of check-in, plus 12 in an odd year. The two halves are independent samples."""
    listing_slots: np.ndarray
    """`24 * listing_index + slot`."""
    bin_months: np.ndarray
    """`12 * bin + month`, of the booking day and the check-in."""


def _index_stays(dataset: InteractionDataset) -> _IndexedStays:
    # A stable sort of 16-bit integers is a radix sort.
    order = dataset.stay_days.astype(np.uint16).argsort(kind="stable")
    order = order[dataset.stay_is_dated[order]]
    booking_days = dataset.stay_days[order]
    check_in_days = dataset.derived(get_check_in_days)[order]
    slots = _count_months(check_in_days) % (2 * MONTH_COUNT)
    return _IndexedStays(
        booking_days,
        lead_days=check_in_days - booking_days,
        slots=slots.astype(np.int8),
        listing_slots=2 * MONTH_COUNT * dataset.stay_listing_indices[order] + slots,
        bin_months=(MONTH_COUNT * to_year_bins(booking_days) + slots % MONTH_COUNT).astype(
            np.int16
        ),
    )


def _count_bookings_per_bin(stays: _IndexedStays, stay_count: int, end_day: int) -> np.ndarray:
    """Return the mean number of bookings per day, of shape (bins, months of check-in)."""
    if not stay_count:
        return np.ones((BIN_COUNT, MONTH_COUNT))
    counts = np.bincount(stays.bin_months[:stay_count], minlength=BIN_COUNT * MONTH_COUNT)
    observed_days = np.arange(stays.booking_days[0], end_day)
    day_counts = np.bincount(to_year_bins(observed_days), minlength=BIN_COUNT)
    rates = counts.reshape(BIN_COUNT, MONTH_COUNT) / np.maximum(day_counts, 1)[:, None]
    # Impute the part of the year that the data does not cover, at the mean rate and lead time.
    (missing_bins,) = np.nonzero(day_counts == 0)
    check_in_days = (missing_bins + 0.5) * DAYS_PER_BIN + stays.lead_days[:stay_count].mean()
    rates[missing_bins, to_months(check_in_days)] = stay_count / len(observed_days)
    return rates + 1e-9


def _estimate_lifts(
    dataset: InteractionDataset, stays: _IndexedStays, stay_count: int, period: int
) -> np.ndarray:
    """Multiply a factor per kind, per area and per listing, each fitted to the residual so far."""
    shape = dataset.listing_count, 2, MONTH_COUNT
    counts = np.bincount(stays.listing_slots[:stay_count], minlength=np.prod(shape))
    observed = counts.reshape(shape).astype(np.float32)
    totals = observed.sum(axis=2, keepdims=True)
    exposures = _count_market_stays_since_opening(dataset, stays, stay_count, period).reshape(shape)
    lifts = np.ones((dataset.listing_count, MONTH_COUNT), np.float32)

    def compute_expected() -> np.ndarray:
        return totals * _normalise(exposures * lifts[:, None])

    for group_ids in dataset.derived(_group_listings):
        lifts *= _estimate_group_ratios(observed, compute_expected(), group_ids)
    # One listing has few stays per month, so its neighbouring months are pooled.
    window = 2 * MONTH_KERNEL
    listing_ids = np.arange(dataset.listing_count)
    return lifts * _estimate_group_ratios(
        observed @ window, compute_expected() @ window, listing_ids
    )


def _count_market_stays_since_opening(
    dataset: InteractionDataset, stays: _IndexedStays, stay_count: int, period: int
) -> np.ndarray:
    """Count per listing and slot the market's stays since the period of the listing's first.

    This is the listing's exposure: the months before it opened are not its off season.
    """
    slot_count = 2 * MONTH_COUNT
    periods = stays.booking_days[:stay_count] // TABLE_PERIOD_DAYS
    keys = periods * slot_count + stays.slots[:stay_count]
    counts = np.bincount(keys, minlength=(period + 1) * slot_count).reshape(-1, slot_count)
    counts_since = counts[::-1].cumsum(axis=0, dtype=np.float32)[::-1]
    return counts_since[np.minimum(dataset.first_review_day // TABLE_PERIOD_DAYS, period)]


def _estimate_group_ratios(
    observed: np.ndarray, expected: np.ndarray, group_ids: np.ndarray
) -> np.ndarray:
    """Return the posterior mean of `observed / expected` for each listing's group and month.

    The variance of the gamma prior is the covariance of the residuals of a group's samples, each
    of which is one listing in odd or in even years. So a pattern counts only if it recurs at other
    listings or in other years, unlike a burst of stays or a listing that was closed for a while.

    Args:
        observed: Check-in counts, of shape (listings, 2, months).
        expected: Their expected values, of the same shape.
        group_ids: Each listing's group.
    """
    keys = (group_ids[:, None] * MONTH_COUNT + np.arange(MONTH_COUNT)).ravel()

    def sum_per_group(values: np.ndarray) -> np.ndarray:
        return np.bincount(keys, (values[:, 0] + values[:, 1]).ravel())

    residuals = observed - expected
    group_residuals, residual_squares = sum_per_group(residuals), sum_per_group(residuals**2)
    group_expected, expected_squares = sum_per_group(expected), sum_per_group(expected**2)
    weights = (group_expected + VARIANCE_PSEUDO_COUNT) ** -2
    covariance = weights @ (group_residuals**2 - residual_squares)
    scale = weights @ (group_expected**2 - expected_squares)
    if min(covariance, scale) < 1e-4:
        return np.ones(1, np.float32)
    variance = covariance / scale
    # The noise variance relative to a Poisson count's.
    dispersion = (
        weights @ (residual_squares - variance * expected_squares) / (weights @ group_expected)
    )
    pseudo_count = max(dispersion, 1) / variance
    ratios = 1 + group_residuals / (group_expected + pseudo_count)
    return ratios.astype(np.float32).reshape(-1, MONTH_COUNT)[group_ids]


def _group_listings(dataset: InteractionDataset) -> list[np.ndarray]:
    """Return the listings' group ids by kind, neighbourhood, grid cell, and kind within a cell."""
    cells = dataset.position_km / (CELL_SIZE_FRACTION * dataset.long_distance_km)
    listings = dataset.features.catalogue.select(
        pl.col(ROOM_TYPE, PROPERTY_TYPE, NEIGHBOURHOOD).cast(pl.String),
        east=np.floor(cells.real),
        north=np.floor(cells.imag),
    )
    kind, cell = [ROOM_TYPE, PROPERTY_TYPE], ["east", "north"]
    return [
        listings.select(pl.struct(columns).rank("dense").cast(pl.Int64) - 1).to_series().to_numpy()
        for columns in (kind, [NEIGHBOURHOOD], cell, kind + cell)
    ]


def _count_months(days: np.ndarray) -> np.ndarray:
    """Convert day numbers to months since January 1970."""
    return days.astype(np.int64).view("datetime64[D]").astype("datetime64[M]").view(np.int64)


def _normalise(weights: np.ndarray) -> np.ndarray:
    """Scale the last axis to sum to 1. All-zero rows stay zero."""
    totals = weights.sum(axis=-1, keepdims=True)
    return (weights / np.maximum(totals, 1e-20)).astype(np.float32, copy=False)
