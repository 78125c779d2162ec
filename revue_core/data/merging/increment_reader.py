"""Read the tables of an increment, which may refer to rows of earlier or of late increments."""

from collections.abc import Iterator, Mapping

import polars as pl

from revue_core.data import columns as c
from revue_core.data.bookings import concat_bookings
from revue_core.data.calendar import STAY_LENGTH_COLUMNS
from revue_core.data.dump import parse_events, parse_reviews, read_calendar
from revue_core.data.market_names import is_in_market
from revue_core.data.merging.calendar_versions import LISTING_LIMIT, convert_calendar
from revue_core.data.merging.row_versions import GIVEN_COLUMNS
from revue_core.data.merging.table_versions import TABLE, MergedTables, TableVersions
from revue_core.data.readers import rejection
from revue_core.data.readers.booking_versions import parse_update_times
from revue_core.data.readers.calendar_rows import MAX_LIMIT, build_calendar
from revue_core.data.readers.column_selection import read_raw_table
from revue_core.data.readers.header_matching import ALTERNATIVE_SEPARATOR, EXTRA_PREFIX
from revue_core.data.readers.listing_rows import has_valid_coordinates, parse_listing_columns
from revue_core.data.readers.raw_table import RawTable, TableSource, read_raw_batches
from revue_core.data.readers.rejection import ParsedTable, mark_rejected, split_rejected_rows
from revue_core.data.readers.source_tables import suggest_inspection
from revue_core.data.schema import CALENDAR_SCHEMA, LISTINGS_SCHEMA, TABLE_SCHEMAS
from revue_core.data.settings import ReadingSettings
from revue_core.ingest import identifiers
from revue_core.ingest.contract import LINE

# The parsed column of listings that each auxiliary source column sets.
TARGET_COLUMNS = {
    "inactive": c.BOOKABLE,
    "availability_365": c.BOOKABLE,
    "neighbourhood_cleansed": c.NEIGHBOURHOOD,
    "bathrooms_text": c.BATHROOMS,
}


def read_increment(
    sources: Mapping[str, TableSource],
    sequences: Mapping[str, int],
    stored: MergedTables,
    settings: ReadingSettings,
) -> TableVersions:
    """Parse one increment.

    Args:
        sources: The directory or frame of each table that the increment has.
        sequences: The `sequence` of each of those tables.
        stored: The tables before the increment.
        settings: The `reading` section of the settings.

    Raises:
        SourceError: If a table is unreadable or ambiguous, or has too many invalid rows.
    """
    frames, left_out = dict[str, pl.DataFrame](), [TableVersions().left_out]
    for name in filter(sources.__contains__, TABLE_SCHEMAS):
        with suggest_inspection(sources[name]):
            if name == "calendar":
                rows = _read_nights(sources[name], stored, settings)
            else:
                raw_table = read_raw_table(sources[name], TABLE_SCHEMAS[name], settings)
                if raw_table.rows.is_empty():
                    continue
                if name == "listings":
                    table = parse_listing_versions(raw_table, sources[name], stored, settings)
                else:
                    table = _parse_interactions(raw_table, name, stored, settings)
                rows = table.rows
                left_out.append(table.left_out.with_columns(pl.lit(name).alias(TABLE)))
        if name != "events" and rows.width:
            rows = rows.with_columns(pl.lit(sequences[name], pl.Int64).alias(c.SEQUENCE))
        frames[name] = rows
        if name == "listings":
            stored = stored.merge(TableVersions(listings=rows))
    return TableVersions(**frames, left_out=pl.concat(left_out, how="diagonal_relaxed"))


def parse_listing_versions(
    raw_table: RawTable, source: TableSource, stored: MergedTables, settings: ReadingSettings
) -> ParsedTable:
    """Return every valid row in order, with the columns that its part gives."""
    # Among stored text ids, a few more are not corrupt integers.
    is_text = _has_text_ids(stored.versions.listings, c.LISTING_ID)
    rows = parse_listing_columns(raw_table, 0 if is_text else settings.max_left_out_share)
    batches = (
        read_raw_batches(source, LISTINGS_SCHEMA, settings) if raw_table.part_names else [raw_table]
    )
    rows = rows.join(pl.concat(map(_list_given_columns, batches)), on=LINE, maintain_order="left")
    if c.UPDATED_AT in raw_table.source_names:
        rows = rows.with_columns(parse_update_times(raw_table))
    if settings.market and raw_table.has_values(c.MARKET):
        rows = rows.with_columns(raw_table[c.MARKET].alias(c.MARKET))
        # A stored listing may have moved to another market, or its row may name none.
        stored_ids = stored.listings[c.LISTING_ID].cast(pl.String).implode()
        is_stored = pl.col(c.LISTING_ID).cast(pl.String).is_in(stored_ids)
        rows = rows.filter(
            is_stored | is_in_market(rows[c.MARKET], settings.market) | pl.col(c.MARKET).is_null()
        )
    gives_coordinates = pl.col(GIVEN_COLUMNS).list.contains(c.LATITUDE)
    rows = mark_rejected(
        rows,
        (pl.col(c.LISTING_ID).is_null(), rejection.INVALID_ID),
        (gives_coordinates & ~has_valid_coordinates(), rejection.INVALID_COORDINATES),
    )
    return split_rejected_rows(
        rows, raw_table, LISTINGS_SCHEMA.required_columns, settings.max_left_out_share
    )


def _list_given_columns(batch: RawTable) -> pl.DataFrame:
    names = {key.partition(ALTERNATIVE_SEPARATOR)[0] for key in batch.source_names}
    names = {TARGET_COLUMNS.get(name, name).removeprefix(EXTRA_PREFIX) for name in names}
    return batch.rows.select(LINE, pl.lit(sorted(names)).alias(GIVEN_COLUMNS))


def _parse_interactions(
    raw_table: RawTable, name: str, stored: MergedTables, settings: ReadingSettings
) -> ParsedTable:
    """Parse the events, or the bookings with their non-stays."""
    listings = _add_unknown_listings(stored.listings, raw_table[c.LISTING_ID].unique(), settings)
    has_text_ids = _has_text_ids(getattr(stored.versions, name), c.GUEST_ID)
    if name == "events":
        return parse_events(raw_table, listings, settings, has_text_ids)
    table = parse_reviews(raw_table, listings, settings, has_text_ids)
    return ParsedTable(concat_bookings(table.rows, table.non_stays), table.left_out)


def _add_unknown_listings(
    listings: pl.DataFrame, raw_ids: pl.Series, settings: ReadingSettings
) -> pl.DataFrame:
    """Add a row for each id that `listings` lacks, so that no row is lost to a late listing."""
    # An earlier increment's scrape date does not bound the dates of this one.
    listings = listings.with_columns(pl.lit(None, pl.Date).alias(c.LAST_SCRAPED))
    if c.MARKET in listings.columns:  # An unknown listing is most likely another market's.
        return listings
    ids = identifiers.parse_foreign_keys(raw_ids, listings[c.LISTING_ID])
    if listings.is_empty():
        ids = identifiers.parse_ids(raw_ids, settings.max_left_out_share)
    unknown = ids.drop_nulls().unique().to_frame(c.LISTING_ID)
    listings = pl.concat([listings, unknown], how="diagonal_relaxed")
    return listings.unique(c.LISTING_ID, keep="first")


def _read_nights(
    source: TableSource, stored: MergedTables, settings: ReadingSettings
) -> pl.DataFrame:
    """Return the spans of the calendar's rows, with `LISTING_LIMIT` for each blank limit."""
    blank_limits = [pl.lit(LISTING_LIMIT, pl.Float64).alias(name) for name in STAY_LENGTH_COLUMNS]
    raw_ids: list[pl.Series] = []

    def read_batches() -> Iterator[RawTable]:
        for batch in read_raw_batches(source, CALENDAR_SCHEMA, settings.remove_row_limit()):
            raw_ids.append(batch[c.LISTING_ID].unique())
            yield batch

    def read_spans(listings: pl.DataFrame) -> pl.DataFrame:
        max_fraction = settings.max_left_out_share
        return build_calendar(read_batches(), listings, max_fraction, is_partial=True).spans

    spans = read_spans(stored.listings.with_columns(blank_limits))
    # The rows are streamed, so those of unknown listings need a second pass.
    listings = _add_unknown_listings(stored.listings, pl.concat(raw_ids).unique(), settings)
    listings = listings.with_columns(blank_limits)
    if len(listings) > len(stored.listings):
        spans = read_spans(listings)
    is_first = stored.versions.calendar.is_empty()
    if is_first and len(spans) and (spans[c.MINIMUM_NIGHTS] == MAX_LIMIT).all():
        # A first calendar that lists only unavailable nights implies the others.
        return convert_calendar(
            read_calendar(source, listings, settings), listings[c.LISTING_ID], 0
        )
    return spans


def _has_text_ids(rows: pl.DataFrame, column: str) -> bool:
    return rows.schema.get(column) == pl.String
