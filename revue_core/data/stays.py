"""Stays: the guest-listing interactions that the models are trained on."""

import polars as pl

from revue_core.data.columns import (
    BOOKING_COLUMNS,
    BOOKING_RECORD_COLUMNS,
    COMMENTS,
    DATE,
    GUEST_ID,
    LANGUAGE,
    LISTING_ID,
    OUTCOME,
    PLACEHOLDER,
    STARS,
)

# A placeholder id has at least this fraction of all stays, with the count clipped to this range.
PLACEHOLDER_STAY_FRACTION = 0.01
MIN_PLACEHOLDER_THRESHOLD = 100
MAX_PLACEHOLDER_THRESHOLD = 200
# Its stay count must also reach this multiple of the 99th percentile of stays per guest, to avoid
# false positives in a market with many frequent guests.
PLACEHOLDER_PERCENTILE_FACTOR = 10


def build_stays(scored_reviews: pl.DataFrame) -> pl.DataFrame:
    """Return one row per guest, date and listing, in that sort order, with the guest's rating."""
    key = [GUEST_ID, DATE, LISTING_ID]
    booking_columns = [name for name in BOOKING_COLUMNS if name in scored_reviews.columns]
    is_first_of_key = pl.any_horizontal(pl.col(key).ne_missing(pl.col(key).shift()))
    stays = (
        scored_reviews.select(GUEST_ID, LISTING_ID, DATE, STARS, LANGUAGE, *booking_columns)
        .sort(*key, STARS, LANGUAGE, *booking_columns, nulls_last=True)
        .filter(is_first_of_key)
    )
    is_placeholder = pl.col(GUEST_ID).is_in(find_placeholder_guests(stays).implode())
    return stays.with_columns(is_placeholder.alias(PLACEHOLDER))


def sort_chronologically(reviews: pl.DataFrame) -> pl.DataFrame:
    """Sort by date, with ties broken by value so that the source's row order has no effect."""
    optional_columns = (*BOOKING_COLUMNS, STARS, *BOOKING_RECORD_COLUMNS, OUTCOME)
    tie_breakers = [pl.col(name) for name in optional_columns if name in reviews.columns]
    if COMMENTS in reviews.columns:
        # Sorting by the text itself, instead of by its hash, would copy all of it.
        tie_breakers.insert(0, pl.col(COMMENTS).hash())
    return reviews.sort(DATE, LISTING_ID, GUEST_ID, *tie_breakers)


def find_placeholder_guests(stays: pl.DataFrame) -> pl.Series:
    """Return the sorted ids that many people share, such as "walk-in".

    Their stays are included in popularity, but excluded from guest preferences.
    """
    threshold = max(PLACEHOLDER_STAY_FRACTION * len(stays), MIN_PLACEHOLDER_THRESHOLD)
    threshold = min(threshold, MAX_PLACEHOLDER_THRESHOLD)
    stay_count = pl.col("len")
    is_outlier = stay_count >= PLACEHOLDER_PERCENTILE_FACTOR * stay_count.quantile(0.99, "lower")
    stay_counts = stays.group_by(GUEST_ID).len()
    return stay_counts.filter(stay_count >= threshold, is_outlier)[GUEST_ID].sort()
