"""Stays or events indexed for point-in-time look-up, and ragged batches of them."""

import math
from functools import cached_property

import numpy as np
import polars as pl

from revue_core.data.columns import CHECK_OUT, DATE, STARS, TIMESTAMP
from revue_core.features.timeline import MAX_DAY, make_sort_keys

SECONDS_PER_DAY = 86_400
# The time of a record that has only a date. It is then hidden from any query within that day.
END_OF_DAY_SECONDS = SECONDS_PER_DAY - 1


class InteractionRecords:
    """A frame of dated interactions, sorted by key, then day, then timestamp or listing index.

    Args:
        frame: The interactions, with a `date` column and optionally a `timestamp`.
        keys: Each row's key, such as its guest index.
        listing_indices: Each row's listing.
        key_count: The number of possible keys.
    """

    def __init__(
        self, frame: pl.DataFrame, keys: np.ndarray, listing_indices: np.ndarray, key_count: int
    ):
        days = to_day_numbers(frame[DATE])
        row_sort_keys = make_sort_keys(keys, days)
        if TIMESTAMP in frame.columns:
            order = np.lexsort((to_timestamps(frame, days), row_sort_keys))
        else:
            row_sort_keys = row_sort_keys * (listing_indices.max(initial=0) + 1) + listing_indices
            is_sorted = (row_sort_keys[1:] >= row_sort_keys[:-1]).all()
            order = np.arange(0) if is_sorted else np.argsort(row_sort_keys, kind="stable")
        if (order[1:] < order[:-1]).any():
            frame = frame[order]
            keys = keys[order]
            days = days[order]
            listing_indices = listing_indices[order]
        self.frame = frame
        self.keys = keys
        self.days = days
        self.listing_indices = listing_indices
        self.counts = np.bincount(keys, minlength=key_count + 1)
        """Per key: its number of records. An extra 0 at the end is for `UNKNOWN_INDEX`."""
        self.offsets = self.counts.cumsum() - self.counts
        """Per key: the index of its first record."""
        self._newest_day = days.max(initial=0)
        self._numeric_columns: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.keys)

    def count_before(self, keys: np.ndarray, days: np.ndarray) -> np.ndarray:
        """Count each key's records that are dated strictly before its day."""
        if days.min(initial=MAX_DAY) > self._newest_day:
            return self.counts[keys]
        ends = self._sort_keys.searchsorted(make_sort_keys(keys, days))
        return (ends - self.offsets[keys]).clip(min=0)

    def count_until(self, keys: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """Count each key's records whose timestamp is at or before its moment."""
        ends = self._time_sort_keys.searchsorted(keys + 1j * moments, side="right")
        return (ends - self.offsets[keys]).clip(min=0)

    def count_visible(
        self, keys: np.ndarray, days: np.ndarray, moments: np.ndarray | None = None
    ) -> np.ndarray:
        """Count each key's records until its moment, or before its day if the moment is NaN."""
        counts = self.count_before(keys, days)
        if moments is not None and (has_moment := ~np.isnan(moments)).any():
            counts[has_moment] = self.count_until(keys[has_moment], moments[has_moment])
        return counts

    def select_latest(
        self, keys: np.ndarray, days: np.ndarray, limit: int, moments: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Select each key's latest `limit` records among those that `count_visible` counts.

        Returns:
            The number of records per key, and their concatenated indices, latest first.
        """
        counts = self.count_visible(keys, days, moments)
        lengths = np.minimum(counts, limit)
        return lengths, (self.offsets[keys] + counts - 1).repeat(lengths) - concat_ranges(lengths)

    def get_numeric_column(self, column: str) -> np.ndarray:
        """Return `column` as float32: dates as day numbers, a missing value or column as NaN."""
        if column not in self._numeric_columns:
            if column in self.frame.columns:
                values = self.frame[column].to_physical().cast(pl.Float32).to_numpy()
            else:
                values = np.full(len(self), np.nan, np.float32)
            self._numeric_columns[column] = values
        return self._numeric_columns[column]

    @cached_property
    def timestamps(self) -> np.ndarray:
        """Per record: seconds since 1970-01-01. See `to_timestamps`."""
        return to_timestamps(self.frame, self.days)

    @cached_property
    def rated_days(self) -> np.ndarray:
        """Per stay: the day on which its stars and review became known, not before check-out."""
        if CHECK_OUT not in self.frame.columns:
            return self.days
        check_out_dates = self.frame[CHECK_OUT].fill_null(self.frame[DATE])
        return np.maximum(self.days, to_day_numbers(check_out_dates))

    @cached_property
    def first_days(self) -> np.ndarray:
        """Per key: the day of its first record, or `MAX_DAY` if it has none."""
        return np.where(self.counts > 0, np.pad(self.days, (0, 1))[self.offsets], MAX_DAY)[:-1]

    @cached_property
    def _sort_keys(self) -> np.ndarray:
        return make_sort_keys(self.keys, self.days)

    @cached_property
    def _time_sort_keys(self) -> np.ndarray:
        """`key + 1j * timestamp`, since complex numbers sort by real and then by imaginary part.

        With mixed UTC offsets, a later date can have an earlier timestamp. The running maximum
        keeps the keys sorted, and only delays such a record.
        """
        return np.maximum.accumulate(self.keys + 1j * self.timestamps)


class RecordSegments:
    """A ragged batch of records, with one segment per guest.

    A per-record array is the concatenation of all segments, as in a CSR matrix.

    Args:
        records: The table that `record_indices` refers to.
        as_of_days: Per guest: the day of the query.
        lengths: Per guest: the number of records in the segment.
        record_indices: Per record: its index in `records`.
    """

    def __init__(
        self,
        records: InteractionRecords,
        as_of_days: np.ndarray,
        lengths: np.ndarray,
        record_indices: np.ndarray,
    ) -> None:
        self.records = records
        self.as_of_days = as_of_days
        self.lengths = lengths
        self.record_indices = record_indices

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def offsets(self) -> np.ndarray:
        """Per guest: the position at which the segment starts."""
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def segment_ids(self) -> np.ndarray:
        """Per record: the position of its guest in the batch."""
        return np.arange(len(self.lengths)).repeat(self.lengths)

    @cached_property
    def listing_indices(self) -> np.ndarray:
        return self.records.listing_indices[self.record_indices]

    @cached_property
    def age_days(self) -> np.ndarray:
        """Per record: its age. At least 1, also for a record from the as-of day or later."""
        ages = self.as_of_days.repeat(self.lengths) - self.records.days[self.record_indices]
        return np.maximum(ages, 1).astype(np.float32)

    @cached_property
    def timestamps(self) -> np.ndarray:
        """Per record: seconds since 1970-01-01. See `to_timestamps`."""
        return self.records.timestamps[self.record_indices]

    def numbers(self, column: str) -> np.ndarray:
        """Get each record's value as float32, or NaN if it is missing.

        Args:
            column: A numeric or date column of the records, such as `party_size`.
        """
        return self.records.get_numeric_column(column)[self.record_indices]

    @cached_property
    def given_stars(self) -> np.ndarray:
        """Per record: the stay's stars if it was rated before the as-of day, or NaN."""
        rated_days = self.records.rated_days[self.record_indices]
        is_rated = rated_days < self.as_of_days.repeat(self.lengths)
        return np.where(is_rated, self.numbers(STARS), np.float32(np.nan))

    def pool_weighted(self, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Compute the weighted sum of each segment, which is 0 for an empty one.

        Args:
            weights: Shape (records,), or (sums, records) for several sums at once.
            values: Shape (records, ...).

        Returns:
            Shape (guests, ...), or (guests, sums, ...).
        """
        if len(self.lengths) == 1 and values.ndim == 2:
            return weights.dot(values)[None]
        flat_values = values.reshape(len(values), math.prod(values.shape[1:]))
        if len(self.lengths) == 1:
            pooled = weights.dot(flat_values)
        else:
            weight_matrix = np.atleast_2d(weights)
            dtype = np.result_type(weights, flat_values)
            pooled = np.zeros((len(self), len(weight_matrix), flat_values.shape[1]), dtype)
            for segment_ids, positions in self._length_buckets:
                bucket_weights = weight_matrix[:, positions].swapaxes(0, 1)
                bucket_values = flat_values.take(positions, axis=0)
                if positions.shape[1] == 1:
                    pooled[segment_ids] = bucket_weights * bucket_values
                else:
                    pooled[segment_ids] = bucket_weights @ bucket_values
        return pooled.reshape(len(self.lengths), *weights.shape[:-1], *values.shape[1:])

    @cached_property
    def _length_buckets(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Per distinct length: the segment ids, and their records' positions as a dense matrix."""
        buckets = []
        for length in np.unique(self.lengths[self.lengths > 0]):
            segment_ids = np.flatnonzero(self.lengths == length)
            buckets.append((segment_ids, self.offsets[segment_ids, None] + np.arange(length)))
        return buckets

    def normalise_weights(self, weights: np.ndarray) -> np.ndarray:
        """Scale `weights` to sum to 1 in each segment. All-zero segments stay zero."""
        if len(self.lengths) == 1:
            return weights / max(weights.sum(), 1e-20)
        totals = np.bincount(self.segment_ids, weights).astype(np.float32)
        return weights / np.maximum(totals, 1e-20)[self.segment_ids]

    def gather_segments(
        self, positions: np.ndarray
    ) -> tuple[InteractionRecords, np.ndarray, np.ndarray, np.ndarray]:
        """Get the constructor arguments of a batch of only the segments at `positions`."""
        lengths = self.lengths[positions]
        record_positions = self.offsets[positions].repeat(lengths) + concat_ranges(lengths)
        record_indices = self.record_indices[record_positions]
        return self.records, self.as_of_days[positions], lengths, record_indices


def to_day_numbers(dates: pl.Series) -> np.ndarray:
    """Convert `dates` to days since 1970-01-01, clipped to the range that sort keys can hold."""
    return dates.to_physical().to_numpy().clip(0, MAX_DAY - 1).astype(np.int32, copy=False)


def to_timestamps(frame: pl.DataFrame, days: np.ndarray) -> np.ndarray:
    """Return seconds since 1970-01-01. A row without a `timestamp` is at the end of its day."""
    day_ends = days * float(SECONDS_PER_DAY) + END_OF_DAY_SECONDS
    if TIMESTAMP not in frame.columns:
        return day_ends
    timestamps = frame[TIMESTAMP].to_numpy().astype("datetime64[us]", copy=False)
    return np.where(np.isnat(timestamps), day_ends, timestamps.view(np.int64) / 1e6)


def concat_ranges(lengths: np.ndarray) -> np.ndarray:
    """Concatenate `arange(n)` for each `n` in `lengths`."""
    if len(lengths) == 1:
        return np.arange(lengths[0])
    return np.arange(lengths.sum()) - (lengths.cumsum() - lengths).repeat(lengths)
