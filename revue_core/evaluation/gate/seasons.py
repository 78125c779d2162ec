"""Detect a market's seasonal closures, so that the gate does not treat them as data loss."""

from datetime import date, timedelta

import polars as pl

from revue_core.data.columns import CHECK_IN, DATE
from revue_core.data.splits import drop_undated_stays

YEAR = timedelta(days=365)
WINDOW_DAYS = 29
# A window is closed if it has less than this fraction of the surrounding year's daily stays.
MAX_CLOSED_FRACTION = 0.2
# With a lower expected stay count, a window is too often empty by chance.
MIN_EXPECTED_STAY_COUNT = 5


def find_closed_days(stay_days: pl.Series) -> pl.Series:
    """Return the days within the range of `stay_days` that are in or next to a closure."""
    if stay_days.is_empty():
        return stay_days
    stays = stay_days.to_frame(DATE)
    days = stays.select(pl.date_range(pl.min(DATE), pl.max(DATE)).alias(DATE))
    days = days.join(stays.group_by(DATE).len(), on=DATE, how="left", maintain_order="left")
    stay_count = pl.col("len").fill_null(0)
    window_rate = stay_count.rolling_mean(WINDOW_DAYS, min_samples=1, center=True)
    yearly_rate = stay_count.rolling_mean(YEAR.days, min_samples=1, center=True)
    is_closed = (window_rate < MAX_CLOSED_FRACTION * yearly_rate) & (
        yearly_rate * WINDOW_DAYS >= MIN_EXPECTED_STAY_COUNT
    )
    # Mark every day of a closed window, to include the first and last weeks of a closure.
    in_closed_window = is_closed.cast(pl.Int8).rolling_max(WINDOW_DAYS, min_samples=1, center=True)
    return days.filter(in_closed_window > 0)[DATE]


def predict_closed_nights(stays: pl.DataFrame) -> pl.Series:
    """Return the nights on which the market was closed one year earlier."""
    night = pl.coalesce(CHECK_IN, DATE) if CHECK_IN in stays.columns else pl.col(DATE)
    # Arrivals after the newest booking are sparse because they are not booked yet.
    nights = drop_undated_stays(stays).select(night.filter(night <= pl.max(DATE))).to_series()
    return find_closed_days(nights) + YEAR


def count_stays(stays: pl.DataFrame, first_day: date, last_day: date) -> int:
    """Count the dated stays from `first_day` to `last_day`, inclusive."""
    return int(drop_undated_stays(stays)[DATE].is_between(first_day, last_day).sum())
