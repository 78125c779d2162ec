"""Parse the columns of reviews or bookings, and mark the rows that are not stays."""

import re
from datetime import date

import polars as pl

from revue_core.common.errors import SourceError
from revue_core.data import columns as c
from revue_core.data.readers import rejection
from revue_core.data.readers.booking_columns import parse_booking_columns
from revue_core.data.readers.booking_statuses import is_stay
from revue_core.data.readers.booking_versions import mark_superseded_versions
from revue_core.data.readers.date_bounds import (
    EARLIEST_DATE,
    MAX_SCRAPE_DURATION,
    find_last_plausible_date,
    get_tomorrow,
)
from revue_core.data.readers.raw_table import RawTable
from revue_core.data.readers.rejection import is_duplicate, mark_rejected
from revue_core.data.settings import INCREMENT_ADVICE
from revue_core.ingest import identifiers, values
from revue_core.ingest.contract import LINE, REASON, get_name_key
from revue_core.ingest.dates import parse_dates

# Anchored at both ends, because a guest's review that mentions a cancellation is a stay.
CANCELLATION_NOTICE_PATTERN = (
    r"(?i)^\s*The (host cancell?ed (this|my) reservation|reservation was cancell?ed)"
    r"( (\d+ days?|the day) before arrival)?\.?( This is an automated posting\.?)?\s*$"
)
SCRAPED_REVIEW_COLUMNS = {c.LISTING_ID, c.GUEST_ID, c.DATE, c.COMMENTS, c.MARKET, c.UPDATED_AT}


def parse_id_columns(
    table: RawTable, listings: pl.DataFrame, max_invalid_id_fraction: float
) -> pl.DataFrame:
    """Return each row's line, rejection reason, `listing_id` and `guest_id`."""
    for name in (c.LISTING_ID, c.GUEST_ID):
        identifiers.reject_rounded_ids(table[name], table.source_label)
    listing_ids = identifiers.parse_foreign_keys(table[c.LISTING_ID], listings[c.LISTING_ID])
    guest_ids = identifiers.parse_ids(table[c.GUEST_ID], max_invalid_id_fraction)
    return table.rows.select(LINE, REASON).with_columns(
        listing_ids.alias(c.LISTING_ID), guest_ids.alias(c.GUEST_ID)
    )


def is_listed(listings: pl.DataFrame) -> pl.Expr:
    """Test whether a row's `listing_id` is in `listings`."""
    return pl.col(c.LISTING_ID).is_in(listings[c.LISTING_ID].implode())


def build_listing_mismatch_error(source_label: str) -> SourceError:
    """Return the error for a table that has no `listing_id` in common with the listings."""
    return SourceError(
        f"No row of {source_label} has a listing_id that is in the listings file. Are the two "
        f"files from different cities, or do they format their ids differently? {INCREMENT_ADVICE}"
    )


def parse_review_columns(
    table: RawTable, rows: pl.DataFrame, listings: pl.DataFrame, statuses: dict[str, bool]
) -> pl.DataFrame:
    """Add the other columns to `rows`, from `parse_id_columns`, and mark the rows to reject."""
    raw_comments = table[c.COMMENTS].alias(c.COMMENTS)
    # A lower-case "null" occurs as real review text, so it is not treated as missing.
    is_not_null_word = raw_comments.ne_missing("null")
    comments = values.parse_texts(raw_comments).zip_with(is_not_null_word, raw_comments)
    stay_mask = is_stay(table, statuses)
    rows = mark_rejected(
        rows,
        (~pl.lit(stay_mask), rejection.NOT_A_STAY),
        (pl.col(c.LISTING_ID).is_null() | pl.col(c.GUEST_ID).is_null(), rejection.INVALID_ID),
        (pl.lit(stay_mask.is_null()), rejection.BLANK_STATUS),
        (pl.lit(comments.str.contains(CANCELLATION_NOTICE_PATTERN)), rejection.CANCELLATION_NOTICE),
    )
    is_scraped = _is_scraped_reviews(table)
    if is_scraped:
        details = parse_dates(table[c.DATE], table.source_label).to_frame(c.DATE)
        max_date = _find_max_review_date(details[c.DATE], listings[c.LAST_SCRAPED])
    else:
        details = parse_booking_columns(table, listings, rows[REASON].is_null())
        max_date = get_tomorrow()
    rows = mark_rejected(
        rows.with_columns(details[c.DATE], comments, *details.drop(c.DATE)),
        (pl.col(c.DATE).is_null(), rejection.INVALID_DATE),
        (~pl.col(c.DATE).is_between(EARLIEST_DATE, max_date), rejection.DATE_OUT_OF_RANGE),
        (~is_listed(listings) & is_scraped, rejection.UNKNOWN_LISTING),
    )
    return _mark_duplicates(mark_superseded_versions(table, rows))


def _is_scraped_reviews(table: RawTable) -> bool:
    """Return whether `table` holds scraped reviews (past stays at known listings), not bookings."""
    return (
        get_name_key(table.source_names[c.GUEST_ID]) == "reviewerid"
        and get_name_key(table.source_names.get(c.DATE, "")) == c.DATE
        and table.source_names.keys() <= SCRAPED_REVIEW_COLUMNS
        and not re.search("(?i)(^|/)bookings", table.file_name)
    )


def _find_max_review_date(review_dates: pl.Series, scrape_dates: pl.Series) -> date:
    if scrape_dates.count():
        return min(find_last_plausible_date(scrape_dates) + MAX_SCRAPE_DURATION, get_tomorrow())
    return find_last_plausible_date(review_dates)


def _mark_duplicates(rows: pl.DataFrame) -> pl.DataFrame:
    # Compare texts only among rows of the same stay, to avoid a copy of every review.
    is_same_stay = pl.struct(c.DATE, c.LISTING_ID, c.GUEST_ID).is_duplicated()
    duplicates = rows.filter(is_same_stay).filter(is_duplicate(*rows.drop(LINE, REASON).columns))
    return mark_rejected(
        rows, (pl.col(LINE).is_in(duplicates[LINE].implode()), rejection.DUPLICATE_ROW)
    )
