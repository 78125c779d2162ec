"""Parse a booking's dates, party size, price and rating."""

from collections.abc import Callable
from datetime import date, timedelta

import polars as pl

from revue_core.data import columns as c
from revue_core.data.readers.booking_prices import parse_nightly_price
from revue_core.data.readers.booking_statuses import COMPLETED_STATUS
from revue_core.data.readers.date_bounds import (
    EARLIEST_DATE,
    MAX_DAYS_AHEAD,
    MAX_YEARS_AHEAD,
    find_last_plausible_date,
    get_tomorrow,
)
from revue_core.data.readers.raw_table import RawTable
from revue_core.ingest import values
from revue_core.ingest.dates import parse_dates
from revue_core.ingest.timestamps import parse_timestamps

# An estimate of the export date is used only if at most this fraction of rows is dated after it.
MAX_UPCOMING_FRACTION = 0.25


def parse_booking_columns(
    table: RawTable, listings: pl.DataFrame, is_accepted: pl.Series
) -> pl.DataFrame:
    """Return `date`, the earliest known date of each booking, and each non-empty optional column.

    For an upcoming booking with no booking date, impute the export date and set `undated`.
    `is_accepted` masks the rows that have no rejection reason so far.
    """
    generic_dates, booking_dates, check_in, check_out = _parse_date_columns(table)
    dates = _select_earliest_dates(generic_dates, booking_dates, check_in)
    export_date = _infer_export_date(
        dates.filter(is_accepted),
        table["status"].filter(is_accepted),
        listings,
        has_booking_dates=booking_dates.count() > 0,
    )
    is_plausible = dates <= get_tomorrow() + timedelta(days=MAX_DAYS_AHEAD)
    is_undated = (is_plausible & (dates > export_date)).fill_null(False)
    dates = dates.clip(upper_bound=export_date).zip_with(is_undated, dates)

    # Without a check-in column, `date` is the check-in if other columns describe a stay.
    if not check_in.count() and (
        (dates != generic_dates).any() or check_out.count() or table.has_values("nights")
    ):
        check_in = generic_dates
    nights = _mask_non_positive((check_out - check_in).dt.total_days())
    nights = nights.fill_null(_parse_count(table, "nights"))
    nights = nights.set((nights > MAX_DAYS_AHEAD).fill_null(False), None)
    if check_in.count():
        check_out = pl.select(pl.lit(check_in) + pl.duration(days=pl.lit(nights))).to_series()

    person_count = _parse_count(table, "adults") + _parse_count(table, "children").fill_null(0)
    stars = _parse_column(table, c.STARS, values.parse_ratings)
    nightly_price = parse_nightly_price(table, nights, listings)
    total_price = values.parse_prices(table["total_paid"], False, table.source_label)
    optional_columns = [
        booking_dates.alias(c.BOOKED_ON),
        total_price.fill_null(nightly_price * nights.fill_null(1)).alias(c.REVENUE),
        check_in.alias(c.CHECK_IN),
        check_out.alias(c.CHECK_OUT),
        _parse_count(table, c.PARTY_SIZE).fill_null(person_count).alias(c.PARTY_SIZE),
        nightly_price.alias(c.PRICE_PAID),
        stars.alias(c.STARS),
        parse_timestamps(table["booked_on"], booking_dates)
        .set(dates.ne_missing(booking_dates), None)
        .alias(c.TIMESTAMP),
    ]
    if is_undated.any():
        optional_columns.append(is_undated.alias(c.UNDATED))
    non_empty_columns = [column for column in optional_columns if column.count()]
    return pl.DataFrame([dates.alias(c.DATE), *non_empty_columns])


def _parse_date_columns(table: RawTable) -> list[pl.Series]:
    """Parse `date`, `booked_on`, `check_in` and `check_out`, inferring the format from all four."""
    raw_columns = [table[name] for name in (c.DATE, "booked_on", c.CHECK_IN, c.CHECK_OUT)]
    raw_columns = [column.set(values.is_blank(column), None) for column in raw_columns]
    parsed_columns = []
    for column in raw_columns:
        parsed = parse_dates(column, table.source_label, *raw_columns, years_ahead=MAX_YEARS_AHEAD)
        parsed_columns.append(values.warn_of_unparsed_values(column, parsed, table.source_label))
    return parsed_columns


def _select_earliest_dates(*columns: pl.Series) -> pl.Series:
    """Return each row's minimum. Dates before `EARLIEST_DATE` are only a fallback."""
    dates = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
    in_range = (pl.when(pl.col(name) >= EARLIEST_DATE).then(name) for name in dates.columns)
    return dates.select(pl.min_horizontal(in_range)).to_series().fill_null(dates.min_horizontal())


def _infer_export_date(
    dates: pl.Series, statuses: pl.Series, listings: pl.DataFrame, has_booking_dates: bool
) -> date:
    """Estimate when the source was exported, which may be long before it is read."""
    if not has_booking_dates:
        status_keys = statuses.str.to_lowercase().str.replace_all(r"[\W_]", "")
        completed_dates = dates.filter(status_keys.str.contains(f"^({COMPLETED_STATUS.pattern})$"))
        for estimate in map(find_last_plausible_date, (listings[c.LAST_SCRAPED], completed_dates)):
            if (dates > estimate).sum() <= MAX_UPCOMING_FRACTION * len(dates):
                dates = dates.filter(dates <= estimate)
    return min(find_last_plausible_date(dates), date.today())


def _mask_non_positive(numbers: pl.Series) -> pl.Series:
    return numbers.cast(pl.Float64).set((numbers <= 0).fill_null(False), None)


def _parse_column(table: RawTable, name: str, parse: Callable[[pl.Series], pl.Series]) -> pl.Series:
    return values.warn_of_unparsed_values(table[name], parse(table[name]), table.source_label)


def _parse_count(table: RawTable, name: str) -> pl.Series:
    return _mask_non_positive(_parse_column(table, name, values.parse_counts))
