"""Point-in-time counts and decayed sums of dated events, by integer key."""

from functools import cached_property
from typing import Protocol

import numpy as np
import polars as pl

DAY_BITS = 16
MAX_DAY = (1 << DAY_BITS) - 1
"""The largest day number. It is also the sentinel for no date, and a sort key's day mask."""
# exp() underflows to zero below about -745.
MIN_EXPONENT = -700.0
HASH_SLOTS_PER_EVENT = 8

type Days = np.ndarray | int


class PastEvents(Protocol):
    """The result of `Timeline.before`: aggregates over each key's earlier events."""

    has_events: np.ndarray
    days_since: np.ndarray
    """Days since the key's latest event, or 0 if it has none."""

    def total(self, half_life_days: float = np.inf) -> np.ndarray:
        """Return the sum of the events' values, with exponential decay.

        Args:
            half_life_days: The age at which an event's weight is 0.5. The default is no decay.
        """


class Timeline:
    """An index of events for point-in-time queries.

    Args:
        keys: Each event's non-negative integer key, such as a listing index.
        days: Each event's day, counted from 1970-01-01.
        values: Each event's value. The default is 1.
    """

    def __init__(self, keys: np.ndarray, days: np.ndarray, values: np.ndarray | None = None):
        self.keys = keys
        self.days = days
        self.values = values
        self._newest_day = int(days.max(initial=0))
        self._key_count = int(keys.max(initial=0)) + 1
        self._running_totals: dict[float, np.ndarray] = {}

    def before(self, keys: np.ndarray, days: Days) -> PastEvents:
        """Select each key's events that are dated strictly before its day.

        Args:
            keys: The keys to look up. For `city.reviews` they are listing indices.
            days: The as-of days, which broadcast with `keys`.
        """
        if isinstance(days, int) and days > self._newest_day and keys.size >= self._key_count:
            # Loading a release runs only this query, and one pass is much faster than a sort.
            return _FullScanResult(self, keys, days)
        return _BinarySearchResult(self, keys, days)

    def count_before(self, keys: np.ndarray, days: np.ndarray) -> np.ndarray:
        """Count each key's earlier events. Faster than `before` if most keys have no event."""
        counts = np.zeros(keys.size, np.float32)
        key_filter = self._key_filter
        positions = key_filter.take(keys.ravel() & (len(key_filter) - 1)).nonzero()[0]
        if len(positions):
            upper_bounds = make_sort_keys(keys, np.maximum(days, 0)).take(positions)
            order = upper_bounds.argsort()  # Sorted queries have better cache locality.
            positions = positions[order]
            upper_bounds = upper_bounds[order]
            starts = self.sort_keys.searchsorted(upper_bounds & ~MAX_DAY)
            counts[positions] = self.sort_keys.searchsorted(upper_bounds) - starts
        return counts.reshape(keys.shape)

    @cached_property
    def sort_keys(self) -> np.ndarray:
        """The sorted keys of the events, after a sentinel that precedes every query."""
        return np.concatenate([[-1], np.sort(make_sort_keys(self.keys, self.days))])

    @cached_property
    def _key_filter(self) -> np.ndarray:
        """A Bloom filter of `keys` with one hash. A false positive costs only a binary search."""
        slots = np.zeros(1 << (HASH_SLOTS_PER_EVENT * len(self.keys)).bit_length(), bool)
        slots[self.keys & (len(slots) - 1)] = True
        return slots

    def get_running_totals(self, half_life_days: float) -> np.ndarray:
        """Return the per-key cumulative sum of values at each of `sort_keys`, with decay."""
        if half_life_days not in self._running_totals:
            age_days = self._newest_day - (self.sort_keys & MAX_DAY).clip(max=self._newest_day)
            decay = np.exp((-np.log(2) * age_days / half_life_days).clip(min=MIN_EXPONENT))
            decayed_values = decay.copy()
            if self.values is not None:
                decayed_values[1:] *= self.values[np.argsort(make_sort_keys(self.keys, self.days))]
            events = pl.DataFrame({"key": self.sort_keys >> DAY_BITS, "value": decayed_values})
            sums = events.set_sorted("key").select(pl.col("value").cum_sum().over("key"))
            totals = sums.to_series().to_numpy() / decay
            self._running_totals[half_life_days] = totals.astype(np.float32)
        return self._running_totals[half_life_days]


class _BinarySearchResult:
    """`PastEvents` for any keys and days, from the running total at each key's latest event."""

    def __init__(self, timeline: Timeline, keys: np.ndarray, days: Days):
        self._timeline = timeline
        upper_bounds = make_sort_keys(keys, np.maximum(days, 0))
        self._latest_positions = timeline.sort_keys.searchsorted(upper_bounds) - 1
        latest_sort_keys = timeline.sort_keys[self._latest_positions]
        self.has_events = (latest_sort_keys >> DAY_BITS) == keys
        age_days = days - (latest_sort_keys & MAX_DAY)
        self.days_since = np.where(self.has_events, age_days, 0).astype(np.float32)

    def total(self, half_life_days: float = np.inf) -> np.ndarray:
        running_totals = self._timeline.get_running_totals(half_life_days)
        totals = running_totals[self._latest_positions] * self.has_events
        if half_life_days == np.inf:
            return totals
        return totals * np.exp2(self.days_since / -half_life_days)


class _FullScanResult:
    """`PastEvents` for one day that is after every event, from a pass over all events."""

    def __init__(self, timeline: Timeline, keys: np.ndarray, day: int):
        self._timeline = timeline
        self._keys = keys
        self._day = day
        self._key_count = max(keys.size, keys.max() + 1)
        latest_days = np.full(self._key_count, -1, timeline.days.dtype)
        np.maximum.at(latest_days, timeline.keys, timeline.days)
        self.has_events = latest_days[keys] >= 0
        self.days_since = np.where(self.has_events, day - latest_days[keys], 0).astype(np.float32)

    def total(self, half_life_days: float = np.inf) -> np.ndarray:
        timeline = self._timeline
        decay_by_day = np.exp2((np.arange(self._day) - self._day) / half_life_days)
        weights = decay_by_day.take(timeline.days)
        if timeline.values is not None:
            weights *= timeline.values
        return np.bincount(timeline.keys, weights, self._key_count)[self._keys].astype(np.float32)


def count_by_day(keys: np.ndarray, days: np.ndarray, counts: np.ndarray | None = None) -> Timeline:
    """Build a timeline with one event per key and day, whose value is the sum of their `counts`."""
    sort_keys = make_sort_keys(keys, days)
    totals: np.ndarray
    if counts is None:
        sort_keys, totals = np.unique(sort_keys, return_counts=True)
    else:
        sort_keys, positions = np.unique(sort_keys, return_inverse=True)
        totals = np.bincount(positions, counts)
    return Timeline(sort_keys >> DAY_BITS, (sort_keys & MAX_DAY).astype(np.int32), totals)


def make_sort_keys(keys: np.ndarray, days: Days) -> np.ndarray:
    """Pack each key and day into one int64 that sorts by key, then by day."""
    return (keys.astype(np.int64, copy=False) << DAY_BITS) + days
