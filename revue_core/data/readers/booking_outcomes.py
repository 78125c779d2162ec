"""Select the bookings that are not stays, and classify each by its status."""

import re

import polars as pl

from revue_core.data import bookings
from revue_core.data import columns as c
from revue_core.data.readers import rejection
from revue_core.data.readers.booking_statuses import parse_cancelled
from revue_core.data.readers.cancellation_columns import CANCELLATION_NAME, CONFIRMATION_NAME
from revue_core.data.readers.raw_table import RawTable
from revue_core.data.stays import sort_chronologically
from revue_core.ingest import values
from revue_core.ingest.contract import LINE, REASON, get_name_key

# Patterns for statuses and column names, as `get_name_key` normalises them. The first match wins.
OUTCOME_PATTERNS = {
    bookings.NO_SHOW: re.compile("noshow|didnot(show|arrive)"),
    bookings.DECLINED: re.compile("declin|reject|denied|refus|rechaz|abgelehnt|rifiut|recus"),
    bookings.CANCELLED_BY_HOST: re.compile(
        "(host|owner|property|hotel)cancel|cancel.*by(the)?(host|owner|property|hotel)"
    ),
    bookings.CANCELLED: re.compile(f"(?!.*block)(refund|void|deleted|{CANCELLATION_NAME.pattern})"),
}


def select_non_stays(
    rows: pl.DataFrame, table: RawTable, statuses: dict[str, bool]
) -> pl.DataFrame:
    """Return the parsed `rows` that their status rejected, with an `outcome` and without text.

    `statuses` is `reading.statuses`. A row with a `booking_id` needs no guest or listing.
    """
    is_identified = pl.all_horizontal(pl.col(bookings.BOOKING_KEY).is_not_null())
    if c.BOOKING_ID in rows.columns:
        is_identified |= pl.col(c.BOOKING_ID).is_not_null()
    rows = rows.filter(pl.col(REASON) == rejection.NOT_A_STAY, is_identified)
    if rows.is_empty():
        return bookings.create_empty_non_stays()
    raw_indices = table.rows[LINE].search_sorted(rows[LINE])
    outcomes = _classify_outcomes(table["status"].gather(raw_indices))
    for name in table.source_names:
        if name.startswith("cancelled"):
            flag_outcomes = _classify_flags(table[name], statuses, table.source_label)
            flag_outcomes = flag_outcomes.gather(raw_indices)
            # A no-show is often flagged as cancelled too, so the more specific outcome wins.
            is_specific = outcomes.fill_null(bookings.CANCELLED) != bookings.CANCELLED
            outcomes = outcomes.zip_with(is_specific | flag_outcomes.is_null(), flag_outcomes)
    rows = rows.with_columns(outcomes.fill_null(bookings.UNCONFIRMED).alias(c.OUTCOME))
    rows = rows.drop(LINE, REASON, c.COMMENTS, c.STARS, strict=False)
    return sort_chronologically(bookings.drop_null_columns(rows.unique()))


def _classify_text(text: str) -> str | None:
    key = get_name_key(text)
    return next((name for name, pattern in OUTCOME_PATTERNS.items() if pattern.search(key)), None)


def _classify_outcomes(column: pl.Series) -> pl.Series:
    """Return the outcome that each value names, or null."""
    texts = column.drop_nulls().unique()
    outcomes = pl.Series([_classify_text(text) for text in texts], dtype=pl.String)
    return values.map_distinct_values(column, texts, outcomes)


def _classify_flags(column: pl.Series, statuses: dict[str, bool], source_label: str) -> pl.Series:
    """Return the outcome of each row that a `cancelled` column flags, by its value or its name."""
    outcomes = _classify_outcomes(column)
    if not CONFIRMATION_NAME.search(get_name_key(column.name)):
        outcomes = outcomes.fill_null(_classify_text(column.name) or bookings.CANCELLED)
    overrides = {get_name_key(status): value for status, value in statuses.items()}
    return outcomes.set(~parse_cancelled(column, overrides, source_label).fill_null(False), None)
