"""Read a source's tables, from a directory or from frames, with the same parsing and checks."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from revue_core.common.errors import SourceError
from revue_core.common.logs import log
from revue_core.data import columns as c
from revue_core.data.calendar import Calendar
from revue_core.data.events import create_empty_events, sort_events
from revue_core.data.market_names import is_in_market, select_market_names
from revue_core.data.readers import rejection
from revue_core.data.readers.booking_outcomes import select_non_stays
from revue_core.data.readers.calendar_rows import build_calendar
from revue_core.data.readers.column_selection import read_raw_table
from revue_core.data.readers.date_bounds import EARLIEST_DATE, find_last_plausible_date
from revue_core.data.readers.listing_rows import mark_rejected_listings, parse_listing_columns
from revue_core.data.readers.raw_table import RawTable, TableSource, read_raw_batches
from revue_core.data.readers.rejection import ParsedTable, mark_rejected, split_rejected_rows
from revue_core.data.readers.review_rows import (
    build_listing_mismatch_error,
    is_listed,
    parse_id_columns,
    parse_review_columns,
)
from revue_core.data.readers.source_tables import has_table, suggest_inspection
from revue_core.data.schema import CALENDAR_SCHEMA, EVENTS_SCHEMA, LISTINGS_SCHEMA, REVIEWS_SCHEMA
from revue_core.data.settings import DEFAULT_SETTINGS, INCREMENT_ADVICE, ReadingSettings
from revue_core.data.stays import sort_chronologically
from revue_core.ingest import values
from revue_core.ingest.contract import LINE, REASON
from revue_core.ingest.dates import parse_dates
from revue_core.ingest.identifiers import parse_text_ids
from revue_core.ingest.timestamps import parse_timestamps

# The columns that are reported for a rejected review or event.
INTERACTION_KEY = [c.LISTING_ID, c.GUEST_ID, c.DATE]


def read_dump(
    directory: Path | str, settings: ReadingSettings = DEFAULT_SETTINGS
) -> tuple[ParsedTable, ParsedTable]:
    """Read the listings and the reviews of a snapshot.

    Args:
        directory: The directory or storage URL with the listings and the reviews or bookings.
        settings: The `reading` section of the settings.

    Returns:
        The results of `read_listings` and `read_reviews`.

    Raises:
        SourceError: If a file is missing, unreadable or ambiguous, or has too many invalid rows.
    """
    listings = read_listings(directory, settings)
    return listings, read_reviews(directory, listings.rows, settings)


def read_listings(source: TableSource, settings: ReadingSettings = DEFAULT_SETTINGS) -> ParsedTable:
    """Read the listings table.

    Args:
        source: A snapshot's directory or storage URL, or the table as a Polars, pandas or Arrow
            frame. Its parts may be a list of frames, or a mapping from partition keys to frames.
        settings: The `reading` section of the settings.

    Returns:
        One row per listing, sorted by id. A column that the source lacks is null. The rows have
        a `market` column if `settings.market` selected them from a source of several markets.

    Raises:
        SourceError: If the table is missing, unreadable or ambiguous, or has too many invalid rows.
    """
    with suggest_inspection(source):
        return parse_listings(read_raw_table(source, LISTINGS_SCHEMA, settings), settings)


def parse_listings(raw_table: RawTable, settings: ReadingSettings) -> ParsedTable:
    """Return the result of `read_listings` for `raw_table`."""
    _check_has_rows(raw_table)
    rows = parse_listing_columns(raw_table, settings.max_left_out_share)
    if settings.market and raw_table.has_values(c.MARKET):
        rows = rows.filter(is_in_market(raw_table[c.MARKET], settings.market))
        rows = rows.with_columns(pl.lit(settings.market).alias(c.MARKET))
        if rows.is_empty():
            raise SourceError(
                f"{raw_table.source_label} has no listing in the market {settings.market}."
            )
    rows = mark_rejected_listings(rows)
    table = split_rejected_rows(
        rows, raw_table, LISTINGS_SCHEMA.required_columns, settings.max_left_out_share
    )
    return replace(table, rows=table.rows.sort(c.LISTING_ID))


def read_reviews(
    source: TableSource, listings: pl.DataFrame, settings: ReadingSettings = DEFAULT_SETTINGS
) -> ParsedTable:
    """Read the reviews or bookings table.

    Args:
        source: A snapshot's directory or storage URL, or the table as a Polars, pandas or Arrow
            frame. Its parts may be a list of frames, or a mapping from partition keys to frames.
        listings: The `rows` of `read_listings`. A scraped review of any other listing is
            rejected, whereas a booking is kept.
        settings: The `reading` section of the settings.

    Returns:
        One row per review or booking that is a stay, sorted by date, listing and guest.

    Raises:
        SourceError: If the table is missing, unreadable or ambiguous, or has too many invalid rows.
    """
    with suggest_inspection(source):
        return parse_reviews(read_raw_table(source, REVIEWS_SCHEMA, settings), listings, settings)


def parse_reviews(
    raw_table: RawTable,
    listings: pl.DataFrame,
    settings: ReadingSettings,
    has_text_guest_ids: bool = False,
) -> ParsedTable:
    """Return the result of `read_reviews` for `raw_table`.

    With `has_text_guest_ids`, a few text ids among integers are kept instead of rejected.
    """
    _check_has_rows(raw_table)
    rows = parse_id_columns(
        raw_table, listings, 0 if has_text_guest_ids else settings.max_left_out_share
    )
    listed_mask = rows.select(is_listed(listings)).to_series()
    _check_has_known_listing(raw_table, listed_mask, listings)
    rows = parse_review_columns(raw_table, rows, listings, settings.statuses)
    if settings.market and c.MARKET in listings.columns:
        # A malformed row may belong to any market, so it is excluded from rejection limits.
        is_bare_cancellation = pl.col(c.LISTING_ID).is_null() & (
            pl.col(REASON) == rejection.NOT_A_STAY
        )
        rows = rows.filter(
            is_listed(listings)
            | is_bare_cancellation
            | is_in_market(raw_table[c.MARKET], settings.market)
        )
    table = split_rejected_rows(rows, raw_table, INTERACTION_KEY, settings.max_left_out_share)
    if table.rows.is_empty() and c.MARKET not in listings.columns and not settings.is_incremental:
        raise SourceError(
            f"{raw_table.source_label} has no usable row: none is a stay. {INCREMENT_ADVICE}"
        )
    non_stays = select_non_stays(rows, raw_table, settings.statuses)
    return replace(table, rows=sort_chronologically(table.rows), non_stays=non_stays)


def read_events(
    source: TableSource, listings: pl.DataFrame, settings: ReadingSettings = DEFAULT_SETTINGS
) -> ParsedTable:
    """Read the optional events table.

    Args:
        source: A snapshot's directory or storage URL, or the table as a Polars, pandas or Arrow
            frame. Its parts may be a list of frames, or a mapping from partition keys to frames.
        listings: The `rows` of `read_listings`. Events at other listings are rejected.
        settings: The `reading` section of the settings.

    Returns:
        One row per event that has a guest id, sorted by time, with a `timestamp` if the source
        has times of day. There are no rows if the source has no events table.

    Raises:
        SourceError: If the table is unreadable or ambiguous, or has too many invalid rows.
    """
    with suggest_inspection(source):
        if has_table(source, EVENTS_SCHEMA.name, settings):
            return parse_events(read_raw_table(source, EVENTS_SCHEMA, settings), listings, settings)
    dtypes = {LINE: pl.Int64, REASON: pl.String} | dict.fromkeys(INTERACTION_KEY, pl.String)
    return ParsedTable(create_empty_events(), pl.DataFrame(schema=dtypes))


def parse_events(
    raw_table: RawTable,
    listings: pl.DataFrame,
    settings: ReadingSettings,
    has_text_guest_ids: bool = False,
) -> ParsedTable:
    """Return the result of `read_events` for `raw_table`.

    With `has_text_guest_ids`, a few text ids among integers are kept instead of rejected.
    """
    rows = parse_id_columns(
        raw_table, listings, 0 if has_text_guest_ids else settings.max_left_out_share
    ).with_columns(
        values.parse_labels(raw_table[c.KIND]).str.to_lowercase().alias(c.KIND),
        parse_dates(raw_table[c.DATE], raw_table.source_label).alias(c.DATE),
    )
    rows = rows.with_columns(parse_timestamps(raw_table[c.DATE], rows[c.DATE]).alias(c.TIMESTAMP))
    listed_mask = rows.select(is_listed(listings).fill_null(False)).to_series()
    _check_has_known_listing(raw_table, listed_mask, listings)
    is_anonymous = parse_text_ids(raw_table[c.GUEST_ID]).is_null()
    is_in_range = pl.col(c.DATE).is_between(EARLIEST_DATE, find_last_plausible_date(rows[c.DATE]))
    rows = mark_rejected(
        rows,
        (pl.lit(is_anonymous | ~listed_mask), rejection.UNKNOWN_GUEST_OR_LISTING),
        (pl.col(c.GUEST_ID).is_null(), rejection.INVALID_ID),
        (pl.col(c.KIND).is_null(), rejection.BLANK_STATUS),
        (pl.col(c.DATE).is_null(), rejection.INVALID_DATE),
        (~is_in_range, rejection.DATE_OUT_OF_RANGE),
    )
    if c.MARKET in listings.columns:
        rows = rows.filter(listed_mask)
    table = split_rejected_rows(rows, raw_table, INTERACTION_KEY, settings.max_left_out_share)
    return replace(table, rows=sort_events(table.rows))


def read_calendar(
    source: TableSource, listings: pl.DataFrame, settings: ReadingSettings = DEFAULT_SETTINGS
) -> Calendar:
    """Read the optional calendar table.

    Args:
        source: A snapshot's directory or storage URL, or the table as a Polars, pandas or Arrow
            frame. Its parts may be a list of frames, or a mapping from partition keys to frames.
        listings: The `rows` of `read_listings`, which provide the default stay length limits.
        settings: The `reading` section of the settings.

    Returns:
        The available nights of `listings`. It is empty if the source has no calendar table.

    Raises:
        SourceError: If the table is unreadable or ambiguous, or has too many invalid rows.
    """
    with suggest_inspection(source):
        if not has_table(source, CALENDAR_SCHEMA.name, settings):
            return Calendar.create_empty()
        batches = read_raw_batches(source, CALENDAR_SCHEMA, settings.remove_row_limit())
        return build_calendar(batches, listings, settings.max_left_out_share)


def read_market_names(
    source: TableSource, settings: ReadingSettings = DEFAULT_SETTINGS
) -> list[str]:
    """Read the names of the markets in the listings' `market` column.

    Args:
        source: A snapshot's directory, or the listings as a Polars, pandas or Arrow frame.
        settings: The `reading` section of the settings.

    Returns:
        The sorted names, with hyphens for spaces and punctuation. Empty without such a column.
    """
    with suggest_inspection(source):
        first_batch = next(read_raw_batches(source, LISTINGS_SCHEMA, settings))
        if c.MARKET not in first_batch.source_names and not first_batch.part_names:
            return []
        raw_table = read_raw_table(source, LISTINGS_SCHEMA, settings)
    names = values.parse_labels(raw_table[c.MARKET]).filter(raw_table.rows[REASON].is_null())
    if 0 < names.null_count() < len(names):
        log.warning("%s: %d listings lack a market.", raw_table.source_label, names.null_count())
    return select_market_names(names.drop_nulls())


def _check_has_rows(raw_table: RawTable) -> None:
    if raw_table.rows.is_empty():
        raise SourceError(f"{raw_table.source_label} has a header but no rows. {INCREMENT_ADVICE}")


def _check_has_known_listing(
    raw_table: RawTable, listed_mask: pl.Series, listings: pl.DataFrame
) -> None:
    # In a multi-market source, a new market may have no rows yet.
    if c.MARKET in listings.columns:
        return
    if raw_table.has_values(c.LISTING_ID) and not listed_mask.any():
        raise build_listing_mismatch_error(raw_table.source_label)
