"""Rejected rows: their reasons, their counts, and the maximum rejected fraction."""

from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl

from revue_core.common.errors import SourceError
from revue_core.common.logs import log
from revue_core.data.bookings import create_empty_non_stays
from revue_core.data.columns import GUEST_ID, LISTING_ID
from revue_core.data.readers.raw_table import LINES_PER_PART, RawTable
from revue_core.ingest.contract import LINE, NOT_DATA, REASON

# Rejection reasons are stored in lakes and listed in the docs, so their text must not change.
# `ingest/contract.py` defines those that the file readers set.
INVALID_ID = "id missing or damaged"
INVALID_COORDINATES = "coordinates missing or out of range"
CONFLICTING_LISTING = "id already used by a different row"
REPLACED_LISTING = "listing is in a later part"
INVALID_DATE = "date missing or unreadable"
DATE_OUT_OF_RANGE = "date is too late or before 1990"
UNKNOWN_LISTING = "listing is not in the listings file"
BLANK_STATUS = "status, kind or availability is blank"
DUPLICATE_ROW = "repeated row"
CANCELLATION_NOTICE = "cancellation notice"
NOT_A_STAY = "cancelled or never confirmed"
SUPERSEDED = "booking has a later version"
UNKNOWN_GUEST_OR_LISTING = "of no known guest or listing"
# These rows lose no information, so they are exempt from `reading.max_left_out_share`.
BENIGN_REASONS = (
    NOT_DATA,
    REPLACED_LISTING,
    DUPLICATE_ROW,
    CANCELLATION_NOTICE,
    NOT_A_STAY,
    SUPERSEDED,
    UNKNOWN_GUEST_OR_LISTING,
)

ROW_COUNT = "row_count"
PART = "part"


@dataclass(frozen=True)
class ParsedTable:
    """The accepted and the rejected rows of one table of a source."""

    rows: pl.DataFrame
    """The accepted rows, typed."""
    left_out: pl.DataFrame
    """The rejected rows: the `line`, the `reason` and the required columns of each, as text,
    and the `part` if the table has several."""
    non_stays: pl.DataFrame = field(default_factory=create_empty_non_stays)
    """The bookings that their status rejected, typed, with the `outcome` of each."""

    def __repr__(self) -> str:
        return f"ParsedTable({len(self.rows):,} rows, {len(self.left_out):,} rejected)"

    @property
    def left_out_counts(self) -> dict[str, int]:
        """The number of rejected rows by reason, in descending order."""
        return dict(count_rejections(self.left_out).select(REASON, ROW_COUNT).iter_rows())

    def drop_guests(self, is_erased: Callable[[pl.Series], pl.Series]) -> ParsedTable:
        """Return the table without the accepted and rejected rows of erased guests.

        Args:
            is_erased: Maps a series of guest ids to a mask that is true for ids to drop.
        """
        return ParsedTable(
            self.rows.filter(~is_erased(self.rows[GUEST_ID])),
            self.left_out.filter(~is_erased(self.left_out[GUEST_ID])),
            self.non_stays.filter(~is_erased(self.non_stays[GUEST_ID])),
        )


def mark_rejected(rows: pl.DataFrame, *rules: tuple[pl.Expr, str]) -> pl.DataFrame:
    """Set each null `reason` to that of the first (condition, reason) rule that the row meets."""
    reasons = (pl.when(condition).then(pl.lit(reason)) for condition, reason in rules)
    return rows.with_columns(pl.coalesce(REASON, *reasons))


def is_duplicate(*columns: str) -> pl.Expr:
    """Test whether an earlier row has the same values in `columns` and the same `reason`."""
    return ~pl.struct(*columns, REASON).is_first_distinct()


def split_rejected_rows(
    rows: pl.DataFrame,
    raw_table: RawTable,
    reported_columns: list[str],
    max_rejected_fraction: float,
) -> ParsedTable:
    """Partition parsed `rows` by `reason`, and raise above `max_rejected_fraction`."""
    rejected = rows.select(LINE, REASON, pl.col(reported_columns).cast(pl.String))
    rejected = rejected.drop_nulls(REASON)
    raw_indices = raw_table.rows[LINE].search_sorted(rejected[LINE])
    for name in reported_columns:
        # Report the raw value of a date or coordinate, unless it could be a person's name.
        if name not in (LISTING_ID, GUEST_ID):
            raw_values = pl.lit(raw_table[name].gather(raw_indices))
            numeric_values = raw_values.str.extract(r"^\W*\d.{0,40}$", 0)
            rejected = rejected.with_columns(pl.coalesce(numeric_values, name).alias(name))
    accepted = rows.filter(pl.col(REASON).is_null()).drop(LINE, REASON)
    check_rejected_fraction(
        count_rejections(rejected), len(accepted), raw_table, max_rejected_fraction
    )
    rejected = rejected.sort(LINE)
    if raw_table.part_names:
        part_names = pl.Series(PART, raw_table.part_names).gather(rejected[LINE] // LINES_PER_PART)
        rejected = rejected.with_columns(pl.col(LINE) % LINES_PER_PART, part_names)
    return ParsedTable(accepted, rejected)


def count_rejections(rows: pl.DataFrame) -> pl.DataFrame:
    """Return each reason with its `row_count` and first line, most frequent first.

    If `rows` has a `row_count` column, it is summed, so that results can be aggregated again.
    """
    row_count = pl.sum(ROW_COUNT) if ROW_COUNT in rows.columns else pl.len().alias(ROW_COUNT)
    counts = rows.drop_nulls(REASON).group_by(REASON).agg(row_count, pl.min(LINE))
    return counts.sort(ROW_COUNT, REASON, descending=[True, False])


def check_rejected_fraction(
    rejections: pl.DataFrame, accepted_count: int, table: RawTable, max_fraction: float
) -> None:
    """Log `rejections`, from `count_rejections`, and raise if too many rows are invalid."""
    source_label = table.source_label
    table.rejections[:] = [
        (reason, row_count, table.describe_line(line))
        for reason, row_count, line in rejections.rows()
    ]
    summary = "; ".join(
        f"{reason} ({row_count:,}, first at {line})" for reason, row_count, line in table.rejections
    )
    invalid_count = int(rejections.filter(~pl.col(REASON).is_in(BENIGN_REASONS))[ROW_COUNT].sum())
    total_count = invalid_count + accepted_count
    if invalid_count and not accepted_count:
        raise SourceError(f"{source_label} has no usable row: {summary}.")
    # In a small table or increment, any one row exceeds the fraction.
    if invalid_count > max(max_fraction * total_count, 1 if max_fraction else 0):
        message = (
            f"{source_label}: {invalid_count:,} of {total_count:,} rows cannot be used, more than "
            f"the {100 * max_fraction:g}% that reading.max_left_out_share allows: {summary}."
        )
        if rejections[REASON][0] == UNKNOWN_LISTING:
            message += " If the rows are bookings, name the guest column guest_id."
        raise SourceError(message)
    if summary:
        write_log = log.warning if invalid_count else log.info
        write_log("Rejected rows of %s: %s.", source_label, summary)
