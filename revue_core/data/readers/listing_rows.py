"""Parse the listings' columns, and mark the rows to reject."""

import polars as pl

from revue_core.common.logs import log
from revue_core.data import columns as c
from revue_core.data.readers import rejection
from revue_core.data.readers.header_matching import EXTRA_PREFIX
from revue_core.data.readers.raw_table import LINES_PER_PART, RawTable
from revue_core.data.readers.rejection import is_duplicate, mark_rejected
from revue_core.data.schema import DATE_FORMAT_HINT_COLUMNS, LISTING_COLUMNS
from revue_core.ingest import identifiers, values
from revue_core.ingest.contract import LINE, REASON
from revue_core.ingest.dates import AmbiguousDatesError, parse_dates

TEXT_COLUMNS = (c.NAME, c.DESCRIPTION, c.NEIGHBORHOOD_OVERVIEW)
LABEL_COLUMNS = (c.LISTING_URL, c.ROOM_TYPE, c.PROPERTY_TYPE)
COUNT_COLUMNS = (
    c.ACCOMMODATES,
    c.BEDROOMS,
    c.BEDS,
    c.BATHROOMS,
    c.MINIMUM_NIGHTS,
    c.MAXIMUM_NIGHTS,
)


def parse_listing_columns(table: RawTable, max_invalid_id_fraction: float) -> pl.DataFrame:
    """Return each row's line and rejection reason, and every schema and extra column, typed."""
    has_decimal_comma = bool(table[c.LATITUDE].str.contains(",").any())
    host_ids = table[c.HOST_ID]
    host_ids = host_ids.set(values.is_blank(host_ids) | identifiers.is_rounded_id(host_ids), None)
    # Inside Airbnb's detailed file has both columns, and only the cleansed one names an area.
    neighbourhood_column = c.NEIGHBOURHOOD
    if table.has_values("neighbourhood_cleansed"):
        neighbourhood_column = "neighbourhood_cleansed"

    parsed = {
        c.HOST_ID: identifiers.parse_ids(host_ids, max_invalid_id_fraction),
        c.PRICE: values.parse_prices(table[c.PRICE], has_decimal_comma, table.source_label),
        c.RATING: values.parse_ratings(table[c.RATING]),
        c.LAST_SCRAPED: _parse_last_scraped(table),
        **{name: values.parse_counts(table[name], has_decimal_comma) for name in COUNT_COLUMNS},
    }
    for name, column in parsed.items():
        values.warn_of_unparsed_values(table[name], column, table.source_label)
    parsed |= {
        **{name: values.parse_texts(table[name]) for name in TEXT_COLUMNS},
        **{name: values.parse_labels(table[name]) for name in LABEL_COLUMNS},
        **{name: values.parse_coordinates(table[name]) for name in (c.LATITUDE, c.LONGITUDE)},
        c.LISTING_ID: _parse_listing_ids(table, max_invalid_id_fraction),
        c.NEIGHBOURHOOD: values.parse_labels(table[neighbourhood_column]),
        c.BATHROOMS: parsed[c.BATHROOMS].fill_null(_parse_bathrooms_text(table["bathrooms_text"])),
        c.AMENITIES: values.parse_lists(table[c.AMENITIES]),
        c.BOOKABLE: _parse_bookable(table, has_decimal_comma),
    }

    columns = {name: parsed[name] for name in LISTING_COLUMNS}
    if c.REVIEW_COUNT in table.source_names:
        review_counts = values.parse_counts(table[c.REVIEW_COUNT], has_decimal_comma)
        columns[c.REVIEW_COUNT] = review_counts.cast(pl.Int64, strict=False)
    for name in table.source_names:
        if name.startswith(EXTRA_PREFIX):
            extra_name = name.removeprefix(EXTRA_PREFIX)
            columns[extra_name] = _parse_extra_column(table[name], has_decimal_comma)
    return table.rows.select(LINE, REASON).with_columns(**columns)


def has_valid_coordinates() -> pl.Expr:
    latitude, longitude = pl.col(c.LATITUDE), pl.col(c.LONGITUDE)
    is_in_range = (latitude.abs() <= 90) & (longitude.abs() <= 180)
    # Source systems write (0, 0) for a listing that was never geocoded.
    is_geocoded = (latitude != 0) | (longitude != 0)
    return (is_in_range & is_geocoded).fill_null(False)


def mark_rejected_listings(listings: pl.DataFrame) -> pl.DataFrame:
    """Reject the rows without a valid id or coordinates, and all but one row of each id."""
    listings = mark_rejected(
        listings,
        (pl.col(c.LISTING_ID).is_null(), rejection.INVALID_ID),
        (~has_valid_coordinates(), rejection.INVALID_COORDINATES),
    )
    if listings[c.LISTING_ID].is_unique().all():
        return listings
    # Of the rows with one id, keep the last scraped in the last part, regardless of their order.
    part_index = pl.col(LINE) // LINES_PER_PART
    is_replaced = part_index < part_index.max().over(c.LISTING_ID, REASON)
    listings = mark_rejected(listings, (is_replaced, rejection.REPLACED_LISTING))
    tie_breakers = [name for name in LISTING_COLUMNS if name != c.LAST_SCRAPED]
    listings = listings.sort(c.LAST_SCRAPED, *tie_breakers, descending=True, nulls_last=True)
    listings = mark_rejected(listings, (is_duplicate(*LISTING_COLUMNS), rejection.DUPLICATE_ROW))
    return mark_rejected(listings, (is_duplicate(c.LISTING_ID), rejection.CONFLICTING_LISTING))


def _parse_listing_ids(table: RawTable, max_invalid_id_fraction: float) -> pl.Series:
    """Parse the ids, and recover from `listing_url` those that a spreadsheet has rounded."""
    raw_ids = table[c.LISTING_ID]
    url_ids = table[c.LISTING_URL].str.extract(r"/rooms/(\d+)")
    raw_ids = raw_ids.zip_with(~identifiers.is_rounded_id(raw_ids) | url_ids.is_null(), url_ids)
    identifiers.reject_rounded_ids(raw_ids, table.source_label)
    return identifiers.parse_ids(raw_ids, max_invalid_id_fraction)


def _parse_last_scraped(table: RawTable) -> pl.Series:
    format_hints = [table[name] for name in DATE_FORMAT_HINT_COLUMNS]
    try:
        return parse_dates(table[c.LAST_SCRAPED], table.source_label, *format_hints)
    except AmbiguousDatesError as error:
        log.warning("%s Until then, the column is read as null.", error)
        return pl.repeat(None, len(table.rows), dtype=pl.Date, eager=True)


def _parse_bookable(table: RawTable, has_decimal_comma: bool) -> pl.Series:
    is_bookable = values.parse_availability(table[c.BOOKABLE], table.source_label).fill_null(True)
    # `parse_availability` inverts a column with a name such as `inactive` or `deleted_at`.
    is_active = values.parse_availability(table["inactive"], table.source_label)
    available_nights = values.parse_numbers(table["availability_365"], has_decimal_comma)
    return is_bookable & is_active & available_nights.ne_missing(0)


def _parse_bathrooms_text(column: pl.Series) -> pl.Expr:
    """Parse the count in a text such as "1.5 shared baths" or "Half-bath"."""
    count = values.parse_numbers(column.str.extract(r"(\d+(?:[.,]\d+)?)"))
    return pl.coalesce(count, pl.when(column.str.contains("(?i)half")).then(0.5))


def _parse_extra_column(column: pl.Series, has_decimal_comma: bool) -> pl.Series:
    """Parse as numbers if every value is one, and otherwise as labels."""
    numbers = values.parse_numbers(column, has_decimal_comma)
    is_numeric = numbers.count() > 0 and values.get_unparsed_values(column, numbers).is_empty()
    return numbers if is_numeric else values.parse_labels(column)
