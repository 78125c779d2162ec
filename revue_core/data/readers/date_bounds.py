"""The range of plausible dates, and a table's last date, robust to a few mistyped ones."""

from datetime import date, timedelta

import polars as pl

EARLIEST_DATE = date(1990, 1, 1)
# How far in advance a stay can be booked.
MAX_YEARS_AHEAD = 3
MAX_DAYS_AHEAD = 366 * MAX_YEARS_AHEAD
# Reviews are scraped after listings, up to weeks later in a large city.
MAX_SCRAPE_DURATION = timedelta(days=31)
# The newest rows are outliers if the gap before them exceeds the span of this many earlier rows.
REFERENCE_ROW_COUNT = 30
# The outlier count is capped at the larger of these two limits.
MAX_OUTLIER_COUNT = 10
MAX_OUTLIER_FRACTION = 0.002


def get_tomorrow() -> date:
    """Return an upper bound on the current date in any time zone."""
    return date.today() + timedelta(days=1)


def find_last_plausible_date(dates: pl.Series) -> date:
    """Return the newest of `dates`, ignoring future dates and a few outliers after a long gap."""
    dates = dates.filter(dates.is_between(EARLIEST_DATE, get_tomorrow()))
    if dates.is_empty():
        return get_tomorrow()
    max_outliers = max(MAX_OUTLIER_COUNT, int(MAX_OUTLIER_FRACTION * len(dates)))
    max_outliers = min(max_outliers, len(dates) // 20)
    newest_dates = dates.top_k(max_outliers + REFERENCE_ROW_COUNT + 1).sort()
    gaps = newest_dates.shift(-1) - newest_dates
    is_before_gap = (gaps > newest_dates.diff(REFERENCE_ROW_COUNT)) & (gaps > MAX_SCRAPE_DURATION)
    return next(iter(newest_dates.filter(is_before_gap)), newest_dates[-1])
