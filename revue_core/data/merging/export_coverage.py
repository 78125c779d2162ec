"""Infer the period that a source covers from its rows and from the earlier stays that it lacks.

An export may be filtered on booking date, check-in or check-out, and the filter is not recorded. A
stay is covered only if it is in the source's range on all three, since deletion is irreversible.
"""

import numpy as np
import polars as pl

from revue_core.data.columns import CHECK_IN, CHECK_OUT, DATE, GUEST_ID, LISTING_ID, UNDATED

ROW_INDEX = "row_index"
START_DATE = "start_date"
STAY_KEY = [GUEST_ID, LISTING_ID, DATE, START_DATE]
# At most this fraction of a source's rows, at each end, are outliers beyond its export window.
MAX_OUTLIER_FRACTION = 0.1
# Rows are outliers if their date range has more than this many missing stays per row.
MISSING_STAYS_PER_OUTLIER = 2
# Up to MAX_ISOLATED_ROWS rows are also outliers if over ISOLATION_DAYS from all other rows.
MAX_ISOLATED_ROWS = 5
ISOLATION_DAYS = 90
# A period without rows is a coverage gap above this length, given this many missing stays.
MIN_GAP_DAYS = 30
MIN_GAP_STAYS = 10
# The longest typical lead time, from booking to check-in.
MAX_LEAD_DAYS = 365


def select_stay_keys(reviews: pl.DataFrame) -> pl.DataFrame:
    """Select each row's index, ids and dates. `date` is null where it was imputed."""
    optional_dtypes = {CHECK_IN: pl.Date, CHECK_OUT: pl.Date, UNDATED: pl.Boolean}
    null_columns = [
        pl.lit(None, dtype).alias(name)
        for name, dtype in optional_dtypes.items()
        if name not in reviews
    ]
    return reviews.with_columns(null_columns).select(
        pl.row_index(ROW_INDEX),
        GUEST_ID,
        LISTING_ID,
        pl.when(pl.col(UNDATED).ne_missing(True)).then(DATE),
        pl.coalesce(CHECK_IN, DATE).alias(START_DATE),
        CHECK_IN,
        CHECK_OUT,
    )


def select_booking_key(bookings: pl.DataFrame) -> pl.Series:
    """Return the ids and dates that identify each booking if it has no `booking_id`.

    An undated booking has the key that it will have once it is dated by its check-in.
    """
    keys = select_stay_keys(bookings)
    ids = pl.col(GUEST_ID, LISTING_ID).cast(pl.String)
    return keys.select(pl.struct(ids, pl.coalesce(DATE, START_DATE), START_DATE)).to_series()


def subtract_stays(stays: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `stays` whose `STAY_KEY` is not in `others`."""
    return stays.join(others, on=STAY_KEY, how="anti", nulls_equal=True)


def infer_coverage(source: pl.DataFrame, missing: pl.DataFrame) -> pl.Expr:
    """Build a predicate for the period that `source` covers, given the stays `missing` from it.

    Both frames, and the predicate's input, are results of `select_stay_keys`.
    """
    conditions = [pl.col(START_DATE).is_not_null()]
    if _lacks_booking_dates(source):
        # A filter on booking date would omit early bookings for the first check-in dates.
        check_in_days = _sort_days(source[CHECK_IN])
        margin_days = min(MAX_LEAD_DAYS, (check_in_days[-1] - check_in_days[0]) // 2)
        conditions.append(pl.col(START_DATE).to_physical() > check_in_days[0] + margin_days)
    for column in (DATE, START_DATE, CHECK_OUT):
        source_days, missing_days = _sort_days(source[column]), _sort_days(missing[column])
        if not (len(source_days) and len(missing_days)):
            continue
        day = pl.col(column).to_physical()
        first_day = _find_lower_bound(source_days, missing_days)
        # The upper bound is the lower bound of the negated days.
        last_day = -_find_lower_bound(-source_days[::-1], -missing_days[::-1])
        is_inside = day.is_between(first_day, last_day, closed="none")
        is_in_gap = day.is_in(_find_gap_days(source_days, missing_days).implode())
        conditions.append((is_inside & ~is_in_gap).fill_null(True))
    return pl.all_horizontal(conditions)


def is_late_outlier(dates: pl.Series) -> pl.Expr:
    """Test whether `date` is an isolated late outlier in `dates`, which suggests a typo."""
    days = _sort_days(dates)
    if outlier_count := _count_isolated_rows(-days[::-1]):
        return (pl.col(DATE).to_physical() >= days[-outlier_count]).fill_null(False)
    return pl.lit(False)


def _lacks_booking_dates(source: pl.DataFrame) -> bool:
    """Return whether `source` has check-in dates, and `date` never differs from them."""
    return source[CHECK_IN].count() > 0 and not (source[DATE] != source[CHECK_IN]).any()


def _sort_days(dates: pl.Series) -> np.ndarray:
    return dates.drop_nulls().to_physical().sort().to_numpy()


def _find_lower_bound(source_days: np.ndarray, missing_days: np.ndarray) -> float:
    """Return the window's first day, or -inf. It is exclusive, as that day may be partial."""
    max_outliers = max(int(MAX_OUTLIER_FRACTION * len(source_days)), 1)
    candidates = source_days[_count_isolated_rows(source_days) :][: max_outliers + 1]
    # Prefer the bound that puts most missing stays outside the window, for the fewest outliers.
    explained_counts = missing_days.searchsorted(candidates)
    scores = explained_counts - MISSING_STAYS_PER_OUTLIER * np.arange(len(candidates))
    first_day = candidates[scores.argmax()]
    return float(first_day) if missing_days[0] <= first_day else -np.inf


def _count_isolated_rows(days: np.ndarray) -> int:
    """Count the first `days` that precede a gap of over `ISOLATION_DAYS`."""
    max_count = min(MAX_ISOLATED_ROWS, int(MAX_OUTLIER_FRACTION * len(days)))
    gap_indices = np.flatnonzero(np.diff(days[: max_count + 1]) > ISOLATION_DAYS)
    return int(gap_indices[-1]) + 1 if len(gap_indices) else 0


def _find_gap_days(source_days: np.ndarray, missing_days: np.ndarray) -> pl.Series:
    """Return the days, both ends included, of each gap between two windows of one source."""
    days = np.unique(source_days)
    starts, ends = days[:-1], days[1:]
    missing_counts = missing_days.searchsorted(ends) - missing_days.searchsorted(starts, "right")
    is_gap = (ends - starts > MIN_GAP_DAYS) & (missing_counts >= MIN_GAP_STAYS)
    gaps = zip(starts[is_gap], ends[is_gap], strict=True)
    return pl.Series([day for start, end in gaps for day in range(start, end + 1)], dtype=pl.Int32)
