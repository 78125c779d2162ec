"""Expand a calendar's ranges of nights into one row for each night."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date, timedelta

import polars as pl

from revue_core.common.errors import SourceError
from revue_core.data import columns as c
from revue_core.data.readers.date_bounds import MAX_DAYS_AHEAD, MAX_YEARS_AHEAD
from revue_core.data.readers.raw_table import RawTable
from revue_core.ingest import values
from revue_core.ingest.contract import get_name_key
from revue_core.ingest.dates import parse_dates

END_DATE = "end_date"
RANGES_PER_BATCH = 2000
# An end date in the year 2999 or 9999 is a sentinel for an open-ended range.
OPEN_END_PATTERN = "[29]999"
START = pl.col("start")
END = pl.col("end")


def expand_ranges(batches: list[RawTable]) -> Iterator[RawTable]:
    """Yield batches with one row per night in `date`. A row without an end is one night."""
    table = replace(batches[0], rows=pl.concat((batch.rows for batch in batches), how="diagonal"))
    raw_starts, raw_ends = table[c.DATE], table[END_DATE]
    starts, ends = (
        parse_dates(column, table.source_label, raw_starts, raw_ends, years_ahead=MAX_YEARS_AHEAD)
        for column in (raw_starts, raw_ends)
    )
    horizon = date.today() + timedelta(days=MAX_DAYS_AHEAD)
    ends = ends.set(raw_ends.str.contains(OPEN_END_PATTERN).fill_null(False), horizon)
    is_single_night = ends.is_null() & values.is_blank(raw_ends)
    ranges = table.rows.with_columns(start=starts, end=ends)
    last_night = END - pl.duration(days=1) if _is_end_exclusive(ranges, table) else END
    ranges = ranges.with_columns(
        end=pl.when(is_single_night).then(START).otherwise(last_night.clip(upper_bound=horizon))
    )
    for batch in ranges.iter_slices(RANGES_PER_BATCH):
        nights = batch.with_columns(pl.date_ranges(START, END).alias(c.DATE))
        # A reversed or unparsed range yields one row with a null date, which is then rejected.
        nights = nights.explode(c.DATE, empty_as_null=True).drop("start", "end")
        yield replace(table, rows=nights.cast({c.DATE: pl.String}))


def _is_end_exclusive(ranges: pl.DataFrame, table: RawTable) -> bool:
    """Infer whether ranges end on the check-out day, from the column name or adjacent ranges."""
    end_name = table[END_DATE].name
    if not ranges["end"].count():
        return False
    if get_name_key(end_name) in ("checkout", "departure", "checkoutdate", "departuredate"):
        return True
    gap_days = (START.shift(-1).over(c.LISTING_ID) - END).dt.total_days()
    exclusive_count, inclusive_count = (
        ranges.sort(START)
        .select(exclusive=(gap_days == 0).sum(), inclusive=((gap_days == 1) | (START == END)).sum())
        .row(0)
    )
    if exclusive_count == inclusive_count and "night" not in get_name_key(end_name):
        raise SourceError(
            f"{table.source_label} has ranges of nights, and no row shows whether {end_name} is "
            "the last night or the day after it. Name the column end_night or check_out."
        )
    return bool(exclusive_count > inclusive_count)
