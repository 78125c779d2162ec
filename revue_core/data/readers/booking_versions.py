"""Identify bookings by `booking_id`, and reject all but the latest version of each."""

import polars as pl

from revue_core.common.logs import log
from revue_core.data import columns as c
from revue_core.data.bookings import (
    CHECK_IN_OR_DATE,
    IS_LATEST,
    is_room_of_group,
    mark_latest_versions,
)
from revue_core.data.readers import rejection
from revue_core.data.readers.raw_table import RawTable
from revue_core.ingest import identifiers, values
from revue_core.ingest.contract import LINE, REASON, get_name_key
from revue_core.ingest.dates import parse_dates
from revue_core.ingest.timestamps import TIMESTAMP_DTYPE, parse_timestamps

# Corrections of a booking's guest stay below one of these thresholds. Reused ids reach both.
MIN_REUSED_ID_COUNT = 10
MIN_REUSED_ID_FRACTION = 0.05
_IS_NON_STAY = pl.col(REASON).is_not_null()


def mark_superseded_versions(table: RawTable, rows: pl.DataFrame) -> pl.DataFrame:
    """Add `booking_id` and `updated_at` to `rows`, and reject each version that has a later one.

    A version is later by `updated_at`, where a blank is earliest, and then by line. A version
    that is invalid replaces none.
    """
    if c.BOOKING_ID not in table.source_names:
        return rows
    identifiers.reject_rounded_ids(table[c.BOOKING_ID], table.source_label)
    # One dtype for all sources, since an id must match across snapshots and increments.
    booking_ids = identifiers.parse_ids(table[c.BOOKING_ID], 0).cast(pl.String)
    identified = rows.with_columns(booking_ids.alias(c.BOOKING_ID))
    order = [LINE]
    if c.UPDATED_AT in table.source_names:
        identified = identified.with_columns(parse_update_times(table))
        order.insert(0, c.UPDATED_AT)
    is_valid = pl.col(REASON).fill_null(rejection.NOT_A_STAY) == rejection.NOT_A_STAY
    is_version = is_valid & pl.col(c.BOOKING_ID).is_not_null()
    versions = identified.drop(c.COMMENTS).filter(is_version).sort(order)
    is_mapped = c.BOOKING_ID in table.column_mapping
    if not is_mapped and are_ids_reused(versions):
        log.warning(
            "%s: %s is not used as the booking_id, because different guests share its values. "
            "To use it anyway, map it in reading.columns.reviews.",
            table.source_label,
            table[c.BOOKING_ID].name,
        )
        return rows
    versions = versions.filter(pl.col(c.BOOKING_ID).is_duplicated())
    if not is_mapped:
        # A value of so many guests, such as 0 for a direct booking, is a placeholder.
        is_placeholder = pl.col(c.GUEST_ID).n_unique().over(c.BOOKING_ID) >= MIN_REUSED_ID_COUNT
        placeholders = versions.filter(is_placeholder)[c.BOOKING_ID].unique().implode()
        is_id = ~pl.col(c.BOOKING_ID).is_in(placeholders)
        identified = identified.with_columns(pl.when(is_id).then(c.BOOKING_ID))
        versions = versions.filter(is_id)
    versions = mark_latest_versions(versions, _IS_NON_STAY, _build_room_test(table))
    if not is_mapped:
        _warn_of_ambiguous_rows(table, versions)
    reason = pl.when(IS_LATEST).then(REASON).otherwise(pl.lit(rejection.SUPERSEDED))
    return identified.update(versions.with_columns(reason), on=LINE)


def _build_room_test(table: RawTable) -> pl.Expr:
    """Test whether a row has the id, guest, check-in and `updated_at` of another listing's row."""
    if c.BOOKING_ID in table.column_mapping:
        return pl.lit(False)
    if c.UPDATED_AT in table.source_names:
        return is_room_of_group(CHECK_IN_OR_DATE, c.UPDATED_AT)
    # Only the order is left, which applies if the column has ReVue's own name.
    is_alias = get_name_key(table[c.BOOKING_ID].name) != get_name_key(c.BOOKING_ID)
    return is_room_of_group(CHECK_IN_OR_DATE) & is_alias


def _warn_of_ambiguous_rows(table: RawTable, versions: pl.DataFrame) -> None:
    """Warn of the rows that could be either versions of one booking or separate stays."""
    name, latest = table[c.BOOKING_ID].name, versions.filter(IS_LATEST)
    stay_key = pl.struct(c.BOOKING_ID, c.GUEST_ID, c.LISTING_ID, CHECK_IN_OR_DATE)
    replaced = versions.filter(~_IS_NON_STAY, ~pl.col(IS_LATEST).any().over(stay_key))
    if len(replaced):
        log.warning(
            "%s: a row with the same %s and another guest, listing or check-in replaces a stay "
            "(%d, first at %s). If they are separate stays, set "
            "reading.columns.reviews.booking_id to null. If they are versions, set it to %s.",
            table.source_label,
            name,
            len(replaced),
            table.describe_line(replaced.select(pl.min(LINE)).item()),
            name,
        )
    rooms = latest.filter(is_room_of_group())
    if len(rooms) and c.UPDATED_AT not in table.source_names:
        log.warning(
            "%s: rows with the same %s, guest and check-in are kept as rooms of a group booking "
            "(%d, first at %s). If they are versions of a booking that changed its listing, set "
            "reading.columns.reviews.booking_id to %s.",
            table.source_label,
            name,
            len(rooms),
            table.describe_line(rooms.select(pl.min(LINE)).item()),
            name,
        )


def parse_update_times(table: RawTable) -> pl.Series:
    """Parse `updated_at`. A date without a time of day is midnight."""
    column = table[c.UPDATED_AT]
    column = column.set(values.is_blank(column), None)
    format_hints = [table[name] for name in (c.DATE, c.BOOKED_ON, c.CHECK_IN, c.CHECK_OUT)]
    dates = parse_dates(column, table.source_label, *format_hints)
    values.warn_of_unparsed_values(column, dates, table.source_label)
    times = parse_timestamps(column, dates).fill_null(dates.cast(TIMESTAMP_DTYPE))
    return times.alias(c.UPDATED_AT)


def are_ids_reused(versions: pl.DataFrame) -> bool:
    """Return whether many ids have several guests, as when each property numbers from 1."""
    guest_counts = versions.select(c.BOOKING_ID, c.GUEST_ID).drop_nulls().unique()
    guest_counts = guest_counts.group_by(c.BOOKING_ID).len()
    overwritten_count = guest_counts["len"].sum() - len(guest_counts)
    return overwritten_count >= max(MIN_REUSED_ID_COUNT, MIN_REUSED_ID_FRACTION * len(versions))
