"""The `Signal` protocol, and `Pairs`, the batch that a signal computes features for."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property
from typing import ClassVar, Protocol

import numpy as np
import polars as pl

from revue_core.data.columns import CHECK_IN, CHECK_OUT, STARS
from revue_core.features.guest_histories import GuestHistories
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.interaction_records import RecordSegments
from revue_core.features.reason_types import Reason
from revue_core.features.trip_fit import get_stay_columns

type Features = Iterable[tuple[str, np.ndarray | float]]
"""Feature names, each with values that broadcast to shape (guests, candidates)."""
type Reasons = Iterable[Reason]

ALL_ZERO = 0.0
"""A sentinel for a feature that is 0 for the whole batch. The extractor skips writing it."""

# `Pairs.log_time_away` is `log1p(days / TIME_AWAY_SCALE_DAYS) - TIME_AWAY_CENTRE`.
TIME_AWAY_SCALE_DAYS = 30
TIME_AWAY_CENTRE = 2
# The lower bound of a market's threshold between disliked and liked stays.
MIN_LIKED_STARS = 2.5


class Pairs:
    """A batch of guests, each with a row of candidate listings.

    The axis "stays" has one element per stay in `histories`, grouped by guest.

    Args:
        city: The market's `InteractionDataset`.
        histories: Each guest's point-in-time history.
        rows: The candidates' listing indices, of shape (guests, candidates).
    """

    def __init__(self, city: InteractionDataset, histories: GuestHistories, rows: np.ndarray):
        self.city = city
        self.histories = histories
        self.rows = rows
        self.days = np.minimum(histories.as_of_days, city.as_of_day)[:, None]
        """The as-of days, of shape (guests, 1). A feature may read only data from before them."""
        self.stays = histories.listing_indices[:, None]
        """The listing index of each stay, of shape (stays, 1)."""
        self.candidates = self.repeat_per_stay(rows)
        """The candidates of each stay's guest, of shape (stays, candidates)."""
        self.mean = histories.mean
        """`mean(per_stay)` is each guest's recency-weighted mean, or 0 without stays."""
        self._is_serving_time = self.days.min(initial=city.as_of_day) == city.as_of_day

    def repeat_per_stay(self, per_guest: np.ndarray) -> np.ndarray:
        """Repeat each guest's row once for each of their stays.

        Args:
            per_guest: Shape (guests, ...).
        """
        if self.histories.has_one_stay_each:
            return per_guest
        return per_guest.take(self.histories.segment_ids, axis=0)

    def compute_log_mean(self, per_stay: np.ndarray) -> np.ndarray:
        """Compute the logarithm of `mean`, or 0 for a guest without stays.

        Args:
            per_stay: Positive values, of shape (stays, candidates).
        """
        mean = self.mean(per_stay)
        if self.histories.has_one_stay_each:
            return np.log(mean)
        return np.log(mean + self.has_no_stays)

    def compute_for_candidates(
        self, function: Callable[..., np.ndarray], *arguments: Hashable
    ) -> np.ndarray:
        """Compute point-in-time listing features for the candidates.

        At serving time, `function` is evaluated once for all listings and then looked up.

        Args:
            function: Called as `function(dataset, listing_indices, as_of_days, *arguments)`.
                The last axes of its result are those of `listing_indices`.
            *arguments: Extra arguments of `function`, which are part of the cache key.

        Returns:
            Shape (..., guests, candidates).
        """
        if not self._is_serving_time:
            return function(self.city, self.rows, self.days, *arguments)
        table = self.city.derived(_build_serving_table, function, *arguments)
        return _gather_listings(table, self.rows)

    def compute_for_stays(
        self, function: Callable[..., np.ndarray], *arguments: Hashable
    ) -> np.ndarray:
        """Compute point-in-time listing features for the listing of each stay.

        Args:
            function: As for `compute_for_candidates`.
            *arguments: Extra arguments of `function`, which are part of the cache key.

        Returns:
            Shape (..., stays, 1).
        """
        if not self._is_serving_time:
            return function(self.city, self.stays, self.repeat_per_stay(self.days), *arguments)
        table = self.city.derived(_build_serving_table, function, *arguments)
        return _gather_listings(table, self.stays)

    @cached_property
    def km(self) -> np.ndarray:
        """Distances, of shape (stays, candidates). A missing one is `long_distance_km`."""
        dataset = self.city
        positions = dataset.position_km
        distances = np.abs(positions.take(self.candidates) - positions.take(self.stays))
        if not dataset.derived(_has_all_coordinates):
            has_coordinates = dataset.has_coordinates
            has_both_coordinates = has_coordinates[self.stays] & has_coordinates[self.candidates]
            distances[~has_both_coordinates] = dataset.long_distance_km
        return distances

    @cached_property
    def has_no_stays(self) -> np.ndarray:
        """A mask of the guests without local stays, of shape (guests, 1). Events are ignored."""
        return self.histories.lengths[:, None] == 0

    @cached_property
    def log_time_away(self) -> np.ndarray:
        """The log time since the latest stay, of shape (guests, 1).

        It is centred at about six months, and is 0 for a guest without stays.
        """
        histories = self.histories
        log_ages = np.log1p(histories.age_days[:, None] / TIME_AWAY_SCALE_DAYS) - TIME_AWAY_CENTRE
        if histories.has_one_stay_each:
            return log_ages
        has_stays = histories.lengths > 0
        latest_log_ages = np.zeros((len(histories), 1), np.float32)
        latest_log_ages[has_stays] = log_ages[histories.offsets[has_stays]]
        return latest_log_ages

    @cached_property
    def log_stay_count(self) -> np.ndarray:
        """The log length of each history, of shape (guests, 1). It is 0 without stays."""
        return np.log(np.maximum(self.histories.lengths[:, None], 1), dtype=np.float32)

    @cached_property
    def is_liked(self) -> np.ndarray:
        """Per stay: whether a reason may cite it. As a feature it would leak later stars."""
        histories = self.histories
        is_citable = is_citable_stay(self.city, histories)
        if histories.has_real_dates and CHECK_IN in self.city.derived(get_stay_columns):
            # A stay in a query's activity has only its booking date, so it may lie ahead.
            is_citable &= ~np.isnan(np.fmax(histories.numbers(CHECK_IN), histories.numbers(STARS)))
        return is_citable

    def best_stay(self, per_stay: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find the stay that each pair should cite: the citable stay with the highest value.

        Args:
            per_stay: Values of shape (stays, candidates).

        Returns:
            The stay's position and its value, both of shape (guests, candidates). The value is
            -inf if the guest has no citable stay.
        """
        values = np.where(self.is_liked[:, None], per_stay, -np.inf)
        if self.histories.has_one_stay_each:
            return np.arange(len(values))[:, None].repeat(values.shape[1], axis=1), values
        return find_segment_maxima(self.histories, values)


class Signal(Protocol):
    """A group of pair features, with their initial weights and the reasons that they support.

    A signal is a frozen dataclass. Its fields are its parameters, which a release stores.
    """

    version: ClassVar[int]
    """Increment it whenever the same parameters would produce different feature values."""

    @property
    def start_weights(self) -> Mapping[str, float]:
        """Initial linear weights, by feature name or glob pattern. Other features start at 0."""

    def features(self, pairs: Pairs) -> Features:
        """Yield point-in-time features, with the same names for every batch of one dataset.

        Args:
            pairs: The batch. Only data from before `pairs.days` may be used.
        """

    def reasons(self, pairs: Pairs) -> Reasons:
        """Yield reasons. A pair whose score the signal raised gets its first applicable reason.

        Args:
            pairs: The batch to explain.
        """


def is_citable_stay(dataset: InteractionDataset, stays: RecordSegments) -> np.ndarray:
    """Return a mask of the stays that a reason may cite: neither disliked nor upcoming."""
    return ~(is_disliked_stay(dataset, stays) | is_upcoming_stay(stays))


def is_disliked_stay(dataset: InteractionDataset, stays: RecordSegments) -> np.ndarray:
    """Return a mask of the stays that are rated below the market's dislike threshold."""
    return stays.numbers(STARS) < dataset.derived(_compute_min_liked_stars)


def is_upcoming_stay(stays: RecordSegments) -> np.ndarray:
    """Return a mask of the unrated stays whose check-in, or else check-out, still lies ahead."""
    first_days = np.fmin(stays.numbers(CHECK_IN), stays.numbers(CHECK_OUT))
    return (first_days >= stays.as_of_days[stays.segment_ids]) & np.isnan(stays.numbers(STARS))


def find_segment_maxima(
    segments: RecordSegments, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the argmax and the maximum of each segment, for each column of `values`.

    Args:
        segments: The segments of the first axis of `values`.
        values: Shape (records, candidates).

    Returns:
        Record positions and maxima, both of shape (guests, candidates). An empty segment has an
        arbitrary position and the maximum -inf.
    """
    if not len(values):
        shape = len(segments), values.shape[1]
        return np.zeros(shape, np.int64), np.full(shape, -np.inf)
    if len(segments) == 1:
        return values.argmax(axis=0)[None], values.max(axis=0)[None]
    padded_values = np.full((len(segments), segments.lengths.max(), values.shape[1]), -np.inf)
    positions_in_segment = np.arange(len(values)) - segments.offsets[segments.segment_ids]
    padded_values[segments.segment_ids, positions_in_segment] = values
    best_positions = padded_values.argmax(axis=1) + segments.offsets[:, None]
    return np.minimum(best_positions, len(values) - 1), padded_values.max(axis=1)


def _compute_min_liked_stars(dataset: InteractionDataset) -> float:
    """Derive the threshold from the median, so 3 stars are a dislike only if the median is high."""
    median_stars = dataset.stays.select(pl.col(STARS).cast(pl.Float32).median().fill_null(5)).item()
    return min(max(median_stars - 1, MIN_LIKED_STARS), dataset.constants.dislike_threshold_stars)


def _build_serving_table(
    dataset: InteractionDataset, function: Callable[..., np.ndarray], *arguments: Hashable
) -> np.ndarray:
    """Evaluate `function` for all listings. That axis is first, so a look-up is contiguous."""
    values = function(dataset, np.arange(dataset.listing_count), dataset.as_of_day, *arguments)
    return np.moveaxis(values, -1, 0).copy()


def _gather_listings(table: np.ndarray, listing_indices: np.ndarray) -> np.ndarray:
    """Look up 2-D `listing_indices` in a serving table, and move their two axes to the end."""
    return table.take(listing_indices, axis=0).transpose(*range(2, table.ndim + 1), 0, 1)


def _has_all_coordinates(dataset: InteractionDataset) -> bool:
    return bool(dataset.has_coordinates.all())
