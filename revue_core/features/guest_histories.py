"""Point-in-time guest histories: the stays and events from before each query."""

from copy import copy
from functools import cached_property

import numpy as np
import polars as pl

from revue_core.data.columns import DATE
from revue_core.data.ids import UNKNOWN_INDEX
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.interaction_records import (
    SECONDS_PER_DAY,
    InteractionRecords,
    RecordSegments,
    concat_ranges,
)
from revue_core.features.query_context import QueryContext
from revue_core.features.timeline import MAX_DAY

# Up to this many comparisons, brute force is faster than sorting.
MAX_BRUTE_FORCE_COMPARISONS = 50_000


class EventHistories(RecordSegments):
    """Each guest's latest events, grouped by kind."""

    def __init__(
        self,
        records: InteractionRecords,
        as_of_days: np.ndarray,
        lengths: np.ndarray,
        record_indices: np.ndarray,
        kind_count: int,
    ) -> None:
        super().__init__(records, as_of_days, lengths, record_indices)
        self.kind_count = kind_count

    @cached_property
    def kind_indices(self) -> np.ndarray:
        """Per event: the index of its kind in `InteractionDataset.event_kinds`."""
        return self.records.keys[self.record_indices] % max(self.kind_count, 1)

    @cached_property
    def recency_ranks(self) -> np.ndarray:
        """Per event: the number of the guest's later events, of any kind."""
        ranks = np.empty(len(self.record_indices), np.float32)
        ranks[np.lexsort((-self.timestamps, self.segment_ids))] = concat_ranges(self.lengths)
        return ranks


class GuestHistories(RecordSegments):
    """A batch of queries, each with a segment of the guest's local stays, latest first."""

    def __init__(
        self,
        records: InteractionRecords,
        as_of_days: np.ndarray,
        lengths: np.ndarray,
        record_indices: np.ndarray,
        *,
        dataset: InteractionDataset,
        guest_indices: np.ndarray,
        events: EventHistories,
        cross_market_stays: RecordSegments,
        has_real_dates: bool = True,
        context: QueryContext | None = None,
    ) -> None:
        super().__init__(records, as_of_days, lengths, record_indices)
        self._dataset = dataset
        self.guest_indices = guest_indices
        """`UNKNOWN_INDEX` for a guest who has no stay or event in this market."""
        self.events = events
        """The guests' events."""
        self.elsewhere = cross_market_stays
        """The guests' cross-market stays."""
        self.has_real_dates = has_real_dates
        """False if the stays' dates are imputed."""
        self.context = QueryContext.create_unknown(len(lengths)) if context is None else context
        """What each query gives, such as its check-in day."""

    @cached_property
    def is_warm(self) -> np.ndarray:
        """Per guest: whether they have any interaction. False is a cold start."""
        return self.lengths + self.events.lengths + self.elsewhere.lengths > 0

    @cached_property
    def event_age_seconds(self) -> np.ndarray:
        """Per event: its age at the query's moment, or at the start of a nightly query's day."""
        context = self.context
        day_starts = self.as_of_days * float(SECONDS_PER_DAY)
        query_times = np.where(context.is_in_session, context.moments, day_starts)
        ages = query_times.repeat(self.events.lengths) - self.events.timestamps
        return np.maximum(ages, 0).astype(np.float32)

    @cached_property
    def stars(self) -> np.ndarray:
        """Per stay: stars minus `neutral_stars`. It is 0 if unrated, and until check-out."""
        stars = self.given_stars - np.float32(self._dataset.constants.neutral_stars)
        stars[np.isnan(stars)] = 0
        return stars

    @cached_property
    def weights(self) -> np.ndarray:
        """Per stay: its recency weight. Each guest's weights sum to 1."""
        return self.normalise_weights(compute_recency_weights(self._dataset, self))

    def mean(self, per_stay: np.ndarray) -> np.ndarray:
        """Compute each guest's recency-weighted mean, which is 0 for a guest without stays.

        Args:
            per_stay: Shape (stays, ...).

        Returns:
            Shape (guests, ...).
        """
        if self.has_one_stay_each:
            return per_stay.astype(np.float32, copy=False)
        return self.pool_weighted(self.weights, per_stay)

    @cached_property
    def has_one_stay_each(self) -> bool:
        """Whether pooling can be skipped. That is common, since most guests have one stay."""
        return len(self.record_indices) == len(self.lengths) and bool(self.lengths.all())

    def take(self, positions: np.ndarray) -> GuestHistories:
        """Select the queries at `positions` of the batch."""
        return GuestHistories(
            *self.gather_segments(positions),
            dataset=self._dataset,
            guest_indices=self.guest_indices[positions],
            events=EventHistories(*self.events.gather_segments(positions), self.events.kind_count),
            cross_market_stays=RecordSegments(*self.elsewhere.gather_segments(positions)),
            has_real_dates=self.has_real_dates,
            context=self.context[positions],
        )

    def with_context(self, context: QueryContext) -> GuestHistories:
        """Return the same histories for queries that give `context`."""
        histories = copy(self)
        histories.context = context
        return histories


def compute_recency_weights(dataset: InteractionDataset, stays: RecordSegments) -> np.ndarray:
    """Return each stay's unnormalised weight, which decays with the square root of its age."""
    return (1 + stays.age_days / dataset.constants.recency_scale_days) ** -0.5


def build_histories(
    dataset: InteractionDataset,
    guest_indices: np.ndarray,
    as_of_days: np.ndarray,
    context: QueryContext | None = None,
) -> GuestHistories:
    """Build each guest's history from the interactions dated strictly before their as-of day.

    An in-session query has the interactions up to its moment instead.

    Args:
        dataset: The market's interactions.
        guest_indices: One guest per query. `UNKNOWN_INDEX` yields an empty history.
        as_of_days: The day of each query.
        context: What each query gives. By default, nothing.
    """
    keys = _mask_placeholders(dataset, guest_indices)
    moments = None if context is None else context.moments
    lengths, record_indices = dataset.stay_records.select_latest(
        keys, as_of_days, dataset.constants.max_history_stays, moments
    )
    return GuestHistories(
        dataset.stay_records,
        as_of_days,
        lengths,
        record_indices,
        dataset=dataset,
        guest_indices=np.where(guest_indices < len(dataset.guest_ids.local), keys, UNKNOWN_INDEX),
        events=select_latest_events(dataset, dataset.event_records, keys, as_of_days, moments),
        cross_market_stays=_select_latest_cross_market_stays(dataset, keys, as_of_days),
        context=context,
    )


def build_anonymous_history(
    dataset: InteractionDataset, listing_indices: np.ndarray
) -> GuestHistories:
    """Build the history of one guest who has no id, with imputed dates.

    Args:
        dataset: The market's interactions.
        listing_indices: The listings that the guest stayed at, oldest first.
    """
    listing_indices = listing_indices[-dataset.constants.max_history_stays :]
    stay_count = len(listing_indices)
    gap_days = dataset.constants.undated_stay_gap_days
    age_days = gap_days * np.arange(stay_count, 0, -1, dtype=np.int32)
    dates = pl.Series(DATE, dataset.as_of_day - age_days).to_frame()
    template = build_histories(dataset, np.array([UNKNOWN_INDEX]), np.array([dataset.as_of_day]))
    return GuestHistories(
        InteractionRecords(dates, np.zeros(stay_count, np.int64), listing_indices, key_count=1),
        template.as_of_days,
        lengths=np.array([stay_count]),
        record_indices=np.arange(stay_count)[::-1],
        dataset=dataset,
        guest_indices=template.guest_indices,
        events=template.events,
        cross_market_stays=template.elsewhere,
        has_real_dates=False,
    )


def select_latest_events(
    dataset: InteractionDataset,
    records: InteractionRecords,
    guest_indices: np.ndarray,
    as_of_days: np.ndarray,
    moments: np.ndarray | None = None,
) -> EventHistories:
    """Select each guest's latest `records` of each kind, up to the query's moment.

    Without one, the events of the as-of day are excluded: they lead up to the booking or follow it.
    """
    kind_count = len(dataset.event_kinds)
    if not len(records):
        lengths = np.zeros(len(guest_indices), np.int64)
        return EventHistories(records, as_of_days, lengths, records.keys, kind_count)
    keys = np.maximum(guest_indices[:, None] * kind_count + np.arange(kind_count), UNKNOWN_INDEX)
    lengths_by_key, record_indices = records.select_latest(
        keys.ravel(),
        as_of_days.repeat(kind_count),
        dataset.constants.max_history_events,
        None if moments is None else moments.repeat(kind_count),
    )
    lengths = lengths_by_key.reshape(keys.shape).sum(axis=1)
    return EventHistories(records, as_of_days, lengths, record_indices, kind_count)


def find_visited_listings(
    dataset: InteractionDataset,
    guest_indices: np.ndarray,
    as_of_days: np.ndarray,
    moments: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Find all of each guest's stays before their query, without the `max_history_stays` limit.

    Returns:
        Each stay's segment id (a position in `guest_indices`) and listing index.
    """
    keys = _mask_placeholders(dataset, guest_indices)
    counts = dataset.stay_records.count_visible(keys, as_of_days, moments)
    stay_indices = dataset.guest_offsets[guest_indices].repeat(counts) + concat_ranges(counts)
    return np.arange(len(guest_indices)).repeat(counts), dataset.stay_listing_indices[stay_indices]


def count_stays_before(
    dataset: InteractionDataset, guest_indices: np.ndarray, as_of_days: np.ndarray
) -> np.ndarray:
    """Count each guest's stays before their as-of day. The count of a placeholder id is 0."""
    return dataset.stay_records.count_before(_mask_placeholders(dataset, guest_indices), as_of_days)


def is_in_segments(
    candidates: np.ndarray, segment_ids: np.ndarray, listing_indices: np.ndarray
) -> np.ndarray:
    """Row-wise `np.isin`: whether each candidate is among the listings of its guest's segment.

    Args:
        candidates: Listing indices, of shape (guests, candidates).
        segment_ids: For each of `listing_indices`, a row of `candidates`.
        listing_indices: The concatenated segments, as from `find_visited_listings`.
    """
    if len(listing_indices) * candidates.shape[1] <= MAX_BRUTE_FORCE_COMPARISONS:
        mask = np.zeros(candidates.shape, bool)
        positions, columns = np.nonzero(candidates[segment_ids] == listing_indices[:, None])
        mask[segment_ids[positions], columns] = True
        return mask
    member_keys = np.sort((segment_ids.astype(np.int64) << 32) + listing_indices)
    query_keys = (np.arange(len(candidates))[:, None] << 32) + candidates
    return member_keys.take(member_keys.searchsorted(query_keys), mode="clip") == query_keys


def _mask_placeholders(dataset: InteractionDataset, guest_indices: np.ndarray) -> np.ndarray:
    return np.where(dataset.is_placeholder[guest_indices], UNKNOWN_INDEX, guest_indices)


def _select_latest_cross_market_stays(
    dataset: InteractionDataset, guest_indices: np.ndarray, as_of_days: np.ndarray
) -> RecordSegments:
    records = dataset.cross_market_records
    if not len(records):
        lengths = np.zeros(len(guest_indices), np.int64)
        return RecordSegments(records, as_of_days, lengths, records.keys)
    # Another market's snapshot may be newer than `dataset`. At serving time all its rows apply.
    cutoff_days = np.where(as_of_days >= dataset.as_of_day, MAX_DAY, as_of_days)
    lengths, record_indices = records.select_latest(
        guest_indices, cutoff_days, dataset.constants.max_history_cross_market_stays
    )
    return RecordSegments(records, as_of_days, lengths, record_indices)
