"""How well listings suit a query's trip: its dates or the coming season, and its party size.

A fit is a log lift. It is the log ratio of a listing's probability given the trip to its
probability for any trip, so it adds to a score in log odds.
"""

import numpy as np

from revue_core.data.columns import ACCOMMODATES, CHECK_IN, PARTY_SIZE
from revue_core.features.guest_histories import GuestHistories
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.query_context import QueryContext
from revue_core.features.seasonality import (
    MONTH_COUNT,
    MONTH_KERNEL,
    TABLE_PERIOD_DAYS,
    SeasonTable,
    build_season_table,
    iter_table_periods,
    to_months,
    to_year_bins,
)

# Larger parties and capacities are clipped to this size. The size 0 stands for an unknown one.
MAX_PARTY_SIZE = 40
# The prior of a capacity's party sizes: a pseudo-count of stays, uniform up to the capacity, and
# with this relative weight above it.
PARTY_PSEUDO_COUNT = 20
OVER_CAPACITY_WEIGHT = 0.01
# The pseudo-count of stays, spread like the market's, that smooths a guest's months of travel.
GUEST_MONTH_PSEUDO_COUNT = 0.5

_ONE_HOT_MONTHS = np.eye(MONTH_COUNT, dtype=np.float32)


def compute_trip_fit(
    dataset: InteractionDataset,
    as_of_days: np.ndarray,
    context: QueryContext,
    listing_indices: np.ndarray,
) -> np.ndarray:
    """Return the season fit plus the party fit. See `compute_season_fit`."""
    arguments = dataset, as_of_days, context, listing_indices
    return compute_season_fit(*arguments) + compute_party_fit(*arguments)


def compute_season_fit(
    dataset: InteractionDataset,
    as_of_days: np.ndarray,
    context: QueryContext,
    listing_indices: np.ndarray,
) -> np.ndarray:
    """Return the fit to the requested month or the coming season, shaped as `listing_indices`.

    Args:
        dataset: The market's interactions.
        as_of_days: The day of each query.
        context: What each query gives.
        listing_indices: Of shape (queries, listings).
    """
    fits = np.empty(listing_indices.shape, np.float32)
    for period, rows in iter_table_periods(dataset, as_of_days):
        table = dataset.derived(build_season_table, period)
        months = get_requested_months(table, as_of_days[rows], context.check_in_days[rows])
        fits[rows] = compute_log_lifts(table, months[:, :, None], listing_indices[rows])[:, :, 0]
    return fits


def get_requested_months(
    table: SeasonTable, as_of_days: np.ndarray, check_in_days: np.ndarray
) -> np.ndarray:
    """Return each query's distribution of check-in months: its own month, or the coming season."""
    months = table.coming_months[to_year_bins(as_of_days)]
    has_dates = ~np.isnan(check_in_days)
    if has_dates.any():
        months[has_dates] = _ONE_HOT_MONTHS[to_months(check_in_days[has_dates])]
    return months


def compute_log_lifts(
    table: SeasonTable, months: np.ndarray, listing_indices: np.ndarray
) -> np.ndarray:
    """Return the log mean lifts, of shape (queries, listings, distributions).

    Args:
        table: The seasons as of the queries.
        months: Distributions of check-in months, of shape (queries, months, distributions).
        listing_indices: Of shape (queries, listings).
    """
    return np.log(table.lifts.take(listing_indices, axis=0) @ months)


def compute_party_fit(
    dataset: InteractionDataset,
    as_of_days: np.ndarray,
    context: QueryContext,
    listing_indices: np.ndarray,
) -> np.ndarray:
    """Return the party fit, or 0 without a party or a capacity. See `compute_season_fit`."""
    fits = np.zeros(listing_indices.shape, np.float32)
    if not (context.party_sizes > 0).any():
        return fits
    party_sizes = _clip_sizes(context.party_sizes)[:, None]
    capacities = dataset.derived(_get_clipped_capacities).take(listing_indices)
    for period, rows in iter_table_periods(dataset, as_of_days):
        fits[rows] = dataset.derived(_build_party_table, period)[
            capacities[rows], party_sizes[rows]
        ]
    return fits


def count_guest_months(dataset: InteractionDataset, histories: GuestHistories) -> np.ndarray:
    """Count each guest's check-ins per month, each spread over the neighbouring months too.

    If the source has check-in dates, a stay without one is skipped: its date is that of booking.
    """
    if CHECK_IN in dataset.derived(get_stay_columns):
        days = np.fmax(histories.numbers(CHECK_IN), 0)
    else:
        days = histories.records.days[histories.record_indices] * histories.has_real_dates
    return histories.pool_weighted((days > 0).astype(np.float32), MONTH_KERNEL[to_months(days)])


def estimate_guest_months(table: SeasonTable, month_counts: np.ndarray) -> np.ndarray:
    """Return each guest's distribution of check-in months, from `count_guest_months`."""
    counts = month_counts + GUEST_MONTH_PSEUDO_COUNT * table.month_fractions
    return counts / counts.sum(axis=1, keepdims=True)


def get_stay_columns(dataset: InteractionDataset) -> set[str]:
    return set(dataset.stays.columns)


def _build_party_table(dataset: InteractionDataset, period: int) -> np.ndarray:
    """Return `log(P(party | capacity) / P(party))`, indexed by capacity and party size."""
    size_count = MAX_PARTY_SIZE + 1
    capacities = dataset.derived(_get_clipped_capacities)
    is_past = dataset.stay_days < period * TABLE_PERIOD_DAYS
    party_sizes = _clip_sizes(dataset.stay_records.get_numeric_column(PARTY_SIZE)[is_past])
    keys = size_count * capacities[dataset.stay_listing_indices[is_past]] + party_sizes
    counts = np.bincount(keys, minlength=size_count**2).reshape(size_count, size_count)[1:, 1:]
    prior = np.where(np.tri(MAX_PARTY_SIZE, dtype=bool), 1, OVER_CAPACITY_WEIGHT)
    weights = counts + PARTY_PSEUDO_COUNT * prior / prior.sum(axis=1, keepdims=True)
    probabilities = weights / weights.sum(axis=1, keepdims=True)
    listing_counts = np.bincount(capacities, minlength=size_count)[1:] + 1e-9
    marginals = np.average(probabilities, axis=0, weights=listing_counts)
    return np.pad(np.log(probabilities / marginals, dtype=np.float32), (1, 0))


def _get_clipped_capacities(dataset: InteractionDataset) -> np.ndarray:
    return _clip_sizes(dataset.features.catalogue[ACCOMMODATES].cast(float).to_numpy())


def _clip_sizes(sizes: np.ndarray) -> np.ndarray:
    """Convert `sizes` to indices of the party table. `fmax` maps NaN to 0."""
    return np.minimum(np.fmax(sizes, 0), MAX_PARTY_SIZE).astype(np.int64)
