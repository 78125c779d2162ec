"""Stream a calendar's rows, one per listing and night, into spans of available nights."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import polars as pl

from revue_core.common.errors import SourceError
from revue_core.common.logs import log
from revue_core.data import columns as c
from revue_core.data.calendar import NIGHTS, STAY_LENGTH_COLUMNS, Calendar
from revue_core.data.ids import UNKNOWN_INDEX, IdMap
from revue_core.data.readers import rejection
from revue_core.data.readers.calendar_ranges import END_DATE, expand_ranges
from revue_core.data.readers.date_bounds import MAX_YEARS_AHEAD
from revue_core.data.readers.header_matching import log_column_choices
from revue_core.data.readers.raw_table import LINES_PER_PART, RawTable
from revue_core.data.readers.rejection import (
    ROW_COUNT,
    check_rejected_fraction,
    count_rejections,
    mark_rejected,
)
from revue_core.data.readers.review_rows import build_listing_mismatch_error
from revue_core.ingest import identifiers, values
from revue_core.ingest.contract import LINE, REASON
from revue_core.ingest.dates import parse_dates, strip_time_and_weekday

MAX_DATES = 4000
# The largest limit on a stay's length. As a minimum, it encodes an unavailable night.
MAX_LIMIT = np.iinfo(np.uint16).max
LIMIT_BITS = 16
# A date this far from the calendar's other dates is treated as mistyped.
MAX_GAP_DAYS = 31
MAX_SPARSE_GAP_DAYS = 366
# A calendar without an available night lists only the unavailable ones if its rows cover less
# than this fraction of all pairs of listing and night. Otherwise it is fully booked.
MIN_FULL_COVERAGE = 0.9


def build_calendar(
    batches: Iterator[RawTable],
    listings: pl.DataFrame,
    max_rejected_fraction: float,
    is_partial: bool = False,
) -> Calendar:
    """Build a calendar from rows in any order.

    Of the rows for one night, those in the last part apply, with the strictest of their limits.
    With `is_partial`, the rows are changes to a calendar. The spans then include the unavailable
    nights, with `MAX_LIMIT` as their minimum.
    """
    first_batch = next(batches)
    source_label = first_batch.source_label
    log_column_choices(first_batch.source_names, source_label)
    range_batches: list[RawTable] = []

    def expand_batches() -> Iterator[RawTable]:
        for batch in chain([first_batch], batches):
            # A `check_out` column may instead be a flag for whether guests can leave on that day.
            if END_DATE in batch.source_names and values.is_date_like(batch[END_DATE]).any():
                range_batches.append(batch)
            else:
                yield batch
        if range_batches:
            yield from expand_ranges(range_batches)

    accumulator = _LimitAccumulator(listings, len(first_batch.part_names))
    batch_rejections = []
    row_count = 0
    for batch in expand_batches():
        batch_rejections.append(count_rejections(accumulator.add_batch(batch)))
        row_count += len(batch.rows)
    rejections = pl.concat(batch_rejections)
    is_unknown_listing = pl.col(REASON) == rejection.UNKNOWN_GUEST_OR_LISTING
    unknown_listing_count = rejections.filter(is_unknown_listing)[ROW_COUNT].sum()
    may_lack_listings = is_partial or c.MARKET in listings.columns
    if row_count and unknown_listing_count == row_count and not may_lack_listings:
        raise build_listing_mismatch_error(source_label)

    is_sparse = is_partial or bool(range_batches) or not accumulator.has_available_night
    max_gap_days = MAX_SPARSE_GAP_DAYS if is_sparse else MAX_GAP_DAYS
    dates = _mark_rejected_dates(accumulator.parse_seen_dates(source_label), max_gap_days)
    valid_dates = dates.filter(pl.col(REASON).is_null())
    accepted_count = int(valid_dates[ROW_COUNT].sum())
    rejections = count_rejections(pl.concat([rejections, count_rejections(dates)]))
    check_rejected_fraction(rejections, accepted_count, first_batch, max_rejected_fraction)
    if valid_dates.is_empty():
        return Calendar.create_empty()

    first_night, last_night = valid_dates[c.DATE][0], valid_dates[c.DATE][-1]
    if is_partial:
        spans = accumulator.build_spans(valid_dates, False, with_unavailable=True)
        return Calendar(spans, first_night, last_night)
    cell_count = len(listings) * ((last_night - first_night).days + 1)
    is_missing_available = (
        not accumulator.has_available_night and accepted_count < MIN_FULL_COVERAGE * cell_count
    )
    if is_missing_available:
        log.warning("%s lists only unavailable nights, so all others are available.", source_label)
    elif not accumulator.has_available_night:
        log.warning("%s: no night is available.", source_label)
    uncovered_ids = () if is_missing_available else accumulator.get_uncovered_ids(valid_dates)
    spans = accumulator.build_spans(valid_dates, is_missing_available)
    return Calendar(spans, first_night, last_night, uncovered_ids)


def _mark_rejected_dates(dates: pl.DataFrame, max_gap_days: int) -> pl.DataFrame:
    """Sort `dates`, split them into periods at gaps, and reject all but the largest period."""
    day = pl.col(c.DATE)
    period = (day.diff().dt.total_days() > max_gap_days).fill_null(False).cum_sum()
    dates = dates.sort(day).with_columns(pl.lit(None, pl.String).alias(REASON), period=period)
    period_size = pl.col(ROW_COUNT).filter(day.is_not_null()).sum().over("period")
    return mark_rejected(
        dates,
        (day.is_null(), rejection.INVALID_DATE),
        (period_size < period_size.max(), rejection.DATE_OUT_OF_RANGE),
    )


def _encode_limits(
    min_nights: np.ndarray, max_nights: np.ndarray, is_available: np.ndarray | bool
) -> np.ndarray:
    """Stack the minimum and `MAX_LIMIT` minus the maximum, so that stricter is larger in both.

    The encoded minimum is at least 1, which leaves 0 to mean that there is no row.
    """
    minimum = np.where(is_available, np.nan_to_num(min_nights).clip(1, MAX_LIMIT), MAX_LIMIT)
    maximum = np.where(max_nights >= 1, max_nights, MAX_LIMIT).clip(max=MAX_LIMIT)
    return np.stack([minimum.astype(np.uint16), (MAX_LIMIT - maximum).astype(np.uint16)])


@dataclass
class _RawDateEntry:
    """A raw date's index in `_LimitAccumulator.limits`, with its first line and row count."""

    slot: int
    first_line: int
    row_count: int = 0


class _LimitAccumulator:
    """Accumulates the strictest stay length limits, by raw date and listing."""

    def __init__(self, listings: pl.DataFrame, part_count: int) -> None:
        listings = listings.sort(c.LISTING_ID)
        self.id_map = IdMap(listings[c.LISTING_ID])
        self.default_limits = listings.select(STAY_LENGTH_COLUMNS)
        self.has_available_night = False
        self.date_entries: dict[str | None, _RawDateEntry] = {}
        # Values from `_encode_limits`, with the part's index in the higher bits, so that the
        # maximum is from the last part. Slots that are never written use no physical memory.
        dtype = np.min_scalar_type(part_count << LIMIT_BITS | MAX_LIMIT)
        self.limits = np.zeros((2, MAX_DATES, len(listings)), dtype)

    def add_batch(self, batch: RawTable) -> pl.DataFrame:
        """Accumulate the accepted rows, and return every row's line and rejection reason."""
        parsed = self._parse_batch(batch)
        self.has_available_night |= bool(parsed[c.AVAILABLE].any())
        is_unknown_listing = pl.col("listing_index").fill_null(UNKNOWN_INDEX) == UNKNOWN_INDEX
        parsed = mark_rejected(
            parsed,
            (is_unknown_listing, rejection.UNKNOWN_GUEST_OR_LISTING),
            (pl.col(c.AVAILABLE).is_null(), rejection.BLANK_STATUS),
        )
        rows = parsed.filter(pl.col(REASON).is_null())
        slots = self._assign_slots(rows, batch.source_label)
        cell_indices = (slots * len(self.id_map) + rows["listing_index"]).to_numpy()
        default_limits = self.default_limits[rows["listing_index"]]
        min_nights, max_nights = (
            rows[name].fill_null(default_limits[name]).to_numpy() for name in STAY_LENGTH_COLUMNS
        )
        batch_limits = _encode_limits(min_nights, max_nights, rows[c.AVAILABLE].to_numpy())
        part_indices = (rows[LINE] // LINES_PER_PART).to_numpy()
        batch_limits = batch_limits | (part_indices << LIMIT_BITS).astype(self.limits.dtype)
        for accumulated, update in zip(self.limits, batch_limits, strict=True):
            np.maximum.at(accumulated.ravel(), cell_indices, update)
        return parsed.select(LINE, REASON)

    def parse_seen_dates(self, source_label: str) -> pl.DataFrame:
        """Return each raw date's parsed `date`, `slot`, first line and row count.

        Call it after the last batch: one batch may not determine the order of day and month.
        """
        dates = pl.DataFrame(
            [
                (raw_date, entry.slot, entry.first_line, entry.row_count)
                for raw_date, entry in self.date_entries.items()
            ],
            {c.DATE: pl.String, "slot": pl.Int64, LINE: pl.Int64, ROW_COUNT: pl.UInt32},
            orient="row",
        )
        return dates.with_columns(
            parse_dates(dates[c.DATE], source_label, years_ahead=MAX_YEARS_AHEAD)
        )

    def get_uncovered_ids(self, dates: pl.DataFrame) -> tuple[str, ...]:
        """Return the ids of the listings that have no row, available or not, on any of `dates`."""
        is_covered = self.limits[0, dates["slot"].to_numpy()].any(axis=0)
        return tuple(self.id_map.ids.filter(~is_covered).cast(pl.String))

    def build_spans(
        self, dates: pl.DataFrame, is_missing_available: bool, with_unavailable: bool = False
    ) -> pl.DataFrame:
        """Run-length encode each listing's available nights, in the format of `Calendar.spans`."""
        first_night = dates[c.DATE][0]
        night_offsets = (dates[c.DATE] - first_night).dt.total_days()
        # An extra, empty night terminates every listing's last run.
        limits = np.zeros((2, night_offsets[-1] + 2, len(self.id_map)), np.uint16)
        slots = dates.group_by(night_offsets).agg("slot")
        for offset, night_slots in slots.iter_rows():
            limits[:, offset] = self.limits[:, night_slots].max(axis=1) & MAX_LIMIT
        if is_missing_available:
            min_nights, max_nights = (column.to_numpy() for column in self.default_limits)
            default_limits = _encode_limits(min_nights, max_nights, is_available=True)
            limits[:, :-1] = np.where(limits[0, :-1] == 0, default_limits[:, None], limits[:, :-1])
        if not with_unavailable:
            # Zero the unavailable nights, so that they equal the nights without a row.
            limits *= limits[0] != MAX_LIMIT

        is_run_start = np.ones(limits.shape[1:], bool)
        is_run_start[1:] = (limits[:, 1:] != limits[:, :-1]).any(axis=0)
        is_run_start[-1] = True
        listing_indices, starts = (axis.astype(np.int32) for axis in np.nonzero(is_run_start.T))
        run_lengths = np.diff(starts, append=np.int32(0))
        is_available = limits[0, starts, listing_indices] > 0
        listing_indices = listing_indices[is_available]
        starts = starts[is_available]
        return pl.DataFrame(
            {
                c.LISTING_ID: self.id_map.get_ids(listing_indices),
                c.DATE: pl.Series(np.datetime64(first_night) + starts.astype("timedelta64[D]")),
                NIGHTS: run_lengths[is_available],
                c.MINIMUM_NIGHTS: limits[0, starts, listing_indices],
                c.MAXIMUM_NIGHTS: MAX_LIMIT - limits[1, starts, listing_indices],
            }
        )

    def _parse_batch(self, batch: RawTable) -> pl.DataFrame:
        raw_ids = batch[c.LISTING_ID].drop_nulls().unique()
        identifiers.reject_rounded_ids(raw_ids, batch.source_label)
        listing_ids = identifiers.parse_foreign_keys(raw_ids, self.id_map.ids)
        listing_indices = pl.Series(self.id_map.get_indices(listing_ids))
        timestamps = batch[c.DATE].drop_nulls().unique()
        raw_dates = strip_time_and_weekday(timestamps)
        availability = values.parse_availability(
            batch[c.AVAILABLE], batch.source_label, has_counts=True
        )
        return batch.rows.select(LINE, REASON).with_columns(
            *(values.parse_counts(batch[name]).alias(name) for name in STAY_LENGTH_COLUMNS),
            availability.alias(c.AVAILABLE),
            listing_index=values.map_distinct_values(batch[c.LISTING_ID], raw_ids, listing_indices),
            raw_date=values.map_distinct_values(batch[c.DATE], timestamps, raw_dates),
        )

    def _assign_slots(self, rows: pl.DataFrame, source_label: str) -> pl.Series:
        """Record the raw dates of `rows`, and return each row's slot."""
        date_counts = rows.group_by("raw_date").agg(pl.min(LINE), pl.len())
        slots = []
        for raw_date, first_line, row_count in date_counts.iter_rows():
            new_entry = _RawDateEntry(len(self.date_entries), first_line)
            entry = self.date_entries.setdefault(raw_date, new_entry)
            entry.row_count += row_count
            slots.append(entry.slot)
        if len(self.date_entries) > MAX_DATES:
            raise SourceError(
                f"{source_label} has over {MAX_DATES:,} dates. Export only the upcoming nights."
            )
        return values.map_distinct_values(
            rows["raw_date"], date_counts["raw_date"], pl.Series(slots, dtype=pl.Int64)
        )
