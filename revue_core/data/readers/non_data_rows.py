"""Recognise rows that are no listings, bookings or events, such as totals and payouts."""

import re

import polars as pl

from revue_core.data import columns as c
from revue_core.data.readers.cancellation_columns import match_cancellations
from revue_core.data.readers.header_matching import ALTERNATIVE_SEPARATOR, HeaderMatcher
from revue_core.data.schema import EVENTS_SCHEMA, LISTINGS_SCHEMA, REVIEWS_SCHEMA
from revue_core.ingest import values
from revue_core.ingest.contract import LINE, NOT_DATA, REASON, TOTAL_PATTERN, get_name_key

TOTAL_LABEL_PATTERN = rf"^\s*{TOTAL_PATTERN}[\s:]*$|\s(?i:total)\s*$"
# A transaction report repeats a booking's guest, listing and dates in rows of these types.
ROW_TYPE_NAME = re.compile("(transaction|record|row|entry|line)?type")
LEDGER_TYPE_PATTERN = (
    r"(?i)^\s*((co-?host |resolution )?(payout|adjustment)|pass through tot|misc credit"
    r"|(host remitted |occupancy )?tax|commission|transfer)\s*$"
)
# The message types of an event tracker that have no event name.
UNNAMED_MESSAGE_PATTERN = r"(?i)^\s*(page|screen|identify|group|alias)\s*$"


def mark_non_data_rows(batch: pl.DataFrame, matcher: HeaderMatcher) -> pl.DataFrame:
    """Reject such rows as `NOT_DATA`, and clear their values, so that no parser sees them."""
    if matcher.schema is LISTINGS_SCHEMA:
        is_non_data = _is_summary(batch, [c.LISTING_ID], [c.LATITUDE, c.LONGITUDE])
        if c.LISTING_ID in batch.columns:  # A spreadsheet may sum or average the coordinates.
            is_non_data |= batch[c.LISTING_ID].str.contains(rf"^\s*{TOTAL_PATTERN}[\s:]*$")
    elif matcher.schema is REVIEWS_SCHEMA:
        # A payout has a `date` too, so that marks a stay only if the table has no other date.
        dates = [name for name in ("booked_on", c.CHECK_IN) if name in batch.columns] or [c.DATE]
        stay_columns = [*dates, c.CHECK_OUT, c.COMMENTS]
        is_non_data = _is_summary(batch, [c.LISTING_ID, c.GUEST_ID], stay_columns)
        if c.BOOKING_ID in batch.columns and is_non_data.any():
            is_non_data &= ~_is_bare_cancellation(batch)
        for key, name in matcher.unmapped_names.items():
            if key in batch.columns and ROW_TYPE_NAME.fullmatch(get_name_key(name)):
                is_non_data |= batch[key].str.contains(LEDGER_TYPE_PATTERN)
    elif matcher.schema is EVENTS_SCHEMA:
        is_non_data = _is_unnamed_message(batch)
    else:
        return batch  # In a calendar, such a row has no known listing, which is no error either.
    is_non_data |= _is_repeated_header(batch, matcher)
    is_non_data = is_non_data.fill_null(False) & batch[REASON].is_null()
    if not is_non_data.any():
        return batch
    return batch.with_columns(
        pl.when(~is_non_data).then(pl.exclude(LINE, REASON)),
        batch[REASON].set(is_non_data, NOT_DATA),
    )


def _is_summary(batch: pl.DataFrame, id_columns: list[str], details: list[str]) -> pl.Series:
    """Test whether a row lacks all `details`, and has either no id or a total's label for one."""
    ids = [batch[name] for name in id_columns if name in batch.columns]
    is_summary = batch.select(
        pl.repeat(False, pl.len())
        | pl.any_horizontal(False, *(column.str.contains(TOTAL_LABEL_PATTERN) for column in ids))
        | pl.all_horizontal(True, *map(values.is_blank, ids))
    ).to_series()
    for name in details:
        if name in batch.columns and is_summary.any():
            # A totals row may count or sum a column, but has no date, text or coordinate there.
            has_detail = batch[name].str.contains(r"\p{L}|\d[-/.,]\d|\d{8}")
            is_label = batch[name].str.contains(TOTAL_LABEL_PATTERN)
            is_summary &= values.is_blank(batch[name]) | is_label | ~has_detail
    return is_summary


def _is_bare_cancellation(batch: pl.DataFrame) -> pl.Series:
    """Test whether a row cancels a `booking_id`, for which it needs no guest or listing."""
    marks = [match_cancellations(batch["status"])] if "status" in batch.columns else []
    if "cancelled" in batch.columns:
        marks.append(
            values.parse_booleans(batch["cancelled"]) | values.is_date_like(batch["cancelled"])
        )
    return (
        pl.select(pl.any_horizontal(False, *marks) & ~values.is_blank(batch[c.BOOKING_ID]))
        .to_series()
        .fill_null(False)
    )


def _is_unnamed_message(batch: pl.DataFrame) -> pl.Series:
    """Test whether one candidate for `kind` is a type such as `page`, and another is blank."""
    kinds = [
        column for column in batch if column.name.partition(ALTERNATIVE_SEPARATOR)[0] == c.KIND
    ]
    if len(kinds) < 2:
        return pl.repeat(False, len(batch), eager=True)
    return pl.select(
        pl.any_horizontal(column.str.contains(UNNAMED_MESSAGE_PATTERN) for column in kinds)
        & pl.any_horizontal(map(values.is_blank, kinds))
    ).to_series()


def _is_repeated_header(batch: pl.DataFrame, matcher: HeaderMatcher) -> pl.Series:
    """Test whether a row's required columns hold their own names, as in concatenated files."""
    matches = [
        pl.col(name).str.strip_chars('\ufeff "') == matcher.source_names[name]
        for name in matcher.schema.required_columns
        if name in batch.columns and matcher.source_names[name] not in matcher.partition_names
    ]
    return batch.with_columns(is_header=pl.all_horizontal(matches or False))["is_header"]
